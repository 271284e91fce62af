"""The stored form of a `ModelState`: the header of a model file, and the keys of its tensors."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from msgspec import Meta, field
from torch import Tensor

from flowop.data.options import Role
from flowop.data.schema import DataSchema
from flowop.models.presets.config import PositiveFloat
from flowop.models.stepping import Stepper
from flowop.surrogate.intervals import Calibration
from flowop.surrogate.normalization import Normalizer
from flowop.surrogate.ood import OutOfDistributionDetector
from flowop.surrogate.serialization.architectures import ArchitectureRecord, Index, encode_architecture
from flowop.surrogate.serialization.records import Record
from flowop.surrogate.serialization.schemas import SchemaRecord, StoredRole, encode_schema
from flowop.surrogate.serialization.weights import export_weights
from flowop.surrogate.state import ModelState, TimeStepping

FORMAT = 3
MAX_HISTORY = 64
WEIGHTS_PREFIX = "model."

# Attribute name: stored name. To rename an attribute, change the left side only.
NORMALIZER_ARRAYS = {
    "mean": "mean",
    "offset": "offset",
    "scale": "scale",
    "log_transformed": "log_transformed",
    "has_missing": "has_missing",
    "valid_mask": "valid_mask",
    "value_range": "value_range",
    "is_nonnegative": "is_nonnegative",
    "log_shifts": "log_shifts",
}
OPTIONAL_ARRAYS = ("value_range", "is_nonnegative", "log_shifts")
"""The attributes that keep their defaults if a file lacks their tensors."""
CALIBRATION_ARRAYS = {
    "powers": "powers",
    "profile": "profile",
    "growth": "growth",
    "quantiles": "quantiles",
    "sample_maxima": "sample_maxima",
    "correlation": "correlation",
}
OOD_ARRAYS = {
    "center": "center",
    "components": "components",
    "standard_deviations": "standard_deviations",
    "floors": "floors",
    "medians": "medians",
    "ranges": "ranges",
    "threshold": "threshold",
}


class NormalizerRecord(Record, frozen=True):
    """Its statistics are the tensors `normalization.ROLE.*`."""

    role: StoredRole = field(name="role")
    has_boundary_distance: bool = field(default=False, name="has_boundary_distance")


class TimeSteppingRecord(Record, frozen=True):
    step: PositiveFloat = field(name="step")
    history: Annotated[int, Meta(ge=1, le=MAX_HISTORY)] = field(name="history")
    times: tuple[float, ...] = field(name="times")
    increment_scales: tuple[PositiveFloat, ...] = field(name="increment_scales")
    has_missing: bool = field(default=False, name="has_missing")
    advection_scale: Annotated[float, Meta(ge=0)] = field(default=0.0, name="advection_scale")
    nyquist_axes: tuple[Index, ...] = field(default=(), name="nyquist_axes")
    growth_rates: tuple[Annotated[float, Meta(ge=0)], ...] = field(default=(), name="growth_rates")
    growth_decays: tuple[Annotated[float, Meta(ge=0)], ...] = field(default=(), name="growth_decays")


class ModelRecord(Record, frozen=True):
    format_version: int = field(name="format")
    architecture: ArchitectureRecord = field(name="architecture")
    schema: SchemaRecord = field(name="schema")
    normalizers: tuple[NormalizerRecord, ...] = field(name="normalizers")
    metrics: dict[str, Any] = field(name="metrics")
    time_stepping: TimeSteppingRecord | None = field(default=None, name="time_stepping")
    masks_outputs: bool = field(default=False, name="masks_outputs")


def encode_arrays(owner: object, stored_names: Mapping[str, str], prefix: str) -> dict[str, Tensor]:
    """Return the attributes of `owner` that `stored_names` lists, as tensors under the keys `PREFIX.STORED_NAME`."""
    return {
        f"{prefix}.{stored_name}": torch.from_numpy(np.array(getattr(owner, attribute), order="C"))
        for attribute, stored_name in stored_names.items()
    }


def decode_arrays(tensors: Mapping[str, Tensor], stored_names: Mapping[str, str], prefix: str) -> dict[str, Any]:
    """Invert `encode_arrays`: return the arrays by attribute name."""
    keys = {attribute: f"{prefix}.{stored_name}" for attribute, stored_name in stored_names.items()}
    for attribute, key in keys.items():
        if key not in tensors and attribute not in OPTIONAL_ARRAYS:
            raise ValueError(f"the tensor {key} is missing")
    return {attribute: tensors[key].numpy() for attribute, key in keys.items() if key in tensors}


def select_tensors(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose keys start with `prefix`, under the rest of their keys."""
    return {key.removeprefix(prefix): values for key, values in tensors.items() if key.startswith(prefix)}


