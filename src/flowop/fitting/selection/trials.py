"""Short trials of the suitable networks, after which the best one gets the rest of the budget."""

from flowop.fitting.planning.bases import choose_basis
from flowop.fitting.preparation.task import FitTask
from flowop.fitting.selection.network import Network, create_network
from flowop.fitting.selection.phases import run_phase
from flowop.fitting.selection.state import Phase, SelectionState
from flowop.fitting.session import FitSession
from flowop.models.registry import ModelSpec, list_candidate_networks

TRIAL_FRACTION = 0.08
"""The fraction of the budget that each network gets in the first round."""
SECOND_ROUND_LENGTH = 1.5
CLOSE_ERROR_RATIO = 0.8
"""The best two networks get a second round if their errors are within this ratio."""
RECURRENT_TRIAL_LENGTH = 2.5
MIN_TRAINING_SECONDS = 0.5
LOW_RANK = 20


def _list_candidates(task: FitTask) -> list[ModelSpec]:
    samples = task.training_samples

    def has_low_rank_inputs() -> bool:
        if samples.has_missing:
            return False
        basis = choose_basis(samples.take_subsample()[0][: 3 * LOW_RANK], task.source, task.options, None)[0]
        return basis.rank <= LOW_RANK

    return list_candidate_networks(
        task.source,
        task.target,
        has_gram=task.dataset.gram is not None,
        has_function_inputs=task.input_normalizer.has_fields,
        continuous=task.options.continuous,
        has_low_rank_inputs=has_low_rank_inputs,
    )


def _starts_at_rest(task: FitTask) -> bool:
    """Return whether the outputs agree at the first node and not at the last, as causal responses do."""
    deviations = task.training_samples.take_subsample()[1].std(0)
    return bool(deviations[0].norm() < 0.05 * deviations[-1].norm())


def create_trial(model: str, budget_seconds: float | None, length: float = 1) -> Phase:
    return Phase(model, length * TRIAL_FRACTION, length * TRIAL_FRACTION * (budget_seconds or 0))


def plan_first_round(task: FitTask, state: SelectionState, budget_seconds: float | None) -> None:
    """Create the candidate networks and their trials, or only the first network if trials would be too short."""
    specs = _list_candidates(task)
    epochs = state.networks.setdefault(specs[0].name, create_network(specs[0], task, state.fold_task)).plan.epochs
    is_too_short = (
        epochs * TRIAL_FRACTION < 1 if epochs else (budget_seconds or 0) * TRIAL_FRACTION < MIN_TRAINING_SECONDS
    )
    if len(specs) == 1 or is_too_short:
        state.trial_rounds = [[], []]
        return
    for spec in specs[1:]:
        state.networks.setdefault(spec.name, create_network(spec, task, state.fold_task))
    # A recurrent model is the slowest to converge, so it gets longer where it is likely to win.
    lengths = [RECURRENT_TRIAL_LENGTH if spec.is_recurrent and _starts_at_rest(task) else 1 for spec in specs]
    trials = [create_trial(spec.name, budget_seconds, length) for spec, length in zip(specs, lengths, strict=True)]
    state.trial_rounds = [trials]


def _rank_networks(state: SelectionState, phases: list[Phase]) -> list[Network]:
    return sorted((state.networks[phase.model] for phase in phases), key=lambda network: network.get_candidate().error)


def plan_second_round(state: SelectionState) -> None:
    first_round = state.trial_rounds[0]
    best, second = (network.get_candidate() for network in _rank_networks(state, first_round)[:2])
    budget_seconds = first_round[0].seconds / first_round[0].fraction
    finalists = (best, second) if best.error > CLOSE_ERROR_RATIO * second.error else ()
    trials = [create_trial(finalist.architecture.name, budget_seconds, SECOND_ROUND_LENGTH) for finalist in finalists]
    state.trial_rounds.append(trials)


def run_trials(session: FitSession, task: FitTask, state: SelectionState) -> Network:
    """Run the trials that have not finished, and return the most promising network."""
    if not state.trial_rounds:
        plan_first_round(task, state, session.get_remaining_seconds())
    for phase in state.trial_rounds[0]:
        run_phase(session, state.networks[phase.model], phase)
    if len(state.trial_rounds) == 1:
        plan_second_round(state)
    for phase in state.trial_rounds[1]:
        run_phase(session, state.networks[phase.model], phase)
    if state.final_phase:
        return state.networks[state.final_phase.model]
    last_round = state.trial_rounds[1] or state.trial_rounds[0]
    return _rank_networks(state, last_round)[0] if last_round else next(iter(state.networks.values()))
