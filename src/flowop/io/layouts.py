"""Fill in the reading options that a user left out, from a standard layout or from the names x and y."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from flowop.data.axes import MAX_DEFAULT_CHANNELS
from flowop.data.indexing import insert_item, replace_item, select_all
from flowop.data.labelled import LabelledArray
from flowop.data.options import ROLES, ReadOptions
from flowop.io.catalog import TIME_NAMES, Catalog
from flowop.messages import emit_warning, format_names, format_option

WELL_FIELD_GROUPS = ("t0_fields/", "t1_fields/", "t2_fields/")
PDEBENCH_COEFFICIENTS = ("beta", "nu", "rho", "eta", "zeta", "m")


class MissingNamesError(ValueError):
    """Neither the options, a standard layout nor the names x and y say which arrays to use."""


class ResolvedOptions(NamedTuple):
    options: ReadOptions
    axes: Mapping[str, str] = {}
    """The axis letters that the layout states, by the names in `options`."""
    title: str = ""
    """The name of the standard layout, if there is one."""


def _has_arrays(catalog: Catalog, *names: str) -> bool:
    return all(name in catalog.visible and catalog.visible[name].is_numeric for name in names)


def _has_suffix(catalog: Catalog, *suffixes: str) -> bool:
    return any(path.suffix.lower() in suffixes for path in catalog.paths)


def has_first_frame(trajectory: LabelledArray, state: LabelledArray) -> bool:
    """Return whether `state` is the first entry along axis 1 of `trajectory`, judged by the first samples."""
    if trajectory.shape[:1] + trajectory.shape[2:] != state.shape:
        return False
    index = replace_item(select_all(state.ndim), 0, slice(0, 8))
    frame = trajectory.values.read(insert_item(index, 1, slice(0, 1))).squeeze(1)
    tolerance = 1e-5 * float(np.nanmax(np.abs(frame * 1.0)))
    return np.allclose(frame, state.values.read(index), rtol=0, atol=tolerance, equal_nan=True)


def _match_well(catalog: Catalog) -> ResolvedOptions | None:
    """The reader has labelled every axis, so only the roles are left."""
    arrays = {
        name: array for name, array in catalog.visible.items() if name.startswith((*WELL_FIELD_GROUPS, "scalars/"))
    }
    timed_names = [name for name, array in arrays.items() if array.find_axis("time") is not None]
    state_names = tuple(name for name in timed_names if name.startswith(WELL_FIELD_GROUPS))
    if not state_names or "dimensions/time" not in catalog.arrays:
        return None
    grid = [dimension for dimension in arrays[state_names[0]].dimensions if dimension.kind == "grid"]
    periodic = "".join(letter for letter, dimension in zip("xyz", grid, strict=False) if dimension.periodic)
    options = ReadOptions(
        trajectory=state_names,
        forcing=tuple(name for name in timed_names if name not in state_names),
        parameters=tuple(name for name in arrays if name not in timed_names),
        periodic=periodic or "none",
    )
    return ResolvedOptions(options, title="The Well")


def _find_pdebench_coefficients(catalog: Catalog) -> tuple[str, ...]:
    """Return the coefficients that differ between files. An attribute takes precedence over the file name."""
    names: dict[str, str] = {}
    for name in sorted(catalog.arrays, key=lambda name: name in catalog.parameter_names):
        array = catalog.arrays[name]
        is_scalar = array.find_axis("sample") == 0 and array.size == array.shape[0]
        if name.lower() in PDEBENCH_COEFFICIENTS and is_scalar and np.ptp(array.load()) > 0:
            names.setdefault(name.lower(), name)
    # A coefficient that only some files have raises its error when it is used.
    for name, array in catalog.arrays.items():
        if name.lower() in PDEBENCH_COEFFICIENTS and array.error:
            names.setdefault(name.lower(), name)
    return tuple(names.values())


def _match_pdebench(catalog: Catalog) -> ResolvedOptions | None:
    for pattern, known_states in (("{}-coordinate", "tensor density pressure Vx Vy Vz"), ("grid/{}", "data")):
        grid = tuple(name for letter in "xyz" if _has_arrays(catalog, name := pattern.format(letter)))
        states = tuple(name for name in known_states.split() if _has_arrays(catalog, name))
        if not grid or not states:
            continue
        coefficients = _find_pdebench_coefficients(catalog)
        if states == ("tensor",) and _has_arrays(catalog, "nu") and catalog["nu"].ndim == len(grid) + 1 > 2:
            options = ReadOptions(input=("nu", *coefficients), output=states, input_points=grid)
            return ResolvedOptions(options, title="PDEBench")
        if _has_arrays(catalog, times := pattern.format("t")):
            grid = grid[: min(catalog[name].ndim for name in states) - 2]
            axes = {name: f"st{'xyz'[: len(grid)]}c"[: catalog[name].ndim] for name in states}
            options = ReadOptions(trajectory=states, times=(times,), input_points=grid, parameters=coefficients)
            return ResolvedOptions(options, axes, "PDEBench")
    return None


def _match_pdebench_incompressible(catalog: Catalog) -> ResolvedOptions | None:
    if not _has_arrays(catalog, "velocity", "particles", "force", "t"):
        return None
    shape = catalog["velocity"].shape
    if len(shape) not in (5, 6) or catalog["force"].shape != shape[:1] + shape[2:]:
        return None
    letters = "xyz"[: len(shape) - 3] + "c"
    options = ReadOptions(trajectory=("velocity", "particles"), parameters=("force",), times=("t",))
    return ResolvedOptions(
        options, {"velocity": f"st{letters}", "particles": f"st{letters}", "force": f"s{letters}"}, "PDEBench"
    )


def _match_fno(catalog: Catalog) -> ResolvedOptions | None:
    if not _has_suffix(catalog, ".mat"):
        return None
    if _has_arrays(catalog, "a", "u") and catalog["u"].ndim > 2 and catalog["u"].shape[:-1] == catalog["a"].shape:
        options = ReadOptions(trajectory=("u",), initial=("a",), times=("t",) * _has_arrays(catalog, "t"))
        return ResolvedOptions(options, {"u": f"s{'xyz'[: catalog['a'].ndim - 1]}t"}, "FNO")
    for input_name, output_name in (("a", "u"), ("coeff", "sol")):
        if _has_arrays(catalog, input_name, output_name) and catalog[input_name].shape == catalog[output_name].shape:
            return ResolvedOptions(ReadOptions(input=(input_name,), output=(output_name,)), title="FNO")
    return None


def _match_geo_fno_grid(catalog: Catalog) -> ResolvedOptions | None:
    """Match Airfoil and Pipe."""
    for name, array in catalog.visible.items():
        x_name, y_name = (re.sub(r"(?<=_)Q$", letter, name) for letter in "XY")
        if x_name == name or array.ndim != 4 or not _has_arrays(catalog, name, x_name, y_name):
            continue
        if catalog[x_name].shape == catalog[y_name].shape == array.shape[:1] + array.shape[2:]:
            options = ReadOptions(output=(name,), input_points=(x_name, y_name))
            return ResolvedOptions(options, {name: "scxy", x_name: "sxy", y_name: "sxy"}, "Geo-FNO")
    return None


def _match_geo_fno_elasticity(catalog: Catalog) -> ResolvedOptions | None:
    for name, array in catalog.visible.items():
        points_name = re.sub(r"(?<![^_/])sigma(?![^_])", "XY", name)
        if points_name == name or array.ndim != 2 or not _has_arrays(catalog, name, points_name):
            continue
        if catalog[points_name].shape == insert_item(array.shape, 1, 2) and array.find_axis("sample") is None:
            options = ReadOptions(output=(name,), input_points=(points_name,))
            return ResolvedOptions(options, {name: "xs", points_name: "xcs"}, "Geo-FNO")
    return None


def _match_deepxde(catalog: Catalog) -> ResolvedOptions | None:
    infixes = [match[1] for name in catalog.visible if (match := re.fullmatch(r"X(\w*)0", name))]
    for infix in sorted(infixes, key=lambda infix: "train" not in infix):
        input_name, points_name, output_name = f"X{infix}0", f"X{infix}1", f"y{infix}"
        if _has_arrays(catalog, input_name, points_name, output_name):
            options = ReadOptions(input=(input_name,), output=(output_name,), output_points=(points_name,))
            return ResolvedOptions(options, title="DeepXDE")
    return None


def _match_neuraloperator(catalog: Catalog) -> ResolvedOptions | None:
    if not _has_suffix(catalog, ".pt", ".pth") or not _has_arrays(catalog, "x", "y"):
        return None
    x, y = catalog["x"], catalog["y"]
    if y.ndim > 2 and y.shape[1] > MAX_DEFAULT_CHANNELS and has_first_frame(y, x):
        return ResolvedOptions(ReadOptions(trajectory=("y",), initial=("x",)), title="neuraloperator")
    grids = [array.shape[2:] for array in (x, y) if 2 < array.ndim < 6 and array.shape[1] <= MAX_DEFAULT_CHANNELS]
    if not grids or min(grids[0]) <= MAX_DEFAULT_CHANNELS:
        return None
    axes = {name: f"sc{'xyz'[: len(grids[0])]}" for name in "xy" if catalog[name].shape[2:] == grids[0]}
    return ResolvedOptions(ReadOptions(), axes, "neuraloperator")


def _match_generated(catalog: Catalog) -> ResolvedOptions | None:
    """Match what `flowop generate` writes."""
    points = ("points",) * _has_arrays(catalog, "points")
    is_timed = _has_arrays(catalog, "u", "t") and catalog["u"].ndim > 2
    if (
        is_timed
        and catalog["t"].shape[-1:] == catalog["u"].shape[1:2]
        and not _find_rival(catalog, ["u"], ["t", *points])
    ):
        return ResolvedOptions(ReadOptions(trajectory=("u",), times=("t",), input_points=points))
    if points and _has_arrays(catalog, "x", "y"):
        return ResolvedOptions(ReadOptions(input_points=points))
    return None


LAYOUT_MATCHERS: list[Callable[[Catalog], ResolvedOptions | None]] = [
    _match_well,
    _match_pdebench,
    _match_pdebench_incompressible,
    _match_fno,
    _match_geo_fno_grid,
    _match_geo_fno_elasticity,
    _match_deepxde,
    _match_neuraloperator,
    _match_generated,
]


def find_layout(catalog: Catalog) -> ResolvedOptions | None:
    """Return the options of the first standard layout that the arrays match."""
    return next(filter(None, (match_layout(catalog) for match_layout in LAYOUT_MATCHERS)), None)


def _find_rival(catalog: Catalog, default_names: Sequence[str], used_names: Sequence[str]) -> str | None:
    """Return an unused array that could hold a value for each sample, as the arrays `default_names` do."""
    used = {full for name in (*default_names, *used_names) for full in catalog.find_names(name.rpartition("=")[2])}
    defaults = [catalog[name] for name in default_names]
    used_tables = {catalog.arrays[name].table for name in used} - {""}
    for name, array in catalog.visible.items():
        is_copy = len(catalog.paths) > 1 and name.rpartition("/")[2] in used
        is_part_of_used = array.table in used or (array.table in used_tables and name == array.table)
        is_label = name in catalog.coordinate_names or (name in catalog.parameter_names and not array.table)
        if name in used or not array.is_numeric or is_copy or is_part_of_used or is_label:
            continue
        if any(array.shape[:1] == default.shape[:1] or array.size >= default.size for default in defaults):
            return name
    return None


def _has_varying_geometry(catalog: Catalog, name: str) -> bool:
    """Return whether the array's labels give it coordinates that are not shared between its samples."""
    array = catalog[name]
    is_single_record = array.find_axis("sample") is None
    return any(is_single_record or catalog[points].find_axis("sample") is not None for points in array.coordinates)


