"""Parsing, configuration files, and how messages and errors are printed."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import flowop
from flowop.messages import default_handler, emit_warning, logger


def test_help_and_inspect_do_not_import_torch(data_file):
    script = (
        "import sys; from flowop.cli import main; main(['fit', '--help']); main(['inspect', sys.argv[1]]); "
        "sys.exit('torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script, data_file], check=True, capture_output=True, text=True)
    assert all(word in result.stdout for word in ("--seconds", "--key", "--axes", "--gram", "flowop fit"))


def test_command_line_overrides_toml(run_command, darcy_pairs):
    np.savez("data.npz", x=darcy_pairs[0][:10], y=darcy_pairs[1][:10])
    Path("fit.toml").write_text('epochs = 1\nwidth = 6\ndepth = 3\nlearning-rate = 0.01\nnodes = ["ends", "centres"]')
    options = "--config fit.toml --model flow --depth 1 --periodic y --extent 2 --extent 3"
    assert run_command(f"fit data.npz -o run {options}").exit_code == 0
    model = flowop.load("run")
    geometry = model.schema.input_geometry
    assert (model.architecture.config.width, model.architecture.config.depth) == (6, 1)
    axes = [(axis.periodic, axis.extent * geometry.transform.scale, axis.nodes) for axis in geometry.space.axes]
    assert axes == [(False, 2, "ends"), (True, 3, "centres")]


def test_read_options_and_paths_come_from_toml(run_command, antiderivative_pairs):
    np.savez("data.npz", a=antiderivative_pairs[0], b=antiderivative_pairs[1])
    keys = 'input = ["a"]', 'output = "b"', "stride = 4", "split = 0.25", 'subset = ":40"', 'axes = ["sx"]'
    Path("fit.toml").write_text("\n".join([*keys, "extent = [2]", 'out = "run"', 'model = "ridge"', "quiet = true"]))
    assert run_command("fit data.npz --config fit.toml").stdout.startswith("Test error on 10 samples")
    assert flowop.load("run").schema.input_geometry.space.shape == (9,)


class CreatesDirectoryWhenUnpickled:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def truncate_file(name):
    Path(name).write_bytes(Path(name).read_bytes()[:5000])


def write_corrupt_npz(x, y):
    np.savez("bad.npz", x=x, y=y)
    content = bytearray(Path("bad.npz").read_bytes())
    content[1000] ^= 1
    Path("bad.npz").write_bytes(content)


PAYLOAD = CreatesDirectoryWhenUnpickled()
IS_SAMPLE_17 = np.arange(120)[:, None] == 17


@pytest.mark.parametrize(
    ("write_files", "arguments", "message"),
    [
        (lambda x, y: np.savez("bad.npz", x=x, y=np.where(IS_SAMPLE_17, np.nan, y)), "bad.npz", "y: sample 17"),
        (lambda x, y: np.savez("bad.npz", x=x, y=y[1:]), "bad.npz", "119"),
        (lambda x, y: np.savez("bad.npz", a=x, u=y), "bad.npz", "a, u"),
        (lambda x, y: np.savez("bad.npz", x=x, y=y, u=y), "bad.npz", "u could also be"),
        (lambda x, y: np.savez("bad.npz", x=x[0], y=x[0], a=x), "bad.npz", "a could also be"),
        (lambda x, y: np.savez("bad.npz", x=x, y=y), "bad.npz --input v", "v: no such array"),
        (lambda x, y: np.savez("bad.npz", x=x, y=y), "bad.npz --input y --output y", "both an input and an output"),
        (lambda x, y: np.savez("bad.npz", x=x, y=y), "bad.npz --forcing x", "--forcing"),
        (lambda x, y: np.savez("bad.npz", **{"a\n\x1b[2J": x}), "bad.npz", "a  [2J"),
        (lambda x, y: np.savez("bad.npz", x=np.array([PAYLOAD]), y=y), "bad.npz", "Python objects"),
        (lambda x, y: torch.save({"x": PAYLOAD}, "bad.pt"), "bad.pt", "code"),
        (lambda x, y: (np.savez("bad.npz", x=x, y=y), truncate_file("bad.npz")), "bad.npz", "truncated"),
        (lambda x, y: (torch.save({"x": torch.tensor(x)}, "bad.pt"), truncate_file("bad.pt")), "bad.pt", "truncated"),
        (lambda x, y: torch.save(PAYLOAD, "bad.pt", _use_new_zipfile_serialization=False), "bad.pt", "before 1.6"),
        (write_corrupt_npz, "bad.npz", "damaged"),
        (lambda x, y: Path("bad.pt").touch(), "bad.pt", "bad.pt"),
        (lambda x, y: Path("bad.docx").touch(), "bad.docx", ".npz"),
        (lambda x, y: None, "absent.npz", "no such file"),
        (lambda x, y: None, "bad.npz --secnds 3", "--secnds"),
        (lambda x, y: None, "bad.npz --seconds -1", "--seconds"),
        (lambda x, y: None, "bad.npz --resume --overwrite", "--resume or --overwrite"),
        (lambda x, y: None, "bad.npz --split 2 --test other.npz", "--test or --split"),
        (lambda x, y: None, "bad.npz --config absent.toml", "absent.toml"),
        (lambda x, y: Path("bad.toml").write_text("secnds = 3"), "bad.npz --config bad.toml", "secnds"),
    ],
)
def test_bad_input_prints_one_line_and_writes_nothing(
    run_command, antiderivative_pairs, write_files, arguments, message
):
    write_files(*antiderivative_pairs)
    exit_code, stdout, stderr = run_command(f"fit {arguments} -o run")
    assert exit_code
    assert not stdout
    assert len(stderr.splitlines()) == 1
    assert message in stderr
    assert not {"run", "unpickled"} & {path.name for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict run data.npz -o out.npz --gram x", "--gram applies only to fit"),
        ("evaluate run data.npz --periodic all", "--periodic applies only to fit"),
        ("predict run data.npz -o out.npz --times 0 1", "--times is for a model of trajectories"),
        ("evaluate run data.npz --initial x", "--initial is for a model of trajectories"),
        ("export run -o out.onnx --stride 2", "--stride needs a file"),
        ("predict run data.npz -o out.npz --whole", "--whole needs a coverage, such as --interval 0.9"),
        ("predict run data.npz -o out.npz --interval 90", "--interval 90.0: expected a fraction"),
        ("export run data.npz -o out.onnx --resolution 17", "give a file or --resolution 17"),
        ("predict run data.npz -o out.csv", "must end in .npz"),
        ("evaluate run data.npz --report data.npz --overwrite", "must end in .html"),
        ("export run -o run/model.safetensors --overwrite", "must end in .onnx"),
    ],
)
def test_inapplicable_option_is_rejected(run_command, data_file, saved_run, arguments, message):
    exit_code, _, stderr = run_command(arguments)
    assert exit_code == 1
    assert message in stderr


def test_messages_are_single_plain_lines(run_command, monkeypatch):
    name = "[bold]p[/bold] :smile: \x1b[2J\n" + "long " * 60

    def log_and_warn(*_):
        logger.info("Read %s", name)
        emit_warning(name)
        emit_warning(name)
        warnings.warn("from a library", stacklevel=1)
        return []

    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr("flowop.io.inspection.inspect_files", log_and_warn)
    printed_name = name.replace("\x1b", " ").replace("\n", " ")
    expected = f"Read {printed_name}\nWarning: {printed_name}\nWarning: from a library\n"
    assert run_command("inspect data.npz") == (0, "", expected)
    assert logger.handlers == [default_handler]


def test_quiet_hides_the_reading_and_the_progress(run_command, data_file):
    stderr = run_command("fit data.npz -o quiet --model flow --epochs 3 --width 8 --depth 1 --quiet").stderr
    assert [line.split()[0] for line in stderr.splitlines() if not line.startswith("Warning")] == ["Saved", "Saved"]
    assert "Input x" in run_command("fit data.npz -o verbose --model ridge").stderr
