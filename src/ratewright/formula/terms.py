"""R's algebra of terms: from a syntax tree to an ordered list of main effects and interactions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ratewright.core.errors import FormulaError
from ratewright.formula.syntax import (
    Call,
    Chain,
    Constant,
    Name,
    Node,
    Unary,
    list_column_names,
    parse_formula,
    substitute_names,
    unparse,
)

# Bounds the time and memory of an expansion, which can grow exponentially with the formula's length.
MAX_TERMS = 2_000
# These calls add a known amount to the linear predictor, and have no coefficients.
OFFSET_FUNCTIONS = ("offset", "fixed")

# The labels of the variables that multiply to make a term.
FormulaTerm = tuple[str, ...]
# An insertion-ordered set of terms.
_TermSet = dict[frozenset[str], None]


def format_term_label(term: FormulaTerm) -> str:
    """Return the label of a term, such as "age:area"."""
    return ":".join(term)


@dataclass(frozen=True)
class Formula:
    """A formula after expansion.

    Attributes
    ----------
    response : Node or None
        The left side.
    terms : tuple of tuple of str
        The main effects and interactions, in increasing order of interaction.
    offsets : tuple of str
        The labels of the `offset()` and `fixed()` calls.
    intercept : bool
        Whether the model has an intercept.
    variables : dict of str to Node
        The expression for each label, in order of appearance.
    original_right_side : str or None
        The right side as given. It is kept only if `right_side` would parse to other interaction labels.
    """

    response: Node | None
    terms: tuple[FormulaTerm, ...]
    offsets: tuple[str, ...]
    intercept: bool
    variables: dict[str, Node]
    original_right_side: str | None = None

    @property
    def right_side(self) -> str:
        """The right side as a sum of terms."""
        labels = [*map(format_term_label, self.terms), *self.offsets]
        return " + ".join((labels or ["1"]) if self.intercept else ["0", *labels])

    @property
    def expressions(self) -> list[Node]:
        """The response, if there is one, and the variables."""
        return [*filter(None, [self.response]), *self.variables.values()]

    @property
    def column_names(self) -> list[str]:
        """The columns of each of `expressions`, with repeats."""
        return [name for node in self.expressions for name in list_column_names(node)]

    def __str__(self) -> str:
        left_side = unparse(self.response) if self.response else ""
        return f"{left_side} ~ {self.original_right_side or self.right_side}".lstrip()

    def with_terms(
        self, terms: Iterable[FormulaTerm], new_variables: dict[str, Node] | None = None
    ) -> "Formula":
        """Return the formula that is the sum of `terms`. `new_variables` defines any labels that it lacks."""
        ordered = sorted(terms, key=len)
        nodes = self.variables | (new_variables or {})
        variables = {name: nodes[name] for term in [*ordered, self.offsets] for name in term}
        return replace(
            self,
            terms=_order_term_variables(ordered, variables),
            variables=variables,
            original_right_side=None,
        )


def _order_term_variables(
    terms: Iterable[Iterable[str]], variables: Iterable[str]
) -> tuple[FormulaTerm, ...]:
    """Sort the variables within each term by their first appearance in the formula, as R does."""
    indices = {name: index for index, name in enumerate(variables)}
    return tuple(tuple(sorted(term, key=indices.__getitem__)) for term in terms)


def expand_formula(response: Node | None, right: Node, dot_columns: Sequence[str] = ()) -> Formula:
    """Expand the right side into terms. A `.` stands for the sum of `dot_columns`."""
    expander = _TermExpander(dot_columns)
    ordered = _order_term_variables(expander.expand_node(right, is_added=True), expander.variables)
    offset_labels = {
        label
        for label, node in expander.variables.items()
        if isinstance(node, Call) and node.function in OFFSET_FUNCTIONS
    }
    for term in ordered:
        if len(term) > 1 and offset_labels.intersection(term):
            raise FormulaError(
                f"{format_term_label(term)} puts a known effect in an interaction. Add it as a separate term."
            )
        if response is not None and term == (unparse(response),):
            raise FormulaError(f"{term[0]} is on both sides of the formula. Remove it from the right.")
    offsets = tuple(term[0] for term in ordered if term[0] in offset_labels)
    terms = tuple(term for term in sorted(ordered, key=len) if term[0] not in offset_labels)
    formula = Formula(response, (), offsets, expander.has_intercept, expander.variables).with_terms(terms)
    if formula.terms == terms:
        return formula
    if dot_columns:  # The saved text must parse without the data.
        dot_text = " + ".join(unparse(Name(name)) for name in dot_columns)
        right = _substitute_dot(right, parse_formula(f"({dot_text})")[1])
    return replace(formula, terms=terms, original_right_side=unparse(right))


def parse_with_unique_spellings(
    text: str, get_key: Callable[[str], str], known_names: Iterable[str] = ()
) -> tuple[Node | None, Node]:
    """Parse a formula, and spell each column as in `known_names` or else as at its first mention.

    Terms are compared as text, so "Age" and "age" must not both remain if `get_key` says they are one column.
    """
    spellings = {get_key(name): name for name in known_names}

    def respell_name(name: str) -> Node:
        return Name(spellings.setdefault(get_key(name), name))

    left, right = parse_formula(text)
    return left and substitute_names(left, respell_name), substitute_names(right, respell_name)


def update_formula(formula: Formula, change: str, get_key: Callable[[str], str] = str) -> Formula:
    """Apply a change such as `~ . - area`, in which a `.` stands for the same side of `formula`."""
    left, right = parse_with_unique_spellings(change, get_key, formula.column_names)
    if left is not None and formula.response is not None:
        left = _substitute_dot(left, formula.response)
    right = _substitute_dot(right, Unary("(", parse_formula(formula.right_side)[1]))
    updated = expand_formula(left or formula.response, right)
    return updated.with_terms(updated.terms)  # Like R's `update`, return a plain sum of terms.


def _substitute_dot(node: Node, replacement: Node) -> Node:
    return substitute_names(node, lambda name: replacement if name == "." else Name(name))


@dataclass
class _TermExpander:
    """Evaluates the operators of a right side on sets of terms, and records its variables and intercept."""

    dot_columns: Sequence[str]
    variables: dict[str, Node] = field(default_factory=dict)
    has_intercept: bool = True
    operation_count: int = 0

    def expand_node(self, node: Node, is_added: bool) -> _TermSet:
        """Return the terms of `node`. `is_added` is False under an odd number of minus signs."""
        match node:
            case Constant(float(value)) if value in (0, 1):
                self.has_intercept = bool(value) == is_added
                return {}
            case Name("."):
                return self.compute_union(*(self.register_variable(Name(name)) for name in self.dot_columns))
            case Name() | Call():
                return self.register_variable(node)
            case Unary("(" | "+", operand):
                return self.expand_node(operand, is_added)
            case Unary("-", operand):
                self.expand_node(operand, not is_added)
                return {}
            case Chain(first, (("^", Constant(float(order))),)) if order >= 1 and order.is_integer():
                base = terms = self.expand_node(first, is_added)
                for _ in range(min(int(order), len(base)) - 1):
                    terms = self.compute_union(terms, self.compute_product(terms, base))
                return terms
            case Chain(first, rest) if rest[0][0] in ("+", "-", "*", "/", ":"):
                terms = self.expand_node(first, is_added)
                for operator, operand in rest:
                    right = self.expand_node(operand, not is_added if operator == "-" else is_added)
                    terms = self.apply_operator(operator, terms, right)
                return terms
        text = unparse(node)
        raise FormulaError(
            f"{text} is not a term. Write arithmetic and comparisons inside I(), as in I({text}), "
            "and put an unusual column name in `backticks`."
        )

    def register_variable(self, node: Node) -> _TermSet:
        label = unparse(node)
        self.variables.setdefault(label, node)
        return {frozenset([label]): None}

    def apply_operator(self, operator: str, left: _TermSet, right: _TermSet) -> _TermSet:
        match operator:
            case "+":
                return self.compute_union(left, right)
            case "-":
                return dict.fromkeys(term for term in left if term not in right)
            case ":":
                return self.compute_product(left, right)
            case "/":  # Nesting: (a + b) / c is a + b + a:b:c.
                return self.compute_union(left, self.compute_product({frozenset().union(*left): None}, right))
        return self.compute_union(left, right, self.compute_product(left, right))

    def compute_product(self, left: _TermSet, right: _TermSet) -> _TermSet:
        self.check_limits(0, 10 * len(left) * len(right))  # A set union costs about ten dict insertions.
        return self.compute_union(dict.fromkeys(a | b for a in left for b in right))

    def compute_union(self, *term_sets: _TermSet) -> _TermSet:
        union: _TermSet = {}
        for terms in term_sets:
            union |= terms
        self.check_limits(len(union), len(union))
        return union

    def check_limits(self, term_count: int, operation_count: int) -> None:
        self.operation_count += operation_count
        if term_count > MAX_TERMS or self.operation_count > MAX_TERMS**2:
            raise FormulaError(
                f"The formula expands past the limit of {MAX_TERMS:,} terms. "
                "Lower the order of its interactions, or list the ones that you need."
            )
