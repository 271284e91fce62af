import copy

import numpy as np
import pytest
import torch

import flowop
from flowop.models.registry import MODEL_SPECS
from tests.surrogate.helpers import (
    CLOUD,
    TIMES,
    TINY,
    assert_same,
    create_nodes,
    generate_forced_trajectories,
    generate_pairs,
)

SHAPES = {"flow": (7, 9, 5), "basis": (9, 13), "deeponet": (9, 13)}


@pytest.mark.parametrize("model", MODEL_SPECS)
def test_module_equals_predict(model):
    x, y = (array.astype(np.float32) for array in generate_pairs(create_nodes(*SHAPES.get(model, (21,)))))
    options = {"quiet": True} if MODEL_SPECS[model].is_closed_form else TINY | {"depth": 2}
    surrogate = flowop.fit(x, y, model=model, **options)
    for batch_size in (1, 7):
        assert_same(surrogate.module()(torch.tensor(x[:batch_size])), surrogate.predict(x[:batch_size]))


def test_several_arrays_keep_their_layouts_and_units(mixed_problem):
    surrogate, inputs = mixed_problem
    module, expected = surrogate.module(), surrogate.predict(inputs)
    assert (module.input_names, module.output_names) == (["mul", "k"], ["u", "peak"])
    # A cast must not round the weights of a closed form.
    for variant in (module, copy.deepcopy(module).float()):
        actual = variant(*map(torch.tensor, inputs.values()))
        for name in ("u", "peak"):
            assert_same(actual[name], expected[name], 1e-9)


def test_other_resolutions_and_points_equal_predict(plate_surrogate, mixed_problem):
    fine, scattered = generate_pairs(create_nodes(17, 25))[0], generate_pairs(CLOUD)[0]
    assert_same(plate_surrogate.module(resolution=(17, 25))(torch.tensor(fine)), plate_surrogate.predict(fine))
    points = {"input_points": CLOUD, "output_points": CLOUD[:7]}
    assert_same(plate_surrogate.module(**points)(torch.tensor(scattered)), plate_surrogate.predict(scattered, **points))
    inputs = {"mul": 1e-9 * np.stack([fine, fine**2], 1), "k": np.ones(30)}
    actual = mixed_problem[0].module(resolution=(17, 25))(*map(torch.tensor, inputs.values()))
    for name, expected in mixed_problem[0].predict(inputs).items():
        assert_same(actual[name], expected)


def test_model_of_per_sample_clouds_binds_to_one():
    clouds = np.random.default_rng(0).random((30, 80, 2))
    x, y = (np.stack([generate_pairs(cloud)[side][i] for i, cloud in enumerate(clouds)]) for side in (0, 1))
    surrogate = flowop.fit(x, y, input_points=clouds, model="flow", **TINY)
    cloud, values = clouds[0].copy(), generate_pairs(clouds[0])[0]
    cloud[-3:] = np.nan
    module, expected = surrogate.module(input_points=cloud), surrogate.predict(values, input_points=cloud)
    assert_same(module(torch.tensor(values)), expected)
    program = torch.export.export(module, module.example_inputs(len(values)))
    assert_same(program.module()(torch.tensor(values)), expected)
    with pytest.raises(ValueError, match="input_points"):
        surrogate.module()
    with pytest.raises(ValueError, match=r"input_points: .* one cloud, got 30"):
        surrogate.module(input_points=clouds)


def test_per_sample_mask_is_an_argument_and_gradients_stay_finite():
    x, y = generate_pairs(create_nodes(9, 13))
    mask = np.random.default_rng(0).random(x.shape) > 0.2
    surrogate = flowop.fit(x, y, mask=mask, model="flow", **TINY)
    module, inputs = surrogate.module(), torch.tensor(np.where(mask, x, 1e6), requires_grad=True)
    actual = module(inputs, torch.tensor(mask))
    assert_same(actual, surrogate.predict(x, mask=mask))
    actual.nansum().backward()
    assert ((inputs.grad != 0).numpy() == mask).all()
    assert all(tensor.grad.isfinite().all() for tensor in (inputs, *module.parameters()))
    with pytest.raises(ValueError, match="a tensor for each of x, mask"):
        module(inputs)


def test_gradients_match_finite_differences(plate_surrogate, forced_dynamics):
    for module in (plate_surrogate.module(output_points=CLOUD[:5]).double(), forced_dynamics.module().double()):
        arguments = [tensor[1:].double().requires_grad_() for tensor in module.example_inputs()]
        assert torch.autograd.gradcheck(module, arguments, fast_mode=True)


def test_vmap_works_without_checks(plate_surrogate):
    module = plate_surrogate.module(output_points=CLOUD[:5])
    module.checks = False
    (x,) = module.example_inputs(6)
    torch.testing.assert_close(torch.vmap(module)(x.unflatten(0, (3, 2))).flatten(0, 1), module(x), atol=1e-5, rtol=0)


def test_training_the_module_changes_only_its_own_weights(plate_surrogate, tmp_path):
    x, y = generate_pairs(create_nodes(9, 13))
    before, module = plate_surrogate.predict(x), plate_surrogate.module()
    optimizer = torch.optim.Adam(module.parameters(), 1e-2)
    for _ in range(10):
        optimizer.zero_grad()
        (module(torch.tensor(x)) - torch.tensor(y)).square().mean().backward()
        optimizer.step()
    module.to_surrogate().save(tmp_path / "tuned.safetensors")
    tuned = flowop.load(tmp_path / "tuned.safetensors")
    assert (plate_surrogate.predict(x) == before).all()
    assert_same(module(torch.tensor(x)), tuned.predict(x))
    assert np.linalg.norm(tuned.predict(x) - y) < np.linalg.norm(before - y)
    assert tuned.metrics == {}


