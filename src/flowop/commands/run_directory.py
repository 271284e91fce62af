"""The directory that `fit` and `demo` write: the model, its metrics and its report, beside the checkpoint."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from safetensors import SafetensorError, safe_open

from flowop.commands.outputs import check_inputs_preserved
from flowop.files import check_writable, write_atomically
from flowop.messages import emit_warning, format_option, logger
from flowop.surrogate import Dynamics, Surrogate
from flowop.surrogate.serialization import MODEL_FILE
from flowop.training.checkpoints import CheckpointDirectory
from flowop.training.distributed import get_distributed_context, is_restarted
from flowop.training.termination import TERMINATION_EXIT_CODE, handle_termination

METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
RESULT_FILES = (MODEL_FILE, METRICS_FILE, REPORT_FILE)
PICTURE_FILE = "demo.png"
PICTURE_METADATA = {"Software": "flowop"}


def _header_contains(path: Path, marker: bytes) -> bool:
    with path.open("rb") as stream:
        return marker in stream.read(1024)


def _is_model_file(path: Path) -> bool:
    with suppress(SafetensorError), safe_open(path, "numpy") as file:
        return "flowop" in (file.metadata() or {})
    return False


def _is_metrics_file(path: Path) -> bool:
    with suppress(ValueError):
        metrics = json.loads(path.read_bytes())
        return isinstance(metrics, dict) and {"model", "held_out", "samples"} <= metrics.keys()
    return False


_IS_WRITTEN_BY_FLOWOP: dict[str, Callable[[Path], bool]] = {
    MODEL_FILE: _is_model_file,
    METRICS_FILE: _is_metrics_file,
    REPORT_FILE: lambda path: _header_contains(path, b"<title>flowop report"),
    PICTURE_FILE: lambda path: _header_contains(path, b"Software\0flowop"),
}


def _rename_to_backup(path: Path) -> None:
    candidates = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    backup_path = next(candidate for candidate in candidates if not candidate.exists(follow_symlinks=False))
    path.rename(backup_path)
    emit_warning(f"{path} was not part of a flowop run, so it was renamed to {backup_path.name}")


@dataclass
class RunDirectory:
    """A run directory. It never deletes a file that flowop did not write.

    Args:
        path: The directory, which need not exist.
        resume: Whether to resume an unfinished fit, and accept a finished one.
        overwrite: Whether to replace an earlier run.
        result_files: The names of the files that the command writes once it has a model.
    """

    path: Path
    resume: bool = False
    overwrite: bool = False
    result_files: tuple[str, ...] = RESULT_FILES

    def __post_init__(self) -> None:
        if self.resume and self.overwrite:
            raise ValueError(f"give {format_option('resume', True)} or {format_option('overwrite', True)}, not both")
        if is_restarted():
            self.resume, self.overwrite = True, False

    @cached_property
    def checkpoints(self) -> CheckpointDirectory:
        return CheckpointDirectory(self.path)

    @property
    def is_finished(self) -> bool:
        """Whether `resume` has nothing left to do."""
        model_path = self.path / MODEL_FILE
        return (
            self.resume and not self.checkpoints.is_unfinished and model_path.is_file() and _is_model_file(model_path)
        )

    def check_outputs(self, input_paths: Iterable[Path]) -> None:
        """Raise `ValueError` if the run would replace one of `input_paths`, or a file that it must keep."""

        def check() -> bytes:
            checkpoint_paths = [self.checkpoints.checkpoint_path, self.checkpoints.stream_path]
            result_paths = [self.path / name for name in self.result_files]
            check_inputs_preserved(result_paths + checkpoint_paths, input_paths)
            self._check_result_files()
            return b""

        get_distributed_context().run_on_main_process(check)

    def _check_result_files(self) -> None:
        if self.is_finished:
            return
        # An unfinished fit may have written results. Without resume, `open_fit` rejects it with a better message.
        is_unfinished = self.checkpoints.is_unfinished if self.resume else self.checkpoints.has_progress
        for name in self.result_files:
            path = self.path / name
            is_stale = is_unfinished and path.is_file() and _IS_WRITTEN_BY_FLOWOP[name](path)
            check_writable(path, self.overwrite or is_stale)

    @contextmanager
    def open(self, check_finished_run: Callable[[], None]) -> Iterator[bool]:
        """Lock the directory around a fit and the saving of its results, and yield whether a fit is needed.

        Args:
            check_finished_run: Called if `resume` finds a finished run. It raises if that is not the requested one.
        """
        with handle_termination() as termination, ExitStack() as stack:

            def acquire() -> bytes:
                stack.enter_context(self.checkpoints.lock())
                if self.is_finished:
                    check_finished_run()
                    logger.info(
                        "The fit in %s has finished, so there is nothing to resume. To fit again, give %s.",
                        self.path,
                        format_option("overwrite", True),
                    )
                    return b"finished"
                self._check_result_files()
                for path in self.checkpoints.list_foreign_files() if self.overwrite else ():
                    _rename_to_backup(path)
                stack.enter_context(self.checkpoints.open_fit(resume=self.resume, overwrite=self.overwrite))
                return b"opened"

            yield get_distributed_context().run_on_main_process(acquire) == b"opened"
        advice = f"To resume the fit in {self.path}, give the same command with {format_option('resume', True)}."
        if termination.is_terminated:
            if self.checkpoints.was_interrupted:
                logger.info(advice)
            raise SystemExit(TERMINATION_EXIT_CODE)
        if self.checkpoints.was_interrupted:
            raise KeyboardInterrupt(advice)

    def prepare_result_path(self, name: str) -> Path:
        """Return the path of a result file, after renaming any file there that must not be replaced."""
        path = self.path / name
        if not path.is_file() or not path.stat().st_size:
            return path
        if not ((self.overwrite or self.resume) and _IS_WRITTEN_BY_FLOWOP[name](path)):
            _rename_to_backup(path)
        return path

    def save_model(self, model: Surrogate | Dynamics) -> None:
        """Write the model and its metrics, and delete the report of an earlier model."""
        with write_atomically(self.prepare_result_path(METRICS_FILE), overwrite=True) as stream:
            stream.write(json.dumps(model.metrics, indent=2).encode() + b"\n")
            # A full disk must raise before the model is replaced.
            stream.flush()
            model.save(self.prepare_result_path(MODEL_FILE), overwrite=True)
        self.prepare_result_path(REPORT_FILE).unlink(missing_ok=True)
        logger.info("Saved %s", self.path / MODEL_FILE)
