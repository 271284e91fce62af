"""Choose which output channels are fitted by their logarithm, by the leave-one-out error of a small kernel regression.

The pilot sees a few points of a few hundred samples, so its cost is bounded, and it takes any geometry.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from flowop.fitting.preparation.positivity import find_signed_channels
from flowop.fitting.preparation.statistics import fit_normalizer
from flowop.fitting.preparation.task import FitTask
from flowop.messages import format_names, logger
from flowop.models.registry import get_spec
from flowop.spaces import Space
from flowop.surrogate.normalization import Normalizer

MIN_SPAN = 50
MIN_PEAK_RATIO = 5
"""A candidate's largest values exceed its small positive ones by `MIN_SPAN`, and their median by this factor."""
MAX_ZERO_FRACTION = 0.4
MAX_ERROR_RATIO = 0.75
"""The logarithm must lower the pilot's error by this factor."""
EXACT_ERROR = 1e-4
MAX_AFFINE_ERROR = 1e-3
NETWORK_GAIN = 0.3
NETWORK_PRECISION = 0.01
"""A network is assumed to have this fraction of the pilot's error, plus this error in normalized units."""
NEGLIGIBLE_FRACTION = 0.01

MIN_PILOT_SAMPLES = 8
MAX_PILOT_SAMPLES = 300
PROBE_VALUES = 2**16
PILOT_VALUES = 2**22
INPUT_POINTS = 1024
OUTPUT_VALUES = 64
MAX_SEARCHED_POINTS = 2048
PADDING_POSITION = 1e6
LENGTH_SCALES = (0.5, 2.0)
PENALTIES = (1e-12, 1e-8, 1e-5, 1e-3, 3e-2)


def _select_samples(task: FitTask, max_count: int) -> np.ndarray:
    """Return training samples from distinct groups, since a dependent sample would make any pilot look exact."""
    indices, groups = task.split.training, task.dataset.groups
    if groups is not None:
        first_members = np.sort(np.unique(groups[indices], return_index=True)[1])
        indices = indices[first_members] if len(first_members) >= 3 * MIN_PILOT_SAMPLES else indices
    return indices[: min(MAX_PILOT_SAMPLES, max(3 * MIN_PILOT_SAMPLES, max_count))]


