"""Labelled objects and files are matched by their labels: to each other, and to a model."""

import h5py
import numpy as np
import pandas as pd
import pytest
import pyvista
import xarray as xr
import zarr

import flowop
from flowop import load_dataset
from flowop.data.units import find_conversion
from flowop.io.arguments import read_pairs

RANDOM = np.random.default_rng(0)
BASIS = RANDOM.normal(size=(3, 8, 8)).cumsum(1).cumsum(2) / 8
A = np.tensordot(RANDOM.normal(size=(24, 3)), BASIS, 1)
U = A.cumsum(1)
DIMENSIONS = ("sample", "lat", "lon")
DATA = xr.Dataset(
    {"a": (DIMENSIONS, A, {"units": "m"}), "u": (DIMENSIONS, U)},
    {"lat": np.linspace(-35, 35, 8), "lon": 10.0 * np.arange(8)},
)
REVERSED = slice(None, None, -1)


def fit_ridge(*arguments, **options):
    return flowop.fit(*arguments, model="ridge", quiet=True, **options)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-2)


@pytest.fixture(scope="module")
def model():
    return fit_ridge(load_dataset(DATA, input="a", output="u"))


def test_a_coordinate_called_x_is_not_the_input(tmp_path):
    x = DATA.a.rename(lat="y", lon="x")
    model = fit_ridge(A, U)
    assert_close(model.predict(x), U)
    assert model.evaluate(x, x.copy(data=U))["relative_l2"] < 1e-3
    x.to_netcdf(tmp_path / "new.nc")
    with pytest.raises(ValueError, match="this is a coordinate"):
        load_dataset(tmp_path / "new.nc", like=model)


def test_an_output_may_be_named_like_an_input(tmp_path):
    fit_ridge({"u": A}, {"u": U}).save(tmp_path / "model.safetensors")
    model = flowop.load(tmp_path / "model.safetensors")
    for _ in range(2):
        assert_close(model.predict({"u": A})["u"], U)
        assert model.evaluate({"u": A}, {"u": 2 * U})["relative_l2"] == pytest.approx(0.5, abs=1e-3)


def test_renamed_dimensions_are_matched_by_direction(model):
    renamed = DATA.rename(lat="latitude", lon="longitude").transpose("sample", "longitude", "latitude")
    assert_close(model.predict(load_dataset(renamed, like=model)), U)


def test_a_dataset_loaded_without_the_model_is_transposed(model):
    assert_close(model.predict(load_dataset(DATA.transpose("sample", "lon", "lat"), input="a", output="u")), U)


def test_each_dataarray_of_a_list_keeps_its_labels(model):
    assert_close(model.predict([DATA.a[0], (100 * DATA.a[1].T).assign_attrs(units="cm")]), U[:2])


def test_open_hdf5_and_zarr_arrays_keep_their_labels(model, tmp_path):
    with h5py.File(tmp_path / "new.h5", "w") as file:
        file["a"] = np.round(1e5 * A).astype("i4")
        file["a"].attrs.update(units="cm", scale_factor=1e-3)
        assert_close(model.predict(file["a"]), U)
    DATA.transpose("sample", "lon", "lat").to_zarr(tmp_path / "new.zarr", consolidated=False)
    group = zarr.open(tmp_path / "new.zarr")
    assert_close(model.predict(group["a"]), U)
    assert_close(model.predict(load_dataset(group, like=model, subset=slice(5))), U[:5])


def test_a_curvilinear_dataarray_is_transposed():
    j, i = np.indices((8, 8), float)
    x = xr.DataArray(A, {"lon": (("j", "i"), 5 * i + j), "lat": (("j", "i"), 3 * j + 0.2 * i)}, ("sample", "j", "i"))
    assert_close(fit_ridge(x, x.copy(data=U)).predict(x.transpose("sample", "i", "j")), U)


