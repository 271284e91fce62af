"""The rows of the report's error tables."""

from typing import NamedTuple

from flowop.data.dataset import FunctionDataset
from flowop.fitting import EXACT_ERROR, NETWORK_MARGIN
from flowop.messages import format_count
from flowop.models.registry import LINEAR_BASELINE
from flowop.report.baselines import score_linear_step, score_ridge
from flowop.report.samples import ScoredSamples, is_closed_form
from flowop.surrogate import Dynamics
from flowop.surrogate.metrics import Errors


class Score(NamedTuple):
    name: str
    errors: Errors | None
    note: str
    """The samples that the errors were measured on, or why there are no errors."""


def _format_validation(count: int, method: str = "hold-out") -> str:
    return format_count(count, "validation sample") if method == "hold-out" else f"{format_count(count)}, {method}"


def _format_trial(errors: Errors) -> str:
    return _format_validation(errors["samples"], errors.get("scored_by", "hold-out"))


def _score_constant_baselines(samples: ScoredSamples, note: str) -> list[Score]:
    scores = [Score("Mean baseline", samples.compute_errors(samples.training_mean), f"the training mean; {note}")]
    if samples.times is not None:
        errors = samples.compute_errors(samples.start_frame)
        scores.append(Score("Persistence", errors, f"the initial frame, repeated; {note}"))
    return scores


def _score_linear_baseline(samples: ScoredSamples, training_data: FunctionDataset | None) -> Score:
    """Return the score that the fit stored or else, given the training data, fit the baseline now."""
    model, title, name = samples.model, "Linear baseline", LINEAR_BASELINE.name
    if errors := model.metrics.get("tried", {}).get(name):
        return Score(title, errors, f"{name}; {_format_trial(errors)}")
    if training_data is None:
        return Score(title, None, "the model stores none, and fitting one needs the training data")
    validation = _format_validation(len(samples.dataset))
    try:
        if isinstance(model, Dynamics):
            errors, count = score_linear_step(model, training_data, samples)
            return Score(title, errors, f"a linear step, fitted on {format_count(count, 'frame pair')}; {validation}")
        errors, count = score_ridge(training_data, samples)
    except ValueError as error:
        # The message's advice, after its cause, is for a user who asked for that model.
        return Score(title, None, "not available: " + ": ".join(str(error).split(": ")[:2]))
    if is_closed_form(model.metrics):
        return Score(title, errors, f"{name}; {_format_validation(count, 'leave-one-out')}")
    return Score(title, errors, f"{name}, fitted on {format_count(count)}; {validation}")


def collect_scores(samples: ScoredSamples, training_data: FunctionDataset | None) -> tuple[list[Score], list[Score]]:
    """Return the scores of the model and its baselines on `samples`, and the other scores that the fit stored.

    Args:
        samples: The samples that the report shows.
        training_data: The dataset of the fit, if those are its validation samples.
    """
    metrics = samples.model.metrics
    title, is_leave_one_out = f"This model ({metrics['model']})", is_closed_form(metrics)
    validation_count = metrics["samples"]["training" if is_leave_one_out else "held_out"]
    validation_count = metrics.get("tried", {}).get(metrics["model"], {}).get("samples", validation_count)
    note = _format_validation(validation_count, metrics.get("scored_by", "hold-out"))
    validation = Score(title, metrics["held_out"], note)
    trials = [
        Score(f"Also tried: {name}", errors, _format_trial(errors))
        for name, errors in metrics.get("tried", {}).items()
        if name not in (metrics["model"], LINEAR_BASELINE.name)
    ]
    test = []
    if metrics.get("test", {}).get("samples"):
        test.append(Score(title, metrics["test"], format_count(metrics["test"]["samples"], "test sample")))
    linear = _score_linear_baseline(samples, training_data)
    if training_data is not None:
        note = format_count(len(samples.dataset), "sample" if is_leave_one_out else "validation sample")
        return [validation, *_score_constant_baselines(samples, note), linear], [*test, *trials]
    note = format_count(len(samples.dataset))
    current = Score(title, samples.errors, note)
    return [current, *_score_constant_baselines(samples, note)], [*test, validation, linear, *trials]


def collect_test_scores(samples: ScoredSamples, sample_count: int) -> list[Score]:
    """Return the scores of the model and its constant baselines on `samples`, of `sample_count` test samples."""
    metrics, note = samples.model.metrics, format_count(len(samples.dataset), "test sample")
    model = Score(f"This model ({metrics['model']})", samples.errors, note)
    if metrics.get("test", {}).get("samples") == sample_count:
        model = model._replace(errors=metrics["test"], note=format_count(sample_count, "test sample"))
    return [model, *_score_constant_baselines(samples, note)]


def is_clearly_better(baseline: Score, model: Score) -> bool:
    """Whether the baseline's error is below the model's by the margin that model selection uses."""
    baseline_error, model_error = ((score.errors or {}).get("relative_to_variation") for score in (baseline, model))
    if baseline_error is None or model_error is None:
        return False
    return max(baseline_error, EXACT_ERROR) < NETWORK_MARGIN * model_error
