"""Upgrades of a model file's header and tensors, one format at a time.

A migration maps JSON values and tensor keys to those of the next format. It imports no record or domain type, so it
stays valid when they change.
"""

from typing import Any

from torch import Tensor

from flowop.surrogate.serialization.migrations.format_1 import migrate_format_1
from flowop.surrogate.serialization.migrations.format_2 import migrate_format_2

MIGRATIONS = {1: migrate_format_1, 2: migrate_format_2}


def migrate(header: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the header and the tensors in the current format."""
    while header["format"] in MIGRATIONS:
        header, tensors = MIGRATIONS[header["format"]](header, tensors)
    return header, tensors
