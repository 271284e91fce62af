"""Where a rollout of a dataset starts, and at which times it is reported."""

from typing import Any, NamedTuple

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.io.times import check_times
from flowop.messages import format_option
from flowop.surrogate.state import TimeStepping

MAX_STEPS = 10**6
SPACING_TOLERANCE = 0.01


class RolloutPlan(NamedTuple):
    """Each array has the shape (samples, frames)."""

    times: np.ndarray
    """Starting with that of the last frame of the history."""
    output_times: np.ndarray
    """Those of the frames to report: the last ones of the history followed by the rollout."""
    forcing_positions: np.ndarray
    """The fractional index, among the frames of the forcing, of each of `times`."""


def count_frames(dataset: FunctionDataset) -> int:
    return dataset.get_values("trajectory")[0].shape[1]


def _broadcast_times(times: Any, sample_count: int) -> np.ndarray:
    # A column with one time for each sample must not be read as one time for each frame.
    return check_times(times, sample_count, 1 if np.shape(times) == (sample_count, 1) else None)


def _extend_training_times(stepping: TimeStepping, frame_count: int, *, allows_prefix: bool) -> np.ndarray:
    """Return the times of frames that came without any."""
    times = stepping.times
    if frame_count == len(times) or (frame_count < len(times) and allows_prefix):
        return times[:frame_count]
    if np.ptp(np.diff(times)) > SPACING_TOLERANCE * stepping.step:
        raise ValueError(
            f"{format_option('times')}: the {len(times)} training frames were unevenly spaced, "
            f"so these {frame_count} frames need their times"
        )
    return times[0] + stepping.step * np.arange(frame_count)


def get_frame_times(stepping: TimeStepping, dataset: FunctionDataset) -> np.ndarray:
    """Return the times (samples, frames) of whole trajectories: their own, or else spaced as in training."""
    frame_count = count_frames(dataset)
    expected_count = max(frame_count, stepping.history + 1)
    variables = dataset.get_variables("trajectory", "forcing")
    for variable, values in zip(variables, dataset.get_values("trajectory", "forcing"), strict=True):
        if values.shape[1] != expected_count:
            raise ValueError(f"{variable.name}: expected {expected_count} frames, got {values.shape[1]}")
    if dataset.times is not None:
        return check_times(dataset.times, len(dataset), frame_count)
    return check_times(_extend_training_times(stepping, frame_count, allows_prefix=False), len(dataset), frame_count)


def _locate_forcing(dataset: FunctionDataset, known_times: np.ndarray, times: np.ndarray) -> np.ndarray:
    variables = dataset.get_variables("forcing")
    for variable, values in zip(variables, dataset.get_values("forcing"), strict=True):
        if values.shape[1] != known_times.shape[1]:
            raise ValueError(f"{variable.name}: got {values.shape[1]} frames for {known_times.shape[1]} times")
    if not variables:
        return np.broadcast_to(0.0, times.shape)
    positions = np.empty(times.shape)
    for sample, (known, requested) in enumerate(zip(known_times, times, strict=True)):
        if requested[-1] > known[-1] + 1e-6 * (known[-1] - known[0]):
            raise ValueError(
                f"{variables[0].name}: the forcing is known from time {known[0]:g} to {known[-1]:g}, "
                f"which does not cover the time {requested[-1]:g}"
            )
        positions[sample] = np.interp(requested, known, np.arange(len(known)))
    return positions


def plan_rollout(stepping: TimeStepping, dataset: FunctionDataset, requested_times: Any = None) -> RolloutPlan:
    """Plan a rollout from the first frames, to `requested_times`, or else the dataset's, or else those of training."""
    history, frame_count, known = stepping.history, count_frames(dataset), dataset.times
    if frame_count < history:
        name = dataset.get_variables("trajectory")[0].name
        raise ValueError(f"{name}: the model starts from {history} frames, got {frame_count}")
    requested = None if requested_times is None else _broadcast_times(requested_times, len(dataset))
    forcing_counts = [values.shape[1] for values in dataset.get_values("forcing")]

    if known is None and requested is not None:
        is_initial_state = frame_count == history and set(forcing_counts) <= {requested.shape[1]}
        if is_initial_state or (frame_count == requested.shape[1] and history == 1):
            return _build_plan(stepping, dataset, requested, requested, requested)
    if known is None:
        count = len(stepping.times) if frame_count == history and not forcing_counts else frame_count
        known = _extend_training_times(stepping, max([count, *forcing_counts]), allows_prefix=True)
    known = _broadcast_times(known, len(dataset))
    if np.abs(np.diff(known[:, :history]) / stepping.step - 1).max(initial=0) > SPACING_TOLERANCE:
        raise ValueError(f"times: the first {history} frames must be {stepping.step:g} apart, as in training")
    if requested is None:
        first_frame = int(dataset.source.has_prepended_initial and frame_count > 1)
        return _build_plan(stepping, dataset, known, known[:, history - 1 :], known[:, first_frame:])

    start = known[:, history - 1 : history]
    # Times that were stored in float32 differ from the typed ones by round-off.
    tolerance = min(1e-6 * np.abs(known).max(), SPACING_TOLERANCE * stepping.step)
    if (requested[:, :1] < start - tolerance).any():
        raise ValueError(
            f"{format_option('times')}: the rollout starts from the frame at time {start.max():g}, "
            f"so no time can be earlier, got {requested.min():g}"
        )
    includes_start = (requested[:, :1] <= start + tolerance).all()
    times = requested if includes_start else np.concatenate([start, np.maximum(requested, start + tolerance)], 1)
    return _build_plan(stepping, dataset, known, times, requested)


def _build_plan(
    stepping: TimeStepping, dataset: FunctionDataset, known: np.ndarray, times: np.ndarray, output_times: np.ndarray
) -> RolloutPlan:
    if (times[:, -1] - times[:, 0]).max() > MAX_STEPS * stepping.step:
        raise ValueError(
            f"{format_option('times')}: they span more than the limit of {MAX_STEPS:,} steps of {stepping.step:g}"
        )
    return RolloutPlan(times, output_times, _locate_forcing(dataset, known, times))
