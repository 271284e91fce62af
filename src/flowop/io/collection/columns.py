"""The columns of a table that could name the samples."""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from flowop.data.labelled import LabelledArray
from flowop.data.units import split_header
from flowop.io.collection.keys import Keys, Match, normalize_numbers
from flowop.io.collection.members import Block, Case, Member
from flowop.io.collection.names import is_identifier_name
from flowop.io.collection.stacking import list_sample_labels

SAMPLE_LABELS = "sample labels"
_FILE_NAME = re.compile(r"(?i).+\.(vt\w+|p?vt[a-z]|stl|obj|ply|np[yz]|h5|hdf5|nc|mat|pth?|csv|txt|dat|foam|cgns|exo)")


class Column(NamedTuple):
    """A candidate for the key."""

    name: str
    values: np.ndarray
    units: str = ""

    @property
    def header(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind in "UT"

    @property
    def has_file_names(self) -> bool:
        return self.is_text and all(map(_FILE_NAME.fullmatch, self.values.tolist()))

    @property
    def is_identifier(self) -> bool:
        """Whether the header, or the values' file extensions, say that it names the samples."""
        return self.has_file_names or self.name == SAMPLE_LABELS or is_identifier_name(self.header)

    @property
    def keys(self) -> Keys:
        return self.values.tolist() if self.is_text else normalize_numbers(self.values.tolist())

    def format_values(self) -> list[str]:
        return self.values.tolist() if self.is_text else [str(key).removesuffix(".0") for key in self.keys]


class Evidence(IntEnum):
    """Why a column is taken for the key, from the weakest reason to the strongest."""

    VALUES = 1
    """It holds the numbers in the names."""
    NAME_PART = 2
    """It holds words of the names, or their numbers under a fitting header."""
    NAME = 3
    """It holds the whole names."""


class Key(NamedTuple):
    columns: tuple[Column, ...]
    match: Match | None
    """None if the column looks like a key, but names none of the samples."""
    evidence: Evidence

    @property
    def name(self) -> str:
        return " and ".join(column.name for column in self.columns)


def _is_column(array: LabelledArray) -> bool:
    has_rows = array.ndim > 0 and array.dimensions[0].kind in (None, "sample") and array.size == array.shape[0]
    return has_rows and (array.is_text or (array.is_numeric and array.values.dtype.kind in "iuf"))


def list_columns(block: Block, key: str | None) -> list[Column]:
    """Return the columns that could be a key: only the column `key`, if the block has it."""
    columns = []
    for name, array in block.arrays.items():
        header = name.rpartition("/")[2]
        is_plain_column = array.column_index is not None and (not array.hidden or array.column_index == 0)
        is_named = key is not None and key in (name, header, split_header(name)[0])
        is_identifier = is_identifier_name(header) and (bool(array.table) or array.size > 1)
        if (is_named or is_plain_column or is_identifier) and _is_column(array):
            columns.append(Column(name, array.load().ravel(), array.units))
            if is_named:
                return columns[-1:]
    labels = list_sample_labels(block.arrays)
    return [Column(SAMPLE_LABELS, np.array(labels)), *columns] if labels else columns


def is_named_key(column: Column, key: str | None) -> bool:
    return key in (column.name, column.header, split_header(column.name)[0])


def list_row_cases(block: Block, key: str | None) -> list[Case]:
    """Return the samples of one file, if labels or an identifier column name them."""
    columns = [column for column in list_columns(block, key) if column.is_identifier or is_named_key(column, key)]
    names = max((column.format_values() for column in columns), key=lambda names: len(set(names)), default=[])
    return [Case(name, Member(name, {})) for name in names]
