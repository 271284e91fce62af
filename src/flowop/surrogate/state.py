"""Everything that a fitted model consists of: what a fit produces, and what a model file stores."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import nn

from flowop.data.options import Role
from flowop.data.schema import DataSchema
from flowop.models.architecture import Architecture
from flowop.models.stepping import Stepper
from flowop.surrogate.intervals import Calibration
from flowop.surrogate.normalization import Normalizer
from flowop.surrogate.ood import OutOfDistributionDetector


@dataclass(frozen=True, eq=False)
class TimeStepping:
    stepper: Stepper
    step: float
    """The longest time step, in the user's unit of time."""
    history: int
    """The number of frames that a step sees."""
    times: np.ndarray
    """The time of each training frame, averaged over the samples."""
    growth_rates: tuple[float, ...] = ()
    """For each channel: the logarithmic growth per step at the end of the training trajectories, if it was steady."""
    growth_decays: tuple[float, ...] = ()
    """For each channel: the increase of 1/rate per step. It is 0 for exponential growth, and 1/p for t^p."""


@dataclass(eq=False)
class ModelState:
    """The schema and the normalizers are rebound to the architecture's spaces, since clouds compare by identity."""

    module: nn.Module
    """`module(features, source, target)` works on normalized values."""
    architecture: Architecture
    schema: DataSchema
    normalizers: dict[Role, Normalizer]
    """For input and output, or for trajectory, forcing and parameters. A role may have no channels."""
    time_stepping: TimeStepping | None = None
    masks_outputs: bool = False
    """Whether outputs were missing wherever inputs were, so that those points lie outside the domain."""
    calibration: Calibration | None = None
    ood_detector: OutOfDistributionDetector | None = None
    metrics: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        source, target = self.architecture.source, self.architecture.target
        self.schema = replace(
            self.schema,
            input_geometry=replace(self.schema.input_geometry, space=source),
            output_geometry=replace(self.schema.output_geometry, space=target),
        )
        self.normalizers = {
            role: replace(
                normalizer, variables=self.schema.get_variables(role), space=target if role == "output" else source
            )
            for role, normalizer in self.normalizers.items()
        }

    @property
    def output_role(self) -> Role:
        """The role of the predicted variables."""
        return "trajectory" if self.time_stepping else "output"

    @property
    def input_roles(self) -> tuple[Role, ...]:
        return ("trajectory", "forcing", "parameters") if self.time_stepping else ("input",)
