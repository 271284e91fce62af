"""An export takes seconds, so each test here covers several features at once."""

import copy
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import flowop
from flowop.models.registry import MODEL_SPECS
from flowop.surrogate.deployment import onnx_export
from tests.surrogate.helpers import TIMES, TINY, assert_same, create_nodes, generate_pairs, run_onnx

pytest.importorskip("onnxscript")


def test_file_keeps_names_layouts_and_units(mixed_problem, tmp_path, capfd):
    (surrogate, inputs), path = mixed_problem, tmp_path / "model.onnx"
    assert surrogate.export(path) < 1e-4
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == [path]
    assert [word for word in (b".py", b"site-packages", b"stack_trace") if word in path.read_bytes()] == []
    actual = run_onnx(path, **inputs)
    for name, expected in surrogate.predict(inputs).items():
        assert_same(actual[name], expected)
    with pytest.raises(ValueError, match="exists"):
        surrogate.export(path)


def test_step_with_advection_history_forcing_and_a_parameter(tmp_path):
    rate = np.linspace(0.5, 2, 12)
    phases = 2 * np.pi * create_nodes(13, 9)[:-1, :-1].sum(-1) + np.random.default_rng(0).uniform(0, 6, (12, 1, 1, 1))
    u, forcing = np.sin(phases + np.multiply.outer(rate, TIMES)[..., None, None]), np.outer(rate - 1, np.cos(TIMES))
    drivers = {"forcing": {"f": forcing}, "parameters": {"rate": rate}}
    dynamics = flowop.fit_trajectories(u, times=TIMES, history=2, periodic="all", **drivers, **TINY)
    assert dynamics.state.time_stepping.stepper.advection_scale
    dynamics.export(tmp_path / "step.onnx")
    dt = np.append(np.full(11, 0.2), 0.3)
    actual = run_onnx(tmp_path / "step.onnx", u=u[:, :2], f=forcing[:, :2], rate=rate, dt=dt)["u_out"]
    expected = dynamics.rollout(u[:, :2], [0, 0.2], forcing=forcing[:, :2], parameters=rate)
    assert_same(actual[:-1, 1], expected[:-1, 1], 1e-4)
    assert np.isnan(actual[-1]).all()


class ModuleBundle(torch.nn.Module):
    """Several modules of one input as one graph, to pay the exporter's fixed cost once."""

    def __init__(self, modules):
        super().__init__()
        self.members, self.output_names = torch.nn.ModuleList(modules.values()), list(modules)
        first = self.members[0]
        self.input_names, self.input_specs, self.example_inputs = ["x"], first.input_specs, first.example_inputs

    def forward(self, x):
        return tuple(module(x) for module in self.members)


def test_every_other_model_exports():
    x, y = generate_pairs(create_nodes(9))
    surrogates = {
        name: flowop.fit(x, y, model=name, **TINY | {"depth": 2 if name == "pure-integral" else 1})
        for name in MODEL_SPECS
        if name not in ("flow", "ridge", "kernel-ridge")
    }
    bundle = ModuleBundle({name: surrogate.module() for name, surrogate in surrogates.items()})
    actual = run_onnx(onnx_export._convert_module(bundle), x=x[:5])
    for name, surrogate in surrogates.items():
        assert_same(actual[name], surrogate.predict(x[:5]), 1e-4)


def test_deployment_page_produces_correct_gradients_and_files(working_directory):
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text(encoding="utf-8")
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), namespace)
    x, y, gradient = namespace["x"], namespace["y"], namespace["inputs"].grad.numpy()
    # The map is linear, so its gradient applied to another input gives that input's integral.
    np.testing.assert_allclose(x @ gradient[0], y[:, -1], atol=1e-3 * y.std())
    assert_same(run_onnx("model.onnx", x=x[:7])["y"], y[:7], 1e-3)
    assert_same(torch.export.load("model.pt2").module()(torch.tensor(x[:7])), y[:7], 1e-3)
    assert namespace["difference"] < 1e-4


def test_offset_does_not_hide_a_wrong_export(tmp_path, monkeypatch):
    x, y = generate_pairs(create_nodes(21))
    convert_module = onnx_export._convert_module

    def convert_perturbed_module(module):
        module = copy.deepcopy(module)
        module.model.scales[1] *= 1.001
        return convert_module(module)

    monkeypatch.setattr(onnx_export, "_convert_module", convert_perturbed_module)
    with pytest.raises(ValueError, match=r"differ by .* not written"):
        flowop.fit(x, y + 1e5, model="ridge", quiet=True).export(tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


def test_missing_dependency_names_the_extra(plate_surrogate, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ValueError, match=r"flowop\[onnx\]"):
        plate_surrogate.export(tmp_path / "model.onnx")
