"""When to write a checkpoint, and where the metrics of training go."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from flowop.training.checkpoints import CheckpointDirectory

CHECKPOINT_COST_RATIO = 100
"""The interval between checkpoints is at least this many times what one takes to write."""
MAX_CHECKPOINT_INTERVAL = 60
"""Beyond that, the interval is a twentieth of the elapsed time, up to this many seconds."""
WEIGHT_COPIES = 6
WRITTEN_BYTES_PER_SECOND = 1e8

Callback = Callable[[dict[str, Any]], object]


class CheckpointManager:
    """Only the main process has a directory and a callback, so the machines need not share a disk."""

    def __init__(self, clock: Callable[[], float], callback: Callback | None) -> None:
        self.clock, self.callback = clock, callback
        self.directory: CheckpointDirectory | None = None
        self.records: list[dict[str, Any]] = []
        self.fingerprint: Future[str] = Future()
        """Of the data. That of a streamed dataset is computed in the background."""
        self.encode: Callable[[], bytes] = bytes
        """Returns the content of a checkpoint of the fit's current state."""
        self._last_save_time = 0.0
        self._save_seconds = 0.003

    def start_training(self, weight_bytes: int) -> None:
        """Call before each phase. Until a checkpoint has been timed, the size of the weights predicts its cost."""
        self._save_seconds = max(self._save_seconds, WEIGHT_COPIES * weight_bytes / WRITTEN_BYTES_PER_SECOND)
        if self.directory and not self.directory.has_started_training:
            self.directory.start_training(self.records)
            self._last_save_time = self.clock()

    def save(self) -> None:
        if self.directory:
            start_time = self.clock()
            self.directory.write_checkpoint(self.encode())
            self._last_save_time = self.clock()
            self._save_seconds = self._last_save_time - start_time

    def save_if_due(self) -> None:
        if self.directory and self.fingerprint.done():
            now = self.clock()
            interval = max(CHECKPOINT_COST_RATIO * self._save_seconds, min(now / 20, MAX_CHECKPOINT_INTERVAL))
            if now - self._last_save_time >= interval:
                self.save()

    def add_record(self, metrics: dict[str, Any]) -> None:
        record = metrics | {"seconds": self.clock()}
        self.records.append(record)
        if self.directory:
            self.directory.append_record(record)
        if self.callback:
            self.callback(dict(record))
