"""What a model and its loss see in one step."""

from dataclasses import dataclass

from torch import Tensor

from flowop.spaces import Space


@dataclass(frozen=True)
class Batch:
    """Normalized values of shape (batch, *points, channels), on the device, and the spaces that they lie on."""

    inputs: Tensor
    targets: Tensor
    source: Space
    target: Space
    mask: Tensor | None = None
    """False where a target is padding or missing, and therefore NaN. None if the data has neither."""
