"""The fit sequence that pairs and trajectories share."""

from collections.abc import Callable
from functools import partial

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.fitting.calibration import calibrate_model, collect_validation_predictions
from flowop.fitting.checkpointing.format_2 import Format2Checkpoint
from flowop.fitting.checkpointing.resuming import (
    check_same_in_all_processes,
    load_checkpoint,
    start_fingerprint,
    wait_for_fingerprint,
)
from flowop.fitting.checkpointing.serialization import encode_checkpoint
from flowop.fitting.independence import GroupedSamples, exclude_repeated_samples, group_dependent_samples
from flowop.fitting.memory import check_memory
from flowop.fitting.preparation.builder import create_task, prepare_dataset
from flowop.fitting.preparation.task import FitTask
from flowop.fitting.results import create_model, log_errors, log_results
from flowop.fitting.selection.dispatch import select_model
from flowop.fitting.selection.state import SelectionState
from flowop.fitting.session import FitSession
from flowop.fitting.versions import read_versions
from flowop.messages import logger
from flowop.surrogate import Dynamics, Surrogate


def _start_or_resume(session: FitSession, training: FunctionDataset) -> tuple[GroupedSamples, FitTask, SelectionState]:
    checkpoint = load_checkpoint(session)
    if isinstance(checkpoint, Format2Checkpoint):
        # Its split was made without detection.
        grouped = GroupedSamples(training, np.arange(len(training)), {})
    else:
        grouped = group_dependent_samples(session, training)
    dataset = grouped.dataset
    if checkpoint:
        task, state = checkpoint.restore(session, dataset)
    else:
        task, state = create_task(dataset, session.options, session.device, session.start), SelectionState()
    session.checkpoints.encode = partial(encode_checkpoint, session, task, state)
    if task.time_stepping and (times := dataset.times) is not None:
        span = f"from {times.min():g} to {times.max():g}"
        logger.info(f"Time: {times.shape[1]} frames {span}, in steps of up to {task.time_stepping.step:g}")
    return grouped, task, state


def _score_test_samples(
    session: FitSession, model: Surrogate | Dynamics, training: FunctionDataset, test: FunctionDataset
) -> None:
    scored, repeated_count = exclude_repeated_samples(training, test, session.warn)
    if scored is None:
        model.metrics["test"] = {"samples": 0, "repeated": repeated_count}
        return
    try:
        model.metrics["test"] = {**model.evaluate_dataset(scored), "samples": len(scored), "repeated": repeated_count}
    except ValueError as error:
        # Invalid test samples must not cost the user the fitted model.
        session.warn(f"The test samples could not be scored: {error}")
    else:
        log_errors(session, f"Test error ({len(scored)} samples)", model.metrics["test"], "the test samples")


def run_fit(session: FitSession, read_dataset: Callable[[], FunctionDataset]) -> Surrogate | Dynamics:
    """Read, split, normalize, select and train, calibrate, and score the test samples."""
    with session.activate() as stack:
        dataset = read_dataset()
        training, test = prepare_dataset(dataset, session.options, session.start)
        check_memory(training, session.options, trains_on_cpu=session.device.type == "cpu")
        for line in training.describe():
            logger.info(line)
        check_same_in_all_processes(session, dataset)
        start_fingerprint(session, dataset, stack)
        grouped, task, state = _start_or_resume(session, training)

        candidates = select_model(session, task, state)
        log_results(session, candidates)
        model = create_model(session, task, candidates)
        calibrate_model(model, task, candidates[0])
        model.validation_predictions = collect_validation_predictions(task, candidates[0])
        model.metrics["seconds"] = session.get_time()
        model.metrics["held_out_rows"] = grouped.indices[model.metrics["held_out_rows"]].tolist()
        model.metrics.update({**grouped.metrics, "versions": dict(read_versions())})

        if session.checkpoints.directory:
            model.metrics["data_fingerprint"] = wait_for_fingerprint(session)
        if test:
            _score_test_samples(session, model, training, test)
    return model
