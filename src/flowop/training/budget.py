"""The progress of a training run, by the clock or by the number of samples seen."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from flowop.messages import format_option
from flowop.training.stages import Stage, estimate_samples_per_second

MAX_VALIDATION_FRACTION = 0.03


class BudgetExhaustedError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"the budget ended before training began: allow more time with {format_option('seconds')}")


class Budget(ABC):
    @abstractmethod
    def get_progress(self, seen_count: int, reserved_seconds: float) -> float:
        """Return the completed fraction of the work, keeping `reserved_seconds` for what must follow it."""

    @abstractmethod
    def allows_validation(self, validation_seconds: float) -> bool:
        """Return whether to validate again, given the time that validation has taken so far."""


class TimeBudget(Budget):
    """The time from `start` (by default now) to `deadline`, on `clock` (by default `time.perf_counter`).

    `min_validation_seconds` is a lower bound of the duration of one validation.
    """

    def __init__(
        self,
        deadline: float,
        start: float | None = None,
        clock: Callable[[], float] | None = None,
        min_validation_seconds: float = 0.0,
    ) -> None:
        self.clock = clock or time.perf_counter
        self.start = self.clock() if start is None else start
        self.deadline, self.min_validation_seconds = deadline, min_validation_seconds

    def get_progress(self, seen_count: int, reserved_seconds: float) -> float:
        total, elapsed = self.deadline - self.start, self.clock() - self.start
        # Early reserves are extrapolated from small steps, and must not end a run that has time left.
        if elapsed < total / 2:
            reserved_seconds = min(reserved_seconds, total / 4)
        available = total - reserved_seconds
        return elapsed / available if available > 0 else 1.0

    def allows_validation(self, validation_seconds: float) -> bool:
        return validation_seconds + self.min_validation_seconds <= MAX_VALIDATION_FRACTION * (self.clock() - self.start)


class EpochBudget(Budget):
    """A number of epochs, divided between the stages so that each takes about its fraction of the time."""

    def __init__(self, epochs: float, stages: Sequence[Stage]) -> None:
        self.stage_ends = [0.0, *(stage.end_progress for stage in stages)]
        rates = [estimate_samples_per_second(stage.batch_size, stage.training.point_count) for stage in stages]
        weights = np.diff(self.stage_ends, prepend=0) * [0, *rates]
        self.seen_counts = weights.cumsum() / weights.sum() * epochs * len(stages[0].training)

    def get_progress(self, seen_count: int, reserved_seconds: float) -> float:
        return float(np.interp(seen_count + 1e-6, self.seen_counts, self.stage_ends))

    def allows_validation(self, validation_seconds: float) -> bool:
        return True
