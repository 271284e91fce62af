"""The simple predictions that a model has to outperform."""

import warnings
from dataclasses import replace

import numpy as np
import torch

from flowop.data.dataset import FunctionDataset
from flowop.fitting import fit
from flowop.messages import FlowopWarning, suppress_output
from flowop.models.registry import LINEAR_BASELINE
from flowop.report.samples import Model, ScoredSamples, is_closed_form, select_training_samples, stack_values
from flowop.surrogate import Dynamics
from flowop.surrogate.metrics import Errors

TRAINING_VALUE_COUNT = 2**21
MAX_FRAME_PAIRS = 600
RIDGE_PENALTIES = (1e-9, 1e-6, 1e-4, 1e-2)
"""As fractions of the largest eigenvalue of the Gram matrix."""


def score_ridge(dataset: FunctionDataset, samples: ScoredSamples) -> tuple[Errors, int]:
    """Fit ridge regression on a subset of the training `dataset`. Return its validation errors and sample count."""
    training = replace(select_training_samples(samples.model, dataset, TRAINING_VALUE_COUNT), gram=None)
    # Its messages and warnings would seem to be about the user's model.
    with suppress_output(), warnings.catch_warnings(action="ignore", category=FlowopWarning):
        # Under torchrun, only one process writes the report.
        ridge = fit(training, model=LINEAR_BASELINE.name, device="cpu", quiet=True, alone=True)
        if is_closed_form(samples.model.metrics):
            return ridge.metrics["held_out"], len(training)
        return ridge.evaluate_dataset(samples.dataset), len(training)


def _flatten_trajectories(model: Model, dataset: FunctionDataset, frame_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled states as (samples, frames, values), and the forcing and parameters of each step likewise."""
    normalizers = model.state.normalizers

    def scale_and_flatten(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return np.nan_to_num(values / np.where(scale, scale, np.inf)).reshape(*values.shape[:2], -1)

    states = scale_and_flatten(stack_values(dataset, "trajectory", frame_count), normalizers["trajectory"].scale)
    forcing = scale_and_flatten(stack_values(dataset, "forcing", frame_count), normalizers["forcing"].scale)
    parameters = torch.from_numpy(stack_values(dataset, "parameters")[:, 0])
    parameters = normalizers["parameters"].resample(dataset.output_geometry.space).compute_features(parameters)
    step_parameters = parameters.numpy().reshape(len(dataset), 1, -1).repeat(frame_count - 1, 1)
    return states, np.concatenate([forcing[:, :-1], forcing[:, 1:], step_parameters], -1)


def score_linear_step(model: Dynamics, dataset: FunctionDataset, samples: ScoredSamples) -> tuple[Errors, int]:
    """Fit ridge regression from a frame to its increment. Return its rollout errors and the number of frame pairs."""
    if samples.space.is_per_sample:
        raise ValueError("the points differ by sample")
    intervals = np.diff(model.get_frame_times(dataset)[:, model.history - 1 :])
    if np.ptp(intervals) > 0.01 * intervals.mean():
        raise ValueError("the frames are not uniformly spaced")
    frame_count, penalty_count = samples.truth.shape[1] + 1, len(RIDGE_PENALTIES)

    training = select_training_samples(model, dataset, TRAINING_VALUE_COUNT)
    states, controls = _flatten_trajectories(model, training, frame_count)
    pair_indices = np.random.default_rng(0).permutation(len(training) * (frame_count - 1))[:MAX_FRAME_PAIRS]
    sample, frame = np.unravel_index(pair_indices, controls.shape[:2])
    features = np.concatenate([states[sample, frame], controls[sample, frame]], -1)
    increments = states[sample, frame + 1] - states[sample, frame]
    mean_features, mean_increment = features.mean(0), increments.mean(0)
    centered = features - mean_features
    eigenvalues, eigenvectors = np.linalg.eigh(centered @ centered.T)
    encoder, decoder = centered.T @ eigenvectors, eigenvectors.T @ (increments - mean_increment)
    largest_eigenvalue = float(eigenvalues[-1]) or 1.0
    penalties = largest_eigenvalue * np.array(RIDGE_PENALTIES)
    gains = 1 / (eigenvalues + penalties[:, None, None])

    states, controls = _flatten_trajectories(model, samples.dataset, frame_count)
    frames = [np.stack([states[:, 0]] * penalty_count)]
    for control in controls.swapaxes(0, 1):
        centered = np.concatenate([frames[-1], np.stack([control] * penalty_count)], -1) - mean_features
        # An unstable step must not overflow.
        frames.append((frames[-1] + mean_increment + (centered @ encoder * gains) @ decoder).clip(-1e30, 1e30))
    changes = (np.stack(frames[1:], 2) - states[:, :1]).reshape(penalty_count, *samples.truth.shape)
    rollouts = samples.start_frame + changes * samples.normalizer.scale
    best_rollout = min(rollouts, key=lambda rollout: np.nansum((rollout - samples.truth) ** 2))
    return samples.compute_errors(best_rollout), len(pair_indices)
