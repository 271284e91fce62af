"""Recognize mesh files, and list the files that an index file refers to. This module does not import VTK."""

import glob
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

COLLECTION_SUFFIXES = (".pvd", ".series")
PIECE_SUFFIXES = (".pvtu", ".pvtp")
XML_INDEX_SUFFIXES = (".pvd", *PIECE_SUFFIXES, ".pvts", ".pvtr", ".pvti", ".pvtk", ".vtm", ".vtmb", ".vtpd")
XDMF_SUFFIXES = (".xdmf", ".xmf")
FOAM_TIME = r"-?\d[\d.]*(e[-+]?\d+)?"


class Part(NamedTuple):
    path: Path
    time: float = 0.0
    name: str = ""


def is_foam_case(directory: Path) -> bool:
    has_mesh = any((directory / parent / "constant/polyMesh").is_dir() for parent in ("", "processor0"))
    return has_mesh and not re.fullmatch(r"processor\d+", directory.name)


def is_foam_export(directory: Path) -> bool:
    """Whether foamToVTK wrote the directory, for one time."""
    return (directory / "internal.vtu").is_file() and (directory / "boundary").is_dir()


def detect_mesh_content(path: Path) -> bool | None:
    """Whether a file is a mesh, or None if its extension says what it is."""
    suffix = path.suffix.lower()
    if suffix not in (".hdf", ".inp", ".dat"):
        return None
    try:
        if suffix == ".hdf":
            import h5py

            with h5py.File(path, "r") as file:
                return "VTKHDF" in list(file) or None
        with path.open("rb") as stream:
            start = stream.read(4096)
    except OSError:
        return None
    if suffix == ".inp":
        # AVS UCD starts with five counts. Abaqus and other solvers use the extension for their input.
        return bool(re.match(rb"(#.*\n)*\s*(\d+\s+){5}", start))
    is_tecplot = re.search(rb"(?im)^\s*ZONE\b", start) and re.search(rb"(?i)\b(E|ELEMENTS)\s*=\s*\d", start)
    return True if is_tecplot else None


def _iterate_xdmf_references(path: Path) -> Iterator[str]:
    for element in ElementTree.parse(path).iter():
        if element.tag.endswith("}include") and element.get("href"):
            yield element.attrib["href"]
        elif (storage := element.get("Format", "").upper()) in ("HDF", "BINARY") and (element.text or "").strip():
            text = (element.text or "").strip()
            yield text.rpartition(":")[0] if storage == "HDF" else text


def _iterate_ensight_paths(path: Path) -> Iterator[Path]:
    """A file name ends its line, and has asterisks for the step's number."""
    for line in path.read_text(errors="replace").splitlines():
        key, _, value = line.strip().partition(":")
        if re.match(r"model|measured|(complex )?(scalar|vector|tensor \w+) per", key) and value.strip():
            words = [word for word in shlex.split(value) if word != "change_coords_only"]
            pattern = glob.escape(words[-1]).replace("[*]", "[0-9]")
            yield from sorted(path.parent.glob(pattern) if "*" in words[-1] else []) or [path.parent / words[-1]]


def read_index(path: Path) -> list[Part]:
    """Return the files that `path` refers to directly, whether or not they exist."""
    suffix, directory = path.suffix.lower(), path.parent
    if path.is_dir():
        paths = [path / "internal.vtu", *sorted(path.glob("boundary/*.vtp"))] if is_foam_export(path) else []
        return [Part(part, name=part.stem) for part in paths]
    if suffix == ".series":
        return [
            Part(directory / entry["name"], float(entry["time"])) for entry in json.loads(path.read_bytes())["files"]
        ]
    if suffix in XDMF_SUFFIXES:
        return [Part(directory / name) for name in dict.fromkeys(_iterate_xdmf_references(path))]
    if suffix == ".case":
        return [Part(part) for part in _iterate_ensight_paths(path)]
    parts = []
    for element in ElementTree.parse(path).iter() if suffix in XML_INDEX_SUFFIXES else ():
        if reference := element.get("file") or element.get("Source") or element.get("fileName"):
            name = element.get("name") or element.get("group") or f"part{element.get('part', 0)}"
            parts.append(Part(directory / reference, float(element.get("timestep") or 0), name))
    return parts


def list_parts(path: Path) -> list[Path]:
    """Return the files that an index file refers to, recursively. A .foam file stands for its case's directories."""
    if path.suffix.lower() == ".foam":
        pattern = rf"constant|system|processor\d+|{FOAM_TIME}"
        return sorted(entry for entry in path.parent.iterdir() if entry.is_dir() and re.fullmatch(pattern, entry.name))
    paths, visited = [path], {path.resolve()}
    for index_path in paths:
        try:
            parts = read_index(index_path)
        # Opening the file reports the cause.
        except OSError, ValueError, LookupError, TypeError, ElementTree.ParseError:
            continue
        for part in parts:
            if (resolved := part.path.resolve()) not in visited:
                visited.add(resolved)
                paths.append(part.path)
    # foamToVTK's directory for one time is a mesh too, and would repeat the .vtm file that lists its content.
    directories = [part.parent for part in paths[1:] if part.name == "internal.vtu" and is_foam_export(part.parent)]
    return paths[1:] + [entry for entry in directories if not path.resolve().is_relative_to(entry.resolve())]
