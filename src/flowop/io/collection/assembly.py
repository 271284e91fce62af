"""Build one catalog from the arrays of many files."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.io.catalog import Catalog
from flowop.io.collection.frames import merge_frames
from flowop.io.collection.groups import gather_groups
from flowop.io.collection.joining import join_blocks
from flowop.io.collection.members import Block, Case, Member, Request, classify_arrays, hide_array, rename_arrays
from flowop.io.collection.names import remove_numbers
from flowop.io.collection.parameters import read_name_parameters
from flowop.io.collection.series import find_series
from flowop.io.collection.stacking import are_identical, stack_members

MIN_SERIES_FILES = 3
"""Fewer bare arrays or tables are listed one by one."""
_NAME_PRIORITY = {"mesh": 3, "arrays": 3, "table": 2, "parameters": 1, "geometry": 0}
_MAIN_PARTS = ("internal", "internalMesh", "interior")


def _split_sheets(member: Member) -> Iterator[Member]:
    """Yield each table of a workbook as a file of its own, so that sheets are joined and gathered as files are."""
    tables: dict[str, LabelledArrays] = defaultdict(dict)
    for name, array in member.arrays.items():
        tables[array.table][name] = array
    for arrays in tables.values() if len(tables) > 1 and "" not in tables else ():
        sheet = min(arrays, key=len).partition("/")[0]
        inner_arrays = rename_arrays(arrays, {name: name.partition("/")[2] for name in arrays})
        yield Member(f"{member.label}/{sheet}", inner_arrays, member.path, classify_arrays(inner_arrays))
    if len(tables) < 2 or "" in tables:
        yield member


def _label_rows_as_samples(member: Member, request: Request, is_alone: bool) -> Member:
    """Leading columns called x and y make a table's rows points, unless it is one table of parameters."""
    names = [name for name, array in member.arrays.items() if array.dimension_names[:1] == ("row",) and array.table]
    options = request.options
    holds_points = not set(names).isdisjoint((*options.input_points, *options.output_points))
    holds_fields = any((request.get_rank(name) or 0) > 1 for name in names)
    is_record = is_alone and not options.input and not request.sample_ranks and len(set(names) - {"", "x", "y"}) > 0
    if holds_points or holds_fields or is_record:
        return member
    rows = {name: replace(member.arrays[name].relabel(0, kind="sample", name=""), coordinates=()) for name in names}
    return replace(member, arrays=member.arrays | rows)


def _get_series_name(part: str, members: Sequence[Member]) -> str:
    if part and "" not in members[0].arrays:
        return part
    templates = {remove_numbers(member.label) for member in members}
    directory_name = Path(members[0].full_label).parent.name
    return (templates.pop() if len(templates) == 1 else "") or part or directory_name or "samples"


def _is_series(name: str, members: Sequence[Member], request: Request) -> bool:
    """Return whether to gather the files. They stay apart if one of them is named, or if they are few bare arrays."""
    if len(members) == 1 or any(request.names_file(member.label, member) for member in members):
        return False
    if len(members) >= MIN_SERIES_FILES or "" not in members[0].arrays or members[0].kind == "parameters":
        return True
    block = Block(name, {key or name: array for key, array in members[0].arrays.items()}, members)
    return bool(request.options.each) or block.is_requested(request.names or {"x", "y"})


def _build_blocks(members: Sequence[Member], request: Request) -> Iterator[Block]:
    found = find_series(members, request)
    is_one_sample = request.options.each == "sample" and all(len(series) == 1 for _, series in found)
    for part, series in found:
        name, kind = _get_series_name(part, series), series[0].kind
        if _is_series(name, series, request) or (is_one_sample and kind not in ("table", "parameters")):
            rows = [_label_rows_as_samples(member, request, False) for member in series if kind == "parameters"]
            yield stack_members(name, rows or series, request)
            continue
        for member in series:
            relabelled = _label_rows_as_samples(member, request, len(members) == 1)
            is_patch = part and kind == "mesh" and len(series) == 1
            yield Block(part if is_patch else member.label, relabelled.arrays, [relabelled])


def _name_bare_array(block: Block) -> Block:
    """A bare array, or a whole table, takes the name of its file. So does the table that a column refers to."""
    arrays = {name: replace(array, table=block.name) if array.table else array for name, array in block.arrays.items()}
    if "" in arrays and block.name in arrays:
        del arrays[""]
    return replace(block, arrays=rename_arrays(arrays, {"": block.name}) if "" in arrays else arrays)


