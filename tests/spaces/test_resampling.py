"""Interpolation and restriction between grids and point clouds."""

import math

import numpy as np
import pytest
import torch

from flowop.spaces import Axis, Grid, Points
from flowop.spaces.resampling import interpolate, iterate_stencils, restrict
from tests.spaces.domains import (
    build_graded_axis,
    build_lattice,
    evaluate_sine,
    sample_sphere,
    sample_uniform,
)
from tests.spaces.helpers import assert_close


@pytest.mark.parametrize("nodes", ["ends", "centres", "periodic"])
@pytest.mark.parametrize("periodic", [False, True])
def test_resampling_preserves_a_smooth_function(nodes, periodic):
    fine = Grid.regular([64, 45], nodes=nodes, periodic=periodic)
    coarse = fine.resize([30, 31])
    values = {g: torch.sin(2 * math.pi * g.coordinates().sum(-1, keepdim=True))[None] for g in (fine, coarse)}
    assert_close(restrict(values[fine], fine, coarse), values[coarse], 2e-3)
    assert_close(interpolate(values[coarse].numpy(), coarse, fine), values[fine], 2e-3)


def test_restriction_is_unaffected_by_autocast():
    values, fine, coarse = torch.rand(2, 17, 17, 1), Grid.regular([17, 17]), Grid.regular([6, 6])
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = restrict(values, fine, coarse)
    assert under_autocast.equal(restrict(values, fine, coarse))


INTERPOLATION_CASES = {
    "line": (sample_uniform(200, 1), sample_uniform(50, 1, seed=1), 1e-4),
    "plane": (sample_uniform(2000, 2), sample_uniform(200, 2, seed=1), 3e-3),
    "solid": (sample_uniform(4000, 3), 0.1 + 0.8 * sample_uniform(200, 3, seed=1), 1e-2),
    "surface": (sample_sphere(3000), sample_sphere(200, seed=1), 1e-2),
    "anisotropic": (build_lattice(np.linspace(0, 1, 400), np.linspace(0, 1, 20)), sample_uniform(200, 2), 1e-2),
    "diagonal line": (sample_uniform(200, 1) * [1, 1], sample_uniform(50, 1, seed=1) * [1, 1], 1e-3),
}


@pytest.mark.parametrize("name", INTERPOLATION_CASES)
def test_cloud_interpolation_is_exact_for_linear_and_accurate_for_smooth_functions(name):
    cloud, queries, tolerance = INTERPOLATION_CASES[name]
    source, target = Points(np.r_[cloud, cloud[:9]]), Points(np.r_[cloud[:20], queries])
    values, expected = (
        torch.cat([1 + 2 * s.coordinates()[:, -1:], evaluate_sine(s)], 1).numpy() for s in (source, target)
    )
    result = interpolate(values[None], source, target)[0]
    assert_close(result[:20], expected[:20])
    assert_close(result[:, 0], expected[:, 0], 1e-6)
    assert_close(result[:, 1], expected[:, 1], tolerance)
    assert_close(interpolate(values[None, ::-1], Points(source.coordinates().flip(0)), target), result)


def test_interpolation_between_grids_and_padded_clouds():
    grid, coordinates = Grid((build_graded_axis(40, periodic=True), Axis(41, 2.0))), 2 * sample_uniform(2, 3000, 2)
    coordinates[0, ::2] = np.nan
    clouds, expected = Points(coordinates), np.sin(np.pi * coordinates.sum(-1, keepdims=True))
    on_grid = evaluate_sine(grid).expand(2, -1, -1, -1).numpy()
    assert_close(interpolate(on_grid, grid, clouds), np.nan_to_num(expected), 2e-4)
    assert_close(interpolate(expected, clouds, grid), on_grid, 5e-2)
    with pytest.raises(ValueError, match="values have 1 samples, expected 2"):
        interpolate(on_grid[:1], grid, clouds)


def test_relative_distances_are_in_local_spacings():
    grid, target = Grid.regular([11, 10], periodic=[False, True]), Points([[[0.5, 0.5], [1.3, 0.5], [np.nan] * 2]])
    for source, tolerance in ((grid, 1e-9), (Points(grid.coordinates().view(-1, 2), box=grid), 0.25)):
        ((_, _, stencils, points),) = iterate_stencils(source, target)
        assert_close(stencils.compute_relative_distances(points.get_valid_points()[1]), [0, 3], tolerance)
