"""Open many files without holding them all in memory."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from flowop.data import lazy
from flowop.data.indexing import Index
from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.mesh import Mesh
from flowop.data.options import ReadOptions
from flowop.io.catalog import get_stem
from flowop.io.collection.discovery import GENERIC_SUFFIXES, Discovery
from flowop.io.collection.members import Member, classify_arrays
from flowop.io.collection.names import remove_numbers, sort_labels
from flowop.io.formats import detect_format, open_archive, open_file
from flowop.messages import emit_warning

MAX_RESIDENT_VALUES = 64
MESH_BYTES_PER_POINT = 200
"""An estimate of what VTK holds for the cells."""

Reopen = Callable[[Path], LabelledArrays]


def _read_again(reopen: Reopen, path: Path, name: str, index: Index) -> np.ndarray:
    return np.array(reopen(path)[name].values.read(index))


def _load_mesh_again(reopen: Reopen, path: Path, name: str) -> Mesh:
    return reopen(path)[name].meshes[0]()


def _release_array(reopen: Reopen, path: Path, name: str, array: LabelledArray) -> LabelledArray:
    """Return an array that holds no reference to the file's content."""
    if array.is_numeric and array.size <= MAX_RESIDENT_VALUES:
        values = lazy.LazyArray.from_array(np.array(array.load()))
    else:
        values = replace(array.values, read=partial(_read_again, reopen, path, name))
    return replace(array, values=values, meshes=(partial(_load_mesh_again, reopen, path, name),) * len(array.meshes))


def _estimate_resident_bytes(arrays: LabelledArrays) -> int:
    resident = [array for array in arrays.values() if array.values.is_monolithic]
    point_count = sum(array.shape[0] for array in resident if array.meshes and array.association == "point")
    return sum(array.size * array.values.dtype.itemsize for array in resident) + MESH_BYTES_PER_POINT * point_count


def _is_optional(path: Path, discovery: Discovery) -> bool:
    """Return whether the file may hold no data: a text file that was found in a directory."""
    file_format = detect_format(path)
    is_text = file_format is not None and (file_format.is_table or file_format.name == "JSON")
    return is_text and path not in discovery.explicit


def _report_failures(failures: dict[Path, ValueError], opened: Sequence[Path]) -> None:
    """An unreadable file is an error in a series of readable ones, and otherwise it is skipped."""
    series = {remove_numbers(path.name) for path in opened}
    suffixes = {path.suffix for path in opened}
    for path, error in failures.items():
        if not opened or remove_numbers(path.name) in series:
            raise error
        if path.suffix.lower() not in GENERIC_SUFFIXES or path.suffix in suffixes:
            emit_warning(f"skipped {error}")


def _list_labels(paths: Sequence[Path]) -> list[str]:
    root = os.path.commonpath([path.absolute().parent for path in paths])
    return [(path.absolute().relative_to(root).parent / get_stem(path)).as_posix() for path in paths]


def open_members(discovery: Discovery, options: ReadOptions) -> list[Member]:
    """Open each file. Past a memory limit, those that can only be read whole are read again when they are needed."""
    reopen = lru_cache(1)(partial(open_file, options=options))
    opened: dict[Path, LabelledArrays] = {}
    failures: dict[Path, ValueError] = {}
    resident_bytes = 0
    for path in discovery.files:
        try:
            if (tables := open_archive(path, options)) is not None:
                if not tables:
                    raise ValueError(f"{path}: the zip file holds no table")
                opened |= {Path(name): tables[Path(name)] for name in sort_labels(map(str, tables))}
                continue
            arrays = open_file(path, options)
            is_generic = path.suffix.lower() in GENERIC_SUFFIXES and _is_optional(path, discovery)
            if is_generic and not any(array.is_numeric for array in arrays.values()):
                raise ValueError(f"{path}: it holds no numbers")
        except ValueError as error:
            if not _is_optional(path, discovery):
                raise
            failures[path] = error
            continue
        resident_bytes += _estimate_resident_bytes(arrays)
        if resident_bytes > lazy.MAX_LOADED_BYTES and len(discovery.files) > 2:
            arrays = {name: _release_array(reopen, path, name, array) for name, array in arrays.items()}
        opened[path] = arrays
    _report_failures(failures, list(opened))
    return [
        Member(label, arrays, path, classify_arrays(arrays, path.suffix.lower() == ".json"))
        for label, (path, arrays) in zip(_list_labels(list(opened)), opened.items(), strict=True)
    ]
