"""Arrange samples along curves: in their given order, or along their spanning tree if they are shuffled."""

import numpy as np
from scipy.sparse import coo_array, csgraph

from flowop.data.dependence.graphs import Edges, Neighbors, compute_cosines, compute_norms, label_components

PROBE_COUNT = 48
MAX_RELATIVE_STEP = 0.6
"""Of the typical distance between two samples. It corresponds to an autocorrelation of 0.64."""
JUMP_RATIO = 3.5
"""A step that is this many times as long as those around it separates two curves."""


def has_irregular_steps(neighbors: Neighbors) -> bool:
    return bool(np.median(neighbors.distances[:, 1] / neighbors.distances[:, 0]) > 1.4)


def _is_jump(lengths: np.ndarray, adjacent_lengths: np.ndarray, neighbors: Neighbors, spread: float) -> np.ndarray:
    is_jump = lengths > JUMP_RATIO * adjacent_lengths
    return is_jump & (lengths > 0.8 * spread) if has_irregular_steps(neighbors) else is_jump


def _split_in_given_order(points: np.ndarray, neighbors: Neighbors, spread: float) -> list[np.ndarray] | None:
    steps = compute_norms(np.diff(points, axis=0))
    if np.median(steps) > MAX_RELATIVE_STEP * spread:
        return None
    # Sorting by one of several parameters makes the steps short, but not the shortest.
    if np.median(np.minimum(steps[1:], steps[:-1]) / neighbors.distances[1:-1, 0]) > 1.5:
        return None
    # Sorting by amplitude makes them short in absolute terms only.
    center = np.median(points[:: 1 + len(points) // 64], axis=0)
    if np.median(steps - compute_norms(points[1:] - center)) > 0:
        return None
    # In a plane, points that are sorted by one coordinate resemble a rough curve.
    offsets = np.diff(points[:300], axis=0)
    if np.median(compute_cosines(offsets[:-1], offsets[1:])) < 0.3 and _is_locally_flat(points, neighbors, 0.999):
        return None
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 3, mode="reflect"), 7)
    adjacent_steps = np.maximum(np.median(windows[:, :3], axis=1), np.median(windows[:, 4:], axis=1))
    is_jump = _is_jump(steps, adjacent_steps, neighbors, spread)
    is_jump |= (steps > 1.5 * adjacent_steps) & (steps > 0.8 * spread)
    # The first steps of a fast transient are long too, but each is shorter than the one before.
    is_jump[1:] &= ~((steps[:-1] > steps[1:]) & is_jump[:-1])
    curves = np.split(np.arange(len(points)), np.flatnonzero(is_jump) + 1)
    # In data that is sorted by class, consecutive samples are no closer than others of their run.
    distant_pairs = np.concatenate([[curve[: len(curve) // 2], curve[(len(curve) + 1) // 2 :]] for curve in curves], 1)
    first, second = distant_pairs[:, :: max(1, len(points) // 600)]
    is_ordered = len(first) and np.median(steps[first] / compute_norms(points[second] - points[first])) < 0.7
    return curves if is_ordered else None


def _is_locally_flat(points: np.ndarray, neighbors: Neighbors, min_energy: float) -> bool:
    """Return whether a plane holds the fraction `min_energy` of the offsets from a sample to its neighbors."""
    stride = max(1, len(points) // PROBE_COUNT)
    offsets = points[neighbors.indices[::stride, :6]] - points[::stride, None]
    energies = np.linalg.eigvalsh(offsets @ offsets.swapaxes(1, 2))
    return bool(np.median(energies[:, -2:].sum(1) / energies.sum(1)) > min_energy)


def _is_continued(points: np.ndarray, neighbors: Neighbors, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return whether each edge is in line with one of the two nearest neighbors of its target."""
    ends = points[targets]
    directions = ends - points[sources]
    cosines = [compute_cosines(directions, points[nearest] - ends) for nearest in neighbors.indices[targets, :2].T]
    return np.abs(np.where(sources == neighbors.indices[targets, :2].T, 0, cosines)).max(0) > 0.85


def _split_along_tree(points: np.ndarray, neighbors: Neighbors, tree: Edges, spread: float) -> list[np.ndarray] | None:
    """Return the parts of the spanning tree in depth-first order, if that keeps the nearest neighbors together."""
    count, local_steps = len(neighbors.indices), neighbors.distances[:, 1]
    is_step = ~_is_jump(
        tree.lengths, np.maximum(local_steps[tree.sources], local_steps[tree.targets]), neighbors, spread
    )
    sources, targets = tree.sources[is_step], tree.targets[is_step]
    # The tree of independent points branches at a fifth of them or more. So does that of a noisy or rough series.
    branching = (np.bincount(np.concatenate([sources, targets]), minlength=count) > 2).mean()
    if branching > 0.25 or (branching > 0.06 and _is_locally_flat(points, neighbors, 0.9)):
        return None
    # The tree also links the smooth curves of a sweep, or of series that pass each other, but at an angle.
    is_continued = _is_continued(points, neighbors, sources, targets) | _is_continued(
        points, neighbors, targets, sources
    )
    if is_continued.mean() > 0.7:
        sources, targets = sources[is_continued], targets[is_continued]
        is_crossing = np.bincount(np.concatenate([sources, targets]), minlength=count) > 3
        is_step = ~is_crossing[sources] & ~is_crossing[targets]
        sources, targets = sources[is_step], targets[is_step]
    graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(count, count)).tocsr()
    labels = label_components(count, sources, targets)
    ends = np.unique(labels, return_index=True)[1]
    depths = csgraph.dijkstra(graph, directed=False, indices=ends, min_only=True)
    ends = np.lexsort((depths, labels))[np.bincount(labels).cumsum() - 1]
    depths, parents, _ = csgraph.dijkstra(graph, directed=False, indices=ends, min_only=True, return_predecessors=True)
    # Visiting the smaller subtree first leaves a short branch next to where it joins the curve.
    sizes, children = [1] * count, [list[int]() for _ in range(count)]
    for index in np.argsort(-depths, kind="stable").tolist():
        if (parent := parents[index]) >= 0:
            sizes[parent] += sizes[index]
            children[parent].append(index)
    order, stack = [], ends[::-1].tolist()
    while stack:
        order.append(index := stack.pop())
        stack += sorted(children[index], key=sizes.__getitem__, reverse=True)
    positions = np.argsort(order)
    nearest = neighbors.indices[:, :4]
    is_adjacent = (np.abs(positions[nearest] - positions[:, None]) <= 4) & (labels[nearest] == labels[:, None])
    return np.split(np.array(order), np.bincount(labels).cumsum()[:-1]) if is_adjacent.mean() > 0.8 else None


def find_curves(points: np.ndarray, neighbors: Neighbors, tree: Edges, spread: float) -> list[np.ndarray]:
    """Return the samples of each curve in their order, or an empty list. `spread` is the typical pairwise distance."""
    return _split_in_given_order(points, neighbors, spread) or _split_along_tree(points, neighbors, tree, spread) or []
