"""Read new data as a model read its training data."""

import math
from collections.abc import Mapping
from dataclasses import replace

from flowop.data.axes import MAX_DEFAULT_CHANNELS
from flowop.data.axes.propagation import align_arrays
from flowop.data.coordinates import Coordinates, Expectation
from flowop.data.geometry import Geometry
from flowop.data.labelled import Dimension, LabelledArray, LabelledArrays
from flowop.data.layout import Layout
from flowop.data.mesh import Association
from flowop.data.options import ReadOptions
from flowop.data.reading import Reading, Side, get_side
from flowop.data.schema import DataSchema, SourceInfo
from flowop.data.statistics import RELATED, AxisStatistics
from flowop.data.variable import Variable
from flowop.io.catalog import Catalog
from flowop.io.reading.companions import complete_reading, regroup_point_rows
from flowop.io.reading.embedding import orient_embedded_input
from flowop.io.reading.encoding import check_numeric, encode_categories
from flowop.io.reading.locating import Locator
from flowop.io.reading.recall import check_stated_axes, find_source_names, recall_options
from flowop.io.reading.variables import (
    check_indices,
    convert_units,
    find_array,
    fit_unit_axes,
    lacks_sample_axis,
    match_components,
    order_axes,
)
from flowop.io.times import find_time_names, find_times
from flowop.messages import format_option
from flowop.spaces import Points

MIN_COLUMN_CHANGE = 1.2
"""Unnamed columns are another resolution only if their number changes by this factor. Otherwise some are missing."""


