import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pyvista
import xarray as xr
from scipy.io import savemat

import flowop
from flowop.data import lazy
from flowop.data.options import ReadOptions
from flowop.io.inspection import inspect_files

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 40, 24)).cumsum(2).cumsum(2)
U = A.cumsum(1)
SCALARS = RANDOM.uniform(1, 2, (40, 4))

pytestmark = pytest.mark.usefixtures("working_directory")


def inspect_paths(paths=".", **options):
    lines = inspect_files([Path(path) for path in paths.split()], ReadOptions.from_keywords(options))
    return [" ".join(line.split()) for line in lines]


def get_options(lines):
    """Return the options of the command, after its output directory."""
    assert lines[-1].startswith("flowop fit "), "\n".join(lines)
    return lines[-1].partition(" -o ")[2].partition(" ")[2]


def assert_template(lines):
    assert lines[-1].startswith("Template: flowop fit "), "\n".join(lines)
    assert lines[-1].endswith(">")
    assert not any(line.startswith("flowop") for line in lines)


def write_table(header, *columns):
    np.savetxt("table.csv", np.column_stack(columns), delimiter=",", header=",".join(header), comments="")


def write_meshes(compute_fields):
    for index in range(6):
        mesh = pyvista.Plane(i_size=1 + index, i_resolution=3, j_resolution=3)
        mesh.clear_data()
        mesh.point_data.update(compute_fields(index))
        mesh.save(f"run_{index}.vtp")


def test_arrays_are_listed_with_shape_type_range_and_reading(monkeypatch):
    x = np.clip(A, -1, 0.5).astype("f4")
    np.savez("data.npz", x=x, y=np.where(np.arange(40)[:, None] < 10, np.nan, x**2), note="first run")
    assert inspect_paths("data.npz")[1:] == [
        "x (40, 24) float32 -1 to 0.5 input (samples, x)",
        f"y (40, 24) float32 {np.min(x[10:] ** 2):.4g} to 1, 25.00% NaN or infinite output (samples, x)",
        "note () text first run",
        "",
        "To fit its 40 samples:",
        "flowop fit data.npz -o runs/data --mask nan",
    ]
    np.save("x.npy", x)
    monkeypatch.setattr(lazy, "MAX_LOADED_BYTES", 100)
    assert "-1 to 0.5 (in a sample)" in inspect_paths("x.npy")[1]


def test_every_column_is_listed_with_its_units_or_in_its_family():
    write_table(["id", "speed (m/s)", *(f"u{index} (K)" for index in range(24))], np.arange(40), SCALARS[:, 0], U)
    lines = inspect_paths()
    assert "Units" in lines[0]
    assert [line.split()[0] for line in lines[1 : lines.index("")]] == ["id", "speed", "u"]
    assert " m/s " in lines[2]
    assert lines[3].endswith("columns u0 (K) … u23 (K)")


def test_suggested_command_fits_the_right_map(run_command):
    np.savez("it's a.npz", **{"input $(id)": A, "-result": U})
    program, *words = shlex.split(run_command("inspect .").stdout.splitlines()[-1])
    assert program == "flowop"
    assert run_command(shlex.join([*words, "--model", "ridge"])).exit_code == 0
    prediction = flowop.load(words[words.index("-o") + 1]).predict(A)
    assert np.linalg.norm(prediction - U) < 0.01 * np.linalg.norm(U)


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"inputs": A, "targets": U}, "--input inputs --output targets"),
        ({"f_train": A, "u_train": U, "f_test": B, "u_test": B}, "--input f_train --output u_train"),
        ({"mu": SCALARS, "u": U, "coords": RANDOM.random((24, 2))}, "--input mu --output u --output-points coords"),
        ({"vorticity": A[:, None] + B[:, :7, None], "time": np.arange(7.0)}, "--trajectory vorticity"),
    ],
)
def test_unmistakable_names_give_a_command(arrays, expected):
    np.savez("data.npz", **arrays)
    assert get_options(inspect_paths()) == expected


@pytest.mark.parametrize(
    "arrays",
    [
        {"B_Field": A, "Current": B, "H_Field": U},
        {"input": A, "output": U, "temperature": SCALARS[:, 0]},
        {"input": A, "output": 3 - 2 * A},
        {"input": A, "output": SCALARS[:, :1] * A},
        {"input": A, "output": np.stack([U, A], -1)},
        {"input": np.stack([B, 2 * U], -1), "output": U},
        {"heating": A[:, None] + B[:, :7, None], "temperature": U[:, None] * B[:, :7, None], "t": np.arange(7.0)},
        {"input": A, "points": RANDOM.random((40, 24, 2))},
    ],
    ids=["names", "unexplained", "rescaled", "rescaled by sample", "included", "includes", "forcing", "coordinates"],
)
def test_file_without_evidence_gives_a_template_with_the_candidates(arrays):
    savemat("data.mat", {"s": arrays})
    lines = inspect_paths()
    assert_template(lines)
    assert all(name in " ".join(lines[lines.index("") :]) for name in arrays)


