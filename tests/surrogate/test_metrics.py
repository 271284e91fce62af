import logging
import warnings

import numpy as np
import pytest
import torch

import flowop
from flowop.io.arguments import read_pairs
from flowop.surrogate.metrics import ErrorAccumulator, RolloutErrorAccumulator, format_error_lines
from tests.surrogate.helpers import TIMES, generate_forced_trajectories

pytestmark = pytest.mark.filterwarnings("ignore::flowop.OutOfDistributionWarning")
RIDGE = {"model": "ridge", "quiet": True}
NODES = np.linspace(0, 1, 16)
VARIABLES = read_pairs(np.ones((3, 2)), np.outer([1, 2, 3], NODES)).get_variables("output")


def generate_parameters(sample_count=24, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, (sample_count, 2))


def generate_fields(parameters, nodes=NODES):
    return np.sin(3 * parameters[:, :1] * nodes + parameters[:, 1:])


def compute_expected_errors(prediction, truth, weights=1.0):
    """Return the figures of one real or complex channel, ignoring NaN."""
    is_valid = ~np.isnan(truth)
    weights, error, truth = (
        np.broadcast_to(x, truth.shape)[is_valid] for x in (weights, abs(prediction - truth), truth)
    )
    mean_square = np.average(error**2, weights=weights)
    variance = np.average(abs(truth - np.average(truth, weights=weights)) ** 2, weights=weights)
    mean_error = np.average(error, weights=weights)
    return {"rmse": mean_square**0.5, "mae": mean_error, "max_error": error.max(), "r2": 1 - mean_square / variance}


def assert_errors(errors, prediction, truth, weights=1.0):
    expected = compute_expected_errors(prediction, truth, weights)
    assert {key: errors[key] for key in expected} == pytest.approx(expected, rel=1e-4)


def score_fields(prediction, truth, mean=0.0, magnitude=1.0, chunk_count=1):
    accumulator = ErrorAccumulator(VARIABLES, magnitudes=np.array([magnitude]))
    for chunks in zip(*(torch.from_numpy(x)[..., None].chunk(chunk_count) for x in (prediction, truth)), strict=True):
        accumulator.update(*chunks, np.array(mean)[..., None])
    return accumulator.compute()


def test_each_output_is_scored_in_its_units_with_the_weights_of_an_uneven_grid():
    x, nodes = generate_parameters(), NODES**2
    field = generate_fields(x, nodes)
    y = {"pressure": 1e5 + field, "wave": np.exp(1j * field), "peak": field[:, -1]}
    y["pressure"][:, 3] = np.nan
    model = flowop.fit(x, y, output_points=(nodes,), mask="nan", **RIDGE)
    errors, prediction = model.evaluate(x, y)["by_output"], model.predict(x)
    weights = np.trapezoid(np.eye(16), nodes)
    for name in y:
        assert_errors(errors[name], prediction[name], y[name], 1.0 if name == "peak" else weights)


def test_latitude_grid_is_weighted_by_the_cosine_in_the_new_figures_only():
    xarray = pytest.importorskip("xarray")
    x, latitudes = generate_parameters(), np.linspace(80, -80, 16)
    y = generate_fields(x)[..., None] * np.linspace(1, 2, 5)
    coordinates = {"lat": ("lat", latitudes, {"units": "degrees_north"}), "lon": np.arange(5.0) * 10}
    labelled = xarray.DataArray(y, coordinates, ("sample", "lat", "lon"), attrs={"units": "K"})
    model = flowop.fit(x, labelled, **RIDGE)
    errors, prediction = model.evaluate(x, labelled), np.asarray(model.predict(x))
    assert_errors(errors, prediction, y, np.cos(np.radians(latitudes))[:, None])
    relative_errors = np.linalg.norm(prediction - y, axis=(1, 2)) / np.linalg.norm(y, axis=(1, 2))
    assert errors["relative_l2"] == pytest.approx(relative_errors.mean())
    assert f"RMSE {errors['rmse']:.3g} K, MAE" in format_error_lines("Error", errors)[1]


