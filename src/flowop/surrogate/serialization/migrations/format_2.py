"""Format 2 to format 3.

Format 2 had one set of hyperparameters for all models, an entry in "encodings" for each role, and two untyped
objects: "details" of the fit, and the "origin" of a model that the command line fitted.
"""

from typing import Any

from torch import Tensor

Json = dict[str, Any]

_ROLES = {
    "inputs": "input",
    "outputs": "output",
    "states": "trajectory",
    "parameters": "parameters",
    "forcing": "forcing",
}
_STATISTICS = {
    "mean": "mean",
    "offset": "offset",
    "scale": "scale",
    "logged": "log_transformed",
    "gappy": "has_missing",
    "seen": "valid_mask",
}
_TENSOR_KEYS = {
    f"{side}.{old_name}": f"normalization.{role}.{new_name}"
    for side, role in _ROLES.items()
    for old_name, new_name in _STATISTICS.items()
} | {
    "arrays.calibration.powers": "calibration.powers",
    "arrays.calibration.profile": "calibration.profile",
    "arrays.calibration.growth": "calibration.growth",
    "arrays.calibration.quantiles": "calibration.quantiles",
    "arrays.calibration.worst": "calibration.sample_maxima",
    "arrays.calibration.correlation": "calibration.correlation",
    "arrays.novelty.centre": "ood.center",
    "arrays.novelty.directions": "ood.components",
    "arrays.novelty.spreads": "ood.standard_deviations",
    "arrays.novelty.floors": "ood.floors",
    "arrays.novelty.medians": "ood.medians",
    "arrays.novelty.reaches": "ood.ranges",
    "arrays.novelty.threshold": "ood.threshold",
}
_CONFIG_KEYS = {
    "flow": ("width", "depth", "modes", "continuous"),
    "composition": ("width", "depth", "modes", "continuous", "slope"),
    "separation": ("width", "depth", "modes", "continuous", "slope"),
    "basis": ("width", "depth", "input_rank", "output_rank", "continuous"),
    "fno": ("width", "depth", "modes"),
    "deeponet": ("width", "depth"),
    "integral-kernel": ("width", "depth", "kernel", "radius"),
    "pure-integral": ("width", "depth"),
    "driven": ("width", "depth", "difference_scales"),
    "ridge": ("input_rank", "output_rank"),
    "kernel-ridge": ("input_rank", "output_rank", "center_count"),
}
_ARCHITECTURE_DEFAULTS = {"scalars": [], "amplitude": [], "differences": [], "centres": 0, "nodes": 0}
_SOURCE_KEYS = ("input_points", "output_points", "cells", "mask", "times", "initial", "group", "header")


def _migrate_architecture(old: Json, tensors: dict[str, Tensor]) -> Json:
    input_rank, output_rank = old["ranks"] or (None, None)
    hyperparameters = old | {
        "input_rank": input_rank,
        "output_rank": output_rank,
        "center_count": old["centres"],
        "difference_scales": old["differences"] or None,
    }
    spaces = {
        side: {"axes": old[side]["axes"], "has_points": f"{side}.coordinates" in tensors}
        for side in ("source", "target")
        if old[side]
    }
    return spaces | {
        "name": old["name"],
        "config": {key: hyperparameters[key] for key in _CONFIG_KEYS.get(old["name"], ())},
        "in_channels": old["in_channels"],
        "out_channels": old["out_channels"],
        "scalar_channels": old["scalars"],
        "amplitude_channels": old["amplitude"],
        "coordinate_channels": old["nodes"],
    }


def _migrate_variables(side: str, header: Json, tensors: dict[str, Tensor]) -> list[Json]:
    origin, variables, first_channel = header["origin"], [], 0
    for layout in header["encodings"][side]["layouts"]:
        name, last_channel = layout["name"], first_channel + layout["channels"]
        column_headers = origin.get("headers", {}).get(name, [])
        variables.append(
            {
                "name": name,
                "role": _ROLES[side],
                "axes": layout["axes"],
                "channels": layout["channels"],
                "dtype": layout["dtype"],
                "units": origin.get("units", {}).get(name, ""),
                "components": column_headers,
                "component_shape": origin.get("tensors", {}).get(name, []),
                "dimension_names": origin.get("dimensions", {}).get(name, []),
                "is_from_columns": bool(column_headers),
                "has_missing": bool(tensors[f"{side}.gappy"][first_channel:last_channel].any()),
            }
        )
        first_channel = last_channel
    return variables