def _find_candidates(task: FitTask) -> list[int]:
    """Return the channels that are never negative, and span decades."""
    normalizer = task.output_normalizer
    minimum, maximum = normalizer.value_range
    is_possible = (minimum >= 0) & (maximum > MIN_SPAN * minimum) & (normalizer.scale > 0)
    is_possible &= ~find_signed_channels(normalizer, task.options)
    if not is_possible.any() or len(task.split.training) < MIN_PILOT_SAMPLES:
        return []
    indices = _select_samples(task, PROBE_VALUES // math.prod(task.target.shape))
    probe, channels = task.read_values("output", indices).flatten(0, -2).numpy(), []
    for channel in np.flatnonzero(is_possible).tolist():
        values = probe[:: max(1, len(probe) // PROBE_VALUES) | 1, channel]
        positive = values[values > 0]
        if len(positive) and (values == 0).sum() <= MAX_ZERO_FRACTION * (values >= 0).sum():
            low, median, high = np.quantile(positive, [0.01, 0.5, 0.999])
            channels += [channel] * bool(high > MIN_SPAN * low and high > MIN_PEAK_RATIO * median)
    return channels


def _take_points(values: Tensor, space: Space, count: int) -> Tensor:
    """Return (samples, points, channels) at random points or, on clouds, at the nodes nearest to common positions."""
    values, rng = values.reshape(len(values), -1, values.shape[-1]), np.random.default_rng(0)
    order = torch.from_numpy(rng.permutation(values.shape[1]))
    if not space.is_per_sample:
        return values[:, order[:count]]
    searched = order[:MAX_SEARCHED_POINTS]
    nodes = space.coordinates()[:, searched].float()
    if space.valid_mask is not None:
        nodes = nodes.masked_fill(~space.valid_mask[:, searched, None], PADDING_POSITION)
    positions = nodes[0, nodes[0, :, 0] < PADDING_POSITION][: min(count, OUTPUT_VALUES)]
    nearest = torch.stack([torch.cdist(positions, cloud).argmin(1) for cloud in nodes])
    return values[:, searched].take_along_dim(nearest[..., None], 1)


def _compute_inner_products(task: FitTask, normalizer: Normalizer, indices: np.ndarray) -> Tensor:
    """Return the inner products of the samples' normalized inputs, with a mean of 1 on the diagonal."""
    space = task.source.take(indices)
    normalizer = replace(normalizer.resample(space), has_boundary_distance=False)
    features = normalizer.compute_features(task.read_values("input", indices), torch.float64).nan_to_num(0, 0, 0)
    if space.is_per_sample and not task.is_query_only:
        features = torch.cat([features, space.coordinates().nan_to_num().double()], -1)
    features = _take_points(features, space, INPUT_POINTS).flatten(1)
    features = features - features.mean(0)
    products = features @ features.T
    return products / products.diagonal().mean().clamp(min=1e-300)


def _iterate_leave_one_out_predictions(kernel: Tensor, targets: Tensor) -> Iterator[Tensor]:
    """Yield those of kernel ridge regression with each penalty. A missing target counts as the mean."""
    means = targets.nanmean(0).nan_to_num()
    deviations = (targets - means).nan_to_num().flatten(1)
    eigenvalues, vectors = torch.linalg.eigh(kernel + 1)
    projections = vectors.T @ deviations
    for penalty in PENALTIES:
        inverse = 1 / (eigenvalues.clamp(min=0) + penalty * len(kernel) ** 0.5)
        residuals = (vectors * inverse) @ projections / (vectors.square() @ inverse)[:, None]
        yield means + (deviations - residuals).view_as(targets)


def _compute_errors(predictions: Tensor, outputs: Tensor) -> Tensor:
    """Return the mean relative error (transforms, channels) of predictions (samples, transforms, points, channels)."""
    norms = outputs.nan_to_num().norm(dim=2)
    errors = (predictions.clamp(min=0) - outputs).nan_to_num().norm(dim=2)
    return (errors / norms.where(norms > 0, torch.nan)).nanmean(0).nan_to_num(torch.inf)


def _estimate_errors(task: FitTask, products: Tensor, outputs: Tensor, shifts: Tensor) -> Tensor:
    """Return the physical error (1 + len(shifts), channels) to expect without a logarithm, and with each shift."""
    targets = torch.cat([outputs, (outputs + shifts[:, None]).log()], 1)

    def compute_errors(predictions: Tensor) -> Tensor:
        exponentials = predictions[:, 1:].clamp(max=10).exp() - shifts[:, None]
        return _compute_errors(torch.cat([predictions[:, :1], exponentials], 1), outputs)

    distances = (products.diagonal() + products.diagonal()[:, None] - 2 * products).clamp(min=0)
    kernels = [products, *(products + (-distances / (2 * scale**2)).exp() for scale in LENGTH_SCALES)]
    errors = [compute_errors(p) for kernel in kernels for p in _iterate_leave_one_out_predictions(kernel, targets)]
    pilot_errors, options = torch.stack(errors).amin(0), task.options
    if options.model != "auto" and get_spec(options.model).is_closed_form:
        return pilot_errors
    # A network has a limited precision in normalized units, which a logarithm with a wide range amplifies.
    scales = (targets - targets.nanmean((0, 2), keepdim=True)).square().nanmean((0, 2), keepdim=True).sqrt()
    network_errors = NETWORK_GAIN * pilot_errors + compute_errors(targets + NETWORK_PRECISION * scales)
    may_use_closed_form = options.model == "auto" and not (options.symmetry or options.continuous)
    if may_use_closed_form and not task.target.is_per_sample and not task.has_missing_targets:
        return pilot_errors.minimum(network_errors)
    return network_errors


def _list_shifts(outputs: Tensor, minimum: Tensor) -> Tensor:
    """Return each channel's smallest shift that makes it positive, and one that hides its negligible values."""
    positive = outputs.where(outputs > 0, torch.nan).reshape(len(outputs), -1, outputs.shape[-1])
    smallest = positive.nan_to_num(torch.inf).amin((0, 1)).where(minimum == 0, 0)
    peaks = positive.nan_to_num().amax(1)
    return torch.stack([smallest, smallest.maximum(NEGLIGIBLE_FRACTION * peaks.where(peaks > 0, torch.inf).amin(0))])


def _restore_affine_map(task: FitTask, indices: np.ndarray, outputs: Tensor) -> FitTask | None:
    """Return the task without the logarithm of its inputs, if the outputs are then an affine function of them."""
    inputs = task.input_normalizer
    if not inputs.log_transformed.any():
        return None
    linear = fit_normalizer(inputs.variables, inputs.space, task.split.training)
    predictions = _iterate_leave_one_out_predictions(_compute_inner_products(task, linear, indices), outputs)
    if _compute_errors(next(predictions), outputs).max() > MAX_AFFINE_ERROR:
        return None
    linear = replace(linear, has_boundary_distance=inputs.has_boundary_distance)
    return replace(task, normalizers=task.normalizers | {"input": linear})


def choose_output_transform(task: FitTask) -> FitTask:
    """Return the task with the logarithm of the output channels whose pilot has a lower physical error with it."""
    if not (channels := _find_candidates(task)):
        return task
    normalizer = task.output_normalizer
    sample_size = sum(math.prod(n.space.shape) * n.channel_count for n in task.normalizers.values())
    indices = _select_samples(task, PILOT_VALUES // sample_size)
    minimum, maximum = torch.from_numpy(normalizer.value_range[:, channels])
    outputs = task.read_values("output", indices)[..., channels]
    shifts = _list_shifts(outputs, minimum)
    point_count = max(4, OUTPUT_VALUES // len(channels))
    outputs = _take_points(outputs, task.target.take(indices), point_count)[:, None] / maximum
    if affine_task := _restore_affine_map(task, indices, outputs):
        return affine_task

    products = _compute_inner_products(task, task.input_normalizer, indices)
    errors = _estimate_errors(task, products, outputs, shifts / maximum)
    log_errors, choices = errors[1:].min(0)
    is_better = (log_errors < MAX_ERROR_RATIO * errors[0]) & (errors[0] > EXACT_ERROR)
    log_shifts = {channel: shifts[choices[i], i].item() for i, channel in enumerate(channels) if is_better[i]}
    if not log_shifts:
        return task

    labels = [v.name + f":{i}" * (v.channel_count > 1) for v in normalizer.variables for i in range(v.channel_count)]
    logger.info(f"Fitting the logarithm of {format_names(labels[i] for i in log_shifts)}, which validates better.")
    transformed = fit_normalizer(normalizer.variables, normalizer.space, task.split.training, log_shifts=log_shifts)
    # With a shift, the inverse of the logarithm can be negative.
    is_nonnegative = normalizer.is_nonnegative | transformed.log_transformed
    transformed = replace(transformed, mean=normalizer.mean, is_nonnegative=is_nonnegative)
    return replace(task, normalizers=task.normalizers | {"output": transformed})
