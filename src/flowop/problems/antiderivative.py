"""The integral from 0 to x of a function on [0, 1]."""

from collections.abc import Sequence

import numpy as np
from scipy.integrate import cumulative_simpson

LENGTH_SCALE = 0.2


def solve(integrand: np.ndarray) -> np.ndarray:
    """Return the cumulative integral.

    Args:
        integrand: Values of shape (..., points), on uniform nodes that include both endpoints.
    """
    return cumulative_simpson(integrand, dx=1 / (integrand.shape[-1] - 1), initial=0)


def sample_pairs(rngs: Sequence[np.random.Generator], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample a Gaussian process with a squared-exponential kernel, and return it with its antiderivative."""
    # A Fourier series of period 4 has that kernel on [0, 1] to rounding error, at a cost linear in size.
    frequencies = 2 * np.pi * np.arange(-32, 33) / 4
    power = np.exp(-((frequencies * LENGTH_SCALE) ** 2) / 2)
    phase = np.outer(frequencies, np.linspace(0, 1, size))
    noise = np.stack([rng.standard_normal(len(power)) for rng in rngs])
    integrand = np.einsum("sk,kn->sn", noise * np.sqrt(power / power.sum()), np.cos(phase) + np.sin(phase))
    return integrand, solve(integrand)
