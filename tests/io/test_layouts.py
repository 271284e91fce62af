"""Each standard layout, written as its project's code writes it."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import pyvista
import torch
import xarray as xr
from scipy.io import savemat

from flowop.data.options import ReadOptions
from flowop.io.collection import open_catalog
from flowop.io.layouts import resolve_options
from flowop.io.reading import read_catalog
from flowop.messages import FlowopWarning

U = np.random.default_rng(0).normal(size=(10, 7, 6, 8, 2)).cumsum(1).cumsum(2).cumsum(3).cumsum(2).cumsum(3)
T, X, Y = np.linspace(0, 3, 7), (np.arange(6) + 0.5) / 6, np.arange(8) / 4
GRID = {"x-coordinate": X, "y-coordinate": Y}

pytestmark = pytest.mark.usefixtures("working_directory")


def read_directory(**keywords):
    options = ReadOptions.from_keywords(keywords)
    return read_catalog(open_catalog([Path()], options), options)


def resolve_directory(**keywords):
    options = ReadOptions.from_keywords(keywords)
    return resolve_options(open_catalog([Path()], options), options).options


def assert_values(reading, name, expected):
    """Compare in the canonical order (samples[, time], *grid[, channels]), without axes of length 1."""
    values = reading.arrays[name].load().transpose(reading.layouts[name].canonical_order)
    np.testing.assert_allclose(values.squeeze(), np.squeeze(expected), rtol=1e-6)


def write_hdf5(name, arrays, **attributes):
    with h5py.File(name, "w") as file:
        file.update(arrays)
        file.attrs.update(attributes)


@pytest.mark.parametrize("version", [5, 7.3])
def test_fno_navier_stokes_has_time_last_and_starts_from_a(version):
    arrays = {"a": U[:, 0, ..., 0], "u": np.moveaxis(U[:, 1:, ..., 0], 1, -1), "t": T[None, 1:]}
    if version == 5:
        savemat("ns.mat", arrays)
    else:
        write_hdf5("ns.mat", {name: values.T for name, values in arrays.items()})
    reading = read_directory()
    assert_values(reading, "u", U[..., 0])
    np.testing.assert_allclose(reading.times, T, atol=1e-12)


def test_fno_darcy_ignores_the_smoothed_coefficients():
    savemat(
        "darcy.mat", {"coeff": (U[:, 0, ..., 0] > 0).astype("u1"), "Kcoeff": U[:, 1, ..., 0], "sol": U[:, 2, ..., 0]}
    )
    reading = read_directory()
    assert (reading.title, reading.options.input, reading.options.output) == ("FNO", ("coeff",), ("sol",))


@pytest.mark.parametrize("has_attributes", [True, False])
def test_pdebench_coefficient_that_differs_between_files_is_a_parameter(has_attributes):
    for rho, samples in {10.0: slice(4, None), 2.0: slice(4)}.items():
        arrays = {"tensor": U[samples, :6, :, 0, 0], "x-coordinate": X, "t-coordinate": T}
        write_hdf5(f"ReacDiff_Nu0.5_Rho{rho}.hdf5", arrays, **({"Nu": 0.5, "rho": rho} if has_attributes else {}))
    reading = read_directory()
    name = "rho" if has_attributes else "Rho"
    assert reading.options.parameters == (name,)
    assert_values(reading, name, [2] * 4 + [10] * 6)
    assert_values(reading, "tensor", U[:, :6, :, 0, 0])
    np.testing.assert_array_equal(reading.times, T[:6])


def test_pdebench_darcy_takes_beta_as_an_input_if_it_varies():
    arrays = {"nu": U[:, 0, ..., 0], "tensor": U[:, 1:2, ..., 0], **GRID}
    write_hdf5("2D_DarcyFlow_beta1.0_Train.hdf5", arrays, beta=1.0)
    assert_values(read_directory(), "tensor", U[:, 1, ..., 0])
    assert resolve_directory().input == ("nu",)
    write_hdf5("2D_DarcyFlow_beta0.1_Train.hdf5", arrays, beta=0.1)
    assert_values(read_directory(), "beta", [0.1] * 10 + [1] * 10)


def test_pdebench_compressible_flow():
    write_hdf5(
        "flow.hdf5", {"density": U[..., 0], "Vx": U[..., 1], "t-coordinate": np.r_[T, 4], **GRID}, eta=0.1, M=1.0
    )
    reading = read_directory()
    assert (reading.options.trajectory, reading.options.parameters) == (("density", "Vx"), ())
    assert_values(reading, "Vx", U[..., 1])
    assert resolve_directory(trajectory="Vx", forcing="density").input_points == tuple(GRID)


def test_pdebench_group_for_each_sample():
    grid = {"grid/x": X, "grid/y": Y, "grid/t": T}
    write_hdf5("data.h5", {f"{i:04}/{name}": v for i in range(10) for name, v in {"data": U[i], **grid}.items()})
    reading = read_directory()
    assert_values(reading, "data", U)
    np.testing.assert_array_equal(reading.times, T)


def test_pdebench_incompressible_flow():
    for seed, part in enumerate([slice(5), slice(5, None)]):
        arrays = {"velocity": U[part], "particles": U[part, ..., :1], "force": U[part, 3], "t": np.tile(T, (5, 1))}
        write_hdf5(f"ns_incom_inhom_2d_512-{seed}.h5", arrays, latestIndex=6, config="NU: 0.01")
    reading = read_directory()
    assert (reading.options.trajectory, reading.options.parameters) == (("velocity", "particles"), ("force",))
    assert_values(reading, "velocity", U)
    assert_values(reading, "force", U[:, 3])


def write_well_file(name, samples, viscosity):
    fields = {
        "t1_fields/velocity": (U[samples], True, True),
        "t0_fields/depth": (U[0, 0, :, :1, 0], False, False),
        "scalars/viscosity": (viscosity, False, False),
        "scalars/heating": (T**2, False, True),
    }
    with h5py.File(name, "w") as file:
        file.update({"dimensions/time": T, "dimensions/x": X, "dimensions/y": Y})
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        file.create_group("t2_fields").attrs["field_names"] = []
        for dimension, kind in (("x", "WALL"), ("y", "Periodic")):
            file[f"boundary_conditions/{dimension}/mask"] = np.zeros(6, bool)
            file[f"boundary_conditions/{dimension}"].attrs.update(bc_type=kind, associated_dims=[dimension])
        for field_name, (values, sample_varying, time_varying) in fields.items():
            dataset = file.create_dataset(field_name, data=values)
            dataset.attrs.update(sample_varying=sample_varying, time_varying=time_varying)


def test_the_well_roles_follow_the_axes():
    write_well_file("nu_1.hdf5", slice(4), 0.1)
    write_well_file("nu_2.hdf5", slice(4, None), 0.2)
    reading = read_directory()
    assert (reading.options.periodic, reading.options.forcing) == ("y", ("scalars/heating",))
    assert set(reading.options.parameters) == {"scalars/viscosity", "t0_fields/depth"}
    assert_values(reading, "t1_fields/velocity", U)
    assert_values(reading, "scalars/viscosity", [0.1] * 4 + [0.2] * 6)
    np.testing.assert_array_equal(reading.times, T)
    assert resolve_directory(periodic="none").periodic == "none"


def test_neuraloperator_has_channels_second():
    torch.save({"x": torch.tensor(U[:, :3, ..., 0]), "y": torch.tensor(U[:, 5:6, ..., 0])}, "darcy.pt")
    assert_values(read_directory(), "x", np.moveaxis(U[:, :3, ..., 0], 1, -1))


def test_neuraloperator_trajectory_starts_with_x():
    torch.save({"x": torch.tensor(U[:, 0, :, 0, 0]), "y": torch.tensor(U[..., 0, 0])}, "burgers.pt")
    assert_values(read_directory(), "y", U[..., 0, 0])
    assert resolve_directory().trajectory == ("y",)
    assert resolve_directory(input="x", output="y").trajectory == ()


def test_deepxde_files_are_batches():
    points = np.random.default_rng(1).random((6, 2))
    for index in range(2):
        np.savez(f"part_{index}.npz", X_train0=U[:, index, 0, :, 0], X_train1=points, y_train=U[:, index, :, 0, 1])
    reading = read_directory()
    assert (reading.sample_count, reading.options.output_points) == (20, ("X_train1",))


@pytest.mark.parametrize("pattern", ["Random_UnitCell_{}_10.npy", "{}.npy"])
def test_geo_fno_elasticity_has_samples_last(pattern):
    points = np.random.default_rng(1).random((17, 2, 30))
    for name, values in {"XY": points, "sigma": points.sum(1), "rr": np.ones((42, 30))}.items():
        np.save(pattern.format(name), values)
    output_name, points_name = (pattern.format(name).removesuffix(".npy") for name in ("sigma", "XY"))
    for reading in (read_directory(), read_directory(output=output_name, input_points=points_name)):
        assert_values(reading, output_name, points.sum(1).T)
        np.testing.assert_array_equal(reading.coordinates["input"].get_points(), points.transpose(2, 0, 1))


def test_geo_fno_airfoil_has_coordinates_and_channels_second():
    for name, grid in zip("XY", np.meshgrid(X, Y, indexing="ij"), strict=True):
        np.save(f"NACA_Cylinder_{name}.npy", grid + 1e-4 * U[:, 0, ..., 0])
    np.save("NACA_Cylinder_Q.npy", U[:, :5, ..., 1])
    reading = read_directory()
    assert (reading.options.input, reading.options.input_points) == ((), ("NACA_Cylinder_X", "NACA_Cylinder_Y"))
    assert_values(reading, "NACA_Cylinder_Q", np.moveaxis(U[:, :5, ..., 1], 1, -1))


def test_generated_files_need_no_options():
    np.savez("data.npz", u=U[..., 0], t=T)
    assert resolve_directory() == ReadOptions(trajectory=("u",), times=("t",))
    np.savez("data.npz", x=U[:, 0, :, 0], y=U[:, 1, :, 0], points=U[:, 2, :, 0])
    assert resolve_directory() == ReadOptions(input=("x",), output=("y",), input_points=("points",))


def test_defaults_are_not_used_beside_another_candidate():
    np.savez("data.npz", x=U[:, 0], y=U[:, 1], load=U[:, 2])
    with pytest.raises(ValueError, match="load could also be an input or an output"):
        resolve_directory()


def test_coordinates_called_x_and_y_are_not_the_defaults():
    xr.Dataset({"u": (("sample", "x", "y"), U[:, 0, ..., 0])}, {"x": X, "y": Y}).to_netcdf("data.nc")
    with pytest.raises(ValueError, match="no free array called x and y"):
        resolve_directory()


def test_tables_called_x_and_y_are_the_defaults():
    for name, header in {"x": "load,width", "y": "drag,lift"}.items():
        np.savetxt(f"{name}.csv", U[:, 0, 0, 0], delimiter=",", header=header, comments="")
    assert resolve_directory() == ReadOptions(input=("x",), output=("y",))


def test_trajectory_option_without_a_trajectory_raises():
    np.savez("data.npz", x=U[:, 0], y=U[:, 1], t=T)
    with pytest.raises(ValueError, match="times='t' requires trajectory"):
        resolve_directory(times="t")


def test_meshes_that_differ_need_no_input():
    for index in range(3):
        mesh = pyvista.Plane(i_size=1 + index, i_resolution=2, j_resolution=2)
        mesh.cell_data["pMean"] = np.arange(4.0)
        mesh.save(f"run_{index}.vtp")
    assert read_directory(output="pMean").coordinate_names == ["cell/points"]
    Path("cases.csv").write_text("run,speed\n0,1.5\n1,2.5\n2,3.5\n")
    with pytest.warns(FlowopWarning, match="the geometry is the only input: name speed"):
        resolve_directory(output="pMean")
