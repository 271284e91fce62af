"""The data of one fit: a dataset with its split and normalizers, as a source of training samples."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from flowop.data.dataset import FunctionDataset
from flowop.data.lazy import LazyArray
from flowop.data.options import Role
from flowop.data.schema import DataSchema
from flowop.fitting.preparation.splits import Split
from flowop.models.architecture import Architecture
from flowop.models.presets.config import ModelConfig
from flowop.models.registry import ModelSpec
from flowop.options import FitOptions
from flowop.spaces import Space
from flowop.surrogate.metrics import ErrorAccumulator, Errors, RolloutErrorAccumulator, compute_error_weights
from flowop.surrogate.normalization import Normalizer, stack_channels, stack_frames
from flowop.surrogate.state import ModelState, TimeStepping
from flowop.training.restarts import limit_rollouts
from flowop.training.samples import Samples
from flowop.training.streams import SampleTensor, collect_samples
from flowop.training.windows import Windows

SCORED_CHUNK_VALUES = 2**20


@dataclass(frozen=True, eq=False, kw_only=True)
class FitTask:
    """Pairs of inputs and outputs. `dataset` holds no test samples, and its groups are numbered from 0."""

    input_role: ClassVar[Role] = "input"
    target_roles: ClassVar[tuple[Role, ...]] = ("output",)
    """The roles in the targets of `Samples`. The first is predicted."""

    dataset: FunctionDataset
    split: Split
    normalizers: dict[Role, Normalizer]
    options: FitOptions
    device: torch.device
    start: ModelState | None = None
    """The model whose weights training starts from."""
    amplitude_channels: tuple[int, ...] = ()
    """The input channels to whose magnitude the outputs are about proportional."""
    time_stepping: TimeStepping | None = None

    @property
    def input_normalizer(self) -> Normalizer:
        return self.normalizers[self.input_role]

    @property
    def output_normalizer(self) -> Normalizer:
        return self.normalizers[self.target_roles[0]]

    @property
    def source(self) -> Space:
        return self.dataset.input_geometry.space

    @property
    def target(self) -> Space:
        return self.dataset.output_geometry.space

    @property
    def is_query_only(self) -> bool:
        """Whether the points that differ by sample only say where to predict, and are not a domain of integration."""
        return self.source.is_per_sample and self.dataset.input_geometry.is_query_only

    @property
    def has_missing_targets(self) -> bool:
        # The statistics of a streamed array come from a subsample, which can overlook missing values.
        has_padding = self.target.valid_mask is not None
        return bool(self.output_normalizer.has_missing.any()) or has_padding or self.dataset.has_mask

    @cached_property
    def schema(self) -> DataSchema:
        return self.dataset.create_schema()

    @cached_property
    def training_samples(self) -> Samples:
        return self.load_samples(self.split.training)

    @cached_property
    def validation_samples(self) -> Samples:
        return self.load_samples(self.split.validation)

    def is_streamed(self, *roles: Role) -> bool:
        return any(isinstance(array, LazyArray) for array in self.dataset.get_values(*roles))

    def read_values(self, role: Role, indices: np.ndarray) -> Tensor:
        """Return the physical values of a role without a time axis, stacked along the channels."""
        space = self.dataset.get_geometry(role).space.take(indices)
        return stack_channels(self.dataset.get_values(role), indices, space)

    def _read_features(self, indices: np.ndarray) -> Tensor:
        normalizer = self.input_normalizer.resample(self.source.take(indices))
        values = self.read_values(self.input_role, indices)
        if not self.is_streamed(self.input_role):
            return normalizer.compute_features(values)
        # The subsample behind the statistics may have missed a change in a channel, or a missing value.
        if not normalizer.scale.all():
            normalizer.check_values(values, self.dataset.sample_indices[indices])
        return normalizer.compute_features(values).nan_to_num(0, torch.inf, -torch.inf)

    def _load_inputs(self, indices: np.ndarray, device: torch.device) -> SampleTensor:
        is_lazy = self.is_streamed(self.input_role) and len(indices) == len(self.split.training)
        return collect_samples(len(indices), lambda part: self._read_features(indices[part]).to(device), lazy=is_lazy)

    def read_targets(self, indices: np.ndarray) -> Tensor:
        """Return the normalized values that `Samples.validate` predicts."""
        return self.output_normalizer.normalize(self.read_values("output", indices))

    def load_samples(self, indices: np.ndarray, device: torch.device | None = None) -> Samples:
        device = device or self.device
        source = self.source.take(indices)
        target = source if self.target == self.source else self.target.take(indices)
        inputs = self._load_inputs(indices, device)
        is_lazy = self.is_streamed("output") and len(indices) == len(self.split.training)
        targets = collect_samples(len(indices), lambda part: self.read_targets(indices[part]).to(device), lazy=is_lazy)
        return Samples(inputs, targets, source, target, self.has_missing_targets)

    def get_model_spaces(self) -> tuple[Space, Space]:
        """Return the source and the target that a model file can hold: one cloud in place of per-sample ones."""
        source = self.schema.input_geometry.space
        return source, source if self.target == self.source else self.schema.output_geometry.space

    def create_architecture(self, spec: ModelSpec, samples: Samples, config: ModelConfig) -> Architecture:
        source, target = self.get_model_spaces()
        inputs, targets = samples.take_subsample()
        return Architecture(
            spec.name,
            source,
            target,
            inputs.shape[-1],
            self.time_stepping.stepper.out_channels if self.time_stepping else targets.shape[-1],
            config,
            scalar_channels=self.output_normalizer.vector_channels if target.dim else (),
            amplitude_channels=self.amplitude_channels if spec.supports_amplitude_scaling else (),
        )

    def score_predictions(self, predictions: Tensor, indices: np.ndarray) -> Errors:
        """Return the physical errors of normalized predictions for the samples at `indices`."""
        normalizer = self.output_normalizer
        accumulator = ErrorAccumulator.from_normalizer(normalizer)
        chunk_size = max(1, SCORED_CHUNK_VALUES // predictions[0].numel())
        for start in range(0, len(indices), chunk_size):
            chunk = slice(start, start + chunk_size)
            physical = normalizer.denormalize(predictions[chunk].cpu())
            weights = compute_error_weights(self.dataset.output_geometry, indices[chunk])
            accumulator.update(physical, self.read_values("output", indices[chunk]), normalizer.mean, weights)
        return accumulator.compute()


@dataclass(frozen=True, eq=False, kw_only=True)
class TrajectoryTask(FitTask):
    """Trajectories. `dataset.times` has the shape (samples, frames)."""

    input_role: ClassVar[Role] = "parameters"
    target_roles: ClassVar[tuple[Role, ...]] = ("trajectory", "forcing")

    @property
    def times(self) -> np.ndarray:
        assert self.dataset.times is not None
        return self.dataset.times

    @property
    def values_per_trajectory(self) -> int:
        return math.prod(self.target.shape) * self.times.shape[1] * self.output_normalizer.channel_count

    def _read_frames(self, role: Role, indices: np.ndarray) -> Tensor:
        return stack_frames(self.dataset.get_values(role), indices, self.target.take(indices), self.times.shape[1])

    def read_normalized_frames(self, role: Role, indices: np.ndarray) -> Tensor:
        """Return values of shape (samples, *points, frames, channels)."""
        return self.normalizers[role].normalize(self._read_frames(role, indices)).movedim(0, -2)

    def read_targets(self, indices: np.ndarray) -> Tensor:
        return self.read_normalized_frames("trajectory", indices)[..., self.options.history :, :]

    def load_samples(self, indices: np.ndarray, device: torch.device | None = None) -> Samples:
        def read(part: np.ndarray) -> Tensor:
            frames = torch.cat([self.read_normalized_frames(role, indices[part]) for role in self.target_roles], -1)
            return frames.flatten(-2).to(device or self.device)

        stepping, space = self.time_stepping, self.target.take(indices)
        assert stepping is not None
        windows = Windows(
            self._load_inputs(indices, device or self.device),
            collect_samples(len(indices), read, lazy=self.is_streamed(*self.target_roles)),
            space,
            space,
            self.has_missing_targets,
            times=torch.tensor((self.times[indices] - self.times[indices, :1]) / stepping.step),
            stepper=stepping.stepper,
            history=stepping.history,
        )
        return limit_rollouts(windows, self.options.seconds)

    def score_predictions(self, predictions: Tensor, indices: np.ndarray) -> Errors:
        normalizer, history = self.output_normalizer, self.options.history
        accumulator = RolloutErrorAccumulator.from_normalizer(normalizer, self.times[:, history:].mean(0))
        physical = normalizer.denormalize(predictions.cpu().movedim(-2, 0))
        truth = self._read_frames("trajectory", indices)
        weights = compute_error_weights(self.dataset.output_geometry, indices)
        return accumulator.update(physical, truth[history:], normalizer.mean, weights, truth[history - 1]).compute()
