"""Put inputs that lie on different grids, such as an initial condition and a boundary history, on one grid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.layout import GRID_LETTERS
from flowop.data.variable import Variable
from flowop.io.catalog import Catalog
from flowop.messages import format_option, format_shape


class _GridAxis(NamedTuple):
    size: int
    name: str


def _get_shape(grid: Sequence[_GridAxis]) -> tuple[int, ...]:
    return tuple(axis.size for axis in grid)


def _is_same_grid(grid: Sequence[_GridAxis], other: Sequence[_GridAxis]) -> bool:
    names_agree = all(a.name == b.name or not (a.name and b.name) for a, b in zip(grid, other, strict=False))
    return _get_shape(grid) == _get_shape(other) and names_agree


def _match_axes(grid: Sequence[_GridAxis], host: Sequence[_GridAxis], allows_upsampling: bool) -> list[int] | None:
    """Return a different axis of `host` for each axis of `grid`: by name, or else by size. None if there are none."""
    matches: list[int] = []
    for axis in grid:
        usable = [i for i, other in enumerate(host) if i not in matches and other.size >= axis.size]
        usable = [i for i in usable if allows_upsampling or host[i].size == axis.size]
        if not usable:
            return None
        matches.append(min(usable, key=lambda i: (not axis.name or host[i].name != axis.name, host[i].size)))
    return matches


def _embed(variable: Variable, grid: Sequence[_GridAxis], host: Sequence[_GridAxis]) -> Variable:
    layout = variable.layout
    if matches := _match_axes(grid, host, allows_upsampling=True):
        letters = {old: GRID_LETTERS[index] for old, index in zip(GRID_LETTERS, matches, strict=False)}
        sizes = dict(zip(matches, _get_shape(grid), strict=True))
        layout = replace(layout, axes="".join(letters.get(letter, letter) for letter in layout.axes))
        return replace(variable, layout=layout, embedded_shape=tuple(sizes.get(i, 1) for i in range(len(host))))
    if len(grid) == 1 and "c" not in layout.axes:
        # Downsampling would lose values, and a vector keeps them all.
        return replace(variable, layout=replace(layout, axes=layout.axes.replace("x", "c"), channels=grid[0].size))
    raise ValueError(
        f"{variable.name}: its grid of {format_shape(_get_shape(grid))} does not fit into the "
        f"{format_shape(_get_shape(host))} of the other arrays: check {format_option('axes')}"
    )


def embed_inputs(variables: Mapping[str, Variable], arrays: LabelledArrays) -> dict[str, Variable]:
    """Give each input or driver that is not on its side's grid an `embedded_shape`.

    That grid is the outputs' if every input spans some of its axes, and else that of the largest input. An embedded
    input repeats along the axes that it lacks, and is upsampled along the others, which loses nothing.
    """
    targets: dict[str, list[_GridAxis]] = {}
    inputs: dict[str, list[_GridAxis]] = {}
    for name, variable in variables.items():
        if axes := variable.layout.point_axes:
            grid = [_GridAxis(arrays[name].shape[axis], arrays[name].dimensions[axis].name) for axis in axes]
            (targets if variable.role in ("output", "trajectory") else inputs)[name] = grid
    target_name, host = next(iter(targets.items()), ("", []))
    for name, grid in targets.items():
        if _get_shape(grid) != _get_shape(host):
            found, expected = format_shape(_get_shape(grid)), format_shape(_get_shape(host))
            raise ValueError(f"{name}: its grid is {found}, but that of {target_name} is {expected}")
    if not any(variable.role == "trajectory" for variable in variables.values()):
        largest = max(inputs.values(), key=lambda grid: (len(grid), math.prod(_get_shape(grid))), default=[])
        is_one_grid = all(_is_same_grid(grid, largest) for grid in inputs.values())
        if is_one_grid or not all(_match_axes(grid, host, allows_upsampling=False) for grid in inputs.values()):
            host = largest
    embedded = {
        name: _embed(variables[name], grid, host) for name, grid in inputs.items() if not _is_same_grid(grid, host)
    }
    return dict(variables) | embedded


def orient_embedded_input(
    catalog: Catalog, variable: Variable, array: LabelledArray, origin: Sequence[float], directions: Sequence[int]
) -> LabelledArray:
    """Sort an embedded input's axes, where they have positions, like a grid with this origin and these directions."""
    for axis in variable.layout.point_axes if variable.embedded_shape else ():
        dimension, index = array.dimensions[axis], GRID_LETTERS.index(variable.layout.axes[axis])
        positions = catalog.arrays.get(dimension.coordinate)
        if positions and positions.is_numeric and positions.ndim == 1:
            distances = (positions.load() - origin[index]) * directions[index]
            array = array.select(axis, np.argsort(distances % dimension.period if dimension.period else distances))
    return array
