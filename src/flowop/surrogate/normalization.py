"""Stack variables along one channel axis, and convert between physical and normalized values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from flowop.data.lazy import Array
from flowop.data.variable import Variable
from flowop.spaces import Points, Space
from flowop.spaces.resampling import interpolate
from flowop.surrogate.local_ranges import compute_local_ranges

BOUNDARY_LENGTH_SCALES = (0.04, 0.2)
CONSTANT_TOLERANCE = 1e-3
RESAMPLING_TOLERANCE = 0.1
"""How much a constant field may differ at a point, relative to its range: on the training points, and on others."""
ROUNDOFF = 1e-6
ZERO_TOLERANCE = 1e-12


def fill_padding(values: Tensor, space: Space) -> Tensor:
    """Return values of shape (..., batch, *space.shape, channels) with NaN at the padding points."""
    if space.valid_mask is None:
        return values
    return values.masked_fill(~space.valid_mask.to(values.device)[..., None], torch.nan)


def compute_linear_weights(size: int, new_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each new node's left and right neighbor, and the right one's weight, with both ends aligned."""
    positions = np.linspace(0, size - 1, new_size)
    return np.floor(positions).astype(int), np.ceil(positions).astype(int), positions % 1


def _expand_to_shape(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Broadcast a vector or an axis of size 1, and linearly interpolate an axis of any other size."""
    if values.shape[1:-1] == shape:
        return values
    if values.ndim == 2:
        values = values[:, *[None] * len(shape)]
    for axis, size in enumerate(shape, 1):
        if values.shape[axis] not in (1, size):
            left, right, weights = map(torch.from_numpy, compute_linear_weights(values.shape[axis], size))
            weights = weights.to(values).view(-1, *[1] * (values.ndim - axis - 1))
            left_values, right_values = (values.index_select(axis, nodes.to(values.device)) for nodes in (left, right))
            values = left_values + weights * (right_values - left_values)
    return values.expand(-1, *shape, -1)


def concatenate_channels(tensors: Sequence[Tensor], space: Space) -> Tensor:
    """Return one new tensor (batch, *space.shape, channels) from the canonical tensors of several variables."""
    return fill_padding(torch.cat([_expand_to_shape(values, space.shape) for values in tensors], -1), space)


def stack_channels(arrays: Sequence[Array], indices: np.ndarray, space: Space) -> Tensor:
    """Read samples as one float64 tensor of shape (samples, *space.shape, channels), with NaN at the padding.

    Args:
        arrays: Canonical values without a time axis. A vector becomes a constant function.
        indices: The samples to read.
        space: The space of those samples.
    """
    if not arrays:
        return torch.empty(len(indices), *space.shape, 0, dtype=torch.float64)
    return concatenate_channels([torch.from_numpy(np.asarray(array[indices], float)) for array in arrays], space)


def stack_frames(arrays: Sequence[Array], indices: np.ndarray, space: Space, frame_count: int) -> Tensor:
    """Like `stack_channels`, for the first frames of trajectories: (frames, samples, *space.shape, channels)."""
    samples, all_indices = [array[indices] for array in arrays], np.arange(len(indices))
    channel_count = sum(array.shape[-1] for array in arrays)
    frames = torch.empty(frame_count, len(indices), *space.shape, channel_count, dtype=torch.float64)
    for frame in range(frame_count if arrays else 0):
        frames[frame] = stack_channels([values[:, frame] for values in samples], all_indices, space)
    return frames


def split_channels(values: Tensor, variables: Sequence[Variable]) -> dict[str, Tensor]:
    """Invert `concatenate_channels`. A vector is the mean of its constant function over the valid points."""
    parts = {}
    for variable, part in zip(variables, values.split([v.channel_count for v in variables], -1), strict=True):
        if not variable.is_field and part.ndim > 2:
            is_valid = ~part.isnan().flatten(1, -2)
            part = part.flatten(1, -2).masked_fill(~is_valid, 0).sum(1) / is_valid.to(part.dtype).sum(1)
        parts[variable.name] = part
    return parts


def list_channel_names(variables: Sequence[Variable]) -> dict[str, list[int]]:
    """Return the stacked channels that each name selects: NAME, NAME:INDEX, NAME:COMPONENT or COMPONENT."""
    channels_by_name, start = {}, 0
    for variable in variables:
        channels = list(range(start, start + variable.channel_count))
        channels_by_name[variable.name] = channels
        channels_by_name |= {f"{variable.name}:{channel - start}": [channel] for channel in channels}
        if len(variable.components) == len(channels):
            for component, channel in zip(variable.components, channels, strict=True):
                channels_by_name.setdefault(f"{variable.name}:{component}", [channel])
                channels_by_name.setdefault(component, [channel])
        start += variable.channel_count
    return channels_by_name


def apply_log_transform(values: Tensor, log_transformed: np.ndarray, shifts: np.ndarray) -> Tensor:
    """Take the logarithm of some channels. A non-positive value gives -inf, so it is not mistaken for missing."""
    if not log_transformed.any():
        return values
    is_selected = torch.from_numpy(log_transformed).to(values.device)
    shifted = values + torch.from_numpy(shifts).to(values) if shifts.any() else values
    return torch.where(is_selected, shifted.where(is_selected, 1).clamp(min=0).log(), values)


@dataclass(frozen=True, eq=False)
class Normalizer:
    """The training statistics of one role's variables, stacked along the channel axis."""

    variables: tuple[Variable, ...]
    space: Space
    mean: np.ndarray
    """Of shape (*space.shape, channels), or (channels,) if the points differ by sample.

    For a log-transformed input it is the mean of the logarithm. For an output it is always in physical units.
    """
    offset: np.ndarray
    """The subtracted value, shaped like `mean`."""
    scale: np.ndarray
    """The divisor of each channel. It is zero for a channel that was the same in every sample."""
    log_transformed: np.ndarray
    """For each channel: whether its logarithm is normalized."""
    has_missing: np.ndarray
    """For each channel: whether it had missing values. As an input, it then gets an indicator channel."""
    valid_mask: np.ndarray
    """Shaped like `mean`, and false where every training sample was missing."""
    has_boundary_distance: bool = False
    """Whether the features include each point's distance to the boundary of its cloud."""
    value_range: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The physical minimum and maximum, of shape (2, channels). Like the next two, it is empty in older models."""
    is_nonnegative: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    """For each channel: whether its predictions are clamped at zero."""
    log_shifts: np.ndarray = field(default_factory=lambda: np.empty(0))
    """For each channel: what is added before taking the logarithm, so that an output may be zero."""
    local_ranges: np.ndarray | None = None
    """After `resample`, if a field is constant: the range of `offset` among the nearby training points."""

    @property
    def channel_count(self) -> int:
        return len(self.scale)

    @property
    def has_fields(self) -> bool:
        return any(variable.is_field for variable in self.variables)

    @cached_property
    def is_field(self) -> np.ndarray:
        """For each channel: whether it belongs to a field, and not to a vector."""
        return np.array([variable.is_field for variable in self.variables for _ in range(variable.channel_count)], bool)

    @property
    def vector_channels(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(~self.is_field).tolist())

    @property
    def field_channels(self) -> list[int]:
        return np.flatnonzero(self.is_field).tolist()

    @cached_property
    def _is_masked(self) -> bool:
        return not self.valid_mask.all()

    def resample(self, space: Space) -> Normalizer:
        """Return the same statistics on other points of the domain."""
        if space is self.space:
            return self
        if space == self.space or self.mean.ndim == 1:
            return replace(self, space=space)

        def resample_statistic(values: np.ndarray) -> np.ndarray:
            flat = values.reshape(math.prod(values.shape[:-1]), self.channel_count)
            if (flat == flat[0]).all():
                return flat[0]
            batch_size = space.cloud_count if isinstance(space, Points) else 1
            return interpolate(np.repeat(values[None].astype(float), batch_size, 0), self.space, space)

        mean, offset, validity = map(resample_statistic, (self.mean, self.offset, self.valid_mask))
        is_fixed_field = (self.scale == 0) & (np.ptp(self.offset, tuple(range(self.offset.ndim - 1))) > 0)
        ranges = resample_statistic(compute_local_ranges(self.offset, self.space)) if is_fixed_field.any() else None
        local_ranges = None if ranges is None else np.abs(ranges)
        return replace(
            self, space=space, mean=mean, offset=offset, valid_mask=validity > 0.5, local_ranges=local_ranges
        )

    def apply_mask(self, values: Tensor) -> Tensor:
        """Return `values` with NaN where every training sample was missing."""
        if not self._is_masked:
            return values
        return values.masked_fill(torch.from_numpy(~self.valid_mask).to(values.device), torch.nan)

    def normalize(self, values: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Map physical values to values of about unit size. Missing values stay NaN."""
        offset = torch.from_numpy(self.offset).to(values)
        divisor = torch.from_numpy(np.where(self.scale, self.scale, np.inf)).to(values)
        transformed = apply_log_transform(values, self.log_transformed, self.log_shifts)
        return self.apply_mask(((transformed - offset) / divisor).to(dtype))

    def denormalize(self, values: Tensor) -> Tensor:
        """Invert `normalize` for outputs, in float64, and clamp the non-negative channels."""
        offset, scale = (torch.from_numpy(statistic).to(values.device) for statistic in (self.offset, self.scale))
        return self.apply_mask(self._restore_physical_values(values.double() * scale + offset))

    def compute_bounds(self, values: Tensor, half_widths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the physical bounds about physical `values`, given normalized half-widths multiplied by `scale`."""
        centers = apply_log_transform(values, self.log_transformed, self.log_shifts)
        lower, upper = (self._restore_physical_values(centers + sign * half_widths) for sign in (-1, 1))
        return lower, upper

    def _restore_physical_values(self, values: Tensor) -> Tensor:
        if self.log_transformed.any():
            is_selected = torch.from_numpy(self.log_transformed).to(values.device)
            exponentials = values.where(is_selected, 0).exp() - torch.from_numpy(self.log_shifts).to(values)
            values = torch.where(is_selected, exponentials, values)
        if self.is_nonnegative.any():
            # Unlike a clamp, a comparison keeps NaN in every ONNX runtime.
            values = values.masked_fill((values < 0) & torch.from_numpy(self.is_nonnegative).to(values.device), 0)
        return values

    def compute_features(self, values: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return a model's input: normalized values with zeros for missing ones, indicators, and boundary features."""
        features = self.normalize(values, dtype) if self.channel_count else values.new_ones(*values.shape[:-1], 1)
        parts = [features.to(dtype)]
        if self.has_missing.any() or self.space.valid_mask is not None or self.space.is_per_sample:
            is_missing = features.isnan()
            indicators = [is_missing[..., i, None].to(dtype) for i in np.flatnonzero(self.has_missing).tolist()]
            parts = [parts[0].masked_fill(is_missing, 0), *indicators]
        if self.has_boundary_distance:
            proximity = torch.from_numpy(self._boundary_features).to(parts[0])
            parts.append(proximity.expand(*features.shape[:-1], -1))
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    @cached_property
    def _boundary_features(self) -> np.ndarray:
        # Solutions change fastest near a boundary, and a few Fourier modes cannot locate it exactly.
        assert isinstance(self.space, Points)
        distances = self.space.get_boundary_distances().numpy()[..., None]
        return 3 * np.exp(-distances / np.array(BOUNDARY_LENGTH_SCALES, distances.dtype)) - 1

    def check_values(
        self, values: Tensor, sample_indices: np.ndarray, *, is_resampled: bool = False, may_change: bool = False
    ) -> None:
        """Raise `ValueError` for inputs that the model would ignore: new missing values, or a changed constant.

        Args:
            values: Physical values of shape (samples, *space.shape, channels).
            sample_indices: The index of each sample, for messages.
            is_resampled: Whether the points differ from the training points, which changes a fixed field slightly.
            may_change: Whether to accept changes in constant channels, as in the state of a rollout.
        """
        array = values.numpy(force=True)
        labels = [(variable, index) for variable in self.variables for index in range(variable.channel_count)]
        for channel in np.flatnonzero(~self.has_missing):
            variable, component = labels[channel]
            name = variable.name
            channel_values = array[..., channel].reshape(len(array), -1)
            is_missing = np.isnan(channel_values)
            if self.space.valid_mask is not None:
                is_missing &= self.space.valid_mask.numpy()
            if is_missing.any():
                raise ValueError(
                    f"{name}: sample {sample_indices[is_missing.any(1).argmax()]} has missing values, "
                    "but no training sample had any in that channel"
                )
            if self.scale[channel] or may_change:
                continue
            # An input on its own grid is interpolated to the model's, which is a resampling too.
            is_changed = self._find_changes(array, int(channel), is_resampled or bool(variable.embedded_shape))
            if is_changed.any():
                raise ValueError(
                    f"{name}: sample {sample_indices[is_changed.argmax()]} changes channel {component}, "
                    "which was the same in every training sample"
                )

    def _find_changes(self, array: np.ndarray, channel: int, is_resampled: bool) -> np.ndarray:
        """Return for each sample whether a constant channel differs, at any point, by more than round-off."""
        values, expected = array[..., channel], self.offset[..., channel]
        if self.log_transformed[channel]:
            values = np.log(values.clip(np.finfo(float).tiny))
        value_range, magnitude = np.ptp(expected), np.abs(expected).max()
        differences = np.nan_to_num(np.abs(values - expected))
        if not (is_resampled and value_range):
            tolerance = CONSTANT_TOLERANCE * (value_range or magnitude) + ROUNDOFF * magnitude or ZERO_TOLERANCE
            return (differences > tolerance).reshape(len(array), -1).any(1)
        tolerance = RESAMPLING_TOLERANCE * value_range + ROUNDOFF * magnitude
        local_ranges = 0 if self.local_ranges is None else self.local_ranges[..., channel]
        has_local_change = (differences > tolerance + local_ranges).reshape(len(array), -1).any(1)
        return has_local_change | (differences.reshape(len(array), -1).mean(1) > tolerance)
