"""Pivot a long table, which has a row for each sample, time and point."""

import math
from dataclasses import dataclass, replace

import numpy as np

from flowop.data.indexing import ReadError, check_load_size
from flowop.data.labelled import Dimension, LabelledArray, LabelledArrays
from flowop.data.lazy import LazyArray
from flowop.data.point_rows import PointRows, enumerate_labels
from flowop.io.formats.tables.names import find_coordinate_columns
from flowop.io.formats.tables.roles import ColumnRoles
from flowop.io.formats.tables.table import Table

SAMPLE_AXIS, TIME_AXIS, POINT_AXIS = range(3)


@dataclass(frozen=True, eq=False)
class _RowIndex:
    """The table row at each (sample, time, point), or −1 for padding."""

    rows: np.ndarray

    def take(self, values: np.ndarray, axes: list[int]) -> np.ndarray:
        """Return the values along `axes`, at the first entry of the others."""
        rows = self.rows[tuple(slice(None) if axis in axes else 0 for axis in range(3))]
        result = values[rows]
        result[rows < 0] = "" if values.dtype.kind == "U" else np.nan
        return result

    def is_varying(self, values: np.ndarray, axis: int) -> bool:
        first_rows = np.broadcast_to(self.rows.take([0], axis), self.rows.shape)
        is_valid = (self.rows >= 0) & (first_rows >= 0)
        first, every = values[first_rows[is_valid]], values[self.rows[is_valid]]
        return not np.array_equal(first, every, equal_nan=values.dtype.kind != "U")

    def count_entries(self, axis: int) -> tuple[int, ...]:
        """Return each sample's length along `axis`, or nothing if they are all equal."""
        lengths = (self.rows >= 0).any(TIME_AXIS + POINT_AXIS - axis).sum(1)
        return tuple(lengths.tolist()) if np.ptp(lengths) else ()


def _get_labels(table: Table, column: int) -> np.ndarray:
    values = table.get_column(column)
    if (is_missing := values == "" if values.dtype.kind == "U" else ~np.isfinite(values)).any():
        raise ReadError(
            f"column {table.headers[column]!r} has no finite value in row {is_missing.argmax()} of a long table"
        )
    return values


def _get_times(table: Table, column: int) -> tuple[np.ndarray, str]:
    values = _get_labels(table, column)
    if values.dtype.kind != "U":
        return values, table.get_units(column)
    import pandas as pd

    dates = pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        example = str(values[dates.isna().argmax()])
        raise ReadError(f"column {table.headers[column]!r} holds {example!r}, expected numbers or dates as 2024-01-31")
    return (dates - dates.min()).total_seconds().to_numpy(), f"seconds since {dates.min().tz_localize(None)}"


def _index_rows(samples: np.ndarray, times: np.ndarray, sort_keys: list[np.ndarray], labels: np.ndarray) -> _RowIndex:
    """Order each sample's rows by time, and the rows of each frame by `sort_keys`."""
    order = np.lexsort((*sort_keys[::-1], times, samples))
    samples, times = samples[order], times[order]
    frames = PointRows.from_labels(np.cumsum(np.r_[True, (np.diff(samples) != 0) | (np.diff(times) != 0)]))
    frame_indices = PointRows.from_labels(samples[frames.first_rows]).point_indices[frames.sample_indices]
    shape = (len(labels), int(frame_indices.max()) + 1, int(frames.point_indices.max()) + 1)
    check_load_size(math.prod(shape), 8 * math.prod(shape))
    rows = np.full(shape, -1)
    rows[samples, frame_indices, frames.point_indices] = order
    counts = (rows >= 0).sum(POINT_AXIS)
    for sample, frame in np.argwhere((counts > 0) & (counts != counts[:, :1]))[:1]:
        raise ReadError(
            f"sample {labels[sample]} has {counts[sample, 0]} rows at its first time and {counts[sample, frame]} "
            f"in frame {frame}, expected the same points at every time"
        )
    return _RowIndex(rows)


def _find_grid_axes(points: np.ndarray) -> list[np.ndarray]:
    """Return the axes of the tensor grid that the sorted `points` fill, or nothing."""
    axes = [np.unique(values) for values in points.T]
    is_complete = math.prod(map(len, axes)) == len(points) == len(np.unique(points, axis=0))
    return axes if is_complete else []


