"""Translating the expressions of a formula into SQL, PMML or spreadsheet formulas."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

from ratewright.core.columns import ColumnKind
from ratewright.core.errors import DataError
from ratewright.formula.calls import ARITHMETIC, bind_arguments, parse_comparison
from ratewright.formula.conversions import Conversion, parse_conversion
from ratewright.formula.dates import parse_datetime, parse_time_zone
from ratewright.formula.syntax import COMPARISONS, Call, Chain, Constant, Name, Node, Unary, unparse
from ratewright.rating.axes import Levels

MAX_EXPRESSION_LENGTH = 1_000_000

# A calendar date, a wall-clock time that ignores any UTC offset, or a point in time that applies it.
TimeType = Literal["date", "timestamp", "instant"]


class ExpressionEmitter(ABC):
    """Translates a formula's expression into a target language. Values are numbers or text, and TRUE is 1.

    Attributes
    ----------
    language : str
        The name of the language, for error messages.
    templates : mapping of str to str
        A format string for each of + - * / ^, the comparisons, log, exp, sqrt, abs, min, max, `if` and `same`
        (equality of text). Each gives a missing value or an error if an operand is missing or the result is
        undefined.
    column_kinds : mapping of str to str
        The kind of each column that the expressions read.
    """

    language: str
    templates: Mapping[str, str]

    def __init__(self, column_kinds: Mapping[str, ColumnKind]) -> None:
        self.column_kinds = column_kinds

    @abstractmethod
    def emit_column(self, name: str) -> str:
        """Return the value of a column, as a number or as text according to its kind."""

    @abstractmethod
    def emit_number(self, value: float) -> str:
        """Return a number literal."""

    @abstractmethod
    def emit_text(self, value: str) -> str:
        """Return a text literal."""

    @abstractmethod
    def emit_index(self, name: str, keys: list[float | str]) -> str:
        """Return the index of a column's value in `keys`, or a missing value."""

    @abstractmethod
    def emit_parsed_number(self, name: str) -> str:
        """Return a text column as a number."""

    @abstractmethod
    def emit_time(self, time_type: TimeType, operand: str | datetime) -> str:
        """Return a named column or a literal in a form that the comparisons can order."""

    @abstractmethod
    def emit_offset_test(self, name: str) -> str:
        """Return a condition, for the `if` template, that a column's value has a UTC offset."""

    def mask_nan(self, operand: str) -> str:
        """Return `operand` with NaN as a missing value, in a language that distinguishes them."""
        return operand

    def emit_operation(self, operation: str, *operands: str) -> str:
        """Return the template of `operation`, filled with `operands`."""
        if operation in (*COMPARISONS, "min", "max"):
            operands = tuple(map(self.mask_nan, operands))
        result = self.templates[operation].format(*operands)
        if len(result) > MAX_EXPRESSION_LENGTH:
            raise DataError(
                f"An expression is too deep for {self.language}. Compute it as a column, and refit."
            )
        return result

    def emit_expression(self, node: Node) -> str:
        """Return the translation of `node`, or raise DataError if the language cannot express it."""
        zero = self.emit_number(0)
        if comparison := parse_comparison(node):
            left = parse_conversion(comparison[0])
            right = parse_conversion(comparison[2])
            if left and right and left[0].is_temporal:
                return self._emit_time_comparison(left[0], comparison[1], [left[1], right[1]])
        match node:
            case Call() if (parsed := parse_conversion(node)) and not parsed[0].is_temporal:
                return self._emit_conversion(*parsed)
            case Name(name):
                return self.emit_column(name)
            case Constant(value):
                return self.emit_text(value) if isinstance(value, str) else self.emit_number(float(value))
            case Unary("!", operand):
                return self.emit_operation("==", self.emit_expression(operand), zero)
            case Unary(operator, operand):
                return (
                    self.emit_operation("-", zero, self.emit_expression(operand))
                    if operator == "-"
                    else self.emit_expression(operand)
                )
            case Chain(first, rest) if self._is_text(first):
                if rest[0][0] not in ("==", "!="):
                    raise DataError(
                        f"{unparse(node)} puts text in order, which {self.language} may do differently. "
                        "Use group(), or ordered() to give the order, and refit."
                    )
                is_equal = self.emit_operation(
                    "same", self.emit_expression(first), self.emit_expression(rest[0][1])
                )
                return (
                    is_equal
                    if rest[0][0] == "=="
                    else self.emit_operation("-", self.emit_number(1), is_equal)
                )
            case Chain(first, rest) if rest[0][0] != ":":
                result = self.emit_expression(first)
                for operator, operand in rest:
                    result = self._emit_operator(operator, result, self.emit_expression(operand))
                return result
            case Call(function) if function in ARITHMETIC:
                return self._emit_call(
                    function,
                    {key: self.emit_expression(argument) for key, argument in bind_arguments(node).items()},
                )
        raise DataError(
            f"{unparse(node)} is not a value that {self.language} can compute. Save the tariff again."
        )

    def _emit_conversion(self, conversion: Conversion, operand: Node) -> str:
        if isinstance(operand, Constant):
            return self.emit_number(conversion.convert_literal(operand.value))
        assert isinstance(operand, Name)
        if conversion.levels:
            axis = Levels(operand.name, operand, self.column_kinds[operand.name], conversion.levels)
            return self.emit_index(operand.name, get_level_keys(axis))
        return self.emit_parsed_number(operand.name)

    def _emit_time_comparison(self, conversion: Conversion, operator: str, operands: list[Node]) -> str:
        time_zone = parse_time_zone(conversion.time_zone) if conversion.time_zone else None

        def emit_operand(time_type: TimeType, operand: Node) -> str:
            if isinstance(operand, Name):
                return self.emit_time(time_type, operand.name)
            if not isinstance(operand, Constant) or (value := parse_datetime(str(operand.value))) is None:
                raise DataError(f"{unparse(operand)} is not a date. Save the tariff again.")
            if time_zone:
                value = value if value.tzinfo else value.replace(tzinfo=time_zone)
                value = value.astimezone(UTC if time_type == "instant" else time_zone)
            return self.emit_time(time_type, value if time_type == "instant" else value.replace(tzinfo=None))

        def emit_comparison(time_type: TimeType) -> str:
            return self.templates[operator].format(
                *(emit_operand(time_type, operand) for operand in operands)
            )

        if time_zone is None:
            return emit_comparison("date" if conversion.function == "as.Date" else "timestamp")
        if conversion.function == "as.Date":
            raise DataError(
                f"{self.language} cannot convert {unparse(operands[0])} to dates in the time zone "
                f"{conversion.time_zone}. Compare it without as.Date(), and refit."
            )
        # Time zone rules are not portable, so only a literal is converted between wall-clock time and UTC.
        with_offset = emit_comparison("instant")
        without_offset = emit_comparison("timestamp")
        tests = [self.emit_offset_test(operand.name) for operand in operands if isinstance(operand, Name)]
        if len(tests) == 2:
            missing = self.emit_operation("/", self.emit_number(1), self.emit_number(0))
            with_offset = self.emit_operation("if", tests[1], with_offset, missing)
            without_offset = self.emit_operation("if", tests[1], missing, without_offset)
        return self.emit_operation("if", tests[0], with_offset, without_offset) if tests else with_offset

    def _is_text(self, node: Node) -> bool:
        match node:
            case Unary("(", inner) | Call("I", (inner,)):
                return self._is_text(inner)
            case Name(name):
                return self.column_kinds[name] not in ("number", "boolean")
        return isinstance(node, Constant) and isinstance(node.value, str)

    def _emit_operator(self, operator: str, left: str, right: str) -> str:
        # As arithmetic, because the AND and OR of SQL and PMML can have an answer when one side is missing.
        if operator == "&":
            return self.emit_operation("!=", self.emit_operation("*", left, right), self.emit_number(0))
        if operator == "|":
            magnitude_sum = self.emit_operation(
                "+", self.emit_operation("abs", left), self.emit_operation("abs", right)
            )
            return self.emit_operation("!=", magnitude_sum, self.emit_number(0))
        return self.emit_operation(operator, left, right)

    def _emit_call(self, function: str, arguments: dict[str, str]) -> str:
        x = arguments["x"]
        if function == "log1p":
            return self.emit_operation("log", self.emit_operation("+", self.emit_number(1), x))
        if function == "hinge":
            return self.emit_operation(
                "max", self.emit_operation("-", x, arguments["knot"]), self.emit_number(0)
            )
        if function == "clip":
            x = self.emit_operation("max", x, arguments["low"]) if "low" in arguments else x
            return self.emit_operation("min", x, arguments["high"]) if "high" in arguments else x
        return x if function == "I" else self.emit_operation(function, x)


def get_level_keys(axis: Levels) -> list[float | str]:
    """Return the value that the axis's translated input has at each level."""
    if axis.kind == "boolean":
        return [float(level == "TRUE") for level in axis.levels]
    return [float(level) if axis.kind == "number" else level for level in axis.levels]
