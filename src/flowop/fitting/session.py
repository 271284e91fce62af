"""The environment of one fit: its options, processes, clock, directory and interrupt handling."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from flowop.fitting.checkpointing.manager import Callback, CheckpointManager
from flowop.fitting.preparation.warm_start import inherit_options, load_start_model
from flowop.heap import raise_mmap_threshold
from flowop.messages import emit_warning, format_option, suppress_output
from flowop.models.registry import get_spec
from flowop.options import FitOptions
from flowop.surrogate.devices import select_device
from flowop.training.checkpoints import CheckpointDirectory
from flowop.training.distributed import DistributedContext, get_distributed_context, is_restarted
from flowop.training.termination import TerminationHandler, handle_termination

FINISHING_SECONDS = 0.05

CheckpointArgument = str | PathLike[str] | CheckpointDirectory | None


class FitSession:
    """Times are in seconds since the fit began, including what earlier processes spent up to their checkpoint."""

    def __init__(
        self,
        options: FitOptions,
        *,
        checkpoint: CheckpointArgument = None,
        resume: bool = False,
        callback: Callback | None = None,
        start_from: Any = None,
        alone: bool = False,
    ) -> None:
        if resume and checkpoint is None:
            raise ValueError(f"{format_option('resume', True)} needs the directory of the fit, as checkpoint")
        if callback is not None and not callable(callback):
            raise ValueError(f"callback={callback!r}: expected a function that takes a dict")
        if options.model != "auto":
            get_spec(options.model)
        self._checkpoint, self._resume = checkpoint, resume or is_restarted()
        self.start = None if start_from is None else load_start_model(start_from)
        self.options = inherit_options(options, self.start) if self.start else options
        self.context = DistributedContext() if alone else get_distributed_context()
        self.start_time = time.perf_counter()
        self.deadline = (options.seconds or 0) - FINISHING_SECONDS
        self.device = select_device(options.device)
        self.checkpoints = CheckpointManager(self.get_time, callback if self.context.is_main_process else None)
        self.has_progress = False
        """Whether stopping at once would lose training steps."""
        self.is_stop_requested = False
        self.is_interrupted = False
        """Whether all processes have stopped training early."""
        self._termination = TerminationHandler()
        raise_mmap_threshold()

    def get_time(self) -> float:
        """Return the time on this process's clock."""
        return time.perf_counter() - self.start_time

    def set_time(self, seconds: float) -> None:
        self.start_time = time.perf_counter() - seconds

    def get_shared_time(self) -> float:
        """Return the main process's time, so that a decision based on it is the same in every process."""
        return self.context.broadcast_number(self.get_time())

    def get_remaining_seconds(self) -> float | None:
        """Return the shared time until the deadline, or None if the budget is not a time."""
        return None if self.options.seconds is None else self.deadline - self.get_shared_time()

    def warn(self, message: str) -> None:
        if self.context.is_main_process:
            emit_warning(message)

    def interrupt(self) -> None:
        """Keep a checkpoint of the state at which training stops."""
        if not self.is_interrupted:
            self.is_stop_requested = self.is_interrupted = True
            if self.context.sum_numbers([self._termination.is_terminated])[0]:
                self._termination.is_terminated = True
            if self.checkpoints.directory:
                self.checkpoints.directory.was_interrupted = True
            self.checkpoints.save()

    def _handle_sigint(self, *_: object) -> None:
        """Once there is progress to lose, the first Ctrl-C only requests a stop."""
        if self.is_stop_requested or not self.has_progress:
            raise KeyboardInterrupt
        self.is_stop_requested = True

    def _request_stop(self) -> bool:
        """Return whether there is progress to lose, so that SIGTERM should wait for the model."""
        self.is_stop_requested = True
        return self.has_progress

    def _open_directory(self, stack: ExitStack) -> CheckpointDirectory | None:
        if self._checkpoint is None or isinstance(self._checkpoint, CheckpointDirectory):
            return self._checkpoint
        directory = CheckpointDirectory(Path(self._checkpoint))

        def claim_directory() -> bytes:
            stack.enter_context(directory.lock())
            stack.enter_context(directory.open_fit(resume=self._resume))
            return b""

        self.context.run_on_main_process(claim_directory)
        return directory

    @contextmanager
    def activate(self) -> Iterator[ExitStack]:
        """Hold the directory, handle signals and seed PyTorch. The caller's random state is restored afterwards."""
        is_quiet = self.options.quiet or not self.context.is_main_process
        with ExitStack() as stack, suppress_output(is_quiet), torch.random.fork_rng(devices=[]), torch.enable_grad():
            self._termination = stack.enter_context(handle_termination())
            self._termination.request_stop = self._request_stop
            directory = self._open_directory(stack)
            self.checkpoints.directory = directory if self.context.is_main_process else None
            has_default_handler = signal.getsignal(signal.SIGINT) is signal.default_int_handler
            if has_default_handler and threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, self._handle_sigint))
            torch.default_generator.manual_seed(int(self.options.seed))
            yield stack