def _migrate_geometry(encoding: Json, coordinate_names: list[str], origin: Json) -> Json:
    frame = encoding["frame"]
    units = [origin.get("units", {}).get(name, "") for name in coordinate_names]
    if len(units) == 1:
        # One array held all the coordinates.
        units *= len(frame["origin"])
    return {
        "shape": encoding["shape"],
        "origin": frame["origin"],
        "directions": frame["directions"],
        "scale": frame["unit"],
        "units": units if any(units) and len(units) == len(frame["origin"]) else [],
    }


def _migrate_source(origin: Json) -> Json:
    selection = origin.get("selection", {})
    time_name = next(iter(selection.get("times", [])), "")
    return {key: selection[key] for key in _SOURCE_KEYS if key in selection} | {
        "seed": origin.get("seed", 0),
        "has_point_rows": origin.get("by_rows", False),
        "has_prepended_initial": origin.get("joined", False),
        "single_sample_arrays": list(origin.get("ranks", {})),
        "time_units": origin.get("units", {}).get(time_name, ""),
    }


def _migrate_schema(header: Json, tensors: dict[str, Tensor]) -> Json:
    encodings, origin, details = header["encodings"], header["origin"], header["details"]
    source = _migrate_source(origin)
    input_names, output_names = source.get("input_points", []), source.get("output_points", [])
    if not header["architecture"]["target"]:
        input_names, output_names = input_names or output_names, output_names or input_names
    input_encoding, output_encoding = (encodings.get("states") or encodings[side] for side in ("inputs", "outputs"))

    # A moving mesh is stored as its mean, so its points differed by sample although it has no sample axis.
    points = tensors.get("source.coordinates")
    is_per_sample = points is not None and (points.ndim == 3 or header["architecture"]["nodes"] > 0)
    is_query_only = is_per_sample and not input_encoding["frame"].get("located", False)
    sides = [side for side in _ROLES if side in encodings]
    return {
        "variables": [variable for side in sides for variable in _migrate_variables(side, header, tensors)],
        "input_geometry": _migrate_geometry(input_encoding, input_names, origin) | {"is_query_only": is_query_only},
        "output_geometry": _migrate_geometry(output_encoding, output_names, origin),
        "source": source,
        "has_named_outputs": details["named_outputs"],
        "requires_mask": details.get("needs_mask", False),
    }


def _migrate_time_stepping(details: Json) -> Json:
    stepper = details["stepper"]
    return {
        "step": details["step"],
        "history": details["history"],
        "times": details["times"],
        "increment_scales": stepper["rates"],
        "has_missing": stepper.get("marks_gaps", False),
        "advection_scale": stepper.get("drift", 0.0),
        "nyquist_axes": stepper.get("nyquist", []),
    }


def migrate_format_2(header: Json, tensors: dict[str, Tensor]) -> tuple[Json, dict[str, Tensor]]:
    header = header | {"architecture": _ARCHITECTURE_DEFAULTS | header["architecture"]}
    encodings, details = header["encodings"], header["details"]
    migrated_header = {
        "format": 3,
        "architecture": _migrate_architecture(header["architecture"], tensors),
        "schema": _migrate_schema(header, tensors),
        "normalizers": [
            {"role": _ROLES[side], "has_boundary_distance": encoding["frame"].get("walls", False)}
            for side, encoding in encodings.items()
        ],
        "metrics": header["metrics"],
        "time_stepping": _migrate_time_stepping(details) if "states" in encodings else None,
        "masks_outputs": details.get("outside", False),
    }
    return migrated_header, {_TENSOR_KEYS.get(key, key): values for key, values in tensors.items()}
