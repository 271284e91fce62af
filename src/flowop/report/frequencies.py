"""The spectra of the truth and of the error, in cycles along the longest side of the domain."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from flowop.report.samples import ScoredSamples
from flowop.spaces import Grid, Points

MAX_VALUES = 2**19
MAX_FIELDS = 256
MAX_LEVELS = 12


class Spectrum(NamedTuple):
    """The root mean square in each band, as a fraction of that of the truth about its mean over the domain."""

    frequencies: np.ndarray
    truth: np.ndarray
    error: np.ndarray
    is_fourier: bool
    """Whether the bands come from a Fourier transform, and not from means over nested boxes."""


def _compute_fourier_energy(values: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return bands that are one cycle wide, and the (bands, channels) energy of (fields, *grid, channels) in them."""
    longest_side, squared_cycles = max(axis.extent for axis in grid.axes), np.zeros(())
    for index, axis in enumerate(grid.axes, 1):
        if axis.periodic:
            values = fft.fft(values.take(range(axis.cell_count), index), axis=index, norm="ortho")
            cycles = fft.fftfreq(axis.cell_count, 1 / axis.cell_count)
        else:
            # A Fourier transform would count the jump between the ends of a bounded axis as high frequencies.
            values, cycles = fft.dct(values, axis=index, norm="ortho"), np.arange(axis.size) / 2
        squared_cycles = np.add.outer(squared_cycles, (cycles * longest_side / axis.extent) ** 2)
    cycles = np.sqrt(squared_cycles).ravel()
    bands, band_indices = np.unique(np.where(cycles > 0, np.floor(cycles + 0.25).clip(1), 0), return_inverse=True)
    mode_energy = (np.abs(values) ** 2).sum(0).reshape(len(band_indices), -1)
    band_energy = np.stack([np.bincount(band_indices, channel) for channel in mode_energy.T], 1)
    return bands[1:], band_energy[1:]


def _compute_box_energy(values: np.ndarray, cloud: np.ndarray, level_count: int) -> np.ndarray:
    """Return the energy of (points, channels) that each halving of the boxes resolves. The last level has the rest."""
    has_values = ~np.isnan(values).all(1)
    values, cloud = values[has_values], cloud[has_values]
    energy = np.zeros((level_count, values.shape[1]))
    if len(values) < 2:
        return energy
    # Each channel has its own missing points, as point data and cell data do.
    is_valid, values = ~np.isnan(values), np.nan_to_num(values)
    fractions = (cloud - cloud.min(0)) / (np.ptp(cloud, axis=0).max() * (1 + 1e-9) or 1)

    def average_over_boxes(boxes_per_side: int) -> np.ndarray:
        box_positions = tuple((fractions * boxes_per_side).astype(int).T)
        box_numbers = np.ravel_multi_index(box_positions, (boxes_per_side,) * cloud.shape[1])
        _, boxes = np.unique(box_numbers, return_inverse=True)
        sums = np.stack([np.bincount(boxes, channel) for channel in values.T], 1)
        counts = np.stack([np.bincount(boxes, channel) for channel in is_valid.T], 1)
        return (sums / counts.clip(1))[boxes]

    coarse = average_over_boxes(1)
    for level in range(level_count):
        fine = average_over_boxes(2 ** (level + 1)) if level < level_count - 1 else values
        energy[level] = (is_valid * (fine - coarse) ** 2).sum(0)
        coarse = fine
    return energy


def compute_spectrum(samples: ScoredSamples) -> Spectrum | None:
    """Return the mean over the field channels, each on its own scale, or None if none varies over the domain."""
    space, channels = samples.space, samples.normalizer.field_channels
    if not channels:
        return None
    sample_count, frame_count = samples.truth.shape[:2]
    field_count = np.clip(MAX_VALUES // samples.truth[0, 0].size, 1, MAX_FIELDS)
    field_indices = np.random.default_rng(0).permutation(sample_count * frame_count)[:field_count]
    sample_indices, frame_indices = np.divmod(field_indices, frame_count)
    fields = [array[sample_indices, frame_indices][..., channels] for array in (samples.truth, samples.error)]
    values = np.concatenate(fields, -1)

    if isinstance(space, Grid) and space.uniform and not np.isnan(values).any():
        is_fourier = True
        frequencies, energy = _compute_fourier_energy(values, space)
    else:
        is_fourier = False
        dim = space.intrinsic_dim if isinstance(space, Points) else space.dim
        level_count = int(np.clip(np.log2(np.prod(space.shape)) / max(dim, 1), 2, MAX_LEVELS))
        frequencies, energy = 2.0 ** np.arange(level_count), np.zeros((level_count, values.shape[-1]))
        for field, index in zip(values, sample_indices, strict=True):
            cloud = space.take(int(index)).coordinates().numpy().reshape(-1, space.dim)
            energy += _compute_box_energy(field.reshape(len(cloud), -1), cloud, level_count)

    truth_energy, error_energy = np.split(energy, 2, 1)
    variation = truth_energy.sum(0)
    is_varying = variation > 1e-24 * np.nansum(fields[0].reshape(-1, len(channels)) ** 2, 0)
    if not is_varying.any() or len(frequencies) < 2:
        return None
    truth, error = (
        np.sqrt((part[:, is_varying] / variation[is_varying]).mean(1)) for part in (truth_energy, error_energy)
    )
    return Spectrum(frequencies, truth, error, is_fourier)
