"""Truncated Fourier transforms on grids and point clouds, as products with real matrices.

With few modes this is faster than an FFT. It also works at any size and in any precision, and zero-padding a
bounded axis has no cost.
"""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import fft
from torch import Tensor
from torch.nn.functional import pad

from flowop.spaces.axis import Axis
from flowop.spaces.grid import Grid
from flowop.spaces.points import Points

BOUNDED_PERIOD_RATIO = 1.25
"""The period of a bounded axis over its extent. The padding keeps the two boundaries from interacting."""
MIN_FFT_WAVENUMBERS = 140
"""The number of wavenumbers along the first axis from which an FFT is faster than matrices."""


def get_period(axis: Axis) -> float:
    """Return the period of the Fourier series along `axis`."""
    return axis.extent * (1 if axis.periodic else BOUNDED_PERIOD_RATIO)


def get_max_wavenumber(axis: Axis) -> int:
    """Return the largest wavenumber strictly below the Nyquist frequency of the widest cell."""
    return math.ceil(axis.resolved_cell_count * (1 if axis.periodic else BOUNDED_PERIOD_RATIO) / 2) - 1


def get_wavenumbers(modes: Sequence[int]) -> list[range]:
    """Return the retained wavenumbers of each axis. Real functions need no negative ones along the first."""
    return [range(-(count // 2) if index else 0, count // 2 + 1) for index, count in enumerate(modes)]


@lru_cache(maxsize=32)
def _build_matrices(axis: Axis, wavenumbers: range, is_real: bool, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """Return the analysis matrix, from (part, node) to (wavenumber, part), and the synthesis matrix.

    A part is real or imaginary. With `is_real`, the values at the nodes have no imaginary part.
    """
    k = np.array(wavenumbers)[:, None]
    exponentials = np.exp(-2j * np.pi * k * axis.coordinates() / get_period(axis)) * (
        abs(k) <= get_max_wavenumber(axis)
    )
    parts = np.stack([exponentials] if is_real else [exponentials, 1j * exponentials], 1)
    basis = np.stack([parts.real, parts.imag], 1)
    analysis = basis * axis.weights() / get_period(axis)
    synthesis = basis * (np.where(k > 0, 2, 1)[..., None, None] if is_real else 1)
    return (
        analysis.reshape(2 * len(k), -1).astype(dtype),
        synthesis.reshape(2 * len(k), -1).T.astype(dtype, order="C"),
    )


class _MatrixTransform:
    """The transform along the middle axis of blocks of shape (any, nodes or coefficients, any)."""

    def __init__(self, axis: Axis, wavenumbers: range, is_real: bool, like: Tensor) -> None:
        dtype = np.float64 if like.dtype == torch.float64 else np.float32
        matrices = _build_matrices(axis, wavenumbers, is_real, dtype)
        self.analysis, self.synthesis = (torch.from_numpy(matrix).to(like) for matrix in matrices)

    def analyze(self, blocks: Tensor) -> Tensor:
        return torch.bmm(self.analysis.expand(blocks.shape[0], -1, -1), blocks)

    def synthesize(self, blocks: Tensor) -> Tensor:
        return torch.bmm(self.synthesis.expand(blocks.shape[0], -1, -1), blocks)


@lru_cache(maxsize=8)
def _build_chirps(axis: Axis, max_wavenumber: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the factor in x, the spectrum of the convolution kernel, and the factor in k.

    Their composition is the Fourier transform, since 2kx = k² + x² − (k − x)².
    """
    spacing = axis.extent / axis.cell_count
    nodes, k = axis.coordinates() / spacing, np.arange(-max_wavenumber, max_wavenumber + 1)
    lags = np.arange(fft.next_fast_len(axis.size + 2 * max_wavenumber, real=True))
    lags = np.where(lags < len(k), lags, lags - len(lags)) + k[0] - nodes[0]
    node_chirp, lag_chirp, mode_chirp = (
        np.exp(-1j * np.pi * spacing / get_period(axis) * t**2) for t in (nodes, lags, k)
    )
    return node_chirp, fft.fft(lag_chirp.conj()), mode_chirp * (abs(k) <= get_max_wavenumber(axis))


class _BluesteinTransform:
    """`_MatrixTransform` for a uniform first axis, by Bluestein's FFT algorithm, which supports any period.

    Each pair of real functions is transformed as one complex function.
    """

    @staticmethod
    def is_applicable(axis: Axis, wavenumbers: range) -> bool:
        return axis.uniform and len(wavenumbers) >= MIN_FFT_WAVENUMBERS and not torch.compiler.is_exporting()

    def __init__(self, axis: Axis, wavenumbers: range, like: Tensor) -> None:
        self.max_wavenumber = wavenumbers[-1]
        self.weights = torch.from_numpy(axis.weights() / get_period(axis)).to(like)
        self.node_chirp, self.kernel, self.mode_chirp = (
            torch.from_numpy(factor).to(like.device, like.dtype.to_complex())
            for factor in _build_chirps(axis, self.max_wavenumber)
        )

    def _pack_complex(self, blocks: Tensor) -> Tensor:
        padded = pad(blocks, (0, 1)) if blocks.shape[-1] % 2 else blocks
        return torch.view_as_complex(padded.to(self.weights).contiguous().unflatten(-1, (-1, 2)))

    @staticmethod
    def _convolve(pairs: Tensor, input_chirp: Tensor, kernel: Tensor, output_chirp: Tensor) -> Tensor:
        spectrum = torch.fft.fft(pairs.mT * input_chirp, len(kernel)) * kernel
        return (torch.fft.ifft(spectrum)[..., : len(output_chirp)] * output_chirp).mT

    def analyze(self, blocks: Tensor) -> Tensor:
        modes = self._convolve(self._pack_complex(blocks), self.node_chirp * self.weights, self.kernel, self.mode_chirp)
        positive, negative = modes[:, self.max_wavenumber :], modes[:, : self.max_wavenumber + 1].flip(1)
        parts = torch.stack([(positive + negative) / 2, (positive - negative) / 2j], 2)
        return torch.view_as_real(parts).flatten(-2)[..., : blocks.shape[-1]]

    def synthesize(self, blocks: Tensor) -> Tensor:
        real, imaginary = self._pack_complex(blocks).unflatten(1, (-1, 2)).unbind(2)
        positive, negative = real + 1j * imaginary, real - 1j * imaginary
        modes = torch.cat([negative[:, 1:].flip(1), real[:, :1], positive[:, 1:]], 1)
        pairs = self._convolve(modes, self.mode_chirp.conj(), self.kernel.conj(), self.node_chirp.conj())
        return torch.view_as_real(pairs.contiguous()).flatten(-2)[..., : blocks.shape[-1]].to(blocks.dtype)


class FourierTransform:
    """The transform between values (batch, *grid, channels) and coefficients (batch, *wavenumbers, 2, channels).

    The axis of length 2 holds the real and imaginary parts. It always precedes the next axis to be transformed, so
    no transposition is needed. Modes that the grid cannot resolve are zero.
    """

    def __init__(self, grid: Grid, modes: Sequence[int], like: Tensor) -> None:
        if grid.dim != len(modes):
            raise ValueError(f"modes={tuple(modes)}, expected one count for each of the grid's {grid.dim} axes")
        wavenumbers = get_wavenumbers(modes)
        self.grid, self.periods = grid, tuple(map(get_period, grid.axes))
        self.shape = tuple(map(len, wavenumbers))
        self.axis_transforms = [
            _BluesteinTransform(axis, axis_wavenumbers, like)
            if index == 0 and _BluesteinTransform.is_applicable(axis, axis_wavenumbers)
            else _MatrixTransform(axis, axis_wavenumbers, index == 0, like)
            for index, (axis, axis_wavenumbers) in enumerate(zip(grid.axes, wavenumbers, strict=True))
        ]

    def analyze(self, values: Tensor) -> Tensor:
        self.grid.check_shape(values)
        channels = values.shape[-1]
        for index, (size, transform) in enumerate(zip(self.grid.shape, self.axis_transforms, strict=True)):
            values = transform.analyze(self._reshape_to_blocks(values, index, 2 * size if index else size, channels))
        return values.reshape(-1, *self.shape, 2, channels)

    def synthesize(self, coefficients: Tensor) -> Tensor:
        channels = coefficients.shape[-1]
        for index, transform in reversed(list(enumerate(self.axis_transforms))):
            blocks = self._reshape_to_blocks(coefficients, index, 2 * self.shape[index], channels)
            coefficients = transform.synthesize(blocks)
        return coefficients.reshape(-1, *self.grid.shape, channels)

    def _reshape_to_blocks(self, values: Tensor, axis_index: int, row_count: int, channels: int) -> Tensor:
        return values.reshape(-1, row_count, math.prod(self.grid.shape[axis_index + 1 :]) * channels)


def _build_cloud_basis(points: Points, modes: Sequence[int], like: Tensor) -> Tensor:
    """Return the real and imaginary parts of exp(−2πi k·x / period), of shape (clouds, wavenumbers × 2, points)."""
    coordinates = points.coordinates().reshape(-1, *points.shape, points.dim).mT
    phase_dtype = torch.promote_types(like.dtype, torch.float32)
    basis = None
    for index, wavenumbers in reversed(list(enumerate(get_wavenumbers(modes)))):
        angular_frequency = -2 * math.pi / get_period(points.axes[index])
        angles = (coordinates[:, index, None] * angular_frequency).to(like.device, phase_dtype)
        phases = torch.tensor(wavenumbers).to(angles)[:, None] * angles
        cos, sin = phases.cos(), phases.sin()
        if basis is None:
            basis = torch.stack([cos, sin], 2)
        else:
            basis_times_i = torch.stack([-basis[:, :, 1], basis[:, :, 0]], 2)
            basis = (cos[:, :, None, None] * basis[:, None]).addcmul_(sin[:, :, None, None], basis_times_i[:, None])
            basis = basis.flatten(1, 2)
    assert basis is not None
    return basis.flatten(1, 2)


_cloud_basis_cache: WeakKeyDictionary[Points, dict[tuple, Tensor]] = WeakKeyDictionary()


class CloudTransform:
    """`FourierTransform` on scattered points, by their quadrature rule. The periods are those of their box."""

    def __init__(self, points: Points, modes: Sequence[int], like: Tensor) -> None:
        if points.dim != len(modes):
            raise ValueError(f"modes={tuple(modes)}, expected one count for each of the points' {points.dim} axes")
        wavenumbers = get_wavenumbers(modes)
        self.points, self.like, self.shape = points, like, tuple(map(len, wavenumbers))
        self.periods = tuple(map(get_period, points.axes))
        # Autocast would otherwise copy the basis for each product, and save each copy for the backward pass.
        uses_autocast = torch.is_autocast_enabled(like.device.type) and like.dtype != torch.float64
        dtype = torch.get_autocast_dtype(like.device.type) if uses_autocast else like.dtype
        # Tensors created during tracing or in inference mode are invalid outside it.
        cache = {} if torch.compiler.is_compiling() else _cloud_basis_cache.setdefault(points, {})
        key = (self.shape, dtype, like.device, torch.is_inference_mode_enabled())
        if key not in cache:
            cache[key] = _build_cloud_basis(points, modes, like).to(dtype)
        self.basis = cache[key]
        # By Hermitian symmetry, each positive wavenumber of the first axis also represents its negative.
        self.multiplicities = like.new_tensor([2 if k else 1 for k in wavenumbers[0]], dtype=dtype)[:, None, None]

    @cached_property
    def weights(self) -> Tensor:
        return (self.points.weights()[..., None] / math.prod(self.periods)).to(self.like)

    def analyze(self, values: Tensor) -> Tensor:
        self.points.check_shape(values)
        weighted = self.points.mask_padding(values) * self.weights
        return torch.bmm(self.basis.expand(values.shape[0], -1, -1), weighted).unflatten(1, (*self.shape, 2))

    def synthesize(self, coefficients: Tensor) -> Tensor:
        batch_size, channels = coefficients.shape[0], coefficients.shape[-1]
        self.points.check_batch_size(batch_size)
        weighted = coefficients.reshape(batch_size, self.shape[0], -1, channels) * self.multiplicities
        return torch.bmm(self.basis.mT.expand(batch_size, -1, -1), weighted.flatten(1, 2))
