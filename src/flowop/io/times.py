"""The times of a trajectory's frames."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.options import ReadOptions
from flowop.io.catalog import Catalog
from flowop.io.collection import open_catalog
from flowop.io.objects import convert_array, convert_object, is_instance
from flowop.messages import format_option

MAX_FRAMES = 10**6


def parse_times(words: Sequence[str]) -> np.ndarray | None:
    """Return the numbers in `words`, or the range FIRST:LAST:STEP with both ends, or None for an array's name."""
    text = " ".join(words)
    try:
        numbers = [float(word) for word in re.split(r"[\s,:]+", text.strip(" ,"))]
    except ValueError:
        return None
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"{format_option('times', text)}: expected finite numbers")
    if ":" not in text:
        return np.array(numbers)
    if len(numbers) != 3 or numbers[2] <= 0 or not 0 <= (numbers[1] - numbers[0]) / numbers[2] < MAX_FRAMES:
        raise ValueError(f"{format_option('times', text)}: expected FIRST:LAST:STEP with at most {MAX_FRAMES:,} frames")
    first, last, step = numbers
    return first + step * np.arange(math.floor((last - first) / step + 1e-9) + 1)


def find_time_names(catalog: Catalog, options: ReadOptions, arrays: LabelledArrays) -> tuple[str, ...]:
    """Return the `times` option, or else the coordinate of the trajectories' time dimension."""
    dimensions = (dimension for name in options.trajectory for dimension in arrays[name].dimensions)
    names = [dimension.coordinate for dimension in dimensions if dimension.kind == "time" and dimension.coordinate]
    # In forecasts, the frames lie along the lead time, and the dates only label the samples.
    return options.times or tuple(sorted(names, key=lambda name: " since " in catalog[name].units)[:1])


def find_times(catalog: Catalog, words: Sequence[str], units: str = "") -> tuple[np.ndarray | None, str]:
    """Return the times that `words` give or name, as (frames,) or (samples, frames), and their units."""
    if not words:
        return None, units
    if words[0] not in catalog and (times := parse_times(words)) is not None:
        return times, units
    if len(words) > 1:
        raise ValueError(f"{format_option('times', ' '.join(words))}: expected numbers or one array's name")
    array = catalog[words[0]].convert_units(words[0], units)
    if not array.is_numeric or array.values.dtype.kind == "c":
        raise ValueError(f"{words[0]}: expected real numbers as times, got {array.values.dtype.name}")
    times = np.atleast_1d(array.load().squeeze()).astype(float)
    if times.ndim > 2:
        raise ValueError(f"{words[0]}: expected the shape (frames,) or (samples, frames), got {times.shape}")
    times = times.T if array.find_axis("time") == 0 else times
    return times[0] if times.ndim == 2 and (times == times[0]).all() else times, array.units


def find_first_date(times: LabelledArray) -> str:
    """Return the earliest of some CF times as text, or an empty string if they are no dates."""
    import cftime

    try:
        return str(cftime.num2date(times.load().min(), times.units, "proleptic_gregorian"))
    except ValueError:
        return ""


def read_times(paths: Sequence[Path], words: Sequence[str], units: str = "") -> np.ndarray | None:
    """Return the times that `words` give, opening `paths` only if they name an array."""
    times = parse_times(words)
    return find_times(open_catalog(paths, ReadOptions()), words, units)[0] if words and times is None else times


def convert_times(times: Any, units: str) -> Any:
    """Return dates, durations or a DataArray as numbers in a model's `units`."""
    if not (is_instance(times, "xarray", "DataArray") or getattr(getattr(times, "dtype", None), "kind", "f") in "Mm"):
        return times
    if not units and times.dtype.kind in "MmO":
        raise ValueError("times: the model was fitted on times without units, so expected numbers, got dates")
    return convert_object("times", times)[""].convert_units("times", units).load()


def check_times(times: Any, sample_count: int, frame_count: int | None) -> np.ndarray:
    """Return increasing times of shape (samples, frames). By default the frames are one unit apart."""
    values = np.arange(frame_count or 0) if times is None else convert_array(times)
    if values.dtype.kind not in "iuf" or not values.ndim or not values.size:
        raise ValueError(f"times: expected an array of real numbers, got {values.dtype.name} of shape {values.shape}")
    if values.ndim > 1 and values.size == max(values.shape) and values.shape != (sample_count, frame_count):
        values = values.ravel()
    if values.shape[:-1] not in ((), (sample_count,)) or frame_count not in (None, values.shape[-1]):
        frames = frame_count or "frames"
        raise ValueError(f"times: expected the shape ({frames},) or ({sample_count}, {frames}), got {values.shape}")
    values = values.astype(float)
    if not np.isfinite(values).all() or (np.diff(values) <= 0).any():
        raise ValueError("times: expected finite values that increase from each frame to the next")
    return np.broadcast_to(values, (sample_count, values.shape[-1]))
