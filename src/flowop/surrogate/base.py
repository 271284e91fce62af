"""What the fitted models of pairs and of trajectories share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial, wraps
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from flowop.data.dataset import FunctionDataset
from flowop.data.schema import DataSchema
from flowop.files import check_writable
from flowop.heap import raise_mmap_threshold
from flowop.messages import (
    OutOfDistributionWarning,
    check_keywords,
    emit_warning,
    format_names,
    format_option,
    is_warning_ignored,
)
from flowop.models.architecture import Architecture
from flowop.spaces import Grid, Space
from flowop.surrogate.binding import BoundGeometry, bind_geometry
from flowop.surrogate.deployment import PhysicalModule, export_onnx, generate_examples, read_geometry
from flowop.surrogate.devices import get_device
from flowop.surrogate.execution import Binder, OutputBuffer, Prediction, summarize_inputs
from flowop.surrogate.inference import InferenceModule
from flowop.surrogate.intervals import MIN_CALIBRATION_SAMPLES, compute_error_features
from flowop.surrogate.metrics import Errors, format_baseline_warning
from flowop.surrogate.node_conventions import CHECKED_SAMPLE_COUNT, check_node_convention
from flowop.surrogate.ood import MIN_OOD_SAMPLES, InputSummary
from flowop.surrogate.serialization import save_model
from flowop.surrogate.state import ModelState


def suggest_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function so that an unknown keyword raises an error with a suggestion."""
    known_keywords = tuple(signature(function).parameters)

    @wraps(function)
    def call_checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        check_keywords(function.__name__, keywords, known_keywords)
        return function(*arguments, **keywords)

    return call_checked


def select_test_samples(dataset: FunctionDataset) -> FunctionDataset:
    """Return the test samples of a dataset with a split, and otherwise all of it."""
    return dataset.split_test_samples()[1] or dataset


