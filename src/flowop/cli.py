"""Parse arguments, call a command and print. Each command is imported on use, so that help needs no PyTorch."""

import json
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, ArgumentCollection, CycloptsError, Parameter
from cyclopts.config import Toml

from flowop.data.options import ReadOptions
from flowop.messages import default_handler, get_error_console, logger, sanitize_line, use_command_line_spelling
from flowop.options import FitOptions

app = App(
    name="flowop",
    help="Learn maps between functions with neural flow operators. Start with: flowop demo",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

OutputPath = Annotated[Path, Parameter(name=["--out", "-o"])]
RequiredPath = Annotated[Path, Parameter(required=True)]
ReadFlags = Annotated[ReadOptions | None, Parameter(name="*", group="Arrays and samples", show_default=False)]
FitFlags = Annotated[FitOptions | None, Parameter(name="*")]


@app.command(sort_key=0)
def demo(*, out: OutputPath = Path("runs/demo"), resume: bool = False, overwrite: bool = False) -> None:
    """Generate Darcy flow, fit it and plot a prediction, in about a minute.

    Args:
        out: The directory for the model, the picture and the report.
        resume: Resume an unfinished run in that directory.
        overwrite: Replace an earlier run in that directory.
    """
    from flowop.commands.demo import run_demo

    _print_results(run_demo(out, resume=resume, overwrite=overwrite))


@app.command(sort_key=1)
def generate(
    problem: Literal["darcy", "darcy-3d", "burgers", "navier-stokes", "antiderivative", "holes"],
    /,
    *,
    out: OutputPath,
    samples: int = 1000,
    resolution: int | None = None,
    solve_resolution: int | None = None,
    frames: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Solve a standard problem, and write its inputs x and outputs y, and for holes their points.

    Args:
        problem: The equation to solve.
        out: The .npz file to write.
        samples: The number of random instances.
        resolution: Stored points along each axis. The default depends on the problem.
        solve_resolution: The solver's points along each axis, which must include the stored ones.
        frames: Write trajectories u with this many times t, for burgers and navier-stokes.
        seed: The same seed and solve resolution give the same solutions.
        overwrite: Replace the file if it exists.
    """
    from flowop.commands.generate import run_generate

    resolutions = {"resolution": resolution, "solve_resolution": solve_resolution}
    run_generate(problem, out, samples, overwrite=overwrite, frames=frames, seed=seed, **resolutions)


@app.command(sort_key=2)
def inspect(*files: RequiredPath, read_options: ReadFlags = None) -> None:
    """List the arrays in some files, show how their axes would be read, and suggest a fit command.

    Args:
        files: Files, directories or glob patterns.
    """
    from flowop.io.inspection import inspect_files

    _print_results(inspect_files(files, read_options or ReadOptions()))


def _read_config(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    for token in arguments["--config"].tokens:
        Toml(token.value, must_exist=True, use_commands_as_keys=False)(app, commands, arguments)


@app.command(sort_key=3, config=_read_config)
def fit(
    *files: RequiredPath,
    out: OutputPath,
    test: Annotated[tuple[Path, ...], Parameter(consume_multiple=True, show_default=False)] = (),
    resume: bool = False,
    overwrite: bool = False,
    start_from: Path | None = None,
    read_options: ReadFlags = None,
    fit_options: FitFlags = None,
    config: Path | None = None,
) -> None:
    """Learn the map from the inputs in some files to their outputs, or the dynamics of trajectories, and save it.

    Args:
        files: Files, directories or glob patterns: arrays, tables or meshes.
        out: The directory for model.safetensors, metrics.json and report.html.
        test: Files to score the fitted model on.
        resume: Resume from the last checkpoint in that directory, or start if there is none.
        overwrite: Replace an earlier run in that directory.
        start_from: A run directory, or a model file, to fine-tune on these files.
        config: A TOML file of these options. The command line overrides it.
    """
    from flowop.commands.fit import run_fit
    from flowop.commands.run_directory import RunDirectory

    run = RunDirectory(out, resume=resume, overwrite=overwrite)
    options = read_options or ReadOptions(), fit_options or FitOptions()
    _print_results(run_fit(files, run, *options, test_paths=test, start_from=start_from, config_path=config))


@app.command(sort_key=4)
def predict(
    run: Path,
    /,
    *files: RequiredPath,
    out: OutputPath,
    interval: float | None = None,
    whole: bool = False,
    flags: bool = False,
    steps: int | None = None,
    overwrite: bool = False,
    read_options: ReadFlags = None,
) -> None:
    """Predict the outputs for some inputs, at any resolution, or roll out from the first frames of trajectories.

    The model stores the names of its arrays. Give them only if they differ in these files.

    Args:
        run: A run directory, or a model file.
        files: Files, directories or glob patterns that hold the inputs.
        out: The .npz file to write, with each output under its name.
        interval: Also write NAME_lower and NAME_upper, which cover this fraction of the true values, such as 0.9.
        whole: Make those bounds cover that fraction of whole samples.
        flags: Also write unfamiliar, which is true for each out-of-distribution sample.
        steps: Steps per segment, for a model fitted with --continuous.
        overwrite: Replace the file if it exists.
    """
    from flowop.commands.predict import run_predict

    options = read_options or ReadOptions()
    run_predict(run, files, out, options, steps=steps, coverage=interval, whole=whole, flags=flags, overwrite=overwrite)


@app.command(sort_key=5)
def evaluate(
    run: Path,
    /,
    *files: RequiredPath,
    steps: int | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    report: Path | None = None,
    overwrite: bool = False,
    read_options: ReadFlags = None,
) -> None:
    """Measure a model's error, and for trajectories the error against time.

    The model stores the names of its arrays. Give them only if they differ in these files.

    Args:
        run: A run directory, or a model file.
        files: Files, directories or glob patterns that hold inputs and true outputs.
        steps: Steps per segment, for a model fitted with --continuous.
        as_json: Print one JSON object.
        report: An HTML report to write about these files.
        overwrite: Replace that report if it exists.
    """
    from flowop.commands.evaluate import format_scores, run_evaluate

    options = read_options or ReadOptions()
    scores = run_evaluate(run, files, options, steps=steps, report_path=report, overwrite=overwrite)
    _print_results([json.dumps(scores)] if as_json else format_scores("Error", scores))


@app.command(sort_key=6)
def export(
    run: Path,
    /,
    *files: Path,
    out: OutputPath,
    resolution: Annotated[tuple[int, ...], Parameter(consume_multiple=True, show_default=False)] = (),
    overwrite: bool = False,
    read_options: ReadFlags = None,
) -> None:
    """Write a model as ONNX, in the layout and units of its data, and verify it in onnxruntime.

    Args:
        run: A run directory, or a model file.
        files: Files whose first sample gives the points of the export. The training points by default.
        out: The .onnx file to write.
        resolution: The size of the input grid: one number, or one for each axis. That of training by default.
        overwrite: Replace the file if it exists.
    """
    from flowop.commands.export import run_export

    run_export(run, files, out, read_options or ReadOptions(), resolution=resolution, overwrite=overwrite)


def _print_results(lines: Iterable[str]) -> None:
    for line in lines:
        print(sanitize_line(line))


def _print_message(message: str) -> None:
    """Write one line to standard error. `Console.out` neither wraps it nor interprets markup."""
    get_error_console().out(sanitize_line(message), highlight=False)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _print_message(record.getMessage())


@contextmanager
def _render_messages() -> Iterator[None]:
    """Print log records, and each distinct warning once, without its source location."""
    handler, printed_warnings = _ConsoleHandler(), set()

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in printed_warnings:
            printed_warnings.add(str(message))
            _print_message(f"Warning: {message}")

    previous_handlers = logger.handlers
    logger.handlers = [handler if other is default_handler else other for other in previous_handlers]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            yield
    finally:
        logger.handlers = previous_handlers


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. An error is one line on standard error, and a non-zero exit code.

    Args:
        arguments: The words after `flowop`. Those of the process by default.
    """
    try:
        with use_command_line_spelling(), _render_messages():
            app(arguments, exit_on_error=False, print_error=False)
    except (CycloptsError, ValueError, OSError, MemoryError) as error:
        _print_message(str(error) or "out of memory")
        sys.exit(2 if isinstance(error, CycloptsError) else 1)
    except KeyboardInterrupt as interrupt:
        _print_message(str(interrupt) or "Interrupted.")
        sys.exit(130)
