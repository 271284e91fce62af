"""Check a dataset, split it, measure it, and return its task."""

import math
from dataclasses import replace

import numpy as np
import torch

from flowop.data.checks import check_extra_axis, check_training_size
from flowop.data.dataset import FunctionDataset
from flowop.data.geometry import Geometry
from flowop.data.options import Role
from flowop.fitting.preparation.outliers import screen_outliers
from flowop.fitting.preparation.output_transform import choose_output_transform
from flowop.fitting.preparation.positivity import mark_nonnegative_channels
from flowop.fitting.preparation.splits import split_samples
from flowop.fitting.preparation.statistics import fit_frame_normalizer, fit_normalizer, uses_boundary_distance
from flowop.fitting.preparation.task import FitTask, TrajectoryTask
from flowop.fitting.preparation.time_stepping import plan_time_stepping
from flowop.fitting.preparation.warm_start import inherit_normalizers
from flowop.io.times import check_times
from flowop.messages import format_option
from flowop.models.registry import get_spec
from flowop.models.wrappers import split_amplitude
from flowop.options import FitOptions
from flowop.surrogate import Dynamics
from flowop.surrogate.normalization import Normalizer
from flowop.surrogate.state import ModelState

MIN_AMPLITUDE_SAMPLES = 20


def _fill_in_times(dataset: FunctionDataset, options: FitOptions, start: ModelState | None) -> FunctionDataset:
    if options.continuous:
        raise ValueError(f"{format_option('continuous')}: trajectories are always fitted as a flow in their own time")
    if dataset.gram is not None:
        raise ValueError(f"{format_option('gram')}: a fit of trajectories takes no Gram matrix")
    frame_count = dataset.get_values("trajectory")[0].shape[1]
    if frame_count <= options.history:
        name = dataset.get_variables("trajectory")[0].name
        raise ValueError(
            f"{name}: a fit needs trajectories of at least {options.history + 1} frames, got {frame_count}"
        )
    if start:
        return replace(dataset, times=Dynamics(start).get_frame_times(dataset))
    return replace(dataset, times=check_times(dataset.times, len(dataset), frame_count))


def _has_only_vector_inputs(dataset: FunctionDataset) -> bool:
    geometry = dataset.input_geometry
    is_geometry_an_input = geometry.space.is_per_sample and not geometry.is_query_only
    return not is_geometry_an_input and not any(variable.is_field for variable in dataset.get_variables("input"))


def mark_query_only(dataset: FunctionDataset) -> FunctionDataset:
    """Return `dataset` with per-sample points that only say where to predict, and are not an input."""
    return replace(dataset, input_geometry=replace(dataset.input_geometry, is_query_only=True))


def prepare_dataset(
    dataset: FunctionDataset, options: FitOptions, start: ModelState | None
) -> tuple[FunctionDataset, FunctionDataset | None]:
    """Return the training part of `dataset` as a task needs it, and its test part if it has one."""
    check_training_size(dataset)
    if dataset.has_trajectories:
        dataset = _fill_in_times(dataset, options, start)
    elif options.history != 1:
        raise ValueError(f"{format_option('history', options.history)}: only a fit of trajectories has a history")
    elif options.model == "auto":
        check_extra_axis(dataset)
    elif get_spec(options.model).takes_plain_vectors and _has_only_vector_inputs(dataset):
        dataset = replace(dataset, input_geometry=Geometry.for_vectors())
    training, test = screen_outliers(*dataset.split_test_samples(), options)
    check_training_size(training)
    if training.groups is not None:
        training = replace(training, groups=np.unique(training.groups, return_inverse=True)[1])
    return training, test


def _fit_normalizers(dataset: FunctionDataset, indices: np.ndarray) -> dict[Role, Normalizer]:
    input_role: Role = "parameters" if dataset.has_trajectories else "input"
    geometry, target = dataset.input_geometry, dataset.output_geometry.space
    inputs = fit_normalizer(dataset.get_variables(input_role), geometry.space, indices, is_input=True)
    inputs = replace(inputs, has_boundary_distance=uses_boundary_distance(geometry))
    if not dataset.has_trajectories:
        return {"input": inputs, "output": fit_normalizer(dataset.get_variables("output"), target, indices)}
    return {
        "trajectory": fit_frame_normalizer(dataset.get_variables("trajectory"), target, indices),
        "forcing": fit_frame_normalizer(dataset.get_variables("forcing"), target, indices),
        "parameters": inputs,
    }


def _find_amplitude_channels(task: FitTask) -> tuple[int, ...]:
    """Return the channels of the input fields, if their magnitude spans a decade and that of the outputs follows it."""
    normalizer, indices = task.input_normalizer, task.split.training
    channels = [channel for channel in normalizer.field_channels if normalizer.scale[channel]]
    if not channels or task.source.is_per_sample or len(indices) < MIN_AMPLITUDE_SAMPLES:
        return ()
    count = max(MIN_AMPLITUDE_SAMPLES, min(256, 2**20 // normalizer.mean.size))
    inputs, targets = task.load_samples(indices[:count]).take_subsample()
    magnitudes = split_amplitude(inputs, task.source, channels)[1], targets.flatten(1).norm(dim=1)
    logarithms = torch.stack(magnitudes).add(1e-6).log().cpu()
    low, high = logarithms[0].quantile(torch.tensor([0.05, 0.95]))
    return tuple(channels) if high - low > np.log(10) and logarithms.corrcoef()[0, 1] > 0.95 else ()


def create_task(
    dataset: FunctionDataset,
    options: FitOptions,
    device: torch.device,
    start: ModelState | None = None,
    *,
    transforms_outputs: bool = True,
) -> FitTask:
    """Return the task of a training dataset from `prepare_dataset`."""
    frame_count = 1 if dataset.times is None or not dataset.has_trajectories else dataset.times.shape[1]
    point_count = math.prod(dataset.output_geometry.space.shape) * frame_count
    split = split_samples(len(dataset), point_count, dataset.groups, options)
    if start:
        normalizers = inherit_normalizers(start, dataset, split.training)
    else:
        normalizers = _fit_normalizers(dataset, split.training)
    task_type = TrajectoryTask if dataset.has_trajectories else FitTask
    role = task_type.target_roles[0]
    normalizers[role] = mark_nonnegative_channels(normalizers[role], dataset, options)
    task = task_type(dataset=dataset, split=split, normalizers=normalizers, options=options, device=device, start=start)
    if isinstance(task, TrajectoryTask):
        return replace(task, time_stepping=plan_time_stepping(task))
    if transforms_outputs and not start:
        task = choose_output_transform(task)
    amplitude_channels = start.architecture.amplitude_channels if start else _find_amplitude_channels(task)
    return replace(task, amplitude_channels=amplitude_channels)
