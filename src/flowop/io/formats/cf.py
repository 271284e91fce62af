"""Label variables by the CF conventions, for NetCDF, Zarr, HDF5 dimension scales and xarray objects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from flowop.data.alignment import FULL_CIRCLE, is_monotonic
from flowop.data.labelled import AxisKind, Dimension, LabelledArray, LabelledArrays
from flowop.data.lazy import LazyArray
from flowop.io.formats import cf_axes
from flowop.io.formats.cf_values import StoredVariable, decode_values
from flowop.io.formats.dtypes import convert_attributes, convert_dtype
from flowop.io.formats.xarray_variables import convert_decoded_variable

POSITION_NAMES = ("points", "coordinates", "coords", "xyz", "position", "positions")
"""Of one auxiliary coordinate that holds every direction."""


@dataclass
class _Labeller:
    """Finds the coordinates of each variable. `arrays` holds the decoded values, and gets the labels."""

    variables: Mapping[str, StoredVariable]
    arrays: LabelledArrays

    def __post_init__(self) -> None:
        self.load_coordinate = cache(lambda name: self.arrays[name].load())

    def resolve_reference(self, name: str, reference: str) -> str:
        """Return the variable that variable `name` refers to, in its own group or the nearest one above."""
        groups = [] if reference.startswith("/") else name.split("/")[:-1]
        paths = ("/".join([*groups[:depth], reference.lstrip("/")]) for depth in range(len(groups), -1, -1))
        return next((path for path in paths if reference and path in self.variables), "")

    def list_auxiliary_coordinates(self, name: str) -> list[str]:
        """Return those that the variable declares, and those that their conventional names make plain."""
        variable = self.variables[name]
        declared = variable.get_text("coordinates").split()
        implied = ["lon", "lat", "longitude", "latitude"]
        if any(cf_axes.find_kind_by_name(dimension) == "point" for dimension in variable.dimensions):
            implied += ["x", "y", "z"]
        # Beside a y, an x for each sample is a position. Alone, it is the usual name of an input.
        has_plane = cf_axes.get_base_name(name) not in implied and all(self.resolve_reference(name, x) for x in "xy")
        names = []
        for reference in dict.fromkeys(declared + implied):
            path = self.resolve_reference(name, reference)
            dimensions = self.variables[path].dimensions if path else ()
            if not dimensions or dimensions == (cf_axes.get_base_name(path),) or not self.arrays[path].is_numeric:
                continue
            kinds = set(map(cf_axes.find_kind_by_name, dimensions))
            is_static = kinds == {None} or len(dimensions) == 1 or (kinds == {"sample", "point"} and has_plane)
            is_attached = set(dimensions) <= set(variable.dimensions) or reference in POSITION_NAMES
            if is_attached and (reference in declared or is_static):
                names.append(path)
        return list(dict.fromkeys(names))

    def label_axis(self, name: str, axis: int, auxiliary_names: list[str]) -> Dimension:
        variable = self.variables[name]
        dimension_name, size = variable.dimensions[axis], variable.values.shape[axis]
        coordinate = self.resolve_reference(name, (variable.scales and variable.scales[axis]) or dimension_name)
        if not coordinate or not size or self.arrays[coordinate].shape != (size,):
            coordinate = ""
        kind = cf_axes.find_kind(dimension_name, self.variables[coordinate] if coordinate else None)
        if coordinate and self.arrays[coordinate].is_text:
            labels = tuple(self.load_coordinate(coordinate).tolist())
            return Dimension(kind if kind != "grid" else None, dimension_name, labels=labels)
        has_positions = bool(coordinate) and self.arrays[coordinate].values.dtype.kind == "f"
        if kind in ("sample", "point", "component") and coordinate and self.is_label(coordinate, kind):
            numbers = self.load_coordinate(coordinate).tolist()
            labels = tuple(f"{number:.7g}" if has_positions else str(number) for number in numbers)
            return Dimension(kind, dimension_name, labels=() if numbers == list(range(size)) else labels)
        if kind == "point" and has_positions and is_monotonic(self.load_coordinate(coordinate)):
            kind = "point" if any(map(self.find_direction, auxiliary_names)) else "grid"
        if kind in ("sample", "point", "component"):
            return Dimension(kind, dimension_name)
        if not coordinate or not self.arrays[coordinate].is_numeric:
            coordinate = ""
        if not coordinate or self.is_counter(coordinate):
            attached = [path for path in auxiliary_names if self.variables[path].dimensions == (dimension_name,)]
            positions = [path for path in attached if self.find_direction(path)]
            times = [path for path in attached if cf_axes.find_kind(path, self.variables[path]) == "time"]
            if len(positions) > 1 and kind != "time":
                return Dimension("point", dimension_name)
            if times or (positions and kind != "time"):
                coordinate, kind = (times[0], "time") if times else (positions[0], "grid")
        if coordinate and kind is None and not is_monotonic(self.load_coordinate(coordinate)):
            coordinate = ""
        dimension = Dimension(kind, dimension_name, coordinate)
        if not (coordinate and kind == "grid"):
            return dimension
        self.label_latitude(coordinate)
        return self.label_longitude(dimension)

    def find_direction(self, name: str) -> str:
        return cf_axes.find_direction(name, self.variables[name])

    def is_label(self, name: str, kind: AxisKind) -> bool:
        """Whether a numeric coordinate identifies its entries. Real numbers along points may be positions."""
        if self.arrays[name].values.dtype.kind in "iu":
            return kind == "sample" or not self.is_counter(name)
        return kind == "sample" and self.arrays[name].is_numeric and not cf_axes.is_time(self.variables[name])

    def is_counter(self, name: str) -> bool:
        return cf_axes.is_counter(self.variables[name], self.load_coordinate(name))

    def is_in_degrees(self, name: str, limit_in_radians: float) -> bool:
        units = self.variables[name].get_text("units").lower()
        return units.startswith("deg") if units else bool(np.abs(self.load_coordinate(name)).max() > limit_in_radians)

    def label_latitude(self, name: str) -> None:
        """Give a latitude its CF units, by which errors are weighted with the area of each cell."""
        is_latitude = self.find_direction(name) == "latitude" and not self.is_counter(name)
        if is_latitude and self.is_in_degrees(name, np.pi / 2) and np.abs(self.load_coordinate(name)).max() <= 90:
            self.arrays[name] = replace(self.arrays[name], units="degrees_north")

    def label_longitude(self, dimension: Dimension) -> Dimension:
        name = dimension.coordinate
        if self.find_direction(name) != "longitude" or not self.is_in_degrees(name, 2 * np.pi) or self.is_counter(name):
            return dimension
        longitudes = self.load_coordinate(name)
        if not is_monotonic(longitudes):
            longitudes = np.unwrap(longitudes.astype(float), period=FULL_CIRCLE)
            self.arrays[name] = replace(self.arrays[name], values=LazyArray.from_array(longitudes))
        return replace(dimension, period=FULL_CIRCLE, periodic=cf_axes.spans_circle(longitudes))

    def drop_counters(self, dimensions: list[Dimension]) -> list[Dimension]:
        """A coordinate that only counts is needed beside a real one, to complete the grid."""
        counters = [entry for entry in dimensions if entry.coordinate and self.is_counter(entry.coordinate)]
        real = [entry for entry in dimensions if entry.coordinate and entry not in counters]
        has_real_grid = any(entry.kind in ("grid", None) for entry in real)
        has_samples = any(entry.kind == "sample" for entry in dimensions)

        def is_needed(entry: Dimension) -> bool:
            return entry.kind == "time" or (has_real_grid and (entry.kind == "grid" or has_samples))

        return [
            replace(entry, coordinate="") if entry in counters and not is_needed(entry) else entry
            for entry in dimensions
        ]

    def find_positions(self, dimensions: list[Dimension], auxiliary_names: list[str]) -> tuple[str, ...]:
        """Return the arrays that locate points or a curvilinear grid, in the order x, y, z."""
        unlocated = {
            entry.name
            for entry in dimensions
            if entry.kind in ("grid", "point", None) and (not entry.coordinate or self.is_counter(entry.coordinate))
        }
        used = {entry.coordinate for entry in dimensions}
        candidates = [path for path in auxiliary_names if unlocated & set(self.variables[path].dimensions)]
        by_direction: dict[int, str] = {}
        for path in candidates:
            if path not in used and (direction := self.find_direction(path)):
                by_direction.setdefault(cf_axes.DIRECTION_ORDER[direction], path)
        if not by_direction:
            # Whatever their names, as many coordinates as the axes that they span are a curvilinear grid.
            spanning = [path for path in candidates if set(self.variables[path].dimensions) == unlocated]
            if len(spanning) == len(unlocated) > 1:
                return tuple(sorted(spanning))
            return tuple(path for path in candidates if cf_axes.get_base_name(path) in POSITION_NAMES)[:1]
        # A vertical coordinate that varies over more axes, as on terrain-following levels, does not locate a cloud.
        axes = self.variables[by_direction[min(by_direction)]].dimensions
        paths = [path for _, path in sorted(by_direction.items()) if set(self.variables[path].dimensions) == set(axes)]
        spatial_count = len(unlocated & set(axes))
        return tuple(paths) if len(paths) >= spatial_count else ()

    def label_variable(self, name: str) -> None:
        variable, auxiliary_names = self.variables[name], self.list_auxiliary_coordinates(name)
        dimensions = [self.label_axis(name, axis, auxiliary_names) for axis in range(variable.values.ndim)]
        positions = self.find_positions(dimensions, auxiliary_names)
        located = {dimension for path in positions for dimension in self.variables[path].dimensions}
        spanned = [axis for axis, entry in enumerate(dimensions) if entry.name in located]
        spanned = [axis for axis in spanned if dimensions[axis].kind in ("grid", "point", None)]
        for axis in spanned:
            dimensions[axis] = Dimension("grid" if len(spanned) > 1 else "point", dimensions[axis].name)
        indices = [entry.name.removeprefix("n") for entry in dimensions]
        if {"i", "j"} <= set(indices):
            pairs = zip(dimensions, indices, strict=True)
            dimensions = [replace(entry, kind="grid") if index in ("i", "j", "k") else entry for entry, index in pairs]
        self.arrays[name] = replace(
            self.arrays[name],
            dimensions=tuple(self.drop_counters(dimensions)),
            coordinates=() if name in positions else positions,
        )

    def copy_labels_to_coordinates(self, name: str) -> None:
        array = self.arrays[name]
        for dimension in array.dimensions:
            if dimension.coordinate:
                self.arrays[dimension.coordinate] = replace(self.arrays[dimension.coordinate], dimensions=(dimension,))
        by_name = {dimension.name: dimension for dimension in array.dimensions}
        for path in array.coordinates:
            dimensions = tuple(by_name.get(key, Dimension("component", key)) for key in self.variables[path].dimensions)
            self.arrays[path] = replace(self.arrays[path], dimensions=dimensions, coordinates=())


def label_variables(variables: Mapping[str, StoredVariable]) -> LabelledArrays:
    """Decode the variables of one file, and link each to its coordinates. Names are paths from the root group."""
    arrays: LabelledArrays = {}
    for name, variable in variables.items():
        if variable.dimensions == (cf_axes.get_base_name(name),):
            # CF allows no missing value in a dimension's coordinate, so integers stay integers.
            variable = replace(
                variable, has_default_fill=variable.has_default_fill and variable.values.dtype.kind == "f"
            )
        arrays |= convert_dtype(name, LabelledArray(decode_values(variable), units=variable.get_text("units")))
    labeller = _Labeller({name: variable for name, variable in variables.items() if name in arrays}, arrays)
    names = [name for name, variable in labeller.variables.items() if len(variable.dimensions) == arrays[name].ndim]
    for name in names:
        labeller.label_variable(name)
    for name in names:
        labeller.copy_labels_to_coordinates(name)
        for key in ("bounds", "climatology", "grid_mapping"):
            if path := labeller.resolve_reference(name, variables[name].get_text(key)):
                arrays[path] = replace(arrays[path], hidden=True)
    return arrays


def convert_xarray(source: Any) -> LabelledArrays:
    """Return the variables of an `xarray.Dataset`, or a `DataArray` under the name "" with its coordinates."""
    is_dataset = hasattr(source, "data_vars")
    data = {name: source.variables[name] for name in source.data_vars} if is_dataset else {"": source.variable}
    auxiliary_names = [str(name) for name in source.coords if name not in source.dims]
    variables = {str(name): convert_decoded_variable(variable, auxiliary_names) for name, variable in data.items()}
    variables |= {str(name): convert_decoded_variable(variable) for name, variable in source.coords.variables.items()}
    return (convert_attributes(source.attrs) if is_dataset else {}) | label_variables(variables)
