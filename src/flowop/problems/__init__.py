"""Reference solvers that generate the standard benchmark data sets of operator learning."""

from collections.abc import Callable
from functools import partial

import numpy as np

from flowop.messages import format_option
from flowop.problems import antiderivative, burgers, darcy, holes, navier_stokes
from flowop.problems.generation import (
    ChunkedSampler,
    Evolution,
    EvolvingProblem,
    GridProblem,
    MeshProblem,
    check_minimum,
)

PROBLEMS: dict[str, GridProblem | MeshProblem] = {
    "darcy": GridProblem(darcy.sample_pairs, dim=2, periodic=False, resolution=64, min_cell_count=120),
    "darcy-3d": GridProblem(
        partial(darcy.sample_pairs, dim=3), dim=3, periodic=False, resolution=32, min_cell_count=60
    ),
    "burgers": EvolvingProblem(
        burgers.sample_pairs,
        dim=1,
        periodic=True,
        resolution=1024,
        min_cell_count=1024,
        evolution=Evolution(burgers.sample_first_frame, burgers.solve, span=(0, 1)),
    ),
    "navier-stokes": EvolvingProblem(
        navier_stokes.sample_pairs,
        dim=2,
        periodic=True,
        resolution=64,
        min_cell_count=64,
        evolution=Evolution(navier_stokes.sample_first_frame, navier_stokes.advance, span=(10, 20)),
    ),
    "antiderivative": GridProblem(
        antiderivative.sample_pairs, dim=1, periodic=False, resolution=100, min_cell_count=990
    ),
    "holes": MeshProblem(holes.sample_pair, resolution=32),
}


def generate_arrays(
    problem: str,
    samples: int = 1000,
    *,
    resolution: int | None = None,
    solve_resolution: int | None = None,
    seed: int = 0,
    frames: int | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> dict[str, np.ndarray]:
    """Solve random instances of a problem on all cores.

    Sample i depends only on the seed, i and the solve resolution, so the same solutions can be stored at several
    resolutions. In "holes" its geometry and source do not depend on the solve resolution either.

    Args:
        problem: "darcy", "darcy-3d", "burgers", "navier-stokes", "antiderivative" or "holes".
        samples: The number of samples.
        resolution: The number of stored nodes along each axis. By default the problem's standard resolution.
        solve_resolution: The number of solver nodes along each axis. A solver grid must contain the stored nodes.
        seed: The random seed.
        frames: For "burgers" and "navier-stokes": return trajectories with this many frames, instead of pairs.
        progress: Called with the completed fraction.

    Returns:
        Float32 arrays by name: the inputs `x` and outputs `y`, or with `frames` the trajectories `u` and times `t`.
        "holes" adds `points`, about `resolution`² for each sample, and pads all three arrays with NaN.

    >>> arrays = generate_arrays("burgers", 2, resolution=64, frames=3)
    >>> arrays["u"].shape, arrays["t"].tolist()
    ((2, 3, 64), [0.0, 0.5, 1.0])
    """
    if problem not in PROBLEMS:
        raise ValueError(f"problem={problem!r}, expected one of {', '.join(PROBLEMS)}")
    check_minimum("samples", samples, 1)
    check_minimum("seed", seed, 0)
    definition, sampler = PROBLEMS[problem], ChunkedSampler(samples, seed, progress)
    resolution = definition.resolution if resolution is None else resolution
    if frames is None:
        return definition.generate_pairs(sampler, resolution, solve_resolution)
    if not isinstance(definition, EvolvingProblem):
        valid_names = " or ".join(name for name, other in PROBLEMS.items() if isinstance(other, EvolvingProblem))
        raise ValueError(
            f"{format_option('frames', frames)} needs a time-dependent problem ({valid_names}), got {problem!r}"
        )
    return definition.generate_trajectories(sampler, resolution, solve_resolution, frames)


def generate(
    problem: str,
    samples: int = 1000,
    *,
    resolution: int | None = None,
    solve_resolution: int | None = None,
    seed: int = 0,
    progress: Callable[[float], None] = lambda fraction: None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the inputs and outputs of `generate_arrays`, for a problem on a grid.

    Args:
        problem: "darcy", "darcy-3d", "burgers", "navier-stokes" or "antiderivative".
        samples: The number of samples.
        resolution: The number of stored nodes along each axis. By default the problem's standard resolution.
        solve_resolution: The number of solver nodes along each axis. A solver grid must contain the stored nodes.
        seed: The random seed.
        progress: Called with the completed fraction.

    >>> x, y = generate("darcy", 3, resolution=16)
    >>> x.shape, np.unique(x).tolist()
    ((3, 16, 16), [3.0, 12.0])
    """
    if isinstance(PROBLEMS.get(problem), MeshProblem):
        raise ValueError(f"problem={problem!r} has per-sample points, expected a grid: use generate_arrays instead")
    arrays = generate_arrays(
        problem, samples, resolution=resolution, solve_resolution=solve_resolution, seed=seed, progress=progress
    )
    return arrays["x"], arrays["y"]
