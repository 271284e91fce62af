"""Inversion of a flow, one step at a time."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from flowop.flows.activations import Leaky
from flowop.flows.lipschitz import lipschitz_constant
from flowop.flows.schemes import RungeKutta, Scheme, Split, Strang
from flowop.flows.segment import Segment
from flowop.linear import Operator, Pointwise, operator_norms
from flowop.linear.analysis import build_zero_state, iterate_columns
from flowop.linear.operator import Map
from flowop.spaces import Space

MAX_DIRECT_SOLVE_SIZE = 4096


def _invert_by_iteration(step: Map, contraction: float, eps: float) -> Map:
    """Invert `step` by fixed-point iteration. `contraction` is the Lipschitz constant of step(z) − z."""
    if not contraction <= 0.99:
        raise ValueError(
            f"step(z) − z has Lipschitz constant {contraction:.3g}, expected at most 0.99 for an injective step: "
            "increase steps"
        )
    iteration_count = 1 + math.ceil(math.log(eps * (1 - contraction)) / math.log(max(contraction, eps)))

    def inverse_step(target: Tensor) -> Tensor:
        z = target
        for _ in range(iteration_count):
            z = z + (target - step(z))
        return z

    return inverse_step


def _invert_affine_step(operator: Operator, h: float, z: Tensor, space: Space | None) -> Map:
    """Invert z ↦ z + h(Wz + b)."""
    affine, eps = operator.bind(space), torch.finfo(z.dtype).eps
    zero = build_zero_state(z, operator) if isinstance(operator, Pointwise) else torch.zeros_like(z[:1])
    size = zero.numel()
    if size > MAX_DIRECT_SOLVE_SIZE:
        return _invert_by_iteration(lambda z: z + h * affine(z), h * operator_norms(operator, z, space)[0], eps)
    transposed = torch.eye(size).to(z) + h * torch.cat(list(iterate_columns(affine, zero)))
    inverse, is_singular = torch.linalg.inv_ex(transposed)
    if is_singular or not inverse.abs().max() * eps * size < 1:
        raise ValueError(f"I + hW is singular for h={h:g}, so the step is not injective")
    shift = h * affine(zero).flatten()
    return lambda y: ((y.reshape(-1, size) - shift) @ inverse).view(y.shape)


def _invert_step(segment: Segment, scheme: Scheme, z: Tensor, space: Space | None) -> Map:
    field, h = segment.field, segment.h
    if isinstance(scheme, Strang):
        return scheme.bind(field, space, -h)
    if isinstance(scheme, Split):
        _, nonlinearity, strength = scheme.unpack_field(field, h)
        if not isinstance(nonlinearity, Leaky):
            raise ValueError(f"activation={nonlinearity}, expected a leaky ReLU to invert a Split step")
        inverse_affine = _invert_affine_step(field.operator, h, z, space)
        return lambda z: inverse_affine(z - strength * nonlinearity(z))
    if isinstance(scheme, RungeKutta):
        contraction = scheme.compute_increment_bound(h * lipschitz_constant(field, z, space))
        return _invert_by_iteration(scheme.bind(field, space, h), contraction, torch.finfo(z.dtype).eps)
    raise ValueError(f"scheme={scheme}, expected a RungeKutta scheme, Split or Strang to compute an inverse")


def invert_flow(
    segments: Sequence[Segment], scheme: Scheme, z: Tensor, space: Space | None, tolerance: float | None
) -> Tensor:
    """See `Flow.inverse`."""
    eps = torch.finfo(z.dtype).eps
    tolerance = eps**0.5 if tolerance is None else tolerance
    generator = torch.Generator().manual_seed(0)

    def compute_norms(states: Tensor) -> Tensor:
        return states.detach().abs().amax(tuple(range(states.ndim > 1, states.ndim)), keepdim=True)

    # An inaccurate inverse of a contracting flow still maps to z, so a forward pass cannot detect the error.
    # It is estimated from copies that are perturbed by a rounding error at every step.
    perturbed_states, scale = [z.detach()] * 2, compute_norms(z)
    for segment in reversed(segments):
        inverse_step = _invert_step(segment, scheme, z, space)
        for _ in range(segment.steps):
            with torch.no_grad():
                noise = torch.randn(2, *z.shape, generator=generator).to(z) * (2 * eps * compute_norms(z))
                perturbed_states = [
                    inverse_step(state + error) for state, error in zip(perturbed_states, noise, strict=True)
                ]
            z = inverse_step(z)
    scale = torch.maximum(scale, compute_norms(z)).clamp(min=torch.finfo(z.dtype).tiny)
    relative_error = torch.stack([compute_norms(state - z) / scale for state in perturbed_states]).max().item()
    if not relative_error <= tolerance:
        raise ValueError(
            f"rounding could cause a relative error of {relative_error:.1e} in the inverse, "
            f"above tolerance={tolerance:.1e}: the flow is too contractive for {z.dtype}"
        )
    return z
