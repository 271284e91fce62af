"""Turn the arguments of `module` and `export` into a dataset of one sample, whose points a module is bound to."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.data.variable import Variable
from flowop.io.arguments import read_pairs, read_trajectories
from flowop.messages import format_option
from flowop.spaces import Grid, Points
from flowop.surrogate.state import ModelState

MAX_POINTS = 2**26


def _get_point_shape(name: str, points: Any, training_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the point axes of the arrays on `points`, which must be one cloud or one grid."""
    if isinstance(points, tuple):
        return tuple(math.prod(np.shape(nodes)) for nodes in points)
    if isinstance(points, Points):
        cloud_count, shape = points.cloud_count, points.shape
    elif isinstance(points, list) and points and hasattr(points[0], "shape") and points[0].shape:
        cloud_count, shape = len(points), points[0].shape[:1]
    else:
        shape = tuple(np.shape(points))
        shape = shape[:-1] if len(shape) > 1 and shape[-1] <= 3 else shape
        has_sample_axis = len(shape) > 1 and len(shape) != len(training_shape)
        cloud_count, shape = (shape[0], shape[1:]) if has_sample_axis else (1, shape)
    if cloud_count > 1:
        raise ValueError(f"{name}: a module has fixed points, so expected one cloud, got {cloud_count}")
    return tuple(shape)


def _get_resized_shape(state: ModelState, resolution: int | Sequence[int]) -> tuple[int, ...]:
    grid, sizes = state.architecture.source, np.atleast_1d(resolution)
    option = format_option("resolution", resolution)
    if not isinstance(grid, Grid) or not any(state.normalizers[role].has_fields for role in state.input_roles):
        raise ValueError(f"{option}: the model's inputs lie on no grid, so give input_points or output_points")
    if sizes.dtype.kind not in "iu" or sizes.shape not in ((1,), (grid.dim,)) or sizes.min() < 1:
        raise ValueError(f"{option}: expected one positive integer, or one for each of {grid.dim} axes")
    shape = tuple(np.broadcast_to(sizes, grid.dim).tolist())
    if math.prod(shape) > MAX_POINTS:
        raise ValueError(f"{option}: {math.prod(shape):,} points are more than the limit of {MAX_POINTS:,}")
    return shape


def _create_placeholder(variable: Variable, shape: tuple[int, ...], frame_count: int | None) -> np.ndarray:
    """Return one sample of zeros in the user's layout, on points of this shape."""
    if variable.categories:
        return np.array(variable.categories[:1])
    layout = variable.layout if frame_count else variable.layout.without_time()
    if variable.embedded_shape:
        shape = variable.embedded_shape
    else:
        layout = layout.with_dim(len(shape))
    axis_sizes = dict(zip("xyz", shape, strict=False), t=frame_count or 1, c=layout.channels)
    return np.zeros([axis_sizes.get(letter, 1) for letter in layout.axes], layout.dtype)


def read_geometry(
    state: ModelState,
    resolution: int | Sequence[int] | None,
    input_points: Any,
    output_points: Any,
    dataset: FunctionDataset | None,
) -> FunctionDataset:
    """Return a conformed dataset of one sample, on the points that these arguments of `module` select."""
    schema, stepping = state.schema, state.time_stepping
    if not schema.get_variables(*state.input_roles):
        raise ValueError("the model's only input is its geometry, which a module would fix: use predict")
    if dataset is not None:
        if not (resolution is None and input_points is None and output_points is None):
            raise ValueError("give dataset, or else resolution, input_points or output_points, not both")
        dataset = read_trajectories(dataset, schema=schema) if stepping else read_pairs(dataset, schema=schema)
        return dataset.select(0).drop_padding()
    if resolution is not None and input_points is not None:
        raise ValueError("give resolution or input_points, not both")
    if stepping and output_points is not None:
        raise ValueError("output_points: a state keeps its points, so give only input_points")

    source, training_shape = state.architecture.source, schema.input_geometry.shape
    shape = training_shape if resolution is None else _get_resized_shape(state, resolution)
    if output_points is not None:
        output_shape = _get_point_shape("output_points", output_points, schema.output_geometry.shape)
        shape = output_shape if source.is_per_sample and source is state.architecture.target else shape
    if input_points is not None:
        shape = _get_point_shape("input_points", input_points, training_shape)

    def create_placeholders(role: Any, frame_count: int | None = None) -> dict[str, np.ndarray] | None:
        variables = schema.get_variables(role)
        return {v.name: _create_placeholder(v, shape, frame_count) for v in variables} or None

    # A mask for each sample is an argument of the module, so the placeholders need none.
    schema = replace(schema, requires_mask=False)
    if not stepping:
        inputs = create_placeholders("input")
        return read_pairs(inputs, input_points=input_points, output_points=output_points, schema=schema)
    return read_trajectories(
        create_placeholders("trajectory", stepping.history if stepping.history > 1 else None),
        forcing=create_placeholders("forcing", 2),
        parameters=create_placeholders("parameters"),
        points=input_points,
        schema=schema,
        history=stepping.history,
    )
