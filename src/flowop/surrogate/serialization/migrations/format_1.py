"""Format 1 to format 2. Format 1 held models of pairs on uniform grids, without missing values."""

from typing import Any

import torch
from torch import Tensor


def migrate_format_1(header: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    encodings, tensors = {}, dict(tensors)
    for side in ("inputs", "outputs"):
        axes = header[side]["grid"]["axes"]
        frame = {
            "origin": [0.0] * len(axes),
            "directions": [1] * len(axes),
            "unit": max((axis["extent"] for axis in axes), default=1.0),
        }
        encodings[side] = {"layouts": header[side]["layouts"], "shape": [axis["size"] for axis in axes], "frame": frame}
        tensors[f"{side}.gappy"] = torch.zeros_like(tensors[f"{side}.logged"])
        tensors[f"{side}.seen"] = torch.ones_like(tensors[f"{side}.mean"], dtype=torch.bool)
    migrated_header = {
        "format": 2,
        "architecture": header["architecture"],
        "encodings": encodings,
        "details": {"named_outputs": header["named_outputs"]},
        "metrics": header["metrics"],
        "origin": {},
    }
    return migrated_header, tensors
