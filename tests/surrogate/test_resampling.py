import tracemalloc

import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline

from flowop.spaces import Axis, Grid, Points
from flowop.spaces.resampling import interpolate
from flowop.surrogate.resampling import build_resampler


@pytest.mark.parametrize("is_uniform", [True, False])
@pytest.mark.parametrize("nodes", ["ends", "centres", "periodic"])
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(("size", "new_size"), [(3, 7), (9, 14), (5, 40_000), (300, 701), (700, 33)])
def test_grid_resampling_equals_scipy_splines(size, new_size, periodic, nodes, is_uniform):
    rng, source = np.random.default_rng(0), Axis(size, 2.0, periodic, nodes)
    if not is_uniform:
        jitter = np.pad(rng.uniform(-0.4, 0.4, size - 2), 1) * 2 / source.cell_count
        source = Axis(size, 2.0, periodic, positions=tuple(source.coordinates() + jitter))
    target, values = Axis(new_size, 2.0, periodic, nodes), rng.normal(size=(2, size, 3))
    knots, knot_values = source.coordinates(), values
    if periodic:
        knots = np.append(knots[: source.cell_count], knots[0] + 2)
        knot_values = np.concatenate([values[:, : source.cell_count], values[:, :1]], 1)
    expected = CubicSpline(knots, knot_values, 1, "periodic" if periodic else "not-a-knot")(target.coordinates())
    actual = build_resampler(Grid((source,)), Grid((target,)))(torch.from_numpy(values))
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("has_gradients", [False, True])
def test_long_axis_needs_no_dense_matrix(has_gradients):
    source, target = Grid.regular([35_001]), Grid.regular([70_001])
    tracemalloc.start()
    with torch.set_grad_enabled(has_gradients):
        actual = build_resampler(source, target)(source.coordinates()[None] ** 3)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 30e6
    np.testing.assert_allclose(actual[0], target.coordinates() ** 3, atol=1e-12)


def test_long_axis_is_differentiable_and_traceable():
    resampler = build_resampler(Grid.regular([300, 5]), Grid.regular([450, 7]))
    values = torch.randn(2, 300, 5, 1, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(resampler, values, fast_mode=True)
    torch.testing.assert_close(torch.vmap(resampler)(values[None])[0], resampler(values))


@pytest.mark.parametrize("has_gradients", [False, True])
@pytest.mark.parametrize("kind", ["cloud to grid", "grid to clouds", "clouds to cloud", "clouds to clouds"])
def test_stencil_resampling_equals_interpolate(kind, has_gradients):
    rng, grid = np.random.default_rng(0), Grid.regular([6, 7])
    coordinates = rng.random((2, 3, 40, 2))
    coordinates[:, 1, -5:] = np.nan
    coordinates[:, :, 3] = coordinates[:, :, 2]
    source, target = (
        {"grid": grid, "cloud": Points(clouds[1], box=grid), "clouds": Points(clouds, box=grid)}[name]
        for name, clouds in zip(kind.split(" to "), coordinates, strict=True)
    )
    values = rng.normal(size=(3, *source.shape, 2))
    with torch.set_grad_enabled(has_gradients):
        actual = build_resampler(source, target)(torch.from_numpy(values))
    np.testing.assert_allclose(actual, interpolate(values, source, target), atol=1e-12)
