"""What column headers state: keys, coordinates, units and families."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flowop.data.units import split_header

COUNTER_NAMES = {"", "#", "id", "index", "sample", "row", "no", "no.", "unnamed: 0"}
NUMERIC_FAMILY_NAME = "values"
MAX_VECTOR_SIZE = 4

_FULL_WIDTH_BRACKETS = str.maketrans("（）［］", "()[]")
_ID = r"[ _.-]*(id|no\.?|nr\.?|number|name|index|label|#)"
SAMPLE_HEADER = re.compile(rf"(sample|case|run|design|sim(ulation)?|trajectory|experiment)({_ID})?|id", re.IGNORECASE)
FILE_HEADER = re.compile(rf"(file|mesh|geometry)({_ID})?|name|key", re.IGNORECASE)
NODE_HEADER = re.compile(rf"(node|point|vertex)({_ID})?|(cell|element){_ID}|nid|vtkOriginal\w+Ids", re.IGNORECASE)
TIME_HEADER = re.compile(r"t|(?i:time|time[ _]?stamp|date([ _]?time)?)")
FRAME_HEADER = re.compile(r"(time[ _]?)?step|frame", re.IGNORECASE)
_COORDINATE = r"(?:coord(?:inate)?s?|location|pos(?:ition)?)"
_COORDINATE_HEADER = re.compile(
    rf"([xyz])[ _.-]*{_COORDINATE}|{_COORDINATE}[ _.-]*([xyz])|points[:_]([012])|(?:coord[.-])?coor([123])",
    re.IGNORECASE,
)

_BASE_UNIT = r"(?:[GMkhcmuµμn]?(?:m|s|g|N|Pa|J|W|V|A|Hz|K|T|L|bar|mol|rad)|deg[CF]?|°[CF]?|%|rpm|psi|in|ft|min|h|dB)"
UNIT = rf"(?:1/)?{_BASE_UNIT}(?:\^?-?\d|[²³])?(?:[/*·. ]{_BASE_UNIT}(?:\^?-?\d|[²³])?){{0,4}}"
_POSITION = r"(?P<position>[-+]?(?:\d+(?:[.,p]\d+|\.)?|\.\d+)(?:[eE][-+]?\d+)?)" rf" ?(?P<units>{UNIT})?"
_MEMBER_PATTERNS = [
    re.compile(_POSITION),
    re.compile(rf"(?P<stem>.+?) ?[@(\[_ ] ?(?P<axis>[^\W\d_]+) ?= ?{_POSITION}[])]?"),
    re.compile(rf"(?P<stem>.*?[^\W\d_](?:\d+(?=[_@:\[(])|\)|])?)(?P<separator>[ _\[(=@:]*){_POSITION}[])]?"),
]


class _Member(NamedTuple):
    position: float
    column: int
    position_units: str
    axis_name: str
    has_hyphen: bool


@dataclass(frozen=True)
class Family:
    """Columns such as u0, u1, … or u@0.5, u@1.5, …, in the order of their numbers."""

    columns: list[int]
    positions: np.ndarray | None
    """None if the numbers only count the columns."""
    position_units: str
    axis_name: str
    error: str


@lru_cache(maxsize=2**16)
def parse_header(header: str) -> tuple[str, str]:
    """Return the name and the units, which may precede a position as in `T (K) @ t=0.1`."""
    quantity, separator, position = header.translate(_FULL_WIDTH_BRACKETS).partition("@")
    name, units = split_header(quantity.strip())
    if units and "=" not in units:
        return name + separator + position, units
    name, units = split_header(header)
    return (header, "") if "=" in units else (name, units)


def is_key_header(header: str, key: str | None) -> bool:
    return header == key or bool(SAMPLE_HEADER.fullmatch(header) or FILE_HEADER.fullmatch(header))


def is_unit_row(cells: Sequence[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    return 2 * sum(bool(re.fullmatch(rf"{UNIT}|\[.*]|\(.*\)|-", cell)) for cell in filled) > len(filled)


def find_coordinate_columns(names: Mapping[int, str]) -> tuple[list[int], bool]:
    """Return the columns of x, y and z, and whether their names say that they are coordinates."""
    stated: dict[int, int] = {}
    for column, name in names.items():
        if match := _COORDINATE_HEADER.fullmatch(name):
            letter = (match[1] or match[2] or "").lower()
            stated.setdefault("xyz".index(letter) if letter else int(match[3] or int(match[4]) - 1), column)
    if stated:
        return [stated[axis] for axis in sorted(stated)], True
    columns = {name: column for column, name in names.items()}
    return max(([columns[name] for name in axes if name in columns] for axes in ("xyz", "XYZ")), key=len), False


def _build_family(members: list[_Member], headers: Mapping[int, str]) -> Family:
    # In u-1, u-2, … the hyphen is a separator. In u-1, u0, u1 it is a sign.
    if all(member.has_hyphen for member in members) and members[0].position > members[-1].position:
        members = [member._replace(position=-member.position) for member in members]
    members = sorted(members)
    positions, error = np.array([member.position for member in members]), ""
    for first, second in pairwise(members):
        pair = f"the columns {headers[first.column]!r} and {headers[second.column]!r}"
        if first.position == second.position:
            error = f"{pair} have the same position"
        elif (first.position_units, first.axis_name) != (second.position_units, second.axis_name):
            error = f"{pair} give their positions in different units or along different axes"
    first = members[0]
    is_counting = positions[0] in (0, 1) and (np.diff(positions) == 1).all()
    is_vector = len(members) <= MAX_VECTOR_SIZE and (positions % 1 == 0).all()
    has_positions = first.axis_name or first.position_units or not (is_counting or is_vector)
    columns = [member.column for member in members]
    return Family(columns, positions if has_positions else None, first.position_units, first.axis_name, error)


def find_families(headers: Mapping[int, str]) -> dict[str, Family]:
    """Group the columns whose headers differ only in a number."""
    members = defaultdict(list)
    # Headers that must be identifiers spell −0.5 as m0p5.
    has_spelled_signs = any(re.search(r"_m?\d+p\d", header) for header in headers.values())
    for column, header in headers.items():
        name = parse_header(header)[0].replace("−", "-")
        name = re.sub(r"_(m|neg)(?=\d)", "_-", name) if has_spelled_signs else name
        if match := next(filter(None, (pattern.fullmatch(name) for pattern in _MEMBER_PATTERNS)), None):
            parts = match.groupdict("")
            position = float(re.sub("[,p]", ".", parts["position"]))
            has_hyphen = parts.get("separator") == "" and parts["position"].startswith("-")
            member = _Member(position, column, parts["units"], parts.get("axis", ""), has_hyphen)
            members[parts.get("stem", NUMERIC_FAMILY_NAME)].append(member)
    return {stem: _build_family(group, headers) for stem, group in members.items() if len(group) > 1}
