"""Wrap an `xarray.Variable` without reading it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowop.data.indexing import Index
from flowop.data.lazy import LazyArray
from flowop.io.formats.cf_values import StoredVariable, decode_values

LIMIT_KEYS = ("valid_range", "valid_min", "valid_max")


def convert_variable(variable: Any, has_default_fill: bool = False) -> StoredVariable:
    """Wrap a variable whose attributes describe its values as they are."""

    def read(index: Index) -> np.ndarray:
        return variable[index].to_numpy()

    chunks = variable.encoding.get("chunksizes") or variable.encoding.get("chunks")
    if not chunks or len(chunks) != variable.ndim or not all(isinstance(size, int) for size in chunks):
        chunks = None
    if variable._in_memory:
        values = LazyArray.from_array(variable.to_numpy())
    else:
        values = LazyArray(variable.shape, variable.dtype, read, chunks and tuple(chunks))
    # The netCDF library invents these names for HDF5 datasets without dimensions.
    dimensions = tuple("" if str(name).startswith("phony_dim_") else str(name) for name in variable.dims)
    return StoredVariable(values, dimensions, variable.attrs, has_default_fill)


def _encode_times(variable: Any) -> Any:
    """Return dates and durations as the numbers that `to_netcdf` would store."""
    from xarray.coders import CFDatetimeCoder, CFTimedeltaCoder

    if variable.dtype.kind not in "MmO":
        return variable
    variable = variable.to_base_variable()
    if getattr(variable.dtype, "tz", None):
        variable = variable.copy(data=np.asarray(variable.data, "M8[us]"))
    variable.encoding = {key: variable.encoding[key] for key in ("units", "calendar") if key in variable.encoding}
    variable.encoding["dtype"] = np.dtype(float)
    return (CFTimedeltaCoder() if variable.dtype.kind == "m" else CFDatetimeCoder()).encode(variable)


def _mask_unpacked(stored: StoredVariable, encoding: dict[str, Any]) -> StoredVariable:
    """Apply limits and the default fill value, which refer to the packed integers that xarray has unpacked."""
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    limits = {key: stored.attributes[key] for key in LIMIT_KEYS if stored.get_numbers(key).dtype.kind in "iu"}
    attributes = limits | {"_Unsigned": encoding.get("_Unsigned")}

    def mask_block(block: np.ndarray) -> np.ndarray:
        integers = np.asarray(np.rint((np.nan_to_num(block.astype(float)) - offset) / scale), np.int64)
        packed = LazyArray.from_array(integers.astype(encoding["dtype"]))
        decoded = decode_values(StoredVariable(packed, (), attributes, stored.has_default_fill))
        return np.where(np.isnan(decoded.load()), np.nan, block)

    remaining = {key: value for key, value in stored.attributes.items() if key not in limits}
    return StoredVariable(stored.values.map_values(mask_block, stored.values.dtype), stored.dimensions, remaining)


def convert_decoded_variable(variable: Any, auxiliary_names: Sequence[str] = ()) -> StoredVariable:
    """Wrap a user's variable. xarray may have decoded it, and moved the attributes that it used to `encoding`."""
    encoding = variable.encoding
    is_from_netcdf = "source" in encoding and "compressors" not in encoding
    has_default_fill = is_from_netcdf and not {"_FillValue", "_Unsigned"} & set(encoding)
    stored = convert_variable(_encode_times(variable), has_default_fill)
    references = {key: encoding[key] for key in ("bounds", "grid_mapping") if key in encoding}
    coordinates = " ".join([stored.get_text("coordinates"), *auxiliary_names])
    stored = replace(stored, attributes={**stored.attributes, **references, "coordinates": coordinates})
    was_integer = np.dtype(encoding.get("dtype", float)).kind in "iu" and variable.dtype.kind == "f"
    return _mask_unpacked(stored, encoding) if was_integer else stored
