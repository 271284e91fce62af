"""The `fit` command for which some files give evidence, or else a template for one."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from flowop.data.axes import AmbiguousAxesError
from flowop.data.options import ReadOptions
from flowop.data.reading import Reading
from flowop.io.catalog import Catalog, get_stem
from flowop.io.inspection.candidates import Candidates
from flowop.io.inspection.listing import read_values
from flowop.io.inspection.relations import find_relation
from flowop.io.layouts import MissingNamesError
from flowop.io.reading import read_catalog
from flowop.messages import format_names

MAX_NAMED_CANDIDATES = 40
MAX_NAMED_RELATIONS = 10


def quote_word(word: object) -> str:
    """Return one word for a shell, which stays on one line."""
    text = str(word)
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in text.encode(errors="surrogateescape")) + "'"


def format_command(paths: Sequence[Path], options: ReadOptions) -> str:
    words = [quote_word(f"./{path}" if str(path).startswith("-") else path) for path in paths]
    words += ["-o", "runs/" + (re.sub(r"[^\w-]+", "-", get_stem(paths[0])).strip("-") or "first")]
    for field in fields(options):
        value = getattr(options, field.name)
        for entry in [value] if isinstance(value, str) else value or ():
            separator = "=" if str(entry).startswith("-") else " "
            words.append(f"--{field.name.replace('_', '-')}{separator}{quote_word(entry)}")
    return " ".join(["flowop fit", *words])


def _needs_mask(catalog: Catalog, reading: Reading) -> bool:
    """Return whether values are missing, other than as the padding of point clouds."""
    coordinates = [catalog[name] for name in reading.coordinate_names if name in catalog]
    if reading.has_point_rows or any(array.lengths or np.isnan(read_values(array)).any() for array in coordinates):
        return False
    arrays = [array for array in reading.arrays.values() if array.is_numeric and not array.lengths]
    return any(np.isnan(read_values(array)).any() for array in arrays)


def _format_suggestion(
    paths: Sequence[Path], catalog: Catalog, options: ReadOptions, reading: Reading, evidence: str
) -> list[str]:
    lines = [
        f"Check the arrays: the input {input_name} {relation} the output {output_name}."
        for input_name in reading.options.input
        for output_name in reading.options.output
        if (relation := find_relation(catalog[input_name], catalog[output_name]))
    ]
    if not options.mask and _needs_mask(catalog, reading):
        options = replace(options, mask=("nan",))
    evidence = f"The layout is that of {reading.title}." if reading.title else evidence
    return [*lines, f"{evidence} To fit its {reading.sample_count} samples:".strip(), format_command(paths, options)]


def _describe_candidates(candidates: Candidates) -> list[str]:
    described = {*candidates.fields, *candidates.parameters}
    groups = {
        "Parameters of each case": candidates.parameters,
        "Fields": [name for name in candidates.fields if name not in candidates.parameters],
        "Other candidates": [name for name in candidates.variables if name not in described],
        "Coordinates, for --input-points or --output-points": candidates.points,
        "Cells, for --cells": candidates.cells,
    }
    lines = [
        f"{title}: {format_names(map(quote_word, names), MAX_NAMED_CANDIDATES)}"
        for title, names in groups.items()
        if names
    ]
    for first, phrase, second in candidates.relations[:MAX_NAMED_RELATIONS]:
        lines.append(f"{first} {phrase} {second}: neither is an input for the other.")
    return lines


def _format_template(
    paths: Sequence[Path], candidates: Candidates, options: ReadOptions, error: ValueError
) -> list[str]:
    """A placeholder ends the line, so that a shell rejects the template as a syntax error."""
    reason = str(error)
    if isinstance(error, MissingNamesError):
        reason = candidates.describe_single_record() or "Nothing says which arrays are inputs and outputs."
        reason = reason if candidates.variables else "No array could be an output."
    lines = [f"No command can be suggested. {reason}", *_describe_candidates(candidates)]
    if options.variable_names and not isinstance(error, MissingNamesError):
        return lines
    if candidates.has_varying_meshes:
        lines.append("The meshes differ by sample, so the geometry is an input, and --input is optional.")
    if candidates.timed_fields and not options.variable_names:
        lines.append("For dynamics, name the states with --trajectory, and the rest with --forcing or --parameters.")
    needs_input = not options.input and (bool(candidates.parameters) or not candidates.has_varying_meshes)
    placeholders = " --input <INPUT>" * (needs_input or bool(options.output)) + " --output <OUTPUT>" * (
        not options.output
    )
    return [*lines, f"Template: {format_command(paths, options)}{placeholders}"]


def suggest_command(paths: Sequence[Path], catalog: Catalog, options: ReadOptions) -> tuple[Reading | None, list[str]]:
    """Return how a fit would read the catalog, if that is decided, and the lines that follow the table."""
    candidates, completed, evidence = Candidates(catalog), options, ""
    try:
        try:
            reading = read_catalog(catalog, options)
        except MissingNamesError:
            choice = None if options.variable_names else candidates.choose_roles()
            if choice is None:
                raise
            roles, evidence = choice
            completed = replace(options, **{name: value for name, value in roles.items() if not getattr(options, name)})
            reading = read_catalog(catalog, completed)
    except AmbiguousAxesError as error:
        template = f"Template: {format_command(paths, completed)} --axes <AXES>"
        return None, [f"No command can be suggested. {error}", template]
    except ValueError as error:
        return None, _format_template(paths, candidates, options, error)
    return reading, _format_suggestion(paths, catalog, completed, reading, evidence)
