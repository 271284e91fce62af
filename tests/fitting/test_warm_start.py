import numpy as np
import pytest

import flowop

TINY = {"width": 4, "depth": 1, "quiet": True}


def compute_error(model, x, y):
    return model.evaluate(x, y)["relative_l2"]


def test_fine_tuning_beats_training_from_scratch_and_leaves_the_old_model(flow_surrogate, antiderivative_pairs):
    x, y = antiderivative_pairs[0], 1.3 * antiderivative_pairs[1]
    original_prediction = flow_surrogate.predict(x)
    tuned = flowop.fit(x[:40], y[:40], start_from=flow_surrogate, epochs=6, quiet=True)
    from_scratch = flowop.fit(x[:40], y[:40], model="flow", width=16, depth=2, epochs=6, quiet=True)
    baseline = min(compute_error(model, x[40:], y[40:]) for model in (flow_surrogate, from_scratch))
    assert compute_error(tuned, x[40:], y[40:]) < 0.6 * baseline
    assert tuned.architecture == flow_surrogate.architecture
    np.testing.assert_array_equal(flow_surrogate.predict(x), original_prediction)


def test_fine_tuning_that_only_harms_keeps_the_initial_weights(flow_surrogate, antiderivative_pairs):
    x, y = antiderivative_pairs
    tuned = flowop.fit(x, y, start_from=flow_surrogate, epochs=1, learning_rate=30, quiet=True)
    np.testing.assert_allclose(tuned.predict(x), flow_surrogate.predict(x), atol=1e-6)


@pytest.mark.parametrize("option", [{"model": "fno"}, {"width": 8}, {"depth": 3}, {"modes": 2}, {"continuous": True}])
def test_options_that_contradict_the_starting_model_are_rejected(flow_surrogate, antiderivative_pairs, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}=.*: the model to start from has"):
        flowop.fit(*antiderivative_pairs, start_from=flow_surrogate, epochs=1, **option)


def test_unsuitable_starting_models_and_data_are_rejected(flow_surrogate, antiderivative_pairs):
    x, y = antiderivative_pairs
    with pytest.raises(ValueError, match="ridge is solved, not trained"):
        flowop.fit(x, y, start_from=flowop.fit(x, y, model="ridge", quiet=True))
    with pytest.raises(ValueError, match="start_from: expected a fitted model or its path, got FlowModel"):
        flowop.fit(x, y, start_from=flow_surrogate.model)
    with pytest.raises(ValueError, match="fitted on pairs"):
        flowop.fit_trajectories(np.stack([x, y], 1), start_from=flow_surrogate)
    with pytest.raises(ValueError, match="at least 3 samples"):
        flowop.fit(x[:2], y[:2], start_from=flow_surrogate)


def test_the_command_fine_tunes_on_arrays_of_other_names(run_command, flow_surrogate, antiderivative_pairs):
    flow_surrogate.save("old/model.safetensors")
    x, y = antiderivative_pairs[0][:19], 1.3 * antiderivative_pairs[1][:19]
    np.savez("new.npz", a=x, b=y)
    assert run_command("fit new.npz -o new --start-from old --input a --output b --epochs 1").exit_code == 0
    expected = flowop.fit(x, y, start_from="old", epochs=1, quiet=True).predict(x)
    assert run_command("predict new new.npz --input a -o out.npz").exit_code == 0
    np.testing.assert_array_equal(np.load("out.npz")["y"], expected)


def test_a_model_of_clouds_continues_on_other_clouds():
    clouds = np.random.default_rng(0).random((24, 60, 2))
    x = np.sin(3 * clouds[..., 0] + np.arange(24)[:, None])
    old = flowop.fit(x[:12], x[:12] ** 2, input_points=clouds[:12], model="flow", epochs=2, **TINY)
    assert old.state.normalizers["input"].has_boundary_distance
    x, clouds = x[12:, :50], clouds[12:, :50]
    tuned = flowop.fit(x, x**2, input_points=clouds, start_from=old, epochs=1, learning_rate=1e-9, quiet=True)
    np.testing.assert_allclose(tuned.predict(x, input_points=clouds), old.predict(x, input_points=clouds), atol=1e-5)


def test_dynamics_continue_with_their_time_step_and_history(antiderivative_pairs):
    u, times = antiderivative_pairs[0][:16, None] * 0.8 ** np.arange(5)[:, None], np.arange(5) / 4
    old = flowop.fit_trajectories(u[:8], times=times, history=2, epochs=1, **TINY)
    tuned = flowop.fit_trajectories(u[8:], start_from=old, epochs=1, learning_rate=1e-9, quiet=True)
    assert (tuned.step, tuned.history) == (0.25, 2)
    np.testing.assert_allclose(tuned.rollout(u[:, :2], times[1:]), old.rollout(u[:, :2], times[1:]), atol=1e-5)
    with pytest.raises(ValueError, match=r"needs its time step 0\.25, got 0\.5"):
        flowop.fit_trajectories(u, times=2 * times, start_from=old, quiet=True)
