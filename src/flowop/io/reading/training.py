"""Read training data: the user's options decide first, then labels, a standard layout, and the shape convention."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from flowop.data.axes import (
    AxisQuery,
    SingleRecordError,
    check_sorted_samples,
    find_sample_counts,
    infer_layouts,
    parse_axes,
)
from flowop.data.axes.propagation import align_arrays, is_single_record, label_sample_axes
from flowop.data.coordinates import Coordinates, Expectation
from flowop.data.labelled import Dimension, LabelledArray, LabelledArrays
from flowop.data.layout import Layout
from flowop.data.lazy import LazyArray
from flowop.data.mesh import Association
from flowop.data.options import ROLES, ReadOptions, Role
from flowop.data.reading import Reading, Side, get_side
from flowop.data.variable import Variable
from flowop.io.catalog import Catalog
from flowop.io.layouts import resolve_options
from flowop.io.reading.companions import complete_reading, count_samples, regroup_point_rows
from flowop.io.reading.embedding import embed_inputs, orient_embedded_input
from flowop.io.reading.encoding import check_numeric, encode_categories, find_categories
from flowop.io.reading.locating import Locator, has_own_grid, has_point_axes
from flowop.io.times import find_time_names, find_times
from flowop.messages import format_option, format_shape

MAX_PARAMETERS = 64
"""An input with more values than this, beside points that it does not lie on, is taken for a mistake."""


def _hide_masked_values(array: LabelledArray, mask: LabelledArray | None) -> LabelledArray:
    """Return the array with NaN under its mask, so that the values there cannot mislead the statistics."""
    if mask is None or not mask.is_numeric or not array.values.is_monolithic:
        return array
    valid = mask.load().astype(bool)
    for shaped in (valid, valid[..., None], valid[:, None] if valid.ndim else valid):
        pairs = zip(shaped.shape[::-1], array.shape[::-1], strict=False)
        if shaped.ndim <= array.ndim and all(size in (1, full) for size, full in pairs):
            return replace(array, values=LazyArray.from_array(np.where(shaped, array.load(), np.float32(np.nan))))
    return array


def _describe_variable(name: str, role: Role, array: LabelledArray, layout: Layout) -> Variable:
    labelled_axis = layout.axes.index("c") if "c" in layout.axes else array.ndim - 1
    dimension = array.dimensions[labelled_axis]
    has_labels = layout.axes[labelled_axis] == "c" or dimension.is_columns or dimension.kind == "point"
    return Variable(
        name,
        role,
        layout,
        units=array.units,
        components=dimension.labels if has_labels and layout.axes[labelled_axis] != "s" else (),
        component_units=array.component_units,
        component_shape=array.component_shape,
        dimension_names=array.dimension_names if any(array.dimension_names) else (),
        is_from_columns=bool(array.table) and layout.axes[-1] != "s" and array.ndim == 2,
        source_name=name,
    )


class _TrainingReader:
    def __init__(self, catalog: Catalog, options: ReadOptions, layout_axes: Mapping[str, str]) -> None:
        self.catalog, self.options = catalog, options
        self.roles = {name: role for role in ROLES for name in getattr(options, role)}
        self.target_names = options.output or options.trajectory
        stated = parse_axes(options.axes, [*self.roles, *options.input_points, *options.output_points])
        self.stated = stated if "" in stated else {**layout_axes, **stated}
        self.locator = Locator(
            catalog, self.stated, drops_zero_coordinates=True, output_names=frozenset(self.target_names)
        )
        self.coordinates: dict[Side, Coordinates] = {}
        self.associations: dict[str, Association] = {}
        self.categories = {name: find_categories(name, role, catalog[name]) for name, role in self.roles.items()}
        arrays = {
            name: encode_categories(name, catalog[name], categories)
            if categories
            else check_numeric(name, catalog[name])
            for name, categories in self.categories.items()
        }
        self.arrays = align_arrays(arrays, catalog.arrays)
        self.time_names = find_time_names(catalog, options, self.arrays)
        self.times, self.time_units = find_times(catalog, self.time_names)

    def get_side_arrays(self, side: Side) -> LabelledArrays:
        is_all = bool(self.options.trajectory)
        return {name: array for name, array in self.arrays.items() if is_all or get_side(self.roles[name]) == side}

    def is_record(self, name: str) -> bool:
        return name not in self.stated and is_single_record(self.arrays[name])

    def build_query(self, name: str) -> AxisQuery:
        array, role = self.arrays[name], self.roles[name]
        coordinates = self.coordinates.get(get_side(role))
        point_shape = coordinates.shape if coordinates else None
        if name in self.associations:
            point_shape = tuple(
                size for size, d in zip(array.shape, array.dimensions, strict=True) if d.kind == "point"
            )
        has_time, frame_counts = role in ("trajectory", "forcing"), tuple[int, ...]()
        if has_time and self.times is not None:
            # PDEBench records one time more than it has frames.
            count = self.times.shape[-1]
            frame_counts = (count, count - 1) if self.time_names == ("t-coordinate",) else (count,)
        masks = dict(entry.rpartition("=")[::2] for entry in self.options.mask)
        mask = self.catalog.arrays.get(masks.get(name, masks.get("", "")))
        return AxisQuery(name, _hide_masked_values(array, mask), point_shape, has_time, frame_counts)

    def build_queries(self) -> list[AxisQuery]:
        """Return those of the arrays with a sample axis."""
        return [self.build_query(name) for name in self.arrays if not self.is_record(name)]

    def label_samples(self) -> None:
        self.arrays = label_sample_axes(self.build_query(self.target_names[0]), self.arrays, self.stated)
        for name in self.target_names:
            if self.is_record(name) and "" not in self.stated:
                raise SingleRecordError(name, self.arrays[name])

    def read_side(self, side: Side, names: tuple[str, ...], sample_counts: set[int]) -> Coordinates:
        arrays = [*self.get_side_arrays(side).values(), *self.get_side_arrays("output").values()]
        named = next((array.dimension_names for array in arrays if all(array.dimension_names) and array.ndim > 2), ())
        return self.locator.read(names, Expectation(sample_counts, [array.shape for array in arrays]), named)

    def find_mesh_names(self) -> tuple[str, ...]:
        """Return the points of meshes that carry none of the arrays, as beside a table of inputs and results."""
        meshes = [name for name, a in self.catalog.visible.items() if len(a.meshes) > 1 and a.association == "point"]
        return (min(meshes, key=len),) if meshes and not any(a.coordinates for a in self.arrays.values()) else ()

    def has_both_associations(self, side: Side) -> bool:
        return {"point", "cell"} <= set(map(self.locator.get_association, self.get_side_arrays(side).values()))

    def is_input_domain(self, target: Coordinates) -> bool:
        """Whether the outputs' points are those of inputs that have none of their own."""
        inputs, is_labelled = list(self.get_side_arrays("input").values()), not self.options.output_points
        # Meshes that differ by sample are an input, unless the user calls them output points.
        if target.is_per_sample and (is_labelled or not inputs):
            return True
        has_axes = any(has_point_axes(array, target.shape) for array in inputs)
        return (
            has_axes and bool(target.is_per_sample or target.lines or is_labelled) and not has_own_grid(inputs, target)
        )

    def locate(self) -> None:
        """Decide the coordinates that the user names, and those of meshes, clouds and curvilinear grids."""
        options, locator = self.options, self.locator
        inputs, outputs = self.get_side_arrays("input"), self.get_side_arrays("output")
        input_names = options.input_points or (options.output_points if options.trajectory else ())
        input_names = input_names or locator.find_labelled_names(inputs)
        output_names = (
            input_names if options.trajectory else options.output_points or locator.find_labelled_names(outputs)
        )
        input_names = input_names or (() if output_names else self.find_mesh_names())
        if not (input_names or output_names):
            return
        counts = find_sample_counts(self.build_queries(), self.stated) or {a.shape[0] for a in outputs.values()}
        source = self.read_side("input", input_names, counts) if input_names else None
        target = self.read_side("output", output_names, counts) if output_names else None
        if source and not target and any(has_point_axes(array, source.shape) for array in outputs.values()):
            target = source
        if target and target.meshes:
            # Inputs can be averaged onto any part of the mesh, so they follow the outputs. One space learns faster.
            has_split_outputs = self.has_both_associations("output")
            is_stated = options.input_points and source is not target
            target = locator.add_cell_centers(target) if has_split_outputs else target
            if source and not is_stated and (has_split_outputs or self.has_both_associations("input")):
                source = target
        if target and not source and self.is_input_domain(target):
            source = target
        located: dict[Side, Coordinates | None] = {"input": source, "output": target}
        self.coordinates = locator.add_cells({side: c for side, c in located.items() if c}, options.cells)
        for side in located:
            self.associations |= locator.find_associations(self.get_side_arrays(side), self.coordinates.get(side))

    def infer_variables(self) -> dict[str, Variable]:
        counts = [len(c.get_points()) for c in self.coordinates.values() if c.is_per_sample]
        queries, sample_count = self.build_queries(), counts[0] if counts else None
        layouts = infer_layouts(queries, self.stated, sample_count)
        if len(queries) < len(self.arrays):
            # An input without a sample axis is the same for every sample.
            sample_count = queries[0].shape[layouts[0].axes.index("s")]
            for name in filter(self.is_record, list(self.arrays)):
                self.arrays[name] = self.arrays[name].insert_axis(0, Dimension("sample"), sample_count)
            layouts = infer_layouts(queries := self.build_queries(), self.stated, sample_count)
        variables = {}
        for (name, array), layout in zip(self.arrays.items(), layouts, strict=True):
            variable = _describe_variable(name, self.roles[name], array, layout)
            if categories := self.categories[name]:
                variable = replace(variable, categories=categories, components=())
            is_split = (
                name in self.associations and name in self.target_names and self.coordinates["output"].point_count
            )
            variables[name] = replace(variable, association=self.associations[name]) if is_split else variable
        unassociated = {name: variable for name, variable in variables.items() if name not in self.associations}
        return variables | embed_inputs(unassociated, self.arrays)

    def locate_grids(self, variables: Mapping[str, Variable]) -> None:
        """Add the positions that dimensions give. A side without any shares those of an equal grid."""
        shapes = {}
        for side in ("input", "output"):
            fields = [variables[name] for name in self.get_side_arrays(side)]
            fields = [variable for variable in fields if variable.is_field and not variable.embedded_shape]
            lines = (self.locator.read_grid_lines(self.arrays[v.name], v.layout) for v in fields)
            shapes[side] = fields[0].layout.get_point_shape(self.arrays[fields[0].name].shape) if fields else ()
            if side not in self.coordinates and (coordinates := next(filter(None, lines), None)):
                self.coordinates[side] = coordinates
        if len(self.coordinates) == 1 and shapes["input"] == shapes["output"]:
            (coordinates,) = self.coordinates.values()
            if coordinates.dimensions and coordinates.shape == shapes["input"]:
                self.coordinates = {"input": coordinates, "output": coordinates}

    def orient_embedded_inputs(self, variables: Mapping[str, Variable]) -> None:
        grid = self.coordinates.get("input") or self.coordinates.get("output")
        lines: list[np.ndarray] = [
            np.arange(2) if line is None else line for line in (*(grid.lines if grid else ()), None, None, None)
        ]
        origin, directions = [line[0] for line in lines], [np.sign(line[-1] - line[0]) for line in lines]
        for name, array in self.arrays.items():
            self.arrays[name] = orient_embedded_input(self.catalog, variables[name], array, origin, directions)

    def check_coordinates_used(self, variables: Mapping[str, Variable]) -> None:
        source, target = self.coordinates.get("input"), self.coordinates.get("output")
        inputs, outputs = ([variables[name] for name in self.get_side_arrays(side)] for side in ("input", "output"))
        if not self.options.trajectory and not inputs and not (source and source.is_per_sample):
            raise ValueError("a fit needs an input, or input points that differ by sample")
        if target and (target is not source or self.options.trajectory) and not any(v.is_field for v in outputs):
            raise ValueError(f"{target.name}: no output has an axis of its {format_shape(target.shape)} points")
        if source and not any(variable.is_field for variable in inputs):
            is_large = (
                any(variable.layout.channels > MAX_PARAMETERS for variable in inputs) and self.options.input_points
            )
            if is_large or not (source.is_per_sample or source is target):
                raise ValueError(f"{source.name}: no input has an axis of its {format_shape(source.shape)} points")

    def name_coordinates(self) -> ReadOptions:
        """Return the options with the coordinates and times that labels gave, so that a model remembers them."""
        names = {
            side: c.names[:1] if c.point_count else c.names
            for side, c in self.coordinates.items()
            if all(line is not None for line in c.lines)
        }
        output_names = () if self.options.trajectory else names.get("output", ())
        return replace(
            self.options, input_points=names.get("input", ()), output_points=output_names, times=self.time_names
        )


