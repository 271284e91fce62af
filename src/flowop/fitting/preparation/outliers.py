"""Find fill values and outliers before training, and reject or mask them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.data.lazy import Array, LazyArray
from flowop.data.variable import Variable
from flowop.fitting.preparation.outlier_rules import (
    ChannelRule,
    fit_channel_rule,
    is_conventional_fill,
    is_fill_value,
    may_have_bad_values,
)
from flowop.fitting.preparation.statistics import measure_extremes
from flowop.messages import format_names, format_option, logger
from flowop.options import FitOptions

SCANNED_VALUES = 2**22
MIN_SCANNED_SAMPLES = 8
"""Of a streamed array, this much is scanned before training. The other samples are checked when they are read."""
MAX_DROPPED_FRACTION = 0.1
MIN_POOLED_CHANNELS = 4


@dataclass(frozen=True)
class _Screen:
    """The rules of one variable, by channel. A channel without one has no bad values."""

    variable: Variable
    rules: Mapping[int, ChannelRule]

    @cached_property
    def _valid_ranges(self) -> np.ndarray:
        return np.array([(rule.minimum, rule.maximum) for rule in self.rules.values()]).reshape(-1, 2).T

    def find_samples(self, extremes: np.ndarray) -> np.ndarray:
        """Return for each sample whether it has a bad value, given its `measure_extremes`."""
        return self.find_values(extremes).any((0, 2))

    def find_values(self, values: np.ndarray) -> np.ndarray:
        is_bad, channels = np.zeros(values.shape, bool), list(self.rules)
        are_outside = (values[..., channels] < self._valid_ranges[0]) | (values[..., channels] > self._valid_ranges[1])
        for index in np.flatnonzero(are_outside.any(tuple(range(values.ndim - 1)))):
            channel, is_outside = channels[index], are_outside[..., index]
            rule, outside = self.rules[channel], values[..., channel][is_outside].astype(float)
            # A sample that was not scanned may hold a fill value that the rule does not list.
            suspects = np.unique(outside[is_conventional_fill(outside)]).tolist()
            fill_values = [*rule.fill_values, *(v for v in suspects if is_fill_value(v, rule.minimum, rule.maximum))]
            is_bad[..., channel][is_outside] = np.isin(outside, fill_values) | (np.abs(outside) > rule.max_magnitude)
        return is_bad

    def raise_error(self, values: np.ndarray, sample_indices: np.ndarray, has_bad_value: np.ndarray) -> None:
        """Describe the first bad sample of `values`."""
        sample, count = values[has_bad_value.argmax()].astype(float), int(has_bad_value.sum())
        position = np.where(self.find_values(sample), np.abs(sample), 0).argmax()
        channel = int(position % sample.shape[-1])
        rule, in_channel = self.rules[channel], f" in channel {channel}" * (sample.shape[-1] > 1)
        others = f" ({count} samples have such values: {format_names(sample_indices[has_bad_value], 5)})" * (count > 1)
        raise ValueError(
            f"{self.variable.name}: sample {sample_indices[has_bad_value.argmax()]} has the value "
            f"{sample.flat[position]:.7g}{in_channel}, far from the range [{rule.minimum:.4g}, {rule.maximum:.4g}] of "
            f"the valid values{others}: if it is a fill value or an error, give {format_option('outliers', 'mask')}, "
            f"or to fit it, {format_option('outliers', 'keep')}"
        )

    def mask_values(self, values: np.ndarray, imputes: bool = False) -> np.ndarray:
        """Return a copy with NaN, or else the middle of the valid range, in place of the bad values."""
        is_bad = self.find_values(values)
        masked = values.astype(np.result_type(values, np.float32))
        for channel, rule in self.rules.items():
            for sample, is_bad_here in zip(masked[..., channel, None], is_bad[..., channel, None], strict=True):
                # In a sample in the wrong units, the small values are wrong too.
                is_rescaled = not np.isin(sample[is_bad_here], rule.fill_values).all() and np.ptp(sample[is_bad_here])
                sample[is_bad_here | bool(is_rescaled)] = (rule.minimum + rule.maximum) / 2 if imputes else np.nan
        return masked

    def guard_stream(self, array: LazyArray, sample_indices: np.ndarray, masks: bool, imputes: bool) -> LazyArray:
        """Return the array with a check of every sample that is read."""

        def check_samples(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
            has_bad_value = self.find_samples(measure_extremes(values))
            if has_bad_value.any() and not masks:
                self.raise_error(values, sample_indices[positions], has_bad_value)
            return self.mask_values(values, imputes) if has_bad_value.any() else values

        return array.map_samples(
            check_samples, array.shape, np.result_type(array.dtype, np.float32) if masks else array.dtype
        )


def _select_scanned_samples(array: Array) -> np.ndarray:
    count = max(MIN_SCANNED_SAMPLES, SCANNED_VALUES // math.prod(array.shape[1:]))
    return np.arange(len(array))[:: max(1, len(array) // count) if isinstance(array, LazyArray) else 1]


def _measure_others(blocks: Sequence[np.ndarray], channel: int, excluded: list[float]) -> np.ndarray:
    arrays = [block[..., channel, None] for block in blocks]
    others = [np.where(np.isin(array, excluded), np.float32(np.nan), array) for array in arrays]
    return np.concatenate([measure_extremes(array)[..., 0] for array in others], 1)


def _fit_screen(variable: Variable, blocks: Sequence[np.ndarray], extremes: np.ndarray, is_streamed: bool) -> _Screen:
    magnitudes = np.nan_to_num(np.abs(extremes).max(0))
    peaks, needs_rule = magnitudes.max(0), may_have_bad_values(extremes) | is_streamed
    rules = {
        channel: fit_channel_rule(extremes[..., channel], partial(_measure_others, blocks, channel))
        for channel in np.flatnonzero(needs_rule).tolist()
    }
    # A peak that moves between channels, as a point load does, is rare in each of them but occurs in most samples.
    common_peak = float(np.median(magnitudes.max(1)))
    for channel, rule in rules.items():
        if len(peaks) >= MIN_POOLED_CHANNELS and 0.5 * common_peak <= peaks[channel] <= 2 * common_peak:
            rules[channel] = rule._replace(max_magnitude=max(rule.max_magnitude, 2 * common_peak))
    return _Screen(variable, rules)


def _screen_variable(
    variable: Variable, datasets: Sequence[FunctionDataset], masks: bool
) -> tuple[list[Array], list[np.ndarray], bool]:
    """Return each dataset's values and samples to drop, and whether the values may now have missing ones."""
    arrays = [values for dataset in datasets if (values := dataset[variable.name].values) is not None]
    scanned = [_select_scanned_samples(array) for array in arrays]
    blocks = [a[indices] if isinstance(a, LazyArray) else a for a, indices in zip(arrays, scanned, strict=True)]
    extremes = [measure_extremes(block) for block in blocks]
    is_streamed = any(isinstance(array, LazyArray) for array in arrays)
    screen = _fit_screen(variable, blocks, np.concatenate(extremes, 1), is_streamed)
    flags = [screen.find_samples(values) for values in extremes]
    # A model cannot learn from a few samples what a missing value means, and the closed forms need complete outputs.
    drops_samples = flags[0].sum() <= max(1, MAX_DROPPED_FRACTION * len(flags[0]))

    results, dropped, has_missing = [], [], False
    for dataset, array, indices, block, has_bad_value in zip(datasets, arrays, scanned, blocks, flags, strict=False):
        sample_indices = dataset.sample_indices[indices]
        if has_bad_value.any() and not masks:
            screen.raise_error(block, sample_indices, has_bad_value)
        # A test error ignores the missing values of an output.
        drops = drops_samples and (dataset is datasets[0] or variable.role != "output")
        dropped.append(indices[has_bad_value & drops])
        if has_bad_value.any():
            action = "Left out" if drops else "Masked them in"
            logger.info(
                f"{variable.name} has fill values or outliers. {action} {has_bad_value.sum()} of its samples: "
                f"{format_names(sample_indices[has_bad_value])}"
            )
        if isinstance(array, LazyArray):
            imputes = drops_samples and variable.role != "output"
            array = screen.guard_stream(array, dataset.sample_indices, masks, imputes)
            has_missing |= masks and not imputes
        elif has_bad_value.any() and not drops:
            array, has_missing = screen.mask_values(array), True
        results.append(array)
    return results, dropped, has_missing


