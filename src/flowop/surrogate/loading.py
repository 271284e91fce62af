"""Open a model file."""

from os import PathLike
from pathlib import Path
from typing import Any

from flowop.surrogate.base import suggest_keywords
from flowop.surrogate.devices import select_device
from flowop.surrogate.dynamics import Dynamics
from flowop.surrogate.pairs import Surrogate
from flowop.surrogate.serialization import load_model


@suggest_keywords
def load(path: str | PathLike[str], *, device: str | None = None) -> Any:
    """Return the `Surrogate` in a model file or, if it was fitted on trajectories, the `Dynamics`.

    Args:
        path: A model file, or a run directory that holds one.
        device: A PyTorch device name. By default a CUDA GPU if there is one, and else the CPU.
    """
    state = load_model(Path(path))
    state.module.to(select_device(device))
    return Dynamics(state) if state.time_stepping else Surrogate(state)
