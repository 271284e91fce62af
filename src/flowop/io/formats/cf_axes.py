"""What the name of a dimension and the attributes of a coordinate say about an axis."""

import re

import numpy as np

from flowop.data.alignment import FULL_CIRCLE
from flowop.data.labelled import AxisKind
from flowop.io.formats.cf_values import StoredVariable

KIND_NAMES: dict[AxisKind, str] = {
    "sample": "sample|case|run|member|ensemble|ensemble_member|ens|reali[sz]ation|batch|trajectory|trajectorie|"
    "simulation|sim|instance|design|experiment|example|scenario|trial|specimen",
    "time": "time|time_?step|time_counter|ocean_time|valid_time|lead_?time|frame|date|datetime",
    "point": "node|cell|point|station|site|vertex|vertice|element|elem|nele|face|edge|particle|sensor|probe|ncol",
    "component": "channel|component|comp|variable|var|feature|parameter|param|species",
}
"""Each may be plural, and have a prefix such as n_ or a suffix such as _id."""
SHORT_NAMES: dict[str, AxisKind] = {"n": "sample", "t": "time", "nt": "time"}
DIRECTION_NAMES = {
    "longitude": r"(nav_|[cgnx]_?)?(lon|longitude)(_\w+|cell)?|x?long",
    "latitude": r"(nav_|[cgnx]_?)?(lat|latitude)(_\w+|cell)?|xlat",
    "x": r"n?x|x[_-]?(c|coord|coordinate|pos|position)|(coord|pos)_?x|rlon|easting|west_east(_stag)?",
    "y": r"n?y|y[_-]?(c|coord|coordinate|pos|position)|(coord|pos)_?y|rlat|northing|south_north(_stag)?",
    "z": r"n?z|z[_-]?(c|coord|coordinate|pos|position)|(coord|pos)_?z|p?lev|levels?|depth|height|altitude|"
    r"pressure_level|bottom_top(_stag)?",
}
STANDARD_NAMES = {
    "longitude": "longitude",
    "grid_longitude": "longitude",
    "latitude": "latitude",
    "grid_latitude": "latitude",
    "projection_x_coordinate": "x",
    "projection_y_coordinate": "y",
    "altitude": "z",
    "height": "z",
    "depth": "z",
    "model_level_number": "z",
}
DIRECTION_ORDER = {"longitude": 0, "x": 0, "latitude": 1, "y": 1, "z": 2}
TIME_UNITS = r"\w+ since .+"
DURATION_UNITS = r"s|ms|(milli|micro|nano)?seconds?|minutes?|hours?|days?"


def get_base_name(name: str) -> str:
    return name.rpartition("/")[2]


def find_direction(name: str, variable: StoredVariable | None) -> str:
    """Return the key of `DIRECTION_ORDER` along which a coordinate measures, or an empty string."""
    if variable is not None:
        if match := re.fullmatch(r"degrees?_?(e|east|n|north)", variable.get_text("units").lower()):
            return "longitude" if match[1][0] == "e" else "latitude"
        if direction := STANDARD_NAMES.get(variable.get_text("standard_name")):
            return direction
    base_name = get_base_name(name).lower()
    direction = next((key for key, pattern in DIRECTION_NAMES.items() if re.fullmatch(pattern, base_name)), "")
    if variable is None or direction in ("longitude", "latitude"):
        return direction
    if (axis := variable.get_text("axis").lower()) in ("x", "y", "z"):
        return axis
    return "z" if variable.get_text("positive").lower() in ("up", "down") else direction


def is_time(variable: StoredVariable) -> bool:
    has_time_name = variable.get_text("standard_name") in ("time", "forecast_period")
    has_time_axis = variable.get_text("axis").upper() == "T"
    return has_time_name or has_time_axis or bool(re.fullmatch(TIME_UNITS, variable.get_text("units")))


def find_kind_by_name(name: str) -> AxisKind | None:
    base_name = get_base_name(name).lower()
    for kind, pattern in KIND_NAMES.items():
        if re.fullmatch(rf"(n_?|num_?)?({pattern})(e?s)?(_?(id|index|idx|number|name|dim))?", base_name):
            return kind
    return SHORT_NAMES.get(base_name)


def find_kind(name: str, coordinate: StoredVariable | None) -> AxisKind | None:
    """Return the kind of the dimension `name`. A sample or a point may have a time or a position of its own."""
    kind = find_kind_by_name(name)
    if kind in ("sample", "point", "component"):
        return kind
    if coordinate is not None and coordinate.get_text("standard_name") == "realization":
        return "sample"
    if coordinate is not None and is_time(coordinate):
        return "time"
    if find_direction(name, coordinate):
        return "grid"
    has_duration_units = coordinate is not None and re.fullmatch(DURATION_UNITS, coordinate.get_text("units"))
    return "time" if has_duration_units else kind


def is_counter(variable: StoredVariable, values: np.ndarray) -> bool:
    """Whether a coordinate only numbers its entries, from 0 or 1."""
    if values.dtype.kind not in "iu" or variable.get_text("units") not in ("", "1"):
        return False
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def spans_circle(longitudes: np.ndarray) -> bool:
    """Whether monotonic longitudes close the circle with one more step, or end where they began."""
    if len(longitudes) < 3:
        return False
    gap = FULL_CIRCLE - abs(float(longitudes[-1] - longitudes[0]))
    step = np.abs(np.diff(longitudes)).max()
    return bool(-0.01 * step <= gap <= 1.01 * step)
