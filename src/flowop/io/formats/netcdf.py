"""NetCDF-3, CDF-5 and NetCDF-4 files, through xarray."""

import math
import threading
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray
from xarray.backends import NetCDF4DataStore

from flowop.data.indexing import Index, ReadError, check_array_count, check_load_size
from flowop.data.labelled import LabelledArrays
from flowop.io.formats.cf import label_variables
from flowop.io.formats.cf_values import StoredVariable
from flowop.io.formats.dtypes import convert_attributes
from flowop.io.formats.xarray_variables import convert_variable

OPEN_OPTIONS: dict[str, Any] = {
    "mask_and_scale": False,
    "decode_times": False,
    "decode_timedelta": False,
    "decode_coords": False,
    "create_default_indexes": False,
    "cache": False,
}
_lock = threading.RLock()
"""The netCDF library is not thread-safe."""


def _round_to_word(byte_count: int) -> int:
    return -(-byte_count // 4) * 4


def _measure_classic_file(file: netCDF4.Dataset) -> int:
    """Return a lower bound on the size of a NetCDF-3 or CDF-5 file, exact unless its writer reserved space."""
    count_bytes = 8 if file.data_model == "NETCDF3_64BIT_DATA" else 4
    offset_bytes = 4 if file.data_model == "NETCDF3_CLASSIC" else 8

    def measure_name(name: str) -> int:
        return count_bytes + _round_to_word(len(name.encode()))

    def measure_attributes(node: Any) -> int:
        values = [node.getncattr(key, encoding="latin-1") for key in node.ncattrs()]
        sizes = [len(value) if isinstance(value, str | bytes) else np.asarray(value).nbytes for value in values]
        entries = sum(measure_name(key) + 4 + count_bytes for key in node.ncattrs())
        return 4 + count_bytes + entries + sum(map(_round_to_word, sizes))

    total = 4 + count_bytes + 2 * (4 + count_bytes) + measure_attributes(file)
    total += sum(measure_name(name) + count_bytes for name in file.dimensions)
    for name, variable in file.variables.items():
        total += measure_name(name) + (2 + variable.ndim) * count_bytes + 4 + offset_bytes
        total += measure_attributes(variable) + math.prod(variable.shape) * variable.dtype.itemsize
    return total


def check_classic_size(file: netCDF4.Dataset, path: Path) -> None:
    """The library returns zeros for whatever lies past the end of a classic file."""
    expected = _measure_classic_file(file) if file.data_model.startswith("NETCDF3") else 0
    if (size := path.stat().st_size) < expected:
        raise EOFError(f"it has {size:,} bytes, expected at least {expected:,}")


def _iterate_groups(group: netCDF4.Dataset) -> Iterator[netCDF4.Dataset]:
    yield group
    for child in group.groups.values():
        yield from _iterate_groups(child)


def _read_block(store: NetCDF4DataStore, variable: StoredVariable, index: Index) -> np.ndarray:
    # xarray reopens the file on demand. An open one would stay locked, and be shared with forked workers.
    with _lock:
        try:
            return variable.values.read(index)
        except RuntimeError as error:
            if "filter" not in str(error).lower():
                raise
            raise ReadError(f"it needs a compression filter that the netCDF library lacks ({error})") from None
        finally:
            store.close()


def read_netcdf(path: Path) -> LabelledArrays:
    attributes: LabelledArrays = {}
    variables = {}
    # An absolute path cannot be taken for a URL.
    with _lock, NetCDF4DataStore.open(str(path.absolute())) as store, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Duplicate dimension names")
        check_classic_size(store.ds, path)
        for group in _iterate_groups(store.ds):
            prefix = f"{group.path}/".lstrip("/")
            dataset = xarray.open_dataset(store.get_child_store(group.path), **OPEN_OPTIONS)
            attributes |= convert_attributes(dataset.attrs, prefix)
            for name, source in dataset.variables.items():
                variable = convert_variable(source, has_default_fill=True)
                check_load_size(0, math.prod(variable.values.chunks or ()) * source.dtype.itemsize)
                values = replace(variable.values, read=partial(_read_block, store, variable))
                variables[f"{prefix}{name}"] = replace(variable, values=values)
            check_array_count(len(variables))
    return attributes | label_variables(variables)
