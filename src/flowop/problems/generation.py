"""Parallel generation of arrays from a solver: pairs or trajectories on a grid, or pairs on per-sample meshes."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from flowop.messages import format_option

MAX_VALUES = 2**31
MAX_GRID_POINTS = 2**25
MAX_MESH_POINTS = 2**20
CHUNK_POINTS = 2**16

Arrays = dict[str, np.ndarray]
Generators = Sequence[np.random.Generator]


@dataclass(frozen=True)
class ChunkedSampler:
    """Runs a solver on `sample_count` samples, each with an independent random generator."""

    sample_count: int
    seed: int
    progress: Callable[[float], None]

    def run_in_chunks(self, process_chunk: Callable[[slice, Generators], None], point_count: int) -> None:
        """Call `process_chunk` on all cores, with as many samples of `point_count` points as fit the CPU cache."""
        chunk_size = max(1, CHUNK_POINTS // point_count)

        def run_chunk(start: int) -> int:
            stop = min(start + chunk_size, self.sample_count)
            rngs = [np.random.default_rng([self.seed, index]) for index in range(start, stop)]
            process_chunk(slice(start, stop), rngs)
            return stop

        # NumPy and SciPy release the interpreter lock, so threads are enough to use every core.
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for completed_count in pool.map(run_chunk, range(0, self.sample_count, chunk_size)):
                self.progress(completed_count / self.sample_count)


@dataclass(frozen=True)
class Evolution:
    """Functions that sample states at the start of `span`, and advance states by a duration."""

    sample_first_frame: Callable[[Generators, int], np.ndarray]
    advance: Callable[[np.ndarray, float], np.ndarray]
    span: tuple[float, float]


@dataclass(frozen=True)
class GridProblem:
    """A function that samples input–output pairs, and the description of their grid."""

    sample_pairs: Callable[[Generators, int], tuple[np.ndarray, np.ndarray]]
    dim: int
    periodic: bool
    resolution: int
    min_cell_count: int
    """The minimum number of solver cells along an axis, unless `solve_resolution` is set."""

    def get_stride(self, resolution: int, solve_resolution: int | None) -> int:
        """Return the number of solver cells in one stored cell."""
        cell_count = resolution - (not self.periodic)
        if solve_resolution is None:
            return math.ceil(self.min_cell_count / cell_count)
        stride, remainder = divmod(solve_resolution - (not self.periodic), cell_count)
        if remainder or stride < 1:
            valid_sizes = ", ".join(str(resolution + extra * cell_count) for extra in range(4))
            raise ValueError(
                f"{format_option('solve_resolution', solve_resolution)} does not contain the nodes of "
                f"{format_option('resolution', resolution)}: expected one of {valid_sizes}, …"
            )
        return stride

    def get_solver_grid(
        self, field_count: int, resolution: int, solve_resolution: int | None
    ) -> tuple[int, tuple[slice, ...]]:
        """Return the solver's size and the index of its stored nodes, after checking the size limits."""
        check_minimum("resolution", resolution, 4)
        stride = self.get_stride(resolution, solve_resolution)
        size = resolution * stride if self.periodic else (resolution - 1) * stride + 1
        check_size_limits(field_count * resolution**self.dim, size**self.dim, MAX_GRID_POINTS)
        return size, (slice(None),) + (slice(None, None, stride),) * self.dim

    def generate_pairs(self, sampler: ChunkedSampler, resolution: int, solve_resolution: int | None) -> Arrays:
        size, stored_nodes = self.get_solver_grid(sampler.sample_count, resolution, solve_resolution)
        x, y = np.empty((2, sampler.sample_count) + (resolution,) * self.dim, np.float32)

        def fill_chunk(sample_slice: slice, rngs: Generators) -> None:
            x[sample_slice], y[sample_slice] = (values[stored_nodes] for values in self.sample_pairs(rngs, size))

        sampler.run_in_chunks(fill_chunk, size**self.dim)
        return {"x": x, "y": y}


@dataclass(frozen=True)
class EvolvingProblem(GridProblem):
    """A time-dependent problem on a grid, which also generates trajectories."""

    evolution: Evolution

    def generate_trajectories(
        self, sampler: ChunkedSampler, resolution: int, solve_resolution: int | None, frames: int
    ) -> Arrays:
        check_minimum("frames", frames, 2)
        size, stored_nodes = self.get_solver_grid(sampler.sample_count * frames, resolution, solve_resolution)
        times, interval = np.linspace(*self.evolution.span, frames, retstep=True)
        u = np.empty((sampler.sample_count, frames) + (resolution,) * self.dim, np.float32)

        def fill_chunk(sample_slice: slice, rngs: Generators) -> None:
            state = self.evolution.sample_first_frame(rngs, size)
            u[sample_slice, 0] = state[stored_nodes]
            for frame in range(1, frames):
                # A NumPy scalar would turn a float32 solve into a float64 one.
                state = self.evolution.advance(state, float(interval))
                u[sample_slice, frame] = state[stored_nodes]

        sampler.run_in_chunks(fill_chunk, size**self.dim)
        return {"u": u, "t": times.astype(np.float32)}


@dataclass(frozen=True)
class MeshProblem:
    """A function that samples one pair on a random planar mesh of about `resolution`² nodes."""

    sample_pair: Callable[[np.random.Generator, int, int], Arrays]
    resolution: int

    def generate_pairs(self, sampler: ChunkedSampler, resolution: int, solve_resolution: int | None) -> Arrays:
        solver_resolution = resolution if solve_resolution is None else solve_resolution
        check_minimum("resolution", resolution, 8)
        check_minimum("solve_resolution", solver_resolution, resolution)
        # Each node has two coordinates, and no mesh has more than 1.5 × resolution² nodes.
        check_size_limits(3 * sampler.sample_count * resolution**2, solver_resolution**2, MAX_MESH_POINTS)
        results: list[Arrays] = [{}] * sampler.sample_count

        def fill_chunk(sample_slice: slice, rngs: Generators) -> None:
            solutions = (self.sample_pair(rng, resolution, solver_resolution) for rng in rngs)
            results[sample_slice] = [
                {name: values.astype(np.float32) for name, values in solution.items()} for solution in solutions
            ]

        sampler.run_in_chunks(fill_chunk, solver_resolution**2)
        return {name: stack_padded([sample[name] for sample in results]) for name in results[0]}


def stack_padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stack arrays of unequal lengths, padding the end of each with NaN."""
    stacked = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), np.nan, np.float32)
    for destination, values in zip(stacked, arrays, strict=True):
        destination[: len(values)] = values
    return stacked


def check_minimum(name: str, value: int, minimum: int) -> None:
    if value < minimum:
        raise ValueError(f"{format_option(name, value)}: expected at least {minimum}")


def check_size_limits(value_count: int, point_count: int, max_point_count: int) -> None:
    if point_count > max_point_count:
        raise ValueError(
            f"the resolution is too large: a solve needs {point_count:,} points, expected at most {max_point_count:,}"
        )
    if value_count > MAX_VALUES:
        raise ValueError(
            f"the data set is too large: an array needs {value_count:,} values, expected at most {MAX_VALUES:,}; "
            f"reduce {format_option('samples')} or {format_option('resolution')}"
        )
