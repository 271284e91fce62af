"""Find consecutive snapshots of one or several series, in any order, and tell them from parameter sweeps.

Both lie along curves. A sweep's curve is smooth and leads away from its earlier samples, or is closed, and several
such curves form a lattice or a star. A series keeps returning towards earlier states, has uncorrelated increments, or
is one of several curves in no regular arrangement.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flowop.data.dependence.curves import PROBE_COUNT, find_curves, has_irregular_steps
from flowop.data.dependence.duplicates import MIN_GROUPS
from flowop.data.dependence.graphs import (
    Edges,
    Neighbors,
    build_spanning_tree,
    compute_cosines,
    compute_distances,
    compute_norms,
    find_neighbors,
)

MIN_SERIES_SAMPLES = 40
MIN_CURVE_SAMPLES = 4
MIN_CORRELATION_LENGTH = 3
MIN_LEAKAGE_RATIO = 1.15
"""The distance to the nearest unrelated sample, over that to the next snapshot, below which a random split is fair."""
RETURN_RATIO = 0.8
WEAK_RETURN_RATIO = 0.9
"""In many dimensions distances vary less. A return by this ratio counts if it is not a function of the lag."""


class Series(NamedTuple):
    curves: list[np.ndarray]
    """The samples of each series, in their order along it."""
    correlation_length: int
    """The number of steps after which a snapshot is as far away as the nearest unrelated sample."""


def _compute_steps(points: np.ndarray, curves: list[np.ndarray], lag: int = 1) -> np.ndarray:
    """Return the indices (start, middle, end) of evenly spread pairs of successive steps of `lag` samples."""
    triples = np.concatenate([[curve[: -2 * lag], curve[lag:-lag], curve[2 * lag :]] for curve in curves], axis=1)
    return np.diff(points[triples[:, :: max(1, triples.shape[1] // 300)]], axis=0)


def _count_returns(profile: np.ndarray, spread: float, ratio: float) -> int:
    """Return how often the distance from a sample, once it is large, falls and then rises again."""
    count, extreme, is_rising = 0, 0.0, True
    for distance in profile.tolist():
        if is_rising and extreme > 0.6 * spread and distance < ratio * extreme:
            is_rising = False
        elif not is_rising and ratio * distance > extreme:
            is_rising, count = True, count + 1
        extreme = max(extreme, distance) if is_rising else min(extreme, distance)
    return count


def _is_recurrent(points: np.ndarray, curves: list[np.ndarray], spread: float, ratio: float) -> bool:
    fractions, lengths = [], []
    for curve in sorted(curves, key=len)[-8:]:
        path = points[curve[:: max(1, len(curve) // 300)]]
        starts = np.linspace(0, len(path) - 1, max(3, 24 // len(curves))).astype(int)
        counts = []
        for start, profile in zip(starts, compute_distances(path[starts], path), strict=True):
            counts.append(sum(_count_returns(side, spread, ratio) for side in (profile[start:], profile[start::-1])))
        fractions.append(np.mean(np.array(counts) > 0))
        lengths.append(len(curve))
    return bool(np.average(fractions, weights=lengths) > 0.5)


def _has_irregular_distances(points: np.ndarray, curve: np.ndarray) -> bool:
    """Return whether the distance between samples far apart on the curve depends on more than their lag."""
    path = points[curve]
    arc_lengths = np.concatenate([[0], compute_norms(np.diff(path, axis=0)).cumsum()])
    path = path[np.searchsorted(arc_lengths, np.linspace(0, arc_lengths[-1], 64)).clip(max=len(path) - 1)]
    distances = compute_distances(path, path)
    diagonals = [distances.diagonal(lag) for lag in range(12, 44, 2)]
    return bool(np.median([diagonal.std() / max(diagonal.mean(), 1e-300) for diagonal in diagonals]) > 0.045)


def _is_random_walk(points: np.ndarray, curves: list[np.ndarray]) -> bool:
    if max(map(len, curves)) < 20:
        return False
    short_steps, long_steps = _compute_steps(points, curves), _compute_steps(points, curves, 4)
    correlations = [compute_cosines(*steps).mean() for steps in (short_steps, long_steps)]
    # The increments of a sharp front that a parameter moves are orthogonal too, but change few values.
    is_dense = (short_steps != 0).mean() > 0.8 * (np.ptp(points, axis=0) > 0).mean()
    return bool(is_dense and np.abs(correlations).max() < 0.25)


def _is_closed(points: np.ndarray, curve: np.ndarray, spread: float) -> bool:
    """Return whether both ends of a curve run into its other half, in the same direction."""
    for path in (points[curve], points[curve[::-1]]):
        steps, half = np.diff(path, axis=0), len(path) // 2
        distances = compute_norms(path[half:] - path[0])
        tangent = steps[min(half + int(distances.argmin()), len(steps) - 1)]
        is_near = distances.min() < 0.2 * spread or distances.argmin() == len(distances) - 1
        if not is_near or distances.min() > 2.5 * compute_norms(steps).max():
            return False
        if compute_cosines(steps[0], tangent) < 0.6:
            return False
    return True


def _is_even_chain(centers: np.ndarray) -> bool:
    """Return whether the curves follow each other at about equal distances."""
    tree = build_spanning_tree(centers, find_neighbors(centers))
    has_branches = np.bincount(np.concatenate([tree.sources, tree.targets])).max() > 2
    return bool(not has_branches and tree.lengths.max() < 1.5 * tree.lengths.min())


def _is_lattice(centers: np.ndarray, min_cosine: float) -> bool:
    """Return whether most curves are in line with their nearest curve and one more."""
    queries = centers[:: max(1, len(centers) // PROBE_COUNT)]
    nearest = compute_distances(queries, centers).argsort(axis=1)[:, 1:7]
    offsets = centers[nearest] - queries[:, None]
    first, others = offsets[:, :1], offsets[:, 1:]
    cosines = np.maximum(compute_cosines(-first, others), compute_cosines(first, others - first))
    return bool(np.median(cosines.max(1)) > min_cosine)


def _are_end_to_end(points: np.ndarray, curves: list[np.ndarray]) -> bool:
    """Return whether each curve starts about where it is closest to the one before, as the parts of one curve do."""
    ratios = []
    for first, second in pairwise(curves):
        distances = compute_distances(points[first[-200:]], points[second[:200]])
        ratios.append(distances[-1, 0] / max(distances.min(), 1e-300))
    return bool(np.median(ratios) < 1.1)


def _are_separate_runs(points: np.ndarray, curves: list[np.ndarray], has_fields: bool) -> bool:
    if len(curves) < 3 or (len(curves) < MIN_GROUPS and _are_end_to_end(points, curves)):
        return False
    # One-at-a-time sweeps all pass through their baseline, and unlike decaying runs do not slow down there.
    first_path, probes = points[curves[0]], curves[1:PROBE_COUNT]
    first_path = first_path[:: 1 + len(first_path) // 500]
    distances = np.array([compute_distances(first_path, points[curve]).min(1) for curve in probes])
    baseline = np.median(distances, axis=0).argmin()
    first_steps = compute_norms(np.diff(first_path, axis=0))
    local_step = first_steps[min(baseline, len(first_steps) - 1)]
    is_decaying = first_steps.max() > 3 * local_step
    if np.median(distances[:, baseline]) < 2.5 * local_step and not is_decaying:
        return False
    centers = np.array([points[curve].mean(0) for curve in curves])
    if has_fields:
        return not _is_lattice(centers, 0.7) and not (len(curves) > 3 and _is_even_chain(centers))
    design_column_count = sum(len(np.unique(column)) > max(2, len(curves) / 2) for column in centers.T)
    return design_column_count > 1 and not _is_lattice(centers, 0.97)


def _measure_correlation_length(points: np.ndarray, curves: list[np.ndarray], neighbors: Neighbors) -> int:
    """Return `Series.correlation_length`, or 0 if unrelated samples are about as near as consecutive ones."""
    order = np.concatenate(curves)
    labels = np.repeat(np.arange(len(curves)), [len(curve) for curve in curves])
    probes = np.linspace(0, len(order) - 1, PROBE_COUNT + 2).astype(int)[1:-1]
    profiles = compute_distances(points[order[probes]], points)[:, order]
    # In a single series, the samples beyond a tenth of its length count as unrelated.
    window = len(order) if len(curves) >= MIN_GROUPS else max(4, len(order) // 10)
    is_related = (labels == labels[probes, None]) & (np.abs(np.arange(len(order)) - probes[:, None]) <= window)
    unrelated_distances = np.where(is_related, np.inf, profiles).min(1)
    if np.median(unrelated_distances / neighbors.distances[order[probes], 0]) < MIN_LEAKAGE_RATIO:
        return 0
    return 1 + int(np.median((profiles < unrelated_distances[:, None]).sum(1))) // 2


def find_series(
    points: np.ndarray, neighbors: Neighbors, tree: Edges, has_fields: bool, category_count: int
) -> tuple[Series | None, bool]:
    """Return the series that the distinct `points` form, if any, and whether they are one open curve of a sweep.

    `category_count` is the number of combinations of the categorical inputs, each of which may have its own sweep.
    """
    if len(points) < MIN_SERIES_SAMPLES or np.count_nonzero(np.ptp(points, axis=0)) < 2:
        return None, False
    pairs = np.random.default_rng(0).integers(len(points), size=(2, 256))
    spread = float(np.median(compute_norms(points[pairs[0]] - points[pairs[1]])))
    curves = find_curves(points, neighbors, tree, spread)
    long_curves = [curve for curve in curves if len(curve) >= MIN_CURVE_SAMPLES]
    if sum(map(len, long_curves)) < len(points) / 2:
        return None, False
    if len(long_curves) == 1 and _is_closed(points, long_curves[0], spread):
        return None, False
    # Random values of one parameter leave gaps in its curve, and make its steps irregular.
    may_be_runs = len(long_curves) > category_count and not has_irregular_steps(neighbors)
    is_series = (
        _is_recurrent(points, long_curves, spread, RETURN_RATIO)
        or (
            _is_recurrent(points, long_curves, spread, WEAK_RETURN_RATIO)
            and _has_irregular_distances(points, max(long_curves, key=len))
        )
        or _is_random_walk(points, long_curves)
        or (may_be_runs and _are_separate_runs(points, long_curves, has_fields))
    )
    correlation_length = _measure_correlation_length(points, curves, neighbors) if is_series else 0
    series = Series(curves, correlation_length) if correlation_length >= MIN_CORRELATION_LENGTH else None
    return series, not is_series and len(curves) == 1
