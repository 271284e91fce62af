"""Recover a Darcy coefficient from a few noisy pressures, by gradient descent through a surrogate.

python examples/darcy_inverse.py [picture.png]
"""

import sys

import numpy as np
import torch
from matplotlib.figure import Figure

import flowop
from flowop.problems import darcy, generate

LOW_COEFFICIENT, HIGH_COEFFICIENT = 3.0, 12.0
NOISE_LEVEL = 0.01
REGULARIZATION_WEIGHT = 0.02


def recover_coefficient(
    module: torch.nn.Module, sensors: tuple, observed: torch.Tensor, size: int, steps: int
) -> np.ndarray:
    """Return two-material coefficients that fit the `observed` pressures, with a total-variation penalty."""
    logits = torch.zeros(len(observed), size, size, requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=0.3)
    for _ in range(steps):
        fraction = logits.sigmoid()
        pressure = module(LOW_COEFFICIENT + (HIGH_COEFFICIENT - LOW_COEFFICIENT) * fraction)
        misfit = (pressure[sensors] - observed).square().mean() / observed.square().mean()
        total_variation = fraction.diff(dim=1).abs().mean() + fraction.diff(dim=2).abs().mean()
        # The training data has only pure materials, so mixtures are penalized too.
        mixture_penalty = (fraction * (1 - fraction)).mean()
        optimizer.zero_grad()
        (misfit + REGULARIZATION_WEIGHT * (total_variation + 0.2 * mixture_penalty)).backward()
        optimizer.step()
    return np.where(logits.detach().numpy() > 0, HIGH_COEFFICIENT, LOW_COEFFICIENT)


def plot_coefficients(truth: np.ndarray, recovered: np.ndarray, sensors: tuple, path: str) -> None:
    figure = Figure((2 * len(truth), 4.4), layout="constrained")
    panel_rows = figure.subplots(2, len(truth))
    for panels, fields, title in zip(panel_rows, (truth, recovered), ("True", "Recovered"), strict=True):
        panels[0].set_ylabel(title)
        for panel, field in zip(panels, fields, strict=True):
            panel.imshow(field, vmin=LOW_COEFFICIENT, vmax=HIGH_COEFFICIENT, cmap="cividis")
            panel.plot(sensors[2], sensors[1], "r.", markersize=3)
            panel.set(xticks=[], yticks=[])
    figure.suptitle("The coefficient, and the pressure sensors in red")
    figure.savefig(path)


def main(size: int = 33, samples: int = 400, steps: int = 200, picture: str | None = None, **settings) -> dict:
    x, y = generate("darcy", samples, resolution=size, solve_resolution=size)
    module = flowop.fit(x, y, model="flow", **settings).module().requires_grad_(False)

    truth, pressure = generate("darcy", 6, resolution=size, solve_resolution=size, seed=1)
    sensor_indices = np.linspace(0, size - 1, 9).round().astype(int)[1:-1]
    sensors = (slice(None), *(indices.ravel() for indices in np.meshgrid(sensor_indices, sensor_indices)))
    exact = pressure[sensors]
    observed = exact * (1 + NOISE_LEVEL * np.random.default_rng(0).standard_normal(exact.shape, np.float32))
    recovered = recover_coefficient(module, sensors, torch.from_numpy(observed), size, steps)
    if picture:
        plot_coefficients(truth, recovered, sensors, picture)

    def compute_pressure_error(coefficient: np.ndarray) -> float:
        """Use the numerical solver, which is independent of the surrogate."""
        return np.linalg.norm(darcy.solve(coefficient) - pressure) / np.linalg.norm(pressure)

    return {
        "correct material": (recovered == truth).mean(),
        "pressure error": compute_pressure_error(recovered),
        "pressure error of a uniform coefficient": compute_pressure_error(np.full_like(recovered, 6)),
    }


if __name__ == "__main__":
    for name, value in main(picture=sys.argv[1] if sys.argv[1:] else None, epochs=20, width=16).items():
        print(f"{name}: {value:.1%}")