def _fill_default_names(catalog: Catalog, options: ReadOptions) -> ReadOptions:
    """Input and output are x and y, if no other array could be either."""
    points = (*options.input_points, *options.output_points)
    tables = {name for name, array in catalog.arrays.items() if name == array.table}
    free_names = (catalog.visible.keys() | tables) - catalog.coordinate_names - {*points, *options.variable_names}
    has_meshes = any(len(array.meshes) > 1 for array in catalog.visible.values())
    has_geometry = bool(points) or has_meshes or any(_has_varying_geometry(catalog, name) for name in options.output)
    is_geometry_only = bool(options.output) and has_geometry and "x" not in free_names
    input_names = options.input or ("x",) * (not is_geometry_only)
    output_names = options.output or ("y",)
    default_names = [*(() if options.input else input_names), *(() if options.output else output_names)]
    input_flag, output_flag, trajectory_flag = map(format_option, ("input", "output", "trajectory"))
    advice = (
        f"name the arrays with {input_flag} and {output_flag}, or {trajectory_flag}, from {catalog.format_listing()}"
    )
    if not free_names.issuperset(default_names):
        has_numbers = any(array.is_numeric for array in catalog.visible.values())
        for name, array in catalog.visible.items():
            if array.error and (name.lower() in ("x", "y") or not has_numbers):
                raise ValueError(f"{name}: {array.error}")
        if has_meshes and not options.output:
            listing = format_names(sorted(catalog.visible.keys() - catalog.coordinate_names), 20) or "no arrays"
            raise MissingNamesError(f"name the result with {output_flag}: the meshes of {catalog.title} hold {listing}")
        missing = " and ".join(name for name in default_names if name not in free_names)
        raise MissingNamesError(f"{catalog.title} has no free array called {missing}: {advice}")
    other_names = [*points, *options.mask, *filter(None, (options.cells, options.group, options.gram))]
    if rival := _find_rival(catalog, default_names, [*input_names, *output_names, *other_names]):
        raise MissingNamesError(f"{rival} could also be an input or an output: {advice}")
    unused = [name for name in catalog.parameter_names if name in free_names - set(other_names)]
    if not input_names and unused:
        emit_warning(f"the geometry is the only input: name {format_names(unused)} with {input_flag} to use them too")
    return replace(options, input=input_names, output=output_names)


