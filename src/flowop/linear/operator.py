"""The interface of an affine operator z ↦ Wz + b, and sums of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import cast

from torch import Tensor, nn

from flowop.spaces import Space

Map = Callable[[Tensor], Tensor]


def compose(maps: Iterable[Map], z: Tensor) -> Tensor:
    """Apply `maps` to `z` in sequence."""
    for apply in maps:
        z = apply(z)
    return z


class Bindable(nn.Module, ABC):
    """A module that is bound to a space once in a forward pass, and then applied any number of times."""

    @abstractmethod
    def bind(self, space: Space | None) -> Map:
        """Return this module as a function on `space`, valid until its parameters change."""

    def forward(self, z: Tensor, space: Space | None = None) -> Tensor:
        return self.bind(space)(z)

    def require_space[SpaceType: Space](self, space: Space | None, space_type: type[SpaceType]) -> SpaceType:
        """Return `space`, or raise `ValueError` if it is not a `space_type`."""
        if not isinstance(space, space_type):
            raise ValueError(
                f"{type(self).__name__} needs a {space_type.__name__}, got {type(space).__name__} as `space`"
            )
        return space


class Operator(Bindable):
    """An affine map between functions of shape (batch, *points, channels). Operators add with `+`.

    Args:
        in_channels: The channel count of the input.
        out_channels: The channel count of the output.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels

    def between(self, source: Space, target: Space) -> Map:
        """Return this operator as a function between two spaces, like `bind`.

        Args:
            source: The points of the input.
            target: The points of the output. Local operators require `source`.
        """
        if target != source:
            raise ValueError(f"{type(self).__name__} cannot map onto other points, expected target to equal source")
        return self.bind(source)

    def get_minimal_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the smallest state shape on which W has the same norm as on one sample of `shape`."""
        return shape

    def __add__(self, other: Operator) -> Sum:
        return Sum(self, other)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"


class Sum(Operator):
    """The sum of operators.

    Args:
        *terms: Operators with equal input and equal output channel counts.
    """

    def __init__(self, *terms: Operator) -> None:
        channels = {(term.in_channels, term.out_channels) for term in terms}
        if len(channels) != 1:
            raise ValueError(
                f"terms have (in_channels, out_channels)={sorted(channels)}, expected equal channel counts"
            )
        super().__init__(*channels.pop())
        self.terms = cast(list[Operator], nn.ModuleList(terms))

    def __add__(self, other: Operator) -> Sum:
        return Sum(*self.terms, other)

    def bind(self, space: Space | None) -> Map:
        return _sum_maps(term.bind(space) for term in self.terms)

    def between(self, source: Space, target: Space) -> Map:
        return _sum_maps(term.between(source, target) for term in self.terms)


def _sum_maps(maps: Iterable[Map]) -> Map:
    first, *others = maps
    return lambda z: sum((term(z) for term in others), first(z))
