"""Flips, exchanges of axes and periodic shifts that map a uniform grid onto itself."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowop.spaces.grid import Grid


class GridSymmetry(NamedTuple):
    """A shift by these shares of each period, and then x ↦ Rx about the centre, with R a signed permutation."""

    matrix: np.ndarray
    shifts: np.ndarray

    def apply(self, values: Tensor, grid: Grid) -> Tensor:
        """Carry values (batch, *grid, channels) to their new nodes. An axis of length 1 stands for a constant."""
        for index, (axis, sign) in enumerate(zip(grid.axes, self.matrix.sum(0), strict=True)):
            shift = round(self.shifts[index] * axis.cell_count)
            if (sign < 0 or shift) and values.shape[1 + index] > 1:
                nodes = torch.arange(axis.size, device=values.device)
                nodes = axis.cell_count - (axis.nodes == "centres") - nodes if sign < 0 else nodes
                values = values.index_select(1 + index, (nodes - shift) % axis.cell_count if axis.periodic else nodes)
        return values.permute(0, *(1 + abs(self.matrix).argmax(1)).tolist(), -1)


def generate_group(matrices: Sequence[np.ndarray], dim: int) -> list[np.ndarray]:
    """Every product of these signed permutations.

    >>> len(generate_group([np.diag([-1, 1]), np.array([[0, 1], [1, 0]])], 2))
    8
    """
    group = [np.eye(dim, dtype=int)]
    for member in group:
        for matrix in matrices:
            if not any((known == matrix @ member).all() for known in group):
                group.append(matrix @ member)
    return group


def _motion(kind: str, indices: list[int], grid: Grid) -> GridSymmetry | str:
    """The motion, or why the grid has none such."""
    matrix, shifts, axis = np.eye(grid.dim, dtype=int), np.zeros(grid.dim), grid.axes[indices[0]]
    if kind == "flip":
        matrix[indices, indices] = -1
        obstacle = axis.nodes == "periodic" and not axis.periodic and "nodes that lie alike at both ends: see --nodes"
    elif kind == "swap":
        matrix[indices] = matrix[indices[::-1]]
        obstacle = axis != grid.axes[indices[1]] and "two axes of the same size, extent and kind"
    else:
        shifts[indices] = 0.37
        obstacle = not axis.periodic and "a periodic axis: see --periodic"
    return obstacle or GridSymmetry(matrix, shifts)


def parse_symmetries(words: Sequence[str], grid: Grid) -> dict[str, GridSymmetry]:
    """The motions that words such as flip-x, swap-xy, shift or square stand for.

    >>> list(parse_symmetries(["square"], Grid.regular([5, 5])))
    ['flip-x', 'flip-y', 'swap-xy']
    """
    letters = "xyz"[: grid.dim]
    pairs = [first + second for first, second in product(letters, letters) if first < second]
    every = [f"{kind}-{axes}" for kind, own in (("flip", letters), ("swap", pairs), ("shift", letters)) for axes in own]
    motions = {}
    for word in words:
        kinds = ("flip", "swap") if word == "square" else (word,)
        if not (names := [name for name in every if name == word or name.split("-")[0] in kinds]):
            raise ValueError(f"symmetry: {word!r} is not one of square, flip, shift, {', '.join(every)}")
        for name in names:
            kind, axes = name.split("-")
            if isinstance(motion := _motion(kind, list(map(letters.index, axes)), grid), str):
                raise ValueError(f"symmetry: {name} needs {motion}")
            motions[name] = motion
    return motions
