"""NumPy, PyTorch, MATLAB and HDF5 files, and the errors that every format shares."""

import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import torch
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

from flowop.data import indexing
from flowop.data.options import ReadOptions
from flowop.io.formats import detect_format, open_archive, open_file

X = np.random.default_rng(0).normal(size=(24, 12, 9))

pytestmark = pytest.mark.usefixtures("working_directory")


def open_arrays(path):
    return open_file(Path(path), ReadOptions())


def write_hdf5(path, values, name="x", **keywords):
    with h5py.File(path, "w") as file:
        file.create_dataset(name, data=values, **keywords)


def add_matlab_dataset(file, name, values, matlab_class="double"):
    if np.iscomplexobj(values):
        values = np.rec.fromarrays([values.real, values.imag], names="real,imag")
    dataset = file.create_dataset(name, data=values.T)
    dataset.attrs["MATLAB_class"] = np.bytes_(matlab_class)
    return dataset


def add_matlab_text(file, name, text):
    return add_matlab_dataset(file, name, np.frombuffer(text.encode("utf-16-le"), "<u2")[None], "char")


def write_matlab_73(path, values):
    with h5py.File(path, "w", userblock_size=512) as file:
        add_matlab_dataset(file, "data/x", values)


WRITERS = {
    "data.npz:x": lambda path, values: np.savez_compressed(path, x=values),
    "fortran.npy:": lambda path, values: np.save(path, np.asfortranarray(values)),
    "big_endian.npy:": lambda path, values: np.save(path, values.astype(values.dtype.newbyteorder(">"))),
    "data.pt:runs/0/x": lambda path, values: torch.save({"runs": [{"x": torch.tensor(values)}]}, path),
    "v5.mat:data/x": lambda path, values: savemat(path, {"data": {"x": values}}, do_compression=True),
    "v73.mat:data/x": write_matlab_73,
    "gzip.h5:run/x": lambda path, values: write_hdf5(path, values, "run/x", chunks=(24, 2, 2), compression="gzip"),
    "plain.zarr:run/x": lambda path, values: zarr.open_group(path, mode="w").create_array("run/x", data=values),
    "bare.zarr:": lambda path, values: zarr.create_array(path, data=values, zarr_format=2),
}


@pytest.mark.parametrize("key", WRITERS)
@pytest.mark.parametrize("values", [X, X + 1j * X**2], ids=["real", "complex"])
def test_every_format_returns_the_same_blocks(key, values):
    path, name = key.split(":")
    WRITERS[key](path, values)
    array = open_arrays(path)[name]
    assert array.values.is_monolithic == path.startswith(("data", "v5"))
    assert_array_equal(array.load(), values)
    assert_array_equal(array.values[np.array([5, 0, 5, 17])], values[[5, 0, 5, 17]])
    assert_array_equal(array.select(1, np.array([7, 1, 2])).load(), values[:, [7, 1, 2]])


@pytest.mark.parametrize("key", [key for key in WRITERS if "zarr" not in key])
def test_truncated_file_is_reported_as_damaged(key):
    path, name = key.split(":")
    WRITERS[key](path, X)
    Path(path).write_bytes(Path(path).read_bytes()[:3000])
    with pytest.raises(ValueError, match="truncated or damaged"):
        open_arrays(path)[name].load()


def test_hdf5_file_is_closed_between_reads():
    write_hdf5("data.h5", X)
    array = open_arrays("data.h5")["x"]
    array.load()
    write_hdf5("data.h5", 2 * X)
    assert_array_equal(array.load(), 2 * X)


def test_hdf5_attributes_text_and_records():
    with h5py.File("data.h5", "w") as file:
        file.attrs.update(Nu=0.1, empty=[], title="Burgers", nothing=h5py.Empty("f"))
        file.create_group("run").attrs["load"] = [1, 2]
        file["material"], file["fixed"] = ["steel", "béton"], np.array([b"a", b"bc"])
        file["records"] = np.array([(1.5, b"a"), (2.5, b"b")], [("mass", "f8"), ("tag", "S1")])
        file.create_dataset("vectors", (24, 12), np.dtype(("f8", (9,))))[...] = X
        file.create_dataset("ragged", (2,), h5py.vlen_dtype(float))
        file["loop"] = file["/"]
    arrays = open_arrays("data.h5")
    assert "sequences" in arrays.pop("ragged").error
    assert_array_equal(arrays.pop("vectors").values[np.array([1, 2, 9])], X[[1, 2, 9]])
    assert {name: array.load().tolist() for name, array in arrays.items()} == {
        "Nu": 0.1,
        "run/load": [1, 2],
        "material": ["steel", "béton"],
        "fixed": ["a", "bc"],
        "records/mass": [1.5, 2.5],
        "records/tag": ["a", "b"],
    }


