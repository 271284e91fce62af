"""The time stepper, with models whose trajectories are known."""

import math

import torch

from flowop.models.stepping import Stepper, advect, interpolate_frames
from flowop.spaces import Grid

LINE = Grid.regular([4], periodic=True)


def roll_out(stepper, model, state, times, forcing=None):
    forcing = torch.zeros(1, 4, len(times), 0) if forcing is None else forcing
    frames = stepper.roll_out(model, state, forcing, torch.zeros(1, 4, 0), torch.tensor([times]), LINE)
    return torch.stack(list(frames))[:, 0, 0, 0]


def test_whole_steps_update_the_state_and_partial_steps_branch_off():
    def compute_decay(features, source, target):
        return -features[..., :1]

    values = roll_out(Stepper((0.5,)), compute_decay, torch.ones(1, 4, 1, 1), [0, 0.5, 1, 2.5, 3.0005])
    torch.testing.assert_close(values, torch.tensor([1, 0.75, 0.5, 0.25 * 0.75, 0.125]))


def test_the_model_sees_the_forcing_at_both_ends_of_a_step():
    def apply_trapezoidal_rule(features, source, target):
        return features[..., 1:3].mean(-1, keepdim=True)

    times = torch.tensor([0, 1.5, 3])
    forcing = times.expand(1, 4, 3)[..., None]
    values = roll_out(Stepper((1.0,)), apply_trapezoidal_rule, torch.zeros(1, 4, 1, 1), times.tolist(), forcing)
    torch.testing.assert_close(values, times**2 / 2)


def test_the_features_hold_differences_the_nyquist_mode_and_missing_values():
    signs = torch.tensor([1.0, -1, 1, -1])
    state = torch.stack([signs, 3 + signs], -1)[None, ..., None]
    no_channels, step_size = torch.zeros(1, 4, 0), torch.tensor([0.25])
    features = Stepper((2.0,), nyquist_axes=(0,)).compute_features(state, no_channels, no_channels, step_size)
    expected = [3 + signs, torch.full([4], -1.5), signs / 2, torch.full([4], 0.75)]
    torch.testing.assert_close(features[0], torch.stack(expected, -1))

    state[0, 1] = torch.nan
    features = Stepper((2.0,), has_missing=True).compute_features(state, no_channels, no_channels, step_size)
    assert features[0, 1].tolist() == [0, 0, 0.75, 1]


def test_frames_are_interpolated_at_the_time_of_each_sample():
    times = torch.tensor([[0.0, 1, 3], [0, 2, 4]])
    values = interpolate_frames(times[:, None, :, None] ** 2, times, torch.tensor([2.0, 1]))
    assert values.flatten().tolist() == [5, 2]


def test_advection_translates_a_periodic_field():
    grid = Grid.regular([32, 24], periodic=True)

    def evaluate_field(points):
        return (2 * math.pi * points).sin().prod(-1, keepdim=True)[None]

    points, shift = grid.coordinates().float(), torch.tensor([0.3, -1.11])
    advected = advect(evaluate_field(points), shift.expand(1, 32, 24, 2), grid)
    torch.testing.assert_close(advected, evaluate_field(points - shift), atol=0.02, rtol=0)
