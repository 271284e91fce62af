"""Convert the types that files store to real numbers, complex numbers and Unicode text."""

from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.lazy import LazyArray

COMPLEX_FIELDS = (("real", "imag"), ("r", "i"), ("re", "im"))
MAX_TEXT_ENTRIES = 10**7


def decode_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _convert_objects(array: LabelledArray) -> LabelledArray:
    """Load variable-length text, since its dtype depends on the longest entry."""
    if array.size > MAX_TEXT_ENTRIES:
        return LabelledArray.from_error(f"it has more than {MAX_TEXT_ENTRIES:,} entries of text", array.shape)
    entries = array.load().ravel().tolist()
    if not all(isinstance(entry, str | bytes) for entry in entries):
        return LabelledArray.from_error("its entries are sequences or objects, expected numbers or text", array.shape)
    text = np.array([decode_text(entry) for entry in entries], str).reshape(array.shape)
    return replace(array, values=LazyArray.from_array(text))


def convert_dtype(name: str, array: LabelledArray) -> LabelledArrays:
    """Return the array under its name, or each field of an array of records as `name/field`."""
    values, fields = array.values, array.values.dtype.names
    if fields and fields in COMPLEX_FIELDS:
        real, imaginary = fields
        dtype = np.result_type(values.dtype[real], np.complex64)
        values = values.map_values(lambda block: np.asarray(block[real] + 1j * block[imaginary], dtype), dtype)
    elif fields:
        arrays: LabelledArrays = {}
        for field in fields:
            column = replace(array, values=values.map_values(itemgetter(field), values.dtype[field]))
            if values.dtype[field].shape:
                column = LabelledArray.from_error("it is an array inside a record: save it as an array of its own")
            arrays |= convert_dtype(f"{name}/{field}".lstrip("/"), column)
        return arrays
    elif values.dtype.kind in "Mm":
        is_date = values.dtype.kind == "M"
        origin = np.datetime64(0, "s") if is_date else np.timedelta64(0, "s")
        values = values.map_values(lambda block: (block - origin) / np.timedelta64(1, "s"), np.dtype(float))
        array = replace(array, units="seconds since 1970-01-01" if is_date else "seconds")
    elif values.dtype.kind in "OST" and not array.error:
        return {name: _convert_objects(array)}
    return {name: replace(array, values=values)}


def convert_attributes(attributes: Mapping[str, Any], prefix: str = "") -> LabelledArrays:
    """Return the numeric attributes of a file or a group, which often hold a simulation's parameters."""
    arrays = {}
    for key, value in attributes.items():
        is_number_list = isinstance(value, list) and all(isinstance(entry, int | float) for entry in value)
        if not key.startswith(("_", "MATLAB")) and (is_number_list or not isinstance(value, list)):
            array = LabelledArray.from_array(np.asarray(value))
            if array.is_numeric:
                arrays[prefix + key] = array
    return arrays
