"""Match the parts of file names to columns, as `design` and `aoa` together name the file `wing1_aoa2`."""

import re
from collections.abc import Hashable, Iterator, Sequence
from decimal import Decimal
from itertools import islice, product, takewhile
from typing import NamedTuple

import numpy as np

from flowop.data.units import find_conversion, split_header
from flowop.io.collection.columns import Column, Evidence, Key
from flowop.io.collection.keys import Keys, find_best_match, normalize_numbers
from flowop.io.collection.names import Number, list_readings, list_varying_numbers
from flowop.io.collection.parameters import convert_name_units, is_counter, tabulate_parameters

MAX_COMBINATIONS = 256
MAX_VALUE_TOKENS = 8
_TOKEN = re.compile(r"(?:(?<![^\W_])-)?\d+(?:\.\d+)?|[^\W\d_]+")


class _Pairing(NamedTuple):
    """One part of the names, and a column that holds its values."""

    column: Column
    sample_keys: Keys
    row_keys: Keys
    evidence: Evidence


def _split_tokens(text: str) -> list[str]:
    """Return the words and numbers, without separators, letter case and leading zeros."""
    tokens = _TOKEN.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
    # The mark keeps 1_12 and 11_2 apart when the tokens are joined.
    return [token if token.isalpha() else re.sub(r"^0+(?=\d)", "", token) + "#" for token in tokens]


def _count_common_characters(labels: Sequence[str]) -> int:
    return len(list(takewhile(lambda characters: len(set(characters)) == 1, zip(*labels, strict=False))))


def _list_fragments(labels: Sequence[str]) -> list[set[str]]:
    """Return each label's runs of consecutive tokens, also after removing the common prefix and suffix."""
    start, end = _count_common_characters(labels), _count_common_characters([label[::-1] for label in labels])
    fragments = []
    for label in labels:
        tokens, stop = _split_tokens(label), len(label) - end
        runs = [tokens[i : i + length + 1] for i in range(len(tokens)) for length in range(MAX_VALUE_TOKENS)]
        trimmed = map(_split_tokens, (label[start:], label[:stop], label[start:stop]))
        words = [run for run in trimmed if run and run[0].isalpha() and run[-1].isalpha()]
        fragments.append(set(map("".join, runs + words)))
    return fragments


def _pair_text(column: Column, fragments: Sequence[set[str]]) -> _Pairing | None:
    """Find the longest of the column's values in each name."""
    spellings = {value: "".join(_split_tokens(value)) for value in column.values.tolist()}
    known = set(spellings.values()) - {""}
    sample_keys: Keys = []
    for label_fragments in fragments:
        found = sorted(label_fragments & known, key=len, reverse=True)
        # In steel_on_wood it is undecidable which of two values is meant.
        sample_keys.append(found[0] if found and all(other in found[0] for other in found) else None)
    found_keys = set(sample_keys) - {None}
    is_common = 2 * len(found_keys) > len(known) or 2 * sample_keys.count(None) < len(sample_keys)
    if not found_keys or not is_common or len(set(sample_keys)) < min(2, len(fragments)):
        return None
    if len(set(spellings.values())) < len({value.casefold() for value in spellings}):
        return None  # The separators tell the values apart.
    return _Pairing(column, sample_keys, [spellings[value] for value in column.values.tolist()], Evidence.NAME_PART)


def _compute_tolerances(numbers: np.ndarray) -> np.ndarray:
    """Return half a unit of the last digit, whether the names have a fixed number of decimals or of digits."""
    if (numbers % 1 == 0).all():
        is_dense = np.ptp(numbers) < 2 * len(numbers)
        return np.full(len(numbers), 0.0 if is_dense else 0.5)
    decimals = [Decimal(str(number)).normalize() for number in numbers]
    digit_count = max(len(number.as_tuple().digits) for number in decimals)
    last_place = min(number.adjusted() - len(number.as_tuple().digits) for number in decimals if number)
    return 5 * 10.0 ** np.array([max(last_place, number.adjusted() - digit_count) for number in decimals])


def _round_to_names(values: np.ndarray, stated: Keys) -> Keys:
    """Return the keys of a column, with the number in a name for the one value that rounds to it."""
    keys, numbers = normalize_numbers(values.tolist()), np.unique(np.array(stated, float))
    distinct = np.setdiff1d(np.array(keys, float), numbers)
    rounded: dict[Hashable, Hashable] = {}
    known = set(keys)
    for number, tolerance in zip(numbers.tolist(), _compute_tolerances(numbers), strict=True):
        if number not in known and tolerance:
            near = distinct[np.abs(distinct - number) <= tolerance * (1 + 1e-9)]
            rounded |= {float(near[0]): number} if len(near) == 1 else {}
    return [rounded.get(key, key) for key in keys]


