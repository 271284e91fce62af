"""Transfer the out-of-fold residuals of partly trained networks to the finished one.

Each factor is a ratio of errors on the same samples, so the difficulty of those samples cancels.
"""

import math

import numpy as np
import torch
from torch import Tensor

from flowop.fitting.candidate import Candidate
from flowop.fitting.selection.network import Network
from flowop.fitting.selection.state import CrossValidation
from flowop.fitting.session import FitSession

TRAINING_PROBE_SAMPLES = 16
LEARNING_CURVE_WEIGHT = 4
"""The learning curve predicts the finishing phase's gain about as well as this many validation samples measure it."""
EPSILON = 1e-12


def _average_by_channel(residuals: Tensor) -> Tensor:
    return residuals.abs().flatten(0, -2).nanmean(0).nan_to_num() + EPSILON


def _average_by_sample(residuals: Tensor) -> Tensor:
    return residuals.abs().flatten(1).nanmean(1).nan_to_num() + EPSILON


def _rescale_short_runs(long_residuals: Tensor, short_residuals: list[Tensor]) -> list[Tensor]:
    """Return the residuals that long runs would have on the other folds, from those of the first fold's two runs."""
    first, *others = short_residuals
    gain = _average_by_channel(long_residuals) / _average_by_channel(first)
    # A fold counts as easier or harder than the first only as far as a short run's errors predict a long run's.
    log_errors = torch.stack([_average_by_sample(first), _average_by_sample(long_residuals)]).log()
    correlation = log_errors.corrcoef()[0, 1].nan_to_num().clamp(0, 1) if len(first) > 2 else 1
    difficulties = [_average_by_sample(residuals).mean() / _average_by_sample(first).mean() for residuals in others]
    pairs = zip(others, difficulties, strict=True)
    return [residuals * gain * difficulty ** (correlation - 1) for residuals, difficulty in pairs]


def _estimate_selection_bias(network: Network) -> float:
    """Return the factor by which choosing the best weights on the validation samples may have lowered their error.

    The last weights were not chosen. Beyond one standard error, their higher error is overfitting and not chance.
    """
    errors, history = network.errors, network.metrics["history"]
    assert errors is not None
    error = errors.mean().item() + EPSILON
    standard_error = errors.std(correction=0).item() / len(errors) ** 0.5
    return max(1, min(history[-1]["held_out"] if history else math.inf, error + standard_error) / error)


def _estimate_finishing_gain(network: Network, finished: Network, *, is_complete: bool) -> float:
    """Return the ratio of the finished network's error to that of `network`, which it continues on more samples."""
    assert network.errors is not None
    assert finished.errors is not None
    count = len(finished.errors)
    if torch.allclose(finished.errors, network.errors[:count], rtol=1e-4):
        # There was no finishing phase, or it kept its initial weights.
        return 1.0
    error_after = finished.errors.mean().item() * _estimate_selection_bias(finished)
    measured_gain = (error_after + EPSILON) / (network.errors[:count].mean().item() + EPSILON)
    if not is_complete:
        return measured_gain

    # A squared error is the squared training error, plus a variance that falls as 1 / sample count.
    training_indices = network.active_task.split.training
    probe = network.task.load_samples(training_indices[:TRAINING_PROBE_SAMPLES])
    before, after = (probe.validate(each.module)[0].mean().item() + EPSILON for each in (network, finished))
    training_share = min(1, before / (network.errors.mean().item() + EPSILON)) ** 2
    sample_ratio = len(training_indices) / len(finished.task.split.training)
    predicted_gain = math.sqrt(training_share * (after / before) ** 2 + (1 - training_share) * sample_ratio)
    weight = count / (count + LEARNING_CURVE_WEIGHT) if math.isfinite(predicted_gain) else 1
    return measured_gain**weight * predicted_gain ** (1 - weight)


def _join_histories(network: Network, finished: Network) -> list[dict[str, float]]:
    boundary = network.metrics["epochs"] / finished.metrics["epochs"]
    parts = (network, 0, boundary), (finished, boundary, 1)
    return [
        entry | {"progress": start + (end - start) * entry["progress"]}
        for each, start, end in parts
        for entry in each.metrics["history"]
    ]


def estimate_errors(
    session: FitSession, cross_validation: CrossValidation, network: Network, finished: Network
) -> Candidate:
    """Return `finished` with errors on all folds. `network` is the first fold's, before the finishing phase."""
    assert network.predictions is not None
    task, folds = finished.task, cross_validation.folds
    targets = [task.read_targets(fold) for fold in folds]
    residuals = [network.predictions - targets[0]]
    if short_predictions := cross_validation.short_predictions:
        short_residuals = [prediction - target for prediction, target in zip(short_predictions, targets, strict=True)]
        residuals += _rescale_short_runs(residuals[0], short_residuals)
    gain = _estimate_finishing_gain(network, finished, is_complete=not session.is_interrupted)
    factor = gain * _estimate_selection_bias(network)
    indices, truth = np.concatenate(folds), torch.cat(targets)
    unscaled = torch.cat([network.predictions, *short_predictions[1:]])
    # Where a target is missing, the prediction is kept as it is.
    predictions = torch.where(truth.isnan(), unscaled, truth + factor * torch.cat(residuals))
    session.context.broadcast_tensors(predictions)

    errors = network.active_task.validation_samples.compute_errors(predictions, truth)
    metrics = finished.metrics
    if finished is not network:
        history = _join_histories(network, finished)
        metrics = metrics | {"history": history, "scored_by": "cross-validation", "folds": len(folds)}
    scores = task.score_predictions(predictions, indices)
    architecture = finished.plan.architecture
    return Candidate(architecture, finished.module, indices, errors, scores, metrics, predictions, unscaled)
