"""Time schemes. A scheme stores no problem data: it turns a field and a step size into one step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from flowop.flows.activations import Leaky, Nonlinearity, apply_two_slopes
from flowop.flows.fields import Field, Separation, describe_field
from flowop.linear.analysis import build_affine_flow
from flowop.linear.operator import Map
from flowop.spaces import Space


class Scheme(ABC):
    """The base class of time schemes."""

    order: int
    """The order on smooth trajectories. Across the kink of a leaky ReLU, none exceeds 2."""

    @abstractmethod
    def bind(self, field: Field, space: Space | None, h: float) -> Map:
        """Return the map of one step.

        Args:
            field: The vector field.
            space: The points of the state, if the operator needs them.
            h: The step size.
        """

    def prepare_field(self, field: Field, h: float) -> None:  # noqa: B027
        """Raise `ValueError` if `field` is invalid for step size `h`, and constrain its parameters to stay valid."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class RungeKutta(Scheme):
    """An explicit Runge–Kutta scheme. Row i of `table` weights stages 0 to i; the last row gives the result."""

    table: Sequence[Sequence[float]]

    def bind(self, field: Field, space: Space | None, h: float) -> Map:
        velocity = field.bind(space)

        def step(start: Tensor) -> Tensor:
            z, stages = start, []
            for row in self.table:
                stages.append(velocity(z))
                z = start
                for weight, stage in zip(row, stages, strict=True):
                    if weight:
                        z = torch.add(z, stage, alpha=h * weight)
            return z

        return step

    def compute_increment_bound(self, step_lipschitz: float) -> float:
        """Return a Lipschitz constant of step(z) − z. `step_lipschitz` is h times the field's constant."""
        stages: list[float] = []
        increment = 0.0
        for row in self.table:
            stages.append(step_lipschitz * (1 + increment))
            increment = sum(abs(weight) * stage for weight, stage in zip(row, stages, strict=True))
        return increment


class Euler(RungeKutta):
    """z + hΦ(z). With the composition field, this is a ResNet."""

    order = 1
    table = ((1,),)


class Midpoint(RungeKutta):
    """The explicit midpoint rule."""

    order = 2
    table = ((1 / 2,), (0, 1))


class RK4(RungeKutta):
    """The classical four-stage scheme."""

    order = 4
    table = ((1 / 2,), (0, 1 / 2), (0, 0, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6))


class Split(Scheme):
    """y = z + h(Wz + b), then z⁺ − hαψ(z⁺) = y. With the separation field, this is a plain network.

    For a leaky ReLU of slope a it needs h·max(α, αa) < 1.
    """

    order = 1

    def unpack_field(self, field: Field, h: float) -> tuple[Separation, Nonlinearity, Tensor]:
        """Validate `field`, and return it with its ψ and λ = hα."""
        if not isinstance(field, Separation) or not isinstance(field.activation, Nonlinearity):
            raise ValueError(
                f"Split needs a Separation field with a slope or a Nonlinearity, got {describe_field(field)}"
            )
        strength = h * field.alpha
        # A NaN propagates without an error, so that a training loop detects divergence from the loss.
        if not torch.compiler.is_exporting() and not strength.isnan():
            field.activation.check_strength(strength.item())
        return field, field.activation, strength

    def prepare_field(self, field: Field, h: float) -> None:
        separation, nonlinearity, _ = self.unpack_field(field, h)
        separation.constrain_alpha(*(limit / h for limit in nonlinearity.strength_range))

    def bind(self, field: Field, space: Space | None, h: float) -> Map:
        _, nonlinearity, strength = self.unpack_field(field, h)
        affine = field.operator.bind(space)
        return lambda z: nonlinearity.solve(torch.add(z, affine(z), alpha=h), strength)


class Strang(Scheme):
    """Strang splitting: a half step of z′ = αψ(z), a full step of z′ = Wz + b, and another half step, each exact.

    It is valid for every α and h, and the step −h inverts the step h.
    """

    order = 2

    def get_half_step_slopes(self, field: Field, h: float) -> tuple[Tensor, Tensor]:
        """Return the slopes of the nonlinear half step, for positive and for negative inputs."""
        if not isinstance(field, Separation) or not isinstance(field.activation, Leaky):
            raise ValueError(f"Strang needs a Separation field with a leaky ReLU, got {describe_field(field)}")
        return field.activation.get_flow_slopes(h / 2 * field.alpha)

    def prepare_field(self, field: Field, h: float) -> None:
        self.get_half_step_slopes(field, h)

    def bind(self, field: Field, space: Space | None, h: float) -> Map:
        slopes, affine = self.get_half_step_slopes(field, h), build_affine_flow(field.operator, space, h)
        return lambda z: apply_two_slopes(affine(apply_two_slopes(z, *slopes)), *slopes)
