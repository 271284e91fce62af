"""Match a mask's axes to those of the arrays that it covers."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from flowop.data.alignment import match_dimensions
from flowop.data.labelled import LabelledArray
from flowop.data.layout import GRID_LETTERS, UNUSED_AXIS, Layout
from flowop.data.reading import Reading
from flowop.messages import format_option, format_shape

Sizes = Mapping[str, int]
"""The size of each axis of an array, by its letter, in the array's order."""


def _find_letters(mask_shape: tuple[int, ...], sizes: Sizes) -> str | None:
    """Return the letters of a mask with all the grid axes of an array, and any of its other axes."""
    letters = [letter for letter in sizes if letter != UNUSED_AXIS]
    grid = [letter for letter in GRID_LETTERS if letter in sizes]
    others = [letter for letter in letters if letter not in grid]
    lacking = (part for count in range(len(others) + 1) for part in combinations(others[::-1], count))
    options = [[letter for letter in letters if letter not in part] for part in lacking]
    squeezed = tuple(size for size in mask_shape if size != 1)
    for option in [*options, grid, ["s", *grid]] if grid else [letters]:
        if tuple(sizes[letter] for letter in option if sizes[letter] != 1) == squeezed:
            remaining = iter(letter for letter in option if sizes[letter] != 1)
            return "".join(UNUSED_AXIS if size == 1 else next(remaining) for size in mask_shape)
    return None


def _arrange(mask: LabelledArray, letters: str) -> np.ndarray:
    """Return booleans of shape (samples, time, x, y, z, channels), with 1 for each axis that the mask lacks."""
    # The padding of unequal samples is NaN.
    values = np.nan_to_num(mask.load()) if mask.is_numeric else np.array(np.nan)
    if values.dtype != bool and not np.isin(values, (0, 1)).all():
        raise ValueError(f"{format_option('mask')}: expected only 1 or true, where values are valid, and 0 or false")
    values = values.astype(bool).transpose(Layout(letters, 1, "").canonical_order)
    return values.reshape([mask.shape[letters.index(letter)] if letter in letters else 1 for letter in "stxyzc"])


def resolve_masks(reading: Reading, sizes: Mapping[str, Sizes]) -> dict[str, np.ndarray]:
    """Return each masked variable's mask as (samples, time, x, y, z, channels), where any axis may have size 1.

    Args:
        reading: The masks and the variables.
        sizes: The axes of every variable whose shape is known.
    """

    def match(mask: LabelledArray, name: str) -> np.ndarray | None:
        names = [
            dimension for dimension in reading.variables[name].dimension_names if dimension in mask.dimension_names
        ]
        mask = match_dimensions(mask, names)
        letters = _find_letters(mask.shape, sizes[name])
        return None if letters is None else _arrange(mask, letters)

    def get_grid(name: str) -> tuple[int, ...]:
        return tuple(sizes[name][letter] for letter in GRID_LETTERS if letter in sizes[name])

    result = {}
    for name, mask in reading.masks.items():
        if mask is None or (name and name not in sizes):
            continue
        if name:
            if (valid := match(mask, name)) is not None:
                result[name] = valid
            elif name in reading.arrays:
                shape = reading.arrays[name].shape
                raise ValueError(f"{format_option('mask')}: its shape {mask.shape} does not fit {name} {shape}")
            continue
        fields = [name for name in sizes if get_grid(name)]
        matches = {name: valid for name in fields if (valid := match(mask, name)) is not None}
        if not matches and fields and (fields[-1] in reading.arrays or len(reading.arrays) == len(reading.variables)):
            grids = " or ".join(dict.fromkeys(format_shape(get_grid(name)) for name in fields))
            raise ValueError(f"{format_option('mask')}: its shape {mask.shape} is not ([samples,] *grid) for {grids}")
        for name in fields:
            # A mask in one array's layout also covers the other arrays on that grid.
            source = name if name in matches else next((n for n in matches if get_grid(n) == get_grid(name)), None)
            if source is None:
                continue
            valid = matches[source]
            if source != name and (valid != valid[:, :1, ..., :1]).any():
                raise ValueError(f"{format_option('mask')}: it differs between channels or times, so name its array")
            result[name] = valid if source == name else valid[:, :1, ..., :1]
    return result
