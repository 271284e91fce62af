"""Checks on the paths that a command writes, made before any long computation."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from flowop.files import check_writable
from flowop.io.formats import detect_format
from flowop.messages import format_option


def check_inputs_preserved(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    """Raise `ValueError` if an output would replace an input, under any link to it, or lie inside an input store.

    Args:
        output_paths: The files to write.
        input_paths: Files, and stores such as Zarr directories. Other directories and glob patterns are ignored, so
            call this again with the paths that were read.
    """
    inputs = {get_file_id(path): path for path in input_paths if _is_file_or_store(path)}
    for output_path in output_paths:
        # Resolving also handles `..` after a directory that the command would create.
        target = output_path.resolve()
        if target.exists() and (source := inputs.get(get_file_id(target))):
            raise ValueError(f"writing {output_path} would replace the input {source}: choose another output path")
        # Either a symbolic link or its target can be inside the store.
        directory = output_path.parent.resolve()
        for parent in (directory, *directory.parents, *target.parents):
            if parent.is_dir() and (source := inputs.get(get_file_id(parent))):
                raise ValueError(f"{output_path} is inside the input {source}: choose another output path")


def check_output_file(
    option: str, path: Path, suffixes: Sequence[str], overwrite: bool, input_paths: Iterable[Path] = ()
) -> None:
    """Raise `ValueError` unless the command may write `path`.

    Args:
        option: The name of the option that gave the path.
        path: The file to write.
        suffixes: The accepted extensions, in lower case.
        overwrite: Whether an existing file that is not an input may be replaced.
        input_paths: The command's inputs, as for `check_inputs_preserved`.
    """
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{format_option(option, str(path))}: the file name must end in {suffixes[0]}")
    check_inputs_preserved([path], input_paths)
    check_writable(path, overwrite)


def _is_file_or_store(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and detect_format(path) is not None)


def get_file_id(path: Path) -> tuple[int, int]:
    """Return the device and inode numbers, which all links to a file share."""
    status = path.stat()
    return status.st_dev, status.st_ino
