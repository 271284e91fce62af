"""Fits of a `FunctionDataset`: test samples, streamed arrays, and geometries from files."""

from dataclasses import replace

import numpy as np
import pytest

import flowop
from flowop.data.lazy import LazyArray

TINY = {"width": 4, "depth": 1, "quiet": True}


def test_test_samples_are_scored_and_never_trained_on(antiderivative_pairs, data_file):
    x, y = antiderivative_pairs
    model = flowop.fit(flowop.load_dataset(data_file, split="100:"), model="flow", epochs=1, **TINY)
    expected = flowop.fit(x[:100], y[:100], model="flow", epochs=1, **TINY)
    np.testing.assert_array_equal(model.predict(x), expected.predict(x))
    assert model.metrics["test"] == pytest.approx(expected.evaluate(x[100:], y[100:]) | {"samples": 20, "repeated": 0})


def test_test_samples_that_cannot_be_scored_do_not_cost_the_model(antiderivative_pairs, tmp_path):
    x, y = antiderivative_pairs
    np.savez(tmp_path / "data.npz", v=x, gain=np.where(np.arange(120) == 110, 2.0, 1.0), u=y)
    dataset = flowop.load_dataset(tmp_path / "data.npz", input=["v", "gain"], output="u", split="100:")
    with pytest.warns(flowop.FlowopWarning, match="could not be scored: gain: sample 110"):
        model = flowop.fit(dataset, model="ridge", quiet=True)
    assert "test" not in model.metrics


def test_groups_stay_whole_when_test_groups_leave_gaps_in_their_numbers(antiderivative_pairs, tmp_path):
    groups = np.arange(120) // 20
    np.savez(tmp_path / "data.npz", x=antiderivative_pairs[0], y=antiderivative_pairs[1], run=groups)
    dataset = flowop.load_dataset(tmp_path / "data.npz", group="run", split=":3")
    metrics = flowop.fit(dataset, model="flow", epochs=1, **TINY).metrics
    assert metrics["samples"] == {"training": 40, "held_out": 20}
    assert len(set(groups[60:][metrics["held_out_rows"]])) == 1


def test_fit_accepts_a_dataset_of_trajectories(antiderivative_pairs, tmp_path):
    u = antiderivative_pairs[0][:12, None] * 0.8 ** np.arange(5)[:, None]
    np.savez(tmp_path / "data.npz", u=u, t=np.arange(5) / 2)
    dataset = flowop.load_dataset(tmp_path / "data.npz", trajectory="u", times="t", split=2)
    dynamics = flowop.fit(dataset, epochs=1, **TINY)
    expected = flowop.fit_trajectories(u[:10], times=np.arange(5) / 2, epochs=1, **TINY)
    assert isinstance(dynamics, flowop.Dynamics)
    assert dynamics.metrics["held_out"] == expected.metrics["held_out"]
    assert dynamics.metrics["test"]["by_time"] == pytest.approx(expected.evaluate(u[10:])["by_time"])


def test_a_streamed_dataset_gives_the_model_of_one_in_memory(antiderivative_pairs, data_file):
    dataset = flowop.load_dataset(data_file)
    variables = [
        replace(v, values=LazyArray(v.values.shape, v.values.dtype, v.values.__getitem__)) for v in dataset.variables
    ]
    streamed, loaded = (
        flowop.fit(source, model="flow", epochs=1, **TINY)
        for source in (replace(dataset, variables=tuple(variables)), dataset)
    )
    x = antiderivative_pairs[0]
    np.testing.assert_allclose(streamed.predict(x), loaded.predict(x), atol=1e-3)
    assert not streamed.unfamiliar(x).all()


def test_inputs_on_different_grids_fit_with_auto(tmp_path):
    xarray = pytest.importorskip("xarray")
    rng, x, y = np.random.default_rng(0), np.linspace(0, 1, 9), np.linspace(0, 1, 7)
    source = rng.normal(size=(40, 1, 1)) * np.outer(np.sin(3 * x), y)
    inflow = rng.normal(size=(40, 2)) @ np.stack([y, y**2])
    u = source + inflow[:, None] * (1 - x)[:, None]
    arrays = {
        "source": (("sample", "x", "y"), source),
        "inflow": (("sample", "y"), inflow),
        "u": (("sample", "x", "y"), u),
    }
    xarray.Dataset(arrays, {"x": x, "y": y}).to_netcdf(tmp_path / "data.nc")
    dataset = flowop.load_dataset(tmp_path / "data.nc", input=["source", "inflow"], output="u", split=5)
    assert dataset["inflow"].embedded_shape == (1, 7)
    assert flowop.fit(dataset, epochs=1, **TINY).metrics["test"]["relative_l2"] < 1e-3


@pytest.mark.parametrize("outputs", [["height"], ["height", "cell/area_height"]])
def test_a_few_surface_meshes_as_the_only_input_fit_with_auto(tmp_path, outputs):
    pyvista = pytest.importorskip("pyvista")
    for index in range(7):
        mesh = pyvista.Sphere(theta_resolution=7 + index, phi_resolution=8).scale([1, 1, 1 + 0.1 * index])
        mesh.point_data["height"] = 2 + mesh.points[:, 2]
        mesh.cell_data["area_height"] = 2 - mesh.cell_centers().points[:, 2]
        mesh.save(tmp_path / f"body_{index}.vtp")
    dataset = flowop.load_dataset(tmp_path, output=outputs, split="3:4")
    metrics = flowop.fit(dataset, epochs=12, width=8, depth=1, modes=2, quiet=True).metrics
    assert metrics["test"]["relative_to_variation"] < 0.3
