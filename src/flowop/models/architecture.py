"""The description of a model from which it can be rebuilt: everything but its weights."""

from dataclasses import dataclass

from torch import nn

from flowop.models.presets.config import ModelConfig, Signature
from flowop.models.registry import ModelSpec, get_spec
from flowop.models.wrappers import AmplitudeScaling, MeanPooling
from flowop.spaces import Space


@dataclass(frozen=True)
class Architecture:
    """A registered model, its spaces, its configuration and its wrappers.

    Args:
        name: The name of the model in the registry.
        source: The space of the inputs. A grid with no axes stands for plain vectors.
        target: The space of the outputs.
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        config: The hyperparameters, an instance of the spec's `config_type`.
        scalar_channels: The output channels that hold one number for each sample.
        amplitude_channels: The input channels to whose magnitude the outputs are about proportional.
        coordinate_channel_count: For a closed form on a moving mesh, the number of trailing output channels that
            hold the coordinates of its nodes.

    >>> from flowop.spaces import Grid
    >>> grid = Grid.regular([17])
    >>> config = get_spec("fno").create_config(width=8, depth=2, modes=(4,))
    >>> type(Architecture("fno", grid, grid, 2, 1, config).build()).__name__
    'IntegralNetwork'
    """

    name: str
    source: Space
    target: Space
    in_channels: int
    out_channels: int
    config: ModelConfig
    scalar_channels: tuple[int, ...] = ()
    amplitude_channels: tuple[int, ...] = ()
    coordinate_channel_count: int = 0

    @property
    def spec(self) -> ModelSpec:
        return get_spec(self.name)

    @property
    def modes(self) -> tuple[int, ...]:
        """The number of Fourier modes along each axis. Empty for a model that has none."""
        return getattr(self.config, "modes", ())

    @property
    def continuous(self) -> bool:
        """Whether the model accepts another step count than the one that it was trained with."""
        return getattr(self.config, "continuous", False)

    def build(self) -> nn.Module:
        """Return a newly initialized module."""
        # AmplitudeScaling appends the logarithm of the amplitude as one more channel.
        in_channels = self.in_channels + bool(self.amplitude_channels)
        signature = Signature(self.source, self.target, in_channels, self.out_channels)
        return self.wrap(self.spec.build(signature, self.config))

    def wrap(self, core: nn.Module) -> nn.Module:
        """Return the whole model around `core`, the module that the preset builds."""
        model = core if self.spec.is_closed_form else core.float()
        if self.amplitude_channels:
            model = AmplitudeScaling(model, self.amplitude_channels)
        # If the target is only a set of query points, a scalar must not depend on which are queried.
        is_query_only = self.target.is_per_sample and (self.target is not self.source or not self.modes)
        if self.scalar_channels and not is_query_only and not self.coordinate_channel_count:
            model = MeanPooling(model, self.scalar_channels)
        return model
