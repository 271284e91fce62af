"""Many files or groups become samples."""

import gc
import json
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import pyvista
import xarray as xr
from scipy.io import savemat

from flowop.data import lazy
from flowop.data.axes import SingleRecordError
from flowop.data.options import ReadOptions
from flowop.io.collection import open_catalog
from flowop.io.reading import read_catalog
from flowop.messages import FlowopWarning

X = np.random.default_rng(0).normal(size=(24, 12, 9)).cumsum(1).cumsum(2)
Y = X**2

pytestmark = pytest.mark.usefixtures("working_directory")


def open_paths(paths, sample_ranks=None, **options):
    return open_catalog([Path(path) for path in paths.split()], ReadOptions.from_keywords(options), sample_ranks)


def make_path(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return name


def write_hdf5(name, arrays):
    with h5py.File(make_path(name), "w") as file:
        file.update(arrays)


def make_mesh(value=None, size=3, length=1.0, time=None):
    mesh = pyvista.ImageData(dimensions=(size, 3, 1), spacing=(length, 1, 1)).cast_to_unstructured_grid()
    if value is not None:
        mesh["p"], mesh["U"] = np.full(mesh.n_points, float(value)), value + mesh.points
    if time is not None:
        mesh.field_data["TimeValue"] = [time]
    return mesh


def write_mesh(name, *arguments, **keywords):
    mesh = make_mesh(*arguments, **keywords)
    (mesh if name.endswith(".vtu") else mesh.extract_surface(algorithm=None).triangulate()).save(make_path(name))


def write_bare_arrays(index, x, y):
    np.save(f"data/x_{index}.npy", x)
    np.save(f"data/y_{index:03}.npy", y)


def write_directories(index, x, y):
    np.save(make_path(f"data/x/{index}.npy"), x)
    np.save(make_path(f"data/y/{index}.npy"), y)


def write_case_directory(index, x, y):
    np.savez(make_path(f"data/case_{index}/in.npz"), x=x)
    savemat(f"data/case_{index}/result.mat", {"y": y})


@pytest.mark.parametrize(
    "write_sample",
    [
        lambda index, x, y: np.savez(f"data/case_{index}.npz", x=x, y=y),
        lambda index, x, y: np.savez(f"data/{chr(97 + index)}.npz", x=x, y=y),
        lambda index, x, y: savemat(f"data/{index}.mat", {"x": x, "y": y}),
        lambda index, x, y: [np.savetxt(f"data/{n}_{index}.csv", a, delimiter=",") for n, a in (("x", x), ("y", y))],
        write_bare_arrays,
        write_directories,
        write_case_directory,
    ],
)
@pytest.mark.parametrize("is_released", [False, True])
def test_one_sample_in_each_file(write_sample, is_released, monkeypatch):
    Path("data").mkdir()
    for index in range(12):
        write_sample(index, X[index], Y[index])
    if is_released:
        monkeypatch.setattr(lazy, "MAX_LOADED_BYTES", 100)
    catalog = open_paths("data")
    assert catalog["x"].find_axis("sample") == 0
    np.testing.assert_array_equal(catalog["x"].load(), X[:12])
    np.testing.assert_array_equal(catalog["y"].values[np.array([5, 0, 5])], Y[[5, 0, 5]])


def test_batches_are_concatenated_and_share_their_grid():
    for name, part in {"9": slice(10), "10": slice(10, None)}.items():
        write_hdf5(f"part{name}.h5", {"x": X[part], "grid": np.arange(12.0), "nu": float(name)})
    catalog = open_paths("part10.h5 part9.h5")
    np.testing.assert_array_equal(catalog["x"].load(), X)
    assert catalog["grid"].shape == (12,)
    assert catalog["nu"].load().tolist() == [9] * 10 + [10] * 14


def test_groups_of_one_file_are_samples():
    write_hdf5("groups.h5", {f"runs/case{index}/u": X[index] for index in range(12)})
    array = open_paths("groups.h5", each="sample")["u"]
    assert open_paths("groups.h5")["u"].shape == array.shape
    np.testing.assert_array_equal(array.load(), X[:12])
    assert array.dimensions[0].labels[-2:] == ("case10", "case11")


def test_few_smooth_files_require_the_each_option():
    for index in range(4):
        np.savez(f"{index}.npz", y=Y[index])
    with pytest.raises(ValueError, match="each='sample' or each='batch'"):
        open_paths("*.npz")["y"]
    np.testing.assert_array_equal(open_paths("*.npz", each="sample")["y"].load(), Y[:4])
    np.testing.assert_array_equal(open_paths("*.npz", each="batch")["y"].load(), Y[:4].reshape(48, 9))
    np.testing.assert_array_equal(open_paths("*.npz", {"y": 2})["y"].load(), Y[:4])


@pytest.mark.parametrize(("first_dimension", "shape"), [("sample", (36, 9)), ("time", (3, 12, 9))])
def test_labels_decide_between_sample_and_batch(first_dimension, shape):
    for index in range(3):
        xr.Dataset({"u": ((first_dimension, "x"), X[index])}).to_netcdf(f"{index}.nc")
    np.testing.assert_array_equal(open_paths(".")["u"].load(), X[:3].reshape(shape))


def test_missing_file_does_not_shift_the_pairs():
    Path("data").mkdir()
    for index in range(12):
        write_bare_arrays(index, X[index], Y[index])
    Path("data/x_3.npy").unlink()
    Path("data/y_007.npy").unlink()
    with pytest.raises(ValueError, match=r"matches (x_7|y_003): a file is missing"):
        read_catalog(open_paths("data"), ReadOptions())


def test_training_and_test_series_are_paired_separately():
    for split, count in {"train": 5, "test": 3}.items():
        for index in range(count):
            np.save(f"x_{split}_{index}.npy", X[index, 0])
            np.save(f"y_{split}_{index}.npy", Y[index, 0])
    catalog = open_paths(".")
    assert [len(catalog[name].load()) for name in ("x_train", "y_train", "x_test", "y_test")] == [5, 5, 3, 3]


def test_training_and_test_batches_are_not_mixed():
    np.savez("train.npz", x=X[:12])
    np.savez("test.npz", x=X[12:])
    with pytest.raises(ValueError, match="both training and test files"):
        open_paths(".")["x"]


@pytest.mark.parametrize("names", [("inputs", "outputs"), ("before", "after")])
def test_file_name_tells_equal_array_names_apart(names):
    for name, values in zip(names, (X, Y), strict=True):
        write_hdf5(f"{name}.h5", {"data": values})
    catalog = open_paths(".", input=f"{names[0]}/data", output=f"{names[1]}/data")
    np.testing.assert_array_equal(catalog[f"{names[1]}/data"].load(), Y)


def test_series_of_tables_with_one_header_are_told_apart_by_name():
    for index in range(3):
        for name, values in {"load": X, "stress": Y}.items():
            np.savetxt(f"{name}_{index}.csv", values[index, 0], header="value", comments="")
    np.testing.assert_array_equal(open_paths(".", input="load", output="stress")["stress"].load()[..., 0], Y[:3, 0])


def test_shared_file_gets_no_sample_axis():
    for index in range(3):
        np.savez(f"{index}.npz", u=X[index])
    np.save("grid.npy", X[5])
    assert open_paths(".", each="sample")["grid"].shape == (12, 9)


def test_linked_directories_are_visited_once():
    for index in range(2):
        np.savez(make_path(f"store/case_{index}/result.npz"), u=np.full(4, index))
    Path("data").mkdir()
    Path("data/cases").symlink_to("../store")
    Path("store/latest").symlink_to("case_1")
    Path("store/loop").symlink_to("../data")
    assert open_paths("data")["u"].dimensions[0].labels == ("case_0/result", "case_1/result")


def test_single_file_answers_to_the_name_of_its_series():
    np.save("u_7.npy", X[0])
    np.testing.assert_array_equal(open_paths("u_7.npy", {"u": 2})["u"].load(), X[0])


@pytest.mark.parametrize(
    "names",
    [
        "case_0.05 case_0.1 case_0.15 case_0.2 case_0.25",
        "case_-4 case_-2 case_-0.5 case_0 case_2 case_+10",
        "aoa-4 aoa-2 aoa0 aoa2 aoa10",
        "nu=1e-4 nu=5e-4 nu=1E-3 nu=0.01 nu=1e+00",
        "Re5e5 Re1e6 Re2.5e6",
        "m0p05 m0p1 m0p25",
        "aoa_m4 aoa_m2 aoa_0 aoa_2",
        "case-1 case-2 case-10",
        "run_1-5 run_1-10 run_2-1",
        "2020-01-15 2020-02-01 2020-10-01 2021-01-01",
        "v2020.1.5 v2020.1.20 v2020.10.1",
        "-10/u -2/u 3/u",
    ],
)
def test_files_are_in_numeric_order(names):
    for index, name in enumerate(names.split()):
        np.savez(make_path(f"data/{name}.npz"), u=np.full(4, index))
    assert open_paths("data")["u"].load()[:, 0].tolist() == list(range(len(names.split())))


def test_unrelated_files_are_skipped():
    np.savez(make_path("data/train.npz"), x=X, y=Y)
    np.savez(make_path("data/prediction.npz"), y=Y)
    np.savez(make_path("data/runs/first/held.npz"), y=Y)
    texts = {
        "README.txt": "1 2\n3 4\n",
        "solver.log.txt": "1 2\n3 4\n",
        "about.txt": "The results of March.\nAsk Kim about them.\n",
        "settings.json": json.dumps({"solver": "direct"}),
        "restart.dat": "\0\1\2",
        "runs/first/metrics.json": json.dumps({"x": 1}),
        "runs/first/model.safetensors": "",
    }
    for name, text in texts.items():
        Path("data", name).write_text(text)
    for paths in ("data", "data/*", "data/README.txt data/runs/first data/train.npz"):
        catalog = open_paths(paths)
        assert (list(catalog.visible), catalog.paths) == (["x", "y"], [Path("data/train.npz")])


def test_unreadable_table_raises_in_a_series_and_is_reported_otherwise():
    for index in range(3):
        np.savetxt(f"u_{index}.csv", X[index, 0])
    Path("other.csv").write_text("")
    with pytest.warns(FlowopWarning, match=r"skipped .*other\.csv"):
        assert open_paths(".")["u"].shape[0] == 3
    Path("other.csv").rename("u_3.csv")
    with pytest.raises(ValueError, match=r"u_3\.csv"):
        open_paths(".")


@pytest.mark.parametrize(
    ("paths", "message"), [("absent", "no such file"), ("empty", "holds no file"), ("", "name at")]
)
def test_invalid_paths_raise(paths, message):
    Path("empty").mkdir()
    with pytest.raises(ValueError, match=message):
        open_paths(paths)


def test_tables_in_a_zip_file_are_gathered():
    with zipfile.ZipFile("data.zip", "w") as archive:
        for index in (10, 2, 1):
            archive.writestr(f"data/u_{index}.csv", f"{index}\n0.5\n7\n")
    catalog = open_paths("data.zip")
    assert (catalog["u"].load()[:, 0, 0].tolist(), catalog.paths) == ([1, 2, 10], [Path("data.zip")])


def test_memory_stays_bounded_for_monolithic_files(monkeypatch):
    monkeypatch.setattr(lazy, "MAX_LOADED_BYTES", 2**19)
    for index in range(30):
        savemat(f"{index}.mat", {"u": np.full((2**15, 1), float(index))})
    open_paths("0.mat")
    tracemalloc.start()
    catalog = open_paths(".")
    gc.collect()
    resident_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert resident_bytes < 8 * 2**18
    assert catalog["u"].values[np.array([29, 3])][:, 0, 0].tolist() == [29, 3]


class TestMatching:
    LATITUDES, LONGITUDES = np.linspace(-55, 55, 12), np.arange(9) * 40.0

    def make_dataset(self, index):
        coordinates = {"lat": self.LATITUDES, "lon": ("lon", self.LONGITUDES, {"units": "degrees_east"})}
        return xr.Dataset({"T": (("lat", "lon"), 280 + X[index], {"units": "K"})}, coordinates)

    def write_files(self, changed):
        for index, dataset in enumerate([self.make_dataset(0), changed, self.make_dataset(2)]):
            dataset.to_netcdf(f"run_{index}.nc")

    @pytest.mark.parametrize(
        "change",
        [
            lambda data: data.transpose("lon", "lat"),
            lambda data: data.isel(lat=slice(None, None, -1)),
            lambda data: data.assign_coords(lon=data.lon.copy(data=(data.lon.values + 180) % 360 - 180)).sortby("lon"),
            lambda data: data.assign(T=(data["T"] - 273.15).assign_attrs(units="degC")),
        ],
        ids=["dimension order", "direction", "longitude wrap", "units"],
    )
    def test_variables_are_converted_to_the_first_file(self, change):
        self.write_files(change(self.make_dataset(1)))
        catalog = open_paths(".")
        np.testing.assert_allclose(catalog["T"].load(), 280 + X[:3])
        np.testing.assert_array_equal(catalog["lon"].load(), self.LONGITUDES)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda data: data.assign(T=data["T"].assign_attrs(units="Pa")), "in run_1.nc, the units 'Pa'"),
            (lambda data: data.assign_coords(lat=data.lat + 5), "lat in run_1.nc differs"),
            (lambda data: data.isel(lat=slice(8)), "lat in run_1.nc differs"),
            (lambda data: data.rename(lat="depth"), r"in run_1.nc, the dimensions are \(depth, lon\)"),
            (lambda data: data.rename(T="other"), "missing from run_1.nc"),
        ],
    )
    def test_incompatible_variable_raises_with_the_file(self, change, message):
        self.write_files(change(self.make_dataset(1)))
        with pytest.raises(ValueError, match=message):
            open_paths(".")["T"]

    def test_times_are_converted_to_one_unit(self):
        for index, step in enumerate(["1D", "6h", "1D"]):
            times = xr.date_range(f"202{index}-01-01", periods=12, freq=step)
            xr.Dataset({"u": (("time", "x"), X[index])}, {"time": times}).to_netcdf(f"run_{index}.nc")
        steps = np.diff(open_paths(".")["time"].load())
        np.testing.assert_allclose(steps / steps[0, 0], np.repeat([[1], [0.25], [1]], 11, 1))

    def test_one_axis_with_different_positions_becomes_points(self):
        for index in range(3):
            xr.Dataset({"u": ("x", X[index, 0])}, {"x": np.arange(9.0) * (index + 1)}).to_netcdf(f"run_{index}.nc")
        catalog = open_paths(".")
        assert catalog["u"].coordinates == ("x",)
        assert catalog["x"].load()[:, -1].tolist() == [8, 16, 24]

    def test_columns_are_matched_by_header_and_units(self):
        for index, text in enumerate(["T (K),p\n300,1\n310,2\n", "p,T (degC)\n3,0\n4,10\n", "T (K),p\n1,5\n2,6\n"]):
            Path(f"run_{index}.csv").write_text(text)
        catalog = open_paths(".")
        expected = [[[300, 1], [310, 2]], [[273.15, 3], [283.15, 4]], [[1, 5], [2, 6]]]
        np.testing.assert_allclose(catalog["run"].load(), expected)
        np.testing.assert_allclose(catalog["T"].load(), np.array(expected)[..., :1])

    @pytest.mark.parametrize("has_nodes", [True, False])
    @pytest.mark.parametrize("shift", [0, 1e-4])
    def test_exports_share_their_points_in_any_units_and_row_order(self, has_nodes, shift):
        points = np.random.default_rng(0).uniform(size=(8, 2))
        for index, (units, factor) in enumerate([("m", 1), ("mm", 1000), ("m", 1)]):
            rows = np.c_[np.arange(1, 9), (points + shift * index) * factor, np.arange(8) + 10 * index]
            names = ["Node Number", f"X Location ({units})", f"Y Location ({units})", "S"][not has_nodes :]
            rows = np.roll(rows, 3 * index, 0)[:, int(not has_nodes) :]
            np.savetxt(f"run_{index}.csv", rows, "%.8g", ",", header=",".join(names), comments="")
        catalog = open_paths(".")
        assert (catalog["X Location"].find_axis("sample") is None) == (not shift)
        if has_nodes or not shift:
            np.testing.assert_array_equal(catalog["S"].load()[..., 0], np.arange(8) + 10 * np.c_[:3])


