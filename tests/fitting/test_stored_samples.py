"""No file that `auto` saves or exports holds a training input, output or mesh."""

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file
from scipy.spatial.distance import cdist

import flowop
from flowop.fitting.closed_forms import costs

TINY = {"epochs": 1, "width": 4, "depth": 1, "quiet": True}
SAMPLE_COUNT = 30
NODES = np.linspace(0, 1, 24)


@pytest.fixture(autouse=True)
def limit_tuning(monkeypatch):
    monkeypatch.setattr(costs, "MAX_NESTED_FOLDS", 2)


def generate_designs(sample_count, seed):
    parameters = np.random.default_rng(seed).uniform(size=(sample_count, 6))
    return parameters, np.sin(3 * parameters[:, :1] * NODES + parameters[:, 1:2]) + parameters[:, 2:3] ** 2


def find_tensors_with_samples(tensors, samples):
    """Return the keys of tensors with a row or column that is an affine function of a sample or of a sorted feature."""
    flat = samples.reshape(len(samples), -1)
    matches = []
    for key, tensor in tensors.items():
        if tensor.dtype.kind != "f" or not tensor.ndim:
            continue
        matrix = tensor.reshape(len(tensor), -1)
        for rows in (matrix, matrix.T, matrix.reshape(1, -1)):
            pairs = [(rows, flat), (np.sort(rows), np.sort(flat.T))]
            distances = [cdist(a, b, "correlation") for a, b in pairs if a.shape[1] == b.shape[1] >= 16]
            if any((np.minimum(values, 2 - values) < 1e-6).any() for values in distances):
                matches.append(key)
    return sorted(set(matches))


def decode_centers(tensors):
    """Return the kernel centers as physical inputs."""
    (key,) = (key for key in tensors if key.endswith("network.centres"))
    prefix = key.removesuffix("network.centres")
    functions = tensors[f"{prefix}input_basis.functions"]
    coefficients = (tensors[key] / tensors[f"{prefix}network.scales"]).reshape(len(tensors[key]), len(functions), -1)
    normalized = np.einsum("nrc,rp->npc", coefficients, functions)
    physical = normalized * tensors["normalization.input.scale"] + tensors["normalization.input.offset"]
    return physical[:, 0] if (np.ptp(physical, axis=1) < 1e-9).all() else physical[..., 0]


def save_and_read(model, directory):
    model.save(directory / "model.safetensors")
    return load_file(directory / "model.safetensors")


def test_an_explicit_kernel_ridge_holds_its_inputs_and_warns(tmp_path):
    x, y = generate_designs(SAMPLE_COUNT, 0)
    with pytest.warns(flowop.FlowopWarning, match="holds every training input"):
        tensors = save_and_read(flowop.fit(x, y, model="kernel-ridge", quiet=True), tmp_path)
    assert find_tensors_with_samples(tensors, x) == ["model.network.centres"]
    assert cdist(x, decode_centers(tensors)).min(1).max() < 1e-5


@pytest.mark.filterwarnings("error:.*training input")
@pytest.mark.parametrize("kind", ["parameters", "fields", "copies"])
def test_auto_saves_no_sample_and_is_as_accurate_as_the_exact_regression(kind, tmp_path):
    x, y = generate_designs(SAMPLE_COUNT + 100, 0)
    x = x @ np.cos(np.outer(np.arange(6), 3 * NODES)) if kind == "fields" else x
    (x, new_x), (y, new_y) = np.split(x, [SAMPLE_COUNT]), np.split(y, [SAMPLE_COUNT])
    # Twelve copies of one design would fill its neighborhood.
    indices = np.r_[:SAMPLE_COUNT, [0] * 12] if kind == "copies" else np.arange(SAMPLE_COUNT)
    model = flowop.fit(x[indices], y[indices], **TINY)
    assert model.metrics["model"] == "kernel-ridge"
    tensors = save_and_read(model, tmp_path)
    assert find_tensors_with_samples(tensors, x) == find_tensors_with_samples(tensors, y) == []
    distances = cdist(x, decode_centers(tensors)).min(1)
    assert distances.min() > 0.15 * np.median(cdist(new_x, x).min(1))
    if kind == "copies":
        return
    exact = flowop.fit(x, y, model="kernel-ridge", quiet=True)
    error, exact_error = (m.evaluate(new_x, new_y)["relative_l2"] for m in (flowop.load(tmp_path), exact))
    assert error < 1.1 * exact_error
    if kind == "parameters":
        model.export(tmp_path / "model.onnx")
        initializers = onnx.load(tmp_path / "model.onnx").graph.initializer
        exported = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in initializers}
        assert find_tensors_with_samples(exported, x) == find_tensors_with_samples(exported, y) == []


def test_a_model_of_meshes_that_differ_by_sample_holds_none_of_them(tmp_path):
    points = np.random.default_rng(0).uniform(size=(6, 20, 2))
    x = np.random.default_rng(1).normal(size=(6, 20))
    tensors = save_and_read(flowop.fit(x, x**2, input_points=points, **TINY), tmp_path)
    assert "source.coordinates" in tensors
    tensors["source.coordinates"] = tensors["source.coordinates"][0]
    for samples in (points[..., 0], points[..., 1], x, x**2):
        assert find_tensors_with_samples(tensors, samples) == []
