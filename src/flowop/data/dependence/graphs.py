"""Nearest neighbors, spanning trees and connected components of sketches."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from flowop.data.indexing import split_into_chunks

NEIGHBOR_COUNT = 8
MAX_EXHAUSTIVE_SAMPLES = 1500
TREE_DIMENSIONS = 6


class Neighbors(NamedTuple):
    """Of shape (samples, neighbors), the nearest first."""

    indices: np.ndarray
    distances: np.ndarray


class Edges(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray
    lengths: np.ndarray


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def compute_cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum(-1) / (compute_norms(first) * compute_norms(second)).clip(min=1e-300)


def compute_distances(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return all pairwise distances, accurate to about 1e-8 of the points' spread."""
    center = np.median(points[:: max(1, len(points) // 16)], axis=0)
    queries, points = queries - center, points - center
    squares = queries @ (-2 * points.T)
    squares += compute_norms(queries)[:, None] ** 2
    squares += compute_norms(points) ** 2
    return np.sqrt(squares.clip(min=0, out=squares), out=squares)


def find_neighbors(points: np.ndarray) -> Neighbors:
    """Of at least two distinct points. Beyond `MAX_EXHAUSTIVE_SAMPLES`, the search is approximate."""
    count = min(NEIGHBOR_COUNT, len(points) - 1)
    if len(points) <= MAX_EXHAUSTIVE_SAMPLES:
        distances = compute_distances(points, points)
        np.fill_diagonal(distances, np.inf)
        candidates = distances.argpartition(count - 1, axis=1)[:, :count]
    else:
        subsample = points[:: len(points) // 256]
        directions = np.linalg.svd(subsample - subsample.mean(0), full_matrices=False)[2][:TREE_DIMENSIONS]
        projections = points @ directions.T
        candidates = KDTree(projections).query(projections, count + 5, eps=1)[1]
    chunks = split_into_chunks(len(points), candidates.shape[1] * points.shape[1], 2**16)
    distances = np.concatenate([compute_norms(points[candidates[chunk]] - points[chunk, None]) for chunk in chunks])
    distances[candidates == np.arange(len(points))[:, None]] = np.inf
    order = distances.argsort(axis=1, kind="stable")[:, :count]
    return Neighbors(np.take_along_axis(candidates, order, 1), np.take_along_axis(distances, order, 1).clip(min=1e-150))


def label_components(count: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the connected component of each of `count` nodes, numbered in the order of their first nodes."""
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)


def get_first_indices(labels: np.ndarray) -> np.ndarray:
    """Return the first sample of each label, in the order of the labels."""
    return np.unique(labels, return_index=True)[1]


def join_labels(*labelings: np.ndarray) -> np.ndarray:
    """Return the finest labels under which samples that share a label in any of `labelings` share one."""
    count, targets = len(labelings[0]), []
    for labels in labelings:
        _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
        targets.append(first_indices[inverse])
    return label_components(count, np.tile(np.arange(count), len(labelings)), np.concatenate(targets))


def build_spanning_tree(points: np.ndarray, neighbors: Neighbors) -> Edges:
    """Return a minimum spanning tree. Parts that no neighbors connect are linked through their first points."""
    count, neighbor_count = neighbors.indices.shape
    sources = np.repeat(np.arange(count), neighbor_count)
    graph = coo_array((neighbors.distances.ravel(), (sources, neighbors.indices.ravel())), shape=(count, count))
    forest = csgraph.minimum_spanning_tree(graph).tocoo()
    edges = Edges(forest.row, forest.col, forest.data)
    if len(edges.lengths) == count - 1:
        return edges
    roots = get_first_indices(label_components(count, edges.sources, edges.targets))
    links = build_spanning_tree(points[roots], find_neighbors(points[roots]))
    links = Edges(roots[links.sources], roots[links.targets], links.lengths)
    return Edges(*map(np.concatenate, zip(edges, links, strict=True)))
