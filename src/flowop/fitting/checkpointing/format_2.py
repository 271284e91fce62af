"""Everything that is known about the checkpoints of format 2, and about the runs that flowop 0.2 finished.

Such a checkpoint holds the weights and the trainer's state of each phase, but no split, plan or decision. Those are
made again, with the sizes of the stored weights. Its digest of the data cannot be recomputed, so the stored validation
predictions, which depend on the validation samples and on the statistics of the training samples, take its place.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from flowop.data.dataset import FunctionDataset
from flowop.fitting.checkpointing.fingerprints import OtherDataError, check_same_options, encode_options
from flowop.fitting.checkpointing.records import TrainerRecord
from flowop.fitting.checkpointing.trainers import add_prefix, decode_trainer
from flowop.fitting.preparation.builder import create_task, mark_query_only, prepare_dataset
from flowop.fitting.preparation.task import FitTask
from flowop.fitting.selection.dispatch import get_requested_spec
from flowop.fitting.selection.network import Network, create_network
from flowop.fitting.selection.state import SelectionState
from flowop.fitting.selection.trials import create_trial, plan_first_round, plan_second_round
from flowop.fitting.session import FitSession
from flowop.models.registry import get_spec
from flowop.options import FitOptions
from flowop.surrogate.serialization.weights import build_module, export_weights, import_weights
from flowop.surrogate.state import ModelState
from flowop.training import Samples, TrainingResult

PREDICTION_TOLERANCES = {"cpu": 1e-4, "cuda": 3e-3}
STATISTICS_TOLERANCE = 1e-9
# For each size, the weights that show it, with the axis of that length. The first pattern that matches decides.
SIZE_PATTERNS = {
    "width": (
        (r"steps\.weight_hh_l0", 1),
        (r"(?:network\.|encoder\.)?flow\.fields\.0\.operator(?:\.terms\.0)?\.weight", 0),
        (r"layers\.0\.operator\.terms\.0\.weight", 0),
        (r"branch\.0\.weight", 0),
    ),
    "input_rank": ((r"input_basis\.functions", 0),),
    "output_rank": ((r"output_basis\.functions", 0),),
}
SPECTRAL_PATTERN = r"(?:encoder\.)?flow\.fields\.0\.operator\.terms\.1\.weights\.\d"
LAYER_PATTERN = r"(?:fields|layers)\.(\d+)\.operator"


def _find_shapes(weights: Mapping[str, Tensor], pattern: str) -> list[torch.Size]:
    """Return the shapes of the weights that match `pattern`, inside any wrappers."""
    return [values.shape for key, values in sorted(weights.items()) if re.fullmatch(rf"(?:model\.)*{pattern}", key)]


def _infer_sizes(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the hyperparameters that the shapes of `weights` reveal."""
    sizes: dict[str, Any] = {}
    for name, patterns in SIZE_PATTERNS.items():
        if lengths := [shape[axis] for pattern, axis in patterns for shape in _find_shapes(weights, pattern)]:
            sizes[name] = lengths[0]
    if layer_indices := [int(match[1]) for key in weights if (match := re.search(LAYER_PATTERN, key))]:
        sizes["depth"] = max(layer_indices) + 1
    # A factorized spectral operator has a weight for each axis, with an entry for each wavenumber from zero.
    if shapes := _find_shapes(weights, SPECTRAL_PATTERN):
        sizes["modes"] = tuple(max(1, 2 * (shape[0] - 1)) for shape in shapes)
    return sizes


def _has_shapes(module: nn.Module, weights: Mapping[str, Tensor]) -> bool:
    return {key: w.shape for key, w in export_weights(module).items()} == {key: w.shape for key, w in weights.items()}


def _restore_network(task: FitTask, name: str, weights: Mapping[str, Tensor]) -> Network:
    network = create_network(get_spec(name), task)
    if _has_shapes(network.module, weights):
        import_weights(network.module, weights)
        return network
    architecture = network.plan.architecture
    sizes = {key: value for key, value in _infer_sizes(weights).items() if architecture.spec.has_field(key)}
    architecture = replace(architecture, config=msgspec.structs.replace(architecture.config, **sizes))
    try:
        module = build_module(architecture, weights)
    except ValueError:
        raise OtherDataError from None
    return Network(task, replace(network.plan, architecture=architecture), module.to(task.device), network.metrics)


def _convert_result(outcome: Mapping[str, Any]) -> TrainingResult:
    counters = outcome["steps"], outcome["seen"], outcome["recoveries"]
    return TrainingResult(outcome["error"], outcome["errors"], outcome["predictions"], *counters, outcome["history"])


def _convert_trainer(network: Network, phase: Mapping[str, Any]) -> dict[str, Any]:
    control, outcome, optimizer = phase["control"], phase["outcome"], phase["optimiser"]
    tensors = add_prefix("weights.", phase["weights"]) | add_prefix("best_weights.", phase["best"])
    tensors |= add_prefix("", {"errors": outcome["errors"], "predictions": outcome["predictions"]})
    tensors |= {"rng": phase["generator"], "epoch_rng": phase["place"]["shuffled_from"]}
    for index, (first_moment, second_moment, covariances, bases) in enumerate(optimizer["stacks"]):
        group = {"first_moment": first_moment, "second_moment": second_moment}
        for kind, matrices in (("covariance", covariances), ("basis", bases)):
            group |= {f"{'row' if axis == 2 else 'column'}_{kind}": matrix for axis, matrix in matrices}
        tensors |= add_prefix(f"optimizer.{index}.", group)
    record = TrainerRecord(
        progress=control["progress"],
        stage_index=min(control["stage"], len(network.plan.stages) - 1),
        batch_index=phase["place"]["taken"],
        step_count=outcome["steps"],
        seen_count=outcome["seen"],
        recovery_count=outcome["recoveries"],
        skipped_count=control["skipped"],
        validation_count=control["validations"],
        validated_stage_index=control["validated_stage"],
        validation_seconds=control["validation_seconds"],
        best_error=outcome["error"],
        running_error=control["running_error"],
        weight_decay=control["weight_decay"],
        low_precision=control["low_precision"],
        history=outcome["history"],
        optimizer_step_count=optimizer["steps"],
        optimizer_group_count=len(optimizer["stacks"]),
        typical_gradient_norm=optimizer["norm"],
    )
    return decode_trainer(network.module, record, tensors)


