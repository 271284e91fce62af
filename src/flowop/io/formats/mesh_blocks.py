"""Reduce a composite data set to one mesh and its patches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyvista

GHOST_ARRAY = "vtkGhostType"
GHOST_CELL_FLAGS = 1 | 8 | 32
"""Duplicate, refined and hidden cells."""
MERGE_ARRAY = "vtkMergedPointIds"


def _iterate_blocks(source: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each data set that has points, under the name of the nearest block that has one."""
    if isinstance(source, pyvista.MultiBlock):
        for index, block in enumerate(source):
            key = (source.get_block_name(index) or "").strip()
            is_named = key and not (name and key.startswith("Block-"))
            yield from _iterate_blocks(block, key if is_named else name or f"Block-{index:02}")
    elif isinstance(source, pyvista.PartitionedDataSet):
        for block in source:
            yield from _iterate_blocks(block, name)
    elif isinstance(source, pyvista.DataSet) and source.n_points:
        yield name, source


def _remove_ghost_cells(block: Any) -> Any:
    if GHOST_ARRAY not in block.cell_data or not (is_ghost := block.cell_data[GHOST_ARRAY] & GHOST_CELL_FLAGS).any():
        return block
    return block.extract_cells(np.flatnonzero(is_ghost == 0))


def _overlay_copies(blocks: list[tuple[str, Any]]) -> list[Any]:
    """Some writers repeat the mesh for each field. Return one block for each distinct mesh, with all its arrays."""
    distinct: dict[tuple, Any] = {}
    for name, block in blocks:
        key = (block.n_cells, hash(block.points.tobytes()), hash(block.cell_centers().points.tobytes()))
        target = distinct.setdefault(key, block.copy(deep=False))
        for source_data, target_data in ((block.point_data, target.point_data), (block.cell_data, target.cell_data)):
            for array_name, values in source_data.items():
                if array_name not in target_data:
                    target_data.set_array(values, array_name)
                elif values.tobytes() != target_data[array_name].tobytes():
                    target_data.set_array(values, f"{name}/{array_name}")
    return list(distinct.values())


def _align_arrays(tables: list[Any], sizes: list[int]) -> None:
    """VTK drops an array that a block lacks or holds in another type. Give it to all, with NaN where it is missing."""
    for name, example in {name: values for table in tables for name, values in table.items()}.items():
        dtypes = {table[name].dtype if name in table else None for table in tables}
        if len(dtypes) > 1 and example.dtype.kind in "biuf" and name != GHOST_ARRAY:
            for table, size in zip(tables, sizes, strict=True):
                values = table[name] if name in table else np.full((size, *example.shape[1:]), np.nan)
                table.set_array(np.array(values, float), name)


def _merge_blocks(named_blocks: list[tuple[str, Any]]) -> Any:
    """Join partitions at the points that they share. Coincident points within one block, as on a baffle, stay apart."""
    blocks = _overlay_copies(named_blocks) if len(named_blocks) > 1 else [named_blocks[0][1]]
    if len(blocks) == 1:
        return blocks[0]
    _align_arrays([block.point_data for block in blocks], [block.n_points for block in blocks])
    _align_arrays([block.cell_data for block in blocks], [block.n_cells for block in blocks])
    merged = pyvista.MultiBlock(blocks).combine(merge_points=False)
    block_indices = np.repeat(np.arange(len(blocks)), [block.n_points for block in blocks])
    is_ghost = np.concatenate([block.point_data.get(GHOST_ARRAY, np.zeros(block.n_points)) for block in blocks]) > 0
    # Sort equal points together, with the one that a partition owns before its ghost copies.
    order = np.lexsort((is_ghost, *np.asarray(merged.points).T))
    is_first = np.r_[True, (np.diff(np.asarray(merged.points)[order], axis=0) != 0).any(1)]
    owners = np.empty_like(order)
    owners[order] = order[is_first][np.cumsum(is_first) - 1]
    owners = np.where(block_indices[owners] == block_indices, np.arange(len(owners)), owners)
    for values in merged.point_data.values():
        if values.dtype.kind in "biuf":
            shared = np.array(values)
            is_filled = np.isnan(shared[owners]) & ~np.isnan(shared)
            shared[owners[is_filled.nonzero()[0]], *is_filled.nonzero()[1:]] = shared[is_filled]
            values[:] = shared[owners]
    merged.point_data.set_array(owners, MERGE_ARRAY)
    merged = merged.clean(
        tolerance=0,
        remove_unused_points=False,
        produce_merge_map=False,
        average_point_data=False,
        merging_array_name=MERGE_ARRAY,
    )
    merged.point_data.pop(MERGE_ARRAY)
    return merged


def split_regions(source: Any) -> dict[str, Any]:
    """Return the blocks of the highest dimension as one mesh under "", and each of the others under `NAME/`."""
    blocks = [(name, _remove_ghost_cells(block)) for name, block in _iterate_blocks(source)]
    blocks = [(name, block) for name, block in blocks if block.n_points]
    ranks = [block.GetMaxSpatialDimension() if block.n_cells and len(blocks) > 1 else 0 for _, block in blocks]
    regions: dict[str, list[tuple[str, Any]]] = {"": []} if blocks else {}
    for (name, block), rank in zip(blocks, ranks, strict=True):
        regions.setdefault("" if rank == max(ranks) else f"{name}/", []).append((name, block))
    return {prefix: _merge_blocks(members) for prefix, members in regions.items()}


def collect_field_data(source: Any) -> dict[str, Any]:
    """Return the field data of a data set and all its blocks. The outermost array of a name is kept."""
    field_data: dict[str, Any] = {}
    if isinstance(source, pyvista.MultiBlock | pyvista.PartitionedDataSet):
        for block in source:
            field_data = (collect_field_data(block) if block is not None else {}) | field_data
    return field_data | dict(source.field_data.items())
