"""Decide what each axis means: by the user's option, then by labels, then by the shape convention."""

from flowop.data.axes.inference import check_sorted_samples, find_sample_counts, infer_layouts, parse_axes
from flowop.data.axes.query import MAX_DEFAULT_CHANNELS, AmbiguousAxesError, AxisQuery, SingleRecordError

__all__ = [
    "MAX_DEFAULT_CHANNELS",
    "AmbiguousAxesError",
    "AxisQuery",
    "SingleRecordError",
    "check_sorted_samples",
    "find_sample_counts",
    "infer_layouts",
    "parse_axes",
]
