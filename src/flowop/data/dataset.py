"""The labelled dataset that every fit, prediction and report works on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from flowop.data.geometry import Geometry
from flowop.data.lazy import Array, LazyArray
from flowop.data.options import Role
from flowop.data.point_rows import PointRows
from flowop.data.schema import DataSchema, SourceInfo
from flowop.data.variable import Variable
from flowop.messages import format_shape
from flowop.spaces import Grid, Points, Space

_ROLE_TITLES = {"parameters": "Parameter"}
_NODE_DESCRIPTIONS = {"ends": "both ends", "centres": "cell centres", "periodic": "no node at the right end"}


def _select_samples(values: Array, indices: np.ndarray) -> Array:
    return values.select(0, indices).load_if_small() if isinstance(values, LazyArray) else values[indices]


@dataclass(frozen=True, eq=False, repr=False)
class FunctionDataset:
    """Samples of input and output functions, or of trajectories, with every axis decided.

    `flowop.load_dataset` builds one from files, and `fit` from its own arguments. The geometries are as in a
    `DataSchema`, with the points of every sample.
    """

    variables: tuple[Variable, ...]
    input_geometry: Geometry
    output_geometry: Geometry
    sample_indices: np.ndarray
    """Each sample's index in the user's files or arrays, before any subset or split."""
    sample_names: tuple[str, ...] = ()
    """Each sample's file, group or key, if the source names them."""
    times: np.ndarray | None = None
    """The time of each frame, of shape (samples, frames), if the source gives them."""
    groups: np.ndarray | None = None
    """A number for each sample. Samples with the same number stay on one side of every split."""
    is_test: np.ndarray | None = None
    """Which samples `split` reserved for the test error."""
    gram: np.ndarray | None = None
    has_mask: bool = False
    """Whether values may be missing, by a mask array or by "nan"."""
    has_named_outputs: bool = False
    has_assumed_axes: bool = False
    """Whether only the shape convention decided the axes."""
    source: SourceInfo = field(default_factory=SourceInfo)
    point_rows: PointRows | None = None
    paths: tuple[Path, ...] = ()
    """Every file that was read."""
    layout_title: str = ""
    """The standard layout that the files were recognized as."""
    schema: DataSchema | None = None
    """The schema that it was conformed to."""
    read_again: Callable[[DataSchema, np.ndarray], FunctionDataset] | None = None
    """Reads the samples with these `sample_indices` from the same source, conformed to a schema."""

    def __len__(self) -> int:
        return len(self.sample_indices)

    def __getitem__(self, name: str) -> Variable:
        return {variable.name: variable for variable in self.variables}[name]

    @property
    def has_trajectories(self) -> bool:
        return bool(self.get_variables("trajectory"))

    @property
    def has_mask_array(self) -> bool:
        return any(variable.mask is not None for variable in self.variables)

    def get_variables(self, *roles: Role) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.role in roles)

    def get_values(self, *roles: Role) -> list[Array]:
        """Return the values of these roles' variables, or raise `ValueError` if the source lacked one."""
        arrays = []
        for variable in self.get_variables(*roles):
            if variable.values is None:
                raise ValueError(f"{variable.name}: the data holds no true values of this output")
            arrays.append(variable.values)
        return arrays

    def get_geometry(self, role: Role) -> Geometry:
        return self.input_geometry if role in ("input", "parameters") else self.output_geometry

    def select(self, samples: Any) -> Self:
        """Return the dataset of some samples.

        Args:
            samples: A slice, indices or a boolean mask, counted within this dataset.
        """
        indices = np.atleast_1d(np.arange(len(self))[samples])
        variables = tuple(
            replace(
                variable,
                values=None if variable.values is None else _select_samples(variable.values, indices),
                mask=variable.mask if variable.mask is None or len(variable.mask) == 1 else variable.mask[indices],
            )
            for variable in self.variables
        )
        input_geometry, output_geometry = self.input_geometry.select(indices), self.output_geometry.select(indices)
        if self.output_geometry.space is self.input_geometry.space:
            output_geometry = replace(output_geometry, space=input_geometry.space)
        return replace(
            self,
            variables=variables,
            input_geometry=input_geometry,
            output_geometry=output_geometry,
            sample_indices=self.sample_indices[indices],
            sample_names=tuple(self.sample_names[i] for i in indices) if self.sample_names else (),
            times=None if self.times is None else self.times[indices],
            groups=None if self.groups is None else self.groups[indices],
            is_test=None if self.is_test is None else self.is_test[indices],
        )

    def split_test_samples(self) -> tuple[Self, Self | None]:
        """Return the training samples, and the test samples if `split` reserved any."""
        if self.is_test is None or not self.is_test.any():
            return self, None
        training, test = (replace(self.select(chosen), is_test=None) for chosen in (~self.is_test, self.is_test))
        return training, test

    def with_values(self, values: Mapping[str, np.ndarray]) -> Self:
        """Return a copy in which the named variables hold these canonical values, such as predictions."""

        def assign(variable: Variable) -> Variable:
            if variable.name not in values:
                return variable
            new = values[variable.name]
            is_masked = variable.mask is not None and variable.role == "output"
            return replace(variable, values=np.where(variable.mask, new, np.nan) if is_masked else new)  # type: ignore[arg-type]

        return replace(self, variables=tuple(map(assign, self.variables)), read_again=None)

    def drop_padding(self) -> Self:
        """Return a dataset of one sample on that sample's real points, as points that all samples could share."""
        geometries: dict[Space, dict[str, Any]] = {}
        valid_indices = {}
        for geometry in (self.input_geometry, self.output_geometry):
            space = geometry.space.take(0)
            if geometry.space not in geometries and isinstance(space, Points) and space.valid_mask is not None:
                valid = valid_indices[geometry.space] = space.valid_mask.numpy().nonzero()[0]
                point_count = geometry.point_count and int((valid < geometry.point_count).sum())
                space = Points(space.coordinates()[space.valid_mask], space.weights()[space.valid_mask], space.box)
                geometries[geometry.space] = {"space": space, "shape": space.shape, "point_count": point_count}
            geometries.setdefault(geometry.space, {"space": space})

        def trim(variable: Variable) -> Variable:
            valid = valid_indices.get(self.get_geometry(variable.role).space)
            if valid is None or variable.values is None or not variable.is_field:
                return replace(variable, mask=None)
            return replace(variable, values=variable.values[:][..., valid, :], mask=None)

        return replace(
            self,
            variables=tuple(map(trim, self.variables)),
            input_geometry=replace(self.input_geometry, **geometries[self.input_geometry.space]),
            output_geometry=replace(self.output_geometry, **geometries[self.output_geometry.space]),
        )

    def to_arrays(self, *roles: Role) -> dict[str, Any]:
        """Return these roles' values by name, in the user's layout, node order and type."""
        pairs = zip(self.get_variables(*roles), self.get_values(*roles), strict=True)
        return {variable.name: self._restore(variable, values[:]) for variable, values in pairs}

    def _restore(self, variable: Variable, values: np.ndarray) -> Any:
        geometry, layout = self.get_geometry(variable.role), variable.layout
        first_point_axis = 2 if "t" in layout.axes else 1
        if variable.categories:
            return np.array(variable.categories)[values.argmax(-1)]
        if variable.embedded_shape:
            sizes = [size for size in variable.embedded_shape if size > 1]
            values = values.reshape(*values.shape[:first_point_axis], *sizes, -1)
        elif variable.association:
            count = geometry.point_count
            values = values[..., :count, :] if variable.association == "point" else values[..., count:, :]
        elif variable.is_field:
            values = values.reshape(*values.shape[:first_point_axis], *geometry.shape, -1)
            for axis, order in enumerate(geometry.node_order, first_point_axis):
                values = values if order is None else values.take(np.argsort(order), axis)
        if self.point_rows and variable.role == "output":
            return self.point_rows.scatter(values, self.sample_indices).astype(layout.dtype)
        array = layout.restore(values)
        if geometry.lengths and variable.is_field:
            samples, axis = np.moveaxis(array, layout.axes.index("s"), 0), layout.axes.replace("s", "").index("x")
            return [sample.take(range(size), axis) for sample, size in zip(samples, geometry.lengths, strict=True)]
        return array.reshape(*array.shape[:-1], *variable.component_shape) if variable.component_shape else array

    def create_schema(self) -> DataSchema:
        """Return what a model should remember. The fit sets `has_missing` and `requires_mask`."""
        input_geometry, output_geometry = map(_summarize_geometry, (self.input_geometry, self.output_geometry))
        if self.output_geometry.space is self.input_geometry.space:
            output_geometry = replace(output_geometry, space=input_geometry.space)
        variables = tuple(replace(variable, values=None, mask=None, source_name="") for variable in self.variables)
        return DataSchema(variables, input_geometry, output_geometry, self.source, self.has_named_outputs)

    def describe(self) -> list[str]:
        """Return lines that say how each array and axis was read."""
        lines = [f"The layout is that of {self.layout_title}."] if self.layout_title else []
        for variable in self.variables:
            if (values := variable.values) is not None:
                reading = (
                    f"{len(variable.categories)} categories" if variable.categories else variable.layout.describe()
                )
                lines.append(
                    f"{_ROLE_TITLES.get(variable.role, variable.role.capitalize())} {variable.name}: "
                    f"{len(values)} × {format_shape(values.shape[1:-1] or values.shape[-1:])}, read as {reading}"
                    + f", in {variable.units}" * bool(variable.units)
                    + ", streamed from its file" * isinstance(values, LazyArray)
                )
        if self.input_geometry.space == self.output_geometry.space:
            return lines + _describe_geometry("", self.input_geometry)
        return (
            lines
            + _describe_geometry("input ", self.input_geometry)
            + _describe_geometry("output ", self.output_geometry)
        )

    def __repr__(self) -> str:
        names = ", ".join(f"{variable.role} {variable.name}" for variable in self.variables)
        return f"<FunctionDataset of {len(self)} samples: {names}>"


