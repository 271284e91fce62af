"""Parse numbers as spreadsheets and solvers write them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

from flowop.data.indexing import ReadError

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_PLAIN_NUMBER = re.compile(r"-?[0-9]++(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]++)?+")
_NUMBER = re.compile(
    r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+|d[-+]\d+)?|[-+]?inf(inity)?|-?nan|#?n/a|null|true|false|#\S+[!?]",
    re.IGNORECASE,
)
COMPLEX_NUMBER = re.compile(r"\(?[-+]?[\d.]+([eE][-+]?\d+)?[-+][\d.]+([eE][-+]?\d+)?[ij]\)?")
_DOTTED_DATE = re.compile(r"\d{1,4}\.\d{1,2}\.\d{1,4}")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d*)?") for mark, other in (".,", ",.")}
_SPELLING = str.maketrans({"−": "-"} | dict.fromkeys("’'"))
_FORTRAN_EXPONENT = re.compile(r"d(?=[-+]\d)|(?<=\.\d)d(?=\d)")


def _normalize_cell(cell: str) -> str:
    if cell.isascii() and " " not in cell and "'" not in cell:
        return cell.strip()
    return re.sub(r"(?<=\d) (?=\d{3}\b)", "", unicodedata.normalize("NFKC", cell).strip().translate(_SPELLING))


def parse_number(cell: str, decimal_mark: str) -> float | None:
    """Return the cell's value, NaN if it is missing, or None for text."""
    if decimal_mark == "." and _PLAIN_NUMBER.fullmatch(cell):
        return float(cell)
    text, group_mark = _normalize_cell(cell).lower(), "," if decimal_mark == "." else "."
    if text in MISSING:
        return math.nan
    if text in ("true", "false"):
        return float(text == "true")
    if "_" in text or (group_mark in text and not _GROUPED[decimal_mark].fullmatch(text)):
        return None
    try:
        text = text.replace(group_mark, "").replace(decimal_mark, ".")
        return float(_FORTRAN_EXPONENT.sub("e", text) if "d" in text else text)
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    """Return whether the cell stands for a value, a spreadsheet's error value included, and not for a name."""
    if _PLAIN_NUMBER.fullmatch(cell):
        return True
    text = _normalize_cell(cell)
    return bool(_NUMBER.fullmatch(text) or COMPLEX_NUMBER.fullmatch(text)) and not _DOTTED_DATE.fullmatch(text)


def are_plain_numbers(cells: Iterable[str]) -> bool:
    """Return whether all cells have the most common spelling, for which the slower tests can be skipped."""
    return all(map(_PLAIN_NUMBER.fullmatch, cells))


def count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def detect_decimal_mark(cells: Iterable[str], delimiter: str = "") -> str:
    """Return the mark that the cells prove, since 1,234 and 1.234 could each be read in two ways."""
    marked = [cell for cell in cells if "," in cell or "." in cell]
    if not any("," in cell or cell.count(".") > 1 for cell in marked):
        return "."
    marked = list(filter(is_number, marked))
    marked = [cell for cell in marked if parse_number(cell, ".") is not None or parse_number(cell, ",") is not None]
    point_example = next((cell for cell in marked if parse_number(cell, ",") is None), None)
    comma_example = next((cell for cell in marked if parse_number(cell, ".") is None), None)
    if point_example and comma_example:
        raise ReadError(f"both {point_example!r} and {comma_example!r} occur: use one decimal mark throughout")
    if point_example or comma_example:
        return "." if point_example else ","
    commas = [cell for cell in marked if "," in cell]
    if commas and (delimiter != ";" or len(commas) < len(marked)):
        raise ReadError(f"the comma in {commas[0]!r} could mark decimals or thousands: save plain numbers")
    return "," if commas else "."
