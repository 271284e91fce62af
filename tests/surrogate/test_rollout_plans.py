"""Rollouts of datasets, checked against rollouts of arrays at explicit times."""

import numpy as np
import pytest

import flowop
from tests.surrogate.helpers import TIMES, assert_same, generate_forced_trajectories

U, FORCING, RATE = (array[:4] for array in generate_forced_trajectories())


@pytest.fixture
def load_arrays(tmp_path):
    def load(model, **arrays):
        np.savez(tmp_path / "new.npz", **arrays)
        return flowop.load_dataset(tmp_path / "new.npz", like=model, **{"times": "t"} if "t" in arrays else {})

    return load


def test_default_times_are_those_of_the_file(forced_dynamics, load_arrays):
    dataset = load_arrays(forced_dynamics, u=U, f=FORCING, rate=RATE, t=3 + TIMES / 2)
    result, expected = (
        forced_dynamics.rollout(dataset),
        forced_dynamics.rollout(U[:, 0], TIMES / 2, forcing=FORCING, parameters=RATE),
    )
    np.testing.assert_array_equal(result.times, np.tile(3 + TIMES / 2, (4, 1)))
    assert_same(result.to_arrays("trajectory")["u"], expected)
    assert_same(forced_dynamics.predict(dataset), expected)
    assert forced_dynamics.unfamiliar(dataset).shape == (4,)
    errors = forced_dynamics.evaluate(U, times=3 + TIMES / 2, forcing=FORCING, parameters=RATE)
    assert forced_dynamics.evaluate(dataset) == errors


def test_forcing_is_interpolated_to_the_requested_times(forced_dynamics, load_arrays):
    dataset = load_arrays(forced_dynamics, u=U, f=FORCING, rate=RATE, t=TIMES)
    forcing = np.stack([FORCING[:, 0], 0.6 * FORCING[:, 0] + 0.4 * FORCING[:, 1], FORCING[:, 3]], 1)
    expected = forced_dynamics.rollout(U[:, 0], [0, 0.1, 0.75], forcing=forcing, parameters=RATE)
    result = forced_dynamics.rollout(dataset, [0.1, 0.75])
    assert result.times[0].tolist() == [0.1, 0.75]
    assert_same(result.to_arrays("trajectory")["u"], expected[:, 1:])
    with pytest.raises(ValueError, match=r"f: the forcing is known from time 0 to 1\.25"):
        forced_dynamics.rollout(dataset, [0, 2])
    with pytest.raises(ValueError, match="starts from the frame at time 0, so no time can be earlier"):
        forced_dynamics.rollout(dataset, [-1, 1])


def test_state_without_times_holds_at_the_first_requested_time(forced_dynamics, load_arrays):
    dataset = load_arrays(forced_dynamics, u=U[:, 0], f=FORCING[:, :3], rate=RATE)
    expected = forced_dynamics.rollout(U[:, 0], [0, 0.1, 0.5], forcing=FORCING[:, :3], parameters=RATE)
    assert_same(forced_dynamics.predict(dataset, [7, 7.1, 7.5]), expected)


@pytest.mark.parametrize("frame_count", [2, 4, 6])
def test_history_is_reported_before_the_rollout(history_dynamics, load_arrays, frame_count):
    times = TIMES if frame_count == 2 else TIMES[:frame_count]
    result = history_dynamics.rollout(load_arrays(history_dynamics, u=U[:, :frame_count]))
    np.testing.assert_allclose(result.times[0], times)
    expected = np.concatenate([U[:, :1], history_dynamics.rollout(U[:, :2], times[1:])], 1)
    assert_same(result.to_arrays("trajectory")["u"], expected)
