"""Consistency checks of a model file. Its digest does not authenticate it, so each size is checked against its tensors.

The records check the type and range of each field. These functions check the relations between fields.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from flowop.data.geometry import Geometry
from flowop.data.layout import AXIS_ORDER, UNUSED_AXIS
from flowop.data.options import Role
from flowop.data.schema import DataSchema
from flowop.data.variable import Variable
from flowop.models.architecture import Architecture
from flowop.spaces import Grid
from flowop.surrogate.normalization import Normalizer
from flowop.surrogate.serialization.architectures import ArchitectureRecord
from flowop.surrogate.serialization.records import require, require_range
from flowop.surrogate.state import TimeStepping

MAX_STEPS_PER_FRAME = 1000
"""A step is the usual interval between frames, so a rollout over the training times is bounded work."""


def check_finite_tensors(tensors: Mapping[str, Tensor]) -> None:
    for key, values in tensors.items():
        if not values.isfinite().all():
            raise ValueError(f"the tensor {key} holds NaN or infinity")


def check_finite_numbers(key: str, value: Any) -> None:
    """Check every number in the parsed JSON `value`, apart from the metrics."""
    if isinstance(value, dict):
        for member_key in value.keys() - {"metrics"}:
            check_finite_numbers(member_key, value[member_key])
    elif isinstance(value, list | tuple):
        for item in value:
            check_finite_numbers(key, item)
    elif isinstance(value, float):
        require(math.isfinite(value), key, value, "a finite number")


def check_sizes(record: ArchitectureRecord, value_count: int) -> None:
    """Check the sizes that the spaces and the module are allocated with, in a file of `value_count` values."""
    # A model file holds a mean at every node, so no grid has more nodes than the file has values.
    for space in filter(None, (record.source, record.target)):
        shape = [axis.size for axis in space.axes]
        require(math.prod(shape) <= value_count, "size", shape, f"a grid of at most {value_count} nodes")
    sizes = {"in_channels": record.in_channels, "out_channels": record.out_channels}
    sizes |= {key: record.config[key] for key in ("input_rank", "output_rank", "center_count") if key in record.config}
    for key, size in sizes.items():
        require_range(key, size, 1, value_count)
    for channel in record.scalar_channels:
        require_range("scalar_channels", channel, 0, record.out_channels - 1)
    for channel in record.amplitude_channels:
        require_range("amplitude_channels", channel, 0, record.in_channels - 1)


def _check_variable(variable: Variable, dim: int) -> None:
    axes = variable.layout.axes
    letters = axes.replace(UNUSED_AXIS, "")
    is_valid = set(letters) <= set(AXIS_ORDER) and len(set(letters)) == len(letters) and "s" in letters
    require(is_valid, "axes", axes, f"distinct letters of {AXIS_ORDER} that include s")
    if shape := variable.component_shape:
        channels = variable.layout.channels
        require(math.prod(shape) == channels, "component_shape", shape, f"a shape of {channels} entries")
    require(len(variable.embedded_shape) in (0, dim), "embedded_shape", variable.embedded_shape, f"{dim} sizes")


def _check_geometry(geometry: Geometry) -> None:
    space, transform = geometry.space, geometry.transform
    point_count = math.prod(space.shape)
    if isinstance(space, Grid):
        require(geometry.shape == space.shape, "shape", geometry.shape, f"that of the grid, {space.shape}")
    elif not space.is_per_sample:
        require(math.prod(geometry.shape) == point_count, "shape", geometry.shape, f"a shape of {point_count} points")
    require(len(transform.origin) == space.dim, "origin", transform.origin, f"{space.dim} coordinates")
    require(len(transform.directions) == space.dim, "directions", transform.directions, f"{space.dim} signs")


def _check_normalizer(role: Role, normalizer: Normalizer) -> None:
    space, prefix = normalizer.space, f"normalization.{role}"
    channel_count = sum(variable.channel_count for variable in normalizer.variables)
    scale_shape = normalizer.scale.shape
    require(scale_shape == (channel_count,), "channels", channel_count, f"the shape of {prefix}.scale, {scale_shape}")

    # The points may have differed by sample even where the model stores one reference mesh.
    is_per_channel = not isinstance(space, Grid) and normalizer.mean.ndim == 1
    field_shape = scale_shape if is_per_channel else (*space.shape, channel_count)
    expected_arrays = {
        "mean": (normalizer.mean, field_shape, "f"),
        "offset": (normalizer.offset, field_shape, "f"),
        "scale": (normalizer.scale, scale_shape, "f"),
        "valid_mask": (normalizer.valid_mask, field_shape, "b"),
        "log_transformed": (normalizer.log_transformed, scale_shape, "b"),
        "has_missing": (normalizer.has_missing, scale_shape, "b"),
    }
    if normalizer.value_range.size:
        expected_arrays["value_range"] = normalizer.value_range, (2, channel_count), "f"
    if normalizer.is_nonnegative.size:
        expected_arrays["is_nonnegative"] = normalizer.is_nonnegative, scale_shape, "b"
    is_predicted = role in ("output", "trajectory")
    if normalizer.log_shifts.size or (
        is_predicted and (normalizer.value_range.size or normalizer.log_transformed.any())
    ):
        expected_arrays["log_shifts"] = normalizer.log_shifts, scale_shape, "f"
    for name, (values, shape, kind) in expected_arrays.items():
        require(values.shape == shape, f"{prefix}.{name}.shape", values.shape, str(shape))
        expected_type = "bool" if kind == "b" else "a floating-point type"
        require(values.dtype.kind == kind, f"{prefix}.{name}.dtype", values.dtype.name, expected_type)


def _check_time_stepping(time_stepping: TimeStepping, architecture: Architecture, channel_count: int) -> None:
    stepper, space = time_stepping.stepper, architecture.source
    scales = stepper.increment_scales
    require(0 < len(scales) == channel_count, "increment_scales", scales, f"{channel_count} values")
    for key, values in {
        "growth_rates": time_stepping.growth_rates,
        "growth_decays": time_stepping.growth_decays,
    }.items():
        require(len(values) in (0, channel_count), key, values, f"{channel_count} values or none")
    require_range("out_channels", architecture.out_channels, stepper.out_channels, stepper.out_channels)
    is_plane = isinstance(space, Grid) and space.dim == 2
    require(is_plane or not stepper.advection_scale, "advection_scale", stepper.advection_scale, "0 without a 2-D grid")
    axes = stepper.nyquist_axes
    are_valid = len(axes) <= space.dim and all(axis < space.dim for axis in axes)
    require(are_valid, "nyquist_axes", axes, f"distinct axes below {space.dim}")
    require_range("history", time_stepping.history, 1, architecture.in_channels // channel_count)

    times, intervals = time_stepping.times.tolist(), np.diff(time_stepping.times)
    require(len(times) > time_stepping.history, "times", times, f"more than {time_stepping.history} values")
    require(intervals.min() > 0, "times", times, "increasing values")
    min_step = intervals.max() / MAX_STEPS_PER_FRAME
    require(time_stepping.step >= min_step, "step", time_stepping.step, f"at least {min_step:g} for these times")


def check_consistency(
    architecture: Architecture,
    schema: DataSchema,
    normalizers: Mapping[Role, Normalizer],
    time_stepping: TimeStepping | None,
) -> None:
    """Check that the parts of a model agree with each other, before its module is allocated."""
    modes, dim = architecture.modes, architecture.source.dim
    require(len(modes) in (0, dim), "modes", modes, f"{dim} values or none")
    expected_roles = ["forcing", "parameters", "trajectory"] if time_stepping else ["input", "output"]
    require(sorted(normalizers) == expected_roles, "normalizers", sorted(normalizers), f"the roles {expected_roles}")
    for variable in schema.variables:
        require(variable.role in expected_roles, "role", variable.role, f"one of {', '.join(expected_roles)}")
        _check_variable(variable, normalizers[variable.role].space.dim)
    for role, normalizer in normalizers.items():
        _check_normalizer(role, normalizer)
    _check_geometry(schema.input_geometry)
    _check_geometry(schema.output_geometry)

    if time_stepping:
        _check_time_stepping(time_stepping, architecture, normalizers["trajectory"].channel_count)
    else:
        require_range("channels", normalizers["input"].channel_count, 0, architecture.in_channels)
        require_range("channels", normalizers["output"].channel_count, 1, architecture.out_channels)
