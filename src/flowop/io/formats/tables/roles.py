"""Decide from headers and options what a table's rows are: samples, points of one sample, or points of many."""

import re
from dataclasses import dataclass, field

import numpy as np

from flowop.data.indexing import ReadError
from flowop.data.options import ReadOptions
from flowop.io.formats.tables.names import (
    COUNTER_NAMES,
    FRAME_HEADER,
    NODE_HEADER,
    SAMPLE_HEADER,
    TIME_HEADER,
    find_coordinate_columns,
    is_key_header,
)
from flowop.io.formats.tables.table import Table
from flowop.messages import format_option


@dataclass(frozen=True)
class ColumnRoles:
    """The columns that label the rows. With none, each row is a sample."""

    key: int | None = None
    time: int | None = None
    node: int | None = None
    coordinates: list[int] = field(default_factory=list)
    is_stated: bool = True
    """False if the only sign that the rows are points is that the first columns are called x and y."""


def find_counter_column(table: Table) -> int | None:
    """Return the first numeric column, if it only numbers the rows."""
    numeric = table.numeric_columns
    if len(numeric) < 2 or not any(table.headers.values()) or table.headers[numeric[0]].lower() not in COUNTER_NAMES:
        return None
    values = table.get_column(numeric[0])
    is_identifier = (values == values.round()).all() and not _has_repeats(values)
    return numeric[0] if is_identifier or (values[1:] > values[:-1]).all() else None


def _has_repeats(values: np.ndarray) -> bool:
    return values.ndim == 1 and len(np.unique(values, equal_nan=False)) < len(values)


def _match_columns(table: Table, pattern: re.Pattern[str]) -> list[int]:
    return [column for column, name in table.names.items() if pattern.fullmatch(name) and column not in table.errors]


def _find_coordinates(table: Table, options: ReadOptions) -> tuple[list[int], bool]:
    numeric = table.numeric_columns
    names = options.output_points or options.input_points
    if (named := table.find_columns(names)) and set(named) <= set(numeric) and len(named) <= 3:
        return named, True
    if table.coordinate_count:
        return numeric[: table.coordinate_count], True
    columns, is_stated = find_coordinate_columns({column: table.names[column] for column in numeric})
    # One name such as x_position is as likely a design parameter as a coordinate.
    return columns, table.is_export or (is_stated and len(columns) > 1)


def _is_swept(values: np.ndarray, sample_indices: np.ndarray) -> bool:
    """Return whether a column takes the same distinct values in every sample, as a frequency does in a sweep."""
    counts = np.bincount(sample_indices)
    if len(counts) < 2 or counts.min() != counts.max() or counts[0] < 3:
        return False
    values = values[np.lexsort((values, sample_indices))].reshape(len(counts), -1)
    return bool((values == values[0]).all()) and not _has_repeats(values[0])


def _is_time_axis(times: np.ndarray, sample_indices: np.ndarray) -> bool:
    """Return whether the samples have times in common, each once. Run times and dates of measurement do not."""
    unique_times, time_indices = np.unique(times, return_inverse=True)
    is_shared = len(unique_times) < len(times) or not sample_indices.any()
    return is_shared and not _has_repeats(sample_indices * len(unique_times) + time_indices)


