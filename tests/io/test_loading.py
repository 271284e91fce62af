"""Files and labelled objects to datasets, without fitting a model."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import pyvista
import xarray as xr
from scipy.io import savemat

import flowop
from flowop.data import lazy
from flowop.data.axes import AmbiguousAxesError
from flowop.data.splits import select_test_samples

pytestmark = pytest.mark.usefixtures("working_directory")
RANDOM = np.random.default_rng(0)
FIELDS = RANDOM.normal(size=(24, 13, 9)).cumsum(1).cumsum(2)


def load_like(training, source, **options):
    return flowop.load_dataset(source, like=SimpleNamespace(schema=training.create_schema()), **options)


def get_user_coordinates(geometry):
    return geometry.transform.to_user(geometry.space.coordinates().numpy())


@pytest.mark.parametrize("is_streamed", [False, True])
def test_stride_subset_and_split_select_the_same_values(is_streamed, monkeypatch):
    np.save("x.npy", np.asfortranarray(FIELDS))
    np.save("y.npy", (FIELDS**2).astype(">f8"))
    monkeypatch.setattr(lazy, "MAX_LOADED_BYTES", 100 if is_streamed else 2**28)
    dataset = flowop.load_dataset(["x.npy", "y.npy"], stride=[2, 1], subset="1:", split="3::4")
    training, test = dataset.split_test_samples()
    assert test.sample_indices.tolist() == [4, 8, 12, 16, 20]
    assert isinstance(training["x"].values, lazy.LazyArray) == is_streamed
    np.testing.assert_array_equal(training.to_arrays("output")["y"], FIELDS[training.sample_indices, ::2] ** 2)
    np.testing.assert_array_equal(test["x"].values[:][..., 0], FIELDS[4::4, ::2])


def test_a_split_keeps_groups_whole():
    groups = np.repeat([7, 3, 5, 1], 3)
    assert select_test_samples("1", 12, groups, 0).nonzero()[0].tolist() == [9, 10, 11]
    is_test = select_test_samples("0.5", 12, groups, 0).reshape(4, 3)
    assert is_test.sum() == 6
    assert (is_test == is_test[:, :1]).all()
    with pytest.raises(ValueError, match="split='12' reserves 12 of the 12 samples"):
        select_test_samples("12", 12, None, 0)


def test_an_unknown_keyword_gets_a_suggestion():
    with pytest.raises(TypeError, match="did you mean 'output'"):
        flowop.load_dataset("data.npz", outputs="u")


def test_a_stride_that_drops_the_last_node_is_another_domain(data_file):
    exact, truncated = (flowop.load_dataset(data_file, stride=stride) for stride in (4, 5))
    assert load_like(exact, data_file).input_geometry.shape == (33,)
    assert load_like(truncated, data_file, stride=5).input_geometry.space == truncated.input_geometry.space
    with pytest.raises(ValueError, match="in training, stride=5 dropped the last nodes"):
        load_like(truncated, data_file)
    with pytest.raises(ValueError, match="stride=3 drops the last nodes of 33"):
        load_like(exact, data_file, stride=3)


def test_a_table_that_lost_a_column_is_not_resampled(antiderivative_pairs):
    x, y = antiderivative_pairs
    for name, values in {"x": x, "y": y, "short": x[:, :-1], "coarse": x[:, ::2]}.items():
        np.savetxt(f"{name}.csv", values, delimiter=",")
    training = flowop.load_dataset(["x.csv", "y.csv"])
    assert load_like(training, "coarse.csv").input_geometry.shape == (17,)
    with pytest.raises(ValueError, match="it has 32 values in each sample of its table, expected 33"):
        load_like(training, "short.csv")


def test_one_matlab_sample_has_lost_its_trailing_axis():
    savemat("train.mat", {"x": FIELDS.T, "y": FIELDS.T})
    savemat("single.mat", {"x": FIELDS[5].T})
    dataset = load_like(flowop.load_dataset("train.mat", axes="yxs"), "single.mat")
    np.testing.assert_array_equal(dataset["x"].values, FIELDS[5:6, ..., None])


def test_curvilinear_and_stretched_coordinates_are_the_geometry():
    radius, angle = np.meshgrid(np.geomspace(1, 10, 13), np.linspace(0, 1, 9), indexing="ij")
    positions = {"east": (("j", "i"), radius * np.cos(angle)), "north": (("i", "j"), (radius * np.sin(angle)).T)}
    variables = dict.fromkeys("au", (("sample", "j", "i"), FIELDS))
    xr.Dataset(variables, positions).to_netcdf("curvilinear.nc")
    geometry = flowop.load_dataset("curvilinear.nc", input="a", output="u").output_geometry
    expected = np.stack([radius * np.cos(angle), radius * np.sin(angle)], -1)
    np.testing.assert_allclose(get_user_coordinates(geometry), expected.reshape(-1, 2), atol=1e-12)
    for others in ({"j": np.arange(13)}, {}):
        stretched = xr.Dataset(variables, {"i": np.geomspace(1, 100, 9), **others})
        geometry = flowop.load_dataset(stretched, input="a", output="u").input_geometry
        np.testing.assert_allclose(get_user_coordinates(geometry)[0, :, 1], np.geomspace(1, 100, 9))


def test_times_and_positions_are_converted_to_the_units_of_training():
    def build(times, time_units, positions, length_units):
        coordinates = {"time": ("time", times, {"units": time_units}), "x": ("x", positions, {"units": length_units})}
        return xr.Dataset({"u": (("run", "time", "x"), FIELDS)}, coordinates)

    training = flowop.load_dataset(build(6.0 * np.arange(13), "hours", np.linspace(0, 2, 9), "m"), trajectory="u")
    dataset = load_like(training, build(np.arange(13) / 4, "days", np.linspace(0, 2000, 9), "mm"))
    np.testing.assert_allclose(dataset.times, training.times)
    assert dataset.output_geometry.space == training.output_geometry.space


def test_coordinates_with_samples_last_are_not_read_transposed():
    nodes = RANDOM.uniform(size=(30, 2, 1)) * RANDOM.uniform(0.9, 1.1, 50)
    np.savez("data.npz", nodes=nodes, stress=nodes[:, 0] ** 2)
    options = {"output": "stress", "input_points": "nodes"}
    with pytest.raises(AmbiguousAxesError, match="nodes=xcs"):
        flowop.load_dataset("data.npz", **options)
    dataset = flowop.load_dataset("data.npz", axes={"nodes": "xcs"}, **options)
    np.testing.assert_allclose(dataset["stress"].values, get_user_coordinates(dataset.input_geometry)[..., :1] ** 2)


@pytest.mark.parametrize(
    ("cells", "dim"),
    [
        ([[0, 1, 3], [0, 3, 2]], 2),
        ([[1, 2, 4, 3]], 2),
        ([[0, 1, 2, 3]], 2),
        ([[0, 1, 2, 3, 4, 5, 6, 7]], 3),
        ([[0, 1, 3, 7], [0, 1, 5, 7], [0, 2, 3, 7], [0, 2, 6, 7], [0, 4, 5, 7], [0, 4, 6, 7]], 3),
    ],
)
def test_an_array_of_cells_gives_a_mesh_and_its_weights(cells, dim):
    corners = np.indices([2] * dim).reshape(dim, -1).T * [2.0, 3, 4][:dim]
    arrays = {"load": np.arange(9.0), "u": RANDOM.normal(size=(9, len(corners))), "nodes": corners, "cells": cells}
    geometry = flowop.load_dataset(
        arrays, input="load", output="u", output_points="nodes", cells="cells"
    ).output_geometry
    volume, mesh = corners[-1].prod(), geometry.meshes[0]()
    assert geometry.space.weights().sum() * geometry.transform.scale**dim == pytest.approx(volume)
    legacy_cells = np.insert(mesh.connectivity, mesh.offsets[:-1], np.diff(mesh.offsets))
    grid = pyvista.UnstructuredGrid(legacy_cells, mesh.cell_types, np.pad(mesh.points, ((0, 0), (0, 3 - dim))))
    assert np.abs(grid.compute_cell_sizes()["Area" if dim == 2 else "Volume"]).sum() == pytest.approx(volume)


def build_plate(length, column_count=5, height=0.0):
    mesh = pyvista.ImageData(dimensions=(column_count, 4, 1), spacing=(length / (column_count - 1), 1 / 3, 1))
    mesh = mesh.triangulate()
    mesh.points[:, 2] = height
    mesh.point_data["u"], mesh.cell_data["p"] = mesh.points[:, 0], mesh.cell_centers().points[:, 1]
    mesh.cell_data["k"] = mesh.cell_centers().points[:, 0]
    return mesh


@pytest.fixture
def plate_files():
    Path("cases").mkdir()
    for index in range(4):
        build_plate(1 + index, 5 + index % 2).save(f"cases/plate_{index}.vtu")
    pd.DataFrame({"load": [5.0, 6, 7, 8]}).to_csv("loads.csv", index=False)
    return ["cases", "loads.csv"]


def test_meshes_that_differ_are_an_input_unless_called_output_points(plate_files):
    dataset = flowop.load_dataset(plate_files, input="load", output="u")
    geometry = dataset.input_geometry
    assert geometry.space is dataset.output_geometry.space
    assert not geometry.is_query_only
    assert geometry.space.dim == 2
    np.testing.assert_allclose(geometry.space.weights().sum(1) * geometry.transform.scale**2, [1, 2, 3, 4], rtol=1e-6)
    assert [len(load().cell_types) for load in geometry.meshes] == [24, 30, 24, 30]
    assert dataset.select(0).drop_padding()["u"].values.shape == (1, 20, 1)
    explicit = flowop.load_dataset(plate_files, input="load", output="u", output_points="points")
    assert explicit.input_geometry.is_query_only


def test_one_flat_mesh_among_others_keeps_its_third_coordinate():
    meshes = [build_plate(1, height=index) for index in range(4)]
    geometry = flowop.load_dataset(meshes, output="u").input_geometry
    np.testing.assert_allclose(get_user_coordinates(geometry)[:, 0, 2], range(4), atol=1e-6)


def test_point_and_cell_arrays_share_one_geometry(plate_files):
    training = flowop.load_dataset(plate_files, input=["load", "k"], output=["u", "p"])
    positions, is_real = get_user_coordinates(training.input_geometry), training.input_geometry.space.valid_mask.numpy()
    u, p, k = (training[name].values[..., 0] for name in "upk")
    np.testing.assert_array_equal(np.isnan(u) ^ np.isnan(p), is_real)
    np.testing.assert_allclose(u[~np.isnan(u)], positions[~np.isnan(u), 0], atol=1e-5)
    np.testing.assert_allclose(k[~np.isnan(p)], positions[~np.isnan(p), 0], atol=1e-5)
    assert np.isfinite(k[is_real]).all()
    (mesh := build_plate(2.5, 7)).save("new.vtu")
    dataset = load_like(training, ["new.vtu", "loads.csv"])
    assert len(dataset) == 4
    positions = get_user_coordinates(dataset.output_geometry)[None].repeat(4, 0)
    results = dataset.with_values({"u": positions[..., :1], "p": positions[..., 1:]}).to_arrays("output")
    for name, values in results.items():
        np.testing.assert_allclose(values, np.tile(mesh[name], (4, 1)), atol=1e-5)


def test_one_row_for_each_point_is_regrouped_and_restored():
    samples, points = RANDOM.integers(0, 24, 500), RANDOM.random((500, 1))
    rows = {"X_train0": FIELDS[samples, 0], "X_train1": points, "y_train": FIELDS[samples, 0, :1] * points}
    np.savez("rows.npz", **rows)
    dataset = flowop.load_dataset("rows.npz")
    assert len(dataset) == 24
    assert dataset.output_geometry.space.is_per_sample
    np.testing.assert_array_equal(dataset.to_arrays("output")["y_train"], rows["y_train"])


def test_a_mask_is_matched_to_each_layout():
    valid = RANDOM.random((13, 9)) < 0.8
    np.savez("data.npz", x=np.where(valid, FIELDS, np.inf), y=np.where(valid, FIELDS, -999).T, valid=valid)
    dataset = flowop.load_dataset("data.npz", mask="valid", axes={"y": "yxs"}, stride=2)
    for name in "xy":
        np.testing.assert_array_equal(dataset[name].values[..., 0], np.where(valid, FIELDS, np.nan)[:, ::2, ::2])
