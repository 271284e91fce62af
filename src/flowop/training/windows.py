"""Trajectories as training samples: every frame starts a window of one or more steps."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from flowop.models.stepping import Stepper
from flowop.spaces import Space
from flowop.surrogate.devices import iterate_chunks
from flowop.training.samples import SUBSAMPLE_VALUES, Model, Samples

SPLIT_STEP_FRACTION = 0.15
"""This fraction of the batches take their step in two parts, which trains the times between frames."""
UNROLL_START = 0.6
UNROLL_FRACTION = 0.1
MAX_UNROLLED_STEPS = 3
"""Late in training, some windows continue from the model's own predictions, so that it learns to damp its errors."""


class WindowBatch(NamedTuple):
    """`states` and `forcing` have the shape (batch, *points, frames, channels)."""

    states: Tensor
    """The history, and then the result of each step."""
    forcing: Tensor
    """At the start of the first step, and at the end of each."""
    parameters: Tensor
    step_sizes: Tensor
    space: Space


@dataclass(frozen=True)
class Windows(Samples):
    """`inputs` hold the parameters. `targets` hold the state and then the forcing of each frame in turn."""

    times: Tensor = field(kw_only=True)
    """Of shape (trajectories, frames), in units of the model's time step."""
    stepper: Stepper = field(kw_only=True)
    history: int = field(kw_only=True)

    @property
    def windows_per_trajectory(self) -> int:
        return self.times.shape[1] - self.history

    @property
    def state_channel_count(self) -> int:
        return len(self.stepper.increment_scales)

    @property
    def has_drift(self) -> bool:
        return bool(self.stepper.advection_scale)

    @property
    def validation_point_count(self) -> int:
        return len(self) * self.point_count * 2

    def __len__(self) -> int:
        return len(self.times) * self.windows_per_trajectory

    def get_initial_values(self) -> Tensor:
        first_frames = self.targets[:].tensor_split(self.times.shape[1], -1)[0]
        return torch.cat([self.inputs[:], first_frames.nan_to_num()], -1)

    def take_first(self, count: int) -> Self:
        return replace(super().take_first(count), times=self.times[:count])

    def prefetch(self, indices: Tensor) -> None:
        super().prefetch(indices // self.windows_per_trajectory)

    def _get_frames(self, trajectories: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the states and the forcing at these frames of each trajectory."""
        if isinstance(self.targets, Tensor):
            values, indices = self.targets, trajectories
        else:
            values, indices = self.targets[trajectories], torch.arange(len(trajectories))
        by_frame = values.unflatten(-1, (self.times.shape[1], -1)).movedim(-2, 1)
        selected = by_frame[indices[:, None], frames].movedim(1, -2)
        return selected[..., : self.state_channel_count], selected[..., self.state_channel_count :]

    def _get_windows(self, indices: Tensor, step_count: int) -> WindowBatch:
        trajectories = indices // self.windows_per_trajectory
        first_frames = (indices % self.windows_per_trajectory).clamp(max=self.windows_per_trajectory - step_count)
        frames = first_frames[:, None] + torch.arange(self.history + step_count)
        states, forcing = self._get_frames(trajectories, frames)
        step_sizes = self.times[trajectories[:, None], frames[:, self.history - 1 :]].diff()
        forcing = forcing[..., self.history - 1 :, :]
        return WindowBatch(states, forcing, self.inputs[trajectories], step_sizes, self.source.take(trajectories))

    def _get_subsample_indices(self) -> Tensor:
        """Return some windows from across the trajectories and the frames."""
        count = min(len(self), 256, max(16, SUBSAMPLE_VALUES // (self.point_count * self.state_channel_count)))
        trajectories = torch.arange(count) % len(self.times)
        return trajectories * self.windows_per_trajectory + torch.arange(count) * 7 % self.windows_per_trajectory

    def take_subsample(self) -> tuple[Tensor, Tensor]:
        states, forcing, parameters, step_sizes, _ = self._get_windows(self._get_subsample_indices(), 1)
        features = self.stepper.compute_features(states[..., :-1, :], forcing.flatten(-2), parameters, step_sizes[:, 0])
        return features, (states[..., -1, :] - states[..., -2, :]).nan_to_num()

    def _advance(self, model: Model, batch: WindowBatch, state: Tensor, index: int, split: Tensor | None) -> Tensor:
        """Take step `index` of each window: in substeps if it is long, or else in two parts if `split` is given."""
        step_sizes, forcing = batch.step_sizes[:, index], batch.forcing
        substep_count = max(1, math.ceil(step_sizes.max().item() - 0.25))
        fractions = torch.linspace(0, 1, substep_count + 1).expand(len(state), -1)
        if split is not None and substep_count == 1:
            fractions = torch.stack([torch.zeros_like(split), split, torch.ones_like(split)], 1)
        for ends in fractions.unfold(1, 2, 1).unbind(1):
            weights = ends.to(forcing).view(len(state), *[1] * (forcing.ndim - 3), 2, 1)
            end_forcing = torch.lerp(forcing[..., index, None, :], forcing[..., index + 1, None, :], weights)
            sizes = step_sizes * ends.diff()[:, 0]
            state = self.stepper.advance(model, state, end_forcing.flatten(-2), batch.parameters, sizes, batch.space)
        return state

    def _compute_window_loss(
        self, model: Model, batch: WindowBatch, split: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the mean error of the windows' first step, and the mean loss of all their steps."""
        state, errors, losses = batch.states[..., : self.history, :], [], []
        for index in range(batch.step_sizes.shape[1]):
            state = self._advance(model, batch, state, index, split)
            predictions, targets = state[..., -1, :], batch.states[..., self.history + index, :]
            if self.has_missing:
                targets = targets.where(~predictions.isnan(), torch.nan)
            error, loss = self.compute_losses(predictions, targets, self._get_mask(targets))
            errors.append(error)
            losses.append(loss)
        return errors[0].mean(), torch.stack(losses).mean()

    def compute_batch_loss(
        self, model: Model, indices: Tensor, progress: float, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        indices = indices.cpu()
        draw, offset = torch.rand(2, generator=generator).double()
        if draw < SPLIT_STEP_FRACTION:
            # One random offset serves all windows, so a window's split does not depend on which process has it.
            positions = (offset + 0.618034 * indices.double()) % 1
            return self._compute_window_loss(model, self._get_windows(indices, 1), 0.1 + 0.8 * positions.float())
        is_unrolled = progress > UNROLL_START and draw > 1 - UNROLL_FRACTION
        step_count = min(self.windows_per_trajectory, MAX_UNROLLED_STEPS) if is_unrolled else 1
        return self._compute_window_loss(model, self._get_windows(indices, step_count))

    @torch.no_grad()
    def validate(self, model: Model) -> tuple[Tensor, Tensor]:
        """Return the error of each whole rollout, and its frames after the history."""
        errors, rollouts = [], []
        frames, start = torch.arange(self.times.shape[1]), self.history - 1
        for chunk, space, _ in iterate_chunks(len(self.times), self.source, self.source, self.inputs.device):
            trajectories = torch.arange(len(self.times))[chunk]
            states, forcing = self._get_frames(trajectories, frames.expand(len(trajectories), -1))
            initial_state, targets = states[..., : self.history, :], states[..., self.history :, :]
            predicted_frames = self.stepper.roll_out(
                model, initial_state, forcing[..., start:, :], self.inputs[chunk], self.times[chunk, start:], space
            )
            rollouts.append(torch.stack(list(predicted_frames)[1:], -2))
            targets = targets.where(~initial_state[..., -1:, :].isnan(), torch.nan)
            errors.append(self.compute_errors(rollouts[-1], targets))
        return torch.cat(errors), torch.cat(rollouts)

    @torch.no_grad()
    def compute_single_step_error(self, model: Model, validation_errors: Tensor) -> float:
        indices = self._get_subsample_indices()[: max(16, 2**15 // self.point_count)]
        return self._compute_window_loss(model, self._get_windows(indices, 1))[0].item()
