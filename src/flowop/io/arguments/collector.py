"""Collect Python arguments as the named arrays of a catalog, with the options that give each its role."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowop.data.aliases import alias_output_name, alias_outputs, restore_output_names
from flowop.data.building import build_dataset
from flowop.data.dataset import FunctionDataset
from flowop.data.labelled import Dimension, LabelledArray, LabelledArrays
from flowop.data.options import ReadOptions, Role
from flowop.data.reading import Reading
from flowop.data.schema import DataSchema, SourceInfo
from flowop.io.catalog import Catalog
from flowop.io.objects import convert_object, is_instance, is_mesh, pad_samples
from flowop.io.reading import interpret_catalog
from flowop.io.reading.matching import match_catalog
from flowop.io.reading.variables import find_array
from flowop.messages import format_names

Arrays = Any
"""An array, a tensor, a list of samples, a DataFrame, a DataArray, a pyvista mesh, or a mapping from names to these."""
PointsArgument = Any
"""(points, dim), (samples, points, dim), a list with a cloud or a mesh for each sample, or a tuple of a grid's axes."""
Mask = Any
"""True where values are valid: one array, or a mapping from names to them. Or "nan", if NaN marks the others."""


class ArgumentCollector:
    def __init__(self, schema: DataSchema | None) -> None:
        self.schema = schema
        self.arrays: LabelledArrays = {}
        self.names: dict[str, Any] = {}
        self.list_lengths: dict[str, tuple[int, ...]] = {}
        self.mesh_points: tuple[str, ...] = ()

    def _add_parts(
        self, argument: str, parts: LabelledArrays, selected: LabelledArrays, is_output: bool = False
    ) -> tuple[str, ...]:
        """Add the selected arrays under their own names, and the object's other arrays under the argument's."""
        if is_output:
            input_names = self.names.get("input", ())
            argument = alias_output_name(argument, input_names)
            selected = {alias_output_name(name, input_names): array for name, array in selected.items()}
        prefix = f"{argument}/"
        if len(parts) > 1:
            self.arrays |= {
                prefix + name: replace(a.prefix_references(prefix), hidden=True) for name, a in parts.items()
            }
        for name, array in selected.items():
            if name in self.arrays:
                raise ValueError(f"{name}: two arrays have this name, expected a different name for each")
            self.arrays[name] = array.prefix_references(prefix) if len(parts) > 1 else array
        return tuple(selected)

    def _select_variables(self, argument: str, role: Role, parts: LabelledArrays) -> LabelledArrays:
        """Choose, from one object's arrays, those of a role: the model's, or else all that hold data."""
        catalog = Catalog(parts, title=argument)
        if self.schema is None:
            data = {name: a for name, a in catalog.visible.items() if name and name not in catalog.coordinate_names}
            if "" not in parts:
                return data
            # The whole of a table is its columns of plain numbers.
            return {argument: parts[""]} | {
                name: a for name, a in data.items() if a.column_index is not None and not _is_number_column(a)
            }
        variables, selected = self.schema.get_variables(role), {}
        is_table = any(array.table for array in parts.values())
        for variable in variables:
            # Beside its values, a DataArray has only coordinates, and one of them may be called x.
            is_column = variable.name in catalog and (is_table or "" not in parts)
            is_whole = "" in parts and not is_column and (len(variables) == 1 or variable.name == argument)
            if "" in parts and (len(parts) == 1 or not is_table) and not is_whole:
                raise ValueError(f"{argument}: expected a dict of the arrays {format_names(v.name for v in variables)}")
            selected[variable.name] = find_array(catalog, variable, "" if is_whole else variable.name)
        return selected

    def add_variables(self, argument: str, role: Role, value: Arrays) -> None:
        variables = self.schema.get_variables(role) if self.schema else None
        has_mesh = is_mesh(value[0] if isinstance(value, list | tuple) and value else value)
        if value is None or (isinstance(value, Mapping) and not value):
            if variables and role != "output":
                raise ValueError(f"{argument}: the model needs {format_names(v.name for v in variables)}, got none")
            return
        if variables == () and not has_mesh and not is_instance(value, "pandas", "DataFrame") and role != "input":
            raise ValueError(f"{argument}: the model was fitted without any")
        if not isinstance(value, Mapping):
            parts = convert_object(argument, value)
            selected = self._select_variables(argument, role, parts)
            self.names[role] = self._add_parts(argument, parts, selected, role == "output")
            self.mesh_points = self.mesh_points or (f"{argument}/points",) * has_mesh
            return
        entries, names = {str(name): entry for name, entry in value.items()}, list[str]()
        for name in entries if variables is None else [variable.name for variable in variables]:
            if name not in entries:
                raise ValueError(f"{name}: the array is missing from {argument}, which has {format_names(entries)}")
            parts = convert_object(name, entries[name])
            main = parts[""] if "" in parts else Catalog(parts, title=f"{argument}[{name!r}]")[name]
            names += self._add_parts(name, parts, {name: main}, role == "output")
        self.names[role] = tuple(names)

    def add_points(self, argument: str, option: str, points: PointsArgument) -> None:
        if points is None:
            return
        if isinstance(points, tuple) and not is_mesh(next(iter(points), None)):
            lines = [convert_object(argument, line)[""] for line in points]
            if not 1 <= len(lines) <= 3 or any(line.size != max(line.shape, default=0) for line in lines):
                raise ValueError(f"{argument}: a tuple must hold the nodes along each of one to three axes")
            for index, line in enumerate(lines):
                dimension = replace(line.dimensions[0] if line.ndim == 1 else Dimension(), kind="grid", coordinate="")
                values = line.values.flatten_from(0)
                self.arrays[f"{argument}[{index}]"] = replace(line, values=values, dimensions=(dimension,))
            self.names[option] = tuple(f"{argument}[{index}]" for index in range(len(lines)))
            return
        is_list = isinstance(points, list) and bool(points) and not isinstance(points[0], list | float | int)
        parts = convert_object(argument, points)
        if "" not in parts:
            self._add_parts(argument, parts, {})
            self.names[option] = (f"{argument}/points",)
            array = parts["points"]
        else:
            array = parts[""]
            if is_list and array.weights is None and array.ndim > 1:
                array = pad_samples(argument, points)
            if array.lengths and array.ndim <= 3:
                array = array.relabel(1, kind="point")
                array = array.relabel(2, kind="component") if array.ndim == 3 else array
            self.names[option] = self._add_parts(argument, {}, {argument: array})
        if is_list and array.ndim > 1:
            self.list_lengths[option] = array.lengths or (array.shape[-2],) * len(points)

    def add_array(self, argument: str, option: str, value: Any) -> str:
        name = argument if argument not in self.arrays else f"{argument} argument"
        if value is not None:
            parts = convert_object(argument, value)
            self._add_parts(name, parts, {name: parts[""]})
            self.names[option] = (name,) if option in ("times", "mask") else name
        return name

    def add_masks(self, mask: Mask) -> None:
        masks, entries = mask if isinstance(mask, Mapping) else {"": mask}, list[str]()
        for name, value in masks.items():
            if isinstance(value, str) and value.lower() != "nan":
                raise ValueError(f'mask={value!r}: expected an array, or "nan"')
            if value is not None:
                source = "nan" if isinstance(value, str) else self.add_array(f"mask {len(entries)}", "mask", value)
                entries.append(f"{name}={source}")
        self.names["mask"] = tuple(entries)

    def _name_mesh_points(self) -> None:
        """A mesh among the arguments brings its points, even if none of its arrays is used."""
        if not self.mesh_points or self.names.keys() & {"input_points", "output_points"}:
            return
        if self.schema is None:
            is_located = any(self.arrays[name].coordinates for name in ReadOptions(**self.names).variable_names)
            self.names["input_points"] = () if is_located else self.mesh_points
            return
        prefix, source = self.mesh_points[0].removesuffix("points"), self.schema.source
        for option, names in (("input_points", source.input_points), ("output_points", source.output_points)):
            is_on_cells = any(name.endswith("cell/points") for name in names)
            self.names[option] = (prefix + "cell/" * is_on_cells + "points",) * bool(names)

    def build(
        self, options: ReadOptions, has_truth: bool = True, needs_output_points: bool = True
    ) -> tuple[FunctionDataset, Reading]:
        self._name_mesh_points()
        catalog, schema = Catalog(self.arrays, title="the arguments"), self.schema and alias_outputs(self.schema)
        options = replace(options, **self.names)
        if schema:
            reading = match_catalog(catalog, options, schema, has_truth=has_truth, is_from_files=False)
        else:
            reading = interpret_catalog(catalog, options)
        indices = np.arange(reading.sample_count)
        dataset = build_dataset(reading, indices, schema, needs_output_points=needs_output_points)
        geometry, source = dataset.output_geometry, dataset.source
        is_shared = geometry.space is dataset.input_geometry.space
        input_lengths = self.list_lengths.get("input_points", ()) if is_shared else ()
        lengths = () if geometry.point_count else self.list_lengths.get("output_points", input_lengths)
        # Python callers get a tensor's components along one axis, as they give them.
        variables = tuple(replace(v, component_shape=()) for v in dataset.variables) if schema else dataset.variables
        # The arguments' names mean nothing in a file, but a mesh's points and cell centers do.
        input_points, output_points = map(_name_mesh_part, (source.input_points, source.output_points))
        source = SourceInfo(input_points=input_points, output_points=output_points, time_units=source.time_units)
        geometry = replace(geometry, lengths=lengths if len(lengths) == len(dataset) else ())
        dataset = replace(dataset, variables=variables, output_geometry=geometry, source=source)
        return restore_output_names(dataset, self.schema), reading


def _is_number_column(array: LabelledArray) -> bool:
    return array.is_numeric and array.shape[1:] == (1,)


def _name_mesh_part(names: Sequence[str]) -> tuple[str, ...]:
    """Return what a mesh file would call the coordinates of a mesh argument."""
    return tuple(name.partition("/")[2] for name in names if name.endswith("/points"))
