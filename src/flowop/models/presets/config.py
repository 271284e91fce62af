"""The arguments of every preset: the signature that the data fixes, and the base types of the configurations."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct, field

from flowop.spaces import Space

MAX_WIDTH = 1024
MAX_DEPTH = 128
MAX_MODES = 4096

# The bounds are checked when a configuration is read from a file.
Width = Annotated[int, Meta(ge=1, le=MAX_WIDTH)]
Depth = Annotated[int, Meta(ge=1, le=MAX_DEPTH)]
Modes = tuple[Annotated[int, Meta(ge=1, le=MAX_MODES)], ...]
Count = Annotated[int, Meta(ge=1)]
PositiveFloat = Annotated[float, Meta(gt=0)]


@dataclass(frozen=True)
class Signature:
    """The spaces and channel counts that a model maps between. A grid with no axes stands for plain vectors."""

    source: Space
    target: Space
    in_channels: int
    out_channels: int


class ModelConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """Base class of the hyperparameters of one kind of model.

    Each `field(name=...)` is a key in model files and checkpoints, and must not change. A field that is added later
    needs a default that reproduces the earlier behaviour.
    """

    @property
    def stores_training_inputs(self) -> bool:
        """Whether the weights include the inputs of the training samples."""
        return False


class NetworkConfig(ModelConfig, frozen=True):
    """The size of a trained network.

    Args:
        width: The number of latent channels.
        depth: The number of flow segments or layers.
    """

    width: Width = field(name="width")
    depth: Depth = field(name="depth")
