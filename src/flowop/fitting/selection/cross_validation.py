"""Train one network on a small dataset, and score enough unseen samples to estimate its error.

A single fold is only a larger validation set. With several:

1. Each fold gets a short run without it.
2. The first fold's network trains on, still without that fold.
3. A copy of it finishes on all training samples, and is the result.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch

from flowop.fitting.candidate import Candidate
from flowop.fitting.planning.folds import create_fold_task, plan_folds
from flowop.fitting.planning.timing import estimate_minimum_seconds
from flowop.fitting.preparation.task import FitTask
from flowop.fitting.selection.error_estimates import estimate_errors
from flowop.fitting.selection.network import Network, create_network
from flowop.fitting.selection.phases import run_phase
from flowop.fitting.selection.state import CrossValidation, Phase, SelectionState
from flowop.fitting.selection.trials import TRIAL_FRACTION
from flowop.fitting.session import FitSession
from flowop.models.registry import DEFAULT_NETWORK
from flowop.training import Samples
from flowop.training.budget import BudgetExhaustedError

MAX_SHORT_RUNS_FRACTION = 0.5
"""Of the budget that the trials leave."""
FINISHING_FRACTION = 0.65
"""Of the budget that the short runs leave. With much less, the network stays worse on the samples added last."""
MAX_VALIDATION_FRACTION = 0.01
"""Every phase ends with a validation, so by default there are no folds if one takes more of a time budget."""

Augment = Callable[[Samples, torch.Generator], Samples]


def plan_cross_validation(task: FitTask, state: SelectionState) -> None:
    """Choose the folds, before the first network is created."""
    seconds, is_default = task.options.seconds, task.options.folds is None
    if seconds and is_default and estimate_minimum_seconds(DEFAULT_NETWORK, task) > MAX_VALIDATION_FRACTION * seconds:
        return
    if not state.networks and (folds := plan_folds(task)):
        state.cross_validation = CrossValidation(folds, create_fold_task(task, folds[0]))


def _plan_short_runs(session: FitSession, state: SelectionState, network: Network, final: Phase) -> list[Phase]:
    assert state.cross_validation is not None
    fold_count = len(state.cross_validation.folds)
    fraction = min(TRIAL_FRACTION, MAX_SHORT_RUNS_FRACTION * final.fraction / fold_count)
    seconds = fraction / final.fraction * ((final.deadline or 0) - session.get_shared_time())
    phases = [Phase(final.model, fraction, seconds) for _ in range(fold_count)]
    trial = next((trial for trials in state.trial_rounds for trial in trials if trial.model == final.model), None)
    if trial and trial.fraction == fraction:
        # The network's first trial was the short run of the first fold.
        assert network.first_predictions is not None
        state.cross_validation.short_predictions.append(network.first_predictions)
        phases = [
            Phase(final.model, 0, is_finished=True),
            *(Phase(final.model, fraction, trial.seconds) for _ in phases[1:]),
        ]
    final.fraction -= sum(phase.fraction for phase in phases)
    return phases


def _run_short_runs(session: FitSession, cross_validation: CrossValidation, network: Network) -> None:
    task, spec = network.task, network.plan.architecture.spec
    for index, phase in enumerate(cross_validation.short_phases):
        if phase.is_finished or session.is_interrupted:
            continue
        if index == 0 and network.errors is None:
            runner = network
        else:
            if cross_validation.running_network is None:
                created = create_network(spec, task, create_fold_task(task, cross_validation.folds[index]))
                cross_validation.running_network = created
                created.copy_counters(network)
            runner = cross_validation.running_network
        run_phase(session, runner, phase)
        assert runner.predictions is not None
        network.copy_counters(runner)
        cross_validation.short_predictions.append(runner.predictions)
        cross_validation.running_network = None


def _plan_long_phase(session: FitSession, final: Phase) -> Phase:
    share = 1 - FINISHING_FRACTION
    phase = Phase(final.model, share * final.fraction, share * ((final.deadline or 0) - session.get_shared_time()))
    final.fraction -= phase.fraction
    return phase


def _has_sample_limited_bases(network: Network) -> bool:
    """Return whether bases from all training samples would span more, so that the network must start again."""
    architecture = network.plan.architecture
    if not architecture.spec.uses_bases or network.task.start or network.task.options.basis != "pod":
        return False
    config: Any = architecture.config
    return bool(max(config.input_rank, config.output_rank) > len(network.active_task.split.training) / 2)


def _create_finishing_network(network: Network) -> Network:
    task, plan = network.task, network.plan
    if _has_sample_limited_bases(network):
        finishing = create_network(plan.architecture.spec, task)
    else:
        finishing = Network(task, plan, deepcopy(network.module), dict(network.metrics))
    finishing.copy_counters(network)
    return finishing


def _run_all_phases(
    session: FitSession,
    state: SelectionState,
    network: Network,
    augment: Augment | None,
    on_error: Callable[[float], None],
) -> Network | None:
    """Return the finished network, or None if the fit was interrupted before it started."""
    cross_validation, final = state.cross_validation, state.final_phase
    assert cross_validation is not None
    assert final is not None
    if len(cross_validation.folds) == 1:
        run_phase(session, network, final, augment=augment, on_error=on_error)
        return network
    if not cross_validation.short_phases:
        cross_validation.short_phases = _plan_short_runs(session, state, network, final)
    _run_short_runs(session, cross_validation, network)
    if session.is_interrupted:
        return None
    cross_validation.long_phase = cross_validation.long_phase or _plan_long_phase(session, final)
    run_phase(session, network, cross_validation.long_phase, augment=augment, on_error=on_error)
    if session.is_interrupted:
        return None
    cross_validation.running_network = cross_validation.running_network or _create_finishing_network(network)
    run_phase(session, cross_validation.running_network, final, augment=augment, on_error=on_error)
    return cross_validation.running_network


def finish_network(
    session: FitSession,
    state: SelectionState,
    network: Network,
    *,
    augment: Augment | None = None,
    on_error: Callable[[float], None] = lambda error: None,
) -> Candidate:
    """Spend the budget of `state.final_phase` on `network`. `augment` and `on_error` are those of `run_phase`."""
    assert state.final_phase is not None
    if state.cross_validation is None:
        run_phase(session, network, state.final_phase, augment=augment, on_error=on_error)
        return network.get_candidate()
    try:
        finished = _run_all_phases(session, state, network, augment, on_error)
    except BudgetExhaustedError:
        if network.errors is None:
            raise
        finished = None
    if finished is None:
        # The first fold scores the network that has not seen it, with no correction.
        return network.get_candidate()
    return estimate_errors(session, state.cross_validation, network, finished)
