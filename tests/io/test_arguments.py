"""Python arguments to datasets, without fitting a model."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from flowop.data import lazy
from flowop.data.checks import check_extra_axis
from flowop.data.options import ReadOptions
from flowop.io.arguments import read_pairs, read_trajectories
from flowop.problems import generate

RANDOM = np.random.default_rng(0)


def read(x, y, **keywords):
    grid = {name: keywords.pop(name, None) for name in ("axes", "periodic", "extent", "nodes")}
    return read_pairs(x, y, options=ReadOptions.from_keywords(grid), **keywords)


def get_conventions(x, y, **keywords):
    return [(axis.periodic, axis.nodes) for axis in read(x, y, **keywords).output_geometry.space.axes]


def generate_series(nodes, wave, seed=0):
    amplitudes = np.random.default_rng(seed).normal(size=(60, 5)) / np.arange(1, 6) ** 2
    return amplitudes @ wave(np.arange(1, 6)[:, None], nodes)


def generate_periodic(nodes):
    return sum(
        generate_series(nodes, lambda k, x, p=p: np.sin(2 * np.pi * k * x + p), i) for i, p in enumerate((0, 1.5))
    )


@pytest.mark.parametrize(
    ("problem", "resolution", "expected"),
    [
        ("darcy", 16, [(False, "ends")] * 2),
        ("darcy", 64, [(False, "ends")] * 2),
        ("burgers", 16, [(True, "periodic")]),
        ("burgers", 1024, [(True, "periodic")]),
        ("navier-stokes", 16, [(True, "periodic")] * 2),
        ("antiderivative", 100, [(False, "ends")]),
    ],
)
def test_the_grid_of_each_standard_problem_is_inferred(problem, resolution, expected):
    solver = {"solve_resolution": 32} if problem == "navier-stokes" else {}
    assert get_conventions(*generate(problem, 30, resolution=resolution, **solver)) == expected


def test_periodicity_is_inferred_for_each_axis():
    bounded = 1 + generate_series(np.linspace(0, 1, 12), lambda k, x: np.cos(np.pi * k * x), seed=5)
    u = generate_periodic(np.arange(20) / 20)[:, :, None] * bounded[:, None]
    assert get_conventions(u, u) == [(True, "periodic"), (False, "ends")]


def test_a_repeated_last_node_is_periodic_with_both_ends():
    u = generate_periodic(np.linspace(0, 1, 21))
    assert get_conventions(u, u) == [(True, "ends")]


@pytest.mark.parametrize(
    ("nodes", "name"),
    [(np.linspace(0, 1, 24), "ends"), ((np.arange(24) + 0.5) / 24, "centres"), (np.arange(24) / 24, "periodic")],
)
def test_zero_boundaries_show_the_node_convention(nodes, name):
    u = generate_series(nodes, lambda k, x: np.sin(np.pi * k * x))
    assert get_conventions(u, u) == [(False, name)]
    assert not read(u, u).input_geometry.assumed_nodes


@pytest.mark.parametrize(
    ("periodic", "expected"),
    [(True, [True, True]), ([False, True], [False, True]), ("y", [False, True]), ("none", [False, False])],
)
def test_the_grid_can_be_stated(darcy_pairs, periodic, expected):
    geometry = read(*darcy_pairs, periodic=periodic, extent=[2, 3], nodes="centres").input_geometry
    axes = [(axis.periodic, axis.extent * geometry.transform.scale, axis.nodes) for axis in geometry.space.axes]
    assert axes == list(zip(expected, [2, 3], ["centres"] * 2, strict=True))


@pytest.mark.parametrize(
    ("nodes", "extent", "convention"),
    [
        (np.linspace(-1, 1, 33), 2, "ends"),
        ((np.arange(33) + 0.5) / 33 * 2 - 1, 2, "centres"),
        (np.arange(33) / 33 * 2 * np.pi, 2 * np.pi, "periodic"),
    ],
)
def test_coordinates_give_a_grid_its_extent_and_nodes(antiderivative_pairs, nodes, extent, convention):
    x, y = antiderivative_pairs
    schema = read(x, y, input_points=nodes).create_schema()
    assert schema.input_geometry.transform.scale == pytest.approx(extent)
    assert schema.input_geometry.space.axes[0].nodes == convention
    with pytest.raises(ValueError, match="beyond the extent"):
        read_pairs(x, input_points=2 * nodes, schema=schema)
    for kept in (slice(26), slice(32), slice(1, None), np.r_[:10, 20:33]):
        with pytest.raises(ValueError, match="do not cover the training domain"):
            read_pairs(x[:, kept], input_points=(nodes[kept],), schema=schema)


@pytest.mark.parametrize(
    ("shape", "axes", "canonical_shape"),
    [
        ((9, 6, 7), None, (9, 6, 7, 1)),
        ((9, 6, 7, 4), None, (9, 6, 7, 4)),
        ((9, 1, 6, 7), None, (9, 6, 7, 1)),
        ((9, 6, 7, 5), None, (9, 6, 7, 5, 1)),
        ((9, 6, 7, 5), "sxyc", (9, 6, 7, 5)),
        ((3, 7, 6, 9), "cyxs", (9, 6, 7, 3)),
        ((9,), None, (9, 1)),
        ((900, 8), None, (900, 8)),
    ],
)
@pytest.mark.parametrize("is_complex", [False, True])
def test_layouts_are_restored(shape, axes, canonical_shape, is_complex):
    array = np.random.default_rng(0).normal(size=shape)
    array = array + 1j * array[::-1] if is_complex else array
    dataset = read(array, array, axes=axes)
    assert dataset["y"].values.shape == (*canonical_shape[:-1], canonical_shape[-1] * (1 + is_complex))
    np.testing.assert_array_equal(dataset.to_arrays("output")["y"], array)


def replace_value(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (x, replace_value(y, (17, 3), np.nan)), "^y: sample 17 holds NaN.*mask='nan'"),
        (lambda x, y: (x, np.ma.masked_equal(replace_value(y, (17, 3), -999), -999)), "^y: sample 17 holds NaN"),
        (lambda x, y: (replace_value(x, (119, 0), -np.inf), y), "^x: sample 119 holds infinity$"),
        (lambda x, y: (x, y[:-1]), "^y: it has 119 samples, but x has 120$"),
        (lambda x, y: (x[:2], y[:2]), "at least 3 samples"),
        (lambda x, y: (x[:0], y[:0]), "holds no samples"),
        (lambda x, y: (x.astype(str), y), "expected numbers"),
        (lambda x, y: (x, y[:, 0].astype(str)), "outputs must be numbers"),
        (lambda x, y: (x[:, 0].astype(str), y), "names, not categories"),
        (lambda x, y: (np.stack([x, x], 1), y), "axes="),
        (lambda x, y: (np.stack([x] * 6, -1), y), "may hold channels"),
        (lambda x, y: (x, {"a": y, "b": y[:, ::2]}), "b: its grid is 17, but that of a is 33"),
        (lambda x, y: ([np.ones(5), np.ones(6)] * 2, np.ones(4)), "give the points of each"),
        (lambda x, y: (None, y), "needs an input"),
    ],
)
def test_a_bad_array_raises_with_its_cause(antiderivative_pairs, change, message):
    with pytest.raises(ValueError, match=message):
        check_extra_axis(read(*change(*antiderivative_pairs)))


def test_a_bfloat16_tensor_with_gradients_is_read():
    tensor = torch.tensor([1.5, 2, 4], dtype=torch.bfloat16, requires_grad=True)
    assert read(tensor, tensor)["x"].values.ravel().tolist() == [1.5, 2, 4]


@pytest.mark.parametrize("kind", ["memmap", "transposed memmap", "hdf5"])
def test_large_arrays_stay_in_their_files(darcy_pairs, kind, working_directory, monkeypatch):
    x = darcy_pairs[1]
    np.save("x.npy", x)
    np.save("last.npy", np.ascontiguousarray(x.T))
    with h5py.File("x.h5", "w") as file:
        file["x"] = x
        mapped = {"memmap": np.load("x.npy", mmap_mode="r"), "transposed memmap": np.load("last.npy", mmap_mode="r").T}
        array = mapped.get(kind, file["x"])
        assert type(read(array, x)["x"].values) is np.ndarray
        monkeypatch.setattr(lazy, "MAX_LOADED_BYTES", 100)
        monkeypatch.setattr(lazy, "CHEAP_READ_BYTES", 100)
        values = read(array, x).select(slice(2, None))["x"].values
        assert isinstance(values, lazy.LazyArray)
        np.testing.assert_array_equal(values[np.array([7, 1, 2, 1])][..., 0], x[[9, 3, 4, 3]])


def test_dataframe_columns_are_matched_by_name_and_units():
    table = pd.DataFrame(RANDOM.uniform(1, 2, (20, 6)), columns=["width (m)", "height (m)", *"abcd"])
    table["material"] = ["steel", "brass"] * 10
    schema = read(table, table["a"].rename("deflection")).create_schema()
    new = table.iloc[3:5, ::-1].rename(columns={"width (m)": "width (mm)"}).assign(comment=[7, 8])
    new["width (mm)"] *= 1000
    dataset = read_pairs(new, schema=schema)
    np.testing.assert_allclose(dataset["x"].values, table.iloc[3:5, :6])
    assert dataset["material"].values.tolist() == [[1, 0], [0, 1]]
    for changed, message in [
        (new.drop(columns="c"), "lacks the columns c"),
        (new.assign(material="Steel"), "'Steel', expected one of brass, steel; did you mean 'steel'"),
        (new.rename(columns={"width (mm)": "width (s)"}), "cannot be converted"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_pairs(changed, schema=schema)


def test_a_missing_column_of_a_family_is_not_another_resolution(antiderivative_pairs):
    x, y = antiderivative_pairs
    table = pd.DataFrame(x, columns=[f"B{index}" for index in range(33)])
    schema = read(table, y).create_schema()
    np.testing.assert_array_equal(read_pairs(table.iloc[:, ::-1], schema=schema)["x"].values[..., 0], x)
    for changed, message in [(table.drop(columns="B32"), "lacks the columns B32"), (table.assign(B33=0.0), "B33")]:
        with pytest.raises(ValueError, match=message):
            read_pairs(changed, schema=schema)


def test_samples_are_paired_by_their_labels():
    loads = pd.Series(RANDOM.uniform(size=8), index=[f"case{index}" for index in range(8)])
    dataset = read(loads, 3 * loads.sample(frac=1, random_state=0))
    np.testing.assert_allclose(dataset["y"].values, 3 * dataset["x"].values)
    assert dataset.sample_names == tuple(loads.index)
    with pytest.raises(ValueError, match="lacks the samples case7"):
        read(loads, loads.rename({"case7": "case8"}))
    table = pd.DataFrame({"load": loads.to_numpy()})
    with pytest.raises(ValueError, match="x: its index is that of y in another order"):
        read(table.sample(frac=1, random_state=0), 3 * table["load"])


@pytest.fixture(scope="module")
def climate_field():
    coordinates = {
        "lat": ("lat", np.linspace(70, 0, 8), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(8) * 45.0, {"units": "degrees_east"}),
    }
    values = 280 + RANDOM.normal(size=(12, 8, 8)).cumsum(1).cumsum(2)
    return xr.DataArray(values, dims=("member", "lat", "lon"), coords=coordinates, attrs={"units": "K"})


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.sortby("lat"),
        lambda x: x.transpose("lon", "member", "lat"),
        lambda x: x.rename(member="run").transpose("lon", "lat", "run"),
        lambda x: x.assign_coords(lon=x.lon.copy(data=(x.lon.values + 180) % 360 - 180)).sortby("lon"),
        lambda x: (x - 273.15).assign_attrs(units="degC"),
    ],
)
def test_a_dataarray_is_conformed_by_label(climate_field, change):
    training = read(climate_field, climate_field.to_numpy() * 2)
    assert [axis.periodic for axis in training.input_geometry.space.axes] == [False, True]
    dataset = read_pairs(new := change(climate_field), schema=training.create_schema())
    assert dataset.input_geometry.space == training.input_geometry.space
    np.testing.assert_allclose(dataset["x"].values, training["x"].values)
    restored = dataset.with_values({"y": training["y"].values}).to_arrays("output")["y"]
    np.testing.assert_allclose(restored, 2 * climate_field.sel(lat=new.lat, lon=new.lon % 360))


def test_arguments_in_different_orders_are_aligned(climate_field):
    dataset = read(climate_field, climate_field.sortby("lat").transpose("lon", "lat", "member"))
    np.testing.assert_array_equal(dataset["y"].values, dataset["x"].values)
    single = read_pairs(climate_field.isel(member=3), schema=dataset.create_schema())
    np.testing.assert_array_equal(single["x"].values, dataset["x"].values[3:4])


def test_an_input_without_a_sample_axis_is_shared(climate_field):
    dataset = read({"t": climate_field, "terrain": climate_field.isel(member=0).T}, climate_field)
    np.testing.assert_array_equal(dataset["terrain"].values, dataset["t"].values[:1].repeat(12, 0))


@pytest.mark.parametrize("dimensions", [("time", "lat", "lon"), ("lat", "lon", "time"), ("time", "j", "i")])
def test_one_record_is_not_split_into_samples(dimensions):
    record = xr.DataArray(RANDOM.normal(size=(12, 12, 12)), dims=dimensions)
    with pytest.raises(ValueError, match="one record with no sample axis"):
        read_trajectories(record)


def test_inputs_on_different_grids_span_the_axes_of_the_output():
    initial, boundary = (RANDOM.normal(size=(20, 1)) * np.sin(np.linspace(0, 3, size)) for size in (40, 25))
    u = initial[:, None, :] + boundary[:, :, None]
    dataset = read({"initial": initial, "boundary": boundary}, u)
    assert dataset.input_geometry.space == dataset.output_geometry.space
    np.testing.assert_allclose(dataset["initial"].values + dataset["boundary"].values, u[..., None])
    np.testing.assert_array_equal(dataset.to_arrays("input")["initial"], initial)
    with pytest.raises(ValueError, match="boundary: this input has a grid of its own"):
        read_pairs({"initial": initial, "boundary": boundary[:, :-1]}, schema=dataset.create_schema())


def test_arrays_of_a_shape_seen_before_are_read_and_checked_again(darcy_pairs):
    x, y = (array.transpose(2, 0, 1) for array in darcy_pairs)
    schema = read(x, y, axes="ysx").create_schema()
    for samples in (slice(0, 2), slice(2, 4)):
        values = read_pairs(x[:, samples], schema=schema)["x"].values
        np.testing.assert_array_equal(values[..., 0], darcy_pairs[0][samples])
    with pytest.raises(ValueError, match="x: sample 1 holds NaN"):
        read_pairs(replace_value(x[:, :2], (3, 1, 3), np.nan), schema=schema)


def test_an_embedded_input_is_oriented_by_its_coordinate(climate_field):
    profile = climate_field.mean("lon")
    training = read({"field": climate_field, "profile": profile}, climate_field)
    np.testing.assert_allclose(training["profile"].values, training["field"].values.mean(2, keepdims=True))
    dataset = read_pairs({"field": climate_field.sortby("lat"), "profile": profile}, schema=training.create_schema())
    np.testing.assert_array_equal(dataset["profile"].values, training["profile"].values)


def test_grid_options_can_only_confirm_those_of_a_model(darcy_pairs):
    options = {"axes": "sxy", "periodic": "y", "extent": [2, 0.3], "nodes": "centres"}
    training = read(*darcy_pairs, **options)
    assert (
        read(*darcy_pairs, schema=training.create_schema(), **options).input_geometry.space
        == training.input_geometry.space
    )
    for name, value in {"axes": "syx", "periodic": False, "extent": 2, "nodes": "ends"}.items():
        with pytest.raises(ValueError, match=f"^{name}=.*: the model"):
            read(*darcy_pairs, schema=training.create_schema(), **{name: value})
