"""The conventions of solvers' text exports: COMSOL, Tecplot, Abaqus, Ansys and Fortran programs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from flowop.data.indexing import ReadError
from flowop.io.formats.tables.table import Table

_TECPLOT_VARIABLES = re.compile(r"^\s*VARIABLES\s*=(.*(?:\n\s*\".*)*)", re.IGNORECASE | re.MULTILINE)
_ABAQUS_SUMMARY = re.compile(r"\s*(Minimum|Maximum|Total|At (Node|Element)|Int Pt)\b")
_JOINED_NUMBERS = re.compile(r"(?<=[EeDd][-+]\d\d)(?=-[\d.])")
# Units, a position after @, or one of these words continues a name across a single space.
_NAME = re.compile(r"\S+(?: (?:\([^()]*(?:\(.*?\)[^()]*)*\)|\[.*?]|@ \S+(?:, \S+)*|(?:Location|Number|Label)\b))*")


def _convert_tecplot(lines: Iterable[str], preamble: str) -> Iterator[str]:
    """Yield the nodes of one zone, with blank lines for the keywords and the elements' connectivity."""
    if re.search(r"\b(F|DATAPACKING)\s*=\s*(FE)?BLOCK", preamble, re.IGNORECASE):
        raise ReadError("its Tecplot zone has BLOCK packing: export it with DATAPACKING=POINT")
    node_count = re.search(r"\b(?:N|NODES)\s*=\s*(\d+)", re.sub(r'".*?"', "", preamble), re.IGNORECASE)
    row_count = 0
    for number, line in enumerate(lines, 1):
        if row_count and line.lstrip()[:4].upper() == "ZONE":
            raise ReadError(f"line {number} starts a second Tecplot zone: export one zone to each file")
        is_node = bool(re.match(r"\s*([-+.\d]|nan\b)", line, re.IGNORECASE))
        row_count += is_node
        yield line if is_node and not (node_count and row_count > int(node_count[1])) else ""


def normalize_export(lines: Iterable[str], preamble: str) -> tuple[Iterable[str], list[str]]:
    """Return lines that form a plain table, with their numbering kept, and the names that the file declares."""
    if _JOINED_NUMBERS.search(preamble):
        lines = (_JOINED_NUMBERS.sub(" ", line) for line in lines)
    if "Field Output" in preamble:
        lines = ("" if _ABAQUS_SUMMARY.match(line) or "@Loc" in line else line for line in lines)
    if variables := _TECPLOT_VARIABLES.search(preamble):
        names = re.findall(r"\"([^\"]*)\"|'([^']*)'|([^\s,]+)", variables[1])
        return _convert_tecplot(lines, preamble), ["".join(name) for name in names]
    return lines, []


def split_aligned_header(line: str, data_lines: Sequence[str], column_count: int) -> list[str] | None:
    """Split a header whose names may contain spaces into `column_count` names, or return None."""
    for names in (re.split(r"\s{2,}", line.strip()), _NAME.findall(line)):
        if len(names) == column_count:
            return names
    # Fixed-width names end where their right-aligned values end, or start where their left-aligned values start.
    spans = [[match.span() for match in re.finditer(r"\S+", data_line)] for data_line in data_lines]
    for cuts in (
        {tuple(end for _, end in row[:-1]) for row in spans},
        {tuple(at for at, _ in row[1:]) for row in spans},
    ):
        cut = cuts.pop()
        names = [line[start:end].strip() for start, end in zip((0, *cut), (*cut, None), strict=True)]
        if not cuts and len(names) == column_count and all(names) and " ".join(names).split() == line.split():
            return names
    return None


def apply_metadata(table: Table, preamble: str) -> Table:
    """Add what COMSOL's and Tecplot's metadata say about the coordinates."""
    dimension = re.search(r"^% Dimension[\s:,;]+([123])\b", preamble, re.MULTILINE)
    length_unit = re.search(r"^% Length unit[\s:,;]+([^\s,;]+)", preamble, re.MULTILINE)
    coordinate_count = int(dimension[1]) if dimension else 0
    units = dict.fromkeys(range(coordinate_count), length_unit[1]) if length_unit else {}
    is_export = bool(dimension or _TECPLOT_VARIABLES.search(preamble))
    return replace(table, units=table.units | units, coordinate_count=coordinate_count, is_export=is_export)
