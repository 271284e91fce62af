"""SIGTERM, with which batch schedulers and torchrun stop a job."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TERMINATION_EXIT_CODE = 128 + signal.SIGTERM


class TerminationHandler:
    """The first SIGTERM raises `SystemExit`, unless `request_stop` returns True.

    Later ones are ignored, because a worker gets one from the scheduler and another from its launcher.
    """

    def __init__(self) -> None:
        self.is_terminated = False
        self.request_stop: Callable[[], bool] = lambda: False

    def __call__(self, *_: object) -> None:
        was_terminated, self.is_terminated = self.is_terminated, True
        if not was_terminated and not self.request_stop():
            raise SystemExit(TERMINATION_EXIT_CODE)


@contextmanager
def handle_termination() -> Iterator[TerminationHandler]:
    """Yield the handler of an enclosing call, or a new one. It does not replace a handler of the user's."""
    current = signal.getsignal(signal.SIGTERM)
    handler = current if isinstance(current, TerminationHandler) else TerminationHandler()
    if current is not signal.SIG_DFL or threading.current_thread() is not threading.main_thread():
        yield handler
        return
    signal.signal(signal.SIGTERM, handler)
    try:
        yield handler
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
