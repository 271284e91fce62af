"""A regression problem on coefficients, and the residuals of leaving each sample or group out of a linear fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

MAX_UNCOMPRESSED_OUTPUTS = 512


def _solve_blocks(blocks: Tensor, right_sides: Tensor) -> Tensor:
    """A singular block gives non-finite values, and so an infinite error."""
    return torch.linalg.solve_ex(blocks, right_sides)[0]


@dataclass(frozen=True, eq=False)
class RegressionProblem:
    features: Tensor
    """Of shape (samples, rank, channels), in float64."""
    targets: Tensor
    """Of shape (samples, outputs)."""
    weights: Tensor
    """The factor that turns the norm of each sample's residual into its relative error."""
    groups: Tensor | None

    def __len__(self) -> int:
        return len(self.targets)

    def select(self, samples: slice | Tensor) -> Self:
        groups = None if self.groups is None else self.groups[samples]
        return type(self)(self.features[samples], self.targets[samples], self.weights[samples], groups)

    def compress_targets(self) -> Self:
        """Return a problem with the same residual norms, and no more outputs than samples if it has many."""
        if self.targets.shape[1] <= max(MAX_UNCOMPRESSED_OUTPUTS, 2 * len(self)):
            return self
        return replace(self, targets=torch.linalg.qr(self.targets.T, mode="r").R.T)

    @property
    def group_count(self) -> int:
        return len(self) if self.groups is None else len(self.groups.unique())

    def assign_folds(self, fold_count: int) -> Tensor:
        """Return each sample's fold. Groups stay whole, so there are fewer folds if there are fewer groups."""
        if self.groups is None:
            return torch.arange(len(self)) % fold_count
        return self.groups.unique(return_inverse=True)[1] % fold_count

    @cached_property
    def _members_by_size(self) -> list[Tensor]:
        """For each group size, the sample indices of those groups, with shape (groups, size)."""
        assert self.groups is not None
        order = self.groups.argsort(stable=True)
        sizes = self.groups[order].unique_consecutive(return_counts=True)[1]
        sample_sizes = sizes.repeat_interleave(sizes)
        return [order[sample_sizes == size].view(-1, size) for size in sizes.unique().tolist()]

    def _iterate_blocks(self, matrix: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for members in self._members_by_size:
            yield members, matrix[members[:, :, None], members[:, None, :]]

    def multiply_within_groups(self, matrix: Tensor, values: Tensor) -> Tensor:
        """Return `matrix @ values`, without the entries of `matrix` that link different groups."""
        if self.groups is None:
            return matrix.diagonal()[:, None] * values
        products = torch.empty_like(values)
        for members, blocks in self._iterate_blocks(matrix):
            products[members] = blocks @ values[members]
        return products

    def compute_leave_out_residuals(self, residuals: Tensor, smoother: Tensor) -> Tensor:
        """From the residuals Sy of a linear fit, return those of fits that did not see each sample's group."""
        if self.groups is None:
            return residuals / smoother.diagonal()[:, None]
        leave_out_residuals = torch.empty_like(residuals)
        for members, blocks in self._iterate_blocks(smoother):
            leave_out_residuals[members] = _solve_blocks(blocks, residuals[members])
        return leave_out_residuals

    def compute_spectral_residuals(self, residuals: Tensor, left: Tensor, shrinkage: Tensor) -> Tensor:
        """Like `compute_leave_out_residuals` for S = I − U diag(1 − `shrinkage`) Uᵀ, with orthonormal U = `left`."""
        rank = left.shape[1]
        is_overdetermined = rank < len(left)
        if self.groups is None:
            diagonal = left**2 @ shrinkage + (1 - left.square().sum(1)).clamp(min=0) * is_overdetermined
            return residuals / diagonal[:, None]
        leave_out_residuals = torch.empty_like(residuals)
        for members in self._members_by_size:
            rows, group_residuals, size = left[members], residuals[members], members.shape[1]
            if size <= rank:
                blocks = (rows * shrinkage) @ rows.mT + (torch.eye(size) - rows @ rows.mT) * is_overdetermined
                leave_out_residuals[members] = _solve_blocks(blocks, group_residuals)
            else:
                # By the Woodbury identity, the cost is linear in the size of a large group.
                rows = rows * (1 - shrinkage).sqrt()
                corrections = _solve_blocks(torch.eye(rank) - rows.mT @ rows, rows.mT @ group_residuals)
                leave_out_residuals[members] = group_residuals + rows @ corrections
        return leave_out_residuals

    def compute_error(self, residuals: Tensor) -> Tensor:
        return (residuals.norm(dim=1) * self.weights).mean().nan_to_num(torch.inf)
