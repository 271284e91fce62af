"""Decide what a catalog's arrays mean: freely for training data, and by a model's schema for new data."""

from flowop.io.reading.training import interpret_catalog, read_catalog

__all__ = ["interpret_catalog", "read_catalog"]