def _merge_options(catalog: Catalog, options: ReadOptions, layout: ResolvedOptions) -> ResolvedOptions:
    """The user's options replace the layout's, whose coordinates and times serve only the layout's arrays."""

    def find_all(names: Sequence[str]) -> list[str]:
        return [full for name in names for full in catalog.find_names(name)]

    standard = layout.options
    standard_names = {*standard.variable_names, *standard.initial} or {"x", "y"}
    primary_names = find_all((*options.input, *options.output, *options.trajectory))
    is_other_task = bool(options.input or options.output) if standard.trajectory else bool(options.trajectory)
    if is_other_task or (primary_names and standard_names.isdisjoint(primary_names)):
        return ResolvedOptions(options)
    # An array to which the user gives a role loses the one that it has in the layout.
    named = set(find_all(options.variable_names))
    changes: dict[str, Any] = {
        role: tuple(name for name in getattr(standard, role) if name not in named) for role in (*ROLES, "input_points")
    }
    if options.trajectory and tuple(primary_names) != standard.trajectory:
        changes["initial"] = ()
    if standard.trajectory and options.output_points:
        changes["input_points"] = ()
    changes |= {
        field.name: value for field in fields(options) if (value := getattr(options, field.name)) != field.default
    }
    merged = replace(standard, **changes)
    names = [*(merged.variable_names or "xy"), *merged.input_points, *merged.output_points]
    axes = {name: layout.axes[full] for name in names for full in catalog.find_names(name)[:1] if full in layout.axes}
    return ResolvedOptions(merged, axes, layout.title)


