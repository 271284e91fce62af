"""The state of a training run, and what changes it: a step, a validation, a recovery from divergence."""

import math
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from flowop.messages import format_option
from flowop.training.distributed import DistributedContext
from flowop.training.samples import Model, Samples
from flowop.training.soap import Soap
from flowop.training.stages import BatchSampler, Stage

VALIDATION_COUNT = 20
WARM_UP_FRACTION = 0.03
WARM_UP_STEPS = 200
DIVERGED_LOSS = 1e4
MAX_SKIPPED_BATCHES = 3
"""A single batch with a diverged loss is skipped. This many in a row mean that the weights have diverged."""
MAX_RECOVERIES = 8
MIN_LOW_PRECISION_ERROR = 0.01
"""bfloat16 cannot get far below this error, so training switches to float32 here, and for the last tenth."""
WEIGHT_DECAY_GAIN = 25
"""Weight decay per unit of validation error beyond what the training error explains."""


def clone_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: values.clone() for name, values in model.state_dict().items()}


@dataclass(frozen=True)
class TrainingConfig:
    stages: Sequence[Stage]
    learning_rate: float
    low_precision: bool = False
    step_counts: Sequence[int] = ()
    """For a continuous flow: each batch draws its number of steps per segment from these."""
    is_pretrained: bool = False
    """Whether the initial weights are a candidate for the best."""
    augment: Callable[[Samples, torch.Generator], Samples] | None = None
    """Draws, for each batch, another valid version of the samples."""
    validation_count: int = VALIDATION_COUNT


@dataclass
class TrainingResult:
    """The validation errors and predictions of the best weights, and the counters of the run."""

    error: float = math.inf
    errors: Tensor | None = None
    predictions: Tensor | None = None
    step_count: int = 0
    seen_count: int = 0
    recovery_count: int = 0
    history: list[dict[str, float]] = field(default_factory=list)


@dataclass
class TrainerState:
    """The position of a run in its schedule, and the variables of its controllers."""

    progress: float = 0.0
    stage_index: int = 0
    validation_count: int = 0
    validated_stage_index: int | None = None
    validation_seconds: float = 0.0
    running_error: float = 1.0
    weight_decay: float = 0.0
    low_precision: bool = False
    skipped_count: int = 0


