"""How to read data, declared once for Python, every command and TOML files."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self

from cyclopts import Parameter

from flowop.messages import format_option
from flowop.options import Nodes

Role = Literal["input", "output", "trajectory", "parameters", "forcing"]
ROLES: tuple[Role, ...] = ("input", "output", "trajectory", "parameters", "forcing")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    input: tuple[str, ...] = ()
    """An input array, x by default. Repeat this, and the options below that name arrays, for several."""
    output: tuple[str, ...] = ()
    """An output array, y by default."""
    input_points: tuple[str, ...] = ()
    """The inputs' coordinates: one array, or one for each of x, y and z."""
    output_points: tuple[str, ...] = ()
    """The outputs' coordinates."""
    cells: str | None = None
    """The node indices of the mesh's segments, triangles, quadrilaterals, tetrahedra or hexahedra."""
    mask: tuple[str, ...] = ()
    """An array that is true where values are valid (NAME, or ARRAY=NAME for one array), or nan."""
    gram: str | None = None
    """For basis: the array that holds a Gram matrix to use as the inner product."""

    trajectory: tuple[str, ...] = ()
    """An array with a time axis, whose dynamics to learn."""
    times: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = ()
    """The times: an array's name, numbers (0,0.5,2) or FIRST:LAST:STEP. For predict, the times to roll out to."""
    initial: tuple[str, ...] = ()
    """For each trajectory, an array that holds the state one frame before it starts."""
    parameters: tuple[str, ...] = ()
    """Scalars, vectors or fields that are constant along each trajectory."""
    forcing: tuple[str, ...] = ()
    """An array with a time axis that drives the trajectories."""

    axes: tuple[str, ...] = ()
    """A letter for each axis (s samples, t time, x y z grid, c channels), for all arrays (scxy) or by name (u=sxyc)."""
    periodic: str | None = None
    """The periodic axes: all, none, or their letters (xz); in Python also bools. Inferred by default."""
    extent: tuple[float, ...] = ()
    """The length of the domain: one value, or one for each axis. 1 by default."""
    nodes: tuple[Nodes, ...] = ()
    """Where the nodes lie: at both ends, at cell centres, or (periodic) not at the right end. Inferred by default."""

    stride: tuple[int, ...] = ()
    """Keep every nth point: one number, or one for each grid axis."""
    subset: str | None = None
    """Use only these samples, as a slice such as :100 or ::2."""
    split: str | None = None
    """The test samples: a slice (80: or 4::5), a number at the end (20), or a random fraction (0.2)."""
    group: str | None = None
    """An array with a label for each sample. Samples with one label stay on one side of every split."""
    key: str | None = None
    """The table column that names each row's file, or each row's sample in a long table. Detected by default."""
    each: Literal["sample", "batch"] | None = None
    """What each of many files or groups holds: one sample, or a batch of them. Inferred by default."""
    header: Literal["yes", "no"] | None = None
    """Whether a table starts with a header, if its first row is all numbers. Inferred by default."""

    def __post_init__(self) -> None:
        if min(self.stride, default=1) < 1:
            raise ValueError(f"{format_option('stride', *self.stride)}: expected integers of at least 1")
        for name, allowed in {"each": ("sample", "batch"), "header": ("yes", "no")}.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise ValueError(f"{format_option(name, value)}: expected {' or '.join(allowed)}")
        if self.trajectory and (self.input or self.output):
            trajectory, input_, output = map(format_option, ("trajectory", "input", "output"))
            raise ValueError(f"give {trajectory}, or {input_} and {output}, not both")
        names = self.variable_names
        for name in {name for name in names if names.count(name) > 1}:
            usage = "as both an input and an output" if name in self.input and name in self.output else "twice"
            raise ValueError(f"{name}: the array is named {usage}")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Accept Python's looser forms: one value for a tuple, a number for a text, a dict of axes or masks."""
        converted = {}
        for field in fields(cls):
            value: Any = keywords.get(field.name)
            value = value.tolist() if hasattr(value, "tolist") else value
            if value is None:
                continue
            if field.name == "periodic":
                converted[field.name] = value
            elif field.name == "header" and isinstance(value, bool):
                converted[field.name] = "yes" if value else "no"
            elif isinstance(value, slice):
                parts = (value.start, value.stop, value.step or 1)
                converted[field.name] = ":".join("" if part is None else str(part) for part in parts)
            elif field.default is None:
                converted[field.name] = str(value)
            elif isinstance(value, Mapping):
                converted[field.name] = tuple(f"{name}={entry}" for name, entry in value.items())
            else:
                entries = tuple(value) if isinstance(value, list | tuple) else (value,)
                converted[field.name] = tuple(map(str, entries)) if field.name == "times" else entries
        return cls(**converted)

    @property
    def variable_names(self) -> list[str]:
        """The arrays that the model sees."""
        return [name for role in ROLES for name in getattr(self, role)]


READ_KEYWORDS = tuple(field.name for field in fields(ReadOptions))
GRID_KEYWORDS = ("axes", "periodic", "extent", "nodes")
"""The options that also apply to arrays given to `fit`."""
