"""Subsampling of a point cloud by recursive bisection, preserving its total quadrature weight."""

import numpy as np

TIE_BREAK_SHEAR = 1e-7 * np.sqrt([2, 3, 5])
"""A small shear of the coordinates, so that ties in a regular mesh are broken by position and not by input order."""


def _partition_cloud(cloud: np.ndarray, masses: np.ndarray, cluster_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a permutation of the points, and the start indices in it of compact clusters of about equal mass."""
    coordinates = np.ascontiguousarray((cloud + (cloud @ np.resize(TIE_BREAK_SHEAR, cloud.shape[1]))[:, None]).T)
    order, starts, quotas = np.arange(len(cloud)), np.array([0]), np.array([cluster_count])
    while len(starts) < cluster_count:
        ends = np.append(starts[1:], len(cloud))
        labels = np.repeat(np.arange(len(starts)), ends - starts)
        minima = np.minimum.reduceat(coordinates, starts, 1)
        spans = np.maximum.reduceat(coordinates, starts, 1) - minima
        split_axes = spans.argmax(0)
        split_minima = minima[split_axes, np.arange(len(starts))]
        offsets = coordinates[split_axes[labels], np.arange(len(cloud))] - split_minima[labels]
        permutation = np.argsort(labels + offsets / (2 * spans.max(0) + 1e-300)[labels])
        coordinates, order = coordinates.take(permutation, 1), order[permutation]
        cumulative, left_quotas = np.append(0, masses[order].cumsum()), quotas // 2
        split_masses = cumulative[starts] + (cumulative[ends] - cumulative[starts]) * left_quotas / quotas
        splits = np.searchsorted((cumulative[1:] + cumulative[:-1]) / 2, split_masses)
        splits = splits.clip(starts + left_quotas, ends - quotas + left_quotas)
        splits[left_quotas == 0] = starts[left_quotas == 0]
        starts = np.stack([starts, splits], 1).ravel()
        quotas = np.stack([left_quotas, quotas - left_quotas], 1).ravel()
        starts, quotas = starts[quotas > 0], quotas[quotas > 0]
    return order, starts


def subsample_cloud(cloud: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the point nearest the centroid of each of `count` clusters, and each cluster's weight."""
    if len(cloud) <= count:
        return np.arange(len(cloud)), weights
    # A thin domain needs equal resolution along each axis. An axis that spans only rounding error stays negligible.
    spans = np.ptp(cloud, axis=0)
    cloud = (cloud - cloud.min(0)) / np.maximum(spans, 1e-3 * (spans.max() or 1))
    magnitudes = abs(weights) + 1e-9 * (abs(weights).mean() or 1)
    # Clusters of equal Σ√w are a compromise between the mesh's grading and uniform coverage.
    order, starts = _partition_cloud(cloud, np.sqrt(magnitudes), count)
    cloud, magnitudes = cloud[order], magnitudes[order, None]
    labels = np.repeat(np.arange(count), np.diff(starts, append=len(cloud)))
    centroids = np.add.reduceat(cloud * magnitudes, starts) / np.add.reduceat(magnitudes, starts)
    distances = np.square(cloud - centroids[labels]).sum(1)
    nearest = np.flatnonzero(distances <= (1 + 1e-6) * np.minimum.reduceat(distances, starts)[labels])
    return order[nearest[np.searchsorted(nearest, starts)]], np.add.reduceat(weights[order], starts)
