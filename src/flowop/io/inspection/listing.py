"""The table of arrays that `flowop inspect` prints."""

from collections.abc import Mapping

import numpy as np

from flowop.data.axes import AmbiguousAxesError, AxisQuery, SingleRecordError, infer_layouts
from flowop.data.labelled import LabelledArray
from flowop.data.statistics import read_central_block
from flowop.io.catalog import Catalog
from flowop.messages import format_names

MAX_DESCRIBED_ARRAYS = 200
HEADINGS = ("Array", "Shape", "Type", "Units", "Range", "Read as")


def read_values(array: LabelledArray) -> np.ndarray:
    """Return all the values, or a block of them if they are large."""
    return read_central_block(array.values) if array.values.is_large else array.load()


def _format_range(array: LabelledArray) -> str:
    values = read_values(array)
    if array.is_text:
        return format_names((entry[:20] for entry in dict.fromkeys(values.ravel().tolist())), 3)
    is_complex = values.dtype.kind == "c"
    finite = (np.abs(values) if is_complex else values)[np.isfinite(values)]
    if not finite.size:
        return "no finite value"
    text = f"{finite.min() * 1:.4g}" if values.size == 1 else f"{finite.min() * 1:.4g} to {finite.max() * 1:.4g}"
    if finite.size < values.size and not array.lengths:
        text += f", {1 - finite.size / values.size:.2%} NaN or infinite"
    return text + " in magnitude" * is_complex + " (in a sample)" * array.values.is_large


def _describe_axes(name: str, array: LabelledArray) -> str:
    """Describe an array that has no role, by its labels or else by the shape convention."""
    if array.is_text:
        return ""
    if array.size == max(array.shape, default=1) and not array.coordinates:
        return "one value" if array.size == 1 else f"{array.size} values"
    if all(dimension.kind for dimension in array.dimensions):
        words = {"sample": "samples", "point": "points", "component": "components"}
        return (
            "("
            + ", ".join(words.get(str(entry.kind), entry.name or str(entry.kind)) for entry in array.dimensions)
            + ")"
        )
    try:
        return infer_layouts([AxisQuery(name, array)], {})[0].describe()
    except AmbiguousAxesError:
        return "needs --axes"
    except SingleRecordError:
        return "one record"


def _format_row(name: str, array: LabelledArray, usage: str | None) -> list[str]:
    shape = str(array.shape) + " padded" * bool(array.lengths)
    if array.error or not (array.is_numeric or array.is_text):
        reason = array.error.partition(". ")[0] or ("not numbers" if array.size else "empty")
        return [name, shape * bool(array.shape), "", "", "", reason]
    dtype = "text" if array.is_text else array.values.dtype.name
    units = array.units or format_names(dict.fromkeys(array.component_units), 3)
    headers = array.dimensions[-1].labels if array.table and array.ndim and array.dimensions[-1].is_columns else ()
    columns = f", columns {headers[0]} … {headers[-1]}" if len(headers) > 3 else f", columns {format_names(headers)}"
    try:
        reading = (usage or _describe_axes(name, array)) + columns * (len(headers) > 1)
        return [name, shape, dtype, units, _format_range(array), reading]
    except ValueError as error:
        return [name, shape, dtype, units, "", str(error)]


def _list_names(catalog: Catalog, usages: Mapping[str, str]) -> list[str]:
    """Return the visible arrays, those in use, and the named columns that no visible array includes."""
    shown = {
        (array.table, header)
        for array in catalog.visible.values()
        for entry in array.dimensions
        for header in entry.labels
        if array.table and entry.kind != "sample"
    }
    names = []
    for name, array in catalog.arrays.items():
        headers = array.dimensions[-1].labels[:1] if array.ndim > 1 else (name,)
        is_unshown_column = array.column_index is not None and any(
            (array.table, header) not in shown for header in headers
        )
        if not array.hidden or name in usages or (is_unshown_column and not array.error):
            names.append(name)
    return names


def format_table(catalog: Catalog, usages: Mapping[str, str]) -> list[str]:
    """Return a line for each array. `usages` says, by full name, what a fit would do with those that it uses."""
    usages = dict.fromkeys(catalog.coordinate_names & catalog.visible.keys(), "coordinates") | dict(usages)
    usages = dict.fromkeys(catalog.find_names(catalog.key) if catalog.key else (), "key") | usages
    names = _list_names(catalog, usages)
    rows = [_format_row(name, catalog.arrays[name], usages.get(name)) for name in names[:MAX_DESCRIBED_ARRAYS]]
    columns = [column for column in zip(HEADINGS, *rows, strict=True) if column[0] != "Units" or any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    lines = ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]
    if remaining := names[MAX_DESCRIBED_ARRAYS:]:
        lines.append(f"… and {len(remaining):,} more: {', '.join(remaining)}")
    return lines
