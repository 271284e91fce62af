"""The proper orthogonal decomposition of a few snapshots of very many points."""

import torch
from torch import Tensor

from flowop.spaces.bases import Basis
from flowop.spaces.space import Space

CHUNK_POINTS = 2**13
MIN_RELATIVE_ENERGY = 1e-13


def compute_chunked_pod(snapshots: Tensor, space: Space, max_rank: int, tolerance: float) -> tuple[Basis, float]:
    """Return `Basis.pod` in L², truncated to `tolerance`, and its relative truncation error.

    It makes three passes over chunks of points, and allocates nothing large but the result.

    Args:
        snapshots: Functions of shape (batch, *points, 1), not all zero.
        space: Their points.
        max_rank: The maximum number of functions.
        tolerance: The relative truncation error of `snapshots` that is small enough.
    """
    vectors, weights = snapshots.flatten(1), space.weights().flatten()
    chunks = [slice(start, start + CHUNK_POINTS) for start in range(0, len(weights), CHUNK_POINTS)]
    gram = torch.zeros(len(vectors), len(vectors), dtype=torch.float64)
    for chunk in chunks:
        values = vectors[:, chunk].double()
        gram += (values * weights[chunk]) @ values.T
    energies, eigenvectors = (values.flip(-1) for values in torch.linalg.eigh(gram))
    tail_energies = torch.nn.functional.pad(energies.clamp(min=0), (0, 1)).flip(0).cumsum(0).flip(0)
    errors = (tail_energies[1:] / tail_energies[0]).sqrt()
    numerical_rank = int((energies > MIN_RELATIVE_ENERGY * energies[0]).sum())
    rank = min(max_rank, numerical_rank, 1 + int((errors > tolerance).sum()))

    basis, combinations = Basis(space, rank), (eigenvectors[:, :rank] / energies[:rank].sqrt()).T
    products = torch.zeros(rank, rank, dtype=torch.float64)
    for chunk in chunks:
        basis.functions[:, chunk] = functions = combinations @ vectors[:, chunk].double()
        products += (functions * weights[chunk]) @ functions.T
    # Rounding in `gram` leaves the weakest functions only roughly orthonormal.
    correction = torch.linalg.inv(torch.linalg.cholesky(products))
    for chunk in chunks:
        basis.functions[:, chunk] = functions = correction @ basis.functions[:, chunk]
        basis.duals[:, chunk] = functions * weights[chunk]
    return basis, errors[rank - 1].item()
