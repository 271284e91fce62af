"""Tables, JSON files and file names give the parameters of samples."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import pyvista
import xarray as xr

from flowop.data.labelled import LabelledArray
from flowop.data.options import ReadOptions
from flowop.io.collection import open_catalog
from flowop.io.formats.tables import convert_dataframe
from flowop.messages import FlowopWarning

NUMBERS = [1, 2, 3, 9, 10, 11]
SHUFFLED = [10, 2, 11, 1, 9, 3]

pytestmark = pytest.mark.usefixtures("working_directory")


def open_paths(paths=".", sample_ranks=None, **options):
    return open_catalog([Path(path) for path in paths.split()], ReadOptions.from_keywords(options), sample_ranks)


def write_results(pattern="run_{}.npz", numbers=NUMBERS):
    """Write files whose array u equals their number."""
    for number in numbers:
        path = Path(pattern.format(number))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, u=np.full(8, float(number)))


def write_table(name="cases.csv", **columns):
    pd.DataFrame(columns).to_csv(name, index=False)


def write_mesh(name, length=1.0):
    mesh = pyvista.Plane(i_size=length, i_resolution=2, j_resolution=2).triangulate()
    mesh.clear_data()
    mesh["u"] = np.full(9, length)
    mesh.save(name)


def get_values(catalog, name):
    values = catalog[name].load()
    return values.reshape(len(values), -1)[:, 0].tolist()


def assert_paired(catalog, expected=NUMBERS):
    """Each case's load is its number plus a half."""
    assert get_values(catalog, "u") == expected
    assert get_values(catalog, "load") == [number + 0.5 for number in expected]


@pytest.mark.parametrize(
    ("pattern", "header", "entry"),
    [
        ("run_{}.npz", "case", "run_{}"),
        ("run_{}.npz", "Datei", "RUN_{}.npz"),
        ("run_{}.npz", "file", "C:\\work\\results\\run_{}.stl"),
        ("cases/run_{}/result.npz", "where", "cases/run_{}/result.npz"),
        ("cases/run_{}/VTK/result.npz", "job", "run_{}"),
        ("wing_v2_{:03}_r64.npz", "id", "{}"),
        ("wing_v2_{:03}_r64.npz", "Fall", "{}"),
        ("boundary_{}_mapped.npz", "run", "run_{:04}"),
    ],
)
def test_key_column_is_detected(pattern, header, entry):
    write_results(pattern)
    write_table(load=np.add(SHUFFLED, 0.5), **{header: [entry.format(number) for number in SHUFFLED]})
    catalog = open_paths()
    assert_paired(catalog)
    assert (catalog.key, catalog.parameter_names) == (header, ("load",))
    assert header not in catalog.visible


def test_key_option_chooses_between_columns():
    write_results()
    write_table(first=NUMBERS, second=SHUFFLED, load=np.add(SHUFFLED, 0.5))
    with pytest.raises(ValueError, match="key='first' or key='second'"):
        open_paths()["load"]
    assert_paired(open_paths(key="second"))
    with pytest.raises(ValueError, match="key='third': no such column, expected one of first, second"):
        open_paths(key="third")


def test_row_without_a_file_is_reported_and_skipped():
    write_results(numbers=NUMBERS[1:])
    write_table(case=[f"run_{number}" for number in SHUFFLED], load=np.add(SHUFFLED, 0.5))
    with pytest.warns(FlowopWarning, match="skipped 1 row of cases .* case is run_1$"):
        assert_paired(open_paths(), NUMBERS[1:])


@pytest.mark.parametrize("entry", ["run_{}", "{}"])
def test_file_without_a_row_raises(entry):
    write_results()
    write_table(case=[entry.format(number) for number in [*SHUFFLED[1:], 12]], load=np.add(SHUFFLED, 0.5))
    with pytest.raises(ValueError, match="no row for run_10"):
        open_paths()["load"]


@pytest.mark.parametrize(
    "columns", [{"case": list("abcdef")}, {"id": range(101, 107)}, {"of": [f"{c}.vtu" for c in "abcdef"]}]
)
def test_key_that_matches_nothing_raises(columns):
    write_results()
    write_table(load=np.add(NUMBERS, 0.5), **columns)
    with pytest.raises(ValueError, match="looks like a key"):
        open_paths()["load"]


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"": range(6)},
        {"material": list("aabbab")},
        {"blades": [1, 2, 3, 1, 2, 3]},
        {"mesh": ["coarse", "fine"] * 3},
    ],
)
def test_rows_without_a_key_are_in_numeric_order(columns):
    write_results()
    write_table(**columns, load=np.add(NUMBERS, 0.5))
    assert_paired(open_paths())


