"""A flow's steps as a finite-depth network: Theorems 6.1 and 6.6, and their convolutional corollaries."""

import math
from collections.abc import Iterable, Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from flowop.flows.activations import Leaky
from flowop.flows.fields import Composition, Field
from flowop.flows.layers import BoundModule, ChannelsLast, Residual, Resolvent, build_affine_layer, build_linear_layer
from flowop.flows.schemes import Euler, Scheme, Split, Strang
from flowop.flows.segment import Segment
from flowop.linear import Pointwise
from flowop.linear.analysis import compute_affine_flow_matrices
from flowop.spaces import Space


def _build_residual_block(field: Field, h: float, space: Space | None) -> list[nn.Module]:
    if not isinstance(field, Composition):
        return [Residual(BoundModule(field, space), scale=h)]
    if isinstance(field.activation, Leaky):
        # Only a positively homogeneous activation commutes with the factor h.
        return [Residual(build_affine_layer(field.operator, space, 0, h), nn.LeakyReLU(field.activation.slope))]
    return [Residual(build_affine_layer(field.operator, space, 0, 1), BoundModule(field.activation), scale=h)]


def _build_split_layers(scheme: Split, field: Field, h: float, space: Space | None) -> list[nn.Module]:
    _, nonlinearity, strength = scheme.unpack_field(field, h)
    if not isinstance(nonlinearity, Leaky):
        return [build_affine_layer(field.operator, space, 1, h), Resolvent(nonlinearity, strength)]
    positive, negative = map(float, nonlinearity.get_solution_slopes(strength))
    return [build_affine_layer(field.operator, space, positive, h * positive), *_build_activation(positive, negative)]


def _build_strang_layers(scheme: Strang, field: Field, h: float) -> list[nn.Module]:
    if not isinstance(field.operator, Pointwise):
        raise ValueError(f"operator is {type(field.operator).__name__}, expected Pointwise to export a Strang step")
    positive, negative = map(float, scheme.get_half_step_slopes(field, h))
    matrix, shift = compute_affine_flow_matrices(field.operator, h)
    # Both half steps scale by `positive`, which commutes with the leaky ReLU.
    return [
        *_build_activation(positive, negative),
        build_linear_layer(positive**2 * matrix, positive * shift),
        *_build_activation(positive, negative),
    ]


def _build_activation(positive: float, negative: float) -> list[nn.Module]:
    return [] if positive == negative else [nn.LeakyReLU(negative / positive)]


def _merge_layers(layers: Iterable[nn.Module]) -> list[nn.Module]:
    """Merge adjacent dense layers, and adjacent leaky ReLUs. Zero-padded convolutions cannot be merged."""
    merged: list[nn.Module] = []
    for layer in layers:
        last = merged[-1] if merged else None
        if isinstance(layer, nn.Linear) and isinstance(last, nn.Linear):
            bias = layer.bias if last.bias is None else layer(last.bias)
            merged[-1] = build_linear_layer(layer.weight @ last.weight, bias)
        elif isinstance(layer, nn.LeakyReLU) and isinstance(last, nn.LeakyReLU):
            merged[-1] = nn.LeakyReLU(layer.negative_slope * last.negative_slope)
        else:
            merged.append(layer)
    return merged


@torch.no_grad()
def build_network(segments: Sequence[Segment], scheme: Scheme, space: Space | None) -> nn.Sequential:
    """See `Flow.to_network`."""

    def build_step(field: Field, h: float) -> list[nn.Module]:
        if isinstance(scheme, Euler):
            return _build_residual_block(field, h, space)
        if isinstance(scheme, Split):
            return _build_split_layers(scheme, field, h, space)
        if isinstance(scheme, Strang):
            return _build_strang_layers(scheme, field, h)
        raise ValueError(f"scheme={scheme}, expected Euler (a ResNet), or Split or Strang (a plain network)")

    layers = (layer for s in segments for _ in range(s.steps) for layer in build_step(s.field, s.h))
    return nn.Sequential(*_merge_layers(layers))


@torch.no_grad()
def with_single_slope(network: nn.Sequential, readout: Tensor | None = None) -> nn.Sequential:
    """Rewrite a plain network in the exact form of Theorem 6.1.

    Every layer is then σ_γ(Wz + b) with one γ, and the last module is a matrix without bias. An affine layer
    that had no activation becomes two layers, by σ_γ(−σ_γ(y)) = −γy.

    Args:
        network: The result of `Flow.to_network` for a Split flow, with the same step × α in every nonlinear step.
        readout: A matrix to apply to the output. By default the identity.
    """
    for index, layer in enumerate(network):
        if not isinstance(layer, nn.Linear | ChannelsLast) and not (index > 0 and isinstance(layer, nn.LeakyReLU)):
            raise ValueError(
                f"network[{index}] is {type(layer).__name__}, expected the result of to_network for a Pointwise or "
                "Stencil flow with Split and a leaky ReLU"
            )
    slope, *others = [layer.negative_slope for layer in network if isinstance(layer, nn.LeakyReLU)] or [0.5]
    weight = next(network.parameters())
    if not all(math.isclose(other, slope, rel_tol=16 * torch.finfo(weight.dtype).eps) for other in others):
        raise ValueError(
            f"network has slopes {sorted({slope, *others})}, expected one: use with_uniform_step to make "
            "step × alpha equal in every nonlinear step"
        )
    identity = torch.eye(len(weight)).to(weight)
    layers: list[nn.Module] = []
    factor = 1.0
    for layer, next_layer in zip(network, [*list(network)[1:], None], strict=True):
        if isinstance(layer, nn.LeakyReLU):
            continue
        layers += [deepcopy(layer), nn.LeakyReLU(slope)]
        next(layers[-2].parameters()).mul_(factor)
        factor = 1.0
        if not isinstance(next_layer, nn.LeakyReLU):
            layers += [build_linear_layer(-identity, torch.zeros_like(identity[0])), nn.LeakyReLU(slope)]
            factor = -1 / slope
    return nn.Sequential(*layers, build_linear_layer(factor * (identity if readout is None else readout.to(weight))))
