"""Safetensors files with one JSON header and a SHA-256 digest of both, for models and checkpoints."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

HEADER_KEY = "flowop"
DIGEST_KEY = "sha256"
CORRUPT_FILE_MESSAGE = "the file is truncated, damaged or not a model"
MALFORMED_CONTENT_ERRORS = (
    safetensors.SafetensorError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
)
"""What malformed content raises, besides `ValueError`."""


def _compute_digest(header: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    includes_dtypes = json.loads(header)["format"] > 1
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{list(tensor.shape)}{tensor.dtype if includes_dtypes else ''}".encode())
        digest.update(tensor.numpy().ravel().data)
    return digest.hexdigest()


def encode_container(header: str, tensors: Mapping[str, Tensor]) -> bytes:
    """Return the content of a file. `header` is a JSON object with an integer under the key "format"."""
    tensors = {name: values.detach().cpu().contiguous() for name, values in tensors.items()}
    return safetensors.torch.save(tensors, {HEADER_KEY: header, DIGEST_KEY: _compute_digest(header, tensors)})


def _read_safetensors(source: Path | bytes) -> tuple[dict[str, str], dict[str, Tensor]]:
    if isinstance(source, bytes):
        tensors = safetensors.torch.load(source)
        header_end = 8 + int.from_bytes(source[:8], "little")
        metadata = json.loads(source[8:header_end]).get("__metadata__")
    else:
        # The file is memory-mapped, so a large file of another kind is rejected without being read.
        with safetensors.safe_open(source, "pt") as file:
            metadata = file.metadata()
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if HEADER_KEY not in (metadata or {}):
        raise ValueError("the file is not a flowop model")
    return metadata, tensors


def decode_container(source: Path | bytes, max_format: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the parsed header and the tensors, or raise `ValueError`.

    Args:
        source: The path or the content of a file.
        max_format: The newest format version that the caller can read.
    """
    try:
        metadata, tensors = _read_safetensors(source)
        header = json.loads(metadata[HEADER_KEY])
        if header["format"] > max_format:
            raise ValueError(f"the file has format {header['format']}, which needs a newer flowop")
        if metadata[DIGEST_KEY] != _compute_digest(metadata[HEADER_KEY], tensors):
            raise ValueError("the file was altered after it was saved: its sha256 digest does not match")
    except (*MALFORMED_CONTENT_ERRORS, json.JSONDecodeError) as error:
        raise ValueError(CORRUPT_FILE_MESSAGE) from error
    return header, {name: values.clone() for name, values in tensors.items()}
