"""Conversion of parsed TOML to dataclasses, with errors that give the full dotted key.

msgspec checks and converts each value. The recursion over tables is here, because msgspec ignores the unknown
keys of a dataclass, and its error paths omit the keys of a dict, such as a model's name.
"""

from dataclasses import MISSING, fields, is_dataclass
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_choice
from ratewright.core.phrases import format_suggestion

_TYPE_DESCRIPTIONS = {
    str: "text in quotes",
    float: "a number",
    int: "a whole number",
    bool: "true or false",
    tuple: "a list",
    dict: "a table",
}
_MAX_QUOTED_CHARACTERS = 60


def convert_value(value: Any, annotation: Any, key: str = "") -> Any:
    """Return `value` as the type `annotation`, or raise OptionError that names the dotted `key`."""
    origin = dict if is_dataclass(annotation) else get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if origin in (Union, UnionType):  # X | None. TOML has no null, so a value that is present is an X.
        return convert_value(value, arguments[0], key)
    if origin is Literal:
        check_choice(key, value, arguments)
        return value
    try:
        value = msgspec.convert(value, origin)
    except msgspec.ValidationError as error:
        text = str(value)[:_MAX_QUOTED_CHARACTERS]
        raise OptionError(f"{key} must be {_TYPE_DESCRIPTIONS[origin]}, not {text!r}.") from error
    if is_dataclass(annotation):
        return _convert_table(value, annotation, f"{key}." if key else "")
    if origin is dict:
        return {name: convert_value(item, arguments[1], f"{key}.{name}") for name, item in value.items()}
    return tuple(convert_value(item, arguments[0], key) for item in value) if origin is tuple else value


def _convert_table(table: dict[str, Any], schema: Any, prefix: str) -> Any:
    types = {field.name: field.type for field in fields(schema)}
    for name in table:
        if name not in types:
            hint = format_suggestion(name, types) or f" The keys there are {', '.join(types)}."
            raise OptionError(f"there is no key {prefix}{name}.{hint}")
    values = {name: convert_value(item, types[name], prefix + name) for name, item in table.items()}
    for field in fields(schema):
        if field.name not in table and field.default is MISSING and field.default_factory is MISSING:
            raise OptionError(f"{prefix}{field.name} is missing. Add it.")
    return schema(**values)
