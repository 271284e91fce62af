"""neuraloperator's FNO, trained for a wall-clock budget with the best settings found for it."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from common import get_peer_learning_rate
from neuralop.models import FNO


@dataclass(frozen=True)
class Settings:
    width: int = 24
    modes: int = 16
    batch_size: int = 4
    learning_rate: float = 1e-2
    gradient_loss_weight: float = 0.5
    has_positional_embedding: bool = True


SETTINGS = {
    "darcy": Settings(),
    "darcy-small": Settings(),
    "navier-stokes": Settings(),
    "burgers": Settings(modes=48, learning_rate=5e-3),
    "darcy-3d": Settings(width=16, modes=8, batch_size=1, learning_rate=5e-3),
    "wave": Settings(),
    "allen-cahn": Settings(),
}
LONG_RUN_SETTINGS = SETTINGS | {
    "navier-stokes": Settings(width=32, modes=24),
    "darcy-3d": Settings(width=16, modes=12, batch_size=2),
    "wave": Settings(modes=24),
}
"""For minutes of training: a larger model, where one was nearly the best in the short runs of the search."""


def compute_relative_error(residual, truth):
    return (residual.flatten(1).norm(dim=1) / truth.flatten(1).norm(dim=1)).mean()


def compute_grid_loss(prediction, truth, settings):
    """Return the relative error of values and first differences, for tensors of shape (batch, channels, *grid)."""
    residual, axes = prediction - truth, range(2, truth.ndim)
    gradient_error = sum(compute_relative_error(residual.diff(dim=axis), truth.diff(dim=axis)) for axis in axes)
    return compute_relative_error(residual, truth) + settings.gradient_loss_weight * gradient_error / len(axes)


def build_fno(dim, settings):
    return FNO(
        n_modes=(settings.modes,) * dim,
        in_channels=1,
        out_channels=1,
        hidden_channels=settings.width,
        positional_embedding="grid" if settings.has_positional_embedding else None,
    )


def apply_gradients(model, optimizer, loss):
    """Take one optimizer step on `loss`, with the gradient's norm clipped to 1."""
    optimizer.zero_grad()
    loss.backward()
    # PyTorch's norm is far slower on a complex tensor than on its real view.
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    real_views = [torch.view_as_real(gradient) if gradient.is_complex() else gradient for gradient in gradients]
    torch.nn.utils.clip_grads_with_norm_(model.parameters(), 1.0, torch.nn.utils.get_total_norm(real_views))
    optimizer.step()


def train_model(model, compute_loss, sample_count, start_time, seconds, settings):
    """Minimize `compute_loss(indices)` until `seconds` after `start_time`."""
    optimizer = torch.optim.AdamW(model.parameters(), settings.learning_rate, weight_decay=1e-4)

    def iterate_batches():
        while True:
            yield from torch.randperm(sample_count).split(settings.batch_size)

    for indices in iterate_batches():
        progress = (time.perf_counter() - start_time) / seconds
        if progress >= 1:
            break
        optimizer.param_groups[0]["lr"] = get_peer_learning_rate(settings.learning_rate, progress)
        apply_gradients(model, optimizer, compute_loss(indices))
    model.eval()


def fit_fno(x, y, seconds, settings, seed=0):
    """Train on arrays of shape (samples, *grid), and return the prediction function."""
    torch.manual_seed(seed)
    start_time = time.perf_counter()
    x, y = (torch.as_tensor(array, dtype=torch.float32)[:, None] for array in (x, y))
    x_mean, x_scale, y_mean, y_scale = x.mean(), x.std(), y.mean(), y.std()
    model = build_fno(x.ndim - 2, settings)

    def forward(inputs):
        return model((inputs - x_mean) / x_scale) * y_scale + y_mean

    def compute_loss(indices):
        return compute_grid_loss(forward(x[indices]), y[indices], settings)

    @torch.no_grad()
    def predict(inputs):
        chunks = torch.as_tensor(inputs, dtype=torch.float32)[:, None].split(8)
        return np.concatenate([forward(chunk)[:, 0].numpy() for chunk in chunks])

    train_model(model, compute_loss, len(x), start_time, seconds, settings)
    return predict
