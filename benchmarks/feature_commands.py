"""Whole commands, reports, exports and start-up."""

import numpy as np
from common import (
    Usage,
    print_header,
    print_measurement,
    read_metrics,
    run_flowop,
    run_in_fork,
    run_python,
    time_call,
    try_measure,
)
from feature_cases import CASES, CloudCase, ensure_model_file

import flowop

COMMAND_CASES = [title for title in CASES if title not in ("Clouds of 1,000", "Rollouts at 64²")]
REPORT_CASES = ["8192", "85²", "64³", "Clouds of 10,000", "Rollouts at 256"]
EXPORT_CASES = ["85²", "Rollouts at 256"]
"""An export's time is nearly all tracing, at any size."""
IMPORT_STATEMENTS = ["import flowop", "from flowop import fit", "import torch", "from neuralop.models import FNO"]


def ensure_data_file(title, directory):
    path = directory / f"{list(CASES).index(title)}.npz"
    if not path.exists():
        run_in_fork(lambda: np.savez(path, **CASES[title].generate_arrays()))
    return path


def measure_fit_and_predict(title, directory):
    case, data_path, run_directory = CASES[title], ensure_data_file(title, directory), directory / "run"
    fit_usage = run_flowop(
        "fit", data_path, "-o", run_directory, "--model=flow", "--epochs", case.epochs, "--overwrite"
    )
    output_path = run_directory / "prediction.npz"
    predict_usage = try_measure(run_flowop, "predict", run_directory, data_path, "-o", output_path, "--overwrite")
    return case.sample_count, fit_usage, read_metrics(run_directory)["seconds"], predict_usage


def benchmark_fit_and_predict(directory):
    columns = "Samples", "`flowop fit`, with its report", "The fit alone, s", "`flowop predict`"
    print_header("Command line, 1 epoch", *columns)
    for title in COMMAND_CASES:
        print_measurement(title, measure_fit_and_predict, title, directory)


def measure_report(title, directory):
    case, report_path = CASES[title], directory / "report.html"
    model_path = ensure_model_file(case, directory)

    def time_report():
        # The measured memory includes the plotting libraries.
        from flowop.report import write_report

        surrogate, arguments = flowop.load(model_path), case.get_arguments(case.generate_arrays())
        return time_call(write_report, surrogate, report_path, *arguments, overwrite=True)[1]

    # A model that was fitted in Python has no name for its points.
    point_flags = ["--input-points", "points"] if isinstance(case, CloudCase) else []
    command = "evaluate", model_path, ensure_data_file(title, directory), *point_flags, "--report", report_path
    return Usage(*run_in_fork(time_report)), try_measure(run_flowop, *command, "--overwrite")


def measure_export(title, directory):
    model_path, output_path = ensure_model_file(CASES[title], directory), directory / "model.onnx"
    usage = Usage(*run_in_fork(lambda: time_call(flowop.load(model_path).export, output_path, overwrite=True)[1]))
    return usage, try_measure(run_flowop, "export", model_path, "-o", output_path, "--overwrite")


def benchmark_reports_and_exports(directory):
    print_header("Output", "Python", "Command line")
    for title in REPORT_CASES:
        print_measurement(f"Report: {title}", measure_report, title, directory)
    for title in EXPORT_CASES:
        print_measurement(f"Export: {title}", measure_export, title, directory)


def measure_startup(*arguments):
    return [sorted(run_python(*arguments) for _ in range(3))[1]]


def benchmark_startup(directory):
    print_header("Start-up", "Median of three runs")
    print_measurement("`flowop --help`", measure_startup, "-m", "flowop", "--help")
    for statement in IMPORT_STATEMENTS:
        print_measurement(f"`{statement}`", measure_startup, "-c", statement)
