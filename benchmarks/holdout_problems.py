"""Two problems on the periodic unit square that were not used to choose flowop's defaults."""

import numpy as np
from scipy import fft

from flowop.problems.fourier import integrate, sample_periodic_field
from flowop.problems.generation import GridProblem


def compute_laplacian_eigenvalues(size):
    return np.add.outer(fft.fftfreq(size, 1 / size) ** 2, fft.rfftfreq(size, 1 / size) ** 2) * (2 * np.pi) ** 2


def sample_smooth_fields(rngs, size, correlation_length):
    """Sample Gaussian fields with a standard deviation of about 1."""

    def compute_covariance(eigenvalues):
        return 2 * np.pi * correlation_length**2 * np.exp(-eigenvalues * correlation_length**2 / 2)

    return np.array([sample_periodic_field(rng, size, 2, compute_covariance) for rng in rngs], np.float32)


def sample_wave_pairs(rngs, size, step_count=400):
    """Sample the speed c and u at t = 0.5, where u_tt = c²Δu and u starts at rest as a narrow central Gaussian."""
    speed = np.exp(0.15 * sample_smooth_fields(rngs, size, 0.12))
    nodes = np.arange(size, dtype=np.float32) / size - 0.5
    pulse = np.exp(-np.add.outer(nodes**2, nodes**2) / (2 * 0.03**2))
    gain, eigenvalues = (speed * 0.5 / step_count) ** 2, compute_laplacian_eigenvalues(size).astype(np.float32)

    def compute_acceleration(u):
        return -gain * fft.irfft2(eigenvalues * fft.rfft2(u))

    u, increment = pulse + np.zeros_like(speed), compute_acceleration(pulse) / 2
    for _ in range(step_count):
        u += increment
        increment += compute_acceleration(u)
    return speed, u


def sample_allen_cahn_pairs(rngs, size, step=0.1):
    """Sample u at t = 0 and t = 10, where u_t = 0.02²Δu + u − u³, which separates two phases."""
    initial = 0.3 * sample_smooth_fields(rngs, size, 0.08)
    decay = 0.02**2 * compute_laplacian_eigenvalues(size) - 1

    def compute_reaction(modes):
        u = fft.irfft2(modes)
        return -fft.rfft2(u * u * u)

    return initial, fft.irfft2(integrate(fft.rfft2(initial), decay, compute_reaction, 10, step))


HOLDOUT_PROBLEMS = {
    name: GridProblem(sample_pairs, dim=2, periodic=True, resolution=64, min_cell_count=64)
    for name, sample_pairs in {"wave": sample_wave_pairs, "allen-cahn": sample_allen_cahn_pairs}.items()
}
