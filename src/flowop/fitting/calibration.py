"""After selection: the out-of-distribution detector, the intervals, and the predictions for a report."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from flowop.data.dataset import FunctionDataset
from flowop.data.lazy import LazyArray
from flowop.data.variable import Variable
from flowop.fitting.candidate import Candidate
from flowop.fitting.planning.folds import has_calibration_set
from flowop.fitting.preparation.task import FitTask, TrajectoryTask
from flowop.messages import emit_warning, format_option
from flowop.surrogate import BaseSurrogate
from flowop.surrogate.intervals import MIN_CALIBRATION_SAMPLES, calibrate_intervals
from flowop.surrogate.normalization import fill_padding, split_channels
from flowop.surrogate.ood import MIN_OOD_SAMPLES, InputSummary, OutOfDistributionDetector, limit_ood_samples
from flowop.training.restarts import RestartedWindows

MAX_REPORTED_SAMPLES = 200


def _select_samples(dataset: FunctionDataset, indices: np.ndarray) -> FunctionDataset:
    """Like `dataset.select`, but a streamed array is read by sample, through the spool that training may have made."""

    def read_by_sample(variable: Variable) -> Variable:
        if not isinstance(array := variable.values, LazyArray):
            return variable
        return replace(variable, values=array.map_samples(lambda values, _: values, array.shape, array.dtype))

    return replace(dataset, variables=tuple(map(read_by_sample, dataset.variables))).select(indices)


def _summarize_training_inputs(model: BaseSurrogate, task: FitTask) -> InputSummary:
    split = task.split
    if not isinstance(task, TrajectoryTask):
        indices = np.concatenate([split.training, split.validation, split.calibration])
        indices = limit_ood_samples(indices, math.prod(task.source.shape))
        return model.summarize_inputs(_select_samples(task.dataset, indices))
    indices = limit_ood_samples(np.concatenate([split.training, split.validation]), task.values_per_trajectory // 4)
    # A rollout may start at any frame. The first, which is often the most extreme, counts for half.
    history = task.options.history
    frames = [history - 1] * 3 + np.linspace(history, task.times.shape[1] - 1, 3).astype(int).tolist()
    return InputSummary.concatenate(
        model.summarize_inputs(_select_samples(task.dataset, part), frame)
        for part, frame in zip(np.array_split(indices, len(frames)), frames, strict=True)
    )


def _take_leave_one_out_predictions(candidate: Candidate) -> tuple[np.ndarray, Tensor]:
    predictions = candidate.leave_one_out_predictions
    assert predictions is not None
    count = max(MIN_CALIBRATION_SAMPLES, min(1000, 2**20 // predictions[0].numel()))
    return candidate.validation_indices[:count], predictions[:count]


def _report_restarts(model: BaseSurrogate, task: FitTask) -> bool:
    """Warn and return True if the validation rollouts were cut into segments."""
    samples = task.validation_samples if isinstance(task, TrajectoryTask) else None
    if not isinstance(samples, RestartedWindows):
        return False
    model.metrics["validation_steps"] = samples.segment_steps
    emit_warning(
        f"To meet {format_option('seconds', task.options.seconds)}, the validation rollouts restarted from the true "
        f"state every {samples.segment_steps} steps. Longer rollouts may have larger errors, "
        "and the model has no intervals."
    )
    return True


def calibrate_model(model: BaseSurrogate, task: FitTask, candidate: Candidate) -> None:
    """Fit the detector and the intervals of `model`, as far as the number of samples allows."""
    has_restarts = _report_restarts(model, task)
    if len(task.dataset) < MIN_OOD_SAMPLES:
        return
    state, split = model.state, task.split
    state.ood_detector = OutOfDistributionDetector.fit(_summarize_training_inputs(model, task))
    if has_restarts:
        return
    prefers_calibration_set = has_calibration_set(task) and not candidate.architecture.spec.is_closed_form
    if candidate.leave_one_out_predictions is not None and not prefers_calibration_set:
        (indices, predictions), validation_count = _take_leave_one_out_predictions(candidate), 0
    elif len(split.calibration) >= MIN_CALIBRATION_SAMPLES:
        indices, validation_count = np.concatenate([split.validation, split.calibration]), len(split.validation)
        parts = task.validation_samples, task.load_samples(split.calibration)
        predictions = torch.cat([samples.validate(candidate.module)[1].cpu() for samples in parts])
    else:
        return
    targets = task.read_targets(indices)
    if candidate.unscaled_predictions is not None and not validation_count:
        # The error scale is a function of the prediction, so that must know no more of the truth than a new one does.
        residuals, predictions = predictions - targets, candidate.unscaled_predictions[: len(indices)]
        targets = predictions - residuals
    if not task.dataset.has_trajectories:
        predictions, targets = predictions.unsqueeze(-2), targets.unsqueeze(-2)
    ood_features = state.ood_detector.compute_features(model.summarize_inputs(_select_samples(task.dataset, indices)))
    space = task.target.take(indices)
    groups = None if task.dataset.groups is None else task.dataset.groups[indices]
    state.calibration, metrics = calibrate_intervals(
        predictions, targets, space, ood_features, validation_count, groups
    )
    state.metrics |= metrics


def collect_validation_predictions(task: FitTask, candidate: Candidate) -> FunctionDataset | None:
    """Return some samples with a closed form's leave-one-out predictions, which a report could not recompute."""
    if not candidate.architecture.spec.is_closed_form:
        return None
    indices, predictions = (values[:MAX_REPORTED_SAMPLES] for values in _take_leave_one_out_predictions(candidate))
    dataset, normalizer = _select_samples(task.dataset, np.asarray(indices)), task.output_normalizer
    physical = fill_padding(normalizer.denormalize(torch.as_tensor(predictions)), dataset.output_geometry.space)
    outputs = split_channels(physical, normalizer.variables)
    return dataset.with_values({name: values.numpy() for name, values in outputs.items()})
