"""Arrays whose roles, axes and coordinates are decided, before any subset is taken or value is checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from flowop.data.coordinates import Coordinates
from flowop.data.labelled import LabelledArray
from flowop.data.layout import Layout
from flowop.data.mesh import Association
from flowop.data.options import ReadOptions, Role
from flowop.data.point_rows import PointRows
from flowop.data.variable import Variable

Side = Literal["input", "output"]


def get_side(role: Role) -> Side:
    return "input" if role in ("input", "parameters") else "output"


@dataclass(frozen=True, eq=False)
class Reading:
    """Deciding this needs no PyTorch, so `flowop inspect` can show it quickly."""

    options: ReadOptions
    """With every name filled in."""
    variables: Mapping[str, Variable]
    """Without values."""
    arrays: Mapping[str, LabelledArray]
    """Those of the variables that the source holds."""
    sample_count: int
    coordinates: Mapping[Side, Coordinates] = field(default_factory=dict)
    """One object serves both sides if they have the same points."""
    associations: Mapping[str, Association] = field(default_factory=dict)
    """Of the arrays that lie on another part of the mesh than their side's coordinates."""
    masks: Mapping[str, LabelledArray | None] = field(default_factory=dict)
    """By variable, or by the empty name for all. None lets NaN mark missing values."""
    times: np.ndarray | None = None
    time_units: str = ""
    groups: np.ndarray | None = None
    gram: np.ndarray | None = None
    point_rows: PointRows | None = None
    has_prepended_initial: bool = False
    title: str = ""
    """The standard layout."""

    @property
    def layouts(self) -> dict[str, Layout]:
        return {name: variable.layout for name, variable in self.variables.items()}

    @property
    def coordinate_names(self) -> list[str]:
        return list(dict.fromkeys(name for coordinates in self.coordinates.values() for name in coordinates.names))

    @property
    def time_name(self) -> str:
        return self.options.times[0] if len(self.options.times) == 1 else ""

    @property
    def has_point_rows(self) -> bool:
        return self.point_rows is not None

    def get_point_shape(self, side: Side) -> tuple[int, ...]:
        """Return the point axes of a side: those of its coordinates or its fields, or none."""
        if side in self.coordinates:
            return self.coordinates[side].shape
        for name, array in self.arrays.items():
            variable = self.variables[name]
            is_on_side = get_side(variable.role) == side or self.options.trajectory
            if is_on_side and variable.is_field and not variable.embedded_shape:
                return variable.layout.get_point_shape(array.shape)
        return ()
