"""`fit` and `demo`, with the commands that then use the model."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.image import imread

import flowop
from flowop.commands.demo import run_demo

RIDGE = "--model ridge --quiet"
NETWORK = "--epochs 2 --width 8 --depth 1 --model flow --quiet"
SWEEP = np.sin(np.linspace(1, 2, 50)[:, None] * np.linspace(0, 6, 32))


def compute_relative_l2(prediction, truth):
    return np.mean(np.linalg.norm(prediction - truth, axis=1) / np.linalg.norm(truth, axis=1))


def test_generate_fit_predict_and_evaluate(run_command):
    assert run_command("generate burgers -o train.npz --samples 100 --resolution 64").exit_code == 0
    assert run_command("generate burgers -o test.npz --samples 10 --resolution 128 --seed 1").exit_code == 0
    exit_code, stdout, stderr = run_command("fit train.npz -o run --epochs 12 --width 16")
    assert (exit_code, stdout) == (0, "")
    assert "Axis x: 64 points, periodic" in stderr
    assert json.loads(Path("run/metrics.json").read_text())["samples"] == {"training": 80, "held_out": 20}

    assert "resolution" in run_command("predict run test.npz -o out.npz").stderr
    error = compute_relative_l2(np.load("out.npz")["y"], np.load("test.npz")["y"])
    assert error < 0.1
    scores = json.loads(run_command("evaluate run test.npz --json").stdout)
    assert scores["relative_l2"] == pytest.approx(error, rel=1e-4)


def test_command_fits_the_same_model_as_python(run_command, antiderivative_pairs):
    x, y = antiderivative_pairs
    torch.save({"load": torch.tensor(x), "results": {"file": torch.tensor(y)}, "note": "text"}, "data.pt")
    torch.save(torch.tensor(x), "bare.pt")
    assert run_command(f"fit data.pt -o run --input load --output results/file {NETWORK}").exit_code == 0
    assert run_command("predict run bare.pt --input bare -o out.npz").exit_code == 0
    expected = flowop.fit(x, y, model="flow", epochs=2, width=8, depth=1, quiet=True).predict(x)
    np.testing.assert_array_equal(np.load("out.npz")["results/file"], expected)
    np.testing.assert_array_equal(flowop.load("run").predict(x), expected)


def test_small_extra_arrays_do_not_prevent_the_default_names(run_command, antiderivative_pairs):
    x, y = antiderivative_pairs
    np.savez("data.npz", x=x, y=y, viscosity=[[0.1]], grid=np.arange(33), title="run 1")
    assert run_command(f"fit data.npz -o run {RIDGE}").exit_code == 0


def test_split_is_excluded_from_training_and_scored(run_command, antiderivative_pairs):
    x, y = antiderivative_pairs[0], antiderivative_pairs[1] + antiderivative_pairs[1] ** 2
    np.savez("data.npz", x=x.T, y=y.T)
    exit_code, stdout, _ = run_command(f"fit data.npz -o run --axes xs --split 4::5 --stride 2 {RIDGE}")
    is_test, x, y = np.arange(120) % 5 == 4, x[:, ::2], y[:, ::2]
    prediction = flowop.fit(x[~is_test], y[~is_test], model="ridge", quiet=True).predict(x[is_test])
    expected = compute_relative_l2(prediction, y[is_test])
    assert exit_code == 0
    assert stdout.startswith(f"Test error on 24 samples: {100 * expected:.3g}% relative L2")
    assert json.loads(Path("run/metrics.json").read_text())["test"]["relative_l2"] == pytest.approx(expected, rel=1e-3)
    assert run_command("predict run data.npz -o out.npz --split 4::5 --stride 2").exit_code == 0
    assert compute_relative_l2(np.load("out.npz")["y"].T, y[is_test]) == pytest.approx(expected, rel=1e-3)


def test_random_split_is_repeated_by_evaluate(run_command, antiderivative_pairs):
    np.savez("data.npz", x=antiderivative_pairs[0], y=antiderivative_pairs[1] ** 2)
    fit_output = run_command(f"fit data.npz -o run --split 0.2 --seed 7 {RIDGE}").stdout
    assert (
        fit_output.replace("Test error on 24 samples", "Error")
        == run_command("evaluate run data.npz --split 0.2").stdout
    )


def test_test_files_are_matched_by_name_and_read_before_fitting(run_command, antiderivative_pairs):
    for name, values, test_factor in zip(("in", "out"), antiderivative_pairs, (1, 2), strict=True):
        np.save(f"{name}_train.npy", values[:100])
        np.save(f"{name}_test.npy", values[100:] * test_factor)
    fit = f"fit in_train.npy out_train.npy -o run --input in_train --output out_train {RIDGE} --test"
    assert "is also a training file" in run_command(f"{fit} in_train.npy out_train.npy").stderr
    assert "no such array" in run_command(f"{fit} in_test.npy").stderr
    assert not Path("run").exists()
    error_line, *_, data_line = run_command(f"{fit} out_test.npy in_test.npy").stdout.splitlines()
    assert error_line.startswith("Test error on 20 samples: 50% relative L2")
    assert data_line == "Scored in_test → out_test on 20 samples of out_test.npy, in_test.npy"


def test_test_files_may_share_only_coordinates_with_training(run_command, antiderivative_pairs):
    x, y = antiderivative_pairs
    for index in range(4):
        np.savez(f"part_{index}.npz", x=x[index::4], y=y[index::4])
    np.save("nodes.npy", np.linspace(0, 1, 33)[:, None])
    os.link("part_1.npz", "part_9.npz")
    fit = f"fit part_0.npz part_1.npz nodes.npy -o run --input x --output y --input-points nodes --each batch {RIDGE}"
    for overlapping in ("part_1.npz", "part_9.npz"):
        assert "is also a training file" in run_command(f"{fit} --test {overlapping} nodes.npy").stderr
    assert run_command(f"{fit} --test part_2.npz part_3.npz nodes.npy").stdout.startswith("Test error on 60 samples")
    _, stdout, stderr = run_command(f"{fit} --overwrite --test part_2.npz part_1.npz nodes.npy")
    assert stdout.startswith("Test error on 30 samples")
    assert "30 of 60 test samples repeat training samples" in stderr


def test_test_file_may_mark_the_shared_mask_with_nan(run_command, antiderivative_pairs):
    (x, y), is_valid = antiderivative_pairs, np.arange(33) != 7
    np.savez("data.npz", x=x[:100], y=np.where(is_valid, y[:100], 1e9), valid=is_valid)
    np.savez("test.npz", x=x[100:], y=np.where(is_valid, 2 * y[100:], np.nan))
    stdout = run_command(f"fit data.npz -o run --mask y=valid --test test.npz {RIDGE}").stdout
    assert stdout.startswith("Test error on 20 samples: 50%")


def test_scores_name_their_arrays_and_files(run_command, antiderivative_pairs):
    x, y = antiderivative_pairs
    np.savez("data.npz", f_train=x[:100], u_train=y[:100], f_test=x[100:], u_test=2 * y[100:])
    stdout = run_command(f"fit data.npz -o run --input f_train --output u_train --test data.npz {RIDGE}").stdout
    assert stdout.startswith("Test error on 20 samples: 50%")
    assert stdout.endswith("Scored f_test → u_test on 20 samples of data.npz\n")
    error_line, *_, data_line = run_command("evaluate run data.npz").stdout.splitlines()
    assert error_line.startswith("Error: ")
    assert data_line == "Scored f_train → u_train on 100 samples of data.npz"
    scores = json.loads(run_command("evaluate run data.npz --input f_test --output u_test --json").stdout)
    expected = {"inputs": ["f_test"], "outputs": ["u_test"], "files": ["data.npz"], "samples": 20, "sample_names": []}
    assert scores["scored"] == expected


def test_error_on_the_test_data_keeps_the_model_and_the_report(run_command, antiderivative_pairs):
    x, y = antiderivative_pairs
    # Only the fitted model can reject a change in an input that was constant.
    np.savez("data.npz", x=x, speed=np.where(np.arange(120) == 107, 2.0, 1.0), y=y)
    exit_code, _, stderr = run_command(f"fit data.npz -o run --input x --input speed --output y --split 20 {RIDGE}")
    assert exit_code == 1
    assert "sample 107" in stderr.splitlines()[-1]
    assert flowop.load("run").evaluate({"x": x, "speed": np.ones(120)}, y)["relative_l2"] < 0.01
    assert Path("run/report.html").is_file()


def test_error_in_the_report_keeps_the_model(run_command, data_file, antiderivative_pairs, monkeypatch):
    monkeypatch.setattr("flowop.report.write_report", lambda *_, **__: int("not a number"))
    assert run_command(f"fit data.npz -o run {RIDGE}").exit_code == 1
    assert flowop.load("run").evaluate(*antiderivative_pairs)["relative_l2"] < 0.01


def test_start_from_reads_other_names_and_keeps_the_split(run_command, flow_surrogate, antiderivative_pairs):
    flow_surrogate.save("old/model.safetensors")
    x, y = antiderivative_pairs[0], 1.3 * antiderivative_pairs[1]
    np.savez("new.npz", a=x, b=y)
    stdout = run_command("fit new.npz -o new --start-from old --input a --output b --epochs 1 --split 20").stdout
    assert stdout.startswith("Test error on 20 samples")
    assert run_command("predict new new.npz --input a -o out.npz").exit_code == 0
    expected = flowop.fit(x[:100], y[:100], start_from="old", epochs=1, quiet=True).predict(x)
    np.testing.assert_array_equal(np.load("out.npz")["y"], expected)


@pytest.mark.parametrize("values", [SWEEP.T, SWEEP[:32].T, SWEEP.T[:, None] * SWEEP.T])
def test_sorted_samples_are_not_read_as_a_grid(run_command, values):
    np.savez("data.npz", x=values, y=2 * values)
    axes = "xy"[: values.ndim - 1] + "s"
    assert f"--axes x={axes} --axes y={axes}" in run_command(f"fit data.npz -o run {RIDGE}").stderr
    assert f"--axes x={axes}" in run_command("inspect data.npz").stdout
    assert run_command(f"fit data.npz -o run --axes {axes} {RIDGE}").exit_code == 0
    assert flowop.load("run").metrics["samples"]["training"] == values.shape[-1]


def test_sorted_samples_need_no_option_if_the_files_determine_their_axis(run_command):
    squares = SWEEP[:, None] * SWEEP[..., None]
    np.savetxt("x.csv", SWEEP, delimiter=",")
    np.savetxt("y.csv", 2 * SWEEP, delimiter=",")
    np.savez("sizes.npz", x=SWEEP, y=SWEEP[:, ::2])
    np.savez("squares.npz", x=squares, y=2 * squares)
    for index, files in enumerate(("x.csv y.csv", "sizes.npz", "squares.npz")):
        assert run_command(f"fit {files} -o run_{index} {RIDGE}").exit_code == 0
        assert flowop.load(f"run_{index}").metrics["samples"]["training"] == 50


@pytest.mark.usefixtures("real_report")
def test_reports_and_messages_use_the_sample_indices_of_the_file(run_command, antiderivative_pairs):
    x, y = (array.copy() for array in antiderivative_pairs)
    y[71] *= -1
    x[107] *= 50
    np.savez("data.npz", x=x, y=y)
    assert run_command(f"fit data.npz -o run --subset 11: --split 80: {RIDGE}").exit_code == 0
    fit_page = Path("run/report.html").read_text(encoding="utf-8")
    assert re.search(r"Worst, [^<]*</b>: sample 107\b", fit_page)
    assert "29 test samples" in fit_page

    evaluate = "evaluate run data.npz --subset 11: --split 80: --report new.html"
    printed_error = run_command(evaluate).stdout.split()[1]
    new_page = Path("new.html").read_text(encoding="utf-8")
    assert f"<b>{printed_error}</b> relative L2" in new_page
    assert re.search(r"Worst, [^<]*</b>: sample 107, out-of-distribution", new_page)
    assert "new.html exists" in run_command(evaluate).stderr
    stderr = run_command("predict run data.npz -o out.npz --subset 100:").stderr
    assert re.search(r"may be wrong: (\d+, )*107\b", stderr)


@pytest.mark.parametrize(
    "arguments",
    [
        f"fit data.npz -o new {RIDGE} --subset 50:",
        f"fit data.npz -o new {RIDGE} --split 20",
        "evaluate run data.npz --split 20",
        "predict run data.npz -o out.npz --subset 1::2",
    ],
)
def test_error_names_the_sample_index_of_the_file(run_command, antiderivative_pairs, saved_run, arguments):
    x, y = antiderivative_pairs
    np.savez("data.npz", x=np.where(np.arange(120)[:, None] == 107, np.nan, x), y=y)
    assert re.match(r"x: sample 107 .*NaN", run_command(arguments).stderr.splitlines()[-1])


def test_demo_saves_a_model_and_a_picture(tmp_path):
    (tmp_path / "demo.png").write_text("user data")
    with pytest.raises(ValueError, match=r"demo\.png exists"):
        run_demo(tmp_path, resume=True)
    with pytest.warns(flowop.FlowopWarning, match=r"demo\.png\.1\.bak"):
        lines = run_demo(tmp_path, sample_count=20, epochs=1, overwrite=True)
    error = flowop.load(tmp_path).metrics["test_127"]["relative_l2"]
    assert error < 0.5
    assert f"127×127, finer: {100 * error:.3g}%" in lines[1]
    assert imread(tmp_path / "demo.png").std() > 0.1
    assert b"Software\0flowop" in (tmp_path / "demo.png").read_bytes()[:1024]
    assert (tmp_path / "demo.png.1.bak").read_text() == "user data"
    assert (tmp_path / "report.html").is_file()
