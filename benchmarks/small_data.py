"""On 30 to 300 samples: the reported error over the true one, the coverage, and the error against `folds=1`."""

import argparse
import time

import numpy as np
from common import load_arrays, print_header, print_row

import flowop

TEST_SAMPLES = 200
PROBLEMS = {
    "burgers": ("burgers", {"resolution": 32, "solve_resolution": 128}),
    "darcy": ("darcy", {"resolution": 16, "solve_resolution": 31}),
    "antiderivative": ("antiderivative", {"resolution": 34}),
    "navier-stokes": ("navier-stokes", {"resolution": 16, "solve_resolution": 32}),
    "holes": ("holes", {"resolution": 12}),
    "burgers-trajectories": ("burgers", {"resolution": 32, "solve_resolution": 128, "frames": 6}),
}


def fit_model(arrays, **options):
    if "u" in arrays:
        return flowop.fit_trajectories(arrays["u"], times=arrays["t"], quiet=True, **options)
    return flowop.fit(arrays["x"], arrays["y"], input_points=arrays.get("points"), quiet=True, **options)


def measure_error(model, arrays):
    if "u" in arrays:
        return model.evaluate(arrays["u"], times=arrays["t"])["relative_l2"]
    return model.evaluate(arrays["x"], arrays["y"], input_points=arrays.get("points"))["relative_l2"]


def measure_coverage(model, arrays):
    """Return the percentage of true values within the 90% intervals."""
    if "u" in arrays:
        truth = arrays["u"][:, 1:]
        lower, upper = (bound[:, 1:] for bound in model.interval(arrays["u"][:, 0], arrays["t"], coverage=0.9))
    else:
        truth = arrays["y"]
        lower, upper = model.interval(arrays["x"], input_points=arrays.get("points"), coverage=0.9)
    return 100 * float(((lower <= truth) & (truth <= upper))[np.isfinite(truth)].mean())


def measure_fit(name, sample_count, seed, options):
    """Return the cells of one row. Each seed has its own training and test samples."""
    problem, settings = PROBLEMS[name]
    arrays = load_arrays(problem, sample_count + TEST_SAMPLES, 100 + seed, **settings)
    training, test = (
        {key: values if key == "t" else values[part] for key, values in arrays.items()}
        for part in (slice(sample_count), slice(sample_count, None))
    )
    start_time = time.process_time()
    model = fit_model(training, seed=seed, **options)
    middle_time = time.process_time()
    single = fit_model(training, seed=seed, folds=1, **options)
    time_ratio = (middle_time - start_time) / (time.process_time() - middle_time)
    error, single_error = measure_error(model, test), measure_error(single, test)
    estimate, single_estimate = (each.metrics["held_out"]["relative_l2"] for each in (model, single))
    cells = estimate / error, single_estimate / single_error, measure_coverage(model, test)
    return model.metrics["model"], 100 * error, error / single_error, *cells, time_ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--samples", nargs="+", type=int, default=[30, 100, 300])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--model", default="flow")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--epochs", type=int, help="replaces --seconds, for results that do not depend on the load")
    arguments = parser.parse_args()
    budget = {"epochs": arguments.epochs} if arguments.epochs else {"seconds": arguments.seconds}
    ratios = "Error / folds=1", "Estimate / true", "The same, folds=1"
    print_header("Problem", "Samples", "Seed", "Model", "Error, %", *ratios, "Coverage, %", "CPU time / folds=1")
    for name in arguments.problems:
        for sample_count in arguments.samples:
            for seed in arguments.seeds:
                cells = measure_fit(name, sample_count, seed, {"model": arguments.model, **budget})
                print_row(name, sample_count, seed, *cells)


if __name__ == "__main__":
    main()
