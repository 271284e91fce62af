"""Orthonormal bases, which map functions to coefficient vectors and back."""

import math
from functools import reduce
from typing import Literal, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from flowop.spaces.axis import Axis
from flowop.spaces.grid import Grid
from flowop.spaces.space import Space

InnerProduct = Literal["L2", "H1"] | Tensor | np.ndarray
type Gram = sparse.sparray | np.ndarray


def _build_stiffness_matrix(axis: Axis) -> sparse.sparray:
    """Return the matrix of ∫u′v′ for piecewise-linear functions."""
    cell_count = axis.cell_count if axis.periodic else axis.size - 1
    identity = sparse.eye_array(axis.size, format="csr")
    differences = identity[np.arange(1, cell_count + 1) % axis.size] - identity[np.arange(cell_count)]
    return differences.T @ sparse.diags_array(1 / axis.get_cell_widths()[:cell_count]) @ differences


def build_gram_matrix(space: Space, inner_product: InnerProduct) -> Gram:
    """Return the matrix G, over the flattened points, with ⟨u, v⟩ = uᵀGv."""
    if space.is_per_sample:
        raise ValueError("space has per-sample points, expected the same points for all samples of a basis")
    size = math.prod(space.shape)
    if not isinstance(inner_product, str):
        gram = torch.as_tensor(inner_product, dtype=torch.float64)
        if gram.shape != (size, size):
            raise ValueError(f"the Gram matrix has shape {tuple(gram.shape)}, expected ({size}, {size})")
        if not gram.allclose(gram.T) or torch.linalg.cholesky_ex(gram).info:
            raise ValueError("the Gram matrix is not symmetric positive definite")
        return gram.numpy()
    mass = sparse.diags_array(space.weights().flatten().numpy())
    if inner_product == "L2":
        return mass
    if inner_product != "H1" or not isinstance(space, Grid):
        raise ValueError(
            f"inner_product={inner_product!r} on {type(space).__name__}, expected 'L2', a Gram matrix, "
            "or 'H1' on a Grid"
        )
    masses = [sparse.diags_array(axis.weights()) for axis in space.axes]
    factors = ([*masses[:i], _build_stiffness_matrix(axis), *masses[i + 1 :]] for i, axis in enumerate(space.axes))
    return sum((reduce(sparse.kron, terms) for terms in factors), mass)


def _apply_gram(gram: Gram, vectors: Tensor) -> Tensor:
    return torch.from_numpy(np.asarray(gram @ vectors.numpy().T)).T


def _flatten_functions(values: Tensor) -> Tensor:
    """Return a float64 matrix of shape (batch × channels, points)."""
    return values.detach().cpu().double().movedim(-1, 1).reshape(len(values) * values.shape[-1], -1)


def _check_rank(rank: int, max_rank: int) -> None:
    if not 1 <= rank <= max_rank:
        raise ValueError(f"rank={rank}, expected an integer in [1, {max_rank}]")


