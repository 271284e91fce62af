"""JSON files: the parameters of one case, or a table of cases."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from flowop.data.indexing import ReadError
from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.options import ReadOptions
from flowop.io.formats.tables.arrays import convert_table
from flowop.io.formats.tables.cells import is_number, parse_number
from flowop.io.formats.tables.names import is_key_header, parse_header
from flowop.io.formats.tables.table import check_text_size

MIN_NAMED_CASES = 5


def _is_record_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _flatten_record(value: Any, name: str = "") -> dict[str, Any]:
    if not isinstance(value, dict) and not _is_record_list(value):
        return {name: value}
    flattened: dict[str, Any] = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        flattened |= _flatten_record(item, f"{name}/{key}" if name else str(key))
    return flattened


def _find_records(document: Any, options: ReadOptions) -> list[dict] | None:
    """Return a table's rows, or None for one case."""
    if _is_record_list(document):
        return document
    if not isinstance(document, dict) or options.each == "sample":
        return None
    if any("/" in name and name.partition("/")[0] in document for name in options.variable_names):
        return None
    records = list(document.values())
    if len(records) == 1 and is_key_header(next(iter(document)).removesuffix("s"), None):
        return _find_records(records[0], options)
    if not _is_record_list(records) or not set.intersection(*map(set, records)):
        return None
    # {"inlet": {"T": 300}, "outlet": {"T": 350}} is one case. Cases are numbered, or many.
    is_numbered = len(records) > 1 and all(any(map(str.isdigit, name)) for name in document)
    if not is_numbered and len(records) < MIN_NAMED_CASES:
        return None
    key = next(name for name in (options.key, "case", "case_key") if name and name not in records[0])
    return [{key: name} | record for name, record in document.items()]


def _convert_value(name: str, value: Any, options: ReadOptions) -> LabelledArray:
    try:
        array = np.array(value)
        if array.dtype.kind == "U":
            array = np.asarray(np.strings.strip(array))
            is_numeric = all(is_number(cell) and "," not in cell for cell in array.flat)
            if not is_numeric or is_key_header(name, options.key):
                return LabelledArray.from_array(array)
            array = np.array([parse_number(cell, ".") for cell in array.flat]).reshape(array.shape)
        array = array.astype(float)
    except ValueError, TypeError, OverflowError:
        return LabelledArray.from_error("expected a number, text, or lists of equal length")
    return LabelledArray.from_array(array, units=parse_header(name)[1])


def read_json(path: Path, options: ReadOptions) -> LabelledArrays:
    """Read one case's parameters, without a sample axis, or a table with a record for each case.

    Args:
        path: The JSON file.
        options: `key` names the column of case names, and `each="sample"` reads any object as one case.
    """
    check_text_size(path.stat().st_size)
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ReadError(f"it is not valid JSON: {error}") from None
    records = _find_records(document, options)
    if records is None:
        return {name: _convert_value(name, value, options) for name, value in _flatten_record(document).items()}
    import pandas as pd

    from flowop.io.formats.tables.frames import parse_dataframe

    frame = pd.DataFrame([_flatten_record(record) for record in records])
    return convert_table(parse_dataframe(frame, str(path), options), options)
