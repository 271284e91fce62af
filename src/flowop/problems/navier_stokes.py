"""Incompressible flow on the unit torus, as vorticity: w_t + u·∇w = ν Δw + f."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from flowop.problems.fourier import integrate, sample_periodic_field


def solve(
    vorticity: np.ndarray, forcing: np.ndarray, duration: float, viscosity: float, step: float = 0.04
) -> np.ndarray:
    """Advance the vorticity by a pseudospectral method with 2/3 dealiasing.

    Args:
        vorticity: The initial w, of shape (..., n, n). Its dtype sets the precision.
        forcing: f, of shape (n, n).
        duration: The time to advance by.
        viscosity: ν.
        step: The time step for n ≤ 64. On a finer grid it is scaled by 64/n.
    """
    size = vorticity.shape[-1]
    mode_count = (size + 2) // 3
    x_wavenumbers = fft.fftfreq(size, 1 / size)[:, None]
    kx, ky = 2 * np.pi * x_wavenumbers, 2 * np.pi * np.arange(mode_count)
    is_resolved = np.abs(x_wavenumbers) < mode_count

    # Dealiased columns are dropped before the second transform, which saves a third of its work.
    def to_modes(values: np.ndarray) -> np.ndarray:
        return fft.fft(fft.rfft(values)[..., :mode_count], axis=-2)

    def to_values(modes: np.ndarray) -> np.ndarray:
        return fft.irfft(fft.ifft(modes, axis=-2), size)

    state = to_modes(vorticity) * is_resolved
    laplacian = kx**2 + ky**2
    inverse_laplacian = np.divide(1, laplacian, out=np.zeros_like(laplacian), where=laplacian > 0)
    u_multiplier, v_multiplier, squares_multiplier, product_multiplier, source = (
        (factor * is_resolved).astype(state.dtype)
        for factor in (
            1j * ky * inverse_laplacian,
            -1j * kx * inverse_laplacian,
            kx * ky,
            kx**2 - ky**2,
            to_modes(forcing),
        )
    )

    def compute_tendency(modes: np.ndarray) -> np.ndarray:
        # u·∇w = ∂xy(v² − u²) + (∂xx − ∂yy)(uv) takes four transforms in place of five.
        u, v = to_values(u_multiplier * modes), to_values(v_multiplier * modes)
        return squares_multiplier * to_modes(v * v - u * u) + product_multiplier * to_modes(u * v) + source

    return to_values(integrate(state, viscosity * laplacian, compute_tendency, duration, step * 64 / max(size, 64)))


def advance(vorticity: np.ndarray, duration: float, viscosity: float = 1e-4, step: float = 0.04) -> np.ndarray:
    """Solve with the forcing 0.1(sin 2π(x+y) + cos 2π(x+y))."""
    size = vorticity.shape[-1]
    phase = 2 * np.pi * np.add.outer(np.arange(size), np.arange(size)) / size
    return solve(vorticity, 0.1 * (np.sin(phase) + np.cos(phase)), duration, viscosity, step)


def sample_initial_vorticity(rngs: Sequence[np.random.Generator], size: int) -> np.ndarray:
    """Sample the vorticity at t = 0, with covariance 2·7³(−Δ+49)^−2.5."""
    fields = [
        sample_periodic_field(rng, size, 2, lambda eigenvalues: 2 * 7**3 / (eigenvalues + 49) ** 2.5) for rng in rngs
    ]
    return np.stack(fields).astype(np.float32)


def sample_first_frame(rngs: Sequence[np.random.Generator], size: int) -> np.ndarray:
    """Sample the vorticity at t = 10."""
    return advance(sample_initial_vorticity(rngs, size), 10)


def sample_pairs(rngs: Sequence[np.random.Generator], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample the vorticity at t = 10, and return it with the vorticity at t = 14."""
    first_frame = sample_first_frame(rngs, size)
    return first_frame, advance(first_frame, 4)
