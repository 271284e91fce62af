"""Place new data in a model's domain, or say why it is not that domain."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowop.data.alignment import FULL_CIRCLE, POSITION_TOLERANCE
from flowop.data.coordinates import Coordinates
from flowop.data.geometry import Geometry, get_bounding_grid
from flowop.data.options import ReadOptions
from flowop.data.placement.creation import MAX_SIZE_RATIO, exceeds_box, is_on_nodes, place_cloud
from flowop.data.placement.grid_inference import parse_periodic
from flowop.data.reading import Side
from flowop.data.schema import DataSchema
from flowop.messages import format_option, format_shape
from flowop.options import Nodes
from flowop.spaces import Axis, Grid, Points

MARGIN = 0.1
"""How far a new geometry may extend beyond the box of the training ones, as a fraction of its sides."""
MIN_AXIS_SIZE = 5


def is_truncated_by_stride(grid: Grid, shape: Sequence[int], steps: Sequence[int]) -> bool:
    """Whether every nth node of a grid of `shape`, with the node convention of `grid`, spans another domain."""
    return any(
        step > 1 and (axis.nodes == "centres" or (size - (axis.nodes == "ends")) % step != 0)
        for axis, size, step in zip(grid.axes, shape, steps, strict=False)
    )


def _suggest_nodes(axis: Axis, size: int) -> Nodes:
    """Refining keeps a whole ratio of cells: 33 to 65 nodes with both ends, but 32 to 64 with cell centers."""
    small, large = sorted((axis.size, size))
    is_contradicted = axis.nodes == "ends" and not axis.periodic and large % small == 0 and (large - 1) % (small - 1)
    return "centres" if is_contradicted else axis.nodes


def _resize(
    trained: Geometry, shape: tuple[int, ...], name: str, option: str, stated_nodes: Sequence[Nodes]
) -> Geometry:
    """Return the geometry of arrays without coordinates: the training one, perhaps at another resolution."""
    space = trained.space
    if not isinstance(space, Grid):
        if space.is_per_sample or (shape and math.prod(shape) != space.shape[0]):
            raise ValueError(f"{format_option(option)}: the model was fitted on points, so it needs those of this data")
        return replace(trained, shape=shape or trained.shape)
    if shape in ((), space.shape):
        return trained
    change = f"{name}: a grid of {format_shape(shape)}, for a model fitted on {format_shape(space.shape)},"
    if not space.uniform:
        raise ValueError(f"{change} needs {format_option(option)}, because that was an uneven grid")
    if trained.truncating_stride:
        stride = format_option("stride", *trained.truncating_stride)
        raise ValueError(
            f"{change} is not the same domain: in training, {stride} dropped the last nodes; "
            "give the same stride, or fit with one that keeps them"
        )
    if min(shape) < min(MIN_AXIS_SIZE, *space.shape):
        raise ValueError(f"{change} has too few points")
    # One node more or less along an axis is a matter of convention, not of shape.
    ratios = [((new - 1) / old, new / (old - 1)) for old, new in zip(space.shape, shape, strict=True)]
    if max(low for low, _ in ratios) > min(high for _, high in ratios):
        raise ValueError(f"{change} changes the aspect ratio, so it may be another domain or another axis order")
    nodes = tuple(_suggest_nodes(*pair) for pair in zip(space.axes, shape, strict=True))
    is_doubtful = trained.assumed_nodes and not stated_nodes and nodes != tuple(axis.nodes for axis in space.axes)
    return replace(trained, space=space.resize(shape), shape=shape, alternative_nodes=nodes if is_doubtful else ())


def _wrap_positions(positions: np.ndarray, axis: Axis, period: float | None) -> np.ndarray:
    """Shift positions, in model coordinates, by whole periods into the axis's interval."""
    period = axis.extent if axis.periodic else period
    tolerance = POSITION_TOLERANCE * axis.extent / max(axis.size, 100)
    low, high = np.nanmin(positions), np.nanmax(positions)
    is_inside = low >= -tolerance and high <= axis.extent + tolerance * (1 if axis.nodes == "ends" else -1)
    if not period or is_inside or high - low > period + tolerance:
        return positions
    start = (axis.extent - period) / 2 - tolerance
    return (positions - start) % period + start


