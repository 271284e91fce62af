"""Run the inference module over a dataset, in chunks of samples, and collect the results."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowop.data.dataset import FunctionDataset
from flowop.data.indexing import MAX_LOADED_VALUES
from flowop.data.options import Role
from flowop.data.variable import Variable
from flowop.spaces import Grid, Space
from flowop.surrogate.binding import BoundGeometry
from flowop.surrogate.devices import compute_chunk_size, get_device
from flowop.surrogate.inference import MAX_FEATURE, InferenceModule
from flowop.surrogate.normalization import BOUNDARY_LENGTH_SCALES, split_channels, stack_channels, stack_frames
from flowop.surrogate.ood import InputSummary, summarize_features
from flowop.surrogate.rollouts import RolloutPlan

CHUNK_VALUES = 2**18

Binder = Callable[[Space, Space, int | None], BoundGeometry]
"""Takes the input space, the output space and the output geometry's `point_count`."""


class Prediction(NamedTuple):
    """The stacked physical outputs of one chunk, on the CPU. Pairs have one frame."""

    indices: np.ndarray
    """The samples, counted within the dataset."""
    geometry: BoundGeometry
    frames: Iterable[Tensor]


def _iterate_geometries(
    dataset: FunctionDataset, chunk_size: int, bind: Binder
) -> Iterator[tuple[np.ndarray, BoundGeometry]]:
    """Yield the indices and the geometry of each chunk. Points that all samples share are bound once."""
    inputs, outputs, geometry = dataset.input_geometry.space, dataset.output_geometry.space, None
    for start in range(0, len(dataset), chunk_size):
        indices = np.arange(start, min(start + chunk_size, len(dataset)))
        if geometry is None or inputs.is_per_sample or outputs.is_per_sample:
            input_space = inputs.take(indices)
            output_space = input_space if outputs is inputs else outputs.take(indices)
            geometry = bind(input_space, output_space, dataset.output_geometry.point_count)
        yield indices, geometry