def test_row_counter_is_not_matched_to_files_that_count_from_one():
    write_results(numbers=range(1, 7))
    write_table(**{"": range(6), "load": np.arange(1, 7) + 0.5})
    assert_paired(open_paths(), [1, 2, 3, 4, 5, 6])


def test_file_number_is_not_matched_to_a_quantity_of_the_same_name():
    write_results("load_{}.npz")
    write_table(load=np.add(NUMBERS, 0.5))
    assert_paired(open_paths())


def test_positions_in_a_list_are_not_names():
    members = {str(index): {"u": LabelledArray.from_array(np.full(8, index))} for index in range(3)}
    table = convert_dataframe(pd.DataFrame({"load": [0.5, 1.5, 2.5]}, index=[2, 0, 1]), ReadOptions())
    assert_paired(open_catalog((), ReadOptions(), objects=members | {"table": table}), [0, 1, 2])


def test_row_numbers_are_not_matched_to_batch_files():
    for index in range(3):
        xr.Dataset({"u": (("sample", "x"), np.full((2, 8), [[2 * index], [2 * index + 1]]))}).to_netcdf(
            f"part_{index}.nc"
        )
    write_table(id=range(6), load=np.arange(6) + 0.5)
    assert_paired(open_paths(), [0, 1, 2, 3, 4, 5])


def test_columns_named_like_file_name_parameters_form_the_key():
    rows = [(angle, reynolds) for reynolds in (200, 100) for angle in (2.5, -2.5)]
    for angle, reynolds in rows:
        write_results(f"Re{reynolds}/wing_aoa={angle}.npz", [reynolds + angle])
    write_table(aoa=[row[0] for row in rows], Re=[row[1] for row in rows], load=np.sum(rows, 1) + 0.5)
    catalog = open_paths()
    assert_paired(catalog, [97.5, 102.5, 197.5, 202.5])
    assert catalog.parameter_names == ("aoa", "Re", "load")


def test_several_rows_repeat_a_mesh():
    for length in (1, 2, 3):
        write_mesh(f"design_{length}.vtp", length)
    write_table(design=[2, 1, 3, 2], speed=[10.0, 20.0, 30.0, 40.0])
    catalog = open_paths()
    assert list(zip(get_values(catalog, "u"), get_values(catalog, "speed"), strict=True)) == [
        (1, 20),
        (2, 10),
        (2, 40),
        (3, 30),
    ]
    assert [load_mesh().cell_sizes.sum() for load_mesh in catalog["points"].meshes] == pytest.approx([1, 2, 2, 3])
    assert len(set(catalog["u"].dimensions[0].labels)) == 4


def test_unused_table_does_not_repeat_samples():
    write_results()
    write_table(case=SHUFFLED, load=np.add(SHUFFLED, 0.5))
    write_table("history.csv", case=NUMBERS * 2, residual=np.linspace(0, 1, 12))
    assert_paired(open_paths(input="load", output="u"))


def test_one_mesh_takes_the_rows_that_name_it_or_all():
    write_mesh("design_2.stl")
    write_table(design=["design_2", "design_1", "design_2"], speed=[10.0, 20.0, 30.0])
    with pytest.warns(FlowopWarning, match="design_1"):
        assert get_values(open_paths(), "speed") == [10, 30]
    for columns in ({}, {"id": [7, 8, 9]}):
        write_table(speed=[10.0, 20.0, 30.0], **columns)
        assert get_values(open_paths(), "speed") == [10, 20, 30]
    write_table(mesh=["a.stl", "b.stl"], speed=[10.0, 20.0])
    with pytest.raises(ValueError, match="looks like a key"):
        open_paths()["speed"]


def write_groups(names, values):
    with h5py.File("results.h5", "w") as file:
        file.update({f"{name}/u": row for name, row in zip(names, values, strict=True)})


