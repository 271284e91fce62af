"""A flow in physical time: a model gives the mean velocity of the state over a step of any length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from flowop.spaces import Space

STEP_TOLERANCE = 1e-3
"""A time within this fraction of a step from an integer number of steps is rounded to that number."""


def _broadcast_per_sample(numbers: Tensor, like: Tensor) -> Tensor:
    return numbers.to(like).view(-1, *[1] * (like.ndim - 1))


def interpolate_frames(frames: Tensor, times: Tensor, query_times: Tensor) -> Tensor:
    """Interpolate linearly in time.

    Args:
        frames: Values of shape (batch, *points, time, channels).
        times: The times of the frames, (batch, time).
        query_times: One time for each sample, (batch,).
    """
    if not frames.numel() or times.shape[1] == 1:
        return frames[..., 0, :]
    samples = torch.arange(len(frames))
    after = torch.searchsorted(times.contiguous(), query_times[:, None].contiguous())[:, 0]
    after = after.clamp(1, times.shape[1] - 1)
    before = after - 1
    fraction = (query_times - times[samples, before]) / (times[samples, after] - times[samples, before])
    early, late = (frames.movedim(-2, 1)[samples, index] for index in (before, after))
    return torch.lerp(early, late, _broadcast_per_sample(fraction, early))


def _project_on_nyquist_mode(values: Tensor, axis: int) -> Tensor:
    """Return the part that alternates in sign from node to node along `axis`. It is zero if the size is odd."""
    size = values.shape[axis]
    signs = (1 - 2 * (torch.arange(size) % 2)).to(values) * (1 - size % 2)
    signs = signs.view(-1, *[1] * (values.ndim - axis - 1))
    return (values * signs).mean(axis, keepdim=True) * signs


def advect(values: Tensor, displacement: Tensor, grid: Space) -> Tensor:
    """Return v(x − displacement(x)) on a uniform grid of two axes, by cubic interpolation."""
    positions = []
    for index, axis in enumerate(grid.axes):
        cell_count = axis.cell_count
        nodes = torch.arange(axis.size).to(values).view(-1, *[1] * (1 - index))
        position = nodes - displacement[..., index] * (cell_count / axis.extent)
        if axis.periodic:
            padded_indices = torch.arange(-2, cell_count + 3, device=values.device) % cell_count
            values = values.index_select(1 + index, padded_indices)
            position = position - (position / cell_count).floor() * cell_count + 2
        positions.append(2 * position / (values.shape[1 + index] - 1) - 1)
    departure_points = torch.stack(positions[::-1], -1).nan_to_num()
    advected = torch.nn.functional.grid_sample(
        values.movedim(-1, 1), departure_points, "bicubic", "border", align_corners=True
    )
    return advected.movedim(1, -1)


@dataclass(frozen=True)
class Stepper:
    """u(t + τ) = u(t) + τ·G(u(t), forcing at t and t + τ, context, τ), with τ in units of the training step.

    A state is (batch, *points, history, channels), with the present frame last. NaN in it marks points outside the
    domain.

    Args:
        increment_scales: The typical change of each channel in one step, by which G is scaled.
        has_missing: Whether G gets an indicator of the missing values of each channel.
        advection_scale: If not zero, a step on a plane also advects the state by a learned displacement of about
            this magnitude. A few modes can then transport detail of any scale, as a semi-Lagrangian solver does.
        nyquist_axes: The periodic axes whose Nyquist mode is a feature of G. No trainable mode reaches it, so it
            could otherwise never decay.
    """

    increment_scales: tuple[float, ...]
    has_missing: bool = False
    advection_scale: float = 0.0
    nyquist_axes: tuple[int, ...] = ()

    @property
    def out_channels(self) -> int:
        """The channels of G. With advection: a velocity before it, a velocity after it, and the displacement."""
        channel_count = len(self.increment_scales)
        return 2 * channel_count + 2 if self.advection_scale else channel_count

    def compute_features(self, state: Tensor, forcing: Tensor, context: Tensor, step_size: Tensor) -> Tensor:
        """Return the input of G, for a step of length `step_size` (batch,)."""
        present, is_missing = state[..., -1:, :], state[..., -1, :].isnan()
        scales = state.new_tensor(self.increment_scales)
        # Earlier frames differ little from the present one, so the model sees the differences.
        differences = (state[..., :-1, :] - present) / scales
        nyquist_modes = [_project_on_nyquist_mode(present, 1 + axis) / scales for axis in self.nyquist_axes]
        state_features = [part.flatten(-2) for part in (present, differences, *nyquist_modes)]
        fields = torch.cat([*state_features, forcing], -1).nan_to_num(0, torch.inf, -torch.inf)
        step_feature = _broadcast_per_sample(1 - step_size, fields).expand(*fields.shape[:-1], 1)
        indicators = [is_missing] if self.has_missing else []
        return torch.cat([fields, context, step_feature, *indicators], -1)

    def advance(
        self,
        model: Callable[..., Tensor],
        state: Tensor,
        forcing: Tensor,
        context: Tensor,
        step_size: Tensor,
        space: Space,
    ) -> Tensor:
        """Return the state after one step. `forcing` holds the channels at its start, then those at its end."""
        present, scales = state[..., -1, :], state.new_tensor(self.increment_scales)
        velocity = model(self.compute_features(state, forcing, context, step_size), space, space)
        increment = velocity * _broadcast_per_sample(step_size, present)
        if self.advection_scale:
            before, after, displacement = increment.split([len(scales), len(scales), 2], -1)
            advected = advect(present + before * scales / 2, self.advection_scale * displacement, space)
            present = advected + after * scales / 2
        else:
            present = present + increment * scales
        earlier = torch.lerp(state[..., :-1, :], state[..., 1:, :], _broadcast_per_sample(step_size, state))
        return torch.cat([earlier, present.unsqueeze(-2)], -2)

    def roll_out(
        self, model: Callable[..., Tensor], state: Tensor, forcing: Tensor, context: Tensor, times: Tensor, space: Space
    ) -> Iterator[Tensor]:
        """Yield the present frame at each of `times` (batch, time), from the state at the first.

        Only whole steps update the state. A partial step branches off to each time between them, so the prediction
        at one time does not depend on the other times.
        """
        times = times - times[:, :1]
        whole_step_counts = (times + STEP_TOLERANCE).floor()
        current_time = torch.zeros_like(times[:, 0])

        def advance_by(state: Tensor, step_size: Tensor) -> Tensor:
            endpoints = (current_time, current_time + step_size)
            step_forcing = torch.cat([interpolate_frames(forcing, times, time) for time in endpoints], -1)
            advanced = self.advance(model, state, step_forcing, context, step_size, space)
            return torch.where(_broadcast_per_sample(step_size, state) > 0, advanced, state)

        for time, step_count in zip(times.T, whole_step_counts.T, strict=True):
            while (step_size := (current_time < step_count).to(times)).any():
                state = advance_by(state, step_size)
                current_time = current_time + step_size
            remainder = torch.where(time - step_count > STEP_TOLERANCE, time - step_count, 0)
            yield (advance_by(state, remainder) if remainder.any() else state)[..., -1, :]
