"""The arrays of one file or group, and of several that have been gathered along a sample axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.data.options import ReadOptions
from flowop.io.catalog import SPLIT_WORD, Catalog, get_stem

MAX_PARAMETER_SIZE = 16
Kind = Literal["mesh", "arrays", "table", "parameters", "geometry"]
"""What a file holds. Parameters are a JSON object or a table of one row, and a geometry is a mesh without data."""
SampleRanks = Mapping[str, int | None]
"""For each array of a model, the number of axes of one sample, or None where it may vary, as for a trajectory."""


@dataclass(frozen=True)
class Request:
    """What the caller has said about the data."""

    options: ReadOptions
    sample_ranks: SampleRanks = field(default_factory=dict)
    is_key_optional: bool = False

    @cached_property
    def variable_names(self) -> set[str]:
        return {*self.options.variable_names, *self.sample_ranks}

    @cached_property
    def names(self) -> set[str]:
        """Every array name that the caller is known to need."""
        options = self.options
        time_names = (entry for entry in options.times if entry[:1].isalpha())
        masks = (mask.rpartition("=")[2] for mask in options.mask)
        others = (*options.input_points, *options.output_points, *time_names, *options.initial, *masks)
        return {*self.variable_names, *others, *filter(None, (options.cells, options.group))}

    @cached_property
    def prefixes(self) -> set[str]:
        """The names of the files before the requested arrays, as `inputs` is in `inputs/data`."""
        return {name.rsplit("/", depth)[0] for name in self.names for depth in range(1, name.count("/") + 1)}

    @cached_property
    def stems(self) -> set[str]:
        """The requested names, or else the defaults, as the names of files that hold one bare array."""
        return {*self.names, *(get_stem(Path(name)) for name in self.names)} or {"x", "y"}

    def names_file(self, label: str, member: Member) -> bool:
        """Return whether the caller refers to `member` by `label`."""
        return label in self.prefixes or (label in self.stems and "" in member.arrays and label not in member.arrays)

    def get_rank(self, name: str) -> int | None:
        """Return the number of axes of one sample of the array, if a model states it."""
        ranks = (rank for key, rank in self.sample_ranks.items() if f"/{name}".endswith(f"/{key}"))
        return self.sample_ranks.get(name, next(ranks, None))


@dataclass(frozen=True, eq=False)
class Member:
    """One file, or one group in a file."""

    label: str
    """The path below the directory that all files share, without the extension."""
    arrays: LabelledArrays
    path: Path | None = None
    kind: Kind = "arrays"
    has_groups: bool = False
    """Whether its samples have been gathered from groups."""

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower() if self.path else ""

    @cached_property
    def full_label(self) -> str:
        """The label with every directory above it."""
        stem = self.label.rpartition("/")[2]
        return (self.path.absolute().parent / stem).as_posix() if self.path else self.label


def classify_arrays(arrays: LabelledArrays, is_json: bool = False) -> Kind:
    visible = [array for array in arrays.values() if not array.hidden]
    if any(array.meshes for array in arrays.values()):
        return "mesh" if any(not array.meshes for array in visible) else "geometry"
    if tabular := [array for array in arrays.values() if array.table]:
        has_one_row = all(array.shape[:1] == (1,) and array.ndim < 3 for array in tabular)
        has_named_columns = any(array.column_index is not None for array in visible)
        return "parameters" if has_one_row and has_named_columns else "table"
    are_small = all(array.ndim < 2 and array.size <= MAX_PARAMETER_SIZE for array in visible)
    return "parameters" if is_json and are_small else "arrays"


class Case(NamedTuple):
    """Where one sample came from."""

    name: str
    member: Member


@dataclass(frozen=True, eq=False)
class Block:
    """Arrays whose samples belong together: those of one file, or of a series of files."""

    name: str
    arrays: LabelledArrays
    members: Sequence[Member]
    cases: Sequence[Case] = ()
    """An entry for each sample, if the samples have names."""
    is_series: bool = False
    """Whether it was gathered from its members. Otherwise it has just one."""
    has_parameters: bool = False
    """Whether it describes the samples of another block, to which it was joined by name."""
    key: str = ""
    """The column by which it was joined."""

    @property
    def kind(self) -> Kind:
        return self.members[0].kind

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays.values() if not array.hidden)

    @cached_property
    def split(self) -> str:
        """The first letters of `train`, `test` or `validation`, if all the file names have that word."""
        words = {get_split(member.label) for member in self.members}
        return words.pop() if len(words) == 1 else ""

    def is_requested(self, names: set[str]) -> bool:
        arrays = self.arrays | {f"{self.name}/{name}": array for name, array in self.arrays.items()}
        catalog = Catalog(arrays)
        return any(catalog.find_names(name) or (":" in name and self.kind == "table") for name in names)

    def select_samples(self, indices: np.ndarray, sample_count: int, cases: Sequence[Case]) -> Self:
        """Keep the samples `indices` of each array that has `sample_count` of them, and name them after `cases`."""
        labels, arrays = tuple(case.name for case in cases), dict(self.arrays)
        is_labelled = self.is_series or any(array.find_axis("sample") is not None for array in arrays.values())
        for name, array in self.arrays.items():
            is_unlabelled = not is_labelled and array.ndim and array.dimensions[0].kind is None
            axis = 0 if is_unlabelled else array.find_axis("sample")
            if axis is not None and array.shape[axis] == sample_count and not array.error:
                selected = array.relabel(axis, kind="sample", labels=()).select(axis, indices)
                arrays[name] = selected.relabel(axis, labels=labels)
        return replace(self, arrays=arrays, cases=cases)

    def reject(self, error: str) -> Self:
        """Make any use of the arrays raise `error`."""
        return replace(self, arrays={name: reject_array(array, error) for name, array in self.arrays.items()}, cases=())


def get_split(label: str) -> str:
    words = [match[0] for match in SPLIT_WORD.finditer(label)]
    return words[-1][:3].lower() if words else ""


def reject_array(array: LabelledArray, error: str) -> LabelledArray:
    rejected = LabelledArray.from_error(array.error or error)
    return replace(rejected, hidden=array.hidden, table=array.table, column_index=array.column_index)


def hide_array(array: LabelledArray, is_hidden: bool = True) -> LabelledArray:
    return replace(array, hidden=True) if is_hidden and not array.hidden else array


def rename_arrays(arrays: LabelledArrays, new_names: Mapping[str, str]) -> LabelledArrays:
    """Rename arrays, and with them the labels that refer to them as coordinates."""
    renamed = {}
    for name, array in arrays.items():
        coordinates = tuple(new_names.get(entry, entry) for entry in array.coordinates)
        dimensions = tuple(
            replace(entry, coordinate=new_names[entry.coordinate])
            if entry.coordinate and entry.coordinate in new_names
            else entry
            for entry in array.dimensions
        )
        is_unchanged = coordinates == array.coordinates and dimensions == array.dimensions
        renamed[new_names.get(name, name)] = (
            array if is_unchanged else replace(array, coordinates=coordinates, dimensions=dimensions)
        )
    return renamed
