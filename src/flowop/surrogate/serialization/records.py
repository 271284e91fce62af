"""The base class of the structs in a file's header, and their conversion to and from JSON values."""

import re
from typing import Any

import msgspec
import numpy as np
from msgspec import inspect

MAX_VALUE_LENGTH = 80


class Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A JSON object. Each `field(name=...)` is a stored key: neither it nor its default may change.

    A field that is added with a default needs no new format. Defaults are not written, so an older flowop reads a
    file that does not use the field, and rejects one that does.
    """


def _create_error(key: str, value: object, expected: str) -> ValueError:
    text = repr(value)
    text = text if len(text) <= MAX_VALUE_LENGTH else text[:MAX_VALUE_LENGTH] + "…"
    return ValueError(f"{key}={text}, expected {expected}")


def require(condition: object, key: str, value: object, expected: str) -> None:
    """Unless `condition` holds, raise a `ValueError` that names the stored `key`, its `value` and the valid ones."""
    if not condition:
        raise _create_error(key, value, expected)


def require_range(key: str, value: object, minimum: int, maximum: int) -> None:
    require(isinstance(value, int) and minimum <= value <= maximum, key, value, f"an integer in [{minimum}, {maximum}]")


def encode_record(record: msgspec.Struct) -> Any:
    """Return `record` as values that `json.dumps` accepts."""

    def convert_numpy(value: Any) -> Any:
        if not isinstance(value, np.generic | np.ndarray):
            raise ValueError(f"a value of type {type(value).__name__} cannot be stored in a model file")
        return value.tolist()

    return msgspec.to_builtins(record, enc_hook=convert_numpy)


def _get_member_type(container_type: inspect.Type, key: str) -> inspect.Type:
    """Return the type of the field or item `key`, without its None alternative."""
    match container_type:
        case inspect.StructType(fields=fields):
            member_type = next(field.type for field in fields if field.encode_name == key)
        case inspect.TupleType(item_types=item_types):
            member_type = item_types[int(key)]
        case inspect.CollectionType(item_type=item_type):
            member_type = item_type
        case _:
            return inspect.AnyType()
    return member_type.types[0] if isinstance(member_type, inspect.UnionType) else member_type


def _describe_type(value_type: inspect.Type) -> str | None:
    match value_type:
        case inspect.IntType(ge=int(minimum), le=int(maximum)):
            return f"an integer in [{minimum}, {maximum}]"
        case inspect.IntType(ge=int(minimum)):
            return f"an integer of at least {minimum}"
        case inspect.LiteralType(values=values):
            return f"one of {', '.join(map(str, values))}"
    return None


def decode_record[T: msgspec.Struct](values: Any, record_type: type[T]) -> T:
    """Return parsed JSON `values` as a `record_type`, or raise a `ValueError` that names the invalid key."""
    try:
        return msgspec.convert(values, record_type)
    except msgspec.ValidationError as error:
        reason, _, path = str(error).partition(" - at `$.")
    path = path.removesuffix("`")
    if "unknown field" in reason:
        raise ValueError(f"{path or 'the header'}: {reason}, which may need a newer flowop")
    if not path or not reason.startswith(("Expected", "Invalid enum")):
        raise ValueError(f"{path or 'the header'}: {reason}")

    value, value_type = values, inspect.type_info(record_type)
    for key in re.findall(r"\w+", path):
        value = value[key] if isinstance(value, dict) else value[int(key)]
        value_type = _get_member_type(value_type, key)
    expected = _describe_type(value_type) or reason.removeprefix("Expected ").partition(", got")[0].replace("`", "")
    raise _create_error(path.rpartition(".")[2], value, expected)
