"""The relative errors that training minimizes and model selection compares. Each has one value a sample."""

from typing import NamedTuple

import torch
from torch import Tensor

ERROR_FLOOR = 0.1
"""An error is relative to its sample's norm, but to no less than this fraction of the typical norm."""


def compute_norms(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values.flatten(1), dim=1)


def compute_difference_norms(values: Tensor) -> Tensor:
    """Return the norm of each sample's first differences along all point axes."""
    norms = [compute_norms(values.diff(dim=axis)) for axis in range(1, values.ndim - 1)]
    return compute_norms(torch.stack(norms, 1))


class RelativeError(NamedTuple):
    """‖prediction − target‖ / ‖target‖, with the intermediates that the error of the gradient needs too."""

    values: Tensor
    residuals: Tensor
    target_norms: Tensor
    is_constant: Tensor


def compute_relative_error(predictions: Tensor, targets: Tensor, mask: Tensor | None = None) -> RelativeError:
    residuals = predictions - targets
    if mask is None:
        typical_norm = targets.new_tensor(targets[0].numel() ** 0.5)
    else:
        residuals, targets = residuals.where(mask, 0), targets.nan_to_num()
        typical_norm = mask.flatten(1).sum(1).clamp(min=1).sqrt()
    # A sample that is constant over the points, such as an all-zero one, counts as having the typical norm.
    by_point = targets.reshape(len(targets), -1, targets.shape[-1])
    is_constant = (by_point == by_point[:, :1]).flatten(1).all(1)
    norms = torch.where(is_constant, typical_norm, compute_norms(targets).maximum(ERROR_FLOOR * typical_norm))
    return RelativeError(compute_norms(residuals) / norms, residuals, norms, is_constant)


def compute_gradient_error(error: RelativeError, targets: Tensor, typical_norm: Tensor) -> Tensor:
    """Return the relative error of the first differences on a grid, where those of a target have `typical_norm`."""
    norms = compute_difference_norms(targets).maximum(ERROR_FLOOR * typical_norm)
    norms = torch.where(error.is_constant, typical_norm, norms)
    # A nearly constant target is measured against the differences of the longest wave on the grid.
    longest_wave_norms = error.target_norms / max(targets.shape[1:-1])
    return compute_difference_norms(error.residuals) / norms.maximum(longest_wave_norms)
