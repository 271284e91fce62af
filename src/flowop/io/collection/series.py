"""Decide which files are samples of one series, and which are different parts of the same samples."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from flowop.data.units import split_header
from flowop.io.catalog import Catalog
from flowop.io.collection.members import Member, Request, get_split
from flowop.io.collection.names import list_numbers, remove_numbers, split_numbers
from flowop.messages import format_option

_PART_WORD = re.compile(
    r"(?i)in(put)?s?|out(put)?s?|targets?|labels?|internal(Mesh)?|interior|volume|surface|boundary|"
    r"\w*(inlet|outlet|wall)s?|symmetry\w*|frontAndBack|farfield"
)
_PARTITION = re.compile(r"(?i)(?<![a-z])(proc(essor)?|piece|partition|rank)[_.-]?\d")


class _Template(NamedTuple):
    """What the corresponding files of different case directories have in common."""

    name: str
    suffix: str
    kind: str


def _get_template(member: Member) -> _Template:
    """Return the file's name without its numbers, its assigned values and its directory's name."""
    *_, directory_name, stem = f"/{member.label}".split("/")
    stem = re.sub(rf"^{re.escape(directory_name)}(?![^\W_])", "", stem) if directory_name else stem
    return _Template(remove_numbers(re.sub(r"=[^\W\d_]+", "", stem)), member.suffix, member.kind)


def _find_part_word(label: str) -> str:
    """Return the directory, the stem or the ending that is a conventional name for a part, such as `inlet`."""
    *directories, stem = remove_numbers(label).split("/")
    if "boundary" in directories:
        return stem
    ending = str(split_numbers(label)[-1]).strip("_-. ")
    return next((word for word in (ending, stem, *directories[::-1]) if _PART_WORD.fullmatch(word)), "")


def _list_parts(members: Sequence[Member], request: Request) -> list[str]:
    """Return which part of its case each file is, or an empty string for a file that is a whole case.

    A case directory holds differently named files, one of each name, and the names recur in other directories.
    """
    locations = [(member.label.rpartition("/")[0], _get_template(member)) for member in members]
    file_counts = Counter(locations)
    numbered = {template for (_, template), count in file_counts.items() if count > 1}
    unique_files = [location for location in file_counts if location[1] not in numbered]
    directory_counts = Counter(template for _, template in unique_files)
    sibling_counts = Counter((directory, template.kind) for directory, template in unique_files)
    case_directories = {
        (directory, template.kind)
        for directory, template in unique_files
        if directory_counts[template] > 1 and sibling_counts[directory, template.kind] > 1
    }
    part_templates = {entry for directory, entry in unique_files if (directory, entry.kind) in case_directories}
    parts = []
    for (_, template), member in zip(locations, members, strict=True):
        is_recurring_bare_array = "" in member.arrays and directory_counts[template] > 1
        is_part = template in part_templates or is_recurring_bare_array or request.names_file(template.name, member)
        parts.append(template.name if is_part else _find_part_word(member.label))
    return parts


def _list_data_names(member: Member) -> set[str]:
    """Return the names of the largest arrays, or for a table of all its columns. Files of one series share these."""
    visible = {name: array for name, array in member.arrays.items() if name and not array.hidden}
    if member.kind == "table":
        return {"\n".join(sorted(split_header(name)[0] for name in visible))} - {""}
    if member.kind == "parameters":
        return {split_header(name)[0] for name, array in visible.items() if array.is_numeric}
    if member.kind != "arrays":
        return {member.kind}
    coordinate_names = Catalog(member.arrays).coordinate_names
    sizes = {name: array.size for name, array in visible.items() if name not in coordinate_names}
    return {name for name, size in sizes.items() if size == max(sizes.values())}


def _list_identities(members: Sequence[Member]) -> set[Hashable]:
    return {tuple(list_numbers(member.label)) or member.label.rpartition("/")[2] for member in members}


def _check_partitions(members: Sequence[Member], request: Request) -> None:
    pieces = [member for member in members if member.kind == "mesh" and _PARTITION.search(member.label)]
    if len(pieces) > 1 and request.options.each != "sample":
        raise ValueError(
            f"{pieces[0].path}: the name is that of a mesh partition: give the index file that lists the partitions, "
            f"or {format_option('each', 'sample')} if each file is a whole sample"
        )


def _group_by_template(members: Sequence[Member], request: Request) -> list[tuple[str, list[Member]]]:
    """Return the files whose names differ only in their numbers or case directory, with the part that they are."""
    groups: dict[tuple[str, ...], list[Member]] = defaultdict(list)
    for member, part in zip(members, _list_parts(members, request), strict=True):
        # A bare array is named after its file, so train/x.npy and test/x.npy are different arrays.
        split = get_split(member.label) if "" in member.arrays else ""
        kind = "mesh" if member.kind == "geometry" else member.kind
        groups[part, split if part else remove_numbers(member.label), member.suffix, kind].append(member)
    result = []
    for (part, *_), group in groups.items():
        names = Counter(name for member in group for name in member.arrays)
        have_common_name = max(names.values(), default=0) > 1
        result += [(part, group)] if have_common_name else [(part, [member]) for member in group]
    return result


def find_series(members: Sequence[Member], request: Request) -> list[tuple[str, list[Member]]]:
    """Return lists of files that hold the same arrays for different samples, each with the name of its part."""
    _check_partitions(members, request)
    series: list[tuple[str, list[Member]]] = []
    identities: list[dict[str, set[Hashable]]] = []
    index_by_name: dict[tuple[str, str, str], int] = {}
    for part, group in _group_by_template(members, request):
        example = next((member for member in group if member.kind == "mesh"), group[0])
        keys = [(part, example.kind, name) for name in sorted(_list_data_names(example))]
        index = next((index_by_name[key] for key in keys if key in index_by_name), None)
        group_identities = _list_identities(group)
        # The same cases in another format are copies or further parts, and not more samples.
        other_formats = (
            [] if index is None else [v for suffix, v in identities[index].items() if suffix != example.suffix]
        )
        if index is None or any(not group_identities.isdisjoint(known) for known in other_formats):
            index = len(series)
            series.append((part, []))
            identities.append(defaultdict(set))
        series[index][1].extend(group)
        identities[index][example.suffix] |= group_identities
        for key in keys:
            index_by_name.setdefault(key, index)
    return series
