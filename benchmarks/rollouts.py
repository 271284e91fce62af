"""Rollouts: flowop's defaults for T seconds against neuraloperator's autoregressive FNO for 10 T."""

from pathlib import Path

import numpy as np
import torch
from common import (
    TEST_SAMPLES,
    TEST_SEED,
    TRAINING_SEED,
    compute_relative_l2,
    create_budget_parser,
    format_errors,
    load_arrays,
    print_header,
    print_row,
)
from peer_rollout import SETTINGS, fit_autoregressive_fno

import flowop
from flowop.problems import PROBLEMS

SIZES = {"burgers": (1000, 256), "navier-stokes": (500, 64)}
"""The number of training samples, and the resolution."""
PREDICTED_FRAMES = slice(1, None)
SOLVER_STEPS_PER_FRAME = 50


def extend_trajectories(problem, u, times):
    """Return the trajectories and their times, solved to twice their duration."""
    frames = list(u.swapaxes(0, 1))
    for interval in np.diff(times).tolist():
        state = frames[-1]
        # The forced flow accelerates, and the solver's default step of 1/25 of a frame becomes unstable.
        for _ in range(SOLVER_STEPS_PER_FRAME):
            state = PROBLEMS[problem].evolution.advance(state, interval / SOLVER_STEPS_PER_FRAME)
        if not np.isfinite(state).all():
            raise ArithmeticError(f"problem={problem!r}: the reference solution diverged")
        frames.append(state)
    return np.stack(frames, axis=1, dtype=np.float32), np.concatenate([times, times[1:] + times[-1] - times[0]])


def load_generated(problem):
    """Return the training arrays, and tests of (trajectories, times, scored frames). The peer runs the first test."""
    sample_count, resolution = SIZES[problem]
    training = load_arrays(problem, sample_count, TRAINING_SEED, resolution=resolution, frames=11)
    test = load_arrays(problem, TEST_SAMPLES, TEST_SEED, resolution=resolution, frames=21)
    u, times = test["u"], test["t"]
    extended = extend_trajectories(problem, u[:, ::2], times[::2])
    return training, {
        problem: (u[:, ::2], times[::2], PREDICTED_FRAMES),
        f"{problem}, between the frames": (u, times, slice(1, None, 2)),
        f"{problem}, from the last frame to twice the horizon": (*extended, slice(11, None)),
    }


def load_burgers_small(directory):
    training, test = (
        torch.load(directory / f"burgers_{name}_16.pt", weights_only=True)["y"].numpy() for name in ("train", "test")
    )
    times = np.linspace(0, 1, training.shape[1])
    return {"u": training, "t": times}, {"burgers-small": (test, times, PREDICTED_FRAMES)}


def compare_rollouts(training, tests, peer_settings, peer_seconds, options):
    errors, peer_errors = {title: [] for title in tests}, {title: [] for title in tests}
    seconds = options.seconds
    for seed in range(options.seeds):
        dynamics = flowop.fit_trajectories(training["u"], times=training["t"], seconds=seconds, seed=seed, quiet=True)
        for title, (u, times, frames) in tests.items():
            errors[title].append(compute_relative_l2(dynamics.rollout(u[:, 0], times=times)[:, frames], u[:, frames]))
    title, (u, _, frames) = next(iter(tests.items()))
    for seed in range(options.peer_seeds):
        roll_out = fit_autoregressive_fno(training["u"], peer_seconds, peer_settings, seed)
        peer_errors[title].append(compute_relative_l2(roll_out(u[:, 0])[:, frames], u[:, frames]))
    for title in tests:
        print_row(title, format_errors(errors[title], seconds), format_errors(peer_errors[title], peer_seconds))


def main():
    parser = create_budget_parser(__doc__)
    parser.add_argument("--problems", nargs="*", choices=SIZES, default=list(SIZES))
    parser.add_argument("--burgers-small", type=Path, help="the directory of neuraloperator's burgers_*_16.pt files")
    options = parser.parse_args()
    print_header("Problem", "flowop: median (each seed)", "neuraloperator")
    if options.burgers_small:
        training, tests = load_burgers_small(options.burgers_small)
        compare_rollouts(training, tests, SETTINGS["burgers-small"], options.seconds, options)
    for problem in options.problems:
        compare_rollouts(*load_generated(problem), SETTINGS[problem], 10 * options.seconds, options)


if __name__ == "__main__":
    main()
