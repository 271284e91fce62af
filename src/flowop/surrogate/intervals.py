"""Conformal intervals: a model of the error's scale, times quantiles of errors on a calibration set.

Values are normalized, with shape (samples, *points, frames, channels). A model of pairs has one frame.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowop.spaces import Grid, Space

MIN_CALIBRATION_SAMPLES = 20
QUANTILE_LEVELS = np.linspace(0, 1, 1001)
REGRESSION_VALUES = 2**16
EPSILON = 1e-12
FLOAT32_ROUNDOFF = 2.0**-24


class Calibration(NamedTuple):
    """The error scale is exp(powers · features) · profile · growth."""

    powers: np.ndarray
    profile: np.ndarray
    """Of shape (1, *points or 1, 1, channels)."""
    growth: np.ndarray
    """Of shape (frames, channels)."""
    quantiles: np.ndarray
    """Of the ratios of errors to their scale, with shape (levels, channels)."""
    sample_maxima: np.ndarray
    """Each sample's largest ratio, relative to its channel's 90% quantile, sorted."""
    correlation: np.ndarray
    """From 0 if the values of a sample are covered independently, to 1 if all or none are."""

    def check_coverage(self, coverage: float, whole: bool) -> None:
        """Raise `ValueError` if the calibration set cannot support `coverage`."""
        label, sample_count = f"coverage={coverage:g}", len(self.sample_maxima)
        if not 0 < coverage < 1:
            raise ValueError(f"{label}: expected a fraction between 0 and 1")
        if self._correct_level(coverage, whole) > 1 + 1e-9:
            correlation = 1 if whole else float(self.correlation)
            required = math.ceil(max(correlation * coverage / (1 - coverage) - 1e-9, sample_count + 1))
            raise ValueError(f"{label} needs at least {required} calibration samples, got {sample_count}")
        if not whole and coverage > QUANTILE_LEVELS[-2]:
            raise ValueError(f"{label}: expected at most {QUANTILE_LEVELS[-2]:g} for single values")

    def _correct_level(self, coverage: float, whole: bool) -> float:
        # The finite-sample correction applies as far as the values of one sample are correlated.
        return coverage * (1 + (1 if whole else float(self.correlation)) / len(self.sample_maxima))

    def get_multipliers(self, coverage: float, whole: bool) -> np.ndarray:
        """Return the factor of each channel's error scale that covers this fraction of values, or of whole samples."""
        level = self._correct_level(coverage, whole)
        if whole:
            rank = math.ceil(level * len(self.sample_maxima) - 1e-9)
            return self.sample_maxima[rank - 1] * (self.quantiles[900] + EPSILON)
        return self.quantiles[min(math.ceil(level * 1000 - 1e-9), 1000)]

    def compute_scales(self, features: Tensor, growth: np.ndarray) -> Tensor:
        """Return the scale of each error, given the growth (samples or 1, frames, channels) at its time."""
        by_frame = torch.from_numpy(growth).view(len(growth), *[1] * (features.ndim - 4), *growth.shape[1:])
        return (features @ torch.from_numpy(self.powers)).exp() * torch.from_numpy(self.profile) * by_frame


def _average(values: Tensor, kept_axes: tuple[int, ...]) -> Tensor:
    """Return the mean of the valid values over all axes but `kept_axes`, which may be negative."""
    axes = [axis for axis in range(values.ndim) if axis not in kept_axes and axis - values.ndim not in kept_axes]
    return values.nanmean(axes, keepdim=True).nan_to_num() if axes else values.nan_to_num()


def compute_error_features(predictions: Tensor, space: Space, ood_features: np.ndarray) -> Tensor:
    """Return the log-scale features of the error model, stacked on the last axis.

    They are the prediction's magnitude and slope, each overall and at each point, and the input's OOD distances.
    """
    magnitude = _average(predictions.abs(), (0, -2, -1)) + 0.01
    values = predictions.nan_to_num()
    slopes = torch.zeros_like(values)
    if isinstance(space, Grid):
        slopes = sum((torch.gradient(values, dim=axis)[0].abs() for axis in range(1, space.dim + 1)), slopes)
    mean_slope = _average(slopes, (0, -2, -1)) + 1e-4
    distances = torch.from_numpy(ood_features[:, :2]).float().clamp(-3, 3).view(-1, *[1] * (values.ndim - 1), 2)
    factors = [magnitude, values.abs() / magnitude + 0.5, mean_slope / magnitude, slopes / mean_slope + 0.5]
    return torch.stack(torch.broadcast_tensors(*(factor.log() for factor in factors), *distances.unbind(-1)), -1)


def _fit_powers(errors: Tensor, features: Tensor, group_count: int) -> Tensor:
    """Return the maximum-likelihood p of Laplace errors of scale exp(p·features + constant), by Fisher scoring."""
    valid_indices = errors.flatten().isfinite().nonzero()[:, 0]
    generator = torch.Generator().manual_seed(0)
    selected = valid_indices[torch.randint(len(valid_indices), (REGRESSION_VALUES,), generator=generator)]
    design, observed = features.flatten(0, -2)[selected].double(), errors.flatten()[selected].double()
    design = torch.nn.functional.pad(design - design.mean(0), (0, 1), value=1.0)
    # The many values come from few independent samples, so the penalty follows their count.
    penalty = torch.diag(torch.tensor([0.3 / group_count] * features.shape[-1] + [0.0], dtype=torch.float64))
    information, powers = design.T @ design / len(design) + penalty, design.new_zeros(design.shape[1])
    for _ in range(15):
        residuals = (observed / (design @ powers).exp()).clamp(max=30) - 1
        powers += 0.7 * torch.linalg.solve(information, design.T @ residuals / len(design) - penalty @ powers)
    return powers[:-1].float().nan_to_num(0, 0, 0).clamp(-2, 2)


