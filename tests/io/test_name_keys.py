"""Columns that hold parts of the file names are keys, and an undecidable pairing is an error."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from flowop.data.labelled import LabelledArray
from flowop.data.options import ReadOptions
from flowop.io.collection import open_catalog
from flowop.io.formats.tables import convert_dataframe
from flowop.messages import FlowopWarning

WORDS = ["gamma", "alpha", "delta", "beta", "zeta", "eta"]
CODES = ["0012", "2412", "4412", "0015"]
FIRST, SECOND = np.array(list(product([1, 2, 3], [1, 2, 3, 4]))).T
NUMBERS = np.arange(1, 9)


def format_stems(pattern, *columns):
    return [pattern.format(*values) for values in zip(*columns, strict=True)]


def open_stems(stems, table=None, sample_ranks=None, **keywords):
    """Each file's array u equals its index in `stems`."""
    options = ReadOptions.from_keywords(keywords)
    members = {stem: {"u": LabelledArray.from_array(np.full(8, index))} for index, stem in enumerate(stems) if stem}
    if table is not None:
        members["table"] = convert_dataframe(table.reset_index(drop=True), options)
    return open_catalog((), options, sample_ranks, objects=members)


def join_table(stems, columns, missing_rows=(), is_shuffled=True, **keywords):
    """Return the index of each file, and that of the row which it was paired with."""
    table = pd.DataFrame({**columns, "origin": np.arange(len(stems)) + 0.25}).drop(list(missing_rows))
    catalog = open_stems(stems, table.sample(frac=1, random_state=1) if is_shuffled else table, **keywords)
    return catalog["u"].load()[:, 0].tolist(), (catalog["origin"].load().ravel() - 0.25).tolist()


JOINS = {
    "prefix": (format_stems("wing_{}", WORDS), {"shape": WORDS}),
    "suffix": (format_stems("{}_result", WORDS), {"shape": WORDS}),
    "no separator": (format_stems("wing{}", WORDS), {"shape": WORDS}),
    "camel case and a number": (format_stems("wing{}_{}", map(str.title, WORDS), range(70, 76)), {"shape": WORDS}),
    "other separators": (format_stems("naca{}", CODES), {"airfoil": format_stems("NACA {}", CODES)}),
    "label": (["case_A1", "case_A2", "case_B1", "case_A11"], {"case": ["A1", "A2", "B1", "A-11"]}),
    "value within a value": (["x_long", "x_long_thin", "x_flat"], {"shape": ["long", "long thin", "flat"]}),
    "numbers with another prefix": (format_stems("run_{}", NUMBERS), {"Trial": format_stems("T{}", NUMBERS)}),
    "text and number": (
        format_stems("wing{}_aoa{}", FIRST, 2 * SECOND),
        {"design": format_stems("wing{}", FIRST), "aoa": 2 * SECOND},
    ),
    "two counters": (format_stems("{}_{}", FIRST, SECOND), {"id": range(12), "b": SECOND, "a": FIRST}),
    "equal sets and initials": (
        format_stems("d{}_l{}", FIRST[SECOND < 4], SECOND[SECOND < 4]),
        {"loadcase": SECOND[SECOND < 4], "design": FIRST[SECOND < 4]},
    ),
    "other headers": (format_stems("a{}_v{}", 2 * FIRST, 10 * SECOND), {"angle": 2 * FIRST, "speed": 10 * SECOND}),
    "directory": (format_stems("{}/v{}", np.take(WORDS, FIRST), SECOND), {"shape": np.take(WORDS, FIRST), "v": SECOND}),
    "m for minus": (["aoa_m4", "aoa_m2", "aoa_0", "aoa_2"], {"aoa": [-4, -2, 0, 2]}),
    "m and p": (["aoa_m4", "aoa_m2", "aoa_p2", "aoa_p4"], {"angle": [-4, -2, 2, 4]}),
    "attached m": (["aoam4", "aoam2", "aoa0", "aoa2"], {"aoa": [-4, -2, 0, 2]}),
    "all negative": (format_stems("aoa{}", -NUMBERS), {"Nr": NUMBERS[::-1], "aoa": -NUMBERS}),
    "underscore for a point": ([f"v_{n / 4}".replace(".", "_") for n in NUMBERS], {"v": NUMBERS / 4}),
    "fixed decimals": (format_stems("speed_{:.2f}", NUMBERS / 3), {"speed": NUMBERS / 3}),
    "significant digits": (format_stems("nu_{:.3g}", 10.0**NUMBERS / 7e5), {"viscosity": 10.0**NUMBERS / 7e5}),
    "rounded to integers": (format_stems("Re{:.0f}", NUMBERS * 100 / 3), {"Re": NUMBERS * 100 / 3}),
    "units": (["load_500N", "load_1.5kN", "load_2kN"], {"load (kN)": [0.5, 1.5, 2]}),
}