def _find_long_roles(table: Table, key: int, options: ReadOptions) -> ColumnRoles | None:
    """Return the roles in a table whose `key` column repeats, or None if its rows are samples all the same."""
    is_explicit = key in table.find_columns([options.key])
    inputs, outputs = table.find_columns(options.input), table.find_columns(options.output + options.trajectory)
    if not is_explicit and key in inputs + outputs + table.find_columns([options.group]):
        return None
    _, first_rows, sample_indices = np.unique(table.get_column(key), return_index=True, return_inverse=True)

    def is_varying(column: int) -> bool:
        values = table.get_column(column)
        return not np.array_equal(values, values[first_rows][sample_indices], equal_nan=values.dtype.kind == "f")

    def find_varying(columns: list[int]) -> list[int]:
        return [column for column in columns if column != key and column not in outputs and is_varying(column)]

    coordinates, is_stated = _find_coordinates(table, options)
    coordinates = find_varying(coordinates)
    times = find_varying(table.find_columns(options.times) or _match_columns(table, TIME_HEADER))
    times = times or find_varying(_match_columns(table, FRAME_HEADER))
    nodes = find_varying(_match_columns(table, NODE_HEADER))
    is_time_certain = coordinates or nodes or options.times or options.trajectory or (is_explicit and outputs)
    doubtful = (
        [] if is_time_certain or not times or _is_time_axis(table.get_column(times[0]), sample_indices) else times[:1]
    )
    times = [] if doubtful else times
    labels = coordinates + times[:1] + nodes[:1]
    if not is_explicit and set(labels) & set(inputs):
        return None
    others = [column for column in table.numeric_columns if column not in (key, find_counter_column(table), *labels)]
    if (
        not is_stated
        and not options.variable_names
        and len(coordinates) == 2
        and not times
        and not find_varying(others)
    ):
        # With nothing else that varies, y is a function of x: of each row's x, unless the samples have parameters.
        coordinates = coordinates[:1]
        if not others and not is_explicit:
            return None
    if labels:
        return ColumnRoles(key, next(iter(times), None), next(iter(nodes), None), coordinates)
    swept = [column for column in others if _is_swept(table.get_column(column), sample_indices)]
    fields = find_varying([column for column in others if column not in swept])
    axes = [column for column in swept if column not in inputs + outputs][:1]
    # Without an output in the table, its rows may be several sets of parameters for each mesh file.
    if is_explicit and (outputs or (axes and fields)):
        return ColumnRoles(key, coordinates=axes)
    axes += [column for column in doubtful if column not in inputs and column not in table.objects]
    if axes and outputs and not options.group:
        name, axis_name = table.headers[key], table.headers[axes[0]]
        raise ReadError(
            f"each {name} has rows at several values of {axis_name}: give {format_option('key', name)} if those "
            f"rows are one sample, or {format_option('group', name)} if each row is a sample"
        )
    return None


def _find_point_roles(table: Table, options: ReadOptions, is_file: bool) -> ColumnRoles | None:
    """Return the roles in a table whose rows are the points of one sample, or None."""
    coordinates, is_stated = _find_coordinates(table, options)
    if not coordinates or set(coordinates) & set(table.find_columns(options.variable_names)):
        return None
    nodes = _match_columns(table, NODE_HEADER)
    node = nodes[0] if nodes else find_counter_column(table)
    times = table.find_columns(options.times) or _match_columns(table, TIME_HEADER)
    if not table.find_columns(options.input_points + options.output_points):
        keys = [
            c for c, header in table.headers.items() if is_key_header(header, options.key) and header.lower() != "id"
        ]
        if options.each == "batch" or table.find_columns([options.key, options.group]):
            return None
        if any(column not in table.errors and not _has_repeats(table.get_column(column)) for column in keys):
            return None
    if not is_stated and not nodes:
        columns = [column for column in table.numeric_columns if column not in (node, *times)]
        is_leading = sorted(coordinates) == columns[: len(coordinates)]
        is_cloud = len(coordinates) > 1 and len(columns) > 2 and is_leading
        if not is_file or not (is_cloud or (options.each == "sample" and len(columns) > 1)):
            return None
    time_counts = [len(np.unique(table.get_column(column))) for column in times[:1]]
    time = times[0] if time_counts and 1 < time_counts[0] <= len(table.values) // 2 else None
    is_pivoted = time is not None and np.ptp(np.unique(table.get_column(time), return_counts=True)[1]) == 0
    return ColumnRoles(None, time if is_pivoted else None, node, coordinates, is_stated or bool(nodes))


def find_column_roles(table: Table, options: ReadOptions, is_file: bool) -> ColumnRoles:
    if not any(table.headers.values()):
        return ColumnRoles()
    keys = table.find_columns([options.key]) or _match_columns(table, SAMPLE_HEADER)
    # `id` may number the nodes within each case, so any other name takes precedence.
    for key in sorted(keys, key=lambda column: table.headers[column].lower() == "id")[:1]:
        if key not in table.errors and _has_repeats(table.get_column(key)):
            return _find_long_roles(table, key, options) or ColumnRoles()
    return _find_point_roles(table, options, is_file) or ColumnRoles()