def _pair_by_header(word: str, numbers: list[Number], labels: Sequence[str], column: Column) -> _Pairing | None:
    """Pair the number after `word` with the column of that name, in the units of the names."""
    try:
        converted, units = convert_name_units(word, numbers, labels)
        factor, offset = find_conversion(word, column.units, units)
    except ValueError:
        converted, factor, offset = np.array(numbers, float), 1, 0
    stated = normalize_numbers(converted.tolist())
    row_keys = _round_to_names(column.values * factor + offset, stated)
    # The number in load_3.npz need not be the load.
    shared_count = len(set(stated).intersection(row_keys))
    min_shared_count = max(3, len(set(stated)) // 2 + 1) if (column.values % 1 != 0).any() else 1
    if is_counter(converted) and shared_count < min_shared_count:
        return None
    return _Pairing(column, stated, row_keys, Evidence.NAME_PART)


def _pair_by_values(word: str, numbers: list[Number], columns: Sequence[Column]) -> list[_Pairing]:
    """Return the columns that hold most of the numbers, or only those, the most similar first."""
    stated, counts = normalize_numbers(numbers), is_counter(np.array(numbers))
    expected, pairings = set(stated), []
    for column in columns:
        row_keys = column.keys if counts else _round_to_names(column.values, stated)
        is_subset = set(row_keys) <= expected and (len(set(row_keys)) > 1 or not counts)
        if is_subset or 2 * len(expected.intersection(row_keys)) > len(expected):
            evidence = Evidence.NAME_PART if column.is_identifier else Evidence.VALUES
            pairings.append(_Pairing(column, stated, row_keys, evidence))
    abbreviated = [entry for entry in pairings if word and entry.column.header.casefold().startswith(word.casefold())]
    return sorted(abbreviated or pairings, key=lambda entry: len(expected.symmetric_difference(entry.row_keys)))


def _list_number_options(labels: Sequence[str], columns: Sequence[Column]) -> Iterator[list[_Pairing | None]]:
    """Yield the possible pairings for each number that varies. None stands for leaving it unpaired."""
    parts = [
        (word, [entry for entry in entries if isinstance(entry, Number)])
        for word, entries in tabulate_parameters(labels).items()
        if len(set(entries)) > 1 or (len(labels) == 1 and f"{word}=" in labels[0])
    ]
    parts = [(word, numbers) for word, numbers in parts if len(numbers) == len(labels)]
    if len(labels) > 1:
        parts += [("", numbers) for numbers in list_varying_numbers(labels) if all(numbers != n for _, n in parts)]
    headers = {split_header(column.header)[0].casefold(): column for column in columns}
    for word, numbers in parts:
        column = headers.get(word.casefold()) if word else None
        if column and (pairing := _pair_by_header(word, numbers, labels, column)):
            yield [pairing]
        elif len(labels) > 1:
            yield [*_pair_by_values(word, numbers, columns), None]


def _combine_pairings(pairings: Sequence[_Pairing], labels: Sequence[str]) -> Key:
    sample_keys: Keys = list(zip(*(pairing.sample_keys for pairing in pairings), strict=True))
    row_keys: Keys = list(zip(*(pairing.row_keys for pairing in pairings), strict=True))
    if any(pairing.column.is_text for pairing in pairings):
        # The row for wing_gamma is not also that for wing_gamma_long.
        lengths = [len(_split_tokens(label)) for label in labels]
        shortest = {key: length for length, key in sorted(zip(lengths, sample_keys, strict=True), key=lambda p: -p[0])}
        sample_keys = [key if shortest[key] == size else None for key, size in zip(sample_keys, lengths, strict=True)]
    columns = tuple(pairing.column for pairing in pairings)
    return Key(columns, find_best_match([sample_keys], [row_keys]), max(pairing.evidence for pairing in pairings))


def _is_credible(key: Key, pairings: Sequence[_Pairing], labels: Sequence[str], is_plain_reading: bool) -> bool:
    """Return whether the columns are meant to name the files, even if some file has no row."""
    counters = [not entry.column.is_text and is_counter(np.array(entry.sample_keys)) for entry in pairings]
    is_stated = [entry.evidence > Evidence.VALUES for entry in pairings]
    if is_plain_reading and any(stated and not counts for stated, counts in zip(is_stated, counters, strict=True)):
        return True
    if key.match is None or (key.match.matched_key_count < 3 and not any(is_stated)):
        return False
    if counters == [True] and not is_stated[0]:
        # A single column that numbers the files is judged with the other columns of names and numbers.
        is_file_number = len(set(key.match.sample_keys)) == len(set(labels))
        return key.match.is_complete and not is_file_number
    return 2 * key.match.matched_sample_count > len(labels)


def match_name_parts(columns: Sequence[Column], labels: Sequence[str]) -> Iterator[Key]:
    """Yield each combination of columns that holds parts of the `labels`, for each way to read their numbers."""
    text_columns = [column for column in columns if column.is_text]
    fragments = _list_fragments(labels) if text_columns else []
    text_options = [[pairing] for column in text_columns if (pairing := _pair_text(column, fragments))]
    numeric_columns = [column for column in columns if not column.is_text]
    for index, reading in enumerate(list_readings(labels)):
        options: list[Sequence[_Pairing | None]] = [*text_options, *_list_number_options(reading, numeric_columns)]
        for combination in islice(product(*options), MAX_COMBINATIONS):
            pairings = list(filter(None, combination))
            if pairings and len({entry.column.name for entry in pairings}) == len(pairings):
                key = _combine_pairings(pairings, reading)
                if _is_credible(key, pairings, labels, not index):
                    yield key
