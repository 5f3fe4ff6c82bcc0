"""What a model's response, rates and predictors are called in tables, charts and sentences."""

from collections.abc import Iterable

from ratewright.design.terms.base import Term
from ratewright.design.terms.factor import Factor
from ratewright.formula.syntax import Call, Name, list_column_names, unparse
from ratewright.model.model import Model


def get_response_name(model: Model) -> str:
    """Return the response's text, without any enclosing I()."""
    node = model.parsed_formula.response
    assert node is not None
    return unparse(node.arguments[0] if isinstance(node, Call) and node.function == "I" else node)


def get_rate_name(model: Model) -> str:
    """Return the name of the response per unit of exposure or trials."""
    denominator = model.roles.exposure_column or model.roles.trials
    return f"{get_response_name(model)} / {denominator}" if denominator else get_response_name(model)


def get_factors(model: Model) -> dict[str, Factor]:
    """Return the model's factors by label."""
    return {factor.label: factor for factor in model.design.factors}


def get_input_name(variable: Term) -> str:
    """Return the text of a variable's input, without the backticks that a formula may need."""
    return variable.input.name if isinstance(variable.input, Name) else variable.key


def get_predictor_name(variable: Term) -> str:
    """Return what to tabulate a variable by: its only column, or else its input, as for a ratio of two."""
    columns = set(list_column_names(variable.input))
    return columns.pop() if len(columns) == 1 else variable.key


def get_predictor_names(model: Model) -> list[str]:
    """Return the predictor name of every variable, and the exposure column."""
    names = [*map(get_predictor_name, model.design.variables.values()), model.roles.exposure_column]
    return list(dict.fromkeys(filter(None, names)))


def resolve_label(name: str, labels: Iterable[str]) -> str:
    """Return the label that equals `name` apart from spaces, or else `name`."""
    matches = [label for label in labels if label.replace(" ", "") == str(name).replace(" ", "")]
    return matches[0] if matches and name not in matches else name
