"""Zarr stores of version 2 or 3, as a directory or a zip file."""

import json
import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import zarr
from xarray.backends import ZarrStore

from flowop.data.indexing import ReadError, check_array_count, check_load_size
from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.lazy import LazyArray
from flowop.data.options import ReadOptions
from flowop.io.formats.cf import label_variables
from flowop.io.formats.cf_values import StoredVariable
from flowop.io.formats.dtypes import convert_attributes
from flowop.io.formats.xarray_variables import convert_variable

PICKLE_ERROR = "it is pickled, and loading that could run code: save it as plain numbers"


def _open_root(path: Path) -> Any:
    if path.is_dir():
        return zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
    with zipfile.ZipFile(path) as archive:
        markers = [name for name in archive.namelist() if name.endswith(("zarr.json", ".zgroup", ".zarray"))]
    if not markers:
        raise ReadError("the archive holds no Zarr store")
    # Zipping a store's directory puts the store one level down.
    root = min(markers, key=lambda name: name.count("/")).rpartition("/")[0]
    return zarr.open(zarr.storage.ZipStore(path, mode="r"), path=root, mode="r")


def _iterate_members(group: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, the node and the parent of every group and array."""
    for key, node in sorted(group.members(), key=lambda member: member[0]):
        yield prefix + key, node, group
        if isinstance(node, zarr.Group):
            yield from _iterate_members(node, f"{prefix}{key}/")


def _open_variable(array: Any, parent: Any) -> StoredVariable:
    """xarray opens only arrays that name every dimension."""
    check_load_size(0, math.prod(array.chunks) * array.dtype.itemsize)
    names = array.attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None) or ()
    if parent is None or not names or not all(names):
        values = LazyArray(array.shape, array.dtype, array.__getitem__, array.chunks)
        return StoredVariable(values, tuple(name or "" for name in names), dict(array.attrs))
    # Version 2 has only its fill value to mark missing values. That is 0 by default, and a coordinate has none.
    has_fill_mask = array.metadata.zarr_format == 2 and tuple(names) != (array.basename,)
    store = ZarrStore(parent, mode="r", use_zarr_fill_value_as_mask=has_fill_mask, cache_members=False)
    return convert_variable(store.open_store_variable(array.basename))


def _is_pickled(array: Any) -> bool:
    metadata = array.metadata.to_dict()
    codecs = [metadata.get(key) for key in ("filters", "compressor", "codecs")]
    return "pickle" in json.dumps(codecs, default=str).lower()


def convert_store(root: Any) -> LabelledArrays:
    is_group = isinstance(root, zarr.Group)
    arrays = convert_attributes(root.attrs) if is_group else {}
    variables = {}
    for count, (name, node, parent) in enumerate(_iterate_members(root) if is_group else [("", root, None)]):
        check_array_count(count)
        if isinstance(node, zarr.Group):
            arrays |= convert_attributes(node.attrs, f"{name}/")
        elif _is_pickled(node):
            arrays[name] = LabelledArray.from_error(PICKLE_ERROR, node.shape)
        else:
            variables[name] = _open_variable(node, parent)
    return arrays | label_variables(variables)


def read_zarr(path: Path, options: ReadOptions) -> LabelledArrays:
    try:
        return convert_store(_open_root(path))
    except (ValueError, KeyError) as error:
        if "'pickle'" in str(error):
            raise ReadError(PICKLE_ERROR) from None
        if re.search("(?i)codec|data type", str(error)):
            raise ReadError(f"it needs a codec or a data type that zarr lacks ({error})") from None
        raise
