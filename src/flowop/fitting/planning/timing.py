"""Estimate how long a network takes to validate, without spending the budget on the estimate."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from flowop.fitting.preparation.task import FitTask, TrajectoryTask
from flowop.models.registry import ModelSpec
from flowop.spaces import Grid
from flowop.training import Samples
from flowop.training.restarts import RestartedWindows, limit_validation_steps
from flowop.training.windows import Windows

MAX_TIMED_STEPS = 128
PROBE_STEPS = 32
MAX_TIMED_POINTS = 2**18
PROBE_POINTS = 2**16
MIN_SECONDS_PER_STEP = 4e-4
MIN_SECONDS_PER_LATENT_VALUE = 1e-8
"""For each point, latent channel and layer of a prediction, on one fast core."""


def estimate_minimum_seconds(spec: ModelSpec, task: FitTask) -> float:
    """Return a lower bound of the time of one validation on long trajectories or very many points, and else 0."""
    step_count = task.times.shape[1] - task.options.history if isinstance(task, TrajectoryTask) else 1
    consecutive_count = limit_validation_steps(step_count, task.options.seconds)
    overhead = MIN_SECONDS_PER_STEP * consecutive_count if step_count > MAX_TIMED_STEPS else 0.0
    point_count, options = math.prod(task.source.shape), task.options
    if task.device.type != "cpu" or spec.has_fixed_source or point_count <= MAX_TIMED_POINTS:
        return overhead
    latent_count = (options.width or spec.default_width) * (options.depth or spec.default_depth)
    value_count = len(task.split.validation) * step_count * point_count * latent_count
    return overhead + MIN_SECONDS_PER_LATENT_VALUE * value_count / torch.get_num_threads()


def _shorten_trajectories(samples: Windows) -> tuple[Windows, float]:
    if samples.windows_per_trajectory <= MAX_TIMED_STEPS:
        return samples, 1.0
    frame_count = samples.history + PROBE_STEPS
    frames = samples.targets[:].unflatten(-1, (samples.times.shape[1], -1))[..., :frame_count, :]
    shortened = replace(samples, targets=frames.flatten(-2), times=samples.times[:, :frame_count])
    return shortened, samples.windows_per_trajectory / PROBE_STEPS


def _reduce_points(samples: Samples) -> tuple[Samples, float]:
    """Return zeros on a smaller grid, which take as long for each point."""
    grid = samples.source
    if not isinstance(grid, Grid) or grid != samples.target or samples.point_count <= MAX_TIMED_POINTS:
        return samples, 1.0
    shape = list(grid.shape)
    while math.prod(shape) > PROBE_POINTS:
        shape[shape.index(max(shape))] //= 2
    inputs, targets = (
        torch.zeros(values.shape[0], *shape, values.shape[-1], device=values.device)
        for values in (samples.inputs, samples.targets)
    )
    probe_grid = grid.resize(shape)
    reduced = replace(samples, inputs=inputs, targets=targets, source=probe_grid, target=probe_grid)
    return reduced, samples.point_count / math.prod(shape)


def time_validation(
    module: nn.Module, spec: ModelSpec, samples: Samples, clock: Callable[[], float]
) -> tuple[float, float]:
    """Return the seconds that `samples.validate(module)` takes on `clock`, and the number of values it predicts.

    Long trajectories and large grids are timed on a part of their frames or points.
    """
    frame_factor = point_factor = 1.0
    if isinstance(samples, RestartedWindows):
        samples = samples.split_into_segments()
    if isinstance(samples, Windows):
        samples, frame_factor = _shorten_trajectories(samples)
    if not spec.has_fixed_source and not spec.is_recurrent:
        samples, point_factor = _reduce_points(samples)
    factor = frame_factor * point_factor
    if factor > 1:
        # The first call builds the transforms, and that time must not be multiplied.
        samples.validate(module)
    start_time = clock()
    value_count = samples.validate(module)[1].numel()
    return factor * (clock() - start_time), factor * value_count