class Basis(nn.Module):
    """Scalar functions ηⱼ, orthonormal in an inner product. Every channel is expanded in the same functions.

    The constructor returns zero functions, for `load_state_dict` to fill. Use a class method to compute a basis.

    Args:
        space: The points of the functions, which must be the same for all samples.
        rank: The number of functions.
        inner_product: "L2", "H1" (on a grid), or a Gram matrix over the flattened points.

    >>> grid = Grid.regular([16], periodic=True)
    >>> wave = 3 * 2**0.5 * torch.sin(2 * torch.pi * grid.coordinates())[None]
    >>> Basis.fourier(grid, 3).encode(wave).flatten().round(decimals=9).abs().tolist()
    [0.0, 0.0, 3.0]
    """

    functions: Tensor
    duals: Tensor

    def __init__(self, space: Space, rank: int, inner_product: InnerProduct = "L2") -> None:
        super().__init__()
        self.space = space
        self.inner_product = inner_product
        for name in ("functions", "duals"):
            self.register_buffer(name, torch.zeros(rank, math.prod(space.shape), dtype=torch.float64))

    @classmethod
    def spanning(cls, functions: Tensor, space: Space, inner_product: InnerProduct = "L2") -> Self:
        """Orthonormalize functions, preserving their order.

        Args:
            functions: Linearly independent functions, of shape (rank, *points).
            space: Their points.
            inner_product: As in `Basis`.
        """
        gram = build_gram_matrix(space, inner_product)
        vectors = _flatten_functions(functions[..., None])
        # One pass loses orthogonality when the functions are nearly dependent; a second restores it.
        for _ in range(2):
            factor, failed_order = torch.linalg.cholesky_ex(vectors @ _apply_gram(gram, vectors).T)
            if failed_order:
                raise ValueError(
                    f"functions[:{int(failed_order)}] are linearly dependent on this space, "
                    "expected independent functions"
                )
            vectors = torch.linalg.solve_triangular(factor, vectors, upper=False)
        basis = cls(space, len(vectors), inner_product)
        basis.functions.copy_(vectors)
        basis.duals.copy_(_apply_gram(gram, vectors))
        return basis

    @classmethod
    def pod(cls, samples: Tensor, space: Space, rank: int | None = None, inner_product: InnerProduct = "L2") -> Self:
        """Compute the proper orthogonal decomposition of samples, in order of decreasing energy.

        Args:
            samples: Functions of shape (batch, *points, channels).
            space: Their points.
            rank: The maximum number of functions. The numerical rank of `samples` also limits it.
            inner_product: As in `Basis`.
        """
        space.check_shape(samples)
        vectors = _flatten_functions(samples)
        gram = build_gram_matrix(space, inner_product)
        energies, eigenvectors = torch.linalg.eigh(vectors @ _apply_gram(gram, vectors).T)
        if energies[-1] <= 0:
            raise ValueError("samples are all zero, expected a non-zero sample to compute a basis")
        _check_rank(len(vectors) if rank is None else min(rank, len(vectors)), len(vectors))
        leading_eigenvectors = eigenvectors[:, energies > 1e-13 * energies[-1]].flip(1)[:, :rank]
        functions = leading_eigenvectors.T @ vectors
        # With many points, rounding error can add a spurious function that depends linearly on the others.
        products = functions @ _apply_gram(gram, functions).T
        factor, failed_order = torch.linalg.cholesky_ex(products)
        is_independent = factor.diagonal().square() > 1e-6 * products.diagonal()
        independent_count = int(is_independent[: failed_order - 1 if failed_order else None].cumprod(0).sum())
        return cls.spanning(functions[:independent_count], space, inner_product)

    @classmethod
    def fourier(cls, grid: Grid, rank: int, inner_product: InnerProduct = "L2") -> Self:
        """Build products of 1, cos 2πx, sin 2πx, cos 4πx, … along each axis, in order of increasing frequency.

        Args:
            grid: The points of the functions.
            rank: The number of functions.
            inner_product: As in `Basis`.
        """
        indices = [np.arange(2 * math.ceil(axis.resolved_cell_count / 2) - 1) for axis in grid.axes]
        modes = [(2 * ((j + 1) // 2), np.pi / 2 * ((j > 0) & (j % 2 == 0))) for j in indices]
        return cls._from_modes(grid, rank, inner_product, modes)

    @classmethod
    def cosine(cls, grid: Grid, rank: int, inner_product: InnerProduct = "L2") -> Self:
        """Build products of 1, cos πx, cos 2πx, … along each axis, in order of increasing frequency.

        Args:
            grid: The points of the functions.
            rank: The number of functions.
            inner_product: As in `Basis`.
        """
        mode_counts = [min(axis.size, int(axis.resolved_cell_count) + 1) for axis in grid.axes]
        modes = [(np.arange(count), np.zeros(count)) for count in mode_counts]
        return cls._from_modes(grid, rank, inner_product, modes)

    @classmethod
    def _from_modes(
        cls, grid: Grid, rank: int, inner_product: InnerProduct, modes: list[tuple[np.ndarray, np.ndarray]]
    ) -> Self:
        """Build the lowest-frequency products of cos(πkx / extent − phase), from (k, phase) arrays for each axis."""
        squared_frequencies = reduce(
            np.add.outer, ((k / axis.extent) ** 2 for axis, (k, _) in zip(grid.axes, modes, strict=True))
        )
        _check_rank(rank, squared_frequencies.size)
        lowest = np.argsort(squared_frequencies, axis=None, kind="stable")[:rank]
        mode_indices = np.unravel_index(lowest, squared_frequencies.shape)
        functions = np.ones(rank)
        for axis, (k, phase), indices in zip(grid.axes, modes, mode_indices, strict=True):
            factors = np.cos(np.pi * np.outer(k[indices], axis.coordinates() / axis.extent) - phase[indices, None])
            functions = np.einsum("r...,rn->r...n", functions, factors)
        return cls.spanning(torch.from_numpy(functions), grid, inner_product)

    @property
    def rank(self) -> int:
        return len(self.functions)

    def encode(self, values: Tensor) -> Tensor:
        """Return the coefficients ⟨v, ηⱼ⟩, of shape (batch, rank, channels).

        Args:
            values: Functions v of shape (batch, *points, channels).
        """
        self.space.check_shape(values)
        flat_values = self.space.mask_padding(values).reshape(-1, self.duals.shape[1], values.shape[-1])
        return (flat_values.mT @ self.duals.T.to(values)).mT

    def decode(self, coefficients: Tensor) -> Tensor:
        """Return the functions Σⱼ cⱼ ηⱼ, of shape (batch, *points, channels).

        Args:
            coefficients: The cⱼ, of shape (batch, rank, channels).
        """
        flat_values = (coefficients.mT @ self.functions.to(coefficients)).mT
        return flat_values.reshape(-1, *self.space.shape, flat_values.shape[-1])

    def truncation_errors(self, samples: Tensor) -> Tensor:
        """Return, at index k − 1, the relative error of projecting onto the first k functions.

        Args:
            samples: Functions of shape (batch, *points, channels). The norms are taken over the whole batch.
        """
        self.space.check_shape(samples)
        vectors = _flatten_functions(samples)
        coefficients = vectors @ self.duals.to(vectors).T
        residual = vectors - coefficients @ self.functions.to(vectors)
        residual_energy = (residual * _apply_gram(build_gram_matrix(self.space, self.inner_product), residual)).sum()
        # Summing from the smallest terms avoids the cancellation in ‖v‖² − Σ cⱼ².
        tail_energies = torch.cat([coefficients.square().sum(0), residual_energy[None]]).flip(0).cumsum(0).flip(0)
        return (tail_energies[1:] / tail_energies[0].clamp(min=torch.finfo(vectors.dtype).tiny)).sqrt()

    def truncated(self, samples: Tensor, tolerance: float) -> Basis:
        """Return the fewest leading functions that meet a tolerance, or all of them if no rank does.

        Args:
            samples: Functions of shape (batch, *points, channels).
            tolerance: The maximum relative truncation error of `samples`.
        """
        rank = min(self.rank, 1 + int((self.truncation_errors(samples) > tolerance).sum()))
        basis = Basis(self.space, rank, self.inner_product)
        basis.functions, basis.duals = self.functions[:rank].clone(), self.duals[:rank].clone()
        return basis
