import datetime
import json
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from flowop.data.options import ReadOptions
from flowop.io.formats import open_file
from flowop.io.formats.tables import convert_dataframe

OPTIONS = ReadOptions()
FRAME = pd.DataFrame(
    {"case": ["007", "010"], "speed (m/s)": [1.234, 20], "cooled": [True, False], "material": ["steel", "brass"]}
)


def write_workbook(path, sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.fixture
def read_document(tmp_path):
    def read(document, **options):
        (tmp_path / "case.json").write_text(json.dumps(document))
        return open_file(tmp_path / "case.json", ReadOptions.from_keywords(options))

    return read


WRITERS = {
    "table.csv": lambda path: FRAME.to_csv(path),
    "table.xlsx": lambda path: FRAME.to_excel(path, startrow=3, startcol=2),
    "table.parquet": lambda path: FRAME.set_index("case").to_parquet(path),
    "records.json": lambda path: FRAME.to_json(path, orient="records"),
    "mapping.json": lambda path: FRAME.set_index("case").to_json(path, orient="index"),
}


@pytest.mark.parametrize("name", [*WRITERS, "DataFrame"])
def test_every_source_gives_the_same_arrays(tmp_path, name):
    if name in WRITERS:
        WRITERS[name](tmp_path / name)
    arrays = open_file(tmp_path / name, OPTIONS) if name in WRITERS else convert_dataframe(FRAME, OPTIONS)
    assert {name: array.load().ravel().tolist() for name, array in arrays.items() if not array.hidden} == FRAME.to_dict(
        "list"
    )
    assert (arrays["speed (m/s)"].shape, arrays["speed (m/s)"].units, arrays["case"].shape) == ((2, 1), "m/s", (2,))


def test_sheet_with_a_title_a_unit_row_and_numbers_as_text(tmp_path):
    rows = [
        [None, "Campaign", 2026],
        [],
        [None, "speed", "drag", "measured"],
        [None, "m/s", "N"],
        [None, "1,5", 1.234, datetime.date(2026, 1, 5)],
        [None, 2, " 3 ", datetime.date(2026, 1, 6)],
    ]
    arrays = open_file(write_workbook(tmp_path / "a.xlsx", {"Notes": [["Ask Kim"]], "Data": rows}), OPTIONS)
    assert arrays[""].load().tolist() == [[1.5, 1.234], [2, 3]]
    assert (arrays["drag"].units, arrays["speed"].column_index) == ("N", 0)
    assert arrays["measured"].load().tolist() == ["2026-01-05", "2026-01-06"]


def test_several_sheets_are_named_and_fail_separately(tmp_path):
    sheets = {
        "x": [[1.5, 2], [3, 4]],
        "y": [["a", "u_0.5", "u_1.5"], [1, 2, 3]],
        "bad": [[1.5], [2.5], ["oops"], [3.5]],
    }
    arrays = open_file(write_workbook(tmp_path / "a.xlsx", sheets), OPTIONS)
    assert arrays["x"].load().tolist() == sheets["x"]
    assert arrays[arrays["y/u"].dimensions[1].coordinate].load().tolist() == [0.5, 1.5]
    assert "line 3 holds no plain number: 'oops'" in arrays["bad"].error


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("table.xlsx", "python_calamine", "excel"), ("table.parquet", "pyarrow", "parquet")]
)
def test_missing_extra_names_its_pip_command(tmp_path, monkeypatch, name, module, extra):
    WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=rf"pip install 'flowop\[{extra}]'"):
        open_file(tmp_path / name, OPTIONS)


def test_parquet_lists_are_arrays(tmp_path):
    fields = np.arange(12.0).reshape(2, 3, 2)
    pd.DataFrame({"u": fields.tolist(), "p": [[1, 2], [3]], "tags": [["a"], ["b"]]}).to_parquet(tmp_path / "a.parquet")
    arrays = open_file(tmp_path / "a.parquet", OPTIONS)
    np.testing.assert_array_equal(arrays["u"].load(), fields)
    np.testing.assert_array_equal(arrays["p"].load(), [[1, 2], [3, np.nan]])
    assert (arrays["u"].lengths, arrays["p"].lengths) == ((), (2, 1))
    assert "lists of numbers" in arrays["tags"].error