def _check_coverage(name: str, line: np.ndarray, axis: Axis, to_user: np.polynomial.Polynomial) -> None:
    """Raise unless the sorted `line` spans the nodes of `axis`, to within half a cell."""
    nodes, widths = axis.coordinates(), np.diff(line)
    if axis.periodic:
        is_covered = len(line) > 1 and axis.extent - np.ptp(line) <= 1.5 * max(widths.max(), np.diff(nodes).max())
    else:
        tolerance = 0.51 * np.maximum(np.diff(nodes)[[0, -1]], widths[[0, -1]] if len(line) > 1 else 0)
        is_covered = line[0] <= nodes[0] + tolerance[0] and line[-1] >= nodes[-1] - tolerance[1]
    # A gap inside is as much a partial domain as one at an end.
    if not is_covered or widths.max() > 3 * max(np.median(widths), np.diff(nodes).max()):
        found, expected = (" to ".join(f"{x:.6g}" for x in sorted(to_user(ends[[0, -1]]))) for ends in (line, nodes))
        raise ValueError(f"{name}: the positions from {found} do not cover the training domain, {expected}")


def _match_grid(trained: Geometry, coordinates: Coordinates, must_cover: bool) -> Geometry | None:
    """Return the training grid, perhaps resized or in another node order, if those are the coordinates' nodes."""
    grid, transform = get_bounding_grid(trained.space), trained.transform
    orders: list[np.ndarray | None] = []
    is_match = min(coordinates.shape) >= min(MIN_AXIS_SIZE, *grid.shape)
    for index, (axis, line, size) in enumerate(zip(grid.axes, coordinates.lines, coordinates.shape, strict=True)):
        orders.append(None)
        if line is None:
            continue
        to_user = np.polynomial.Polynomial([transform.origin[index], transform.directions[index] * transform.scale])
        line = (line - to_user.coef[0]) / to_user.coef[1]
        order = np.argsort(line)
        line, orders[index] = line[order], order if (np.diff(order) < 0).any() else None
        if is_match and is_on_nodes(line, axis.resize(size)):
            continue
        is_match, widths = False, axis.get_cell_widths()
        if line[0] < -widths[0] or line[-1] > axis.extent + widths[-1]:
            raise ValueError(f"{coordinates.name}: some points lie beyond the extent of the training domain")
        if must_cover:
            _check_coverage(coordinates.name, line, axis, to_user)
    if not is_match:
        return None
    space = grid if coordinates.shape == grid.shape else grid.resize(coordinates.shape)
    return replace(trained, space=space, shape=coordinates.shape, node_order=tuple(orders))


def _wrap_coordinates(trained: Geometry, coordinates: Coordinates) -> Coordinates:
    """Move longitudes, and positions on periodic grid axes, into the training domain."""
    transform, lines, cloud = trained.transform, list(coordinates.lines), coordinates.cloud
    for index, axis in enumerate(trained.space.axes):
        is_longitude = any(
            units[index : index + 1] == ("degrees_east",) for units in (transform.units, coordinates.units)
        )
        period = coordinates.dimensions[index].period if coordinates.dimensions else None
        period = period or FULL_CIRCLE * is_longitude
        positions = lines[index] if cloud is None else cloud[..., index]
        if positions is None or not (period or (axis.periodic and lines)):
            continue
        origin, factor = transform.origin[index], transform.directions[index] * transform.scale
        wrapped = origin + factor * _wrap_positions((positions - origin) / factor, axis, period / transform.scale)
        if cloud is None:
            lines[index] = wrapped
        else:
            cloud = np.where(np.arange(cloud.shape[-1]) == index, wrapped[..., None], cloud)
    return replace(coordinates, lines=tuple(lines), cloud=cloud)


