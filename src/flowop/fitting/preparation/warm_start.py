"""Start a fit from a fitted model: its options, normalization and weights carry over to the new data."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from flowop.data.dataset import FunctionDataset
from flowop.data.options import Role
from flowop.fitting.preparation.statistics import fit_frame_normalizer, fit_normalizer
from flowop.messages import format_option
from flowop.models.architecture import Architecture
from flowop.options import FitOptions
from flowop.surrogate import BaseSurrogate
from flowop.surrogate.binding import select_model_spaces
from flowop.surrogate.normalization import Normalizer, apply_log_transform, stack_channels
from flowop.surrogate.serialization import load_model
from flowop.surrogate.state import ModelState

CHECKED_CHUNK_SAMPLES = 16


def _create_error(reason: str) -> ValueError:
    return ValueError(f"{format_option('start_from')}: {reason}")


def load_start_model(start_from: Any) -> ModelState:
    """Return the state of a fitted network, or of the one at a path. A fit never changes it."""
    if isinstance(start_from, str | PathLike):
        state = load_model(Path(start_from))
    elif isinstance(start_from, BaseSurrogate):
        state = start_from.state
    else:
        raise _create_error(f"expected a fitted model or its path, got {type(start_from).__name__}")
    if state.architecture.spec.is_closed_form:
        raise _create_error(f"{state.architecture.name} is solved, not trained: fit the old and new data together")
    return state


def check_data_kind(start: ModelState, has_trajectories: bool) -> None:
    if start.schema.has_trajectories != has_trajectories:
        kind = "trajectories" if start.schema.has_trajectories else "pairs of inputs and outputs"
        raise _create_error(f"the model was fitted on {kind}, so it needs data of that kind")


def inherit_options(options: FitOptions, start: ModelState) -> FitOptions:
    """Return `options` with the kind of model of `start`. Raise `ValueError` if they ask for another architecture."""
    architecture, defaults = start.architecture, FitOptions()
    inherited: dict[str, Any] = {
        "model": architecture.name,
        "continuous": architecture.continuous,
        "history": start.time_stepping.history if start.time_stepping else 1,
    }
    names = filter(architecture.spec.has_field, ("width", "depth", "slope", "kernel", "radius"))
    sizes = {name: getattr(architecture.config, name) for name in names} | {"modes": max(architecture.modes, default=0)}
    for name, value in (inherited | sizes).items():
        if (requested := getattr(options, name)) not in (value, getattr(defaults, name)):
            raise ValueError(f"{format_option(name, requested)}: the model to start from has {value}: omit the option")
    return replace(options, **inherited)


def _move_normalizer(old: Normalizer, dataset: FunctionDataset, role: Role) -> Normalizer:
    """Return the old statistics, which the weights expect, on the points of the new data."""
    space = dataset.get_geometry(role).space
    moved = replace(old, space=space) if space.is_per_sample else old.resample(space)
    shape = (old.channel_count,) if space.is_per_sample else (*space.shape, old.channel_count)
    mean, offset, valid_mask = (
        np.broadcast_to(values, (1, *shape))[0].copy() if values.size else np.empty(shape, values.dtype)
        for values in (moved.mean, moved.offset, moved.valid_mask)
    )
    return replace(moved, variables=dataset.get_variables(role), mean=mean, offset=offset, valid_mask=valid_mask)


def _check_constant_inputs(normalizer: Normalizer, dataset: FunctionDataset, start: ModelState) -> None:
    if normalizer.scale.all():
        return
    for indices in np.array_split(np.arange(len(dataset)), max(1, len(dataset) // CHECKED_CHUNK_SAMPLES)):
        space = normalizer.space.take(indices)
        values = stack_channels(dataset.get_values("input"), indices, space)
        is_resampled = space != start.architecture.source
        normalizer.resample(space).check_values(values, dataset.sample_indices[indices], is_resampled=is_resampled)


def _adopt_constant_fields(normalizer: Normalizer, dataset: FunctionDataset) -> Normalizer:
    """Replace each interpolated constant field by that of the new data, which later inputs are compared with."""
    if normalizer.local_ranges is None or normalizer.space.is_per_sample:
        return normalizer
    first = stack_channels(dataset.get_values("input"), np.arange(1), normalizer.space)
    values = apply_log_transform(first, normalizer.log_transformed, normalizer.log_shifts)[0].numpy()
    is_adopted = (normalizer.scale == 0) & np.isfinite(values)
    mean, offset = (np.where(is_adopted, values, statistic) for statistic in (normalizer.mean, normalizer.offset))
    return replace(normalizer, mean=mean, offset=offset, local_ranges=None)


def _update_predicted_role(old: Normalizer, measured: Normalizer) -> Normalizer:
    """Return the old statistics with the mean of the new data, and a range that covers both."""
    ranges = np.concatenate([old.value_range.reshape(-1, old.channel_count), measured.value_range])
    value_range = np.stack([ranges.min(0), ranges.max(0)])
    log_shifts = old.log_shifts if old.log_shifts.size else measured.log_shifts
    return replace(old, mean=measured.mean, value_range=value_range, log_shifts=log_shifts)


def inherit_normalizers(start: ModelState, dataset: FunctionDataset, indices: np.ndarray) -> dict[Role, Normalizer]:
    """Return the normalizers of `start` on the new points. The predicted role gets the mean of the new data."""
    source, target = dataset.input_geometry.space, dataset.output_geometry.space
    if select_model_spaces(start.architecture, source, target) != (source, target):
        raise _create_error("this model can only be trained further on its own grid or points")
    normalizers = {role: _move_normalizer(old, dataset, role) for role, old in start.normalizers.items()}
    if dataset.has_trajectories:
        measured = fit_frame_normalizer(dataset.get_variables("trajectory"), target, indices)
        return normalizers | {"trajectory": _update_predicted_role(normalizers["trajectory"], measured)}

    measured = fit_normalizer(dataset.get_variables("output"), target, np.arange(len(dataset)))
    _check_constant_inputs(normalizers["input"], dataset, start)
    output = _update_predicted_role(normalizers["output"], measured)
    is_invalid = output.log_transformed & (measured.value_range[0] + output.log_shifts <= 0)
    if is_invalid.any():
        raise _create_error(
            f"the model fits the logarithm of output channel {is_invalid.argmax()}, so it needs positive values, "
            f"got {measured.value_range[0, is_invalid.argmax()]:g}"
        )
    if (is_changed := (measured.scale > 0) & (normalizers["output"].scale == 0)).any():
        raise _create_error(f"output channel {is_changed.argmax()} was constant for that model, but varies here")
    inputs = _adopt_constant_fields(normalizers["input"], dataset)
    return {"input": inputs, "output": replace(output, has_missing=measured.has_missing)}


def inherit_architecture(start: ModelState, planned: Architecture) -> Architecture:
    """Return the architecture of `start` on the spaces of `planned`."""
    old, spec = start.architecture, start.architecture.spec
    if (planned.in_channels, planned.out_channels) != (old.in_channels, old.out_channels):
        raise _create_error(
            f"the model maps {old.in_channels} channels to {old.out_channels}, "
            f"but the data {planned.in_channels} to {planned.out_channels}"
        )
    if (spec.has_fixed_source and planned.source != old.source) or (
        spec.has_fixed_target and planned.target != old.target
    ):
        raise _create_error(f"a {old.name} model can only be trained further on its own points")
    return replace(old, source=planned.source, target=planned.target)


def copy_weights(start: ModelState, module: nn.Module) -> None:
    weights = start.module.state_dict()
    if {key: w.shape for key, w in module.state_dict().items()} != {key: w.shape for key, w in weights.items()}:
        raise _create_error("the model was built for another kind of grid or points than this data has")
    module.load_state_dict(weights)
