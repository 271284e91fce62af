"""Accumulate errors over chunks of samples."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from flowop.data.variable import Variable
from flowop.surrogate.metrics import baselines, roundoff
from flowop.surrogate.metrics.absolute import AbsoluteErrorAccumulator, Errors, get_component_names, has_mixed_units
from flowop.surrogate.metrics.roundoff import compute_norms
from flowop.surrogate.normalization import Normalizer

MAX_COMPARED_COMPONENTS = 32
MAX_PREDICTION = float(np.finfo(np.float32).max)


class Norms(NamedTuple):
    """Unweighted norms over the valid values of each sample."""

    error: np.ndarray
    truth: np.ndarray
    variation: np.ndarray
    """Of the truth minus the training mean."""
    change: np.ndarray
    """Of the truth minus the frame that a rollout starts from, and zero for pairs."""
    start: np.ndarray
    """Of that frame."""
    ones: np.ndarray
    """The square root of the number of values."""

    def get_rms(self, norms: np.ndarray) -> np.ndarray:
        return norms / np.where(self.ones, self.ones, 1)


class Quantity(NamedTuple):
    """An output, or one of its components that is a quantity of its own, such as a table's column."""

    name: str
    variable: Variable
    channels: slice
    """Among the channels of all outputs."""


def _list_quantities(variables: Sequence[Variable]) -> list[Quantity]:
    """Return the outputs in order, and then the components."""
    outputs, components, start = [], [], 0
    for variable in variables:
        outputs.append(Quantity(variable.name, variable, slice(start, start + variable.channel_count)))
        names, size = get_component_names(variable), variable.channel_count // variable.layout.channels
        if (variable.is_from_columns or has_mixed_units(variable)) and len(names) <= MAX_COMPARED_COMPONENTS:
            for index, name in enumerate(names):
                channels = slice(start + index * size, start + (index + 1) * size)
                components.append(Quantity(f"{variable.name}[{name}]", variable, channels))
        start += variable.channel_count
    return outputs + components


def _compute_magnitudes(normalizer: Normalizer) -> np.ndarray:
    """Return about the root mean square of each channel in training."""
    means = np.nan_to_num(normalizer.mean.reshape(-1, normalizer.channel_count).T.astype(float))
    deviations = np.where(normalizer.log_transformed, 0, normalizer.scale)
    return np.hypot(compute_norms(means) / means.shape[1] ** 0.5, deviations)


def _compute_mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


