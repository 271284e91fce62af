"""`flowop generate`."""

from pathlib import Path
from typing import Any

from flowop.commands.outputs import check_output_file
from flowop.io.writers import write_npz
from flowop.messages import show_progress
from flowop.problems import generate_arrays


def run_generate(problem: str, output_path: Path, sample_count: int, *, overwrite: bool, **settings: Any) -> None:
    """Solve random instances of a standard problem, and write them.

    Args:
        problem: The problem's name.
        output_path: The `.npz` file to write.
        sample_count: The number of instances.
        overwrite: Whether to replace an existing file.
        **settings: The other keywords of `flowop.problems.generate_arrays`.
    """
    check_output_file("out", output_path, [".npz"], overwrite)
    with show_progress(f"Solving {problem}") as update_progress:
        arrays = generate_arrays(problem, sample_count, progress=update_progress, **settings)
    write_npz(output_path, arrays, overwrite)
