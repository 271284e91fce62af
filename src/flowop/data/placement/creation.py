"""Place training data in the box where a model works, whose longest side is 1 in any unit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from flowop.data.alignment import POSITION_TOLERANCE
from flowop.data.coordinates import Coordinates
from flowop.data.geometry import CoordinateTransform, Geometry
from flowop.data.indexing import CHUNK_VALUES
from flowop.data.options import ReadOptions
from flowop.data.placement.grid_inference import infer_grid, parse_periodic
from flowop.data.reading import Side, get_side
from flowop.data.variable import Variable
from flowop.spaces import Axis, Grid, Points

MAX_POOLED_CHANNELS = 8
"""More output numbers than this, with no field among them, are too many to repeat at every point of the input."""
MAX_SIZE_RATIO = 200
"""Meshes whose sizes differ by more than this factor are in different units, as millimetres and metres are."""


def is_on_nodes(line: np.ndarray, axis: Axis) -> bool:
    nodes = axis.coordinates()
    return bool(np.abs(line - nodes).max() <= POSITION_TOLERANCE * np.diff(nodes).min())


def exceeds_box(points: Points, margin: float) -> bool:
    """Whether any point lies outside its box by more than this fraction of a side."""
    extents = np.array([axis.extent for axis in points.axes])
    return bool((np.abs(points.coordinates().numpy() - extents / 2) > (0.5 + margin) * extents).any())


def place_cloud(coordinates: Coordinates, transform: CoordinateTransform, box: Grid) -> Geometry:
    """Return the geometry of these points in the model's coordinates."""
    signs, weights = np.array(transform.directions, np.int8), coordinates.compute_weights()
    points = Points(coordinates.get_points() * signs, weights).normalize(signs * transform.origin, transform.scale, box)
    return Geometry(
        points,
        transform,
        coordinates.shape,
        meshes=coordinates.meshes,
        has_estimated_weights=weights is None,
        point_count=coordinates.point_count,
    )


def _is_round(length: float, scale: float) -> bool:
    """Whether a length is a number that a person would choose, such as 2.5 or 2π."""
    return any(abs(value - float(f"{value:.2g}")) < 1e-5 * scale for value in (length, length / np.pi))


def _place_axis(line: np.ndarray, inferred: Axis, has_stated_nodes: bool) -> tuple[Axis, float]:
    """Return the axis with these increasing nodes, and the coordinate at which it begins."""
    span, size = float(line[-1] - line[0]), len(line)
    spacing, nodes = span / (size - 1), inferred.nodes
    if not is_on_nodes(line - line[0], Axis(size, span)):
        wrap_width = (line[1] - line[0] + line[-1] - line[-2]) / 2 * (inferred.periodic and nodes != "ends")
        positions = tuple((line - line[0]).tolist())
        return replace(inferred, extent=span + float(wrap_width), positions=positions), float(line[0])
    if not has_stated_nodes:
        spans_whole_cells = _is_round(span + spacing, span) and not _is_round(span, span)
        is_centered = abs(line[0] - spacing / 2) < POSITION_TOLERANCE * spacing or (
            spans_whole_cells and _is_round(line[0] - spacing / 2, span) and not _is_round(line[0], span)
        )
        is_half_open = nodes != "ends" if inferred.periodic else spans_whole_cells
        is_centered = is_centered and (is_half_open or not inferred.periodic)
        nodes = "centres" if is_centered else "periodic" if is_half_open else "ends"
    axis = replace(inferred, extent=span + spacing * (nodes != "ends"), nodes=nodes)
    return axis, float(line[0] - axis.coordinates()[0])


