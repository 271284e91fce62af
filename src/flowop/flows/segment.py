"""A time interval over which a flow's field is constant."""

import math
from typing import NamedTuple

from flowop.flows.fields import Field


class Segment(NamedTuple):
    """A field, its duration and its step count. Each step takes all its parameters from one segment."""

    field: Field
    duration: float
    steps: int

    @property
    def h(self) -> float:
        return self.duration / self.steps

    def round_step_count(self, h: float) -> int:
        """Return the duration divided by `h`, rounded to the nearest integer."""
        if not h > 0:
            raise ValueError(f"h={h}, expected a positive step size")
        return math.floor(self.duration / h + 0.5)
