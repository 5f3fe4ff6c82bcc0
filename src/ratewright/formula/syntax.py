"""The syntax tree of a formula, its recursive-descent parser and its printer.

Operators have R's precedence. The text is never executed.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from ratewright.core.errors import FormulaError
from ratewright.core.phrases import format_shortest_number

# These bound the time and the recursion depth of parsing.
MAX_LENGTH = 200_000
MAX_NESTING = 30

_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>{_NAME})
    |(?P<quoted>`(?:[^`\\]|\\.)+`)|(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>\*\*|[<>=!]=|[-+*/:^~()\[\]{{}},=<>&|!])|(?P<space>\s+)|(?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# The binary operators, from the lowest precedence to the highest.
_PRECEDENCE_LEVELS = (("|",), ("&",), COMPARISONS, ("+", "-"), ("*", "/"), (":",))
_CONSTANTS = {"TRUE": True, "True": True, "FALSE": False, "False": False}


@dataclass(frozen=True)
class Name:
    """A reference to a column."""

    name: str


@dataclass(frozen=True)
class Constant:
    """A number, string or boolean literal."""

    value: float | str | bool


@dataclass(frozen=True)
class Unary:
    """A sign, a negation or, with the operator '(', a bracketed expression."""

    operator: str
    operand: "Node"


@dataclass(frozen=True)
class Chain:
    """Operands joined by operators of one precedence. It is flat, so long sums do not nest."""

    first: "Node"
    rest: tuple[tuple[str, "Node"], ...]


@dataclass(frozen=True)
class Call:
    """A function call, with its positional and keyword arguments."""

    function: str
    arguments: tuple["Node", ...]
    keywords: tuple[tuple[str, "Node"], ...] = ()


@dataclass(frozen=True)
class ListLiteral:
    """A list, written [a, b] or c(a, b)."""

    items: tuple["Node", ...]


@dataclass(frozen=True)
class DictLiteral:
    """A mapping, written {key: value}."""

    pairs: tuple[tuple["Node", "Node"], ...]


Node = Name | Constant | Unary | Chain | Call | ListLiteral | DictLiteral


def parse_formula(text: str) -> tuple[Node | None, Node]:
    """Return the left and right sides of a formula. The left is None if nothing precedes a `~`."""
    parser = _Parser(text)
    left = None
    right = None if parser.peek_kind() == "~" else parser.parse_expression()
    if right is None or parser.peek_kind() == "~":
        parser.expect_token("~")
        left = right
        right = parser.parse_expression()
    if parser.peek_kind() != "end":
        parser.raise_error("expected an operator such as + (put a name that holds spaces in `backticks`)")
    return left, right


class _Token(NamedTuple):
    """`kind` is the name of a group of `_TOKEN`, the text itself for a symbol, or "end"."""

    kind: str
    text: str
    position: int


class _Parser:
    """A cursor over the tokens. Each `parse_` method consumes one production of the grammar."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise FormulaError(f'A formula is text such as "claims ~ age", not a {type(text).__name__}.')
        if len(text) > MAX_LENGTH:
            raise FormulaError(
                f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}. "
                "Move long groupings into columns of the data."
            )
        self.text = text
        self.index = 0
        self.depth = 0
        self.tokens = [
            _Token(match[0] if match.lastgroup == "symbol" else str(match.lastgroup), match[0], match.start())
            for match in _TOKEN.finditer(text)
            if match.lastgroup != "space"
        ] + [_Token("end", "", len(text))] * 2  # The parser looks two tokens ahead.

    def peek_kind(self, offset: int = 0) -> str:
        return self.tokens[self.index + offset].kind

    def consume_token(self) -> str:
        self.index += 1
        return self.tokens[self.index - 1].text

    def expect_token(self, symbol: str) -> None:
        if self.peek_kind() != symbol:
            self.raise_error(f"expected {symbol}")
        self.consume_token()

    def raise_error(self, problem: str) -> NoReturn:
        kind, text, position = self.tokens[self.index]
        if kind == "other":
            problem = (
                "this quote is never closed" if text in "`\"'" else f"{text!r} is an unexpected character"
            )
        start = max(0, position - 60)
        excerpt = re.sub(r"\s", " ", self.text[start : position + 30])
        raise FormulaError(
            f"Cannot read the formula at position {position + 1}: {problem}.\n"
            f"  {excerpt}\n  {' ' * (position - start)}^"
        )

    def parse_expression(self, level: int = 0) -> Node:
        if level == len(_PRECEDENCE_LEVELS):
            return self.parse_unary()
        first = self.parse_expression(level + 1)
        rest = []
        while self.peek_kind() in _PRECEDENCE_LEVELS[level]:
            rest.append((self.consume_token(), self.parse_expression(level + 1)))
        return Chain(first, tuple(rest)) if rest else first

    def parse_unary(self) -> Node:
        self.depth += 1
        if self.depth > MAX_NESTING:
            self.raise_error(f"it nests more than {MAX_NESTING} deep, so compute this part as a column")
        node: Node
        if self.peek_kind() == "!":  # As in R, `!a == b` negates the comparison.
            node = Unary(self.consume_token(), self.parse_expression(_PRECEDENCE_LEVELS.index(COMPARISONS)))
        elif self.peek_kind() in ("+", "-"):
            node = Unary(self.consume_token(), self.parse_unary())
        else:
            node = self.parse_atom()
            if self.peek_kind() in ("^", "**"):
                self.consume_token()
                node = Chain(node, (("^", self.parse_unary()),))
        self.depth -= 1
        return node

    def parse_atom(self) -> Node:
        kind, text, _ = self.tokens[self.index]
        if kind not in ("number", "text", "quoted", "name", "(", "[", "{"):
            self.raise_error("expected a column, a number or a function")
        if kind == "number" and math.isinf(float(text)):
            self.raise_error("this number is too large")
        self.consume_token()
        if kind == "number":
            return Constant(float(text))
        if kind in ("text", "quoted"):
            unescaped = re.sub(r"\\([\\`'\"])", r"\1", text[1:-1])
            return Constant(unescaped) if kind == "text" else Name(unescaped)
        if kind == "(":
            node = Unary("(", self.parse_expression())
            self.expect_token(")")
            return node
        if kind == "[":
            return ListLiteral(tuple(self.parse_expression() for _ in self.iterate_entries("]")))
        if kind == "{":
            return DictLiteral(tuple(self.parse_pair() for _ in self.iterate_entries("}")))
        if self.peek_kind() == "(":
            return self.parse_call(text)
        return Constant(_CONSTANTS[text]) if text in _CONSTANTS else Name(text)

    def iterate_entries(self, closing_bracket: str) -> Iterator[None]:
        """Yield once for each comma-separated entry, which the caller parses, then consume the bracket."""
        while self.peek_kind() != closing_bracket:
            yield
            if self.peek_kind() == ",":
                self.consume_token()
            elif self.peek_kind() != closing_bracket:
                self.raise_error(f"expected a comma or {closing_bracket}")
        self.consume_token()

    def parse_pair(self) -> tuple[Node, Node]:
        key = self.parse_unary()
        self.expect_token(":")
        return key, self.parse_expression()

    def parse_call(self, function: str) -> Node:
        self.expect_token("(")
        arguments = []
        keywords = []
        for _ in self.iterate_entries(")"):
            if self.peek_kind() == "name" and self.peek_kind(1) == "=":
                keyword = self.consume_token()
                self.expect_token("=")
                keywords.append((keyword, self.parse_expression()))
            else:
                arguments.append(self.parse_expression())
        if function == "c" and not keywords:  # R's syntax for a list
            return ListLiteral(tuple(arguments))
        return Call(function, tuple(arguments), tuple(keywords))


