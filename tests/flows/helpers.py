"""Small fields with explicit weights, and a reference integrator."""

import numpy as np
import torch
from scipy.integrate import solve_ivp

from flowop.flows import Composition, Separation
from flowop.linear import Pointwise
from tests.spaces.helpers import to_tensor

ROTATION = [[0.0, 1.0], [-1.0, 0.0]]


def build_pointwise(weight, bias=None):
    return Pointwise.from_weights(np.atleast_2d(weight).astype(float), None if bias is None else np.atleast_1d(bias))


def build_composition(weight, bias=None, slope=0.5):
    return Composition(build_pointwise(weight, bias), slope=slope)


def build_separation(weight, bias=None, alpha=1.0, slope=0.5):
    return Separation(build_pointwise(weight, bias), slope=slope, alpha=alpha)


@torch.no_grad()
def solve_exactly(flow, z, space=None):
    """Return the exact flow of `z`, computed by SciPy's integrator."""
    for field, duration in zip(flow.fields, flow.durations, strict=True):
        velocity = field.bind(space)
        solution = solve_ivp(
            lambda _, state, f=velocity, shape=z.shape: f(to_tensor(state).view(shape)).flatten().numpy(),
            (0, duration),
            z.flatten().numpy(),
            method="DOP853",
            rtol=1e-11,
            atol=1e-12,
        )
        z = to_tensor(solution.y[:, -1].copy()).view(z.shape)
    return z
