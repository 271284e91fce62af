"""Ridge and kernel ridge regression on coefficients, with the residuals of leaving each sample or group out."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from flowop.fitting.closed_forms.leave_out import RegressionProblem
from flowop.models.closed_form import KernelRidge, LowRankAffine, compute_mixed_kernel

MIN_NOISE = 1e-11
ROUNDING_NOISE = 1e-14
TUNING_STEPS = 25
MAX_TUNING_SAMPLES = 400
INTERCEPT_GAIN = 1e5
MAX_DENSE_WEIGHTS = 2**21


class KernelFit(NamedTuple):
    """The arrays of a `KernelRidge`, and what it takes to score it."""

    centers: Tensor
    weights: Tensor
    scales: Tensor
    mixture_weights: Tensor
    mean: Tensor
    residuals: Tensor
    """Of leaving each sample's group out."""
    inverse_gram: Tensor
    """Of the training samples, with the noise."""

    def create_module(self) -> KernelRidge:
        regression = KernelRidge(len(self.centers), self.centers.shape[1], self.weights.shape[1]).double()
        regression.load_state_dict({name: getattr(self, name) for name in regression.state_dict()})
        return regression


def fit_ridge(problem: RegressionProblem, folds: Tensor | None = None) -> tuple[nn.Module, Tensor]:
    """Return the affine map with the best penalty, and the residuals of leaving out each group, or each of `folds`."""
    features, targets = problem.features.flatten(1), problem.targets
    feature_mean, target_mean = features.mean(0), targets.mean(0)
    # A large constant column is an intercept that the penalty does not affect.
    intercept = INTERCEPT_GAIN * ((features - feature_mean).norm().item() or 1)
    design = nn.functional.pad(features - feature_mean, (0, 1), value=intercept)
    left, singular_values, right = torch.linalg.svd(design, full_matrices=False)

    def create_scorer(scored: RegressionProblem) -> Callable[[float], Tensor]:
        centered = scored.targets - scored.targets.mean(0)
        projections = left.T @ centered
        orthogonal_residuals = (centered - left @ projections) * (left.shape[1] < len(left))

        def compute_residuals(penalty: float) -> Tensor:
            shrinkage = penalty / (singular_values**2 + penalty)
            residuals = orthogonal_residuals + left @ (shrinkage[:, None] * projections)
            return scored.compute_spectral_residuals(residuals, left, shrinkage)

        return compute_residuals

    penalties = [(intercept / INTERCEPT_GAIN) ** 2 * 10.0**power for power in range(-15, 2)]
    compute_residuals = create_scorer(problem.compress_targets())
    penalty = min(penalties, key=lambda candidate: problem.compute_error(compute_residuals(candidate)).item())
    gains = singular_values / (singular_values**2 + penalty)
    loadings = gains[:, None] * (left.T @ (targets - target_mean))
    directions = right[:, :-1]
    bias = target_mean + (intercept * right[:, -1] - directions @ feature_mean) @ loadings
    if features.shape[1] * targets.shape[1] > max(MAX_DENSE_WEIGHTS, directions.numel() + loadings.numel()):
        regression: nn.Module = LowRankAffine(features.shape[1], len(loadings), targets.shape[1]).double()
        regression.load_state_dict({"directions": directions, "loadings": loadings, "bias": bias})
    else:
        with torch.random.fork_rng([]):
            regression = nn.Linear(features.shape[1], targets.shape[1], dtype=torch.float64).requires_grad_(False)
        regression.load_state_dict({"weight": loadings.T @ directions, "bias": bias})
    scored = problem if folds is None else replace(problem, groups=folds)
    return regression, create_scorer(scored)(penalty)


