"""The arrays of some files, and the names under which they can be found."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from flowop.data.labelled import Dimension, LabelledArray, LabelledArrays
from flowop.data.lazy import concatenate
from flowop.data.units import split_header
from flowop.messages import format_names

TIME_NAMES = ("t", "time", "times", "t-coordinate")
SPLIT_WORD = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?)(?![a-z])", re.IGNORECASE)


def get_stem(path: Path) -> str:
    """Return the file name without its extension.

    >>> get_stem(Path("a/load.csv.gz")), get_stem(Path("case_0.5.npz")), get_stem(Path("case_0.5"))
    ('load', 'case_0.5', 'case_0.5')
    """
    return re.sub(r"(?<=.)\.[A-Za-z][A-Za-z\d]*(\.(gz|zip|series))?$", "", path.name)


def _stack(columns: Sequence[LabelledArray], headers: Sequence[str]) -> LabelledArray:
    first = columns[0]
    units = tuple(column.units for column in columns)
    has_common_units = len(set(units)) == 1
    return replace(
        first,
        values=concatenate([column.values for column in columns], first.ndim - 1),
        dimensions=(*first.dimensions[:-1], Dimension(labels=tuple(headers) * all(headers), is_columns=True)),
        units=units[0] if has_common_units else "",
        component_units=() if has_common_units else units,
        column_index=None,
        hidden=False,
    )


def _get_header(column: LabelledArray) -> str:
    return next(iter(column.dimensions[-1].labels), "")


def _simplify_name(name: str) -> str:
    return split_header(name)[0].rpartition("/")[2].casefold()


class Catalog:
    """Named arrays, each of which is read only when its values are needed.

    Args:
        arrays: The arrays by their full names. Those with a sample axis have the same samples in the same order.
        paths: Every file that was read.
        title: What to call the source in messages.
        parameter_names: The arrays that describe each case: joined table columns, and values from file names.
        key: The table column that named the cases.
    """

    def __init__(
        self,
        arrays: LabelledArrays,
        paths: Iterable[Path] = (),
        title: str = "the data",
        *,
        parameter_names: Iterable[str] = (),
        key: str = "",
    ) -> None:
        self.arrays, self.paths, self.title = arrays, list(paths), title
        self.parameter_names, self.key = tuple(parameter_names), key
        self.visible = {name: array for name, array in arrays.items() if not array.hidden}

    @cached_property
    def _names_by_ending(self) -> dict[str, list[str]]:
        """Full names by their last part. A column is also entered without its units, which may contain a slash."""
        names = defaultdict(list)
        for name, array in self.arrays.items():
            plain_name = split_header(name)[0] if array.table else name
            for ending in {name.rpartition("/")[2], plain_name.rpartition("/")[2]}:
                names[ending].append(name)
        return dict(names)

    @cached_property
    def _file_names(self) -> set[str]:
        return {path.name for path in self.paths}

    @cached_property
    def coordinate_names(self) -> set[str]:
        """The arrays that labels declare as positions or times."""
        names = {name for name, array in self.arrays.items() if array.meshes}
        for array in self.arrays.values():
            names.update(array.coordinates, (dimension.coordinate for dimension in array.dimensions))
        return names & self.arrays.keys()

    def format_listing(self) -> str:
        names = [name for name, array in self.visible.items() if array.is_numeric and array.size > 1]
        return format_names(dict.fromkeys([*names, *self.visible]), 20) or "no arrays"

    def _format_suggestion(self, name: str) -> str:
        """Suggest the closest name, regardless of letter case, units and groups."""
        full_names = {_simplify_name(full): full for full in reversed(self.visible)}
        matches = difflib.get_close_matches(_simplify_name(name), full_names, n=1)
        return f"; did you mean {full_names[matches[0]]!r}?" if matches else ""

    def find_names(self, name: str) -> list[str]:
        """Return the full names that `name` can mean: itself, an ending, a header in other units, or a file name."""
        if name in self.arrays:
            return [name]
        matches = [full for full in self._names_by_ending.get(name.rpartition("/")[2], ()) if full.endswith(f"/{name}")]
        plain_name = split_header(name)[0]
        matches = matches or [
            full
            for full in self._names_by_ending.get(plain_name.rpartition("/")[2], ())
            if self.arrays[full].table and f"/{split_header(full)[0]}".endswith(f"/{plain_name}")
        ]
        if matches:
            return [full for full in matches if full in self.visible] or matches
        path = Path(name)
        return self.find_names(get_stem(path)) if path.name in self._file_names and get_stem(path) != name else []

    def find_counterpart(self, name: str, prefer_test: bool = False) -> str:
        """Return the name here of an array from training, in which `train` may have become `test`."""
        if name in self and not prefer_test:
            return name
        pattern = SPLIT_WORD.sub("*", name)
        if pattern == name:
            return name
        matches = [full for full in self.arrays if f"/{SPLIT_WORD.sub('*', full)}".endswith(f"/{pattern}")]
        matches = [full for full in matches if "test" in full.lower()] or matches
        matches = [full for full in matches if SPLIT_WORD.sub("*", full) == pattern] or matches
        return matches[0] if len(matches) == 1 else name

    def _find_column(self, header: str) -> LabelledArray | None:
        names = self.find_names(header)
        array = self.arrays[names[0]] if len(names) == 1 else None
        return array if array and array.column_index is not None else None

    def stack_columns(self, headers: Sequence[str]) -> LabelledArray | None:
        """Return the numeric columns with these headers as one array, in their present units, or None if one lacks."""
        columns = [column for column in map(self._find_column, headers) if column and column.is_numeric]
        if not headers or len(columns) < len(headers) or len({column.shape for column in columns}) > 1:
            return None
        return _stack(columns, headers)

    @cached_property
    def _columns_by_table(self) -> dict[str, dict[int, LabelledArray]]:
        tables: dict[str, dict[int, LabelledArray]] = defaultdict(dict)
        for array in self.arrays.values():
            if array.column_index is not None:
                tables[array.table].setdefault(array.column_index, array)
        return dict(tables)

    def _find_column_range(self, name: str) -> LabelledArray | None:
        """Resolve FIRST:LAST by headers, both included, or START:STOP by position, as a slice."""
        if name.count(":") != 1:
            return None
        prefix, _, span = name.rpartition("/")
        if re.fullmatch(r"-?\d*:-?\d*", span):
            tables = [table for table in self._columns_by_table if not prefix or f"/{table}".endswith(f"/{prefix}")]
            if len(tables) != 1:
                return None
            columns = self._columns_by_table[tables[0]]
            bounds = slice(*(int(end) if end else None for end in span.split(":")))
            column_count = max(columns) + 1
            if abs(bounds.stop or 0) > column_count:
                raise ValueError(f"{name}: the table has only {column_count} columns")
            indices = range(column_count)[bounds]
        else:
            first_name, last_name = name.split(":")
            first = self._find_column(first_name)
            prefix = first_name.rpartition("/")[0]
            last = self._find_column(f"{prefix}/{last_name}") or self._find_column(last_name)
            if first is None or last is None or first.table != last.table:
                return None
            columns = self._columns_by_table[first.table]
            indices = range(first.column_index or 0, (last.column_index or 0) + 1)
        selected = [columns[index] for index in indices if index in columns]
        if not selected:
            raise ValueError(f"{name}: the range holds no column, expected its first column before its last")
        for column in selected:
            if not column.is_numeric:
                reason = column.error or "it holds text, expected numbers"
                raise ValueError(f"{name}: in the column at position {column.column_index}, {reason}")
        return _stack(selected, [_get_header(column) for column in selected])

    def __contains__(self, name: str) -> bool:
        try:
            return len(self.find_names(name)) == 1 or self._find_column_range(name) is not None
        except ValueError:
            # The name is an invalid range of columns, and `catalog[name]` raises the reason.
            return False

    def __getitem__(self, name: str) -> LabelledArray:
        names = self.find_names(name)
        if len(names) > 1:
            raise ValueError(f"{name}: it could be {' or '.join(names[:3])}: give more of the name")
        array = self.arrays[names[0]] if names else self._find_column_range(name)
        if array is None:
            suggestion = self._format_suggestion(name)
            raise ValueError(f"{name}: no such array in {self.title}, which holds {self.format_listing()}{suggestion}")
        if array.error:
            raise ValueError(f"{name}: {array.error}")
        return array
