"""Saving and loading: round trips, stored keys, and files that must be rejected."""

import json
import subprocess
import sys
from dataclasses import MISSING, fields, replace
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import flowop
from flowop.data.geometry import CoordinateTransform, Geometry
from flowop.data.layout import Layout
from flowop.data.schema import DataSchema, SourceInfo
from flowop.data.variable import Variable
from flowop.files import write_atomically
from flowop.models import Chain
from flowop.models.architecture import Architecture
from flowop.models.registry import MODEL_SPECS
from flowop.models.stepping import Stepper
from flowop.spaces import Grid
from flowop.surrogate.intervals import Calibration
from flowop.surrogate.normalization import Normalizer
from flowop.surrogate.ood import OutOfDistributionDetector
from flowop.surrogate.serialization import FORMAT, MODEL_FILE, load_model, states
from flowop.surrogate.serialization.container import decode_container, encode_container
from flowop.surrogate.serialization.records import decode_record, encode_record
from flowop.surrogate.serialization.schemas import SchemaRecord, decode_schema, encode_schema
from flowop.surrogate.serialization.weights import STORED_NAMES, export_weights, get_stored_keys, import_weights
from flowop.surrogate.state import ModelState, TimeStepping

FIXTURES = Path(__file__).parents[1] / "fixtures"
CURRENT_FIXTURES = FIXTURES / f"format-{FORMAT}"


@pytest.fixture
def model_path(tmp_path):
    """A model file that a test may change."""
    path = tmp_path / MODEL_FILE
    flowop.load(FIXTURES / "format-2/flow.safetensors").save(path)
    return path


@pytest.mark.parametrize("name", MODEL_SPECS)
def test_a_saved_model_predicts_exactly_the_same(name, tmp_path):
    phases = np.random.default_rng(0).uniform(0, 7, (12, 1, 1))
    x = np.sin(phases + np.linspace(0, 2, 9)[:, None] + np.linspace(0, 1, 9)).astype(np.float32)
    x, extent = (x[:, 4], 2) if name in ("driven", "pure-integral") else (x, [1, 2])
    y = 1e5 + x.astype(float) ** 2
    model = flowop.fit(x, y, model=name, epochs=1, width=np.int64(4), depth=2, extent=extent, quiet=True)
    model.save(tmp_path / MODEL_FILE)
    loaded = flowop.load(tmp_path)
    assert loaded.metrics == model.metrics
    for inputs in (x, x[:, ::2][..., :: x.ndim - 1]):
        np.testing.assert_array_equal(loaded.predict(inputs), model.predict(inputs))


@pytest.mark.parametrize("name", ["kernel-ridge", "flow"])
def test_a_saved_model_of_a_moving_mesh_predicts_exactly_the_same(name, tmp_path):
    length = np.linspace(1, 2, 24)[:, None]
    points = (length * np.linspace(0, 1, 20) ** 2)[..., None]
    model = flowop.fit(length, points[..., 0] ** 2, output_points=points, model=name, epochs=1, width=4, quiet=True)
    model.save(tmp_path / MODEL_FILE)
    prediction = flowop.load(tmp_path).predict(length, output_points=points)
    np.testing.assert_array_equal(prediction, model.predict(length, output_points=points))


