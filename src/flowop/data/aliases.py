"""Distinct names, while arrays are read, for outputs that are named like an input."""

from collections.abc import Collection
from dataclasses import replace

from flowop.data.dataset import FunctionDataset
from flowop.data.schema import DataSchema

_SUFFIX = " (the output)"


def alias_output_name(name: str, input_names: Collection[str]) -> str:
    return name + _SUFFIX if name in input_names else name


def alias_outputs(schema: DataSchema) -> DataSchema:
    input_names = {variable.name for variable in schema.get_variables("input")}
    if input_names.isdisjoint(variable.name for variable in schema.get_variables("output")):
        return schema
    variables = tuple(
        replace(v, name=alias_output_name(v.name, input_names)) if v.role == "output" else v for v in schema.variables
    )
    return replace(schema, variables=variables)


def restore_output_names(dataset: FunctionDataset, schema: DataSchema | None) -> FunctionDataset:
    """Return the dataset under the user's names, and conformed to `schema` in place of its aliased copy."""
    if not any(variable.name.endswith(_SUFFIX) for variable in dataset.variables):
        return dataset
    variables = tuple(replace(variable, name=variable.name.removesuffix(_SUFFIX)) for variable in dataset.variables)
    return replace(dataset, variables=variables, schema=schema)