class _SchemaReader:
    def __init__(self, catalog: Catalog, options: ReadOptions, schema: DataSchema, arrays: LabelledArrays) -> None:
        self.catalog, self.options, self.schema = catalog, options, schema
        self.variables = {variable.name: variable for variable in schema.variables}
        self.arrays = align_arrays(arrays, catalog.arrays)
        self.locator = Locator(catalog, {}, output_names=frozenset(options.output or options.trajectory))
        self.coordinates: dict[Side, Coordinates] = {}
        self.associations: dict[str, Association] = {}
        self.single_samples: set[str] = set()

    def get_side_variables(self, side: Side) -> list[Variable]:
        return [v for v in self.schema.variables if self.options.trajectory or get_side(v.role) == side]

    def get_trained_geometry(self, side: Side) -> Geometry:
        return self.schema.input_geometry if side == "input" else self.schema.output_geometry

    def find_sample_counts(self) -> set[int]:
        counts = set()
        for name, array in self.arrays.items():
            variable, axis = self.variables[name], array.find_axis("sample")
            if axis is None or array.is_plain_table:
                axes = variable.layout.axes
                axis = -1 if axes.endswith("s") else min(axes.index("s"), array.ndim - 1)
            if array.ndim and not lacks_sample_axis(variable, array):
                counts.add(array.shape[axis])
        return counts

    def find_coordinate_names(self, side: Side, arrays: LabelledArrays) -> tuple[str, ...]:
        options = self.options
        if options.trajectory:
            names = options.input_points or options.output_points
        else:
            names = options.input_points if side == "input" else options.output_points
        names = names or self.locator.find_labelled_names(arrays)
        space = self.get_trained_geometry(side).space
        has_fields = any(self.variables[name].is_field for name in arrays)
        if names or self.coordinates or not isinstance(space, Points) or (has_fields and not space.is_per_sample):
            return names
        # Points that a file names otherwise than in training are still where the user expects a prediction.
        if "points" in self.catalog and self.catalog["points"].meshes:
            return ("points",)
        return self.locator.find_position_names() if space.is_per_sample or side == "output" else ()

    def locate(self, side: Side) -> None:
        variables, trained = self.get_side_variables(side), self.get_trained_geometry(side)
        arrays = {variable.name: self.arrays[variable.name] for variable in variables if variable.name in self.arrays}
        if not (names := self.find_coordinate_names(side, arrays)):
            return
        # Points that differ by sample are those of the inputs too, on either side.
        if trained.space.is_per_sample and trained.space is self.schema.input_geometry.space:
            variables = variables + self.get_side_variables("input")
        fields = [variable for variable in variables if variable.is_field and not variable.embedded_shape]
        shapes = [self.arrays[variable.name].shape for variable in fields if variable.name in self.arrays]
        expected = Expectation(self.find_sample_counts(), shapes, trained.space.dim, trained.shape)
        named = next((variable for variable in fields if variable.dimension_names), None)
        dimension_order = [named.dimension_names[axis] for axis in named.layout.point_axes] if named else []
        coordinates = self.locator.read(names, expected, dimension_order)
        if trained.point_count is not None and coordinates.meshes and coordinates.association == "point":
            coordinates = self.locator.add_cell_centers(coordinates)
        self.coordinates[side] = coordinates
        self.associations |= self.locator.find_associations(arrays, coordinates)

    def get_layout(self, variable: Variable) -> Layout:
        side = get_side(variable.role)
        is_shared = self.schema.input_geometry.space == self.schema.output_geometry.space
        other = self.coordinates.get("output" if side == "input" else "input") if is_shared else None
        other = other if side == "output" or self.schema.input_geometry.space.is_per_sample else None
        coordinates = self.coordinates.get(side, other)
        if coordinates is None or variable.embedded_shape:
            return variable.layout
        return variable.layout.with_dim(len(coordinates.shape))

    def add_time_axis(self, name: str, array: LabelledArray, layout: Layout, frame_count: int | None) -> LabelledArray:
        """Treat bare states as one frame. A whole trajectory has as many axes, but is smooth through the times."""
        axis = layout.without_time().axes.index("s")
        is_unlabelled = array.dimensions[axis].kind != "sample" or array.is_plain_table
        if (
            is_unlabelled
            and frame_count == array.shape[axis] > 2
            and AxisStatistics(array.values).compute_roughness(axis) < RELATED
        ):
            raise ValueError(
                f"{name}: the shape {array.shape} could be one trajectory or {frame_count} states: "
                f"save it with the axes {layout.describe()}"
            )
        return array.insert_axis(layout.axes.index("t"), Dimension("time"))

    def fit_axes(self, variable: Variable, allows_bare_states: bool, frame_count: int | None) -> Variable:
        name, array, layout = variable.name, self.arrays[variable.name], self.get_layout(variable)
        may_lack_time = allows_bare_states and variable.role == "trajectory" and array.find_axis("time") is None
        fitted = fit_unit_axes(array, layout)
        # MATLAB drops a trailing axis of length 1, and a file of one sample never had one.
        may_lack_samples = layout.axes.endswith("s") or name in self.schema.source.single_sample_arrays
        is_short = fitted.ndim == len(layout.axes) - 1 and array.find_axis("sample") is None
        if lacks_sample_axis(variable, array) or (is_short and may_lack_samples):
            array = array.insert_axis(min(layout.axes.index("s"), array.ndim), Dimension("sample"))
            self.single_samples.add(name)
        if may_lack_time and array.ndim < len(layout.axes):
            states = fit_unit_axes(array, layout.without_time())
            if states.ndim == len(layout.axes) - 1:
                array = self.add_time_axis(name, states, layout, frame_count)
        array = self.arrays[name] = order_axes(variable, fit_unit_axes(array, layout), layout)
        layout.check_shape(name, array.shape)
        if array.values.dtype.kind == "c" and not layout.is_complex:
            raise ValueError(f"{name}: the values are complex, but the model was fitted on real ones")
        transform = self.schema.input_geometry.transform
        self.arrays[name] = orient_embedded_input(self.catalog, variable, array, transform.origin, transform.directions)
        return replace(variable, layout=layout)

    def check_columns(self, variable: Variable) -> None:
        """A table's columns have no spacing of their own, so a slightly different number is a lost or a stray one."""
        array, geometry = self.arrays[variable.name], self.schema.input_geometry if variable.role != "output" else None
        if not (geometry and array.table and variable.layout.dim == 1 and not variable.embedded_shape):
            return
        (count,), expected = variable.layout.get_point_shape(array.shape), math.prod(geometry.shape)
        if "input" not in self.coordinates and 1 < max(count, expected) / min(count, expected) < MIN_COLUMN_CHANGE:
            raise ValueError(f"{variable.name}: it has {count} values in each sample of its table, expected {expected}")

    def locate_grid(self, side: Side, variables: Mapping[str, Variable]) -> None:
        """Add the positions that dimensions give. They are comparable only if training had positions too."""
        source = self.schema.source
        if not (self.get_trained_geometry(side).transform.units or source.input_points or source.output_points):
            for variable in self.get_side_variables(side):
                if variable.name in self.arrays:
                    check_indices(self.catalog, variable, self.arrays[variable.name])
            return
        for name in (trained.name for trained in self.get_side_variables(side) if trained.name in self.arrays):
            variable = variables[name]
            is_needed = side not in self.coordinates and variable.is_field and not variable.embedded_shape
            if is_needed and (lines := self.locator.read_grid_lines(self.arrays[name], variable.layout)):
                self.coordinates[side] = lines

    def repeat_single_samples(self, variables: Mapping[str, Variable]) -> None:
        """One mesh's fields serve every row of parameters, and one row serves every mesh."""
        mesh_count = max((len(c.get_points()) for c in self.coordinates.values() if c.is_per_sample), default=1)
        for name, array in self.arrays.items() if mesh_count > 1 else ():
            if (
                array.table
                and not variables[name].is_field
                and array.shape[variables[name].layout.axes.index("s")] == 1
            ):
                self.single_samples.add(name)
        counts = [
            a.shape[variables[name].layout.axes.index("s")]
            for name, a in self.arrays.items()
            if name not in self.single_samples
        ]
        counts += [len(c.get_points()) for c in self.coordinates.values() if c.is_per_sample]
        for name in self.single_samples if counts else ():
            if variables[name].role != "output":
                axis = variables[name].layout.axes.index("s")
                self.arrays[name] = self.arrays[name].drop_axis(axis).insert_axis(axis, Dimension("sample"), counts[0])