@pytest.mark.parametrize(
    ("dimension", "labels"), [("time", pd.date_range("2020", periods=24)), ("sample", np.linspace(1, 2, 24))]
)
def test_samples_are_paired_by_dates_or_real_labels(dimension, labels):
    data = DATA.rename(sample=dimension).assign_coords({dimension: labels})
    shuffled = data.u.isel({dimension: RANDOM.permutation(24)})
    assert_close(read_pairs(data.a, shuffled).to_arrays("output")["y"], U)


def test_samples_at_other_dates_are_paired_in_order_with_a_warning():
    series = DATA.a.rename(sample="time").assign_coords(time=pd.date_range("2020", periods=24))
    with pytest.warns(flowop.FlowopWarning, match=r"x at 2020-01-01.*y at 2020-01-03"):
        dataset = read_pairs(series[:-2], series[2:])
    assert_close(dataset.to_arrays("output")["y"], A[2:])


def test_masks_and_initial_states_are_matched_by_label():
    valid = DATA.a[0].copy(data=np.triu(np.ones((8, 8), bool)))
    dataset = read_pairs(DATA.a, DATA.u, mask=valid.isel(lat=REVERSED))
    assert_close(dataset.to_arrays("output")["y"], np.where(valid, U, np.nan))
    states = xr.concat([DATA.a * 0.9**step for step in range(1, 4)], "time").transpose("sample", "time", ...)
    record = xr.Dataset({"u": states, "u0": DATA.a.transpose("sample", "lon", "lat")})
    assert_close(load_dataset(record, trajectory="u", initial="u0").to_arrays("trajectory")["u"][:, 0], A)


def test_arrays_on_other_positions_or_times_are_rejected():
    with pytest.raises(ValueError, match="b/lat differs from a/lat"):
        fit_ridge({"a": DATA.a, "b": DATA.a.assign_coords(lat=DATA.lat / 2)}, DATA.u)
    times = {"time": pd.date_range("2020", periods=8), "t": pd.date_range("2020", periods=8, freq="h")}
    record = xr.Dataset({"u": (("sample", "time", "x"), U), "f": (("sample", "t"), A[:, 0])}, times)
    with pytest.raises(ValueError, match="t differs from time"):
        load_dataset(record, trajectory="u", forcing="f")


@pytest.mark.parametrize(
    ("dimension", "labels", "message"),
    [
        ("station", list("abcdefgh"), "labels of training"),
        ("station", 100 + 7 * np.arange(8), "labels of training"),
        ("x", np.arange(8), "indices that increase"),
    ],
)
def test_other_stations_or_indices_are_not_another_resolution(dimension, labels, message):
    x = xr.DataArray(A[:, 0], {dimension: labels}, ("sample", dimension))
    model = fit_ridge(x, 2 * x)
    assert_close(model.predict(x), 2 * x)
    for selection in (REVERSED, slice(2, None)):
        with pytest.raises(ValueError, match=message):
            model.predict(x[:, selection])


def test_one_latitude_is_not_the_domain(model):
    with pytest.raises(ValueError, match="does not cover"):
        model.predict(DATA.a.isel(lat=[0]))


def test_forecast_frames_lie_along_the_lead_time():
    times = {"time": pd.date_range("2020", periods=8), "step": pd.to_timedelta(6 * np.arange(8), "h")}
    data = xr.Dataset({"u": (("time", "step", "x"), U[:8])}, times)
    assert_close(load_dataset(data, trajectory="u", axes="stx").times[0], 6 * np.arange(8))


def test_nodes_of_each_sample_are_a_geometry_unless_they_are_the_output():
    positions = {name: (("sample", "node"), RANDOM.uniform(size=(24, 8))) for name in "xy"}
    data = xr.Dataset({"a": (("sample", "node"), A[:, 0]), "u": (("sample", "node"), U[:, 0]), **positions})
    assert load_dataset(data, input="a", output="u").input_geometry.space.is_per_sample
    assert not load_dataset(data, input="a", output="y").input_geometry.space.is_per_sample


