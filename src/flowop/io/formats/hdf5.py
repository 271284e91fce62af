"""HDF5 files, including MATLAB 7.3. A NetCDF file is recognized by its content, whatever its extension."""

import math
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from flowop.data.indexing import Index, check_array_count, check_load_size, read_by_slices
from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.lazy import LazyArray
from flowop.data.options import ReadOptions
from flowop.io.formats import well
from flowop.io.formats.cf import label_variables
from flowop.io.formats.cf_values import StoredVariable
from flowop.io.formats.dtypes import convert_attributes, convert_dtype, decode_text

EXTERNAL_ERROR = "its values lie in other files, which flowop reads only if they are named: give those files"
MATLAB_OBJECT_ERROR = "it is a MATLAB object, such as a table or a string: save its values as a matrix or as char"
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
CACHE_BYTES = 2**25
MAX_SOFT_LINK_DEPTH = 8


def _read_attributes(node: Any) -> dict[str, Any]:
    """Return the numeric and text attributes, with text as `str` or a list of them."""
    attributes: dict[str, Any] = {}
    for key in node.attrs:
        try:
            dtype = node.attrs.get_id(key).dtype
        except TypeError:  # A type that NumPy cannot represent.
            continue
        if dtype.kind in "biufc":
            attributes[key] = node.attrs[key]
        elif h5py.check_string_dtype(dtype):
            texts = [decode_text(entry) for entry in np.ravel(node.attrs[key])]
            attributes[key] = texts[0] if len(texts) == 1 else texts
    return {key: value for key, value in attributes.items() if not isinstance(value, h5py.Empty)}


def _read_block(path: Path, name: str, index: Index) -> np.ndarray:
    # Thousands of files cannot all stay open. A chunk that misses the cache is read a few values at a time.
    with h5py.File(path, "r", rdcc_nbytes=CACHE_BYTES) as file:
        return read_by_slices(file[name], index)


def _resolve_link(group: h5py.Group, key: str, depth: int = 0) -> Any:
    """Return the object at a path, or None if the path leaves the file or ends nowhere."""
    node = group.file if key.startswith("/") else group
    for step in filter(None, key.split("/")):
        link = node.get(step, getlink=True) if isinstance(node, h5py.Group) and depth < MAX_SOFT_LINK_DEPTH else None
        if isinstance(link, h5py.SoftLink):
            node = _resolve_link(node, link.path, depth + 1)
        else:
            node = node[step] if isinstance(link, h5py.HardLink) else None
    return node


