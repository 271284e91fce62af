"""The CF conventions for missing and packed values, applied to each block as it is read.

xarray's decoder ignores `valid_range` and default fill values, which both apply to the values before unpacking.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flowop.data.lazy import LazyArray

DEFAULT_FILL_VALUES = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
"""What NetCDF stores for a value that was never written. Every value of a byte is valid."""


@dataclass(frozen=True)
class StoredVariable:
    """A variable of a NetCDF file, a Zarr store, an HDF5 file or an xarray object, before decoding."""

    values: LazyArray
    dimensions: tuple[str, ...] = ()
    """The name of each axis, or an empty string."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    has_default_fill: bool = False
    scales: tuple[str, ...] = ()
    """The path of each axis's HDF5 dimension scale, which need not have the axis's name."""

    def get_text(self, key: str) -> str:
        value = self.attributes.get(key)
        return value.strip() if isinstance(value, str) else ""

    def get_numbers(self, key: str) -> np.ndarray:
        """Return an attribute's numbers, also if they are written as text. Other text gives none."""
        numbers = np.ravel(self.attributes.get(key, []))
        if numbers.dtype.kind in "iuf":
            return numbers
        try:
            return numbers.astype(float) if numbers.dtype.kind in "SU" else np.empty(0)
        except ValueError:
            return np.empty(0)


def _get_packed_dtype(variable: StoredVariable) -> np.dtype:
    """NetCDF-3 has only signed integers, and marks the others with `_Unsigned`."""
    dtype = variable.values.dtype
    kind = {"true": "u", "false": "i"}.get(variable.get_text("_Unsigned").lower())
    return np.dtype(f"{kind}{dtype.itemsize}") if kind and dtype.kind in "iu" else dtype


def _cast_numbers(numbers: np.ndarray, stored_dtype: np.dtype, packed_dtype: np.dtype) -> np.ndarray:
    """Return an attribute's numbers as they compare with the packed values."""
    if stored_dtype.kind == "f":
        with np.errstate(over="ignore"):
            return numbers.astype(stored_dtype)
    return numbers.astype(packed_dtype) if packed_dtype != stored_dtype and numbers.dtype.kind in "iu" else numbers


def decode_values(variable: StoredVariable) -> LazyArray:
    """Return the values with NaN for missing ones, and unpacked."""
    stored_dtype, packed_dtype = variable.values.dtype, _get_packed_dtype(variable)
    if stored_dtype.kind not in "iuf":
        return variable.values

    def get_packed(key: str) -> list[Any]:
        return list(_cast_numbers(variable.get_numbers(key), stored_dtype, packed_dtype))

    missing_values = get_packed("_FillValue")
    if variable.has_default_fill and not missing_values and packed_dtype == stored_dtype:
        default = DEFAULT_FILL_VALUES.get(stored_dtype.str[1:])
        missing_values = [stored_dtype.type(default)] if default else []
    missing_values = [value for value in missing_values + get_packed("missing_value") if not np.isnan(value)]
    range_key = "valid_range" if len(get_packed("valid_range")) == 2 else ""
    minimum, maximum = get_packed(range_key or "valid_min")[:1], get_packed(range_key or "valid_max")[-1:]
    scale, offset = variable.get_numbers("scale_factor")[:1], variable.get_numbers("add_offset")[:1]
    factors = [*scale, *offset]
    if not (missing_values or minimum or maximum or factors) and packed_dtype == stored_dtype:
        return variable.values
    dtype = np.result_type(stored_dtype, np.float32, *factors)
    # CF asks for packed limits, but many files give floating-point limits for the unpacked values of integers.
    limit_types = {variable.get_numbers(key).dtype.kind for key in variable.attributes if key.startswith("valid_")}
    has_unpacked_limits = bool(factors) and stored_dtype.kind in "iu" and limit_types == {"f"}
    tolerance = abs(scale[0]) / 2 if has_unpacked_limits and scale.size else 0

    def decode_block(block: np.ndarray) -> np.ndarray:
        packed = np.asarray(block).astype(packed_dtype, copy=False)
        values = packed.astype(dtype)
        for value in missing_values:
            values[packed == value] = np.nan
        if scale.size:
            values *= scale[0]
        if offset.size:
            values += offset[0]
        compared = values if has_unpacked_limits else packed
        for limit in minimum:
            values[compared < limit - tolerance] = np.nan
        for limit in maximum:
            values[compared > limit + tolerance] = np.nan
        return values

    return variable.values.map_values(decode_block, dtype)