def test_two_sample_dimensions_are_rejected_until_they_are_stacked():
    data = xr.Dataset({name: (("run", "member", "x"), values) for name, values in (("a", A), ("u", U))})
    with pytest.raises(ValueError, match="both run and member"):
        load_dataset(data, input="a", output="u")
    stacked = load_dataset(data.stack(sample=("run", "member")), input="a", output="u")
    assert_close(stacked.to_arrays("output")["u"], U.reshape(-1, 8).T)


def test_a_fit_names_the_output_that_a_dataset_lacks(model):
    with pytest.raises(ValueError, match="u: the dataset lacks"):
        fit_ridge(load_dataset(DATA.a, like=model))


@pytest.mark.parametrize(
    ("source", "target", "factor"),
    [("m.s-1", "km/h", 3.6), ("mb", "Pa", 100), ("rpm", "rad/s", np.pi / 30), ("%", "-", 0.01), ("PSU", "psu", 1)],
)
def test_units_are_converted(source, target, factor):
    assert find_conversion("a", source, target) == pytest.approx((factor, 0))


@pytest.mark.parametrize(("source", "target"), [("Hz", "rad/s"), ("rpm", "1/s")])
def test_a_frequency_is_not_taken_for_an_angular_velocity(source, target):
    with pytest.raises(ValueError, match="cannot be converted"):
        find_conversion("a", source, target)


def build_plate(load=1.0, column_count=6):
    mesh = pyvista.ImageData(dimensions=(column_count, 4, 1), spacing=(1 / (column_count - 1), 1 / 3, 1)).triangulate()
    mesh["u"] = load * (1 + mesh.points[:, 1])
    return mesh


LOADS = pd.DataFrame({"case": [f"plate_{index}" for index in range(8)], "load": RANDOM.uniform(1, 9, 8)})
PLATES = {name: build_plate(load) for name, load in LOADS.to_numpy()}


@pytest.fixture(scope="module")
def plate_model():
    return fit_ridge(load_dataset([PLATES, LOADS[::-1]], input="load", output="u"))


def test_a_table_of_probes_says_where_to_predict(plate_model, tmp_path):
    heights = np.linspace(1, 0, 24)
    pd.DataFrame({"x": 0.5, "y": heights}).to_csv(tmp_path / "probes.csv", index=False)
    (tmp_path / "load.csv").write_text("load\n5\n")
    dataset = load_dataset([tmp_path / "probes.csv", tmp_path / "load.csv"], like=plate_model)
    np.testing.assert_allclose(plate_model.predict(dataset)[0], 5 * (1 + heights), 0.02)


def test_one_row_of_parameters_serves_several_meshes(plate_model):
    meshes = [build_plate(5, 7), build_plate(5, 8)]
    dataset = load_dataset([meshes, pd.Series([5.0], name="load")], like=plate_model)
    assert plate_model.evaluate(dataset)["relative_l2"] < 0.02


def test_meshes_in_other_units_are_rejected(plate_model):
    with pytest.raises(ValueError, match="convert it to the units of training"):
        load_dataset([build_plate().scale(1e-3), LOADS[["load"]]], like=plate_model)
    with pytest.raises(ValueError, match="sample 3 spans 1e"):
        load_dataset([PLATES | {"plate_3": build_plate().scale(1e3)}, LOADS], input="load", output="u")


def test_files_join_a_dataframe_by_the_key_that_the_model_remembers(tmp_path):
    for index, mesh in enumerate(PLATES.values()):
        mesh.save(tmp_path / f"run_{index}.vtu")
    # Another column holds the same numbers in another order.
    table = pd.DataFrame({"case": range(7, -1, -1), "serial": range(8), "load": LOADS["load"]})
    model = fit_ridge(load_dataset([tmp_path, table], input="load", output="u", key="serial"))
    for new_table in (table[::-1], LOADS[["load"]]):
        assert model.evaluate(load_dataset([tmp_path, new_table], like=model))["relative_l2"] < 1e-3
