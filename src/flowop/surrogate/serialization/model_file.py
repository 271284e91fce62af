"""Save and load a model."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor

from flowop.files import write_atomically
from flowop.messages import emit_warning, format_option
from flowop.surrogate.serialization import states, validation
from flowop.surrogate.serialization.architectures import decode_architecture
from flowop.surrogate.serialization.container import (
    CORRUPT_FILE_MESSAGE,
    MALFORMED_CONTENT_ERRORS,
    decode_container,
    encode_container,
)
from flowop.surrogate.serialization.migrations import migrate
from flowop.surrogate.serialization.records import decode_record, encode_record
from flowop.surrogate.serialization.schemas import decode_schema
from flowop.surrogate.serialization.states import FORMAT as FORMAT
from flowop.surrogate.serialization.weights import build_module
from flowop.surrogate.state import ModelState

MODEL_FILE = "model.safetensors"
"""The name of the model file in a run directory."""


def warn_about_training_inputs(state: ModelState, path: Path) -> None:
    """Warn if `path`, to which the model was saved or exported, holds its training inputs."""
    if state.architecture.config.stores_training_inputs:
        emit_warning(
            f"{path} holds every training input, as the centers of {state.architecture.name}. "
            f"A model fitted with {format_option('model', 'auto')} holds none."
        )


def save_model(state: ModelState, path: Path, overwrite: bool = False) -> None:
    """Write a model file atomically.

    Args:
        state: The model.
        path: The file to write.
        overwrite: Whether to replace an existing file.
    """
    record, tensors = states.encode_state(state)
    try:
        validation.check_finite_tensors(tensors)
    except ValueError as error:
        raise ValueError(f"{path}: the model is not saved, because {error}") from None
    content = encode_container(json.dumps(encode_record(record)), tensors)
    with write_atomically(path, overwrite) as stream:
        stream.write(content)
    warn_about_training_inputs(state, path)


def _decode_state(header: dict[str, Any], tensors: dict[str, Tensor]) -> ModelState:
    validation.check_finite_tensors(tensors)
    validation.check_finite_numbers("header", header)
    record = decode_record(header, states.ModelRecord)
    validation.check_sizes(record.architecture, sum(values.numel() for values in tensors.values()))

    architecture = decode_architecture(record.architecture, tensors)
    schema = decode_schema(record.schema, architecture.source, architecture.target)
    normalizers = states.decode_normalizers(record, tensors, schema)
    time_stepping = None if record.time_stepping is None else states.decode_time_stepping(record.time_stepping)
    validation.check_consistency(architecture, schema, normalizers, time_stepping)

    return ModelState(
        module=build_module(architecture, states.select_tensors(tensors, states.WEIGHTS_PREFIX)),
        architecture=architecture,
        schema=schema,
        normalizers=normalizers,
        time_stepping=time_stepping,
        masks_outputs=record.masks_outputs,
        calibration=states.decode_calibration(tensors),
        ood_detector=states.decode_ood_detector(tensors),
        metrics=record.metrics,
    )


def load_model(path: Path) -> ModelState:
    """Read a model file of any format onto the CPU, or raise `ValueError`.

    Args:
        path: The file, or a run directory that holds it.
    """
    path = path / MODEL_FILE if path.is_dir() else path
    if not path.is_file():
        raise ValueError(f"{path}: no such model file")
    try:
        header, tensors = decode_container(path, FORMAT)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error.__cause__
    try:
        return _decode_state(*migrate(header, tensors))
    except (*MALFORMED_CONTENT_ERRORS, AssertionError) as error:
        raise ValueError(f"{path}: {CORRUPT_FILE_MESSAGE}") from error
    except ValueError as error:
        raise ValueError(f"{path}: invalid model file: {error}") from None
