"""Sources that pandas reads: DataFrames, Series, spreadsheets and Parquet files."""

import zipfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flowop.data.indexing import ReadError, check_load_size
from flowop.data.options import ReadOptions
from flowop.io.formats.tables.cells import detect_decimal_mark, is_number
from flowop.io.formats.tables.headers import select_header
from flowop.io.formats.tables.rows import count_sampled_rows, parse_rows, split_head
from flowop.io.formats.tables.table import Table, check_text_size


def _format_label(label: Any) -> str:
    return "/".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label).strip()


def _is_default_index(index: pd.Index) -> bool:
    return index.name is None and index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def _stack_entries(entries: Sequence[Any]) -> np.ndarray:
    """Stack a column of lists, of any depth. Lists of different lengths are padded with NaN."""

    def convert(entry: Any) -> np.ndarray:
        array = np.asarray(entry)
        is_nested = array.dtype == object and array.ndim
        return np.array([convert(item) for item in entry]) if is_nested else array.astype(np.result_type(array, float))

    arrays = [convert(np.nan if entry is None else entry) for entry in entries]
    shape = max((array.shape for array in arrays), key=lambda shape: (len(shape), shape))
    if not shape or any(
        array.dtype.kind not in "fc" or (array.ndim and array.shape[1:] != shape[1:]) for array in arrays
    ):
        raise ValueError
    check_load_size(len(arrays) * int(np.prod(shape)), 8 * len(arrays) * int(np.prod(shape)))
    stacked = np.full((len(arrays), *shape), np.nan, np.result_type(*{array.dtype for array in arrays}))
    for target, array in zip(stacked, arrays, strict=True):
        target[: len(array) if array.ndim else None] = array
    return stacked


def _set_series(table: Table, column: int, series: pd.Series, options: ReadOptions) -> None:
    kind = series.dtype.kind
    if kind == "m":
        table.set_numbers(column, series.dt.total_seconds().to_numpy())
        table.units[column] = "s"
    elif kind in "bfc" or (kind in "iu" and not (series.abs() > 2**53).any()):
        table.set_numbers(column, series.to_numpy(complex if kind == "c" else float, na_value=np.nan))
    elif kind == "O" and any(isinstance(entry, list | tuple | np.ndarray | dict) for entry in series):
        try:
            table.objects[column] = _stack_entries(series.tolist())
            table.lengths[column] = tuple(len(entry) if hasattr(entry, "__len__") else 0 for entry in series)
        except ValueError, TypeError:
            table.errors[column] = "expected lists of numbers that differ only in their length"
    else:
        cells = [
            "" if is_missing else str(entry).strip() for entry, is_missing in zip(series, series.isna(), strict=True)
        ]
        table.set_cells(column, cells, ".", options)


def parse_dataframe(frame: pd.DataFrame, name: str, options: ReadOptions) -> Table:
    if frame.empty:
        raise ReadError(f"the table has the shape {frame.shape}, expected at least one row and one column")
    # A named index that is nested or repeats holds the keys and coordinates of a long table.
    index_names = frame.index.names
    if all(index_names) and (len(index_names) > 1 or not frame.index.is_unique):
        frame = frame.reset_index(allow_duplicates=True)
    headers = [""] * frame.shape[1] if _is_default_index(frame.columns) else map(_format_label, frame.columns)
    row_labels = () if _is_default_index(frame.index) else tuple(map(_format_label, frame.index))
    table = Table(name, dict(enumerate(headers)), np.full(frame.shape, np.nan), row_labels=row_labels)
    for column, (_, series) in enumerate(frame.items()):
        _set_series(table, column, series, options)
    return table


def parse_parquet(path: Path, options: ReadOptions) -> Table:
    from pyarrow import parquet

    metadata = parquet.read_metadata(path)
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    value_count = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
    check_load_size(value_count, 8 * value_count)
    frame = pd.read_parquet(path, engine="pyarrow")
    if frame.index.name is not None and frame.index.name not in frame:
        frame = frame.reset_index()
    # Unnamed integers are the row numbers that a filter or a shuffle left behind.
    elif frame.index.dtype.kind in "iu":
        frame = frame.reset_index(drop=True)
    return parse_dataframe(frame, str(path), options)


def _parse_sheet(sheet: np.ndarray, name: str, options: ReadOptions) -> Table:
    """Spell the cells as text, so that one parser finds titles, headers and units in every source."""
    filled = sheet != ""
    sheet = sheet[:, filled.any(0).argmax() :]
    line_indices = np.flatnonzero(filled.any(1))
    head_size = count_sampled_rows(sheet.shape[1])
    decimal_mark = detect_decimal_mark(cell for cell in sheet[line_indices[:head_size]].flat if isinstance(cell, str))

    def format_cell(cell: Any) -> str:
        return repr(cell).replace(".", decimal_mark) if isinstance(cell, float) else str(cell).removesuffix(" 00:00:00")

    rows = [(int(index) + 1, list(map(format_cell, sheet[index]))) for index in line_indices]
    rows = [row for row in rows if any(map(str.strip, row[1]))]
    above, body = split_head(rows[:head_size], decimal_mark, options)
    return parse_rows(name, select_header(above, [], body), body, rows[head_size:], decimal_mark, options)


def parse_workbook(path: Path, options: ReadOptions) -> dict[str, Table | str]:
    """Return each sheet's table, or why it has none. Sheets of notes are left out."""
    # pandas would hide the missing module's name, from which `open_file` names the extra.
    import_module("python_calamine")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_text_size(sum(member.file_size for member in archive.infolist()))
    frames = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    sheets = {str(name): frame.to_numpy() for name, frame in frames.items() if not frame.empty}
    with_numbers = {name: sheet for name, sheet in sheets.items() if any(is_number(str(cell)) for cell in sheet.flat)}
    tables: dict[str, Table | str] = {}
    for name, sheet in (with_numbers or sheets).items():
        try:
            tables[name] = _parse_sheet(sheet, f"{path}/{name}", options)
        except ReadError as error:
            tables[name] = f"sheet {name!r}: {error}"
    return tables
