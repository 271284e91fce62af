"""What is known about an array before its axes are decided, and the errors for when that is too little."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from flowop.data.labelled import LabelledArray
from flowop.data.statistics import AxisStatistics
from flowop.messages import format_option

MAX_DEFAULT_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class AxisQuery:
    name: str
    array: LabelledArray
    point_shape: tuple[int, ...] | None = None
    """The sizes of the point axes that coordinates give its side. The array has all these axes, or none."""
    has_time: bool = False
    frame_counts: tuple[int, ...] = ()
    """The sizes that the time axis may have, if the times are known."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @cached_property
    def statistics(self) -> AxisStatistics:
        return AxisStatistics(self.array.values)


def _format_axes(letters: Mapping[str, str]) -> str:
    return format_option("axes", *(f"{name}={axes}" for name, axes in letters.items()))


class AmbiguousAxesError(ValueError):
    """An ambiguity that the `axes` option resolves. `suggestion` holds the likeliest letters, by array name."""

    def __init__(self, cause: str, suggestion: Mapping[str, str], alternative: Mapping[str, str] | None = None) -> None:
        otherwise = f", or else {_format_axes(alternative)}" if alternative else ""
        super().__init__(f"{cause}: state what each axis is, as with {_format_axes(suggestion)}{otherwise}")
        self.suggestion = suggestion


class SingleRecordError(ValueError):
    """An array to be learned has no sample axis."""

    def __init__(self, name: str, array: LabelledArray) -> None:
        axes = ", ".join(dimension.name or dimension.kind or "?" for dimension in array.dimensions)
        super().__init__(
            f"{name}: its axes ({axes}) hold one record with no sample axis, and a fit needs at least 3 samples: "
            "give a file for each sample, or add a sample dimension"
        )
