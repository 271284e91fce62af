"""An array of which any block can be read, and transformations of it that read nothing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from flowop.data.indexing import (
    Index,
    check_load_size,
    compress_indices,
    expand_slice,
    grow_block,
    insert_item,
    iterate_tiles,
    replace_item,
    select_all,
)
from flowop.data.spool import SampleSpool

PAGE_VALUES = 2**12
TILE_VALUES = 2**23
CHEAP_READ_BYTES = 2**17
MAX_LOADED_BYTES = 2**28
"""A larger array stays in its file, and is streamed."""


@dataclass(frozen=True, eq=False)
class LazyArray:
    """`read(index)` returns a block. `array[indices]` returns samples along the first axis, in any order."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], np.ndarray]
    chunks: tuple[int, ...] | None = None
    """The block that the file stores contiguously, if it is not in plain row-major order."""
    is_monolithic: bool = False
    """Whether reading a block costs as much as reading everything, or the values are in memory."""
    has_monolithic_parts: bool = False
    """Whether it is concatenated from files that can only be read whole."""
    read_amplification: int = 1
    """How many stored values are skipped for each one that is returned."""

    @staticmethod
    def from_array(array: np.ndarray) -> LazyArray:
        return LazyArray(array.shape, array.dtype, array.__getitem__, is_monolithic=True)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_large(self) -> bool:
        return self.size * self.dtype.itemsize > MAX_LOADED_BYTES and not self.is_monolithic

    @property
    def block_shape(self) -> tuple[int, ...]:
        """The block that has to be read to get one value."""
        return self.shape if self.is_monolithic else self.chunks or grow_block(self.shape, [1] * self.ndim, PAGE_VALUES)

    def compute_tile_shape(self, axis_order: Sequence[int] = ()) -> tuple[int, ...]:
        """Return a block that is efficient to read and small enough to hold."""
        return grow_block(self.shape, self.block_shape, TILE_VALUES // self.read_amplification, axis_order)

    def load(self) -> np.ndarray:
        if self.is_monolithic or not self.ndim:
            return np.asarray(self.read(select_all(self.ndim)), self.dtype.newbyteorder("="))
        check_load_size(self.size, self.size * self.dtype.itemsize)
        values = np.empty(self.shape, self.dtype.newbyteorder("="))
        for tile in iterate_tiles(self.shape, self.compute_tile_shape()):
            values[tile] = self.read(tile)
        return values

    def load_if_small(self) -> Array:
        return self if self.is_large else self.load()

    def __len__(self) -> int:
        return self.shape[0]

    @cached_property
    def _read_samples(self) -> Callable[[np.ndarray], np.ndarray]:
        """The first use copies the array to a temporary file, if reading one sample would read many."""
        samples_per_block = self.block_shape[0]
        touched_bytes = samples_per_block * math.prod(self.shape[1:]) * self.dtype.itemsize
        is_interleaved = samples_per_block > 2 and touched_bytes > CHEAP_READ_BYTES and not self.is_monolithic
        if is_interleaved or self.has_monolithic_parts:
            tile_shape = self.compute_tile_shape(range(self.ndim)[::-1])
            return SampleSpool(self.shape, self.dtype, self.read, tile_shape).read_samples
        read, others = self.read, select_all(self.ndim - 1)
        return lambda indices: read((compress_indices(indices), *others))

    def __getitem__(self, samples: slice | np.ndarray) -> np.ndarray:
        indices, dtype = np.arange(len(self))[samples], self.dtype.newbyteorder("=")
        if not len(indices):
            return np.empty((0, *self.shape[1:]), dtype)
        unique, inverse = np.unique(indices, return_inverse=True)
        return self._read_samples(unique)[inverse].astype(dtype, copy=False)

    def map_values(self, function: Callable[[np.ndarray], np.ndarray], dtype: np.dtype) -> LazyArray:
        """Apply an elementwise function to whatever is read."""
        return replace(self, dtype=np.dtype(dtype), read=lambda index: function(self.read(index)))

    def map_samples(
        self, function: Callable[[np.ndarray, np.ndarray], np.ndarray], shape: tuple[int, ...], dtype: np.dtype
    ) -> LazyArray:
        """Return the array of `shape` whose samples are `function(values of those samples, their indices)`."""

        def read(index: Index) -> np.ndarray:
            indices = expand_slice(index[0], len(self))
            return function(self[indices], indices)[:, *index[1:]]

        return LazyArray(shape, np.dtype(dtype), read, (1, *shape[1:]))

    def transpose(self, order: Sequence[int]) -> LazyArray:
        def read(index: Index) -> np.ndarray:
            return self.read(tuple(index[axis] for axis in inverse)).transpose(order)

        inverse = sorted(range(self.ndim), key=order.__getitem__)
        if inverse == list(range(self.ndim)):
            return self
        shape, chunks = (tuple(sizes[axis] for axis in order) for sizes in (self.shape, self.block_shape))
        return replace(self, shape=shape, read=read, chunks=chunks)

    def select(self, axis: int, selection: slice | np.ndarray) -> LazyArray:
        """Keep these indices along `axis`. They may be in any order, and may repeat."""
        selected = expand_slice(selection, self.shape[axis])
        if np.array_equal(selected, np.arange(self.shape[axis])):
            return self
        step = max(1, int(np.ptp(selected)) // max(1, len(selected) - 1))

        def read(index: Index) -> np.ndarray:
            requested = selected[index[axis]]
            indices = np.unique(requested)
            part, span = compress_indices(indices), slice(int(indices[0]), int(indices[-1]) + 1)
            # Indices that share their blocks are read at once, as are those beside another index array.
            is_dense = span.stop - span.start <= len(indices) * self.block_shape[axis]
            has_other_array = any(isinstance(other, np.ndarray) for other in replace_item(index, axis, None))
            if isinstance(part, np.ndarray) and (is_dense or has_other_array):
                return self.read(replace_item(index, axis, span)).take(requested - span.start, axis)
            values = self.read(replace_item(index, axis, part))
            return values if np.array_equal(indices, requested) else values.take(indices.searchsorted(requested), axis)

        return replace(
            self,
            shape=replace_item(self.shape, axis, len(selected)),
            read=read,
            chunks=replace_item(self.block_shape, axis, -(-self.block_shape[axis] // step)),
            read_amplification=self.read_amplification * step,
        )

    def insert_axis(self, axis: int, size: int = 1) -> LazyArray:
        """Insert an axis, along which the values repeat."""

        def read(index: Index) -> np.ndarray:
            values = np.expand_dims(self.read(index[:axis] + index[axis + 1 :]), axis)
            return values if size == 1 else values.repeat(len(expand_slice(index[axis], size)), axis)

        shape, chunks = insert_item(self.shape, axis, size), insert_item(self.block_shape, axis, 1)
        return replace(self, shape=shape, read=read, chunks=chunks, is_monolithic=self.is_monolithic and size == 1)

    def drop_axis(self, axis: int) -> LazyArray:
        """Keep the first entry along `axis`, and remove that axis."""

        def read(index: Index) -> np.ndarray:
            return self.read(insert_item(index, axis, slice(0, 1))).squeeze(axis)

        shape, chunks = (sizes[:axis] + sizes[axis + 1 :] for sizes in (self.shape, self.block_shape))
        return replace(self, shape=shape, read=read, chunks=chunks)

    def flatten_from(self, axis: int) -> LazyArray:
        """Merge `axis` and all later axes into one."""
        size = math.prod(self.shape[axis:])

        def read(index: Index) -> np.ndarray:
            values = self.read(index[:axis] + select_all(self.ndim - axis))
            return values.reshape(*values.shape[:axis], size)[..., index[axis]]

        return replace(self, shape=(*self.shape[:axis], size), read=read, chunks=(*self.block_shape[:axis], size))

    def pad(self, axis: int, size: int) -> LazyArray:
        """Extend `axis` to `size` with NaN."""
        dtype, widths = np.result_type(self.dtype, np.float32), ((0, 0),) * self.ndim

        def read(index: Index) -> np.ndarray:
            values = self.read(replace_item(index, axis, slice(None))).astype(dtype)
            padded = np.pad(values, replace_item(widths, axis, (0, size - self.shape[axis])), constant_values=np.nan)
            return padded[replace_item(select_all(self.ndim), axis, index[axis])]

        return replace(self, shape=replace_item(self.shape, axis, size), dtype=dtype, read=read)


Array = np.ndarray | LazyArray


def concatenate(arrays: Sequence[LazyArray], axis: int = 0) -> LazyArray:
    """Join arrays, whose other axes must agree, along `axis`."""
    first, ends = arrays[0], np.cumsum([array.shape[axis] for array in arrays])
    dtype = np.result_type(*{array.dtype for array in arrays})

    def read(index: Index) -> np.ndarray:
        indices = expand_slice(index[axis], int(ends[-1]))
        owners, starts = np.unique(np.searchsorted(ends, indices, "right"), return_index=True)
        parts = [
            arrays[i].read(replace_item(index, axis, compress_indices(part - ends[i] + arrays[i].shape[axis])))
            for i, part in zip(owners, np.split(indices, starts[1:]), strict=True)
        ]
        return np.concatenate(parts, axis, dtype=dtype)

    shape = replace_item(first.shape, axis, int(ends[-1]))
    has_monolithic_parts = first.is_monolithic or first.has_monolithic_parts
    return LazyArray(shape, dtype, read, first.block_shape, False, has_monolithic_parts, first.read_amplification)
