"""Choose the time step of a model of trajectories, and the scales of its stepper."""

import math

import numpy as np
import torch

from flowop.fitting.preparation.statistics import SUBSAMPLE_VALUES, measure_extremes
from flowop.fitting.preparation.task import TrajectoryTask
from flowop.messages import format_option
from flowop.models.stepping import Stepper
from flowop.spaces import Grid
from flowop.surrogate.divergence import compute_reference
from flowop.surrogate.state import TimeStepping

MAX_SUBSTEPS = 100
STEP_TOLERANCE = 0.01
ADVECTION_GAIN = 3
MAX_NYQUIST_AXIS_SIZE = 64
"""Along an axis of up to this many nodes, even the Nyquist mode can matter."""
GROWTH_PERIODS = 4
MIN_GROWING_FRACTION = 0.2
MAX_GROWTH_DECAY = 2


def choose_time_step(times: np.ndarray, history: int) -> float:
    """Return the longest typical interval between frames."""
    intervals = np.diff(times)
    step = float(np.quantile(intervals, 0.9))
    if np.ptp(intervals) <= STEP_TOLERANCE * step:
        return float(intervals.mean())
    if history > 1:
        raise ValueError(
            f"{format_option('history', history)} needs evenly spaced frames, "
            f"got intervals from {intervals.min():g} to {intervals.max():g}"
        )
    if intervals.max() > MAX_SUBSTEPS * step:
        raise ValueError(
            f"{format_option('times')}: one interval is {intervals.max():g}, "
            f"expected at most {MAX_SUBSTEPS} times the typical {step:g}"
        )
    return step


def _fit_stepper(task: TrajectoryTask, step: float) -> Stepper:
    indices = task.split.training[: max(4, SUBSAMPLE_VALUES // 8 // task.values_per_trajectory)]
    states, space = task.read_normalized_frames("trajectory", indices).contiguous(), task.target
    step_sizes = torch.tensor(np.diff(task.times[indices]) / step)
    mean_squares = states.diff(dim=-2).square().flatten(0, -2).nanmean(0)
    increments = (mean_squares / step_sizes.square().mean()).sqrt().nan_to_num().clamp(min=1e-6)

    axes = space.axes if isinstance(space, Grid) and space.uniform and not task.has_missing_targets else ()
    advection_scale = 0.0
    if len(axes) == 2 and not task.output_normalizer.vector_channels:
        slopes = [states.diff(dim=i) * axis.cell_count / axis.extent for i, axis in enumerate(axes, 1)]
        typical_slope = sum(slope.square().mean().item() for slope in slopes) ** 0.5
        # The displacement that would explain the typical increment.
        typical_increment = increments.square().mean().sqrt().item()
        advection_scale = min(0.1, ADVECTION_GAIN * typical_increment / (typical_slope or math.inf))
    nyquist_axes = tuple(
        index
        for index, axis in enumerate(axes)
        if axis.periodic and axis.nodes != "ends" and axis.size <= MAX_NYQUIST_AXIS_SIZE and not advection_scale
    )
    has_missing = bool(task.output_normalizer.has_missing.any())
    return Stepper(tuple(increments.tolist()), has_missing, advection_scale, nyquist_axes)


def _measure_growth(task: TrajectoryTask, step: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return `TimeStepping.growth_rates` and `growth_decays`, from the largest magnitude in each of a few periods."""
    indices = task.split.training[: max(4, SUBSAMPLE_VALUES // 8 // task.values_per_trajectory)]
    extremes = [measure_extremes(array[indices], 2) for array in task.dataset.get_values("trajectory")]
    reference = compute_reference(task.output_normalizer.value_range)[0]
    magnitudes = np.abs(np.concatenate(extremes, -1) - reference).max(0)
    periods = np.array_split(np.arange(magnitudes.shape[1]), min(GROWTH_PERIODS, magnitudes.shape[1]))
    peaks = np.stack([np.fmax.reduce(magnitudes[:, frames], 1) for frames in periods], 1)
    times = task.times[indices][:, [frames[-1] for frames in periods], None] / step
    with np.errstate(all="ignore"):
        rates = np.diff(np.log(peaks), axis=1) / np.diff(times, axis=1)
        decays = np.nan_to_num((1 / rates[:, -1] - 1 / rates[:, 0]) / (times[:, -1] - times[:, 1]), posinf=0)
    is_steady = (rates > 0).all(1) & np.isfinite(rates[:, -1])

    growth_rates, growth_decays = np.zeros((2, rates.shape[-1]))
    for channel in np.flatnonzero(is_steady.mean(0) >= MIN_GROWING_FRACTION):
        growth_rates[channel] = rates[is_steady[:, channel], -1, channel].max()
        growth_decays[channel] = decays[is_steady[:, channel], channel].min().clip(0, MAX_GROWTH_DECAY)
    return tuple(growth_rates.tolist()), tuple(growth_decays.tolist())


def plan_time_stepping(task: TrajectoryTask) -> TimeStepping:
    history, mean_times = task.options.history, task.times.mean(0)
    if task.start is None or (start := task.start.time_stepping) is None:
        step = choose_time_step(task.times, history)
        return TimeStepping(_fit_stepper(task, step), step, history, mean_times, *_measure_growth(task, step))
    if history > 1 and abs((step := choose_time_step(task.times, history)) / start.step - 1) > STEP_TOLERANCE:
        raise ValueError(
            f"{format_option('start_from')}: the model has a history, so it needs its time step {start.step:g}, "
            f"got {step:g}"
        )
    return TimeStepping(start.stepper, start.step, history, mean_times, *_measure_growth(task, start.step))
