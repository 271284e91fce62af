"""PyTorch's .pt files, through its tensors-only loader."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch

from flowop.data.indexing import ReadError, check_array_count, check_load_size
from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.options import ReadOptions


def _iterate_entries(content: object, name: str) -> Iterator[tuple[str, object]]:
    yield name, content
    if isinstance(content, Mapping | list | tuple):
        for key, item in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _iterate_entries(item, f"{name}/{key}" if name else str(key))


def _convert_tensor(tensor: torch.Tensor) -> np.ndarray:
    check_load_size(tensor.numel(), tensor.numel() * tensor.element_size())
    tensor = tensor.to_dense()
    # NumPy has no bfloat16, float8 or complex32.
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float64):
        tensor = tensor.float()
    elif tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    return tensor.numpy(force=True)


def _load_content(path: Path) -> object:
    with path.open("rb") as stream:
        start = stream.read(2)
    if start == b"PK":
        with zipfile.ZipFile(path) as archive:
            check_load_size(0, sum(member.file_size for member in archive.infolist()))
            names = [name.rpartition("/")[2] for name in archive.namelist()]
        if "constants.pkl" in names:
            raise ReadError("it is a TorchScript model, expected tensors written by torch.save")
        if "data.pkl" not in names:
            raise ReadError("torch.save did not write this archive: rename it to .npz if NumPy did, or to .zip")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        if start != b"PK" and not start.startswith(b"\x80"):
            raise pickle.UnpicklingError("it has no PyTorch header") from None
        cause = "it holds more than tensors" if start == b"PK" else "it is a pickle, as PyTorch wrote before 1.6"
        raise ReadError(f"{cause}, and loading that could run code: save plain tensors with torch.save") from None


def read_tensors(path: Path, options: ReadOptions) -> LabelledArrays:
    arrays = {}
    for count, (name, item) in enumerate(_iterate_entries(_load_content(path), "")):
        check_array_count(count)
        if isinstance(item, torch.Tensor):
            arrays[name] = LabelledArray.from_array(_convert_tensor(item))
        elif isinstance(item, int | float | complex) and not name.rpartition("/")[2].isdecimal():
            arrays[name] = LabelledArray.from_array(np.asarray(item))
    return arrays
