"""`flowop.load_dataset` and `flowop inspect` on generated files, against the format's library reading the same data.

A time is the median of several forked processes, each warmed up on a tiny input of the same kind, so it excludes
imports. Its memory is the increase of the process's peak. The last column is the whole command, imports included.
"""

import argparse
import contextlib
import io
import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyvista
import xarray as xr
from common import (
    generate_synthetic_pairs,
    measure_in_fork,
    print_header,
    print_measurement,
    run_flowop,
    run_in_fork,
    try_measure,
)

from flowop import cli, load_dataset
from flowop.messages import suppress_output

POINT_COUNT = 128
GRID_SHAPE = (32, 32)
NETCDF_SHAPE = (64, 64)
WARM_UP_SAMPLES = 12


class Workload(NamedTuple):
    title: str
    write: Callable
    """Takes an empty directory and the number of samples."""
    read: Callable
    """Reads that directory with the format's library."""
    options: dict[str, str]
    """Of `load_dataset`, and as flags of `flowop inspect`."""
    sample_counts: tuple[int, int]


def write_npz_files(directory, sample_count):
    x, y = generate_synthetic_pairs(sample_count, GRID_SHAPE)
    for index in range(sample_count):
        np.savez(directory / f"case_{index}.npz", f=x[index], u=y[index])


def read_npz_files(directory):
    def read_file(path):
        with np.load(path) as arrays:
            return arrays["f"], arrays["u"]

    return np.array([read_file(path) for path in sorted(directory.iterdir())])


def write_meshes(directory, sample_count):
    """Write triangle meshes with distinct points, and a table of their parameters in another order."""
    rng = np.random.default_rng(0)
    template = pyvista.ImageData(dimensions=(*GRID_SHAPE, 1)).cast_to_unstructured_grid().triangulate()
    table = pd.DataFrame({"case": [f"case_{index}" for index in range(sample_count)]})
    table["stretch"] = rng.uniform(1, 2, sample_count)
    _, fields = generate_synthetic_pairs(sample_count, GRID_SHAPE)
    for name, stretch, field in zip(table["case"], table["stretch"], fields, strict=True):
        mesh = template.scale([stretch, 1, 1])
        mesh.point_data["u"] = field.ravel()
        mesh.save(directory / f"{name}.vtu")
    table.sample(frac=1, random_state=rng).to_csv(directory / "cases.csv", index=False)


def read_meshes(directory):
    table = pd.read_csv(directory / "cases.csv")
    meshes = (pyvista.read(directory / f"{name}.vtu") for name in table["case"])
    return table, [(np.array(mesh.points), np.array(mesh["u"])) for mesh in meshes]


def write_netcdf(directory, sample_count):
    x, y = generate_synthetic_pairs(sample_count, NETCDF_SHAPE)
    dimensions = "sample", "y", "x"
    coordinates = {name: np.linspace(0, 1, size) for name, size in zip("yx", NETCDF_SHAPE, strict=True)}
    xr.Dataset({"f": (dimensions, x), "u": (dimensions, y)}, coordinates).to_netcdf(directory / "data.nc")


def read_netcdf(directory):
    return xr.load_dataset(directory / "data.nc")


def write_wide_csv(directory, sample_count):
    values = np.hstack(generate_synthetic_pairs(sample_count, (POINT_COUNT,)))
    columns = [f"{name}_{index}" for name in "fu" for index in range(POINT_COUNT)]
    pd.DataFrame(values, columns=columns).to_csv(directory / "data.csv", index=False)


def write_long_csv(directory, sample_count):
    x, y = generate_synthetic_pairs(sample_count, (POINT_COUNT,))
    index = pd.MultiIndex.from_product([range(sample_count), np.linspace(0, 1, POINT_COUNT)], names=["sample", "x"])
    pd.DataFrame({"f": x.ravel(), "u": y.ravel()}, index).to_csv(directory / "data.csv")


def read_csv(directory):
    return pd.read_csv(directory / "data.csv")


FIELDS = {"input": "f", "output": "u"}
WORKLOADS = {
    "npz": Workload("Small `.npz` files; `numpy.load`", write_npz_files, read_npz_files, FIELDS, (1000, 10_000)),
    "meshes": Workload(
        "`.vtu` files and a keyed CSV table; `pyvista.read`",
        write_meshes,
        read_meshes,
        {"input": "stretch", "output": "u"},
        (100, 1000),
    ),
    "netcdf": Workload("A NetCDF file; `xarray.load_dataset`", write_netcdf, read_netcdf, FIELDS, (1000, 10_000)),
    "wide-csv": Workload("A wide CSV file; `pandas.read_csv`", write_wide_csv, read_csv, FIELDS, (2000, 20_000)),
    "long-csv": Workload("A long CSV file; `pandas.read_csv`", write_long_csv, read_csv, FIELDS, (1000, 10_000)),
}


def load_values(workload, directory):
    """Return all values of the dataset, including those of a file large enough to be streamed."""
    with suppress_output():
        dataset = load_dataset(directory, **workload.options)
    return [variable.values[:] for variable in dataset.variables]


def get_inspect_arguments(workload, directory):
    return ["inspect", str(directory), *(f"--{name}={value}" for name, value in workload.options.items())]


def run_inspect(workload, directory):
    with contextlib.redirect_stdout(io.StringIO()), suppress_output():
        cli.main(get_inspect_arguments(workload, directory))


@contextlib.contextmanager
def write_temporary_files(workload, sample_count):
    with tempfile.TemporaryDirectory() as name:
        run_in_fork(lambda: workload.write(Path(name), sample_count))
        yield Path(name)


def measure_workload(workload, sample_count, repeat_count):
    with (
        write_temporary_files(workload, WARM_UP_SAMPLES) as warm_up_directory,
        write_temporary_files(workload, sample_count) as directory,
    ):

        def measure_reader(read):
            run = partial(measure_in_fork, partial(read, directory), warm_up=partial(read, warm_up_directory))
            return sorted(run() for _ in range(repeat_count))[repeat_count // 2]

        def compare_with_library(read):
            usage = measure_reader(partial(read, workload))
            return f"{usage}; **{usage.seconds / library_usage.seconds:.1f}×**"

        library_usage = measure_reader(workload.read)
        return (
            f"{sample_count:,}",
            f"{sum(path.stat().st_size for path in directory.iterdir()) / 1e6:.1f}",
            library_usage,
            try_measure(compare_with_library, load_values),
            try_measure(compare_with_library, run_inspect),
            try_measure(run_flowop, *get_inspect_arguments(workload, directory)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of samples")
    parser.add_argument("--repeats", type=int, default=3, help="the number of processes for each median")
    options = parser.parse_args()
    columns = "Library", "`load_dataset`; ratio", "`inspect`; ratio", "`flowop inspect`, whole process"
    print_header("Data; library", "Samples", "Size, MB", *columns)
    for name in options.only:
        workload = WORKLOADS[name]
        for sample_count in workload.sample_counts:
            scaled_count = math.ceil(options.scale * sample_count)
            print_measurement(workload.title, measure_workload, workload, scaled_count, options.repeats)


if __name__ == "__main__":
    main()
