"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of the gradients' covariances."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

CLIP_FACTOR = 1.5
"""A gradient is clipped to this multiple of the typical norm."""
MAX_ROTATED_SIZE = 256
"""A longer axis of a matrix keeps the standard basis, since rotating it would cost more than it gains."""
ROW_AXIS, COLUMN_AXIS = 2, 3


def _rotate(values: Tensor, bases: dict[int, Tensor], *, inverse: bool = False) -> Tensor:
    for axis, basis in bases.items():
        matrix = basis.mT if inverse else basis
        is_columns = axis == COLUMN_AXIS
        values = (values.flatten(1, 2) @ matrix).view_as(values) if is_columns else matrix.mT[:, None] @ values
    return values


class _ShapeGroup:
    """The state of all parameters of one shape, as tensors of shape (parameters, modes, rows, columns)."""

    def __init__(self, parameters: list[Tensor], buffer: Tensor) -> None:
        count = len(parameters)
        row_count, column_count = (1, 1, *parameters[0].shape)[-2:]
        views = buffer.view(len(buffer), count, -1, row_count, column_count)
        self.gradient, self.first_moment, self.second_moment, self.update = views
        sizes = {ROW_AXIS: row_count, COLUMN_AXIS: column_count}
        sizes = {axis: size for axis, size in sizes.items() if 1 < size <= MAX_ROTATED_SIZE}
        self.covariances = {axis: buffer.new_zeros(count, size, size) for axis, size in sizes.items()}
        self.bases = {axis: torch.eye(size).to(buffer).repeat(count, 1, 1) for axis, size in sizes.items()}

    def state_dict(self) -> dict[str, Tensor]:
        state = {"first_moment": self.first_moment, "second_moment": self.second_moment}
        for axis in self.bases:
            prefix = "row" if axis == ROW_AXIS else "column"
            state |= {f"{prefix}_covariance": self.covariances[axis], f"{prefix}_basis": self.bases[axis]}
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for key, values in self.state_dict().items():
            values.copy_(state[key])

    def update_covariances(self, decay: float) -> None:
        for axis, covariance in self.covariances.items():
            vectors = self.gradient.movedim(axis, -1).flatten(1, 2)
            covariance.baddbmm_(vectors.mT, vectors, beta=decay, alpha=1 - decay)

    def update_bases(self) -> None:
        """Track the eigenvectors by one power iteration, and rotate both moments into the new bases."""
        rotations = {}
        for axis, covariance in self.covariances.items():
            scale = covariance.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
            shifted = (covariance / scale).nan_to_num_(0, 0, 0)
            shifted.diagonal(dim1=1, dim2=2).add_(1e-6)
            basis = torch.linalg.qr(shifted @ self.bases[axis]).Q
            rotations[axis] = self.bases[axis].mT @ basis
            self.bases[axis].copy_(basis)
        squared_rotations = {axis: rotation.square() for axis, rotation in rotations.items()}
        self.first_moment.copy_(_rotate(self.first_moment, rotations))
        self.second_moment.copy_(_rotate(self.second_moment, squared_rotations))


class Soap:
    """The last two axes of a parameter are rotated. Its leading axes, such as modes, share the bases.

    Args:
        parameters: The tensors to optimize. Those that do not require a gradient are skipped.
        betas: The decay rates of the first moment, and of the second moment and the covariances.
        refresh_every: The number of steps between updates of the bases.
    """

    def __init__(
        self, parameters: Iterable[Tensor], *, betas: tuple[float, float] = (0.9, 0.95), refresh_every: int = 10
    ) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            if parameter.requires_grad:
                by_shape[parameter.shape].append(parameter)
        self.parameters = [parameter for group in by_shape.values() for parameter in group]
        # With one contiguous buffer, an elementwise operation takes one call for all the parameters.
        buffer = torch.cat([parameter.detach().flatten() for parameter in self.parameters]).repeat(4, 1).zero_()
        self.gradient, self.first_moment, self.second_moment, self.update = buffer
        group_buffers = buffer.split([len(group) * group[0].numel() for group in by_shape.values()], 1)
        self.groups = list(map(_ShapeGroup, by_shape.values(), group_buffers, strict=True))
        flat_updates = self.update.split([parameter.numel() for parameter in self.parameters])
        self.parameter_updates = list(map(Tensor.view_as, flat_updates, self.parameters, strict=True))
        self.betas, self.refresh_every = betas, refresh_every
        self.typical_norm = math.inf
        self.step_count = 0

    def state_dict(self) -> dict[str, Any]:
        """Return the optimizer's state. Its tensors are views, as in PyTorch's optimizers."""
        groups = [group.state_dict() for group in self.groups]
        return {"step_count": self.step_count, "typical_norm": self.typical_norm, "groups": groups}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the optimizer's state.

        Args:
            state: The `state_dict` of an optimizer whose parameters have the same shapes and order.
        """
        self.step_count, self.typical_norm = state["step_count"], state["typical_norm"]
        for group, group_state in zip(self.groups, state["groups"], strict=True):
            group.load_state_dict(group_state)

    @torch.no_grad()
    def step(self, rate: float, weight_decay: float = 0.0) -> None:
        """Update the parameters from their gradients, and clear the gradients.

        Args:
            rate: The learning rate of this step.
            weight_decay: The decoupled weight decay: the parameters shrink by the factor 1 − rate · weight_decay.
        """
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        torch.cat([gradient.flatten() for gradient in gradients], out=self.gradient)
        for parameter in self.parameters:
            parameter.grad = None
        norm = self.gradient.norm().item()
        if not 0 < norm < math.inf:
            return
        # One outlier would otherwise dominate the moments and the covariances for many steps.
        clipped_norm = min(norm, CLIP_FACTOR * self.typical_norm)
        if clipped_norm < norm:
            self.gradient *= clipped_norm / norm
        self.typical_norm = 0.9 * self.typical_norm + 0.1 * clipped_norm if self.step_count else norm
        self.step_count += 1
        # The bases converge in the first steps, and change slowly after that.
        is_warming_up = self.step_count < self.refresh_every
        for group in self.groups:
            if is_warming_up or self.step_count % 2 == 0:
                group.update_covariances(self.betas[1])
            if is_warming_up or self.step_count % self.refresh_every == 0:
                group.update_bases()
        self._update_parameters(rate, weight_decay)

    def _update_parameters(self, rate: float, weight_decay: float) -> None:
        (beta1, beta2), update = self.betas, self.update
        for group in self.groups:
            group.update.copy_(_rotate(group.gradient, group.bases))
        self.first_moment.lerp_(update, 1 - beta1)
        self.second_moment.mul_(beta2).addcmul_(update, update, value=1 - beta2)
        torch.add(self.second_moment, 1e-20, out=update).rsqrt_().mul_(self.first_moment).clamp_(-1, 1)
        for group in self.groups:
            group.update.copy_(_rotate(group.update, group.bases, inverse=True))
        step_size = rate * (1 - beta2**self.step_count) ** 0.5 / (1 - beta1**self.step_count)
        torch._foreach_mul_(self.parameters, 1 - rate * weight_decay)
        torch._foreach_sub_(self.parameters, self.parameter_updates, alpha=step_size)
