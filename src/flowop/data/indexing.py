"""Index arithmetic and size limits for arrays that are read in blocks."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

Index = tuple[slice | np.ndarray, ...]
"""A slice with a positive step for each axis. One axis may have increasing indices instead."""

MAX_LOADED_VALUES = 2**32
MAX_STREAMED_VALUES = 2**40
MAX_ARRAY_COUNT = 10**6
CHUNK_VALUES = 2**22
CONTROL_GROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


class ReadError(ValueError):
    """An error that a reader diagnosed, as opposed to whatever a library raises on damaged bytes."""


@cache
def get_memory_limit() -> int:
    """Return the bytes of physical memory, or the limit of the container or batch job if that is lower."""
    limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**35
    with suppress(OSError, ValueError):
        limit = min(limit, int(CONTROL_GROUP_LIMIT.read_text()))
    return limit


def check_load_size(value_count: int, byte_count: int) -> None:
    """Raise `ReadError` for more values than the limit, or more bytes than half the memory."""
    if value_count > MAX_LOADED_VALUES or byte_count > get_memory_limit() // 2:
        raise ReadError(
            f"{byte_count / 1e9:,.1f} GB would have to be loaded at once, and the limit is half the memory and "
            f"{MAX_LOADED_VALUES:,} values: save the data as HDF5 or .npy, which are streamed"
        )


def check_array_count(array_count: int) -> None:
    if array_count > MAX_ARRAY_COUNT:
        raise ReadError(f"it holds more than the limit of {MAX_ARRAY_COUNT:,} arrays, groups or files")


def select_all(ndim: int) -> tuple[slice, ...]:
    return (slice(None),) * ndim


def replace_item(items: tuple, position: int, item: Any) -> tuple:
    return (*items[:position], item, *items[position + 1 :])


def insert_item(items: tuple, position: int, item: Any) -> tuple:
    return (*items[:position], item, *items[position:])


def expand_slice(selection: slice | np.ndarray, size: int) -> np.ndarray:
    return np.arange(*selection.indices(size)) if isinstance(selection, slice) else selection


def compress_indices(indices: np.ndarray) -> slice | np.ndarray:
    """Return increasing `indices` as a slice, if they are evenly spaced."""
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    return slice(int(indices[0]), int(indices[-1]) + 1, step) if (np.diff(indices) == step).all() else indices


def grow_block(
    shape: Sequence[int], unit: Sequence[int], value_count: int, axis_order: Sequence[int] = ()
) -> tuple[int, ...]:
    """Return a multiple of `unit` with about `value_count` values, grown along `axis_order` or from the last axis."""
    sizes = [max(1, min(pair)) for pair in zip(shape, unit, strict=True)]
    for axis in axis_order or range(len(shape))[::-1]:
        sizes[axis] = max(1, min(shape[axis], sizes[axis] * max(1, value_count // math.prod(sizes))))
    return tuple(sizes)


def iterate_tiles(shape: Sequence[int], tile_shape: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    slices = (
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, tile_shape, strict=True)
    )
    return product(*slices)


def split_into_chunks(sample_count: int, sample_size: int, chunk_values: int = CHUNK_VALUES) -> list[np.ndarray]:
    """Split the sample indices into runs of about `chunk_values` values, so that temporaries stay small."""
    chunk_count = min(sample_count, math.ceil(sample_count * max(1, sample_size) / chunk_values))
    return np.array_split(np.arange(sample_count), chunk_count)


def read_by_slices(array: Any, index: Index) -> np.ndarray:
    """Index with slices alone, because HDF5 visits every chunk that lies between scattered indices."""
    for axis, indices in enumerate(index):
        if isinstance(indices, np.ndarray):
            return np.concatenate([array[replace_item(index, axis, slice(i, i + 1))] for i in indices.tolist()], axis)
    return np.asarray(array[index])
