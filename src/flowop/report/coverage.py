"""The observed coverage of the intervals, against their nominal coverage."""

from typing import Any

import numpy as np

from flowop.report.samples import ScoredSamples, stack_values

COVERAGE_LEVELS = (0.5, 0.8, 0.9, 0.95)
REFERENCE_LEVEL = 0.9


def _measure_intervals(samples: ScoredSamples, lower: np.ndarray, upper: np.ndarray) -> dict[str, float]:
    """Each channel's width is relative to its mean absolute error, so that units do not matter."""
    # A constant channel is always covered, which says nothing about the intervals.
    is_valid = ~np.isnan(samples.truth + lower + upper) & (~samples.is_constant | samples.is_constant.all())
    is_covered = (lower <= samples.truth) & (samples.truth <= upper)
    valid_counts, covered_counts, widths, errors = (
        np.where(is_valid, values, 0).reshape(-1, is_valid.shape[-1]).sum(0)
        for values in (1, is_covered, upper - lower, np.abs(samples.error))
    )
    return {
        "observed": float(covered_counts.sum() / max(1, valid_counts.sum())),
        "width": float(np.mean(widths[errors > 0] / errors[errors > 0])) if errors.any() else 0.0,
    }


def measure_coverage(samples: ScoredSamples, held_out: bool) -> tuple[list[dict[str, Any]], str]:
    """Return the nominal and observed coverage and the width at each level, or why there are no intervals."""
    model, calibration = samples.model, samples.model.state.calibration
    if held_out and calibration:
        return model.metrics["coverage"], ""
    try:
        bounds = model.interval_datasets(samples.dataset, REFERENCE_LEVEL, **samples.model_keywords)
    except ValueError as error:
        return [], str(error)
    assert calibration
    multipliers = {level: calibration.get_multipliers(level, whole=False) for level in COVERAGE_LEVELS}
    lower, upper = (stack_values(bound, model.state.output_role, samples.truth.shape[1]) for bound in bounds)
    reference = np.where(multipliers[REFERENCE_LEVEL], multipliers[REFERENCE_LEVEL], 1)
    levels = []
    for level, multiplier in multipliers.items():
        # Levels differ by one factor for each channel, so one prediction serves them all.
        margin = (upper - lower) / 2 * (multiplier / reference - 1)
        levels.append({"stated": level} | _measure_intervals(samples, lower - margin, upper + margin))
    return levels, ""
