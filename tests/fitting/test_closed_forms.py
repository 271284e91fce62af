"""The errors that closed forms report, and their cost on large groups and many channels."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import flowop
from flowop.fitting.closed_forms.distillation import _project_onto_centers
from flowop.fitting.closed_forms.leave_out import RegressionProblem
from flowop.fitting.closed_forms.regressions import fit_kernel_ridge
from flowop.fitting.planning.bases import MAX_SNAPSHOTS
from flowop.spaces import Basis

GROUPS = torch.tensor([0] * 14 + [1, 2, 3, 2, 3] + [4] * 11)


def create_problem(groups):
    features = torch.randn(30, 3, 1, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return RegressionProblem(features, features[:, :2, 0].sin(), torch.ones(30), groups)


def test_groups_of_any_size_have_the_residuals_of_refitting():
    problem = create_problem(GROUPS)
    design, targets = problem.features[..., 0], problem.targets
    left, singular_values, _ = torch.linalg.svd(design, full_matrices=False)
    shrinkage = 1 / (singular_values**2 + 1)
    fitted = left @ ((1 - shrinkage)[:, None] * (left.T @ targets))
    residuals = problem.compute_spectral_residuals(targets - fitted, left, shrinkage)
    for group in GROUPS.unique():
        is_omitted = group == GROUPS
        x, y = design[~is_omitted], targets[~is_omitted]
        matrix = torch.linalg.solve(x.T @ x + torch.eye(3), x.T @ y)
        torch.testing.assert_close(residuals[is_omitted], (targets - design @ matrix)[is_omitted])


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_distilled_residuals_are_those_of_distilling_a_fit_without_the_group(groups):
    problem = create_problem(groups)
    exact = fit_kernel_ridge(problem, torch.tensor([0.0, -3, -4, -2, 0], dtype=torch.float64))
    centers = 0.7 * exact.centers[:8] + 0.3 * exact.centers[8:16]
    residuals = _project_onto_centers(problem, exact, centers).residuals

    count = 1 if groups is None else 14
    weights = torch.zeros_like(exact.weights)
    weights[count:] = torch.linalg.solve(
        exact.inverse_gram.inverse()[count:, count:], problem.targets[count:] - exact.mean
    )
    refitted = _project_onto_centers(replace(problem, groups=None), exact._replace(weights=weights), centers)
    expected = problem.targets - refitted.create_module()(problem.features[..., 0])
    torch.testing.assert_close(residuals[:count], expected[:count])


def test_tuning_does_not_lower_the_reported_error_below_that_of_new_samples():
    ratios = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.uniform(size=(340, 8))
        y = (np.sin(3 * x[:, 0] * x[:, 1]) + x[:, 2] + 1 + 0.05 * rng.normal(size=340))[:, None]
        model = flowop.fit(x[:40], y[:40], model="kernel-ridge", quiet=True)
        ratios.append(model.metrics["held_out"]["relative_l2"] / model.evaluate(x[40:], y[40:])["relative_l2"])
    assert 1 / 1.3 < np.exp(np.log(ratios).mean()) < 1.3


@pytest.mark.parametrize("name", ["ridge", "kernel-ridge"])
def test_folds_leave_out_a_whole_fold(name):
    # An affine map of 14 inputs is exact from 23 samples, and underdetermined from 12.
    x = np.random.default_rng(0).normal(size=(24, 14))
    y = x @ np.random.default_rng(1).normal(size=(14, 2))
    metrics = flowop.fit(x, y, model=name, axes="sc", folds=2, quiet=True).metrics
    assert metrics["scored_by"] == "2-fold"
    assert metrics["held_out"]["relative_l2"] > 0.05


def test_many_channels_need_neither_a_large_decomposition_nor_a_dense_matrix(monkeypatch, tmp_path):
    snapshot_counts, compute_pod = [], Basis.pod

    def record_pod(samples, *arguments):
        snapshot_counts.append(len(samples))
        return compute_pod(samples, *arguments)

    monkeypatch.setattr(Basis, "pod", record_pod)
    rng = np.random.default_rng(0)
    x = np.einsum("sk,kxc->sxc", rng.normal(size=(12, 3)), rng.normal(size=(3, 8, 300)))
    flowop.fit(x[:10], x[:10, ::-1], model="ridge", axes="sxc", quiet=True).save(tmp_path / "model.safetensors")
    assert max(snapshot_counts) <= MAX_SNAPSHOTS
    assert (tmp_path / "model.safetensors").stat().st_size < 2e6
    np.testing.assert_allclose(flowop.load(tmp_path).predict(x[10:]), x[10:, ::-1], atol=1e-3)


def test_a_noisy_scalar_is_not_shrunk_to_its_mean():
    rng = np.random.default_rng(1)
    x, slopes = rng.normal(size=(60, 3)), rng.normal(size=3)
    y = 3 * x @ slopes / np.linalg.norm(slopes) + rng.normal(size=60)
    predictions = flowop.fit(x[:30], y[:30], model="ridge", quiet=True).predict(x[30:])
    assert np.mean((predictions - y[30:]) ** 2) < 0.3 * y.var()


def test_the_weights_reproduce_the_targets_when_large_scales_separate_categories():
    rng = np.random.default_rng(0)
    x, categories = rng.uniform(size=(60, 1)), rng.integers(3, size=60)
    features = torch.tensor(np.c_[x, np.eye(3)[categories]])
    targets = torch.tensor(np.sin(x * (2 + categories[:, None])))
    problem = RegressionProblem(features[:, None], targets, torch.ones(60), None)
    fit = fit_kernel_ridge(problem, torch.tensor([-15, -2, -25, -2, 0, 7, -1, 6], dtype=torch.float64))
    assert (fit.create_module()(features) - targets).abs().mean() < 2 * fit.residuals.abs().mean() < 0.01
