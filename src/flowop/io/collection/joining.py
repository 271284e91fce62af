"""Pair the samples of all blocks: series of files by their names, and tables by their key column."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from flowop.io.collection.columns import Evidence, Key, is_named_key, list_columns, list_row_cases
from flowop.io.collection.key_columns import find_key
from flowop.io.collection.keys import (
    Keys,
    Match,
    find_best_match,
    list_identity_keys,
    list_name_keys,
    list_number_keys,
    pair_indices,
)
from flowop.io.collection.members import Block, Case, Request, hide_array
from flowop.io.collection.parameters import is_counter
from flowop.messages import emit_warning, format_names, format_option, logger

_TABULAR = ("table", "parameters")
_KIND_PRIORITY = {"mesh": 4, "arrays": 3, "geometry": 2, "table": 1, "parameters": 0}


def _list_file_cases(block: Block) -> list[Case]:
    return [Case(member.label, member) for member in block.members]


def _list_file_keys(cases: Sequence[Case]) -> list[Keys]:
    labels = [case.member.label for case in cases]
    varying_keys = [list_identity_keys(labels), *list_number_keys(labels)] if len(set(labels)) > 1 else []
    return [*list_name_keys(cases), *varying_keys]


def _match_files(cases: Sequence[Case], source: Block) -> Match | None:
    """Match the files of `source` to `cases`, by name, by directory, or by what tells the files apart."""
    source_keys = [keys for keys in _list_file_keys(_list_file_cases(source)) if len(set(keys)) == len(keys)]
    return find_best_match(_list_file_keys(cases), source_keys)


def _find_unmatched(keys: Sequence[object], other_keys: Sequence[object]) -> list[int]:
    known = set(other_keys)
    return [index for index, key in enumerate(keys) if key not in known]


def _pair_series(reference: Block, source: Block, request: Request) -> Block:
    """Return `source` in the order of `reference`. A file of parameters serves every sample that it is matched to."""
    if len(reference.cases) == len(source.cases) == 1:
        return source
    is_by_file = source.kind != "parameters"
    cases = _list_file_cases(reference) if is_by_file else reference.cases
    match = _match_files(cases, source)
    if match is None or not match.is_complete:
        case = cases[_find_unmatched(match.sample_keys, match.row_keys)[0] if match else 0]
        raise ValueError(f"no file of {source.name} matches {case.member.label}: a file is missing")
    unmatched = [source.members[index].label for index in _find_unmatched(match.row_keys, match.sample_keys)]
    if unmatched and is_by_file and source.kind != "geometry":
        raise ValueError(f"no file of {reference.name} matches {unmatched[0]}: a file is missing")
    if unmatched and not is_by_file and (not request.variable_names or source.is_requested(request.names)):
        emit_warning(f"skipped {format_names(unmatched, 5)}: there is no such sample in {reference.name}")
    file_indices = pair_indices(match)[1]
    if not is_by_file:
        return replace(source.select_samples(file_indices, len(source.cases), reference.cases), has_parameters=True)
    counts = Counter(case.member.label for case in reference.cases)
    sample_indices: dict[str, list[int]] = {}
    for index, case in enumerate(source.cases):
        sample_indices.setdefault(case.member.label, []).append(index)
    indices = []
    for member, file_index in zip(reference.members, file_indices, strict=True):
        label, count = source.members[file_index].label, counts[member.label]
        if len(sample_indices[label]) not in (1, count):
            raise ValueError(f"{label} holds {len(sample_indices[label])} samples, but {member.label} holds {count}")
        indices += sample_indices[label] * (count // len(sample_indices[label]))
    return source.select_samples(np.array(indices), len(source.cases), reference.cases)


def _check_key(key: Key, table: Block, cases: Sequence[Case]) -> Match:
    """Raise `ValueError` unless every sample has a row."""
    if key.match is None:
        values, names = format_names(key.columns[0].format_values(), 2), format_names((case.name for case in cases), 2)
        raise ValueError(
            f"the column {key.name} of {table.name} looks like a key, but its values ({values}) name none of the "
            f"samples ({names}): correct or remove it, or name another with {format_option('key')}"
        )
    if missing := _find_unmatched(key.match.sample_keys, key.match.row_keys):
        names = format_names(dict.fromkeys(cases[index].name for index in missing), 5)
        raise ValueError(
            f"{table.name} has no row for {names} in its column {key.name}: add it, omit the sample, or name another "
            f"column in the option {format_option('key')}"
        )
    return key.match


def _report_skipped_rows(table: Block, key: Key, match: Match) -> None:
    if skipped := _find_unmatched(match.row_keys, match.sample_keys):
        values = key.columns[0].format_values()
        count, names = f"{len(skipped)} row{'s' * (len(skipped) > 1)}", format_names((values[i] for i in skipped), 5)
        emit_warning(f"skipped {count} of {table.name} without a file or sample: {key.columns[0].name} is {names}")


def _select_rows(table: Block, key: Key, indices: np.ndarray, cases: Sequence[Case]) -> Block:
    """Return the table's rows `indices`, with the key column hidden unless it is a quantity."""
    first = key.columns[0]
    identifiers = {column.name for column in key.columns if column.is_identifier}
    is_category = first.is_text and key.evidence == Evidence.NAME_PART and len(set(first.keys)) < len(cases)
    if len(key.columns) == 1 and not is_category and (first.is_text or is_counter(first.values)):
        identifiers.add(first.name)
    table = table.select_samples(indices, len(first.values), cases)
    arrays = {name: hide_array(array, name in identifiers) for name, array in table.arrays.items()}
    return replace(table, arrays=arrays, key=key.name, has_parameters=table.kind in _TABULAR)


