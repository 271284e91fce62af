"""Per-sample geometry: flowop's defaults for T seconds against neuraloperator's GINO for 10 T, on "holes"."""

import numpy as np
from common import (
    TEST_SAMPLES,
    TEST_SEED,
    TRAINING_SAMPLES,
    TRAINING_SEED,
    compute_relative_l2,
    create_budget_parser,
    format_errors,
    load_arrays,
    print_header,
    print_row,
)
from peer_gino import GinoSettings, compute_point_distances, fit_gino

import flowop
from flowop.problems import holes


def compute_boundary_distances(sample_count, seed, grid):
    """Return the exact distance to the boundary, negative outside the domain, as in GINO's paper."""
    nodes = grid @ np.array([1, 1j])
    distances = np.stack([holes.compute_wall_distance(nodes)] * sample_count)
    for index, distance in enumerate(distances):
        for hole in holes.sample_holes(np.random.default_rng([seed, index])):
            hole_distance = np.abs(nodes[..., None] - hole.discretize_boundary(0.005)).min(axis=-1)
            sign = hole.compute_radial_distance(nodes.ravel()).reshape(nodes.shape)
            np.minimum(distance, np.copysign(hole_distance, sign), out=distance)
    return distances


def shuffle_points(arrays):
    """Return the arrays with each sample's points in a random order, and the padding still last."""
    keys = np.where(np.isnan(arrays["x"]), np.inf, np.random.default_rng(0).random(arrays["x"].shape))
    order = np.arange(len(keys))[:, None], keys.argsort(axis=1)
    return {name: values[order] for name, values in arrays.items()}


def evaluate_flowop(training, tests, seconds, seed):
    x, y, points = training["x"], training["y"], training["points"]
    predict = flowop.fit(x, y, input_points=points, seconds=seconds, seed=seed, quiet=True).predict
    return [compute_relative_l2(predict(test["x"], input_points=test["points"]), test["y"]) for test in tests]


def evaluate_peer(training, test, distance_kind, seconds, seed):
    settings = GinoSettings()

    def compute_distances(arrays, data_seed):
        if distance_kind == "points":
            return compute_point_distances(arrays["points"], settings.grid)
        return compute_boundary_distances(len(arrays["x"]), data_seed, settings.grid)

    distances = compute_distances(training, TRAINING_SEED)
    predict = fit_gino(training["x"], training["y"], training["points"], distances, seconds, settings, seed)
    return compute_relative_l2(predict(test["x"], test["points"], compute_distances(test, TEST_SEED)), test["y"])


def main():
    parser = create_budget_parser(__doc__)
    parser.add_argument(
        "--peer-distance", choices=["boundary", "points"], default="boundary", help="GINO's distance feature"
    )
    options = parser.parse_args()
    training = load_arrays("holes", TRAINING_SAMPLES, TRAINING_SEED)
    test = load_arrays("holes", TEST_SAMPLES, TEST_SEED)
    tests = {
        "holes": test,
        "holes, the same instances with 4× the points": load_arrays("holes", TEST_SAMPLES, TEST_SEED, resolution=64),
        "holes, with the points shuffled": shuffle_points(test),
    }
    print_header("Problem", "flowop: median (each seed)", f"GINO, with the distance to the {options.peer_distance}")
    errors = [evaluate_flowop(training, tests.values(), options.seconds, seed) for seed in range(options.seeds)]
    peer_seconds = 10 * options.seconds
    peer_errors = [
        evaluate_peer(training, test, options.peer_distance, peer_seconds, seed) for seed in range(options.peer_seeds)
    ]
    for index, title in enumerate(tests):
        cell = format_errors([seed_errors[index] for seed_errors in errors], options.seconds)
        print_row(title, cell, "" if index else format_errors(peer_errors, peer_seconds))


if __name__ == "__main__":
    main()
