"""The stored form of a `DataSchema`. Its spaces are those of the architecture, and are stored there."""

from typing import Annotated, Literal

from msgspec import Meta, field

from flowop.data.geometry import CoordinateTransform, Geometry
from flowop.data.layout import Layout
from flowop.data.schema import DataSchema, SourceInfo
from flowop.data.variable import Variable
from flowop.models.presets.config import Count, PositiveFloat
from flowop.spaces import Space
from flowop.surrogate.serialization.architectures import MAX_DIM, Index
from flowop.surrogate.serialization.records import Record

MAX_AXIS_SIZE = 2**32
MAX_AXIS_COUNT = 32

Shape = Annotated[tuple[Annotated[int, Meta(ge=1, le=MAX_AXIS_SIZE)], ...], Meta(max_length=MAX_DIM)]
StoredRole = Literal["input", "output", "trajectory", "parameters", "forcing"]


class VariableRecord(Record, frozen=True):
    name: str = field(name="name")
    role: StoredRole = field(name="role")
    axes: Annotated[str, Meta(max_length=MAX_AXIS_COUNT)] = field(name="axes")
    channels: Count = field(name="channels")
    dtype: Literal["float32", "float64", "complex64", "complex128"] = field(name="dtype")
    units: str = field(default="", name="units")
    components: tuple[str, ...] = field(default=(), name="components")
    component_units: tuple[str, ...] = field(default=(), name="component_units")
    component_shape: tuple[Count, ...] = field(default=(), name="component_shape")
    categories: tuple[str, ...] = field(default=(), name="categories")
    dimension_names: tuple[str, ...] = field(default=(), name="dimension_names")
    embedded_shape: Shape = field(default=(), name="embedded_shape")
    association: Literal["point", "cell"] | None = field(default=None, name="association")
    is_from_columns: bool = field(default=False, name="is_from_columns")
    has_missing: bool = field(default=False, name="has_missing")


class GeometryRecord(Record, frozen=True):
    shape: Shape = field(name="shape")
    origin: tuple[float, ...] = field(name="origin")
    directions: tuple[Literal[-1, 1], ...] = field(name="directions")
    scale: PositiveFloat = field(name="scale")
    units: tuple[str, ...] = field(default=(), name="units")
    is_query_only: bool = field(default=False, name="is_query_only")
    assumed_nodes: bool = field(default=False, name="assumed_nodes")
    truncating_stride: tuple[Count, ...] = field(default=(), name="truncating_stride")
    point_count: Index | None = field(default=None, name="point_count")


class SourceRecord(Record, frozen=True):
    input_points: tuple[str, ...] = field(default=(), name="input_points")
    output_points: tuple[str, ...] = field(default=(), name="output_points")
    cells: str | None = field(default=None, name="cells")
    mask: tuple[str, ...] = field(default=(), name="mask")
    times: tuple[str, ...] = field(default=(), name="times")
    initial: tuple[str, ...] = field(default=(), name="initial")
    group: str | None = field(default=None, name="group")
    key: str | None = field(default=None, name="key")
    header: Literal["yes", "no"] | None = field(default=None, name="header")
    seed: Index = field(default=0, name="seed")
    has_point_rows: bool = field(default=False, name="has_point_rows")
    has_prepended_initial: bool = field(default=False, name="has_prepended_initial")
    single_sample_arrays: tuple[str, ...] = field(default=(), name="single_sample_arrays")
    time_units: str = field(default="", name="time_units")


class SchemaRecord(Record, frozen=True):
    variables: tuple[VariableRecord, ...] = field(name="variables")
    input_geometry: GeometryRecord = field(name="input_geometry")
    output_geometry: GeometryRecord = field(name="output_geometry")
    source: SourceRecord = field(default=SourceRecord(), name="source")
    has_named_outputs: bool = field(default=False, name="has_named_outputs")
    requires_mask: bool = field(default=False, name="requires_mask")


