"""Vector fields Φ, for dz/dt = Φ(z)."""

from collections.abc import Callable
from functools import partial

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from flowop.flows.activations import Leaky, Nonlinearity, Prescribed
from flowop.flows.gating import RecomputedGate, apply_gate
from flowop.linear import Operator, Pointwise
from flowop.linear.operator import Bindable, Map
from flowop.spaces import Space

DEFAULT_SLOPE = 0.1
FINITE_INFINITY = 1e30
"""Replaces infinity in buffers, so that a saved model contains only finite numbers."""


class Field(Bindable):
    """The base class of vector fields built on one affine operator.

    Args:
        operator: Wz + b, with equal input and output channel counts.
    """

    def __init__(self, operator: Operator) -> None:
        super().__init__()
        if operator.in_channels != operator.out_channels:
            raise ValueError(
                f"operator maps {operator.in_channels} to {operator.out_channels} channels, expected equal counts"
            )
        self.operator = operator
        self.channels = operator.in_channels


def describe_field(field: Field) -> str:
    """Return the type and activation of `field`, for error messages."""
    activation = getattr(field, "activation", None)
    return type(field).__name__ + ("" if activation is None else f" with activation={activation}")


def _resolve_activation(slope: float | None, activation: Map | None) -> Map:
    if slope is not None and activation is not None:
        raise ValueError(f"got slope={slope} and activation={activation}, expected at most one of them")
    return Leaky(DEFAULT_SLOPE if slope is None else slope) if activation is None else activation


class Composition(Field):
    """Φ(z) = σ(Wz + b).

    Args:
        operator: Wz + b, with equal input and output channel counts.
        slope: The slope of σ as a leaky ReLU. By default 0.1.
        activation: Any function σ, instead of `slope`.

    >>> field = Composition(Pointwise.from_weights([[0, 1], [-1, 0]], [1, -1]), slope=0.5)
    >>> field(torch.tensor([1.0, -2.0])).tolist()
    [-0.5, -1.0]
    """

    def __init__(self, operator: Operator, slope: float | None = None, *, activation: Map | None = None) -> None:
        super().__init__(operator)
        self.activation = _resolve_activation(slope, activation)

    def bind(self, space: Space | None) -> Map:
        affine = self.operator.bind(space)
        return lambda z: self.activation(affine(z))


class Signed(Field):
    """Φ(z) = S σₐ(Wz + b), with S diagonal. See `double_width`.

    Args:
        operator: Wz + b, with equal input and output channel counts.
        signs: The diagonal of S: one value, or one for each channel.
        slope: The slope a of the leaky ReLU.
    """

    signs: Tensor

    def __init__(self, operator: Operator, signs: Tensor | ArrayLike, slope: float = DEFAULT_SLOPE) -> None:
        super().__init__(operator)
        self.activation = Leaky(slope)
        self.register_buffer("signs", _to_operator_tensor(operator, signs).expand(self.channels).clone())

    def bind(self, space: Space | None) -> Map:
        affine = self.operator.bind(space)
        return lambda z: self.signs * self.activation(affine(z))


def _to_operator_tensor(operator: Operator, values: Tensor | ArrayLike) -> Tensor:
    like = next(operator.parameters(), next(operator.buffers(), torch.empty(0)))
    return torch.as_tensor(values, dtype=like.dtype, device=like.device).detach().clone()


class Separation(Field):
    """Φ(z) = Wz + b + αψ(z).

    α is trained through `free_alpha`. The two are equal until a scheme constrains α; it then saturates smoothly
    before it reaches the limit.

    Args:
        operator: Wz + b, with equal input and output channel counts.
        slope: The slope of ψ as a leaky ReLU. By default 0.1.
        alpha: The initial α.
        activation: Any function ψ, instead of `slope`. `Split` needs a `Nonlinearity`.

    >>> field = Separation(Pointwise.from_weights([[0, 1], [-1, 0]], [1, -1]), slope=0.5, alpha=1.0)
    >>> field(torch.tensor([1.0, -2.0])).tolist()
    [0.0, -3.0]
    """

    knees: Tensor
    """The lower and upper limits of the interval on which α equals `free_alpha`."""
    room: Tensor
    """The distance by which α can exceed each of `knees`."""

    def __init__(
        self, operator: Operator, slope: float | None = None, alpha: float = 0.5, *, activation: Map | None = None
    ) -> None:
        super().__init__(operator)
        self.activation = _resolve_activation(slope, activation)
        is_trainable = not isinstance(self.activation, Nonlinearity) or self.activation.has_trainable_strength
        self.free_alpha = nn.Parameter(_to_operator_tensor(operator, alpha), requires_grad=is_trainable)
        self.register_buffer("knees", _to_operator_tensor(operator, [-FINITE_INFINITY, FINITE_INFINITY]))
        self.register_buffer("room", _to_operator_tensor(operator, [1, 1]))

    @property
    def alpha(self) -> Tensor:
        clamped = self.free_alpha.clamp(self.knees[0], self.knees[1])
        excess = self.free_alpha - clamped
        max_excess = torch.where(excess < 0, self.room[0], self.room[1])
        return clamped + max_excess * torch.tanh(excess / max_excess)

    @torch.no_grad()
    def constrain_alpha(self, low: float, high: float) -> None:
        """Constrain α to the open interval (`low`, `high`). Its current value must be inside, and is preserved."""
        alpha = self.alpha.item()
        current_range = (self.knees + self.room * self.room.new_tensor([-1, 1])).tolist()
        if current_range[0] >= low and current_range[1] <= high:
            return
        margins = self.knees.new_tensor([max(low, current_range[0]) - alpha, min(high, current_range[1]) - alpha])
        self.free_alpha.fill_(alpha)
        self.knees.copy_(alpha + 0.5 * margins)
        self.room.copy_((0.45 * margins.abs()).clamp(min=1 / FINITE_INFINITY))

    def bind(self, space: Space | None) -> Map:
        if isinstance(self.activation, Prescribed):
            raise ValueError(f"{self.activation} depends on the step size, so it requires scheme=Split()")
        affine, alpha = self.operator.bind(space), self.alpha
        return lambda z: affine(z) + alpha * self.activation(z)


class Gated(Field):
    """Φ(z) = V(gelu(Wz + b) ⊙ (Gz + c)): the field of `--model flow`.

    It grows quadratically, so its exact flow can blow up. It is not globally Lipschitz, even if `bounded`.

    Args:
        operator: Wz + b, with equal input and output channel counts.
        bounded: Apply tanh to the gate Gz + c, which makes the growth linear.
        lean: Recompute intermediates in the backward pass. This more than halves the training memory, but supports
            no second or forward-mode derivatives. Ignored if `bounded`.
    """

    def __init__(self, operator: Operator, *, bounded: bool = False, lean: bool = False) -> None:
        super().__init__(operator)
        self.bounded, self.lean = bounded, lean
        self.gate = Pointwise(self.channels, self.channels)
        self.mix = Pointwise(self.channels, self.channels, bias=False)
        # A gate bias of one initializes the field as an ordinary residual block.
        self.gate.bias = nn.Parameter(torch.ones(self.channels))

    def bind(self, space: Space | None) -> Map:
        affine = self.operator.bind(space)
        recompute = self.lean and not self.bounded
        apply: Callable[..., Tensor] = RecomputedGate.apply if recompute else partial(apply_gate, bounded=self.bounded)
        return lambda z: apply(z, affine(z), self.gate.weight, self.gate.bias, self.mix.weight)
