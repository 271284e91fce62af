"""The names and options under which new files hold what a model remembers."""

from dataclasses import fields
from typing import Any

from flowop.data.axes import parse_axes
from flowop.data.options import ROLES, ReadOptions
from flowop.data.schema import DataSchema
from flowop.io.catalog import Catalog, get_stem
from flowop.io.times import parse_times
from flowop.messages import format_names, format_option


def find_source_names(catalog: Catalog, options: ReadOptions, schema: DataSchema, prefer_test: bool) -> dict[str, str]:
    """Return the name in this catalog of each of the model's variables."""
    source_names: dict[str, str] = {}
    for role in ROLES:
        names, stated = [variable.name for variable in schema.get_variables(role)], getattr(options, role)
        if stated and len(stated) != len(names):
            raise ValueError(
                f"{format_option(role, *stated)}: expected one name for each of the model's arrays "
                f"({format_names(names) or 'none'}), in order"
            )
        source_names |= zip(
            names, stated or [catalog.find_counterpart(name, prefer_test) for name in names], strict=True
        )
    inputs = schema.get_variables("input", "trajectory")
    if len(inputs) == 1 == len(catalog.paths) and source_names[inputs[0].name] not in catalog:
        # A file of one bare array has no name to match.
        stem = get_stem(catalog.paths[0])
        is_bare = stem in catalog.arrays and not any(d.labels for d in catalog.arrays[stem].dimensions[1:])
        if is_bare and not (options.input or options.trajectory) and stem not in source_names.values():
            source_names[inputs[0].name] = stem
    return source_names


def recall_options(catalog: Catalog, options: ReadOptions, schema: DataSchema, prefer_test: bool) -> ReadOptions:
    """Return the user's options, completed by the remembered names that this catalog has."""

    def find(*names: str) -> tuple[str, ...]:
        found = tuple(catalog.find_counterpart(name, prefer_test) for name in names)
        return found if all(name in catalog for name in found) else ()

    source, masks = schema.source, [entry.rpartition("=") for entry in schema.source.mask]
    has_new_points = bool(options.input_points or options.output_points)
    recalled: dict[str, Any] = {
        "input_points": find(*source.input_points),
        "output_points": find(*source.output_points),
        "times": source.times if parse_times(source.times) is not None else find(*source.times),
        "initial": () if options.trajectory else find(*source.initial),
        "cells": next(iter(find(source.cells)), None) if source.cells and not has_new_points else None,
        "group": next(iter(find(source.group)), None) if source.group else None,
        "mask": tuple(a + sign + x for a, sign, name in masks for x in ((name,) if name == "nan" else find(name))),
    }
    if options.input_points and source.input_points == source.output_points:
        recalled["output_points"] = options.input_points
    recalled |= {
        field.name: value for field in fields(options) if (value := getattr(options, field.name)) != field.default
    }
    recalled |= {role: tuple(variable.name for variable in schema.get_variables(role)) for role in ROLES}
    return ReadOptions(**recalled)


def check_stated_axes(options: ReadOptions, schema: DataSchema) -> None:
    """Raise `ValueError` if the `axes` option contradicts the layouts that the model remembers."""
    layouts = {variable.name: variable.layout.axes for variable in schema.variables}
    for name, letters in parse_axes(options.axes, [*layouts, *options.input_points, *options.output_points]).items():
        expected = list(layouts.values()) if not name else [layouts[name]] if name in layouts else [letters]
        if letters not in expected and letters.replace("c", "") not in expected:
            remembered = format_option("axes", *(f"{name}={axes}" for name, axes in layouts.items()))
            raise ValueError(f"{format_option('axes', *options.axes)}: the model reads its arrays with {remembered}")
