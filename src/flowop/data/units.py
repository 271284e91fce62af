"""Units of measurement: parsing them from column headers, and converting values between them."""

import math
import re
from functools import cache
from typing import Any

import numpy as np

_HEADER = re.compile(r"(.*\S)\s*(?:\(([^()]*(?:\([^()]*\)[^()]*)*)\)|\[([^\[\]]*)\])")
_CF_SPELLINGS = {"Kelvin": "K", "degK": "K", "mb": "mbar", "-": "1", "PSU": "1", "psu": "1"}


def split_header(header: str) -> tuple[str, str]:
    """Return the name and the units in a column header.

    >>> split_header("T (K)"), split_header("speed [m/s]"), split_header("u[3]")
    (('T', 'K'), ('speed', 'm/s'), ('u[3]', ''))
    """
    match = _HEADER.fullmatch(header.strip())
    units = match and (match[2] or match[3] or "").strip()
    return (
        (match[1], units)
        if match and units and not re.fullmatch(r"[-+]?[\d.,\s]+(e[-+]?\d+)?", units)
        else (header, "")
    )


@cache
def _load_registry() -> Any:
    import pint

    return pint.UnitRegistry()


def _parse_units(text: str) -> Any:
    """CF writes `kg m-2` for kg·m⁻², and names the direction of geographic degrees."""
    text = re.sub(r"(?i)^deg(rees?)?_?(north|east|[ne])$", "degree", text)
    text = re.sub(r"(?i)^(deg(rees?)?[_ ]?c|(deg(rees?)?[_ ]?)?celsius)$", "degC", text)
    text = re.sub(r"(?<=[A-Za-z\d])\.(?=[A-Za-z])", " ", _CF_SPELLINGS.get(text, text))
    text = re.sub(r"(?<=[A-Za-z])(-?\d+)", r"**\1", text)
    # pint evaluates arithmetic, and a tower of powers would not finish.
    if len(text) > 100 or re.search(r"\d{4}|[\d)]\s*(\*\*|\^)[\s(+-]*\d+[\s)]*(\*\*|\^)", text):
        raise ValueError(text)
    return _load_registry().Unit(text)


def _get_angle_power(units: Any) -> float:
    return dict(_load_registry().Quantity(1.0, units).to_root_units().unit_items()).get("radian", 0)


def find_conversion(name: str, source_units: str, target_units: str) -> tuple[float, float]:
    """Return the factor and the offset that take values of array `name` from `source_units` to `target_units`.

    Missing units match any. The epoch of a CF time is ignored, because models depend on elapsed time only.

    >>> find_conversion("t", "days since 2020-01-01", "hours since 1970-01-01")
    (24.0, 0.0)
    """
    source, target = (units.partition(" since ")[0].strip() for units in (source_units, target_units))
    if source == target or not source or not target:
        return 1.0, 0.0
    try:
        parsed = _parse_units(source), _parse_units(target)
        quantity = _load_registry().Quantity(np.array([0, 1e6, 2e6]), parsed[0])
        # pint takes a radian for 1, and would convert Hz to rad/s without the 2π.
        if _get_angle_power(parsed[0]) != _get_angle_power(parsed[1]):
            raise ValueError(source)
        with np.errstate(all="ignore"):
            offset, middle, end = quantity.to(parsed[1]).magnitude
    # pint raises many unrelated types for text that it cannot parse.
    except Exception:
        offset = middle = end = math.nan
    # Logarithmic units, such as decibels, have no factor.
    if not (math.isfinite(end) and math.isclose(end - middle, middle - offset)):
        raise ValueError(f"{name}: the units {source!r} cannot be converted to the expected {target!r}")
    return float(middle - offset) / 1e6, float(offset)
