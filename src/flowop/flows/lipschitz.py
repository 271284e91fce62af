"""Lipschitz constants of the paper's fields, in the maximum norm."""

from typing import NamedTuple

from torch import Tensor

from flowop.flows.activations import Leaky
from flowop.flows.fields import Composition, Field, Separation, describe_field
from flowop.linear import operator_norms
from flowop.spaces import Space


class FieldNorms(NamedTuple):
    """‖W‖, ‖b‖, the slope a and α of a field. `alpha` is None for a composition."""

    weight: float
    bias: float
    slope: float
    alpha: float | None

    @property
    def c(self) -> float:
        """The Lipschitz constant of the leaky ReLU."""
        return max(1.0, abs(self.slope))

    @property
    def lipschitz(self) -> float:
        return self.c * self.weight if self.alpha is None else self.weight + self.c * abs(self.alpha)

    @property
    def drift(self) -> float:
        """A bound on ‖Φ(0)‖."""
        return self.c * self.bias if self.alpha is None else self.bias


def compute_field_norms(field: Field, z: Tensor, space: Space | None) -> FieldNorms:
    if not isinstance(field, Composition | Separation) or not isinstance(field.activation, Leaky):
        raise ValueError(f"field is {describe_field(field)}, expected Composition or Separation with a leaky ReLU")
    alpha = field.alpha.item() if isinstance(field, Separation) else None
    return FieldNorms(*operator_norms(field.operator, z, space), field.activation.slope, alpha)


def lipschitz_constant(field: Field, z: Tensor, space: Space | None = None) -> float:
    """Return L = c‖W‖ for a composition and ‖W‖ + c|α| for a separation, where c = max(1, |slope|).

    Args:
        field: A `Composition` or `Separation` with a leaky ReLU.
        z: A batch of states, which gives the shape, dtype and device.
        space: The points of `z`, if the operator needs them.
    """
    return compute_field_norms(field, z, space).lipschitz
