"""Two processes against one. Under torchrun, this file is also the program of those two."""

import contextlib
import io
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

import flowop
from flowop.cli import main
from flowop.data.lazy import LazyArray
from flowop.fitting.checkpointing import manager
from flowop.io.arguments import read_pairs
from flowop.models.registry import MODEL_SPECS
from flowop.problems import generate
from flowop.training import Samples, Soap, streams

TINY = {"width": 4, "depth": 2, "device": "cpu", "quiet": True}
FLOW = TINY | {"model": "flow", "epochs": 3, "batch": 5}
NETWORKS = [name for name, spec in MODEL_SPECS.items() if not spec.is_closed_form]
X, Y = generate("antiderivative", 24, resolution=17)
U = X[:8, None] * 0.8 ** np.arange(6)[:, None]

pytestmark = pytest.mark.filterwarnings("ignore::flowop.FlowopWarning")


def record_gradients():
    """Return the gradients of each step of each kind of fit, at a rate so low that rounding cannot accumulate."""
    gradients, take_step, options = {}, Soap.step, TINY | {"epochs": 1, "learning_rate": 1e-9}

    def record_step(optimizer, *arguments):
        assert all(p.grad is not None for p in optimizer.parameters), f"{case} leaves a parameter without a gradient"
        gradients.setdefault(case, []).append(torch.cat([p.grad.flatten() for p in optimizer.parameters]).tolist())
        take_step(optimizer, *arguments)

    with patch.object(Soap, "step", record_step):
        for case in NETWORKS:
            flowop.fit(X, Y, model=case, batch=7, **options)
        case = "fewer samples than processes"
        flowop.fit(X[:6], Y[:6], model="flow", batch=1, **options)
        case = "trajectories"
        flowop.fit_trajectories(U, batch=3, **options | {"epochs": 2})
    return gradients


def record_reads():
    """Return the sample indices of each training step, and those that it read from the file."""
    steps, read_indices, get_batch = [], [], Samples.get_batch

    def read(index):
        read_indices.extend(np.arange(len(X))[index[0]].tolist())
        return X[..., None][index]

    def record_batch(samples, indices):
        assert isinstance(samples.inputs, streams.SampleStream)
        read_indices.clear()
        batch = get_batch(samples, indices)
        steps.append([indices.tolist(), list(read_indices)])
        return batch

    dataset = read_pairs(X, Y).with_values({"x": LazyArray((*X.shape, 1), X.dtype, read)})
    small_buffers = patch.multiple(streams, CACHE_VALUES=0, PREFETCH_VALUES=6 * X[0].size)
    with patch.object(Samples, "get_batch", record_batch), small_buffers:
        flowop.fit(dataset, **FLOW | {"epochs": 1})
    # The first step may use samples that planning has already read.
    return steps[1:]


def summarize_model(model):
    return {"prediction": model.predict(X).tolist()} | {name: model.metrics[name] for name in ("steps", "tried")}


