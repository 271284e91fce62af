"""An array with whatever its file or Python object says about it. Every reader returns these."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from flowop.data.indexing import Index, ReadError, expand_slice, insert_item, replace_item
from flowop.data.lazy import LazyArray
from flowop.data.mesh import Association, MeshLoader
from flowop.data.units import find_conversion

AxisKind = Literal["sample", "time", "grid", "point", "component"]


@dataclass(frozen=True)
class Dimension:
    """The labels of one axis. A reader sets only what its source states, never what the values suggest."""

    kind: AxisKind | None = None
    name: str = ""
    coordinate: str = ""
    """The name of the array that holds the position or the time of each entry."""
    labels: tuple[str, ...] = ()
    """The name of each sample, component or table column."""
    periodic: bool | None = None
    period: float | None = None
    """Positions that differ by a multiple of this are the same, as longitudes are at 360."""
    is_columns: bool = False
    """Whether the entries are a table's columns, which are resampled only if they have a coordinate."""


@dataclass(frozen=True, eq=False)
class LabelledArray:
    """Numbers or text, with a `Dimension` for each axis."""

    values: LazyArray
    dimensions: tuple[Dimension, ...] = ()
    """Unlabelled ones are filled in if this is empty."""
    units: str = ""
    component_units: tuple[str, ...] = ()
    """For table columns whose units differ."""
    component_shape: tuple[int, ...] = ()
    """The shape of a tensor whose entries were flattened into the component axis."""
    coordinates: tuple[str, ...] = ()
    """The arrays that hold the positions of a mesh, a cloud or a curvilinear grid: one, or one for each of x, y, z."""
    meshes: tuple[MeshLoader, ...] = ()
    """Of a mesh's coordinate array: one mesh, or one for each sample."""
    association: Association = "point"
    """Whether those coordinates are the mesh's points or its cell centers."""
    weights: np.ndarray | None = None
    """Of a coordinate array without a mesh: quadrature weights of shape ([samples,] points)."""
    lengths: tuple[int, ...] = ()
    """Each sample's size along the one axis where they differ. That axis is padded with NaN."""
    table: str = ""
    """The name of the table that it came from."""
    column_index: int | None = None
    """Its position in that table, if it is a single column."""
    note: str = ""
    """How it was read, for error messages: the lines of a text file, for example."""
    error: str = ""
    """Why it cannot be read. It is raised only if the array is used."""
    hidden: bool = False
    """Whether listings leave it out, because other arrays show the same values. It can still be named."""

    def __post_init__(self) -> None:
        if not self.dimensions:
            object.__setattr__(self, "dimensions", (Dimension(),) * self.values.ndim)

    @classmethod
    def from_array(cls, array: np.ndarray, *dimensions: Dimension, **labels: Any) -> Self:
        return cls(LazyArray.from_array(array), dimensions, **labels)

    @classmethod
    def from_error(cls, error: str, shape: tuple[int, ...] = ()) -> Self:
        def read(index: Index) -> np.ndarray:
            raise ReadError(error)

        return cls(LazyArray(shape, np.dtype(object), read), error=error)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def size(self) -> int:
        return self.values.size

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "biufc" and self.size > 0

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind in "UT"

    @property
    def is_plain_table(self) -> bool:
        """Whether it is several columns of a table, whose rows are samples only by convention."""
        kinds = [dimension.kind for dimension in self.dimensions]
        return bool(self.table) and kinds == ["sample", None] and not self.dimensions[0].labels

    @property
    def dimension_names(self) -> tuple[str, ...]:
        return tuple(dimension.name for dimension in self.dimensions)

    def load(self) -> np.ndarray:
        return self.values.load()

    def find_axis(self, kind: AxisKind) -> int | None:
        return next((axis for axis, dimension in enumerate(self.dimensions) if dimension.kind == kind), None)

    def relabel(self, axis: int, **changes: Any) -> Self:
        """Change fields of one axis's `Dimension`."""
        return replace(self, dimensions=replace_item(self.dimensions, axis, replace(self.dimensions[axis], **changes)))

    def transpose(self, order: Sequence[int]) -> Self:
        return replace(self, values=self.values.transpose(order), dimensions=tuple(self.dimensions[i] for i in order))

    def insert_axis(self, axis: int, dimension: Dimension, size: int = 1) -> Self:
        values = self.values.insert_axis(axis, size)
        return replace(self, values=values, dimensions=insert_item(self.dimensions, axis, dimension))

    def drop_axis(self, axis: int) -> Self:
        dimensions = self.dimensions[:axis] + self.dimensions[axis + 1 :]
        return replace(self, values=self.values.drop_axis(axis), dimensions=dimensions)

    def select(self, axis: int, selection: slice | np.ndarray) -> Self:
        """Keep these indices along `axis`, in this order, with the labels that belong to them."""
        indices, dimension = expand_slice(selection, self.shape[axis]), self.dimensions[axis]

        def take(items: tuple) -> tuple:
            return tuple(items[i] for i in indices) if len(items) == self.shape[axis] else items

        changes: dict[str, Any] = {"values": self.values.select(axis, indices)}
        if dimension.kind == "sample":
            changes |= {"lengths": take(self.lengths), "meshes": take(self.meshes)}
        elif dimension.is_columns or dimension.kind == "component":
            changes["component_units"] = take(self.component_units)
        return replace(self, **changes).relabel(axis, labels=take(dimension.labels))

    def prefix_references(self, prefix: str) -> Self:
        """Return the array for a catalog in which the names of its coordinate arrays start with `prefix`."""
        dimensions = tuple(replace(d, coordinate=d.coordinate and prefix + d.coordinate) for d in self.dimensions)
        return replace(self, dimensions=dimensions, coordinates=tuple(prefix + name for name in self.coordinates))

    def convert_units(self, name: str, units: str) -> Self:
        """Return the array in `units`, or raise `ValueError` with its `name` if that is impossible."""
        factor, offset = find_conversion(name, self.units, units) if self.is_numeric else (1, 0)
        if (factor, offset) == (1, 0):
            return self
        dtype = np.result_type(self.values.dtype, np.float32)
        values = self.values.map_values(lambda block: (block * np.float64(factor) + offset).astype(dtype), dtype)
        return replace(self, values=values, units=units)


LabelledArrays = dict[str, LabelledArray]
