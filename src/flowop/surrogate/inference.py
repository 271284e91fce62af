"""The one differentiable path from physical inputs to physical outputs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flowop.data.options import Role
from flowop.messages import format_option
from flowop.models.stepping import Stepper
from flowop.spaces import Points, Space
from flowop.surrogate.binding import BoundGeometry, check_distances
from flowop.surrogate.devices import predict_in_chunks
from flowop.surrogate.divergence import (
    MAX_OUTPUT_RATIO,
    RolloutLimits,
    compute_output_limits,
    measure_input_ratios,
    measure_ratios,
)
from flowop.surrogate.normalization import fill_padding
from flowop.surrogate.resampling import build_resampler
from flowop.surrogate.state import ModelState

MAX_FEATURE = 1e15
"""A normalized input beyond this counts as infinite."""

Inputs = Mapping[Role, Tensor]
"""Stacked float64 values by role: (batch, *points, channels), with a leading frame axis for states and forcing."""


@dataclass(frozen=True)
class _ClampedStepper(Stepper):
    """Clamps the normalized state after each step, so that a rollout equals repeated calls of a module."""

    lower_bounds: Tensor = field(kw_only=True)

    def advance(
        self,
        model: Callable[..., Tensor],
        state: Tensor,
        forcing: Tensor,
        context: Tensor,
        step_size: Tensor,
        space: Space,
    ) -> Tensor:
        return super().advance(model, state, forcing, context, step_size, space).maximum(self.lower_bounds)


class InferenceModule(nn.Module):
    """Normalizes, resamples, applies the model or a time step, resamples back, denormalizes and masks.

    Each method takes `sample_indices`, which name the samples in error messages. With None it checks no values,
    so that it has no data-dependent control flow and can be traced.
    """

    dtype_reference: Tensor

    def __init__(self, state: ModelState) -> None:
        super().__init__()
        self.state, self.model = state, state.module
        self.register_buffer("dtype_reference", torch.empty(0, dtype=torch.float32), persistent=False)

    def forward(
        self,
        inputs: Inputs,
        geometry: BoundGeometry,
        sample_indices: np.ndarray | None = None,
        *,
        span: Tensor | None = None,
        in_chunks: bool = False,
        on_features: Callable[[Tensor], None] | None = None,
        **keywords: int,
    ) -> Tensor:
        """Return the stacked float64 outputs or, for trajectories, the frames of the state after one step.

        Args:
            inputs: The values of each role that has channels. Forcing has two frames.
            geometry: Their points, and those of the result.
            sample_indices: See the class.
            span: For trajectories, each sample's step length as a fraction of the longest step.
            in_chunks: Whether to evaluate the model a few samples at a time, without gradients.
            on_features: For pairs, is called with the model's input.
            keywords: For the model, such as `steps`.
        """
        if stepping := self.state.time_stepping:
            assert span is not None
            state, forcing, context = self._encode_trajectory(inputs, geometry, sample_indices)
            frames = stepping.stepper.advance(self.model, state, forcing.flatten(-2), context, span, geometry.source)
            self._check_finite(frames.masked_fill(state.isnan().any(-2, True), 0), sample_indices)
            states = torch.stack([self._decode(frame, geometry, sample_indices) for frame in frames.unbind(-2)])
            self._check_outputs(inputs, states[-1], sample_indices)
            return states

        self.check_inputs(inputs, geometry, sample_indices)
        features = self._encode("input", inputs["input"], geometry, sample_indices)
        if on_features:
            on_features(features)
        model = partial(predict_in_chunks, self.model) if in_chunks else self.model
        normalized = model(features, geometry.source, geometry.target, **keywords)
        self._check_finite(normalized, sample_indices)
        outputs = self._decode(normalized, geometry, sample_indices)
        if self.state.masks_outputs and geometry.output_space == geometry.input_space:
            is_field = torch.from_numpy(geometry.normalizers["output"].is_field).to(outputs.device)
            outputs = outputs.masked_fill(inputs["input"].isnan().any(-1, True) & is_field, torch.nan)
        self._check_outputs(inputs, outputs, sample_indices)
        return outputs

    def roll_out(
        self, inputs: Inputs, geometry: BoundGeometry, sample_indices: np.ndarray, times: Tensor, start_times: Any = 0
    ) -> Iterator[Tensor]:
        """Yield the stacked physical state at each of `times`. Between steps it stays normalized and on `source`.

        Args:
            inputs: The history of the state, the parameters, and the forcing at `times`.
            geometry: Their points.
            sample_indices: See the class.
            times: Of shape (batch, frames), in units of the longest step, starting with 0.
            start_times: The time of each sample's first frame, in the user's units, for error messages.
        """
        stepping, normalizer = self.state.time_stepping, self.state.normalizers["trajectory"]
        assert stepping
        state, forcing, context = self._encode_trajectory(inputs, geometry, sample_indices)
        is_missing = state[..., -1, :].isnan()
        frames = self._create_stepper(geometry, state).roll_out(
            self.model, state, forcing, context, times, geometry.source
        )
        limits = RolloutLimits(stepping, measure_input_ratios(inputs, self.state.normalizers))
        for index, (frame, steps) in enumerate(zip(frames, times.numpy(force=True).T, strict=True)):
            user_times = start_times + steps * stepping.step
            self._check_finite(frame.masked_fill(is_missing, 0), sample_indices, times=user_times)
            if index == 0:
                yield geometry.normalizers["trajectory"].apply_mask(inputs["trajectory"][-1])
                continue
            values = self._decode(frame, geometry, sample_indices)
            if normalizer.value_range.size:
                ratios = measure_ratios(values, normalizer)
                self._check_divergence(values, ratios > limits.advance(ratios, steps), sample_indices, user_times)
            yield values

    def _create_stepper(self, geometry: BoundGeometry, state: Tensor) -> Stepper:
        assert self.state.time_stepping
        stepper, normalizer = self.state.time_stepping.stepper, self.state.normalizers["trajectory"]
        if not normalizer.is_nonnegative.any():
            return stepper
        offset = (geometry.normalizers["trajectory"] if geometry.source == geometry.input_space else normalizer).offset
        is_clamped = normalizer.is_nonnegative & (normalizer.scale > 0)
        lower_bounds = np.where(is_clamped, -offset / np.where(is_clamped, normalizer.scale, 1), -np.inf)
        return _ClampedStepper(**vars(stepper), lower_bounds=torch.from_numpy(lower_bounds).to(state).unsqueeze(-2))

    def check_inputs(self, inputs: Inputs, geometry: BoundGeometry, sample_indices: np.ndarray | None) -> None:
        """Raise `ValueError` for points that do not cover the model's, and for values that the model would ignore."""
        if sample_indices is None:
            return
        problem = "the points do not cover the training domain"
        check_distances(geometry.input_resampler, self._get_option("input_points"), sample_indices, problem)
        is_resampled = geometry.input_space != self.state.architecture.source
        for role, values in inputs.items():
            for frame in values if role in ("trajectory", "forcing") else [values]:
                geometry.normalizers[role].check_values(
                    frame, sample_indices, is_resampled=is_resampled, may_change=role == "trajectory"
                )

    def _encode(self, role: Role, values: Tensor, geometry: BoundGeometry, sample_indices: np.ndarray | None) -> Tensor:
        features = geometry.normalizers[role].compute_features(values, self.dtype_reference.dtype)
        self._check_finite(features, sample_indices, MAX_FEATURE)
        return geometry.input_resampler(features)

    def _encode_frames(
        self, role: Role, values: Tensor, geometry: BoundGeometry, sample_indices: np.ndarray | None
    ) -> Tensor:
        """Return normalized values of shape (batch, *source.shape, frames, channels). Missing values stay NaN."""
        frames = geometry.normalizers[role].normalize(values, self.dtype_reference.dtype).movedim(0, -2)
        if geometry.input_space == geometry.source:
            return frames
        flat = geometry.input_space.mask_padding(frames.flatten(-2))
        if sample_indices is not None and flat.isnan().any():
            raise ValueError("points: fields with missing values cannot be interpolated to the training points")
        return geometry.input_resampler(flat).unflatten(-1, frames.shape[-2:])

    def _encode_trajectory(
        self, inputs: Inputs, geometry: BoundGeometry, sample_indices: np.ndarray | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the state, the forcing and the context, as a `Stepper` takes them."""
        self.check_inputs(inputs, geometry, sample_indices)
        state = self._encode_frames("trajectory", inputs["trajectory"], geometry, sample_indices)
        if "forcing" in inputs:
            forcing = self._encode_frames("forcing", inputs["forcing"], geometry, sample_indices)
        else:
            forcing = state[..., :1, :0]
        if "parameters" in inputs:
            context = self._encode("parameters", inputs["parameters"], geometry, sample_indices)
        else:
            context = geometry.normalizers["parameters"].compute_features(state[..., 0, :0], state.dtype)
        return state, forcing, context

    def _decode(self, normalized: Tensor, geometry: BoundGeometry, sample_indices: np.ndarray | None) -> Tensor:
        normalizer, resampler = geometry.normalizers[self.state.output_role], geometry.output_resampler
        if resampler is None:
            assert isinstance(geometry.target, Points)
            nodes = normalized[..., normalizer.channel_count :].detach().double()
            resampler = build_resampler(Points(nodes, box=geometry.target.box), geometry.output_space)
        if sample_indices is not None:
            problem = "some points lie outside the domain"
            check_distances(resampler, self._get_option("output_points"), sample_indices, problem)
        outputs = normalizer.denormalize(resampler(normalized[..., : normalizer.channel_count]))
        if geometry.undefined_outputs is not None:
            outputs = outputs.masked_fill(torch.from_numpy(geometry.undefined_outputs).to(outputs.device), torch.nan)
        return fill_padding(outputs, geometry.output_space)

    def _get_option(self, name: str) -> str:
        return "points" if self.state.time_stepping else name

    def _check_outputs(self, inputs: Inputs, outputs: Tensor, sample_indices: np.ndarray | None) -> None:
        normalizer = self.state.normalizers[self.state.output_role]
        if sample_indices is None or not normalizer.value_range.size:
            return
        ratios = measure_ratios(outputs, normalizer)
        if ratios.max() > MAX_OUTPUT_RATIO:
            input_ratios = measure_input_ratios(inputs, self.state.normalizers)
            limits = compute_output_limits(normalizer, input_ratios, self.state.architecture.spec.is_affine)
            self._check_divergence(outputs, ratios > limits, sample_indices)

    def _check_divergence(
        self, values: Tensor, has_diverged: np.ndarray, sample_indices: np.ndarray, times: np.ndarray | None = None
    ) -> None:
        """Raise `ValueError` for the first true entry of `has_diverged`, which has the shape (samples, channels)."""
        if not has_diverged.any():
            return
        normalizer, (index, channel) = self.state.normalizers[self.state.output_role], np.argwhere(has_diverged)[0]
        names = [variable.name for variable in normalizer.variables for _ in range(variable.channel_count)]
        (minimum, maximum), array = normalizer.value_range[:, channel], values[index, ..., channel].numpy(force=True)
        value = array.flat[np.nanargmax(np.abs(array - minimum))]
        subject = f"sample {sample_indices[index]} has diverged" + (
            "" if times is None else f" at time {times[index]:g}"
        )
        raise ValueError(
            f"{names[channel]}: the prediction for {subject}: it reaches {value:.3g}, "
            f"and the training values lie in [{minimum:.6g}, {maximum:.6g}]"
        )

    def _check_finite(
        self, values: Tensor, sample_indices: np.ndarray | None, limit: float = np.inf, times: np.ndarray | None = None
    ) -> None:
        if sample_indices is None:
            return
        magnitudes = values.detach().abs()
        if not magnitudes.max().item() < limit:
            index = (magnitudes < limit).flatten(1).all(1).numpy(force=True).argmin()
            names = ", ".join(variable.name for variable in self.state.schema.get_variables(*self.state.input_roles))
            raise ValueError(
                f"{names or format_option('input_points')}: sample {sample_indices[index]} is so far "
                "from the training inputs that the prediction is not finite"
                + ("" if times is None else f" at time {times[index]:g}")
            )
