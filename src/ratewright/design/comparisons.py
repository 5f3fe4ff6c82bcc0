"""Resolving comparisons: wrapping both operands in the conversion that the columns' types call for."""

import math
from collections.abc import Mapping
from datetime import time
from itertools import pairwise

from ratewright.core.errors import FormulaError
from ratewright.core.phrases import format_suggestion
from ratewright.design.column_types import ISO_MONTH, ColumnType, is_subsequence
from ratewright.formula.calls import (
    MAX_QUOTED_LENGTH,
    build_expression_error,
    parse_comparison,
    strip_parentheses,
)
from ratewright.formula.conversions import Conversion, parse_conversion
from ratewright.formula.dates import parse_datetime, parse_time
from ratewright.formula.syntax import Chain, Constant, Name, Node, Unary, map_children, unparse

_DATES = {"date", "timestamp"}


def resolve_comparisons(node: Node, types: Mapping[str, ColumnType]) -> Node:
    """Return an expression whose value does not depend on how new rows store the compared columns.

    A column absent from `types` is compared as it is stored, as in version 1 files. Resolving is idempotent.
    """
    if parse_conversion(node):
        raise FormulaError(
            f"{unparse(node)[:MAX_QUOTED_LENGTH]} can only be one side of a comparison, such as x >= y."
        )
    if (comparison := parse_comparison(node)) is None:
        return map_children(node, lambda child: resolve_comparisons(child, types))
    left, operator, right = comparison
    operands = [_strip_conversion(left), _strip_conversion(right)]
    operand_types = [types.get(operand.name) if isinstance(operand, Name) else None for operand in operands]
    known_types = [column for column in operand_types if column]
    conversion = _find_explicit_conversion(node, [left, right], known_types)
    if conversion is None and known_types:
        conversion = _infer_conversion(node, operands, known_types, is_equality=operator in ("==", "!="))
    if conversion is not None:
        left, right = (_convert_operand(node, operand, conversion, types) for operand in operands)
    elif any(column.content == "time" and not column.is_text for column in known_types):
        left, right = (_normalize_time(node, operand) for operand in operands)
    else:
        left, right = (resolve_comparisons(operand, types) for operand in (left, right))
    return Chain(left, ((operator, right),))


def _strip_conversion(node: Node) -> Node:
    parsed = parse_conversion(strip_parentheses(node))
    return parsed[1] if parsed else strip_parentheses(node)


def _is_text_literal(node: Node) -> bool:
    return isinstance(node, Constant) and isinstance(node.value, str)


def _find_explicit_conversion(node: Node, operands: list[Node], types: list[ColumnType]) -> Conversion | None:
    """Return the conversion that the formula calls. R's as.Date("2024-12-31") only marks a literal."""
    parsed = [pair for operand in operands if (pair := parse_conversion(strip_parentheses(operand)))]
    conversions = {
        conversion
        for conversion, operand in parsed
        if isinstance(operand, Name)
        or not types
        or conversion not in map(Conversion, ("as.Date", "as.POSIXct"))
    }
    if len(conversions) > 1:
        raise build_expression_error(node, "the two sides have different conversions. Convert only one side.")
    if not conversions:
        return None
    conversion = conversions.pop()
    if conversion.is_temporal and conversion.time_zone is None:
        return Conversion(conversion.function, time_zone=_get_time_zone(types))
    return conversion


def _get_time_zone(types: list[ColumnType]) -> str | None:
    return next((column.time_zone for column in types if column.time_zone), None)


