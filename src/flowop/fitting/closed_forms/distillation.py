"""Move a kernel regression from its training samples to synthetic centers, so that a model file holds no sample."""

import torch
from torch import Tensor

from flowop.fitting.closed_forms.costs import list_center_counts
from flowop.fitting.closed_forms.leave_out import RegressionProblem
from flowop.fitting.closed_forms.regressions import KernelFit
from flowop.models.closed_form import compute_mixed_kernel

NEIGHBOR_COUNT = 12
SPREAD = 1.2
"""The standard deviation of the centers of a neighborhood, relative to that of its samples."""
DUPLICATE_DISTANCE = 0.03
"""Samples within this fraction of the root-mean-square distance from the mean count as one."""
JITTERS = (1e-13, 1e-11, 1e-9, 1e-7, 1e-3)
ACCEPTED_ERROR_RATIO = 1.02
CHUNK_SIZE = 256


def _find_distinct_samples(features: Tensor) -> Tensor:
    """Return a mask without near-duplicates, because a combination of copies is one more copy."""
    centered = features - features.mean(0)
    threshold = DUPLICATE_DISTANCE * centered.square().sum(1).mean().sqrt()
    is_close = (torch.cdist(centered, centered) <= threshold).numpy()
    is_distinct = torch.ones(len(features), dtype=torch.bool).numpy()
    for index in range(len(features)):
        if is_distinct[index]:
            is_distinct[index + 1 :] &= ~is_close[index, index + 1 :]
    return torch.from_numpy(is_distinct)


def _draw_centers(samples: Tensor, center_count: int, generator: torch.Generator) -> Tensor:
    """Return random affine combinations of neighboring samples, with the mean and spread of their neighborhood.

    Draws from one Gaussian would miss data that lies on a curved manifold, or in clusters as categories do.
    """
    neighbor_count = min(NEIGHBOR_COUNT, len(samples))
    centered = samples - samples.mean(0)
    neighbors = torch.cdist(centered, centered).topk(neighbor_count, largest=False).indices
    anchors = torch.randperm(center_count, generator=generator) % len(samples)
    # Uniform coefficients are bounded, so that no sample dominates a center.
    draws = 2 * torch.rand(center_count, neighbor_count, generator=generator, dtype=torch.float64) - 1
    coefficients = 1 / neighbor_count + SPREAD * (3 / neighbor_count) ** 0.5 * (draws - draws.mean(1, keepdim=True))
    return samples.new_zeros(center_count, len(samples)).scatter_(1, neighbors[anchors], coefficients) @ samples


def _compute_kernel(a: Tensor, b: Tensor, mixture_weights: Tensor) -> Tensor:
    """In chunks, the temporaries stay in the cache."""
    return torch.cat([compute_mixed_kernel(chunk, b, mixture_weights) for chunk in a.split(CHUNK_SIZE)])


def _factorize_gram(gram: Tensor) -> Tensor:
    diagonal = gram.diagonal().clone()
    for jitter in JITTERS:
        gram.diagonal().copy_(diagonal + jitter * diagonal.mean())
        factor, has_failed = torch.linalg.cholesky_ex(gram)
        if not has_failed:
            break
    return factor


def _project_onto_centers(problem: RegressionProblem, exact: KernelFit, centers: Tensor) -> KernelFit:
    """Return the regression that interpolates `exact` at `centers`, with its own leave-out residuals."""
    samples, mixture_weights = exact.centers, exact.mixture_weights
    factor = _factorize_gram(_compute_kernel(centers, centers, mixture_weights))
    features = torch.linalg.solve_triangular(factor, _compute_kernel(centers, samples, mixture_weights), upper=False)
    weights = torch.linalg.solve_triangular(factor.T, features @ exact.weights, upper=True)
    # Leaving a group out subtracts inverse_gram[:, group] @ residuals[group] from the exact weights.
    lost_kernel = _compute_kernel(samples, samples, mixture_weights) - features.T @ features
    corrections = problem.multiply_within_groups(lost_kernel @ exact.inverse_gram, exact.residuals)
    residuals = exact.residuals + lost_kernel @ exact.weights - corrections
    return exact._replace(centers=centers, weights=weights, residuals=residuals)


def distill_kernel_fit(problem: RegressionProblem, exact: KernelFit, seed: int) -> KernelFit:
    """Return nearly the same function as `exact`, on centers that are not samples.

    With `seed`, the coefficients of the centers could be drawn again, so a model file must not reveal it.
    """
    generator = torch.Generator().manual_seed(seed)
    samples = exact.centers[_find_distinct_samples(problem.features.flatten(1))]
    for center_count in list_center_counts(len(problem), exact.centers.shape[1] + exact.weights.shape[1]):
        distilled = _project_onto_centers(problem, exact, _draw_centers(samples, center_count, generator))
        if problem.compute_error(distilled.residuals) <= ACCEPTED_ERROR_RATIO * problem.compute_error(exact.residuals):
            break
    return distilled
