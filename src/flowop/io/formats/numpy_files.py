"""NumPy's .npy and .npz files."""

import math
import shlex
import zipfile
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from flowop.data.indexing import Index, ReadError, check_array_count, check_load_size
from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.lazy import LazyArray
from flowop.data.options import ReadOptions
from flowop.io.formats.dtypes import convert_dtype

MAX_TUPLE_ENTRIES = 4


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def _reject_objects(path: Path, name: str, shape: tuple[int, ...]) -> LabelledArray:
    """A short object array is a tuple, such as DeepXDE's X. A longer one has an entry for each sample."""
    stem = name or path.stem
    content = f"d[{name!r}]" if name else "d"
    others = "**{k: d[k] for k in d if not d[k].dtype.hasobject}, " if name else ""
    if shape:
        prefix = stem if shape[0] <= MAX_TUPLE_ENTRIES else f"{stem}/"
        entries = f"{{{prefix!r} + str(i): np.array(a, float) for i, a in enumerate({content})}}"
    else:
        entries = f"{content}.item()"
    script = f"import numpy as np; d = np.load({str(path)!r}, allow_pickle=True); "
    script += f"np.savez({path.stem + '-plain.npz'!r}, {others}**{entries})"
    quoted = shlex.quote(script) if set(script) & set('"$`\\!') else f'"{script}"'
    cause = "the array holds Python objects, and loading them could run code"
    return LabelledArray.from_error(f"{cause}. If you trust the file, convert it: python -c {quoted}", shape)


def _read_mapped(path: Path, index: Index) -> np.ndarray:
    # A map that outlived the read would keep its pages resident.
    return np.array(np.load(path, mmap_mode="r")[index])


def _read_member(path: Path, member: zipfile.ZipInfo, size: int, itemsize: int, index: Index) -> np.ndarray:
    check_load_size(size, size * itemsize)
    with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)[index]


def read_npy(path: Path, options: ReadOptions) -> LabelledArrays:
    with path.open("rb") as stream:
        shape, is_column_major, dtype = _read_header(stream)
    if dtype.hasobject:
        return {"": _reject_objects(path, "", shape)}
    read = partial(_read_mapped, path)
    chunks = LazyArray(shape[::-1], dtype, read).block_shape[::-1] if is_column_major else None
    return convert_dtype("", LabelledArray(LazyArray(shape, dtype, read, chunks)))


def read_npz(path: Path, options: ReadOptions) -> LabelledArrays:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_array_count(len(members))
        if archive.infolist() and not members:
            raise ReadError("the archive holds no .npy arrays: rename it to .pt if torch.save wrote it, or to .zip")
        for member in members:
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as stream:
                shape, _, dtype = _read_header(stream)
            if dtype.hasobject:
                arrays[name] = _reject_objects(path, name, shape)
            else:
                read = partial(_read_member, path, member, math.prod(shape), dtype.itemsize)
                arrays |= convert_dtype(name, LabelledArray(LazyArray(shape, dtype, read, is_monolithic=True)))
    return arrays