def test_mesh_is_weighted_by_cell_size_and_named_components_are_scored_separately(tmp_path):
    pyvista = pytest.importorskip("pyvista")
    x, truths = generate_parameters(12), []
    mesh = pyvista.RectilinearGrid(NODES**2, NODES[::5] ** 3).cast_to_unstructured_grid()
    for index, field in enumerate(generate_fields(x, mesh.cell_centers().points[:, 0])):
        truths.append(np.stack([field, 10 * field**2], -1))
        mesh.cell_data["stress"], mesh.field_data["load"] = truths[-1], x[index]
        for component, name in enumerate(["hoop", "axial"]):
            mesh.GetCellData().GetArray("stress").SetComponentName(component, name)
        mesh.save(tmp_path / f"case_{index}.vtu")
    dataset = flowop.load_dataset(tmp_path, input="load", output="cell/stress")
    model = flowop.fit(dataset, **RIDGE)
    errors, (prediction,) = model.evaluate(dataset), model.predict_dataset(dataset).to_arrays("output").values()
    areas = np.outer(np.diff(NODES[::5] ** 3), np.diff(NODES**2)).ravel()
    for index, name in enumerate(["hoop", "axial"]):
        assert_errors(errors["by_component"][name], prediction[..., index], np.array(truths)[..., index], areas)


def test_columns_with_different_units_are_not_pooled():
    pandas = pytest.importorskip("pandas")
    x = generate_parameters(40)
    noise = np.random.default_rng(1).normal(size=40)
    y = pandas.DataFrame({"drag (N)": 1e3 * x.prod(1), "shift (m)": 1e-3 * noise})
    with pytest.warns(flowop.FlowopWarning, match=r"no better than the training mean.*shift") as records:
        errors = flowop.fit(x, y, **RIDGE).metrics["held_out"]
    assert "drag" not in str(records[0].message)
    assert errors.get("rmse") is None
    assert [entry["units"] for entry in (errors.get("by_output") or errors["by_component"]).values()] == ["N", "m"]


