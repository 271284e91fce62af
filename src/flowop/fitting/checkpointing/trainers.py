"""Convert a trainer's `state_dict` to and from its record and tensors."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from flowop.fitting.checkpointing.records import TrainerRecord
from flowop.surrogate.serialization.states import select_tensors
from flowop.surrogate.serialization.weights import get_stored_keys
from flowop.training.trainer import TrainerState, TrainingResult


def add_prefix(prefix: str, tensors: Mapping[str, Tensor | None]) -> dict[str, Tensor]:
    return {prefix + key: values for key, values in tensors.items() if values is not None}


def encode_weights(module: nn.Module, weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return `weights`, a `state_dict` of `module`, under their stored keys."""
    return {prefix + stored_key: weights[key] for key, stored_key in get_stored_keys(module).items()}


def _decode_weights(module: nn.Module, tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key: tensors[prefix + stored_key] for key, stored_key in get_stored_keys(module).items()}


def _encode_number(number: float) -> float | None:
    return None if number == math.inf else number


def _decode_number(number: float | None) -> float:
    return math.inf if number is None else number


def encode_trainer(module: nn.Module, state_dict: Mapping[str, Any]) -> tuple[TrainerRecord, dict[str, Tensor | None]]:
    state: TrainerState = state_dict["state"]
    result: TrainingResult = state_dict["result"]
    optimizer, sampler = state_dict["optimizer"], state_dict["sampler"]
    tensors = {
        **encode_weights(module, state_dict["weights"], "weights."),
        **encode_weights(module, state_dict["best_weights"], "best_weights."),
        "rng": state_dict["rng_state"],
        "epoch_rng": sampler["epoch_rng_state"],
        "errors": result.errors,
        "predictions": result.predictions,
    }
    for index, group in enumerate(optimizer["groups"]):
        tensors |= add_prefix(f"optimizer.{index}.", group)
    record = TrainerRecord(
        progress=state.progress,
        stage_index=state.stage_index,
        batch_index=sampler["batch_index"],
        step_count=result.step_count,
        seen_count=result.seen_count,
        recovery_count=result.recovery_count,
        skipped_count=state.skipped_count,
        validation_count=state.validation_count,
        validated_stage_index=state.validated_stage_index,
        validation_seconds=state.validation_seconds,
        best_error=_encode_number(result.error),
        running_error=state.running_error,
        weight_decay=state.weight_decay,
        low_precision=state.low_precision,
        history=result.history,
        optimizer_step_count=optimizer["step_count"],
        optimizer_group_count=len(optimizer["groups"]),
        typical_gradient_norm=_encode_number(optimizer["typical_norm"]),
    )
    return record, tensors


def _decode_result(record: TrainerRecord, tensors: Mapping[str, Tensor]) -> TrainingResult:
    return TrainingResult(
        error=_decode_number(record.best_error),
        errors=tensors.get("errors"),
        predictions=tensors.get("predictions"),
        step_count=record.step_count,
        seen_count=record.seen_count,
        recovery_count=record.recovery_count,
        history=record.history,
    )


def decode_trainer(module: nn.Module, record: TrainerRecord, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    state = TrainerState(
        progress=record.progress,
        stage_index=record.stage_index,
        validation_count=record.validation_count,
        validated_stage_index=record.validated_stage_index,
        validation_seconds=record.validation_seconds,
        running_error=record.running_error,
        weight_decay=record.weight_decay,
        low_precision=record.low_precision,
        skipped_count=record.skipped_count,
    )
    optimizer = {
        "step_count": record.optimizer_step_count,
        "typical_norm": _decode_number(record.typical_gradient_norm),
        "groups": [select_tensors(tensors, f"optimizer.{index}.") for index in range(record.optimizer_group_count)],
    }
    return {
        "weights": _decode_weights(module, tensors, "weights."),
        "best_weights": _decode_weights(module, tensors, "best_weights."),
        "optimizer": optimizer,
        "sampler": {"epoch_rng_state": tensors["epoch_rng"], "batch_index": record.batch_index},
        "rng_state": tensors["rng"],
        "state": state,
        "result": _decode_result(record, tensors),
    }