def test_default_labels_of_a_dataframe_are_no_labels():
    table = convert_dataframe(pd.DataFrame(np.eye(3)), OPTIONS)[""]
    assert [dimension.labels for dimension in table.dimensions] == [(), ()]
    table = convert_dataframe(pd.DataFrame(np.eye(3), index=list("abc"), columns=["x", "y", "load"]), OPTIONS)[""]
    assert [dimension.labels for dimension in table.dimensions] == [("a", "b", "c"), ("x", "y", "load")]
    assert table.dimensions[0].kind == "sample"


@pytest.mark.parametrize("values", [[1.5, 2.5], ["steel", "brass"], [1 + 2j, 3]])
@pytest.mark.parametrize("name", [None, "id"])
def test_series_has_one_value_for_each_row(values, name):
    (array,) = convert_dataframe(pd.Series(values, index=[5, 3], name=name), OPTIONS).values()
    assert (array.load().tolist(), array.dimensions[0].labels) == (values, ("5", "3"))


def test_dataframe_column_types():
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None], "Int64"),
            "level": pd.Categorical([0.5, 2]),
            "duration": pd.to_timedelta([1, 2], "min"),
            "date": pd.to_datetime(["2026-01-05", "2026-01-06"]),
            "id": [2**60, 2**60 + 1],
        }
    )
    arrays = convert_dataframe(frame, OPTIONS)
    np.testing.assert_array_equal(arrays[""].load(), [[1, 0.5, 60], [np.nan, 2, 120]])
    assert arrays["date"].is_text
    assert arrays["id"].load().tolist() == [str(2**60), str(2**60 + 1)]
    mixed = convert_dataframe(pd.DataFrame({"load": [1, 2, "failed"]}), OPTIONS)
    assert "row 2 holds 'failed'" in mixed["load"].error


def test_multi_index_is_a_long_table():
    index = pd.MultiIndex.from_product([["a", "b"], [0.5, 0.0]], names=["case", "x"])
    assert convert_dataframe(pd.DataFrame({"u": range(4)}, index), OPTIONS)["u"].load().tolist() == [[1, 0], [3, 2]]


def test_json_of_one_case(read_document):
    document = {
        "inlet": {"T (K)": 300, "u": ["1", "2"]},
        "cooled": True,
        "fluid": "air",
        "nu": "1e-5",
        "bad": [[1], [2, 3]],
    }
    arrays = read_document(document)
    assert "equal length" in arrays.pop("bad").error
    values = {name: array.load().tolist() for name, array in arrays.items()}
    assert values == {"inlet/T (K)": 300, "inlet/u": [1, 2], "cooled": 1, "fluid": "air", "nu": 1e-5}
    assert arrays["inlet/T (K)"].units == "K"


def test_json_objects_with_equal_keys_are_cases_only_if_they_are_named_as_cases(read_document):
    assert list(read_document({"inlet": {"T": 1}, "outlet": {"T": 2}})) == ["inlet/T", "outlet/T"]
    document = {"layer1": {"k": 1}, "layer2": {"k": 2}}
    assert read_document(document)["k"].load().tolist() == [[1], [2]]
    assert read_document(document, input="layer2/k")["layer2/k"].load() == 2
    assert read_document({"cases": [{"wall": {"k": 1}}, {"wall": {"k": 2}}]})["wall/k"].shape == (2, 1)


def test_invalid_json_names_the_line(tmp_path):
    (tmp_path / "case.json").write_text('{"a": 1,\n"b": }')
    with pytest.raises(ValueError, match=r"not valid JSON.*line 2"):
        open_file(tmp_path / "case.json", OPTIONS)
