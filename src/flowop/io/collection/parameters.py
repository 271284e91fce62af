"""Parameters that the names of files and directories state, such as `Re100/wing_aoa=-2.5.vtu`."""

import re
from collections.abc import Sequence

import numpy as np

from flowop.data.labelled import Dimension, LabelledArray, LabelledArrays
from flowop.data.units import find_conversion
from flowop.io.collection.members import Case, Request
from flowop.io.collection.names import (
    Number,
    find_number_suffix,
    find_signed_words,
    is_identifier_name,
    normalize_signs,
    parse_parameters,
)
from flowop.io.formats.tables.names import UNIT
from flowop.messages import emit_warning

# A known unit, also after a separator unless it may be a word, or else letters that do not name the next number.
_UNITS = re.compile(rf"(?:[_ ](?=[^\W\d_]{{2}})(?!in|min))?({UNIT})(?![^\W_]|=)|([^\W\d_]++)(?![_\- =]?[-+]?\d|=)")


def tabulate_parameters(labels: Sequence[str]) -> dict[str, list[Number | str | None]]:
    """Return each parameter's value for each label, or None where a label lacks it."""
    signed_words = find_signed_words(labels)
    parsed = {label: parse_parameters(label, signed_words) for label in dict.fromkeys(labels)}
    names = dict.fromkeys(name for parameters in parsed.values() for name in parameters)
    return {name: [parsed[label].get(name) for label in labels] for name in names}


def convert_name_units(name: str, numbers: Sequence[Number], labels: Sequence[str]) -> tuple[np.ndarray, str]:
    """Return the values of a parameter in the units that follow it in the first label, and those units."""
    matches = [_UNITS.match(find_number_suffix(label, name)) for label in labels]
    suffixes = [match[1] or match[2] if match else "" for match in matches]
    units, values = next(filter(None, suffixes), ""), []
    for number, suffix, label in zip(numbers, suffixes, labels, strict=True):
        if units and number and not suffix:
            raise ValueError(f"{name}: it has no units in {label.rpartition('/')[2]}, but {units!r} in other names")
        factor, offset = find_conversion(name, suffix, units)
        values.append(number * factor + offset)
    return np.array(values), units


def is_counter(values: np.ndarray) -> bool:
    """Return whether the values number the files, as 1, 2, 5 do and 100, 200, 500 do not."""
    if values.dtype.kind not in "iuf":
        return values.dtype.kind == "O"  # Integers of more than 64 bits are time stamps or hashes.
    if not ((values % 1 == 0) & (values >= 0) & (values < 2**53)).all():
        return False
    return bool(np.gcd.reduce((values - values.min()).astype(int)) <= 1)


def _describe_ambiguity(name: str, labels: Sequence[str], values: np.ndarray) -> str:
    """In `aoa-4` the hyphen may be a minus sign, and in `v_0_25` the underscore may be a decimal mark."""
    stem = next((part for part in labels[0].split("/") if re.search(rf"{name}-\d", part)), "")
    has_separating_hyphens = re.search(r"-[^\W\d]", stem)
    if stem and not has_separating_hyphens and values.min() >= 0:
        return (
            f"the hyphen in {stem} may be a minus sign: write {name}={values[0]:g} or {name}=-{values[0]:g} in the name"
        )
    for label in labels if (values % 1 == 0).all() else ():
        if match := re.search(rf"(?<![^\W\d_]){name}[_\- ]?(-?\d+)[_,](\d+)", label):
            integer, decimal = f"{name}={match[1]}", f"{name}={match[1]}.{match[2]}"
            return f"{match[0]} may hold a decimal mark: write {integer} or {decimal} in the name"
    return ""


def _read_numbers(
    name: str, numbers: list[Number], labels: Sequence[str], is_requested: bool
) -> tuple[np.ndarray, str]:
    """Return the values and their units. An ambiguous spelling is an error in one name, and a warning in several."""
    values, units = convert_name_units(name, numbers, labels)
    if is_requested and (message := _describe_ambiguity(name, labels, values)):
        if len(labels) == 1:
            raise ValueError(message)
        emit_warning(f"{name} is read as {values[0]:g} in the first name, but {message}")
    return values, units


def read_name_parameters(cases: Sequence[Case], request: Request, *, has_sample_axis: bool) -> LabelledArrays:
    """Return the parameters that are requested, written with an equals sign, or varying without being a counter."""
    arrays: LabelledArrays = {}
    labels = normalize_signs([case.member.full_label for case in cases])
    dimensions = [Dimension("sample", labels=tuple(case.name for case in cases))] * has_sample_axis
    for name, entries in tabulate_parameters(labels).items():
        is_requested = name in request.names
        if None in entries:
            message = f"it is missing from the name of {cases[entries.index(None)].member.label}"
            arrays |= {name: LabelledArray.from_error(message)} if is_requested else {}
            continue
        values, units = np.array(entries), ""
        is_assigned = f"{name}=" in cases[0].member.label
        is_quantity = len(set(entries)) > 1 and not is_identifier_name(name) and not is_counter(values)
        if not (is_requested or is_assigned or is_quantity):
            continue
        try:
            if values.dtype.kind != "U":
                values, units = _read_numbers(name, values.tolist(), labels, is_requested)
        except ValueError as error:
            arrays[name] = LabelledArray.from_error(str(error).removeprefix(f"{name}: "))
            continue
        arrays[name] = LabelledArray.from_array(values.reshape(-1 if dimensions else ()), *dimensions, units=units)
    return arrays
