"""Write named arrays to a file."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from flowop.files import write_atomically
from flowop.messages import logger


def write_npz(path: Path, arrays: Mapping[str, np.ndarray], overwrite: bool) -> None:
    """Write an uncompressed `.npz` file atomically.

    Args:
        path: The file to write.
        arrays: The arrays by name. Unlike `np.savez`, this accepts the names `file` and `allow_pickle`.
        overwrite: Whether to replace an existing file.
    """
    with write_atomically(path, overwrite) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    logger.info("Saved %s: %s", path, ", ".join(f"{name} {array.shape}" for name, array in arrays.items()))
