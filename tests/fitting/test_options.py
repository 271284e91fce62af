import inspect
import itertools

import numpy as np
import pytest
import torch

import flowop
from flowop.data.options import GRID_KEYWORDS
from flowop.fitting.selection import network
from flowop.options import FIT_KEYWORDS

TINY = {"model": "flow", "width": 4, "depth": 1, "quiet": True}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 1, "epochs": 1}, "not both"),
        ({"seconds": float("nan")}, "seconds=nan: expected a positive and finite"),
        ({"seconds": "60"}, "seconds='60': expected"),
        ({"seconds": 1e-9}, "allow more time"),
        ({"epochs": 1.5}, r"epochs=1.5: expected an integer in \[1, "),
        ({"model": "unet"}, "model='unet'.* one of flow"),
        ({"precision": "bflaot16"}, "did you mean 'bfloat16'"),
        ({"model": "fno", "continuous": True}, "not a flow"),
        ({"model": "fno", "gram": np.eye(33)}, "gram: only"),
        ({"history": 2}, "only a fit of trajectories"),
        ({"resume": True}, "needs the directory"),
        ({"callback": 3}, "callback=3: expected a function"),
        ({"device": "abacus"}, "device='abacus'"),
        ({"axes": "sxy"}, "sxy"),
        ({"axes": {"u": "sx"}}, "no array .* u"),
        ({"extent": [1, 2]}, "extent"),
        ({"periodic": "y"}, "periodic"),
    ],
)
def test_invalid_options_are_rejected(antiderivative_pairs, options, message):
    with pytest.raises(ValueError, match=message):
        flowop.fit(*antiderivative_pairs, quiet=True, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "ridge"}, "ridge cannot fit trajectories"),
        ({"continuous": True}, "always fitted as a flow"),
        ({"history": 4}, "at least 5 frames, got 4"),
        ({"history": 2, "times": [0, 1, 2, 4]}, "history=2 needs evenly spaced frames"),
    ],
)
def test_invalid_options_for_trajectories_are_rejected(antiderivative_pairs, options, message):
    u = antiderivative_pairs[0][:8, None] * 0.9 ** np.arange(4)[:, None]
    with pytest.raises(ValueError, match=message):
        flowop.fit_trajectories(u, quiet=True, **options)


@pytest.mark.parametrize(("keyword", "suggestion"), [("epoch", "epochs"), ("perodic", "periodic"), ("masks", "mask")])
@pytest.mark.parametrize("function", ["fit", "fit_trajectories"])
def test_an_unknown_keyword_gets_a_suggestion(function, keyword, suggestion):
    with pytest.raises(TypeError, match=f"{function}.* has no keyword '{keyword}'; did you mean '{suggestion}'"):
        getattr(flowop, function)(None, **{keyword: 1})


def test_every_argument_is_documented():
    for function in (flowop.fit, flowop.fit_trajectories):
        assert all(f"{name}:" in function.__doc__ for name in inspect.signature(function).parameters)
    assert all(f"`{name}`" in flowop.fit.__doc__ for name in (*FIT_KEYWORDS, *GRID_KEYWORDS))


def test_epochs_with_a_seed_repeat_exactly_and_leave_the_callers_random_state(antiderivative_pairs):
    x, random_state = antiderivative_pairs[0], torch.get_rng_state()
    with torch.no_grad():
        first, second, other = (
            flowop.fit(*antiderivative_pairs, seed=s, epochs=2, **TINY) for s in (3, np.int64(3), 4)
        )
    assert np.array_equal(first.predict(x), second.predict(x))
    assert not np.array_equal(first.predict(x), other.predict(x))
    assert first.metrics["epochs"] == pytest.approx(2, abs=0.15)
    assert torch.equal(random_state, torch.get_rng_state())


def test_a_time_budget_covers_the_whole_fit(antiderivative_pairs, simulated_clock):
    simulated_clock(0.01)
    assert 2.7 < flowop.fit(*antiderivative_pairs, seconds=3, **TINY).metrics["seconds"] <= 3


def test_a_longer_budget_plans_a_larger_model_a_lower_rate_and_finer_grids_sooner(monkeypatch):
    def record_plan(*arguments):
        plans.append(plan_training(*arguments))
        raise StopIteration

    plans, plan_training = [], network.plan_training
    monkeypatch.setattr(network, "plan_training", record_plan)
    x = np.cos(np.linspace(0, 3, 512) + np.arange(24)[:, None])
    for seconds in (60, 600, 3600):
        with pytest.raises(StopIteration):
            flowop.fit(x, x**2, model="flow", seconds=seconds, device="cpu", quiet=True)
    configs = [plan.architecture.config for plan in plans]
    assert [(config.width, config.depth, *config.modes) for config in configs] == [
        (32, 4, 24),
        (48, 6, 29),
        (64, 8, 34),
    ]
    for shorter, longer in itertools.pairwise(plans):
        assert longer.learning_rate < shorter.learning_rate
        assert longer.stages[0].end_progress < shorter.stages[0].end_progress
        assert longer.stages[-1].end_progress == 1
        assert longer.gradient_loss_weight == 3