def _encode_variable(variable: Variable) -> VariableRecord:
    return VariableRecord(
        name=variable.name,
        role=variable.role,
        axes=variable.layout.axes,
        channels=variable.layout.channels,
        dtype=variable.layout.dtype,  # type: ignore[arg-type]
        units=variable.units,
        components=variable.components,
        component_units=variable.component_units,
        component_shape=variable.component_shape,
        categories=variable.categories,
        dimension_names=variable.dimension_names,
        embedded_shape=variable.embedded_shape,
        association=variable.association,
        is_from_columns=variable.is_from_columns,
        has_missing=variable.has_missing,
    )


def _decode_variable(record: VariableRecord) -> Variable:
    return Variable(
        name=record.name,
        role=record.role,
        layout=Layout(record.axes, record.channels, record.dtype),
        units=record.units,
        components=record.components,
        component_units=record.component_units,
        component_shape=record.component_shape,
        categories=record.categories,
        dimension_names=record.dimension_names,
        embedded_shape=record.embedded_shape,
        association=record.association,
        is_from_columns=record.is_from_columns,
        has_missing=record.has_missing,
    )


def _encode_geometry(geometry: Geometry) -> GeometryRecord:
    return GeometryRecord(
        shape=geometry.shape,
        origin=geometry.transform.origin,
        directions=geometry.transform.directions,  # type: ignore[arg-type]
        scale=geometry.transform.scale,
        units=geometry.transform.units,
        is_query_only=geometry.is_query_only,
        assumed_nodes=geometry.assumed_nodes,
        truncating_stride=geometry.truncating_stride,
        point_count=geometry.point_count,
    )


def _decode_geometry(record: GeometryRecord, space: Space) -> Geometry:
    return Geometry(
        space=space,
        transform=CoordinateTransform(record.origin, record.directions, record.scale, record.units),
        shape=record.shape,
        is_query_only=record.is_query_only,
        assumed_nodes=record.assumed_nodes,
        truncating_stride=record.truncating_stride,
        point_count=record.point_count,
    )


def _encode_source(source: SourceInfo) -> SourceRecord:
    return SourceRecord(
        input_points=source.input_points,
        output_points=source.output_points,
        cells=source.cells,
        mask=source.mask,
        times=source.times,
        initial=source.initial,
        group=source.group,
        key=source.key,
        header=source.header,  # type: ignore[arg-type]
        seed=source.seed,
        has_point_rows=source.has_point_rows,
        has_prepended_initial=source.has_prepended_initial,
        single_sample_arrays=source.single_sample_arrays,
        time_units=source.time_units,
    )


def _decode_source(record: SourceRecord) -> SourceInfo:
    return SourceInfo(
        input_points=record.input_points,
        output_points=record.output_points,
        cells=record.cells,
        mask=record.mask,
        times=record.times,
        initial=record.initial,
        group=record.group,
        key=record.key,
        header=record.header,
        seed=record.seed,
        has_point_rows=record.has_point_rows,
        has_prepended_initial=record.has_prepended_initial,
        single_sample_arrays=record.single_sample_arrays,
        time_units=record.time_units,
    )


def encode_schema(schema: DataSchema) -> SchemaRecord:
    return SchemaRecord(
        variables=tuple(map(_encode_variable, schema.variables)),
        input_geometry=_encode_geometry(schema.input_geometry),
        output_geometry=_encode_geometry(schema.output_geometry),
        source=_encode_source(schema.source),
        has_named_outputs=schema.has_named_outputs,
        requires_mask=schema.requires_mask,
    )


def decode_schema(record: SchemaRecord, input_space: Space, output_space: Space) -> DataSchema:
    return DataSchema(
        variables=tuple(map(_decode_variable, record.variables)),
        input_geometry=_decode_geometry(record.input_geometry, input_space),
        output_geometry=_decode_geometry(record.output_geometry, output_space),
        source=_decode_source(record.source),
        has_named_outputs=record.has_named_outputs,
        requires_mask=record.requires_mask,
    )