def _read_variable(catalog: Catalog, variable: Variable, name: str, is_renamed: bool) -> LabelledArray:
    if variable.categories:
        return encode_categories(variable.name, catalog[name], variable.categories)
    array = check_numeric(variable.name, catalog[name] if is_renamed else find_array(catalog, variable, name))
    is_coordinate = array.ndim == 1 and array.dimensions[0].coordinate == name and not array.table
    if is_coordinate and variable.is_field and not is_renamed and not variable.dimension_names:
        option = format_option(variable.role)
        raise ValueError(f"{name}: in {catalog.title} this is a coordinate, so name the model's array with {option}")
    return convert_units(variable, match_components(variable, array, is_renamed))


def match_catalog(
    catalog: Catalog,
    options: ReadOptions,
    schema: DataSchema,
    *,
    has_truth: bool = True,
    prefer_test: bool = False,
    is_from_files: bool = True,
) -> Reading:
    """Return the reading of new data, under the model's names and in its layouts and units.

    Args:
        catalog: The arrays.
        options: The user's. Names are needed only where they differ from those of training.
        schema: The model's.
        has_truth: Whether outputs, or all frames of trajectories, must be present.
        prefer_test: Whether `X_test` replaces a model's `X_train` even where both exist.
        is_from_files: Whether remembered names apply, and arrays may have one row for each point.
    """
    if schema.has_trajectories and not has_truth and not options.trajectory and (options.input or options.initial):
        options = replace(options, trajectory=options.input or options.initial, input=(), initial=())
    check_stated_axes(options, schema)
    names = find_source_names(catalog, options, schema, prefer_test)
    renamed = {v.name for v in schema.variables if getattr(options, v.role) and names[v.name] != v.name}
    recalled_from = schema if is_from_files else replace(schema, source=SourceInfo())
    options, starts_from_initial = recall_options(catalog, options, recalled_from, prefer_test), False
    if options.initial and not has_truth and names[options.trajectory[0]] not in catalog:
        names |= zip(options.trajectory, options.initial, strict=True)
        options, starts_from_initial = replace(options, initial=()), True
    arrays = {
        v.name: _read_variable(catalog, v, names[v.name], v.name in renamed)
        for v in schema.variables
        if has_truth or v.role != "output"
    }
    reader, point_rows = _SchemaReader(catalog, options, schema, arrays), None
    time_names = find_time_names(catalog, options, arrays)
    times, time_units = find_times(catalog, time_names, schema.source.time_units)

    # True outputs, if they are there, show whether the rows are points.
    truths = [catalog.arrays[names[name]] for name in options.output if names[name] in catalog.arrays]
    has_narrow_truths = all(math.prod(array.shape[1:]) <= MAX_DEFAULT_CHANNELS for array in truths)
    expects_rows = has_narrow_truths if truths else schema.source.has_point_rows
    if is_from_files and (regrouped := regroup_point_rows(catalog, options, reader.arrays, expects_rows)):
        reader.arrays, reader.coordinates["output"], point_rows = regrouped
    else:
        reader.locate("input")
        reader.locate("output")
        reader.coordinates = reader.locator.add_cells(reader.coordinates, options.cells if reader.coordinates else None)
    variables = {}
    for variable in schema.variables:
        if variable.name in arrays:
            variable = reader.fit_axes(variable, not has_truth, None if times is None else times.shape[-1])
        variables[variable.name] = replace(variable, source_name=names[variable.name])
    reader.locate_grid("input", variables)
    reader.locate_grid("output", variables)
    reader.repeat_single_samples(variables)
    for name in arrays:
        reader.check_columns(variables[name])
    reading = Reading(
        replace(options, times=time_names),
        variables,
        reader.arrays,
        0,
        reader.coordinates,
        reader.associations,
        times=times,
        time_units=schema.source.time_units or time_units,
        point_rows=point_rows,
        has_prepended_initial=starts_from_initial and schema.source.has_prepended_initial,
    )
    return complete_reading(catalog, reading, has_all_frames=has_truth)
