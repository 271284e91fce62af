import hashlib
import json
import platform
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import flowop


def read_metrics():
    return json.loads(Path("run/metrics.json").read_text())


def save_pairs(path, x):
    np.savez(path, x=x, y=x + np.roll(x, 3, 1) ** 2)


def test_error_on_duplicated_samples_is_that_on_new_ones(run_command):
    x = np.random.default_rng(0).normal(size=(230, 32))
    save_pairs("data.npz", np.tile(x[:30], (3, 1)))
    save_pairs("test.npz", x[25:])
    _, stdout, stderr = run_command("fit data.npz -o run --model ridge --test test.npz")
    metrics = read_metrics()
    assert "Dependent samples: 60 duplicates" in stderr
    assert "Test error on 200 samples" in stdout
    assert (metrics["dependence"]["groups"], metrics["test"]["repeated"]) == (30, 5)
    assert metrics["held_out"]["relative_l2"] == pytest.approx(metrics["test"]["relative_l2"], rel=0.2)


def test_copies_of_training_samples_give_no_test_error(run_command):
    x = np.random.default_rng(0).normal(size=(40, 32))
    save_pairs("data.npz", np.concatenate([x, x[:10].round(3)]))
    exit_code, stdout, stderr = run_command("fit data.npz -o run --model ridge --split 10")
    assert (exit_code, stdout, "all 10 test samples repeat training samples" in stderr) == (0, "", True)
    with pytest.warns(flowop.FlowopWarning) as records:
        model = flowop.fit(flowop.load_dataset("data.npz", split=10), model="ridge", quiet=True)
    assert "There is no test error" in str(records[-1].message)
    assert model.metrics["test"] == {"samples": 0, "repeated": 10}


def test_random_split_of_a_series_is_its_end_in_fit_and_evaluate(run_command):
    save_pairs(
        "data.npz", gaussian_filter1d(np.random.default_rng(0).normal(size=(400, 32)), 5, axis=0, mode="nearest")
    )
    dataset = flowop.load_dataset("data.npz", split=0.2, axes="sx")
    np.testing.assert_array_equal(dataset.sample_indices[dataset.is_test], np.arange(320, 400))
    assert dataset.sample_indices[~dataset.is_test].max() < 315
    assert run_command("fit data.npz -o run --model ridge --split 0.2 --axes sx").exit_code == 0
    scores = json.loads(run_command("evaluate run data.npz --split 0.2 --json").stdout)
    assert scores["relative_l2"] == pytest.approx(read_metrics()["test"]["relative_l2"])
    assert read_metrics()["dependence"]["series"] == 1


def test_metrics_record_the_options_files_and_versions_without_paths(run_command):
    x = np.random.default_rng(0).normal(size=(30, 32))
    save_pairs("data.npz", x[:20])
    save_pairs("test.npz", x[20:])
    run_command(
        f"fit {Path('data.npz').absolute()} -o run --model ridge --stride 2 --test {Path('test.npz').absolute()}"
    )
    metrics = read_metrics()
    for key, name in {"data_files": "data.npz", "test_files": "test.npz"}.items():
        content = Path(name).read_bytes()
        assert metrics[key] == [{"name": name, "bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}]
    assert (metrics["options"]["model"], metrics["read_options"]) == ("ridge", {"stride": [2]})
    assert {"python": platform.python_version(), "numpy": np.__version__}.items() <= metrics["versions"].items()
    assert {"flowop", "torch", "scipy"} <= metrics["versions"].keys()
    assert Path.cwd().name.encode() not in Path("run/model.safetensors").read_bytes()
