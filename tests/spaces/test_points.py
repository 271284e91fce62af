"""Quadrature, subsampling and boundary distances of meshes and point clouds."""

import numpy as np
import pytest
import torch

from flowop.spaces import Grid, Points, points
from flowop.spaces.resampling import interpolate
from tests.spaces.domains import (
    build_airfoil,
    build_annulus,
    build_lattice,
    evaluate_sine,
    sample_sphere,
    sample_uniform,
)
from tests.spaces.helpers import assert_close


def test_mesh_weights_are_exact_for_linear_functions_and_scale_with_the_mesh():
    corners = np.array([[0.0, 0, 0], [2, 0, 0], [0, 3, 0], [0, 0, 4]])
    for cells, measure in (([[0, 1], [0, 2]], 5), ([[0, 1, 2], [0, 1, 3]], 7), ([[0, 1, 2, 3]], 4)):
        mesh, power = Points.from_mesh([corners, 2 * corners], cells), len(cells[0]) - 1
        assert_close(mesh.weights().sum(1), [measure, measure * 2**power])
        assert_close(mesh.normalize([1, 1, 1], 2, mesh.box).weights()[1], mesh.weights()[0])
    assert_close(mesh.weights()[0] @ mesh.coordinates()[0], [2, 3, 4])
    with pytest.raises(ValueError, match=r"cells\[0\]=.*expected node indices"):
        Points.from_mesh(corners, [[1, 2, 3, 4]])


SQUARE, CUBE = build_lattice(*[np.linspace(0, 1, 33)] * 2), build_lattice(*[np.linspace(0, 1, 11)] * 3)
# The points, the domain's measure, the integral of x², and the tolerance.
DOMAINS = {
    "graded": (SQUARE**2, 1, 1 / 3, 0.002),
    "notched": (SQUARE[(SQUARE <= 0.5).any(1)], 3 / 4, 3 / 16, 0.003),
    "annulus": (build_annulus(np.linspace(0.5, 1, 10), 100), 3 * np.pi / 4, 15 * np.pi / 64, 0.003),
    "thin annulus": (
        build_annulus(np.linspace(0.5, 1, 10), 100) * [1, 0.01],
        0.03 * np.pi / 4,
        0.15 * np.pi / 64,
        0.003,
    ),
    "boundary layer": (build_annulus(1 + np.r_[0, np.geomspace(1e-4, 1, 40)], 100), 3 * np.pi, 15 * np.pi / 4, 0.01),
    "random": (sample_uniform(3000, 2) ** 2, 1, 1 / 3, 0.04),
    "thin random": (sample_uniform(3000, 2) * [1, 0.01], 0.01, 0.01 / 3, 0.02),
    "notched solid": (CUBE[(CUBE[:, :2] <= 0.5).any(1)], 3 / 4, 3 / 16, 0.03),
    "line": (np.linspace(0, 1, 50)[:, None] ** 2 * [1, 2, 2], 3, 1, 0.002),
    "circle": (build_annulus([1], 2000)[sample_uniform(2000) < 0.2], 2 * np.pi, np.pi, 0.01),
    "airfoil": (build_airfoil(60), 2.0395, 0.672, 0.02),
    "sphere": (sample_sphere(2000), 4 * np.pi, 4 * np.pi / 3, 0.01),
    "stretched tube": (
        np.c_[np.tile(build_annulus([1], 150), (10, 1)), np.arange(1500) // 150 / 3],
        6 * np.pi,
        3 * np.pi,
        0.01,
    ),
}


@pytest.mark.parametrize("name", DOMAINS)
def test_estimated_weights_are_accurate_and_invariant_to_order_and_duplicates(name):
    cloud, measure, moment, tolerance = DOMAINS[name]
    shuffled = np.random.default_rng(1).permutation(np.r_[cloud, cloud[::3]])
    first, second = (Points(x).weights().numpy() @ x[:, :1] ** [0, 2] for x in (cloud, shuffled))
    assert_close(first / [measure, moment], [1, 1], tolerance / 2)
    assert_close(second, first)


def test_weights_and_interpolation_wrap_around_a_periodic_box():
    box = Grid.regular([2, 2], periodic=True, extent=2)
    cloud, target = (Points(2 * sample_uniform(count, 2, seed=count), box=box) for count in (1500, 200))
    assert_close(cloud.weights().sum(), 4, 1e-3)
    assert_close(interpolate(evaluate_sine(cloud)[None].numpy(), cloud, target), evaluate_sine(target), 2e-3)


def test_weights_are_estimated_lazily_and_once_per_cloud(monkeypatch):
    sizes, estimate = [], points.estimate_weights_and_distances
    monkeypatch.setattr(
        points, "estimate_weights_and_distances", lambda x, *rest: sizes.append(len(x)) or estimate(x, *rest)
    )
    coordinates = sample_uniform(3, 60, 2).astype(np.float32)
    coordinates[2, :10] = np.nan
    clouds = Points(coordinates)
    batch = clouds.take(slice(1, 3)).take(torch.tensor([1]))
    assert not sizes
    weights = batch.weights()
    assert_close(clouds.weights()[2], weights)
    assert sorted(sizes) == [50, 60, 60]
    assert batch.valid_mask.tolist() == [[False] * 10 + [True] * 50]
    assert_close(weights, np.r_[np.zeros(10), Points(coordinates[2, 10:]).weights()])


def test_explicit_weights_on_a_surface_scale_as_areas():
    surface = Points(3 * sample_sphere(500), np.full(500, 36 * np.pi / 500))
    assert_close(surface.normalize([-3, -3, -3], 6, Grid.regular([2, 2, 2])).weights().sum(), np.pi)


def test_thinned_clouds_preserve_integrals():
    coordinates = sample_uniform(2, 5000, 2) ** 2
    coordinates[1, 100:] = np.nan
    clouds = Points(coordinates)
    indices, subsample = clouds.thinned(300)
    assert [len(sample[is_valid].unique()) for sample, is_valid in zip(indices, subsample.valid_mask, strict=True)] == [
        300,
        100,
    ]
    assert_close(subsample.coordinates()[0], coordinates[0, indices[0]])
    assert_close(subsample.weights().sum(1), clouds.weights().sum(1))
    assert_close(*((space.weights() * evaluate_sine(space)[..., 0]).sum(1) for space in (subsample, clouds)), 5e-3)
    # Half of the points, but a quarter of the area, have x < 1/4.
    assert 0.3 < (subsample.coordinates()[0, :, 0] < 0.25).double().mean() < 0.45


def test_boundary_distances_of_an_annulus_and_a_circle():
    radii = np.linspace(0.5, 1, 9)
    circles = [r * np.exp(2j * np.pi * np.linspace(r, r + 1, round(100 * r), endpoint=False)) for r in radii]
    nodes = np.concatenate(circles)
    distances = Points(np.c_[nodes.real, nodes.imag]).get_boundary_distances()
    np.testing.assert_allclose(distances, np.minimum(abs(nodes) - 0.5, 1 - abs(nodes)), atol=0.012)
    assert Points(np.c_[circles[0].real, circles[0].imag]).get_boundary_distances().isinf().all()
