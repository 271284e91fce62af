"""The matrix, norms and exponential of the linear part W of an affine map, computed by applying the map."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from flowop.linear.integral import IntegralOperator
from flowop.linear.operator import Map, Operator, Sum
from flowop.linear.pointwise import Pointwise
from flowop.spaces import Space

MAX_CHUNK_VALUES = 2**20


def iterate_columns(affine: Map, zero: Tensor) -> Iterator[Tensor]:
    """Yield the columns of W in chunks of shape (columns, outputs). `zero` is a batch of one zero state."""
    bias, size = affine(zero), zero.numel()
    for indices in torch.arange(size, device=zero.device).split(max(1, MAX_CHUNK_VALUES // size)):
        unit_vectors = zero.new_zeros(len(indices), size).scatter_(1, indices[:, None], 1)
        yield (affine(unit_vectors.view(-1, *zero.shape[1:])) - bias).flatten(1)


def build_zero_state(z: Tensor, *operators: Operator) -> Tensor:
    """Return the smallest batch of one zero state on which `operators` have the same norms as on `z`."""
    shape = tuple(z.shape[1:] if z.ndim > 1 else z.shape)
    shapes = {operator.get_minimal_shape(shape) for operator in operators}
    return z.new_zeros(1, *(shapes.pop() if len(shapes) == 1 else shape))


@torch.no_grad()
def compute_affine_norms(affine: Map, zero: Tensor) -> tuple[float, float]:
    """Return ‖W‖∞, the largest absolute row sum, and ‖b‖∞, the largest absolute entry."""
    row_sums = sum((chunk.abs().sum(0) for chunk in iterate_columns(affine, zero)), zero.new_zeros(()))
    return row_sums.max().item(), affine(zero).abs().max().item()


def operator_norms(operator: Operator, z: Tensor, space: Space | None = None) -> tuple[float, float]:
    """Return the exact ‖W‖∞ and ‖b‖∞. A nonlocal operator is applied once per state entry, so use a small grid.

    Args:
        operator: The affine operator Wz + b.
        z: A batch of states, which gives the shape, dtype and device.
        space: The points of `z`, if the operator needs them.

    >>> operator_norms(Pointwise.from_weights([[1, -2], [0, 1]], [0, 5]), torch.zeros(1, 2))
    (3.0, 5.0)
    """
    return compute_affine_norms(operator.bind(space), build_zero_state(z, operator))


@torch.no_grad()
def l1_bound(operator: Operator, values: Tensor, space: Space, target: Space | None = None) -> Tensor:
    """Return, for each sample a, the bound ‖κ‖∞ ‖a‖₁ + ‖b‖∞ on the maximum norm of ∫κ(x,y)a(y)dy + b(x).

    ‖κ‖∞ is the largest absolute entry of any κ(x,y), and ‖a‖₁ sums ∫|aⱼ| over the channels.

    Args:
        operator: An integral kernel, a `Bias`, or a sum of them.
        values: The samples a, of shape (batch, *points, channels).
        space: The points of `values`.
        target: The output points. By default `space`.
    """
    for term in operator.terms if isinstance(operator, Sum) else [operator]:
        if not isinstance(term, IntegralOperator):
            raise ValueError(f"operator has a {type(term).__name__} term, expected only integral kernels and biases")
    affine, zero = operator.between(space, target or space), torch.zeros_like(values[:1])
    weights = space.weights().to(values)[..., None].expand(values.shape[1:]).flatten()
    column_maxima = torch.cat([chunk.abs().amax(1) for chunk in iterate_columns(affine, zero)])
    kernel_norm = (column_maxima / weights)[weights > 0].max()
    return kernel_norm * (values.abs().flatten(1) @ weights) + affine(zero).abs().max()


def compute_affine_flow_matrices(operator: Pointwise, time: float) -> tuple[Tensor, Tensor]:
    """Return E and g such that z′ = Wz + b maps z to Ez + g after `time`. W may be singular."""
    weight = operator.weight
    bias = torch.zeros_like(weight[0]) if operator.bias is None else operator.bias
    augmented = torch.nn.functional.pad(torch.cat([weight, bias[:, None]], 1), (0, 0, 0, 1))
    with torch.autocast(weight.device.type, enabled=False):
        exponential = torch.linalg.matrix_exp(time * augmented)
    return exponential[:-1, :-1], exponential[:-1, -1]


def build_affine_flow(operator: Operator, space: Space | None, time: float) -> Map:
    """Return the solution map of z′ = Wz + b after `time`, exact to rounding error."""
    if isinstance(operator, Pointwise):
        matrix, shift = compute_affine_flow_matrices(operator, time)
        return lambda z: torch.nn.functional.linear(z, matrix, shift)
    affine = operator.bind(space)

    def sum_taylor_series(z: Tensor, time: float, bias: Tensor) -> Tensor:
        term = time * affine(z)
        total, first_norm = z + term, term.abs().max().item()
        tolerance = torch.finfo(z.dtype).eps * max(first_norm, z.abs().max().item())
        for order in range(2, 64):
            norm = term.abs().max().item()
            if norm <= tolerance or not math.isfinite(norm):
                return total
            if norm > 4 * first_norm:
                break
            # Normalizing a small term avoids cancellation against the bias in W·term = affine(term) − b.
            term = (affine(term / norm) - bias) * (norm * time / order)
            total = total + term
        # Growing terms would cancel and lose precision, so take two half steps.
        return sum_taylor_series(sum_taylor_series(z, time / 2, bias), time / 2, bias)

    return lambda z: sum_taylor_series(z, time, affine(torch.zeros_like(z[:1])))
