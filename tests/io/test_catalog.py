from pathlib import Path

import numpy as np
import pytest

from flowop.data.labelled import LabelledArray
from flowop.data.options import ReadOptions
from flowop.io.catalog import Catalog
from flowop.io.collection import open_catalog

VALUES = np.random.default_rng(0).normal(size=(6, 5)).round(3)


def make_catalog(*names):
    return Catalog({name: LabelledArray.from_array(VALUES) for name in names}, [Path("load.npy")])


@pytest.fixture
def table(tmp_path):
    rows = [f"rig {index % 2}," + ",".join(map(str, row)) for index, row in enumerate(VALUES)]
    (tmp_path / "all.csv").write_text("\n".join(["rig,T (degC),speed (m/s),B0,B1,B2", *rows]))
    return open_catalog([tmp_path / "all.csv"], ReadOptions())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("p", ["p"]),
        ("pMean", ["cell/pMean"]),
        ("B", ["a/B", "b/B"]),
        ("a/B", ["a/B"]),
        ("Mean", []),
        ("load.npy", ["load"]),
    ],
)
def test_name_matches_exactly_or_by_its_ending(name, expected):
    assert make_catalog("p", "cell/p", "cell/pMean", "a/B", "b/B", "load").find_names(name) == expected


def test_unknown_and_ambiguous_names_raise_with_the_alternatives():
    catalog = make_catalog("pressure", "a/B", "b/B")
    with pytest.raises(ValueError, match=r"holds pressure, a/B, b/B; did you mean 'pressure'"):
        catalog["presure"]
    with pytest.raises(ValueError, match="a/B or b/B"):
        catalog["B"]


def test_array_error_is_raised_on_use():
    catalog = Catalog({"u": LabelledArray.from_error("it is empty")})
    assert "u" in catalog
    with pytest.raises(ValueError, match="u: it is empty"):
        catalog["u"]


def test_counterpart_of_a_training_name():
    both = make_catalog("X_train0", "X_test0", "constraint")
    assert make_catalog("X_test0").find_counterpart("X_train0") == "X_test0"
    assert both.find_counterpart("X_train0") == "X_train0"
    assert both.find_counterpart("X_train0", prefer_test=True) == "X_test0"
    assert both.find_counterpart("constraint", prefer_test=True) == "constraint"


@pytest.mark.parametrize(
    ("name", "columns"),
    [("B0:B2", [2, 3, 4]), ("T:speed (m/s)", [0, 1]), ("2:5", [1, 2, 3]), ("4:", [3, 4]), ("all/-2:", [3, 4])],
)
def test_column_range(table, name, columns):
    np.testing.assert_array_equal(table[name].load(), VALUES[:, columns])


@pytest.mark.parametrize(("name", "message"), [("2:9", "only 6 columns"), ("0:3", "text"), ("B2:B0", "no column")])
def test_invalid_column_range_raises(table, name, message):
    with pytest.raises(ValueError, match=message):
        table[name]


def test_columns_are_found_in_other_units_and_in_any_order(table):
    assert table["T (K)"].units == table["T"].units == "degC"
    stacked = table.stack_columns(["speed (km/h)", "T (K)"])
    np.testing.assert_array_equal(stacked.load(), VALUES[:, [1, 0]])
    assert stacked.component_units == ("m/s", "degC")
    assert table.stack_columns(["T", "absent"]) is None


def test_columns_of_one_row_are_listed_and_suggested_in_any_case(tmp_path):
    (tmp_path / "new.csv").write_text("Load (kN/m),width\n5,1\n")
    np.save(tmp_path / "u.npy", VALUES)
    with pytest.raises(ValueError, match=r"holds u, Load \(kN/m\), width; did you mean 'Load \(kN/m\)'"):
        open_catalog([tmp_path], ReadOptions())["load"]
