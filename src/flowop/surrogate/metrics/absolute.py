"""RMSE, MAE, the largest error and R² of one output, in its own units."""

from typing import Any

import numpy as np

from flowop.data.units import split_header
from flowop.data.variable import Variable
from flowop.surrogate.metrics.roundoff import MAX_RESOLVED_ERROR, compute_norms, get_precision, is_negligible

Errors = dict[str, Any]

ABSOLUTE_KEYS = ("rmse", "mae", "max_error", "r2")


def has_mixed_units(variable: Variable) -> bool:
    return len(variable.component_units) == variable.layout.channels and len(set(variable.component_units)) > 1


def get_component_names(variable: Variable) -> list[str]:
    """Return the names in the file, the indices if only the units differ, or an empty list for other components."""
    count = variable.layout.channels
    if count > 1 and len(set(variable.components)) == len(variable.components) == count:
        return list(variable.components)
    return list(map(str, range(count))) if has_mixed_units(variable) else []


class AbsoluteErrorAccumulator:
    """Holds weighted sums for each real channel of one output.

    Args:
        variable: The output.
        magnitudes: The root mean square of each channel in training, or zeros.
    """

    def __init__(self, variable: Variable, magnitudes: np.ndarray) -> None:
        self.variable, self.magnitudes = variable, magnitudes
        self.part_count = 2 if variable.layout.is_complex else 1
        self.weight, self.mean, self.error_norm, self.deviation_norm = np.zeros((4, variable.channel_count))
        self.error_sum, self.max_error = np.zeros((2, variable.channel_count // self.part_count))

    def update(self, error: np.ndarray, truth: np.ndarray, weights: np.ndarray | None) -> None:
        """Add arrays of shape (channels, values), which are zero where missing. Without `weights`, all count as 1."""
        moduli = np.hypot(error[::2], error[1::2]) if self.part_count == 2 else np.abs(error)
        self.max_error = np.maximum(self.max_error, moduli.max(1))
        if weights is None:
            weight, truth_sum = np.full(len(truth), float(truth.shape[1])), truth.sum(1)
            self.error_sum += moduli.sum(1)
        else:
            weight, truth_sum = weights.sum(1), np.vecdot(weights, truth)
            self.error_sum += np.vecdot(weights[:: self.part_count], moduli)
        mean = truth_sum / np.where(weight, weight, 1)
        deviation = truth - mean[:, None]
        if weights is not None:
            root_weights = np.sqrt(weights)
            error, deviation = error * root_weights, deviation * root_weights
        self.error_norm = np.hypot(self.error_norm, compute_norms(error))
        # Chan's update of a variance, which has no cancellation on a large offset.
        fraction = weight / np.where(weight, self.weight + weight, 1)
        between_chunks = (mean - self.mean) * np.sqrt(self.weight * fraction)
        self.deviation_norm = np.hypot(self.deviation_norm, np.hypot(compute_norms(deviation), between_chunks))
        self.mean += (mean - self.mean) * fraction
        self.weight += weight

    def _summarize(self, components: slice, units: str, is_noise: bool) -> Errors:
        channels = slice(components.start * self.part_count, components.stop * self.part_count)
        errors: Errors = dict.fromkeys(ABSOLUTE_KEYS) | ({"units": units} if units else {})
        weight = self.weight[channels].sum() / self.part_count
        if not weight:
            return errors
        fractions = np.sqrt(self.weight[channels] / weight)
        rmse, deviation = (
            float(compute_norms(norms[channels]) / weight**0.5) for norms in (self.error_norm, self.deviation_norm)
        )
        mean, magnitude = (
            float(compute_norms(values[channels] * fractions)) for values in (self.mean, self.magnitudes)
        )
        size = float(np.hypot(mean, deviation))
        precision = get_precision(self.variable)
        # A component that vanishes by symmetry holds the round-off of the others.
        is_vanishing = self.variable.is_field and max(size, magnitude) <= precision * self.magnitudes.max()
        is_zero = is_noise or ((is_vanishing or is_negligible(size, magnitude)) and rmse > MAX_RESOLVED_ERROR * size)
        is_constant = is_zero or deviation <= precision * mean
        return errors | {
            "rmse": rmse,
            "mae": float(self.error_sum[components].sum() / weight),
            "max_error": float(self.max_error[components].max()),
            "r2": None if is_constant else 1 - min(rmse / deviation, 1e150) ** 2,
        }

    def compute(self, is_noise: bool = False) -> Errors:
        """Return the errors. If the components differ in units, only `by_component` has the first three.

        Args:
            is_noise: Whether the output is round-off, and so has no R².
        """
        variable, names = self.variable, get_component_names(self.variable)
        errors = self._summarize(slice(0, len(self.max_error)), variable.units, is_noise)
        units = variable.component_units if has_mixed_units(variable) else [variable.units] * len(names)
        by_component = {
            name: self._summarize(slice(index, index + 1), units[index] or split_header(name)[1], is_noise)
            for index, name in enumerate(names)
        }
        if has_mixed_units(variable):
            scores = [entry["r2"] for entry in by_component.values() if entry["r2"] is not None]
            errors = dict.fromkeys(ABSOLUTE_KEYS) | {"r2": float(np.mean(scores)) if scores else None}
        return errors | ({"by_component": by_component} if by_component else {})