@pytest.mark.filterwarnings("ignore:.*no better than")
def test_rollouts_are_scored_over_all_predicted_frames(forced_dynamics):
    u, forcing, rate = generate_forced_trajectories()
    inputs = {"forcing": {"f": forcing}, "parameters": {"rate": rate}}
    prediction = forced_dynamics.rollout(u[:, 0], TIMES, **inputs)
    assert_errors(forced_dynamics.evaluate(u, times=TIMES, **inputs), prediction[:, 1:], u[:, 1:])


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_errors_are_independent_of_chunks_and_scale(scale):
    truth = 1e6 + generate_fields(generate_parameters(70))
    prediction = truth + 0.1 * np.cos(50 * truth)
    expected = compute_expected_errors(prediction, truth)
    for chunk_count in (1, 7, 70):
        errors = score_fields(scale * prediction, scale * truth, 1e6 * scale, 1e6 * scale, chunk_count)
        assert {key: errors[key] / (1 if key == "r2" else scale) for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("roundoff", [0, 1e-18, 3e-8])
@pytest.mark.parametrize("zero_count", [1, 20])
def test_samples_that_are_zero_up_to_roundoff_are_left_out(roundoff, zero_count):
    truth = generate_fields(generate_parameters())
    truth[:zero_count] *= roundoff
    errors = score_fields(truth + 1e-3, truth)
    assert errors["relative_l2"] == pytest.approx(np.mean(4e-3 / np.linalg.norm(truth[zero_count:], axis=1)))
    assert "no_better_than" not in errors
    errors = score_fields(truth[:zero_count] + 1e-3, truth[:zero_count])
    assert [errors[key] for key in ("relative_l2", "relative_to_variation", "r2")] == [None] * 3
    assert errors["rmse"] == pytest.approx(1e-3, rel=1e-3)


def test_infinite_predictions_give_finite_errors():
    truth = generate_fields(generate_parameters())
    errors = score_fields(np.where(NODES < 0.5, truth, np.inf), truth)
    assert errors.pop("no_better_than")
    assert all(1e30 < abs(error) < np.inf for error in errors.values())


def test_small_samples_of_an_output_that_spans_decades_count():
    truth = np.logspace(-12, 0, 25)[:, None] * np.ones(16)
    assert score_fields(truth + 1e-3, truth)["relative_l2"] == pytest.approx(np.mean(1e-3 / truth))
    assert score_fields(1.01 * truth[:1], truth[:1])["relative_l2"] == pytest.approx(0.01)


def test_output_that_is_roundoff_in_every_sample_has_no_relative_error():
    x = generate_parameters()
    y = {"lift": x.sum(1), "side_force": 1e-17 * np.random.default_rng(1).normal(size=24)}
    errors = flowop.fit(x, y, **RIDGE).metrics["held_out"]
    assert errors["by_output"]["side_force"]["relative_l2"] is None
    assert errors["relative_l2"] == errors["by_output"]["lift"]["relative_l2"]
    assert "side_force" not in errors.get("no_better_than", {})


def score_rollouts(amplitudes, error):
    """Score rollouts of a field with these amplitudes at the start and in each frame."""
    frames = torch.from_numpy(np.multiply.outer(amplitudes, generate_fields(generate_parameters())))[..., None]
    accumulator = RolloutErrorAccumulator(VARIABLES, np.arange(1, len(frames)), magnitudes=np.ones(1))
    return accumulator.update(frames[1:] + error, frames[1:], np.zeros(1), None, frames[0]).compute()


def test_frames_that_are_zero_up_to_roundoff_are_left_out():
    by_time = score_rollouts(np.cos(np.arange(5) * np.pi / 2), 1e-3)["by_time"]
    assert [error is None for error in by_time] == [True, False, True, False]
    by_time = score_rollouts(10.0 ** -np.arange(20), 1e-9)["by_time"]
    assert None not in by_time[:8]
    assert by_time[9:] == [None] * 10


def test_rollouts_are_compared_with_persistence():
    assert score_rollouts([1, 0.99, 0.98], 0.05)["no_better_than"] == {"y": "persistence"}
    assert "no_better_than" not in score_rollouts([1, 0.99, 0.98], 0.001)


@pytest.mark.parametrize("outlier", [-9999, 1e20])
@pytest.mark.parametrize("chunk_count", [1, 9])
def test_outliers_do_not_decide_the_comparison_with_baselines(outlier, chunk_count):
    truth = generate_fields(generate_parameters(50))
    mean, corrupted = truth.mean(0), truth.copy()
    corrupted[7, 3] = outlier
    assert "no_better_than" not in score_fields(truth + 0.01, corrupted, mean, chunk_count=chunk_count)
    assert "no_better_than" not in score_fields(corrupted, truth, mean, chunk_count=chunk_count)
    errors = score_fields(0.99 * mean + 0.01 * truth, corrupted, mean, chunk_count=chunk_count)
    assert errors["no_better_than"] == {"y": "the training mean"}

    # The outlier was in training, and moved the model less than the mean.
    mean = corrupted.mean(0)
    errors = score_fields(0.1 * mean + 0.9 * truth, truth, mean, corrupted.std(), chunk_count)
    assert errors["relative_to_variation"] < 0.2
    assert errors["no_better_than"] == {"y": "the median of the samples"}


def test_baseline_warning_precedes_every_error_figure(caplog, run_command):
    x, noise = generate_parameters(60), np.random.default_rng(1).normal(size=(60, 16))
    with caplog.at_level(logging.INFO, "flowop"), warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda message, *_: logging.getLogger("flowop").warning(message)
        model = flowop.fit(x, noise, model="ridge")
    assert caplog.text.index("no better than the training mean") < caplog.text.index("relative L2")
    with pytest.warns(flowop.FlowopWarning, match="no better than the training mean"):
        model.evaluate(x, noise)
    model.save("model.safetensors")
    np.savez("data.npz", x=x, y=noise)
    lines = run_command("evaluate model.safetensors data.npz").stdout.splitlines()
    assert "no better than the training mean" in lines[0]
    assert lines[2].startswith("  RMSE ")
