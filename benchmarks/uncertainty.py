"""The coverage and width of intervals, and the detection of out-of-distribution inputs, on test samples."""

import argparse

import numpy as np
from common import TRAINING_SEED, compute_relative_l2, load_arrays, print_header, print_measurement, try_measure

import flowop

EVALUATION_SEED = 3
COVERAGE = 0.9
PAIR_PROBLEMS = {"Burgers, 128 points": ("burgers", {"resolution": 128}), "Darcy 64²": ("darcy", {})}
TRAJECTORY_SETTINGS = {"resolution": 128, "frames": 11}


def load_training_and_test(problem, settings, options):
    training = load_arrays(problem, options.samples, TRAINING_SEED, **settings)
    return training, load_arrays(problem, options.test_samples, EVALUATION_SEED, **settings)


def add_white_noise(inputs):
    """Return `inputs` with noise of a fifth of their standard deviation, and with noise that doubles their slope."""
    noise = np.random.default_rng(0).standard_normal(inputs.shape, np.float32)
    return inputs + 0.2 * inputs.std() * noise, inputs + 1.5**0.5 * np.diff(inputs).std() * noise


def score_uncertainty(inputs, truth, prediction, compute_interval, detect_outliers):
    """Return the cells of one row. `compute_interval(whole)` returns the bounds on `truth`."""

    def is_covered(lower, upper):
        return ((lower <= truth) & (truth <= upper)).reshape(len(truth), -1)

    def measure_whole_coverage():
        return f"{is_covered(*compute_interval(True)).all(1).mean():.1%}"

    lower, upper = compute_interval(False)
    return (
        f"{compute_relative_l2(prediction, truth):.3g}%",
        f"{is_covered(lower, upper).mean():.1%}",
        try_measure(measure_whole_coverage),
        float(np.mean(upper - lower) / np.abs(prediction - truth).mean()),
        *(f"{detect_outliers(values).mean():.1%}" for values in (inputs, 5 * inputs, *add_white_noise(inputs))),
    )


def evaluate_pairs(problem, settings, model, options):
    training, test = load_training_and_test(problem, settings, options)
    surrogate = flowop.fit(training["x"], training["y"], model=model, seconds=options.seconds, quiet=True)
    x = test["x"]

    def compute_interval(whole):
        return surrogate.interval(x, COVERAGE, whole=whole)

    return score_uncertainty(x, test["y"], surrogate.predict(x), compute_interval, surrogate.unfamiliar)


def evaluate_trajectories(options):
    training, test = load_training_and_test("burgers", TRAJECTORY_SETTINGS, options)
    dynamics = flowop.fit_trajectories(training["u"], times=training["t"], seconds=options.seconds, quiet=True)
    first_frames, times = test["u"][:, 0], test["t"]

    # The first frame is an input, so it is not scored.
    def compute_interval(whole):
        return [bound[:, 1:] for bound in dynamics.interval(first_frames, times, COVERAGE, whole=whole)]

    prediction = dynamics.rollout(first_frames, times)[:, 1:]
    return score_uncertainty(first_frames, test["u"][:, 1:], prediction, compute_interval, dynamics.unfamiliar)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="for each fit")
    parser.add_argument("--samples", type=int, default=1000, help="the number of training samples")
    parser.add_argument("--test-samples", type=int, default=1000)
    options = parser.parse_args()
    interval_columns = "Values covered at 90%", "Whole samples covered at 90%", "Mean width / mean absolute error"
    detection_columns = "Flagged: in distribution", "5× larger", "20% noise", "2× the slope"
    print_header("Fit", "Error", *interval_columns, *detection_columns)
    for title, (problem, settings) in PAIR_PROBLEMS.items():
        for model in ("kernel-ridge", "flow"):
            print_measurement(f"{title}, `{model}`", evaluate_pairs, problem, settings, model, options)
    print_measurement("Burgers, 128 points, a rollout of 10 frames", evaluate_trajectories, options)


if __name__ == "__main__":
    main()
