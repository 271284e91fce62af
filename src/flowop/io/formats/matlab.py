"""MATLAB files. Version 7.3 is HDF5."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import io, sparse

from flowop.data.indexing import Index, check_array_count, check_load_size
from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.lazy import LazyArray
from flowop.data.options import ReadOptions
from flowop.io.formats.hdf5 import MATLAB_OBJECT_ERROR, read_hdf5

HEADER_BYTES = 128
COMPRESSED_TYPE = 15


def _measure_uncompressed_size(path: Path) -> int:
    """Each variable starts with its type and length. A compressed one starts so again inside."""
    total = 0
    with path.open("rb") as stream:
        byte_order = stream.read(HEADER_BYTES)[-2:]
        tag = struct.Struct("<II" if byte_order == b"IM" else ">II")
        while byte_order in (b"IM", b"MI") and (start := stream.read(tag.size)):
            data_type, length = tag.unpack(start)
            end = stream.tell() + length
            if data_type == COMPRESSED_TYPE:
                length = tag.unpack(zlib.decompressobj().decompress(stream.read(1024), tag.size))[1]
            total += length
            stream.seek(end)
    return total


def _convert_sparse(matrix: Any) -> LabelledArray:
    def read(index: Index) -> np.ndarray:
        size = matrix.shape[0] * matrix.shape[1]
        check_load_size(size, size * matrix.dtype.itemsize)
        return matrix.toarray()[index]

    return LabelledArray(LazyArray(matrix.shape, matrix.dtype, read, is_monolithic=True))


def _iterate_entries(value: Any, name: str) -> Iterator[tuple[str, LabelledArray]]:
    if sparse.issparse(value):
        yield name, _convert_sparse(value)
    elif isinstance(value, io.matlab.MatlabOpaque | io.matlab.MatlabFunction):
        yield name, LabelledArray.from_error(MATLAB_OBJECT_ERROR)
    elif value.dtype.names or value.dtype.hasobject:
        for index, entry in enumerate(value.ravel("F")):
            entry_name = name if value.dtype.names and value.size == 1 else f"{name}/{index}"
            for field in value.dtype.names or [None]:
                item = entry[field] if field else entry
                if hasattr(item, "dtype"):
                    yield from _iterate_entries(item, f"{entry_name}/{field}" if field else entry_name)
    elif value.dtype.kind == "U":
        yield name, LabelledArray.from_array(np.asarray(np.strings.rstrip(value).squeeze()))
    else:
        yield name, LabelledArray.from_array(value)


def _merge_text_cells(arrays: LabelledArrays) -> LabelledArrays:
    """Make one text array of a cell array of strings, whose entries are `name/0`, `name/1` and so on."""
    cells: dict[str, list[str]] = {}
    for name in arrays:
        parent, _, key = name.rpartition("/")
        if key.isdecimal():
            cells.setdefault(parent, []).append(name)
    for parent, names in cells.items():
        is_complete = names == [f"{parent}/{index}" for index in range(len(names))]
        if is_complete and all(arrays[name].is_text and not arrays[name].ndim for name in names):
            arrays[parent] = LabelledArray.from_array(np.array([arrays.pop(name).load() for name in names]))
    return arrays


def read_matlab(path: Path, options: ReadOptions) -> LabelledArrays:
    if h5py.is_hdf5(path):
        return _merge_text_cells(read_hdf5(path, options))
    check_load_size(0, _measure_uncompressed_size(path))
    arrays: LabelledArrays = {}
    with path.open("rb") as stream:
        variables = {name: value for name, value in io.loadmat(stream, spmatrix=False).items() if name[:2] != "__"}
    for variable_name, value in variables.items():
        for name, array in _iterate_entries(value, variable_name):
            check_array_count(len(arrays))
            arrays[name] = array
    return _merge_text_cells(arrays)
