"""neuraloperator's FNO as a map from one frame to the next, with the best settings found for it."""

import time
from dataclasses import dataclass

import torch
from peer import Settings, build_fno, compute_grid_loss, train_model


@dataclass(frozen=True)
class RolloutSettings(Settings):
    is_residual: bool = True
    """Whether the model predicts the change from one frame to the next."""
    unroll_steps: int = 1
    """The steps in a training window."""
    uses_pushforward: bool = False
    """Whether the gradient is detached between those steps."""


SETTINGS = {
    "burgers": RolloutSettings(modes=96, batch_size=16, has_positional_embedding=False),
    "navier-stokes": RolloutSettings(modes=24, is_residual=False),
    "burgers-small": RolloutSettings(batch_size=64, learning_rate=1.5e-2),
}


def fit_autoregressive_fno(u, seconds, settings, seed=0):
    """Train on (samples, frames, *grid), and return a function from first frames to whole trajectories."""
    torch.manual_seed(seed)
    start_time = time.perf_counter()
    u = torch.as_tensor(u, dtype=torch.float32)
    sample_count, frame_count = u.shape[:2]
    mean, scale, increment_scale = u.mean(), u.std(), u.diff(dim=1).std()
    model = build_fno(u.ndim - 2, settings)

    def advance(state):
        output = model((state - mean) / scale)
        return state + increment_scale * output if settings.is_residual else mean + scale * output

    def unroll(first_frames, step_count):
        states = [first_frames[:, None]]
        for _ in range(step_count):
            states.append(advance(states[-1].detach() if settings.uses_pushforward else states[-1]))
        return torch.cat(states, dim=1)

    def compute_loss(window_indices):
        sample_indices = window_indices[:, None] % sample_count
        frame_indices = window_indices[:, None] // sample_count + torch.arange(settings.unroll_steps + 1)
        truth = u[sample_indices, frame_indices]
        return compute_grid_loss(unroll(truth[:, 0], settings.unroll_steps)[:, 1:], truth[:, 1:], settings)

    @torch.no_grad()
    def roll_out(first_frames):
        chunks = torch.as_tensor(first_frames, dtype=torch.float32).split(8)
        return torch.cat([unroll(chunk, frame_count - 1) for chunk in chunks]).numpy()

    window_count = sample_count * (frame_count - settings.unroll_steps)
    train_model(model, compute_loss, window_count, start_time, seconds, settings)
    return roll_out
