import numpy as np
import pytest

import flowop
from tests.surrogate.helpers import compute_relative_error

SMALL = {"width": 12, "depth": 2, "modes": 6, "quiet": True}
TIMES = np.linspace(0, 1, 6)


def generate_waves(sample_count, times, size=16, seed=0, speed=1.0):
    """Exact solutions of u_t + c u_x = 0.1 u_xx on a period of 2π."""
    amplitudes = np.random.default_rng(seed).normal(size=(sample_count, 1, 2, 2)) @ [1, 1j]
    k, x = np.arange(1, 3), np.arange(size) * 2 * np.pi / size
    rates = -1j * k * np.reshape(speed, (-1, 1, 1)) - 0.1 * k**2
    return (amplitudes * np.exp(rates * np.asarray(times)[..., None]) @ np.exp(1j * np.outer(k, x))).real


@pytest.fixture(scope="module")
def dynamics():
    return flowop.fit_trajectories(generate_waves(100, TIMES), times=TIMES, epochs=8, reserve=0.25, **SMALL)


def test_rollout_is_accurate_between_and_beyond_the_frames_at_any_resolution(dynamics):
    times = np.linspace(0, 3, 31)
    u = generate_waves(10, times, seed=1)
    rollout = dynamics.rollout(u[:, 0], times=5 + times)
    np.testing.assert_array_equal(rollout[:, 0], u[:, 0])
    np.testing.assert_array_equal(dynamics.rollout(u[:, 0], [2.0]), u[:, :1])
    on_frames, between_frames = (compute_relative_error(rollout[:, i:11:2], u[:, i:11:2]) for i in (2, 1))
    assert on_frames < 0.02
    assert between_frames < 2 * on_frames
    assert compute_relative_error(rollout[:, -1], u[:, -1]) < 0.1
    np.testing.assert_allclose(dynamics.rollout(u[:, 0], times=[0, 2.7])[:, 1], rollout[:, 27], atol=1e-5)
    fine = generate_waves(10, TIMES, 48, seed=1)
    assert compute_relative_error(dynamics.rollout(fine[:, 0], TIMES), fine) < 0.03


def test_errors_by_time_match_their_definition_after_loading(dynamics, tmp_path):
    dynamics.save(tmp_path / "model.safetensors")
    u = generate_waves(10, TIMES, seed=1)
    errors, residuals = flowop.load(tmp_path).evaluate(u), (dynamics.rollout(u[:, 0], TIMES) - u)[:, 1:]
    assert errors["times"] == pytest.approx(TIMES[1:])
    by_frame, by_sample = (np.linalg.norm(residuals, axis=a) / np.linalg.norm(u[:, 1:], axis=a) for a in (2, (1, 2)))
    assert errors["by_time"] == pytest.approx(by_frame.mean(0))
    assert errors["relative_l2"] == pytest.approx(by_sample.mean())


def test_detail_finer_than_the_modes_is_advected_and_the_nyquist_mode_decays():
    rng, k, steps = np.random.default_rng(0), np.fft.fftfreq(16, 1 / 16), np.arange(4)[:, None, None]
    spectra = np.fft.fft2(rng.normal(size=(40, 1, 16, 16))) * (abs(k) < 5) * (abs(k[:, None]) < 5)
    advected = np.fft.ifft2(spectra * np.exp(-0.2j * k * steps)).real
    nyquist_mode = rng.normal(size=(40, 1, 1)) * 0.3 ** np.arange(6)[:, None] * (-1) ** np.arange(16)
    for u in (advected, generate_waves(40, TIMES) + nyquist_mode):
        dynamics = flowop.fit_trajectories(u[:32], epochs=10, periodic="all", **SMALL)
        assert compute_relative_error(dynamics.rollout(u[32:, 0], dynamics.times), u[32:]) < 0.1


def test_uneven_frames_and_a_parameter_with_time_last():
    rng = np.random.default_rng(0)
    times, speed = rng.uniform(0.05, 0.3, (110, 6)).cumsum(1), rng.uniform(0.5, 1.5, 110)
    u = generate_waves(110, times - times[:, :1], speed=speed).transpose(0, 2, 1)
    dynamics = flowop.fit_trajectories(
        u[:100], times=times[:100], parameters=speed[:100], axes={"u": "sxt"}, epochs=8, **SMALL
    )
    assert compute_relative_error(dynamics.rollout(u[100:, :, 0], times[100:], parameters=speed[100:]), u[100:]) < 0.05
    with pytest.raises(ValueError, match="parameters"):
        dynamics.rollout(u[100:, :, 0], TIMES)
    with pytest.raises(ValueError, match="unevenly spaced, so these 4 frames need their times"):
        dynamics.evaluate(u[100:, :, :4], parameters=speed[100:])


