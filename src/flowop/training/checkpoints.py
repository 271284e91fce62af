"""The directory of a running fit: its lock, its checkpoint file and its stream of metrics."""

import errno
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from flowop.files import check_writable, explain_full_disk, remove_temporary_files, write_atomically
from flowop.messages import emit_warning, format_option

CHECKPOINT_FILE = "checkpoint.safetensors"
METRICS_STREAM_FILE = "metrics.jsonl"
LOCK_FILE = ".flowop.lock"
RECORD_KEYS = frozenset({"model", "step", "epoch", "progress", "training", "seconds"})
RECORD_PREFIX = b'{"model": "'
MAX_RECORD_BYTES = 2**12
UNSUPPORTED_LOCK_ERRORS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, 524)
"""Linux's NFS client can return its internal ENOTSUPP, which is 524."""


def _encode_record(record: dict[str, Any]) -> bytes:
    return json.dumps(record).encode() + b"\n"


def _is_record(line: bytes) -> bool:
    try:
        record = json.loads(line)
    except ValueError:
        return False
    return isinstance(record, dict) and record.keys() - {"held_out"} == RECORD_KEYS


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


class CheckpointDirectory:
    """A checkpoint file in it, even an empty one, marks a fit that has not finished.

    Args:
        path: The directory. It may hold other files, and need not exist.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint_path, self.stream_path = path / CHECKPOINT_FILE, path / METRICS_STREAM_FILE
        self.resumed_checkpoint = b""
        """The content of the checkpoint to resume from, if any."""
        self.has_started_training = False
        self.was_interrupted = False

    @property
    def is_unfinished(self) -> bool:
        return self.checkpoint_path.exists()

    @property
    def has_progress(self) -> bool:
        return _has_content(self.checkpoint_path)

    def _acquire_lock(self, lock_path: Path) -> AbstractContextManager[object]:
        try:
            with explain_full_disk(self.path):
                # A soft lock would outlive a killed fit, and block its resumption on another machine.
                return FileLock(lock_path, fallback_to_soft=False).acquire(blocking=False)
        except Timeout:
            raise ValueError(
                f"another fit is running in {self.path}: wait for it, or choose another directory"
            ) from None
        except OSError as error:
            if error.errno not in UNSUPPORTED_LOCK_ERRORS:
                raise
        emit_warning(f"The file system of {self.path} has no locks, so a second fit there would not be rejected.")
        return nullcontext()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other fits. The system releases the lock if the process dies. New, empty directories are removed."""
        lock_path = self.path / LOCK_FILE
        check_writable(self.checkpoint_path, overwrite=True)
        if _has_content(lock_path):
            raise ValueError(f"{lock_path} was not written by flowop: move it, or choose another directory")
        new_directories = [directory for directory in (self.path, *self.path.parents) if not directory.exists()]
        try:
            with self._acquire_lock(lock_path):
                remove_temporary_files(self.path)
                try:
                    yield
                finally:
                    with suppress(OSError):
                        lock_path.unlink()
        finally:
            for directory in new_directories:
                with suppress(OSError):
                    directory.rmdir()

    def _is_flowop_checkpoint(self) -> bool:
        try:
            with safe_open(self.checkpoint_path, "numpy") as file:
                return "flowop" in (file.metadata() or {})
        except SafetensorError:
            return False

    def _is_flowop_stream(self) -> bool:
        with self.stream_path.open("rb") as stream:
            while line := stream.readline(MAX_RECORD_BYTES):
                # A process that was killed, or ran out of disk space, may have left half of its last record.
                is_partial = self.is_unfinished and not line.endswith(b"\n") and len(line) < MAX_RECORD_BYTES
                if not _is_record(line) and not (is_partial and RECORD_PREFIX.startswith(line[: len(RECORD_PREFIX)])):
                    return False
        return True

    def list_foreign_files(self) -> list[Path]:
        """Return the files that a fit would replace although their content is not, or no longer, flowop's."""
        checks = {self.checkpoint_path: self._is_flowop_checkpoint, self.stream_path: self._is_flowop_stream}
        return [path for path, is_flowop_file in checks.items() if _has_content(path) and not is_flowop_file()]

    def _check_ownership(self, resume: bool) -> None:
        """Raise `ValueError` if the fit would replace an unfinished fit, or a file that flowop did not write."""
        if foreign_paths := self.list_foreign_files():
            raise ValueError(
                f"{foreign_paths[0]}: the file was not written by flowop, or is truncated: "
                "move it, or choose another directory"
            )
        if self.has_progress and not resume:
            raise ValueError(
                f"{self.path} holds an unfinished fit: continue it with {format_option('resume', True)}, "
                f"or discard it: delete {CHECKPOINT_FILE}, or give the command --overwrite"
            )

    @contextmanager
    def open_fit(self, *, resume: bool, overwrite: bool = False) -> Iterator[None]:
        """Mark the directory as unfinished during a fit and the saving of its results. The lock must be held.

        Args:
            resume: Whether to continue from the checkpoint, if there is one.
            overwrite: Whether to replace the checkpoint and the metrics stream, whoever wrote them.
        """
        check_writable(self.stream_path, overwrite=True)
        if not overwrite:
            self._check_ownership(resume)
        if resume and self.has_progress:
            self.resumed_checkpoint = self.checkpoint_path.read_bytes()
        was_unfinished = self.is_unfinished
        if not was_unfinished:
            with explain_full_disk(self.checkpoint_path):
                self.checkpoint_path.touch()
        try:
            yield
        except Exception:
            if not was_unfinished and not self.has_started_training:
                self.checkpoint_path.unlink()
            raise
        if not self.has_started_training and _has_content(self.stream_path):
            # These records describe the model that this fit has replaced.
            self.stream_path.unlink()
        if not self.was_interrupted:
            self.checkpoint_path.unlink()

    def start_training(self, records: Sequence[dict[str, Any]]) -> None:
        """Reset the stream to `records`, those of the resumed checkpoint, and discard any other checkpoint."""
        self.has_started_training = True
        if not self.resumed_checkpoint:
            self.write_checkpoint(b"")
        with write_atomically(self.stream_path, overwrite=True) as stream:
            stream.writelines(map(_encode_record, records))

    def write_checkpoint(self, content: bytes) -> None:
        with write_atomically(self.checkpoint_path, overwrite=True) as stream:
            stream.write(content)

    def append_record(self, record: dict[str, Any]) -> None:
        with explain_full_disk(self.stream_path), self.stream_path.open("ab") as stream:
            stream.write(_encode_record(record))
