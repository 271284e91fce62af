"""Validate long trajectories in segments, when the steps of one rollout would take much of a time budget."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from flowop.training.samples import Model
from flowop.training.windows import Windows

MIN_SEGMENT_STEPS = 128
STEPS_PER_BUDGET_SECOND = 100
"""A step takes 1 to 3 ms however small the state, so a validation takes under a third of the budget."""


def limit_validation_steps(step_count: int, seconds: float | None) -> int:
    """Return how many consecutive steps of a trajectory of `step_count` steps a validation takes."""
    if seconds is None:
        return step_count
    max_step_count = max(MIN_SEGMENT_STEPS, STEPS_PER_BUDGET_SECOND * seconds)
    return math.ceil(step_count / math.ceil(step_count / max_step_count))


@dataclass(frozen=True)
class RestartedWindows(Windows):
    """Its validation restarts from the true state after `segment_steps`, so that the segments run as one batch."""

    segment_steps: int = field(kw_only=True)

    def _get_segment_starts(self) -> Tensor:
        """The last segment ends at the last frame, so it may overlap the one before."""
        starts = torch.arange(0, self.windows_per_trajectory, self.segment_steps)
        return starts.clamp(max=self.windows_per_trajectory - self.segment_steps)

    def split_into_segments(self) -> Windows:
        """Return each segment as a trajectory."""
        starts = self._get_segment_starts()
        trajectories = torch.arange(len(self.times)).repeat_interleave(len(starts))
        frames = starts.repeat(len(self.times))[:, None] + torch.arange(self.history + self.segment_steps)
        targets = torch.cat(self._get_frames(trajectories, frames), -1).flatten(-2)
        space, times = self.source.take(trajectories), self.times[trajectories[:, None], frames]
        inputs, stepper = self.inputs[trajectories], self.stepper
        return Windows(
            inputs, targets, space, space, self.has_missing, times=times, stepper=stepper, history=self.history
        )

    @torch.no_grad()
    def validate(self, model: Model) -> tuple[Tensor, Tensor]:
        """Return the error of each trajectory, and its predicted frames after the history."""
        segments = self.split_into_segments().validate(model)[1].unflatten(0, (len(self.times), -1)).unbind(1)
        overlap = len(segments) * self.segment_steps - self.windows_per_trajectory
        rollouts = torch.cat([*segments[:-1], segments[-1][..., overlap:, :]], -2)
        frames = torch.arange(self.times.shape[1]).expand(len(self.times), -1)
        states = self._get_frames(torch.arange(len(self.times)), frames)[0]
        is_outside = states[..., self.history - 1, None, :].isnan()
        return self.compute_errors(rollouts, states[..., self.history :, :].where(~is_outside, torch.nan)), rollouts


def limit_rollouts(windows: Windows, seconds: float | None) -> Windows:
    """Return `windows`, with restarts if whole validation rollouts would not fit into `seconds`."""
    segment_steps = limit_validation_steps(windows.windows_per_trajectory, seconds)
    if segment_steps == windows.windows_per_trajectory:
        return windows
    return RestartedWindows(**vars(windows), segment_steps=segment_steps)
