"""Python objects as labelled arrays. A library is looked up only if it is imported, as it is if the object exists."""

import mmap
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowop.data.indexing import Index
from flowop.data.labelled import Dimension, LabelledArray, LabelledArrays
from flowop.data.lazy import LazyArray
from flowop.data.options import ReadOptions

_STACKED_NAME = "the DataArray"


def is_instance(value: Any, module_name: str, *class_names: str) -> bool:
    module = sys.modules.get(module_name)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in class_names))


def convert_array(value: Any) -> np.ndarray:
    """Return a tensor, a masked array or nested lists as a NumPy array. A masked entry becomes NaN."""
    if is_instance(value, "torch", "Tensor"):
        return (value.float() if value.dtype == sys.modules["torch"].bfloat16 else value).numpy(force=True)
    if np.ma.is_masked(value):
        return value.astype(np.result_type(value.dtype, float)).filled(np.nan)
    array = np.asarray(value)
    return array.astype(str) if array.dtype.hasobject and all(isinstance(x, str) for x in array.flat) else array


def _wrap_memory_map(values: np.memmap) -> LazyArray:
    mapping: Any = values
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base

    def read(index: Index) -> np.ndarray:
        block = np.array(values[index])
        # Pages that were read stay resident until they are released. A private map would lose its changes.
        if values.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
            mapping.madvise(mmap.MADV_DONTNEED)
        return block

    if abs(values.strides[0]) >= abs(values.strides[-1]):
        return LazyArray(values.shape, values.dtype, read)
    return _wrap_memory_map(values.T).transpose(range(values.ndim)[::-1])


def pad_samples(name: str, samples: Sequence[Any]) -> LabelledArray:
    """Return samples of unequal length as one array, padded with NaN."""
    parts = [np.atleast_1d(convert_array(sample)) for sample in samples]
    for index, part in enumerate(parts):
        if part.shape[1:] != parts[0].shape[1:] or part.dtype.kind not in "biufc":
            raise ValueError(
                f"{name}: sample {index} is {part.dtype.name} of shape {part.shape}, expected numbers like sample 0's "
                f"{parts[0].shape}, which may differ along the first axis only"
            )
    dtype = np.result_type(np.float32, *{part.dtype for part in parts})
    padded = np.full((len(parts), max(map(len, parts)), *parts[0].shape[1:]), np.nan, dtype)
    for row, part in zip(padded, parts, strict=True):
        row[: len(part)] = part
    return LabelledArray.from_array(padded, lengths=tuple(map(len, parts))).relabel(0, kind="sample")


def _convert_points(points: Any) -> LabelledArray:
    """Convert `flowop.spaces.Points`, or a list of them."""
    if isinstance(points, list):
        parts = [_convert_points(cloud) for cloud in points]
        weights = np.nan_to_num(pad_samples("weights", [part.weights for part in parts]).load())
        padded = pad_samples("points", [part.load() for part in parts])
        return replace(padded, dimensions=(Dimension("sample"), *parts[0].dimensions), weights=weights)
    cloud = points.coordinates().numpy(force=True)
    cloud = cloud if points.valid_mask is None else np.where(points.valid_mask.numpy()[..., None], cloud, np.nan)
    dimensions = Dimension("sample"), Dimension("point"), Dimension("component")
    return LabelledArray.from_array(cloud, *dimensions[-cloud.ndim :], weights=points.weights().numpy(force=True))


def is_mesh(value: Any) -> bool:
    return is_instance(value, "pyvista", "DataSet", "MultiBlock")


def _has_labelled_samples(name: str, samples: Sequence[Any]) -> bool:
    """Whether every entry is a mesh, or a DataArray with the same dimensions."""
    if is_mesh(samples[0]) and not all(map(is_mesh, samples)):
        raise ValueError(f"{name}: expected only meshes in a list: join meshes and a table with load_dataset")
    return is_mesh(samples[0]) or all(
        is_instance(sample, "xarray", "DataArray") and sample.ndim and sample.sizes == samples[0].sizes
        for sample in samples
    )


def _stack_samples(name: str, samples: Sequence[Any], options: ReadOptions) -> LabelledArrays:
    from flowop.io.collection import open_catalog

    # A collection would name an unnamed array after its member.
    parts = (convert_object(name, sample) for sample in samples)
    members = {str(i): {key or _STACKED_NAME: array for key, array in part.items()} for i, part in enumerate(parts)}
    arrays = dict(open_catalog((), replace(options, each="sample"), objects=members).arrays)
    return {"": arrays.pop(_STACKED_NAME)} | arrays if _STACKED_NAME in arrays else arrays


def convert_object(name: str, value: Any, options: ReadOptions = ReadOptions()) -> LabelledArrays:  # noqa: B008
    """Return the arrays of one object, with the empty name for the object as a whole. `name` is for messages."""
    is_sequence = isinstance(value, list | tuple) and len(value) > 0
    first = value[0] if is_sequence else value
    if is_instance(value, "pandas", "DataFrame", "Series"):
        from flowop.io.formats.tables import convert_dataframe

        return convert_dataframe(value, options)
    if is_instance(value, "xarray", "DataArray", "Dataset"):
        from flowop.io.formats.cf import convert_xarray

        return convert_xarray(value)
    if is_mesh(value):
        from flowop.io.formats.meshes import convert_mesh

        return convert_mesh(value)
    if is_sequence and _has_labelled_samples(name, value):
        return _stack_samples(name, value, options)
    if is_instance(first, "flowop.spaces", "Points"):
        return {"": _convert_points(value)}
    if is_sequence and len({np.shape(sample) for sample in value}) > 1:
        return {"": pad_samples(name, value)}
    if isinstance(value, np.memmap) and value.mode and value.ndim and (mapped := _wrap_memory_map(value)).is_large:
        return {"": LabelledArray(mapped)}
    if is_instance(value, "h5py", "Dataset"):
        from flowop.io.formats.hdf5 import convert_dataset

        return convert_dataset(value)
    if is_instance(value, "zarr", "Array", "Group"):
        from flowop.io.formats.zarr_stores import convert_store

        return convert_store(value)
    array = convert_array(value)
    if array.dtype.kind in "Mm":
        import xarray

        return convert_object(name, xarray.DataArray(array))
    return {"": LabelledArray.from_array(array)}