def _count_chunk_samples(module: InferenceModule, dataset: FunctionDataset, value_limit: int) -> int:
    """Return the number of samples of which one frame holds about `value_limit` values."""
    spaces = dataset.input_geometry.space, dataset.output_geometry.space, module.state.architecture.source
    point_count = max(math.prod(space.shape) for space in spaces)
    channel_count = max(normalizer.channel_count for normalizer in module.state.normalizers.values())
    return max(1, value_limit // (point_count * channel_count))


def _append_summary(
    summaries: list[InputSummary], module: InferenceModule, geometry: BoundGeometry, features: Tensor
) -> None:
    """Summarize the model's own input, if it lies on the points that `summarize_inputs` would use."""
    state, architecture = module.state, module.state.architecture
    includes_geometry = architecture.source.is_per_sample
    if includes_geometry:
        is_same_space = not (architecture.spec.has_fixed_source or state.schema.input_geometry.is_query_only)
    else:
        is_same_space = geometry.source == architecture.source
    if is_same_space:
        if state.normalizers["input"].has_boundary_distance:
            features = features[..., : -len(BOUNDARY_LENGTH_SCALES)]
        summaries.append(summarize_features(features.cpu(), geometry.source, includes_geometry=includes_geometry))


def predict_pairs(
    module: InferenceModule,
    dataset: FunctionDataset,
    bind: Binder,
    summaries: list[InputSummary] | None = None,
    **keywords: Any,
) -> Iterator[Prediction]:
    """Yield each chunk's prediction. `summaries` gets one for each chunk, unless they need other points."""
    arrays, device = dataset.get_values("input"), get_device(module.model)
    chunk_size = _count_chunk_samples(module, dataset, CHUNK_VALUES if device.type == "cpu" else 4 * CHUNK_VALUES)
    for indices, geometry in _iterate_geometries(dataset, chunk_size, bind):
        values = stack_channels(arrays, indices, geometry.input_space).to(device)
        if summaries is not None:
            keywords["on_features"] = partial(_append_summary, summaries, module, geometry)
        with torch.no_grad():
            outputs = module({"input": values}, geometry, dataset.sample_indices[indices], in_chunks=True, **keywords)
        yield Prediction(indices, geometry, [outputs.cpu()])


def _read_forcing(dataset: FunctionDataset, indices: np.ndarray, space: Space, positions: np.ndarray) -> Tensor:
    """Return the forcing at fractional frame indices of shape (samples, frames), by linear interpolation."""
    frames = stack_frames(dataset.get_values("forcing"), indices, space, math.ceil(positions.max()) + 1)
    first = len(frames) - positions.shape[1]
    if (positions == np.arange(first, len(frames))).all():
        return frames[first:]
    by_frame, samples = torch.from_numpy(positions.T), torch.arange(len(indices))
    before, after = frames[by_frame.floor().long(), samples], frames[by_frame.ceil().long(), samples]
    return before.lerp(after, by_frame.frac()[..., *[None] * (frames.ndim - 2)])


def predict_rollouts(
    module: InferenceModule, dataset: FunctionDataset, bind: Binder, plan: RolloutPlan
) -> Iterator[Prediction]:
    """Yield each chunk's frames at `plan.times`. They are computed as they are consumed."""
    stepping, device, space = module.state.time_stepping, get_device(module.model), dataset.output_geometry.space
    assert stepping

    @torch.no_grad()
    def iterate_frames(indices: np.ndarray, geometry: BoundGeometry) -> Iterator[Tensor]:
        space = geometry.input_space
        inputs: dict[Role, Tensor] = {
            "trajectory": stack_frames(dataset.get_values("trajectory"), indices, space, stepping.history)
        }
        if dataset.get_variables("forcing"):
            inputs["forcing"] = _read_forcing(dataset, indices, space, plan.forcing_positions[indices])
        if dataset.get_variables("parameters"):
            inputs["parameters"] = stack_channels(dataset.get_values("parameters"), indices, space)
        inputs = {role: values.to(device) for role, values in inputs.items()}
        times = torch.from_numpy((plan.times[indices] - plan.times[indices, :1]) / stepping.step)
        for frame in module.roll_out(inputs, geometry, dataset.sample_indices[indices], times, plan.times[indices, 0]):
            yield frame.cpu()

    for indices, geometry in _iterate_geometries(dataset, compute_chunk_size(space, space, device), bind):
        yield Prediction(indices, geometry, iterate_frames(indices, geometry))


def _compute_ood_inputs(
    module: InferenceModule, dataset: FunctionDataset, indices: np.ndarray, geometry: BoundGeometry, frame: int
) -> Tensor:
    """Return the normalized inputs or, for trajectories, one state, the forcing's RMS and the parameters."""
    space, normalizers = geometry.input_space, geometry.normalizers
    if not module.state.time_stepping:
        values = stack_channels(dataset.get_values("input"), indices, space)
        module.check_inputs({"input": values}, geometry, dataset.sample_indices[indices])
        return replace(normalizers["input"], has_boundary_distance=False).compute_features(values)
    states = [values[indices][:, frame] for values in dataset.get_values("trajectory")]
    forcing = dataset.get_values("forcing")
    forcing_frames = stack_frames(forcing, indices, space, forcing[0].shape[1] if forcing else 1)
    features = [
        normalizers["trajectory"].normalize(stack_channels(states, np.arange(len(indices)), space)),
        normalizers["forcing"].normalize(forcing_frames).square().mean(0).sqrt(),
        normalizers["parameters"].normalize(stack_channels(dataset.get_values("parameters"), indices, space)),
    ]
    return torch.cat(features, -1).nan_to_num()


def summarize_inputs(
    module: InferenceModule, dataset: FunctionDataset, frame: int, bind_spaces: Callable[..., BoundGeometry]
) -> InputSummary:
    """Summarize the inputs on the training points, or on their own points if those differed by sample."""
    state, training_space, target = module.state, module.state.architecture.source, module.state.architecture.target
    # Points that only say where to predict are no part of the input.
    is_query_only = training_space.is_per_sample and state.schema.input_geometry.is_query_only
    includes_geometry = training_space.is_per_sample and not is_query_only

    def bind(input_space: Space, *_: object) -> BoundGeometry:
        source = Grid(()) if is_query_only else input_space if includes_geometry else training_space
        return bind_spaces(input_space, target, None, (source, target))

    frame_count = max((values.shape[1] for values in dataset.get_values("trajectory", "forcing")), default=1)
    chunk_size, summaries = _count_chunk_samples(module, dataset, CHUNK_VALUES // frame_count), []
    for indices, geometry in _iterate_geometries(dataset, chunk_size, bind):
        features = _compute_ood_inputs(module, dataset, indices, geometry, frame).clamp(-MAX_FEATURE, MAX_FEATURE)
        with torch.no_grad():
            features = geometry.input_resampler(features)
        summaries.append(summarize_features(features, geometry.source, includes_geometry=includes_geometry))
    return InputSummary.concatenate(summaries)


class OutputBuffer:
    """Canonical arrays of shape (samples, frames, ...) by variable, in the precision of the user's arrays."""

    def __init__(self, variables: Sequence[Variable], sample_count: int, frame_count: int, space: Space) -> None:
        self.variables, self.arrays = variables, {}
        for variable in variables:
            shape = (sample_count, frame_count, *(space.shape if variable.is_field else ()), variable.channel_count)
            if (size := math.prod(shape)) > MAX_LOADED_VALUES:
                raise ValueError(
                    f"{variable.name}: {sample_count:,} samples of {frame_count:,} frames have {size:,} values, "
                    f"more than the limit of {MAX_LOADED_VALUES:,}"
                )
            self.arrays[variable.name] = np.empty(shape, np.finfo(variable.layout.dtype).dtype)

    def write(self, indices: np.ndarray, frames: Iterable[Tensor]) -> None:
        """Store the stacked frames of consecutive samples."""
        for frame_index, frame in enumerate(frames):
            for name, values in split_channels(frame, self.variables).items():
                self.arrays[name][indices[0] : indices[-1] + 1, frame_index] = values.numpy()