class ErrorAccumulator:
    """Accumulates the errors of stacked physical predictions, in chunks of samples. Missing values do not count.

    `relative_l2` is the mean of ‖prediction − truth‖/‖truth‖ over the outputs, and the samples whose truth is
    not zero up to round-off. `relative_to_variation` is the norm of all errors over that of all deviations from the
    training mean, so predicting that mean scores 1. Only `rmse`, `mae` and `r2` are weighted. An undefined error is
    None. `no_better_than` is present if a trivial baseline predicts some output as well as the model.

    Args:
        variables: The outputs, in the order of their channels.
        magnitudes: The root mean square of each channel in training, against which a truth can be round-off.
    """

    def __init__(self, variables: Sequence[Variable], *, magnitudes: np.ndarray | None = None) -> None:
        self.variables, self._quantities = variables, _list_quantities(variables)
        self._outputs = self._quantities[: len(variables)]
        self._magnitudes = np.zeros(self._outputs[-1].channels.stop) if magnitudes is None else magnitudes
        self._absolute = [
            AbsoluteErrorAccumulator(output.variable, self._magnitudes[output.channels]) for output in self._outputs
        ]
        self._median = baselines.MedianBaseline()
        self._norms: list[np.ndarray] = []
        """For each chunk, of shape (quantities, norms, frames, samples)."""

    @classmethod
    def from_normalizer(cls, normalizer: Normalizer, *arguments: Any) -> Self:
        """Return an accumulator for the normalizer's variables. `arguments` are the constructor's other ones."""
        return cls(normalizer.variables, *arguments, magnitudes=_compute_magnitudes(normalizer))

    def update(self, prediction: Tensor, truth: Tensor, mean: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Add samples.

        Args:
            prediction: Of shape (samples, *points, channels).
            truth: Of the same shape.
            mean: The training mean on their points.
            weights: The result of `compute_error_weights`.
        """
        return self._add_frames(prediction[None], truth[None], mean, weights, None)

    def _add_frames(
        self, prediction: Tensor, truth: Tensor, mean: np.ndarray, weights: np.ndarray | None, start: Tensor | None
    ) -> Self:
        shape = (truth.shape[1], -1, truth.shape[-1])
        predicted, expected = (x.numpy(force=True).reshape(len(x), *shape) for x in (prediction, truth))
        # A validation prediction can overflow, and must then give a large error that JSON can hold.
        if np.isinf(predicted).any():
            predicted = predicted.clip(-MAX_PREDICTION, MAX_PREDICTION)
        references = [np.broadcast_to(mean, truth.shape[1:]), *([] if start is None else [start.numpy(force=True)])]
        references = [values.reshape(shape) for values in references]
        self._median.update(predicted, expected)
        norms = [self._add_frame([*frame, *references], weights) for frame in zip(predicted, expected, strict=True)]
        self._norms.append(np.stack(norms, 2))
        return self

    def _add_frame(self, arrays: list[np.ndarray], weights: np.ndarray | None) -> np.ndarray:
        """Return the norms, given the prediction, truth, mean and optional start as (samples, points, channels)."""
        norms = np.zeros((len(Norms._fields), len(arrays[0]), arrays[0].shape[-1]))
        for (_, variable, channels), absolute in zip(self._outputs, self._absolute, strict=True):
            prediction, truth, mean, *start = (np.moveaxis(array[..., channels], -1, 0) for array in arrays)
            truth = np.ascontiguousarray(truth, float)
            error, variation, *change = (np.subtract(array, truth, order="C") for array in (prediction, mean, *start))
            terms, is_valid = [error, truth, variation, *change, *start], ~np.isnan(error)
            counts = np.full(error.shape[:2], error.shape[2])
            point_weights = None if weights is None else np.broadcast_to(weights, error.shape)
            if not is_valid.all():
                terms, counts = [np.where(is_valid, term, 0) for term in terms], is_valid.sum(-1)
                point_weights = is_valid * (1.0 if weights is None else weights)
            # A vector counts once, at however many points it is repeated.
            repeats = 1 if variable.is_field else counts.clip(1)
            if not variable.is_field:
                point_weights = is_valid / counts.clip(1)[..., None]
            for row, term in zip(norms, terms, strict=False):
                row[:, channels] = (compute_norms(term) / np.sqrt(repeats)).T
            norms[-1, :, channels] = np.sqrt(counts / repeats).T
            flat_error, flat_truth = (term.reshape(len(term), -1) for term in terms[:2])
            absolute.update(
                flat_error, flat_truth, None if point_weights is None else point_weights.reshape(len(error), -1)
            )
        return np.stack([compute_norms(norms[..., quantity.channels]) for quantity in self._quantities])

    def _get_magnitude(self, quantity: Quantity) -> float:
        magnitudes = self._magnitudes[quantity.channels]
        return float(compute_norms(magnitudes)) / len(magnitudes) ** 0.5

    def _is_noise(self, quantity: Quantity, norms: Norms) -> bool:
        totals = Norms(*compute_norms(np.reshape(norms, (len(norms), -1))))
        size, error = (float(totals.get_rms(total)) for total in (totals.truth, totals.error))
        return roundoff.is_noise(size, error, self._get_magnitude(quantity), self._magnitudes.max())

    def _find_nonzero_truths(self, quantity: Quantity, norms: Norms) -> np.ndarray:
        sizes, errors = norms.get_rms(norms.truth), norms.get_rms(norms.error)
        is_zero = roundoff.find_zero_truths(sizes, errors, self._get_magnitude(quantity))
        return ~(is_zero | self._is_noise(quantity, norms))

    def _compute_variation_error(self, quantity: Quantity, norms: Norms, is_nonzero: np.ndarray) -> float | None:
        totals = Norms(*compute_norms(np.array(norms)))
        is_constant = totals.variation <= roundoff.get_precision(quantity.variable) * totals.truth
        is_negligible = roundoff.is_negligible(float(totals.get_rms(totals.variation)), self._get_magnitude(quantity))
        if is_constant or self._is_noise(quantity, norms) or (is_negligible and not is_nonzero.any()):
            return None
        return float(totals.error / totals.variation)

    def _find_failed_baseline(self, quantity: Quantity, norms: Norms, is_nonzero: np.ndarray) -> str:
        precision = roundoff.get_precision(quantity.variable)
        ratios = {baselines.MEDIAN: self._median.compute_ratio(quantity.channels, is_nonzero, precision)}
        for name, baseline_errors in ((baselines.MEAN, norms.variation), (baselines.PERSISTENCE, norms.change)):
            # No model can outperform a baseline that is exact.
            is_compared = is_nonzero & (baseline_errors > precision * norms.truth)
            ratios[name] = baselines.compute_error_ratio(norms.error[is_compared], baseline_errors[is_compared])
        return baselines.select_failed_baseline(ratios)

    def compute(self) -> Errors:
        all_norms = compute_norms(np.moveaxis(np.concatenate(self._norms, -1), 2, -1))
        relative_errors: list[float] = []
        by_output, failures = {}, {}
        for index, quantity in enumerate(self._quantities):
            norms = Norms(*all_norms[index])
            is_nonzero = self._find_nonzero_truths(quantity, norms)
            if baseline := self._find_failed_baseline(quantity, norms, is_nonzero):
                failures[quantity.name] = baseline
            if index < len(self._outputs):
                relative = norms.error[is_nonzero] / norms.truth[is_nonzero]
                relative_errors.extend(relative)
                by_output[quantity.name] = {
                    "relative_l2": _compute_mean(relative),
                    "relative_to_variation": self._compute_variation_error(quantity, norms, is_nonzero),
                    **self._absolute[index].compute(self._is_noise(quantity, norms)),
                }
        errors: Errors = {"no_better_than": failures} if failures else {}
        if len(by_output) == 1:
            return errors | by_output[self.variables[0].name]
        variation_errors = [entry["relative_to_variation"] for entry in by_output.values()]
        return errors | {
            "relative_l2": _compute_mean(relative_errors),
            "relative_to_variation": _compute_mean([error for error in variation_errors if error is not None]),
            "by_output": by_output,
        }


class RolloutErrorAccumulator(ErrorAccumulator):
    """Accumulates the errors of whole rollouts, and the relative L2 error of each frame.

    Args:
        variables: The states, in the order of their channels.
        times: The time of each predicted frame.
        magnitudes: As for `ErrorAccumulator`.
    """

    def __init__(
        self, variables: Sequence[Variable], times: np.ndarray, *, magnitudes: np.ndarray | None = None
    ) -> None:
        super().__init__(variables, magnitudes=magnitudes)
        self.times = times

    def update(
        self,
        prediction: Tensor,
        truth: Tensor,
        mean: np.ndarray,
        weights: np.ndarray | None = None,
        start: Tensor | None = None,
    ) -> Self:
        """Add rollouts.

        Args:
            prediction: Of shape (frames, samples, *points, channels).
            truth: Of the same shape.
            mean: The training mean on their points.
            weights: The result of `compute_error_weights`.
            start: The last frame that the rollouts were given, which persistence repeats.
        """
        # Where the start is missing, persistence predicts the mean.
        start = None if start is None else start.where(~start.isnan(), start.new_tensor(mean))
        return self._add_frames(prediction, truth, mean, weights, start)

    def compute(self) -> Errors:
        by_frame: list[list[float]] = [[] for _ in self.times]
        for output, values in zip(self._outputs, np.concatenate(self._norms, -1), strict=False):
            norms = Norms(*values)
            has_decayed = roundoff.find_decayed_frames(*map(norms.get_rms, (norms.truth, norms.error, norms.start)))
            for frame, is_counted in enumerate(self._find_nonzero_truths(output, norms) & ~has_decayed):
                by_frame[frame].extend(norms.error[frame, is_counted] / norms.truth[frame, is_counted])
        return super().compute() | {"times": self.times.tolist(), "by_time": list(map(_compute_mean, by_frame))}
