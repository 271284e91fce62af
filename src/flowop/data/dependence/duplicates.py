"""Find samples that are identical, or much closer to each other than to all others."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import pdtrc

from flowop.data.dependence.graphs import (
    Edges,
    Neighbors,
    compute_norms,
    find_neighbors,
    get_first_indices,
    join_labels,
    label_components,
)

MIN_GROUPS = 5
ISOLATION_RATIOS = (2.5, 5, 10, 100, 1e3, 1e4, 1e5)
"""The distance of a cluster from all other samples over its diameter. The lowest significant ratio is used."""
MAX_RELATIVE_DIAMETER = 0.35
MAX_INTRINSIC_DIMENSION = 4
SIGNIFICANCE_LEVEL = 1e-4


class _Cluster(NamedTuple):
    members: list[int]
    diameter: float
    isolation: float


def label_identical_rows(rows: np.ndarray) -> np.ndarray:
    """Return the same label for equal rows, numbered in the order of their first occurrence."""
    labels: dict[bytes, int] = {}
    # Adding 0 turns -0.0 into 0.0.
    return np.array([labels.setdefault(row.tobytes(), len(labels)) for row in rows + 0.0])


def is_factorial(points: np.ndarray) -> bool:
    """Return whether these distinct parameter vectors are a third or more of the combinations of their levels."""
    level_counts = [count for column in points.T if (count := len(np.unique(column))) > 1]
    return len(level_counts) > 1 and math.prod(level_counts) <= 3 * len(points)


def _list_clusters(points: np.ndarray, tree: Edges) -> list[_Cluster]:
    """Return the isolated nodes of the single-linkage hierarchy, each after those that it contains."""
    count, clusters = len(points), []
    roots, members, heights = list(range(count)), [[index] for index in range(count)], [math.inf] * count
    order = tree.lengths.argsort(kind="stable")
    for source, target, length in zip(*(values[order].tolist() for values in tree), strict=True):
        smaller, larger = sorted((roots[source], roots[target]), key=lambda root: len(members[root]))
        for root in (smaller, larger):
            if length > ISOLATION_RATIOS[0] * heights[root] and len(members[root]) <= count / 2:
                cluster_points = points[members[root]]
                diameter = math.sqrt(2 * cluster_points.var(0, ddof=1).sum()) or 1e-150
                # Unrelated samples of a small amplitude are close to each other too.
                if diameter < MAX_RELATIVE_DIAMETER * compute_norms(cluster_points[0]) or points.shape[1] < 8:
                    clusters.append(_Cluster(list(members[root]), diameter, length / diameter))
        for index in members[smaller]:
            roots[index] = larger
        members[larger] += members[smaller]
        heights[larger] = length
    return clusters


def _estimate_dimension(neighbors: Neighbors) -> float:
    """Return a low estimate of the intrinsic dimension. It omits the nearest neighbors, which merging has biased."""
    distances, count = neighbors.distances, neighbors.distances.shape[1]
    log_ratio = np.log(distances[:, -1] / distances[:, count // 2 - 1]).mean()
    expected_log_ratio = (1 / np.arange(count // 2, count)).sum()
    return float(np.clip(0.9 * expected_log_ratio / max(log_ratio, 1e-9), 1, MAX_INTRINSIC_DIMENSION))


def _is_significant(cluster_count: int, sample_count: int, ratio: float, dimension: float) -> bool:
    # Among independent samples, the second neighbor is `ratio` times as far as the first with this probability.
    expected_count = 0.7 * sample_count * ratio**-dimension
    return bool(pdtrc(cluster_count - 1, expected_count) < SIGNIFICANCE_LEVEL)


def _label_clusters(count: int, clusters: list[_Cluster]) -> np.ndarray:
    labels = np.arange(count)
    for cluster in clusters:
        labels[cluster.members] = min(cluster.members)
    return labels


def _select_clusters(
    points: np.ndarray, neighbors: Neighbors, clusters: list[_Cluster], ratio: float
) -> list[_Cluster]:
    """Return `clusters`, whose isolation exceeds `ratio`, without those that chance explains."""
    count = len(points)
    labels = _label_clusters(count, clusters)
    sizes, representatives = np.bincount(labels), get_first_indices(labels)
    outermost = [cluster for cluster in clusters if sizes[labels[cluster.members[0]]] == len(cluster.members)]
    group_count = len(representatives)
    if not clusters or group_count < MIN_GROUPS:
        return []
    is_mostly_clustered = len(outermost) > 0.9 * group_count and count >= 3 * group_count
    if not is_mostly_clustered and not _is_significant(len(outermost), group_count, ratio, MAX_INTRINSIC_DIMENSION):
        return []
    is_unchanged = group_count > 0.98 * count
    dimension = _estimate_dimension(neighbors if is_unchanged else find_neighbors(points[representatives]))
    if not is_mostly_clustered and not _is_significant(len(outermost), group_count, ratio, dimension):
        return []
    # A much wider cluster than the others may be two designs that are close by chance.
    max_diameter = 10 * np.median([cluster.diameter for cluster in outermost])
    wide = [cluster.isolation for cluster in outermost if cluster.diameter > max_diameter]
    if wide and not _is_significant(len(wide), group_count, max(ratio, float(np.median(wide)) / 2), dimension):
        return [cluster for cluster in clusters if cluster.diameter <= max_diameter]
    return clusters


def label_near_duplicates(points: np.ndarray, neighbors: Neighbors, tree: Edges) -> np.ndarray:
    """Return the same label for the distinct `points` in each cluster, if there are more clusters than by chance."""
    count, candidates = len(points), _list_clusters(points, tree)
    for ratio in ISOLATION_RATIOS:
        isolated = [cluster for cluster in candidates if cluster.isolation > ratio]
        if clusters := _select_clusters(points, neighbors, isolated, ratio):
            break
    labels = join_labels(_label_clusters(count, clusters))
    if labels.max() + 1 >= 0.8 * count:
        return labels
    # Copies that happen to lie near another sample are not isolated, but are as close as the other copies.
    is_short = tree.lengths < 1.5 * np.median([cluster.diameter for cluster in clusters])
    extended = join_labels(labels, label_components(count, tree.sources[is_short], tree.targets[is_short]))
    has_percolated = np.bincount(extended).max() > 3 * np.bincount(labels).max() or extended.max() + 1 < MIN_GROUPS
    return labels if has_percolated else extended