def _infer_conversion(
    node: Node, operands: list[Node], types: list[ColumnType], is_equality: bool
) -> Conversion | None:
    """Return the conversion for these columns, or None to compare the values as they are stored."""
    contents = {column.content for column in types}
    orders = {column.levels for column in types if column.levels}
    has_text_literal = any(map(_is_text_literal, operands))
    has_number = any(not isinstance(operand, Name) and not _is_text_literal(operand) for operand in operands)
    has_number |= any(column.content == "number" and not column.is_text for column in types)
    is_text = all(column.is_text for column in types)
    is_chronological = contents <= _DATES and all(
        _is_increasing(Conversion("as.POSIXct"), order) for order in orders
    )
    if is_chronological or any(column.content in _DATES and not column.is_text for column in types):
        if has_number:
            raise build_expression_error(
                node, 'a date is compared with a number. Quote the date, as in "2024-12-31".'
            )
        return Conversion("as.POSIXct" if "timestamp" in contents else "as.Date", (), _get_time_zone(types))
    is_numeric = contents == {"number"} and all(
        _is_increasing(Conversion("as_number"), order) for order in orders
    )
    if is_numeric and (has_number or not (has_text_literal or is_equality)):
        return Conversion("as_number") if any(column.is_text for column in types) else None
    if not is_text or (has_number and contents != {"number"}):
        return None  # Evaluation reports text compared with a number.
    if len(orders) == 1 and (has_text_literal or not is_equality or has_number):
        return Conversion("ordered", orders.pop())
    if is_equality:
        return None
    if orders:
        return Conversion("ordered", _merge_orders(node, *sorted(orders, key=len)))
    if is_numeric:
        return Conversion("as_number")
    if all(column.letters for column in types):
        return Conversion("ordered", max(tuple(column.letters) for column in types))
    literals = [str(operand.value) for operand in operands if isinstance(operand, Constant)]
    if contents == {"month"} and all(map(ISO_MONTH.fullmatch, literals)):
        return None
    name = next(unparse(operand) for operand in operands if isinstance(operand, Name))
    raise build_expression_error(
        node,
        f"{name} has no declared order, and alphabetical order may not be the intended one. Replace {name} "
        f'with ordered({name}, ["lowest", ..., "highest"]), make the column a polars Enum or an ordered '
        "pandas Categorical, or use group(). If it holds dates, write them as 2024-12-31.",
    )


def _is_increasing(conversion: Conversion, levels: tuple[str, ...]) -> bool:
    return all(low < high for low, high in pairwise(map(conversion.convert_literal, levels)))


def _merge_orders(node: Node, shorter: tuple[str, ...], longer: tuple[str, ...]) -> tuple[str, ...]:
    if not is_subsequence(shorter, longer):
        raise build_expression_error(
            node, "the columns declare different orders. Wrap one in ordered(x, [...]) to give the order."
        )
    return longer


def _convert_operand(
    node: Node, operand: Node, conversion: Conversion, types: Mapping[str, ColumnType]
) -> Node:
    match operand:
        case Unary("-", Constant(float(value))) if conversion.levels:
            operand = Constant(-value)
    if conversion.function == "as_number" and not (isinstance(operand, Name) or _is_text_literal(operand)):
        return resolve_comparisons(operand, types)
    if not isinstance(operand, Name | Constant):
        raise build_expression_error(
            node, f"{unparse(operand)} must be a column or {conversion.describe_domain()}."
        )
    if isinstance(operand, Constant):
        _check_literal(node, operand, conversion)
    return conversion.build_call(operand)


def _check_literal(node: Node, literal: Constant, conversion: Conversion) -> None:
    text = unparse(literal)
    if math.isnan(conversion.convert_literal(literal.value)):
        hint = format_suggestion(str(literal.value), conversion.levels)
        raise build_expression_error(node, f"{text} is not {conversion.describe_domain()}.{hint}")
    if not conversion.is_temporal or (value := parse_datetime(str(literal.value))) is None:
        return
    if conversion.function == "as.Date" and value.time() != time():
        raise build_expression_error(
            node,
            f"{text} has a time of day, but is compared with dates. Remove the time, or wrap the "
            "column in as.POSIXct() to take each date as midnight.",
        )
    if value.tzinfo and not conversion.time_zone:
        raise build_expression_error(
            node,
            f"{text} has a UTC offset, but the column has no time zone. Remove the offset, or wrap the "
            'column in as.POSIXct(x, tz="Europe/Paris") with its zone.',
        )


def _normalize_time(node: Node, operand: Node) -> Node:
    """Format a literal as the labels of a time column are, so that text order is time order."""
    if not isinstance(operand, Constant):
        return operand
    if (value := parse_time(str(operand.value))) is None:
        raise build_expression_error(node, f'{unparse(operand)} is not a time of day, such as "17:30".')
    return Constant(value.strftime("%H:%M:%S"))