def _sample_fields(variables: Sequence[Variable]) -> list[np.ndarray]:
    """Return the fields, or some samples of streamed ones, as (samples, *grid, channels)."""
    arrays = []
    for variable in variables:
        values = variable.values
        if values is None or not variable.is_field or variable.embedded_shape:
            continue
        if not isinstance(values, np.ndarray):
            values = values[:: max(1, min(len(values) // 16, values.size // CHUNK_VALUES))]
        if "t" in variable.layout.axes:
            # Early, middle and late frames all count.
            values = np.concatenate([values[:, frame] for frame in {0, values.shape[1] // 2, values.shape[1] - 1}])
        arrays.append(values)
    return arrays


def _create_grid(
    variables: Sequence[Variable], shape: tuple[int, ...], coordinates: Coordinates | None, options: ReadOptions
) -> Geometry:
    labels = [dimension.periodic for dimension in coordinates.dimensions] if coordinates else []
    grid, has_assumed_nodes = infer_grid(_sample_fields(variables), shape, options, labels)
    axes, origin, directions = list(grid.axes), [0.0] * grid.dim, [1] * grid.dim
    lines = {index: line for index, line in enumerate(coordinates.lines if coordinates else ()) if line is not None}
    for index, line in lines.items():
        directions[index] = 1 if line[-1] > line[0] else -1
        axes[index], start = _place_axis(line * directions[index], axes[index], bool(options.nodes))
        origin[index] = start * directions[index]
    scale = max((axes[index].extent for index in lines or range(grid.dim)), default=1.0)

    def normalize(index: int, axis: Axis) -> Axis:
        if lines and index not in lines and not options.extent:
            return axis
        positions = axis.positions and tuple(position / scale for position in axis.positions)
        return replace(axis, extent=axis.extent / scale, positions=positions)

    transform = CoordinateTransform(tuple(origin), tuple(directions), scale, coordinates.units if coordinates else ())
    space = Grid(tuple(normalize(*item) for item in enumerate(axes)))
    return Geometry(space, transform, shape, assumed_nodes=has_assumed_nodes and not lines)


def _create_clouds(clouds: Sequence[Coordinates], options: ReadOptions) -> list[Geometry]:
    """Return the geometries of these clouds, in the one box that holds them all."""
    dim, units = clouds[0].dim, clouds[0].units
    clouds = [cloud.convert_units(units) for cloud in clouds]
    for cloud in clouds:
        if len(cloud.meshes) > 1 and (sizes := cloud.measure_sizes()).max() > MAX_SIZE_RATIO * sizes.min():
            raise ValueError(
                f"{cloud.name}: the mesh of sample {sizes.argmax()} spans {sizes.max():.3g}, but that of sample "
                f"{sizes.argmin()} only {sizes.min():.3g}: convert the meshes to one unit"
            )
    flat = [cloud.get_points().reshape(-1, dim) for cloud in clouds]
    corners = np.array([bound(points, 0) for points in flat for bound in (np.nanmin, np.nanmax)], float)
    origin, sides = corners.min(0), np.ptp(corners, axis=0)
    if not sides.any():
        raise ValueError(f"{clouds[0].name}: all the points are the same")
    if options.extent:
        sides = np.maximum(sides, [axis.extent for axis in Grid.regular([2] * dim, extent=options.extent).axes])
    # A flat mesh is often stored with a third coordinate that never varies.
    extents = np.where(sides > 1e-9 * sides.max(), sides, sides.max()) / sides.max()
    box = Grid.regular([2] * dim, periodic=parse_periodic(options.periodic, dim) or False, extent=extents.tolist())
    transform = CoordinateTransform(tuple(origin.tolist()), (1,) * dim, float(sides.max()), units)
    return [place_cloud(cloud, transform, box) for cloud in clouds]


def _create_geometry(
    variables: Sequence[Variable], shape: tuple[int, ...], coordinates: Coordinates | None, options: ReadOptions
) -> Geometry:
    if coordinates and not coordinates.lines:
        return _create_clouds([coordinates], options)[0]
    return _create_grid(variables, shape, coordinates, options)


def create_geometries(
    variables: Sequence[Variable],
    shapes: Mapping[Side, tuple[int, ...]],
    coordinates: Mapping[Side, Coordinates],
    options: ReadOptions,
) -> tuple[Geometry, Geometry]:
    """Return the geometries of the inputs and the outputs. A side of vectors lies on the other side's space.

    Args:
        variables: With their canonical values.
        shapes: The point axes of each side.
        coordinates: Of the sides that have any.
        options: What the user states about the grid.
    """
    source, target = coordinates.get("input"), coordinates.get("output")
    inputs, outputs = ([v for v in variables if get_side(v.role) == side] for side in ("input", "output"))
    has_output_fields = any(variable.is_field for variable in outputs)
    if has_output_fields:
        is_shared = source is target and shapes["input"] == shapes["output"]
    else:
        is_few = sum(variable.channel_count for variable in outputs) <= MAX_POOLED_CHANNELS
        is_shared = is_few or bool(source and source.is_per_sample)
    if is_shared or not shapes["input"] or options.trajectory:
        fields = [variable for variable in variables if variable.role not in ("parameters", "forcing")]
        geometry = _create_geometry(fields, shapes["input"] or shapes["output"], source or target, options)
        return replace(geometry, is_query_only=geometry.space.is_per_sample and not source), geometry
    target = target if has_output_fields else None
    if source and target and not (source.lines or target.lines) and source.dim == target.dim:
        input_geometry, output_geometry = _create_clouds([source, target], options)
        return input_geometry, output_geometry
    input_geometry = _create_geometry(inputs, shapes["input"], source, options)
    # A cloud of outputs shares the box of the inputs if it can, so that an operator can relate their positions.
    if target and not target.lines and isinstance(grid := input_geometry.space, Grid) and grid.dim == target.dim:
        transform = input_geometry.transform
        output_geometry = place_cloud(target.convert_units(transform.units), transform, grid)
        if isinstance(output_geometry.space, Points) and not exceeds_box(output_geometry.space, 1e-3):
            return input_geometry, output_geometry
    return input_geometry, _create_geometry(outputs, shapes["output"] if has_output_fields else (), target, options)