def test_forcing_drives_the_state():
    def solve(times, seed):
        start, level, trend = np.random.default_rng(seed).normal(size=(3, 100, 1))
        return (start - level + trend) * np.exp(-times) + level - trend + trend * times, level + trend * times

    (u, forcing), new_times = solve(TIMES, 0), np.linspace(0, 1, 9)
    dynamics = flowop.fit_trajectories({"heat": u}, times=TIMES, forcing={"power": forcing}, epochs=10, **SMALL)
    u, forcing = solve(new_times, 1)
    assert compute_relative_error(dynamics.rollout(u[:, 0], new_times, forcing=forcing)["heat"], u) < 0.03
    with pytest.raises(ValueError, match=r"times: expected the shape \(9,\)"):
        dynamics.rollout(u[:, 0], TIMES, forcing=forcing)


def test_history_replaces_a_hidden_velocity():
    times = np.arange(12) * 0.3
    u = np.random.default_rng(0).normal(size=(110, 2)) @ np.stack([np.cos(times), np.sin(times)])
    models = [flowop.fit_trajectories(u[:100], times=times, history=history, epochs=5, **SMALL) for history in (1, 2)]
    assert models[1].evaluate(u[100:])["relative_l2"] < 0.1 < models[0].evaluate(u[100:])["relative_l2"]
    with pytest.raises(ValueError, match=r"the first 2 frames must be 0\.3 apart"):
        models[1].evaluate(u[100:], times=2 * times)


@pytest.mark.parametrize("kind", ["cloud", "mask"])
def test_trajectories_on_clouds_and_under_masks(kind):
    rng = np.random.default_rng(0)
    points, is_valid = rng.uniform(size=(40, 20, 2)), np.arange(20) < rng.integers(15, 21, (40, 1))
    u = np.where(is_valid[:, None], (1 + points[:, None, :, 0].cumsum(-1) / 9) * np.exp(-TIMES)[:, None], np.nan)
    keywords = {"points": np.where(is_valid[..., None], points, np.nan)} if kind == "cloud" else {"mask": is_valid}
    dynamics = flowop.fit_trajectories(u, times=TIMES, epochs=6, **SMALL, **keywords)
    np.testing.assert_allclose(dynamics.rollout(u[:, 0], TIMES, **keywords), u, atol=0.1)


def test_rollout_has_intervals_within_its_horizon_and_flags_unfamiliar_states(dynamics):
    u = generate_waves(300, TIMES, seed=1)
    lower, upper = dynamics.interval(u[:, 0], TIMES)
    assert ((lower <= u) & (u <= upper))[:, 1:].mean() == pytest.approx(0.9, abs=0.06)
    assert dynamics.unfamiliar(u[:, 0]).mean() < 0.05
    assert dynamics.unfamiliar(u[:, 0] + np.arange(16) % 2).all()
    with pytest.raises(ValueError, match="calibrated for 1 after the start, got 2"):
        dynamics.interval(u[:, 0], [0, 2])


def test_rollout_beyond_the_limits_raises(dynamics):
    u0 = generate_waves(2, TIMES)[:, 0]
    with pytest.raises(ValueError, match="limit of 1,000,000 steps"):
        dynamics.rollout(u0, [0, 1e9])
    with pytest.raises(ValueError, match="u: sample 1 is so far from the training inputs"):
        dynamics.rollout(u0 * [[1], [1e60]], TIMES)


def test_dynamics_can_be_fine_tuned(dynamics):
    u = generate_waves(50, TIMES, 24, speed=1.3)
    tuned = flowop.fit_trajectories(u[:40], times=TIMES, start_from=dynamics, epochs=4, quiet=True)
    assert tuned.evaluate(u[40:])["relative_l2"] < dynamics.evaluate(u[40:])["relative_l2"] / 3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"times": TIMES[::-1]}, "increase"),
        ({"times": TIMES[1:]}, "times|frames"),
        ({"times": TIMES**2, "history": 2}, "evenly spaced"),
        ({"history": 6}, "7 frames"),
        ({"model": "ridge"}, "trajectories"),
        ({"forcing": np.ones((20, 5))}, "forcing.* 5"),
    ],
)
def test_invalid_trajectories_raise(keywords, message):
    with pytest.raises(ValueError, match=message):
        flowop.fit_trajectories(generate_waves(20, TIMES), epochs=1, quiet=True, **keywords)
