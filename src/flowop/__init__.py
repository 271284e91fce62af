"""Learn maps between functions with neural flow operators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowop.data.dataset import FunctionDataset
    from flowop.fitting import fit, fit_trajectories
    from flowop.io.loading import load_dataset
    from flowop.messages import FlowopWarning, OutOfDistributionWarning
    from flowop.surrogate import Dynamics, Surrogate, load

__all__ = [
    "Dynamics",
    "FlowopWarning",
    "FunctionDataset",
    "OutOfDistributionWarning",
    "Surrogate",
    "fit",
    "fit_trajectories",
    "load",
    "load_dataset",
]
_MODULES = {
    "Dynamics": "surrogate",
    "FlowopWarning": "messages",
    "FunctionDataset": "data.dataset",
    "OutOfDistributionWarning": "messages",
    "Surrogate": "surrogate",
    "fit": "fitting",
    "fit_trajectories": "fitting",
    "load": "surrogate",
    "load_dataset": "io.loading",
}


def __getattr__(name: str) -> Any:
    # PyTorch takes seconds to import, and `flowop --help` does not need it.
    if name in _MODULES:
        return getattr(import_module(f"flowop.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'flowop' has no attribute {name!r}")
