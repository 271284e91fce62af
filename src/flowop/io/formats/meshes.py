"""Convert pyvista objects to arrays: a mesh's points and cells, and the data on them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyvista

from flowop.data.indexing import ReadError, check_load_size
from flowop.data.labelled import Dimension, LabelledArray, LabelledArrays
from flowop.data.lazy import LazyArray
from flowop.data.mesh import Mesh
from flowop.io.formats.mesh_blocks import collect_field_data, split_regions

POINT, COMPONENT, TIME = Dimension("point"), Dimension("component"), Dimension("time", "time", "time")
BOOKKEEPING_NAMES = (
    r"vtk\w*|_+(?i:pyvista|custom)\w*|TimeValue|TIME|CYCLE|PointMergeMap|CasePath|(cell|patch|proc)ID|"
    r"ObjectId|ElementBlockIds|Title|(QA|Info)[ _]Records|mode_shape(_range)?|SourceElement(Id|Side)|"
    r"(Global|Pedigree|Implicit)(Node|Element)Id|ispatch|Base/Zone|Material Id|"
    r"TCoords|Texture ?Coordinates|(Group|Material)Ids|Material(Names|Libraries)|STLSolidLabeling"
)
MAX_RESIDENT_CELLS = 50_000
"""The cells of a larger mesh are read again from its file when they are needed."""


def _compute_cell_sizes(source: Any) -> np.ndarray:
    """Return volumes, or else areas, or else lengths. Boundary faces beside solid cells have size zero."""
    if isinstance(source, pyvista.ImageData) and source.n_points > 1:
        return np.full(source.n_cells, abs(np.prod(source.spacing, where=np.array(source.dimensions) > 1)))
    if not source.n_cells:
        return np.zeros(0)
    measures = source.compute_cell_sizes().cell_data
    sizes = (np.abs(np.array(measures[kind])) for kind in ("Volume", "Area", "Length") if kind in measures)
    return next((candidate for candidate in sizes if candidate.any()), np.zeros(source.n_cells))


def _build_mesh(load_structure: Callable[[], Any]) -> Mesh:
    source = load_structure()
    if not source.n_cells:
        return Mesh(np.array(source.points), np.zeros(0, int), np.zeros(1, int), np.zeros(0, "u1"), np.zeros(0))
    grid = source.cast_to_unstructured_grid()
    offsets = np.array(grid.GetCells().GetOffsetsArray())
    connectivity, cell_types = np.array(grid.cell_connectivity), np.array(grid.celltypes)
    return Mesh(np.array(source.points), connectivity, offsets, cell_types, _compute_cell_sizes(source))


def _copy_structure(source: Any) -> Any:
    structure = source.copy(deep=False)
    structure.clear_data()
    return structure


def _defer_points(count: int, dtype: np.dtype, compute_points: Callable[[], Any]) -> LazyArray:
    def read(index: Any) -> np.ndarray:
        check_load_size(3 * count, 3 * count * dtype.itemsize)
        return np.array(np.asarray(compute_points())[index], dtype)

    return LazyArray((count, 3), dtype, read, is_monolithic=True)


def _convert_geometry(source: Any, reload: Callable[[], Any] | None) -> LabelledArrays:
    """A regular grid computes its points when they are read, and any mesh its cells."""
    is_regular = isinstance(source, pyvista.ImageData | pyvista.RectilinearGrid)
    if is_regular or reload is None or source.n_cells <= MAX_RESIDENT_CELLS:
        reload = partial(_copy_structure, _copy_structure(source))
    load_structure, meshes = reload, (partial(_build_mesh, reload),)

    def compute_centers() -> np.ndarray:
        return np.array(load_structure().cell_centers(vertex=False).points)

    if is_regular:
        points = _defer_points(source.n_points, np.dtype(float), lambda: load_structure().points)
    else:
        points = LazyArray.from_array(np.array(source.points))
    arrays = {"points": LabelledArray(points, (POINT, COMPONENT), meshes=meshes)}
    if source.n_cells:
        centers = _defer_points(source.n_cells, points.dtype, compute_centers if is_regular else cache(compute_centers))
        arrays["cell/points"] = LabelledArray(centers, (POINT, COMPONENT), meshes=meshes, association="cell")
    return arrays


def _convert_data(data: Any, name: str, coordinate: str, hidden_names: str) -> LabelledArray:
    values, stored = np.array(data[name]), data.VTKObject.GetAbstractArray(name)
    labels = tuple(stored.GetComponentName(index) or "" for index in range(stored.GetNumberOfComponents()))
    component = replace(COMPONENT, labels=labels if all(labels) else ())
    is_hidden = bool(re.fullmatch(hidden_names, name))
    dimensions = (POINT, component)[: values.ndim]
    return LabelledArray.from_array(values, *dimensions, coordinates=(coordinate,), hidden=is_hidden)


def _convert_frame(source: Any, reload: Callable[[], Any] | None, hidden_names: str) -> LabelledArrays:
    regions = split_regions(source)
    if not regions:
        raise ReadError("the mesh has no points")
    arrays = {}
    for name, values in collect_field_data(source).items():
        array, is_hidden = np.array(values), bool(re.fullmatch(hidden_names, name))
        arrays[name] = LabelledArray.from_array(array, *[COMPONENT] * array.ndim, hidden=is_hidden)
    for prefix, region in regions.items():
        reload_region = reload and partial(lambda load, key: split_regions(load())[key], reload, prefix)
        geometry = _convert_geometry(region, reload_region)
        for group, data in (("", region.point_data), ("cell/", region.cell_data)):
            coordinate = f"{prefix}{group}points"
            fields = {name: _convert_data(data, name, coordinate, hidden_names) for name in data}
            arrays |= {prefix + group + name + "_" * (name == "points"): array for name, array in fields.items()}
            if f"{group}points" in geometry:
                is_unused = bool(group) and all(array.hidden for array in fields.values())
                arrays[coordinate] = replace(geometry[f"{group}points"], hidden=is_unused)
    return arrays


def _stack_frames(frames: list[LabelledArray | None]) -> LabelledArray:
    """Return one array's frames on a time axis. Geometry and field data get that axis only if they change."""
    present = [frame for frame in frames if frame is not None]
    first = present[0]
    if any(frame.shape != first.shape for frame in present):
        error = "its size changes over time, as on an adaptive mesh: resample the series onto one mesh"
        return replace(LabelledArray.from_error(error), hidden=first.hidden)
    if not first.is_numeric or all(frame is first for frame in frames):
        return first
    values = np.stack([np.full(first.shape, np.nan) if frame is None else frame.load() for frame in frames])
    return replace(first, values=LazyArray.from_array(values), dimensions=(TIME, *first.dimensions))


