"""One self-contained HTML page on a model's accuracy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import style

from flowop.data.dataset import FunctionDataset
from flowop.files import check_writable, write_atomically
from flowop.io.arguments import read_pairs, read_trajectories
from flowop.messages import check_keywords, format_count, format_percent
from flowop.report.advice import format_advice
from flowop.report.charts import Line, plot_fractions
from flowop.report.coverage import measure_coverage
from flowop.report.frequencies import compute_spectrum
from flowop.report.samples import (
    DEFAULT_VALUE_COUNT,
    Model,
    PredictionError,
    ScoredSamples,
    is_closed_form,
    score_subset,
    select_training_samples,
)
from flowop.report.scores import Score, collect_scores, collect_test_scores, is_clearly_better
from flowop.report.views import list_constant_channels, render_views
from flowop.surrogate import Dynamics
from flowop.surrogate.metrics import format_baseline_warning, format_validation_title, list_absolute_errors

MAX_NAME_LENGTH = 60


def _sanitize_text(value: object, max_length: int = MAX_NAME_LENGTH) -> str:
    """Shorten a long text and replace its control characters. The template escapes the rest."""
    text = str(value)
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[-max_length // 2 :]}"
    return "".join(character if character.isprintable() else "\N{REPLACEMENT CHARACTER}" for character in text)


def _read_arguments(
    model: Model, arrays: Sequence[Any] | FunctionDataset, keywords: Mapping[str, Any]
) -> FunctionDataset:
    arguments = [arrays] if isinstance(arrays, FunctionDataset) else arrays
    if isinstance(model, Dynamics):
        check_keywords("evaluate", keywords, ["times", "parameters", "forcing", "points", "mask"])
        return read_trajectories(*arguments, **keywords, schema=model.schema)
    check_keywords("evaluate", keywords, ["input_points", "output_points", "mask", "steps"])
    data_keywords = {name: value for name, value in keywords.items() if name != "steps"}
    return read_pairs(*arguments, **data_keywords, schema=model.schema)


def _compute_error_ratio(samples: ScoredSamples, training_data: FunctionDataset | None) -> float | None:
    """Return the validation error over the training error, if both are known."""
    model = samples.model
    if samples.times is None and model.metrics["history"]:
        validation_error, training_error = (model.metrics["history"][-1][key] for key in ("held_out", "training"))
    elif training_data is not None:
        # A closed form records no training error, and that of trajectories is over a few steps only.
        subset = samples.dataset
        if not is_closed_form(model.metrics):
            subset = select_training_samples(model, training_data, DEFAULT_VALUE_COUNT // 4)
        validation_error = np.median(samples.sample_errors)
        try:
            training_error = np.median(ScoredSamples.from_model(model, subset).sample_errors)
        except PredictionError:
            return None
    else:
        return None
    return float(validation_error / training_error) if training_error else np.inf


def _render_charts(samples: ScoredSamples, scores: list[Score]) -> dict[str, Any]:
    charts: dict[str, Any] = {"learning_chart": None, "time_chart": None, "frequency_chart": None}
    lines: dict[str, Line]
    if history := samples.model.metrics["history"]:
        progress = [100 * entry["progress"] for entry in history]
        keys = {"Validation": "held_out", "Training": "training"}
        lines = {label: (progress, [entry[key] for entry in history]) for label, key in keys.items()}
        charts["learning_chart"] = plot_fractions(lines, "Training progress (%)", "Error")
    if samples.times is not None:
        labelled_scores = [scores[0]._replace(name="Model"), *scores[1:]]
        lines = {name: (errors["times"], errors["by_time"]) for name, errors, _ in labelled_scores if errors}
        charts["time_chart"] = plot_fractions(lines, "Time", "Relative L2")
    if spectrum := compute_spectrum(samples):
        lines = {"Error": (spectrum.frequencies, spectrum.error), "Truth": (spectrum.frequencies, spectrum.truth)}
        x_label = "Cycles along the domain's longest side"
        charts["frequency_chart"] = plot_fractions(lines, x_label, "Amplitude", log_x=True)
        charts["is_fourier"] = spectrum.is_fourier
    return charts


def _render_template(context: Mapping[str, Any]) -> str:
    loader = PackageLoader("flowop.report", "")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"percent": format_percent, "sanitize": _sanitize_text, "count_of": format_count}
    environment.filters |= {"baseline_warning": format_baseline_warning, "absolute_errors": list_absolute_errors}
    return environment.get_template("page.html").render(context)


def _analyze_samples(
    model: Model, dataset: FunctionDataset, test: FunctionDataset | None, held_out: bool, steps: int | None
) -> dict[str, Any]:
    """Return the template's variables that need predictions. The page shows `test` if the model can predict it."""
    metrics, training_data = model.metrics, dataset if held_out else None
    samples, available_count = score_subset(model, dataset, held_out, steps)
    scores, other_scores = collect_scores(samples, training_data)
    new_errors = metrics.get("test", {}) if held_out else scores[0].errors or {}
    advice = format_advice(
        metrics,
        _compute_error_ratio(samples, training_data),
        sample_count=len(dataset) if held_out else None,
        new_error=new_errors.get("relative_to_variation"),
    )
    is_linear_baseline_better = held_out and is_clearly_better(scores[-1], scores[0])
    shows_validation, test_failure = held_out, ""
    if test is not None:
        try:
            samples, available_count = score_subset(model, test, False, steps)
        except PredictionError as error:
            test_failure = str(error)
        else:
            trials = [score for score in other_scores if score.errors is not metrics.get("test")]
            scores, other_scores = collect_test_scores(samples, available_count), [scores[0], scores[-1], *trials]
            shows_validation = False
    # The caller's matplotlib settings, such as a dark style or TeX, must not affect the page.
    with style.context("default"):
        figures = _render_charts(samples, scores) | {"views": render_views(samples)}
    return figures | {
        "samples": samples,
        "shows_validation": shows_validation,
        "test_failure": test_failure,
        "available_count": available_count,
        "scores": scores,
        "other_scores": other_scores,
        "is_linear_baseline_better": is_linear_baseline_better,
        "advice": advice,
        "constant_channels": list_constant_channels(samples),
        "coverage": measure_coverage(samples, shows_validation),
        "ood_flags": model.unfamiliar(samples.dataset) if model.has_ood_detector and not shows_validation else None,
    }


