"""Arrays with one row for each point, as DeepXDE writes them, regrouped by their input function."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from flowop.data.indexing import check_load_size, iterate_tiles, select_all
from flowop.data.lazy import LazyArray


def enumerate_labels(labels: np.ndarray) -> np.ndarray:
    """Number each label in the order of first appearance."""
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_indices))[inverse]


@dataclass(frozen=True, eq=False)
class PointRows:
    """The sample and the point that each row of a file belongs to."""

    sample_indices: np.ndarray
    point_indices: np.ndarray
    first_rows: np.ndarray
    """Of each sample."""

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> Self:
        """Group the rows with equal labels. Samples are in the order of first appearance."""
        sample_indices = enumerate_labels(labels)
        order, sizes = np.argsort(sample_indices, kind="stable"), np.bincount(sample_indices)
        starts, point_indices = np.cumsum(sizes) - sizes, np.empty_like(sample_indices)
        point_indices[order] = np.arange(len(order)) - np.repeat(starts, sizes)
        return cls(sample_indices, point_indices, order[starts])

    @classmethod
    def from_inputs(cls, inputs: Sequence[LazyArray]) -> Self:
        """Group the rows in which all `inputs` are equal."""
        digests = np.zeros((len(inputs[0]), len(inputs)), "S16")
        for column, array in enumerate(inputs):
            for (rows,) in iterate_tiles(array.shape[:1], array.compute_tile_shape()[:1]):
                values = array.read((rows, *select_all(array.ndim - 1)))
                # Adding zero turns −0.0 into 0.0.
                values = np.ascontiguousarray(values + 0 if values.dtype.kind == "f" else values)
                digests[rows, column] = [hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in values]
        return cls.from_labels(digests.view(f"S{16 * len(inputs)}")[:, 0])

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Return rows as (samples, points, columns), with NaN after each sample's last point."""
        values = values.reshape(len(values), -1)
        shape = (len(self.first_rows), int(self.point_indices.max()) + 1, values.shape[1])
        check_load_size(int(np.prod(shape)), 8 * int(np.prod(shape)))
        result = np.full(shape, np.nan, np.result_type(values.dtype, np.float32))
        result[self.sample_indices, self.point_indices] = values
        return result

    def scatter(self, values: np.ndarray, sample_indices: np.ndarray) -> np.ndarray:
        """Return the padded `values` of these samples as the file's rows."""
        is_selected = np.isin(self.sample_indices, sample_indices)
        order = np.argsort(sample_indices)
        samples = order[np.searchsorted(sample_indices, self.sample_indices[is_selected], sorter=order)]
        return values[samples, self.point_indices[is_selected]].reshape(is_selected.sum(), -1)
