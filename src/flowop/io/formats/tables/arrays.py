"""Convert a `Table`, from any source, to labelled arrays."""

from collections import Counter
from dataclasses import replace

from flowop.data.labelled import AxisKind, Dimension, LabelledArray, LabelledArrays
from flowop.data.options import ReadOptions
from flowop.io.formats.tables.names import NUMERIC_FAMILY_NAME, TIME_HEADER, Family, find_families
from flowop.io.formats.tables.pivot import pivot_arrays
from flowop.io.formats.tables.roles import ColumnRoles, find_column_roles, find_counter_column
from flowop.io.formats.tables.table import Table


def _stack_columns(table: Table, columns: list[int], rows: Dimension, kind: AxisKind | None) -> LabelledArray:
    if errors := [table.cell_errors[column] for column in columns if column in table.cell_errors]:
        return replace(LabelledArray.from_error(errors[0]), table=table.name)
    values = table.values[:, columns[0] : columns[0] + 1] if len(columns) == 1 else table.values[:, columns]
    values = values.real if values.dtype.kind == "c" and not values.imag.any() else values
    headers = [table.headers[column] for column in columns]
    # pandas writes 0, 1, … above columns that have no names.
    has_headers = any(headers) and (len(columns) == 1 or headers != [str(i) for i in range(len(columns))])
    labels = tuple(map(table.get_array_name, columns)) if has_headers else ()
    units = tuple(map(table.get_units, columns))
    has_common_units = len(set(units)) == 1
    return LabelledArray.from_array(
        values,
        rows,
        Dimension(kind, labels=labels, is_columns=has_headers),
        units=units[0] if has_common_units else "",
        component_units=() if has_common_units else units,
        table=table.name,
        note=table.note,
    )


def _convert_column(table: Table, column: int, rows: Dimension) -> LabelledArray:
    if column in table.errors:
        return LabelledArray.from_error(table.errors[column])
    if column not in table.objects:
        return _stack_columns(table, [column], rows, "component")
    values, lengths = table.objects[column], table.lengths.get(column, ())
    return LabelledArray.from_array(
        values,
        rows,
        *[Dimension()] * (values.ndim - 1),
        units=table.get_units(column),
        lengths=lengths if len(set(lengths)) > 1 else (),
        note=table.note,
    )


def _convert_family(table: Table, name: str, family: Family, rows: Dimension, has_point_rows: bool) -> LabelledArrays:
    """Return the family's array, and the array of its positions if the headers give any."""
    if family.error:
        return {name: LabelledArray.from_error(family.error)}
    is_time = has_point_rows and TIME_HEADER.fullmatch(family.axis_name)
    has_components = has_point_rows or table.names[family.columns[0]].endswith(":0")
    array = _stack_columns(table, family.columns, rows, "component" if has_components else None)
    if array.error or family.positions is None or (has_point_rows and not is_time):
        return {name: array}
    kind: AxisKind = "time" if is_time else "grid"
    coordinate = f"{name}_{'times' if is_time else 'positions'}".removeprefix("_")
    dimension = Dimension(kind, coordinate=coordinate)
    positions = LabelledArray.from_array(family.positions, dimension, units=family.position_units)
    array = array.relabel(1, kind=kind, coordinate=coordinate)
    if is_time:
        array = array.relabel(1, labels=(), is_columns=False)
    return {name: array, coordinate: positions}


def _convert_columns(table: Table, roles: ColumnRoles, rows: Dimension) -> LabelledArrays:
    """Return an array for each column, for each family of columns and, as "", for all the numbers."""
    index_columns = {find_counter_column(table), roles.key, roles.node}
    if roles.key is not None:
        index_columns.update(column for column, header in table.headers.items() if header.lower() == "id")
    data_columns = [column for column in table.numeric_columns if column not in index_columns]
    has_point_rows = roles != ColumnRoles()
    candidates = {column: table.headers[column] for column in data_columns if table.headers[column]}
    families = find_families(
        {column: header for column, header in candidates.items() if column not in roles.coordinates}
    )
    header_counts = Counter(table.headers.values())
    families = {name: family for name, family in families.items() if name not in header_counts}
    members = {column for family in families.values() if not family.error for column in family.columns}

    arrays = {}
    for column, header in table.headers.items():
        array = _convert_column(table, column, rows)
        if header and header_counts[header] > 1:
            array = LabelledArray.from_error("several columns have this name")
        is_hidden = column in index_columns or column in members or (not candidates and column in data_columns)
        arrays[table.get_array_name(column)] = replace(array, table=table.name, column_index=column, hidden=is_hidden)
    for name, family in families.items():
        if len(family.columns) == len(data_columns) and not has_point_rows and not family.error:
            # The table is this one family, so it keeps its file's name.
            whole = _convert_family(table, "", family, rows, has_point_rows)
            alias = {} if name == NUMERIC_FAMILY_NAME else {name: replace(whole[""], hidden=True)}
            return whole | arrays | alias
        arrays |= _convert_family(table, name, family, rows, has_point_rows)
    if not data_columns:
        return arrays
    return {"": replace(_stack_columns(table, data_columns, rows, None), hidden=bool(candidates))} | arrays


def convert_table(table: Table, options: ReadOptions, is_file: bool = True) -> LabelledArrays:
    roles = find_column_roles(table, options, is_file)
    if roles.key is None and roles.coordinates:
        rows = Dimension("point", "point" if roles.is_stated else "row")
    else:
        rows = Dimension("sample", labels=table.row_labels)
    arrays = _convert_columns(table, roles, rows)
    by_row = {name: array for name, array in arrays.items() if name and (array.error or array.dimensions[0] is rows)}
    if roles.key is not None or roles.time is not None:
        return {name: array for name, array in arrays.items() if name} | pivot_arrays(table, by_row, roles)
    coordinates = tuple(map(table.get_array_name, roles.coordinates))
    fields = {name: array for name, array in by_row.items() if coordinates and name not in coordinates}
    return arrays | {name: replace(array, coordinates=coordinates) for name, array in fields.items()}
