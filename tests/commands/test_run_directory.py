"""Resuming, and the files in a run directory that flowop did not write."""

import errno
import signal
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import flowop
from flowop.training.checkpoints import CheckpointDirectory

RIDGE = "fit data.npz -o run --model ridge --quiet"
NETWORK = "fit data.npz -o run --model flow --epochs 2 --width 4 --depth 1 --batch 16 --quiet"
USER_CONTENT = '{"model": "user data"}\n'


def read_run_files():
    return {path.name: path.read_bytes() for path in Path("run").iterdir()}


@pytest.fixture
def call_during_training(monkeypatch):
    """A function that schedules one call for the fifth metrics record of the next fit."""
    append_record = CheckpointDirectory.append_record

    def schedule(function):
        records = []

        def append_and_call(directory, record):
            append_record(directory, record)
            records.append(record)
            if len(records) == 5:
                function()

        monkeypatch.setattr(CheckpointDirectory, "append_record", append_and_call)

    return schedule


def test_terminated_fit_saves_its_model_and_a_restart_resumes_it(
    run_command, data_file, call_during_training, monkeypatch
):
    # A worker gets the signal from both the scheduler and its launcher.
    call_during_training(lambda: [signal.raise_signal(signal.SIGTERM) for _ in range(2)])
    exit_code, _, stderr = run_command(f"{NETWORK} --overwrite")
    assert (exit_code, flowop.load("run").metrics["interrupted"]) == (143, True)
    assert "--resume" in stderr.splitlines()[-1]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL

    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "1")
    exit_code, _, stderr = run_command(f"{NETWORK.replace('--quiet', '')} --overwrite")
    assert (exit_code, "Resuming after" in stderr, flowop.load("run").metrics["interrupted"]) == (0, True, False)


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_fit_warns_on_a_file_system_without_locks(run_command, data_file, error_number):
    with patch("fcntl.flock", side_effect=OSError(error_number, "no locks")):
        exit_code, _, stderr = run_command("fit data.npz -o run --model ridge")
    assert (exit_code, "The file system of run has no locks" in stderr) == (0, True)
    assert set(read_run_files()) == {"model.safetensors", "metrics.json", "report.html"}


def test_interrupted_fit_saves_its_model_and_resumes(
    run_command, data_file, antiderivative_pairs, call_during_training
):
    call_during_training(lambda: signal.raise_signal(signal.SIGINT))
    exit_code, _, stderr = run_command(f"{NETWORK} --resume")
    assert (exit_code, flowop.load("run").metrics["interrupted"]) == (130, True)
    assert "--resume" in stderr.splitlines()[-1]
    assert "holds an unfinished fit" in run_command(NETWORK).stderr

    Path("run/report.html").write_text(USER_CONTENT)
    assert "report.html exists" in run_command(f"{NETWORK} --resume").stderr
    assert Path("run/report.html").read_text() == USER_CONTENT
    Path("run/report.html").unlink()

    Path("run/.0123456789abcdef.part").write_text("left by a killed process")
    assert run_command(f"{NETWORK} --resume").exit_code == 0
    x, y = antiderivative_pairs
    uninterrupted = flowop.fit(x, y, model="flow", epochs=2, width=4, depth=1, batch=16, quiet=True)
    np.testing.assert_array_equal(flowop.load("run").predict(x), uninterrupted.predict(x))
    files = read_run_files()
    assert set(files) == {"model.safetensors", "metrics.json", "metrics.jsonl", "report.html"}
    exit_code, _, stderr = run_command(f"{NETWORK} --resume")
    assert (exit_code, "has finished" in stderr) == (0, True)
    assert read_run_files() == files


def test_second_fit_in_the_directory_is_rejected(run_command, data_file, call_during_training):
    results = []
    call_during_training(lambda: results.append(run_command(f"{NETWORK} --overwrite")))
    assert run_command(NETWORK).exit_code == 0
    assert results == [(1, "", "another fit is running in run: wait for it, or choose another directory\n")]


@pytest.mark.parametrize(
    ("arguments", "expected_exit_code"),
    [
        ("data.npz --model ridge --test test.npz", 0),
        ("copy.npz --model ridge --test test.npz --device cpu --quiet", 0),
        ("changed.npz --model ridge --test test.npz", 1),
        ("absent.npz --model ridge --test test.npz", 1),
        ("data.npz --model kernel-ridge --test test.npz", 1),
        ("data.npz --model ridge --test test.npz --seed 1", 1),
        ("data.npz --model ridge --test test.npz --subset :50", 1),
        ("data.npz --model ridge --test test.npz --periodic all", 1),
        ("data.npz --model ridge --test test.npz --extent 2", 1),
        ("data.npz --model ridge --test changed.npz", 1),
        ("data.npz --model ridge --test absent.npz", 1),
        ("data.npz --model ridge", 1),
    ],
)
def test_finished_run_resumes_only_with_its_data_and_options(
    run_command, antiderivative_pairs, arguments, expected_exit_code
):
    x, y = (array[:60] for array in antiderivative_pairs)
    np.savez("data.npz", x=x, y=y)
    np.savez("copy.npz", x=x, y=y)
    np.savez("changed.npz", x=x, y=y + 1e-4 * (np.arange(60) == 37)[:, None])
    np.savez("test.npz", x=-x, y=-y)
    assert run_command(f"{RIDGE} --test test.npz --resume").exit_code == 0
    files = read_run_files()
    assert run_command(f"fit {arguments} -o run --resume").exit_code == expected_exit_code
    assert read_run_files() == files


@pytest.mark.parametrize(
    "name", ["model.safetensors", "metrics.json", "metrics.jsonl", "report.html", "checkpoint.safetensors"]
)
def test_user_file_with_a_reserved_name_is_kept(run_command, data_file, name):
    Path("run").mkdir()
    Path("run", name).write_text(USER_CONTENT)
    for arguments in (RIDGE, f"{RIDGE} --resume", NETWORK):
        exit_code, _, stderr = run_command(arguments)
        assert (exit_code, name in stderr) == (1, True)
        assert read_run_files() == {name: USER_CONTENT.encode()}
    assert f"{name}.1.bak" in run_command(f"{RIDGE} --overwrite").stderr
    assert Path("run", f"{name}.1.bak").read_text() == USER_CONTENT


@pytest.mark.usefixtures("real_report")
def test_overwrite_replaces_an_earlier_run_and_nothing_else(run_command, data_file):
    user_files = dict.fromkeys([".lock", "demo.png", "notes.txt", "draft.part"], b"user data")
    Path("run").mkdir()
    for name, content in user_files.items():
        Path("run", name).write_bytes(content)
    assert run_command(NETWORK).exit_code == 0
    assert run_command(f"{RIDGE} --overwrite").exit_code == 0
    files = read_run_files()
    assert files.keys() - user_files.keys() == {"model.safetensors", "metrics.json", "report.html"}
    assert files.items() >= user_files.items()
    assert b"This model (ridge)" in files["report.html"]


def test_file_that_appears_during_the_fit_is_kept(run_command, data_file, call_during_training):
    call_during_training(lambda: Path("run/report.html").write_text(USER_CONTENT))
    assert run_command(NETWORK).exit_code == 0
    assert Path("run/report.html.1.bak").read_text() == USER_CONTENT