def _reproduces_validation(network: Network, samples: Samples, result: TrainingResult) -> bool:
    assert result.predictions is not None
    assert result.errors is not None
    errors, predictions = (values.cpu().nan_to_num() for values in samples.validate(network.module))
    tolerance = PREDICTION_TOLERANCES.get(network.task.device.type, PREDICTION_TOLERANCES["cuda"])
    expected = result.predictions.nan_to_num()
    if predictions.shape != expected.shape:
        return False
    has_same_errors = torch.allclose(errors, result.errors, rtol=tolerance, atol=tolerance / 10)
    return has_same_errors and bool((predictions - expected).norm() <= tolerance * expected.norm())


class Format2Checkpoint:
    fingerprint = None

    def __init__(self, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        if "state" not in header:
            raise ValueError("the file is not a checkpoint")
        state = json.loads(
            header["state"], object_hook=lambda part: tensors[part["tensor"]] if "tensor" in part else part
        )
        self.options = state["settings"]
        for name in ("symmetry", "vectors", "odd"):
            if isinstance(self.options.get(name), str):
                self.options[name] = [self.options[name]]
        self.elapsed_seconds, self.metric_records = state["elapsed"], state["records"]
        self._phases = [(key.partition(" from step ")[0], phase) for key, phase in state["spells"].items()]

    def _restore_phase(self, network: Network, phase: Mapping[str, Any]) -> bool:
        """Load the phase into its network. Return whether it had validation predictions to check the data with."""
        result = _convert_result(phase["outcome"])
        import_weights(network.module, phase["best"])
        has_predictions = result.predictions is not None
        if has_predictions and not any(
            _reproduces_validation(network, stage.validation, result) for stage in network.config.stages
        ):
            raise OtherDataError
        if "control" in phase:
            network.resumed_trainer_state = _convert_trainer(network, phase)
        else:
            network.add_result(result)
        return has_predictions

    def restore(self, session: FitSession, dataset: FunctionDataset) -> tuple[FitTask, SelectionState]:
        try:
            return self._restore_fit(session, dataset)
        except OtherDataError:
            if not dataset.input_geometry.meshes or not dataset.input_geometry.space.is_per_sample:
                raise
        # With only parameters as inputs, the points of mesh files were queries then, and are an input now.
        return self._restore_fit(session, mark_query_only(dataset))

    def _restore_fit(self, session: FitSession, dataset: FunctionDataset) -> tuple[FitTask, SelectionState]:
        task = create_task(dataset, session.options, session.device, session.start, transforms_outputs=False)
        state = SelectionState()
        for name, phase in dict(self._phases).items():
            state.networks[name] = _restore_network(task, name, phase["best"])
        if get_requested_spec(task) is None:
            plan_first_round(task, state, task.options.seconds)
        elif task.options.symmetry:
            state.trial_rounds = [[create_trial(self._phases[0][0], task.options.seconds)]]

        is_checked = False
        for name, phase in self._phases:
            is_checked |= self._restore_phase(state.networks[name], phase)
            pending = [trial for trials in state.trial_rounds for trial in trials if not trial.is_finished]
            if "control" not in phase and (trial := next((trial for trial in pending if trial.model == name), None)):
                trial.is_finished = True
                if len(pending) == 1 and len(state.trial_rounds) == 1 and len(state.trial_rounds[0]) > 1:
                    plan_second_round(state)
        if not is_checked:
            session.warn(
                "The checkpoint is from an earlier flowop and has no validation yet, so the data is unchecked."
            )
        return task, state


def check_finished_model(
    state: ModelState, dataset: FunctionDataset, options: FitOptions, start: ModelState | None
) -> None:
    """Raise `ValueError` if a model with no record of its options and data cannot have come from these.

    The architecture shows some options. The stored means depend on every training sample, and on the split's seed.
    """
    architecture, metrics = state.architecture, state.metrics
    shown: dict[str, Any] = {"history": state.time_stepping.history if state.time_stepping else 1}
    shown["continuous"] = architecture.continuous
    if options.model != "auto":
        shown["model"] = architecture.name
    for name in filter(architecture.spec.has_field, ("width", "depth", "slope", "kernel", "radius")):
        if getattr(options, name) is not None:
            shown[name] = getattr(architecture.config, name)
    is_single_network = len(metrics.get("tried", ())) == 1 and metrics.get("steps") and not metrics.get("interrupted")
    if options.epochs and is_single_network and not -0.01 < metrics["epochs"] - options.epochs < 1:
        shown["epochs"] = int(metrics["epochs"] + 0.01)
    check_same_options(encode_options(options) | shown, options)

    training = prepare_dataset(dataset, options, start)[0]
    task = create_task(training, options, torch.device("cpu"), start, transforms_outputs=False)
    if task.normalizers.keys() != state.normalizers.keys():
        raise OtherDataError
    for role, normalizer in task.normalizers.items():
        stored = state.normalizers[role]
        tolerance = STATISTICS_TOLERANCE * (stored.scale + abs(stored.mean))
        if normalizer.mean.shape != stored.mean.shape or np.any(abs(normalizer.mean - stored.mean) > tolerance):
            raise OtherDataError
