"""A model that was fitted during selection, with its validation errors."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from flowop.models.architecture import Architecture
from flowop.surrogate.metrics import Errors


class Candidate(NamedTuple):
    architecture: Architecture
    module: nn.Module
    validation_indices: np.ndarray
    """The samples on which it was scored without having seen them."""
    errors: Tensor
    """The relative error of each of those, on normalized values."""
    scores: Errors
    metrics: dict[str, Any]
    leave_one_out_predictions: Tensor | None = None
    """The normalized predictions for those samples, if the model has since been fitted on them.

    A cross-validated network's are out-of-fold predictions, whose residuals are rescaled to its final error.
    """
    unscaled_predictions: Tensor | None = None
    """The out-of-fold predictions before that rescaling, which moved them towards the truth."""

    @property
    def reported_indices(self) -> np.ndarray:
        """The samples that a report can show as unseen."""
        if self.metrics.get("scored_by") == "cross-validation":
            return self.validation_indices[: self.metrics["samples"]["held_out"]]
        return self.validation_indices

    @property
    def error(self) -> float:
        return self.errors.mean().item()
