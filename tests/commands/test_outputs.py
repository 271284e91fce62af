"""No command replaces a file without --overwrite, or one of its inputs at all."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

RIDGE = "--model ridge --quiet"


def read_all_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("arguments", "output_path"),
    [
        (f"fit data.npz -o new {RIDGE}", "new/model.safetensors"),
        ("predict run data.npz -o out.npz", "out.npz"),
        ("evaluate run data.npz --report page.html", "page.html"),
        ("generate antiderivative -o out.npz --samples 2", "out.npz"),
    ],
)
def test_existing_file_is_replaced_only_with_overwrite(run_command, saved_run, data_file, arguments, output_path):
    Path(output_path).parent.mkdir(exist_ok=True)
    Path(output_path).write_bytes(b"user data")
    assert run_command(arguments) == (1, "", f"{output_path} exists: choose another name, or give --overwrite\n")
    assert Path(output_path).read_bytes() == b"user data"
    assert run_command(f"{arguments} --overwrite").exit_code == 0
    assert Path(output_path).read_bytes() != b"user data"


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("arguments", "source", "link"),
    [
        ("predict run data.npz -o out.npz", "data.npz", "out.npz"),
        ("predict run link.npz -o data.npz", "data.npz", "link.npz"),
        ("predict run 'dat*.npz' -o out.npz", "data.npz", "out.npz"),
        ("predict run new -o data.npz", "data.npz", "new/data.npz"),
        ("predict run data.npz -o out.npz", "run/model.safetensors", "out.npz"),
        ("evaluate run 'dat*.npz' --report page.html", "data.npz", "page.html"),
        ("export run -o model.onnx", "run/model.safetensors", "model.onnx"),
        ("export run 'dat*.npz' -o model.onnx", "data.npz", "model.onnx"),
        ("fit 'dat*.npz' -o new", "data.npz", "new/metrics.json"),
        ("fit data.npz -o new --test 'tes*.npz'", "test.npz", "new/report.html"),
        ("fit data.npz -o new --config fit.toml", "fit.toml", "new/metrics.jsonl"),
        ("fit data.npz -o new --start-from run", "run/model.safetensors", "new/checkpoint.safetensors"),
    ],
)
def test_output_cannot_replace_an_input_through_a_link(
    run_command, saved_run, data_file, arguments, source, link, create_link
):
    shutil.copy("data.npz", "test.npz")
    Path("fit.toml").write_text('model = "ridge"')
    Path("new").mkdir()
    create_link(Path(source).absolute(), link)
    files = read_all_files()
    exit_code, _, stderr = run_command(f"{arguments} --overwrite")
    assert (exit_code, "would replace the input" in stderr) == (1, True)
    assert read_all_files() == files


@pytest.mark.parametrize(
    "arguments",
    [
        "predict run data.npz -o data.npz",
        "predict run data.npz -o run/../data.npz --overwrite",
        "predict run data.npz -o absent/../data.npz --overwrite",
        "fit data.npz -o run --start-from run --overwrite",
    ],
)
def test_output_cannot_replace_an_input(run_command, saved_run, data_file, arguments):
    files = read_all_files()
    assert "would replace the input" in run_command(arguments).stderr
    assert read_all_files() == files


@pytest.mark.parametrize(
    "arguments",
    [
        "predict run stores/data.zarr -o stores/data.zarr/out.npz",
        "predict run stores -o link/x/out.npz",
        "evaluate run 'stores/*.zarr' --report stores/data.zarr/page.html",
        "fit stores -o stores/data.zarr/new/run",
        "fit link -o stores/data.zarr",
    ],
)
def test_output_cannot_be_inside_an_input_store(run_command, saved_run, antiderivative_pairs, arguments):
    zarr = pytest.importorskip("zarr")
    zarr.save_group("stores/data.zarr", x=antiderivative_pairs[0], y=antiderivative_pairs[1])
    Path("link").symlink_to("stores/data.zarr")
    files = read_all_files()
    assert "is inside the input" in run_command(f"{arguments} --overwrite").stderr
    assert read_all_files() == files


def test_output_may_be_beside_its_inputs(run_command, saved_run, antiderivative_pairs):
    Path("cases").mkdir()
    np.savez("cases/data.npz", x=antiderivative_pairs[0])
    assert run_command("predict run cases -o cases/out.npz").exit_code == 0
