"""Checks before VTK opens a file. Its readers crash on some incomplete files, and return a part of others."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from flowop.data.indexing import ReadError, check_array_count
from flowop.io.formats.hdf5 import has_external_data
from flowop.io.formats.mesh_parts import list_parts, read_index

PLY_TYPE_BYTES = {"char": 1, "int8": 1, "short": 2, "int16": 2, "double": 8, "float64": 8}
"""The other types have 4 bytes. An unsigned type has the prefix u."""
STL_HEADER_BYTES, STL_TRIANGLE_BYTES = 84, 50


def _check_ply(content: bytes) -> None:
    """Compare the data with the least that the header announces, which is three vertices for each face."""
    header, *rest = re.split(rb"end_header\r?\n", content, maxsplit=1)
    if not rest:
        raise EOFError("it has no complete PLY header")
    is_text, element_count, expected = b"format ascii" in header, 0, 0
    for words in (line.split() for line in header.decode("latin-1").splitlines()):
        if words[:1] == ["element"]:
            element_count = int(words[2])
        elif words[:1] == ["property"]:
            types = [words[2], *[words[3]] * 3 * ("vertex_ind" in words[-1])] if words[1] == "list" else [words[1]]
            sizes = [1 if is_text else PLY_TYPE_BYTES.get(name.removeprefix("u"), 4) for name in types]
            expected += element_count * sum(sizes)
    size = len(rest[0].split()) if is_text else len(rest[0])
    if size < expected:
        raise EOFError(f"it has {size:,} {'numbers' if is_text else 'bytes'} of data, expected at least {expected:,}")


def _check_stl(content: bytes) -> None:
    if content.lstrip()[:5].lower() == b"solid" and b"\0" not in content[:1024]:
        if b"endsolid" not in content[-1024:].lower():
            raise EOFError("it does not end with endsolid")
        return
    triangle_count = int.from_bytes(content[STL_HEADER_BYTES - 4 : STL_HEADER_BYTES], "little")
    if len(content) < (expected := STL_HEADER_BYTES + STL_TRIANGLE_BYTES * triangle_count):
        raise EOFError(f"it has {len(content):,} bytes, expected {expected:,}")


def check_mesh_file(path: Path) -> None:
    """Raise an error if `path` or one of its parts is missing or incomplete, or links to HDF5 data elsewhere."""
    path.stat()
    parts = list_parts(path)
    check_array_count(len(parts))
    references = {}
    for part in [path, *parts]:
        if not part.exists():
            raise ReadError(f"its part {part} is missing")
        if part.is_dir():
            continue
        references[part.resolve()] = [entry.path.resolve() for entry in read_index(part)]
        if check_content := {".ply": _check_ply, ".stl": _check_stl}.get(part.suffix.lower()):
            check_content(part.read_bytes())
        if has_external_data(part):
            raise ReadError(f"{part.name} links to values in other files, which flowop does not follow")
    try:
        TopologicalSorter(references).prepare()
    except CycleError:
        raise ReadError("its index files refer to each other in a cycle") from None
