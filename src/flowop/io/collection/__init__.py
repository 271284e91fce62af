"""From many files, groups and tables to one catalog, whose arrays hold the same samples in the same order."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from flowop.data.labelled import LabelledArrays
from flowop.data.options import ReadOptions
from flowop.io.catalog import Catalog
from flowop.io.collection.assembly import assemble_catalog
from flowop.io.collection.discovery import discover_files
from flowop.io.collection.members import Member, Request, SampleRanks, classify_arrays
from flowop.io.collection.opening import open_members
from flowop.messages import format_names

__all__ = ["open_catalog"]


def _open_paths(paths: Sequence[Path], options: ReadOptions) -> tuple[list[Member], list[Path]]:
    """Return the members in some files, and the paths that were read for them."""
    discovery = discover_files(paths)
    members = open_members(discovery, options)
    # A table in a zip file has no path of its own.
    opened = {member.path for member in members if member.path}
    opened |= {directory for parent in {path.parent for path in opened} for directory in (parent, *parent.parents)}
    return members, [path for path in discovery.files if path in opened] + discovery.parts


def open_catalog(
    paths: Sequence[Path],
    options: ReadOptions,
    sample_ranks: SampleRanks | None = None,
    *,
    objects: Mapping[str, LabelledArrays] = {},
    is_key_optional: bool = False,
) -> Catalog:
    """Open files, gather those that hold samples, and join tables to them.

    Args:
        paths: Files, directories and glob patterns.
        options: The user's options. `each`, `key`, `header` and the names of the arrays matter here.
        sample_ranks: For each array of a model, the number of axes of one sample, or None if it is not known.
        objects: The arrays of Python objects, each by a name that stands for a file name.
        is_key_optional: Whether `key` is only that of training, which new tables may lack.
    """
    members, read_paths = _open_paths(paths, options) if paths or not objects else ([], [])
    members += [Member(label, arrays, kind=classify_arrays(arrays)) for label, arrays in objects.items()]
    request = Request(options, sample_ranks or {}, is_key_optional)
    return assemble_catalog(members, request, read_paths, "the data" if objects else format_names(paths, 2))