def test_numpy_dates_and_text():
    np.savez("data.npz", t=np.array(["1970-01-02", "NaT"], "M8[D]"), names=np.array([b"a", b"bc"]))
    arrays = open_arrays("data.npz")
    assert_array_equal(arrays["t"].load(), [86400, np.nan])
    assert (arrays["t"].units, arrays["names"].load().tolist()) == ("seconds since 1970-01-01", ["a", "bc"])


def test_hdf5_dimension_scales_labels_units_and_packing():
    packed = np.round(10 * X).astype("i2")
    packed[3, 4, 5] = -999
    with h5py.File("data.nc", "w") as file:
        dataset = file.create_dataset("fields/a", data=packed)
        dataset.attrs.update({"_FillValue": np.int16(-999), "scale_factor": 0.5, "add_offset": 270.0, "units": "K"})
        dataset.dims[0].label, dataset.dims[2].label = "case", "x"
        for axis, name in ((1, "depth"), (2, "scales/second")):
            file.create_dataset(name, data=np.arange(X.shape[axis]) ** 2.0).make_scale()
            dataset.dims[axis].attach_scale(file[name])
    array = open_arrays("data.nc")["fields/a"]
    assert_array_equal(array.load(), np.where(packed == -999, np.nan, 270 + packed / 2))
    assert array.units == "K"
    labels = [(entry.kind, entry.name, entry.coordinate) for entry in array.dimensions]
    assert labels == [("sample", "case", ""), ("grid", "depth", "depth"), ("grid", "x", "scales/second")]


