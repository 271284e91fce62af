"""Match the rows of a table, or the files of a series, to samples by the names and numbers of their files."""

import re
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flowop.io.catalog import get_stem
from flowop.io.collection.members import Case
from flowop.io.collection.names import list_varying_numbers, remove_numbers

Keys = list[Hashable]
"""A key for each sample or each row."""
MAX_PATH_DEPTH = 4


class Match(NamedTuple):
    sample_keys: Keys
    row_keys: Keys
    matched_sample_count: int
    matched_key_count: int

    @property
    def is_complete(self) -> bool:
        return self.matched_sample_count == len(self.sample_keys)


def normalize_numbers(numbers: Iterable[float]) -> Keys:
    """Round fractions, so that a float32 column equals the decimal in a file name."""
    return [number if number % 1 == 0 else float(f"{number:.6g}") for number in numbers]


def _list_path_endings(paths: Sequence[str]) -> list[Keys]:
    parts = [path.casefold().split("/") for path in paths]
    return [["/".join(entry[-depth:]) for entry in parts] for depth in range(1, MAX_PATH_DEPTH + 1)]


def _drop_duplicates(candidates: Iterable[Keys]) -> list[Keys]:
    return [list(keys) for keys in dict.fromkeys(map(tuple, candidates))]


def list_name_keys(cases: Sequence[Case]) -> list[Keys]:
    """Return the ways to name the samples: by label, by the ends of their paths, and by each directory above them."""
    paths = [case.member.full_label for case in cases]
    candidates: list[Keys] = [[case.name.casefold() for case in cases]]
    for level in range(MAX_PATH_DEPTH):
        if not level or len(cases) == 1 or len(set(paths)) > 1:
            candidates += _list_path_endings(paths)
        paths = [path.rpartition("/")[0] or path for path in paths]
    return _drop_duplicates(candidates)


def list_number_keys(labels: Sequence[str]) -> list[Keys]:
    """Return each number that tells the labels apart."""
    columns = list_varying_numbers(labels)
    return [normalize_numbers(column) for column in columns if len(set(column)) == len(set(labels))]


def list_identity_keys(labels: Sequence[str]) -> Keys:
    """Return what tells the labels apart: their varying numbers, and the words that not all of them have."""
    words = [re.findall(r"[^\W\d_]+", remove_numbers(label).casefold()) for label in labels]
    common_words = set.intersection(*map(set, words))
    columns = [normalize_numbers(column) for column in list_varying_numbers(labels)]
    return [
        (
            *dict.fromkeys(word for word in label_words if word not in common_words),
            *(column[index] for column in columns),
        )
        for index, label_words in enumerate(words)
    ]


def list_text_keys(values: Iterable[str]) -> list[Keys]:
    """Return the ways to read a column of text as paths: with or without extension, and with fewer directories."""
    paths = [Path(value.strip().replace("\\", "/") or "/") for value in values]
    stems = [(path.parent / get_stem(path)).as_posix() for path in paths]
    endings = [*_list_path_endings([path.as_posix() for path in paths]), *_list_path_endings(stems)]
    # The directories that a table gives may tell its rows apart, and must then be matched too.
    distinct_count = len(set(stems))
    return _drop_duplicates(keys for keys in endings if len(set(keys)) >= distinct_count)


def find_best_match(sample_candidates: Sequence[Keys], row_candidates: Sequence[Keys]) -> Match | None:
    """Return the pair of key lists that matches the most samples, and among those tells the most apart."""
    matches = []
    for row_keys in row_candidates:
        known = set(row_keys)
        for sample_keys in sample_candidates:
            found = [key for key in sample_keys if key in known]
            matches += [Match(sample_keys, row_keys, len(found), len(set(found)))] if found else []
    return max(matches, key=lambda match: (match.matched_key_count, match.matched_sample_count), default=None)


def pair_indices(match: Match) -> tuple[np.ndarray, np.ndarray]:
    """Return the sample index and the row index of each pair, in the samples' order, for a complete match."""
    rows: dict[Hashable, list[int]] = {}
    samples: dict[Hashable, list[int]] = {}
    for groups, keys in ((rows, match.row_keys), (samples, match.sample_keys)):
        for index, key in enumerate(keys):
            groups.setdefault(key, []).append(index)
    pairs = []
    for key, sample_indices in samples.items():
        row_indices = rows[key]
        if len(sample_indices) == 1 or len(row_indices) == 1:
            pairs += [(sample, row) for sample in sample_indices for row in row_indices]
        elif len(sample_indices) == len(row_indices):
            pairs += zip(sample_indices, row_indices, strict=True)
        else:
            raise ValueError(f"{key} names {len(sample_indices)} samples and {len(row_indices)} rows, expected as many")
    sample_column, row_column = np.array(sorted(pairs)).T
    return sample_column, row_column
