"""Memory limits and time estimates for very many points or frames."""

import numpy as np
import pytest
import torch

import flowop
from flowop.fitting import memory
from flowop.fitting.planning import timing
from flowop.models.registry import DEFAULT_NETWORK
from flowop.models.stepping import Stepper
from flowop.spaces import Basis, Grid, resampling
from flowop.spaces.snapshots import compute_chunked_pod
from flowop.training.restarts import limit_rollouts
from flowop.training.windows import Windows


def test_a_vector_that_would_be_repeated_beyond_the_memory_is_rejected(monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 10**9)
    rng = np.random.default_rng(0)
    inputs = {"field": rng.normal(size=(4, 5000)), "load": rng.normal(size=(4, 4000))}
    message = r"at least 2\.2 GB .* limit is 1\.0 GB\. load is read as a vector of 4,000 values .* state its axes"
    with pytest.raises(ValueError, match=message):
        flowop.fit(inputs, inputs["field"], axes=["field=sx", "load=sc"], epochs=1, quiet=True)


def test_trajectories_and_batches_beyond_the_memory_are_rejected(monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 10**6)
    u = np.random.default_rng(0).normal(size=(5, 500, 32))
    with pytest.raises(ValueError, match="most of it for 4 trajectories of 500 frames"):
        flowop.fit_trajectories(u, axes="stx", epochs=1, quiet=True)
    with pytest.raises(ValueError, match="most of it for a training batch of size 4"):
        flowop.fit(u[..., 0], u[..., 1], axes="sx", batch=4, epochs=1, quiet=True)


def test_a_long_rollout_is_timed_on_a_few_steps():
    grid, calls = Grid.regular([8]), []
    times = torch.arange(2001.0, dtype=torch.float64)[None]
    samples = Windows(
        torch.ones(1, 8, 1), torch.ones(1, 8, 2001), grid, grid, times=times, stepper=Stepper((1.0,)), history=1
    )

    def model(features, *spaces):
        calls.append(None)
        return features[..., :1]

    assert timing.time_validation(model, DEFAULT_NETWORK, samples, lambda: len(calls)) == (2000, 8 * 2000)
    assert len(calls) < 100


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("nodes", ["ends", "centres", "periodic"])
def test_the_restriction_of_a_long_axis_equals_the_dense_one(periodic, nodes, monkeypatch):
    fine = Grid.regular([5, 90], periodic=periodic, nodes=[nodes] * 2)
    values, coarse = torch.randn(2, 5, 90, 3, dtype=torch.float64), fine.resize([5, 12])
    expected = resampling.restrict(values, fine, coarse)
    monkeypatch.setattr(resampling, "MAX_DENSE_RESTRICTION_SIZE", 0)
    torch.testing.assert_close(resampling.restrict(values, fine, coarse), expected)


def test_the_chunked_decomposition_equals_the_direct_one():
    torch.manual_seed(0)
    grid = Grid.regular([20_000])
    snapshots = (torch.randn(8, 6) * 0.1 ** torch.arange(6) @ torch.randn(6, 20_000))[..., None]
    expected = Basis.pod(snapshots, grid).truncated(snapshots, 1e-3)
    basis, error = compute_chunked_pod(snapshots, grid, 8, 1e-3)
    torch.testing.assert_close((basis.functions @ expected.duals.T).abs(), torch.eye(expected.rank).double())
    torch.testing.assert_close(basis.duals @ basis.functions.T, torch.eye(expected.rank).double())
    assert error == pytest.approx(expected.truncation_errors(snapshots)[-1].item(), rel=1e-3)


def test_restarted_validation_continues_each_segment_from_the_true_state():
    grid, times = Grid.regular([2]), torch.arange(302.0, dtype=torch.float64).expand(2, -1)
    states = torch.randn(2, 2, 302)
    windows = Windows(torch.ones(2, 2, 1), states, grid, grid, times=times, stepper=Stepper((1.0,)), history=1)
    assert limit_rollouts(windows, 60) is limit_rollouts(windows, None) is windows
    rollouts = limit_rollouts(windows, 1).validate(lambda features, *spaces: 0 * features[..., :1])[1]
    torch.testing.assert_close(rollouts[..., 0], states[..., [0] * 101 + [101] * 101 + [200] * 99])
