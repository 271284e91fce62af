"""Find the coordinates of each side: those that the user names, or else those that the arrays' labels name."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flowop.data.coordinates import Coordinates, Expectation, attach_cells, parse_coordinates, parse_grid_lines
from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.layout import GRID_LETTERS, Layout
from flowop.data.lazy import LazyArray
from flowop.data.mesh import Association
from flowop.data.reading import Side
from flowop.data.statistics import AxisStatistics
from flowop.data.units import split_header
from flowop.io.catalog import Catalog
from flowop.messages import format_names, format_option

Names = tuple[str, ...]


def has_point_axes(array: LabelledArray, shape: tuple[int, ...]) -> bool:
    """Whether the array has an axis for each axis of points of this shape."""
    sizes = [n for n, d in zip(array.shape, array.dimensions, strict=True) if d.kind not in ("sample", "component")]
    has_room = array.ndim > len(shape) or None not in [dimension.kind for dimension in array.dimensions]
    return has_room and all(sizes.count(size) >= shape.count(size) for size in shape)


def has_own_grid(arrays: Sequence[LabelledArray], coordinates: Coordinates) -> bool:
    """Whether an array of these points' size is smooth where they are unordered, and so cannot lie on them."""
    if len(coordinates.shape) > 1 or not coordinates.is_per_sample:
        return False
    if not AxisStatistics(LazyArray.from_array(coordinates.get_points()[..., 0])).compute_roughness(1) > 0.7:
        return False
    (count,) = coordinates.shape
    candidates = (array for array in arrays if count in array.shape[1:])
    return any(AxisStatistics(a.values).compute_roughness(a.shape.index(count, 1)) < 0.2 for a in candidates)


@dataclass
class Locator:
    """Reads each set of coordinate arrays once, so that sides on the same points share one object."""

    catalog: Catalog
    stated_axes: Mapping[str, str]
    drops_zero_coordinates: bool = False
    """Whether a flat mesh loses its third coordinate. For new data, the model's dimension decides that."""
    output_names: frozenset[str] = frozenset()
    _cache: dict[Names, Coordinates] = field(default_factory=dict)

    def read(self, names: Names, expected: Expectation, dimension_order: Sequence[str] = ()) -> Coordinates:
        if names not in self._cache:
            arrays = {name: self.catalog[name] for name in names}
            coordinates = parse_coordinates(arrays, expected, self.stated_axes, dimension_order)
            if coordinates.meshes and self.drops_zero_coordinates:
                coordinates = coordinates.drop_zero_coordinates()
            self._cache[names] = next(
                (other for other in self._cache.values() if other.equals(coordinates)), coordinates
            )
        return self._cache[names]

    def get_association(self, array: LabelledArray) -> Association | None:
        """Return the part of a mesh that the array lies on, if it lies on one."""
        points = self.catalog[array.coordinates[0]] if array.coordinates else None
        return points.association if points and points.meshes else None

    def find_labelled_names(self, arrays: LabelledArrays) -> Names:
        """Return the coordinate arrays that the arrays' labels name. Of a mesh, its points come before its cells."""
        # An output called y is no position of the inputs.
        labelled = {
            name: a for name, a in arrays.items() if a.coordinates and self.output_names.isdisjoint(a.coordinates)
        }
        if not labelled:
            return ()
        first = min(labelled.values(), key=lambda array: self.get_association(array) == "cell")

        # The shared cache would keep this dimension order, where a model needs its own.
        locator = Locator(self.catalog, self.stated_axes)

        def identify(array: LabelledArray) -> object:
            if self.get_association(array):
                return array.coordinates[0].replace("cell/", "")
            return locator.read(array.coordinates, Expectation(set()), first.dimension_names)

        if len({identify(array) for array in labelled.values()}) > 1:
            raise ValueError(f"{format_names(labelled)}: these arrays lie on different meshes, so fit them separately")
        return first.coordinates

    def find_position_names(self) -> Names:
        """Return the catalog's one set of point coordinates: that of its arrays, or table columns x, y and z."""
        labelled = {array.coordinates for array in self.catalog.visible.values() if array.coordinates}
        if labelled:
            return labelled.pop() if len(labelled) == 1 else ()
        columns = {split_header(name)[0].lower(): name for name, array in self.catalog.visible.items() if array.table}
        return (
            tuple(columns[letter] for letter in GRID_LETTERS if letter in columns) if {"x", "y"} <= set(columns) else ()
        )

    def add_cell_centers(self, points: Coordinates) -> Coordinates:
        """Return a mesh's points followed by its cell centers."""
        prefix, _, _ = points.names[0].rpartition("points")
        names = (*points.names, centers_name := f"{prefix}cell/points")
        if names not in self._cache:
            self._cache[names] = points.join_cell_centers(self.read((centers_name,), Expectation(set())))
        return self._cache[names]

    def find_associations(self, arrays: LabelledArrays, coordinates: Coordinates | None) -> dict[str, Association]:
        """Return the part of the mesh that each array lies on, where the coordinates are not just that part."""
        if not (coordinates and coordinates.meshes):
            return {}
        associations = {name: self.get_association(array) for name, array in arrays.items()}
        return {
            name: association
            for name, association in associations.items()
            if association and (coordinates.point_count is not None or association != coordinates.association)
        }

    def read_grid_lines(self, array: LabelledArray, layout: Layout) -> Coordinates | None:
        """Return the positions that the array's dimensions give along its grid axes, if they give any."""
        dimensions = [array.dimensions[axis] for axis in layout.point_axes]
        lines = {d.coordinate or str(i): self.catalog.arrays.get(d.coordinate) for i, d in enumerate(dimensions)}
        lines = {name: line if line and line.is_numeric else None for name, line in lines.items()}
        if not any(lines.values()):
            return None
        coordinates = parse_grid_lines(lines, layout.get_point_shape(array.shape))
        return self._cache.setdefault(
            coordinates.names, next((other for other in self._cache.values() if other.equals(coordinates)), coordinates)
        )

    def add_cells(self, coordinates: dict[Side, Coordinates], name: str | None) -> dict[Side, Coordinates]:
        """Attach the cells in the array `name` to the coordinates whose number of points they fit best."""
        if not name:
            return coordinates
        if not coordinates:
            sides = " or ".join(map(format_option, ("input_points", "output_points")))
            raise ValueError(f"{format_option('cells', name)} needs the mesh's nodes: give {sides}")
        if not self.catalog[name].is_numeric:
            raise ValueError(f"{name}: expected node indices as cells, got {self.catalog[name].values.dtype.name}")
        cells = self.catalog[name].load().astype(float)
        highest = cells[cells == cells].max(initial=0)
        nearest = min(coordinates.values(), key=lambda points: abs(math.prod(points.shape) - highest))
        meshed = attach_cells(nearest, name, cells)
        return {side: meshed if points is nearest else points for side, points in coordinates.items()}
