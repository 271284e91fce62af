"""Choose samples: a subset, and those that are reserved for testing."""

import re

import numpy as np

from flowop.data.point_rows import enumerate_labels
from flowop.messages import format_option

_SLICE = re.compile(r"(-?\d+)?:(-?\d+)?(?::(0*[1-9]\d*)?)?")


def _parse_slice(option: str, text: str, count: int, expected: str) -> np.ndarray:
    if not (match := _SLICE.fullmatch(text.strip())):
        raise ValueError(f"{format_option(option, text)}: expected {expected}")
    return np.arange(count)[slice(*(int(end) if end else None for end in match.groups()))]


def select_subset(subset: str | None, sample_count: int) -> np.ndarray:
    """Return the indices of the samples that the `subset` option keeps."""
    text = ":" if subset is None else f":{subset}" if subset.isdecimal() else subset
    indices = _parse_slice("subset", text, sample_count, "a slice such as :100 or ::2")
    if not len(indices):
        raise ValueError(f"{format_option('subset', subset)} selects none of the {sample_count} samples")
    return indices


def is_random_fraction(split: str) -> bool:
    return bool(re.fullmatch(r"0?\.\d+|\d+(\.\d+)?%", split))


def select_test_samples(split: str, sample_count: int, groups: np.ndarray | None, seed: int) -> np.ndarray:
    """Return whether the `split` option reserves each sample. With `groups`, it counts those and not the samples."""
    units = np.arange(sample_count) if groups is None else enumerate_labels(groups)
    count = int(units.max()) + 1
    if split.isdecimal():
        chosen = np.arange(count)[max(0, count - int(split)) :]
    elif is_random_fraction(split):
        fraction = float(split[:-1]) / 100 if split.endswith("%") else float(split)
        chosen = np.random.default_rng(seed).permutation(count)[: max(fraction > 0, round(fraction * count))]
    else:
        chosen = _parse_slice("split", split, count, "a slice (80: or 4::5), a number (20) or a fraction (0.2)")
    is_test = np.isin(units, chosen)
    if is_test.all() or not is_test.any():
        noun = "samples" if groups is None else "groups"
        raise ValueError(f"{format_option('split', split)} reserves {len(chosen)} of the {count} {noun} for testing")
    return is_test
