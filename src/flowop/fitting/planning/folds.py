"""Divide a small dataset into the folds that estimate a network's error and calibrate its intervals."""

import math
from dataclasses import replace

import numpy as np

from flowop.fitting.preparation.splits import (
    CALIBRATION_POINTS_PER_SECOND,
    DEFAULT_SECONDS,
    MIN_SAMPLES_FOR_CALIBRATION,
)
from flowop.fitting.preparation.task import FitTask, TrajectoryTask
from flowop.messages import format_option
from flowop.surrogate.intervals import MIN_CALIBRATION_SAMPLES
from flowop.training.stages import estimate_samples_per_second

MIN_SECONDS = 1
MIN_SEEN_SAMPLES = 250
"""With less time, or fewer samples over all epochs, a fold would get only a step or two."""
TARGET_SCORED_SAMPLES = 48
"""The errors of samples vary by about 60% of their mean, so this many give that mean to about 9%."""
MAX_SCORED_SAMPLES = 1000
MAX_DEFAULT_FOLDS = 3
MIN_SINGLE_FOLD_SAMPLES = 240
"""From here on, leaving out an eighth of the samples costs less accuracy than further runs do."""
MAX_SHORT_FIT_EPOCHS = 25
"""So short a fit gains more from its steps than from the samples of one fold."""
TYPICAL_BATCH_SIZE = 12
TYPICAL_STAGE_POINTS = 512
SCORING_COST_FACTOR = 3
"""Scoring may take this many times what a large dataset spends on its calibration set."""


def _count_affordable_samples(task: FitTask) -> int:
    frame_count = task.times.shape[1] if isinstance(task, TrajectoryTask) else 1
    point_budget = SCORING_COST_FACTOR * (task.options.seconds or DEFAULT_SECONDS) * CALIBRATION_POINTS_PER_SECOND
    return min(MAX_SCORED_SAMPLES, int(point_budget / (math.prod(task.target.shape) * frame_count)))


def _count_groups(task: FitTask, indices: np.ndarray) -> int:
    """Return how many of these samples are independent."""
    return len(indices) if task.dataset.groups is None else len(np.unique(task.dataset.groups[indices]))


def has_calibration_set(task: FitTask) -> bool:
    """Return whether the split's calibration set was requested, or has enough independent samples."""
    indices = task.split.calibration
    count = _count_groups(task, indices) if task.options.reserve is None else len(indices)
    return count >= MIN_CALIBRATION_SAMPLES


def _needs_cross_validation(task: FitTask) -> bool:
    options = task.options
    if options.reserve is not None or len(task.dataset) < MIN_CALIBRATION_SAMPLES or has_calibration_set(task):
        return False
    if _count_groups(task, np.arange(len(task.dataset))) >= MIN_SAMPLES_FOR_CALIBRATION:
        return False
    if options.epochs and options.epochs * len(task.training_samples) < MIN_SEEN_SAMPLES:
        return False
    has_time = options.seconds is None or options.seconds >= MIN_SECONDS
    return has_time and _count_affordable_samples(task) >= MIN_CALIBRATION_SAMPLES


def _list_groups(task: FitTask) -> list[np.ndarray]:
    """Return the training samples of each group, in the split's random order."""
    indices = task.split.training
    if task.dataset.groups is None:
        return list(indices[:, None])
    labels = task.dataset.groups[indices]
    return [indices[labels == label] for label in dict.fromkeys(labels.tolist())]


def _assign_groups(validation_indices: np.ndarray, groups: list[np.ndarray], fold_count: int) -> list[np.ndarray]:
    """Add each group to the smallest fold. The first fold starts with the validation samples."""
    parts: list[list[np.ndarray]] = [[validation_indices], *([] for _ in range(fold_count - 1))]
    sizes = np.array([len(validation_indices)] + [0] * (fold_count - 1))
    for group in groups:
        smallest = sizes.argmin()
        parts[smallest].append(group)
        sizes[smallest] += len(group)
    return [np.concatenate(part) for part in parts]


def _estimate_epochs(task: FitTask) -> float:
    if task.options.epochs:
        return task.options.epochs
    samples = task.training_samples
    rate = estimate_samples_per_second(TYPICAL_BATCH_SIZE, min(samples.point_count, TYPICAL_STAGE_POINTS))
    return (task.options.seconds or DEFAULT_SECONDS) * rate / len(samples)


def _plan_default_folds(task: FitTask, groups: list[np.ndarray]) -> list[np.ndarray]:
    validation_indices, affordable_count = task.split.validation, _count_affordable_samples(task)
    validation_group_count = _count_groups(task, validation_indices)
    group_count = validation_group_count + len(groups)
    is_limited_by_budget = _estimate_epochs(task) <= MAX_SHORT_FIT_EPOCHS or affordable_count < TARGET_SCORED_SAMPLES
    if group_count >= (4 * MIN_CALIBRATION_SAMPLES if is_limited_by_budget else MIN_SINGLE_FOLD_SAMPLES):
        count = max(MIN_CALIBRATION_SAMPLES, min(group_count // 8, affordable_count))
        fold = np.concatenate([validation_indices, *groups[: max(0, count - validation_group_count)]])
        return [fold] if len(fold) <= 2 * affordable_count else []

    fold_count = max(MAX_DEFAULT_FOLDS, 2 * group_count // TARGET_SCORED_SAMPLES)
    folds = _assign_groups(validation_indices, groups, fold_count)
    first_two = np.concatenate(folds[:2])
    if len(first_two) > 2 * affordable_count:
        return []
    has_enough = _count_groups(task, first_two) >= TARGET_SCORED_SAMPLES or len(first_two) >= affordable_count
    return folds[: 2 if has_enough else MAX_DEFAULT_FOLDS]


def plan_folds(task: FitTask) -> list[np.ndarray]:
    """Return the sample indices of each fold to score, or no folds for a single split.

    Groups stay whole. A single fold is a larger validation set, which the network never trains on.
    """
    requested_count, validation_indices = task.options.folds, task.split.validation
    if requested_count == 1 or (requested_count is None and not _needs_cross_validation(task)):
        return []
    groups = _list_groups(task)
    if requested_count:
        # Every run must keep two groups to train on.
        max_count = len(groups) + 1 if len(groups) >= 4 else 1
        if requested_count > max_count:
            unit = "samples" if task.dataset.groups is None else "groups"
            option = format_option("folds", requested_count)
            raise ValueError(f"{option}: expected at most {max_count}, with {len(groups)} training {unit}")
        return _assign_groups(validation_indices, groups, requested_count)
    return _plan_default_folds(task, groups) if len(groups) >= 4 else []


def create_fold_task(task: FitTask, fold: np.ndarray) -> FitTask:
    """Return `task` with `fold` as its validation samples, and all other samples as its training samples."""
    indices = np.concatenate([task.split.training, task.split.validation])
    return replace(task, split=task.split._replace(training=indices[~np.isin(indices, fold)], validation=fold))
