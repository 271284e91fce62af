"""Named columns: the form that every tabular source is parsed into."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from flowop.data.indexing import ReadError
from flowop.data.options import ReadOptions
from flowop.io.formats.tables.cells import COMPLEX_NUMBER, MISSING, parse_number
from flowop.io.formats.tables.names import UNIT, is_key_header, parse_header

MAX_TEXT_BYTES = 2**30


def check_text_size(byte_count: int) -> None:
    if byte_count > MAX_TEXT_BYTES:
        raise ReadError(f"it holds more than the limit of {MAX_TEXT_BYTES:,} bytes of text: save the data as HDF5")


def _find_spelling_variants(texts: Sequence[str]) -> list[str]:
    """Return words that differ only in letter case, character width or a final period."""
    spellings = defaultdict(list)
    for text in texts:
        spellings[unicodedata.normalize("NFKC", text).casefold().rstrip(".")].append(text)
    return next((variants for word, variants in spellings.items() if len(variants) > 1 and len(word) > 2), [])


@dataclass(eq=False)
class Table:
    name: str
    headers: dict[int, str]
    """By column index. Empty columns are absent, and unnamed ones have an empty header."""
    values: np.ndarray
    """(rows, columns). The entries of a column in `objects` or `errors` have no meaning."""
    objects: dict[int, np.ndarray] = field(default_factory=dict)
    """The columns of text or of arrays."""
    lengths: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """Of each entry in a column of arrays."""
    errors: dict[int, str] = field(default_factory=dict)
    cell_errors: dict[int, str] = field(default_factory=dict)
    """Of the numeric columns with a cell that is no number. Each array that includes such a column has its error."""
    units: dict[int, str] = field(default_factory=dict)
    """Units that are not part of the headers."""
    row_labels: tuple[str, ...] = ()
    note: str = ""
    is_export: bool = False
    """Whether the file says that a solver wrote it for the points of a mesh."""
    coordinate_count: int = 0
    """How many leading columns the file declares to be coordinates."""

    @cached_property
    def names(self) -> dict[int, str]:
        """The headers without their units."""
        return {column: parse_header(header)[0] if header else "" for column, header in self.headers.items()}

    @property
    def numeric_columns(self) -> list[int]:
        return [column for column in self.headers if column not in self.objects and column not in self.errors]

    def get_units(self, column: int) -> str:
        return self.units.get(column) or (parse_header(self.headers[column])[1] if self.headers[column] else "")

    def get_array_name(self, column: int) -> str:
        return self.headers[column] or f"column_{column}"

    def get_column(self, column: int) -> np.ndarray:
        return self.objects[column] if column in self.objects else self.values[:, column].real

    def find_columns(self, names: Sequence[str | None]) -> list[int]:
        """Return the columns that options name, by header or as a range, with or without a file's name in front."""
        indices = {name: column for labels in (self.names, self.headers) for column, name in labels.items() if name}
        columns = []
        for full_name in filter(None, names):
            name = full_name if full_name in indices else full_name.partition("/")[2] or full_name
            first, _, last = name.partition(":")
            if name in indices:
                columns.append(indices[name])
            elif first in indices and last in indices:
                columns += range(indices[first], indices[last] + 1)
            elif re.fullmatch(r"(-?\d+)?:(-?\d+)?", name):
                columns += range(self.values.shape[1])[int(first or 0) : int(last) if last else None]
        return [column for column in columns if column in self.headers]

    def set_numbers(self, column: int, numbers: np.ndarray) -> None:
        self.values = self.values.astype(np.result_type(self.values, numbers), copy=False)
        self.values[:, column] = numbers

    def set_cells(self, column: int, cells: Sequence[str], decimal_mark: str, options: ReadOptions) -> None:
        """Store cells as numbers if they all are, and otherwise as text."""
        header = self.headers[column]
        is_key = is_key_header(header, options.key) and header not in options.variable_names
        is_label = is_key or header == options.group
        cells = cells if is_key else [unicodedata.normalize("NFC", cell) for cell in cells]
        numbers = {cell: parse_number(cell, decimal_mark) for cell in dict.fromkeys(cells)}
        filled = [cell for cell in numbers if cell.lower() not in MISSING]
        texts = [cell for cell in filled if numbers[cell] is None]
        # A float would lose an identifier's leading zeros, or its digits after the 15th.
        is_identifier = is_key and any(re.fullmatch(r"0\d+|\d{16,}", cell) for cell in filled)
        if not texts and not is_identifier:
            self.set_numbers(column, np.array([numbers[cell] for cell in cells], float))
        elif not is_label and all(map(COMPLEX_NUMBER.fullmatch, texts)):
            complex_numbers = numbers | {cell: complex(cell.replace("i", "j")) for cell in texts}
            self.set_numbers(column, np.array([complex_numbers[cell] for cell in cells]))
        elif not is_label and 2 * len(texts) <= len(filled):
            self.set_numbers(column, np.array([numbers[cell] for cell in cells], float))
            self.cell_errors[column] = f"row {list(cells).index(texts[0])} holds {texts[0][:40]!r} among numbers"
        elif not is_label and all(re.fullmatch(rf"[-+]?[\d.,]+(e[-+]?\d+)?\s*{UNIT}", cell) for cell in texts):
            self.errors[column] = f"it holds {texts[0]!r}: save plain numbers, with their units in the header"
        elif not is_label and (spellings := _find_spelling_variants(texts)):
            self.errors[column] = f"it holds both {spellings[0]!r} and {spellings[1]!r}: spell each category in one way"
        else:
            self.objects[column] = np.array(cells, str)
