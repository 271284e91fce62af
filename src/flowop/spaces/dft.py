"""The discrete Fourier transform as products of real tensors, for exported graphs, which have no complex numbers."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

ComplexPair = tuple[Tensor, Tensor]
"""A real and an imaginary part."""

MAX_MATRIX_SIZE = 256
"""A longer transform is factorized into two shorter ones, so that its matrices stay small."""


def multiply_complex(
    multiply: Callable[[Tensor, Tensor], Tensor], values: ComplexPair, factor: np.ndarray
) -> ComplexPair:
    """Multiply `values` by the complex array `factor`, using the real bilinear function `multiply`."""
    a, b = values
    dtype = np.float64 if a.dtype == torch.float64 else np.float32
    c, d = (torch.from_numpy(part.astype(dtype)).to(a) for part in (factor.real, factor.imag))
    return multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c)


def _map_parts(function: Callable[[Tensor], Tensor], values: ComplexPair) -> ComplexPair:
    return function(values[0]), function(values[1])


def _build_dft_matrix(row_count: int, column_count: int, size: int) -> np.ndarray:
    return np.exp(-2j * np.pi / size * (np.outer(np.arange(row_count), np.arange(column_count)) % size))


def compute_dft(values: ComplexPair, axis: int, size: int, mode_count: int) -> ComplexPair:
    """Return the first `mode_count` modes along `axis`, after truncating or zero-padding it to `size`.

    >>> compute_dft((torch.tensor([1.0, 2.0]), torch.zeros(2)), 0, size=4, mode_count=2)[1].tolist()
    [0.0, -2.0]
    """
    input_size = min(size, values[0].shape[axis])
    values = _map_parts(lambda part: part.movedim(axis, -1)[..., :input_size], values)
    radix = max(factor for factor in range(1, math.isqrt(size) + 1) if size % factor == 0)
    if size <= MAX_MATRIX_SIZE or radix == 1:
        modes = multiply_complex(torch.matmul, values, _build_dft_matrix(input_size, mode_count, size))
        return _map_parts(lambda part: part.movedim(-1, axis), modes)
    # One step of the Cooley–Tukey algorithm.
    cofactor = size // radix
    values = _map_parts(lambda part: torch.nn.functional.pad(part, (0, size - input_size)), values)
    values = _map_parts(lambda part: part.unflatten(-1, (radix, cofactor)), values)
    twiddle_factors = _build_dft_matrix(radix, cofactor, size)
    values = multiply_complex(torch.mul, compute_dft(values, -2, radix, radix), twiddle_factors)
    modes = compute_dft(values, -1, cofactor, cofactor)
    return _map_parts(lambda part: part.mT.flatten(-2)[..., :mode_count].movedim(-1, axis), modes)