def interpret_catalog(
    catalog: Catalog,
    options: ReadOptions,
    layout_axes: Mapping[str, str] = {},
    *,
    title: str = "",
    is_from_files: bool = False,
) -> Reading:
    """Return the reading of the arrays that `options` names.

    Args:
        catalog: The arrays.
        options: With the names of every role.
        layout_axes: The axis letters that a standard layout states.
        title: The name of that layout.
        is_from_files: Whether to regroup one row for each point, and to ask about sorted samples.
    """
    reader, point_rows = _TrainingReader(catalog, options, layout_axes), None
    if is_from_files and (regrouped := regroup_point_rows(catalog, options, reader.arrays)):
        reader.arrays, reader.coordinates["output"], point_rows = regrouped
    else:
        reader.label_samples()
        reader.locate()
    if options.cells and not reader.coordinates:
        reader.locator.add_cells({}, options.cells)
    variables = reader.infer_variables()
    for name in options.parameters:
        if reader.arrays[name].find_axis("time") is not None and name not in reader.stated:
            raise ValueError(f"{name}: it has a time axis, so give it as {format_option('forcing')}")
    reader.locate_grids(variables)
    reader.orient_embedded_inputs(variables)
    reading = Reading(
        reader.name_coordinates(),
        variables,
        reader.arrays,
        0,
        reader.coordinates,
        reader.associations,
        times=reader.times,
        time_units=reader.time_units,
        point_rows=point_rows,
        title=title,
    )
    count_samples(reading)
    reader.check_coordinates_used(variables)
    if is_from_files and not point_rows and not title:
        check_sorted_samples(reader.build_queries(), reader.stated)
    return complete_reading(catalog, reading)


def read_catalog(catalog: Catalog, options: ReadOptions) -> Reading:
    """Return the reading of training files, whose arrays a standard layout or the default may name."""
    resolved = resolve_options(catalog, options)
    return interpret_catalog(catalog, resolved.options, resolved.axes, title=resolved.title, is_from_files=True)
