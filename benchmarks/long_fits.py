"""Long fits on the literature's two standard problems."""

import argparse
from functools import partial

import numpy as np
from common import (
    TEST_SAMPLES,
    TEST_SEED,
    TRAINING_SAMPLES,
    TRAINING_SEED,
    compute_error,
    compute_relative_l2,
    load_arrays,
    load_split,
    print_header,
    print_row,
)

import flowop
from flowop.problems import navier_stokes
from flowop.problems.generation import ChunkedSampler

TIMES = np.arange(10, 21)


def generate_turbulence(problem, sample_count, seed, solve_resolution):
    """Solve Navier–Stokes at ν = 1e-5. Return, at 64², the last of the ten input frames and the ten to predict."""
    u, stride = np.empty((sample_count, len(TIMES), 64, 64), np.float32), solve_resolution // 64

    def fill_chunk(sample_slice, rngs):
        state, frames = navier_stokes.sample_initial_vorticity(rngs, solve_resolution), []
        for time in range(1, TIMES[-1] + 1):
            # The forced flow accelerates steadily, so the stable step shrinks.
            state = navier_stokes.advance(state, 1, 1e-5, step=0.85 / (time + 5))
            frames.append(state[:, ::stride, ::stride])
        u[sample_slice] = np.stack(frames[-len(TIMES) :], 1)

    ChunkedSampler(sample_count, seed, lambda fraction: None).run_in_chunks(fill_chunk, solve_resolution**2)
    if not np.isfinite(u).all():
        raise ArithmeticError(f"problem={problem!r}: the reference solution diverged")
    return {"u": u}


def fit_darcy(seconds, symmetry=None):
    """Return the metrics, and the errors on the test samples and on as many training samples."""
    training, test = load_split("darcy", resolution=85, solve_resolution=421)
    surrogate = flowop.fit(*training, seconds=seconds, symmetry=symmetry, quiet=True)
    training_subset = [values[:TEST_SAMPLES] for values in training]
    return surrogate.metrics, [compute_error(surrogate.predict, pairs) for pairs in (test, training_subset)]


def fit_navier_stokes(seconds):
    # Solving at the literature's 256² costs six times as much, so only the test samples use it.
    training = load_arrays("turbulence", TRAINING_SAMPLES, TRAINING_SEED, generate_turbulence, solve_resolution=128)
    test = load_arrays("turbulence", TEST_SAMPLES, TEST_SEED, generate_turbulence, solve_resolution=256)
    dynamics = flowop.fit_trajectories(training["u"], times=TIMES, seconds=seconds, quiet=True)
    subsets = test["u"], training["u"][:TEST_SAMPLES]
    return dynamics.metrics, [compute_relative_l2(dynamics.rollout(u[:, 0], TIMES)[:, 1:], u[:, 1:]) for u in subsets]


FITS = {"darcy": fit_darcy, "darcy-square": partial(fit_darcy, symmetry="square"), "navier-stokes": fit_navier_stokes}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--only", nargs="+", choices=FITS, default=list(FITS))
    options = parser.parse_args()
    print_header("Problem", "Test error", "Training error", "Parameters", "Epochs", "Seconds")
    for name in options.only:
        metrics, errors = FITS[name](options.seconds)
        counts = f"{metrics['parameters']:,}", round(metrics["epochs"]), round(metrics["seconds"])
        print_row(name, *(f"{error:.3g}%" for error in errors), *counts)


if __name__ == "__main__":
    main()
