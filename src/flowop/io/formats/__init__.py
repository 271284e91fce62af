"""The registry of file formats. Each reader returns a file's arrays by name, with "" for a bare array."""

import zipfile
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from flowop.data.indexing import Index
from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.options import ReadOptions
from flowop.io.formats.diagnosis import explain_errors
from flowop.io.formats.mesh_parts import detect_mesh_content, is_foam_case, is_foam_export, list_parts
from flowop.io.formats.tables import TABLE_SUFFIXES, read_table_archive

__all__ = ["FORMATS", "FileFormat", "detect_format", "list_parts", "open_archive", "open_file"]


@dataclass(frozen=True)
class FileFormat:
    name: str
    suffixes: tuple[str, ...]
    reader: str
    """`module.function` in this package, imported on first use. It takes the path and the `ReadOptions`."""
    is_mesh: bool = False
    is_table: bool = False
    is_monolithic: bool = False
    """Whether the whole file is read into memory."""


MESH_SUFFIXES = """
    .vtk .vtu .vtp .vts .vtr .vti .pvtk .pvtu .pvtp .pvts .pvtr .pvti .vtm .vtmb .vtpd .pvd .series .vtkhdf
    .stl .obj .ply .facet .tri .g .glb .gltf .wrl .vrml .3ds
    .xdmf .xmf .e .exo .ex2 .exii .cgns .case .foam .cas .cas.h5 .inp .neu .tec .nek5000 .p3d .vrt .grdecl
"""
MESH = FileFormat("mesh", tuple(MESH_SUFFIXES.split()), "mesh_files.read_mesh", is_mesh=True, is_monolithic=True)
ZARR = FileFormat("Zarr", (".zarr", ".zarr.zip"), "zarr_stores.read_zarr")
ARCHIVE = FileFormat("zip", (".zip",), "tables.read_table", is_table=True, is_monolithic=True)
FORMATS = (
    FileFormat("npy", (".npy",), "numpy_files.read_npy"),
    FileFormat("npz", (".npz",), "numpy_files.read_npz", is_monolithic=True),
    FileFormat("PyTorch", (".pt", ".pth"), "torch_files.read_tensors", is_monolithic=True),
    FileFormat("MATLAB", (".mat",), "matlab.read_matlab", is_monolithic=True),
    MESH,
    FileFormat("HDF5", (".h5", ".hdf5", ".hdf", ".he5"), "hdf5.read_hdf5"),
    FileFormat("NetCDF", (".nc", ".nc4", ".cdf"), "hdf5.read_hdf5"),
    ZARR,
    FileFormat("JSON", (".json",), "tables.read_json", is_monolithic=True),
    ARCHIVE,
    FileFormat("table", tuple(TABLE_SUFFIXES), "tables.read_table", is_table=True, is_monolithic=True),
)
ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def _is_zipped_zarr(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.rpartition("/")[2] in ZARR_MARKERS for name in archive.namelist())
    except OSError, zipfile.BadZipFile:
        return False


def detect_format(path: Path) -> FileFormat | None:
    """Return the format of a file, or of a directory that is one data set, or None if flowop does not read it."""
    if path.is_dir():
        if any((path / marker).is_file() for marker in ZARR_MARKERS):
            return ZARR
        return MESH if is_foam_case(path) or is_foam_export(path) else None
    if (is_mesh := detect_mesh_content(path)) is not None:
        return MESH if is_mesh else None
    file_format = next((entry for entry in FORMATS if path.name.lower().endswith(entry.suffixes)), None)
    return ZARR if file_format is ARCHIVE and _is_zipped_zarr(path) else file_format


def _read_block(path: Path, name: str, array: LabelledArray, index: Index) -> np.ndarray:
    with explain_errors(path, name or path.stem):
        return array.values.read(index)


def open_file(path: Path, options: ReadOptions) -> LabelledArrays:
    """Return the arrays of one file. Opening it, and reading from it later, raise `ValueError` with the cause."""
    file_format = detect_format(path)
    if file_format is None:
        suffixes = dict.fromkeys(suffix for entry in FORMATS for suffix in entry.suffixes)
        raise ValueError(f"{path}: unknown extension {path.suffix!r}, flowop reads {', '.join(suffixes)} files")
    module_name, function_name = file_format.reader.split(".")
    with explain_errors(path):
        arrays = getattr(import_module(f"{__name__}.{module_name}"), function_name)(path, options)
    return {
        name: replace(array, values=replace(array.values, read=partial(_read_block, path, name, array)))
        for name, array in arrays.items()
    }


def open_archive(path: Path, options: ReadOptions) -> dict[Path, LabelledArrays] | None:
    """Return the tables in a zip file as if it were a directory, or None if `path` is no such archive."""
    if detect_format(path) is not ARCHIVE:
        return None
    with explain_errors(path):
        return {path / name.lstrip("/"): table for name, table in read_table_archive(path, options).items()}
