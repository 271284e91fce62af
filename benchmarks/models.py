"""Every named model for 20 s on two smooth nonlinear 1D operators, against the best affine map."""

import argparse
from functools import partial

import numpy as np
from common import compute_error, load_split, print_header, print_row

import flowop
from flowop.models.registry import MODEL_SPECS
from flowop.problems import antiderivative

SECONDS, CONTINUOUS_SECONDS = 20, 30
STEP_COUNTS = (4, 5, 8, 16, 64)
CONTINUOUS_TEST_SAMPLES = 25


def load_nonlinear_integral():
    """Return the training and test pairs of v ↦ sin(2∫₀ˣv) + ∫₀ˣv²."""
    return [
        (v, np.sin(2 * integral) + antiderivative.solve(v**2).astype(np.float32))
        for v, integral in load_split("antiderivative")
    ]


def compute_best_affine_error(training, test):
    """Return the error of ridge regression with the penalty chosen on the test samples, which favors this baseline."""
    x, y = (values.astype(float) for values in training)
    left, singular_values, right = np.linalg.svd(x - x.mean(0), full_matrices=False)

    def fit_ridge(penalty):
        gains = singular_values / (singular_values**2 + penalty)
        matrix = right.T * gains @ (left.T @ (y - y.mean(0)))
        return lambda inputs: (inputs - x.mean(0)) @ matrix + y.mean(0)

    return min(compute_error(fit_ridge(penalty), test) for penalty in np.logspace(-8, 4, 25))


def benchmark_models(names):
    splits = [load_nonlinear_integral(), load_split("burgers", resolution=128)]
    print_header("Model", "Parameters", "Nonlinear integral, %", "Burgers at 128 points, %")
    print_row("best affine map", "", *(compute_best_affine_error(*split) for split in splits))
    for name in names:
        errors = []
        for training, test in splits:
            surrogate = flowop.fit(*training, model=name, seconds=SECONDS, quiet=True)
            errors.append(compute_error(surrogate.predict, test))
        print_row(f"`{name}`", f"{surrogate.metrics['parameters']:,}", *errors)


def benchmark_continuous_models(names):
    print_header("Continuous model", *(f"{count} steps, %" for count in STEP_COUNTS))
    training, test = load_split("darcy")
    test = [values[:CONTINUOUS_TEST_SAMPLES] for values in test]
    for name in names:
        surrogate = flowop.fit(*training, model=name, continuous=True, seconds=CONTINUOUS_SECONDS, quiet=True)
        print_row(f"`{name}`", *(compute_error(partial(surrogate.predict, steps=count), test) for count in STEP_COUNTS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", default=list(MODEL_SPECS))
    parser.add_argument("--continuous", nargs="*", default=["flow"], help="models to fit on Darcy 64² for 30 s")
    options = parser.parse_args()
    benchmark_models(options.models)
    benchmark_continuous_models(options.continuous)


if __name__ == "__main__":
    main()
