"""The magnitude beyond which a prediction or a rollout has diverged.

A magnitude is a distance from zero or, for values with a large offset, from a reference value near their range.
"""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from flowop.data.options import Role
from flowop.surrogate.normalization import Normalizer
from flowop.surrogate.state import TimeStepping

MAX_STATE_RATIO = 10
MAX_OUTPUT_RATIO = 100
"""The limits, as multiples of the largest training magnitude, for inputs within their training range."""
GROWTH_MARGIN = 2
MAX_REFERENCE_WIDTHS = 3
MAX_FLOAT32 = float(np.finfo(np.float32).max)


def compute_reference(value_range: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's reference value, and its largest training magnitude, which is infinite for a constant."""
    minimum, maximum = value_range
    with np.errstate(over="ignore"):
        margin = MAX_REFERENCE_WIDTHS * (maximum - minimum)
    reference = np.clip(0, minimum - margin, maximum + margin)
    return reference, np.where(maximum > minimum, np.abs(value_range - reference).max(0), np.inf)


def measure_ratios(values: Tensor, normalizer: Normalizer) -> np.ndarray:
    """Return the magnitudes (samples, channels) of physical values, relative to the largest in training."""
    reference, magnitude = compute_reference(normalizer.value_range)
    array = values.numpy(force=True).reshape(len(values), -1, normalizer.channel_count)
    by_channel = np.ascontiguousarray(array.swapaxes(1, 2))
    extremes = np.stack([np.fmin.reduce(by_channel, -1), np.fmax.reduce(by_channel, -1)])
    with np.errstate(over="ignore", invalid="ignore"):
        return np.nan_to_num(np.abs(extremes - reference).max(0) / magnitude, nan=0, posinf=np.inf)


def measure_input_ratios(inputs: Mapping[Role, Tensor], normalizers: Mapping[Role, Normalizer]) -> np.ndarray:
    """Return the factor (samples, 1), at least 1, by which each sample's inputs exceed the training magnitudes."""
    ratios = []
    for role, values in inputs.items():
        by_sample = values.movedim(0, 1) if role in ("trajectory", "forcing") else values
        has_range = normalizers[role].value_range.size
        ratios.append(measure_ratios(by_sample, normalizers[role]) if has_range else np.ones((len(by_sample), 1)))
    return np.concatenate(ratios, 1).max(1, keepdims=True, initial=1)


def compute_output_limits(normalizer: Normalizer, input_ratios: np.ndarray, is_affine: bool) -> np.ndarray:
    """Return the largest valid `measure_ratios` of a prediction. An affine map is as accurate at any magnitude."""
    minimum, maximum = normalizer.value_range
    with np.errstate(all="ignore"):
        # A logarithm may extrapolate as a power law does, or by the width of its own training range.
        span = maximum / (minimum + normalizer.log_shifts)
        log_limits = np.maximum(MAX_OUTPUT_RATIO * input_ratios**3, span)
        log_limits = np.minimum(log_limits, np.maximum(MAX_FLOAT32 / maximum, MAX_OUTPUT_RATIO))
    return np.where(normalizer.log_transformed, log_limits, np.inf if is_affine else MAX_OUTPUT_RATIO * input_ratios)


class RolloutLimits:
    """Beyond `MAX_STATE_RATIO`, a state may only grow about as fast as the training trajectories did at their end."""

    def __init__(self, stepping: TimeStepping, input_ratios: np.ndarray) -> None:
        self._rates, self._decays = np.array(stepping.growth_rates or 0.0), np.array(stepping.growth_decays or 0.0)
        self._horizon = np.ptp(stepping.times) / stepping.step
        self._input_ratios = self._anchors = input_ratios
        self._log_growth = np.zeros_like(input_ratios)

    def _integrate_rates(self, times: np.ndarray) -> np.ndarray:
        """Return the logarithm of the growth since time 0. After the horizon, 1/rate increases linearly."""
        excess, decays = self._rates * (times - self._horizon).clip(0), self._decays.clip(1e-9)
        return self._rates * times.clip(max=self._horizon) + np.log1p(decays * excess) / decays

    def advance(self, ratios: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the limits for the next frame, which has these `measure_ratios`, at `times` (samples,) in steps."""
        log_growth = GROWTH_MARGIN * self._integrate_rates(times[:, None])
        with np.errstate(over="ignore"):
            grown = self._anchors * np.exp(log_growth - self._log_growth)
        limits = np.maximum(MAX_STATE_RATIO * self._input_ratios, grown)
        # Growth that did not occur is not carried over, so a late instability is caught as early as an immediate one.
        self._anchors = np.minimum(limits, GROWTH_MARGIN * np.maximum(ratios, self._input_ratios))
        self._log_growth = log_growth
        return limits
