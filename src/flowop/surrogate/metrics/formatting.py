"""The lines that print errors."""

from typing import Any

import numpy as np

from flowop.messages import format_names, format_percent
from flowop.surrogate.metrics.absolute import Errors

MAX_LINES = 12
MAX_NAME_LENGTH = 60


def format_validation_title(metrics: dict[str, Any]) -> str:
    """Name the method behind the `held_out` errors of a fit's `metrics`."""
    method = metrics.get("scored_by", "hold-out")
    return f"{'Validation' if method == 'hold-out' else method.capitalize()} error"


def format_errors(errors: Errors) -> str:
    outputs = errors.get("by_output", {}).items()
    by_output = ", ".join(f"{name} {format_percent(entry['relative_l2'])}" for name, entry in outputs)
    return (
        f"{format_percent(errors['relative_l2'])} relative L2{f' ({by_output})' if by_output else ''}, "
        f"{format_percent(errors['relative_to_variation'])} of the variation about the training mean"
    )


def format_errors_by_time(errors: Errors) -> str:
    """Format the error of a rollout at up to five of its times."""
    frames = np.unique(np.linspace(0, len(errors["times"]) - 1, 5).round().astype(int))
    entries = (f"{format_percent(errors['by_time'][i])} at {errors['times'][i]:.4g}" for i in frames)
    return "Error against time: " + ", ".join(entries)


def _format_r2(r2: float | None) -> str:
    """Show enough digits to distinguish a value from 1.

    >>> _format_r2(0.87654), _format_r2(0.9999876), _format_r2(-12345.0)
    ('0.877', '0.999988', '-1.23e+04')
    """
    if r2 is None:
        return "undefined"
    return f"{r2:.{int(np.clip(2 - np.log10(max(1 - r2, 1e-9)), 3, 7))}g}"


def list_absolute_errors(errors: Errors, name: str = "", *, skip_constant: bool = False) -> list[tuple[str, list[str]]]:
    """Return the name and the formatted RMSE, MAE, largest error and R² of each output and component that has them.

    Args:
        errors: The result of `evaluate`.
        name: That of the output, if there is only one.
        skip_constant: Whether to leave out the components that are constant.
    """
    rows = []
    for output, output_errors in errors.get("by_output", {name: errors}).items():
        components = output_errors.get("by_component", {}).items()
        entries = {output: output_errors} | {f"{output}[{key}]" if output else key: x for key, x in components}
        for title, entry in entries.items():
            is_skipped = (
                skip_constant and entry is not output_errors and entry["r2"] is None and output_errors["r2"] is not None
            )
            if entry.get("rmse") is not None and not is_skipped:
                units = "" if entry.get("units", "1") == "1" else f" {entry['units']}"
                cells = [f"{entry[key]:.3g}{units}" for key in ("rmse", "mae", "max_error")]
                rows.append((title, [*cells, _format_r2(entry["r2"])]))
    return rows


def format_error_lines(title: str, errors: Errors) -> list[str]:
    """Return the relative errors, a line for each output and component, and a rollout's error against time."""
    lines, rows = [f"{title}: {format_errors(errors)}"], list_absolute_errors(errors)
    for name, (rmse, mae, max_error, r2) in rows[:MAX_LINES]:
        lines.append(f"  {name}{': ' * bool(name)}RMSE {rmse}, MAE {mae}, largest error {max_error}, R² {r2}")
    if len(rows) > MAX_LINES:
        lines.append(f"  and {len(rows) - MAX_LINES} more outputs or components")
    return lines + ([format_errors_by_time(errors)] if "by_time" in errors else [])


def format_baseline_warning(errors: Errors, samples: str = "these samples") -> str:
    """Return a sentence that names the outputs that a trivial baseline predicts as well, or an empty string.

    >>> format_baseline_warning({"no_better_than": {"drag": "the training mean"}})
    'On these samples the model is no better than the training mean, a trivial baseline, for drag.'
    """
    failures = errors.get("no_better_than", {})
    clauses = []
    for baseline in dict.fromkeys(failures.values()):
        names = [name[:MAX_NAME_LENGTH] for name in failures if failures[name] == baseline]
        clauses.append(f"{baseline}, a trivial baseline, for {format_names(names)}")
    return f"On {samples} the model is no better than {'; nor than '.join(clauses)}." if clauses else ""
