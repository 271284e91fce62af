"""Convert the state of a fit to and from a checkpoint of the current format."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from flowop.data.dataset import FunctionDataset
from flowop.data.geometry import get_bounding_grid
from flowop.fitting.checkpointing.fingerprints import encode_options
from flowop.fitting.checkpointing.records import (
    FORMAT,
    CheckpointRecord,
    CrossValidationRecord,
    NetworkRecord,
    PlanRecord,
)
from flowop.fitting.checkpointing.trainers import add_prefix, decode_trainer, encode_trainer, encode_weights
from flowop.fitting.planning.folds import create_fold_task
from flowop.fitting.planning.plan import TrainingPlan
from flowop.fitting.preparation.builder import mark_query_only
from flowop.fitting.preparation.splits import Split
from flowop.fitting.preparation.task import FitTask, TrajectoryTask
from flowop.fitting.selection.network import Network
from flowop.fitting.selection.state import CrossValidation, SelectionState
from flowop.fitting.session import FitSession
from flowop.surrogate.normalization import Normalizer
from flowop.surrogate.serialization.architectures import decode_architecture, encode_architecture
from flowop.surrogate.serialization.container import encode_container
from flowop.surrogate.serialization.records import decode_record, encode_record
from flowop.surrogate.serialization.states import (
    NORMALIZER_ARRAYS,
    NormalizerRecord,
    decode_time_stepping,
    select_tensors,
)
from flowop.surrogate.serialization.states import decode_arrays as decode_arrays
from flowop.surrogate.serialization.states import encode_arrays as encode_arrays
from flowop.surrogate.serialization.states import encode_time_stepping as encode_time_stepping
from flowop.surrogate.serialization.weights import build_module

SPLIT_ARRAYS = {"training": "training", "validation": "validation", "calibration": "calibration"}
"""Attribute name: stored name."""


def _encode_plan(plan: TrainingPlan) -> PlanRecord:
    source, target = map(get_bounding_grid, (plan.architecture.source, plan.architecture.target))
    return PlanRecord(
        architecture=encode_architecture(replace(plan.architecture, source=source, target=target), {}),
        stages=plan.stages,
        learning_rate=plan.learning_rate,
        epochs=plan.epochs,
        low_precision=plan.low_precision,
        gradient_loss_weight=plan.gradient_loss_weight,
        step_counts=plan.step_counts,
    )


def _decode_plan(record: PlanRecord, task: FitTask) -> TrainingPlan:
    source, target = task.get_model_spaces()
    return TrainingPlan(
        architecture=replace(decode_architecture(record.architecture, {}), source=source, target=target),
        stages=record.stages,
        learning_rate=record.learning_rate,
        epochs=record.epochs,
        low_precision=record.low_precision,
        gradient_loss_weight=record.gradient_loss_weight,
        step_counts=record.step_counts,
    )


def _encode_network(network: Network) -> tuple[NetworkRecord, dict[str, Tensor | None]]:
    module, trainer = network.module, network.trainer
    weights = trainer.initial_weights if trainer else module.state_dict()
    tensors: dict[str, Tensor | None] = {"errors": network.errors, **encode_weights(module, weights, "weights.")}
    tensors |= {"predictions": network.predictions, "first_predictions": network.first_predictions}
    trainer_record = None
    if trainer_state := trainer.state_dict() if trainer else network.resumed_trainer_state:
        trainer_record, trainer_tensors = encode_trainer(module, trainer_state)
        tensors |= add_prefix("trainer.", trainer_tensors)
    return NetworkRecord(_encode_plan(network.plan), network.metrics, network.scores, trainer_record), tensors


def _decode_network(
    record: NetworkRecord, tensors: Mapping[str, Tensor], task: FitTask, fold_task: FitTask | None
) -> Network:
    plan = _decode_plan(record.plan, task)
    module = build_module(plan.architecture, select_tensors(tensors, "weights.")).to(task.device)
    network = Network(task, plan, module, record.metrics, tensors.get("errors"), record.scores, fold_task=fold_task)
    network.predictions, network.first_predictions = tensors.get("predictions"), tensors.get("first_predictions")
    if record.trainer:
        network.resumed_trainer_state = decode_trainer(module, record.trainer, select_tensors(tensors, "trainer."))
    return network


def _encode_cross_validation(state: CrossValidation) -> tuple[CrossValidationRecord, dict[str, Tensor]]:
    tensors = {f"folds.{index}": torch.from_numpy(fold) for index, fold in enumerate(state.folds)}
    tensors |= {f"predictions.{index}": values for index, values in enumerate(state.short_predictions)}
    network_record = None
    if state.running_network:
        network_record, network_tensors = _encode_network(state.running_network)
        tensors |= add_prefix("network.", network_tensors)
    return CrossValidationRecord(len(state.folds), state.short_phases, state.long_phase, network_record), tensors


def _decode_cross_validation(
    record: CrossValidationRecord, tensors: Mapping[str, Tensor], task: FitTask
) -> CrossValidation:
    folds = [tensors[f"folds.{index}"].numpy() for index in range(record.fold_count)]
    finished_count = sum(phase.is_finished for phase in record.short_phases)
    predictions = [tensors[f"predictions.{index}"] for index in range(finished_count)]
    state = CrossValidation(
        folds, create_fold_task(task, folds[0]), record.short_phases, predictions, record.long_phase
    )
    if record.running_network:
        fold_task = None if record.long_phase else create_fold_task(task, folds[finished_count])
        network_tensors = select_tensors(tensors, "network.")
        state.running_network = _decode_network(record.running_network, network_tensors, task, fold_task)
    return state


def encode_checkpoint(session: FitSession, task: FitTask, state: SelectionState) -> bytes:
    tensors = encode_arrays(task.split, SPLIT_ARRAYS, "split")
    for role, normalizer in task.normalizers.items():
        tensors |= encode_arrays(normalizer, NORMALIZER_ARRAYS, f"normalization.{role}")
    network_records = []
    for index, network in enumerate(state.networks.values()):
        network_record, network_tensors = _encode_network(network)
        network_records.append(network_record)
        tensors |= add_prefix(f"networks.{index}.", network_tensors)
    cross_validation_record = None
    if state.cross_validation:
        cross_validation_record, cross_validation_tensors = _encode_cross_validation(state.cross_validation)
        tensors |= add_prefix("cross_validation.", cross_validation_tensors)
    record = CheckpointRecord(
        format_version=FORMAT,
        options=encode_options(task.options),
        elapsed_seconds=session.get_time(),
        fingerprint=session.checkpoints.fingerprint.result(),
        metric_records=session.checkpoints.records,
        normalizers=tuple(NormalizerRecord(role, n.has_boundary_distance) for role, n in task.normalizers.items()),
        networks=tuple(network_records),
        trial_rounds=state.trial_rounds,
        final_phase=state.final_phase,
        closed_forms=state.closed_forms,
        cross_validation=cross_validation_record,
        amplitude_channels=task.amplitude_channels,
        is_query_only=task.is_query_only,
        time_stepping=encode_time_stepping(task.time_stepping) if task.time_stepping else None,
    )
    # safetensors rejects tensors that share memory, as the optimizer's moments and the copies of the weights do.
    copies = {key: values.detach().to(torch.device("cpu"), copy=True) for key, values in tensors.items()}
    return encode_container(json.dumps(encode_record(record)), copies)


class Checkpoint:
    """A decoded checkpoint of the current format."""

    def __init__(self, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self._record, self._tensors = decode_record(header, CheckpointRecord), tensors
        self.options, self.fingerprint = self._record.options, self._record.fingerprint
        self.elapsed_seconds, self.metric_records = self._record.elapsed_seconds, self._record.metric_records

    def restore(self, session: FitSession, dataset: FunctionDataset) -> tuple[FitTask, SelectionState]:
        """Return the task and the decisions that were stored for the training samples `dataset`."""
        record, tensors = self._record, self._tensors
        dataset = mark_query_only(dataset) if record.is_query_only else dataset
        normalizers = {
            entry.role: Normalizer(
                variables=dataset.get_variables(entry.role),
                space=dataset.get_geometry(entry.role).space,
                has_boundary_distance=entry.has_boundary_distance,
                **decode_arrays(tensors, NORMALIZER_ARRAYS, f"normalization.{entry.role}"),
            )
            for entry in record.normalizers
        }
        task = (TrajectoryTask if dataset.has_trajectories else FitTask)(
            dataset=dataset,
            split=Split(**decode_arrays(tensors, SPLIT_ARRAYS, "split")),
            normalizers=normalizers,
            options=session.options,
            device=session.device,
            start=session.start,
            amplitude_channels=record.amplitude_channels,
            time_stepping=decode_time_stepping(record.time_stepping) if record.time_stepping else None,
        )
        state = SelectionState({}, record.trial_rounds, record.final_phase, record.closed_forms)
        if record.cross_validation:
            fold_tensors = select_tensors(tensors, "cross_validation.")
            state.cross_validation = _decode_cross_validation(record.cross_validation, fold_tensors, task)
        for index, entry in enumerate(record.networks):
            network = _decode_network(entry, select_tensors(tensors, f"networks.{index}."), task, state.fold_task)
            state.networks[entry.plan.architecture.name] = network
        return task, state