def _locate(trained: Geometry, coordinates: Coordinates, must_cover: bool) -> Geometry:
    space = trained.space
    coordinates = coordinates.drop_zero_coordinates(space.dim)
    if coordinates.dim != space.dim:
        raise ValueError(f"{coordinates.name}: the model's points have {space.dim} coordinates, got {coordinates.dim}")
    coordinates = _wrap_coordinates(trained, coordinates.convert_units(trained.transform.units))
    if isinstance(space, Grid) and coordinates.lines and (geometry := _match_grid(trained, coordinates, must_cover)):
        return geometry
    if isinstance(space, Grid) and must_cover and coordinates.dimensions and min(coordinates.shape) == 1:
        raise ValueError(
            f"{coordinates.name}: a grid of {format_shape(coordinates.shape)} does not cover the training domain"
        )
    geometry = place_cloud(coordinates, trained.transform, get_bounding_grid(space))
    points = geometry.space
    assert isinstance(points, Points)
    if exceeds_box(points, MARGIN):
        raise ValueError(
            f"{coordinates.name}: some points lie beyond the extent of the training domain, "
            f"by more than {MARGIN:.0%} of a side"
        )
    if coordinates.meshes and (size := coordinates.measure_sizes().min()) < trained.transform.scale / MAX_SIZE_RATIO:
        raise ValueError(
            f"{coordinates.name}: a mesh spans {size:.3g}, but the training domain {trained.transform.scale:.3g}: "
            "convert it to the units of training"
        )
    is_comparable = isinstance(space, Points) and not (space.is_per_sample or points.is_per_sample)
    if is_comparable and points.shape == space.shape and points.coordinates().allclose(space.coordinates(), 0, 1e-7):
        return replace(geometry, space=space)
    return geometry


def _check_stated_grid(trained: Geometry, options: ReadOptions) -> None:
    axes = trained.space.axes
    stated: dict[str, Any] = {"nodes": options.nodes, "periodic": parse_periodic(options.periodic, len(axes))}
    # Coordinates override the extent, so it can be compared only without them.
    stated["extent"] = () if trained.transform.units or not isinstance(trained.space, Grid) else options.extent
    remembered: dict[str, list] = {
        "nodes": [axis.nodes for axis in axes],
        "periodic": [axis.periodic for axis in axes],
        "extent": [float(f"{axis.extent * trained.transform.scale:.12g}") for axis in axes],
    }
    for name, value in stated.items():
        values = [] if value is None else np.atleast_1d(np.asarray(value)).tolist()
        values = [float(f"{extent:.12g}") for extent in values] if name == "extent" else values
        if values and axes and values * (len(axes) // len(values)) != remembered[name]:
            raise ValueError(
                f"{format_option(name, *values)}: the model was fitted with {remembered[name]}, so fit it again"
            )


def conform_geometries(
    schema: DataSchema,
    shapes: Mapping[Side, tuple[int, ...]],
    coordinates: Mapping[Side, Coordinates],
    options: ReadOptions,
    needs_output_points: bool = True,
) -> tuple[Geometry, Geometry]:
    """Return the geometries of new inputs and of their outputs.

    Args:
        schema: The model's.
        shapes: The point axes of each side, if it has any fields or coordinates.
        coordinates: Of the sides that have any.
        options: What the user states about the grid, which can only confirm the model's.
        needs_output_points: False if nothing will be predicted.
    """
    trained_input, trained_output = schema.input_geometry, schema.output_geometry
    source, target = coordinates.get("input"), coordinates.get("output")
    fields = [v.name for v in schema.get_variables("input", "trajectory") if v.is_field and not v.embedded_shape]
    is_shared, is_per_sample = trained_input.space == trained_output.space, trained_input.space.is_per_sample
    if is_shared and (fields or (is_per_sample and not trained_input.is_query_only)):
        source = source or (target if is_per_sample else None)
    elif is_shared:
        source = target = target or source
    _check_stated_grid(trained_input, options)

    if trained_input.is_query_only and not needs_output_points:
        input_geometry, source = replace(trained_input, space=trained_input.space.take(0)), None
    elif source:
        input_geometry = replace(
            _locate(trained_input, source, bool(fields)), is_query_only=trained_input.is_query_only
        )
    else:
        option = (
            "points" if schema.has_trajectories else "output_points" if trained_input.is_query_only else "input_points"
        )
        input_geometry = _resize(trained_input, shapes["input"], "".join(fields[:1]), option, options.nodes)
    if not needs_output_points or (is_shared and (not target or (source and target.equals(source)))):
        return input_geometry, replace(input_geometry, is_query_only=False)
    if target:
        return input_geometry, _locate(trained_output, target, False)
    return input_geometry, _resize(trained_output, (), "", "output_points", ())
