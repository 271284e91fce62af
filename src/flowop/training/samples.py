"""Normalized pairs of functions: the source of training batches, at the full or a reduced resolution."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowop.spaces import Grid, Points, Space
from flowop.spaces.resampling import restrict
from flowop.surrogate.devices import predict_in_chunks
from flowop.training.batch import Batch
from flowop.training.losses import compute_difference_norms, compute_gradient_error, compute_relative_error
from flowop.training.streams import SampleStream, SampleTensor, TransformedSamples, map_samples

SUBSAMPLE_VALUES = 2**20
GRADIENT_LOSS_WEIGHT = 0.5

Model = Callable[..., Tensor]


def _subsample_points(space: Space, count: int, *tensors: SampleTensor) -> tuple[Space, list[SampleTensor]]:
    if not isinstance(space, Points) or space.shape[0] <= count:
        return space, list(tensors)
    point_indices, subsampled_space = space.thinned(count)

    def gather(values: Tensor, sample_indices: np.ndarray) -> Tensor:
        selected = point_indices[sample_indices] if point_indices.ndim == 2 else point_indices[None]
        return values.take_along_dim(selected.to(values.device)[..., None], 1)

    return subsampled_space, [map_samples(values, gather) for values in tensors]


@dataclass(frozen=True)
class Samples:
    """Inputs on `source` and targets on `target`, with no offset and about unit scale."""

    inputs: SampleTensor
    targets: SampleTensor
    source: Space
    target: Space
    has_missing: bool = False
    """Whether targets may be NaN, which marks padding or a missing value."""
    gradient_loss_weight: float = GRADIENT_LOSS_WEIGHT
    """The weight, in the loss, of the error of the first differences."""

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def point_count(self) -> int:
        return max(math.prod(self.source.shape), math.prod(self.target.shape))

    @property
    def validation_point_count(self) -> int:
        """The cost of `validate`, in points."""
        return len(self) * self.point_count

    @property
    def has_drift(self) -> bool:
        """Whether a displacement advects the fine detail, so that the model need not produce it."""
        return False

    @cached_property
    def typical_difference_norm(self) -> Tensor:
        return compute_difference_norms(self.take_subsample()[1]).mean()

    def _get_spaces(self, indices: Tensor | slice) -> tuple[Space, Space]:
        source = self.source.take(indices)
        return source, source if self.target is self.source else self.target.take(indices)

    def _get_mask(self, targets: Tensor) -> Tensor | None:
        return ~targets.isnan() if self.has_missing else None

    def get_batch(self, indices: Tensor) -> Batch:
        inputs, targets = self.inputs[indices], self.targets[indices]
        return Batch(inputs, targets, *self._get_spaces(indices.cpu()), self._get_mask(targets))

    def prefetch(self, indices: Tensor) -> None:
        """Tell streams which samples will be requested next."""
        for values in (self.inputs, self.targets):
            if isinstance(values, SampleStream):
                values.upcoming_indices = indices.cpu().numpy()

    def take_subsample(self) -> tuple[Tensor, Tensor]:
        """Return some of the model's inputs and targets, for statistics, with zeros for missing values."""
        sample_size = max(math.prod(self.inputs.shape[1:]), math.prod(self.targets.shape[1:]))
        count = min(max(16, SUBSAMPLE_VALUES // sample_size), 256)
        return self.inputs[:count], self.targets[:count].nan_to_num()

    def get_initial_values(self) -> Tensor:
        """Return everything that the prediction of each sample depends on."""
        return self.inputs[:]

    def take_first(self, count: int) -> Self:
        source, target = self._get_spaces(slice(count))
        return replace(self, inputs=self.inputs[:count], targets=self.targets[:count], source=source, target=target)

    def transform(self, on_inputs: Callable[[Tensor], Tensor], on_targets: Callable[[Tensor], Tensor]) -> Self:
        """Return a lazily transformed view. The transforms must preserve the norm of the first differences."""
        inputs, targets = TransformedSamples(self.inputs, on_inputs), TransformedSamples(self.targets, on_targets)
        transformed = replace(self, inputs=inputs, targets=targets)
        vars(transformed)["typical_difference_norm"] = self.typical_difference_norm
        return transformed

    def restrict(self, coarse_grid: Grid) -> Self:
        """Return the same functions on a coarser grid."""
        fine_grid = self.source
        assert isinstance(fine_grid, Grid)
        inputs, targets = (
            map_samples(values, lambda part, _: restrict(part, fine_grid, coarse_grid))
            for values in (self.inputs, self.targets)
        )
        return replace(self, inputs=inputs, targets=targets, source=coarse_grid, target=coarse_grid)

    def subsample_points(self, count: int) -> Self:
        """Return the same functions on at most `count` points of each cloud."""
        if self.target is self.source:
            source, (inputs, targets) = _subsample_points(self.source, count, self.inputs, self.targets)
            target = source
        else:
            source, (inputs,) = _subsample_points(self.source, count, self.inputs)
            target, (targets,) = _subsample_points(self.target, count, self.targets)
        has_missing = self.has_missing or target.valid_mask is not None
        return replace(self, inputs=inputs, targets=targets, source=source, target=target, has_missing=has_missing)

    def compute_errors(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """Return the relative error of each sample."""
        return compute_relative_error(predictions, targets, self._get_mask(targets)).values

    def compute_losses(self, predictions: Tensor, targets: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return each sample's relative error, and its loss: on a complete grid, that of the gradient is added."""
        error = compute_relative_error(predictions, targets, mask)
        if not isinstance(self.target, Grid) or not self.target.dim or mask is not None or self.has_drift:
            return error.values, error.values
        gradient_errors = compute_gradient_error(error, targets, self.typical_difference_norm)
        return error.values, error.values + self.gradient_loss_weight * gradient_errors

    def compute_batch_loss(
        self, model: Model, indices: Tensor, progress: float, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Return the mean relative error of the samples at `indices`, and their mean loss."""
        batch = self.get_batch(indices)
        predictions = model(batch.inputs, batch.source, batch.target)
        errors, losses = self.compute_losses(predictions, batch.targets, batch.mask)
        return errors.mean(), losses.mean()

    def validate(self, model: Model) -> tuple[Tensor, Tensor]:
        """Return the relative error and the prediction of every sample."""
        predictions = predict_in_chunks(model, self.inputs[:], self.source, self.target)
        return self.compute_errors(predictions, self.targets[:]), predictions

    def compute_single_step_error(self, model: Model, validation_errors: Tensor) -> float:
        """Return the validation error that is comparable with the training error."""
        return validation_errors.mean().item()
