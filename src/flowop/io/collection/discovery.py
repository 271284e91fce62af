"""From paths, directories and patterns to the files that hold data."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from flowop.data.indexing import check_array_count
from flowop.io.collection.names import remove_numbers, sort_labels
from flowop.io.formats import detect_format, list_parts

GENERIC_SUFFIXES = (".txt", ".dat", ".json", ".zip")
"""Extensions that files without data have too."""
_NOTES = re.compile(
    r"(?i)(readme|licen[cs]e|copying|changelog|notes?|requirements|cmakelists)(\.(txt|md|rst))?|.*\.log"
)
_LOGS = re.compile(r"(?i)(.*[._-])?(log|stdout|stderr)([._-]?\d+)?\.(txt|dat|json)")
_PREDICTIONS = re.compile(r"(?i)predictions?(\.\w+)?")


class Discovery(NamedTuple):
    files: list[Path]
    """The data files. Those that differ only in their numbers are in the order of these."""
    parts: list[Path]
    """The files that index files refer to."""
    explicit: set[Path]
    """The files that the user named one by one."""


def _is_run_directory(directory: Path) -> bool:
    has_checkpoint = (directory / "metrics.jsonl").is_file() and any(directory.glob("*.safetensors"))
    return has_checkpoint or ((directory / "metrics.json").is_file() and (directory / "model.safetensors").is_file())


def _is_documentation(path: Path) -> bool:
    """Return whether `path` holds notes, or is a run directory."""
    return _is_run_directory(path) if path.is_dir() else bool(_NOTES.fullmatch(path.name))


def _is_unrelated(path: Path) -> bool:
    is_hidden = path.name.startswith((".", "__", "~$"))
    is_metrics = path.name == "metrics.json" and _is_run_directory(path.parent)
    return is_hidden or is_metrics or _is_documentation(path) or bool(_LOGS.fullmatch(path.name))


def _iterate_data_files(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Follow links to directories, but visit each directory once, and by its real name if it has one here."""
    if detect_format(path):
        yield path
    elif path.is_dir() and path.resolve() not in visited:
        visited.add(path.resolve())
        for entry in sorted(path.iterdir(), key=Path.is_symlink):
            if not _is_unrelated(entry):
                yield from _iterate_data_files(entry, visited)


def _expand_path(path: Path) -> list[Path]:
    """Return the data files in a directory, or those that match a pattern."""
    matches = [path] if path.exists() else [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not matches:
        raise ValueError(f"{path}: no such file")
    related = [match for match in matches if not _is_unrelated(match)] or matches
    visited = set(path.resolve().parents) if path.exists() else set()
    files = {str(file): file for match in related for file in _iterate_data_files(match, visited)}
    if not files:
        raise ValueError(f"{path}: it {'holds' if path.is_dir() else 'matches'} no file that flowop reads")
    depth = len(path.parts) - (not path.exists())
    sources = [name for name, file in files.items() if not any(map(_PREDICTIONS.fullmatch, file.parts[depth:]))]
    return [files[name] for name in sort_labels(sources or files)]


def _find_partition_indexes(files: Sequence[Path]) -> list[Path]:
    """Return the .pvtu and similar files beside or above `files` that list several of them as pieces of one mesh."""
    meshes = [file for file in files if file.suffix.lower().startswith(".vt")]
    pieces = {file.resolve() for file in meshes}
    directories = {directory for file in meshes for directory in file.parents[:2]}
    indexes = sorted(index for directory in directories for index in directory.glob("*.pvt?"))
    return [index for index in indexes if sum(part.resolve() in pieces for part in list_parts(index)) > 1]


def discover_files(paths: Sequence[Path]) -> Discovery:
    """Expand directories and patterns, and leave out notes, run directories and the parts of index files."""
    if not paths:
        raise ValueError("name at least one file")
    files: dict[Path, Path] = {}
    explicit = set()
    # A shell expands `data/*` to the notes and run directories too.
    for path in [path for path in paths if not (path.exists() and _is_documentation(path))] or paths:
        is_file = path.exists() and (not path.is_dir() or detect_format(path) is not None)
        explicit |= {path} if is_file else set()
        for file in [path] if is_file else _expand_path(path):
            if not file.is_file() and not file.is_dir():
                raise ValueError(f"{file}: it is not a regular file")
            files.setdefault(file.resolve(), file)
        check_array_count(len(files))
    for index in _find_partition_indexes(list(files.values())):
        files.setdefault(index.resolve(), index)
    parts = {part.resolve(): part for file in files.values() for part in list_parts(file)}
    roots = {
        str(file): file for key, file in files.items() if not parts or parts.keys().isdisjoint((key, *key.parents))
    }
    if not roots:
        raise ValueError(f"{paths[0]}: the index files refer to each other")
    series_ranks = {series: rank for rank, series in enumerate(dict.fromkeys(map(remove_numbers, roots)))}
    ordered = sorted(sort_labels(roots), key=lambda name: series_ranks[remove_numbers(name)])
    return Discovery([roots[name] for name in ordered], list(parts.values()), explicit)
