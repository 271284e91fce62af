"""Fit the model that the options ask for, after checking that it can fit the data."""

from flowop.fitting.candidate import Candidate
from flowop.fitting.closed_forms.costs import count_affordable_samples
from flowop.fitting.closed_forms.solver import find_incompatibility, fit_closed_forms
from flowop.fitting.planning.timing import estimate_minimum_seconds
from flowop.fitting.preparation.task import FitTask
from flowop.fitting.selection.automatic import select_automatically
from flowop.fitting.selection.cross_validation import finish_network, plan_cross_validation
from flowop.fitting.selection.network import create_network
from flowop.fitting.selection.phases import plan_final_deadline, run_phase
from flowop.fitting.selection.state import Phase, SelectionState
from flowop.fitting.selection.trials import create_trial
from flowop.fitting.session import FitSession
from flowop.fitting.symmetry.augmentation import SymmetryAugmentation
from flowop.messages import format_option
from flowop.models.registry import DEFAULT_NETWORK, ModelSpec, get_spec
from flowop.training.budget import BudgetExhaustedError


def get_requested_spec(task: FitTask) -> ModelSpec | None:
    """Return the one model to fit, or None if several are to be tried."""
    if task.options.model != "auto":
        return get_spec(task.options.model)
    return DEFAULT_NETWORK if task.options.symmetry or task.dataset.has_trajectories else None


def _check_compatibility(spec: ModelSpec, task: FitTask) -> None:
    options, name, use_auto = task.options, spec.name, f"use {format_option('model', 'auto')}"
    if task.dataset.has_trajectories and not spec.supports_trajectories:
        raise ValueError(f"{name} cannot fit trajectories: {use_auto}")
    if options.continuous and not spec.supports_continuous:
        raise ValueError(f"{name} is not a flow, so it cannot be continuous")
    if options.symmetry and not spec.supports_symmetry:
        raise ValueError(f"{format_option('symmetry')}: the bases of {name} cannot be augmented: {use_auto}")
    if task.dataset.gram is not None and not spec.accepts_gram:
        raise ValueError(f"{format_option('gram')}: only the models between bases use a Gram matrix, and not {name}")
    if spec.is_closed_form:
        reason = find_incompatibility(task)
    else:
        reason = spec.find_incompatibility(
            task.source, task.target, is_query_only=task.is_query_only, depth=options.depth
        )
    if reason:
        raise ValueError(f"{name} cannot fit this data: {reason}: check {format_option('axes')}, or {use_auto}")


def _fit_network(session: FitSession, task: FitTask, state: SelectionState, spec: ModelSpec) -> Candidate:
    """With a symmetry, a trial without augmentation first tests it against the data."""
    plan_cross_validation(task, state)
    symmetry = SymmetryAugmentation(state.fold_task or task) if task.options.symmetry else None
    if not state.networks:
        state.networks[spec.name] = create_network(spec, task, state.fold_task)
    (name, network), *_ = state.networks.items()
    if state.final_phase is None:
        if symmetry:
            state.trial_rounds = state.trial_rounds or [[create_trial(name, session.get_remaining_seconds())]]
            run_phase(session, network, state.trial_rounds[0][0])
            if not session.is_interrupted:
                symmetry.verify(network.module, session.context)
        deadline = plan_final_deadline(session, network, state.scored_sample_count)
        state.final_phase = Phase(name, state.get_remaining_fraction(), deadline=deadline)
    return finish_network(session, state, network, augment=symmetry.augment if symmetry else None)


def select_model(session: FitSession, task: FitTask, state: SelectionState) -> list[Candidate]:
    """Return every model that was tried, the chosen one first. `state` is empty, or comes from a checkpoint."""
    if spec := get_requested_spec(task):
        _check_compatibility(spec, task)
    seconds = session.get_remaining_seconds()
    min_seconds = estimate_minimum_seconds(spec, task) if spec and not spec.is_closed_form else 0
    if seconds is not None and seconds < min_seconds and not state.networks:
        raise BudgetExhaustedError
    if spec is None:
        return select_automatically(session, task, state)
    if not spec.is_closed_form:
        return [_fit_network(session, task, state, spec)]
    if candidates := fit_closed_forms(task, [spec], count_affordable_samples(task, seconds)):
        return candidates
    raise ValueError(f"{spec.name} cannot fit this data: the output points are not a function of the inputs")
