"""A fitted map from input functions to output functions."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.io.arguments import read_pairs
from flowop.messages import format_option
from flowop.models.presets.flows import CONTINUOUS_STEPS
from flowop.surrogate.base import BaseSurrogate, select_test_samples, suggest_keywords
from flowop.surrogate.execution import Binder, Prediction, predict_pairs
from flowop.surrogate.metrics import ErrorAccumulator, Errors, compute_error_weights
from flowop.surrogate.normalization import concatenate_channels, split_channels, stack_channels
from flowop.surrogate.ood import InputSummary

MAX_STEP_COUNT = 1024 * CONTINUOUS_STEPS


class Surrogate(BaseSurrogate):
    """What `flowop.fit` returns for pairs."""

    @suggest_keywords
    def predict(
        self, x: Any, *, input_points: Any = None, output_points: Any = None, mask: Any = None, steps: int | None = None
    ) -> Any:
        """Return predictions in the layout and units of the training outputs: one array, or a dict.

        Inputs that `unfamiliar` flags cause an `OutOfDistributionWarning`.

        Args:
            x: The inputs, laid out as in training, or a `FunctionDataset`. Without points, another grid size means
                the same domain at another resolution.
            input_points: The coordinates of the inputs, if they are not the training points.
            output_points: The coordinates to predict at.
            mask: True where the inputs are valid, or "nan".
            steps: The number of steps in each segment, for a model fitted with `continuous=True`.
        """
        dataset = self._read(x, input_points=input_points, output_points=output_points, mask=mask)
        summaries: list[InputSummary] | None = [] if self._reports_ood else None
        arrays = self._collect_outputs(dataset, self._predict(dataset, steps, summaries), 1)
        if summaries is not None:
            self.warn_out_of_distribution(dataset, InputSummary.concatenate(summaries) if summaries else None)
        return self._to_user_arrays(self._assign_outputs(dataset, arrays))

    @suggest_keywords
    def interval(
        self,
        x: Any,
        coverage: float = 0.9,
        *,
        whole: bool = False,
        input_points: Any = None,
        output_points: Any = None,
        mask: Any = None,
        steps: int | None = None,
    ) -> tuple[Any, Any]:
        """Return lower and upper conformal bounds, each laid out like a prediction.

        Args:
            x: As for `predict`.
            coverage: The fraction of values that the bounds should contain.
            whole: Whether `coverage` is the fraction of samples that lie entirely within the bounds.
            input_points: As for `predict`.
            output_points: As for `predict`.
            mask: As for `predict`.
            steps: Must be None, since the calibration holds only at the default step count.
        """
        dataset = self._read(x, input_points=input_points, output_points=output_points, mask=mask)
        lower, upper = self.interval_datasets(dataset, coverage, whole=whole, steps=steps)
        if self._reports_ood:
            self.warn_out_of_distribution(dataset)
        return self._to_user_arrays(lower), self._to_user_arrays(upper)

    @suggest_keywords
    def unfamiliar(self, x: Any, *, input_points: Any = None, mask: Any = None) -> np.ndarray:
        """Return a bool for each sample: whether it is out of distribution, so that no error estimate holds.

        Args:
            x: As for `predict`.
            input_points: As for `predict`.
            mask: As for `predict`.
        """
        return self.ood_score(x, input_points=input_points, mask=mask) > 1

    @suggest_keywords
    def ood_score(self, x: Any, *, input_points: Any = None, mask: Any = None) -> np.ndarray:
        """Return a score for each sample that grows with its distance from the training data. Above 1 is `unfamiliar`.

        Args:
            x: As for `predict`.
            input_points: As for `predict`.
            mask: As for `predict`.
        """
        return self._compute_ood_scores(self._read(x, input_points=input_points, mask=mask, needs_output_points=False))

    @suggest_keywords
    def evaluate(
        self,
        x: Any,
        y: Any = None,
        *,
        input_points: Any = None,
        output_points: Any = None,
        mask: Any = None,
        steps: int | None = None,
    ) -> Errors:
        """Return `relative_l2`, `relative_to_variation`, and each output's `rmse`, `mae`, `max_error` and `r2`.

        A model that is no better than a trivial baseline causes a `FlowopWarning`.

        Args:
            x: As for `predict`.
            y: The true outputs, unless `x` is a `FunctionDataset` that holds them.
            input_points: As for `predict`.
            output_points: The coordinates of `y`.
            mask: True where the inputs and `y` are valid, or "nan".
            steps: As for `predict`.
        """
        dataset = self._read(x, y, input_points=input_points, output_points=output_points, mask=mask)
        errors = self.evaluate_dataset(dataset, steps=steps)
        self._warn_about_baselines(errors)
        return errors

    def predict_dataset(self, dataset: FunctionDataset, *, steps: int | None = None) -> FunctionDataset:
        """Return `dataset` with predictions as its outputs."""
        return self._assign_outputs(dataset, self._collect_outputs(dataset, self._predict(dataset, steps), 1))

    def interval_datasets(
        self, dataset: FunctionDataset, coverage: float = 0.9, *, whole: bool = False, steps: int | None = None
    ) -> tuple[FunctionDataset, FunctionDataset]:
        """Return `dataset` with the lower bounds as its outputs, and with the upper bounds."""
        self._check_calibration(dataset, coverage, whole)
        if steps is not None:
            raise ValueError(f"{format_option('steps', steps)}: intervals hold only at the default step count")
        assert self.state.calibration
        growth = np.repeat(self.state.calibration.growth[None], len(dataset), 0)
        lower, upper = self._compute_bounds(dataset, self._predict(dataset, None), growth, coverage, whole)
        return self._assign_outputs(dataset, lower), self._assign_outputs(dataset, upper)

    def evaluate_dataset(self, dataset: FunctionDataset, *, steps: int | None = None) -> Errors:
        """Return the errors of the predictions against the dataset's outputs."""
        variables, arrays = self.schema.get_variables("output"), dataset.get_values("output")
        accumulator = ErrorAccumulator.from_normalizer(self.state.normalizers["output"])
        for indices, geometry, (prediction,) in self._predict(dataset, steps):
            normalizer, space = geometry.normalizers["output"], geometry.output_space
            if self.architecture.scalar_channels:
                prediction = concatenate_channels(list(split_channels(prediction, variables).values()), space)
            truth = normalizer.apply_mask(stack_channels(arrays, indices, space))
            self._check_truth(truth, dataset.sample_indices[indices])
            weights = compute_error_weights(dataset.output_geometry, indices)
            accumulator.update(prediction, truth, normalizer.mean, weights)
        return accumulator.compute()

    def _read(self, x: Any, y: Any = None, **keywords: Any) -> FunctionDataset:
        return select_test_samples(read_pairs(x, y, schema=self.schema, **keywords))

    def _predict(
        self, dataset: FunctionDataset, steps: int | None, summaries: list[InputSummary] | None = None
    ) -> Iterator[Prediction]:
        is_continuous = self.architecture.continuous
        if not is_continuous and steps not in (None, 1):
            option, requirement = format_option("steps", steps), format_option("continuous", True)
            raise ValueError(f"{option} requires a model fitted with {requirement}")
        if steps is not None and not (isinstance(steps, int | np.integer) and 1 <= steps <= MAX_STEP_COUNT):
            raise ValueError(f"{format_option('steps', steps)}: expected an integer from 1 to {MAX_STEP_COUNT}")
        self._check_node_convention(dataset)
        keywords = {"steps": steps} if is_continuous and steps else {}
        return predict_pairs(self._inference, dataset, self._bind, summaries, **keywords)

    def _predict_briefly(self, dataset: FunctionDataset, bind: Binder) -> Iterator[Prediction]:
        return predict_pairs(self._inference, dataset, bind)

    @staticmethod
    def _assign_outputs(dataset: FunctionDataset, arrays: Mapping[str, np.ndarray]) -> FunctionDataset:
        return dataset.with_values({name: frames[:, 0] for name, frames in arrays.items()})

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(v.name for v in self.schema.get_variables(role)) for role in ("input", "output"))
        return f"<Surrogate {self.architecture.name}: {inputs} → {outputs}>"
