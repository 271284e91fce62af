"""`model="auto"`: try the closed forms and the suitable networks within one budget, and keep the best."""

import numpy as np
import torch

from flowop.fitting.candidate import Candidate
from flowop.fitting.closed_forms.costs import count_affordable_samples, count_pilot_samples, estimate_seconds
from flowop.fitting.closed_forms.solver import extrapolate_error, find_incompatibility, fit_closed_forms
from flowop.fitting.planning.timing import estimate_minimum_seconds
from flowop.fitting.preparation.splits import DEFAULT_SECONDS
from flowop.fitting.preparation.task import FitTask
from flowop.fitting.selection.cross_validation import finish_network, plan_cross_validation
from flowop.fitting.selection.network import Network
from flowop.fitting.selection.phases import plan_final_deadline
from flowop.fitting.selection.state import ClosedFormPlan, Phase, SelectionState
from flowop.fitting.selection.trials import MIN_TRAINING_SECONDS, run_trials
from flowop.fitting.session import FitSession
from flowop.models.registry import DEFAULT_NETWORK, list_closed_forms

EXACT_ERROR = 1e-4
"""No network in float32 gets below this error, so a closed form that does ends the search."""
NETWORK_MARGIN = 0.9
"""A network is scored on few samples, which also chose its weights, so it must beat a closed form by this factor."""


def _solve_closed_forms(task: FitTask, sample_count: int) -> list[Candidate]:
    """Return the closed forms on this many samples, the best first."""
    candidates = fit_closed_forms(task, list_closed_forms(), sample_count) if sample_count else []
    return sorted(candidates, key=lambda candidate: candidate.error)


def _run_pilot(session: FitSession, task: FitTask) -> tuple[ClosedFormPlan, list[Candidate]]:
    seconds = session.get_remaining_seconds()
    count = count_affordable_samples(task, seconds and seconds / 3)
    if task.options.continuous or find_incompatibility(task):
        return ClosedFormPlan(0, count), []
    is_cheap = estimate_seconds(task, count) < 0.03 * (seconds or DEFAULT_SECONDS)
    plan = ClosedFormPlan(count if is_cheap else min(count, count_pilot_samples(task)), count)
    pilots = _solve_closed_forms(task, plan.pilot_count)
    if seconds and (remaining_seconds := session.get_remaining_seconds()) is not None:
        plan.slowdown = max(1.0, (seconds - remaining_seconds) / estimate_seconds(task, plan.pilot_count))
    return plan, pilots


def _limit_sample_count(task: FitTask, plan: ClosedFormPlan, seconds: float) -> None:
    if task.options.seconds:
        plan.sample_count = min(plan.sample_count, count_affordable_samples(task, seconds / plan.slowdown))


def _plan_final_phase(session: FitSession, state: SelectionState, network: Network, pilots: list[Candidate]) -> Phase:
    """Divide the remaining time between `network` and the closed forms on all the samples that they can afford."""
    task, plan = network.task, state.closed_forms
    assert plan is not None
    deadline = plan_final_deadline(session, network, state.scored_sample_count)
    # A network that has had no trial needs most of the rest to show that it would win.
    _limit_sample_count(task, plan, (deadline - session.get_shared_time()) / (2 if state.trial_rounds[0] else 3))
    plan.is_pending = bool(pilots) and len(pilots[0].validation_indices) < plan.sample_count
    if plan.is_pending:
        plan.expected_error = extrapolate_error(task, pilots, plan.sample_count)
        plan.reserved_seconds = 1.2 * plan.slowdown * estimate_seconds(task, plan.sample_count)
    name = network.plan.architecture.name
    return Phase(name, state.get_remaining_fraction(), deadline=deadline - plan.reserved_seconds)


def _beats_closed_form(network: Candidate, closed_form: Candidate) -> bool:
    """Compare on the samples that have scored both."""
    scored_indices = network.validation_indices, closed_form.validation_indices
    _, *positions = np.intersect1d(*scored_indices, return_indices=True)
    network_positions, closed_form_positions = map(torch.from_numpy, positions)
    network_errors, closed_form_errors = network.errors[network_positions], closed_form.errors[closed_form_positions]
    has_lower_mean = network_errors.mean() < NETWORK_MARGIN * closed_form_errors.mean()
    return bool(has_lower_mean and (network_errors < closed_form_errors).float().mean() >= 0.5)


def select_automatically(session: FitSession, task: FitTask, state: SelectionState) -> list[Candidate]:
    """Return every model that was tried, the chosen one first."""
    if state.closed_forms is None:
        state.closed_forms, closed_forms = _run_pilot(session, task)
    else:
        closed_forms = _solve_closed_forms(task, state.closed_forms.pilot_count)
    plan = state.closed_forms

    seconds = session.get_remaining_seconds()
    min_seconds = MIN_TRAINING_SECONDS + 10 * estimate_minimum_seconds(DEFAULT_NETWORK, task)
    lacks_time = seconds is not None and seconds < min_seconds
    if closed_forms and not state.networks and (closed_forms[0].error < EXACT_ERROR or lacks_time):
        _limit_sample_count(task, plan, (seconds or 0) / 2)
        return _solve_closed_forms(task, plan.sample_count) if plan.sample_count > plan.pilot_count else closed_forms

    plan_cross_validation(task, state)
    network = run_trials(session, task, state)
    phase = state.final_phase = state.final_phase or _plan_final_phase(session, state, network, closed_forms)

    def rule_out_closed_forms(network_error: float) -> None:
        if plan.is_pending and network_error < plan.expected_error:
            plan.is_pending, plan.is_ruled_out = False, True
            phase.deadline = (phase.deadline or 0) + plan.reserved_seconds

    trained = finish_network(session, state, network, on_error=rule_out_closed_forms)
    if plan.is_pending and not session.is_interrupted:
        closed_forms = _solve_closed_forms(task, plan.sample_count)
    trials = [other.get_candidate() for other in state.networks.values() if other is not network and other.scores]
    if not closed_forms or plan.is_ruled_out or _beats_closed_form(trained, closed_forms[0]):
        return [trained, *closed_forms, *trials]
    return [closed_forms[0], trained, *closed_forms[1:], *trials]
