"""Express dependence as groups, and choose test samples that respect it."""

import numpy as np

from flowop.data.checks import MIN_TRAINING_SAMPLES
from flowop.data.dataset import FunctionDataset
from flowop.data.dependence.detection import Dependence, detect_dependence
from flowop.data.dependence.duplicates import MIN_GROUPS
from flowop.data.dependence.graphs import get_first_indices, join_labels
from flowop.data.dependence.series import Series
from flowop.messages import logger

MAX_BLOCKS = 40
BLOCK_LENGTH_RATIO = 8
"""The length of a block of a series over its correlation length."""
MAX_GAP_FRACTION = 0.12


def _has_enough_series(series: Series) -> bool:
    """Return whether whole series can be left out, so that none needs to be cut."""
    lengths = [len(curve) for curve in series.curves]
    return max(lengths) <= sum(lengths) / (MIN_GROUPS - 1.5)


def _cut_into_blocks(series: Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the block of each sample of the curves, and whether it lies in the gap before the next block."""
    count, has_enough_series = sum(map(len, series.curves)), _has_enough_series(series)
    block_count = np.clip(count // (BLOCK_LENGTH_RATIO * series.correlation_length), MIN_GROUPS, MAX_BLOCKS)
    labels, is_gap, label = np.empty(count, int), np.zeros(count, bool), 0
    for curve in series.curves:
        blocks = np.array_split(curve, 1 if has_enough_series else max(1, round(block_count * len(curve) / count)))
        for block in blocks:
            labels[block], label = label, label + 1
        for block in blocks[:-1]:
            gap = min(series.correlation_length, round(MAX_GAP_FRACTION * len(block)))
            is_gap[block[len(block) - gap :]] = True
    return labels, is_gap


def _needs_series_groups(dependence: Dependence, groups: np.ndarray | None) -> bool:
    """The user's groups suffice if they keep consecutive snapshots together, or declare each sample independent."""
    if dependence.series is None or groups is None:
        return dependence.series is not None
    ordered = groups[get_first_indices(dependence.copies)[np.concatenate(dependence.series.curves)]]
    mean_run_length = len(ordered) / (1 + np.count_nonzero(ordered[1:] != ordered[:-1]))
    expected_length = min(dependence.series.correlation_length, len(ordered) / len(dependence.series.curves) / 2)
    return len(np.unique(groups)) < len(groups) and bool(mean_run_length < max(2, expected_length))


def assign_groups(dependence: Dependence, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Return labels that join the dependent samples with the user's `groups`, and which samples lie in a gap.

    The result is None if that would leave too few groups for a fit.
    """
    labelings = [dependence.copies] if groups is None else [dependence.copies, groups]
    is_gap = np.zeros(len(dependence.copies), bool)
    if dependence.series and _needs_series_groups(dependence, groups):
        blocks, is_gap = (values[dependence.copies] for values in _cut_into_blocks(dependence.series))
        labelings.append(blocks)
    labels = np.full(len(is_gap), -1)
    labels[~is_gap] = join_labels(*(labeling[~is_gap] for labeling in labelings))
    return (labels, is_gap) if labels.max() + 1 >= MIN_TRAINING_SAMPLES else None


def separate_test_samples(
    dataset: FunctionDataset, is_test: np.ndarray, seed: int
) -> tuple[FunctionDataset, np.ndarray]:
    """Return the dataset without gaps, and about as many test samples as the random `is_test` has, as whole groups.

    Of a series that must be cut, the test samples are the end.
    """
    dependence = detect_dependence(dataset)
    assignment = assign_groups(dependence, dataset.groups) if dependence and dependence.is_complete else None
    if assignment is None:
        return dataset, is_test
    series, (labels, is_gap) = dependence.series, assignment
    if series and is_gap.any() and dataset.groups is None:
        order = np.concatenate(series.curves)
        positions = np.argsort(order)[dependence.copies]
        start = min(len(order) - 1, max(1, round((1 - is_test.mean()) * len(order))))
        gap = min(series.correlation_length, int(MAX_GAP_FRACTION * start))
        is_test, is_gap = positions >= start, (start - gap <= positions) & (positions < start)
    elif dataset.groups is None or is_gap.any() or labels.max() + 1 < len(np.unique(dataset.groups)):
        order = np.random.default_rng(seed).permutation(labels.max() + 1)
        sizes = np.bincount(labels[~is_gap])[order].cumsum()[:-1]
        is_test = np.isin(labels, order[: 1 + np.abs(sizes - is_test.sum()).argmin()])
    if not is_gap.any():
        return dataset, is_test
    logger.info(f"The samples form a series, so {is_gap.sum()} between the training and test samples are left out.")
    return dataset.select(~is_gap), is_test[~is_gap]
