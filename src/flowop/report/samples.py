"""The samples that a report shows: a bounded random subset, with the model's predictions."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from flowop.data.dataset import FunctionDataset
from flowop.data.options import Role
from flowop.data.variable import Variable
from flowop.spaces import Grid, Space
from flowop.surrogate import Dynamics, Surrogate
from flowop.surrogate.metrics import ErrorAccumulator, Errors, RolloutErrorAccumulator, compute_error_weights
from flowop.surrogate.metrics.roundoff import MAX_RESOLVED_ERROR, get_precision
from flowop.surrogate.normalization import Normalizer, stack_channels, stack_frames
from flowop.training.losses import ERROR_FLOOR

DEFAULT_VALUE_COUNT = 2**19
MAX_VALUE_COUNT = 2**22
MAX_SAMPLES = 1000

Model = Surrogate | Dynamics


class PredictionError(ValueError):
    """The model raised `ValueError` for the samples to show, for example because a rollout diverged."""


def is_closed_form(metrics: dict[str, Any]) -> bool:
    return metrics.get("scored_by", "").endswith(("leave-one-out", "-fold"))


def choose_subset(dataset: FunctionDataset, indices: np.ndarray, value_count: int = DEFAULT_VALUE_COUNT) -> np.ndarray:
    """Return a sorted subset of `indices` with about `value_count` values, or more if the samples are large.

    It is random, since the order of a file often follows a parameter.
    """
    sample_size = 1
    roles: tuple[Role, ...] = ("trajectory",) if dataset.has_trajectories else ("input", "output")
    for role in roles:
        point_count = math.prod(dataset.get_geometry(role).space.shape)
        channel_count = sum(variable.channel_count for variable in dataset.get_variables(role))
        frame_count = dataset.get_values(role)[0].shape[1] if role == "trajectory" else 1
        sample_size = max(sample_size, frame_count * point_count * channel_count)
    min_count = np.clip(MAX_VALUE_COUNT // sample_size, 3, 16)
    count = min(max(value_count // sample_size, min_count), MAX_SAMPLES)
    return np.sort(np.random.default_rng(0).permutation(indices)[:count])


def select_training_samples(model: Model, dataset: FunctionDataset, value_count: int) -> FunctionDataset:
    """Return a subset of the training data without a network's validation samples."""
    validation_indices = [] if is_closed_form(model.metrics) else model.metrics["held_out_rows"]
    indices = np.setdiff1d(np.arange(len(dataset)), validation_indices)
    return dataset.select(choose_subset(dataset, indices, value_count))


def stack_values(dataset: FunctionDataset, role: Role, frame_count: int = 1) -> np.ndarray:
    """Return a role's last frames as (samples, frames, *points, channels). A role without a time axis has one frame."""
    arrays, indices, space = dataset.get_values(role), np.arange(len(dataset)), dataset.output_geometry.space
    if role not in ("trajectory", "forcing"):
        return stack_channels(arrays, indices, space).numpy()[:, None]
    last_frames = [array[:][:, -frame_count:] for array in arrays]
    return stack_frames(last_frames, indices, space, frame_count).numpy().swapaxes(0, 1)