def _find_time_names(catalog: Catalog, states: LabelledArray) -> tuple[str, ...]:
    """Return the conventionally named array of times, unless the states' labels already name one."""
    if any(dimension.kind == "time" and dimension.coordinate for dimension in states.dimensions):
        return ()
    for name in TIME_NAMES:
        if name in catalog and not set(catalog[name].shape[-2:]).isdisjoint(set(states.shape) - {1}):
            return (name,)
    return ()


def resolve_options(catalog: Catalog, options: ReadOptions) -> ResolvedOptions:
    """Name the array of every role, for training.

    Args:
        catalog: The training data.
        options: The user's options, which take precedence over a standard layout.
    """
    for name in options.variable_names:
        catalog[name]  # A wrong name is the first thing to report.
    layout = find_layout(catalog)
    if layout is None or (options.axes and layout.title == "neuraloperator" and not options.trajectory):
        layout = ResolvedOptions(ReadOptions())
    resolved = _merge_options(catalog, options, layout)
    options = resolved.options
    if options.trajectory:
        times = options.times or _find_time_names(catalog, catalog[options.trajectory[0]])
        return resolved._replace(options=replace(options, times=times))
    for name in ("times", "initial", "parameters", "forcing"):
        if getattr(options, name):
            raise ValueError(f"{format_option(name, *getattr(options, name))} requires {format_option('trajectory')}")
    return resolved._replace(options=_fill_default_names(catalog, options))
