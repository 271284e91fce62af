"""A flow between a lift and a readout, and the containers that such models need."""

from functools import partial

import torch
from torch import Tensor, nn

from flowop.flows import Flow
from flowop.flows.flow import Steps
from flowop.linear.operator import Bindable, Map, Operator, compose
from flowop.spaces import Space


def bind_module(module: nn.Module, space: Space | None) -> Map:
    """Return `module` as a function of the values alone. Ordinary PyTorch modules do not see `space`."""
    return module.bind(space) if isinstance(module, Bindable) else module


def apply_in_full_precision(module: nn.Module, z: Tensor, space: Space | None, like: Tensor) -> Tensor:
    """Apply a last layer outside autocast, so that low precision does not round the prediction."""
    with torch.autocast(z.device.type, enabled=False):
        return bind_module(module, space)(z.to(like.dtype))


class Chain(Bindable):
    """Like `torch.nn.Sequential`, but it passes the space on to the modules that take one.

    Args:
        *modules: The modules to apply, in order.
    """

    def __init__(self, *modules: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(modules)

    def bind(self, space: Space | None) -> Map:
        return partial(compose, [bind_module(module, space) for module in self.layers])


class FlowModel(nn.Module):
    """u = R(F(Pv)).

    Args:
        lift: P, a flowop operator or an ordinary module.
        flow: F, the flow of the latent channels.
        readout: R, a flowop operator or an ordinary module.

    >>> from flowop.flows import Composition
    >>> from flowop.linear import Pointwise
    >>> flow = Flow([Composition(Pointwise(8, 8), slope=0.1) for _ in range(3)])
    >>> FlowModel(Pointwise(2, 8), flow, Pointwise(8, 1))(torch.ones(5, 2)).shape
    torch.Size([5, 1])
    """

    def __init__(self, lift: nn.Module, flow: Flow, readout: nn.Module) -> None:
        super().__init__()
        self.lift, self.flow, self.readout = lift, flow, readout

    def forward(
        self, v: Tensor, space: Space | None = None, target: Space | None = None, *, steps: Steps | None = None
    ) -> Tensor:
        if target is not None and target != space:
            raise ValueError("target differs from space, but a FlowModel predicts at the points of its input")
        z = self.flow(bind_module(self.lift, space)(v), space, steps=steps)
        return apply_in_full_precision(self.readout, z, space, like=v)


class EncoderDecoder(nn.Module):
    """u = D(T(E(v))), for outputs that lie on other points than the inputs.

    Args:
        encoder: E, a model on the source.
        transfer: T, an operator from the source to the target.
        decoder: D, a model on the target.
    """

    def __init__(self, encoder: nn.Module, transfer: Operator, decoder: nn.Module) -> None:
        super().__init__()
        self.encoder, self.transfer, self.decoder = encoder, transfer, decoder

    def forward(self, v: Tensor, space: Space, target: Space, **settings: Steps) -> Tensor:
        """Pass `settings`, such as `steps`, to both models."""
        z = self.transfer.between(space, target)(self.encoder(v, space, **settings))
        return self.decoder(z.to(v.dtype), target, **settings)