def encode_time_stepping(time_stepping: TimeStepping) -> TimeSteppingRecord:
    stepper = time_stepping.stepper
    return TimeSteppingRecord(
        step=time_stepping.step,
        history=time_stepping.history,
        times=tuple(time_stepping.times.tolist()),
        increment_scales=stepper.increment_scales,
        has_missing=stepper.has_missing,
        advection_scale=stepper.advection_scale,
        nyquist_axes=stepper.nyquist_axes,
        growth_rates=time_stepping.growth_rates,
        growth_decays=time_stepping.growth_decays,
    )


def decode_time_stepping(record: TimeSteppingRecord) -> TimeStepping:
    stepper = Stepper(
        increment_scales=record.increment_scales,
        has_missing=record.has_missing,
        advection_scale=record.advection_scale,
        nyquist_axes=record.nyquist_axes,
    )
    times = np.array(record.times)
    return TimeStepping(stepper, record.step, record.history, times, record.growth_rates, record.growth_decays)


def decode_normalizers(
    record: ModelRecord, tensors: Mapping[str, Tensor], schema: DataSchema
) -> dict[Role, Normalizer]:
    normalizers = {}
    for entry in record.normalizers:
        geometry = schema.output_geometry if entry.role == "output" else schema.input_geometry
        normalizers[entry.role] = Normalizer(
            variables=schema.get_variables(entry.role),
            space=geometry.space,
            has_boundary_distance=entry.has_boundary_distance,
            **decode_arrays(tensors, NORMALIZER_ARRAYS, f"normalization.{entry.role}"),
        )
    return normalizers


def decode_calibration(tensors: Mapping[str, Tensor]) -> Calibration | None:
    if not select_tensors(tensors, "calibration."):
        return None
    return Calibration(**decode_arrays(tensors, CALIBRATION_ARRAYS, "calibration"))


def decode_ood_detector(tensors: Mapping[str, Tensor]) -> OutOfDistributionDetector | None:
    if not select_tensors(tensors, "ood."):
        return None
    return OutOfDistributionDetector(**decode_arrays(tensors, OOD_ARRAYS, "ood"))


def encode_state(state: ModelState) -> tuple[ModelRecord, dict[str, Tensor]]:
    """Return the header and the tensors of a model file."""
    tensors = {WEIGHTS_PREFIX + key: values.cpu() for key, values in export_weights(state.module).items()}
    for role, normalizer in state.normalizers.items():
        tensors |= encode_arrays(normalizer, NORMALIZER_ARRAYS, f"normalization.{role}")
    if state.calibration is not None:
        tensors |= encode_arrays(state.calibration, CALIBRATION_ARRAYS, "calibration")
    if state.ood_detector is not None:
        tensors |= encode_arrays(state.ood_detector, OOD_ARRAYS, "ood")
    record = ModelRecord(
        format_version=FORMAT,
        architecture=encode_architecture(state.architecture, tensors),
        schema=encode_schema(state.schema),
        normalizers=tuple(
            NormalizerRecord(role, normalizer.has_boundary_distance) for role, normalizer in state.normalizers.items()
        ),
        metrics=state.metrics,
        time_stepping=None if state.time_stepping is None else encode_time_stepping(state.time_stepping),
        masks_outputs=state.masks_outputs,
    )
    return record, tensors
