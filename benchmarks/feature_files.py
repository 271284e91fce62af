"""Reading one array from each file format, against the format's library, and generating each problem."""

from collections.abc import Callable
from typing import NamedTuple

import h5py
import numpy as np
import pyvista
import torch
import zarr
from common import (
    generate_synthetic_pairs,
    measure_in_fork,
    measure_median_seconds,
    print_header,
    print_measurement,
    run_flowop,
    run_in_fork,
    try_measure,
)
from scipy import io

from flowop.data.options import ReadOptions
from flowop.io.collection import open_catalog
from flowop.problems import generate_arrays

RESOLUTION = 32


class Format(NamedTuple):
    file_name: str
    write: Callable
    read: Callable
    sample_count: int = 1000


def write_hdf5(path, x, **settings):
    with h5py.File(path, "w", **settings) as file:
        file["x"] = x


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["x"][()]


def write_matlab_73(path, x):
    write_hdf5(path, x.T, userblock_size=512)
    with h5py.File(path, "r+") as file:
        file["x"].attrs["MATLAB_class"] = np.bytes_("single")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_netcdf(path, x):
    with h5py.File(path, "w") as file:
        values = file.create_dataset("x", data=x, compression="gzip", compression_opts=1, chunks=(1, *x.shape[1:]))
        for axis, name in enumerate(("sample", "row", "column")):
            file[name] = np.arange(x.shape[axis], dtype="f")
            file[name].make_scale(name)
            values.dims[axis].attach_scale(file[name])


def write_meshes(directory, x):
    directory.mkdir()
    mesh = pyvista.ImageData(dimensions=(*x.shape[1:], 1)).cast_to_unstructured_grid()
    for index, values in enumerate(x):
        mesh.point_data["x"] = values.ravel()
        mesh.save(directory / f"case_{index:05}.vtu")


def read_meshes(directory):
    return np.stack([pyvista.read(path)["x"] for path in sorted(directory.iterdir())])


def read_with_flowop(path):
    return open_catalog([path], ReadOptions())["x"].load()


FORMATS = {
    "`.npz`": Format("x.npz", lambda path, x: np.savez(path, x=x), lambda path: np.load(path)["x"]),
    "`.npy`": Format("x.npy", np.save, np.load),
    "`.pt`": Format(
        "x.pt", lambda path, x: torch.save(torch.from_numpy(x), path), lambda path: torch.load(path, weights_only=True)
    ),
    "MATLAB 5": Format("x.mat", lambda path, x: io.savemat(path, {"x": x}), lambda path: io.loadmat(path)["x"]),
    "MATLAB 7.3": Format("x73.mat", write_matlab_73, lambda path: read_hdf5(path).T),
    "HDF5": Format("x.h5", write_hdf5, read_hdf5),
    "NetCDF-4, compressed": Format("x.nc", write_netcdf, read_hdf5, 300),
    "Zarr": Format("x.zarr", lambda path, x: zarr.save_group(path, x=x), lambda path: zarr.open(path)["x"][...]),
    "CSV": Format(
        "x.csv",
        lambda path, x: np.savetxt(path, x.reshape(len(x), -1), "%.7g", ","),
        lambda path: np.loadtxt(path, delimiter=","),
        100,
    ),
    "A directory of `.vtu`": Format("meshes", write_meshes, read_meshes, 10),
}
GENERATORS = {
    "darcy": ("darcy", 20, {}),
    "darcy, solved at 421²": ("darcy", 2, {"resolution": 85, "solve_resolution": 421}),
    "darcy-3d": ("darcy-3d", 2, {}),
    "burgers": ("burgers", 8, {}),
    "burgers, 11 frames": ("burgers", 8, {"frames": 11}),
    "navier-stokes": ("navier-stokes", 2, {}),
    "antiderivative": ("antiderivative", 1000, {}),
    "holes": ("holes", 10, {}),
}


def write_samples(file_format, sample_count, directory):
    path = directory / str(sample_count) / file_format.file_name
    path.parent.mkdir(exist_ok=True)
    run_in_fork(lambda: file_format.write(path, generate_synthetic_pairs(sample_count, (RESOLUTION, RESOLUTION))[0]))
    return path


def measure_read(read, path):
    """Return the median milliseconds of three reads, and the gigabytes."""
    return run_in_fork(lambda: 1000 * measure_median_seconds(lambda: read(path), 3))


def measure_reader(file_format, directory):
    large_count = 10 * file_format.sample_count
    small_path = write_samples(file_format, file_format.sample_count, directory)
    large_path = write_samples(file_format, large_count, directory)
    small_usage, usage = measure_read(read_with_flowop, small_path), measure_read(read_with_flowop, large_path)
    cells = ["{:.4g} ms, {:.2f} GB".format(*values) for values in (usage, measure_read(file_format.read, large_path))]
    scaling = f"{usage[0] / small_usage[0]:.1f}×"
    return f"{large_count:,}", *cells, scaling, try_measure(run_flowop, "inspect", large_path)


def benchmark_readers(directory):
    print_header("Reader", f"Samples of {RESOLUTION}²", "flowop", "The format's library", "Scaling", "`flowop inspect`")
    for title, file_format in FORMATS.items():
        print_measurement(title, measure_reader, file_format, directory)


def measure_generator(problem, sample_count, settings, directory):
    small_usage = measure_in_fork(lambda: generate_arrays(problem, sample_count, **settings))
    usage = measure_in_fork(lambda: generate_arrays(problem, 10 * sample_count, **settings))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (settings | {"samples": sample_count}).items()]
    command_usage = try_measure(run_flowop, "generate", problem, "-o", directory / "data.npz", "--overwrite", *flags)
    return f"{10 * sample_count:,}", usage, f"{usage.seconds / small_usage.seconds:.1f}×", command_usage


def benchmark_generators(directory):
    print_header("Generator", "Samples", "`generate_arrays`", "Scaling", "`flowop generate`, a tenth of the samples")
    for title, arguments in GENERATORS.items():
        print_measurement(title, measure_generator, *arguments, directory)
