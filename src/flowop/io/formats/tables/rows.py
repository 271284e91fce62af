"""Parse rows of cells, from text or from a spreadsheet, into a `Table`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from flowop.data.indexing import ReadError
from flowop.data.options import ReadOptions
from flowop.io.formats.tables.cells import COMPLEX_NUMBER, MISSING, are_plain_numbers, is_number, parse_number
from flowop.io.formats.tables.headers import Header, Row, find_first_data_row
from flowop.io.formats.tables.names import is_key_header
from flowop.io.formats.tables.table import Table

MAX_SAMPLED_ROWS = 200
MIN_SAMPLED_ROWS = 12
MAX_SAMPLED_CELLS = 20_000
_TOTAL = re.compile(r"\s*(grand |sub)?(totals?|sum|mean|average)\b:?", re.IGNORECASE)
_HAS_SIGN = re.compile(r"\W*\d[\d.,]*\s*[^\w\s]*")


def count_sampled_rows(width: int) -> int:
    """Return how many leading rows decide the header, the decimal mark and the columns' types."""
    return min(MAX_SAMPLED_ROWS, max(MIN_SAMPLED_ROWS, MAX_SAMPLED_CELLS // width))


def split_head(
    head: list[Row], decimal_mark: str, options: ReadOptions, follows_comment: bool = False
) -> tuple[list[Row], list[Row]]:
    """Return the rows above the values, and the rows of values."""
    if not head:
        raise ReadError("the file is empty")
    has_numbers = any(is_number(cell) for _, cells in head for cell in cells)
    is_text_table = not has_numbers and any(is_key_header(cell.strip(), options.key) for cell in head[0][1])
    start = 1 if is_text_table else find_first_data_row(head, decimal_mark, options.header, follows_comment)
    if start == len(head):
        raise ReadError("it has no rows below its header")
    return head[:start], head[start:]


def _describe_lines(lines: Sequence[int]) -> str:
    """Say which lines gave the rows, for a user who expected more or fewer."""
    blank = next((line + 1 for line, following in pairwise(lines) if following > line + 1), None)
    gaps = f", without blank ones such as line {blank} (write nan for a missing value)" if blank else ""
    return f"read from lines {lines[0]} to {lines[-1]}{gaps}"


def _check_total(line: int, cell: str) -> None:
    if _TOTAL.fullmatch(cell.strip()):
        raise ReadError(f"line {line} looks like a total, not a sample: delete it")


def _parse_numbers(line: int, cells: list[str], decimal_mark: str, errors: dict[int, str]) -> np.ndarray:
    """Return NaN for a cell of text, and record the first such cell of each column in `errors`."""
    try:
        if decimal_mark == ".":
            return np.array(cells, float)
        if "." not in "".join(cells):
            return np.array([cell.replace(",", ".") for cell in cells], float)
    except ValueError:
        pass
    numbers = [parse_number(cell, decimal_mark) for cell in cells]
    for column, (cell, number) in enumerate(zip(cells, numbers, strict=True)):
        if number is None:
            _check_total(line, cell)
            cause = ": save plain numbers, without signs or units" if _HAS_SIGN.fullmatch(cell) else " among numbers"
            errors.setdefault(column, f"line {line} holds {cell[:40]!r}{cause}")
    return np.array(numbers, float)


def _is_text_column(cells: Sequence[str], decimal_mark: str) -> bool:
    if decimal_mark == "." and are_plain_numbers(cells):
        return False
    filled = [cell for cell in cells if cell.strip().lower() not in MISSING]
    is_text = 2 * sum(parse_number(cell, decimal_mark) is None for cell in filled) > len(filled)
    has_signs = is_text and all(map(_HAS_SIGN.fullmatch, filled))
    if has_signs and not re.fullmatch(r"#\d+|\d+\.\d\d?\.\d+", filled[0]):
        return False
    return is_text or any(map(COMPLEX_NUMBER.fullmatch, filled))


def parse_rows(
    name: str, header: Header, body: list[Row], later_rows: Iterable[Row], decimal_mark: str, options: ReadOptions
) -> Table:
    """Parse the sampled `body`, which decides the columns' types, and the `later_rows`."""
    cell_count = Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    headers = dict(enumerate([*header.names, *[""] * cell_count][:cell_count]))
    columns = [[cells[column] for _, cells in body if len(cells) > column] for column in headers]
    used = {column for column, cells in enumerate(columns) if headers[column] or any(map(str.strip, cells))}
    text_columns = [
        column
        for column in sorted(used)
        if is_key_header(headers[column], options.key) or _is_text_column(columns[column], decimal_mark)
    ]
    texts: dict[int, list[str]] = {column: [] for column in text_columns}
    errors: dict[int, str] = {}
    width, lines, numbers = max(used) + 1, [], []
    for rows in (body, later_rows):
        for line, cells in rows:
            if len(cells) < width or any(map(str.strip, cells[width:])):
                raise ReadError(f"line {line} has {len(cells)} cells, but the other rows have {width}")
            for column in text_columns:
                _check_total(line, cells[column])
                texts[column].append(cells[column].strip())
                cells[column] = "nan"
            numbers.append(_parse_numbers(line, cells[:width], decimal_mark, errors))
            lines.append(line)
    # Without headers, or without a valid column, no part of the table can be used.
    if errors and (not any(headers.values()) or used <= errors.keys()):
        raise ReadError(next(iter(errors.values())))
    values = np.stack(numbers)
    used.update(np.flatnonzero(~np.isnan(values).all(0)).tolist())
    headers = {column: headers[column] for column in sorted(used)}
    units = dict(enumerate(header.units))
    table = Table(name, headers, values, cell_errors=errors, units=units, note=_describe_lines(lines))
    for column, cells in texts.items():
        table.set_cells(column, cells, decimal_mark, options)
    return table
