"""Nonlinearities ψ for which the implicit half of the split, z − λψ(z) = y, has a closed form."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional


class Nonlinearity(nn.Module, ABC):
    """The base class of ψ, which calling the module evaluates. The strength λ is the step size times α."""

    strength_range: tuple[float, float] = (0, math.inf)
    """The open interval of λ on which `solve` is valid."""
    has_trainable_strength = True
    """False where λ has no effect, or only one valid value, so that α cannot be trained."""

    @abstractmethod
    def solve(self, y: Tensor, strength: Tensor) -> Tensor:
        """Return the z with z − λψ(z) = y: the activation of the plain network.

        Args:
            y: The state after the affine substep.
            strength: λ.
        """

    def forward(self, z: Tensor) -> Tensor:
        raise ValueError(f"{type(self).__name__} is set-valued, so it requires scheme=Split()")

    def check_strength(self, strength: float) -> None:
        low, high = self.strength_range
        if not low < strength < high:
            raise ValueError(
                f"step × alpha={strength:g}, expected a value in ({low:g}, {high:g}) for Split with {self}: "
                "increase steps or change alpha"
            )


def apply_two_slopes(y: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """Multiply positive entries of `y` by `positive`, and the others by `negative`."""
    positive_part = y.relu()
    return torch.addcmul(positive_part * positive, y - positive_part, negative)


class Leaky(Nonlinearity):
    """The leaky ReLU σₐ(z) = z where z ≥ 0, else az. The paper's theorems assume this activation.

    Args:
        slope: a, any real number.
    """

    def __init__(self, slope: float) -> None:
        super().__init__()
        self.slope = float(slope)
        self.lipschitz = max(1.0, abs(self.slope))
        self.strength_range = (1 / self.slope if self.slope < 0 else -math.inf, 1 / max(1.0, self.slope))

    def forward(self, z: Tensor) -> Tensor:
        return functional.leaky_relu(z, self.slope)

    def solve(self, y: Tensor, strength: Tensor) -> Tensor:
        return apply_two_slopes(y, *self.get_solution_slopes(strength))

    def get_solution_slopes(self, strength: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slopes of `solve` for positive and for negative inputs."""
        return 1 / (1 - strength), 1 / (1 - strength * self.slope)

    def get_flow_slopes(self, time: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slopes of the exact solution map of z′ = σₐ(z), for positive and for negative inputs."""
        return time.exp(), (time * self.slope).exp()

    def extra_repr(self) -> str:
        return f"slope={self.slope:g}"


def slope_for(network_slope: float, strength: float) -> float:
    """Return the slope a of ψ for which the plain network's leaky ReLU has a chosen slope.

    Args:
        network_slope: That slope γ, which must be positive.
        strength: λ = step × α, non-zero and below 1.

    >>> slope_for(0.1, 0.5)
    -8.0
    """
    if network_slope <= 0:
        raise ValueError(f"network_slope={network_slope}, expected a positive number")
    if strength >= 1 or strength == 0:
        raise ValueError(f"strength={strength}, expected a non-zero step × alpha below 1")
    return (1 - (1 - strength) / network_slope) / strength


class Projection(Nonlinearity):
    """ψ is minus the normal cone of a set, so the step projects onto that set for every λ > 0.

    No projection is invertible or has a Lipschitz ψ, so the stability bounds do not hold.

    Args:
        activation: "relu", "hardtanh", or "layer-norm" (with no ε and no affine parameters).
    """

    has_trainable_strength = False

    def __init__(self, activation: Literal["relu", "hardtanh", "layer-norm"]) -> None:
        super().__init__()
        if activation not in _PROJECTIONS:
            raise ValueError(f"activation={activation!r}, expected one of {', '.join(_PROJECTIONS)}")
        self.activation = activation

    def solve(self, y: Tensor, strength: Tensor) -> Tensor:
        return _PROJECTIONS[self.activation](y)


_PROJECTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "hardtanh": functional.hardtanh,
    "layer-norm": lambda y: functional.layer_norm(y, y.shape[-1:], eps=0.0),
}


class SoftThreshold(Nonlinearity):
    """ψ = −sign, so the step shrinks towards zero by λ. It is neither invertible nor Lipschitz."""

    def solve(self, y: Tensor, strength: Tensor) -> Tensor:
        return y.sign() * (y.abs() - strength).relu()


class Squareplus(Nonlinearity):
    """ψ(z) = 1/z on z > 0, so the step is (y + √(y² + 4λ))/2. ψ is not Lipschitz."""

    def forward(self, z: Tensor) -> Tensor:
        return 1 / z

    def solve(self, y: Tensor, strength: Tensor) -> Tensor:
        larger_root = (torch.where(y >= 0, y, -y) + (y * y + 4 * strength).sqrt()) / 2
        # The two roots multiply to −λ, which avoids cancellation for negative y.
        return torch.where(y >= 0, larger_root, strength / larger_root)


_ACTIVATIONS_AND_INVERSES: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "sigmoid": (torch.sigmoid, torch.logit),
    "tanh": (torch.tanh, torch.atanh),
    "softplus": (lambda y: -functional.logsigmoid(-y), lambda z: z + torch.log(-torch.expm1(-z))),
    "elu": (functional.elu, lambda z: z.relu() + torch.log1p(z.clamp(max=0))),
    "softsign": (functional.softsign, lambda z: z / (1 - z.abs())),
    "softmax": (lambda y: y.softmax(-1), torch.log),
}


class Prescribed(Nonlinearity):
    """ψ(z) = (z − σ⁻¹(z))/λ, so that the split's activation is σ, at one strength λ only.

    This ψ exists only on the range of σ, and depends on the step size: it defines a network and not a flow, so any
    other step size raises `ValueError`. For softmax the equation holds up to a constant vector. GELU, SiLU and Mish
    are not injective, so no ψ gives them.

    Args:
        activation: σ: "sigmoid", "tanh", "softplus", "elu", "softsign", "softmax", or a leaky ReLU's positive slope.
        strength: λ = step × α, which must be non-zero.
    """

    has_trainable_strength = False

    def __init__(self, activation: str | float, strength: float) -> None:
        super().__init__()
        is_supported = activation in _ACTIVATIONS_AND_INVERSES if isinstance(activation, str) else activation > 0
        if not is_supported:
            raise ValueError(
                f"activation={activation!r}, expected a positive slope or one of {', '.join(_ACTIVATIONS_AND_INVERSES)}"
            )
        if strength == 0:
            raise ValueError("strength=0, expected a non-zero step × alpha")
        self.activation, self.strength = activation, strength
        self.strength_range = (strength - 1e-6 * abs(strength), strength + 1e-6 * abs(strength))

    def _apply_activation(self, values: Tensor, *, inverse: bool) -> Tensor:
        if isinstance(self.activation, str):
            return _ACTIVATIONS_AND_INVERSES[self.activation][inverse](values)
        return functional.leaky_relu(values, 1 / self.activation if inverse else self.activation)

    def forward(self, z: Tensor) -> Tensor:
        return (z - self._apply_activation(z, inverse=True)) / self.strength

    def solve(self, y: Tensor, strength: Tensor) -> Tensor:
        return self._apply_activation(y, inverse=False)

    def extra_repr(self) -> str:
        return f"{self.activation!r}, strength={self.strength:g}"
