"""NetCDF, Zarr and xarray objects, written by netCDF4 and xarray."""

import shutil
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from flowop.data.options import ReadOptions
from flowop.io.formats import open_archive, open_file
from flowop.io.formats.cf import convert_xarray

X = np.random.default_rng(0).normal(size=(6, 4, 8))

pytestmark = [
    pytest.mark.usefixtures("working_directory"),
    pytest.mark.filterwarnings("ignore:.*(Zarr|Duplicate name|valid_|missing_value|multiple fill)"),
]


def open_arrays(path):
    return open_file(Path(path), ReadOptions())


def list_labels(array):
    return [(entry.kind, entry.coordinate) for entry in array.dimensions]


def write_zip_store(dataset, path):
    with zarr.storage.ZipStore(path, mode="w") as store:
        dataset.to_zarr(store)


def zip_directory_store(dataset, path):
    dataset.to_zarr("inner.zarr", zarr_format=2)
    shutil.make_archive(Path(path).stem, "zip", ".", "inner.zarr")


def write_cdf5(dataset, path):
    dataset.to_netcdf(path, engine="netcdf4", format="NETCDF3_64BIT_DATA", unlimited_dims=["case"])


WRITERS = {
    "netcdf4.nc": lambda dataset, path: dataset.to_netcdf(path, engine="netcdf4"),
    "netcdf4.h5": lambda dataset, path: dataset.to_netcdf(path, engine="h5netcdf"),
    "scipy.nc": lambda dataset, path: dataset.to_netcdf(path, engine="scipy", unlimited_dims=["case"]),
    "classic.nc": lambda dataset, path: dataset.to_netcdf(path, engine="netcdf4", format="NETCDF3_CLASSIC"),
    "cdf5.nc": write_cdf5,
    "v2.zarr": lambda dataset, path: dataset.to_zarr(path, zarr_format=2),
    "v3.zarr": lambda dataset, path: dataset.to_zarr(path, zarr_format=3),
    "store.zarr.zip": write_zip_store,
    "directory.zip": zip_directory_store,
}


@pytest.fixture
def dataset():
    values = np.where(X > 1.5, np.nan, np.round(X * 4) / 2)
    coordinates = {"case": list("abcdef"), "depth": [0.0, 1, 4, 9], "lon": np.arange(8) * 45.0}
    dataset = xr.Dataset({"u": (("case", "depth", "lon"), values, {"units": "K"})}, coordinates, {"nu": 0.5})
    dataset.u.encoding = {"dtype": "i2", "scale_factor": 0.5, "add_offset": -10.0, "_FillValue": 0}
    return dataset


@pytest.mark.parametrize("path", [*WRITERS, "object"])
def test_every_container_returns_the_same_labelled_arrays(dataset, path):
    if path == "object":
        arrays = convert_xarray(dataset)
    else:
        WRITERS[path](dataset, path)
        arrays = open_arrays(path)
        assert not arrays["u"].values.is_monolithic
        assert open_archive(Path(path), ReadOptions()) is None
    array = arrays["u"]
    assert set(arrays) == {"u", "case", "depth", "lon", "nu"}
    assert_array_equal(array.load(), dataset.u)
    assert_array_equal(array.values[np.array([5, 0, 1])], dataset.u[[5, 0, 1]])
    assert list_labels(array) == [("sample", ""), ("grid", "depth"), ("grid", "lon")]
    assert (array.units, array.dimensions[0].labels, arrays["nu"].load()) == ("K", tuple("abcdef"), 0.5)
    assert arrays["lon"].dimensions == array.dimensions[2:]


@pytest.mark.parametrize("path", [path for path in WRITERS if path.endswith(".nc")])
def test_truncated_netcdf_is_reported_as_damaged(dataset, path):
    WRITERS[path](dataset, path)
    Path(path).write_bytes(Path(path).read_bytes()[:-40])
    with pytest.raises(ValueError, match="truncated or damaged"):
        open_arrays(path)["u"].load()


def test_netcdf_file_is_closed_between_reads(dataset):
    dataset.to_netcdf("data.nc")
    array = open_arrays("data.nc")["u"]
    dataset.to_netcdf("data.nc")
    array.load()
    dataset.to_netcdf("data.nc")


MISSING_VALUE_CASES = {
    **{f"default {dtype}": (dtype, {}) for dtype in ("i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8")},
    "packed default": ("i2", {"scale_factor": 0.5, "add_offset": 3.0}),
    "range": ("f4", {"valid_range": np.float32([2, 9])}),
    "minimum": ("f8", {"valid_min": 2.0}),
    "maximum": ("i4", {"valid_max": np.int32(9)}),
    "packed range": ("i2", {"scale_factor": 0.5, "add_offset": 100.0, "valid_range": np.int16([2, 9])}),
    "missing values": ("f4", {"missing_value": np.float32([1, 9]), "_FillValue": 2}),
    "text": ("f4", {"missing_value": "none"}),
    "unsigned": ("i1", {"_Unsigned": "true", "_FillValue": -1, "valid_range": np.int8([2, -6])}),
}


