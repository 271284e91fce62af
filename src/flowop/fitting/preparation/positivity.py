"""Decide which predicted channels cannot be negative."""

from dataclasses import replace

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.data.lazy import LazyArray
from flowop.fitting.preparation.statistics import measure_extremes
from flowop.messages import format_names, format_option, format_suggestion
from flowop.options import FitOptions
from flowop.surrogate.normalization import Normalizer, list_channel_names

NEAR_ZERO_FRACTION = 0.15
"""A channel lies near zero if its minimum is at most this fraction of the width of its range."""
ROUNDOFF = 1e-7


def find_declared_channels(normalizer: Normalizer, options: FitOptions) -> np.ndarray:
    """Return for each channel whether `options.positive` names it, or its variable."""
    channels_by_name, is_declared = list_channel_names(normalizer.variables), np.zeros(normalizer.channel_count, bool)
    for name in options.positive or ():
        if name not in channels_by_name:
            names = format_names(variable.name for variable in normalizer.variables)
            raise ValueError(
                f"{format_option('positive', name)}: expected one of the predicted arrays {names}, or NAME:CHANNEL"
                + format_suggestion(name, channels_by_name)
            )
        is_declared[channels_by_name[name]] = True
    return is_declared


def find_signed_channels(normalizer: Normalizer, options: FitOptions) -> np.ndarray:
    """Return the channels whose sign has no meaning: parts of complex numbers, and what a symmetry may negate."""
    variables, channels_by_name = normalizer.variables, list_channel_names(normalizer.variables)
    is_signed = np.array([v.layout.is_complex for v in variables for _ in range(v.channel_count)], bool)
    names = [name for entry in (options.vectors or []) + (options.odd or []) for name in (entry, *entry.split(","))]
    if options.symmetry and options.vectors is None:
        names += [v.name for v in variables if v.is_field and v.channel_count == normalizer.space.dim > 1]
    is_signed[[channel for name in names for channel in channels_by_name.get(name, ())]] = True
    return is_signed


def _check_declared_channels(normalizer: Normalizer, dataset: FunctionDataset, is_declared: np.ndarray) -> None:
    """Raise `ValueError` that names the first sample with a negative value."""
    limits, channels_by_name = -ROUNDOFF * np.abs(normalizer.value_range[1]), list_channel_names(normalizer.variables)
    for variable in normalizer.variables:
        channels, array = channels_by_name[variable.name], dataset[variable.name].values
        if array is None or not (is_declared & (normalizer.value_range[0] < limits))[channels].any():
            continue
        for indices in np.array_split(np.arange(len(array)), len(array) if isinstance(array, LazyArray) else 1):
            minima = measure_extremes(array[indices])[0]
            for index, channel in np.argwhere((minima < limits[channels]) & is_declared[channels])[:1]:
                raise ValueError(
                    f"{format_option('positive', variable.name)}: sample {dataset.sample_indices[indices[index]]} "
                    f"has the negative value {minima[index, channel]:.4g}"
                )


def mark_nonnegative_channels(normalizer: Normalizer, dataset: FunctionDataset, options: FitOptions) -> Normalizer:
    """Return the normalizer of the predicted role, clamping what is declared positive, or is so and lies near zero."""
    is_declared, (minimum, maximum) = find_declared_channels(normalizer, options), normalizer.value_range
    _check_declared_channels(normalizer, dataset, is_declared)
    is_near_zero = (minimum >= -ROUNDOFF * maximum) & (minimum <= NEAR_ZERO_FRACTION * (maximum - minimum))
    # A channel that is zero everywhere is predicted exactly.
    is_inferred = is_near_zero & (maximum > 0) & ~find_signed_channels(normalizer, options)
    return replace(normalizer, is_nonnegative=is_declared | is_inferred)
