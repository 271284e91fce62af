"""`fit` and `fit_trajectories`."""

from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any, cast

from flowop.data.dataset import FunctionDataset
from flowop.data.options import GRID_KEYWORDS, ReadOptions
from flowop.fitting.checkpointing.manager import Callback
from flowop.fitting.preparation.warm_start import check_data_kind
from flowop.fitting.sequence import run_fit
from flowop.fitting.session import CheckpointArgument, FitSession
from flowop.io.arguments import read_pairs, read_trajectories
from flowop.messages import check_keywords
from flowop.options import FIT_KEYWORDS, FitOptions
from flowop.surrogate import Dynamics, Surrogate


def _parse_options(function: Callable[..., Any], keywords: Mapping[str, Any]) -> tuple[FitOptions, ReadOptions]:
    parameters = [name for name in signature(function).parameters if name != "options"]
    check_keywords(function.__name__, keywords, [*parameters, *FIT_KEYWORDS, *GRID_KEYWORDS])
    fit_options = FitOptions(**{name: value for name, value in keywords.items() if name in FIT_KEYWORDS})
    return fit_options, ReadOptions.from_keywords(keywords)


def fit(
    x: Any,
    y: Any = None,
    *,
    input_points: Any = None,
    output_points: Any = None,
    mask: Any = None,
    groups: Any = None,
    gram: Any = None,
    checkpoint: CheckpointArgument = None,
    resume: bool = False,
    callback: Callback | None = None,
    start_from: Any = None,
    alone: bool = False,
    **options: Any,
) -> Surrogate:
    """Learn the map from `x` to `y`. After Ctrl-C or SIGTERM, the best model so far is returned.

    Args:
        x: The inputs: an array of shape (samples, *grid[, channels]), a labelled object, or a dict of them. Or a
            `FunctionDataset`, which replaces the next six arguments: its test samples are only scored, into
            `metrics["test"]`, and if it holds trajectories the result is a `Dynamics`.
        y: The outputs, in the same forms.
        input_points: The inputs' coordinates: (points, dim), (samples, points, dim), a list of clouds, or a tuple
            of a grid's axes.
        output_points: The outputs' coordinates, in the same forms.
        mask: True where values are valid, a dict of such arrays by name, or "nan".
        groups: A label for each sample. Samples with one label stay on one side of every split.
        gram: A Gram matrix over the points, as the inner product of the models between bases.
        checkpoint: A directory for the checkpoint and `metrics.jsonl`.
        resume: Whether to continue from the checkpoint in that directory, if there is one.
        callback: Called with a dict of metrics at each hundredth of a network's training.
        start_from: A fitted network, or its path, whose architecture, weights and normalization to start from.
        alone: Whether to fit in this process only, under torchrun.
        **options: The fields of `flowop.options.FitOptions`, which documents each. The budget: `seconds`, `epochs`,
            `seed`. The model: `model`, `continuous`, `history`, `width`, `depth`, `modes`, `slope`, `basis`,
            `inner_product`, `tolerance`, `kernel`, `radius`. Training: `batch`, `learning_rate`, `precision`,
            `device`, `reserve`, `folds`, `quiet`. The values: `positive`, `outliers`. Augmentation: `symmetry`,
            `vectors`, `odd`. And, as in `load_dataset`, how to read the arrays: `axes`, `periodic`, `extent`, `nodes`.

    >>> from flowop.problems import generate
    >>> x, y = generate("antiderivative", 200, resolution=32)
    >>> surrogate = fit(x, y, epochs=10, quiet=True)
    >>> surrogate.evaluate(*generate("antiderivative", 20, resolution=32, seed=1))["relative_l2"] < 0.05
    True
    """
    fit_options, read_options = _parse_options(fit, options)
    session = FitSession(
        fit_options, checkpoint=checkpoint, resume=resume, callback=callback, start_from=start_from, alone=alone
    )
    has_trajectories = isinstance(x, FunctionDataset) and x.has_trajectories
    if y is None and not isinstance(x, FunctionDataset):
        raise ValueError("y: a fit needs the outputs, unless x is a FunctionDataset")
    if session.start:
        check_data_kind(session.start, has_trajectories)

    def read_dataset() -> FunctionDataset:
        return read_pairs(
            x,
            y,
            input_points=input_points,
            output_points=output_points,
            mask=mask,
            groups=groups,
            gram=gram,
            options=read_options,
            schema=session.start.schema if session.start else None,
        )

    return cast(Surrogate, run_fit(session, read_dataset))


def fit_trajectories(
    u: Any,
    *,
    times: Any = None,
    parameters: Any = None,
    forcing: Any = None,
    points: Any = None,
    mask: Any = None,
    groups: Any = None,
    checkpoint: CheckpointArgument = None,
    resume: bool = False,
    callback: Callback | None = None,
    start_from: Any = None,
    alone: bool = False,
    **options: Any,
) -> Dynamics:
    """Learn how `u` evolves in time.

    Args:
        u: The states: an array of shape (samples, time, *grid[, channels]), a labelled object, or a dict of them.
            Or a `FunctionDataset` of trajectories, which replaces the next six arguments.
        times: The time of each frame, of shape (time,) or (samples, time). They may be unevenly spaced.
        parameters: Numbers, vectors or fields that are constant along each trajectory.
        forcing: Numbers, vectors or fields with a time axis, which drive the states.
        points: The coordinates, in the forms of `fit`'s `input_points`.
        mask: True where values are valid, a dict of such arrays by name, or "nan".
        groups: A label for each trajectory. Those with one label stay on one side of every split.
        checkpoint: A directory for the checkpoint and `metrics.jsonl`.
        resume: Whether to continue from the checkpoint in that directory, if there is one.
        callback: Called with a dict of metrics at each hundredth of the training.
        start_from: A fitted `Dynamics`, or its path, whose architecture, weights and normalization to start from.
        alone: Whether to fit in this process only, under torchrun.
        **options: As for `fit`.

    >>> import numpy as np
    >>> times = np.linspace(0, 1, 6)
    >>> u = np.random.default_rng(0).uniform(1, 2, (100, 1, 1)) * np.exp(-times)[:, None]
    >>> dynamics = fit_trajectories(u, times=times, epochs=5, quiet=True)
    >>> dynamics.rollout([[1.5]], times=[0, 0.5]).round(1).ravel().tolist()
    [1.5, 0.9]
    """
    fit_options, read_options = _parse_options(fit_trajectories, options)
    session = FitSession(
        fit_options, checkpoint=checkpoint, resume=resume, callback=callback, start_from=start_from, alone=alone
    )
    if isinstance(u, FunctionDataset) and not u.has_trajectories:
        raise ValueError("u: the dataset holds pairs of inputs and outputs, expected trajectories: use fit")
    if session.start:
        check_data_kind(session.start, has_trajectories=True)

    def read_dataset() -> FunctionDataset:
        return read_trajectories(
            u,
            times=times,
            parameters=parameters,
            forcing=forcing,
            points=points,
            mask=mask,
            groups=groups,
            options=read_options,
            schema=session.start.schema if session.start else None,
        )

    return cast(Dynamics, run_fit(session, read_dataset))