class TestMeshes:
    @pytest.mark.parametrize("is_released", [False, True])
    def test_each_sample_keeps_its_mesh(self, is_released, monkeypatch):
        for index in range(3):
            write_mesh(f"{index}.vtu", index, size=8 + index)
        if is_released:
            monkeypatch.setattr(lazy, "MAX_LOADED_BYTES", 100)
        catalog = open_paths(".")
        assert catalog["p"].lengths == catalog["points"].lengths == (24, 27, 30)
        assert np.isfinite(catalog["U"].load()).sum((1, 2)).tolist() == [72, 81, 90]
        assert [load_mesh().cell_sizes.sum() for load_mesh in catalog["points"].meshes] == [14, 16, 18]

    def test_identical_meshes_are_shared(self):
        for index in range(3):
            write_mesh(f"{index}.vtu", index)
        points = open_paths(".")["points"]
        assert (points.shape, len(points.meshes)) == ((9, 3), 1)

    @pytest.mark.parametrize("paths", [".", "*/*.vtu"])
    def test_parts_of_an_index_file_are_not_samples(self, paths):
        template = (
            '<VTKFile type="PUnstructuredGrid"><PUnstructuredGrid><PPointData><PDataArray type="Float64" Name="p"/>'
        )
        template += '</PPointData><PPoints><PDataArray type="Float64" NumberOfComponents="3"/></PPoints>{}'
        template += "</PUnstructuredGrid></VTKFile>"
        for index in range(3):
            for piece in range(2):
                make_mesh(index).translate((2 * piece, 0, 0)).save(make_path(f"case{index}/{piece}.vtu"))
            pieces = "".join(f'<Piece Source="case{index}/{piece}.vtu"/>' for piece in range(2))
            Path(f"case{index}.pvtu").write_text(template.format(pieces))
        catalog = open_paths(paths)
        assert catalog["p"].load()[:, 0].tolist() == [0, 1, 2]
        assert len(catalog.paths) == 9

    def test_partitions_without_an_index_file_raise(self):
        for index in range(4):
            write_mesh(f"case{index // 2}_proc{index % 2}.vtu", index)
        with pytest.raises(ValueError, match="mesh partition"):
            open_paths(".")

    @pytest.mark.parametrize(
        ("names", "main", "patch"),
        [
            ("run_{0}/interior.vtu run_{0}/boundary/lid.vtp run_{0}/boundary/sides.vtp", "p", "lid/p"),
            ("{1}/fluid.vtu {1}/lid.vtu {1}/sides.vtu", "fluid/p", "lid/p"),
            ("run_{0}/volume_{0}.vtu run_{0}/lid_{0}.vtp", "volume/p", "lid/p"),
            ("run_{0}_internal.vtu run_{0}_wall.vtu", "p", "wall/p"),
            ("fluid_{0}.vtu lid_{0}.vtp", "fluid/p", "lid/p"),
        ],
    )
    def test_patches_are_parts_of_one_sample(self, names, main, patch):
        for index, design in enumerate(["base", "long", "wide"]):
            for offset, name in enumerate(names.format(index, design).split()):
                write_mesh(name, 10 * offset + index, size=3 + offset, length=1 + index)
        catalog = open_paths(".")
        assert catalog[main].load()[:, 0].tolist() == [0, 1, 2]
        assert catalog[patch].load()[:, 0].tolist() == [10, 11, 12]
        assert catalog[catalog[patch].coordinates[0]].shape == (3, 12, 3)

    @pytest.mark.parametrize(
        "names",
        [
            "wing_1 wing_2 tail_1 tail_2",
            "Re1/run_1 Re1/run_2 Re2/run_1 Re2/run_2",
            "a b c d",
            "Re1/aoa_1 Re2/aoa_1 Re2/aoa_2 Re3/aoa_1",
            "a/wing b/wing c/tail d/fin",
        ],
    )
    def test_whole_cases_with_any_names_are_samples(self, names):
        for index, name in enumerate(names.split()):
            write_mesh(f"{name}.vtu", index)
        assert sorted(open_paths(".")["p"].load()[:, 0]) == [0, 1, 2, 3]

    @pytest.mark.parametrize("surface_name", ["design_{}.stl", "stl/body_{}_coarse.stl"])
    def test_bare_geometries_beside_results_are_not_samples(self, surface_name):
        for index in range(4):
            write_mesh(surface_name.format(index), length=1 + index)
        for index in range(3):
            write_mesh(f"design_{index}.vtp", index, length=1 + index)
        assert read_catalog(open_paths("."), ReadOptions(output=("p",))).sample_count == 3

    def test_mesh_without_the_result_is_named(self):
        for index in range(3):
            write_mesh(f"{index}.vtu", index or None)
        with pytest.raises(ValueError, match=r"p: it is missing from 0\.vtu"):
            open_paths(".")["p"]

    @pytest.mark.parametrize("has_times", [True, False])
    def test_frames_are_one_record(self, has_times):
        for frame in range(5):
            write_mesh(f"frame_{frame}.vtu", frame, time=0.5 * frame if has_times else None)
        catalog = open_paths(".", trajectory="U")
        assert [dimension.kind for dimension in catalog["U"].dimensions] == ["time", "point", "component"]
        assert catalog["p"].load()[:, 0].tolist() == [0, 1, 2, 3, 4]
        with pytest.raises(SingleRecordError):
            read_catalog(catalog, ReadOptions(trajectory=("U",)))

    def test_directories_of_frames_are_trajectories(self):
        for case in range(3):
            for frame in range(4):
                write_mesh(f"case_{case}/frame_{frame}.vtu", 10 * case + frame, time=0.5 * frame)
        reading = read_catalog(open_paths(".", trajectory="p"), ReadOptions(trajectory=("p",)))
        np.testing.assert_array_equal(reading.arrays["p"].load()[..., 0], 10 * np.c_[:3] + np.arange(4))
        assert reading.times.tolist() == [0, 0.5, 1, 1.5]
        assert open_paths(".", {"p": None})["p"].shape == (3, 4, 9)

    def test_steady_results_with_a_time_are_samples(self):
        for index in range(3):
            write_mesh(f"run_{index}.vtu", index, time=1000.0 + index)
        assert open_paths(".", input="U", output="p")["p"].find_axis("sample") == 0
