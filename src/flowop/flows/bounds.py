"""Certified bounds for the paper's fields, in the maximum norm over the whole batch.

No bound samples a trajectory: each follows from the parameters and the initial state.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowop.flows.fields import Field
from flowop.flows.flow import Flow
from flowop.flows.lipschitz import FieldNorms, compute_field_norms
from flowop.flows.schemes import Euler, RungeKutta, Split, Strang
from flowop.linear.analysis import build_zero_state, compute_affine_norms
from flowop.spaces import Space


def _expm1(exponent: float) -> float:
    """Return eˣ − 1, or infinity on overflow."""
    return math.expm1(exponent) if exponent < 709 else math.inf


def _multiply(*factors: float) -> float:
    """Return the product, with 0 × ∞ = 0."""
    return math.prod(factors) if all(factors) else 0.0


def _integrate_growth(lipschitz: float, time: float) -> float:
    """Return φ(L, T) = (e^{LT} − 1)/L."""
    return _expm1(lipschitz * time) / lipschitz if lipschitz else time


def _propagate_distance(distance: float, lipschitz: float, time: float) -> float:
    """Return distance × e^{LT}."""
    return _multiply(distance, 1 + _expm1(lipschitz * time))


def _compute_flow_norms(flow: Flow, z: Tensor, space: Space | None) -> list[FieldNorms]:
    return [compute_field_norms(field, z, space) for field in flow.fields]


def _compute_state_bounds(flow: Flow, flow_norms: Sequence[FieldNorms], z: Tensor) -> list[float]:
    """Return a bound on ‖z(t)‖ up to the end of each segment, valid for the exact flow and for Euler."""
    bounds = [z.abs().max().item()]
    for norms, time in zip(flow_norms, flow.durations, strict=True):
        drift = _multiply(norms.drift, _integrate_growth(norms.lipschitz, time))
        bounds.append(_propagate_distance(bounds[-1], norms.lipschitz, time) + drift)
    return bounds[1:]


@torch.no_grad()
def flow_lipschitz_constant(flow: Flow, z: Tensor, space: Space | None = None, *, exact: bool = False) -> float:
    """Return a Lipschitz constant of z(0) ↦ z(T).

    Args:
        flow: The flow.
        z: A batch of states, which gives the shape, dtype and device.
        space: The points of `z`, if the operators need them.
        exact: Bound the exact flow instead of its discretization.
    """
    exponent = 0.0
    for segment, norms in zip(flow.get_segments(), _compute_flow_norms(flow, z, space), strict=True):
        if exact or isinstance(flow.scheme, Strang):
            exponent += norms.lipschitz * segment.duration
        elif isinstance(flow.scheme, RungeKutta):
            exponent += segment.steps * math.log1p(flow.scheme.compute_increment_bound(segment.h * norms.lipschitz))
        elif isinstance(flow.scheme, Split):
            _, _, strength = flow.scheme.unpack_field(segment.field, segment.h)
            min_derivative = 1 - max(strength.item(), strength.item() * norms.slope)
            exponent += segment.steps * math.log((1 + segment.h * norms.weight) / min_derivative)
        else:
            raise ValueError(f"scheme={flow.scheme}, expected a RungeKutta scheme, Split or Strang")
    return 1 + _expm1(exponent)


def _iterate_concurrent_fields(first: Flow, second: Flow) -> Iterator[tuple[Field, Field]]:
    """Yield the pairs of fields whose time segments overlap."""
    ends = [list(accumulate(flow.durations, initial=0.0)) for flow in (first, second)]
    for i, field in enumerate(first.fields):
        for j, other in enumerate(second.fields):
            if min(ends[0][i + 1], ends[1][j + 1]) - max(ends[0][i], ends[1][j]) > 1e-13 * first.duration:
                yield field, other


def _compute_parameter_distance(first: Flow, second: Flow, z: Tensor, space: Space | None, exact: bool) -> float:
    """Return δ. Raise `ValueError` if the flows are not comparable."""
    if not math.isclose(first.duration, second.duration, rel_tol=1e-12):
        raise ValueError(f"the flows have durations {first.duration} and {second.duration}, expected equal ones")
    field_types = {type(field) for field in (*first.fields, *second.fields)}
    if len(field_types) != 1:
        names = sorted(field_type.__name__ for field_type in field_types)
        raise ValueError(f"the flows have field types {names}, expected a single type")
    if not exact:
        steps = [np.array([s.h for s in flow.get_segments() for _ in range(s.steps)]) for flow in (first, second)]
        has_same_steps = steps[0].shape == steps[1].shape and np.allclose(steps[0], steps[1], rtol=1e-12, atol=0)
        if not (has_same_steps and isinstance(first.scheme, Euler) and isinstance(second.scheme, Euler)):
            raise ValueError(
                f"the flows have schemes {first.scheme} and {second.scheme}, with "
                f"{len(steps[0])} and {len(steps[1])} steps, expected Euler flows with the same steps; "
                "exact=True bounds the exact flows instead"
            )

    def compute_distance(field: Field, other: Field) -> float:
        maps = field.operator.bind(space), other.operator.bind(space)
        zero = build_zero_state(z, field.operator, other.operator)
        difference_norms = compute_affine_norms(lambda z: maps[0](z) - maps[1](z), zero)
        return max(*difference_norms, abs(float(getattr(field, "alpha", 0) - getattr(other, "alpha", 0))))

    return max(compute_distance(*pair) for pair in _iterate_concurrent_fields(first, second))


class Stability(NamedTuple):
    """The constants M, δ, L and T of Theorem 4.3."""

    sensitivity: float
    distance: float
    lipschitz: float
    time: float

    @property
    def bound(self) -> float:
        """M δ (e^{LT} − 1)/L."""
        return _multiply(self.sensitivity, self.distance, _integrate_growth(self.lipschitz, self.time))

    @property
    def paper_bound(self) -> float:
        """M δ T e^{LT}, which is never smaller."""
        return _propagate_distance(_multiply(self.sensitivity, self.distance, self.time), self.lipschitz, self.time)


@torch.no_grad()
def stability(
    first: Flow, second: Flow, z: Tensor, space: Space | None = None, *, exact: bool = False
) -> tuple[Stability, Stability]:
    """Return the constants of Theorem 4.3 with L from `first` and M from `second`, and with the roles swapped.

    Args:
        first: A flow.
        second: A flow with the same duration, field type and slope.
        z: The initial states.
        space: The points of `z`, if the operators need them.
        exact: Bound the exact flows. Otherwise both flows must use Euler, with the same step sizes.
    """
    first_norms, second_norms = _compute_flow_norms(first, z, space), _compute_flow_norms(second, z, space)
    distance = _compute_parameter_distance(first, second, z, space, exact)
    slopes = {norms.slope for norms in first_norms + second_norms}
    if len(slopes) != 1:
        raise ValueError(f"the flows have slopes {sorted(slopes)}, expected one slope: use slope_bound instead")
    c, is_separation = first_norms[0].c, first_norms[0].alpha is not None

    def compute_constants(lipschitz_norms: list[FieldNorms], flow: Flow, state_norms: list[FieldNorms]) -> Stability:
        state_bound = _compute_state_bounds(flow, state_norms, z)[-1]
        sensitivity = (1 + c) * state_bound + 1 if is_separation else c * (state_bound + 1)
        return Stability(sensitivity, distance, max(norms.lipschitz for norms in lipschitz_norms), flow.duration)

    return compute_constants(first_norms, second, second_norms), compute_constants(second_norms, first, first_norms)


def parameter_bound(first: Flow, second: Flow, z: Tensor, space: Space | None = None, *, exact: bool = False) -> float:
    """Return a bound on the distance, at any time, between two flows that differ in W, b and α.

    Args:
        first: A flow.
        second: A flow with the same duration, field type and slope.
        z: The initial states.
        space: The points of `z`, if the operators need them.
        exact: Bound the exact flows. Otherwise both flows must use Euler, with the same step sizes.
    """
    return min(constants.bound for constants in stability(first, second, z, space, exact=exact))


@torch.no_grad()
def slope_bound(first: Flow, second: Flow, z: Tensor, space: Space | None = None, *, exact: bool = False) -> float:
    """Return a bound on the distance, at any time, between two flows that differ only in their slope.

    Args:
        first: A flow.
        second: A flow with the same duration, field type and parameters W, b and α.
        z: The initial states.
        space: The points of `z`, if the operators need them.
        exact: Bound the exact flows. Otherwise both flows must use Euler, with the same step sizes.
    """
    first_norms, second_norms = _compute_flow_norms(first, z, space), _compute_flow_norms(second, z, space)
    if distance := _compute_parameter_distance(first, second, z, space, exact):
        raise ValueError(f"the flows differ by {distance:g} in W, b or alpha, expected 0: use parameter_bound instead")
    slope_difference = max(abs(a.slope - b.slope) for a in first_norms for b in second_norms)
    state_bounds = _compute_state_bounds(second, second_norms, z)
    sensitivity = max(
        _multiply(norms.weight, state_bound) + norms.bias
        if norms.alpha is None
        else _multiply(abs(norms.alpha), state_bound)
        for norms, state_bound in zip(second_norms, state_bounds, strict=True)
    )
    return Stability(sensitivity, slope_difference, max(norms.lipschitz for norms in first_norms), first.duration).bound


@torch.no_grad()
def discretisation_bound(flow: Flow, z: Tensor, space: Space | None = None) -> float:
    """Return a bound on the distance between a discretized flow and its exact flow (Lemma 6.4).

    Args:
        flow: A flow with the Euler or Split scheme.
        z: The initial states.
        space: The points of `z`, if the operators need them.
    """
    if not isinstance(flow.scheme, Euler | Split):
        raise ValueError(f"scheme={flow.scheme}, expected Euler or Split: use Flow.error_estimate instead")
    error = 0.0
    for segment, norms in zip(flow.get_segments(), _compute_flow_norms(flow, z, space), strict=True):
        h = segment.h
        implicit_term = h * norms.c * abs(norms.alpha or 0) if isinstance(flow.scheme, Split) else 0.0
        if implicit_term >= 1:
            raise ValueError(
                f"step × max(1, |slope|) × |alpha|={implicit_term:g}, expected less than 1 for Split: increase steps"
            )
        # Compare with the exact flow from the computed state, whose speed grows no faster than e^{Lt}.
        speed = _propagate_distance(segment.field(z, space).abs().max().item(), norms.lipschitz, segment.duration)
        amplification = _expm1(segment.steps * math.log1p(h * norms.lipschitz / (1 - implicit_term)))
        error = _propagate_distance(error, norms.lipschitz, segment.duration) + _multiply(h / 2, speed, amplification)
        step = flow.scheme.bind(segment.field, space, h)
        for _ in range(segment.steps):
            z = step(z)
    return error


@torch.no_grad()
def time_correction_bound(flow: Flow, h: float, z: Tensor, space: Space | None = None) -> float:
    """Return a bound on the distance between the exact flows before and after `with_uniform_step` (Lemma 6.2).

    Args:
        flow: The flow.
        h: The uniform step size.
        z: The initial states.
        space: The points of `z`, if the operators need them.
    """
    flow_norms = _compute_flow_norms(flow, z, space)
    state_bounds = _compute_state_bounds(flow, flow_norms, z)
    error = 0.0
    for segment, norms, state_bound in zip(flow.get_segments(), flow_norms, state_bounds, strict=True):
        rounded_duration = h * segment.round_step_count(h)
        speed = norms.drift + _multiply(norms.lipschitz, state_bound)
        shift = _multiply(speed, _integrate_growth(norms.lipschitz, abs(segment.duration - rounded_duration)))
        error = _propagate_distance(error, norms.lipschitz, rounded_duration) + shift
    return error
