"""Detect dependent samples in a dataset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.data.dependence.duplicates import MIN_GROUPS, is_factorial, label_identical_rows, label_near_duplicates
from flowop.data.dependence.graphs import build_spanning_tree, find_neighbors, get_first_indices
from flowop.data.dependence.series import Series, find_series
from flowop.data.dependence.sketches import Selection, compute_sketches, has_only_vectors, list_arrays
from flowop.data.dependence.windows import find_overlapping_windows
from flowop.data.options import ROLES

MAX_PROBE_SAMPLES = 10_000
MAX_PROBE_VALUES = 2**24
MIN_PROBE_SAMPLES = 8
MAX_SCANNED_VALUES = 2**31
MAX_GRAPH_SAMPLES = 200_000
"""Among more distinct samples, only exact duplicates are found."""


@dataclass(frozen=True, eq=False)
class Dependence:
    """What was found among some samples."""

    copies: np.ndarray
    """A label for each sample, numbered from 0, which duplicates and near-duplicates share."""
    duplicate_count: int = 0
    """The samples whose inputs are identical to those of an earlier one."""
    near_duplicate_count: int = 0
    series: Series | None = None
    """Its curves hold labels of `copies`."""
    is_assumed_sweep: bool = False
    """Whether the input fields lie along one curve that shows no sign of being a series."""
    is_complete: bool = True
    """False if the data is too large to label, so that the other fields describe a subsample."""

    @property
    def series_count(self) -> int:
        """The number of series, without stray samples."""
        return sum(len(curve) > 1 for curve in self.series.curves) if self.series else 0

    def __bool__(self) -> bool:
        return bool(self.duplicate_count or self.near_duplicate_count or self.series)


def _analyze_samples(selections: Sequence[Selection], finds_series: bool) -> Dependence:
    dataset, indices = selections[0]
    sketches = compute_sketches(selections)
    copies = label_identical_rows(sketches)
    variables = dataset.get_variables("input")
    is_categorical = bool(variables) and sum(bool(v.categories) for v in variables) == len(list_arrays(dataset))
    if is_categorical or copies.max() + 1 < MIN_GROUPS:
        # New data will have these inputs too, so only a copy of the outputs is a repetition.
        copies = label_identical_rows(compute_sketches(selections, ROLES))
        return Dependence(copies, len(copies) - int(copies.max()) - 1)
    points, has_fields = sketches[get_first_indices(copies)], not has_only_vectors(dataset)
    dependence = Dependence(copies, len(copies) - len(points))
    if len(points) > MAX_GRAPH_SAMPLES or (not has_fields and is_factorial(points)):
        return dependence
    neighbors = find_neighbors(points)
    tree = build_spanning_tree(points, neighbors)
    clusters = label_near_duplicates(points, neighbors, tree)
    if near_duplicate_count := len(points) - int(clusters.max()) - 1:
        dependence = replace(dependence, copies=clusters[copies], near_duplicate_count=near_duplicate_count)
        points = points[get_first_indices(clusters)]
        neighbors = find_neighbors(points)
        tree = build_spanning_tree(points, neighbors)
    if not finds_series:
        return dependence
    category_count = math.prod(len(variable.categories) or 1 for variable in dataset.variables)
    series, is_curve = find_series(points, neighbors, tree, has_fields, category_count)
    if dataset.has_trajectories:
        windows = find_overlapping_windows(dataset, indices[get_first_indices(dependence.copies)])
        if windows and series:
            windows = windows._replace(correlation_length=max(windows.correlation_length, series.correlation_length))
        series = windows or series
    return replace(dependence, series=series, is_assumed_sweep=is_curve and has_fields and not series)


def _count_sample_values(dataset: FunctionDataset) -> int:
    return max(1, sum(math.prod(array.shape[1:]) for array in list_arrays(dataset)))


def _select_probe(dataset: FunctionDataset) -> Selection:
    """Return all the samples if they are few, and otherwise the first ones and as many at random."""
    count = int(np.clip(MAX_PROBE_VALUES // _count_sample_values(dataset), MIN_PROBE_SAMPLES, MAX_PROBE_SAMPLES))
    if len(dataset) <= 2 * count:
        return Selection(dataset, np.arange(len(dataset)))
    others = count // 2 + np.random.default_rng(0).choice(len(dataset) - count // 2, count // 2, replace=False)
    return Selection(dataset, np.concatenate([np.arange(count // 2), np.sort(others)]))


def _select_all(dataset: FunctionDataset) -> Selection:
    return Selection(dataset, np.arange(len(dataset)))


def detect_dependence(dataset: FunctionDataset) -> Dependence:
    """Return the dependence among the inputs of `dataset`. The result depends on nothing but their values and order.

    A large dataset is read in full only if a subsample shows dependence.
    """
    probe = _select_probe(dataset)
    dependence = _analyze_samples([probe], finds_series=True)
    if len(probe.indices) == len(dataset):
        return dependence
    if not dependence:
        return Dependence(np.arange(len(dataset)))
    is_too_long = len(dataset) > MAX_GRAPH_SAMPLES and bool(dependence.series or dependence.near_duplicate_count)
    if is_too_long or len(dataset) * _count_sample_values(dataset) > MAX_SCANNED_VALUES:
        return replace(dependence, is_complete=False)
    return _analyze_samples([_select_all(dataset)], finds_series=True)


def _list_sample_shapes(dataset: FunctionDataset) -> list[tuple[int, ...]]:
    """Return the shape of each input, without the padded axis of meshes."""
    is_padded = dataset.input_geometry.space.is_per_sample
    return [array.shape[2 if is_padded and array.ndim == 3 else 1 :] for array in list_arrays(dataset)]


def find_repeated_samples(training: FunctionDataset, test: FunctionDataset) -> np.ndarray:
    """Return whether each test sample is a duplicate or near-duplicate of a training sample at the same resolution."""
    if _list_sample_shapes(training) != _list_sample_shapes(test):
        return np.zeros(len(test), bool)
    is_too_large = len(training) * _count_sample_values(training) > MAX_SCANNED_VALUES
    selection = _select_probe(training) if is_too_large else _select_all(training)
    copies = _analyze_samples([selection, _select_all(test)], finds_series=False).copies
    return np.isin(copies[-len(test) :], copies[: -len(test)])
