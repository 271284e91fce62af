"""Whole jobs on labelled files, through the command and through Python."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pyvista
import xarray as xr

import flowop

RANDOM = np.random.default_rng(0)
STIFFNESS = {"steel": 1.0, "brass": 2.0, "nylon": 5.0}


def build_plate(length, column_count, load=None):
    mesh = pyvista.ImageData(dimensions=(column_count, 4, 1), spacing=(length / (column_count - 1), 1 / 3, 1))
    mesh = mesh.triangulate()
    if load is not None:
        mesh.point_data["u"] = load * length**2 * (1 + mesh.points[:, 1])
        mesh.cell_data["p"] = load * length * (2 - mesh.cell_centers().points[:, 1])
    return mesh


@pytest.fixture(scope="module")
def plate_study(tmp_path_factory):
    """A directory with a mesh for each design, a shuffled table of their loads, and a run fitted on both."""
    from flowop.cli import main

    directory = tmp_path_factory.mktemp("study")
    (directory / "cases").mkdir()
    lengths, loads = np.random.default_rng(0).uniform(1, 2, (2, 40))
    for index, (length, load) in enumerate(zip(lengths, loads, strict=True)):
        build_plate(length, 5 + index % 3, load).save(directory / f"cases/design_{index}.vtu")
    table = pd.DataFrame({"case": [f"design_{index}" for index in range(40)], "load (kN)": loads})
    table.sample(frac=1, random_state=0).to_csv(directory / "designs.csv", index=False)
    options = "--input load --output u --output p --epochs 25 --width 16 --depth 2 --modes 4 --quiet"
    main(
        [
            "fit",
            str(directory / "cases"),
            str(directory / "designs.csv"),
            "-o",
            str(directory / "run"),
            *options.split(),
        ]
    )
    return directory


@pytest.mark.parametrize("length", [1.15, 1.85])
def test_a_bare_mesh_and_several_loads_give_point_and_cell_predictions(plate_study, run_command, length):
    build_plate(length, 8).extract_surface(algorithm="dataset_surface").save("new.stl")
    Path("loads.csv").write_text("load (N)\n1200\n1800\n")
    assert run_command(f"predict {plate_study}/run new.stl loads.csv -o new.npz").exit_code == 0
    mesh, loads = pyvista.read("new.stl"), np.array([[1.2], [1.8]])
    with np.load("new.npz") as predictions:
        np.testing.assert_allclose(predictions["u"], loads * length**2 * (1 + mesh.points[:, 1]), rtol=0.15)
        np.testing.assert_allclose(predictions["p"], loads * length * (2 - mesh.cell_centers().points[:, 1]), rtol=0.15)
        surrogate = flowop.load(plate_study / "run")
        from_files = surrogate.predict(flowop.load_dataset(["new.stl", "loads.csv"], like=surrogate))
        from_objects = surrogate.predict({"load": loads}, input_points=mesh)
        for name in "up":
            np.testing.assert_array_equal(from_files[name], predictions[name])
            np.testing.assert_allclose(from_objects[name], predictions[name], rtol=1e-5)


def test_a_dataset_read_without_the_model_is_conformed_to_it(plate_study):
    surrogate, paths = flowop.load(plate_study / "run"), [plate_study / "cases", plate_study / "designs.csv"]
    separate = flowop.load_dataset(paths, input="load", output=["p", "u"], subset="5:9")
    assert separate.input_geometry.transform != surrogate.schema.input_geometry.transform
    assert surrogate.evaluate(separate) == surrogate.evaluate(flowop.load_dataset(paths, like=surrogate, subset="5:9"))


def test_meshes_in_python_are_inputs_and_outputs():
    lengths = RANDOM.uniform(1, 2, 40)
    meshes = [build_plate(length, 5, 1.0) for length in lengths]
    surrogate = flowop.fit(pd.DataFrame({"length": lengths}), {"u": meshes}, model="kernel-ridge", quiet=True)
    new = build_plate(1.5, 7, 1.0)
    prediction = surrogate.predict(pd.DataFrame({"length": [1.5]}), input_points=new)
    np.testing.assert_allclose(prediction["u"][0], new["u"], rtol=1e-2)


def test_a_category_is_learned_and_matched_by_name(run_command):
    table = pd.DataFrame({"material": list(STIFFNESS) * 20, "load": RANDOM.uniform(1, 2, 60)})
    table.assign(deflection=table["load"] * table["material"].map(STIFFNESS)).to_csv("beams.csv", index=False)
    Path("new.csv").write_text("load,material\n1.5,nylon\n1.5,steel\n")
    assert (
        run_command("fit beams.csv -o run --input material --input load --output deflection --epochs 1").exit_code == 0
    )
    assert run_command("predict run new.csv -o new.npz").exit_code == 0
    np.testing.assert_allclose(np.load("new.npz")["deflection"].ravel(), [7.5, 1.5], rtol=1e-2)
    assert flowop.load("run").predict({"material": ["brass"], "load": [1.5]}).item() == pytest.approx(3, rel=1e-2)


def test_complex_fields_are_predicted_as_complex(tmp_path):
    waves = np.exp(1j * np.outer(range(3), np.linspace(0, 3, 24)))
    x = (RANDOM.normal(size=(40, 3)) + 1j * RANDOM.normal(size=(40, 3))) @ waves
    flowop.fit(x[:30], 1j * x[:30].cumsum(1), model="ridge", quiet=True).save(tmp_path / "model.safetensors")
    np.testing.assert_allclose(flowop.load(tmp_path).predict(x[30:]), 1j * x[30:].cumsum(1), atol=1e-3)


@pytest.mark.parametrize("output_axes", ["both", "initial"])
def test_inputs_on_different_grids_are_both_used(output_axes):
    initial, boundary = (RANDOM.normal(size=(40, 2)) @ np.cos(np.outer([1, 2], np.linspace(0, 3, n))) for n in (20, 13))
    u = initial[:, None] + boundary[..., None] if output_axes == "both" else initial + boundary[:, :1]
    surrogate = flowop.fit({"initial": initial[:30], "boundary": boundary[:30]}, u[:30], model="ridge", quiet=True)
    np.testing.assert_allclose(
        surrogate.predict({"initial": initial[30:], "boundary": boundary[30:]}), u[30:], atol=1e-3
    )


def test_a_netcdf_file_in_other_conventions_gives_the_same_prediction(run_command):
    coordinates = {
        "lat": ("lat", np.linspace(60, -60, 6), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(8) * 45.0, {"units": "degrees_east"}),
    }
    heat = xr.DataArray(RANDOM.normal(size=(80, 6, 8)), dims=("member", "lat", "lon"), coords=coordinates)
    response = heat.roll(lon=1) * np.cos(np.radians(heat.lat + 20))
    data = xr.Dataset({"heat": heat.assign_attrs(units="W m-2"), "response": response.assign_attrs(units="K")})
    data.to_netcdf("train.nc")
    other = data.assign(heat=(data["heat"] / 1000).assign_attrs(units="kW/m^2"))
    other = other.assign_coords(lon=data["lon"].copy(data=(np.arange(8) * 45.0 + 180) % 360 - 180)).sortby(
        ["lat", "lon"]
    )
    other.transpose("lon", "lat", "member").to_netcdf("new.nc")
    assert run_command("fit train.nc -o run --input heat --output response --model ridge").exit_code == 0
    assert run_command("predict run new.nc -o new.npz").exit_code == 0
    np.testing.assert_allclose(np.load("new.npz")["response"], other["response"], atol=1e-3)
    data.assign(heat=data["heat"].assign_attrs(units="J")).to_netcdf("energy.nc")
    data.isel(lat=slice(5)).to_netcdf("partial.nc")
    assert "cannot be converted" in run_command("evaluate run energy.nc").stderr
    assert "do not cover the training domain" in run_command("evaluate run partial.nc").stderr