def _are_same_coordinates(name: str, blocks: Sequence[Block]) -> bool:
    arrays = [block.arrays[name] for block in blocks]
    is_axis = all(array.ndim == 1 and array.dimensions[0].coordinate == name for array in arrays)
    return is_axis and len({array.units for array in arrays}) == 1 and are_identical(arrays)


def _find_name_owner(name: str, blocks: Sequence[Block]) -> Block | None:
    """Return the block that keeps a name which several have: results before parameters, a volume before its patches."""
    ranks = [
        (not block.arrays[name].hidden or name == block.name, _NAME_PRIORITY[block.kind], block.name in _MAIN_PARTS)
        for block in blocks
    ]
    return blocks[ranks.index(max(ranks))] if ranks.count(max(ranks)) == 1 else None


def _resolve_collisions(blocks: Sequence[Block]) -> list[Block]:
    """Put the block's name before a name that several blocks have."""
    holders: dict[str, list[Block]] = defaultdict(list)
    for block in blocks:
        for name in block.arrays:
            holders[name].append(block)
    name_counts = Counter(block.name for block in blocks)
    new_names: dict[Block, dict[str, str]] = {block: {} for block in blocks}
    for name, candidates in holders.items():
        if len(candidates) == 1 or _are_same_coordinates(name, candidates):
            continue
        for block in set(candidates) - {_find_name_owner(name, candidates)}:
            prefix = block.name + block.members[0].suffix * (name_counts[block.name] > 1)
            new_names[block][name] = prefix if name == block.name != prefix else f"{prefix}/{name}"
    return [
        replace(block, arrays=rename_arrays(block.arrays, names)) if names else block
        for block, names in new_names.items()
    ]


def _find_aliases(blocks: Sequence[Block], names: Sequence[str]) -> LabelledArrays:
    """Resolve `file/array` where the array's name is unique, and `u` where the only file is `u_7.npy`."""
    aliases: dict[str, list[LabelledArray]] = {}
    for block in blocks:
        prefixes = {block.name, remove_numbers(block.name), remove_numbers(block.members[0].full_label)}
        qualified = {f"/{prefix}/{name}": array for prefix in prefixes for name, array in block.arrays.items()}
        if block.name in block.arrays:
            qualified |= {f"/{prefix}": block.arrays[block.name] for prefix in prefixes}
        for name in names:
            for array in [array for key, array in qualified.items() if key.endswith(f"/{name}")][:1]:
                aliases.setdefault(name, []).append(hide_array(array))
    return {name: arrays[0] for name, arrays in aliases.items() if len(arrays) == 1}


def _read_parameters(blocks: Sequence[Block], cases: Sequence[Case], request: Request) -> LabelledArrays:
    arrays: LabelledArrays = {}
    for block in blocks:
        if not block.is_series and block.kind != "table":
            arrays |= read_name_parameters([Case(block.name, block.members[0])], request, has_sample_axis=False)
    are_files = len({case.member for case in cases}) > 1
    return arrays | (read_name_parameters(cases, request, has_sample_axis=True) if are_files else {})


def assemble_catalog(members: Sequence[Member], request: Request, paths: Sequence[Path], title: str) -> Catalog:
    members = [sheet for member in members for sheet in _split_sheets(member)]
    members = [gather_groups(member, request) for member in merge_frames(members, request)]
    named_blocks = [_name_bare_array(block) for block in _build_blocks(members, request)]
    joined_blocks, cases = join_blocks(named_blocks, request)
    blocks = _resolve_collisions(joined_blocks)
    has_results = any(block.kind == "mesh" for block in blocks)
    arrays = {
        name: hide_array(array, has_results and block.kind == "geometry")
        for block in blocks
        for name, array in block.arrays.items()
    }
    catalog = Catalog(arrays)
    if missing_names := [name for name in request.names if not catalog.find_names(name)]:
        catalog = Catalog(arrays := arrays | _find_aliases(joined_blocks, missing_names))
    parameters = {
        name: array for name, array in _read_parameters(blocks, cases, request).items() if not catalog.find_names(name)
    }
    parameter_names = [
        name for block in blocks if block.has_parameters for name in block.arrays if not arrays[name].hidden
    ]
    key = next((block.key for block in blocks if block.key), "")
    return Catalog(arrays | parameters, paths, title, parameter_names=[*parameter_names, *parameters], key=key)
