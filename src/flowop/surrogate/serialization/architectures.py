"""The stored form of an `Architecture` and its spaces, for model files and checkpoints."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, field
from torch import Tensor

from flowop.data.geometry import get_bounding_grid
from flowop.models.architecture import Architecture
from flowop.models.presets.config import Count, PositiveFloat
from flowop.models.registry import MODEL_SPECS
from flowop.spaces import Axis, Grid, Points, Space
from flowop.surrogate.serialization.records import Record, decode_record, encode_record, require

MAX_DIM = 3
Index = Annotated[int, Meta(ge=0)]


class AxisRecord(Record, frozen=True):
    size: Count = field(name="size")
    extent: PositiveFloat = field(name="extent")
    periodic: bool = field(name="periodic")
    nodes: Literal["ends", "centres", "periodic"] = field(name="nodes")
    positions: tuple[float, ...] | None = field(default=None, name="positions")


class SpaceRecord(Record, frozen=True):
    """A grid, or the bounding box of the points in the tensors `SIDE.coordinates` and `SIDE.weights`."""

    axes: Annotated[tuple[AxisRecord, ...], Meta(max_length=MAX_DIM)] = field(name="axes")
    has_points: bool = field(default=False, name="has_points")


class ArchitectureRecord(Record, frozen=True):
    name: str = field(name="name")
    config: dict[str, Any] = field(name="config")
    in_channels: Count = field(name="in_channels")
    out_channels: Count = field(name="out_channels")
    source: SpaceRecord = field(name="source")
    target: SpaceRecord | None = field(default=None, name="target")
    """None if the target is the source."""
    scalar_channels: tuple[Index, ...] = field(default=(), name="scalar_channels")
    amplitude_channels: tuple[Index, ...] = field(default=(), name="amplitude_channels")
    coordinate_channel_count: Annotated[int, Meta(ge=0, le=MAX_DIM)] = field(default=0, name="coordinate_channels")


def _encode_space(space: Space, tensors: dict[str, Tensor], prefix: str) -> SpaceRecord:
    if isinstance(space, Points):
        tensors[f"{prefix}.coordinates"] = space.coordinates().clone()
        tensors[f"{prefix}.weights"] = space.weights().clone()
    axes = tuple(
        AxisRecord(axis.size, axis.extent, axis.periodic, axis.nodes, axis.positions)
        for axis in get_bounding_grid(space).axes
    )
    return SpaceRecord(axes, has_points=isinstance(space, Points))


def _decode_space(record: SpaceRecord, tensors: Mapping[str, Tensor], prefix: str) -> Space:
    grid = Grid(tuple(Axis(axis.size, axis.extent, axis.periodic, axis.nodes, axis.positions) for axis in record.axes))
    if not record.has_points:
        return grid
    return Points(tensors[f"{prefix}.coordinates"], tensors[f"{prefix}.weights"], grid)


def encode_architecture(architecture: Architecture, tensors: dict[str, Tensor], prefix: str = "") -> ArchitectureRecord:
    """Return the record of `architecture`, and add its points to `tensors` under keys that start with `prefix`."""
    source, target = architecture.source, architecture.target
    return ArchitectureRecord(
        name=architecture.name,
        config=encode_record(architecture.config),
        in_channels=architecture.in_channels,
        out_channels=architecture.out_channels,
        source=_encode_space(source, tensors, f"{prefix}source"),
        target=None if target == source else _encode_space(target, tensors, f"{prefix}target"),
        scalar_channels=architecture.scalar_channels,
        amplitude_channels=architecture.amplitude_channels,
        coordinate_channel_count=architecture.coordinate_channel_count,
    )


def decode_architecture(record: ArchitectureRecord, tensors: Mapping[str, Tensor], prefix: str = "") -> Architecture:
    """Invert `encode_architecture`, or raise `ValueError`."""
    require(record.name in MODEL_SPECS, "name", record.name, f"one of {', '.join(MODEL_SPECS)}")
    source = _decode_space(record.source, tensors, f"{prefix}source")
    target = source if record.target is None else _decode_space(record.target, tensors, f"{prefix}target")
    return Architecture(
        name=record.name,
        source=source,
        target=target,
        in_channels=record.in_channels,
        out_channels=record.out_channels,
        config=decode_record(record.config, MODEL_SPECS[record.name].config_type),
        scalar_channels=record.scalar_channels,
        amplitude_channels=record.amplitude_channels,
        coordinate_channel_count=record.coordinate_channel_count,
    )
