"""The closed forms, and the choice between models."""

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

import flowop
from flowop.fitting.closed_forms import costs
from flowop.fitting.closed_forms.leave_out import RegressionProblem
from flowop.fitting.closed_forms.regressions import fit_kernel_ridge, fit_ridge, tune_kernel
from flowop.fitting.selection import automatic
from flowop.problems import antiderivative, generate
from flowop.training import Trainer

TINY = {"width": 8, "depth": 1, "quiet": True}


def generate_quadratic_pairs(sample_count, seed):
    v, _ = generate("antiderivative", sample_count, resolution=24, seed=seed)
    return v, antiderivative.solve(v**2)


def test_an_affine_map_is_found_to_rounding_from_every_sample_without_a_network(antiderivative_pairs, caplog):
    x, matrix = antiderivative_pairs[0].astype(float), np.random.default_rng(0).normal(size=(33, 17)).cumsum(1)
    model = flowop.fit(x[:100], x[:100] @ matrix + 5, epochs=100)
    assert model.evaluate(x[100:], x[100:] @ matrix + 5)["relative_to_variation"] < 1e-5
    assert set(model.metrics["tried"]) == {"ridge", "kernel-ridge"}
    assert model.metrics["samples"]["training"] == 100
    assert f"Chose {model.architecture.name}. Also tried" in caplog.text


def test_a_closed_form_predicts_at_other_resolutions_and_points(antiderivative_pairs):
    model = flowop.fit(*antiderivative_pairs, model="ridge", quiet=True)
    x, y = generate("antiderivative", 10, resolution=100, seed=9)
    assert model.evaluate(x, y)["relative_l2"] < 1e-3
    indices = np.random.default_rng(0).permutation(100)[:7]
    prediction = model.predict(x, output_points=np.linspace(0, 1, 100)[indices])
    np.testing.assert_allclose(prediction, y[:, indices], atol=1e-3)


def test_the_validation_predictions_of_a_closed_form_give_its_reported_error():
    x, y = generate_quadratic_pairs(40, 0)
    model = flowop.fit(x, y, model="ridge", quiet=True)
    predictions, truth = model.validation_predictions.to_arrays("output")["y"], y[model.metrics["held_out_rows"]]
    errors = np.linalg.norm(predictions - truth, axis=1) / np.linalg.norm(truth, axis=1)
    assert errors.mean() == pytest.approx(model.metrics["held_out"]["relative_l2"], rel=1e-4)
    assert errors.mean() > 1.01 * model.evaluate(x, y)["relative_l2"]


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("sample_count", [8, 40])
def test_leave_one_out_residuals_are_those_of_refitting_without_the_samples(sample_count, is_grouped):
    torch.manual_seed(0)
    features = torch.randn(sample_count, 12, 1, dtype=torch.float64)
    targets = features[:, :2, 0] + 0.3 * features[:, 2:4, 0].sin() + 0.1 * torch.randn(sample_count, 2) + 3
    groups = torch.arange(sample_count) // 2 if is_grouped else None
    problem, x = RegressionProblem(features, targets, torch.ones(sample_count), groups), features[..., 0]
    omitted = slice(2 if is_grouped else 1)
    rest = slice(omitted.stop, None)

    layer, residuals = fit_ridge(problem)
    # At the optimum, Xᵀ(y − prediction) = penalty · weights.
    penalty = ((x - x.mean(0)).T @ (targets - layer(x)) / layer.weight.T).median()
    centered, mean = x[rest] - x[rest].mean(0), targets[rest].mean(0)
    matrix = torch.linalg.solve(centered.T @ centered + penalty * torch.eye(12), centered.T @ (targets[rest] - mean))
    expected = targets[omitted] - mean - (x[omitted] - x[rest].mean(0)) @ matrix
    torch.testing.assert_close(residuals[omitted], expected, atol=3e-3, rtol=0)

    fit = fit_kernel_ridge(problem, tune_kernel(problem))
    regression, residuals = fit.create_module(), fit.residuals
    weights, regression.weights = regression.weights, torch.eye(sample_count, dtype=torch.float64)
    targets, regression.mean = targets - regression.mean, torch.zeros(sample_count)
    gram = regression(x)
    noise = ((targets - gram @ weights) / weights).median()
    refitted = torch.linalg.solve(gram[rest, rest] + noise * torch.eye(sample_count - omitted.stop), targets[rest])
    torch.testing.assert_close(residuals[omitted], targets[omitted] - gram[omitted, rest] @ refitted, atol=1e-4, rtol=0)


def test_auto_is_no_worse_than_the_closed_forms_on_small_data():
    training, test = generate_quadratic_pairs(60, 0), generate_quadratic_pairs(100, 1)
    errors = {
        name: flowop.fit(*training, model=name, epochs=3, quiet=True).evaluate(*test)["relative_l2"]
        for name in ("auto", "ridge", "kernel-ridge")
    }
    assert errors["auto"] <= errors["kernel-ridge"] < errors["ridge"] / 4


