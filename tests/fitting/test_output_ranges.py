"""The logarithm of an output, the clamp at zero, and the limits beyond which a prediction has diverged."""

import numpy as np
import pytest
import torch

import flowop

pytestmark = pytest.mark.filterwarnings("ignore::flowop.FlowopWarning")
POSITIONS = np.linspace(0, 1, 16)
RIDGE = {"model": "ridge", "quiet": True}


def generate_decades(sample_count, seed=0):
    """Return parameters, and outputs of which only `rate` is an exponential of them."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(sample_count, 2))
    rate = 10 ** (8 * x[:, :1] - 6 + x[:, 1:] * POSITIONS + rng.normal(0, 0.003, (sample_count, 16)))
    return x, {"rate": rate, "level": x[:, :1] - x[:, 1:] * POSITIONS}


@pytest.fixture(scope="module")
def logarithmic_model():
    return flowop.fit(*generate_decades(100), axes=["x=sc"], **RIDGE)


def test_an_output_that_spans_decades_is_fitted_by_its_logarithm(logarithmic_model, tmp_path):
    x, y = generate_decades(50, seed=1)
    logarithmic_model.save(tmp_path / "model.safetensors")
    model = flowop.load(tmp_path / "model.safetensors")
    prediction, (lower, upper) = model.predict(x), model.interval(x)
    np.testing.assert_allclose(prediction["rate"], y["rate"], rtol=0.04)
    np.testing.assert_allclose(prediction["level"], y["level"], atol=0.01)
    assert 0.85 < ((lower["rate"] <= y["rate"]) & (y["rate"] <= upper["rate"])).mean() < 0.95
    assert (upper["rate"] / lower["rate"]).max() < 1.1
    assert model.metrics["held_out"]["by_output"]["rate"]["relative_to_variation"] < 0.02
    np.testing.assert_allclose(model.module()(torch.tensor(x))["rate"].detach(), prediction["rate"], rtol=1e-4)


def test_a_diverged_prediction_names_its_sample(logarithmic_model):
    with pytest.raises(ValueError, match="rate: the prediction for sample 1 has diverged"):
        logarithmic_model.predict(np.array([[0.5, 0.5], [5, 0.5]]))


def test_an_affine_map_stays_exact_over_decades():
    rng = np.random.default_rng(0)
    x = 10 ** rng.uniform(-4, 0, (80, 1)) * rng.uniform(0.5, 1, (80, 16))
    model = flowop.fit(x, x.cumsum(1), axes=["x=sx", "y=sx"], **RIDGE)
    np.testing.assert_allclose(model.predict(1000 * x[1:]), 1000 * x[1:].cumsum(1), rtol=1e-3, atol=1e-3)


def test_a_network_does_not_fit_the_logarithm_of_negligible_tails():
    x = np.random.default_rng(0).uniform(size=(60, 1))
    y = np.exp(-((POSITIONS - x) ** 2) / 0.005)
    normalizer = flowop.fit(x, y, model="deeponet", epochs=1, folds=1, quiet=True).state.normalizers["output"]
    assert normalizer.scale < 3


def test_fine_tuning_a_logarithm_needs_positive_outputs():
    x, y = generate_decades(60)
    options = {"epochs": 1, "folds": 1, "quiet": True}
    start = flowop.fit(x, y["rate"], axes=["x=sc"], model="deeponet", **options)
    assert (flowop.fit(x, y["rate"], start_from=start, **options).predict(x) > 0).all()
    with pytest.raises(ValueError, match="start_from: the model fits the logarithm"):
        flowop.fit(x, y["rate"] - 1e-3, start_from=start, **options)


def test_only_outputs_near_zero_or_declared_are_clamped():
    x = np.random.default_rng(0).normal(size=(60, 1))
    y, far = {"contact": x.clip(0), "temperature": 300 + x}, np.array([[-1000.0], [2.0]])
    model = flowop.fit(x, y, **RIDGE)
    assert model.predict(far)["contact"][0] == 0
    assert model.interval(x)[0]["contact"].min() == 0
    assert model.predict(far)["temperature"][0] == pytest.approx(-700, rel=0.05)
    arguments = torch.tensor(far, requires_grad=True)
    model.module()(arguments)["contact"].sum().backward()
    assert arguments.grad[0] == 0 < arguments.grad[1]
    assert flowop.fit(x, y, positive="temperature", **RIDGE).predict(far)["temperature"][0] == 0
    with pytest.raises(ValueError, match=r"positive='temprature'.*did you mean 'temperature'"):
        flowop.fit(x, y, positive=["temprature"], **RIDGE)
    with pytest.raises(ValueError, match=f"positive='y': sample {(x < 0).argmax()} has the negative value"):
        flowop.fit(x, x, positive=["y"], **RIDGE)


def fit_with_velocity(states, velocity):
    """Return a model of `states` whose step adds `velocity(normalized state)` typical increments."""
    times = np.linspace(10, 12, states.shape[1])
    state = flowop.fit_trajectories(states, times=times, epochs=1, folds=1, quiet=True).state
    state.module.forward = lambda features, *_: velocity(features[..., :1])
    return flowop.Dynamics(state)


def test_a_rollout_is_clamped_like_its_steps():
    states = np.random.default_rng(0).uniform(1, 2, (20, 1, 1)) * np.exp(-np.arange(5.0))[:, None]
    model = fit_with_velocity(states, lambda state: torch.where(state > -0.5, -20.0, 1.0))
    rollout, module = model.rollout(states[:1, 0]), model.module()
    assert 0 <= rollout.min() < 1e-6 < rollout[0, 2]
    np.testing.assert_allclose(module(torch.tensor(rollout[:, 1]), model.step).detach(), rollout[:, 2], rtol=1e-5)


def test_a_rollout_may_only_continue_the_growth_of_training():
    offsets = np.random.default_rng(0).uniform(-1, 1, (20, 1, 1))
    times = 10 + 0.25 * np.arange(400)
    growing = fit_with_velocity(offsets + np.arange(9.0)[:, None], torch.ones_like)
    assert growing.rollout(np.zeros((1, 1)), times)[0, -1] == pytest.approx(399, rel=1e-3)
    bounded = fit_with_velocity(np.sin(3 * offsets + np.arange(9.0)[:, None]), lambda state: 1.0 * (state > 0))
    with pytest.raises(ValueError, match=r"u: the prediction for sample 1 has diverged at time 13\.\d+"):
        bounded.rollout(np.array([[-0.5], [0.5]]), times)


@pytest.mark.parametrize("is_uniform", [True, False])
def test_a_local_change_of_a_constant_field_is_rejected(is_uniform):
    def generate_inputs(point_count):
        positions = np.linspace(0, 1, point_count)
        f = np.random.default_rng(0).normal(size=(30, 3)) @ np.cos(np.arange(3)[:, None] * positions)
        return {"f": f, "k": np.tile(np.where(is_uniform | (positions < 0.3), 1.1, 3.3), (30, 1))}

    model = flowop.fit(inputs := generate_inputs(400), 2 * inputs["f"], axes=["f=sx", "k=sx", "y=sx"], **RIDGE)
    for point_count in (400, 1000, 150):
        inputs = {name: values.astype(np.float32) for name, values in generate_inputs(point_count).items()}
        model.predict(inputs)
        inputs["k"][4, -20] *= 0.8
        with pytest.raises(ValueError, match="k: sample 4 changes channel 0"):
            model.predict(inputs)
