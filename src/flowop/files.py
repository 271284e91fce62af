"""Write files atomically, and never over another file unless asked."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from flowop.messages import format_option


def check_writable(path: Path, overwrite: bool) -> None:
    """Raise now, before any long computation, the `ValueError` that `write_atomically` would raise later."""
    if path.is_dir():
        raise ValueError(f"{path} is a directory, expected the name of a file")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file")
    if path.exists() and path.stat().st_size and not overwrite:
        raise ValueError(f"{path} exists: choose another name, or give {format_option('overwrite', True)}")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise ValueError(f"cannot write {path}: {directory} is not a writable directory")


@contextmanager
def explain_full_disk(path: Path) -> Iterator[None]:
    """Add `path` to a disk-full error, which does not name its file."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(f"no space to write {path} ({error.strerror}): free some space and try again") from error


def remove_temporary_files(directory: Path) -> None:
    """Delete what `write_atomically` left behind when its process was killed."""
    for path in directory.glob(f".{'[0-9a-f]' * 16}.part"):
        path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    """Yield a stream whose content appears at `path` only once the block has finished."""
    check_writable(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with explain_full_disk(path), temporary_path.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        check_writable(path, overwrite)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
