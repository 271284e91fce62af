"""Logging, warnings, progress bars, and the formatting that messages share."""

import difflib
import logging
import shlex
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

logger = logging.getLogger("flowop")
_is_quiet = ContextVar("is_quiet", default=False)
_is_command_line = ContextVar("is_command_line", default=False)


class FlowopWarning(UserWarning):
    """The base class of flowop's warnings."""


class OutOfDistributionWarning(FlowopWarning):
    """Some inputs differ from the training inputs, so no error estimate or interval holds for them."""


class _DefaultHandler(logging.Handler):
    """Writes to standard error, unless the application's own logging configuration already does."""

    def emit(self, record: logging.LogRecord) -> None:
        if not any(getattr(handler, "stream", None) in (sys.stdout, sys.stderr) for handler in logging.root.handlers):
            print(sanitize_line(record.getMessage()), file=sys.stderr)


default_handler = _DefaultHandler()
logger.addHandler(default_handler)
logger.addFilter(lambda record: not _is_quiet.get())
logger.setLevel(logger.level or logging.INFO)


@contextmanager
def _set_flag(flag: ContextVar[bool], value: bool) -> Iterator[None]:
    token = flag.set(value)
    try:
        yield
    finally:
        flag.reset(token)


@contextmanager
def suppress_output(enabled: bool = True) -> Iterator[None]:
    """Drop log records and hide progress bars in this context. Warnings are unaffected."""
    with _set_flag(_is_quiet, enabled or _is_quiet.get()):
        yield


@contextmanager
def use_command_line_spelling() -> Iterator[None]:
    """Make `format_option` return command-line flags in this context."""
    with _set_flag(_is_command_line, True):
        yield


def emit_warning(message: str, category: type[Warning] = FlowopWarning) -> None:
    """Issue a warning that points to the first caller outside flowop."""
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parent),))


def is_warning_ignored(category: type[Warning]) -> bool:
    """Whether the filters discard every warning of `category`, whatever its message and location."""
    for action, message, filtered_category, module, line in warnings.filters:
        if issubclass(category, filtered_category) and (action != "ignore" or not (message or module or line)):
            return action == "ignore"
    return False


def format_option(name: str, *values: object) -> str:
    """Spell an option, with any values, as the caller would write it.

    >>> format_option("input_points"), format_option("axes", "x=xs", "y=xs"), format_option("resume", True)
    ('input_points', "axes=['x=xs', 'y=xs']", 'resume=True')
    >>> with use_command_line_spelling():
    ...     format_option("input_points"), format_option("axes", "x=xs", "y=xs"), format_option("resume", True)
    ('--input-points', '--axes x=xs --axes y=xs', '--resume')
    """
    if not _is_command_line.get():
        return f"{name}={values[0] if len(values) == 1 else list(values)!r}" if values else name
    flag = "--" + name.replace("_", "-")
    return " ".join(flag if value is True else f"{flag} {shlex.quote(str(value))}" for value in values) or flag


def format_percent(fraction: float | None) -> str:
    return "undefined" if fraction is None else f"{100 * fraction:.3g}%"


def format_count(count: int, noun: str = "sample") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_shape(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "no grid"


def format_names(names: Iterable[object], limit: int = 10) -> str:
    """Join the first `limit` names with commas."""
    texts = list(map(str, names))
    return ", ".join(texts[:limit] + ["…"] * (len(texts) > limit))


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a clause that names the candidate closest to a misspelled `name`, or an empty string."""
    matches = difflib.get_close_matches(name, list(candidates), n=1)
    return f"; did you mean {matches[0]!r}?" if matches else ""


def check_keywords(function_name: str, keywords: Iterable[str], known: Iterable[str]) -> None:
    """Raise `TypeError`, with a suggestion, for a keyword that is not in `known`."""
    known = list(known)
    for name in keywords:
        if name not in known:
            raise UnknownKeywordError(f"{function_name}() has no keyword {name!r}{format_suggestion(name, known)}")


class UnknownKeywordError(TypeError, ValueError):
    """A `TypeError`, as Python raises for an unknown keyword, and a `ValueError`, like flowop's other errors."""


def sanitize_line(text: str) -> str:
    """Replace control characters, so that names from users' files cannot break a line or drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


@cache
def get_error_console() -> Console:
    """Return the console on standard error. Log lines printed through it appear above a live progress bar."""
    from rich.console import Console

    return Console(stderr=True)


@contextmanager
def show_progress(title: str, enabled: bool = True) -> Iterator[Callable[..., None]]:
    """Yield a function that takes the completed fraction and, optionally, a note to show beside the bar."""
    if _is_quiet.get() or not enabled or not logger.isEnabledFor(logging.INFO):
        yield lambda fraction, note="": None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = (title, BarColumn(), TaskProgressColumn(), "{task.description}", TimeRemainingColumn(), "left")
    with Progress(*columns, console=get_error_console(), refresh_per_second=3) as bar:
        task = bar.add_task("", total=1)
        yield lambda fraction, note="": bar.update(task, completed=fraction, description=note)
