"""Run one phase of a network's training, with its progress bar, metrics and checkpoints."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from flowop.fitting.planning.timing import estimate_minimum_seconds, time_validation
from flowop.fitting.selection.network import Network, use_lean_gradients
from flowop.fitting.selection.state import Phase
from flowop.fitting.session import FitSession
from flowop.messages import format_percent, logger, show_progress
from flowop.surrogate.devices import CHUNK_POINTS
from flowop.training import Budget, EpochBudget, Samples, TimeBudget, Trainer, TrainingHooks, train

CALIBRATION_SECONDS_PER_VALUE = 3e-7
CALIBRATION_OVERHEAD_SECONDS = 0.05
MIN_FOLD_VALIDATIONS = 5


@dataclass
class _PhaseHooks(TrainingHooks):
    session: FitSession
    network: Network
    report_progress: Callable[[Trainer], None]

    def is_stop_requested(self) -> bool:
        return self.session.is_stop_requested

    def on_step(self, trainer: Trainer) -> None:
        self.session.has_progress = True
        self.report_progress(trainer)
        self.session.checkpoints.save_if_due()

    def on_stop(self, trainer: Trainer) -> None:
        self.session.interrupt()

    def on_metrics(self, metrics: dict[str, float]) -> None:
        earlier = self.network.metrics
        epoch = earlier["epochs"] + metrics["epoch"] * self.network.training_fraction
        totals = {"step": earlier["steps"] + metrics["step"], "epoch": epoch}
        self.session.checkpoints.add_record({"model": self.network.plan.architecture.name} | metrics | totals)


def _create_budget(session: FitSession, network: Network, phase: Phase, progress: float) -> Budget:
    if network.plan.epochs:
        return EpochBudget(network.plan.epochs * phase.fraction / network.training_fraction, network.config.stages)
    if phase.start_time is None or phase.deadline is None:
        # `progress` is zero, unless a checkpoint held a trainer's state without its phase.
        now = session.get_shared_time()
        phase.deadline = now + phase.seconds * (1 - progress) if phase.deadline is None else phase.deadline
        phase.start_time = now - (phase.deadline - now) * progress / (1 - progress)
    min_validation_seconds = estimate_minimum_seconds(network.plan.architecture.spec, network.active_task)
    return TimeBudget(phase.deadline, phase.start_time, session.get_time, min_validation_seconds)


def run_phase(
    session: FitSession,
    network: Network,
    phase: Phase,
    *,
    augment: Callable[[Samples, torch.Generator], Samples] | None = None,
    on_error: Callable[[float], None] = lambda error: None,
) -> None:
    """Train `network`, unless the phase has finished.

    `on_error` gets the best validation error after each step, and may move the phase's deadline.
    """
    if phase.is_finished:
        return
    if not network.metrics["steps"] and not session.is_interrupted:
        logger.info(network.describe())
    session.checkpoints.start_training(sum(values.nbytes for values in network.module.state_dict().values()))
    config = replace(network.config, augment=augment)
    if network.fold_task:
        # A fold is several times larger than the split's validation set, and most phases that use one are short.
        count = max(MIN_FOLD_VALIDATIONS, round(config.validation_count * phase.fraction))
        config = replace(config, validation_count=count)
    trainer = network.trainer = Trainer(network.module, config, torch.default_generator, session.context)
    if network.resumed_trainer_state:
        trainer.load_state_dict(network.resumed_trainer_state)
        network.resumed_trainer_state, session.has_progress = None, True
    budget = _create_budget(session, network, phase, trainer.state.progress)
    title = f"Training {phase.model}"
    with show_progress(title, not session.is_interrupted) as update_bar, use_lean_gradients(network.module):

        def report_progress(trainer: Trainer) -> None:
            update_bar(trainer.state.progress, f"error {format_percent(trainer.state.running_error)}")
            on_error(trainer.result.error)
            if isinstance(budget, TimeBudget) and phase.deadline is not None:
                budget.deadline = phase.deadline

        result = train(trainer, budget, _PhaseHooks(session, network, report_progress))
        report_progress(trainer)
    if result.recovery_count:
        session.warn(f"Training diverged {result.recovery_count} time(s), and went back to its best weights.")
    network.add_result(result)
    network.trainer, phase.is_finished = None, True


def plan_final_deadline(session: FitSession, network: Network, scored_count: int) -> float:
    """Return the fit's deadline less the time to predict the samples that `network` does not see, by timing a few.

    `scored_count` is the number of samples in the folds.
    """
    task = network.task
    if not task.options.seconds:
        return session.deadline
    validation_indices = task.split.validation
    count = min(len(validation_indices), max(1, CHUNK_POINTS // math.prod(task.target.shape)))
    samples, spec = task.load_samples(validation_indices[:count]), network.plan.architecture.spec
    seconds, value_count = time_validation(network.module, spec, samples, session.get_shared_time)
    seconds_per_sample = (seconds + value_count * CALIBRATION_SECONDS_PER_VALUE) / count
    sample_count = len(validation_indices) + len(task.split.calibration) + scored_count
    return session.deadline - seconds_per_sample * sample_count - CALIBRATION_OVERHEAD_SECONDS
