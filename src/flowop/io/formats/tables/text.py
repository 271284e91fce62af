"""Delimited and space-aligned text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO

from flowop.data.indexing import ReadError
from flowop.data.options import ReadOptions
from flowop.io.formats.tables.cells import detect_decimal_mark, is_number
from flowop.io.formats.tables.exports import apply_metadata, normalize_export, split_aligned_header
from flowop.io.formats.tables.headers import Header, Row, select_header
from flowop.io.formats.tables.rows import MAX_SAMPLED_ROWS, count_sampled_rows, parse_rows, split_head
from flowop.io.formats.tables.table import Table

MAX_PREAMBLE_LINES = 10_000
# Not comments: a row whose label starts with a marker, as in #12 or *A, an error value, and a header such as %C,%Mn.
_COMMENT = re.compile(
    r"\s*+(?![#%!*]++\S[^,;\t]*[,;\t](.*[,;\t])? ?[-+]?\.?\d|#(\d|N/A|[A-Z/0]+[!?])|%[A-Za-z]+[,;\t]%)([#%!*]+|//)"
)
# Signs that spaces separate the numbers, although the lines also hold tabs or decimal commas.
_SPACED_NUMBERS = {
    "\t": re.compile(r"(^|\t) *[-+]?\d*\.\d+([eE][-+]?\d+)? +[-+]?\d*\.\d"),
    ",": re.compile(r"^(?:[-+]?\d+ +)?[-+]?\d+,\d+([eE][-+]?\d+)?( +[-+]?\d+(,\d+)?([eE][-+]?\d+)?)+$"),
}
_RULE = re.compile(r"\s*[-=_]{3}[-=_+\s]*")


def _is_ignored(line: str) -> bool:
    return not line.lstrip(" -")[:1].isdigit() and bool(_COMMENT.match(line) or _RULE.fullmatch(line))


def _split_lines(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    lines = (line.strip().replace("\t", " ") for line in lines) if delimiter == " " else lines
    # This is how writers tell an empty cell from a blank line, in a table of one column.
    lines = ("nan" if line.strip() == '""' else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except csv.Error as error:
        raise ReadError(f"line {reader.line_num} is not a row of a table: {error}") from None


def _detect_delimiter(lines: Sequence[str], comments: Sequence[str]) -> str:
    body = [re.sub(r'"[^"]*"', "q", line).strip() for line in lines if line.strip()]
    later = body[len(body) // 2 :]
    delimiter = next((mark for mark in ";\t|," if 2 * sum(mark in line for line in later) > len(later)), " ")
    if delimiter in _SPACED_NUMBERS and 2 * sum(bool(_SPACED_NUMBERS[delimiter].search(line)) for line in later) > len(
        later
    ):
        return " "
    if delimiter != "," or not all(re.fullmatch(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?", line) for line in later):
        return delimiter if delimiter != " " or any(" " in line for line in later) else ";"
    # These are one column with decimal commas, or two columns of integers.
    header = next((line for line in [*body[: len(body) // 2][::-1], *comments[-1:]] if not is_number(line)), "")
    if header or any(re.search(r",0\d|[eE]", line) or "," not in line for line in later):
        return "," if "," in header else ";"
    raise ReadError(f"{later[0]!r} could be one number or two: add a header row")


def _find_header(lines: Sequence[str], above: list[Row], body: list[Row], delimiter: str) -> Header:
    """Choose the header among the rows `above` the values and the comments in the file's leading `lines`."""
    comments = []
    for number, line in enumerate(lines[: body[0][0]], 1):
        if marker := _COMMENT.match(line):
            comments += [(number, cells) for _, cells in _split_lines([line[marker.end() :].lstrip(" ")], delimiter)]
    if delimiter == " ":
        data_lines = [lines[number - 1] for number, _ in body if number <= len(lines)]
        for number, cells in chain(above, comments) if data_lines else ():
            line = lines[number - 1]
            line = " " * marker.end() + line[marker.end() :] if (marker := _COMMENT.match(line)) else line
            if len(cells) > len(body[0][1]):
                cells[:] = split_aligned_header(line, data_lines, len(body[0][1])) or []
    return select_header(above, comments, body)


def parse_text(stream: IO[bytes], name: str, options: ReadOptions) -> Table:
    text = io.TextIOWrapper(stream, "utf-8-sig", "replace", newline="")
    leading_lines, row_count = [], 0
    for line in islice(text, MAX_PREAMBLE_LINES):
        leading_lines.append(line)
        row_count += not _is_ignored(line)
        if row_count == MAX_SAMPLED_ROWS:
            break
    if any("\0" in line for line in leading_lines[:1]):
        raise ReadError("it is not UTF-8 text: save it as CSV UTF-8")
    preamble = "\n".join(line[:1000].rstrip() for line in leading_lines)
    lines, declared_names = normalize_export(chain(leading_lines, text), preamble)
    lines = ("" if _is_ignored(line) else line for line in lines)
    sampled_lines = list(islice(lines, len(leading_lines)))
    delimiter = _detect_delimiter(sampled_lines, [line for line in leading_lines if _COMMENT.match(line)])
    rows = _split_lines(chain(sampled_lines, lines), delimiter)
    width = 1 + max(
        (line.count(delimiter) if delimiter != " " else len(line.split()) for line in sampled_lines), default=0
    )
    head = list(islice(rows, count_sampled_rows(width)))
    decimal_mark = detect_decimal_mark((cell for _, cells in head[len(head) > 1 :] for cell in cells), delimiter)
    follows_comment = bool(head) and any(map(_COMMENT.match, leading_lines[: head[0][0]]))
    above, body = ([], head) if declared_names and head else split_head(head, decimal_mark, options, follows_comment)
    if declared_names and len(declared_names) != len(body[0][1]):
        raise ReadError(f"line {body[0][0]} has {len(body[0][1])} values, expected {len(declared_names)} VARIABLES")
    header = Header(declared_names, []) if declared_names else _find_header(leading_lines, above, body, delimiter)
    return apply_metadata(parse_rows(name, header, body, rows, decimal_mark, options), preamble)
