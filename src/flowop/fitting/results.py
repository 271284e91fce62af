"""Turn the chosen candidate into a fitted model, with its schema and its metrics."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowop.data.schema import DataSchema
from flowop.fitting.calibration import MAX_REPORTED_SAMPLES
from flowop.fitting.candidate import Candidate
from flowop.fitting.checkpointing.fingerprints import encode_options
from flowop.fitting.preparation.task import FitTask
from flowop.fitting.selection.network import count_parameters
from flowop.fitting.session import FitSession
from flowop.messages import format_count, format_percent, logger
from flowop.surrogate import Dynamics, Surrogate
from flowop.surrogate.metrics import Errors, format_baseline_warning, format_error_lines, format_validation_title
from flowop.surrogate.state import ModelState

MASK_PROBE_SAMPLES = 32


def _analyze_mask(task: FitTask) -> tuple[bool, bool]:
    """Return `DataSchema.requires_mask` and `ModelState.masks_outputs`."""
    dataset, indices = task.dataset, task.split.training[:MASK_PROBE_SAMPLES]
    if dataset.has_trajectories:
        return dataset.has_mask_array and bool(task.load_samples(indices).targets[:].isnan().diff(dim=0).any()), False
    if not dataset.has_mask or not task.input_normalizer.has_missing.any():
        return False, False
    lacks_input = task.read_values("input", indices).isnan().any(-1)
    lacks_output = task.read_values("output", indices).isnan().any(-1)
    requires_mask = dataset.has_mask_array and bool((lacks_input != lacks_input[0]).any())
    return requires_mask, task.source == task.target and bool(lacks_output[lacks_input].all())


def _create_schema(task: FitTask, requires_mask: bool) -> DataSchema:
    has_missing = {}
    for normalizer in task.normalizers.values():
        ends = np.cumsum([variable.channel_count for variable in normalizer.variables], dtype=int)
        for variable, flags in zip(normalizer.variables, np.split(normalizer.has_missing, ends), strict=False):
            has_missing[variable.name] = bool(flags.any())
    variables = tuple(replace(variable, has_missing=has_missing[variable.name]) for variable in task.schema.variables)
    return replace(task.schema, variables=variables, requires_mask=requires_mask)


def _collect_metrics(session: FitSession, candidates: Sequence[Candidate]) -> dict[str, Any]:
    chosen = candidates[0]
    tried = {
        candidate.architecture.name: candidate.scores
        | {"samples": len(candidate.validation_indices), "scored_by": candidate.metrics.get("scored_by", "hold-out")}
        for candidate in candidates
    }
    return {
        "epochs": 0.0,
        "steps": 0,
        "recoveries": 0,
        "history": [],
        **chosen.metrics,
        "model": chosen.architecture.name,
        "parameters": count_parameters(chosen.module),
        "held_out": chosen.scores,
        "held_out_rows": chosen.reported_indices[:MAX_REPORTED_SAMPLES].tolist(),
        "tried": tried,
        "interrupted": session.is_interrupted,
        "options": encode_options(session.options),
    }


def log_errors(session: FitSession, title: str, errors: Errors, samples: str) -> None:
    """Log the errors, after a warning if the model is no better than a trivial baseline on `samples`."""
    if message := format_baseline_warning(errors, samples):
        session.warn(message)
    for line in format_error_lines(title, errors):
        logger.info(line)


def log_results(session: FitSession, candidates: Sequence[Candidate]) -> None:
    chosen, *others = candidates
    if session.is_interrupted:
        session.warn("Interrupted: the model is the best one so far.")
    title = f"{format_validation_title(chosen.metrics)} ({format_count(len(chosen.validation_indices))})"
    log_errors(session, title, chosen.scores, "the validation samples")
    if others:
        errors = ", ".join(
            f"{other.architecture.name} {format_percent(other.scores['relative_l2'])}" for other in others
        )
        logger.info(f"Chose {chosen.architecture.name}. Also tried, some only briefly: {errors}")


def create_model(session: FitSession, task: FitTask, candidates: Sequence[Candidate]) -> Surrogate | Dynamics:
    """Return the first of `candidates` as a model that has not been calibrated."""
    requires_mask, masks_outputs = _analyze_mask(task)
    state = ModelState(
        candidates[0].module.to(session.device),
        candidates[0].architecture,
        _create_schema(task, requires_mask),
        task.normalizers,
        task.time_stepping,
        masks_outputs,
        metrics=_collect_metrics(session, candidates),
    )
    model = Dynamics(state) if task.time_stepping else Surrogate(state)
    model.is_main_process = session.context.is_main_process
    return model
