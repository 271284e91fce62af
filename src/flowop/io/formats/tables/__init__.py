"""Tables: delimited text, spreadsheets, Parquet, JSON and pandas objects.

Each source is parsed into a `Table` of named columns, which `convert_table` turns into labelled arrays.
"""

import bz2
import gzip
import lzma
import re
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from flowop.data.indexing import ReadError, check_array_count
from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.options import ReadOptions
from flowop.io.formats.tables.arrays import convert_table
from flowop.io.formats.tables.json_files import read_json
from flowop.io.formats.tables.table import MAX_TEXT_BYTES, check_text_size
from flowop.io.formats.tables.text import parse_text

__all__ = ["TABLE_SUFFIXES", "convert_dataframe", "read_json", "read_table", "read_table_archive"]

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".rpt")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
TABLE_SUFFIXES = (
    *_TEXT_SUFFIXES,
    *(suffix + compression for suffix in _TEXT_SUFFIXES for compression in _DECOMPRESSORS),
    *_WORKBOOK_SUFFIXES,
    ".parquet",
)


def _open_text(path: Path) -> IO[bytes]:
    if (decompress := _DECOMPRESSORS.get(path.suffix.lower())) is None:
        check_text_size(path.stat().st_size)
        return path.open("rb")
    # Seeking unpacks without keeping anything, and stops at the end of the data.
    with decompress(path) as stream:
        check_text_size(stream.seek(MAX_TEXT_BYTES + 1))
    return decompress(path)


def _read_workbook(path: Path, options: ReadOptions) -> LabelledArrays:
    from flowop.io.formats.tables.frames import parse_workbook

    sheets = parse_workbook(path, options)
    tables = {name: table for name, table in sheets.items() if not isinstance(table, str)}
    errors = {name: error for name, error in sheets.items() if isinstance(error, str)}
    if not tables:
        raise ReadError(next(iter(errors.values()), "the workbook is empty"))
    arrays = {name: LabelledArray.from_error(error) for name, error in errors.items()}
    for sheet_name, table in tables.items():
        prefix = f"{sheet_name}/" if len(sheets) > 1 else ""
        for name, array in convert_table(table, options).items():
            dimensions = tuple(
                replace(d, coordinate=prefix + d.coordinate) if d.coordinate else d for d in array.dimensions
            )
            coordinates = tuple(prefix + coordinate for coordinate in array.coordinates)
            arrays[prefix + name if name else prefix[:-1]] = replace(
                array, dimensions=dimensions, coordinates=coordinates
            )
    return arrays


def read_table(path: Path, options: ReadOptions) -> LabelledArrays:
    """Read a text table, a workbook or a Parquet file.

    Args:
        path: A file whose name ends with one of `TABLE_SUFFIXES`.
        options: `header`, `key` and the named columns decide what the file leaves ambiguous.
    """
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        return _read_workbook(path, options)
    if path.suffix.lower() == ".parquet":
        from flowop.io.formats.tables.frames import parse_parquet

        return convert_table(parse_parquet(path, options), options)
    with _open_text(path) as stream:
        return convert_table(parse_text(stream, str(path), options), options)


def read_table_archive(path: Path, options: ReadOptions) -> dict[str, LabelledArrays]:
    """Read the text tables in a zip file, by their paths in it.

    Args:
        path: The zip file. Its .txt, .dat and .rpt members count only if it has no .csv or .tsv member.
        options: As for `read_table`.
    """
    tables = {}
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not Path(member.filename).name.startswith(".")]
        members = [member for member in members if member.filename.lower().endswith(_TEXT_SUFFIXES)]
        members = [member for member in members if re.search(r"\.[ct]sv$", member.filename.lower())] or members
        check_array_count(len(members))
        check_text_size(sum(member.file_size for member in members))
        for member in members:
            try:
                table = parse_text(archive.open(member), f"{path}/{member.filename}", options)
                tables[member.filename] = convert_table(table, options)
            except ReadError as error:
                tables[member.filename] = {"": LabelledArray.from_error(f"{member.filename}: {error}")}
    return tables


def convert_dataframe(frame: Any, options: ReadOptions) -> LabelledArrays:
    """Convert a pandas object as a file of the same table would be read.

    Args:
        frame: A DataFrame, or a Series, which becomes the array "" with one value for each row.
        options: As for `read_table`.
    """
    from flowop.io.formats.tables.frames import parse_dataframe

    if frame.ndim == 2:
        return convert_table(parse_dataframe(frame, "DataFrame", options), options, is_file=False)
    table = parse_dataframe(frame.to_frame().set_axis(frame.index.to_flat_index().rename(None)), "Series", options)
    array = list(convert_table(table, ReadOptions(), is_file=False).values())[-1]
    array = array.drop_axis(1) if table.numeric_columns else array
    return {"": replace(array, hidden=False, table="", column_index=None)}