def _index_samples(table: Table, key: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's sample and the samples' labels: numbers in increasing order, text as it first appears."""
    keys = np.zeros(len(table.values)) if key is None else _get_labels(table, key)
    if keys.dtype.kind == "U":
        samples = enumerate_labels(keys)
        return samples, keys[np.unique(samples, return_index=True)[1]]
    numbers, samples = np.unique(keys, return_inverse=True)
    return samples, np.array([f"{number:.15g}" for number in numbers])


def pivot_arrays(table: Table, arrays: LabelledArrays, roles: ColumnRoles) -> LabelledArrays:
    """Rearrange `arrays`, whose first axis is the table's rows, as (sample[, time], points…)."""
    samples, labels = _index_samples(table, roles.key)
    times, time_units = (np.zeros(len(samples)), "") if roles.time is None else _get_times(table, roles.time)
    coordinates = [_get_labels(table, column) for column in roles.coordinates]
    nodes = [] if roles.node is None else [table.get_column(roles.node)]
    index = _index_rows(samples, times, coordinates + nodes, labels)
    is_ragged = bool(index.count_entries(POINT_AXIS))
    is_shared = not is_ragged and not any(index.is_varying(values, SAMPLE_AXIS) for values in coordinates)
    if not is_shared and (nodes or (roles.time is None and len(coordinates) > 1)):
        # Node numbers, or else the file's order, may say which points of different meshes correspond.
        index = _index_rows(samples, times, nodes, labels)
    if is_ragged and index.count_entries(TIME_AXIS):
        raise ReadError("its samples differ in both their number of times and their number of points, expected one")
    if any(index.is_varying(values, TIME_AXIS) for values in coordinates):
        raise ReadError("its coordinates change with time, expected the same points at every time of a sample")
    if roles.time is not None and not coordinates + nodes and index.rows.shape[POINT_AXIS] > 1:
        raise ReadError(f"a sample has several rows at one {table.headers[roles.time]!r}, and no column of coordinates")

    coordinate_names = tuple(map(table.get_array_name, roles.coordinates))
    time_name = "" if roles.time is None else table.get_array_name(roles.time)
    grid_axes = []
    if coordinates and is_shared:
        grid_axes = _find_grid_axes(np.stack([index.take(values, [POINT_AXIS]) for values in coordinates], -1))
    grid_dimensions = [Dimension("grid", name, name) for name in coordinate_names if grid_axes]
    dimensions = {
        SAMPLE_AXIS: [Dimension("sample", labels=tuple(labels.tolist()))],
        TIME_AXIS: [Dimension("time", time_name, time_name)],
        POINT_AXIS: grid_dimensions or [Dimension("point", "point") if coordinates else Dimension()],
    }

    def rearrange(array: LabelledArray, values: np.ndarray, axes: list[int]) -> LabelledArray:
        is_scalar = axes == [SAMPLE_AXIS]
        axes = [axis for axis in axes if axis != SAMPLE_AXIS or roles.key is not None]
        values = values[:, 0] if values.shape[1:] == (1,) and not is_scalar else values
        trailing = array.dimensions[1 : values.ndim]
        values = index.take(values, axes)
        if grid_axes and POINT_AXIS in axes:
            values = values.reshape(*values.shape[: len(axes) - 1], *map(len, grid_axes), *values.shape[len(axes) :])
        return replace(
            array,
            values=LazyArray.from_array(values),
            dimensions=(*(dimension for axis in axes for dimension in dimensions[axis]), *trailing),
            coordinates=coordinate_names if POINT_AXIS in axes and not grid_axes else (),
            lengths=max((index.count_entries(axis) for axis in axes if axis != SAMPLE_AXIS), default=()),
            column_index=array.column_index if is_scalar else None,
        )

    pivoted = {}
    for name, array in arrays.items():
        if array.error:
            pivoted[name] = array
        elif name == time_name:
            has_sample_axis = index.count_entries(TIME_AXIS) or index.is_varying(times, SAMPLE_AXIS)
            axes = [SAMPLE_AXIS, TIME_AXIS] if has_sample_axis else [TIME_AXIS]
            pivoted[name] = replace(rearrange(array, times, axes), units=time_units)
        elif name in coordinate_names and grid_axes:
            axis = coordinate_names.index(name)
            pivoted[name] = LabelledArray.from_array(grid_axes[axis], grid_dimensions[axis], units=array.units)
        elif name in coordinate_names:
            axes = [POINT_AXIS] if is_shared else [SAMPLE_AXIS, POINT_AXIS]
            pivoted[name] = replace(rearrange(array, array.load(), axes), coordinates=())
        else:
            values = array.load()
            axes = [axis for axis in (TIME_AXIS, POINT_AXIS) if index.is_varying(values, axis)]
            pivoted[name] = rearrange(array, values, [SAMPLE_AXIS, *axes])
    # The z of a planar mesh is no parameter.
    for column in find_coordinate_columns(table.names)[0]:
        if column in table.numeric_columns and not np.ptp(table.get_column(column)):
            pivoted[table.headers[column]] = replace(pivoted[table.headers[column]], hidden=True)
    return pivoted
