"""The pointwise part of the gated field, with a backward pass that saves two states where autograd saves five."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, linear

TILE_VALUES = 2**19
MIN_TILED_VALUES = 2**21
"""On a CPU, a state with at least this many values is processed in tiles, so that intermediates fit the cache."""


def _should_tile(z: Tensor) -> bool:
    return not torch.compiler.is_compiling() and z.is_cpu and z.numel() >= MIN_TILED_VALUES


def _split_tiles(states: Tensor) -> list[slice]:
    tile_size = max(1, TILE_VALUES // states.shape[1] if _should_tile(states) else len(states))
    return [slice(start, start + tile_size) for start in range(0, max(1, len(states)), tile_size)]


def apply_gate(z: Tensor, affine: Tensor, gate: Tensor, bias: Tensor, mix: Tensor, *, bounded: bool = False) -> Tensor:
    """Return mix · (gelu(affine) ⊙ (gate · z + bias)), with tanh applied to the second factor if `bounded`."""

    def compute_velocity(z: Tensor, affine: Tensor) -> Tensor:
        gate_values = linear(z, gate, bias)
        return linear(gelu(affine) * (gate_values.tanh() if bounded else gate_values), mix)

    if torch.is_grad_enabled() or not _should_tile(z):
        return compute_velocity(z, affine)
    shape, z, affine = z.shape, z.flatten(0, -2), affine.flatten(0, -2)
    result = torch.empty_like(affine)
    for tile in _split_tiles(z):
        result[tile] = compute_velocity(z[tile], affine[tile])
    return result.view(shape)


class RecomputedGate(torch.autograd.Function):
    """The unbounded `apply_gate`. Recomputing its intermediates costs no more than loading them from memory."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, affine: Tensor, *weights: Tensor) -> Tensor:
        # Under autocast, the affine term has the compute dtype.
        inputs = [values.to(affine.dtype) for values in (z, affine, *weights)]
        ctx.save_for_backward(*inputs)
        return apply_gate(*inputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        z, affine, gate, bias, mix = ctx.saved_tensors
        shape = z.shape
        z, affine, gradient = (values.reshape(-1, shape[-1]) for values in (z, affine, gradient))
        z_gradient, affine_gradient, tile_gradients = torch.empty_like(z), torch.empty_like(affine), []
        for tile in _split_tiles(z):
            gate_values, activated = linear(z[tile], gate, bias), gelu(affine[tile])
            product_gradient = gradient[tile] @ mix
            mix_gradient = gradient[tile].T @ (activated * gate_values)
            torch.ops.aten.gelu_backward(
                gate_values.mul_(product_gradient), affine[tile], grad_input=affine_gradient[tile]
            )
            gate_gradient = activated.mul_(product_gradient)
            torch.mm(gate_gradient, gate, out=z_gradient[tile])
            tile_gradients.append((gate_gradient.T @ z[tile], gate_gradient.sum(0), mix_gradient))
        weight_gradients = (reduce(torch.add, parts) for parts in zip(*tile_gradients, strict=True))
        return z_gradient.view(shape), affine_gradient.view(shape), *weight_gradients
