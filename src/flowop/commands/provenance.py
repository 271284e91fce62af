"""What `metrics.json` records of a fit's files. The model file embeds it, so it holds no absolute path."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

BLOCK_BYTES = 2**22
INTERRUPTED_TIMEOUT_SECONDS = 1

FileRecords = dict[str, list[dict[str, Any]]]


def _list_contents(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def _hash_file(path: Path, cancel: Event) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while not cancel.is_set() and (block := stream.read(BLOCK_BYTES)):
            digest.update(block)
    return digest.hexdigest()


def _describe_file(path: Path, root: str, cancel: Event) -> dict[str, Any]:
    """The digest of a directory is that of the lines "DIGEST  RELATIVE_PATH" of its files, sorted by path."""
    record: dict[str, Any] = {"name": path.relative_to(root).as_posix(), "bytes": None, "sha256": None}
    try:
        files = _list_contents(path)
        record["bytes"] = sum(file.stat().st_size for file in files)
        if path.is_dir():
            lines = (f"{_hash_file(file, cancel)}  {file.relative_to(path).as_posix()}\n" for file in files)
            digest = hashlib.sha256(os.fsencode("".join(lines))).hexdigest()
        else:
            digest = _hash_file(path, cancel)
    except OSError:
        # A file that has been removed since it was read must not cost the user the model.
        return record
    return record if cancel.is_set() else record | {"sha256": digest}


def _describe_files(paths: Sequence[Path], cancel: Event) -> list[dict[str, Any]]:
    """Name each file relative to the deepest directory that holds them all, unless that would reveal much of a path."""
    absolute_paths = list(dict.fromkeys(Path(os.path.normpath(path.absolute())) for path in paths))
    root = Path(os.path.commonpath([path.parent for path in absolute_paths]))
    is_local = root.is_relative_to(Path.cwd()) and Path.cwd() != Path(root.anchor)
    is_shallow = all(len(path.relative_to(root).parts) <= 2 for path in absolute_paths)
    return [
        _describe_file(path, str(root if is_local or is_shallow else path.parent), cancel) for path in absolute_paths
    ]


@contextmanager
def hash_files(paths: Mapping[str, Sequence[Path]]) -> Iterator[Callable[[bool], FileRecords]]:
    """Hash the files under each key in a background thread.

    Yields a function that waits for their records. If its argument says that the fit was interrupted, a digest that
    is not ready within `INTERRUPTED_TIMEOUT_SECONDS` is None.
    """
    cancel = Event()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(lambda: {key: _describe_files(files, cancel) for key, files in paths.items() if files})

        def wait_for_records(is_interrupted: bool) -> FileRecords:
            try:
                return future.result(INTERRUPTED_TIMEOUT_SECONDS if is_interrupted else None)
            except TimeoutError:
                cancel.set()
                return future.result()

        try:
            yield wait_for_records
        finally:
            cancel.set()
