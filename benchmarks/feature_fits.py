"""A fit of a fixed number of epochs, and a prediction of the same samples."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from common import print_header, print_measurement, run_in_fork, time_call, try_measure
from feature_cases import CASES, CloudCase, GridCase

from flowop.models.registry import MODEL_SPECS


class FitUsage(NamedTuple):
    fit_seconds: float
    predict_seconds: float
    gigabytes: float

    def __str__(self):
        return f"{self.fit_seconds:.3g} s; {self.predict_seconds:.3g} s; {self.gigabytes:.2f} GB"


def measure_fit(case, fit):
    """Measure `fit(arrays)`, and the prediction function that it returns."""

    def time_fit_and_predict():
        predict, fit_seconds = time_call(fit, case.generate_arrays())
        return fit_seconds, time_call(predict)[1]

    durations, gigabytes = run_in_fork(time_fit_and_predict)
    return FitUsage(*durations, gigabytes)


def measure_flowop(case, model):
    return measure_fit(case, lambda arrays: partial(case.predict, case.fit(arrays, model), arrays))


def measure_scaling(case, model, fit_seconds):
    """Return the time of a fit on ten times the samples, as a multiple of `fit_seconds`, and its memory."""
    large_case = replace(case, sample_count=10 * case.sample_count)
    seconds, gigabytes = run_in_fork(lambda: time_call(large_case.fit, large_case.generate_arrays(), model)[1])
    return f"{seconds / fit_seconds:.1f}×; {gigabytes:.2f} GB"


def measure_model(case, model):
    usage = measure_flowop(case, model)
    return usage, try_measure(measure_scaling, case, model, usage.fit_seconds)


def benchmark_models(directory):
    print_header("Model: 100 samples, 2 epochs", "Fit; predict; memory", "The fit with 10× the samples")
    for model, spec in MODEL_SPECS.items():
        title, shape = ("256", (256,)) if spec.is_recurrent else ("24²", (24, 24))
        print_measurement(f"`{model}` at {title}", measure_model, GridCase(shape, 100, 2), model)


def measure_size(case):
    usage = measure_flowop(case, "flow")
    # The sizes of the clouds already differ by factors of ten.
    scaling = "" if isinstance(case, CloudCase) else try_measure(measure_scaling, case, "flow", usage.fit_seconds)
    return case.sample_count, usage, try_measure(measure_fit, case, case.fit_peer), scaling


def benchmark_sizes(directory):
    columns = "Samples", "Fit; predict; memory", "neuraloperator's", "The fit with 10× the samples"
    print_header("`flow`, 1 epoch", *columns)
    for title, case in CASES.items():
        print_measurement(title, measure_size, case)
