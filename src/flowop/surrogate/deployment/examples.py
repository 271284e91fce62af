"""Random inputs that resemble the training inputs, of which a model keeps only the statistics."""

from dataclasses import replace

import numpy as np
import torch

from flowop.data.dataset import FunctionDataset
from flowop.data.variable import Variable
from flowop.surrogate.normalization import Normalizer, compute_linear_weights, split_channels
from flowop.surrogate.state import ModelState

WAVE_COUNT = 6
MISSING_FRACTION = 0.05


def _generate_frames(
    normalizer: Normalizer, batch_size: int, frame_count: int, increment: float, rng: np.random.Generator
) -> np.ndarray:
    """Return physical values (batch, frames, *points, channels): the mean plus a few long waves."""
    space, channel_count = normalizer.space, normalizer.channel_count
    points = space.coordinates().reshape(-1, space.dim).numpy() if space.dim else np.zeros((1, 0))
    wavenumbers = rng.normal(0, 4, (2, batch_size, 1, space.dim, WAVE_COUNT * channel_count))
    phases = rng.uniform(0, 2 * np.pi, (2, batch_size, 1, 1, WAVE_COUNT * channel_count))
    waves = np.cos(points @ (wavenumbers * np.tile(normalizer.is_field, WAVE_COUNT)) + phases)
    start, change = waves.reshape(2, batch_size, 1, *space.shape, WAVE_COUNT, channel_count).sum(-2) / WAVE_COUNT**0.5
    times = np.arange(frame_count).reshape(-1, *[1] * (start.ndim - 2))
    values = normalizer.mean + normalizer.scale * (start + increment * times * change)
    values[..., normalizer.log_transformed] = np.exp(values[..., normalizer.log_transformed])
    if normalizer.is_nonnegative.any():
        values = np.where(normalizer.is_nonnegative, values.clip(0), values)
    return np.where(normalizer.valid_mask, values, np.nan)


def _fit_to_variable(variable: Variable, values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Make canonical values one-hot, or project them on the variable's own grid, and round them to its type."""
    if variable.categories:
        # A category that no training sample had is a constant channel, which must stay 0.
        scores = np.where(scales > 0, values, np.where(values > 0.5, np.inf, -np.inf))
        return np.eye(len(variable.categories), dtype=np.float32)[scores.argmax(-1)]
    for axis, size in enumerate(variable.embedded_shape, 1):
        if size != values.shape[axis]:
            left, right, weights = compute_linear_weights(size, values.shape[axis])
            matrix = np.eye(size)[left] * (1 - weights[:, None]) + np.eye(size)[right] * weights[:, None]
            values = np.moveaxis(np.tensordot(np.linalg.pinv(matrix), values, (1, axis)), 0, axis)
    return values.astype(np.finfo(variable.layout.dtype).dtype)


def generate_examples(
    state: ModelState, template: FunctionDataset, batch_size: int
) -> tuple[FunctionDataset, np.ndarray]:
    """Return smooth random inputs on the points of `template`, and the mask (batch, *points) of their valid values.

    States have as many frames as the history, and forcing has two.
    """
    rng, stepping = np.random.default_rng(batch_size), state.time_stepping
    input_geometry, output_geometry = template.input_geometry, template.output_geometry
    space, output_space = input_geometry.space.take(0), output_geometry.space.take(0)
    output_space = space if output_geometry.space is input_geometry.space else output_space
    is_valid = rng.random((batch_size, *space.shape)) > MISSING_FRACTION
    is_valid.flat[0] = False
    frame_counts = {"trajectory": stepping.history, "forcing": 2} if stepping else {}
    increment = min(stepping.stepper.increment_scales) if stepping else 0

    arrays = {}
    for role in (role for role in state.input_roles if template.get_variables(role)):
        normalizer, variables = state.normalizers[role], template.get_variables(role)
        normalizer = normalizer.resample(space) if normalizer.has_fields else normalizer
        frames = _generate_frames(normalizer, batch_size, frame_counts.get(role, 1), increment, rng)
        parts = split_channels(torch.from_numpy(frames).flatten(0, 1), variables)
        ends = np.cumsum([variable.channel_count for variable in variables])
        for variable, end in zip(variables, ends, strict=True):
            channels = slice(end - variable.channel_count, end)
            values = _fit_to_variable(variable, parts[variable.name].numpy(), normalizer.scale[channels])
            values = values.reshape(batch_size, -1, *values.shape[1:])
            can_be_missing = normalizer.valid_mask.all() or state.schema.requires_mask
            if variable.is_field and not variable.embedded_shape and can_be_missing:
                values = np.where(~is_valid[:, None, ..., None] & normalizer.has_missing[channels], np.nan, values)
            arrays[variable.name] = values if role in frame_counts else values[:, 0]

    return FunctionDataset(
        tuple(replace(variable, values=arrays.get(variable.name), mask=None) for variable in template.variables),
        replace(input_geometry, space=space, lengths=(), meshes=()),
        replace(output_geometry, space=output_space, lengths=(), meshes=()),
        np.arange(batch_size),
    ), is_valid