class Trainer:
    """A model with its optimizer, its batch sampler and its best weights so far."""

    def __init__(
        self,
        model: nn.Module,
        config: TrainingConfig,
        generator: torch.Generator,
        context: DistributedContext | None = None,
    ) -> None:
        self.model, self.config, self.generator = model, config, generator
        self.context = context or DistributedContext()
        self.result, self.state = TrainingResult(), TrainerState(low_precision=config.low_precision)
        self.context.broadcast_tensors(*model.state_dict().values())
        self.initial_weights = self.best_weights = clone_weights(model)
        self.optimizer = Soap(model.parameters())
        self.sampler = self._create_sampler()
        self.validation_seconds_per_point = 0.0

    @property
    def stage(self) -> Stage:
        return self.config.stages[self.state.stage_index]

    def _create_sampler(self) -> BatchSampler:
        context = self.context
        return BatchSampler(self.stage, self.generator, lambda indices: context.shard_batch(indices)[0])

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.model.state_dict(),
            "best_weights": self.best_weights,
            "optimizer": self.optimizer.state_dict(),
            "sampler": self.sampler.state_dict(),
            "rng_state": self.generator.get_state(),
            "state": self.state,
            "result": self.result,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state, self.result = replace(state["state"]), deepcopy(state["result"])
        self.model.load_state_dict(state["weights"])
        self.best_weights = state["best_weights"]
        self.optimizer.load_state_dict(state["optimizer"])
        self.sampler = self._create_sampler()
        self.sampler.load_state_dict(state["sampler"])
        self.generator.set_state(state["rng_state"])

    def advance_to(self, progress: float) -> None:
        """Set the progress, which never decreases, and move to the stage that it lies in."""
        self.state.progress = max(self.state.progress, progress)
        while self.state.progress >= self.stage.end_progress:
            self.state.stage_index += 1
            self.sampler = self._create_sampler()

    def _get_learning_rate(self) -> float:
        progress = self.state.progress
        warm_up = min(max(progress / WARM_UP_FRACTION, self.result.step_count / WARM_UP_STEPS), 1)
        return warm_up * (1 - progress) ** 2 * self.config.learning_rate / 3**self.result.recovery_count

    def step(self) -> None:
        """Train on the next batch."""
        config, result, state = self.config, self.result, self.state
        indices, samples = self.sampler.draw_indices(), self.stage.training
        model: Model = self.model
        if config.step_counts:
            choice = int(torch.randint(len(config.step_counts), (), generator=self.generator))
            model = partial(model, steps=config.step_counts[choice])
        state.low_precision &= state.running_error > MIN_LOW_PRECISION_ERROR and state.progress < 0.9
        if config.augment:
            samples = config.augment(samples, self.generator)
        shard, weight = self.context.shard_batch(indices)
        with torch.autocast(indices.device.type, torch.bfloat16, enabled=state.low_precision):
            error, loss = samples.compute_batch_loss(model, shard, state.progress, self.generator)
        mean_error, mean_loss = self.context.sum_numbers([weight * error.item(), weight * loss.item()])
        result.seen_count += len(indices)
        state.skipped_count = 0 if mean_loss < DIVERGED_LOSS else state.skipped_count + 1
        if state.skipped_count >= MAX_SKIPPED_BATCHES:
            self.recover()
        elif not state.skipped_count:
            (weight * loss).backward()
            self.context.sum_gradients(self.model.parameters())
            result.step_count += 1
            self.optimizer.step(self._get_learning_rate(), state.weight_decay)
            state.running_error += (min(mean_error, 2) - state.running_error) / min(result.step_count, 10)

    def recover(self) -> None:
        """Restore the best weights so far, and continue at a third of the learning rate."""
        self.result.recovery_count += 1
        if self.result.recovery_count > MAX_RECOVERIES:
            raise ValueError(
                f"training diverged {self.result.recovery_count} times, each at a lower learning rate: "
                f"look for outliers in the data, or lower {format_option('learning_rate')}"
            )
        self.model.load_state_dict(self.best_weights)
        self.optimizer = Soap(self.model.parameters())
        self.state.skipped_count = 1

    def update_best_weights(self, stage_index: int) -> Tensor:
        """Keep the current weights if they are the best on this stage's validation set. Return their errors."""
        result = self.result
        if stage_index != self.state.validated_stage_index:
            # Errors on different grids are not comparable.
            self.state.validated_stage_index, result.error, result.predictions = stage_index, math.inf, None
        # Different machines round differently, and must neither drift apart nor decide differently.
        self.context.broadcast_tensors(*self.model.state_dict().values())
        errors, predictions = self.config.stages[stage_index].validation.validate(self.model)
        self.context.broadcast_tensors(errors)
        error = errors.mean().item()
        if error < result.error and all(weights.isfinite().all() for weights in self.model.parameters()):
            result.error, result.errors, result.predictions = error, errors, predictions
            self.best_weights = clone_weights(self.model)
        return errors

    def validate(self, stage_index: int) -> float | None:
        """Update the best weights and the weight decay. Return the validation error, or None if it is not finite."""
        start_time, state = time.perf_counter(), self.state
        validation = self.config.stages[stage_index].validation
        errors = self.update_best_weights(stage_index)
        error = errors.mean().item()
        if math.isfinite(error):
            self.result.history.append({"progress": state.progress, "training": state.running_error, "held_out": error})
            # Weight decay counters overfitting, in proportion to the generalization gap.
            comparable_error = self.context.broadcast_number(validation.compute_single_step_error(self.model, errors))
            gap = comparable_error - 1.25 * state.running_error
            state.weight_decay += (min(1.5, max(0, WEIGHT_DECAY_GAIN * gap)) - state.weight_decay) / 2
        seconds = time.perf_counter() - start_time
        state.validation_seconds += seconds
        self.validation_seconds_per_point = seconds / validation.validation_point_count
        return error if math.isfinite(error) else None
