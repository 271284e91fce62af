"""The reference solvers, against exact solutions, and the generation of data sets."""

from functools import reduce

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import Delaunay

from flowop.problems import antiderivative, burgers, darcy, generate, generate_arrays, generation, holes, navier_stokes
from flowop.problems.fourier import sample_periodic_field


def test_darcy_converges_to_a_manufactured_solution_at_second_order():
    errors = []
    for size in (17, 33, 65):
        x, y = np.meshgrid(*[np.linspace(0, 1, size)] * 2, indexing="ij")
        u, a = np.sin(np.pi * x) * np.sin(2 * np.pi * y), 1 + 3 * x**2
        source = 5 * np.pi**2 * a * u - 6 * x * np.pi * np.cos(np.pi * x) * np.sin(2 * np.pi * y)
        errors.append(np.abs(darcy.solve(a[None], source)[0] - u).max())
    assert np.log2(np.divide(errors[:-1], errors[1:])) == pytest.approx([2, 2], abs=0.1)


@pytest.mark.parametrize(("problem", "size"), [("darcy", 85), ("darcy-3d", 13)])
def test_darcy_samples_match_a_direct_solve_in_double_precision(problem, size):
    (a,), (u,) = generate(problem, 1, resolution=size, solve_resolution=size)
    difference = sparse.eye(size - 1, size, k=1) - sparse.eye(size - 1, size)
    matrix = 0
    for axis in range(a.ndim):
        edges = reduce(sparse.kron, [difference if other == axis else sparse.eye(size) for other in range(a.ndim)])
        matrix += edges.T @ sparse.diags(abs(edges) @ a.ravel() / 2) @ edges
    interior = np.flatnonzero(np.pad(np.ones([size - 2] * a.ndim), 1))
    expected = np.zeros(a.size)
    expected[interior] = spsolve(matrix.tocsc()[interior][:, interior], np.full(len(interior), (size - 1.0) ** -2))
    assert np.unique(a).tolist() == [3, 12]
    np.testing.assert_allclose(u.ravel(), expected, atol=3e-6 * expected.max())
    assert np.count_nonzero(u) == len(interior)


def test_darcy_in_a_uniform_cube_matches_the_sine_series_at_the_center():
    k = np.arange(1, 100, 2)
    terms = 4 / (np.pi * k) * np.sin(np.pi * k / 2)
    series = reduce(np.multiply.outer, [terms] * 3) / (np.pi**2 * reduce(np.add.outer, [k**2] * 3))
    assert darcy.solve(np.full((1, 33, 33, 33), 3.0))[0, 16, 16, 16] == pytest.approx(series.sum() / 3, rel=2e-3)


def test_burgers_matches_cole_hopf():
    x, k = np.arange(256) * 2 * np.pi / 256, np.arange(129)
    heat = np.fft.rfft(np.exp((np.cos(x) - 0.25 * np.sin(2 * x)) / 0.2)) * np.exp(-0.1 * k**2)
    expected = -0.2 * np.fft.irfft(1j * k * heat) / np.fft.irfft(heat)
    np.testing.assert_allclose(burgers.solve(np.sin(x) + 0.5 * np.cos(2 * x)), expected, atol=1e-8)


def test_navier_stokes_preserves_a_manufactured_steady_state_and_damps_a_wave():
    x, y = 2 * np.pi * np.stack(np.meshgrid(*[np.arange(32) / 32] * 2, indexing="ij"))
    k2, viscosity = (2 * np.pi) ** 2, 1e-2
    vorticity = np.sin(x) + np.cos(2 * y)
    # The stream function is (sin x + cos(2y)/4)/k², and (u, v) = (∂ψ/∂y, −∂ψ/∂x).
    advection = -0.5 * np.sin(2 * y) * np.cos(x) + 2 * np.cos(x) * np.sin(2 * y)
    forcing = advection + viscosity * k2 * (np.sin(x) + 4 * np.cos(2 * y))
    np.testing.assert_allclose(navier_stokes.solve(vorticity, forcing, 2, viscosity), vorticity, atol=1e-6)
    wave = np.sin(x + 2 * y)
    np.testing.assert_allclose(
        navier_stokes.solve(wave, 0 * x, 1, viscosity), wave * np.exp(-5 * k2 * viscosity), atol=1e-12
    )


def test_antiderivative_matches_the_exact_integral_and_the_kernel():
    x = np.linspace(0, 1, 991)
    np.testing.assert_allclose(antiderivative.solve(np.cos(9 * x)), np.sin(9 * x) / 9, atol=1e-9)
    v, _ = generate("antiderivative", 4000, resolution=11, solve_resolution=11)
    np.testing.assert_allclose(v[:, 0] @ v / len(v), np.exp(-(np.linspace(0, 1, 11) ** 2) / 0.08), atol=0.06)


def test_initial_vorticity_has_the_expected_standard_deviation():
    rng = np.random.default_rng(0)
    fields = [sample_periodic_field(rng, 32, 2, lambda e: 2 * 7**3 / (e + 49) ** 2.5) for _ in range(1000)]
    assert np.std(fields) == pytest.approx(0.262, rel=0.03)


@pytest.mark.parametrize(
    ("problem", "coarse", "fine"),
    [("darcy", 9, 17), ("darcy-3d", 5, 9), ("burgers", 64, 128), ("navier-stokes", 8, 16), ("antiderivative", 9, 17)],
)
def test_samples_are_independent_of_stored_resolution_count_and_chunking(problem, coarse, fine, monkeypatch):
    full = generate(problem, 3, resolution=fine, solve_resolution=fine, seed=5)
    monkeypatch.setattr(generation, "CHUNK_POINTS", 1)
    for stored, solved in zip(
        generate(problem, 2, resolution=coarse, solve_resolution=fine, seed=5), full, strict=True
    ):
        np.testing.assert_allclose(stored, solved[(slice(2), *[slice(None, None, 2)] * (solved.ndim - 1))], atol=1e-5)
        assert np.ptp(stored[0] - stored[1]) > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"solve_resolution": 128}, "64, 127, 190"), ({"samples": 0}, "at least 1"), ({"resolution": 10**6}, "too large")],
)
def test_invalid_pair_settings_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        generate("darcy", **settings)


