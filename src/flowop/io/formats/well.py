"""The Well's HDF5 files, whose attributes say which axes each field lacks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from flowop.data.labelled import Dimension, LabelledArray, LabelledArrays

TENSOR_ORDERS = {"t0_fields": 0, "t1_fields": 1, "t2_fields": 2}
SAMPLE = Dimension("sample")
TIME = Dimension("time", "time", "dimensions/time")

Attributes = Mapping[str, Mapping[str, Any]]
"""The attributes of each group and dataset."""


def is_well_file(attributes: Attributes) -> bool:
    has_dimensions = "spatial_dims" in attributes.get("dimensions", {}) and "dimensions/time" in attributes
    return has_dimensions and any(group in attributes for group in TENSOR_ORDERS)


def _label_grid(attributes: Attributes) -> list[Dimension]:
    periodic_names = {
        str(name)
        for group, condition in attributes.items()
        if group.startswith("boundary_conditions/") and str(condition.get("bc_type")).lower() == "periodic"
        for name in np.ravel(condition.get("associated_dims", []))
    }
    names = map(str, np.ravel(attributes["dimensions"]["spatial_dims"]))
    return [Dimension("grid", name, f"dimensions/{name}", periodic=name in periodic_names) for name in names]


def _expand_axes(array: LabelledArray, axes: list[tuple[Dimension, int]], is_stored: list[bool]) -> LabelledArray:
    """Label the leading axes, and repeat the values along those that are omitted or have size 1."""
    for axis, (dimension, size) in enumerate(axes):
        if not is_stored[axis]:
            array = array.insert_axis(axis, dimension, size)
        elif array.shape[axis] == 1 and size > 1:
            array = array.drop_axis(axis).insert_axis(axis, dimension, size)
    component_shape = array.shape[len(axes) :]
    dimensions = tuple(dimension for dimension, _ in axes) + (Dimension("component"),) * bool(component_shape)
    if len(component_shape) < 2:
        return replace(array, dimensions=dimensions)
    values = array.values.flatten_from(len(axes))
    return replace(array, values=values, dimensions=dimensions, component_shape=component_shape)


def label_fields(arrays: LabelledArrays, attributes: Attributes) -> LabelledArrays:
    """Return each field as (sample[, time], *grid[, component]) and each scalar as (sample[, time][, component])."""
    grid = [(dimension, arrays[dimension.coordinate].shape[-1]) for dimension in _label_grid(attributes)]
    time = (TIME, arrays[TIME.coordinate].shape[-1])
    names = [name for name in arrays if name.partition("/")[0] in (*TENSOR_ORDERS, "scalars")]
    result = {name: arrays[name] for name in names if arrays[name].error}
    names = [name for name in names if name in attributes and name not in result]
    per_sample = [name for name in names if attributes[name].get("sample_varying") and arrays[name].ndim]
    sample_count = max((arrays[name].shape[0] for name in per_sample), default=1)
    for name in names:
        axes = [(SAMPLE, sample_count)] + [time] * bool(attributes[name].get("time_varying"))
        is_stored = [name in per_sample] + [True] * (len(axes) - 1)
        if (order := TENSOR_ORDERS.get(name.partition("/")[0])) is not None:
            has_every_axis = arrays[name].ndim >= sum(is_stored) + len(grid) + order
            is_varying = np.ravel(attributes[name].get("dim_varying", [True] * len(grid)))
            axes += grid
            is_stored += [has_every_axis or bool(flag) for flag in is_varying]
        result[name] = _expand_axes(arrays[name], axes, is_stored)
    for dimension, _ in (time, *grid):
        coordinate = arrays[dimension.coordinate]
        result[dimension.coordinate] = replace(coordinate, dimensions=(SAMPLE,) * (coordinate.ndim - 1) + (dimension,))
    return result
