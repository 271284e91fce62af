"""Draw the figures of theory.md, in a few minutes on two cores: python docs/draw_theory.py"""

import itertools
import math
from copy import deepcopy
from functools import cache
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import nn

from flowop import flows
from flowop.flows import RK4, Composition, Euler, Flow, Leaky, Midpoint, Separation, Split, Strang
from flowop.linear import Bias, Convolution, DenseKernel, Pointwise, Stencil, l1_bound
from flowop.models import BasisModel, Dense, FlowModel
from flowop.models.assembly import Chain
from flowop.problems import antiderivative, generate
from flowop.spaces import Basis, Grid
from flowop.training import Soap

FIGURES = Path(__file__).parent / "figures"


def create_panels(panel_count, **settings):
    figure = Figure(figsize=(4.2 * panel_count, 3.8), layout="constrained")
    return figure, figure.subplots(1, panel_count, **settings)


@torch.no_grad()
def draw_orders():
    """z′ = 1 + σ(z) with slope 1/2 for time 2, whose exact solution is known on both sides of the kink."""
    figure, axes = create_panels(2, sharey=True)
    field = Separation(Pointwise.from_weights(torch.zeros(1, 1).double(), [1]), slope=0.5, alpha=1.0)
    positive_states, negative_states = (torch.linspace(*ends, 401).double()[:, None] for ends in ((0.1, 1), (-1, -0.1)))
    cases = [
        ("Not crossing the kink", positive_states, (positive_states + 1) * math.e**2 - 1),
        ("Crossing the kink", negative_states, math.e**2 * (1 + negative_states / 2) ** 2 - 1),
    ]
    step_counts = [2**power for power in range(3, 10)]
    for axis, (title, start, end) in zip(axes, cases, strict=True):
        for scheme in (Euler(), Split(), Midpoint(), Strang(), RK4()):
            errors = [(Flow([field], [2], scheme, n)(start) - end).square().mean().sqrt() for n in step_counts]
            order = math.log(errors[2] / errors[-1]) / math.log(step_counts[-1] / step_counts[2])
            axis.loglog([2 / n for n in step_counts], errors, "o-", label=f"{type(scheme).__name__}: order {order:.1f}")
        axis.set(title=title, xlabel="step size")
        axis.legend()
    axes[0].set_ylabel("root-mean-square error")
    figure.savefig(FIGURES / "orders.png")


def sample_errors_and_bounds():
    """Return each error and its bound, for one random flow. RK4 with many steps approximates the exact flow."""

    def sample_uniform(low, high):
        return low + (high - low) * torch.rand(()).item()

    def solve_exactly(flow):
        return Flow(flow.fields, flow.durations, RK4(), 32)(z)

    slope, is_separation, z = sample_uniform(-1.5, 1.5), sample_uniform(0, 1) < 0.5, torch.randn(1, 2).double()
    operators = [Pointwise(2, 2).double() for _ in range(2)]
    fields = [
        Separation(w, slope, sample_uniform(-1, 1)) if is_separation else Composition(w, slope) for w in operators
    ]
    flow = Flow(
        fields,
        [sample_uniform(0.05, 0.6) for _ in fields],
        Split() if is_separation else Euler(),
        2 ** int(sample_uniform(0, 7)),
    )
    perturbed_weights, perturbed_slope, perturbation = deepcopy(flow), deepcopy(flow), 10 ** sample_uniform(-4, -1)
    for parameter in perturbed_weights.parameters():
        parameter += perturbation * torch.randn_like(parameter)
    for field in perturbed_slope.fields:
        field.activation = Leaky(slope + perturbation)
    expected, h = solve_exactly(flow), perturbation * max(flow.durations)
    layer, grid, a = DenseKernel(1, 1) + Bias(1, 1), Grid.regular([16]), torch.randn(1, 16, 1) ** 3
    return {
        "parameters": (
            solve_exactly(perturbed_weights) - expected,
            flows.parameter_bound(flow, perturbed_weights, z, exact=True),
        ),
        "slope": (solve_exactly(perturbed_slope) - expected, flows.slope_bound(flow, perturbed_slope, z, exact=True)),
        "discretization": (flow(z) - expected, flows.discretisation_bound(flow, z)),
        "time correction": (
            solve_exactly(flow.with_uniform_step(h).flow) - expected,
            flows.time_correction_bound(flow, h, z),
        ),
        "L¹": (layer(a, grid), l1_bound(layer, a, grid).item()),
    }