def _summarize_geometry(geometry: Geometry) -> Geometry:
    """Replace clouds that differ by sample with random points in their box, since each cloud is a training design."""
    space = geometry.space
    if isinstance(space, Points) and space.is_per_sample:
        point_count = space.shape[0] if space.valid_mask is None else int(space.valid_mask[0].sum())
        extents = np.array([axis.extent for axis in space.axes], np.float32)
        coordinates = np.random.default_rng(0).random((1, point_count, space.dim), np.float32) * extents
        space = Points(coordinates, np.full(point_count, extents.prod() / point_count), space.box)
    return replace(geometry, space=space, meshes=(), node_order=(), lengths=(), alternative_nodes=())


def _describe_geometry(prefix: str, geometry: Geometry) -> list[str]:
    space, scale = geometry.space, geometry.transform.scale
    if isinstance(space, Grid):
        return [
            f"{prefix}axis".capitalize() + f" {letter}: {axis.size} points, {'' if axis.periodic else 'not '}periodic, "
            f"extent {axis.extent * scale:g}, {_NODE_DESCRIPTIONS[axis.nodes] if axis.uniform else 'unevenly spaced'}"
            for letter, axis in zip("xyz", space.axes, strict=False)
        ]
    count = f"{space.shape[0]:,} points"
    summary = f"up to {count} that differ by sample" if space.is_per_sample else f"{count} that all samples share"
    sides = "×".join(f"{axis.extent * scale:.3g}" for axis in space.axes)
    is_input = space.is_per_sample and not geometry.is_query_only and prefix != "output "
    return [f"{prefix}points: {summary}, in a box of {sides}".capitalize() + "; the geometry is an input" * is_input]
