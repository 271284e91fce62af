import dataclasses
import errno
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

import flowop
from flowop.data.lazy import LazyArray
from flowop.fitting import api, check_finished_run, compute_fingerprint
from flowop.fitting.checkpointing import fingerprints, manager
from flowop.fitting.closed_forms import costs
from flowop.fitting.planning import planner
from flowop.fitting.preparation import builder
from flowop.fitting.selection import automatic, network, trials
from flowop.io.arguments import read_pairs
from flowop.options import FitOptions

TINY = {"width": 4, "depth": 1, "quiet": True}
FLOW = TINY | {"model": "flow", "epochs": 2}

pytestmark = pytest.mark.filterwarnings("ignore::flowop.FlowopWarning")


class Crash(BaseException):
    pass


def read_records(directory):
    return [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def drop_times(records):
    return [record | {"seconds": 0} for record in records]


def assert_same_weights(model, expected):
    torch.testing.assert_close(model.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0)


def generate_waves(sample_count, point_count):
    return np.cos(np.linspace(0, 3, point_count) + np.random.default_rng(0).uniform(0, 6, (sample_count, 1)))


def fit_with_trials(**options):
    x = generate_waves(24, 17)
    noise = np.random.default_rng(0).normal(size=x.shape)
    return flowop.fit(x, np.sign(x) + 0.1 * noise, epochs=13, batch=8, **TINY, **options)


def fit_in_stages(**options):
    x = generate_waves(24, 512)
    return flowop.fit(x, x**2, model="flow", epochs=3, continuous=True, precision="bfloat16", **TINY, **options)


def fit_basis(**options):
    x = generate_waves(24, 17)
    return flowop.fit(x, x**3, model="basis", epochs=3, **TINY, **options)


def fit_with_symmetry(**options):
    x = generate_waves(24, 17)
    return flowop.fit(x, x**2, symmetry="flip", epochs=8, batch=5, **TINY, **options)


def fit_decay(**options):
    u = generate_waves(8, 16)[:, None] * 0.8 ** np.arange(6)[:, None]
    return flowop.fit_trajectories(u, epochs=3, **TINY, **options)


def fit_until_crash(fit, directory, record_number, monkeypatch):
    """Write checkpoints only shortly before the crash, and leave some records beyond the last one."""
    calls = itertools.count(1)

    def crash(record):
        call = next(calls)
        if call == record_number:
            raise Crash
        is_saving = record_number - 4 <= call <= record_number - 2
        patch.setattr(manager, "CHECKPOINT_COST_RATIO", 0 if is_saving else 1e9)

    monkeypatch.setattr(manager, "MAX_CHECKPOINT_INTERVAL", 0)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        fit(checkpoint=directory, resume=True, callback=crash)


@pytest.mark.parametrize("fit", [fit_with_trials, fit_in_stages, fit_basis, fit_with_symmetry, fit_decay])
def test_a_fit_that_crashes_repeatedly_ends_like_an_uninterrupted_one(fit, tmp_path, monkeypatch):
    records, last_records = [], []
    expected = fit(callback=records.append)
    assert len({record["model"] for record in records}) > 1 or fit is not fit_with_trials
    for record_number in (3, 6, len(records) // 3, len(records) // 3):
        fit_until_crash(fit, tmp_path, record_number, monkeypatch)
    resumed = fit(checkpoint=tmp_path, resume=True, callback=last_records.append)
    assert_same_weights(resumed, expected)
    assert resumed.metrics | {"seconds": 0} == expected.metrics | {
        "seconds": 0,
        "data_fingerprint": resumed.metrics["data_fingerprint"],
    }
    assert drop_times(read_records(tmp_path)) == drop_times(records)
    assert 0 < len(last_records) < len(records) / 2
    assert read_records(tmp_path)[-len(last_records) :] == last_records
    assert list(read_files(tmp_path)) == ["metrics.jsonl"]


@pytest.mark.parametrize("fit", [fit_with_trials, fit_in_stages, fit_decay])
def test_resuming_restores_the_plan_and_does_not_plan_again(fit, tmp_path, monkeypatch, interrupt_at):
    monkeypatch.setattr(costs, "PILOT_SAMPLES", 16)
    monkeypatch.setattr(automatic, "DEFAULT_SECONDS", 1)
    records = []
    expected = fit(callback=records.append)
    assert fit(checkpoint=tmp_path, callback=interrupt_at(len(records) - 6)).metrics["interrupted"]
    planning_functions = {
        builder: ["split_samples", "fit_normalizer", "plan_time_stepping"],
        network: ["plan_training", "choose_basis"],
        trials: ["plan_first_round", "plan_second_round"],
        automatic: ["count_pilot_samples", "extrapolate_error"],
    }
    for module, names in planning_functions.items():
        for name in names:
            monkeypatch.setattr(module, name, lambda *_, name=name, **__: pytest.fail(f"{name} was called"))
    resumed = fit(checkpoint=tmp_path, resume=True)
    assert_same_weights(resumed, expected)
    assert resumed.metrics["tried"] == expected.metrics["tried"]


def test_a_changed_planner_and_a_new_option_reject_no_checkpoint(
    antiderivative_pairs, tmp_path, monkeypatch, interrupt_at
):
    options = {"model": "flow", "epochs": 1, "depth": 1, "quiet": True}
    expected = flowop.fit(*antiderivative_pairs, **options)
    flowop.fit(*antiderivative_pairs, **options, checkpoint=tmp_path, callback=interrupt_at(4))

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class NewOptions(FitOptions):
        future_option: int = 5

    for module in (api, fingerprints):
        monkeypatch.setattr(module, "FitOptions", NewOptions)
        monkeypatch.setattr(module, "FIT_KEYWORDS", (*module.FIT_KEYWORDS, "future_option"))
    monkeypatch.setattr(planner, "choose_growth_factor", lambda seconds: 0.5)
    assert flowop.fit(*antiderivative_pairs, **options).architecture.config.width == 16
    with pytest.raises(ValueError, match="future_option was 5 and is 3"):
        flowop.fit(*antiderivative_pairs, **options, future_option=3, checkpoint=tmp_path, resume=True)
    assert_same_weights(flowop.fit(*antiderivative_pairs, **options, checkpoint=tmp_path, resume=True), expected)


def test_a_resumed_time_budget_is_what_was_left(antiderivative_pairs, tmp_path, simulated_clock, checkpoint_every_step):
    def crash_after_two_seconds(record):
        if record["seconds"] > 2:
            raise Crash

    clock = simulated_clock(0.01)
    options = TINY | {"model": "flow", "seconds": 3, "checkpoint": tmp_path, "resume": True}
    with pytest.raises(Crash):
        flowop.fit(*antiderivative_pairs, **options, callback=crash_after_two_seconds)
    start_time = next(clock)
    flowop.fit(*antiderivative_pairs, **options)
    assert 0.8 < next(clock) - start_time < 1.4
    progress = [record["progress"] for record in read_records(tmp_path)]
    assert progress == sorted(progress)
    assert 2.7 < read_records(tmp_path)[-1]["seconds"] <= 3


def test_sigint_returns_the_best_model_so_far_and_can_be_resumed(antiderivative_pairs, tmp_path, interrupt_at):
    (x, y), options = antiderivative_pairs, FLOW | {"epochs": 6}
    with pytest.warns(flowop.FlowopWarning, match="Interrupted"):
        stopped = flowop.fit(x, y, **options, checkpoint=tmp_path, callback=interrupt_at(30))
    assert stopped.metrics["interrupted"]
    assert stopped.metrics["epochs"] < 4
    logged_errors = [record["held_out"] for record in read_records(tmp_path) if "held_out" in record]
    indices = stopped.metrics["held_out_rows"]
    norms = np.linalg.norm(y[indices] - y.mean(), axis=1)
    errors = np.linalg.norm(stopped.predict(x[indices]) - y[indices], axis=1) / norms
    assert errors.mean() <= 1.05 * min(logged_errors) < logged_errors[0]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same_weights(flowop.fit(x, y, **options, checkpoint=tmp_path, resume=True), flowop.fit(x, y, **options))


def test_sigint_in_a_trial_keeps_the_better_closed_form(antiderivative_pairs, interrupt_at):
    x, y = antiderivative_pairs
    noisy = y + 0.01 * np.random.default_rng(0).normal(size=y.shape)
    stopped = flowop.fit(x, noisy, epochs=1000, **TINY, callback=interrupt_at(2))
    assert stopped.evaluate(x, y)["relative_l2"] < 0.03


def test_a_second_sigint_does_not_wait(antiderivative_pairs, interrupt_at):
    with pytest.raises(KeyboardInterrupt):
        flowop.fit(*antiderivative_pairs, **FLOW, callback=interrupt_at(5, signal_count=2))


def test_an_unfinished_fit_is_safe_from_other_data_options_and_new_fits(antiderivative_pairs, tmp_path, interrupt_at):
    x, y = antiderivative_pairs
    flowop.fit(x, y, **FLOW, checkpoint=tmp_path, callback=interrupt_at(5))
    files, changed = read_files(tmp_path), y.copy()
    changed[77, 5] += 1e-4
    for arrays, options, message in [
        ((x, changed), {}, "the data"),
        ((x[::-1], y[::-1]), {}, "the data"),
        ((x, y), {"input_points": np.linspace(0, 2, 33)[:, None]}, "the data"),
        ((x, y), {"periodic": "all"}, "the data"),
        ((x, y), {"groups": np.arange(120) // 2}, "the data"),
        ((x, y), {"epochs": 3}, "epochs was 2 and is 3"),
        ((x, y), {"resume": False}, "holds an unfinished fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            flowop.fit(*arrays, **FLOW | {"checkpoint": tmp_path, "resume": True} | options)
    assert read_files(tmp_path) == files
    content = files["checkpoint.safetensors"]
    for damaged, message in ((content[:-100], "truncated"), (content[:-1] + b"?", "altered")):
        (tmp_path / "checkpoint.safetensors").write_bytes(damaged)
        with pytest.raises(ValueError, match=rf"checkpoint\.safetensors: .*{message}"):
            flowop.fit(x, y, **FLOW, checkpoint=tmp_path, resume=True)


def test_a_second_fit_in_the_directory_is_rejected_and_harms_nothing(antiderivative_pairs, tmp_path):
    def start_second_fit(record):
        if record["step"] == 5:
            with pytest.raises(ValueError, match="another fit is running"):
                flowop.fit(*antiderivative_pairs, **FLOW, checkpoint=tmp_path, resume=True)
            assert read_records(tmp_path)[-1] == record

    first = flowop.fit(*antiderivative_pairs, **FLOW, checkpoint=tmp_path, callback=start_second_fit)
    assert_same_weights(first, flowop.fit(*antiderivative_pairs, **FLOW))
    assert 5 in [record["step"] for record in read_records(tmp_path)[1:]]


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint(
    antiderivative_pairs, tmp_path, monkeypatch, checkpoint_every_step
):
    def raise_no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_disk(record):
        if record["step"] == 4:
            patch.setattr(os, "fsync", raise_no_space)

    options, records = FLOW | {"epochs": 1}, []
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"no space to write .*checkpoint\.safetensors"):
        flowop.fit(*antiderivative_pairs, **options, checkpoint=tmp_path, callback=fill_disk)
    assert set(read_files(tmp_path)) == {"checkpoint.safetensors", "metrics.jsonl"}
    resumed = flowop.fit(*antiderivative_pairs, **options, checkpoint=tmp_path, resume=True, callback=records.append)
    assert records[0]["step"] == 4
    assert_same_weights(resumed, flowop.fit(*antiderivative_pairs, **options))


@pytest.mark.parametrize("model", ["ridge", "flow"])
@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metrics.jsonl", b'{"model": "resnet", "step": 1, "epoch": 0, "loss": 0.5}\n'),
        ("metrics.jsonl", b'{"model": "resnet"}'),
        ("metrics.jsonl", b"\xff\xfe"),
        ("checkpoint.safetensors", b"weights of another program"),
        ("checkpoint.safetensors", (2).to_bytes(8, "little") + b"{}"),
        (".flowop.lock", b"notes"),
    ],
)
def test_a_file_that_flowop_did_not_write_stops_the_fit(antiderivative_pairs, tmp_path, name, content, resume, model):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}.* not written by flowop"):
        flowop.fit(*antiderivative_pairs, **FLOW | {"model": model}, checkpoint=tmp_path, resume=resume)
    assert read_files(tmp_path) == {name: content}


def test_a_fit_replaces_only_its_own_stream(antiderivative_pairs, tmp_path):
    def fit(**options):
        flowop.fit(*antiderivative_pairs, **FLOW | options, checkpoint=tmp_path)

    user_files = {".lock": b"1234", "notes.txt": b"", ".data.part": b"half"}
    for name, content in user_files.items():
        (tmp_path / name).write_bytes(content)
    fit(epochs=2)
    fit(epochs=1)
    assert read_records(tmp_path)[-1]["epoch"] < 1.5
    stream = (tmp_path / "metrics.jsonl").read_bytes()
    (tmp_path / "metrics.jsonl").write_bytes(stream + b'{"note": "best run"}\n')
    with pytest.raises(ValueError, match="not written by flowop"):
        fit(model="ridge")
    (tmp_path / "metrics.jsonl").write_bytes(stream)
    fit(model="ridge")
    assert read_files(tmp_path) == user_files


KILLED_PROGRAM = """
import json, signal, sys
import numpy as np
import flowop
from flowop.fitting.checkpointing import manager

manager.CHECKPOINT_COST_RATIO = manager.MAX_CHECKPOINT_INTERVAL = 0
kill = lambda record: record["step"] == 6 and signal.raise_signal(signal.SIGKILL)
flowop.fit(**np.load(sys.argv[1]), checkpoint=sys.argv[2], callback=kill, **json.loads(sys.argv[3]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_process_resumes_to_the_same_model(antiderivative_pairs, data_file, tmp_path):
    directory, records = tmp_path / "run", []
    process = subprocess.run([sys.executable, "-c", KILLED_PROGRAM, data_file, directory, json.dumps(FLOW)])
    assert process.returncode == -signal.SIGKILL
    # The signal may also arrive in the middle of a write.
    (directory / "metrics.jsonl").write_bytes(read_files(directory)["metrics.jsonl"][:-30])
    (directory / ".0123456789abcdef.part").write_text("half a checkpoint")
    resumed = flowop.fit(*antiderivative_pairs, **FLOW, checkpoint=directory, resume=True, callback=records.append)
    assert records[0]["step"] == 6
    assert_same_weights(resumed, flowop.fit(*antiderivative_pairs, **FLOW))
    assert list(read_files(directory)) == ["metrics.jsonl"]


def stream_inputs(dataset, read):
    inputs, *others = dataset.variables
    return replace(
        dataset, variables=(replace(inputs, values=LazyArray(inputs.values.shape, inputs.values.dtype, read)), *others)
    )


def test_the_fingerprint_covers_every_streamed_value_and_ignores_the_storage(antiderivative_pairs, monkeypatch):
    monkeypatch.setattr(fingerprints, "CHUNK_VALUES", 100)
    monkeypatch.setattr(fingerprints, "SUBSAMPLE_VALUES", 300)
    x, y = antiderivative_pairs
    dataset = read_pairs(x, y)
    values, expected = dataset["x"].values.copy(), compute_fingerprint(dataset)
    assert compute_fingerprint(stream_inputs(dataset, values.__getitem__)) == expected
    assert compute_fingerprint(read_pairs(np.asfortranarray(x, float), torch.tensor(y))) == expected
    assert compute_fingerprint(read_pairs(x.astype(float) + 1e-12, y)) != expected
    assert compute_fingerprint(read_pairs({"v": x}, y)) != expected
    for index in range(0, 120, 7):
        changed = values.copy()
        changed[index, 3] += 1e-3
        assert compute_fingerprint(stream_inputs(dataset, changed.__getitem__)) != expected


def test_training_does_not_wait_for_the_fingerprint_of_streamed_data(
    antiderivative_pairs, tmp_path, checkpoint_every_step
):
    def read(index):
        assert threading.current_thread() is threading.main_thread() or has_trained.wait(timeout=60)
        return dataset["x"].values[index]

    def finish_training(record):
        if record["progress"] == 1:
            has_trained.set()

    dataset, has_trained = read_pairs(*antiderivative_pairs), threading.Event()
    model = flowop.fit(stream_inputs(dataset, read), **FLOW, checkpoint=tmp_path, callback=finish_training)
    assert model.metrics["data_fingerprint"] == compute_fingerprint(dataset)


@pytest.mark.parametrize("name", ["ridge", "flow"])
def test_a_finished_run_accepts_only_its_own_data_and_options(antiderivative_pairs, tmp_path, name):
    (x, y), options = antiderivative_pairs, FitOptions(**FLOW | {"model": name})
    flowop.fit(x, y, **vars(options), checkpoint=tmp_path).save(tmp_path / "model.safetensors")
    model, changed = flowop.load(tmp_path), y.copy()
    changed[77, 5] += 1e-4
    check_finished_run(model, read_pairs(x, y), replace(options, quiet=False, device="cpu"))
    with pytest.raises(ValueError, match="cannot resume: the data"):
        check_finished_run(model, read_pairs(x, changed), options)
    with pytest.raises(ValueError, match="seed was 0 and is 1"):
        check_finished_run(model, read_pairs(x, y), replace(options, seed=1))
