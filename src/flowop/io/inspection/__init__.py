"""Describe the arrays of some files, and the command that would fit them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from flowop.data.options import ROLES, ReadOptions
from flowop.data.reading import Reading
from flowop.io.catalog import Catalog
from flowop.io.collection import open_catalog
from flowop.io.collection.discovery import discover_files
from flowop.io.collection.members import get_split
from flowop.io.inspection.listing import format_table
from flowop.io.inspection.suggestion import suggest_command
from flowop.messages import format_names, sanitize_line, use_command_line_spelling

__all__ = ["inspect_files"]


def _add_partner_file(paths: Sequence[Path]) -> Sequence[Path]:
    """Return a file of inputs together with the file of outputs beside it."""
    if len(paths) > 1 or not paths[0].is_file():
        return paths
    pair = [paths[0].with_name(re.sub("input|output", word, paths[0].name)) for word in ("input", "output")]
    return pair if pair[0] != pair[1] and all(path.is_file() for path in pair) else paths


def _separate_test_files(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Return the training and the test paths, as whole directories where these hold only one of the two."""
    files = discover_files(paths).files
    root = Path(os.path.commonpath([file.absolute().parent for file in files]))
    splits = {file: get_split(file.absolute().relative_to(root).as_posix()) for file in files}
    if not {"tra", "tes"} <= set(splits.values()):
        return list(paths), []
    separated: dict[bool, dict[Path, None]] = {False: {}, True: {}}
    for file, split in splits.items():
        directories = [parent for parent in file.parents if root in parent.absolute().parents]
        is_expanded = any(path.is_dir() and path in (*file.parents,) for path in paths)
        whole = [parent for parent in directories if is_expanded and split and get_split(parent.name) == split]
        separated[split == "tes"][whole[-1] if whole else file] = None
    return list(separated[False]), list(separated[True])


def _describe_usages(catalog: Catalog, reading: Reading) -> dict[str, str]:
    """Return what a fit would do with each array that it uses, by full name."""
    options = reading.options
    usages = dict.fromkeys(reading.coordinate_names, "coordinates")
    usages |= dict.fromkeys(options.initial, "first frame")
    usages |= {
        name: usage
        for usage, name in {"times": reading.time_name, "cells": options.cells, "group": options.group}.items()
        if name
    }
    suffix = ", from one row for each point" * reading.has_point_rows
    for role in ROLES:
        usages |= {name: f"{role} {reading.layouts[name].describe()}{suffix}" for name in getattr(options, role)}
    return {full: usage for name, usage in usages.items() for full in catalog.find_names(name)}


def inspect_files(paths: Sequence[Path], options: ReadOptions) -> list[str]:
    """Return the lines that `flowop inspect` prints: a table of arrays, and last a command or a template.

    Args:
        paths: Files, directories and glob patterns.
        options: Reading options to try. They are repeated in the command.
    """
    with use_command_line_spelling():
        test_paths: list[Path] = []
        if not options.each and not options.variable_names:
            paths, test_paths = _separate_test_files(paths)
        catalog = open_catalog(paths, options)
        if len(catalog.visible) == 1 and (pair := _add_partner_file(paths)) is not paths:
            paths, catalog = pair, open_catalog(pair, options)
        reading, advice = suggest_command(paths, catalog, options)
        table = format_table(catalog, _describe_usages(catalog, reading) if reading else {})
    notes = [f"Left out, for --test: {format_names(test_paths, 5)}"] if test_paths else []
    return [sanitize_line(line) for line in (*table, "", *notes, *advice)]