def screen_outliers(
    training: FunctionDataset, test: FunctionDataset | None, options: FitOptions
) -> tuple[FunctionDataset, FunctionDataset | None]:
    """Raise `ValueError` for a fill value or an outlier, or return the datasets without them, as `options` say.

    Masking leaves out the affected samples if they are few, and otherwise turns the values into missing ones.
    """
    if options.outliers == "keep":
        return training, test
    datasets = [training, test] if test else [training]
    is_retained = [np.ones(len(dataset), bool) for dataset in datasets]
    for variable in (variable for variable in training.variables if not variable.categories):
        arrays, dropped, has_missing = _screen_variable(variable, datasets, options.outliers == "mask")
        for index, (dataset, array) in enumerate(zip(datasets, arrays, strict=False)):
            is_retained[index][dropped[index]] = False
            if array is not dataset[variable.name].values:
                variables = tuple(replace(v, values=array) if v.name == variable.name else v for v in dataset.variables)
                # Reading the source again would restore the masked values.
                read_again = None if has_missing else dataset.read_again
                has_mask = dataset.has_mask or has_missing
                datasets[index] = replace(dataset, variables=variables, has_mask=has_mask, read_again=read_again)
    selected = [d if mask.all() else d.select(mask) for d, mask in zip(datasets, is_retained, strict=True)]
    return selected[0], (selected[1] or None) if test else None