def _compute_profile(errors: Tensor, space: Space, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean error at each point and channel, and for each sample that without the sample's group."""
    channel_mean = _average(errors, (-1,))
    if space.is_per_sample:
        return channel_mean + EPSILON, channel_mean + EPSILON
    sample_errors = errors.nanmean(-2, keepdim=True)
    counts, sample_errors = (~sample_errors.isnan()).float(), sample_errors.nan_to_num()
    # One pseudo-sample at the channel mean keeps the scale of every point away from zero.
    total, count = sample_errors.sum(0, keepdim=True) + channel_mean + EPSILON, counts.sum(0, keepdim=True) + 1
    group_totals, group_counts = (torch.zeros_like(v).index_add_(0, labels, v)[labels] for v in (sample_errors, counts))
    return total / count, (total - group_totals).clamp(min=EPSILON) / (count - group_counts)


def _compute_growth(errors: Tensor) -> Tensor:
    return (_average(errors, (-2, -1)) + EPSILON) / (_average(errors, (-1,)) + EPSILON)


def _compute_quantiles(ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the last three fields of a `Calibration`, from ratios of shape (samples, values, channels)."""
    quantiles = np.zeros((len(QUANTILE_LEVELS), ratios.shape[-1]), ratios.dtype)
    for channel, values in enumerate(np.moveaxis(ratios, -1, 0)):
        if len(ordered := np.sort(values[~np.isnan(values)])):
            quantiles[:, channel] = ordered[np.ceil(QUANTILE_LEVELS * len(ordered) - 1).astype(int).clip(0)]
    relative = ratios / (quantiles[900] + EPSILON)
    covered_fractions = (relative <= 1).sum(1) / (~np.isnan(relative)).sum(1).clip(1)
    sample_maxima = np.sort(np.nan_to_num(relative).max((1, 2)))
    return quantiles, sample_maxima, np.array(min(1.0, covered_fractions.var(0).max() / 0.09))


def _measure_coverage(calibration: Calibration, errors: Tensor, scales: Tensor) -> list[dict[str, float]]:
    is_valid, records = errors.isfinite(), []
    for coverage in (0.5, 0.8, 0.9, 0.95):
        half_widths = (scales * torch.from_numpy(calibration.get_multipliers(coverage, whole=False)))[is_valid]
        width = 2 * half_widths.mean().item() / (errors[is_valid].mean().item() + EPSILON)
        observed = (errors[is_valid] <= half_widths).float().mean().item()
        records.append({"stated": coverage, "observed": observed, "width": width, "samples": len(errors)})
    return records


def calibrate_intervals(
    predictions: Tensor,
    truth: Tensor,
    space: Space,
    ood_features: np.ndarray,
    validation_count: int,
    groups: np.ndarray | None = None,
) -> tuple[Calibration | None, dict[str, list]]:
    """Return the calibration and its entry for the metrics, or (None, {}) if there are too few samples.

    Args:
        predictions: Normalized predictions for samples that the model was not trained on.
        truth: Their normalized true values.
        space: The space of these samples.
        ood_features: `OutOfDistributionDetector.compute_features` of their inputs.
        validation_count: The number of leading samples that selected the weights. They set no quantile.
        groups: A label for each sample, which dependent samples share.
    """
    # An exact fit's errors round to zero, which would give intervals of zero width.
    errors = (predictions - truth).abs().maximum(FLOAT32_ROUNDOFF * truth.abs())
    if len(errors) - validation_count < MIN_CALIBRATION_SAMPLES or errors.isinf().any() or errors.isnan().all():
        return None, {}
    if space.is_per_sample:
        predictions = predictions.masked_fill(truth.isnan(), torch.nan)
    features = compute_error_features(predictions, space, ood_features)

    labels = torch.arange(len(errors)) if groups is None else torch.tensor(np.unique(groups, return_inverse=True)[1])
    relative_errors = errors / _compute_profile(errors, space, labels)[1] / _compute_growth(errors)
    powers = _fit_powers(relative_errors, features, int(labels.max()) + 1)
    scales = (features @ powers).exp()
    growth = _compute_growth(errors / scales)
    profile, leave_one_out_profile = _compute_profile(errors / scales / growth, space, labels)
    scales *= growth * leave_one_out_profile
    ratios = (errors / scales).flatten(1, -2).numpy()
    error_model = powers.numpy(), profile.numpy(), growth.flatten(0, -2).numpy()

    # The reported coverage is measured on samples that did not set the quantiles.
    if validation_count:
        quantile_samples, test_samples = slice(validation_count, None), slice(validation_count)
    else:
        quantile_samples, test_samples = slice(len(errors) // 2), slice(len(errors) // 2, None)
    calibration = Calibration(*error_model, *_compute_quantiles(ratios[quantile_samples]))
    metrics = {"coverage": _measure_coverage(calibration, errors[test_samples], scales[test_samples])}
    return calibration if validation_count else Calibration(*error_model, *_compute_quantiles(ratios)), metrics
