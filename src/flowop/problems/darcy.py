"""Steady flow through a porous square or cube: −div(a∇u) = f, with u = 0 on the boundary."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from scipy import fft

Map = Callable[[np.ndarray], np.ndarray]

TOLERANCE = 16
"""The stopping tolerance on the relative error in the energy norm, in multiples of the machine epsilon."""


def build_diffusion_operator(coefficient: np.ndarray) -> Map:
    """Return u ↦ −h² div(a∇u) on flattened grids. The result is valid only at interior nodes."""
    size, a = coefficient.shape[-1], coefficient.reshape(len(coefficient), -1)
    # Neighbors along any axis are a fixed offset apart, so every pass is over contiguous memory.
    offsets = [size**axis for axis in range(coefficient.ndim - 1)]
    face_coefficients = [(a[:, offset:] + a[:, :-offset]) / 2 for offset in offsets]

    def apply(u: np.ndarray) -> np.ndarray:
        outflow = np.zeros_like(u)
        for offset, face_coefficient in zip(offsets, face_coefficients, strict=True):
            flux = u[:, offset:] - u[:, :-offset]
            flux *= face_coefficient
            outflow[:, offset:] += flux
            outflow[:, :-offset] -= flux
        return outflow

    return apply


def build_inverse_laplacian(size: int, dim: int, dtype: np.dtype) -> Map:
    """Return the inverse of the diffusion operator for a = 1. It ignores boundary values, and returns zeros there."""
    eigenvalues = 4 * np.sin(np.pi * np.arange(1, size - 1) / (2 * (size - 1))) ** 2
    gain = (1 / reduce(np.add.outer, [eigenvalues] * dim)).astype(dtype)
    axes, interior = tuple(range(1, dim + 1)), (slice(None),) + (slice(1, -1),) * dim

    def apply(source: np.ndarray) -> np.ndarray:
        grids = source.reshape((-1,) + (size,) * dim)
        modes = fft.dstn(grids[interior], 1, axes=axes)
        modes *= gain
        u = np.zeros_like(grids)
        u[interior] = fft.idstn(modes, 1, axes=axes, overwrite_x=True)
        return u.reshape(source.shape)

    return apply


def solve_conjugate_gradients(operator: Map, precondition: Map, residual: np.ndarray) -> np.ndarray:
    """Solve for each right-hand side in `residual` (samples, nodes) to machine precision, overwriting it."""
    float_info = np.finfo(residual.dtype)

    def compute_inner_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        # The offset avoids 0/0 in a sample that has converged exactly while the others still iterate.
        return np.einsum("sn,sn->s", a, b)[:, None] + float_info.tiny

    u = np.zeros_like(residual)
    direction = precondition(residual)
    energy = compute_inner_products(residual, direction)
    energy_threshold = (TOLERANCE * float_info.eps) ** 2 * energy + float_info.tiny
    while (energy > energy_threshold).any():
        product = operator(direction)
        step = energy / compute_inner_products(direction, product)
        u += step * direction
        product *= step
        residual -= product
        correction = precondition(residual)
        energy, previous_energy = compute_inner_products(residual, correction), energy
        direction *= energy / previous_energy
        direction += correction
    return u


def solve(coefficient: np.ndarray, source: np.ndarray | float = 1.0) -> np.ndarray:
    """Return the pressure u, by central differences on the nodes of the unit box.

    Conjugate gradients run on all samples at once, preconditioned by the inverse Laplacian, so the iteration count
    depends on the contrast of the coefficient and not on n.

    Args:
        coefficient: a, of shape (samples, n, …, n). Its dtype sets the precision.
        source: f, broadcastable to that shape.
    """
    size, dim, dtype = coefficient.shape[-1], coefficient.ndim - 1, np.result_type(coefficient, np.float32)
    load = np.broadcast_to(source, coefficient.shape).astype(dtype).reshape(len(coefficient), -1)
    preconditioner = build_inverse_laplacian(size, dim, dtype)
    u = solve_conjugate_gradients(build_diffusion_operator(coefficient), preconditioner, load)
    return u.reshape(coefficient.shape) / (size - 1) ** 2


def sample_pairs(rngs: Sequence[np.random.Generator], size: int, dim: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """Sample the coefficient (12 where a field with covariance (−Δ+9)⁻² is ≥ 0, else 3) and the pressure."""
    k = np.arange(size)
    # The type-1 transform counts interior modes twice; unit-norm cosines need √2.
    normalization = np.where((k == 0) | (k == size - 1), 1, np.sqrt(0.5))
    amplitude = reduce(np.multiply.outer, [normalization] * dim) / (np.pi**2 * reduce(np.add.outer, [k**2] * dim) + 9)
    amplitude.flat[0] = 0
    noise = np.stack([rng.standard_normal(amplitude.shape) for rng in rngs])
    field = fft.dctn(noise * amplitude, 1, axes=tuple(range(1, dim + 1)), overwrite_x=True)
    coefficient = np.where(field >= 0, np.float32(12), np.float32(3))
    return coefficient, solve(coefficient)
