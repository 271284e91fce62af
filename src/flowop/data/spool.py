"""A temporary copy of an array in sample order, for files from which single samples are slow to read."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Callable
from threading import Lock

import numpy as np

from flowop.data.indexing import Index, iterate_tiles
from flowop.messages import logger


class SampleSpool:
    """An unnamed temporary file that holds each tile's values sample by sample."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype, read: Callable[[Index], np.ndarray], tile_shape: tuple[int, ...]
    ) -> None:
        self.shape, self.dtype, self.lock = shape, dtype, Lock()
        byte_count, directory = math.prod(shape) * dtype.itemsize, tempfile.gettempdir()
        if byte_count > shutil.disk_usage(directory).free:
            raise ValueError(f"{directory} has no space for a {byte_count / 1e9:.1f} GB copy of the data: set TMPDIR")
        logger.info(f"Copying {byte_count / 1e9:.2g} GB to {directory}, because single samples are slow to read.")
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.tile_offsets = []
        for tile in iterate_tiles(shape[1:], tile_shape[1:]):
            self.tile_offsets.append((tile, self.file.tell()))
            for (samples,) in iterate_tiles(shape[:1], tile_shape[:1]):
                self.file.write(np.ascontiguousarray(read((samples, *tile)), dtype).data)

    def read_samples(self, indices: np.ndarray) -> np.ndarray:
        values = np.empty((len(indices), *self.shape[1:]), self.dtype)
        for tile, offset in self.tile_offsets:
            block = np.empty(values[:, *tile].shape, self.dtype)
            with self.lock:
                for buffer, index in zip(block.reshape(len(indices), -1), indices.tolist(), strict=True):
                    self.file.seek(offset + index * buffer.nbytes)
                    self.file.readinto(buffer.data)
            values[:, *tile] = block
        return values
