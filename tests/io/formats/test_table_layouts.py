from itertools import product

import numpy as np
import pandas as pd
import pytest

from flowop.data.options import ReadOptions
from flowop.io.formats import open_file

VALUES = np.random.default_rng(0).normal(size=(6, 12)).round(4)


@pytest.fixture
def read_frame(tmp_path):
    def read(frame, **options):
        frame.to_csv(tmp_path / "table.csv", index=False)
        return open_file(tmp_path / "table.csv", ReadOptions.from_keywords(options))

    return read


def build_frame(headers):
    return pd.DataFrame(VALUES[:, : len(headers)], columns=headers)


def get_kinds(array):
    return [dimension.kind for dimension in array.dimensions]


def list_visible(arrays):
    return [name for name, array in arrays.items() if not array.hidden]


@pytest.mark.parametrize(
    "positions", [[-1, -0.5, 0, 0.5, 1], [1e-6, 1e-5, 1e-3, 1, 1e20], [-5, -4, -3, -2, -1], [0.1, 0.5]]
)
@pytest.mark.parametrize(
    "template",
    ["u_{:g}", "u{:g}", "u@{:g}", "u(t={:g})", "u[{:g}]", "u_{:g} (m/s)", "u (m/s) @ x={:g}", "u_{:g}mm", "{:g}"],
)
def test_family_keeps_every_column_and_its_position(read_frame, template, positions):
    arrays = read_frame(build_frame(["a", "b", *map(template.format, positions)]))
    name = "u" if "u" in template else "values"
    coordinate = arrays[name].dimensions[1].coordinate
    assert list_visible(arrays) == ["a", "b", name, coordinate]
    np.testing.assert_array_equal(arrays[name].load(), VALUES[:, 2 : 2 + len(positions)])
    assert arrays[coordinate].load().tolist() == positions
    assert arrays[name].units == ("m/s" if "m/s" in template else "")
    assert arrays[coordinate].units == ("mm" if "mm" in template else "")


@pytest.mark.parametrize(
    ("headers", "name", "order"),
    [
        (["B10", "B2"], "B", [1, 0]),
        (["B-1", "B-2", "B-3"], "B", [0, 1, 2]),
        (["CO2_1", "CO2_0"], "CO2", [1, 0]),
        (["U:0", "U:1", "U:2"], "U", [0, 1, 2]),
        (["u_0p5", "u_m0p5", "u_0", "u_m1"], "u", [3, 1, 2, 0]),
    ],
)
def test_family_is_in_the_order_of_its_numbers(read_frame, headers, name, order):
    family = read_frame(build_frame([*headers, "load"]))[name]
    np.testing.assert_array_equal(family.load(), VALUES[:, order])
    assert family.dimensions[1].labels == tuple(headers[i] for i in order)
    assert bool(family.dimensions[1].coordinate) == (name == "u")


@pytest.mark.parametrize("headers", [["u1", "u01", "u2"], ["u_500mm", "u_1m"]])
def test_inconsistent_family_is_an_error_and_its_columns_are_listed(read_frame, headers):
    arrays = read_frame(build_frame(headers))
    assert repr(headers[0]) in arrays["u"].error
    assert set(headers) <= set(list_visible(arrays))


def test_whole_table_is_listed_only_if_its_columns_are_not(read_frame):
    assert list_visible(read_frame(build_frame(["mach", "alpha", "cl"]))) == ["mach", "alpha", "cl"]
    assert list_visible(read_frame(build_frame(["u0", "u1", "u2"]))) == [""]
    arrays = read_frame(build_frame(np.linspace(0, 1, 5)), header="yes")
    assert list_visible(arrays) == ["", "positions"]


@pytest.mark.parametrize(
    ("headers", "options", "kind"),
    [
        (["x", "y"], {}, "sample"),
        (["x", "y", "T"], {}, "point"),
        (["x", "y", "T"], {"input": ["x", "y"], "output": "T"}, "sample"),
        (["x", "y", "T"], {"input": "0:2", "output": "T"}, "sample"),
        (["x", "y", "T"], {"each": "batch"}, "sample"),
        (["load", "x", "y"], {}, "sample"),
        (["case", "x", "y", "load"], {}, "sample"),
        (["x_position", "load"], {}, "sample"),
        (["s", "T"], {"output_points": "s"}, "point"),
    ],
)
def test_rows_are_points_only_with_coordinate_columns(read_frame, headers, options, kind):
    assert get_kinds(read_frame(build_frame(headers), **options)[headers[-1]])[0] == kind


def build_long_frame(**axes):
    """Return the product of the axes, with its rows shuffled."""
    return pd.DataFrame(product(*axes.values()), columns=list(axes)).sample(frac=1, random_state=0)


def test_long_table_on_a_tensor_grid_in_time(read_frame):
    case, t, x, y = np.ix_([2, 10, 11], [0, 0.5], [0, 1, 3], [-1, 1])
    frame = build_long_frame(case=case.ravel(), t=t.ravel(), x=x.ravel(), y=y.ravel(), z=[0])
    frame = frame.eval("u = case + t * x + y\nload = 2 * case\nk = case * x\nforce = case * t")
    frame["U:0"], frame["U:1"], frame["material"] = frame.u, -frame.u, np.where(frame.case > 2, "steel", "brass")
    arrays = read_frame(frame)
    assert get_kinds(arrays["U"]) == ["sample", "time", "grid", "grid", "component"]
    assert arrays["u"].dimensions[0].labels == ("2", "10", "11")
    assert [arrays[axis.coordinate].load().tolist() for axis in arrays["u"].dimensions[1:]] == [
        [0, 0.5],
        [0, 1, 3],
        [-1, 1],
    ]
    np.testing.assert_array_equal(arrays["u"].load(), case + t * x + y)
    np.testing.assert_array_equal(arrays["U"].load()[..., 1], -(case + t * x + y))
    np.testing.assert_array_equal(arrays["k"].load(), (case * x + 0 * y)[:, 0])
    np.testing.assert_array_equal(arrays["force"].load(), (case * t)[:, :, 0, 0])
    assert arrays["load"].load().tolist() == [[4], [20], [22]]
    assert arrays["material"].load().tolist() == ["brass", "steel", "steel"]
    assert not {"", "case", "z"} & set(list_visible(arrays))