def _name_repetitions(cases: Sequence[Case], sample_indices: np.ndarray, row_indices: np.ndarray) -> list[Case]:
    counts = np.bincount(sample_indices)
    return [
        cases[sample]._replace(name=cases[sample].name + f"_row{row + 1}" * int(counts[sample] > 1))
        for sample, row in zip(sample_indices, row_indices, strict=True)
    ]


def _join_table(paired: list[Block], table: Block, request: Request) -> list[Block] | None:
    """Return the blocks `paired`, the reference first, and then `table`. None if the table has no key."""
    cases = paired[0].cases
    # The positions in a Python list are no names.
    is_list = paired[0].is_series and all(not member.path and member.label.isdecimal() for member in paired[0].members)
    key = None if is_list and not request.options.key else find_key(table, cases, request)
    if key is None:
        return None
    match = _check_key(key, table, cases)
    sample_indices, row_indices = pair_indices(match)
    is_used = not request.variable_names or table.is_requested(request.names)
    if len(sample_indices) > len(cases):
        if not is_used:
            raise ValueError(f"{table.name} has several rows for one sample")
        repeated = _name_repetitions(cases, sample_indices, row_indices)
        paired = [
            block.select_samples(sample_indices, len(cases), repeated) if block.cases else block for block in paired
        ]
    if is_used:
        _report_skipped_rows(table, key, match)
        logger.info(f"Joined {table.name} to the samples of {paired[0].name} by its {key.name!r}.")
    return [*paired, _select_rows(table, key, row_indices, paired[0].cases)]


def _select_for_record(record: Block, source: Block, request: Request) -> Block:
    """Keep the rows, or the file of parameters, that name one file. If none does, all of them apply to it."""
    cases = _list_file_cases(record)
    if source.is_series:
        match = _match_files(cases, source) if source.kind == "parameters" and source.cases else None
        return source.select_samples(pair_indices(match)[1], len(source.cases), cases) if match else source
    ranks = [(array.ndim, request.get_rank(name or record.name)) for name, array in record.arrays.items()]
    is_one_sample = record.kind in ("mesh", "geometry") or any(ndim == rank for ndim, rank in ranks)
    is_file = record.members[0].path is not None or not record.name.isdecimal()
    key = find_key(source, cases, request, by_number=is_one_sample) if is_file else None
    if key is None:
        return source
    column = key.columns[0]
    is_required = is_named_key(column, request.options.key) or column.has_file_names
    if key.match is None and not (is_one_sample and is_required):
        return source
    match = _check_key(key, source, cases)
    sample_indices, row_indices = pair_indices(match)
    _report_skipped_rows(source, key, match)
    return _select_rows(source, key, row_indices, _name_repetitions(cases, sample_indices, row_indices))


def _choose_reference(blocks: Sequence[Block], request: Request) -> Block | None:
    """Return the block that defines the samples and their order."""
    series = [block for block in blocks if block.is_series and block.cases and block.kind != "parameters"]
    if series:
        identities = {
            block: frozenset(list_identity_keys([member.label for member in block.members])) for block in series
        }
        votes = Counter(identities.values())
        outputs = {*request.options.output, *request.options.trajectory}
        return max(
            series,
            key=lambda block: (
                block.is_requested(outputs),
                block.is_requested(request.variable_names),
                _KIND_PRIORITY[block.kind],
                votes[identities[block]],
                len(block.members),
            ),
        )
    named = [block for block in blocks if block.cases]
    outputs = set(request.options.output)
    return max(named, key=lambda block: (block.is_requested(outputs), block.kind == "arrays", block.size), default=None)


