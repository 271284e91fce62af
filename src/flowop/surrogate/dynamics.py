"""A fitted flow in physical time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from flowop.data.dataset import FunctionDataset
from flowop.io.arguments import read_trajectories
from flowop.io.times import check_times, convert_times
from flowop.messages import format_option
from flowop.models.stepping import STEP_TOLERANCE
from flowop.surrogate.base import BaseSurrogate, select_test_samples, suggest_keywords
from flowop.surrogate.execution import Binder, Prediction, predict_rollouts
from flowop.surrogate.metrics import Errors, RolloutErrorAccumulator, compute_error_weights
from flowop.surrogate.normalization import stack_frames
from flowop.surrogate.rollouts import RolloutPlan, count_frames, get_frame_times, plan_rollout
from flowop.surrogate.state import ModelState


class Dynamics(BaseSurrogate):
    """What `flowop.fit_trajectories` returns.

    Attributes:
        times: The times of the training frames.
        step: The longest time step.
        history: The number of frames that a step sees.
    """

    def __init__(self, state: ModelState) -> None:
        super().__init__(state)
        assert state.time_stepping
        self._stepping = state.time_stepping
        self.times, self.step, self.history = self._stepping.times, self._stepping.step, self._stepping.history

    @suggest_keywords
    def rollout(
        self,
        u0: Any,
        times: Any = None,
        *,
        parameters: Any = None,
        forcing: Any = None,
        points: Any = None,
        mask: Any = None,
    ) -> Any:
        """Return the states at `times`, in the layout of the training trajectories.

        Inputs that `unfamiliar` flags cause an `OutOfDistributionWarning`.

        Args:
            u0: The states at `times[0]`, without a time axis. For a model with a history, that many frames, a
                training step apart, with the last at `times[0]`. For a `FunctionDataset`, the rollout starts
                from its first frames, and the result is a `FunctionDataset` with its `times`.
            times: Of shape (frames,) or (samples, frames). By default the dataset's, or else the training times.
            parameters: The values that are constant in time.
            forcing: The forcing at `times`. It is linear between them.
            points: The coordinates of the states, if they are not the training points.
            mask: True where the states are valid, or "nan".
        """
        dataset, times = self._read_start(u0, times, parameters=parameters, forcing=forcing, points=points, mask=mask)
        result = self.predict_dataset(dataset, times)
        return result if isinstance(u0, FunctionDataset) else self._to_user_arrays(result)

    @suggest_keywords
    def predict(self, dataset: FunctionDataset, times: Any = None) -> Any:
        """Return `rollout(dataset, times)` as arrays, in the layout of the training trajectories.

        Args:
            dataset: Initial states or whole trajectories, from `flowop.load_dataset`.
            times: As for `rollout`.
        """
        return self._to_user_arrays(self.predict_dataset(*self._read_start(dataset, times)))

    @suggest_keywords
    def interval(
        self,
        u0: Any,
        times: Any = None,
        coverage: float = 0.9,
        *,
        whole: bool = False,
        parameters: Any = None,
        forcing: Any = None,
        points: Any = None,
        mask: Any = None,
    ) -> tuple[Any, Any]:
        """Return lower and upper conformal bounds, each in the form that `rollout` returns.

        Args:
            u0: As for `rollout`.
            times: As for `rollout`, spanning no more than the training trajectories.
            coverage: The fraction of values that the bounds should contain.
            whole: Whether `coverage` is the fraction of rollouts that lie entirely within the bounds.
            parameters: As for `rollout`.
            forcing: As for `rollout`.
            points: As for `rollout`.
            mask: As for `rollout`.
        """
        dataset, times = self._read_start(u0, times, parameters=parameters, forcing=forcing, points=points, mask=mask)
        lower, upper = self.interval_datasets(dataset, coverage, whole=whole, times=times)
        if isinstance(u0, FunctionDataset):
            return lower, upper
        return self._to_user_arrays(lower), self._to_user_arrays(upper)

    @suggest_keywords
    def unfamiliar(
        self, u0: Any, *, parameters: Any = None, forcing: Any = None, points: Any = None, mask: Any = None
    ) -> np.ndarray:
        """Return a bool for each sample: whether its state, parameters or forcing are out of distribution.

        Args:
            u0: As for `rollout`.
            parameters: As for `rollout`.
            forcing: As for `rollout`.
            points: As for `rollout`.
            mask: As for `rollout`.
        """
        return self.ood_score(u0, parameters=parameters, forcing=forcing, points=points, mask=mask) > 1

    @suggest_keywords
    def ood_score(
        self, u0: Any, *, parameters: Any = None, forcing: Any = None, points: Any = None, mask: Any = None
    ) -> np.ndarray:
        """Return a score for each sample that grows with its distance from the training data. Above 1 is `unfamiliar`.

        Args:
            u0: As for `rollout`.
            parameters: As for `rollout`.
            forcing: As for `rollout`.
            points: As for `rollout`.
            mask: As for `rollout`.
        """
        dataset = self._read(u0, history=self.history, parameters=parameters, forcing=forcing, points=points, mask=mask)
        return self._compute_ood_scores(dataset)

    @suggest_keywords
    def evaluate(
        self,
        u: Any,
        *,
        times: Any = None,
        parameters: Any = None,
        forcing: Any = None,
        points: Any = None,
        mask: Any = None,
    ) -> Errors:
        """Return the errors of rollouts from the first frames of `u`, and as `by_time` that of each later frame.

        A model that is no better than the training mean or persistence causes a `FlowopWarning`.

        Args:
            u: Whole trajectories, laid out as in training, or a `FunctionDataset`.
            times: The time of each frame. By default the training times or, if there are more or fewer frames,
                a training step apart.
            parameters: As for `rollout`.
            forcing: The forcing at each frame.
            points: As for `rollout`.
            mask: As for `rollout`.
        """
        dataset = self._read(u, parameters=parameters, forcing=forcing, points=points, mask=mask)
        if times is not None:
            times = convert_times(times, self.schema.source.time_units)
            dataset = replace(dataset, times=check_times(times, len(dataset), count_frames(dataset)))
        errors = self.evaluate_dataset(dataset)
        self._warn_about_baselines(errors)
        return errors

    def get_frame_times(self, dataset: FunctionDataset) -> np.ndarray:
        """Return the times (samples, frames) of whole trajectories: their own, or else spaced as in training."""
        return get_frame_times(self._stepping, dataset)

    def predict_dataset(self, dataset: FunctionDataset, times: Any = None) -> FunctionDataset:
        """Return the rollout from the first frames of `dataset`, with its times and without the forcing."""
        plan = self._plan_rollout(dataset, times)
        arrays = self._collect_outputs(dataset, self._predict(dataset, plan), plan.times.shape[1])
        return self._assign_states(dataset, plan, arrays)

    def interval_datasets(
        self, dataset: FunctionDataset, coverage: float = 0.9, *, whole: bool = False, times: Any = None
    ) -> tuple[FunctionDataset, FunctionDataset]:
        """Return the lower and upper bounds on `predict_dataset(dataset, times)`."""
        self._check_calibration(dataset, coverage, whole)
        plan = self._plan_rollout(dataset, times)
        elapsed = plan.times - plan.times[:, :1]
        calibrated = self.times[self.history :] - self.times[self.history - 1]
        if elapsed.max() > calibrated[-1] + STEP_TOLERANCE * self.step:
            raise ValueError(
                f"{format_option('times')}: intervals are calibrated for {calibrated[-1]:g} after the start, "
                f"got {elapsed.max():g}: fit on longer trajectories"
            )
        assert self.state.calibration
        growth = np.stack([np.interp(elapsed, calibrated, channel) for channel in self.state.calibration.growth.T], -1)
        growth[:, 0] = 0
        lower, upper = self._compute_bounds(dataset, self._predict(dataset, plan), growth, coverage, whole)
        return self._assign_states(dataset, plan, lower), self._assign_states(dataset, plan, upper)

    def evaluate_dataset(self, dataset: FunctionDataset) -> Errors:
        """Return the errors of rollouts from the first frames of whole trajectories."""
        times, arrays = self.get_frame_times(dataset), dataset.get_values("trajectory")
        dataset = replace(dataset, times=times)
        mean_times = times[:, self.history :].mean(0)
        accumulator = RolloutErrorAccumulator.from_normalizer(self.state.normalizers["trajectory"], mean_times)
        for indices, geometry, frames in self._predict(dataset, plan_rollout(self._stepping, dataset)):
            normalizer = geometry.normalizers["trajectory"]
            truth = stack_frames(arrays, indices, geometry.output_space, times.shape[1])
            start, truth = truth[self.history - 1], normalizer.apply_mask(truth[self.history :])
            self._check_truth(truth.movedim(0, 1), dataset.sample_indices[indices])
            weights = compute_error_weights(dataset.output_geometry, indices)
            accumulator.update(torch.stack(list(frames)[1:]), truth, normalizer.mean, weights, start)
        return accumulator.compute()

    def _read(self, u: Any, **keywords: Any) -> FunctionDataset:
        return select_test_samples(read_trajectories(u, schema=self.schema, **keywords))

    def _read_start(self, u0: Any, times: Any, **keywords: Any) -> tuple[FunctionDataset, Any]:
        """Read the inputs of a rollout. The warning comes first, since it may explain a divergence."""
        dataset = self._read(u0, history=self.history, **keywords)
        if not isinstance(u0, FunctionDataset):
            times = convert_times(times, self.schema.source.time_units)
            forcing_count = next((values.shape[1] for values in dataset.get_values("forcing")), None)
            times = check_times(self.times[self.history - 1 :] if times is None else times, len(dataset), forcing_count)
        if self._reports_ood:
            self.warn_out_of_distribution(dataset)
        return dataset, times

    def _plan_rollout(self, dataset: FunctionDataset, times: Any) -> RolloutPlan:
        return plan_rollout(self._stepping, dataset, convert_times(times, self.schema.source.time_units))

    def _predict(self, dataset: FunctionDataset, plan: RolloutPlan) -> Iterator[Prediction]:
        self._check_node_convention(dataset)
        return predict_rollouts(self._inference, dataset, self._bind, plan)

    def _predict_briefly(self, dataset: FunctionDataset, bind: Binder) -> Iterator[Prediction]:
        """Roll out for as many steps as the training trajectories had, or as the forcing has frames."""
        step_count = len(self.times) - self.history
        for values in dataset.get_values("forcing"):
            step_count = min(step_count, values.shape[1] - 1)
        steps = np.tile(np.arange(step_count + 1.0), (len(dataset), 1))
        return predict_rollouts(self._inference, dataset, bind, RolloutPlan(self.step * steps, steps, steps))

    def _assign_states(
        self, dataset: FunctionDataset, plan: RolloutPlan, arrays: Mapping[str, np.ndarray]
    ) -> FunctionDataset:
        """Return the dataset of the frames at `plan.output_times`, which may include the history."""
        variables, earlier_count = [], plan.output_times.shape[1] - plan.times.shape[1]
        for variable, initial in zip(
            dataset.get_variables("trajectory"), dataset.get_values("trajectory"), strict=True
        ):
            values = arrays[variable.name][:, max(0, -earlier_count) :]
            if earlier_count > 0:
                earlier = initial[:][:, self.history - 1 - earlier_count : self.history - 1]
                values = np.concatenate([earlier, values], 1, dtype=values.dtype)
            variables.append(replace(variable, values=values, mask=None))
        return replace(dataset, variables=(*variables, *dataset.get_variables("parameters")), times=plan.output_times)

    def __repr__(self) -> str:
        names = ", ".join(variable.name for variable in self.schema.get_variables("trajectory"))
        return f"<Dynamics {self.architecture.name}: {names} in steps of {self.step:g}>"
