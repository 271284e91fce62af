"""Device selection, and the chunk size that suits a device."""

import math
import os
from collections.abc import Callable, Iterator
from itertools import chain

import torch
from torch import Tensor, nn

from flowop.messages import format_option
from flowop.spaces import Space

CHUNK_POINTS = 2**14
"""The points that a CPU evaluates at once. Larger chunks fall out of its cache and are no faster."""


def select_device(name: str | None) -> torch.device:
    """Return the named device, or else a CUDA GPU if there is one. Under torchrun, each process gets its own."""
    if name in (None, "cuda") and torch.cuda.is_available() and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except RuntimeError, AssertionError, ImportError, TypeError:
        raise ValueError(f"{format_option('device', name)}: expected an available device with float64") from None
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def get_device(module: nn.Module) -> torch.device:
    return next(chain(module.parameters(), module.buffers())).device


def compute_chunk_size(source: Space, target: Space, device: torch.device) -> int:
    """Return the number of samples that a model should evaluate at once."""
    point_count = max(64, math.prod(source.shape), math.prod(target.shape))
    return max(1, (CHUNK_POINTS if device.type == "cpu" else 16 * CHUNK_POINTS) // point_count)


def iterate_chunks(
    sample_count: int, source: Space, target: Space, device: torch.device
) -> Iterator[tuple[slice, Space, Space]]:
    """Yield each slice of samples to evaluate at once, with the source and target spaces of those samples."""
    chunk_size = compute_chunk_size(source, target, device)
    for start in range(0, sample_count, chunk_size):
        samples = slice(start, start + chunk_size)
        chunk_source = source.take(samples)
        yield samples, chunk_source, chunk_source if target is source else target.take(samples)


@torch.no_grad()
def predict_in_chunks(
    model: Callable[..., Tensor], inputs: Tensor, source: Space, target: Space, **keywords: int
) -> Tensor:
    """Return `model(inputs, source, target, **keywords)`, evaluated in chunks and without gradients."""
    chunks = iterate_chunks(len(inputs), source, target, inputs.device)
    results = [model(inputs[samples], *spaces, **keywords) for samples, *spaces in chunks]
    return torch.cat(results) if len(results) > 1 else results[0]