@pytest.mark.parametrize("dt", [0.25, 0.1])
def test_step_equals_rollout(forced_dynamics, dt):
    u, forcing, rate = generate_forced_trajectories()
    expected = forced_dynamics.rollout(u[:, 0], [0, dt], forcing=forcing[:, :2], parameters=rate)[:, 1]
    assert_same(forced_dynamics.module()(*map(torch.tensor, (u[:, 0], forcing[:, :2], rate)), dt), expected)


def test_steps_with_a_history_chain_into_a_rollout(history_dynamics):
    start, module = generate_forced_trajectories()[0][:, :2], history_dynamics.module()
    assert_same(module(module(torch.tensor(start), 0.25), 0.25), history_dynamics.rollout(start, TIMES[1:4])[:, 1:])
    with pytest.raises(ValueError, match=r"dt: sample 0 has 0\.5, expected a value from 0 to 0\.25"):
        module(torch.tensor(start), 0.5)


def test_step_without_forcing_runs_at_another_resolution():
    dynamics = flowop.fit_trajectories(generate_forced_trajectories()[0], times=TIMES, modes=16, **TINY)
    # The coarse grid cannot resolve the modes, so the step itself runs on the training grid.
    for size in (33, 7):
        u0 = generate_pairs(create_nodes(size))[0]
        assert_same(dynamics.module(resolution=size)(torch.tensor(u0), 0.25), dynamics.rollout(u0, TIMES[:2])[:, 1])


@pytest.mark.parametrize("feature", ["advection_scale", "nyquist_axes", "has_boundary_distance"])
def test_step_with_extra_features_equals_rollout_and_can_be_fine_tuned(feature):
    grids = {"advection_scale": create_nodes(13, 9)[:-1, :-1], "nyquist_axes": create_nodes(9)[:-1]}
    points = grids.get(feature, CLOUD)
    phases = np.random.default_rng(0).uniform(0, 6, (12, 1, *[1] * (points.ndim - 1)))
    u = np.sin(2 * np.pi * points.sum(-1) + phases + TIMES.reshape(-1, *[1] * (points.ndim - 1)))
    clouds = None if feature in grids else CLOUD * np.linspace(1, 0.9, 12)[:, None, None]
    cloud, periodic = (None, "all") if clouds is None else (clouds[3], "none")
    dynamics = flowop.fit_trajectories(u, times=TIMES, points=clouds, periodic=periodic, **TINY)
    state = dynamics.state
    assert getattr(state.time_stepping.stepper if feature in grids else state.normalizers["parameters"], feature)

    expected = dynamics.rollout(u[:, 0], [0, 0.2], points=cloud)[:, 1]
    start, module = torch.tensor(u[:, 0], requires_grad=True), dynamics.module(input_points=cloud)
    assert_same(module(start, 0.2), expected)
    if feature != "advection_scale":  # The ONNX tests trace that one.
        arguments = start.detach(), torch.full((12,), 0.2, dtype=torch.float64)
        assert_same(torch.export.export(module, arguments).module()(*arguments), expected)
    assert torch.autograd.gradcheck(lambda values: module.double()(values, 0.2), start[:1], fast_mode=True)

    options = {"start_from": dynamics, "epochs": 1, "learning_rate": 1e-9, "quiet": True}
    tuned = flowop.fit_trajectories(u, times=TIMES, points=clouds, **options)
    assert_same(tuned.rollout(u[:, 0], [0, 0.2], points=cloud)[:, 1], expected)


def test_invalid_arguments_raise(plate_surrogate, forced_dynamics):
    module, x = plate_surrogate.module(), torch.zeros(3, 9, 13)
    with_nan = x.index_fill(0, torch.tensor(2), torch.nan)
    u, forcing, rate, _ = forced_dynamics.module().example_inputs(3)
    for call, message in [
        (lambda: module(x.mT), r"x: expected the shape \(batch, 9, 13\), got \(3, 13, 9\)"),
        (lambda: module(x.numpy()), "x: expected a real tensor"),
        (lambda: module(with_nan), "x: sample 2 has missing values"),
        (lambda: forced_dynamics.module()(u, forcing, rate[:2], 0.1), "rate: got 2 samples, but u has 3"),
        (lambda: forced_dynamics.module(output_points=CLOUD[:, :1]), "output_points: a state keeps its points"),
        (lambda: plate_surrogate.module(resolution=20), "aspect ratio"),
        (lambda: plate_surrogate.module(resolution=9.5), "resolution=9.5: expected one positive integer"),
        (lambda: plate_surrogate.module(resolution=10**5), "more than the limit"),
        (lambda: plate_surrogate.module(resolution=9, input_points=CLOUD), "not both"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_torch_export_of_a_long_axis_keeps_the_batch_size_dynamic():
    x, y = generate_pairs(create_nodes(301))
    surrogate, shapes = flowop.fit(x, y, model="flow", **TINY), ({0: torch.export.Dim("batch")},)
    program = torch.export.export(surrogate.module(), (torch.tensor(x[:2]),), dynamic_shapes=shapes)
    assert_same(program.module()(torch.tensor(x[:5])), surrogate.predict(x[:5]))