class BaseSurrogate(ABC):
    """A fitted model. The methods named after datasets take one that is conformed to `schema`.

    Args:
        state: The weights, the schema, the normalizers and the calibration.
    """

    validation_predictions: FunctionDataset | None = None
    """The leave-one-out predictions of a closed form that was just fitted. They are not saved."""
    is_main_process = True
    """False in the other processes of a distributed fit, which write no files."""

    def __init__(self, state: ModelState) -> None:
        self.state = state
        self._inference = InferenceModule(state).eval()
        self._bind_cached = lru_cache(maxsize=3)(partial(bind_geometry, state))
        self._checked_sample_counts: Counter[tuple[Space, Space]] = Counter()
        raise_mmap_threshold()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_bind_cached"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        BaseSurrogate.__init__(self, attributes["state"])
        vars(self).update(attributes)

    @property
    def model(self) -> nn.Module:
        """The network or regression, which works on normalized values."""
        return self.state.module

    @property
    def metrics(self) -> dict[str, Any]:
        return self.state.metrics

    @property
    def schema(self) -> DataSchema:
        return self.state.schema

    @property
    def architecture(self) -> Architecture:
        return self.state.architecture

    @property
    def device(self) -> torch.device:
        return get_device(self.model)

    @property
    def has_ood_detector(self) -> bool:
        return self.state.ood_detector is not None

    @suggest_keywords
    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write one file that is enough to predict.

        Args:
            path: The model file.
            overwrite: Whether to replace an existing file.
        """
        if self.is_main_process:
            save_model(self.state, Path(path), overwrite)

    @suggest_keywords
    def module(
        self,
        *,
        resolution: int | Sequence[int] | None = None,
        input_points: Any = None,
        output_points: Any = None,
        dataset: FunctionDataset | None = None,
    ) -> PhysicalModule:
        """Return a differentiable copy of the model, in the user's layout and units, on fixed points.

        By default these are the training points.

        Args:
            resolution: Another size of the input grid: one number, or one for each axis.
            input_points: One cloud, or a grid's axes, for the inputs or the states.
            output_points: The same for the outputs.
            dataset: A dataset whose first sample gives the points, in place of the other arguments.
        """
        template = read_geometry(self.state, resolution, input_points, output_points, dataset)
        module = PhysicalModule(self.state, template, type(self))
        if template.input_geometry.alternative_nodes or template.output_geometry.alternative_nodes:
            self._check_node_convention(generate_examples(self.state, template, CHECKED_SAMPLE_COUNT)[0], False)
        return module

    @suggest_keywords
    def export(
        self,
        path: str | PathLike[str],
        *,
        overwrite: bool = False,
        resolution: int | Sequence[int] | None = None,
        input_points: Any = None,
        output_points: Any = None,
        dataset: FunctionDataset | None = None,
    ) -> float:
        """Write `module()` as an ONNX file, and return the relative difference between onnxruntime and `predict`.

        Args:
            path: The ONNX file.
            overwrite: Whether to replace an existing file.
            resolution: As for `module`.
            input_points: As for `module`.
            output_points: As for `module`.
            dataset: As for `module`.
        """
        if self.is_main_process:
            check_writable(Path(path), overwrite)
        points = {"input_points": input_points, "output_points": output_points}
        module = self.module(resolution=resolution, dataset=dataset, **points)
        return export_onnx(module.cpu(), Path(path) if self.is_main_process else None, overwrite)

    def summarize_inputs(self, dataset: FunctionDataset, frame: int | None = None) -> InputSummary:
        """Return what the OOD detector sees of each sample.

        Args:
            dataset: The inputs.
            frame: The frame of each trajectory to summarize. By default the one that a rollout starts from.
        """
        stepping = self.state.time_stepping
        start_frame = stepping.history - 1 if stepping else 0
        return summarize_inputs(self._inference, dataset, start_frame if frame is None else frame, self._bind)

    def warn_out_of_distribution(self, dataset: FunctionDataset, summary: InputSummary | None = None) -> np.ndarray:
        """Emit one `OutOfDistributionWarning` if any sample is out of distribution, and return a bool for each.

        Args:
            dataset: The inputs.
            summary: The result of `summarize_inputs`, if it is known.
        """
        flags = self._compute_ood_scores(dataset, summary) > 1
        if flags.any():
            names = dataset.sample_names
            samples = [f"{dataset.sample_indices[i]}{f' ({names[i]})' if names else ''}" for i in np.flatnonzero(flags)]
            emit_warning(
                f"{flags.sum()} of {len(flags)} samples are out-of-distribution, so their predictions may be wrong: "
                + format_names(samples),
                OutOfDistributionWarning,
            )
        return flags

    @property
    def _reports_ood(self) -> bool:
        return self.has_ood_detector and not is_warning_ignored(OutOfDistributionWarning)

    @staticmethod
    def _warn_about_baselines(errors: Errors) -> None:
        if message := format_baseline_warning(errors):
            emit_warning(message)

    @abstractmethod
    def _predict_briefly(self, dataset: FunctionDataset, bind: Binder) -> Iterator[Prediction]:
        """Yield predictions that are comparable to those behind the validation error."""

    def _bind(
        self,
        input_space: Space,
        output_space: Space,
        point_count: int | None,
        model_spaces: tuple[Space, Space] | None = None,
    ) -> BoundGeometry:
        # A new cloud is a new object in every call, so caching it would only hold memory.
        training_spaces = self.architecture.source, self.architecture.target
        if all(isinstance(space, Grid) or space in training_spaces for space in (input_space, output_space)):
            return self._bind_cached(input_space, output_space, point_count, model_spaces)
        return bind_geometry(self.state, input_space, output_space, point_count, model_spaces)

    def _check_node_convention(self, dataset: FunctionDataset, is_real_data: bool = True) -> None:
        """Check the first few samples that this model gets on each resized grid."""
        spaces = dataset.input_geometry.space, dataset.output_geometry.space
        if not (dataset.input_geometry.alternative_nodes or dataset.output_geometry.alternative_nodes):
            return
        if self._checked_sample_counts[spaces] < CHECKED_SAMPLE_COUNT:
            samples = dataset.select(slice(CHECKED_SAMPLE_COUNT))
            check_node_convention(self.state, samples, self._predict_briefly)
            if is_real_data and all(isinstance(space, Grid) for space in spaces):
                self._checked_sample_counts[spaces] += len(samples)

    def _compute_ood_scores(self, dataset: FunctionDataset, summary: InputSummary | None = None) -> np.ndarray:
        if (detector := self.state.ood_detector) is None:
            raise ValueError(f"the model has no out-of-distribution detector, which needs {MIN_OOD_SAMPLES} samples")
        scores = detector.compute_scores(summary or self.summarize_inputs(dataset)) / detector.threshold
        return np.where(np.isnan(scores), np.inf, scores)

    def _check_calibration(self, dataset: FunctionDataset, coverage: float, whole: bool) -> None:
        if self.state.calibration is None:
            raise ValueError(
                f"the model has no intervals, which need {MIN_CALIBRATION_SAMPLES} calibration samples: fit on at "
                f"least {MIN_CALIBRATION_SAMPLES} independent samples, and for a network give a larger budget, "
                f"{format_option('folds', 5)}, or a {format_option('reserve')} fraction that holds that many"
            )
        self.state.calibration.check_coverage(coverage, whole)
        architecture = self.architecture
        sides = (architecture.source, dataset.input_geometry), (architecture.target, dataset.output_geometry)
        for space, geometry in sides:
            if not (space == geometry.space or space.is_per_sample or architecture.coordinate_channel_count):
                raise ValueError("intervals hold only at the points at which they were calibrated, the training points")

    def _compute_bounds(
        self,
        dataset: FunctionDataset,
        predictions: Iterable[Prediction],
        growth: np.ndarray,
        coverage: float,
        whole: bool,
    ) -> list[dict[str, np.ndarray]]:
        """Return the lower and upper bounds, given the error growth (samples, frames, channels)."""
        calibration, detector, role = self.state.calibration, self.state.ood_detector, self.state.output_role
        assert calibration
        assert detector
        multipliers = calibration.get_multipliers(coverage, whole) * self.state.normalizers[role].scale
        ood_features = detector.compute_features(self.summarize_inputs(dataset))
        lower, upper = (self._allocate_outputs(dataset, growth.shape[1]) for _ in range(2))
        for indices, geometry, frames in predictions:
            values = torch.stack(list(frames))
            normalized = geometry.normalizers[role].normalize(values).movedim(0, -2)
            features = compute_error_features(normalized, geometry.output_space, ood_features[indices])
            scales = calibration.compute_scales(features, growth[indices]).movedim(-2, 0)
            half_widths = scales * torch.from_numpy(multipliers)
            lower_values, upper_values = geometry.normalizers[role].compute_bounds(values, half_widths)
            lower.write(indices, lower_values)
            upper.write(indices, upper_values)
        return [lower.arrays, upper.arrays]

    def _allocate_outputs(self, dataset: FunctionDataset, frame_count: int) -> OutputBuffer:
        variables = self.schema.get_variables(self.state.output_role)
        return OutputBuffer(variables, len(dataset), frame_count, dataset.output_geometry.space)

    def _collect_outputs(
        self, dataset: FunctionDataset, predictions: Iterable[Prediction], frame_count: int
    ) -> Mapping[str, np.ndarray]:
        buffer = self._allocate_outputs(dataset, frame_count)
        for indices, _, frames in predictions:
            buffer.write(indices, frames)
        return buffer.arrays

    def _to_user_arrays(self, dataset: FunctionDataset) -> Any:
        """Return a dict of the outputs, or the only one if the fit was given a bare array."""
        arrays = dataset.to_arrays(self.state.output_role)
        return arrays if self.schema.has_named_outputs or len(arrays) > 1 else next(iter(arrays.values()))

    def _check_truth(self, truth: torch.Tensor, sample_indices: np.ndarray) -> None:
        """Raise `ValueError` for an infinite value in `truth`, whose first axis is the samples'."""
        is_infinite = np.isinf(truth.numpy()).reshape(len(truth), -1).any(1)
        if is_infinite.any():
            names = ", ".join(variable.name for variable in self.schema.get_variables(self.state.output_role))
            raise ValueError(f"{names}: sample {sample_indices[is_infinite.argmax()]} has an infinite value")