def test_a_fresh_process_needs_only_the_model_file(model_path, tmp_path):
    with np.load(FIXTURES / "format-2/flow.given.npz") as arguments:
        np.save(tmp_path / "x.npy", arguments["x"])
    command = [sys.executable, "-m", "flowop", "predict", model_path.name, "x.npy", "-o", "out.npz"]
    subprocess.run(command, cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as output, np.load(FIXTURES / "format-2/flow.answers.npz") as expected:
        np.testing.assert_allclose(output["y"], expected["prediction"], atol=1e-6)


def test_loading_does_not_change_the_random_state(model_path):
    random_state = torch.get_rng_state()
    flowop.load(model_path)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_metrics_may_hold_numpy_numbers_and_infinity(model_path):
    model = flowop.load(model_path)
    model.metrics["test"] = {"samples": np.int64(3), "relative_l2": np.float64("inf"), "by_time": np.ones(2)}
    model.save(model_path, overwrite=True)
    assert flowop.load(model_path).metrics["test"] == {"samples": 3, "relative_l2": np.inf, "by_time": [1.0, 1.0]}


def get_field_values(instance, excluded_names=()):
    return {field.name: getattr(instance, field.name) for field in fields(instance) if field.name not in excluded_names}


def test_a_round_trip_keeps_every_field_of_the_schema():
    grid = Grid.regular([4, 5])
    variable = Variable(
        "stress",
        "output",
        Layout("scxy", 4, "complex64"),
        units="Pa",
        components=("xx", "xy", "yx", "yy"),
        component_units=("Pa", "kPa", "kPa", "Pa"),
        component_shape=(2, 2),
        categories=("steel", "brass"),
        dimension_names=("case", "entry", "lat", "lon"),
        embedded_shape=(4, 1),
        association="cell",
        is_from_columns=True,
        has_missing=True,
    )
    transform = CoordinateTransform((1.0, 2.0), (1, -1), 3.0, ("m", "km"))
    geometry = Geometry(
        grid,
        transform,
        (4, 5),
        is_query_only=True,
        assumed_nodes=True,
        truncating_stride=(2, 3),
        point_count=7,
    )
    source = SourceInfo(
        input_points=("x", "y"),
        output_points=("points",),
        cells="triangles",
        mask=("valid",),
        times=("t",),
        initial=("a",),
        group="batch",
        key="case",
        header="yes",
        seed=2**63 - 1,
        has_point_rows=True,
        has_prepended_initial=True,
        single_sample_arrays=("stress",),
        time_units="s",
    )
    schema = DataSchema((variable,), geometry, replace(geometry, shape=(20,)), source, True, True)

    header = json.loads(json.dumps(encode_record(encode_schema(schema))))
    loaded = decode_schema(decode_record(header, SchemaRecord), grid, grid)

    dataset_fields = ("meshes", "has_estimated_weights", "node_order", "lengths", "alternative_nodes")
    for original, copy, excluded_names in [
        (variable, loaded.variables[0], ("values", "mask", "source_name")),
        (geometry, loaded.input_geometry, dataset_fields),
        (schema.output_geometry, loaded.output_geometry, dataset_fields),
        (transform, loaded.input_geometry.transform, ()),
        (source, loaded.source, ()),
        (schema, loaded, ("variables", "input_geometry", "output_geometry")),
    ]:
        values = get_field_values(original, excluded_names)
        assert get_field_values(copy, excluded_names) == values
        # A field that this test leaves at its default is one that the serializer may have missed.
        defaults = {field.name: field.default for field in fields(original) if field.default is not MISSING}
        assert [name for name in values.keys() & defaults.keys() if values[name] == defaults[name]] == []


def test_the_serializers_know_every_field_of_a_model():
    assert tuple(states.CALIBRATION_ARRAYS) == Calibration._fields
    assert tuple(states.OOD_ARRAYS) == OutOfDistributionDetector._fields
    stored_fields = {
        Normalizer: f"variables space has_boundary_distance local_ranges {' '.join(states.NORMALIZER_ARRAYS)}",
        TimeStepping: "stepper step history times growth_rates growth_decays",
        Stepper: "increment_scales has_missing advection_scale nyquist_axes",
        Architecture: "name source target in_channels out_channels config scalar_channels amplitude_channels "
        "coordinate_channel_count",
        ModelState: "module architecture schema normalizers time_stepping masks_outputs calibration "
        "ood_detector metrics",
    }
    for stored_type, names in stored_fields.items():
        assert {field.name for field in fields(stored_type)} == set(names.split())


def test_weights_are_stored_under_the_keys_of_every_earlier_file():
    for path in sorted(FIXTURES.glob("*/*.safetensors")):
        stored_keys = {key.removeprefix("model.") for key in load_file(path) if key.startswith("model.")}
        module = load_model(path).module
        assert set(export_weights(module)) == stored_keys, path
        for submodule in module.modules():
            if submodule.state_dict() and type(submodule).__module__.startswith("flowop"):
                assert type(submodule) in STORED_NAMES


def test_renaming_an_attribute_does_not_change_the_stored_keys(monkeypatch):
    original, renamed = Chain(nn.Linear(2, 3)), Chain(nn.Linear(2, 3))
    weights = export_weights(original)
    assert get_stored_keys(original) == {"layers.0.weight": "links.0.weight", "layers.0.bias": "links.0.bias"}

    renamed.stages = renamed.layers
    del renamed.layers
    with pytest.raises(KeyError, match="stages"):
        export_weights(renamed)
    monkeypatch.setitem(STORED_NAMES, Chain, {"stages": "links"})
    import_weights(renamed, weights)
    assert export_weights(renamed).keys() == weights.keys()
    assert torch.equal(renamed.stages[0].weight, original.layers[0].weight)


def set_future_format(path):
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {name: values.clone() for name, values in load_file(path).items()}
    save_file(tensors, path, metadata | {"flowop": json.dumps(json.loads(metadata["flowop"]) | {"format": 99})})


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4] + b"1234"), "altered"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b'"F32"', b'"I32"', 1)), "altered"),
        (lambda path: save_file({"w": torch.ones(1)}, path), "not a flowop model"),
        (set_future_format, "needs a newer flowop"),
        (Path.unlink, "no such model file"),
    ],
)
def test_a_corrupt_file_is_rejected_with_its_cause(model_path, corrupt, message):
    corrupt(model_path)
    with pytest.raises(ValueError, match=message):
        flowop.load(model_path)


