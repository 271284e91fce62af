"""The training loop: when to step, validate, record metrics and stop."""

import time

from flowop.training.budget import Budget, BudgetExhaustedError
from flowop.training.trainer import Trainer, TrainingResult

RECORD_COUNT = 100


class TrainingHooks:
    """Checkpoint and metric hooks for `train`. The defaults are no-ops."""

    def is_stop_requested(self) -> bool:
        return False

    def on_step(self, trainer: Trainer) -> None:
        """Called after each step, when `trainer.state_dict()` can be resumed from."""

    def on_stop(self, trainer: Trainer) -> None:
        """Called when all processes have agreed to stop early, while the state can still be resumed from."""

    def on_metrics(self, metrics: dict[str, float]) -> None:
        """Called at each hundredth of the work, and after each validation."""


def _record_metrics(trainer: Trainer, hooks: TrainingHooks, validation_error: float | None) -> None:
    metrics = {
        "step": trainer.result.step_count,
        "epoch": trainer.result.seen_count / len(trainer.config.stages[-1].training),
        "progress": trainer.state.progress,
        "training": trainer.state.running_error,
    }
    hooks.on_metrics(metrics if validation_error is None else metrics | {"held_out": validation_error})


def _run_steps(trainer: Trainer, budget: Budget, hooks: TrainingHooks) -> bool:
    """Train until the budget is spent and return True, or until a stop is requested and return False."""
    last_stage, state, context = trainer.config.stages[-1], trainer.state, trainer.context
    step_seconds_per_point = 0.0
    while True:
        # Time is reserved for this step and the last validation. An untimed validation counts as half a step's rate.
        validation_rate = 1.2 * trainer.validation_seconds_per_point or step_seconds_per_point / 2
        reserved_seconds = validation_rate * last_stage.validation.validation_point_count
        reserved_seconds += step_seconds_per_point * trainer.stage.batch_point_count
        progress = budget.get_progress(trainer.result.seen_count, reserved_seconds)
        decisions = [progress, budget.allows_validation(state.validation_seconds)]
        # The main process's clock decides, but any process may have been interrupted.
        votes = [*(decisions if context.is_main_process else (0, 0)), hooks.is_stop_requested()]
        progress, allows_validation, is_stop_requested = context.sum_numbers(votes)
        if progress >= last_stage.end_progress:
            return True
        if is_stop_requested:
            hooks.on_stop(trainer)
            return False
        recorded_count = int(state.progress * RECORD_COUNT)
        trainer.advance_to(progress)

        start_time = time.perf_counter()
        trainer.step()
        # The first step includes one-time initialization, so its duration predicts nothing.
        if trainer.result.step_count > 1:
            step_seconds_per_point = (time.perf_counter() - start_time) / trainer.stage.batch_point_count
        validation_error = None
        due_count = int(state.progress * trainer.config.validation_count)
        if allows_validation and due_count > state.validation_count:
            state.validation_count = due_count
            validation_error = trainer.validate(state.stage_index)
        if validation_error is not None or int(state.progress * RECORD_COUNT) > recorded_count:
            _record_metrics(trainer, hooks, validation_error)
        hooks.on_step(trainer)


def _finish_run(trainer: Trainer, hooks: TrainingHooks) -> None:
    last_index = len(trainer.config.stages) - 1
    if not trainer.result.seen_count:
        raise BudgetExhaustedError
    trainer.state.progress = 1.0
    _record_metrics(trainer, hooks, trainer.validate(last_index))
    if trainer.result.predictions is None:
        trainer.recover()
        trainer.validate(last_index)


def _finish_stopped_run(trainer: Trainer) -> None:
    # In mid-run the learning rate is high, so the best weights of a coarser stage, or the initial ones, may be better.
    for weights in (trainer.model.state_dict(), trainer.best_weights, trainer.initial_weights):
        trainer.model.load_state_dict(weights)
        trainer.update_best_weights(len(trainer.config.stages) - 1)


def train(trainer: Trainer, budget: Budget, hooks: TrainingHooks | None = None) -> TrainingResult:
    """Train until the budget is spent, and leave the weights with the lowest validation error in the model.

    Args:
        trainer: A new trainer, or one whose state was loaded from a checkpoint.
        budget: Measures the progress.
        hooks: Receive the metrics, write checkpoints and request an early stop.
    """
    hooks = hooks or TrainingHooks()
    if trainer.config.is_pretrained and trainer.state.validated_stage_index is None:
        _record_metrics(trainer, hooks, trainer.validate(0))
    is_complete = _run_steps(trainer, budget, hooks)
    if is_complete:
        _finish_run(trainer, hooks)
    else:
        _finish_stopped_run(trainer)
    if trainer.result.predictions is None or (is_complete and not trainer.result.step_count):
        raise ValueError("training diverged: no weights gave finite predictions: look for outliers in the data")
    trainer.model.load_state_dict(trainer.best_weights)
    return trainer.result
