"""Find the header, the unit row and the first row of values among a table's leading rows."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowop.data.indexing import ReadError
from flowop.io.formats.tables.cells import count_filled, is_number, parse_number
from flowop.io.formats.tables.names import COUNTER_NAMES, is_key_header, is_unit_row
from flowop.messages import format_option

Row = tuple[int, list[str]]
"""A line number, as an editor shows it, and the line's cells."""


class Header(NamedTuple):
    names: list[str]
    units: list[str]


def _compute_steps(cells: Sequence[str], decimal_mark: str) -> np.ndarray:
    return np.diff(np.array([parse_number(cell, decimal_mark) for cell in cells if is_number(cell)], float))


def _is_evenly_spaced(cells: Sequence[str], decimal_mark: str) -> bool:
    steps = _compute_steps(cells, decimal_mark)
    return len(steps) > 3 and steps[0] > 0 and np.allclose(steps, steps.mean(), rtol=0.02, atol=0)


def _is_column_numbers(first: list[str], later: Sequence[Row]) -> bool:
    """pandas heads unnamed columns 0, 1, …: recognize that after an empty cell, or else above fractions."""
    cells = first[not first[0] :]
    if cells != [str(i) for i in range(len(cells))]:
        return False
    return not first[0] or not all(re.fullmatch(r"-?\d*", cell) for _, row in later for cell in row)


def _has_names_and_positions(first: list[str], last: list[str], decimal_mark: str) -> bool:
    """Recognize `a, b, 0.1, 0.5, 2`: names of parameters or of a key, beside one run of monotonic numbers."""
    steps = _compute_steps(first, decimal_mark)
    numeric = [column for column, cell in enumerate(first) if is_number(cell)]
    names = [(cell.strip(), below) for cell, below in zip(first, last, strict=False) if cell and not is_number(cell)]
    is_monotonic = len(steps) > 0 and ((steps > 0).all() or (steps < 0).all())
    has_names = any((name[:1].isalpha() and is_number(below)) or is_key_header(name, None) for name, below in names)
    return bool(is_monotonic) and has_names and numeric[-1] - numeric[0] == len(steps)


def _find_numeric_row(head: Sequence[Row], decimal_mark: str) -> int:
    """Return the index of the first row that is mostly numbers, or has no more text than the last."""
    number_counts = [sum(map(is_number, cells)) for _, cells in head]
    filled_counts = [count_filled(cells) for _, cells in head]
    usual_count = Counter(number_counts[len(head) // 2 :]).most_common(1)[0][0]
    if not usual_count and len(head) > 1:
        # Titles, names and units outnumber a single row of values.
        above, last = head[-2][1], head[-1][1]
        is_aligned = len(above) == len(last) and (len(last) > 1 or is_unit_row(above))
        usual_count = number_counts[-1] if is_aligned else 0
    if not usual_count:
        line, cells = next(row for row, count in zip(head[::-1], number_counts[::-1], strict=True) if not count)
        raise ReadError(f"line {line} holds no plain number: {' '.join(cells)[:40]!r}")

    def count_texts(row: Row) -> int:
        return sum(parse_number(cell, decimal_mark) is None for cell in row[1])

    # Short rows above a complete row of names are metadata, even if they hold numbers.
    first_complete = next(i for i, count in enumerate(filled_counts) if count >= filled_counts[-1])
    skipped = 0 if number_counts[first_complete] or first_complete > len(head) - 2 else first_complete
    candidates = (
        i
        for i, count in enumerate(number_counts)
        if i >= skipped and (2 * count > usual_count or (count and count_texts(head[i]) <= count_texts(head[-1])))
    )
    return next(candidates, number_counts.index(usual_count))


def find_first_data_row(
    head: Sequence[Row], decimal_mark: str, header_option: str | None, follows_comment: bool
) -> int:
    start = _find_numeric_row(head, decimal_mark)
    (line, first), last = head[start], head[-1][1]
    is_evenly_spaced = _is_evenly_spaced(first, decimal_mark)
    has_names_above = any(count_filled(cells) >= max(2, count_filled(last)) for _, cells in head[:start])
    if header_option != "no" and not has_names_above and _has_names_and_positions(first, last, decimal_mark):
        return start + 1
    if header_option is not None:
        is_first_line = not start and not follows_comment
        return start + (header_option == "yes" and (is_first_line or is_evenly_spaced))
    choices = f"give {format_option('header', 'yes')} or {format_option('header', 'no')}"
    if is_evenly_spaced and not _is_evenly_spaced(last, decimal_mark):
        numbers = [cell for cell in first if is_number(cell)]
        is_counting = numbers in ([str(i + offset) for i in range(len(numbers))] for offset in (0, 1))
        if has_names_above or not (is_counting or first[0].strip().lower() in COUNTER_NAMES):
            raise ReadError(f"line {line} could be a sample or the grid: {choices}")
        return start + 1
    if not start and len(first) > 1 and _is_column_numbers(first, head[1:]):
        if first[0]:
            raise ReadError(f"line {line} could be a sample or number the columns: {choices}")
        return 1
    return start


def select_header(rows: Sequence[Row], comments: Sequence[Row], body: Sequence[Row]) -> Header:
    """Choose the names and units from the `rows` and `comments` that precede the `body`."""
    width = max(count_filled(cells) for _, cells in body)
    cell_count = len(body[0][1])
    comments = [row for row in comments if row[0] < body[0][0] and not all(map(is_number, row[1]))]
    above = sorted([*rows, *(row for row in comments if len(row[1]) == cell_count)])
    min_filled = max(min(2, width), width - 1)
    named = [row for row in above if count_filled(row[1]) >= min_filled]
    # A column that counts the rows often has no name.
    named = named or [row for row in above[-1:] if len(row[1]) == cell_count and not row[1][0]]
    if len(named) > 1 and is_unit_row(named[-1][1]):
        named.pop()
    if width > 2 and any(row in rows and count_filled(row[1]) == width for row in named):
        named = [row for row in named if row in rows]
    named = [row for row in named if len(row[1]) <= cell_count] or named
    if not named:
        return Header([], [])
    # A complete row of names may be followed by a row of descriptions. A title is rarely that wide.
    header = named.pop()
    while width > 2 and header in rows and named and named[-1][0] == header[0] - 1:
        if count_filled(named[-1][1]) < min(width, count_filled(header[1])):
            break
        header = named.pop()
    unit_row = next((cells for line, cells in above if line > header[0] and is_unit_row(cells)), [])
    units = [re.sub(r"^[(\[]\s*(.*?)\s*[)\]]$", r"\1", cell.strip()) for cell in unit_row]
    names = [" ".join(cell.split()) for cell in header[1]]
    # R, and pandas' to_string, write no cell above the row names.
    if len(names) == width - 1 == cell_count - 1 and _has_row_names(body):
        names.insert(0, "")
    return Header(names, ["" if unit == "-" else unit for unit in units])


def _has_row_names(body: Sequence[Row]) -> bool:
    labels = [cells[0] for _, cells in body]
    is_counting = labels in ([str(i + offset) for i in range(len(labels))] for offset in (0, 1))
    return is_counting or not any(map(is_number, labels))
