"""The term functions of a formula, and the dispatch from a call to the kind that implements it."""

from dataclasses import fields
from functools import cache

from ratewright.core.errors import FormulaError
from ratewright.design.data_summary import DataSummary
from ratewright.design.level_table import check_implicit_factor
from ratewright.design.model_frame import Input
from ratewright.design.terms import band, credibility, factor, fixed, fuse, group, polynomial, smooth, spline
from ratewright.design.terms.base import LearningContext, Term, TermCall
from ratewright.design.terms.numeric import Linear
from ratewright.formula.calls import SIGNATURES, CallOptions, bind_arguments
from ratewright.formula.syntax import Call, Node, unparse, walk_nodes

TERM_KINDS: dict[str, type[Term]] = {
    "C": factor.Factor,
    "factor": factor.Factor,
    "band": band.Band,
    "group": group.Group,
    "lump": group.Lump,
    "fixed": fixed.Fixed,
    "fuse": fuse.Fuse,
    "credibility": credibility.Credibility,
    "poly": polynomial.Polynomial,
    "bs": spline.BSpline,
    "ns": spline.NaturalSpline,
    "s": smooth.Smooth,
}


def get_signatures() -> dict[str, str]:
    """Return the parameters of every function that a formula may call."""
    return SIGNATURES | {function: kind.parameters for function, kind in TERM_KINDS.items()}


def check_expression(expression: Node) -> None:
    """Raise a FormulaError if `expression` calls a term function or an unknown function."""
    for node in walk_nodes(expression):
        if isinstance(node, Call):
            bind_arguments(node, get_signatures())
            if node.function in TERM_KINDS:
                raise FormulaError(f"{node.function}() defines a term, so it cannot be used in arithmetic.")


def parse_term_call(node: Node) -> TermCall:
    """Bind the arguments of a formula's variable. A column or an expression is the argument x of `Linear`."""
    if not (isinstance(node, Call) and node.function in TERM_KINDS):
        return TermCall(Linear, CallOptions(Call("I", (node,))))
    kind = TERM_KINDS[node.function]
    _check_term_class(kind)
    options = CallOptions(node, {node.function: kind.parameters})
    inner = parse_term_call(options.nodes["x"])
    return TermCall(kind, options, inner if inner.term_class.is_categorical else None)


@cache
def _check_term_class(kind: type[Term]) -> None:
    """Raise a TypeError for a mistake in a new kind that would silently change its fit or its saved file."""
    unsaved = {field.name for field in fields(kind)} - {*kind.saved_keys.values(), "strength"}
    if unsaved:
        raise TypeError(f"Add the fields {sorted(unsaved)} to {kind.__name__}.saved_keys.")
    if (kind.build_penalty is Term.build_penalty) != (kind.penalty_name is None):
        raise TypeError(f"{kind.__name__} must define both build_penalty and penalty_name, or neither.")
    if kind.parameters.split()[:1] != ["x"]:
        raise TypeError(f"{kind.__name__}.parameters must start with x, the input.")


def split_variable(label: str, node: Node) -> dict[str, Node]:
    """Return, by label, the variables whose product a formula's variable denotes."""
    if not (isinstance(node, Call) and node.function in TERM_KINDS):
        return {label: node}
    call = parse_term_call(node)
    return call.term_class.split_call(label, call.options)


def get_training_input(node: Node) -> Input:
    """Return the expression that a variable reads from the training data."""
    call = parse_term_call(node)
    return call.term_class.get_training_input(call)


def learn_term(label: str, node: Node, summary: DataSummary, base_level: str) -> tuple[Term, list[str]]:
    """Learn a variable, and return it with its warnings. Text in no term function is a factor."""
    call = parse_term_call(node)
    context = LearningContext(
        label, unparse(call.term_class.get_training_input(call).node), summary, base_level, []
    )
    if call.term_class is not Linear or summary.value_counts[context.key].kind == "number":
        return call.term_class.learn(call, context), context.warning_messages
    term = factor.Factor.learn(call, context)
    check_implicit_factor(context)
    return term, context.warning_messages
