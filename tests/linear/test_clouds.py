"""Operators on non-uniform grids and point clouds."""

import math

import numpy as np
import pytest
import torch

from flowop.flows import Euler, Flow, Gated
from flowop.linear import (
    Convolution,
    FactorisedSpectral,
    Potentials,
    Spectral,
)
from flowop.spaces import Axis, Grid, Points, fourier
from tests.spaces.helpers import assert_close

BOX = Grid.regular([2, 2])


def convert_to_cloud(grid):
    return Points(grid.coordinates().view(-1, grid.dim), box=grid)


@pytest.mark.parametrize("operator_type", [Spectral, FactorisedSpectral])
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_grid_and_cloud_of_its_nodes_give_equal_outputs(operator_type, dim):
    nonuniform_axis = Axis(12, 2.0, positions=tuple(2 * np.linspace(0, 1, 12) ** 1.3))
    grid = Grid((nonuniform_axis, Axis(8, periodic=True, nodes="periodic"), Axis(7, 0.5))[:dim])
    operator, z, cloud = operator_type(2, 3, (4, 6, 2)[:dim]), torch.randn(2, *grid.shape, 2), convert_to_cloud(grid)
    expected = operator(z, grid)
    assert_close(operator(z.flatten(1, -2), cloud), expected)
    assert_close(operator.between(grid, cloud)(z), expected)
    assert_close(operator.between(cloud, grid)(z.flatten(1, -2)), expected)


def test_random_points_approximate_the_output_on_a_grid():
    grid = Grid.regular([16, 16], periodic=True)
    cloud, operator = Points(torch.rand(4000, 2) ** 1.5, box=grid), Spectral(1, 1, (4, 4))
    z = {space: torch.sin(2 * math.pi * space.coordinates().sum(-1, keepdim=True))[None] for space in (grid, cloud)}
    assert_close(operator.between(cloud, grid)(z[cloud]), operator(z[grid], grid), 2e-2)
    with pytest.raises(ValueError, match="the same box"):
        operator.between(cloud, BOX)


def test_cloud_basis_is_cached_across_layers_but_not_across_inference_mode(monkeypatch):
    calls, build_basis = [], fourier._build_cloud_basis
    monkeypatch.setattr(fourier, "_build_cloud_basis", lambda *arguments: calls.append(1) or build_basis(*arguments))
    flow = Flow([Gated(FactorisedSpectral(2, 2, (2, 2))) for _ in range(3)], scheme=Euler())
    cloud, z = Points(torch.rand(2, 9, 2)), torch.randn(2, 9, 2, requires_grad=True)
    with torch.inference_mode():
        flow(z, cloud)
    assert len(calls) == 1
    assert torch.autograd.gradcheck(lambda z: flow(z, cloud), z, fast_mode=True)


def test_fft_operators_fall_back_or_raise_on_nonuniform_grids():
    grid = Grid((Axis(5, positions=(0, 0.1, 0.3, 0.6, 1)),))
    assert_close(Convolution(1, 1, function=lambda s: s)(torch.ones(1, 5, 1), grid), grid.coordinates() - 0.5)
    with pytest.raises(ValueError, match="uniform grid"):
        Potentials(1, 1, 0.1)(torch.ones(1, 5, 1), grid)