@pytest.mark.parametrize("case", MISSING_VALUE_CASES)
def test_missing_values_are_those_that_netcdf4_masks(case):
    dtype, attributes = MISSING_VALUE_CASES[case]
    with netCDF4.Dataset("data.nc", "w") as file:
        file.createDimension("x", 6)
        variable = file.createVariable("u", dtype, ("x",), fill_value=attributes.get("_FillValue"))
        variable[:5] = [1, 2, 9, 10, -100 if case == "unsigned" else 100]
        variable.setncatts({key: value for key, value in attributes.items() if key != "_FillValue"})
        expected = variable[:].astype(float).filled(np.nan)
    assert np.isnan(expected[5])
    assert_array_equal(open_arrays("data.nc")["u"].load(), expected)
    for mask_and_scale in (False, True) if case != "text" else (False,):
        with xr.open_dataset("data.nc", mask_and_scale=mask_and_scale) as dataset:
            assert_array_equal(convert_xarray(dataset)["u"].load(), expected)


def test_values_that_only_resemble_missing_ones_are_kept():
    with netCDF4.Dataset("data.nc", "w") as file:
        file.createDimension("x", 2)
        file.createVariable("bytes", "u1", ("x",))[:] = [0, 255]
        variable = file.createVariable("unpacked_limits", "i2", ("x",))
        variable.setncatts({"scale_factor": 0.1, "add_offset": 300.0, "valid_range": [150.0, 350.0]})
        variable[:] = [250, 350]
    arrays = open_arrays("data.nc")
    assert_array_equal(arrays["bytes"].load(), [0, 255])
    assert_allclose(arrays["unpacked_limits"].load(), [250, 350])
    zarr.open_group("plain.zarr", zarr_format=2).create_array("u", data=np.arange(3), fill_value=0)
    assert_array_equal(open_arrays("plain.zarr")["u"].load(), [0, 1, 2])


@pytest.mark.parametrize("compression", ["zlib", "zstd", "bzip2", "blosc_lz4"])
def test_compression_filters(compression):
    with netCDF4.Dataset("data.nc", "w") as file:
        file.createDimension("x", 4096)
        file.createVariable("u", "f4", ("x",), compression=compression)[:] = 1
    assert open_arrays("data.nc")["u"].load().sum() == 4096


@pytest.mark.parametrize("path", ["data.nc", "data.zarr"])
def test_groups_complex_values_and_booleans(path):
    group = xr.Dataset({"u": (("sample", "x"), X[0] + 1j * X[1]), "valid": ("x", X[0, 0] > 0)})
    tree = xr.DataTree.from_dict({"/": xr.Dataset(coords={"x": np.linspace(0, 1, 8)}), "run": group})
    tree.to_zarr(path) if "zarr" in path else tree.to_netcdf(path, engine="netcdf4", auto_complex=True)
    arrays = open_arrays(path)
    assert_array_equal(arrays["run/u"].load(), group.u)
    assert_array_equal(arrays["run/valid"].load(), group.valid)
    assert list_labels(arrays["run/u"]) == [("sample", ""), ("grid", "x")]


@pytest.fixture(params=["file", "object"])
def convert(request):
    def convert_dataset(dataset):
        if request.param == "object":
            return convert_xarray(dataset)
        dataset.to_netcdf("converted.nc")
        return open_arrays("converted.nc")

    return convert_dataset


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_calendar_times_become_numbers(convert, calendar):
    times = xr.date_range("2020-02-01", periods=4, freq="MS", calendar=calendar)
    arrays = convert(xr.Dataset({"u": (("month", "x"), X[0])}, {"month": times}))
    expected = {"standard": [0, 29, 60, 90], "noleap": [0, 28, 59, 89], "360_day": [0, 30, 60, 90]}[calendar]
    assert list_labels(arrays["u"]) == [("time", "month"), ("grid", "")]
    assert arrays["month"].units.startswith("days since 2020-02-01")
    assert_array_equal(arrays["month"].load(), expected)


