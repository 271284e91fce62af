"""`flowop demo`: the whole workflow on generated Darcy flow, with nothing to download."""

from pathlib import Path

from flowop.commands.evaluate import save_report
from flowop.commands.run_directory import PICTURE_FILE, PICTURE_METADATA, REPORT_FILE, RESULT_FILES, RunDirectory
from flowop.files import write_atomically
from flowop.fitting import check_finished_run, fit
from flowop.io.arguments import read_pairs
from flowop.messages import logger, show_progress
from flowop.options import FitOptions
from flowop.problems import generate
from flowop.report.charts import plot_comparison
from flowop.surrogate import load
from flowop.surrogate.metrics import format_errors

SECONDS = 30


def run_demo(
    path: Path, *, sample_count: int = 1000, epochs: int | None = None, resume: bool = False, overwrite: bool = False
) -> list[str]:
    """Fit at 64², test at 64² and 127² on new solutions, and return a line for each test.

    Args:
        path: The run directory.
        sample_count: The number of training samples.
        epochs: The training budget. By default it is `SECONDS`.
        resume: Whether to resume an unfinished run.
        overwrite: Whether to replace an earlier run.
    """
    run = RunDirectory(path, resume, overwrite, (*RESULT_FILES, PICTURE_FILE))
    run.check_outputs([])
    with show_progress("Solving Darcy flow") as update_progress:
        pairs = generate("darcy", sample_count, resolution=64, solve_resolution=127, progress=update_progress)
    training, options = read_pairs(*pairs), FitOptions(epochs=epochs, seconds=None if epochs else SECONDS)
    fine_x, fine_y = generate("darcy", max(1, sample_count // 10), resolution=127, solve_resolution=127, seed=1)

    with run.open(lambda: check_finished_run(load(path, device="cpu"), training, options)) as needs_fit:
        if not needs_fit:
            return []
        model = fit(training, checkpoint=run.checkpoints, **vars(options))
        if not model.is_main_process:
            return []
        lines, picture_rows, test_sets = [], [], []
        for stride, label in ((2, "64×64, as trained"), (1, "127×127, finer")):
            x, y = fine_x[:, ::stride, ::stride], fine_y[:, ::stride, ::stride]
            test_sets.append(read_pairs(x, y, schema=model.schema))
            errors = model.metrics[f"test_{y.shape[1]}"] = model.evaluate_dataset(test_sets[-1])
            lines.append(f"Test error at {label}: {format_errors(errors)}")
            prediction = model.predict_dataset(test_sets[-1].select([0])).to_arrays("output")["y"]
            picture_rows.append((label, x[0], y[0], prediction[0]))
        run.save_model(model)
        with write_atomically(run.prepare_result_path(PICTURE_FILE), overwrite=True) as stream:
            plot_comparison(picture_rows).savefig(stream, format="png", dpi=100, metadata=PICTURE_METADATA)
        logger.info("Saved %s", path / PICTURE_FILE)
        save_report(model, run.prepare_result_path(REPORT_FILE), test_sets[0], {}, overwrite=True)
    return lines
