"""Shared by the benchmarks: data, the error metric, time and memory measurement, and Markdown tables."""

import argparse
import json
import math
import multiprocessing
import os
import platform
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from flowop.problems import generate_arrays

CACHE_DIRECTORY = Path(__file__).parent / "data"
TRAINING_SEED, TEST_SEED = 1, 2
TRAINING_SAMPLES, TEST_SAMPLES = 1000, 200
TIMEOUT_SECONDS = 120
# A child's peak memory includes that of its parent at the fork, so a small launcher process starts it.
LAUNCHER = """
import resource, signal, subprocess, sys, time
timeout, start_time = round(float(sys.argv[1])), time.perf_counter()
child = subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL, preexec_fn=lambda: signal.alarm(timeout))
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(child.returncode, time.perf_counter() - start_time, usage.ru_maxrss * 1024 / 1e9)
"""


def load_arrays(problem, sample_count, seed, generate=generate_arrays, **settings):
    """Return generated arrays by name. They are cached on disk between runs."""
    labels = [value if name == "resolution" else f"{name}{value}" for name, value in settings.items()]
    path = CACHE_DIRECTORY / ("-".join(map(str, [problem, sample_count, seed, *labels])) + ".npz")
    if not path.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        np.savez(path, **generate(problem, sample_count, seed=seed, **settings))
    with np.load(path) as arrays:
        return dict(arrays)


def load_pairs(problem, sample_count, seed, **settings):
    arrays = load_arrays(problem, sample_count, seed, **settings)
    return arrays["x"], arrays["y"]


def load_split(problem, **settings):
    """Return the training pairs and the test pairs."""
    training = load_pairs(problem, TRAINING_SAMPLES, TRAINING_SEED, **settings)
    return training, load_pairs(problem, TEST_SAMPLES, TEST_SEED, **settings)


def generate_synthetic_pairs(sample_count, shape, *, points=None, seed=0):
    """Return smooth fields and a nonlinear, non-local map of them, which are cheap to compute at any size.

    They lie on a grid of `shape`, or at `points` in the unit square: (points, 2) or (sample_count, points, 2).
    """
    dim = len(shape) if points is None else 2
    wavenumbers = np.arange(12, dtype=np.float32)
    decay = 1 / (1 + sum(np.meshgrid(*[wavenumbers**2] * dim)) / 9)
    noise = np.random.default_rng(seed).standard_normal((sample_count, *decay.shape), np.float32)

    def evaluate_on_cloud(coefficients, cloud):
        x_cosines, y_cosines = np.cos(np.pi * cloud.T[..., None] * wavenumbers)
        return (x_cosines @ coefficients * y_cosines).sum(1)

    def evaluate_fields(spectrum):
        values = noise * spectrum / np.linalg.norm(spectrum)
        if points is not None:
            clouds = np.broadcast_to(points, (sample_count, *points.shape[-2:]))
            return np.stack([evaluate_on_cloud(*sample) for sample in zip(values, clouds, strict=True)])
        for size in shape:
            cosines = np.cos(np.pi * np.outer(wavenumbers, np.linspace(0, 1, size, dtype=np.float32)))
            values = np.tensordot(values, cosines, (1, 0))
        return values

    return evaluate_fields(decay), np.tanh(2 * evaluate_fields(decay**2))


def generate_synthetic_clouds(sample_count, point_count, *, is_shared=False):
    shape = (point_count, 2) if is_shared else (sample_count, point_count, 2)
    points = np.random.default_rng(0).random(shape, np.float32)
    x, y = generate_synthetic_pairs(sample_count, (), points=points)
    return {"x": x, "y": y, "points": points}


def compute_relative_l2(prediction, truth):
    """Return the mean relative L2 error in percent, for any library's prediction. NaN in `truth` is padding."""
    truth = truth.reshape(len(truth), -1).astype(float)
    residual, truth = np.where(np.isnan(truth), 0, [prediction.reshape(truth.shape) - truth, truth])
    return 100 * float(np.mean(np.linalg.norm(residual, axis=1) / np.linalg.norm(truth, axis=1)))


def compute_error(predict, pairs):
    x, y = pairs
    return compute_relative_l2(predict(x), y)


def get_peer_learning_rate(peak_rate, progress):
    """Return the learning rate of every peer: a linear warm-up for 5% of the budget, then a linear decay to 0."""
    return peak_rate * max(0, min(progress / 0.05, (1 - progress) / 0.95))