def _iterate_nodes(node: Any, name: str, ancestors: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield every group and dataset with its name, and None for one whose values lie in another file."""
    prefix = f"{name}/" if name else ""
    if node is None or (isinstance(node, h5py.Dataset) and (node.is_virtual or node.external)):
        yield name, None
    elif node.id in ancestors or name in ("#refs#", "#subsystem#"):
        yield name, False
    elif isinstance(node, h5py.Group):
        yield name, node
        for key in () if "MATLAB_sparse" in node.attrs else node:
            yield from _iterate_nodes(_resolve_link(node, key), prefix + key, (*ancestors, node.id))
    elif isinstance(node, h5py.Dataset) and h5py.check_ref_dtype(node.dtype) is h5py.Reference:
        # MATLAB's cells and arrays of structs.
        check_array_count(node.size)
        for index, reference in enumerate(np.ravel(node[()])):
            target = node.file[reference] if reference else node
            yield from _iterate_nodes(target, f"{prefix}{index}", (*ancestors, node.id))
    elif isinstance(node, h5py.Dataset):
        yield name, node


def _list_nodes(file: h5py.File) -> dict[str, Any]:
    nodes = {}
    for count, (name, node) in enumerate(_iterate_nodes(file, "")):
        check_array_count(count)
        if node is not False:
            nodes[name] = node
    return nodes


def has_external_data(path: Path) -> bool:
    """Whether `path` is an HDF5 file with links or storage that another library would follow to other files."""
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r") as file:
        return any(node is None for node in _list_nodes(file).values())


def _find_dataset_error(dataset: h5py.Dataset, attributes: dict[str, Any]) -> str:
    if "MATLAB_object_decode" in attributes:
        return MATLAB_OBJECT_ERROR
    if dataset.chunks:
        check_load_size(0, math.prod(dataset.chunks) * dataset.dtype.itemsize)
        properties = dataset.id.get_create_plist()
        for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
            if code > h5py.h5z.FILTER_RESERVED and code != h5py.h5z.FILTER_LZF:
                import_module("hdf5plugin")  # The import registers its filters.
            if not h5py.h5z.filter_avail(code):
                title = f"{code} {decode_text(name)}".strip()
                return f"it needs the HDF5 compression filter {title}: set HDF5_PLUGIN_PATH to that plugin's directory"
    return ""


def _open_values(path: Path, dataset: h5py.Dataset) -> LazyArray:
    # An array type adds axes, which h5py returns whole.
    dtype, inner_shape, rank = dataset.dtype.base, dataset.dtype.shape, dataset.ndim
    read = partial(_read_block, path, dataset.name)
    if not inner_shape:
        return LazyArray(dataset.shape, dtype, read, dataset.chunks)
    return LazyArray(dataset.shape + inner_shape, dtype, lambda index: read(index[:rank])[..., *index[rank:]])


def _convert_matlab(name: str, values: LazyArray, attributes: dict[str, Any]) -> LabelledArrays:
    values = values.transpose(range(values.ndim)[::-1])
    if attributes.get("MATLAB_class") != "char":
        return convert_dtype(name, LabelledArray(values))
    codes = np.atleast_2d(values.load()).astype("<u2")
    lines = [row.tobytes().decode("utf-16-le", "replace").rstrip() for row in codes]
    return {name: LabelledArray.from_array(np.array(lines).squeeze())}


def _label_values(values: LazyArray, dataset: h5py.Dataset, attributes: dict[str, Any]) -> StoredVariable:
    if dataset.is_scale and values.ndim == 1:
        labels, scales = [""], [dataset.name]
    elif "DIMENSION_LIST" in dataset.attrs or "DIMENSION_LABELS" in dataset.attrs:
        labels = [axis.label for axis in dataset.dims]
        scales = [axis[0].name if len(axis) else "" for axis in dataset.dims]
    else:
        return StoredVariable(values, attributes=attributes)
    dimensions = tuple(label or scale.rpartition("/")[2] for label, scale in zip(labels, scales, strict=True))
    # NetCDF-4 files from before 2016 carry no marker, but do have default fill values.
    has_default_fill = Path(dataset.file.filename).suffix.lower() in (".nc", ".nc4")
    return StoredVariable(values, dimensions, attributes, has_default_fill, tuple(scales))


def _convert_nodes(path: Path, nodes: dict[str, Any]) -> LabelledArrays:
    arrays: LabelledArrays = {}
    variables: dict[str, StoredVariable] = {}
    attributes_by_name = {name: _read_attributes(node) for name, node in nodes.items() if node is not None}
    for name, node in nodes.items():
        attributes = attributes_by_name.get(name, {})
        if node is None:
            arrays[name] = LabelledArray.from_error(EXTERNAL_ERROR)
        elif "MATLAB_sparse" in attributes:
            arrays[name] = LabelledArray.from_error("it is a sparse matrix: save it with full(), or without -v7.3")
        elif isinstance(node, h5py.Group):
            arrays |= convert_attributes(attributes, f"{name}/" if name else "")
        elif node.shape is None or "MATLAB_empty" in attributes or BARE_DIMENSION in str(attributes.get("NAME")):
            continue
        elif error := _find_dataset_error(node, attributes):
            arrays[name] = LabelledArray.from_error(error, node.shape)
        elif "MATLAB_class" in attributes or path.suffix.lower() == ".mat":
            arrays |= _convert_matlab(name, _open_values(path, node), attributes)
        else:
            variables[name] = _label_values(_open_values(path, node), node, attributes)
    arrays |= label_variables(variables)
    return well.label_fields(arrays, attributes_by_name) if well.is_well_file(attributes_by_name) else arrays


def convert_dataset(dataset: h5py.Dataset) -> LabelledArrays:
    """Return an open dataset under the name "", with its dimension scales."""
    nodes = {"": dataset} | {axis[0].name.lstrip("/"): axis[0] for axis in dataset.dims if len(axis)}
    variables = {}
    for name, node in nodes.items():
        attributes = _read_attributes(node)
        if BARE_DIMENSION not in str(attributes.get("NAME")):
            values = LazyArray(node.shape, node.dtype, partial(read_by_slices, node), node.chunks)
            variables[name] = _label_values(values, node, attributes)
    return label_variables(variables)


def read_hdf5(path: Path, options: ReadOptions) -> LabelledArrays:
    with path.open("rb") as stream:
        is_classic_netcdf = stream.read(3) == b"CDF"
    if not is_classic_netcdf:
        with h5py.File(path, "r") as file:
            nodes = _list_nodes(file)
            # The netCDF library would follow external links.
            if "_NCProperties" not in file.attrs or any(node is None for node in nodes.values()):
                return _convert_nodes(path, nodes)
    from flowop.io.formats.netcdf import read_netcdf  # It imports xarray, which plain HDF5 does not need.

    return read_netcdf(path)