def test_auto_chooses_a_network_where_that_is_better():
    x = lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=(150, 40)))
    model = flowop.fit(x, np.abs(x), axes="sx", epochs=13, **TINY)
    errors = {name: scores["relative_l2"] for name, scores in model.metrics["tried"].items()}
    assert set(errors) == {"ridge", "kernel-ridge", "flow", "driven"}
    assert errors[model.architecture.name] == min(errors.values()) < errors["kernel-ridge"] / 2


def test_auto_with_no_time_for_a_network_gives_a_closed_form(simulated_clock):
    simulated_clock(0.01)
    model = flowop.fit(*generate_quadratic_pairs(60, 0), seconds=0.45, quiet=True)
    assert set(model.metrics["tried"]) == {"ridge", "kernel-ridge"}
    assert model.evaluate(*generate_quadratic_pairs(100, 1))["relative_to_variation"] < 0.5


def test_groups_are_left_out_together():
    rng = np.random.default_rng(0)
    x, y = (np.repeat(rng.normal(size=(30, 3)), 3, 0) for _ in range(2))
    groups = np.repeat([f"run {index}" for index in range(30)], 3)
    grouped = flowop.fit(x, y, model="kernel-ridge", groups=groups, quiet=True)
    assert grouped.metrics["held_out"]["relative_to_variation"] > 0.8
    indices = flowop.fit(x, y, model="flow", groups=groups, epochs=1, **TINY).metrics["held_out_rows"]
    assert set(np.unique(groups[indices], return_counts=True)[1]) == {3}


def test_a_model_that_is_no_better_than_the_mean_warns():
    x, y = np.random.default_rng(0).normal(size=(2, 30, 3))
    with pytest.warns(flowop.FlowopWarning, match="no better than the training mean"):
        flowop.fit(x, y, model="ridge", quiet=True)


def test_a_few_smooth_curves_on_very_many_points_have_a_basis():
    a, nodes = np.random.default_rng(0).uniform(0.5, 2, (12, 4)), np.linspace(0, 1, 100_000)
    lines = a[:, :1] * nodes + a[:, -1:]
    np.testing.assert_allclose(flowop.fit(a, lines, model="ridge", quiet=True).predict(a), lines, atol=1e-4)

    # The singular values of these curves decay gradually to rounding error. They are affine in their own samples.
    curves = np.sin(3 * a[:, :1] * nodes) + a[:, -1:]
    model = flowop.fit(curves[:, ::5000], curves, axes="sx", model="ridge", quiet=True)
    assert 4 < model.architecture.config.output_rank <= 12
    np.testing.assert_allclose(model.predict(curves[:, ::5000]), curves, atol=1e-3)


def test_auto_finishes_an_affine_fit_that_its_pilot_has_too_few_samples_for(monkeypatch):
    monkeypatch.setattr(costs, "PILOT_SAMPLES", 28)
    monkeypatch.setattr(automatic, "DEFAULT_SECONDS", 1)
    x = np.random.default_rng(0).normal(size=(150, 32))
    model = flowop.fit(x[:100], 2 * x[:100], axes="sx", epochs=10, **TINY)
    assert "flow" in model.metrics["tried"]
    np.testing.assert_allclose(model.predict(x[100:]), 2 * x[100:], atol=1e-3)


def test_a_network_that_beats_the_extrapolated_pilot_rules_out_the_full_closed_forms(monkeypatch):
    monkeypatch.setattr(costs, "PILOT_SAMPLES", 28)
    monkeypatch.setattr(automatic, "DEFAULT_SECONDS", 1)
    x = np.random.default_rng(0).normal(size=(100, 32))
    metrics = flowop.fit(x, np.abs(x), axes="sx", epochs=10, **TINY).metrics
    assert (metrics["model"], metrics["tried"]["kernel-ridge"]["samples"]) == ("flow", 28)


def test_closed_forms_on_a_slow_machine_leave_the_network_its_time(monkeypatch):
    seconds = {"closed forms": 0.0, "network": 0.0}
    fit_closed_forms, take_step = automatic.fit_closed_forms, Trainer.step

    def fit_slowly(task, specs, sample_count):
        seconds["closed forms"] += sample_count / 8
        return fit_closed_forms(task, specs, sample_count)

    def step_slowly(trainer):
        seconds["network"] += 0.5
        take_step(trainer)

    monkeypatch.setattr("time.perf_counter", lambda: sum(seconds.values()))
    monkeypatch.setattr(automatic, "fit_closed_forms", fit_slowly)
    monkeypatch.setattr(Trainer, "step", step_slowly)
    monkeypatch.setattr(costs, "PILOT_SAMPLES", 80)
    for module in (automatic, costs):
        monkeypatch.setattr(module, "estimate_seconds", lambda task, sample_count: sample_count / 40)
    x, noise = np.random.default_rng(0).normal(size=(2, 400, 4, 6))
    model = flowop.fit(x, x[:, ::-1] + 0.01 * noise, axes="sxy", seconds=60, width=4, depth=1, quiet=True)
    assert model.metrics["seconds"] <= 60
    assert seconds["network"] > 28
    assert seconds["closed forms"] > 15