class _KernelSolver:
    """Solves for given hyperparameters.

    These are the logarithms of the Matérn weight, the linear weight and the noise, the logit of the whitening
    exponent, and the logarithm of each channel's scale.
    """

    def __init__(self, problem: RegressionProblem) -> None:
        # Without its own term, the mean would decay with distance from the samples, even where all of them agree.
        self.target_mean = problem.targets.mean(0)
        self.problem = replace(problem, targets=problem.targets - self.target_mean)
        self.deviations = problem.features.std(0)
        self.relative_deviations = (self.deviations / self.deviations.amax(0).clamp(min=1e-300)).clamp(min=1e-3)

    def decode_hyperparameters(self, hyperparameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scale of each feature, the four mixture weights, and the noise."""
        whitening = self.relative_deviations ** -hyperparameters[3].sigmoid()
        norms = ((whitening * self.deviations).square().sum(0) * self.deviations.shape[1]).add(1e-300).sqrt()
        is_varying = self.deviations.amax(0) > 1e-9
        scales = whitening * hyperparameters[4:].clamp(max=8).exp() * is_varying / norms.clamp(min=1e-9)
        matern, linear, noise = hyperparameters[:3].clamp(max=8).exp()
        one = torch.ones_like(noise)
        return scales.flatten(), torch.stack([one, matern, linear, one]), noise + MIN_NOISE * (1 + matern + linear)

    def solve(self, hyperparameters: Tensor) -> KernelFit:
        scales, mixture_weights, noise = self.decode_hyperparameters(hyperparameters)
        centers, targets = self.problem.features.flatten(1) * scales, self.problem.targets
        # The kernel's rounding error grows with the squared norms, as when large scales separate categories.
        noise = noise + ROUNDING_NOISE * mixture_weights[:3].sum() * centers.square().sum(1).max()
        gram = compute_mixed_kernel(centers, centers, mixture_weights) + noise * torch.eye(len(centers))
        factor, has_failed = torch.linalg.cholesky_ex(gram)
        if has_failed:
            # Unlike a product with the inverse, a solve still reproduces the targets.
            inverse, weights = torch.linalg.inv_ex(gram)[0], torch.linalg.solve_ex(gram, targets)[0]
        else:
            inverse, weights = torch.cholesky_inverse(factor), torch.cholesky_solve(targets, factor)
        residuals = self.problem.compute_leave_out_residuals(weights, inverse)
        return KernelFit(centers, weights, scales, mixture_weights, self.target_mean, residuals, inverse)

    def compute_log_error(self, hyperparameters: Tensor) -> Tensor:
        return self.problem.compute_error(self.solve(hyperparameters).residuals).clamp(1e-12, 1e12).log()


@torch.enable_grad()
def tune_kernel(problem: RegressionProblem) -> Tensor:
    """Return the hyperparameters with the lowest leave-one-out error in a coarse search and some steps of L-BFGS."""
    solver = _KernelSolver(problem.select(slice(MAX_TUNING_SAMPLES)).compress_targets())
    channel_count = problem.features.shape[2]
    initial_values = [
        torch.tensor([matern, -3, noise, -2] + [scale] * channel_count, dtype=torch.float64)
        for scale in (-1.5, 0)
        for matern, noise in ((0, -4), (0, -12), (-10, -20))
    ]
    scored = [(solver.compute_log_error(values).item(), values) for values in initial_values]
    best_error, best = min(scored, key=lambda pair: pair[0])
    steps = iter(range(TUNING_STEPS))

    def compute_error_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best_error, best
        if next(steps, None) is None or not np.isfinite(values).all():
            raise FloatingPointError
        hyperparameters = torch.tensor(values, requires_grad=True)
        error = solver.compute_log_error(hyperparameters)
        if error.item() < best_error:
            best_error, best = error.item(), hyperparameters.detach()
        return error.item(), torch.autograd.grad(error, hyperparameters)[0].numpy()

    # PyTorch's optimizers spend over a second on imports. SciPy's idle BLAS threads would compete for the cores.
    with suppress(FloatingPointError, torch.linalg.LinAlgError), threadpool_limits(1, "blas"):
        minimize(compute_error_and_gradient, best.numpy(), jac=True, method="L-BFGS-B")
    return best


@torch.no_grad()
def fit_kernel_ridge(problem: RegressionProblem, hyperparameters: Tensor) -> KernelFit:
    """Return the exact regression with these hyperparameters, whose centers are the samples."""
    return _KernelSolver(problem).solve(hyperparameters)


def compute_nested_residuals(problem: RegressionProblem, folds: Tensor, *, leaves_folds_out: bool) -> Tensor:
    """Return residuals under hyperparameters that were tuned without each sample's fold.

    On few samples, the residuals that were minimized can be half of those of new samples. The weights are solved for
    without the whole fold if `leaves_folds_out`, and else without only the sample's group, since an error that falls
    steeply with the sample count would be overestimated.
    """
    scored = replace(problem, groups=folds) if leaves_folds_out else problem
    residuals = torch.empty_like(problem.targets)
    for fold in folds.unique():
        is_held_out = folds == fold
        hyperparameters = tune_kernel(problem.select(~is_held_out))
        residuals[is_held_out] = fit_kernel_ridge(scored, hyperparameters).residuals[is_held_out]
    return residuals
