"""Fine-tune a surrogate that was fitted on few solutions, with the PDE's residual on unlabelled inputs.

python examples/pde_residual.py [tuned.safetensors]
"""

import sys

import torch
from torch import Tensor

import flowop
from flowop.problems import generate

BATCH_SIZE = 8


def compute_residual(a: Tensor, u: Tensor) -> Tensor:
    """Return −div(a∇u) − 1 at the interior nodes of the unit square, with u taken as zero on the boundary."""
    u = torch.nn.functional.pad(u[:, 1:-1, 1:-1], (1, 1, 1, 1))
    x_flux = (a[:, 1:] + a[:, :-1]) / 2 * u.diff(dim=1)
    y_flux = (a[:, :, 1:] + a[:, :, :-1]) / 2 * u.diff(dim=2)
    return -(x_flux.diff(dim=1)[:, :, 1:-1] + y_flux.diff(dim=2)[:, 1:-1]) * (a.shape[1] - 1) ** 2 - 1


def compute_weak_norm(residual: Tensor) -> Tensor:
    """Return the squared H⁻¹ norm. The L2 norm of a residual is mostly grid-scale noise, and is a poor loss."""
    k = torch.arange(1.0, residual.shape[1] + 1)
    sines = 2 * torch.sin(torch.pi * k[:, None] * k / (len(k) + 1)) / (len(k) + 1)
    return ((sines @ residual @ sines).square() / (k[:, None] ** 2 + k**2)).sum((1, 2)).mean()


def fine_tune_surrogate(
    surrogate: flowop.Surrogate, x: Tensor, y: Tensor, unlabelled: Tensor, residual_weight: float, steps: int
) -> flowop.Surrogate:
    module, generator = surrogate.module(), torch.Generator().manual_seed(0)
    optimizer = torch.optim.Adam(module.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for _ in range(steps):
        indices = torch.randint(len(x), (BATCH_SIZE,), generator=generator)
        a = unlabelled[torch.randint(len(unlabelled), (BATCH_SIZE,), generator=generator)]
        loss = (module(x[indices]) - y[indices]).square().mean() / y.square().mean()
        if residual_weight:
            loss = loss + residual_weight * compute_weak_norm(compute_residual(a, module(a)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return module.to_surrogate()


def main(size: int = 33, steps: int = 500, path: str | None = None, **settings) -> dict:
    def generate_tensors(sample_count: int, seed: int) -> list[Tensor]:
        arrays = generate("darcy", sample_count, resolution=size, solve_resolution=size, seed=seed)
        return [torch.from_numpy(array) for array in arrays]

    x, y = generate_tensors(16, seed=0)
    unlabelled, _ = generate_tensors(400, seed=1)
    test_pairs = generate_tensors(100, seed=2)
    surrogate = flowop.fit(x, y, model="flow", **settings)
    models = {
        "fitted on 16 solutions": surrogate,
        "fine-tuned without the residual": fine_tune_surrogate(surrogate, x, y, unlabelled, 0, steps),
        "fine-tuned with the residual": fine_tune_surrogate(surrogate, x, y, unlabelled, 1, steps),
    }
    if path:
        models["fine-tuned with the residual"].save(path)
    return {name: model.evaluate(*test_pairs)["relative_l2"] for name, model in models.items()}


if __name__ == "__main__":
    for name, error in main(path=sys.argv[1] if sys.argv[1:] else None, epochs=100, width=16).items():
        print(f"{name}: {error:.1%} test error")