def convert_frames(
    loaders: Iterable[Callable[[], Any]], times: list[float], hidden_names: str = BOOKKEEPING_NAMES
) -> LabelledArrays:
    """Return the arrays of the data sets that `loaders` read from a file, one for each time."""
    frames: list[LabelledArrays] = []
    for load in loaders:
        frame = _convert_frame(load(), load if len(times) < 2 else None, hidden_names)
        if len(times) < 2:
            return frame
        first = frames[0] if frames else frame
        data = [array for array in frame.values() if array.coordinates]
        check_load_size(0, 2 * len(times) * sum(array.size * array.values.dtype.itemsize for array in data))
        # Sharing what is unchanged also frees this frame's copy of the mesh.
        for name in [name for name, array in frame.items() if name in first and not array.coordinates]:
            compared = name.replace("cell/points", "points")
            is_same_size = frame[name].shape == first[name].shape
            if is_same_size and np.array_equal(frame[compared].load(), first[compared].load()):
                frame[name] = first[name]
        frames.append(frame)
    names = dict.fromkeys(name for frame in frames for name in frame)
    arrays = {name: _stack_frames([frame.get(name) for frame in frames]) for name in names}
    return arrays | {"time": LabelledArray.from_array(np.array(times), TIME)}


def convert_mesh(source: Any) -> LabelledArrays:
    """Return the arrays of a pyvista data set or `MultiBlock`, which is one sample."""
    return _convert_frame(source, None, BOOKKEEPING_NAMES)
