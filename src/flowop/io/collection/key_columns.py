"""Find the columns of a table that name the samples."""

import re
from collections import Counter
from collections.abc import Sequence

from flowop.io.collection.columns import Column, Evidence, Key, is_named_key, list_columns
from flowop.io.collection.keys import Keys, Match, find_best_match, list_name_keys, list_number_keys, list_text_keys
from flowop.io.collection.members import Block, Case, Request
from flowop.io.collection.name_parts import match_name_parts
from flowop.io.collection.names import is_identifier_name, remove_numbers
from flowop.messages import format_names, format_option

_STRICT_IDENTIFIER = re.compile(r"(?i)case|run|file|sample|id$")
_VERSION_WORDS = ("v", "ver", "version", "rev", "revision")


def _list_row_numbers(column: Column) -> list[Keys]:
    if not column.is_text:
        return [column.keys]
    texts = column.values.tolist()
    is_one_series = len(set(map(remove_numbers, texts))) == 1
    return list_number_keys(texts) if is_one_series else []


def _is_numbered_case(label: str, number: object, header: str) -> bool:
    """Return whether `number` numbers the case, as 2 does in run2 and wing_2, but not in wing_v2 or mk2."""
    return any(
        is_identifier_name(word) or word == header.casefold() or not word or (gap and word not in _VERSION_WORDS)
        for word, gap, digits in re.findall(r"([^\W\d_]*)([\W_]*)(\d+)", label.casefold())
        if int(digits) == number
    )


class _KeyFinder:
    """Tests columns against the names and the numbers of the samples."""

    def __init__(self, cases: Sequence[Case], request: Request, by_number: bool) -> None:
        self.key, self.variable_names, self.sample_count = request.options.key, request.variable_names, len(cases)
        has_labels = any(not case.name.startswith(case.member.label) for case in cases)
        self.are_unnamed = not has_labels and len({case.member for case in cases}) < len(cases)
        self.labels = [case.name if has_labels else case.member.label for case in cases]
        self.templates = set(map(remove_numbers, self.labels)) - {""}
        self.name_keys = list_name_keys(cases)
        self.number_keys = list_number_keys(self.labels) if by_number else []
        self.are_numbered = any(all(isinstance(number, int) for number in keys) for keys in self.number_keys)

    def _looks_like_key(self, column: Column) -> bool:
        """A column called `mesh` that holds coarse and fine is a category, and 1, 2, 3 cannot name alpha and beta."""
        has_few_values = 2 * len(set(column.keys)) <= min(self.sample_count, len(column.keys))
        is_category = has_few_values and not column.has_file_names and not _STRICT_IDENTIFIER.search(column.header)
        has_template = column.is_text and set(map(remove_numbers, column.values.tolist())) == self.templates
        is_row_counter = _counts_rows(column.keys) and not self.are_numbered
        return (column.is_identifier or has_template) and not is_category and not is_row_counter

    def _holds_file_numbers(self, column: Column, match: Match) -> bool:
        """Return whether a column with any header numbers the files, even if some files or rows are missing."""
        row_count, key_count = len(match.row_keys), match.matched_key_count
        if row_count == key_count == len(set(match.sample_keys)):
            return key_count > 2
        numbers = [
            {key for key in keys if isinstance(key, int | float)} for keys in (match.row_keys, match.sample_keys)
        ]
        if _counts_rows(match.row_keys) and set(map(min, numbers)) == {0, 1}:
            return False  # Only one of the two counts from zero.
        is_quantity = any(is_named_key(column, name) for name in self.variable_names)
        if is_quantity or len(numbers[0]) < row_count:
            return match.is_complete and (key_count > 4 or row_count == key_count > 2)
        return key_count > 2 and 2 * match.matched_sample_count > self.sample_count

    def match_column(self, column: Column) -> Key | None:
        """Return the column's match if it is, or looks like, a key."""
        if column.is_text and (match := find_best_match(self.name_keys, list_text_keys(column.values.tolist()))):
            return Key((column,), match, Evidence.NAME)
        match = find_best_match(self.number_keys, _list_row_numbers(column))
        if is_named_key(column, self.key):
            return Key((column,), match, Evidence.NAME_PART)
        if self.are_unnamed and (match is None or match.matched_key_count < len(set(match.row_keys))):
            return None  # The rows are the samples within batch files.
        is_lone_counter = match and self.sample_count == 1 and _counts_rows(match.row_keys)
        if match and is_lone_counter and not _is_numbered_case(self.labels[0], match.sample_keys[0], column.header):
            return None
        if self._looks_like_key(column):
            return Key((column,), match, Evidence.NAME_PART)
        return Key((column,), match, Evidence.VALUES) if match and self._holds_file_numbers(column, match) else None

    def match_parts(self, columns: Sequence[Column]) -> list[Key]:
        """Return the matches of parts of the names. The words in one name select rows only by an identifier."""
        if self.sample_count == 1:
            columns = [
                column
                for column in columns
                if not column.is_text
                or column.is_identifier
                or is_named_key(column, self.key)
                or f"{column.header}=" in self.labels[0]
            ]
        if self.are_unnamed:
            columns = [column for column in columns if column.is_text or not column.is_identifier]
        keys = match_name_parts(columns, self.labels)
        return [key for key in keys if not self.are_unnamed or key.evidence > Evidence.VALUES]


