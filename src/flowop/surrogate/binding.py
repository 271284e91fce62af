"""The part of a prediction that depends on the geometry alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flowop.data.options import Role
from flowop.messages import format_option
from flowop.models.architecture import Architecture
from flowop.spaces import Grid, Space
from flowop.spaces.fourier import get_max_wavenumber
from flowop.surrogate.normalization import Normalizer
from flowop.surrogate.resampling import Resampler, build_resampler
from flowop.surrogate.state import ModelState

MAX_RELATIVE_DISTANCE = 4
"""How many local spacings a point may lie from those that its value is interpolated from."""


class _ResampledNormalizers(dict[Role, Normalizer]):
    """Resamples on first use, so that the output statistics of a large grid do not add to the model's peak memory."""

    def __init__(self, state: ModelState, input_space: Space, output_space: Space) -> None:
        self.state, self.input_space, self.output_space = state, input_space, output_space

    def __missing__(self, role: Role) -> Normalizer:
        space = self.output_space if role == "output" else self.input_space
        return self.setdefault(role, self.state.normalizers[role].resample(space))


@dataclass(frozen=True, eq=False)
class BoundGeometry:
    """Values go from `input_space` to `source`, through the model to `target`, and from there to `output_space`."""

    input_space: Space
    source: Space
    target: Space
    output_space: Space
    normalizers: _ResampledNormalizers
    """On the input or output space."""
    input_resampler: Resampler
    output_resampler: Resampler | None
    """None where the model predicts the nodes of the mesh to interpolate from."""
    point_count: int | None = None
    """As in `Geometry`, for outputs on a mesh's points and on its cells."""

    @cached_property
    def undefined_outputs(self) -> np.ndarray | None:
        """Of shape (points, channels): true for a point output at a cell center, and the reverse."""
        variables = self.normalizers[self.normalizers.state.output_role].variables
        associations = np.array([v.association or "" for v in variables for _ in range(v.channel_count)])
        if self.point_count is None or not any(associations):
            return None
        is_point = np.arange(self.output_space.shape[0])[:, None] < self.point_count
        return np.where(is_point, associations == "cell", associations == "point")


def check_distances(resampler: Resampler, option: str, sample_indices: np.ndarray, problem: str) -> None:
    """Raise `ValueError` if `resampler` extrapolates."""
    is_too_far = resampler.max_distances > MAX_RELATIVE_DISTANCE
    if is_too_far.any():
        sample = f"in sample {sample_indices[is_too_far.argmax()]}, " * (len(is_too_far) == len(sample_indices))
        raise ValueError(f"{format_option(option)}: {sample}{problem}")


def select_model_spaces(architecture: Architecture, input_space: Space, output_space: Space) -> tuple[Space, Space]:
    """Return the source and target spaces on which the model itself runs."""
    spec, source, target = architecture.spec, architecture.source, architecture.target
    if isinstance(source, Grid) and isinstance(input_space, Grid):
        mode_counts = zip(input_space.axes, architecture.modes, strict=False)
        accepts_input_space = all(get_max_wavenumber(axis) >= count // 2 for axis, count in mode_counts)
    else:
        # A model that was fitted on a single cloud does not generalize to another.
        accepts_input_space = source.is_per_sample
    has_one_space = source == target
    if accepts_input_space and not spec.has_fixed_source:
        source = input_space
    if has_one_space and not spec.has_fixed_source:
        return source, source
    has_fixed_target = spec.has_fixed_target or (architecture.scalar_channels and not target.is_per_sample)
    return source, target if has_fixed_target else output_space


def bind_geometry(
    state: ModelState,
    input_space: Space,
    output_space: Space,
    point_count: int | None = None,
    model_spaces: tuple[Space, Space] | None = None,
) -> BoundGeometry:
    """Resample the statistics to these spaces, and build the interpolation to and from the model's.

    Args:
        state: The model.
        input_space: The points of the inputs.
        output_space: The points to predict at.
        point_count: The output geometry's `point_count`.
        model_spaces: The source and target. By default those of `select_model_spaces`.
    """
    source, target = model_spaces or select_model_spaces(state.architecture, input_space, output_space)
    if not any(state.normalizers[role].has_fields for role in state.input_roles):
        input_space = source
    normalizers = _ResampledNormalizers(state, input_space, output_space)
    follows_mesh = state.architecture.coordinate_channel_count and output_space is not target
    input_resampler = build_resampler(input_space, source)
    output_resampler = None if follows_mesh else build_resampler(target, output_space)
    return BoundGeometry(
        input_space, source, target, output_space, normalizers, input_resampler, output_resampler, point_count
    )
