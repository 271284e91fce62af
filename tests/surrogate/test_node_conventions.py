import numpy as np
import pytest

import flowop
from tests.surrogate.helpers import TIMES, TINY, compute_relative_error


def generate_cell_averages(sample_count, size, noise=0.0):
    """A pointwise linear map on cell centres, with values that give no evidence of the node convention."""
    rng, centers = np.random.default_rng(size), (np.arange(size) + 0.5) / size
    x = rng.normal(size=(sample_count, 4)) @ np.cos(np.outer([2.1, 4.3, 7.7, 11.2], centers) + 1)
    return x, x * (2 + np.sin(11 * centers)) + noise * rng.normal(size=x.shape)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_assumed_convention_that_changes_the_prediction_raises(offset):
    (x, y), (fine_x, fine_y) = generate_cell_averages(60, 32), generate_cell_averages(5, 128)
    surrogate = flowop.fit(x, y + offset, model="ridge", quiet=True)
    for call in (
        lambda: surrogate.predict(fine_x[:1]),
        lambda: surrogate.evaluate(fine_x, fine_y + offset),
        lambda: surrogate.module(resolution=128),
    ):
        with pytest.raises(ValueError, match=r"nodes: .* fit again with nodes='centres'"):
            call()
    assert np.isfinite(surrogate.predict(generate_cell_averages(5, 63)[0])).all()


def test_stated_convention_is_used():
    (x, y), (fine_x, fine_y) = generate_cell_averages(60, 32), generate_cell_averages(5, 128)
    centered, ends = (flowop.fit(x, y, model="ridge", nodes=nodes, quiet=True) for nodes in ("centres", "ends"))
    assert compute_relative_error(centered.predict(fine_x), fine_y) < 2e-3
    assert compute_relative_error(ends.predict(fine_x), fine_y) > 2e-2


def test_difference_below_the_validation_error_is_accepted():
    surrogate = flowop.fit(*generate_cell_averages(60, 32, noise=0.5), model="ridge", quiet=True)
    assert surrogate.evaluate(*generate_cell_averages(5, 128))["relative_l2"] < 0.2


def test_rollout_is_checked_too():
    x, y = generate_cell_averages(12, 32)
    dynamics = flowop.fit_trajectories(x[:, None] + TIMES[:, None] * y[:, None], times=TIMES, **TINY)
    u0 = generate_cell_averages(2, 128)[0]
    assert np.isfinite(dynamics.rollout(u0, TIMES)).all()
    dynamics.metrics["held_out"] = {"relative_l2": 1e-6, "relative_to_variation": 1e-6}
    with pytest.raises(ValueError, match="nodes: the fit assumed"):
        dynamics.rollout(u0, TIMES)