def test_hdf5_plugin_filters_are_read_without_importing_torch_or_xarray():
    with h5py.File("data.h5", "w") as file:
        for name in ("Zstd", "Blosc", "BZip2", "LZ4"):
            file.create_dataset(name, data=np.ones(4096), **getattr(hdf5plugin, name)())
    script = """if True:
        import os, pathlib, sys
        os.environ.pop("HDF5_PLUGIN_PATH", None)
        from flowop.io.formats import open_file
        assert [array.load().sum() for array in open_file(pathlib.Path("data.h5"), None).values()] == [4096] * 4
        assert not {"torch", "xarray", "pyvista", "pandas"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_unknown_hdf5_filter_is_named():
    with h5py.File("data.h5", "w") as file:
        file.create_dataset("x", (8,), "f8", compression=32999, allow_unknown_filter=True)
    with pytest.raises(ValueError, match="x: it needs the HDF5 compression filter 32999"):
        open_arrays("data.h5")["x"].load()


@pytest.mark.parametrize("is_netcdf", [False, True])
@pytest.mark.parametrize("method", ["link", "soft link", "storage", "virtual"])
def test_hdf5_does_not_read_other_files(method, is_netcdf):
    write_hdf5("other.h5", X)
    with h5py.File("data.h5", "w") as file:
        file["y"] = X
        if is_netcdf:
            file.attrs["_NCProperties"] = np.bytes_("version=2")
        if method == "storage":
            file.create_dataset("x", data=X, external="raw.bin")
        elif method == "virtual":
            layout = h5py.VirtualLayout(X.shape, X.dtype)
            layout[:] = h5py.VirtualSource("other.h5", "x", X.shape)
            file.create_virtual_dataset("x", layout)
        else:
            file["other"] = h5py.ExternalLink("other.h5", "/")
            file["x"] = h5py.ExternalLink("other.h5", "x") if method == "link" else h5py.SoftLink("/other/x")
    arrays = open_arrays("data.h5")
    assert_array_equal(arrays["y"].load(), X)
    with pytest.raises(ValueError, match="x: its values lie in other files"):
        arrays["x"].load()


def test_locked_file_is_not_reported_as_damaged():
    script = "import h5py; file = h5py.File('data.h5', 'w', locking=True); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(ValueError, match="locked by a program"):
            open_arrays("data.h5")
        writer.communicate(b"\n")


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_matlab_text_and_cells(version):
    matrices = [X[0], X[1]]
    if version == "5":
        cells = np.empty(2, object)
        cells[:] = matrices
        savemat("data.mat", {"note": "béton", "names": np.array(["a", "bc"], object), "cells": cells})
    else:
        with h5py.File("data.mat", "w", userblock_size=512) as file:
            add_matlab_text(file, "note", "béton")
            texts = [add_matlab_text(file, f"#refs#/{text}", text).ref for text in ("a", "bc")]
            cells = [add_matlab_dataset(file, f"#refs#/{i}", matrix).ref for i, matrix in enumerate(matrices)]
            file["names"], file["cells"] = np.array([texts], h5py.ref_dtype), np.array([cells], h5py.ref_dtype)
    assert {name: array.load().tolist() for name, array in open_arrays("data.mat").items()} == {
        "note": "béton",
        "names": ["a", "bc"],
        "cells/0": X[0].tolist(),
        "cells/1": X[1].tolist(),
    }


@pytest.mark.filterwarnings("ignore:Validating sparse")
def test_sparse_and_bfloat16_values_are_converted():
    savemat("data.mat", {"x": sparse.eye_array(3, format="csc")})
    torch.save({"x": torch.eye(3).to_sparse(), "y": torch.eye(3).bfloat16(), "nu": 0.5}, "data.pt")
    for array in (open_arrays("data.mat")["x"], open_arrays("data.pt")["x"], open_arrays("data.pt")["y"]):
        assert_array_equal(array.load(), np.eye(3))
    assert open_arrays("data.pt")["nu"].load() == 0.5


class CreatesFile:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.filterwarnings("ignore:The Pickle codec")
def test_nothing_is_unpickled():
    torch.save({"x": CreatesFile()}, "data.pt")
    np.save("data.npy", np.array([CreatesFile()]))
    Path("pickle.npy").write_bytes(pickle.dumps(CreatesFile()))
    zarr.create_array("data.zarr", shape=(1,), dtype="f8", zarr_format=2)
    metadata_path = Path("data.zarr/.zarray")
    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_text()) | {"compressor": {"id": "pickle"}}))
    Path("data.zarr/0").write_bytes(pickle.dumps(CreatesFile()))
    for path in ("data.pt", "data.npy", "pickle.npy", "data.zarr"):
        with pytest.raises(ValueError, match="could run code"):
            open_arrays(path)[""].load()
    assert not Path("unpickled").exists()


def test_suggested_conversion_of_an_object_array_works():
    pair = np.empty(2, object)
    pair[:] = X[0], X[1, :, :1]
    np.savez("it's.npz", X=pair, y=X[2])
    command = open_arrays("it's.npz")["X"].error.partition("python -c ")[2]
    subprocess.run(f"{sys.executable} -c {command}", shell=True, check=True)
    arrays = open_arrays("it's-plain.npz")
    for name, expected in {"X0": X[0], "X1": X[1, :, :1], "y": X[2]}.items():
        assert_array_equal(arrays[name].load(), expected)


def test_oversized_array_is_rejected_before_it_is_unpacked():
    with zipfile.ZipFile("data.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**5)})
    with pytest.raises(ValueError, match=r"800\.0 GB would have to be loaded"):
        open_arrays("data.npz")["x"].values[:1]


@pytest.mark.parametrize("key", ["data.npz:x", "data.pt:runs/0/x", "v73.mat:data/x", "plain.zarr:run/x"])
def test_array_count_is_limited(key, monkeypatch):
    path = key.partition(":")[0]
    WRITERS[key](path, X)
    monkeypatch.setattr(indexing, "MAX_ARRAY_COUNT", 0)
    with pytest.raises(ValueError, match="more than the limit of 0 arrays"):
        open_arrays(path)


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("a.mat", b"# Created by Octave 9.2.0\n# name: x\n# type: matrix\n" + b" 1 2\n" * 40, "save -v7"),
        ("a.mat", b"   1.0000000e+00   2.0000000e+00\n" * 40, "without -ascii"),
        ("a.h5", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.pt", b"<!DOCTYPE html><html></html>", "web page"),
        ("a.hdf", b"\x0e\x03\x13\x01" + bytes(100), "HDF4"),
        ("a.nc", b"", "empty"),
        ("a.xyz123", b"1", "unknown extension"),
    ],
    ids=range(7),
)
def test_other_content_is_named(path, content, cause):
    Path(path).write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        open_arrays(path)


@pytest.mark.parametrize(
    ("key", "suffix"),
    [
        ("gzip.h5:run/x", ".npz"),
        ("data.npz:x", ".npy"),
        ("data.npz:x", ".pt"),
        ("data.pt:runs/0/x", ".npz"),
        ("fortran.npy:", ".mat"),
        ("v5.mat:data/x", ".h5"),
    ],
)
def test_wrong_extension_is_named(key, suffix):
    path = Path(key.partition(":")[0])
    WRITERS[key](path, X)
    with pytest.raises(ValueError, match=rf"rename it.* \{path.suffix}"):
        open_arrays(path.rename(f"renamed{suffix}"))


def test_missing_extra_is_named(monkeypatch):
    zarr.create_array("data.zarr", data=X)
    monkeypatch.delitem(sys.modules, "flowop.io.formats.zarr_stores", raising=False)
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(ValueError, match=r"pip install 'flowop\[zarr\]'"):
        open_arrays("data.zarr")


def test_formats_are_detected():
    with zipfile.ZipFile("tables.zip", "w") as archive:
        archive.writestr("runs/load.csv", "a,b\n1.5,2\n3,7\n")
    Path("abaqus.inp").write_text("*Heading\n")
    Path("directory.h5").mkdir()
    assert list(open_archive(Path("tables.zip"), ReadOptions())) == [Path("tables.zip/runs/load.csv")]
    assert open_archive(Path("a.npz"), ReadOptions()) is None
    assert detect_format(Path("A.CSV.GZ")).is_table
    assert detect_format(Path("a.STL")).is_mesh
    assert [detect_format(Path(path)) for path in ("abaqus.inp", "directory.h5", "notes.md")] == [None] * 3
