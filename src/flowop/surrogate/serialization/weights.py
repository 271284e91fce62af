"""The keys under which a module's weights are stored, which do not depend on its Python attribute names."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from flowop import flows, linear, models
from flowop.linear.operator import Sum
from flowop.models.architecture import Architecture
from flowop.models.closed_form import ClosedForm, KernelRidge, LowRankAffine
from flowop.models.wrappers import AmplitudeScaling, MeanPooling
from flowop.spaces import Basis

_BASIS_MODEL_NAMES = {
    "input_basis": "input_basis",
    "network": "network",
    "output_basis": "output_basis",
    "scales": "scales",
}

STORED_NAMES: dict[type[nn.Module], dict[str, str]] = {
    Basis: {"functions": "functions", "duals": "duals"},
    Sum: {"terms": "terms"},
    linear.Bias: {"function": "function"},
    linear.DenseKernel: {"hidden": "hidden", "weight": "weight"},
    linear.FactorisedSpectral: {"gain": "gain", "weights": "weights"},
    linear.LowRankKernel: {
        "source_functions": "source_functions",
        "target_functions": "target_functions",
        "weight": "weight",
    },
    linear.Pointwise: {"weight": "weight", "bias": "bias"},
    linear.RadiusKernel: {"hidden": "hidden", "weight": "weight"},
    linear.Spectral: {"weight": "weight"},
    flows.Composition: {"operator": "operator"},
    flows.Flow: {"fields": "fields"},
    flows.Gated: {"operator": "operator", "gate": "gate", "mix": "mix"},
    flows.Separation: {"operator": "operator", "free_alpha": "free_alpha", "knees": "knees", "room": "room"},
    models.BasisModel: _BASIS_MODEL_NAMES,
    models.Chain: {"layers": "links"},
    models.DeepONet: {"branch": "branch", "trunk": "trunk", "bias": "bias"},
    models.DrivenFlow: {"lstm": "steps", "readout": "readout", "integrand": "rates"},
    models.EncoderDecoder: {"encoder": "encoder", "transfer": "crossing", "decoder": "decoder"},
    models.FlowModel: {"lift": "lift", "flow": "flow", "readout": "readout"},
    models.IntegralLayer: {"operator": "operator"},
    models.IntegralNetwork: {"lift": "lift", "layers": "layers", "projection": "projection"},
    models.PureIntegral: {"layers": "layers", "output": "output"},
    AmplitudeScaling: {"model": "model"},
    ClosedForm: _BASIS_MODEL_NAMES,
    LowRankAffine: {"directions": "directions", "loadings": "loadings", "bias": "bias"},
    KernelRidge: {
        "centers": "centres",
        "weights": "weights",
        "scales": "scales",
        "mixture_weights": "shares",
        "mean": "level",
    },
    MeanPooling: {"model": "model"},
}
"""For each class, attribute name: stored name. To rename an attribute, change the left side only.

A class that is not listed, such as PyTorch's own, is stored under its attribute names.
"""

_TENSOR_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)


def _translate_key(module: nn.Module, key: str) -> str:
    owner, stored_names = module, []
    for attribute in key.split("."):
        names = STORED_NAMES.get(type(owner))
        stored_names.append(attribute if names is None else names[attribute])
        owner = getattr(owner, attribute)
    return ".".join(stored_names)


def get_stored_keys(module: nn.Module) -> dict[str, str]:
    """Return the stored key for each key of `module.state_dict()`."""
    return {key: _translate_key(module, key) for key in module.state_dict()}


def export_weights(module: nn.Module) -> dict[str, Tensor]:
    """Return the module's `state_dict` under the stored keys. The tensors share memory with the module."""
    return {_translate_key(module, key): values for key, values in module.state_dict().items()}


def import_weights(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Copy `weights`, which have the stored keys, into `module`, or raise `ValueError` if they do not match it."""
    expected = export_weights(module)
    if mismatched_keys := sorted(expected.keys() ^ weights.keys()):
        key = mismatched_keys[0]
        raise ValueError(f"the weight {key} is {'missing' if key in expected else 'not part of the architecture'}")
    for key, values in expected.items():
        if weights[key].shape != values.shape:
            raise ValueError(f"the weight {key} has shape {tuple(weights[key].shape)}, expected {tuple(values.shape)}")
    module.load_state_dict({key: weights[stored_key] for key, stored_key in get_stored_keys(module).items()})


class _AllocationLimit(TorchFunctionMode):
    """Raises before new tensors would be far larger than the stored weights.

    Building on the meta device would also do, but takes seconds to start.
    """

    def __init__(self, stored_count: int) -> None:
        super().__init__()
        self.stored_count = stored_count
        self.remaining_count = 4 * stored_count + 2**16

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _TENSOR_FACTORIES and args:
            self.remaining_count -= math.prod(args if isinstance(args[0], int) else args[0])
            if self.remaining_count < 0:
                raise ValueError(f"the architecture needs more than the {self.stored_count} stored weights")
        return func(*args, **(kwargs or {}))


def build_module(architecture: Architecture, weights: Mapping[str, Tensor]) -> nn.Module:
    """Return the module of `architecture` with the stored `weights`, leaving the random state as it is."""
    stored_count = sum(values.numel() for values in weights.values())
    with torch.random.fork_rng(devices=[]), _AllocationLimit(stored_count):
        module = architecture.build()
    import_weights(module, weights)
    return module