def _counts_rows(keys: Keys) -> bool:
    return any(keys == list(range(start, start + len(keys))) for start in (0, 1))


def _rank_key(key: Key) -> tuple[int, int, int]:
    """More columns are better only while the key does not tell all samples apart."""
    count = key.match.matched_key_count if key.match else 0
    is_unique = key.match is not None and count == len(key.match.sample_keys)
    return count, key.evidence, 0 if is_unique else len(key.columns)


def _list_rows(match: Match) -> list[int | None]:
    row_indices = {key: index for index, key in enumerate(match.row_keys)}
    return [row_indices.get(key) for key in match.sample_keys]


def _find_ambiguous_files(match: Match, cases: Sequence[Case]) -> list[str]:
    """Return different files that have the same key as several rows, so that it cannot tell their rows apart."""
    row_counts = Counter(match.row_keys)
    files: dict[object, dict[str, None]] = {}
    for key, case in zip(match.sample_keys, cases, strict=True):
        if row_counts[key] > 1:
            files.setdefault(key, {})[case.member.label] = None
    return next((list(labels) for labels in files.values() if len(labels) > 1), [])


def _choose_key(keys: Sequence[Key], table_name: str) -> Key | None:
    best = max(keys, key=_rank_key, default=None)
    tied = [key for key in keys if best and key.match and _rank_key(key) == _rank_key(best)]
    orders = {tuple(_list_rows(key.match)): key for key in tied[::-1] if key.match}
    if len(orders) < 2:
        return best
    names = dict.fromkeys(key.name for key in tied)
    if len(names) > 1 and all(len(key.columns) == 1 for key in tied):
        choices = " or ".join(format_option("key", name) for name in names)
        raise ValueError(f"several columns of {table_name} name the samples, in different orders: give {choices}")
    raise ValueError(
        f"the file names match {tied[0].name} of {table_name} in several ways: add a column of file names, and name "
        f"it in the option {format_option('key')}"
    )


def find_key(block: Block, cases: Sequence[Case], request: Request, *, by_number: bool = True) -> Key | None:
    """Return the columns of `block` that name `cases`, or None if the rows have to be paired by position."""
    name, finder = request.options.key, _KeyFinder(cases, request, by_number)
    columns = list_columns(block, name)
    if not columns:
        return None
    is_named = is_named_key(columns[0], name)
    keys = list(filter(None, map(finder.match_column, columns)))
    names_every_sample = any(key.evidence == Evidence.NAME and _rank_key(key)[0] == len(cases) for key in keys)
    keys += [] if names_every_sample else finder.match_parts(columns)
    key = _choose_key(keys, block.name)
    if is_named and key and key.match and _find_ambiguous_files(key.match, cases):
        # Further columns may tell apart the files for which the named one has the same value.
        others = [column for column in list_columns(block, None) if column.name != columns[0].name]
        keys += [entry for entry in finder.match_parts(columns + others) if any(c is columns[0] for c in entry.columns)]
        key = _choose_key(keys, block.name)
    if key and key.match and (files := _find_ambiguous_files(key.match, cases)):
        if not is_named and key.match.sample_keys == key.match.row_keys:
            return None  # The rows are in the order of the files, as far as the key can tell.
        raise ValueError(
            f"{key.name} of {block.name} has the same value in several rows and for several files "
            f"({format_names(files, 2)}): add a column of file names, and name it in the option {format_option('key')}"
        )
    return key