def write_report(
    fitted: Model,
    path: str | PathLike[str],
    arrays: Sequence[Any] | FunctionDataset,
    keywords: Mapping[str, Any],
    *,
    overwrite: bool = False,
    held_out: bool = False,
    numbers: Sequence[int] | np.ndarray | None = None,
    test: FunctionDataset | None = None,
) -> None:
    """Write the HTML report for the data of `fitted.evaluate(*arrays, **keywords)`.

    Args:
        fitted: A `Surrogate` or a `Dynamics`.
        path: The file to write.
        arrays: The positional arguments of `evaluate`, or a `FunctionDataset`.
        keywords: The keyword arguments of `evaluate`.
        overwrite: Whether to replace an existing file.
        held_out: Whether this is the training data. Only its test and validation samples are then scored.
        numbers: The index to show for each sample. By default its index in the arrays, or in a dataset's files.
        test: With `held_out`, the test samples to lead with. By default those of the dataset's split.
    """
    if not fitted.is_main_process:
        return
    check_writable(Path(path), overwrite)
    dataset, metrics = _read_arguments(fitted, arrays, keywords), fitted.metrics
    if numbers is not None and len(numbers) != len(dataset):
        raise ValueError(f"numbers has {len(numbers)} entries, expected {len(dataset)}, one for each sample")
    has_file_indices = numbers is not None or bool(dataset.paths)
    if numbers is not None:
        dataset = replace(dataset, sample_indices=np.asarray(numbers))
    # As in `fit` and `evaluate`, a split selects the training samples or the test samples.
    training, split_test = dataset.split_test_samples()
    if held_out:
        dataset, test = training, split_test if test is None else _read_arguments(fitted, test, {})
    elif test is None:
        dataset = split_test or dataset
    else:
        raise ValueError("test requires held_out=True: give new data as arrays")

    context = {
        "metrics": metrics,
        "input_names": [variable.name for variable in dataset.get_variables("input", "parameters", "forcing")],
        "output_names": [variable.name for variable in dataset.get_variables("output", "trajectory")],
        "has_trajectories": dataset.has_trajectories,
        "held_out": held_out,
        "is_closed_form": is_closed_form(metrics),
        "validation_title": format_validation_title(metrics),
        "has_file_indices": has_file_indices,
        "failure": "",
    }
    try:
        context |= _analyze_samples(fitted, dataset, test, held_out, keywords.get("steps"))
    except PredictionError as error:
        if not held_out:
            raise
        context["failure"] = str(error)
    with write_atomically(Path(path), overwrite) as stream:
        stream.write(_render_template(context).encode())