def create_budget_parser(description):
    """Return the parser of a comparison between flowop for T seconds and the peer for 10 T."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seeds", type=int, default=3, help="the number of flowop's runs")
    parser.add_argument("--peer-seeds", type=int, default=3, help="the number of the peer's runs; 0 skips it")
    return parser


def time_call(function, *arguments, **keywords):
    """Return the result of the call, and its duration in seconds."""
    start_time = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - start_time


def measure_median_seconds(function, repeat_count):
    return float(np.median([time_call(function)[1] for _ in range(repeat_count)]))


def time_interleaved(functions, round_count=3):
    """Return the median milliseconds of each function. A warm-up round sets how often a fast one repeats."""
    schedule = [(function, min(20, math.ceil(0.1 / time_call(function)[1]))) for function in functions]
    seconds = [[measure_median_seconds(function, count) for function, count in schedule] for _ in range(round_count)]
    return 1000 * np.median(seconds, 0)


def measure_peak_bytes(function):
    """Return the peak of PyTorch's allocations during `function()`, relative to the start of the call."""
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).max()


def run_in_fork(function, warm_up=None):
    """Return the result of `function()` in a forked process, and the increase of its peak memory in gigabytes.

    `warm_up()` runs first in that process, unmeasured. The caller must not have computed with PyTorch, whose threads
    do not survive a fork.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run_child():
        signal.alarm(TIMEOUT_SECONDS)
        try:
            if warm_up:
                warm_up()
            initial_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            result = function()
            added_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_kilobytes
            message = {"result": result, "kilobytes": added_kilobytes}
        except (Exception, SystemExit) as error:
            message = {"error": f"{type(error).__name__}: {error}"}
        sender.send_bytes(json.dumps(message, default=float).encode())

    process = context.Process(target=run_child)
    process.start()
    sender.close()
    try:
        message = json.loads(receiver.recv_bytes())
    except EOFError:
        message = {"error": f"the process was killed: out of memory, or timed out after {TIMEOUT_SECONDS} s"}
    process.join()
    if "error" in message:
        raise RuntimeError(message["error"])
    return message["result"], message["kilobytes"] * 1024 / 1e9


class Usage(NamedTuple):
    """A duration, and a peak of memory."""

    seconds: float
    gigabytes: float

    def __str__(self):
        return f"{self.seconds:.3g} s, {self.gigabytes:.2f} GB"


def measure_in_fork(function, warm_up=None):
    """Return the duration of `function()` in a forked process, and the increase of its peak memory."""
    return Usage(*run_in_fork(lambda: time_call(function)[1], warm_up))


def run_python(*arguments, working_directory=None, timeout=TIMEOUT_SECONDS):
    """Run a new interpreter, and return the usage of its whole process."""
    command = [sys.executable, "-S", "-c", LAUNCHER, timeout, sys.executable, *arguments]
    process = subprocess.run(list(map(str, command)), cwd=working_directory, capture_output=True, text=True)
    exit_status, *usage = process.stdout.split() or [None]
    if exit_status != "0":
        raise RuntimeError(process.stderr.strip().rpartition("\n")[2] or f"exit status {exit_status}")
    return Usage(*map(float, usage))


def run_flowop(*arguments, **settings):
    return run_python("-m", "flowop", *arguments, **settings)


def read_metrics(run_directory):
    return json.loads((Path(run_directory) / "metrics.json").read_text())


def read_metrics_stream(run_directory):
    return [json.loads(line) for line in (Path(run_directory) / "metrics.jsonl").read_text().splitlines()]


def format_errors(errors, seconds=None):
    """Return the median of `errors`, the budget, and each seed's error if there are several."""
    if not errors:
        return ""
    budget = f" in {seconds:g} s" if seconds else ""
    per_seed = f" ({', '.join(f'{error:.3g}' for error in errors)})" if len(errors) > 1 else ""
    return f"{np.median(errors):.3g}%{budget}{per_seed}"


def print_header(*columns):
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"\n{platform.machine()}, {os.cpu_count()} cores, {capability}, PyTorch {torch.__version__}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    texts = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def try_measure(measure, *arguments):
    """Return the result of `measure`, or a table cell with its error message."""
    try:
        return measure(*arguments)
    except Exception as error:
        return "failed: " + " ".join(str(error).replace("|", "/").split())[:200]


def print_measurement(title, measure, *arguments):
    """Print a row of the cells that `measure` returns, or of its error message."""
    cells = try_measure(measure, *arguments)
    print_row(title, *([cells] if isinstance(cells, str) else cells))
