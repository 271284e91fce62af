"""Poisson's equation, −Δu = f, on the unit square with holes, with u = 0 on the walls and the holes."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.interpolate import LinearNDInterpolator
from scipy.sparse.linalg import spsolve
from scipy.spatial import Delaunay, KDTree

MIN_CLEARANCE = 0.06
"""The minimum distance between a hole and a wall or another hole."""
HOLE_HARMONICS = np.array([2, 3])
REFINEMENT_RATIO, GRADED_WIDTH = 2, 0.2
"""The node spacing grows by the factor `REFINEMENT_RATIO` over the distance `GRADED_WIDTH` from a hole."""
SOURCE_MODES = np.arange(8)
PLASTIC_NUMBER = 1.324717957244746


@dataclass(frozen=True)
class Hole:
    """The curve r(θ) = radius · (1 + Σ aₖ cos(kθ + φₖ)) about a center. Points are complex numbers."""

    center: complex
    radius: float
    amplitudes: np.ndarray
    phases: np.ndarray

    @property
    def max_radius(self) -> float:
        return self.radius * (1 + self.amplitudes.sum())

    def compute_radius(self, angles: np.ndarray) -> np.ndarray:
        return self.radius * (1 + np.cos(np.outer(angles, HOLE_HARMONICS) + self.phases) @ self.amplitudes)

    def compute_radial_distance(self, points: np.ndarray) -> np.ndarray:
        """Return the signed distance of `points` from the curve along rays from the center, positive outside."""
        return np.abs(points - self.center) - self.compute_radius(np.angle(points - self.center))

    def discretize_boundary(self, spacing: float) -> np.ndarray:
        """Return points on the curve, at equal arc-length intervals of at most `spacing`."""
        angles = np.linspace(0, 2 * np.pi, 257)
        curve = self.compute_radius(angles) * np.exp(1j * angles)
        arc_lengths = np.abs(np.diff(curve, prepend=curve[0])).cumsum()
        node_arc_lengths = np.linspace(0, arc_lengths[-1], max(6, math.ceil(arc_lengths[-1] / spacing)), endpoint=False)
        angles = np.interp(node_arc_lengths, arc_lengths, angles)
        return self.center + self.compute_radius(angles) * np.exp(1j * angles)


def sample_holes(rng: np.random.Generator) -> list[Hole]:
    """Sample one or two holes, at least `MIN_CLEARANCE` from the walls and from each other."""
    hole_count = rng.integers(1, 3)
    while True:
        holes = [
            Hole(
                complex(*rng.uniform(size=2)),
                rng.uniform(0.06, 0.2),
                rng.uniform(0, [0.25, 0.12]),
                rng.uniform(0, 2 * np.pi, len(HOLE_HARMONICS)),
            )
            for _ in range(hole_count)
        ]
        clearances = [float(compute_wall_distance(np.array(hole.center))) - hole.max_radius for hole in holes]
        clearances += [
            abs(other.center - holes[0].center) - other.max_radius - holes[0].max_radius for other in holes[1:]
        ]
        if min(clearances) > MIN_CLEARANCE:
            return holes


def compute_wall_distance(points: np.ndarray) -> np.ndarray:
    return 0.5 - np.maximum(np.abs(points.real - 0.5), np.abs(points.imag - 0.5))


def to_coordinates(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)


def generate_mesh_nodes(holes: list[Hole], resolution: int, shift: np.ndarray) -> tuple[np.ndarray, int]:
    """Return about `resolution`² nodes of shape (points, 2), boundary nodes first, and the boundary node count."""
    spacing = 1.12 / resolution
    side = np.linspace(0, 1, math.ceil(1 / spacing), endpoint=False)
    wall_nodes = np.concatenate([side, 1 + 1j * side, 1 + 1j - side, 1j - 1j * side])
    hole_nodes = np.concatenate([hole.discretize_boundary(spacing / REFINEMENT_RATIO) for hole in holes])

    # Every prefix of this low-discrepancy sequence is near-uniform, so a longer prefix near holes grades the mesh.
    index = np.arange(math.ceil((REFINEMENT_RATIO / spacing) ** 2))
    interior_nodes = (shift + np.outer(index, PLASTIC_NUMBER ** np.array([-1.0, -2.0]))) % 1 @ np.array([1, 1j])
    hole_distances = np.min([hole.compute_radial_distance(interior_nodes) for hole in holes], axis=0)
    local_spacings = np.interp(hole_distances, [0, GRADED_WIDTH], [spacing / REFINEMENT_RATIO, spacing])
    interior_nodes = interior_nodes[
        (hole_distances > 0) & (index * local_spacings**2 < 1) & (compute_wall_distance(interior_nodes) > spacing / 2)
    ]

    # If the diametral circle of a boundary edge contains no node, the Delaunay triangulation includes that edge.
    clearance, _ = KDTree(to_coordinates(hole_nodes)).query(
        to_coordinates(interior_nodes), distance_upper_bound=spacing
    )
    interior_nodes = interior_nodes[clearance > 0.75 * spacing / REFINEMENT_RATIO]
    return to_coordinates(np.concatenate([wall_nodes, hole_nodes, interior_nodes])), len(wall_nodes) + len(hole_nodes)


def solve(mesh: Delaunay, boundary_count: int, source: np.ndarray) -> np.ndarray:
    """Solve by linear finite elements, with u = 0 on the first `boundary_count` nodes.

    Triangles inside a hole have only boundary nodes, so they do not enter the equations.
    """
    node_count, triangles = len(mesh.points), mesh.simplices
    corners = (mesh.points @ np.array([1, 1j]))[triangles]
    edges = np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1)
    has_unknown = (triangles >= boundary_count).any(axis=1)
    triangles, edges = triangles[has_unknown], edges[has_unknown]
    products = edges[:, :, None] * edges[:, None].conj()
    areas = np.abs(products[:, :1, 1:2].imag) / 2
    rows, columns = np.repeat(triangles, 3), np.tile(triangles, 3).ravel()
    stiffness = sparse.csc_array(
        ((products.real / (4 * areas)).ravel(), (rows, columns)), shape=(node_count, node_count)
    )
    load = np.bincount(rows, (areas * (1 + np.eye(3)) / 12).ravel() * source[columns], node_count)
    return np.pad(spsolve(stiffness[boundary_count:, boundary_count:], load[boundary_count:]), (boundary_count, 0))


def sample_pair(rng: np.random.Generator, resolution: int, solve_resolution: int) -> dict[str, np.ndarray]:
    """Sample the source (1 plus a smooth field with standard deviation about 0.7), the solution and their nodes."""
    holes, shift = sample_holes(rng), rng.uniform(size=2)
    amplitude = np.exp(-np.add.outer(SOURCE_MODES**2, SOURCE_MODES**2) / 18)
    amplitude[0, 0] = 0
    weights = 1.2 * amplitude / np.linalg.norm(amplitude) * rng.standard_normal(amplitude.shape)

    def evaluate_source(points: np.ndarray) -> np.ndarray:
        along_x, along_y = np.cos(np.pi * points.T[..., None] * SOURCE_MODES)
        return 1 + np.sum(along_x @ weights * along_y, axis=1)

    points, boundary_count = generate_mesh_nodes(holes, solve_resolution, shift)
    mesh = Delaunay(points)
    solution = solve(mesh, boundary_count, evaluate_source(points))
    if solve_resolution != resolution:
        points, boundary_count = generate_mesh_nodes(holes, resolution, shift)
        solution = np.pad(LinearNDInterpolator(mesh, solution)(points[boundary_count:]), (boundary_count, 0))
    return {"x": evaluate_source(points), "y": solution, "points": points}
