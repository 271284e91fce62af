"""Kill fits at random times, resume them, and compare with an uninterrupted fit. Also time the checkpoints."""

import argparse
import contextlib
import io
import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from common import read_metrics_stream, time_call
from safetensors.numpy import load_file

import flowop
from flowop import cli
from flowop.fitting.checkpointing.manager import CheckpointManager
from flowop.problems import generate
from flowop.surrogate.serialization import MODEL_FILE
from flowop.training.checkpoints import CheckpointDirectory


def run_silently(arguments):
    with contextlib.redirect_stderr(io.StringIO()):
        cli.main(arguments)


def read_results(run_directory):
    """Return the bytes of the model's tensors, the metrics without their times, and the names of the files."""
    tensors = {name: values.tobytes() for name, values in load_file(run_directory / MODEL_FILE).items()}
    records = [record | {"seconds": 0} for record in read_metrics_stream(run_directory)]
    return tensors, records, sorted(path.name for path in run_directory.iterdir())


def detect_phase(run_directory):
    if (run_directory / MODEL_FILE).exists():
        return "saving"
    return "training" if CheckpointDirectory(run_directory).has_progress else "starting"


def kill_and_resume(directory, kill_count, epochs):
    """Return whether every resumed fit equals the uninterrupted one."""
    # Each fit is a separate process, which need not import PyTorch again.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["flowop.commands.fit", "flowop.report"])
    x, y = generate("antiderivative", 100, resolution=33)
    data_path = directory / "data.npz"
    np.savez(data_path, x=x, y=np.sin(3 * y))

    def run_fit(run_directory, timeout=None):
        """Return whether the fit was killed, and its duration."""
        options = f"--resume --epochs {epochs} --width 8 --depth 2 --quiet".split()
        arguments = ["fit", str(data_path), "-o", str(run_directory), *options]
        process = context.Process(target=run_silently, args=[arguments])
        process.start()
        start_time = time.perf_counter()
        process.join(timeout)
        process.kill()
        process.join()
        if process.exitcode > 0:
            sys.exit(f"The fit in {run_directory.name} failed with exit status {process.exitcode}.")
        return bool(process.exitcode), time.perf_counter() - start_time

    _, duration = run_fit(directory / "uninterrupted")
    expected = read_results(directory / "uninterrupted")
    model_names = dict.fromkeys(record["model"] for record in expected[1])
    print(f"Uninterrupted: {duration:.1f} s, training {', '.join(model_names)}")
    matches = []
    while len(matches) < kill_count:
        run_directory, timeout = Path(tempfile.mkdtemp(dir=directory)), random.uniform(0, duration)
        was_killed, _ = run_fit(run_directory, timeout)
        if was_killed:
            phase = detect_phase(run_directory)
            run_fit(run_directory)
            matches.append(read_results(run_directory) == expected)
            print(f"Killed after {timeout:.2f} s, while {phase}: {'identical' if matches[-1] else 'DIFFERENT'}")
    print(f"{sum(matches)} of {kill_count} resumed fits equal the uninterrupted one")
    return all(matches)


def time_checkpoints(directory, seconds):
    durations, save = [], CheckpointManager.save

    def time_save(manager):
        durations.append(time_call(save, manager)[1])

    x, y = generate("darcy", 100, resolution=33, solve_resolution=33)
    with patch.object(CheckpointManager, "save", time_save):
        metrics = flowop.fit(x, y, model="flow", seconds=seconds, checkpoint=directory / "timed", quiet=True).metrics
    fraction = sum(durations) / metrics["seconds"]
    print(f"{len(durations)} checkpoints of {metrics['parameters']:,} parameters: {fraction:.2%} of the fit")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=120)
    parser.add_argument("--timed-seconds", type=float, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if options.timed_seconds:
            time_checkpoints(Path(directory), options.timed_seconds)
        if options.kills and not kill_and_resume(Path(directory), options.kills, options.epochs):
            sys.exit(1)


if __name__ == "__main__":
    main()
