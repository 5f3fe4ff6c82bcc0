"""Evaluation of the expressions inside a formula's calls, on a batch of rows, in float64."""

import operator
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import (
    BOOLEAN_LABELS,
    MISSING_BOOLEAN_CODE,
    Column,
    ColumnBatch,
    DictionaryColumn,
    convert_to_floats,
    is_missing,
    is_number,
)
from ratewright.core.errors import DataError, FormulaError
from ratewright.formula.calls import ARITHMETIC, bind_arguments
from ratewright.formula.conversions import Conversion, parse_conversion
from ratewright.formula.syntax import Call, Chain, Constant, Name, Node, Unary, unparse

_ARITHMETIC_OPERATORS: dict[str, Any] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": operator.pow,
}
_BOOLEAN_OPERATORS: dict[str, Any] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&": np.logical_and,
    "|": np.logical_or,
}
_FUNCTIONS: dict[str, Callable[..., FloatArray]] = {
    "log": lambda x: np.log(x),
    "log1p": lambda x: np.log1p(x),
    "exp": lambda x: np.exp(x),
    "sqrt": lambda x: np.sqrt(x),
    "abs": lambda x: np.abs(x),
    "clip": lambda x, low=-np.inf, high=np.inf: np.clip(x, low, high),
    "hinge": lambda x, knot: np.maximum(x - knot, 0.0),
}


def evaluate_expression(node: Node, batch: ColumnBatch) -> Column:
    """Return the value of an expression in each row. A missing operand gives a missing result."""
    match node:
        case Name(name):
            return batch.columns[name]
        case Constant(str(text)):
            return DictionaryColumn(np.zeros(len(batch), np.uint8), np.array([text], object), "text")
        case Constant(value):
            return np.broadcast_to(float(value), len(batch))
        case Unary("!", operand):
            return _apply_boolean_operator(
                "==", _evaluate_numbers(operand, batch), np.zeros(len(batch)), node
            )
        case Unary("-", operand):
            return -_evaluate_numbers(operand, batch)
        case Unary(_, operand):
            return evaluate_expression(operand, batch)
        case Chain(first, rest) if rest[0][0] in _ARITHMETIC_OPERATORS:
            result = _evaluate_numbers(first, batch)
            for symbol, operand in rest:
                right = _evaluate_numbers(operand, batch)
                result = _ARITHMETIC_OPERATORS[symbol](
                    result, right[:1] if isinstance(operand, Constant) else right
                )
            return result
        case Chain(first, rest) if rest[0][0] in _BOOLEAN_OPERATORS:
            if len(rest) > 1 and rest[0][0] not in "&|":
                raise FormulaError(f"{unparse(node)} chains comparisons. Write it as (a < x) & (x < b).")
            column = evaluate_expression(first, batch)
            for symbol, operand in rest:
                column = _apply_boolean_operator(symbol, column, evaluate_expression(operand, batch), node)
            return column
        case Call() if parsed := parse_conversion(node):
            conversion, operand = parsed
            return conversion.convert_column(evaluate_expression(operand, batch))
        case Call(function):
            arguments = bind_arguments(node)
            if function not in ARITHMETIC:
                raise FormulaError(f"{function}() defines a term, so it cannot be used in arithmetic.")
            if function == "I":
                return evaluate_expression(arguments["x"], batch)
            values = {name: _evaluate_numbers(argument, batch) for name, argument in arguments.items()}
            if np.any(np.greater(values.get("low", -np.inf), values.get("high", np.inf))):
                raise FormulaError(f"In {unparse(node)}, low is above high. Swap them.")
            return _FUNCTIONS[function](**values)
    raise FormulaError(f"{unparse(node)} is not a value. Use columns, numbers, + - * / ^ and comparisons.")


def _evaluate_numbers(node: Node, batch: ColumnBatch) -> FloatArray:
    return require_numbers(unparse(node), evaluate_expression(node, batch), batch)


def require_numbers(name: str, column: Column, batch: ColumnBatch) -> FloatArray:
    """Return `column` as floats, or raise a DataError that shows its first non-numeric value."""
    if (values := convert_to_floats(column)) is not None:
        return values
    assert isinstance(column, DictionaryColumn)
    is_text = np.array([label is not None and not is_number(label) for label in column.values])[column.codes]
    row = int(np.argmax(is_text if is_text.any() else ~is_missing(column)))
    remedy = "Correct it" if is_text.any() else "Convert the column to numbers"
    if column.kind == "date":
        remedy = "Derive a number from it, such as a year or an age"
    raise DataError(
        f"{name} must be numbers, but holds {'dates' if column.kind == 'date' else 'text'} "
        f"({column.values[column.codes[row]]!r} in row {batch.row_indices[row] + 1}). {remedy}."
    )


def _apply_boolean_operator(symbol: str, left: Column, right: Column, node: Node) -> DictionaryColumn:
    """Compare or combine two columns. The result has the code 0 for false, 1 for true and 2 for missing."""
    left_numbers, right_numbers = map(convert_to_floats, (left, right))
    if left_numbers is not None and right_numbers is not None:
        result = _BOOLEAN_OPERATORS[symbol](left_numbers, right_numbers)
    elif symbol not in "&|" and _holds_labels(left) and _holds_labels(right):
        # Rank the labels of both sides together, so that the rows are compared as integers.
        labels = sorted({*left.values, *right.values} - {None})
        ranks = {None: 0} | {label: index for index, label in enumerate(labels)}
        result = _BOOLEAN_OPERATORS[symbol](
            *(np.array([ranks[label] for label in side.values])[side.codes] for side in (left, right))
        )
    elif is_missing(left).all() or is_missing(right).all():  # An entirely missing column has no type.
        result = np.zeros(len(left), bool)
    elif symbol not in "&|" and _holds_numbers(left) and _holds_numbers(right):
        result = _BOOLEAN_OPERATORS[symbol](*map(Conversion("as_number").convert_column, (left, right)))
    else:
        raise DataError(f"{unparse(node)} compares text with a number. Give both sides the same type.")
    codes = result.view(np.uint8)
    codes[is_missing(left) | is_missing(right)] = MISSING_BOOLEAN_CODE
    return DictionaryColumn(codes, BOOLEAN_LABELS, "boolean")


def _holds_numbers(column: Column) -> bool:
    """Return True if every value is a number or its text, as when new rows store numbers as categories."""
    return bool((np.isnan(Conversion("as_number").convert_column(column)) == is_missing(column)).all())


def _holds_labels(column: Column) -> TypeGuard[DictionaryColumn]:
    return isinstance(column, DictionaryColumn) and column.kind not in ("number", "boolean")
