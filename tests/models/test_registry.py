"""The registry is the only place that knows a model."""

import ast
from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec import field
from torch import nn

import flowop
from flowop.models.architecture import Architecture
from flowop.models.presets.config import NetworkConfig
from flowop.models.registry import MODEL_SPECS, ModelSpec, get_spec, list_candidate_networks
from flowop.spaces import Grid, Points

LINE, PLANE, VECTORS = Grid.regular([16]), Grid.regular([8, 8]), Grid(())


class PointwiseConfig(NetworkConfig, frozen=True):
    activation_gain: float = field(default=0.5, name="gain")


class PointwiseNetwork(nn.Module):
    def __init__(self, signature, config):
        super().__init__()
        self.activation_gain = config.activation_gain
        self.hidden = nn.Linear(signature.in_channels, config.width)
        self.output = nn.Linear(config.width, signature.out_channels)

    def forward(self, v, source, target):
        return self.output(torch.tanh(self.activation_gain * self.hidden(v)))


def test_a_new_spec_fits_saves_and_loads_with_no_other_change(monkeypatch, tmp_path):
    spec = ModelSpec("pointwise", PointwiseNetwork, PointwiseConfig, default_width=12, supports_distinct_target=False)
    monkeypatch.setitem(MODEL_SPECS, spec.name, spec)
    x = np.sin(np.linspace(0, 3, 12) + np.random.default_rng(0).uniform(0, 7, (40, 1)))

    surrogate = flowop.fit(
        x, np.tanh(x), model="pointwise", epochs=20, learning_rate=0.1, quiet=True, checkpoint=tmp_path / "run"
    )
    surrogate.save(tmp_path / "model.safetensors")
    loaded = flowop.load(tmp_path)

    assert loaded.metrics["model"] == "pointwise"
    assert loaded.architecture.config == PointwiseConfig(width=12, depth=4)
    assert loaded.evaluate(x, np.tanh(x))["relative_l2"] < 0.15
    np.testing.assert_array_equal(loaded.predict(x), surrogate.predict(x))
    with pytest.raises(ValueError, match=r"pointwise.*one grid or one set of points"):
        flowop.fit(x, x[:, :7], model="pointwise", epochs=1, quiet=True)


def test_no_other_package_compares_against_the_name_of_a_model():
    package_directory = Path(flowop.__file__).parent
    # `flows` names its two kinds of vector field like the models that use them.
    paths = [path for path in package_directory.rglob("*.py") if not {"models", "flows"} & set(path.parts[-3:])]
    comparisons = []
    for path in paths:
        source = path.read_text(encoding="utf-8")
        if not any(f'"{name}"' in source for name in MODEL_SPECS):
            continue
        for node in ast.walk(ast.parse(source)):
            if not isinstance(node, ast.Compare | ast.MatchValue):
                continue
            if any(isinstance(child, ast.Constant) and child.value in MODEL_SPECS for child in ast.walk(node)):
                comparisons.append(f"{path.relative_to(package_directory)}:{node.lineno}")
    assert comparisons == []


def test_an_unknown_name_lists_the_models():
    with pytest.raises(ValueError, match=r"model='unet', expected auto or one of flow, composition, .*kernel-ridge"):
        get_spec("unet")


def test_a_configuration_has_only_the_hyperparameters_of_its_model():
    hyperparameters = {"width": 8, "depth": 2, "modes": (4,), "slope": 0.3, "kernel": "dense"}
    assert get_spec("deeponet").create_config(**hyperparameters) == NetworkConfig(width=8, depth=2)
    assert get_spec("separation").create_config(**hyperparameters).slope == 0.3
    with pytest.raises(TypeError, match="slope"):
        get_spec("flow").config_type(width=8, depth=2, slope=0.3)


@pytest.mark.parametrize(
    ("source", "target", "properties", "expected"),
    [
        (LINE, LINE, {}, ["flow", "driven"]),
        (LINE, LINE, {"has_low_rank_inputs": lambda: True}, ["flow", "basis", "driven"]),
        (LINE, LINE, {"continuous": True}, ["flow"]),
        (LINE, LINE, {"has_function_inputs": False}, ["flow"]),
        (Grid.regular([257]), Grid.regular([257]), {}, ["flow"]),
        (PLANE, PLANE, {"has_gram": True}, ["basis"]),
        (LINE, PLANE, {}, ["basis", "flow"]),
        (LINE, VECTORS, {}, ["basis"]),
        (LINE, Points(torch.linspace(0, 1, 12).view(2, 6, 1)), {"has_gram": True}, ["flow"]),
    ],
)
def test_the_candidate_networks_suit_the_spaces(source, target, properties, expected):
    defaults = {"has_gram": False, "has_function_inputs": True, "continuous": False, "has_low_rank_inputs": bool}
    candidates = list_candidate_networks(source, target, **defaults | properties)
    assert [spec.name for spec in candidates] == expected
    assert [spec.find_incompatibility(source, target) for spec in candidates] == [None] * len(expected)


@pytest.mark.parametrize(
    ("name", "source", "target", "keywords", "reason"),
    [
        ("fno", LINE, PLANE, {}, "one grid or one set of points"),
        ("deeponet", LINE, VECTORS, {}, "the output has no grid"),
        ("fno", LINE, LINE, {"is_query_only": True}, "the output points differ by sample"),
        ("driven", PLANE, PLANE, {}, "a grid of one axis"),
        ("pure-integral", LINE, LINE, {"depth": 1}, "a depth of at least 2"),
    ],
)
def test_an_incompatibility_states_its_reason(name, source, target, keywords, reason):
    assert reason in get_spec(name).find_incompatibility(source, target, **keywords)


def test_the_wrappers_pool_scalars_and_scale_with_the_amplitude():
    config = get_spec("flow").create_config(width=4, depth=1, modes=(4,))
    model = Architecture("flow", LINE, LINE, 1, 2, config, scalar_channels=(1,), amplitude_channels=(0,)).build()
    v = torch.sin(3 * LINE.coordinates().float())[None]
    amplitude = (v[0, :, 0].square() @ LINE.weights().float()).sqrt()
    features = torch.cat([v / amplitude, amplitude.log().expand_as(v)], -1)
    expected = amplitude * model.model.model(features, LINE, LINE)[0]

    u = model(v, LINE, LINE)[0]

    torch.testing.assert_close(u[:, 0], expected[:, 0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(u[:, 1], (expected[:, 1] @ LINE.weights().float()).expand(16), atol=1e-4, rtol=1e-4)