def run_worker(rank):
    # Without this variable, the launch looks like any other through env://.
    del os.environ["TORCHELASTIC_RUN_ID"]

    def copy_directory(record):
        if record["step"] == 6:
            shutil.copytree("uninterrupted", "crashed", dirs_exist_ok=True)

    def step_and_interrupt(optimizer, *arguments):
        take_step(optimizer, *arguments)
        if rank == 1 and optimizer.step_count == 4:
            signal.raise_signal(stop_signal)

    results, take_step = {"gradients": record_gradients(), "reads": record_reads(), "records": []}, Soap.step
    with patch.multiple(manager, CHECKPOINT_COST_RATIO=0, MAX_CHECKPOINT_INTERVAL=0):
        model = flowop.fit(X, Y, **FLOW, checkpoint="uninterrupted", callback=copy_directory)
    results["uninterrupted"] = summarize_model(model)
    model = flowop.fit(X, Y, **FLOW, checkpoint="crashed", resume=True, callback=results["records"].append)
    results["resumed"] = summarize_model(model)
    model.save(f"saved-by-{rank}.safetensors")

    # The second process's clock runs fast, and must not count.
    with patch("time.perf_counter", itertools.count(step=0.05 * (1 + rank)).__next__):
        results["timed"] = summarize_model(flowop.fit(X, np.sign(Y), seconds=10, **TINY))

    stop_signal = signal.SIGINT
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with patch.object(Soap, "step", step_and_interrupt):
        results["stopped"] = flowop.fit(X, Y, **FLOW).metrics["steps"]
    with pytest.raises(ValueError, match="same data"):
        flowop.fit(X + rank, Y, **FLOW)
    if rank == 1:
        flowop.fit(X, Y, model="ridge", alone=True, quiet=True)
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        main(["fit", "data.npz", "-o", "run", "--model=flow", "--epochs=3", "--batch=5", "--width=4", "--depth=2"])
    stop_signal = signal.SIGTERM
    with patch.object(Soap, "step", step_and_interrupt), pytest.raises(SystemExit) as termination:
        main(["fit", "data.npz", "-o", "terminated", "--model=flow", "--epochs=3", "--batch=5", "--width=4", "--quiet"])
    results["exit_code"] = termination.value.code
    Path(f"{rank}.json").write_text(json.dumps(results | {"messages": messages.getvalue()}))


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("processes")
    np.savez(directory / "data.npz", x=X, y=Y)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = ["--master-addr=127.0.0.1", f"--master-port={server.getsockname()[1]}"]
    environment = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address, __file__]
    subprocess.run(command, cwd=directory, env=os.environ | environment, check=True, timeout=900)
    return directory


@pytest.fixture(scope="module")
def workers(output_directory):
    return [json.loads((output_directory / f"{rank}.json").read_text()) for rank in range(2)]


def test_two_processes_give_every_parameter_the_gradient_of_one(workers):
    assert workers[0]["gradients"] == workers[1]["gradients"]
    for case, expected in record_gradients().items():
        tolerance = 1e-4 * np.abs(expected).max()
        np.testing.assert_allclose(workers[0]["gradients"][case], expected, atol=tolerance, err_msg=case)


def test_two_processes_fit_the_model_of_one(workers):
    expected = summarize_model(flowop.fit(X, Y, **FLOW))
    assert workers[0]["uninterrupted"]["steps"] == expected["steps"]
    np.testing.assert_allclose(workers[0]["uninterrupted"]["prediction"], expected["prediction"], atol=0.02 * Y.std())


def test_each_process_reads_only_its_shard(workers):
    steps = zip(record_reads(), workers[0]["reads"], workers[1]["reads"], strict=True)
    for (batch, _), (first_shard, _), (second_shard, _) in steps:
        assert first_shard + second_shard == batch
        assert len(first_shard) - len(second_shard) in (0, 1)
    # In one epoch, each sample belongs to one process.
    first, second = ({index for _, indices in worker["reads"] for index in indices} for worker in workers)
    assert min(len(first), len(second)) >= 2
    assert first.isdisjoint(second)


def test_two_processes_resume_to_the_same_model(workers):
    assert workers[0]["resumed"] == workers[1]["resumed"] == workers[0]["uninterrupted"]
    assert (workers[0]["records"][0]["step"], workers[1]["records"]) == (6, [])


def test_processes_agree_on_the_time_the_trials_and_when_to_stop(workers):
    assert workers[0]["timed"] == workers[1]["timed"]
    assert {"flow", "basis", "ridge"} <= set(workers[0]["timed"]["tried"])
    assert workers[0]["stopped"] == workers[1]["stopped"] == 4


def test_sigterm_in_one_process_stops_all_and_saves_the_model(workers, output_directory):
    assert workers[0]["exit_code"] == workers[1]["exit_code"] == 143
    assert flowop.load(output_directory / "terminated").metrics["steps"] == 4
    assert (output_directory / "terminated/checkpoint.safetensors").stat().st_size


def test_only_the_main_process_logs_and_writes(workers, output_directory):
    assert "Validation error" in workers[0]["messages"]
    assert not workers[1]["messages"]
    assert [path.name for path in output_directory.glob("saved-by-*")] == ["saved-by-0.safetensors"]
    prediction = flowop.load(output_directory / "run").predict(X)
    np.testing.assert_allclose(prediction, workers[0]["uninterrupted"]["prediction"], atol=1e-5)


if __name__ == "__main__":
    run_worker(int(os.environ["RANK"]))