def _check_shared_parameters(reference: Block, block: Block, request: Request) -> None:
    """A single file of parameters serves all samples, unless it is named after one, so that the others lack theirs."""
    if block.kind == "parameters" and len(reference.cases) > 1 and _match_files(reference.cases, block):
        _pair_series(reference, replace(block, cases=_list_file_cases(block)), request)


def _report_positional_pairing(reference: Block, table: Block, request: Request) -> None:
    columns = [column for column in list_columns(table, None) if len(column.values) == len(reference.cases) > 1]
    if columns and (not request.variable_names or table.is_requested(request.names)):
        first_row = format_names((f"{column.name}={column.format_values()[0]}" for column in columns), 3)
        logger.info(
            f"Paired the rows of {table.name} with the samples of {reference.name} by position, because no column "
            f"names them: {reference.cases[0].name} has {first_row}. See the option {format_option('key')}."
        )


def _reject_block(block: Block, error: ValueError, key: str | None) -> Block:
    """Raise `error` now if the user has named the block's key column, and otherwise when the block is used."""
    if any(is_named_key(column, key) for column in list_columns(block, key)):
        raise error
    return block.reject(str(error))


def _name_samples(blocks: Sequence[Block], request: Request) -> Iterator[Block]:
    """Without a series of data files, the samples are the rows for one file, or are named within a file."""
    key = request.options.key
    records = [block for block in blocks if block.kind not in _TABULAR and not list_row_cases(block, key)]
    record = max(records, key=lambda block: (_KIND_PRIORITY[block.kind], block.size), default=None)
    for block in blocks:
        try:
            selected = _select_for_record(record, block, request) if record and block.kind in _TABULAR else block
        except ValueError as error:
            selected = _reject_block(block, error, key)
        has_names = selected.cases or selected.is_series
        yield selected if has_names else replace(selected, cases=list_row_cases(selected, key))


def _join_cohort(blocks: Sequence[Block], request: Request) -> tuple[list[Block], Sequence[Case]]:
    if not any(block.is_series and block.kind != "parameters" for block in blocks):
        blocks = list(_name_samples(blocks, request))
    reference = _choose_reference(blocks, request)
    if reference is None:
        return list(blocks), ()
    # Each maps the original blocks to their results. Series come first, because a table may repeat their samples.
    paired, unpaired = {reference: reference}, {block: block for block in blocks}
    for block in sorted(blocks, key=lambda block: not block.is_series):
        try:
            if block is reference or block.key or (block.is_series and not block.cases):
                continue
            if block.is_series:
                paired[block] = _pair_series(reference, block, request)
            elif joined := _join_table(list(paired.values()), block, request):
                paired = dict(zip([*paired, block], joined, strict=True))
            else:
                _check_shared_parameters(reference, block, request)
                _report_positional_pairing(paired[reference], block, request)
        except ValueError as error:
            unpaired[block] = _reject_block(block, error, request.options.key)
    return list((unpaired | paired).values()), paired[reference].cases


def join_blocks(blocks: Sequence[Block], request: Request) -> tuple[list[Block], Sequence[Case]]:
    """Return the blocks with their samples paired, and the samples, if they have names.

    A block that cannot be paired raises its error when it is used, because it may be unrelated to the others.
    Test files beside training files are paired among themselves.
    """
    key = request.options.key
    has_key = any(is_named_key(column, key) for block in blocks for column in list_columns(block, key))
    if request.is_key_optional and not has_key:
        request = replace(request, options=replace(request.options, key=None))
    elif key and not has_key and not any(key in member.arrays for block in blocks for member in block.members):
        columns = [column.name for block in blocks for column in list_columns(block, key)]
        raise ValueError(
            f"{format_option('key', key)}: no such column, expected one of {format_names(columns) or 'a table'}"
        )
    has_training_files = any(block.split == "tra" for block in blocks)
    cohorts: dict[str, list[Block]] = {"": []}
    for block in blocks:
        cohorts.setdefault(block.split if has_training_files and block.split != "tra" else "", []).append(block)
    joined = [_join_cohort(cohort, request) for cohort in cohorts.values()]
    return [block for cohort, _ in joined for block in cohort], joined[0][1]
