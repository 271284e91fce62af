"""Every file in tests/fixtures opens and gives the results that were stored with it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import flowop
from flowop.models.registry import MODEL_SPECS
from flowop.surrogate.serialization import FORMAT, MODEL_FILE, load_model
from flowop.surrogate.serialization.container import decode_container
from tests.fixtures.write_fixtures import CHECKPOINT_OPTIONS, INTERRUPTED_STEP, compute_results

FIXTURES = Path(__file__).parents[1] / "fixtures"
CURRENT_FIXTURES = FIXTURES / f"format-{FORMAT}"


def parametrize_paths(pattern):
    paths = sorted(FIXTURES.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=[str(path.relative_to(FIXTURES)) for path in paths])


def save_again(path, new_path):
    """Load a model file, and return the model after a round trip through the current format."""
    flowop.load(path).save(new_path)
    assert decode_container(new_path, FORMAT)[0]["format"] == FORMAT
    return flowop.load(new_path)


def assert_results_close(results, expected):
    assert set(results) >= set(expected)
    for name, values in expected.items():
        assert (results[name].shape, results[name].dtype) == (values.shape, values.dtype), name
        np.testing.assert_allclose(results[name], values, atol=1e-4 * np.nanmax(np.abs(values)), err_msg=name)


@parametrize_paths("format-1/*.safetensors")
def test_a_format_1_model_gives_its_stored_prediction(path, tmp_path):
    with np.load(path.parent / "expected.npz") as expected:
        for model in (flowop.load(path), save_again(path, tmp_path / MODEL_FILE)):
            np.testing.assert_allclose(model.predict(expected["x"]), expected[path.stem], rtol=1e-4, atol=1e-4)


@parametrize_paths("format-[!1]/*.safetensors")
def test_a_model_gives_its_stored_prediction_interval_and_flags(path, tmp_path):
    suffixes = (".given.npz", ".answers.npz") if path.parent.name == "format-2" else (".arguments.npz", ".expected.npz")
    with np.load(path.with_suffix(suffixes[0])) as arguments, np.load(path.with_suffix(suffixes[1])) as expected:
        for model in (flowop.load(path), save_again(path, tmp_path / MODEL_FILE)):
            assert_results_close(compute_results(model, arguments), expected)


@parametrize_paths("*/commands/*")
def test_a_command_line_model_gives_its_stored_prediction_from_files(path, run_command, working_directory):
    shutil.copytree(path, working_directory, dirs_exist_ok=True)
    result = run_command("predict " + json.loads((path / "case.json").read_text())["predict"])
    assert result.exit_code == 0, result.stderr
    with np.load("prediction.npz") as prediction, np.load("expected.npz") as expected:
        assert set(prediction) == set(expected)
        assert_results_close(prediction, expected)


@parametrize_paths("*/unfinished.checkpoint")
def test_a_stored_checkpoint_resumes_at_its_step(path, tmp_path):
    shutil.copy(path, tmp_path / "checkpoint.safetensors")
    records = []
    with np.load(path.with_suffix(".npz")) as data:
        options = CHECKPOINT_OPTIONS | {"checkpoint": tmp_path, "resume": True, "callback": records.append}
        prediction = flowop.fit(data["x"], data["y"], **options).predict(data["x"])
        np.testing.assert_allclose(prediction, data["prediction"], atol=0.01)
    assert records[0]["step"] == INTERRUPTED_STEP + 1


def test_every_model_and_format_has_a_fixture():
    assert {path.name for path in FIXTURES.glob("format-*")} == {f"format-{n}" for n in range(1, FORMAT + 1)}
    assert (CURRENT_FIXTURES / "unfinished.checkpoint").is_file()
    assert any(CURRENT_FIXTURES.glob("commands/*/case.json"))
    assert {path.stem for path in FIXTURES.glob("*/*.safetensors")} >= set(MODEL_SPECS)


def test_saving_a_fixture_of_the_current_format_writes_the_same_keys_and_values(tmp_path):
    for path in sorted(CURRENT_FIXTURES.rglob("*.safetensors")):
        flowop.load(path).save(tmp_path / MODEL_FILE, overwrite=True)
        stored_header, stored_tensors = decode_container(path, FORMAT)
        header, tensors = decode_container(tmp_path / MODEL_FILE, FORMAT)
        assert header == stored_header, path
        assert tensors.keys() == stored_tensors.keys(), path
        for key, values in tensors.items():
            np.testing.assert_array_equal(values, stored_tensors[key], err_msg=f"{path}: {key}", strict=True)


def load_format_2_schema(name):
    return load_model(FIXTURES / "format-2/commands" / name).schema


def test_migration_keeps_dimension_names_and_units():
    schema = load_format_2_schema("netcdf-transposed")
    assert [(variable.units, variable.dimension_names) for variable in schema.variables] == [
        ("W m-2", ("sample", "x", "y")),
        ("K", ("sample", "x", "y")),
    ]
    assert schema.input_geometry.transform.units == schema.output_geometry.transform.units == ("m", "m")
    assert schema.source.input_points == schema.source.output_points == ("x", "y")


def test_migration_keeps_how_the_files_were_read():
    assert load_format_2_schema("csv-columns").variables[1].components == ("load", "height", "width")
    assert load_format_2_schema("well-tensor-field").variables[2].component_shape == (2, 2)
    assert load_format_2_schema("deepxde-rows").source.has_point_rows
    assert load_format_2_schema("moving-mesh").source.cells == "triangles"
    source = load_format_2_schema("fno-trajectory").source
    assert (source.has_prepended_initial, source.initial, source.times) == (True, ("a",), ("t",))
    schema = load_format_2_schema("npz-per-sample-mask")
    assert (schema.requires_mask, schema.source.mask) == (True, ("valid",))
    assert schema.source.single_sample_arrays == ("source", "pressure")
    assert [variable.has_missing for variable in schema.variables] == [True, True]


def test_migration_distinguishes_query_points_from_an_input_geometry():
    assert load_format_2_schema("vtu-point-output").input_geometry.is_query_only
    assert not load_format_2_schema("vtu-cell-output").input_geometry.is_query_only
