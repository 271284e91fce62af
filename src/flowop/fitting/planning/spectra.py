"""Measure how much resolution the data needs."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor

from flowop.spaces import Grid
from flowop.spaces.fourier import get_period
from flowop.spaces.resampling import interpolate, restrict
from flowop.training.samples import SUBSAMPLE_VALUES, Samples


def compute_restriction_error(values: Tensor, fine_grid: Grid, coarse_grid: Grid) -> float:
    """Return the relative error of restricting `values` to the coarse grid and interpolating them back."""
    values = values.cpu()
    reconstructed = interpolate(restrict(values, fine_grid, coarse_grid).numpy(), coarse_grid, fine_grid)
    return float(np.linalg.norm(reconstructed - values.numpy()) / (values.norm().item() or 1))


def _compute_spectrum(values: Tensor, grid: Grid) -> Tensor:
    # A window keeps the jump between the ends of a bounded axis out of the high modes.
    windows = (np.ones(axis.size) if axis.periodic else np.hanning(axis.size + 2)[1:-1] for axis in grid.axes)
    window = torch.from_numpy(reduce(np.multiply.outer, windows)).float()[..., None]
    coefficients = torch.fft.fftn(values.cpu() * window, dim=tuple(range(1, grid.dim + 1)))
    return coefficients - coefficients.mean(0)


def count_required_modes(samples: Samples, grid: Grid) -> list[int]:
    """Return for each axis the modes that hold most of the output, and nearly all that is coherent with the input.

    The coherent part matters for transport and waves, where fine detail moves and only a mode can move it.
    """
    subsample = samples.take_subsample()
    count = min(len(subsample[0]), 256, max(16, SUBSAMPLE_VALUES // subsample[0][0].numel()))
    inputs, outputs = (_compute_spectrum(values[:count], grid) for values in subsample)
    input_power, output_power = (spectrum.abs().square().sum(0) for spectrum in (inputs, outputs))
    cross_power = torch.einsum("s...i,s...o->...io", inputs.conj(), outputs).abs().square()
    coherence = cross_power / (input_power[..., None] * output_power[..., None, :])
    coherence = coherence.nan_to_num(0, 0, 0).sum(-2).clamp(max=1)
    # Unrelated series show some coherence by chance, and a weak one does not justify more modes.
    coherent_power = (output_power * coherence * (coherence > max(0.5, 8 / count))).sum(-1)
    total_power = output_power.sum(-1)
    powers_and_tolerances = (
        (total_power, 0.2**2 * total_power.sum()),
        (coherent_power, 1e-3**2 * total_power.sum() + 0.03**2 * (total_power - coherent_power).sum()),
    )

    mode_counts = []
    for index, axis in enumerate(grid.axes):
        wavenumbers = torch.fft.fftfreq(axis.size, 1 / axis.size).abs().round().long()
        max_wavenumber = 0
        for power, tolerance in powers_and_tolerances:
            by_wavenumber = torch.bincount(wavenumbers, power.movedim(index, 0).reshape(axis.size, -1).sum(1))
            tail_power = by_wavenumber.flip(0).cumsum(0)
            max_wavenumber = max(max_wavenumber, int((tail_power > tolerance).sum()) - 1)
        mode_counts.append(2 * round(max_wavenumber * get_period(axis) / axis.extent))
    return mode_counts
