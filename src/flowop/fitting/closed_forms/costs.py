"""How long the closed forms take, and how many samples they can afford."""

import math

from flowop.fitting.closed_forms.regressions import MAX_TUNING_SAMPLES, TUNING_STEPS
from flowop.fitting.preparation.splits import DEFAULT_SECONDS
from flowop.fitting.preparation.task import FitTask
from flowop.models.registry import get_spec
from flowop.surrogate.intervals import MIN_CALIBRATION_SAMPLES

MAX_RANK = 256
PILOT_SAMPLES = 200
PILOT_VALUES = 2**21
MAX_CENTERS = 4000
MAX_SAMPLES = 10**5
MAX_VALUES = 2**26
MIN_SAMPLES = 16
CENTERS_PER_SAMPLE = 2.5
MAX_SYNTHETIC_CENTERS = 6000
MAX_REFINED_VALUES = 2**22
MAX_NESTED_FOLDS = 5
NESTED_TIME_FRACTION = 0.15


def _count_values(task: FitTask) -> list[int]:
    """Return the number of values in one input, and in one output."""
    normalizers = task.input_normalizer, task.output_normalizer
    return [math.prod(normalizer.space.shape) * max(1, normalizer.channel_count) for normalizer in normalizers]


def list_center_counts(sample_count: int, values_per_center: int) -> list[int]:
    """Return the numbers of synthetic centers to try, in increasing order."""
    count = min(round(CENTERS_PER_SAMPLE * sample_count), MAX_SYNTHETIC_CENTERS)
    larger_counts = [size for size in (256, 1024) if count < size <= MAX_REFINED_VALUES // values_per_center]
    return larger_counts if 256 in larger_counts else [count, *larger_counts]


def _estimate_kernel_seconds(task: FitTask, sample_count: int) -> float:
    """Return about how long tuning and solving for one kernel regression take."""
    tuning = TUNING_STEPS * (6e-3 + min(sample_count, MAX_TUNING_SAMPLES) ** 2 * 2e-7)
    # With many channels, the products with the coefficients outweigh the kernel itself.
    channel_count = task.input_normalizer.channel_count + task.output_normalizer.channel_count
    coefficient_count = min(sum(_count_values(task)), MAX_RANK * channel_count)
    tuning += TUNING_STEPS * min(sample_count, MAX_TUNING_SAMPLES) * max(0, coefficient_count - 4 * MAX_RANK) * 5e-9
    return tuning + min(sample_count, MAX_CENTERS) ** 3 / 2e10


def _count_budgeted_folds(task: FitTask, sample_count: int) -> int:
    """Return the further kernel fits that may lower the sample count."""
    dataset, options = task.dataset, task.options
    group_count = min(sample_count, len(dataset) if dataset.groups is None else int(dataset.groups.max()) + 1)
    if options.model != "auto" and get_spec(options.model).is_affine:
        return 0
    if options.folds and options.folds > 1:
        return min(options.folds, group_count)
    # On a small dataset `auto` solves first, with a third of its budget, so their time comes from the networks.
    if options.model == "auto" and len(dataset) < 2 * PILOT_SAMPLES:
        return 0
    return count_nested_folds(task, sample_count, group_count)


def estimate_seconds(task: FitTask, sample_count: int) -> float:
    """Return about how long both fits take on two cores. It is not measured, so that runs are reproducible."""
    center_count = list_center_counts(min(sample_count, MAX_CENTERS), 1)[0]
    distillation = center_count**2 * (2e-8 + center_count * 3e-11)
    bases = sample_count * sum(_count_values(task)) * (9e-8 + min(sample_count, 1000) * 2e-11)
    # Intervals are calibrated on about 2**20 values, unless the minimum number of samples holds more.
    calibrated_count = MIN_CALIBRATION_SAMPLES * (sample_count >= MIN_CALIBRATION_SAMPLES)
    calibration = max(0, calibrated_count * _count_values(task)[1] - 2**20) * 3e-7
    kernel = (1 + _count_budgeted_folds(task, sample_count)) * _estimate_kernel_seconds(task, sample_count)
    return kernel + distillation + bases + calibration


def count_nested_folds(task: FitTask, sample_count: int, group_count: int) -> int:
    """Return how often to tune a kernel again without some samples: 0 if so many groups cannot be overfitted."""
    dataset = task.dataset
    is_pilot = sample_count <= PILOT_SAMPLES and len(dataset) >= 2 * PILOT_SAMPLES
    # Where a budget limits a large dataset, further samples are worth more than the correction.
    is_large = dataset.groups is None and len(dataset) > MAX_TUNING_SAMPLES
    if not 1 < group_count <= MAX_TUNING_SAMPLES or is_pilot or is_large:
        return 0
    seconds = NESTED_TIME_FRACTION * (task.options.seconds or DEFAULT_SECONDS)
    return max(2, min(int(seconds / _estimate_kernel_seconds(task, sample_count)), MAX_NESTED_FOLDS, group_count))


def count_pilot_samples(task: FitTask) -> int:
    """Return how many samples show whether a fit on all of them is worth its time."""
    max_count = len(task.dataset) if len(task.dataset) < 2 * PILOT_SAMPLES else PILOT_SAMPLES
    return min(max_count, max(PILOT_SAMPLES // 2, PILOT_VALUES // max(_count_values(task))))


def count_affordable_samples(task: FitTask, seconds: float | None) -> int:
    """Return how many samples the closed forms can take, in `seconds` if there is a time budget."""
    count = min(len(task.dataset), max(MIN_SAMPLES, MAX_VALUES // max(_count_values(task))), MAX_SAMPLES)
    while seconds is not None and count > MIN_SAMPLES and estimate_seconds(task, count) > seconds:
        count = int(0.85 * count)
    return count