def test_long_table_of_shared_points(read_frame):
    frame = build_long_frame(run=[1, 2], x=[0, 1, 2]).eval("y = x ** 2\nu = run * x")
    arrays = read_frame(frame)
    assert (get_kinds(arrays["u"]), arrays["u"].coordinates) == (["sample", "point"], ("x", "y"))
    assert (arrays["y"].load().tolist(), arrays["u"].load().tolist()) == ([0, 1, 4], [[0, 1, 2], [0, 2, 4]])


def test_ragged_long_table_is_padded(read_frame):
    frame = pd.DataFrame({"design": list("babab"), "x": [3, 2, 1, 0, 2], "y": [1, 2, 3, 4, 5], "p": [5, 6, 7, 8, 9]})
    arrays = read_frame(frame)
    assert (arrays["p"].dimensions[0].labels, arrays["p"].lengths, arrays["x"].lengths) == (("b", "a"), (3, 2), (3, 2))
    np.testing.assert_array_equal(arrays["p"].load(), [[5, 7, 9], [6, 8, np.nan]])
    np.testing.assert_array_equal(arrays["x"].load(), [[3, 1, 2], [2, 0, np.nan]])


def test_dates_are_elapsed_seconds_in_a_long_table(read_frame):
    frame = pd.DataFrame({"run": [1, 1, 2, 2], "time": pd.to_datetime(["2026-01-02", "2026-01-01"] * 2), "u": range(4)})
    arrays = read_frame(frame)
    assert (arrays["time"].load().tolist(), arrays["time"].units) == ([0, 86400], "seconds since 2026-01-01 00:00:00")
    assert arrays["u"].load().tolist() == [[1, 0], [3, 2]]


def test_points_with_a_time_column_are_one_record(read_frame):
    arrays = read_frame(build_long_frame(x=[0, 1], y=[0, 1], time=[0, 2, 4]).eval("T = time + x"))
    assert get_kinds(arrays["T"]) == ["time", "grid", "grid"]
    assert arrays["T"].load()[:, 1, 0].tolist() == [1, 3, 5]


@pytest.mark.parametrize(
    "options",
    [{"group": "run"}, {"input": "run", "output": "u"}, {"input": ["x", "a"], "output": "u"}, {"input": "1:3"}],
)
def test_options_that_ask_for_a_sample_in_each_row_prevent_the_pivot(read_frame, options):
    frame = build_long_frame(run=[1, 2], x=[0, 1, 2]).eval("a = 2 * run\nu = a * x")
    assert read_frame(frame, **options)["u"].shape == (6, 1)


def test_sweep_without_a_coordinate_name_needs_the_key(read_frame):
    frame = build_long_frame(run=[1, 2], frequency=[10, 20, 50]).eval("a = 2 * run\ngain = a * frequency")
    with pytest.raises(ValueError, match=r"key='run'.*group='run'"):
        read_frame(frame, input="a", output="gain")
    arrays = read_frame(frame, input="a", output="gain", key="run")
    assert arrays["gain"].load().tolist() == [[20, 40, 100], [40, 80, 200]]
    assert arrays["gain"].dimensions[1].coordinate == "frequency"


def test_column_of_run_times_or_dates_is_no_time_axis(read_frame):
    frame = build_frame(["time", "a", "drag"]).assign(run=[1, 1, 1, 2, 2, 2])
    with pytest.raises(ValueError, match="key='run'"):
        read_frame(frame, input="a", output="drag")
    assert read_frame(frame, input="a", output="drag", key="run")["drag"].shape == (2, 3)
    frame = frame.drop(columns="time").assign(date=["2026-01-05", "2026-01-05", "2026-01-06"] * 2)
    assert read_frame(frame, input="a", output="drag")["drag"].shape == (6, 1)


def test_several_parameter_rows_for_each_mesh_are_not_pivoted(read_frame):
    frame = build_long_frame(mesh=["a.vtu", "b.vtu"], speed=[10, 20, 50]).eval("reynolds = 1000 * speed")
    assert read_frame(frame, key="mesh", input=["speed", "reynolds"], output="pressure")["speed"].shape == (6, 1)
    assert read_frame(frame, key="mesh")["speed"].shape == (6, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame[1:], "expected the same points at every time"),
        (lambda frame: frame.eval("x = x + t"), "coordinates change with time"),
        (lambda frame: frame.drop(columns="x"), "several rows at one 't'"),
        (lambda frame: frame.assign(run=frame.run.where(frame.u > 0)), "'run' has no finite value in row"),
    ],
)
def test_inconsistent_long_table_is_rejected(read_frame, change, message):
    frame = build_long_frame(run=[1, 2], t=[0, 1], x=[0, 1, 2]).eval("u = run * x + t")
    with pytest.raises(ValueError, match=message):
        read_frame(change(frame), trajectory="u")
