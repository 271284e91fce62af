"""Turn whatever a library raises on a file into one line with the cause."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowop.data.indexing import ReadError
from flowop.messages import sanitize_line

EXTRAS = {"zarr": "zarr", "pyvista": "vtk", "vtkmodules": "vtk", "python_calamine": "excel", "pyarrow": "parquet"}
HDF5_SUFFIXES = ".h5 .hdf5 .hdf .he5 .nc .nc4 .cdf .mat .vtkhdf .cgns .e .exo .ex2 .exii"
SIGNATURES = {
    b"\x89HDF": ("HDF5", HDF5_SUFFIXES),
    b"CDF": ("NetCDF", ".nc .nc4 .cdf .h5 .hdf5 .hdf .e .exo .ex2 .exii"),
    b"\x93NUMPY": ("a NumPy array", ".npy"),
    b"MATLAB ": ("a MATLAB file", ".mat"),
    b"PK\3\4": ("a zip archive", ".npz .pt .xlsx .zip .pth .xlsm .xlsb .ods"),
    b"PAR1": ("Parquet", ".parquet .pq"),
    b"# vtk DataFile": ("legacy VTK", ".vtk"),
}
"""The first bytes of a format, its name, and the extensions under which it is read."""
UNSUPPORTED_SIGNATURES = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the data: run git lfs pull",
    b"<!DOCTYPE html": "it is a web page, not the data: download the file again",
    b"<html": "it is a web page, not the data: download the file again",
    b"\x0e\x03\x13\x01": "it is HDF4, which flowop does not read: convert it with h4toh5",
    b"GRIB": "it is GRIB, which flowop does not read: convert it to NetCDF",
    b"# Created by Octave": "it is in Octave's text format: save it with save -v7",
    b"Octave-1-": "it is in Octave's binary format: save it with save -v7",
}
BINARY_SUFFIXES = (".npy", ".npz", ".pt", ".pth", *HDF5_SUFFIXES.split())


class FileError(ValueError):
    """An error that already names its file and its cause."""


def _diagnose_content(path: Path) -> str:
    """Return the cause that the first bytes give, or an empty string if they fit the extension."""
    if not path.is_file():
        return ""
    with path.open("rb") as stream:
        start = stream.read(512)
    suffix = path.suffix.lower()
    if not start:
        return "the file is empty"
    for signature, cause in UNSUPPORTED_SIGNATURES.items():
        if start.startswith(signature):
            return cause
    for signature, (name, suffixes) in SIGNATURES.items():
        if start.startswith(signature):
            expected = suffixes.split()
            return "" if suffix in expected else f"it is {name}, not a {suffix} file: rename it, as to {expected[0]}"
    if start.startswith(b"\x1f\x8b") and suffix != ".gz":
        return "it is compressed with gzip: decompress it first"
    if start.startswith(b"\x80") and suffix not in (".pt", ".pth"):
        return f"it is a Python pickle, not a {suffix} file, and loading it could run code: save plain arrays"
    if suffix in BINARY_SUFFIXES and start.isascii() and b"".join(start.split()).decode().isprintable():
        advice = "save it without -ascii, or " * (suffix == ".mat")
        return f"it is text, not a binary {suffix} file: {advice}rename it to .txt if it is a table"
    return ""


def _diagnose_error(path: Path, error: Exception, subject: str) -> str:
    message = " ".join(sanitize_line(str(error)).split())[:200] or type(error).__name__
    if isinstance(error, ReadError):
        return str(error)
    if isinstance(error, MemoryError):
        return "the data is larger than the memory"
    if isinstance(error, ImportError):
        extra = EXTRAS.get((error.name or "").partition(".")[0])
        return f"this format needs an extra: pip install 'flowop[{extra}]'" if extra else message
    if isinstance(error, BlockingIOError) or "already open for write" in message:
        return "the file is locked by a program that has it open for writing: close it there first"
    # The netCDF library reports its own failures as negative numbers, and HDF5 reports bad offsets as EINVAL.
    if isinstance(error, OSError) and (error.errno or 0) > 0 and error.errno != errno.EINVAL:
        return message
    if isinstance(error, NotImplementedError):
        return f"this variant of the format is not supported ({message})"
    return _diagnose_content(path) or f"{subject} is truncated or damaged ({message})"


@contextmanager
def explain_errors(path: Path, array_name: str = "") -> Iterator[None]:
    """Raise `ValueError` for any failure to open `path`, or to read its array `array_name`."""
    try:
        yield
    except FileError:
        raise
    # The libraries raise almost any type of error on damaged bytes.
    except Exception as error:
        cause = _diagnose_error(path, error, f"the array in {path}" if array_name else "the file")
        raise FileError(f"{array_name or path}: {cause}") from error
