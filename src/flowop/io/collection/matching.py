"""Bring the arrays of several files into the first file's order of dimensions, labels and positions, and its units."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from flowop.data.alignment import match_dimensions, match_labels, match_positions
from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.units import split_header
from flowop.io.collection.members import Member, reject_array, rename_arrays
from flowop.io.formats.tables.names import NODE_HEADER

PositionOrders = dict[str, np.ndarray | None]
EXTENT_TOLERANCE = 1e-6
"""The rounding error of a unit conversion or of single precision, as a fraction of the values' extent."""


def are_close(values: np.ndarray, reference: np.ndarray) -> bool:
    """Return whether two arrays of one shape are equal apart from rounding errors."""
    if np.array_equal(values, reference):
        return True
    kinds = {values.dtype.kind, reference.dtype.kind}
    if not kinds <= set("iufc") or kinds <= set("iu"):
        return False
    finite = np.nan_to_num(np.atleast_1d(reference.real).astype(float), posinf=0, neginf=0)
    tolerance = EXTENT_TOLERANCE * np.ptp(finite, axis=0).max()
    return np.allclose(values, reference, rtol=1e-14, atol=tolerance, equal_nan=True)


def _match_entries(array: LabelledArray, reference: LabelledArray) -> LabelledArray:
    """Order components and columns by their labels."""
    for axis, (dimension, expected) in enumerate(zip(array.dimensions, reference.dimensions, strict=False)):
        is_unlabelled = not dimension.labels or not expected.labels
        if dimension.kind == "sample" or is_unlabelled or dimension.labels == expected.labels:
            continue
        labels, expected_labels = (
            [split_header(label)[0] for label in entry.labels] for entry in (dimension, expected)
        )
        order = match_labels(labels, expected_labels)
        if order is not None:
            array = array.select(axis, order)
        elif not dimension.coordinate:
            difference = sorted(set(labels) ^ set(expected_labels))
            raise ValueError(f"the columns or components differ by {', '.join(difference[:3])}")
    return array


def _convert_components(name: str, array: LabelledArray, reference: LabelledArray) -> LabelledArray:
    """Convert table columns whose units differ from each other."""
    source, target = (entry.component_units or (entry.units,) * entry.shape[-1] for entry in (array, reference))
    if source == target or len(source) != len(target):
        return array
    columns = [replace(array.select(array.ndim - 1, slice(i, i + 1)), units=units) for i, units in enumerate(source)]
    converted = [column.convert_units(name, units).load() for column, units in zip(columns, target, strict=True)]
    values = LabelledArray.from_array(np.concatenate(converted, -1)).values
    return replace(array, values=values, units=reference.units, component_units=reference.component_units)


def _match_array(name: str, array: LabelledArray, reference: LabelledArray) -> LabelledArray:
    array = match_dimensions(array, reference.dimension_names)
    for dimension, expected in zip(array.dimensions, reference.dimensions, strict=False):
        kinds = {dimension.kind, expected.kind}
        is_renamed = dimension.name != expected.name and dimension.name and expected.name and kinds != {"sample"}
        if array.ndim == reference.ndim and (is_renamed or len(kinds - {None}) > 1):
            found, first = (", ".join(d.name or str(d.kind) for d in entry.dimensions) for entry in (array, reference))
            raise ValueError(f"the dimensions are ({found}), expected ({first})")
    array = _match_entries(array, reference)
    if array.component_units or reference.component_units:
        return _convert_components(name, array, reference)
    return array.convert_units(name, reference.units)


def _find_position_orders(arrays: LabelledArrays, references: LabelledArrays) -> PositionOrders:
    """For each grid coordinate, return the indices that give the reference's positions, or None if there are none."""
    orders: PositionOrders = {}
    for array in arrays.values():
        for dimension in array.dimensions:
            name = dimension.coordinate
            if dimension.kind != "grid" or name in orders or name not in arrays:
                continue
            positions, expected = arrays[name], references[name]
            if positions.is_numeric and expected.is_numeric and positions.ndim == expected.ndim == 1:
                orders[name] = match_positions(positions.load(), expected.load(), dimension.period)
    return orders


def _find_row_order(arrays: LabelledArrays, references: LabelledArrays) -> np.ndarray | None:
    """Return the indices that put a table's points in the reference's order, by node number or else by position."""
    columns = {name: array for name, array in arrays.items() if array.table and array.find_axis("point") == 0}
    nodes = [name for name in columns if NODE_HEADER.fullmatch(name)]
    names = nodes[:1] or max((list(array.coordinates) for array in columns.values()), key=len, default=[])
    if not names or not all(name in columns and arrays[name].shape == references[name].shape for name in names):
        return None
    keys, expected = (np.column_stack([source[name].load() for name in names]) for source in (arrays, references))
    if are_close(keys, expected):
        return None
    order = np.lexsort(keys.T)[np.argsort(np.lexsort(expected.T))]
    return order if are_close(keys[order], expected) else None


def _match_member(member: Member, references: LabelledArrays, reference_labels: dict[str, str]) -> Member:
    arrays = {}
    for name, array in member.arrays.items():
        try:
            is_comparable = not array.error and not references[name].error
            arrays[name] = _match_array(name, array, references[name]) if is_comparable else array
        except ValueError as error:
            cause = str(error).removeprefix(f"{name}: ")
            arrays[name] = reject_array(array, f"{cause}, as in {reference_labels[name]}")
    for coordinate, order in _find_position_orders(arrays, references).items():
        if order is None:
            continue
        for name, array in arrays.items():
            for axis, dimension in enumerate(array.dimensions):
                if dimension.coordinate == coordinate:
                    arrays[name] = arrays[name].select(axis, order)
        arrays[coordinate] = references[coordinate]
    if member.kind == "table" and (row_order := _find_row_order(arrays, references)) is not None:
        for name, array in arrays.items():
            if (point_axis := array.find_axis("point")) is not None:
                arrays[name] = array.select(point_axis, row_order)
    return replace(member, arrays=arrays)


def match_members(members: Sequence[Member]) -> list[Member]:
    """Match each array to its first occurrence. One that cannot be matched gets an error."""
    headers: dict[str, str] = {}
    references: LabelledArrays = {}
    reference_labels: dict[str, str] = {}
    matched = []
    for member in members:
        # The column "T (K)" of one file is the column "T (degC)" of another.
        plain_names = {name: split_header(name)[0] for name, array in member.arrays.items() if array.table}
        new_names = {name: headers.setdefault(plain, name) for name, plain in plain_names.items()}
        new_names = {name: new_name for name, new_name in new_names.items() if new_name not in member.arrays}
        arrays = rename_arrays(member.arrays, new_names) if new_names else member.arrays
        for name, array in arrays.items():
            if name not in references or (array.units and not references[name].units and not references[name].error):
                references[name] = replace(references.get(name, array), units=array.units)
                reference_labels[name] = member.label
        matched.append(_match_member(replace(member, arrays=arrays), references, reference_labels))
    return matched
