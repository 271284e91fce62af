"""The inference module with a bound geometry, taking and returning tensors in the user's layout."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from inspect import Parameter, Signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flowop.data.dataset import FunctionDataset
from flowop.data.layout import Layout
from flowop.data.options import Role
from flowop.data.variable import Variable
from flowop.models.stepping import STEP_TOLERANCE
from flowop.surrogate.binding import bind_geometry
from flowop.surrogate.deployment.examples import generate_examples
from flowop.surrogate.deployment.tensors import TensorSpec
from flowop.surrogate.devices import get_device
from flowop.surrogate.inference import InferenceModule
from flowop.surrogate.normalization import concatenate_channels, split_channels
from flowop.surrogate.state import ModelState


def _copy_weights(state: ModelState) -> ModelState:
    """Return a state with its own weights. The metrics and the calibration describe the old ones, and are dropped."""
    # Clouds compare by identity, so the copy must share them.
    spaces = {id(space): space for space in (state.architecture.source, state.architecture.target)}
    return replace(state, module=deepcopy(state.module, spaces), calibration=None, metrics={})


class PhysicalModule(nn.Module):
    """Takes a tensor for each of `input_names`, and returns one tensor, or a dict of several.

    For trajectories it is one time step. It has its own copy of the weights, in `model`.

    Args:
        state: The model.
        template: A conformed dataset of one sample, whose points the module is bound to.
        create_surrogate: Builds the result of `to_surrogate`.

    Attributes:
        checks: Whether to raise `ValueError` for the values that `predict` rejects. `torch.vmap` needs False.
    """

    def __init__(
        self, state: ModelState, template: FunctionDataset, create_surrogate: Callable[[ModelState], Any]
    ) -> None:
        super().__init__()
        state, stepping = _copy_weights(state), state.time_stepping
        self.inference, self.checks = InferenceModule(state).to(get_device(state.module)), False
        self.template, self._create_surrogate = generate_examples(state, template, 1)[0], create_surrogate
        inputs, outputs = self.template.input_geometry, self.template.output_geometry
        self.geometry = bind_geometry(state, inputs.space, outputs.space, outputs.point_count)
        if self.geometry.output_resampler is None:
            raise ValueError("output_points: the mesh moves with the inputs, so a module predicts at its nodes only")

        frame_counts = {"trajectory": stepping.history * (stepping.history > 1), "forcing": 2} if stepping else {}

        def create_specs(role: Role) -> list[TensorSpec]:
            geometry, frame_count = self.template.get_geometry(role), frame_counts.get(role) or None
            return [TensorSpec(variable, geometry, frame_count) for variable in self.template.get_variables(role)]

        self.output_specs = create_specs(state.output_role)
        self._variable_specs = [spec for role in state.input_roles for spec in create_specs(role)]
        self.input_specs = list(self._variable_specs)
        if stepping:
            layout = Layout("s", 1, np.finfo(self.output_specs[0].layout.dtype).dtype.name)
            self.input_specs.append(TensorSpec(Variable("dt", "input", layout), inputs))
        if state.schema.requires_mask:
            layout = Layout("s" + "xyz"[: len(inputs.shape)], 1, "bool")
            self.input_specs.append(TensorSpec(Variable("mask", "input", layout), inputs))

        # With a signature that lists them, torch.export takes one entry of dynamic_shapes for each argument.
        forward: Any = partial(self._forward)
        names = (f"input_{index}" for index in range(len(self.input_specs)))
        forward.__signature__ = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names])
        self.forward = forward
        # A first pass fills the caches that depend on the points alone, which tracing cannot do.
        with torch.no_grad():
            self(*self.example_inputs(1))
        self.checks = True
        # No model differs between the modes, but cuDNN differentiates a recurrent one only in training mode.
        self.train()

    @property
    def model(self) -> nn.Module:
        return self.inference.model

    @property
    def input_names(self) -> list[str]:
        return [spec.name for spec in self.input_specs]

    @property
    def output_names(self) -> list[str]:
        return [spec.name for spec in self.output_specs]

    def example_inputs(self, batch: int = 2) -> tuple[Tensor, ...]:
        """Return arguments of the right shapes and types: smooth random functions with the training statistics.

        Args:
            batch: The number of samples.
        """
        state = self.inference.state
        examples, is_valid = generate_examples(state, self.template, batch)
        tensors = [torch.from_numpy(np.asarray(examples[spec.name].values)) for spec in self._variable_specs]
        if state.time_stepping:
            tensors.append(state.time_stepping.step * torch.linspace(1, 0.3, batch, dtype=torch.float64))
        if state.schema.requires_mask:
            tensors.append(torch.from_numpy(is_valid))
        device, pairs = self.inference.dtype_reference.device, zip(self.input_specs, tensors, strict=True)
        return tuple(spec.from_canonical(values).to(device, spec.dtype).contiguous() for spec, values in pairs)

    def to_surrogate(self) -> Any:
        """Return a surrogate with a copy of the current weights, and without metrics or intervals."""
        state = _copy_weights(self.inference.state)
        state.module.float()
        return self._create_surrogate(state)

    def _arrange_arguments(self, arguments: Sequence[Any]) -> list[Tensor]:
        """Check the shapes, and return canonical tensors of shape (batch · frames, *points, channels)."""
        if len(arguments) != len(self.input_specs):
            raise ValueError(f"expected a tensor for each of {', '.join(self.input_names)}, got {len(arguments)}")
        tensors, first_spec = [], self.input_specs[0]
        for index, (spec, values) in enumerate(zip(self.input_specs, arguments, strict=True)):
            is_time_step = self.inference.state.time_stepping and index == len(self._variable_specs)
            if is_time_step and not getattr(values, "ndim", 0):
                values = torch.as_tensor(values, dtype=torch.float64, device=arguments[0].device)
                values = values.expand(arguments[0].shape[first_spec.batch_axis])
            tensors.append(spec.to_canonical(values))
            count, expected_count = values.shape[spec.batch_axis], arguments[0].shape[first_spec.batch_axis]
            if count != expected_count:
                raise ValueError(f"{spec.name}: got {count} samples, but {first_spec.name} has {expected_count}")
        return tensors

    def _stack_role(self, role: Role, tensors: Sequence[Tensor]) -> Tensor:
        parts = [
            (s, values) for s, values in zip(self._variable_specs, tensors, strict=False) if s.variable.role == role
        ]
        stacked = concatenate_channels([values.double() for _, values in parts], self.geometry.input_space)
        frames = stacked.unflatten(0, (-1, parts[0][0].frame_count or 1)).movedim(1, 0)
        normalizer = self.geometry.normalizers[role]
        if self.inference.state.schema.requires_mask and normalizer.has_fields:
            is_maskable = torch.from_numpy(normalizer.has_missing & normalizer.is_field).to(frames.device)
            frames = frames.masked_fill(~tensors[-1].bool() & is_maskable, torch.nan)
        return frames if role in ("trajectory", "forcing") else frames[0]

    def _compute_span(self, dt: Tensor, step: float, is_checked: bool) -> Tensor:
        """Return `dt` in steps, rounded as a rollout rounds it. Unchecked, a value out of range becomes NaN."""
        span = dt.double()[:, 0] / torch.from_numpy(np.array([step])).to(dt.device)
        is_in_range = (span >= 0) & (span <= 1 + STEP_TOLERANCE)
        if is_checked and not is_in_range.all():
            index = int(is_in_range.byte().argmin())
            raise ValueError(f"dt: sample {index} has {dt[index].item():g}, expected a value from 0 to {step:g}")
        rounding = torch.where((span - span.round()).abs() <= STEP_TOLERANCE, span.round() - span, 0)
        return (span + rounding.detach()).masked_fill(~is_in_range, torch.nan)

    def _forward(self, *arguments: Any) -> Any:
        state, tensors = self.inference.state, self._arrange_arguments(arguments)
        inputs = {
            role: self._stack_role(role, tensors) for role in state.input_roles if state.normalizers[role].variables
        }
        is_checked = self.checks and not torch.compiler.is_compiling()
        sample_indices = np.arange(arguments[0].shape[self.input_specs[0].batch_axis]) if is_checked else None
        if state.time_stepping:
            span = self._compute_span(tensors[len(self._variable_specs)], state.time_stepping.step, is_checked)
            outputs = self.inference(inputs, self.geometry, sample_indices, span=span).movedim(0, 1).flatten(0, 1)
        else:
            outputs = self.inference(inputs, self.geometry, sample_indices)

        parts, results = split_channels(outputs, [spec.variable for spec in self.output_specs]), {}
        for spec in self.output_specs:
            dtype = torch.promote_types(spec.dtype, self.inference.dtype_reference.dtype)
            results[spec.name] = spec.from_canonical(parts[spec.name]).to(dtype)
        return results if len(results) > 1 else results[self.output_names[0]]

    def extra_repr(self) -> str:
        return f"{', '.join(self.input_names)} → {', '.join(self.output_names)}"
