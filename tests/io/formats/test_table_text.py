import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest

from flowop.data.options import ReadOptions
from flowop.io.formats import open_file, tables

VALUES = np.round(np.random.default_rng(0).normal(size=(24, 12)).cumsum(1), 4)
NAMES = [f"u{i}" for i in range(12)]
NODES = np.array([[0.0, 0.5, 300.0], [0.25, -1.5, 310.5], [1.0, 0.125, 295.25], [-0.5, 2.0, 301.0]])


def format_rows(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def read_text(tmp_path):
    def read(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text.encode())
        return open_file(tmp_path / name, ReadOptions.from_keywords(options))

    return read


PLAIN_TABLES = {
    "commas": format_rows(VALUES),
    "tabs": format_rows(VALUES, "\t"),
    "spaces": format_rows(VALUES, "  "),
    "German Excel": "\ufeff" + format_rows([NAMES, *VALUES], ";").replace(".", ",").replace("\n", "\r\n"),
    "spaces and decimal commas": format_rows(VALUES, " ").replace(".", ","),
    "title, units and blank rows": "Measured in 2021, rig 2\n\n"
    + format_rows([NAMES, ["mm"] * 12, *VALUES[:5], [""] * 12, *VALUES[5:]])
    + ",,,\n\n",
    "quoted decimal commas": format_rows([[f'"{value}"'.replace(".", ",") for value in row] for row in VALUES]),
    "tabs and spaces": format_rows(VALUES, " ").replace(" -", "\t-"),
    "pandas": pd.DataFrame(VALUES).to_csv(),
    "pandas to_string": pd.DataFrame(VALUES, columns=NAMES).to_string(),
    "row names": format_rows([["name", *NAMES, ""], *([f"run {i}", *row, ""] for i, row in enumerate(VALUES))]),
    "row names with a hash": format_rows([[f"#{i}", *row] for i, row in enumerate(VALUES)]),
    "row names with a star": format_rows([["*" * (i % 2) + "run", *row] for i, row in enumerate(VALUES)]),
    "Unicode minus": format_rows(VALUES).replace("-", "−"),
    "long comment": "! solver log, 1 line\n" * 300 + format_rows(VALUES[:9]) + "* restart\n" + format_rows(VALUES[9:]),
    "Fortran D": format_rows([[f"{value:15.6E}".replace("E", "D") for value in row] for row in VALUES], ""),
    "Fortran without gaps": format_rows([[f"{value:13.6E}" for value in row] for row in VALUES], ""),
}


@pytest.mark.parametrize("kind", PLAIN_TABLES)
def test_spelling_does_not_change_the_values(read_text, kind):
    table = read_text(PLAIN_TABLES[kind])[""]
    np.testing.assert_array_equal(table.load(), VALUES)
    assert not table.hidden


@pytest.mark.parametrize(
    ("name", "module"), [("a.csv.gz", gzip), ("a.txt.bz2", bz2), ("a.DAT.xz", lzma), ("a.txt", None), ("a.dat", None)]
)
def test_suffixes_and_the_limit_on_unpacked_bytes(tmp_path, monkeypatch, name, module):
    content = format_rows(VALUES).encode()
    (tmp_path / name).write_bytes(module.compress(content) if module else content)
    np.testing.assert_array_equal(open_file(tmp_path / name, ReadOptions())[""].load(), VALUES)
    monkeypatch.setattr(tables.table, "MAX_TEXT_BYTES", len(content) - 1)
    with pytest.raises(ValueError, match="more than the limit"):
        open_file(tmp_path / name, ReadOptions())


@pytest.mark.parametrize("cell", ['""', "null", "nan"])
@pytest.mark.parametrize("row", [0, 2])
def test_missing_value_in_one_column_keeps_its_row(read_text, cell, row):
    arrays = read_text("".join(f"{cell if i == row else i * i + 0.5}\n" for i in range(6)))
    np.testing.assert_array_equal(arrays[""].load()[:, 0], [np.nan if i == row else i * i + 0.5 for i in range(6)])


@pytest.mark.parametrize(
    ("row", "cell", "lines"),
    [(0, "", "2 to 24"), (0, "failed", "2 to 24"), (7, "", "1 to 24, without blank ones such as line 8")],
)
def test_note_traces_a_lost_row_to_its_line(read_text, row, cell, lines):
    arrays = read_text("".join(f"{cell if i == row else value}\n" for i, value in enumerate(VALUES[:, 0])))
    assert arrays[""].note.startswith(f"read from lines {lines}")


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5])
def test_row_of_column_numbers_is_not_a_sample(read_text, width):
    frame = pd.DataFrame(VALUES[:, :width])
    np.testing.assert_array_equal(read_text(frame.to_csv())[""].load(), frame)
    np.testing.assert_array_equal(read_text(frame.to_csv(index=False), header="yes")[""].load(), frame)
    assert read_text(frame.to_csv(index=False), header="no")[""].shape == (25, width)
    if 1 < width < 5:
        with pytest.raises(ValueError, match="header='yes'"):
            read_text(frame.to_csv(index=False))