def unparse(node: Node) -> str:
    """Return the canonical text of an expression, spaced as R prints it. It parses to the same tree."""
    match node:
        case Name(name):
            return name if re.fullmatch(_NAME, name) and name not in _CONSTANTS else _quote_text(name, "`")
        case Constant(bool(value)):
            return str(value).upper()
        case Constant(value):
            return _quote_text(value, '"') if isinstance(value, str) else format_shortest_number(value)
        case Unary(operator, operand):
            return f"{operator}{unparse(operand)}{')' if operator == '(' else ''}"
        case Chain(first, rest):
            return unparse(first) + "".join(
                (operator if operator in "/^:" else f" {operator} ") + unparse(operand)
                for operator, operand in rest
            )
        case Call(function, arguments, keywords):
            parts = [*map(unparse, arguments), *(f"{key} = {unparse(value)}" for key, value in keywords)]
            return f"{function}({', '.join(parts)})"
        case ListLiteral(items):
            return f"[{', '.join(map(unparse, items))}]"
        case DictLiteral(pairs):
            return f"{{{', '.join(f'{unparse(key)}: {unparse(value)}' for key, value in pairs)}}}"


def _quote_text(text: str, quote: str) -> str:
    return quote + text.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote


def list_column_names(node: Node) -> list[str]:
    """Return the distinct columns that an expression reads, in order of appearance."""
    return list(dict.fromkeys(child.name for child in walk_nodes(node) if isinstance(child, Name)))


def substitute_names(node: Node, replacement: Callable[[str], Node]) -> Node:
    """Return the tree with each column name replaced by `replacement(name)`."""
    if isinstance(node, Name):
        return replacement(node.name)
    return map_children(node, lambda child: substitute_names(child, replacement))


def map_children(node: Node, transform: Callable[[Node], Node]) -> Node:
    """Return `node` with `transform` applied to each operand or argument. Lists hold only literals."""
    match node:
        case Unary(operator, operand):
            return Unary(operator, transform(operand))
        case Chain(first, rest):
            return Chain(transform(first), tuple((operator, transform(child)) for operator, child in rest))
        case Call(function, arguments, keywords):
            positional = tuple(map(transform, arguments))
            return Call(function, positional, tuple((key, transform(value)) for key, value in keywords))
    return node


def walk_nodes(node: Node) -> Iterator[Node]:
    """Yield `node` and all its operands and arguments, recursively, in order of appearance."""
    yield node
    match node:
        case Unary(_, operand):
            yield from walk_nodes(operand)
        case Chain(first, rest):
            for child in (first, *(operand for _, operand in rest)):
                yield from walk_nodes(child)
        case Call(_, arguments, keywords):
            for child in (*arguments, *(value for _, value in keywords)):
                yield from walk_nodes(child)