@pytest.mark.parametrize(
    ("problem", "settings", "message"),
    [
        ("darcy", {"frames": 5}, "burgers or navier-stokes"),
        ("holes", {"frames": 5}, "time-dependent"),
        ("burgers", {"frames": 1}, "frames=1: expected at least 2"),
        ("burgers", {"frames": 10**4}, "too large"),
        ("holes", {"solve_resolution": 16}, "at least 32"),
        ("holes", {"solve_resolution": 2000}, "too large"),
        ("holes", {"samples": 10**6}, "too large"),
    ],
)
def test_invalid_trajectory_and_mesh_settings_are_rejected(problem, settings, message):
    with pytest.raises(ValueError, match=message):
        generate_arrays(problem, **settings)


def test_generate_rejects_mesh_problems():
    with pytest.raises(ValueError, match="generate_arrays"):
        generate("holes")


@pytest.mark.parametrize(("problem", "span", "output_frame"), [("burgers", (0, 1), 10), ("navier-stokes", (10, 20), 4)])
def test_trajectories_contain_the_pairs_for_any_frame_count(problem, span, output_frame):
    sparse_frames, dense_frames = (
        generate_arrays(problem, 2, resolution=32, seed=5, frames=frames) for frames in (11, 21)
    )
    x, y = generate(problem, 2, resolution=32, seed=5)
    assert sparse_frames["u"].dtype == sparse_frames["t"].dtype == np.float32
    np.testing.assert_allclose(dense_frames["t"], np.linspace(*span, 21))
    np.testing.assert_array_equal(sparse_frames["u"][:, 0], x)
    np.testing.assert_allclose(sparse_frames["u"][:, output_frame], y, atol=1e-4)
    np.testing.assert_allclose(dense_frames["u"][:, ::2], sparse_frames["u"], atol=2e-3)


def test_finite_elements_converge_to_a_manufactured_solution_at_second_order():
    cutouts = [
        holes.Hole(0.3 + 0.35j, 0.15, np.array([0.25, 0.12]), np.array([1.0, 2.0])),
        holes.Hole(0.72 + 0.7j, 0.1, np.zeros(2), np.zeros(2)),
    ]

    def evaluate_solution(z):
        first, second = (hole.compute_radial_distance(z) for hole in cutouts)
        return np.sin(np.pi * z.real) * np.sin(np.pi * z.imag) * first * second

    resolutions, errors = [24, 48, 96], []
    for resolution in resolutions:
        points, boundary_count = holes.generate_mesh_nodes(cutouts, resolution, np.zeros(2))
        z, h = points @ [1, 1j], 1e-4
        source = sum(evaluate_solution(z) - evaluate_solution(z + step) for step in (h, -h, 1j * h, -1j * h)) / h**2
        errors.append(
            np.linalg.norm(holes.solve(Delaunay(points), boundary_count, source) - evaluate_solution(z)) / len(z) ** 0.5
        )
    assert np.polyfit(np.log(resolutions), np.log(errors), 1)[0] == pytest.approx(-2, abs=0.1)


@pytest.mark.parametrize("resolution", [8, 32])
def test_no_triangle_with_a_free_node_enters_a_hole(resolution):
    rng = np.random.default_rng(0)
    for _ in range(30):
        cutouts = holes.sample_holes(rng)
        points, boundary_count = holes.generate_mesh_nodes(cutouts, resolution, rng.uniform(size=2))
        triangles = Delaunay(points).simplices
        centroids = (points @ [1, 1j])[triangles[(triangles >= boundary_count).any(axis=1)]].mean(axis=1)
        assert min(hole.compute_radial_distance(centroids).min() for hole in cutouts) > 0


def test_meshes_have_unequal_sizes_and_are_padded_at_the_end():
    arrays = generate_arrays("holes", 8)
    counts = np.isfinite(arrays["x"]).sum(axis=1)
    assert len(set(counts)) > 4
    assert counts == pytest.approx(32**2, rel=0.25)
    for values in (arrays["x"], arrays["y"], *np.moveaxis(arrays["points"], -1, 0)):
        assert values.dtype == np.float32
        np.testing.assert_array_equal(np.isnan(values), np.arange(counts.max()) >= counts[:, None])


def test_mesh_instances_are_independent_of_resolution():
    coarse = generate_arrays("holes", 2, resolution=24, seed=5)
    refined = generate_arrays("holes", 2, resolution=24, solve_resolution=72, seed=5)
    fine = generate_arrays("holes", 3, resolution=72, seed=5)
    np.testing.assert_array_equal(refined["points"], coarse["points"])
    for i in range(2):
        coarse_indices, fine_indices = np.nonzero(
            coarse["points"][i] @ [1, 1j] == (fine["points"][i] @ [1, 1j])[:, None]
        )[::-1]
        assert len(coarse_indices) > 400
        np.testing.assert_allclose(coarse["x"][i, coarse_indices], fine["x"][i, fine_indices], atol=1e-6)
        np.testing.assert_allclose(refined["y"][i, coarse_indices], fine["y"][i, fine_indices], atol=1e-7)
        assert (
            0
            < np.abs(coarse["y"][i, coarse_indices] - fine["y"][i, fine_indices]).max()
            < 0.03 * np.nanmax(fine["y"][i])
        )
