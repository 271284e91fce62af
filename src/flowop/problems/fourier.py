"""Gaussian random fields and a Fourier-space time integrator, for the periodic solvers."""

import math
from collections.abc import Callable

import numpy as np
from scipy import fft


def sample_periodic_field(
    rng: np.random.Generator, size: int, dim: int, covariance: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Sample a zero-mean Gaussian field on the unit torus, with `covariance` as a function of −Δ."""
    wavenumbers = [fft.fftfreq(size, 1 / size)] * (dim - 1) + [fft.rfftfreq(size, 1 / size)]
    eigenvalues = sum(np.square(2 * np.pi * k) for k in np.meshgrid(*wavenumbers, indexing="ij"))
    amplitude = np.sqrt(covariance(np.asarray(eigenvalues)))
    amplitude.flat[0] = 0
    noise = fft.rfftn(rng.standard_normal((size,) * dim), norm="ortho")
    return fft.irfftn(amplitude * noise, s=(size,) * dim, norm="forward")


def integrate(
    state: np.ndarray,
    decay: np.ndarray,
    nonlinear: Callable[[np.ndarray], np.ndarray],
    duration: float,
    max_step: float,
) -> np.ndarray:
    """Advance s' = −decay·s + nonlinear(s) by Runge–Kutta 4 with an integrating factor."""
    step_count = max(1, math.ceil(duration / max_step))
    h = duration / step_count
    half_step_decay = np.exp(-decay * h / 2).astype(state.dtype)
    for _ in range(step_count):
        midpoint_state = half_step_decay * state
        k1 = half_step_decay * nonlinear(state)
        k2 = nonlinear(midpoint_state + h / 2 * k1)
        k3 = nonlinear(midpoint_state + h / 2 * k2)
        k4 = nonlinear(half_step_decay * (midpoint_state + h * k3))
        state = half_step_decay * (midpoint_state + h / 6 * (k1 + 2 * (k2 + k3))) + h / 6 * k4
    return state
