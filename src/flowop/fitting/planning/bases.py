"""Choose the bases of a model, and their ranks, from the training data."""

import math

import numpy as np
import torch
from torch import Tensor

from flowop.messages import format_option
from flowop.options import FitOptions
from flowop.spaces import Basis, Grid, Space
from flowop.spaces.snapshots import compute_chunked_pod
from flowop.training.streams import SampleTensor

MAX_RANK = 128
MAX_SNAPSHOTS = 1000
MIN_SNAPSHOTS_PER_CHANNEL = 8
MAX_SNAPSHOT_VALUES = 2**23
MIN_CHUNKED_POINTS = 2**16


def _separate_channels(snapshots: Tensor, space: Space) -> Tensor:
    """All channels share the basis, so each is one more snapshot. One that is constant in space needs only one."""
    channels = [values if values.diff(dim=1).any() else values[:1] for values in snapshots.flatten(1, -2).unbind(-1)]
    count = max(1, MAX_SNAPSHOTS // max(1, sum(len(values) > 1 for values in channels)))
    if count < MIN_SNAPSHOTS_PER_CHANNEL:
        # Channels may be nearly proportional, so each contributes other samples.
        channels = [values.roll(-index * count, 0) for index, values in enumerate(channels)]
    separated = torch.cat([values[:count] for values in channels])
    # The decomposition takes cubic time in the number of snapshots.
    stride = max(1, round(len(separated) / MAX_SNAPSHOTS))
    return separated[::stride].reshape(-1, *space.shape, 1)


def choose_basis(
    values: SampleTensor, space: Space, options: FitOptions, gram: np.ndarray | None, max_rank: int = MAX_RANK
) -> tuple[Basis, float]:
    """Return the smallest basis that spans `values` to `options.tolerance`, and its relative truncation error."""
    if not space.dim:
        return Basis.spanning(torch.ones(1), space), 0.0
    count = min(MAX_SNAPSHOTS, max(MAX_RANK, MAX_SNAPSHOT_VALUES // math.prod(space.shape)))
    snapshots = values[:count].cpu().nan_to_num()
    if snapshots.shape[-1] > 1:
        snapshots = _separate_channels(snapshots, space)
    inner_product = options.inner_product if gram is None else gram
    if options.basis == "pod":
        nonzero_snapshots = snapshots if snapshots.any() else snapshots + 1
        if math.prod(space.shape) >= MIN_CHUNKED_POINTS and gram is None and options.inner_product == "L2":
            return compute_chunked_pod(nonzero_snapshots, space, max_rank, options.tolerance)
        basis = Basis.pod(nonzero_snapshots, space, max_rank, inner_product)
    elif isinstance(space, Grid):
        build_basis = Basis.fourier if options.basis == "fourier" else Basis.cosine
        basis = build_basis(space, min(max_rank, math.prod(max(1, size - 2) for size in space.shape)), inner_product)
    else:
        raise ValueError(f"{format_option('basis', options.basis)} needs a grid: on points, use pod")
    basis = basis.truncated(snapshots, options.tolerance)
    return basis, basis.truncation_errors(snapshots)[-1].item()
