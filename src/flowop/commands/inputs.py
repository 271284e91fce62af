"""What the commands that apply a saved model share: loading it, and checking their options against it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flowop.data.options import ReadOptions
from flowop.messages import format_option
from flowop.surrogate import Dynamics, Surrogate
from flowop.surrogate.serialization import MODEL_FILE

Model = Surrogate | Dynamics

TRAINING_OPTIONS = ("gram", "axes", "periodic", "extent")
TRAJECTORY_OPTIONS = ("trajectory", "times", "initial", "parameters", "forcing")


def get_model_path(run: Path) -> Path:
    return run / MODEL_FILE if run.is_dir() else run


def reject_options(options: ReadOptions, names: Sequence[str], reason: str) -> None:
    """Raise `ValueError` with `reason` if any of the named options is set."""
    for name in names:
        if getattr(options, name) not in (None, ()):
            raise ValueError(f"{format_option(name)} {reason}")


def check_read_options(options: ReadOptions, model: Model) -> None:
    """Raise `ValueError` for an option that would have no effect on the data of a fitted model."""
    reject_options(options, TRAINING_OPTIONS, "applies only to fit: the model stores it")
    if isinstance(model, Dynamics):
        reject_options(options, ["output"], f"is not for a model of trajectories: give {format_option('trajectory')}")
    else:
        reject_options(options, TRAJECTORY_OPTIONS, "is for a model of trajectories")


def get_step_keywords(model: Model, steps: int | None) -> dict[str, Any]:
    """Return the keywords that pass `steps` to the model's methods."""
    if steps is not None and isinstance(model, Dynamics):
        raise ValueError(f"{format_option('steps', steps)} is not for a model of trajectories")
    return {} if steps is None else {"steps": steps}
