"""Out-of-distribution detection: how far a sample's inputs are from the training inputs."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from flowop.spaces import Grid, Space

PROBE_COUNT = 1024
MAX_COMPONENTS = 24
FALSE_POSITIVE_RATE = 0.02
MIN_OOD_SAMPLES = 20
MAX_OOD_SAMPLES = 400
MAX_OOD_VALUES = 2**21
RELATIVE_FLOOR = 0.01
"""Statistics below this fraction of their typical size, such as interpolation errors, are not distinguished."""


class InputSummary(NamedTuple):
    embeddings: Tensor
    """A vector of fixed length for each sample."""
    statistics: Tensor
    """For each sample, the root mean square of each channel and then that of its slope."""

    @classmethod
    def concatenate(cls, summaries: Iterable[InputSummary]) -> Self:
        return cls(*map(torch.cat, zip(*summaries, strict=True)))


def limit_ood_samples(indices: np.ndarray, values_per_sample: int) -> np.ndarray:
    """Return as many of the first `indices` as are quick to summarize."""
    return indices[: min(MAX_OOD_SAMPLES, max(2 * MIN_OOD_SAMPLES, MAX_OOD_VALUES // values_per_sample))]


def _compute_slopes(values: Tensor, space: Space) -> Tensor:
    """Return the root-mean-square slope of each sample and channel."""
    if isinstance(space, Grid):
        squares = torch.zeros(len(values), values.shape[-1])
        for index, axis in enumerate(space.axes, 1):
            squares = squares + (values.diff(dim=index) * axis.cell_count / axis.extent).square().flatten(1, -2).mean(1)
        return squares.sqrt()
    slopes = []
    for index, samples in enumerate(values.split(1) if space.is_per_sample else [values]):
        valid_indices, cloud = space.take(index).get_valid_points()
        probes = np.arange(0, len(cloud), math.ceil(len(cloud) / PROBE_COUNT))
        distances, neighbors = KDTree(cloud).query(cloud[probes], [2])
        neighbors = neighbors[:, 0].clip(max=len(cloud) - 1)
        differences = samples[:, valid_indices[probes]] - samples[:, valid_indices[neighbors]]
        slopes.append(differences.square().mean(1).sqrt() / float(np.sqrt(np.mean(distances[:, 0] ** 2)) or 1))
    return torch.cat(slopes)


def summarize_features(values: Tensor, space: Space, *, includes_geometry: bool) -> InputSummary:
    """Summarize normalized inputs.

    Args:
        values: Of shape (samples, *space.shape, channels), without NaN.
        space: Their space.
        includes_geometry: Whether the points differed by sample in training, so that no point can be probed.
    """
    flat = values.reshape(len(values), -1, values.shape[-1])
    if includes_geometry:
        positions, weights = space.coordinates().float(), space.weights().float()[..., None]
        orders = torch.arange((16, 6, 4)[space.dim - 1]) * math.pi
        cosines = [(positions[..., i, None] * orders / axis.extent).cos() for i, axis in enumerate(space.axes)]
        basis = reduce(lambda first, second: (first[..., None] * second[..., None, :]).flatten(-2), cosines)
        # The moments of the constant function describe the geometry.
        embeddings = basis.mT @ (torch.nn.functional.pad(flat, (0, 1), value=1.0) * weights)
        mean_squares = (flat.square() * weights).sum(-2) / weights.sum(-2)
    else:
        # A golden-ratio sequence does not alias with the rows of a grid.
        probes = (torch.arange(PROBE_COUNT).double() * (5**0.5 - 1) / 2 % 1 * flat.shape[1]).long().unique()
        embeddings = flat[:, probes] if flat.shape[1] > PROBE_COUNT else flat
        mean_squares = flat.square().mean(1)
    return InputSummary(embeddings.flatten(1), torch.cat([mean_squares.sqrt(), _compute_slopes(values, space)], 1))


class OutOfDistributionDetector(NamedTuple):
    """Compares several statistics of a sample with their distribution over training samples.

    They are the Mahalanobis distance in the principal subspace of the inputs, the distance from that subspace,
    and the magnitude and slope of each channel.
    """

    center: np.ndarray
    components: np.ndarray
    standard_deviations: np.ndarray
    floors: np.ndarray
    medians: np.ndarray
    ranges: np.ndarray
    """Of each statistic's logarithm: its 95% quantile minus its median."""
    threshold: np.ndarray

    @classmethod
    def fit(cls, summary: InputSummary) -> Self:
        """Fit the principal components to half of the samples, and the distributions to the other half."""
        embeddings = summary.embeddings[::2].numpy()
        other_half = InputSummary(summary.embeddings[1::2], summary.statistics[1::2])
        center = embeddings.mean(0)
        _, singular_values, components = np.linalg.svd(embeddings - center, full_matrices=False)
        rank = min(MAX_COMPONENTS, max(1, len(embeddings) // 5))
        singular_values = np.maximum(singular_values[:rank], RELATIVE_FLOOR * singular_values[0] + 1e-6)
        deviations = singular_values / len(embeddings) ** 0.5
        detector = cls(center, components[:rank], deviations, *np.zeros((4, 1)))

        statistics = detector._compute_statistics(other_half)
        typical_sizes = [1, np.linalg.norm(deviations), *np.maximum(statistics[:, 2:].mean(0), 1e-3)]
        floors = RELATIVE_FLOOR * np.array(typical_sizes, float)
        medians, upper_quantiles = np.quantile(np.log(statistics + floors), [0.5, 0.95], 0)
        detector = detector._replace(floors=floors, medians=medians, ranges=np.maximum(upper_quantiles - medians, 0.05))

        scores = np.sort(detector.compute_scores(other_half))
        # The same samples set the ranges, so a small set underestimates the scores of new samples.
        margin = 1.05 + 5 / len(scores)
        index = min(len(scores), math.ceil((len(scores) + 1) * (1 - FALSE_POSITIVE_RATE))) - 1
        return detector._replace(threshold=np.array(max(1, scores[index]) * margin))

    def _compute_statistics(self, summary: InputSummary) -> np.ndarray:
        centered = summary.embeddings.numpy().astype(float) - self.center
        coefficients = centered @ self.components.T
        mahalanobis = np.linalg.norm(coefficients / self.standard_deviations, axis=1)
        residual = np.linalg.norm(centered - coefficients @ self.components, axis=1)
        return np.column_stack([mahalanobis, residual, summary.statistics.numpy()])

    def compute_features(self, summary: InputSummary) -> np.ndarray:
        """Return each statistic's logarithm minus its training median, with shape (samples, statistics)."""
        return np.log(self._compute_statistics(summary) + self.floors) - self.medians

    def compute_scores(self, summary: InputSummary) -> np.ndarray:
        return (self.compute_features(summary) / self.ranges).max(1)

    def detect_outliers(self, summary: InputSummary) -> np.ndarray:
        """Return a bool for each sample. A NaN score counts as out of distribution."""
        return ~(self.compute_scores(summary) <= self.threshold)