@pytest.mark.parametrize(
    "write_target",
    [
        write_groups,
        lambda names, u: xr.Dataset({"u": (("case", "x"), u)}, {"case": names}).to_netcdf("results.nc"),
        lambda names, u: xr.Dataset({"u": (("case", "x"), u)}, {"case": NUMBERS}).to_netcdf("results.nc"),
        lambda names, u: np.savez("results.npz", u=u, case=names),
        lambda names, u: write_table("results.csv", case=names, **{f"u{i}": u[:, i] for i in range(8)}),
        lambda names, u: write_table("results.csv", case=np.repeat(names, 8), x=[*range(8)] * 6, u=u.ravel()),
    ],
    ids=["groups", "labelled axis", "numbered axis", "array of names", "table", "long table"],
)
def test_table_joins_to_named_samples_in_one_file(write_target):
    write_target([f"run_{number}" for number in NUMBERS], np.repeat(np.c_[NUMBERS], 8, 1).astype(float))
    write_table(case=[f"run_{number}" for number in SHUFFLED], load=np.add(SHUFFLED, 0.5))
    assert_paired(open_paths())


def test_sheets_of_a_workbook_are_joined():
    with pd.ExcelWriter("study.xlsx") as writer:
        pd.DataFrame({"case": SHUFFLED, "load": np.add(SHUFFLED, 0.5)}).to_excel(writer, sheet_name="In", index=False)
        pd.DataFrame({"case": NUMBERS, "u": NUMBERS}).to_excel(writer, sheet_name="Out", index=False)
    catalog = open_paths(input="In/load", output="u")
    assert_paired(catalog)
    assert get_values(catalog, "In/load") == get_values(catalog, "load")


def test_leading_columns_called_x_and_y_are_parameters_beside_files():
    write_results()
    write_table(x=np.add(NUMBERS, 0.1), y=np.add(SHUFFLED, 0.2), load=np.add(NUMBERS, 0.5))
    catalog = open_paths()
    assert_paired(catalog)
    assert (catalog["load"].find_axis("sample"), catalog["load"].coordinates) == (0, ())


@pytest.mark.parametrize(
    ("pattern", "parameter_pattern"),
    [
        ("run_{}.npz", "run_{}.json"),
        ("run_{}/result.npz", "run_{}/parameters.json"),
        ("results/boundary_{}.npz", "setup/{:03}.json"),
        ("run_{0}/boundary_{0}.npz", "run_{0}/geometry_{0}.csv"),
    ],
)
def test_file_of_parameters_for_each_case(pattern, parameter_pattern):
    write_results(pattern)
    for number in NUMBERS:
        path = Path(parameter_pattern.format(number))
        path.parent.mkdir(exist_ok=True)
        parameters = {"load": number + 0.5, "material": "steel"}
        path.write_text(json.dumps(parameters)) if path.suffix == ".json" else write_table(
            path, load=[number + 0.5], material=["steel"]
        )
    catalog = open_paths()
    assert_paired(catalog)
    assert get_values(catalog, "material") == ["steel"] * 6
    Path(pattern.format(2)).unlink()
    with pytest.warns(FlowopWarning, match="skipped"):
        assert_paired(open_paths(), [1, 3, 9, 10, 11])
    Path(parameter_pattern.format(9)).unlink()
    with pytest.raises(ValueError, match=r"matches \S*9"):
        open_paths()["load"]


def test_parameters_of_one_case_are_not_shared_by_the_others():
    write_results()
    Path("run_2.json").write_text('{"load": 2.5}')
    with pytest.raises(ValueError, match="matches run_1"):
        open_paths()["load"]


def test_parameters_from_file_and_directory_names():
    for number, name in enumerate(
        ["Re1e5/wing_aoa=-2.5_mat=steel_1", "Re1e5/wing_aoa=4_mat=wood_2", "Re2e6/wing_aoa=0_mat=wood_3"]
    ):
        write_results(f"{name}.npz", [number])
    catalog = open_paths()
    expected = {"Re": [1e5, 1e5, 2e6], "aoa": [-2.5, 4, 0], "mat": ["steel", "wood", "wood"]}
    assert {name: get_values(catalog, name) for name in catalog.parameter_names} == expected
    single = open_paths("Re1e5/wing_aoa=-2.5_mat=steel_1.npz", {"Re": None, "aoa": None})
    assert (single["Re"].load(), single["aoa"].load()) == (1e5, -2.5)


def test_file_number_is_a_parameter_only_on_request():
    write_results("load_{}.npz")
    assert "load" not in open_paths()
    assert get_values(open_paths(input="load"), "load") == NUMBERS


def test_hyphen_that_may_be_a_sign_is_not_guessed():
    write_results("wing_aoa{}.npz", [-4, -2, 0, 3])
    assert get_values(open_paths(), "aoa") == [-4, -2, 0, 3]
    with pytest.raises(ValueError, match="write aoa=4 or aoa=-4"):
        open_paths("wing_aoa-4.npz", {"aoa": None})["aoa"]