@torch.no_grad()
def draw_bounds():
    figure, axis = create_panels(1)
    figure.set_size_inches(6.5, 5)
    trials = [sample_errors_and_bounds() for _ in range(150)]
    for name in trials[0]:
        distances, bounds = torch.tensor([[trial[name][0].abs().max(), trial[name][1]] for trial in trials]).T
        axis.loglog(
            distances, bounds, ".", label=f"{name}: distance/bound ≤ {(distances / bounds).nan_to_num().max():.2f}"
        )
    axis.loglog([1e-7, 10], [1e-7, 10], "k-", linewidth=1, label="bound = distance")
    axis.set(xlabel="true distance", ylabel="bound", xlim=(1e-7, 10), ylim=(1e-7, 10))
    axis.legend()
    figure.savefig(FIGURES / "bounds.png")


class ConstantFunctionFlow(nn.Module):
    """Broadcasts a vector to a constant function, applies a flow, and returns the mean."""

    def __init__(self, flow):
        super().__init__()
        self.flow, self.grid = flow, Grid.regular([4], nodes="centres")

    def forward(self, z):
        return self.flow(z[:, None].expand(-1, 4, -1), self.grid).mean(1)


def build_model(structure, layers, kind, width, depth, rank, x, y):
    """Build a "network" (on the 32 values, through a lift of this rank) or an "operator" (on POD coefficients)."""

    def build_operator():
        if layers == "dense":
            return Pointwise(width, width)
        return Stencil(width, width) if kind == "network" else Convolution(width, width, hidden=4) + Bias(width, width)

    if structure == "composition":
        flow = Flow([Composition(build_operator(), -0.5) for _ in range(depth)], [1] * depth, Euler())
    else:
        flow = Flow([Separation(build_operator(), 0.1, -4.0) for _ in range(depth)], [1] * depth, Split())
    if kind == "network":
        latent = (width,) if layers == "dense" else (2, 2, width)
        return FlowModel(Chain(Dense((32, 1), (rank,)), Dense((rank,), latent)), flow, Dense(latent, (32, 1)))
    grid = Grid.regular([32])
    core = flow if layers == "dense" else ConstantFunctionFlow(flow)
    network = nn.Sequential(nn.Linear(rank, width, bias=False), core, nn.Linear(width, rank, bias=False))
    return BasisModel(Basis.pod(x, grid, rank), network, Basis.pod(y, grid, rank)).float()


def draw_approximation(steps=500):
    """The operator v ↦ ∫₀ˣ(v + v²/2), trained on 1000 samples and evaluated on 200 others."""
    v, _ = generate("antiderivative", 1200, resolution=32)
    x, y = (torch.tensor(values).float()[..., None] for values in (v, antiderivative.solve(v + v**2 / 2)))

    @cache
    def compute_test_error(combination, width, depth, rank):
        torch.manual_seed(0)
        model = build_model(*combination, width, depth, rank, x[:1000], y[:1000])
        optimizer = Soap(model.parameters())
        for step, sample_indices in enumerate(torch.randint(1000, (steps, 128))):
            (model(x[sample_indices]) - y[sample_indices]).square().mean().backward()
            optimizer.step(0.03 * min((step + 1) / 20, 1 - step / steps))
        return ((model(x[1000:]) - y[1000:]).norm() / y[1000:].norm()).item()

    figure, axes = create_panels(3, sharey=True)
    sweeps = {"width": [2, 4, 8, 16], "depth": [1, 2, 4, 8], "rank": [1, 2, 4, 8]}
    combinations = itertools.product(["composition", "separation"], ["dense", "convolutional"], ["network", "operator"])
    for index, combination in enumerate(combinations):
        for axis, (name, values) in zip(axes, sweeps.items(), strict=True):
            errors = [
                compute_test_error(combination, **{"width": 16, "depth": 4, "rank": 8, name: value}) for value in values
            ]
            axis.loglog(values, errors, f"C{index % 4}{'o-' if index < 4 else 's--'}", label=", ".join(combination))
            axis.set_xticks(values, map(str, values))
            axis.set_xticks([], minor=True)
            axis.set_xlabel(name)
    axes[0].set_ylabel("relative test error")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(FIGURES / "approximation.png")


if __name__ == "__main__":
    torch.manual_seed(0)
    draw_orders()
    draw_bounds()
    draw_approximation()
