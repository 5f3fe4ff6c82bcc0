"""The functions that a formula may call, and the binding and validation of their arguments."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from ratewright.core.errors import FormulaError
from ratewright.core.phrases import format_suggestion
from ratewright.formula.syntax import (
    COMPARISONS,
    Call,
    Chain,
    Constant,
    DictLiteral,
    ListLiteral,
    Name,
    Node,
    Unary,
    unparse,
    walk_nodes,
)

# Parameters in positional order. A `?` marks an optional one.
ARITHMETIC = {
    **dict.fromkeys(["I", "log", "log1p", "exp", "sqrt", "abs"], "x"),
    "clip": "x low? high?",
    "hinge": "x knot",
}
# These give one side of a comparison its type.
CONVERSIONS = {"ordered": "x levels", "as.Date": "x tz?", "as.POSIXct": "x tz?", "as_number": "x"}
# The functions that make terms are not here: `design.terms.registry` adds their signatures.
SIGNATURES = ARITHMETIC | CONVERSIONS | {"offset": "x"}
# A larger penalty strength or weight overflows in the solver.
MAX_STRENGTH = 1e100
# An error message quotes this many characters of an expression.
MAX_QUOTED_LENGTH = 200
_R_FUNCTION_REPLACEMENTS = {
    "cbind": "the successes as the response, with trials=",
    "relevel": "C(x, base=)",
    "cut": "band()",
    "pmin": "clip()",
    "pmax": "clip()",
}


def bind_arguments(call: Call, signatures: Mapping[str, str] = SIGNATURES) -> dict[str, Node]:
    """Return the arguments of `call` by parameter name, or raise FormulaError if they do not match."""
    if call.function not in signatures:
        replacement = _R_FUNCTION_REPLACEMENTS.get(call.function)
        hint = f" Use {replacement}." if replacement else format_suggestion(call.function, signatures)
        raise FormulaError(
            f"{call.function}() is not a formula function.{hint} The functions are {', '.join(signatures)}."
        )
    names, required_names, usage = _parse_signature(call.function, signatures[call.function])
    if len(call.arguments) > len(names):
        raise FormulaError(f"{unparse(call)} has too many arguments. {usage}")
    bound = dict(zip(names, call.arguments, strict=False))
    for keyword, value in call.keywords:
        name = keyword.replace("Boundary.knots", "boundary_knots")
        if name in bound:
            raise FormulaError(f"{unparse(call)} gives {name} twice. {usage}")
        if name not in names:
            raise FormulaError(
                f"{unparse(call)} has no option {name}.{format_suggestion(name, names)} {usage}"
            )
        bound[name] = value
    for name in required_names:
        if name not in bound:
            raise FormulaError(f"{unparse(call)} lacks {name}. {usage}")
    return bound


@cache
def _parse_signature(function: str, signature: str) -> tuple[list[str], list[str], str]:
    """Return the names of all parameters and of the required ones, and a sentence that shows their use."""
    parameters = signature.split()
    usage = f"It is written {function}({', '.join(parameters).replace('?', '=')})."
    return [name.rstrip("?") for name in parameters], [name for name in parameters if "?" not in name], usage


def build_expression_error(node: Node, problem: str) -> FormulaError:
    """Return an error that quotes `node`, followed by `problem`."""
    return FormulaError(f"In {unparse(node)[:MAX_QUOTED_LENGTH]}, {problem}")


def strip_parentheses(node: Node) -> Node:
    """Return an expression without the I() or parentheses around it."""
    match node:
        case Call("I"):
            return strip_parentheses(bind_arguments(node)["x"])
        case Unary("(", operand):
            return strip_parentheses(operand)
    return node


def parse_comparison(node: Node) -> tuple[Node, str, Node] | None:
    """Return the left operand, operator and right operand, or None if `node` is not one comparison."""
    match node:
        case Chain(left, ((operator, right),)) if operator in COMPARISONS:
            return left, operator, right
    return None


def find_comparisons(node: Node) -> list[tuple[Node, str, Node]]:
    """Return the left operand, operator and right operand of every comparison within `node`."""
    return [comparison for comparison in map(parse_comparison, walk_nodes(node)) if comparison]


def _evaluate_literal(node: Node) -> Any:
    match node:
        case Constant(value):
            return value
        case Unary("-" | "+" as sign, Constant(float(value))):
            return -value if sign == "-" else value
        case ListLiteral(items):
            return [_evaluate_literal(item) for item in items]
        case DictLiteral(pairs) if all(isinstance(key, Constant | Unary) for key, _ in pairs):
            entries = {_evaluate_literal(key): _evaluate_literal(value) for key, value in pairs}
            if len(entries) < len(pairs):
                raise FormulaError(f"{unparse(node)} has a key twice. Give each once.")
            return entries
    hint = f' For text, write "{node.name}" in quotes.' if isinstance(node, Name) else ""
    raise FormulaError(f"{unparse(node)} must be a number, quoted text or a list of them.{hint}")


class CallOptions:
    """The literal arguments of one call. Each `get_` method validates one, and returns it or its default."""

    def __init__(self, call: Call, signatures: Mapping[str, str] = SIGNATURES) -> None:
        """Bind the arguments of `call` to its entry in `signatures`."""
        self.call = call
        self.nodes = bind_arguments(call, signatures)

    def build_error(self, problem: str) -> FormulaError:
        """Return an error that quotes the call, followed by `problem`."""
        return build_expression_error(self.call, f"{problem}.")

    def get_literal(self, name: str, expected_type: Any, description: str, default: Any = None) -> Any:
        """Return a literal of `expected_type`. `description` names that type in the error."""
        if name not in self.nodes:
            return default
        value = _evaluate_literal(self.nodes[name])
        if not isinstance(value, expected_type):
            raise self.build_error(f"{name} must be {description}")
        return value

    def get_integer(self, name: str, minimum: int, maximum: int, default: int | None = None) -> Any:
        """Return an integer from `minimum` to `maximum`."""
        value = self.get_literal(name, float, "an integer", default)
        if value is not None and not (value == int(value) and minimum <= value <= maximum):
            raise self.build_error(f"{name} must be an integer from {minimum} to {maximum:,}")
        return None if value is None else int(value)

    def get_increasing_numbers(self, name: str) -> tuple[float, ...] | None:
        """Return a strictly increasing list of numbers, or one number, as a tuple."""
        value = self.get_literal(name, list | float, "a list of numbers such as [25, 35]")
        if value is None:
            return None
        values = [value] if isinstance(value, float) else value
        if not all(isinstance(number, float) for number in values) or values != sorted(set(values)):
            raise self.build_error(f"{name} must be numbers in increasing order")
        return tuple(values)

    def get_level(self, name: str, default: str | None = None) -> Any:
        """Return a factor level: text, a number or a boolean."""
        return self.get_literal(name, str | float | bool, "a level, with text in quotes", default)

    def get_strength(self) -> Any:
        """Return the positive `strength`, or None if the fit is to choose it."""
        value = self.get_literal("strength", float, "a positive number")
        if value is not None and not 0 < value < MAX_STRENGTH:
            raise self.build_error(f"strength must be a positive number below {MAX_STRENGTH:g}")
        return value

    def get_monotone_sign(self) -> int:
        """Return 1 for an increasing term, -1 for a decreasing one, and otherwise 0."""
        signs = {None: 0, "increasing": 1, "decreasing": -1}
        value = self.get_literal("monotone", str, '"increasing" or "decreasing"')
        if value not in signs:
            raise self.build_error('monotone must be "increasing" or "decreasing"')
        return signs[value]
