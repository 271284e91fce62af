"""Fixed screened-Poisson filters, which supply the high frequencies that a few trainable modes cannot."""

import math
from functools import lru_cache

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from flowop.linear.operator import Map, Operator
from flowop.spaces import Grid, Space
from flowop.spaces.dft import compute_dft, multiply_complex

PADDING_DECAY_LENGTHS = 8
"""The zero-padding of a bounded axis, in units of the decay length ℓ."""


@lru_cache(maxsize=8)
def _build_filters(grid: Grid, length: float) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Return the transform sizes, the Fourier multipliers of p and 2ℓ∇p, and the weight of each node."""
    sizes, frequencies, derivative_frequencies, weights = [], [], [], np.ones(())
    for index, axis in enumerate(grid.axes, 1):
        spacing = axis.extent / axis.cell_count
        decay_length = length * axis.extent
        padding = math.ceil(PADDING_DECAY_LENGTHS * decay_length / spacing)
        sizes.append(axis.cell_count if axis.periodic else fft.next_fast_len(axis.size + padding, real=True))
        cycles = (fft.rfftfreq if index == grid.dim else fft.fftfreq)(sizes[-1])
        frequencies.append(2 * np.pi * decay_length * cycles / spacing)
        # The derivative of the Nyquist mode is zero at the nodes.
        derivative_frequencies.append(np.where(abs(cycles) < 0.5 - 1e-9, frequencies[-1], 0))
        weights = np.multiply.outer(weights, np.ones(axis.size) if axis.periodic else axis.weights() / spacing)
    potential = 1 / (1 + sum(np.square(k) for k in np.ix_(*frequencies)))
    return sizes, np.stack([potential, *(2j * k * potential for k in np.ix_(*derivative_frequencies))]), weights


def _build_fft_convolution(sizes: list[int], multipliers: np.ndarray, like: Tensor, sum_outputs: bool) -> Map:
    filters = torch.from_numpy(multipliers).to(like.device, like.dtype.to_complex())

    def convolve(values: Tensor) -> Tensor:
        modes = torch.fft.rfftn(values, s=sizes) * filters
        return torch.fft.irfftn(modes.sum(2, keepdim=True) if sum_outputs else modes, s=sizes)

    return convolve


def _build_matrix_convolution(sizes: list[int], multipliers: np.ndarray, like: Tensor, sum_outputs: bool) -> Map:
    """Return the same convolution as products of real matrices, which every ONNX runtime supports."""
    mode_count = multipliers.shape[-1]
    # By Hermitian symmetry, each positive wavenumber of the last axis also represents its negative.
    filters = multipliers * np.where(2 * np.arange(mode_count) % sizes[-1], 2, 1) / math.prod(sizes)
    leading_axes = list(enumerate(sizes[:-1], -len(sizes)))

    def convolve(values: Tensor) -> Tensor:
        shape = values.shape
        modes = compute_dft((values, torch.zeros_like(values)), -1, sizes[-1], mode_count)
        for axis, size in leading_axes:
            modes = compute_dft(modes, axis, size, size)
        modes = multiply_complex(torch.mul, modes, filters)
        if sum_outputs:
            modes = modes[0].sum(2, keepdim=True), modes[1].sum(2, keepdim=True)
        # Swapping the real and imaginary parts before and after the transform gives its inverse.
        modes = modes[1], modes[0]
        for axis, size in [*leading_axes, (-1, sizes[-1])]:
            modes = compute_dft(modes, axis, size, min(size, shape[axis]))
        return modes[1]

    return convolve


class PotentialFilter(Operator):
    """The filters p = (1 − ℓ²Δ)⁻¹v and 2ℓ∇p, where ℓ is the fraction `length` of each axis's extent.

    Much of the high-frequency content of PDE solutions has this form, such as the kinks along the discontinuities
    of a coefficient. The filters are independent of the resolution.
    """

    reference_tensor: Tensor

    def __init__(self, in_channels: int, out_channels: int, length: float) -> None:
        super().__init__(in_channels, out_channels)
        self.length = length
        self.register_buffer("reference_tensor", torch.empty(0), persistent=False)

    def build_filter(self, space: Space | None, *, sum_outputs: bool) -> Map:
        """Return a map from (batch, *grid, channels, 1 or dim + 1) to the dim + 1 filter outputs, or their sum."""
        grid = self.require_space(space, Grid)
        if not grid.uniform:
            raise ValueError(f"{type(self).__name__} needs a uniform grid, got one with explicit node positions")
        sizes, multipliers, weights = _build_filters(grid, self.length)
        build_convolution = _build_matrix_convolution if torch.compiler.is_exporting() else _build_fft_convolution
        convolve = build_convolution(sizes, multipliers, self.reference_tensor, sum_outputs)
        quadrature = torch.from_numpy(weights).to(self.reference_tensor)

        def apply(values: Tensor) -> Tensor:
            values = convolve(values.movedim((-2, -1), (1, 2)) * quadrature)
            for axis_index, (size, transform_size) in enumerate(zip(grid.shape, sizes, strict=True), -grid.dim):
                if size > transform_size:
                    values = torch.cat([values, values.narrow(axis_index, 0, 1)], axis_index)
                values = values.narrow(axis_index, 0, size)
            return values.movedim((1, 2), (-2, -1))

        return apply


class Potentials(PotentialFilter):
    """v ↦ (v, p, 2ℓ∇p) for each channel, where p = (1 − ℓ²Δ)⁻¹v: features for a lift.

    Args:
        channels: The channel count of the input. The output has dim + 2 times as many.
        dim: The dimension of the grid, which must be uniform.
        length: The decay length ℓ, as a fraction of each axis's extent.
    """

    def __init__(self, channels: int, dim: int, length: float) -> None:
        super().__init__(channels, channels * (dim + 2), length)

    def bind(self, space: Space | None) -> Map:
        apply_filter = self.build_filter(space, sum_outputs=False)
        return lambda v: torch.cat([v[..., None], apply_filter(v[..., None])], -1).flatten(-2)


class FromPotentials(PotentialFilter):
    """(u, f, g) ↦ u + (1 − ℓ²Δ)⁻¹(f + 2ℓ div g) for each channel: the last step of a readout.

    Args:
        channels: The channel count of the output. The input has dim + 2 times as many.
        dim: The dimension of the grid, which must be uniform.
        length: The decay length ℓ, as a fraction of each axis's extent.
    """

    def __init__(self, channels: int, dim: int, length: float) -> None:
        super().__init__(channels * (dim + 2), channels, length)

    def bind(self, space: Space | None) -> Map:
        apply_filter = self.build_filter(space, sum_outputs=True)

        def apply(z: Tensor) -> Tensor:
            parts = z.unflatten(-1, (self.out_channels, -1))
            return parts[..., 0] + apply_filter(parts[..., 1:])[..., 0]

        return apply
