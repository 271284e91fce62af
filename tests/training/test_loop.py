import itertools
import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from flowop.spaces import Grid
from flowop.training import (
    EpochBudget,
    Samples,
    Stage,
    TimeBudget,
    Trainer,
    TrainingConfig,
    TrainingHooks,
    streams,
    train,
)

VECTORS = Grid(())
INPUTS = torch.linspace(1, 2, 20)[:, None]
SAMPLES = Samples(INPUTS, 2 * INPUTS, VECTORS, VECTORS)
STAGES = [Stage(SAMPLES, SAMPLES, 4, 1.0)]


class CorruptedLinear(nn.Module):
    """A linear map whose weight is overwritten at chosen training steps."""

    def __init__(self, corrupted_steps=(), value=math.nan):
        super().__init__()
        self.weight, self.calls = nn.Parameter(torch.zeros(1, 1)), itertools.count()
        self.corrupted_steps, self.value = corrupted_steps, value

    def forward(self, v, source, target):
        if torch.is_grad_enabled() and next(self.calls) in self.corrupted_steps:
            self.weight.data.fill_(self.value)
        return v @ self.weight


def create_trainer(model):
    return Trainer(model, TrainingConfig(STAGES, learning_rate=0.2), torch.Generator())


def train_model(model):
    return train(create_trainer(model), EpochBudget(60, STAGES))


def test_the_loss_adds_the_weighted_error_of_the_first_differences():
    grid, truth = Grid.regular([3]), torch.tensor([[[0.0], [3.0], [4.0]]])
    samples = Samples(truth, truth, grid, grid, gradient_loss_weight=3)
    error, loss = samples.compute_losses(truth + torch.tensor([[0.0], [0.0], [1.0]]), truth, None)
    assert (error.item(), loss.item()) == pytest.approx((1 / 5, 1 / 5 + 3 / 10**0.5))


def test_a_batch_masks_missing_targets_out_of_the_loss():
    grid, targets = Grid.regular([3]), torch.tensor([[[1.0], [1.0], [2.0]], [[3.0], [math.nan], [4.0]]])
    samples = Samples(targets.nan_to_num(100), targets, grid, grid, has_missing=True)
    batch = samples.get_batch(torch.tensor([1]))
    assert batch.mask.flatten().tolist() == [True, False, True]
    assert (batch.source, batch.target) == (grid, grid)
    error, loss = samples.compute_batch_loss(lambda v, *spaces: v + 1, torch.tensor([1]), 0.0, torch.Generator())
    assert error.item() == loss.item() == pytest.approx(2**0.5 / 5)


def test_a_diverged_run_recovers():
    model = CorruptedLinear(corrupted_steps=[40])
    assert train_model(model).recovery_count == 1
    assert model.weight.item() == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("value", [50.0, math.nan])
def test_the_best_weights_are_kept_and_not_the_last(value):
    model = CorruptedLinear(corrupted_steps=[299], value=value)
    result = train_model(model)
    assert model.weight.item() == pytest.approx(2, abs=0.02)
    assert result.error == min(entry["held_out"] for entry in result.history)


def test_a_run_that_keeps_diverging_raises():
    with pytest.raises(ValueError, match="training diverged"):
        train_model(CorruptedLinear(corrupted_steps=range(10**6)))


@pytest.mark.parametrize("saved_step", [5, 13])
def test_a_trainer_continues_exactly_from_its_state_dict(saved_step):
    class SavingHooks(TrainingHooks):
        def on_step(self, trainer):
            if trainer.result.step_count == saved_step:
                self.state = deepcopy(trainer.state_dict())

    hooks = SavingHooks()
    expected = train(create_trainer(CorruptedLinear()), EpochBudget(6, STAGES), hooks)
    resumed = create_trainer(CorruptedLinear())
    resumed.load_state_dict(hooks.state)
    assert train(resumed, EpochBudget(6, STAGES)).history == expected.history


def test_an_overestimated_early_reserve_does_not_end_a_run():
    budget = TimeBudget(deadline=10, clock=iter([0, 1, 6]).__next__)
    assert budget.get_progress(0, reserved_seconds=50) == pytest.approx(1 / 7.5)
    assert budget.get_progress(0, reserved_seconds=5) >= 1


def test_a_stream_returns_the_requested_samples_from_its_cache_its_prefetch_or_its_source(monkeypatch):
    monkeypatch.setattr(streams, "CACHE_VALUES", 3 * 2)
    values, reads = torch.arange(20.0).view(10, 2), []
    stream = streams.SampleStream(10, lambda indices: (reads.append(indices.tolist()), values[indices])[1])
    stream.upcoming_indices = np.array([7, 2, 9, 4])
    for indices in ([7, 2], [9, 4], [2, 9, 7], [0, 2]):
        assert stream[torch.tensor(indices)].equal(values[indices])
    assert reads[1:] == [[2, 4, 7, 9], [0, 4]]
