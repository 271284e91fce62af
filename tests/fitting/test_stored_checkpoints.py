"""Checkpoints and finished runs that earlier releases wrote."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import flowop
from flowop.fitting import check_finished_run
from flowop.fitting.planning import planner
from flowop.io.arguments import read_pairs
from flowop.options import FitOptions

FORMAT_2 = Path(__file__).parents[1] / "fixtures" / "format-2"
PYTHON_CASES = ["auto-final-training", "auto-trials", "flow-seconds", "trajectories"]

pytestmark = pytest.mark.filterwarnings("ignore:On the validation samples")


def copy_case(name, directory):
    source = FORMAT_2 / "checkpoints" / name
    directory.mkdir(exist_ok=True)
    shutil.copyfile(source / "unfinished.checkpoint", directory / "checkpoint.safetensors")
    shutil.copyfile(source / "metrics.jsonl", directory / "metrics.jsonl")
    return json.loads((source / "case.json").read_text()), dict(np.load(source / "data.npz"))


def resume_case(case, arrays, directory, **options):
    positional = [arrays[name] for name in case["positional_arrays"]]
    keywords = {keyword: arrays[name] for keyword, name in case["keyword_arrays"].items()} | case["options"] | options
    return getattr(flowop, case["function"])(*positional, **keywords, device="cpu", checkpoint=directory, resume=True)


def assert_continues(case, records):
    interrupted = case["interrupted"]
    assert records[0]["model"] == interrupted["model"]
    assert interrupted["step"] < records[0]["step"] <= interrupted["step"] + 5
    assert interrupted["progress"] <= records[0]["progress"] < interrupted["progress"] + 0.05
    first_error = next(record["held_out"] for record in records if "held_out" in record)
    assert first_error < 1.2 * interrupted["last_logged_validation_error"]


@pytest.mark.parametrize("name", PYTHON_CASES)
def test_a_format_2_checkpoint_resumes_from_its_weights_and_progress(name, tmp_path, simulated_clock):
    (case, arrays), records = copy_case(name, tmp_path), []
    simulated_clock(0.01)
    metrics = resume_case(case, arrays, tmp_path, callback=records.append).metrics
    assert_continues(case, records)
    assert metrics["model"] == case["resumed"]["model"]
    assert metrics["held_out"]["relative_l2"] < 1.2 * case["resumed"]["validation_error"]
    if "epochs" in case["options"]:
        assert metrics["steps"] == case["resumed"]["steps"]
    else:
        assert 5.5 < metrics["seconds"] <= 6
    assert set(metrics["tried"]) == set(case["resumed"].get("candidate_validation_errors", ["flow"]))


def test_the_command_resumes_a_format_2_checkpoint_with_a_split(run_command):
    case, arrays = copy_case("command-split", Path("run"))
    np.savez("data.npz", **arrays)
    earlier_count = len(Path("run/metrics.jsonl").read_text().splitlines())
    assert run_command(f"fit {case['resume']}").exit_code == 0
    assert_continues(case, list(map(json.loads, Path("run/metrics.jsonl").read_text().splitlines()[earlier_count:])))
    assert flowop.load("run").metrics["test"]["relative_l2"] == pytest.approx(case["resumed"]["test_error"], rel=0.1)


def test_a_format_2_checkpoint_of_meshes_keeps_its_points_as_queries(tmp_path, interrupt_at):
    pytest.importorskip("pyvista")
    source = FORMAT_2 / "checkpoints" / "command-meshes"
    shutil.copyfile(source / "unfinished.checkpoint", tmp_path / "checkpoint.safetensors")
    dataset = flowop.load_dataset(source / "meshes", input="speed", output="p")
    options = {"model": "flow", "epochs": 4, "width": 4, "depth": 1, "device": "cpu", "quiet": True}
    with pytest.warns(flowop.FlowopWarning, match="Interrupted"):
        flowop.fit(dataset, **options, checkpoint=tmp_path, resume=True, callback=interrupt_at(2))
    model = flowop.fit(dataset, **options, checkpoint=tmp_path, resume=True)
    expected_error = json.loads((source / "case.json").read_text())["uninterrupted_validation_error"]
    assert model.schema.input_geometry.is_query_only
    assert model.metrics["held_out"]["relative_l2"] == pytest.approx(expected_error, rel=0.02)


@pytest.mark.parametrize("name", PYTHON_CASES)
def test_a_format_2_checkpoint_rejects_other_data_and_options(name, tmp_path):
    case, arrays = copy_case(name, tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    output_name = case["positional_arrays"][-1]
    one_changed = arrays[output_name].copy()
    one_changed[11] += 1
    for outputs in (-arrays[output_name], arrays[output_name][::-1], one_changed):
        with pytest.raises(ValueError, match="cannot resume: the data"):
            resume_case(case, arrays | {output_name: outputs}, tmp_path)
    with pytest.raises(ValueError, match="seed was 0 and is 1"):
        resume_case(case, arrays, tmp_path, seed=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_a_format_2_checkpoint_keeps_its_sizes_and_is_rewritten_in_the_new_format(tmp_path, monkeypatch, interrupt_at):
    plan_hyperparameters = planner._plan_hyperparameters
    other_sizes = {"width": 7, "depth": 3, "modes": (10,)}
    monkeypatch.setattr(planner, "_plan_hyperparameters", lambda *args: plan_hyperparameters(*args) | other_sizes)
    (case, arrays), records = copy_case("auto-final-training", tmp_path), []
    with pytest.warns(flowop.FlowopWarning, match="Interrupted"):
        stopped = resume_case(case, arrays, tmp_path, callback=interrupt_at(1))
    config = stopped.architecture.config
    assert (config.width, config.depth, config.modes) == (4, 2, (4,))
    interrupt = interrupt_at(8)
    with pytest.warns(flowop.FlowopWarning, match="Interrupted"):
        resume_case(case, arrays, tmp_path, callback=lambda record: (records.append(record), interrupt(record)))
    assert records[0]["step"] > stopped.metrics["steps"] > case["interrupted"]["step"]


@pytest.mark.parametrize(("name", "epochs"), [("flow", 2), ("ridge", None), ("auto", 2)])
def test_a_finished_run_without_a_record_is_checked_by_its_architecture_and_means(antiderivative_pairs, name, epochs):
    (x, y), options = antiderivative_pairs, FitOptions(model=name, epochs=epochs, width=4, depth=1, quiet=True)
    model = flowop.fit(x, y, **vars(options))
    del model.metrics["options"]
    check_finished_run(model, read_pairs(x, y), options)
    for other_x, other_y in ((x, -y), (x + 1e-3, y), (x[1:], y[1:]), (x[:, ::2], y[:, ::2])):
        with pytest.raises(ValueError, match="cannot resume: the data"):
            check_finished_run(model, read_pairs(other_x, other_y), options)
    for change in [{"model": "fno"}, {"seed": 1}] + [{"epochs": 3}, {"width": 8}] * (name == "flow"):
        with pytest.raises(ValueError, match="cannot resume"):
            check_finished_run(model, read_pairs(x, y), replace(options, **change))
