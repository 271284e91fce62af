"""One sentence on whether more training time or more data would help."""

from typing import Any

from flowop.fitting import EXACT_ERROR
from flowop.messages import format_percent
from flowop.report.samples import is_closed_form

OVERFITTING_RATIO = 1.5
"""A validation error above this multiple of the training error indicates too few samples."""
DISTRIBUTION_SHIFT_RATIO = 3
"""An error on new data above this multiple of the validation error indicates another distribution."""
PLATEAU_RATIO = 0.95
"""A learning curve is still decreasing if its last third reduces it below this fraction."""
MIN_EPOCHS = 10
MIN_STEPS = 100


def _advise_closed_form(metrics: dict[str, Any], error_ratio: float | None, sample_count: int | None) -> str:
    used_count = metrics["samples"]["training"]
    if used_count < (sample_count or 0):
        return (
            f"More data would not help this closed-form fit, which had time or memory for only {used_count:,} of the "
            f"{sample_count:,} samples; more time might let it, or a network, use the rest."
        )
    on_time = "More time would not improve this closed-form fit"
    if any(not is_closed_form(trial) for trial in metrics.get("tried", {}).values()):
        on_time += ", though it might let a network outperform it"
    if error_ratio is None:
        return f"{on_time}; only its training data can show whether more data would."
    if error_ratio > OVERFITTING_RATIO:
        return f"{on_time}; more data would probably help, since its training error is well below its validation error."
    return (
        f"{on_time}; more data would probably help little, since its training error is close to its validation "
        "error, which indicates noise or a map that it cannot represent."
    )


def _advise_network(metrics: dict[str, Any], error_ratio: float | None) -> str:
    if metrics.get("interrupted"):
        return "More time would probably help: training was interrupted."
    early_errors = [entry["held_out"] for entry in metrics["history"] if entry["progress"] <= 2 / 3][-3:]
    late_errors = [entry["held_out"] for entry in metrics["history"] if entry["progress"] > 2 / 3][-3:]
    # The learning rate ends at zero, so the curve of a short run flattens long before the model has converged.
    if not early_errors or not late_errors or metrics["epochs"] < MIN_EPOCHS or metrics["steps"] < MIN_STEPS:
        return f"More time would probably help: training was short, at {metrics['steps']:,} steps."
    is_decreasing = min(late_errors) < PLATEAU_RATIO * min(early_errors)
    trend = f"the validation error {'was still decreasing' if is_decreasing else 'had reached a plateau'}"
    if error_ratio is None:
        effect = "would probably help" if is_decreasing else "would probably help little"
        return f"More time {effect}, since {trend}; only the training data can show whether more data would."
    if error_ratio > OVERFITTING_RATIO:
        effect = "most, and more time too" if is_decreasing else "more than more time"
        ratio = min(error_ratio, 999)
        return f"More data would probably help {effect}: {trend}, at {ratio:.3g} times the training error."
    if is_decreasing:
        return f"More time would probably help, before more data: {trend}, and was close to the training error."
    return (
        f"More data would probably help little, and more time only with a larger model: {trend} close to the "
        "training error, which indicates too small a model, noise or a missing input."
    )


def format_advice(
    metrics: dict[str, Any],
    error_ratio: float | None,
    *,
    sample_count: int | None = None,
    new_error: float | None = None,
) -> str:
    """Return the advice for a fit.

    Args:
        metrics: The model's metrics.
        error_ratio: The validation error over the training error, if known.
        sample_count: The number of samples that the fit was given, if known.
        new_error: The error on other data, relative to its variation, if known.
    """
    validation_error = metrics["held_out"]["relative_to_variation"]
    if validation_error is None:
        return "Neither more time nor more data would help: the outputs do not vary from sample to sample."
    if new_error is not None and new_error > DISTRIBUTION_SHIFT_RATIO * max(validation_error, EXACT_ERROR):
        return (
            f"More training data like the new samples would probably help most: the error is "
            f"{format_percent(new_error)} of their variation, against {format_percent(validation_error)} in validation."
        )
    if validation_error < EXACT_ERROR:
        return "Neither more time nor more data would help: the fit is already nearly exact."
    if is_closed_form(metrics):
        return _advise_closed_form(metrics, error_ratio, sample_count)
    return _advise_network(metrics, error_ratio)