@dataclass(frozen=True, eq=False)
class ScoredSamples:
    """`truth` and `prediction` are physical (samples, frames, *points, channels), with NaN where either is missing."""

    model: Model
    dataset: FunctionDataset
    truth: np.ndarray
    prediction: np.ndarray
    times: np.ndarray | None
    """Of the predicted frames of trajectories, with shape (samples, frames)."""
    model_keywords: dict[str, Any]
    """Those of the prediction, such as `steps`."""

    @classmethod
    def from_model(
        cls, model: Model, dataset: FunctionDataset, predictions: FunctionDataset | None = None, **keywords: Any
    ) -> Self:
        """Score `predictions` of `dataset`, which by default are the model's."""
        times = model.get_frame_times(dataset)[:, model.history :] if isinstance(model, Dynamics) else None
        role, frame_count = model.state.output_role, 1 if times is None else times.shape[1]
        truth = stack_values(dataset, role, frame_count)
        try:
            predictions = predictions or model.predict_dataset(dataset, **keywords)
        except ValueError as error:
            raise PredictionError(str(error)) from error
        prediction = stack_values(predictions, role, frame_count)
        is_missing = np.isnan(truth) | np.isnan(prediction)
        truth, prediction = np.where(is_missing, np.nan, truth), np.where(is_missing, np.nan, prediction)
        return cls(model, dataset, truth, prediction, times, keywords)

    @property
    def space(self) -> Space:
        return self.dataset.output_geometry.space

    @cached_property
    def normalizer(self) -> Normalizer:
        return self.model.state.normalizers[self.model.state.output_role].resample(self.space)

    @cached_property
    def channel_variables(self) -> list[Variable]:
        """The variable that each channel belongs to."""
        variables = self.dataset.get_variables(self.model.state.output_role)
        return [variable for variable in variables for _ in range(variable.channel_count)]

    @cached_property
    def channel_scales(self) -> np.ndarray:
        """In physical units, also for a log-transformed output."""
        normalizer = self.normalizer
        magnitudes = np.abs(normalizer.mean).reshape(-1, normalizer.channel_count).mean(0)
        return np.where(normalizer.log_transformed, magnitudes, normalizer.scale)

    @cached_property
    def is_constant(self) -> np.ndarray:
        """For each channel: whether it is the same in every sample and in training, up to round-off."""
        magnitudes, variations, errors = (
            np.nan_to_num(np.abs(values)).reshape(-1, values.shape[-1]).max(0)
            for values in (self.truth, self.truth - self.training_mean, self.error)
        )
        by_output = self.errors.get("by_output", {self.channel_variables[0].name: self.errors})
        is_constant = np.zeros(len(magnitudes), bool)
        for channel, variable in enumerate(self.channel_variables):
            # A component that vanishes by symmetry holds the round-off of the others, which no model predicts.
            is_unresolved = errors[channel] > MAX_RESOLVED_ERROR * variations[channel]
            is_sibling = [other is variable for other in self.channel_variables]
            magnitude = magnitudes[is_sibling].max() if is_unresolved and variable.is_field else magnitudes[channel]
            is_constant[channel] = variations[channel] <= get_precision(variable) * magnitude
            is_constant[channel] |= by_output[variable.name]["relative_to_variation"] is None
        return is_constant

    @property
    def start_frame(self) -> np.ndarray:
        """The last frame that a rollout is given, with a frame axis of size 1."""
        return stack_values(self.dataset, "trajectory", self.truth.shape[1] + 1)[:, :1]

    @cached_property
    def errors(self) -> Errors:
        return self.compute_errors(self.prediction)

    @property
    def training_mean(self) -> np.ndarray:
        """With one frame, so that it broadcasts against `truth`."""
        return np.broadcast_to(self.normalizer.mean, self.truth[:, 0].shape)[:, None]

    @cached_property
    def error(self) -> np.ndarray:
        return self.prediction - self.truth

    @cached_property
    def sample_errors(self) -> np.ndarray:
        """Relative L2, with a floor under the norm of the truth, so that an all-zero sample is not the worst."""
        relative_errors = []
        for variable in dict.fromkeys(self.channel_variables):
            is_selected = [other is variable for other in self.channel_variables]
            if self.is_constant[is_selected].all() and not self.is_constant.all():
                continue
            error_norms, truth_norms = (
                np.linalg.norm(np.nan_to_num(values[..., is_selected]).reshape(len(values), -1), axis=1)
                for values in (self.error, self.truth)
            )
            floor = ERROR_FLOOR * np.sqrt(np.mean(truth_norms**2)) or 1
            relative_errors.append(error_norms / truth_norms.clip(floor))
        return np.mean(relative_errors, 0)

    @cached_property
    def ranked_indices(self) -> dict[str, int]:
        """The positions of the best, median and worst samples, or of fewer if fewer than three have values."""
        has_values = ~np.isnan(self.truth).reshape(len(self.truth), -1).all(1)
        order = [int(index) for index in np.argsort(self.sample_errors) if has_values[index]]
        if len(order) < 3:
            return dict(zip(["Best", "Worst"] if len(order) == 2 else ["Only"], order, strict=False))
        return {"Best": order[0], "Median": order[len(order) // 2], "Worst": order[-1]}

    def compute_errors(self, prediction: np.ndarray) -> Errors:
        """Return what `evaluate` would for any prediction that broadcasts against the truth."""
        prediction = np.where(np.isnan(self.truth), np.nan, prediction)
        predicted_frames, true_frames = (torch.from_numpy(array).transpose(0, 1) for array in (prediction, self.truth))
        normalizer, mean = self.model.state.normalizers[self.model.state.output_role], self.normalizer.mean
        weights = compute_error_weights(self.dataset.output_geometry, np.arange(len(self.dataset)))
        if self.times is None:
            accumulator = ErrorAccumulator.from_normalizer(normalizer)
            return accumulator.update(predicted_frames[0], true_frames[0], mean, weights).compute()
        rollouts = RolloutErrorAccumulator.from_normalizer(normalizer, self.times.mean(0))
        start = torch.from_numpy(self.start_frame[:, 0])
        return rollouts.update(predicted_frames, true_frames, mean, weights, start).compute()

    def get_nodes(self, index: int, channel: int) -> list[np.ndarray] | np.ndarray:
        """Return a grid's axes, or a sample's (points, dim), in the user's units.

        A point is NaN if it is padding, or a cell center for point data, or a mesh point for cell data.
        """
        geometry = self.dataset.output_geometry
        if isinstance(self.space, Grid):
            origin, directions, scale = (
                geometry.transform.origin,
                geometry.transform.directions,
                geometry.transform.scale,
            )
            return [origin[i] + directions[i] * scale * axis.coordinates() for i, axis in enumerate(self.space.axes)]
        space = self.space.take(index)
        nodes = geometry.transform.to_user(space.coordinates().numpy())
        if space.valid_mask is not None:
            nodes[~space.valid_mask.numpy()] = np.nan
        if geometry.point_count is not None:
            is_cell_data = self.channel_variables[channel].association == "cell"
            nodes[slice(geometry.point_count) if is_cell_data else slice(geometry.point_count, None)] = np.nan
        return nodes


def score_subset(
    model: Model, dataset: FunctionDataset, held_out: bool, steps: int | None
) -> tuple[ScoredSamples, int]:
    """Return the samples to show, and the number that they were drawn from."""
    metrics = model.metrics
    keywords: dict[str, Any] = {} if steps is None else {"steps": steps}
    if not held_out:
        indices = choose_subset(dataset, np.arange(len(dataset)))
        return ScoredSamples.from_model(model, dataset.select(indices), **keywords), len(dataset)
    if "held_out_rows" not in metrics or (is_closed_form(metrics) and model.validation_predictions is None):
        raise ValueError("held_out=True: this model was loaded, and stores no validation predictions: give new data")
    validation_indices = np.array(metrics["held_out_rows"])
    if validation_indices.max() >= len(dataset):
        raise ValueError(f"held_out=True: these {len(dataset)} samples are not those that the model was fitted on")
    if model.validation_predictions is None:
        indices = choose_subset(dataset, validation_indices)
        return ScoredSamples.from_model(model, dataset.select(indices), **keywords), len(validation_indices)
    chosen = choose_subset(dataset, np.arange(len(model.validation_predictions)))
    indices, predictions = validation_indices[chosen], model.validation_predictions.select(chosen)
    return ScoredSamples.from_model(model, dataset.select(indices), predictions), metrics["samples"]["training"]
