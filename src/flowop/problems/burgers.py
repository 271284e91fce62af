"""Viscous Burgers, u_t + u u_x = ν u_xx, periodic on a length of 2π."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from flowop.problems.fourier import integrate, sample_periodic_field


def solve(initial: np.ndarray, duration: float = 1.0, viscosity: float = 0.1) -> np.ndarray:
    """Advance the velocity by a pseudospectral method with 2/3 dealiasing.

    Args:
        initial: The initial velocity, of shape (..., points).
        duration: The time to advance by.
        viscosity: ν.
    """
    size = initial.shape[-1]
    k = fft.rfftfreq(size, 1 / size)
    derivative = -0.5j * k * (k < size / 3)

    def compute_advection(modes: np.ndarray) -> np.ndarray:
        return derivative * fft.rfft(np.square(fft.irfft(modes, size)))

    return fft.irfft(integrate(fft.rfft(initial), viscosity * k**2, compute_advection, duration, 0.004), size)


def sample_first_frame(rngs: Sequence[np.random.Generator], size: int) -> np.ndarray:
    """Sample the velocity at t = 0, with covariance 625(−Δ+25)⁻²."""
    return np.stack(
        [sample_periodic_field(rng, size, 1, lambda eigenvalues: 625 / (eigenvalues + 25) ** 2) for rng in rngs]
    )


def sample_pairs(rngs: Sequence[np.random.Generator], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample the velocity at t = 0, and return it with the velocity at t = 1."""
    initial = sample_first_frame(rngs, size)
    return initial, solve(initial)
