"""The errors that flowop reports, in physical units."""

from flowop.surrogate.metrics.absolute import Errors, get_component_names
from flowop.surrogate.metrics.accumulators import ErrorAccumulator, RolloutErrorAccumulator
from flowop.surrogate.metrics.formatting import (
    format_baseline_warning,
    format_error_lines,
    format_errors,
    format_errors_by_time,
    format_validation_title,
    list_absolute_errors,
)
from flowop.surrogate.metrics.weights import compute_error_weights

__all__ = [
    "ErrorAccumulator",
    "Errors",
    "RolloutErrorAccumulator",
    "compute_error_weights",
    "format_baseline_warning",
    "format_error_lines",
    "format_errors",
    "format_errors_by_time",
    "format_validation_title",
    "get_component_names",
    "list_absolute_errors",
]