def test_forcing_is_not_offered_as_a_state():
    forcing = A[..., None] * np.exp(-np.linspace(0, 1, 7))
    np.savez("data.npz", f_train=forcing, u_train=(forcing**2).cumsum(2), t=np.linspace(0, 1, 7))
    assert "--trajectory" not in inspect_paths()[-1]


def test_template_is_a_syntax_error_in_a_shell():
    np.savez("data.npz", first=A, second=U)
    command = inspect_paths()[-1].removeprefix("Template: ")
    assert subprocess.run(["sh", "-n", "-c", command], capture_output=True, check=False).returncode


def test_ambiguous_axes_give_a_template():
    np.savez("data.npz", x=A.T, y=U.T)
    lines = inspect_paths()
    assert_template(lines)
    assert "--axes x=xs" in lines[-2]
    assert get_options(inspect_paths(axes="xs")) == "--axes xs"


def test_chosen_input_that_is_the_output_is_pointed_out():
    np.savez("data.npz", x=A, y=2 * A)
    assert "Check the arrays: the input x is a rescaled copy of the output y." in inspect_paths()


def test_parameters_beside_a_family_of_columns_give_a_command():
    write_table(["length", "load", *(f"w{index}" for index in range(24))], SCALARS[:, :2], U)
    assert get_options(inspect_paths()) == "--input length --input load --output w"


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        (["mach", "alpha", "cl", "cd"], [SCALARS]),
        (["power", *(f"B{index}" for index in range(24))], [SCALARS[:, 0], U]),
    ],
)
def test_table_without_evidence_gives_a_template(header, columns):
    write_table(header, *columns)
    assert_template(inspect_paths())


def test_joined_parameters_and_mesh_results_give_a_command():
    write_meshes(lambda index: {"p": A[index, :16], "Cp": 2 * A[index, :16] / (1 + index), "T": B[index, :16]})
    table = pd.DataFrame({"case": [f"run_{index}" for index in range(6)], "speed": SCALARS[:6, 0], "rho": 1.2})
    table.to_csv("cases.csv", index=False)
    lines = inspect_paths()
    assert get_options(lines) == "--input speed --output p --output T"
    assert any(line.startswith("case") and line.endswith("key") for line in lines)
    table.assign(drag=SCALARS[:6, 1]).to_csv("cases.csv", index=False)
    assert_template(inspect_paths())


def test_meshes_alone_give_a_template_without_an_input():
    write_meshes(lambda index: {"pMean": A[index, :16], "coefficient": 2 * A[index, :16]})
    lines = inspect_paths()
    assert "coefficient is a rescaled copy of pMean: neither is an input for the other." in lines
    assert lines[-1] == "Template: flowop fit . -o runs/first --output <OUTPUT>"
    assert get_options(inspect_paths(output="pMean")) == "--output pMean"


@pytest.mark.parametrize(
    "write_record",
    [
        lambda: xr.Dataset({"u": (("time", "lat"), U)}, {"time": np.arange(40.0), "lat": np.arange(24.0)}).to_netcdf(
            "a.nc"
        ),
        lambda: np.savez("a.npz", vx=A, vy=B, time=np.arange(40.0), pts=RANDOM.random((24, 2))),
        lambda: write_table(["voltage", "level"], np.sin(np.arange(200) / 20), np.cos(np.arange(200) / 30)),
    ],
)
def test_one_record_is_called_one(write_record):
    write_record()
    lines = inspect_paths()
    assert_template(lines)
    assert re.search("one record,? with no sample axis", " ".join(lines))


def test_netcdf_3_and_4_give_the_same_answer():
    dataset = xr.Dataset({"a": (("sample", "x"), A), "u": (("sample", "x"), U)}, {"x": np.linspace(0, 1, 24)})
    dataset.to_netcdf("data.nc", format="NETCDF4")
    expected = inspect_paths()
    Path("data.nc").unlink()
    dataset.to_netcdf("data.nc", engine="scipy")
    assert sorted(inspect_paths()) == sorted(expected)
    assert get_options(expected) == "--input a --output u"


@pytest.mark.parametrize(("pattern", "name"), [("data/{}.npz", "data/{}.npz"), ("data/{}/part.npz", "data/{}")])
def test_test_files_are_left_out(pattern, name):
    for split, samples in {"train": slice(30), "test": slice(30, None)}.items():
        Path(pattern.format(split)).parent.mkdir(parents=True, exist_ok=True)
        np.savez(pattern.format(split), x=A[samples], y=U[samples])
    assert inspect_paths("data")[-3:] == [
        f"Left out, for --test: {name.format('test')}",
        "To fit its 30 samples:",
        f"flowop fit {name.format('train')} -o runs/train",
    ]


def test_file_of_outputs_is_found_beside_the_inputs():
    np.save("input.npy", A)
    np.save("output.npy", U)
    assert inspect_paths("input.npy")[-1].startswith("flowop fit input.npy output.npy")


def test_inspect_does_not_import_torch():
    np.savez("data.npz", x=A, y=U)
    script = "import sys, flowop.cli; flowop.cli.main(['inspect', 'data.npz']); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
