"""Flows built from other objects, as in the paper's proofs."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Literal

import torch
from torch import Tensor, nn

from flowop.flows.fields import Composition, Field, Separation, Signed
from flowop.flows.flow import Flow
from flowop.flows.layers import ChannelsLast, Residual
from flowop.flows.schemes import Strang
from flowop.linear import Bias, Convolution, Operator, Pointwise, Stencil
from flowop.linear.stencil import Padding


def sufficient_width(inputs: int, outputs: int, structure: Literal["composition", "separation"]) -> int:
    """Return a width that suffices for universal approximation (Lemma 4.7). Smaller widths often work too.

    Args:
        inputs: The input dimension.
        outputs: The output dimension.
        structure: "composition" or "separation".

    >>> sufficient_width(2, 1, "composition"), sufficient_width(2, 1, "separation")
    (10, 5)
    """
    if structure not in ("composition", "separation"):
        raise ValueError(f"structure={structure!r}, expected 'composition' or 'separation'")
    return max(2 * inputs + 1, outputs) * (2 if structure == "composition" else 1)


def _get_dense_parameters(field: Field) -> tuple[Tensor, Tensor]:
    if not isinstance(field.operator, Pointwise):
        raise ValueError(f"flow has a {type(field.operator).__name__} operator, expected only Pointwise operators")
    weight, bias = field.operator.weight.detach(), field.operator.bias
    return weight, torch.zeros_like(weight[0]) if bias is None else bias.detach()


def _convert_fields(flow: Flow, convert: Callable[[Field], Field]) -> Flow:
    fields = [convert(field) for field in flow.fields]
    return Flow(fields, flow.durations, flow.scheme, flow.steps, checkpoint=flow.checkpoint)


def double_width(flow: Flow) -> tuple[Pointwise, Flow, Pointwise]:
    """Return a lift, a composition flow of twice the width and a readout whose composition equals `flow`.

    The state is (u, v) with z = u − v, initialized to (z, 0). This is valid for every slope.

    Args:
        flow: A flow of `Signed` fields with `Pointwise` operators.
    """

    def double_field(field: Field) -> Field:
        if not isinstance(field, Signed):
            raise ValueError(f"flow has a {type(field).__name__} field, expected only Signed fields")
        weight, bias = _get_dense_parameters(field)
        gains = torch.cat([field.signs.relu(), (-field.signs).relu()])
        matrix = gains[:, None] * torch.cat([weight, -weight], 1).repeat(2, 1)
        return Composition(Pointwise.from_weights(matrix, gains * bias.repeat(2)), field.activation.slope)

    wide_flow = _convert_fields(flow, double_field)
    identity = torch.eye(flow.fields[0].channels).to(next(flow.parameters()))
    lift, readout = torch.cat([identity, 0 * identity]), torch.cat([identity, -identity], 1)
    return Pointwise.from_weights(lift), wide_flow, Pointwise.from_weights(readout)


def activation_flow(channels: int, slope: float, dtype: torch.dtype | None = None) -> tuple[Flow, float]:
    """Return the flow of z′ = σₐ(z) for the time τ = ln a/(a − 1), and the factor e^τ. The flow equals e^τ σₐ.

    Args:
        channels: The channel count of the state.
        slope: a, which must be positive.
        dtype: The dtype of the parameters.
    """
    if slope <= 0:
        raise ValueError(f"slope={slope:g}, expected a positive number: a scalar flow is strictly increasing")
    time = math.log(slope) / (slope - 1) if slope != 1 else 1.0
    zero_operator = Pointwise.from_weights(torch.zeros(channels, channels, dtype=dtype))
    return Flow([Separation(zero_operator, slope, alpha=1.0)], [time], Strang()), math.exp(time)


def _convert_operators(flow: Flow, convert: Callable[[Tensor, Tensor], Operator]) -> Flow:
    def convert_field(field: Field) -> Field:
        copy = deepcopy(field)
        copy.operator = convert(*_get_dense_parameters(field))
        return copy

    return _convert_fields(flow, convert_field)


def as_stencil_flow(flow: Flow, *, radius: int = 1, dim: int = 2, padding: Padding = "zeros") -> Flow:
    """Return a CNN flow that equals a dense flow at every pixel: W is the center of each stencil.

    Args:
        flow: A flow with `Pointwise` operators.
        radius: The radius of the stencils.
        dim: The number of point axes.
        padding: "zeros" or "circular".
    """

    def build_stencil(weight: Tensor, bias: Tensor) -> Operator:
        kernel = nn.functional.pad(weight[(..., *[None] * dim)], [radius] * (2 * dim))
        return Stencil.from_weights(kernel, bias, padding=padding)

    return _convert_operators(flow, build_stencil)


class _Constant(nn.Module):
    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.value = nn.Parameter(value.clone())

    def forward(self, x: Tensor) -> Tensor:
        return self.value.expand(*x.shape[:-1], *self.value.shape)


def as_convolution_flow(flow: Flow, measure: float) -> Flow:
    """Return the flow of Theorem 5.1, with the constant kernels W/|Ω|.

    Each kernel gives W·mean(z), so it equals the dense flow only on states that are constant in space.

    Args:
        flow: A flow with `Pointwise` operators.
        measure: |Ω|, the measure of the domain.
    """

    def build_constant_kernel(weight: Tensor, bias: Tensor) -> Operator:
        channels = len(weight)
        kernel = Convolution(channels, channels, function=_Constant(weight / measure))
        return (kernel + Bias(channels, channels, function=_Constant(bias))).to(weight)

    return _convert_operators(flow, build_constant_kernel)


def _convert_block(block: nn.Module, h: float) -> Field:
    layer, *activations = (module for module in block.modules() if not list(module.children()))
    is_convolution = isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d)
    has_one_relu = [type(module) for module in activations] in ([nn.LeakyReLU], [nn.ReLU])
    if not (is_convolution or isinstance(layer, nn.Linear)) or not has_one_relu:
        names = [type(module).__name__ for module in (layer, *activations)]
        raise ValueError(f"a block has layers {names}, expected one Linear or Conv layer, then a ReLU or LeakyReLU")
    scaled_parameters = {name: values.detach() / h for name, values in layer.named_parameters()}
    weight, bias = scaled_parameters["weight"], scaled_parameters.get("bias")
    operator: Operator
    if is_convolution:
        kernel = weight.flip(tuple(range(2, weight.ndim)))
        operator = Stencil.from_weights(kernel, bias, padding=layer.padding_mode)  # type: ignore[arg-type]
    else:
        operator = Pointwise.from_weights(weight, bias)
    return Composition(operator, getattr(activations[0], "negative_slope", 0.0))


@torch.no_grad()
def from_resnet(blocks: nn.Sequential | nn.ModuleList, duration: float = 1.0) -> Flow:
    """Convert a ResNet to an Euler flow of `Composition` fields.

    Args:
        blocks: Modules that each compute z + σ(Wz + b), channels-first if convolutional. Each is run once, and
            `ValueError` is raised if it computes anything else.
        duration: The total duration of the flow.
    """
    h = duration / len(blocks)
    fields = [_convert_block(block, h) for block in blocks]
    generator = torch.Generator().manual_seed(0)
    for index, (block, field) in enumerate(zip(blocks, fields, strict=True)):
        weight = next(field.parameters())
        z = torch.randn(2, *(size + 2 for size in weight.shape[2:]), field.channels, generator=generator).to(weight)
        is_channels_last = isinstance(block, Residual) and isinstance(block[0], ChannelsLast)
        output = (block if is_channels_last else ChannelsLast(block))(z.clone())
        if output.shape != z.shape or not torch.allclose(output, z + h * field(z), rtol=1e-3, atol=1e-4):
            raise ValueError(f"blocks[{index}] does not compute z + σ(Wz + b)")
    return Flow(fields, [h] * len(fields))