def test_saving_does_not_overwrite_by_default(model_path):
    model = flowop.load(model_path)
    model_path.write_text("a user's file")
    with pytest.raises(ValueError, match="exists"):
        model.save(model_path)
    assert model_path.read_text() == "a user's file"
    model.save(model_path, overwrite=True)
    assert flowop.load(model_path).metrics == model.metrics


def test_a_model_with_nan_weights_is_not_saved(model_path):
    model, content = flowop.load(model_path), model_path.read_bytes()
    next(model.model.parameters()).data.fill_(torch.nan)
    with pytest.raises(ValueError, match="NaN"):
        model.save(model_path, overwrite=True)
    assert model_path.read_bytes() == content


def test_an_interrupted_write_leaves_only_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")

    def write_and_interrupt():
        with write_atomically(path, overwrite=True) as stream:
            stream.write(b"partial")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("file", "old")]


def write_edited_header(source, destination, key_path, value):
    """Copy a model file with one value of its header replaced, and with a valid digest."""
    header, tensors = decode_container(source, FORMAT)
    *parent_keys, last_key = (int(key) if key.isdigit() else key for key in key_path.split("."))
    reduce(getitem, parent_keys, header)[last_key] = value
    destination.write_bytes(encode_container(json.dumps(header), tensors))


