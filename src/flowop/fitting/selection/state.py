"""The decisions of model selection. Each is taken once and kept here, so a resumed fit restores it.

Each `name` of a field is a key in checkpoints, and must not change.
"""

import dataclasses

import numpy as np
from msgspec import Struct, field
from torch import Tensor

from flowop.fitting.preparation.task import FitTask
from flowop.fitting.selection.network import Network


class Phase(Struct):
    """One learning-rate schedule of one network. The times apply if the budget is a time."""

    model: str = field(name="model")
    fraction: float = field(name="fraction")
    """Of the fit's epochs."""
    seconds: float = field(default=0.0, name="seconds")
    """The duration of a trial, which sets its deadline when it starts."""
    deadline: float | None = field(default=None, name="deadline")
    start_time: float | None = field(default=None, name="start_time")
    is_finished: bool = field(default=False, name="finished")


class ClosedFormPlan(Struct):
    """The closed forms are solved on a pilot first, and on more samples at the end if they may still win."""

    pilot_count: int = field(name="pilot_samples")
    """Zero if the closed forms cannot fit the data."""
    sample_count: int = field(name="samples")
    slowdown: float = field(default=1.0, name="slowdown")
    """How much longer the pilot took than estimated."""
    is_pending: bool = field(default=False, name="pending")
    """Whether the solve on `sample_count` samples is still to come."""
    reserved_seconds: float = field(default=0.0, name="reserved_seconds")
    expected_error: float = field(default=0.0, name="expected_error")
    """The lowest error that the pending solve may reach. A network that gets below it rules the solve out."""
    is_ruled_out: bool = field(default=False, name="ruled_out")


@dataclasses.dataclass
class CrossValidation:
    folds: list[np.ndarray]
    """The sample indices of each scored fold. The first starts with the split's validation samples."""
    task: FitTask
    """That of the first fold, on which the networks of `SelectionState` train."""
    short_phases: list[Phase] = dataclasses.field(default_factory=list)
    """One for each fold, if there are several."""
    short_predictions: list[Tensor] = dataclasses.field(default_factory=list)
    """Of each finished short run, for its fold."""
    long_phase: Phase | None = None
    running_network: Network | None = None
    """That of the current short run, or of the final phase."""


@dataclasses.dataclass
class SelectionState:
    networks: dict[str, Network] = dataclasses.field(default_factory=dict)
    trial_rounds: list[list[Phase]] = dataclasses.field(default_factory=list)
    """The rounds that have been decided. One that was found to be unnecessary is empty."""
    final_phase: Phase | None = None
    closed_forms: ClosedFormPlan | None = None
    cross_validation: CrossValidation | None = None

    @property
    def fold_task(self) -> FitTask | None:
        return self.cross_validation.task if self.cross_validation else None

    @property
    def scored_sample_count(self) -> int:
        """The number of samples in the folds."""
        return sum(map(len, self.cross_validation.folds)) if self.cross_validation else 0

    def get_remaining_fraction(self) -> float:
        """Return the fraction of the epochs that the trials leave for the final phase."""
        fraction = 1.0
        for phases in self.trial_rounds:
            for phase in phases:
                fraction -= phase.fraction
        return fraction