@pytest.mark.parametrize(
    ("name", "values", "attributes", "expected"),
    [
        ("member", [3, 4, 7, 9], {}, ("sample", "")),
        ("design_id", None, {}, ("sample", "")),
        ("number", [0, 1, 2, 3], {"standard_name": "realization"}, ("sample", "")),
        ("time", [0, 1, 2, 3], {}, ("time", "time")),
        ("a", [0, 1, 2, 4], {"axis": "T"}, ("time", "a")),
        ("a", np.array([0, 1, 2, 4], "m8[h]"), {}, ("time", "a")),
        ("a", [9.0, 5, 2, 0], {"units": "degrees_north"}, ("grid", "a")),
        ("a", [9.0, 5, 2, 0], {"positive": "down"}, ("grid", "a")),
        ("x", [0, 1, 2, 3], {}, ("grid", "")),
        ("x", [0, 1, 2, 3], {"units": "m"}, ("grid", "x")),
        ("point", [0.0, 1, 4, 9], {}, ("grid", "point")),
        ("point", [10, 11, 14, 19], {}, ("point", "")),
        ("nCells", None, {}, ("point", "")),
        ("feature", [0, 1, 2, 3], {}, ("component", "")),
        ("frequency", [1.0, 2, 4, 8], {}, (None, "frequency")),
        ("frequency", [1.0, 8, 4, 2], {}, (None, "")),
    ],
)
def test_dimension_kind(name, values, attributes, expected):
    coordinates = {} if values is None else {name: (name, values, attributes)}
    array = convert_xarray(xr.DataArray(X[0, :, 0], coordinates, (name,)))[""]
    assert (list_labels(array), array.dimensions[0].name) == ([expected], name)


@pytest.mark.parametrize(("numbers", "labels"), [([7, 3], ("7", "3")), ([0, 1], ())])
def test_case_numbers_name_the_samples(numbers, labels):
    assert convert_xarray(xr.DataArray([1.0, 2], {"case": numbers}))[""].dimensions[0].labels == labels


def test_counting_axis_beside_a_stretched_one_has_a_coordinate(convert):
    dataset = xr.Dataset({"u": (("sample", "j", "i"), X)}, {"j": np.arange(4), "i": np.geomspace(1, 100, 8)})
    assert list_labels(convert(dataset)["u"]) == [("sample", ""), ("grid", "j"), ("grid", "i")]


def test_curvilinear_coordinates(convert):
    coordinates = {"phi": (("a", "b"), X[0], {"units": "degrees_north"}), "lon": (("a", "b"), X[1]), "a": range(4)}
    dataset = xr.Dataset({"u": (("sample", "a", "b"), X)}, coordinates | {"area": (("a", "b"), X[2])})
    arrays = convert(dataset)
    assert arrays["u"].coordinates == ("lon", "phi")
    assert list_labels(arrays["u"]) == [("sample", ""), ("grid", ""), ("grid", "")]
    assert arrays["lon"].dimensions == arrays["u"].dimensions[1:]


def test_projected_axes_take_precedence_over_latitude_and_longitude(convert):
    coordinates = {"lat": (("y", "x"), X[0]), "lon": (("y", "x"), X[1]), "y": np.arange(4.0), "x": np.arange(8.0)}
    array = convert(xr.Dataset({"u": (("sample", "y", "x"), X)}, coordinates))["u"]
    assert (array.coordinates, list_labels(array)[1:]) == ((), [("grid", "y"), ("grid", "x")])


@pytest.mark.parametrize("name", ["ncells", "station", "values"])
def test_unstructured_coordinates(convert, name):
    coordinates = {"clat": (name, X[0, 0]), "clon": (name, X[0, 1]), "elapsed": ("step", X[0, :, 0], {"axis": "T"})}
    arrays = convert(xr.Dataset({"u": (("run", "step", name), X)}, coordinates))
    assert arrays["u"].coordinates == ("clon", "clat")
    assert list_labels(arrays["u"]) == [("sample", ""), ("time", "elapsed"), ("point", "")]
    assert list_labels(arrays["clon"]) == [("point", "")]


def test_bounds_are_hidden(convert):
    variables = {"u": ("x", X[0, 0]), "x_bounds": (("x", "side"), X[0, :2].T)}
    arrays = convert(xr.Dataset(variables, {"x": ("x", np.arange(8.0), {"bounds": "x_bounds"})}))
    assert [name for name, array in arrays.items() if array.hidden] == ["x_bounds"]


@pytest.mark.parametrize(
    ("longitudes", "expected", "is_periodic"),
    [
        ([-180, -90, 0, 90], [-180, -90, 0, 90], True),
        ([0, 120, 240, 360], [0, 120, 240, 360], True),
        ([0, 90, -180, -90], [0, 90, 180, 270], True),
        ([350, 355, 0, 5], [350, 355, 360, 365], False),
    ],
)
def test_longitude(longitudes, expected, is_periodic):
    arrays = convert_xarray(xr.DataArray(X[0, :, 0], {"lon": longitudes}))
    (dimension,) = arrays[""].dimensions
    assert (dimension.period, dimension.periodic) == (360, is_periodic)
    assert_array_equal(arrays["lon"].load(), expected)