def test_zip_of_tables(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data/load.csv", format_rows(VALUES[:, :1] * 1e-9).replace(".", ","))
        archive.writestr("data/empty.csv", "")
        archive.writestr("data/README.txt", "Measured in 2021.")
        archive.writestr("__MACOSX/data/._load.csv", "\0\5")
    members = tables.read_table_archive(tmp_path / "data.zip", ReadOptions())
    assert list(members) == ["data/load.csv", "data/empty.csv"]
    np.testing.assert_array_equal(members["data/load.csv"][""].load(), VALUES[:, :1] * 1e-9)
    assert "empty" in members["data/empty.csv"][""].error


INVALID_TABLES = {
    "line 10 has 2 cells": format_rows([*VALUES[:9], [1, 2], *VALUES[9:]]),
    "line 10 holds 'oops'": format_rows([*VALUES[:9], ["oops", *VALUES[9, 1:]]]),
    "line 1 holds '1.2x'": format_rows([[*VALUES[0, :5], "1.2x", *VALUES[0, 6:]], *VALUES[1:]]),
    "line 1 could be a sample or the grid": format_rows([np.linspace(0, 1, 12), *VALUES]),
    "line 2 could be a sample or the grid": format_rows([NAMES, range(12), *VALUES]),
    "one number or two": "1,5\n2,25\n3,75\n",
    "decimals or thousands": '"1,500","2,250"\n"3,125","1,000"\n',
    "one decimal mark": "1,5;2.25\n" * 3,
    "looks like a total": format_rows([["name", *NAMES], *(["a", *row] for row in VALUES), ["Total", *VALUES.sum(0)]]),
    "line 1 holds '#DIV/0!'": "#DIV/0!\n1.5\n2.5\n",
    "empty": "",
    "not UTF-8": "a\0,\0b\0",
    "no plain number": "Results of the second campaign.\nAsk the laboratory for details.\n",
    "BLOCK packing": 'VARIABLES = "X" "U"\nZONE I=2, DATAPACKING=BLOCK\n0.0 1.0\n2.0 3.0\n',
    "line 5 starts a second Tecplot zone": "VARIABLES = X, U\nZONE\n0.0 1.0\n2.0 3.0\nZONE\n0.0 1.5\n",
}


@pytest.mark.parametrize("message", INVALID_TABLES)
def test_ambiguous_table_is_rejected_with_its_cause(read_text, message):
    with pytest.raises(ValueError, match=message):
        read_text(INVALID_TABLES[message])


def format_nodes(template):
    return "".join(template.format(i + 1, *row) + "\n" for i, row in enumerate(NODES))


EXPORTS = {
    "COMSOL CSV": (
        '% Model,plate.mph\n% Date,"Jan 1 2026, 10:00"\n% Dimension,2\n% Nodes,4\n% Length unit,mm\n% X,Y,T (K)\n'
        + format_rows(NODES),
        ["X", "Y", "T (K)"],
    ),
    "COMSOL text": (
        "% Model:              plate.mph\n% Dimension:          2\n% Length unit:        mm\n"
        "% r                       z                        T (K)\n" + format_nodes("{1:<24} {2:<24} {3:<24}"),
        ["r", "z", "T (K)"],
    ),
    "Ansys": (
        "Node Number\tX Location (mm)\tY Location (mm)\tTemperature (K)\n" + format_nodes("{}\t{}\t{}\t{}"),
        ["X Location (mm)", "Y Location (mm)", "Temperature (K)"],
    ),
    "Ansys with single spaces": (
        "Node Number X Location (mm) Y Location (mm) Temperature (K)\n" + format_nodes("{} {} {} {}"),
        ["X Location (mm)", "Y Location (mm)", "Temperature (K)"],
    ),
    "full fixed-width columns": (
        "  Node    X Position    Y Position Wall heat (K)\n" + format_nodes("{:6}{:14.4f}{:14.4f}{:14.4f}"),
        ["X Position", "Y Position", "Wall heat (K)"],
    ),
    "Abaqus": (
        "*" * 80 + "\nField Output Report, written Mon Jan 05 10:00:00 2026\n\nSource 1\n---------\n\n"
        "   ODB: C:/Temp/Job-1.odb\n   Step: Step-1\n   Frame: Increment      1: Step Time =    1.000\n\n"
        'Loc 1 : Nodal values from source 1\n\nOutput sorted by column "Node Label".\n\n'
        "Field Output reported at nodes for part: PART-1-1\n\n"
        "      Node Label     COORD.COOR1     COORD.COOR2            NT11\n"
        "                          @Loc 1          @Loc 1          @Loc 1\n"
        + "-" * 65
        + "\n"
        + format_nodes("{:16}{:16}{:16}{:16}")
        + "\n\n  Minimum     -0.5  -1.5  295.25\n     At Node   4   2   3\n\n  Total   0.75  1.125  1206.75\n",
        ["COORD.COOR1", "COORD.COOR2", "NT11"],
    ),
    "Fluent": (
        "nodenumber,    x-coordinate,    y-coordinate,     temperature\n"
        + format_nodes("{:10},{:16.9E},{:16.9E},{:16.9E}"),
        ["x-coordinate", "y-coordinate", "temperature"],
    ),
    "CFX": (
        "\n[Name]\nPlane 1\n\n[Data]\nX [ mm ], Y [ mm ], T [ K ]\n" + format_rows(NODES),
        ["X [ mm ]", "Y [ mm ]", "T [ K ]"],
    ),
    "ParaView": ('"T","Points:0","Points:1"\n' + format_nodes("{3},{1},{2}"), ["Points:0", "Points:1", "T"]),
    "Tecplot": (
        'TITLE = "plate"\nVARIABLES = "X"\n"Y"\n"Wall temperature"\nZONE T="a", N=4, E=2, F=FEPOINT, ET=TRIANGLE\n'
        + format_rows(NODES, " ")
        + "1 2 3\n2 3 4\n",
        ["X", "Y", "Wall temperature"],
    ),
    "OpenFOAM": ("# T  POINT_DATA 4\n# x y T\n" + format_rows(NODES, " "), ["x", "y", "T"]),
}


@pytest.mark.parametrize("solver", EXPORTS)
def test_solver_export_is_one_point_cloud(read_text, solver):
    text, names = EXPORTS[solver]
    arrays = read_text(text, "export.txt")
    assert {name for name, array in arrays.items() if not array.hidden} == set(names)
    np.testing.assert_array_equal(np.hstack([arrays[name].load() for name in names]), NODES)
    assert arrays[names[2]].coordinates == tuple(names[:2])
    assert arrays[names[2]].dimensions[0].kind == "point"
    if solver.startswith(("COMSOL", "Ansys", "CFX")):
        assert [arrays[name].units for name in names] == ["mm", "mm", "K"]


def test_comsol_time_columns_are_a_time_axis(read_text):
    text = "% Dimension:   1\n% X            T (K) @ t=0 T (K) @ t=0.5\n" + format_rows(NODES, "   ")
    arrays = read_text(text)
    assert [dimension.kind for dimension in arrays["T"].dimensions] == ["point", "time"]
    assert (arrays["T"].units, arrays["T"].coordinates) == ("K", ("X",))
    assert arrays[arrays["T"].dimensions[1].coordinate].load().tolist() == [0, 0.5]


@pytest.mark.parametrize(
    "header",
    [
        "speed,drag\nm/s,N\n",
        "Tunnel 2,second campaign\nspeed,drag\n[m/s],[N]\n",
        "# speed,drag\n# m/s,N\n",
        "Operator,Kim\n\nspeed,drag\n(m/s),(N)\n",
    ],
)
def test_unit_row_gives_units_and_not_names(read_text, header):
    arrays = read_text(header + format_rows(VALUES[:, :2]))
    assert (arrays["speed"].units, arrays["drag"].units, arrays[""].component_units) == ("m/s", "N", ("m/s", "N"))


def test_metadata_rows_are_not_the_header(read_text):
    arrays = read_text("Operator,Kim,\nYear,2026,\nmaterial,load,width\nsteel,1.5,2\nbrass,2.5,3\n")
    assert arrays["material"].load().tolist() == ["steel", "brass"]
    assert arrays[""].load().tolist() == [[1.5, 2], [2.5, 3]]


def test_columns_keep_their_types(read_text):
    text = "case,naca,date,day,cooled,z,gap,w,w\n007,0012,2026-01-05,05.01.2026,TRUE,1+2i,3 mm,1,2\n"
    arrays = read_text(text + "010,2412,2026-01-06,06.01.2026,false,0.5,4 mm,1,2\n")
    assert arrays["case"].load().tolist() == ["007", "010"]
    assert arrays["date"].is_text
    assert arrays["day"].is_text
    assert [arrays[name].load()[:, 0].tolist() for name in ("naca", "cooled", "z")] == [
        [12, 2412],
        [1, 0],
        [1 + 2j, 0.5],
    ]
    assert "'3 mm'" in arrays["gap"].error
    assert "several columns" in arrays["w"].error
    assert [arrays[name].column_index for name in ("case", "naca", "cooled")] == [0, 1, 4]


def test_category_in_two_spellings_is_an_error(read_text):
    assert "both 'steel' and 'Steel.'" in read_text("material,load\nsteel,1\nSteel.,2\n")["material"].error


@pytest.mark.parametrize("header", [None, "yes"])
@pytest.mark.parametrize("title", ["", "Rig 2, 2021\n"])
def test_comment_header_is_the_header(read_text, title, header):
    arrays = read_text(title + "# a,b\n" + format_rows(VALUES[:, :2]), header=header)
    np.testing.assert_array_equal(arrays["b"].load(), VALUES[:, 1:2])


def test_table_of_text_alone_needs_a_key_column(read_text):
    assert read_text("file,material\na.vtu,steel\nb.vtu,brass\n")["material"].load().tolist() == ["steel", "brass"]


@pytest.mark.parametrize(
    ("header", "units"),
    [("p,T\nPa,K\n", "Pa"), ("Rig 2\np,T\n", ""), ("Rig 2\nSecond campaign\np,T\n[Pa],[K]\n", "Pa"), ("p\nPa\n", "Pa")],
)
def test_one_row_below_titles_and_units(read_text, header, units):
    array = read_text(header + ("150000,300\n" if "," in header else "150000\n"))["p"]
    assert (array.load().tolist(), array.units) == ([[150000]], units)


@pytest.mark.parametrize(
    ("cells", "message"), [(["1", "2", "failed"], "line 4 holds 'failed'"), (["1%", "2%", "3%"], "without signs")]
)
def test_invalid_cell_rejects_only_the_arrays_with_its_column(read_text, cells, message):
    arrays = read_text(
        format_rows([["load", "u0", "u1", "u2"], *([i + 0.5, 7, cell, 8] for i, cell in enumerate(cells))])
    )
    assert arrays["load"].load().ravel().tolist() == [0.5, 1.5, 2.5]
    assert all(message in arrays[name].error for name in ("", "u", "u1"))


def test_row_of_totals_in_a_numeric_column_is_rejected(read_text):
    with pytest.raises(ValueError, match="line 5 looks like a total"):
        read_text("a,b\n1,2\n3,4\n5,6\nTotal,12\n")
