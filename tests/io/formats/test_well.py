from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from flowop.data.options import ReadOptions
from flowop.io.formats import open_file

VALUES = np.random.default_rng(0).normal(size=(2, 5, 6, 7, 2, 2)).astype("f4")


def add_field(path, name, values, sample_varying=True, time_varying=True, dim_varying=(True, True)):
    with h5py.File(path, "a") as file:
        attributes = file.create_dataset(name, data=values).attrs
        attributes.update(sample_varying=sample_varying, time_varying=time_varying, dim_varying=dim_varying)


def write_well_file(path, boundary_type="PERIODIC"):
    """Write the structure of the_well.utils.dummy_data.write_dummy_data, including its empty lists."""
    with h5py.File(path, "w") as file:
        file.attrs.update(a=0.25, dataset_name="dummy", n_spatial_dims=2, n_trajectories=2, simulation_parameters=["a"])
        for name, condition in (("x", boundary_type), ("y", "WALL")):
            group = file.create_group(f"boundary_conditions/{name}_condition")
            group.attrs.update(associated_dims=name, associated_fields=[], bc_type=condition, sample_varying=False)
            group["mask"] = np.zeros(6, bool)
        file.create_group("dimensions").attrs["spatial_dims"] = ["x", "y"]
        for name, size in {"time": 5, "x": 6, "y": 7}.items():
            file.create_dataset(f"dimensions/{name}", data=np.linspace(0, 1, size)).attrs["sample_varying"] = False
        for name, fields in {"scalars": ["a", "b"], "t0_fields": ["k"], "t1_fields": ["v"], "t2_fields": []}.items():
            file.create_group(name).attrs["field_names"] = fields
    add_field(path, "scalars/a", 0.25, sample_varying=False, time_varying=False)
    add_field(path, "scalars/b", np.arange(5.0), sample_varying=False)
    add_field(path, "t0_fields/k", VALUES[:, 0, :, :, 0, 0], time_varying=False)
    add_field(path, "t1_fields/v", VALUES[..., 0])


@pytest.fixture
def path(working_directory):
    write_well_file("well.hdf5")
    return Path("well.hdf5")


def test_fields_and_scalars_are_labelled(path):
    arrays = open_file(path, ReadOptions())
    assert {name: " ".join(entry.kind for entry in array.dimensions) for name, array in arrays.items()} == {
        "scalars/a": "sample",
        "scalars/b": "sample time",
        "t0_fields/k": "sample grid grid",
        "t1_fields/v": "sample time grid grid component",
        "dimensions/time": "time",
        "dimensions/x": "grid",
        "dimensions/y": "grid",
    }
    assert_array_equal(arrays["scalars/a"].load(), [0.25, 0.25])
    assert_array_equal(arrays["scalars/b"].load(), [range(5), range(5)])
    assert_array_equal(arrays["t1_fields/v"].load(), VALUES[..., 0])
    coordinates = [entry.coordinate for entry in arrays["t1_fields/v"].dimensions[1:4]]
    assert coordinates == ["dimensions/time", "dimensions/x", "dimensions/y"]


@pytest.mark.parametrize("boundary_type", ["PERIODIC", "periodic"])
def test_periodic_boundary_conditions(tmp_path, boundary_type):
    write_well_file(tmp_path / "well.hdf5", boundary_type)
    dimensions = open_file(tmp_path / "well.hdf5", ReadOptions())["t0_fields/k"].dimensions
    assert [entry.periodic for entry in dimensions[1:]] == [True, False]


@pytest.mark.parametrize("selection", [0, slice(1)], ids=["omitted", "size 1"])
def test_constant_axis_is_repeated(path, selection):
    add_field(path, "t1_fields/w", VALUES[:, :, selection, :, 0], dim_varying=[False, True])
    expected = np.broadcast_to(VALUES[:, :, :1, :, 0], (2, 5, 6, 7, 2))
    assert_array_equal(open_file(path, ReadOptions())["t1_fields/w"].load(), expected)


def test_tensor_is_flattened(path):
    add_field(path, "t2_fields/stress", VALUES)
    array = open_file(path, ReadOptions())["t2_fields/stress"]
    assert array.component_shape == (2, 2)
    assert_array_equal(array.load(), VALUES.reshape(2, 5, 6, 7, 4))
