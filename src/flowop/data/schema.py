"""What a model remembers of its dataset, to conform new data and to write results."""

from dataclasses import dataclass, field

from flowop.data.geometry import Geometry
from flowop.data.options import Role
from flowop.data.variable import Variable


@dataclass(frozen=True, kw_only=True)
class SourceInfo:
    """How the training files were read, beyond the names of the variables. The first fields are `ReadOptions`."""

    input_points: tuple[str, ...] = ()
    output_points: tuple[str, ...] = ()
    cells: str | None = None
    mask: tuple[str, ...] = ()
    times: tuple[str, ...] = ()
    initial: tuple[str, ...] = ()
    group: str | None = None
    key: str | None = None
    header: str | None = None
    seed: int = 0
    """That of a random split."""
    has_point_rows: bool = False
    """Whether the arrays had one row for each point, and were regrouped by input function."""
    has_prepended_initial: bool = False
    """Whether each trajectory got its first frame from `initial`, one step before the file's first time."""
    single_sample_arrays: tuple[str, ...] = ()
    """The variables of which each file held one sample, without a sample axis."""
    time_units: str = ""


@dataclass(frozen=True, eq=False)
class DataSchema:
    """Variables without values, and geometries. Points that differed by sample are stored as random ones.

    Inputs and parameters lie on `input_geometry`, and outputs on `output_geometry`. Trajectories have one space for
    both. Where both sides have the same points, they share one `Points` object, since clouds compare by identity.
    """

    variables: tuple[Variable, ...]
    input_geometry: Geometry
    output_geometry: Geometry
    source: SourceInfo = field(default_factory=SourceInfo)
    has_named_outputs: bool = False
    """Whether results are a dict of arrays, and not one array."""
    requires_mask: bool = False
    """Whether a mask that differed by sample hid arbitrary input values, so that new data needs one too."""

    @property
    def has_trajectories(self) -> bool:
        return any(variable.role == "trajectory" for variable in self.variables)

    def get_variables(self, *roles: Role) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.role in roles)
