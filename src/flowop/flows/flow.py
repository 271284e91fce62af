"""The flow of a vector field that is constant on each of a sequence of time segments."""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple, cast

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from flowop.flows.fields import Field
from flowop.flows.inverse import invert_flow
from flowop.flows.networks import build_network
from flowop.flows.schemes import Euler, Scheme
from flowop.flows.segment import Segment
from flowop.linear.operator import Bindable, Map, compose
from flowop.spaces import Space

Steps = int | Sequence[int]


class TimeCorrection(NamedTuple):
    """The result of `Flow.with_uniform_step`."""

    flow: Flow
    removed_indices: tuple[int, ...]
    """The indices of the segments that were removed for being shorter than half a step."""


class Flow(Bindable):
    """z(0) ↦ z(T) for dz/dt = Φᵢ(z), where the fields Φᵢ are applied in sequence.

    Args:
        fields: The field of each time segment.
        durations: The duration of each segment. By default they are equal, and sum to 1.
        scheme: The time scheme. By default `Euler()`.
        steps: The step count of every segment, or one for each.
        checkpoint: Recompute states in the backward pass, so that memory grows as the square root of the step count.

    >>> import torch
    >>> from flowop.flows import Separation, Split
    >>> from flowop.linear import Pointwise
    >>> field = Separation(Pointwise.from_weights([[0.0]]), slope=0.5, alpha=1.0)
    >>> Flow([field], scheme=Split(), steps=2)(torch.ones(1, 1)).item()
    4.0
    """

    def __init__(
        self,
        fields: Sequence[Field],
        durations: Sequence[float] | None = None,
        scheme: Scheme | None = None,
        steps: Steps = 1,
        *,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        channel_counts = [field.channels for field in fields]
        if len(set(channel_counts)) != 1:
            raise ValueError(f"fields have channel counts {channel_counts}, expected at least one field, all equal")
        self.fields = cast(list[Field], nn.ModuleList(fields))
        self.durations = tuple(map(float, [1 / len(fields)] * len(fields) if durations is None else durations))
        if len(self.durations) != len(fields) or not all(0 < time < math.inf for time in self.durations):
            raise ValueError(
                f"durations={self.durations}, expected {len(fields)} positive finite values, one per field"
            )
        self.scheme = scheme or Euler()
        self.steps = steps
        self.checkpoint = checkpoint
        for segment in self.get_segments():
            self.scheme.prepare_field(segment.field, segment.h)

    @property
    def duration(self) -> float:
        return math.fsum(self.durations)

    def get_segments(self, steps: Steps | None = None) -> list[Segment]:
        """Return the segments, with `steps` overriding the flow's step counts."""
        steps = self.steps if steps is None else steps
        step_counts = steps if isinstance(steps, Sequence) else [steps] * len(self.fields)
        if len(step_counts) != len(self.fields) or not all(count == int(count) >= 1 for count in step_counts):
            raise ValueError(
                f"steps={steps}, expected a positive integer, or one for each of {len(self.fields)} fields"
            )
        return list(map(Segment, self.fields, self.durations, map(int, step_counts), strict=True))

    def bind(self, space: Space | None, steps: Steps | None = None) -> Map:
        maps = [
            step
            for segment in self.get_segments(steps)
            for step in [self.scheme.bind(segment.field, space, segment.h)] * segment.steps
        ]
        if self.checkpoint:
            chunk_size = math.isqrt(len(maps))
            chunks = [partial(compose, maps[start : start + chunk_size]) for start in range(0, len(maps), chunk_size)]
            maps = [partial(checkpoint, chunk, use_reentrant=False) for chunk in chunks]
        return partial(compose, maps)

    def forward(self, z: Tensor, space: Space | None = None, *, steps: Steps | None = None) -> Tensor:
        """Return the final state.

        Args:
            z: The initial state, of shape (batch, *points, channels).
            space: The points of `z`, if the operators need them.
            steps: Overrides the flow's step counts.
        """
        return self.bind(space, steps)(z)

    def error_estimate(self, z: Tensor, space: Space | None = None) -> Tensor:
        """Estimate this flow's output minus the exact flow's, by step doubling.

        Args:
            z: The initial state.
            space: The points of `z`, if the operators need them.
        """
        refined_output = self(z, space, steps=[2 * segment.steps for segment in self.get_segments()])
        # No scheme exceeds second order across a kink, so a higher order would underestimate the error.
        return (self(z, space) - refined_output) / (1 - 2 ** -min(self.scheme.order, 2))

    def inverse(self, z: Tensor, space: Space | None = None, *, tolerance: float | None = None) -> Tensor:
        """Return the initial state. Raise `ValueError` if a step is not known to be injective.

        Args:
            z: The final state.
            space: The points of `z`, if the operators need them.
            tolerance: The largest relative error that rounding may cause before `ValueError` is raised. By default
                the square root of the machine epsilon of `z`.
        """
        return invert_flow(self.get_segments(), self.scheme, z, space, tolerance)

    def to_network(self, space: Space | None = None) -> nn.Sequential:
        """Return an independent network with the same output: a ResNet for Euler, a plain one for Split and Strang.

        Args:
            space: The points on which the network runs, if the operators need them.
        """
        return build_network(self.get_segments(), self.scheme, space)

    def refined(self, parts: int = 2) -> Flow:
        """Return a deeper flow in which each segment is subdivided, with a separate copy of the field in each part.

        The exact flow is unchanged. So is the output, if `parts` divides each segment's step count.

        Args:
            parts: The number of parts of each segment.
        """
        return self._copy_with_segments(
            [
                Segment(segment.field, segment.duration / parts, math.ceil(segment.steps / parts))
                for segment in self.get_segments()
                for _ in range(parts)
            ]
        )

    def with_uniform_step(self, h: float) -> TimeCorrection:
        """Return a copy with each duration rounded to a multiple of `h`, and the indices of any removed segments.

        This changes the flow by O(h), which `time_correction_bound` bounds. Only `with_single_slope` needs it.

        Args:
            h: The step size of every segment.
        """
        step_counts = [segment.round_step_count(h) for segment in self.get_segments()]
        if not any(step_counts):
            raise ValueError(f"h={h:g} removes every segment, expected at most {2 * max(self.durations):g}")
        segments = [
            Segment(field, count * h, count) for field, count in zip(self.fields, step_counts, strict=True) if count
        ]
        removed_indices = tuple(index for index, count in enumerate(step_counts) if not count)
        return TimeCorrection(self._copy_with_segments(segments), removed_indices)

    def _copy_with_segments(self, segments: Sequence[Segment]) -> Flow:
        return Flow(
            [deepcopy(segment.field) for segment in segments],
            [segment.duration for segment in segments],
            self.scheme,
            [segment.steps for segment in segments],
            checkpoint=self.checkpoint,
        )

    def extra_repr(self) -> str:
        return f"durations={self.durations}, scheme={self.scheme}, steps={self.steps}"