@pytest.mark.parametrize("kind", JOINS)
def test_rows_are_paired_by_parts_of_the_names(kind):
    file_indices, row_indices = join_table(*JOINS[kind])
    assert file_indices == row_indices


@pytest.mark.parametrize("kind", JOINS)
def test_missing_row_is_an_error(kind):
    with pytest.raises(ValueError, match="no row for"):
        join_table(*JOINS[kind], missing_rows=[1])


@pytest.mark.parametrize(("kind", "key"), [("prefix", "shape"), ("text and number", "design"), ("m for minus", "aoa")])
def test_key_option_names_a_part(kind, key):
    file_indices, row_indices = join_table(*JOINS[kind], key=key, input=["origin", "aoa"])
    assert file_indices == row_indices


@pytest.mark.parametrize("header", ["Nr", "No.", "Trial", "index"])
def test_missing_file_and_row_do_not_shift_the_pairs(header):
    stems = [f"run_{number}" * int(number != 6) for number in NUMBERS]
    with pytest.raises(ValueError, match=r"no row for run_3 .* key"):
        join_table(stems, {header: NUMBERS}, missing_rows=[2], is_shuffled=False)
    with pytest.warns(FlowopWarning, match="skipped 1 row"):
        assert join_table(stems, {header: NUMBERS}, is_shuffled=False)[1] == [0, 1, 2, 3, 4, 6, 7]


@pytest.mark.parametrize(
    ("stems", "columns", "message"),
    [
        (format_stems("wing{}_aoa{}", FIRST, 2 * SECOND), {"aoa": 2 * SECOND}, "same value in several rows"),
        (["1_1", "1_2", "2_1", "2_2"], {"a": [1, 1, 2, 2], "b": [1, 2, 1, 2]}, "in several ways"),
    ],
)
def test_undecidable_pairing_is_an_error(stems, columns, message):
    with pytest.raises(ValueError, match=f"{message}.* option key"):
        join_table(stems, columns)


def test_pairing_by_position_is_logged(caplog):
    columns = {"layers": NUMBERS + 1}
    pairs = join_table(format_stems("run_{}", NUMBERS), columns, is_shuffled=False, input="layers", output="u")
    assert pairs[0] == pairs[1]
    assert "by position" in caplog.text
    assert "run_1 has layers=2, origin=0.25" in caplog.text


@pytest.mark.parametrize(
    ("stem", "expected"), [("wing_v2", [3, 4, 5]), ("mk2", [3, 4, 5]), ("wing_2", [4]), ("run2", [4])]
)
@pytest.mark.filterwarnings("ignore:skipped")
def test_version_number_does_not_select_a_row(stem, expected):
    table = pd.DataFrame({"id": [1, 2, 3], "load": [3, 4, 5]})
    assert open_stems([stem], table, {"u": 1})["load"].load().ravel().tolist() == expected


@pytest.mark.parametrize(
    ("stems", "expected", "units"),
    [
        (["load_5000N"], [5000], "N"),
        (["load=5.5kN_3", "load=500N_4"], [5.5, 0.5], "kN"),
        (["load_0", "load_2_MPa"], [0, 2], "MPa"),
        (["load5lbf", "load7lbf"], [5, 7], "lbf"),
        (["load5Re100", "load7Re_200"], [5, 7], ""),
        (["load_1e3_coarse", "load_2e3_fine"], [1000, 2000], ""),
    ],
)
def test_suffix_of_a_parameter_is_its_units(stems, expected, units):
    array = open_stems(stems, input="load")["load"]
    assert (array.load().ravel().tolist(), array.units) == (pytest.approx(expected), units)


@pytest.mark.parametrize(
    ("stems", "message"),
    [
        (["load_5kN", "load_3mm"], "cannot be converted"),
        (["load_500", "load_1k"], "no units in load_500"),
        (["load_0_25"], "write load=0 or load=0.25"),
    ],
)
def test_ambiguous_parameter_is_an_error(stems, message):
    with pytest.raises(ValueError, match=message):
        open_stems(stems, input="load")["load"]
