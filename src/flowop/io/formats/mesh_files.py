"""Mesh files, index files and OpenFOAM cases, through pyvista."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyvista

from flowop.data.indexing import ReadError
from flowop.data.labelled import LabelledArrays
from flowop.data.options import ReadOptions
from flowop.io.formats import mesh_parts
from flowop.io.formats.diagnosis import explain_errors
from flowop.io.formats.mesh_checks import check_mesh_file
from flowop.io.formats.mesh_readers import get_times, open_foam_case, open_reader, read_step
from flowop.io.formats.meshes import BOOKKEEPING_NAMES, convert_frames

SURFACE_SUFFIXES = (".stl", ".obj", ".ply", ".glb", ".gltf", ".wrl", ".vrml", ".3ds")


@contextmanager
def _raise_vtk_errors() -> Iterator[None]:
    """On a damaged file, VTK logs a message and returns what it has."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with pyvista.vtk_verbosity("off"), warnings.catch_warnings():
            warnings.filterwarnings("error", "The VTK reader")
            with pyvista.VtkErrorCatcher(send_to_logging=False) as catcher:
                yield
    finally:
        logging.disable(level)
    read_failures = [event for event in catcher.warning_events if re.search("Error reading|end of file", event.alert)]
    for event in catcher.error_events + read_failures:
        raise RuntimeError(event.alert)


def _read_parts(parts: list[mesh_parts.Part]) -> Any:
    blocks = pyvista.MultiBlock()
    for part in parts:
        if part.path.suffix.lower() in mesh_parts.PIECE_SUFFIXES:
            pieces = [piece._replace(name=part.name) for piece in mesh_parts.read_index(part.path)]
            blocks.append(_read_parts(pieces), part.name)
        else:
            blocks.append(read_step(open_reader(part.path)), part.name)
    return blocks


def _is_transient(directory: Path) -> bool:
    path = directory / "system/fvSchemes"
    text = re.sub(r"(?s)//[^\n]*|/\*.*?\*/", "", path.read_text(errors="replace")) if path.is_file() else ""
    match = re.search(r"ddtSchemes\s*\{[^}]*?default\s+([^;]*);", text)
    return bool(match and not re.search("steadyState|localEuler", match[1]))


def _list_frames(path: Path, options: ReadOptions) -> dict[float, Callable[[], Any]]:
    """Return, in the order of their times, the functions that read each frame."""
    suffix = path.suffix.lower()
    is_foam_case = suffix == ".foam" or mesh_parts.is_foam_case(path)
    if not is_foam_case and (path.is_dir() or suffix in mesh_parts.COLLECTION_SUFFIXES):
        parts_by_time: dict[float, list[mesh_parts.Part]] = {}
        for part in mesh_parts.read_index(path):
            parts_by_time.setdefault(part.time, []).append(part)
        return {time: partial(_read_parts, parts) for time, parts in sorted(parts_by_time.items())}
    if suffix in mesh_parts.PIECE_SUFFIXES:
        return {0.0: partial(_read_parts, [mesh_parts.Part(path)])}
    directory = path if path.is_dir() else path.parent
    create_reader = partial(open_foam_case, directory) if is_foam_case else partial(open_reader, path)
    reader = create_reader()
    times = get_times(reader)
    names_pairs = options.input or options.output
    if is_foam_case and not options.trajectory and (names_pairs or not _is_transient(directory)):
        times = times[-1:]
    if len(times) > 1:
        return {time: partial(read_step, reader, time) for time in times}
    # A reader holds its output, so it must not outlive the read.
    return {0.0: lambda: read_step(create_reader(), *times)}


def _load_frame(path: Path, read_frame: Callable[[], Any]) -> Any:
    with explain_errors(path), _raise_vtk_errors():
        return read_frame()


def read_mesh(path: Path, options: ReadOptions) -> LabelledArrays:
    check_mesh_file(path)
    with _raise_vtk_errors():
        frames = _list_frames(path, options)
    if not frames:
        raise ReadError("the collection lists no files")
    hidden_names = BOOKKEEPING_NAMES + "|Normals|RGBA?" * (path.suffix.lower() in SURFACE_SUFFIXES)
    loaders = [partial(_load_frame, path, read_frame) for read_frame in frames.values()]
    return convert_frames(loaders, list(frames), hidden_names)
