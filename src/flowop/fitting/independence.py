"""Keep dependent samples on one side of a fit's splits, and out of its test error."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.data.dependence import Dependence, assign_groups, detect_dependence, find_repeated_samples
from flowop.fitting.session import FitSession
from flowop.messages import format_names, format_option, logger


class GroupedSamples(NamedTuple):
    dataset: FunctionDataset
    indices: np.ndarray
    """The index of each of its samples in the training data. The gaps of a series are absent."""
    metrics: dict[str, Any]


def _format_groups_option(dataset: FunctionDataset) -> str:
    return format_option("group" if dataset.paths else "groups")


def _describe_dependence(dependence: Dependence) -> str:
    counts = {"duplicate": dependence.duplicate_count, "near-duplicate": dependence.near_duplicate_count}
    parts = [f"{count} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count]
    if dependence.series:
        parts.append(
            f"consecutive snapshots of {dependence.series_count} series, "
            f"correlated over about {dependence.series.correlation_length} steps"
        )
    return " and ".join(parts)


def group_dependent_samples(session: FitSession, training: FunctionDataset) -> GroupedSamples:
    """Return `training` with groups that join its duplicates, its series and the user's groups."""
    dependence, indices = detect_dependence(training), np.arange(len(training))
    if dependence.is_assumed_sweep and training.groups is None:
        logger.info(
            "The inputs lie along one curve, as in a parameter sweep, so the error is that of interpolation. "
            f"If they are snapshots in time, label consecutive blocks with {_format_groups_option(training)}."
        )
    if not dependence:
        return GroupedSamples(training, indices, {})
    metrics = {
        "duplicates": dependence.duplicate_count,
        "near_duplicates": dependence.near_duplicate_count,
        "series": dependence.series_count,
        "groups": None,
        "gap_samples": 0,
    }
    findings = _describe_dependence(dependence)
    if assignment := dependence.is_complete and assign_groups(dependence, training.groups):
        labels, is_gap = assignment
        group_count, gap_count = int(labels.max()) + 1, int(is_gap.sum())
        metrics |= {"groups": group_count, "gap_samples": gap_count}
        logger.info(
            f"Dependent samples: {findings}. Every split keeps each of {group_count} groups on one side"
            + f", and {gap_count} samples between the groups are left out" * bool(gap_count)
            + "."
        )
        grouped = replace(training, groups=labels)
        return GroupedSamples(
            grouped.select(~is_gap) if gap_count else grouped, indices[~is_gap], {"dependence": metrics}
        )
    if not dependence.is_complete:
        cause = (
            "a subsample has",
            f"the data is too large to find them all: state them with {_format_groups_option(training)}",
        )
    elif training.groups is None:
        cause = "the samples have", "fewer than 3 of them are independent"
    else:
        cause = "the samples have", "joining them with the given groups would leave fewer than 3"
    session.warn(f"The reported error may be too low: {cause[0]} {findings}, and {cause[1]}.")
    return GroupedSamples(training, indices, {"dependence": metrics})


def exclude_repeated_samples(
    training: FunctionDataset, test: FunctionDataset, warn: Callable[[str], None]
) -> tuple[FunctionDataset | None, int]:
    """Return the test samples that repeat no training sample, or None, and the number of the others."""
    is_repeated = find_repeated_samples(training, test)
    if not (count := int(is_repeated.sum())):
        return test, 0
    if count == len(test):
        warn(f"There is no test error: all {count} test samples repeat training samples.")
        return None, count
    names = format_names(test.sample_indices[is_repeated])
    warn(f"{count} of {len(test)} test samples repeat training samples, and are not in the test error: {names}")
    return test.select(~is_repeated), count