@pytest.mark.parametrize(
    ("name", "key_path", "value", "message"),
    [
        ("flow", "architecture.name", "resnet", "name='resnet', expected one of flow, "),
        ("flow", "architecture.config.depth", 10**9, r"depth=1000000000, expected an integer in \[1, 128\]"),
        ("flow", "architecture.config.depth", 128, r"the weight flow.fields.\S+ is missing"),
        ("flow", "architecture.config.width", 1024, "needs more than the .* stored weights"),
        ("flow", "architecture.config.width", 5, r"the weight \S+ has shape"),
        ("flow", "architecture.config.depth", 1, r"the weight flow.fields.1.\S+ is not part of the architecture"),
        ("flow", "architecture.config.modes", [4096, 4096], "needs more than the .* stored weights"),
        ("flow", "architecture.config.modes", [4, 0], r"modes\[1\]=0, expected an integer in \[1, 4096\]"),
        ("flow", "architecture.config.modes", [2] * 50, r"modes=\(2, 2, .*…, expected 2 values or none"),
        ("flow", "architecture.config.dropout", 0.5, "unknown field `dropout`, which may need a newer flowop"),
        ("flow", "architecture.in_channels", 10**9, "in_channels=1000000000, expected an integer in"),
        ("flow", "architecture.scalar_channels", [1], r"scalar_channels=1, expected an integer in \[0, 0\]"),
        ("flow", "architecture.amplitude_channels", [-1], r"amplitude_channels\[0\]=-1"),
        ("flow", "architecture.source.axes.0.size", 10**10, r"size=\[10000000000, 9\], expected a grid of at most"),
        ("flow", "architecture.source.axes.0.size", 10, r"mean.shape=\(9, 9, 1\), expected \(10, 9, 1\)"),
        ("flow", "architecture.source.axes.0.extent", float("inf"), "extent=inf, expected a finite number"),
        ("flow", "schema.output_geometry.shape", [10**9], r"shape=\(1000000000,\), expected that of the grid"),
        ("flow", "schema.output_geometry.origin", [0.0], "origin=.*, expected 2 coordinates"),
        ("flow", "schema.output_geometry.directions", [1, 2], r"directions\[1\]=2, expected one of -1, 1"),
        ("flow", "schema.output_geometry.scale", 0, "scale=0, expected float > 0"),
        ("flow", "schema.variables.1.dtype", "(1000000,1000)f8", "dtype=.*, expected one of"),
        ("flow", "schema.variables.1.dtype", "object", "dtype='object', expected one of"),
        ("flow", "schema.variables.1.channels", 10**9, "channels=1000000000, expected the shape of"),
        ("flow", "schema.variables.1.axes", "xxy", "axes='xxy', expected distinct letters"),
        ("flow", "schema.variables.1.role", "forcing", "role='forcing', expected one of input, output"),
        ("flow", "schema.variables.1.component_shape", [9, 9], r"component_shape=\(9, 9\)"),
        ("flow", "schema", [], r"schema=\[\], expected object"),
        ("flow", "normalizers", [], "normalizers=.*, expected the roles"),
        ("flow", "metrics", 3, "metrics=3, expected object"),
        ("kernel-ridge", "architecture.config.center_count", 10**9, "center_count=1000000000, expected an integer"),
        ("kernel-ridge", "architecture.config.input_rank", 10**9, "input_rank=1000000000, expected an integer"),
        ("kernel-ridge", "architecture.config.input_rank", "2", "input_rank='2', expected an integer"),
        ("forced", "time_stepping.step", 1e-300, "step=1e-300, expected at least"),
        ("forced", "time_stepping.times", [0, 2, 1], "times=.*, expected increasing values"),
        ("forced", "time_stepping.history", 900, r"history=900, expected an integer in \[1, 64\]$"),
        ("forced", "time_stepping.history", 60, r"history=60, expected an integer in \[1, \d\]"),
        ("forced", "time_stepping.has_missing", 10**9, "has_missing=1000000000, expected bool"),
        ("forced", "time_stepping.increment_scales", [1, 1], "increment_scales=.*, expected 1 values"),
        ("forced", "time_stepping.nyquist_axes", [1], "nyquist_axes=.*, expected distinct axes below 1"),
    ],
)
def test_an_invalid_header_is_rejected_before_allocation(tmp_path, name, key_path, value, message):
    write_edited_header(CURRENT_FIXTURES / f"{name}.safetensors", tmp_path / MODEL_FILE, key_path, value)
    with pytest.raises(ValueError, match=f"invalid model file: .*{message}"):
        flowop.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "key_path", "value", "message"),
    [
        ("flow", "architecture.name", "resnet", "name='resnet'"),
        ("flow", "architecture.width", 1024, "stored weights"),
        ("flow", "encodings.outputs.layouts.0.channels", 10**9, "channels=1000000000"),
        ("flow", "encodings", [], "damaged"),
        ("kernel-ridge", "architecture.ranks", [10**6, 10**6], "input_rank=1000000"),
        ("forced", "details.history", 10**9, "history=1000000000"),
    ],
)
def test_a_migrated_header_is_validated_too(tmp_path, name, key_path, value, message):
    write_edited_header(FIXTURES / f"format-2/{name}.safetensors", tmp_path / MODEL_FILE, key_path, value)
    with pytest.raises(ValueError, match=message):
        flowop.load(tmp_path)


@pytest.mark.parametrize(
    ("key", "values", "message"),
    [
        ("normalization.input.scale", None, "the tensor normalization.input.scale is missing"),
        ("ood.threshold", None, "the tensor ood.threshold is missing"),
        ("normalization.input.scale", torch.tensor([torch.nan]), "holds NaN or infinity"),
        ("normalization.input.has_missing", torch.ones(1), "dtype='float32', expected bool"),
    ],
)
def test_a_missing_or_invalid_tensor_is_named(model_path, key, values, message):
    header, tensors = decode_container(model_path, FORMAT)
    del tensors[key]
    if values is not None:
        tensors[key] = values
    model_path.write_bytes(encode_container(json.dumps(header), tensors))
    with pytest.raises(ValueError, match=f"invalid model file: .*{message}"):
        flowop.load(model_path)
