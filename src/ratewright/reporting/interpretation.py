"""A sentence that says what each term does."""

import math
from collections.abc import Iterable

import polars as pl

from ratewright.core.phrases import format_list
from ratewright.design.terms.numeric import Linear
from ratewright.evaluation.labels import get_response_name
from ratewright.evaluation.partial_effects import CONFIDENCE_LEVEL, PartialEffect
from ratewright.formula.syntax import Call, unparse
from ratewright.model.model import Model

NO_EFFECT = "The term has no effect in this fit."
# A smaller change in the linear predictor is rounding error.
ZERO_EFFECT_TOLERANCE = 1e-12
# A larger change overflows its exponential.
MAX_LOG_RATIO = 700
# A slope is described by a step that fits this many times into its range.
MIN_STEPS_IN_RANGE = 3


def describe_effect(effect: PartialEffect, all_effects: Iterable[PartialEffect]) -> str:
    """Say what a term does, and which of the model's other effects must be read with it."""
    first, *others = effect.variables
    if effect.term is None:
        return f"These relativities for {first.key} were given, not estimated."
    if effect.parent_term:
        return f"This term is part of the curve shown for {effect.parent_term}."
    if effect.table.is_empty():
        return "This term's estimates are not shown, because they rest on too few policies."
    if effect.absorbed_terms:
        return f"{_describe_extremes(effect)} This includes {format_list(effect.absorbed_terms)}."
    if others:
        return _describe_extremes(effect)
    sentence = _describe_slope(effect, first) if isinstance(first, Linear) else _describe_extremes(effect)
    for other in all_effects:
        if other is effect or other.term is None:
            continue
        if first.label in other.term.variables:
            return f"{sentence} {_describe_conditions(effect, other)}"
        if effect.columns & other.columns:
            return f"{sentence} Read this with {other.title}, which also uses the column."
    return sentence


def _describe_conditions(main: PartialEffect, interaction: PartialEffect) -> str:
    """Say where a main effect holds: at the other variables' base levels, medians or, for slopes, zero."""
    assert interaction.term is not None
    subject = main.variables[0]
    conditions = []
    for variable, coding in main.model.design.get_coded_variables(interaction.term):
        if variable is subject:
            continue
        if variable.is_categorical and coding == "full":
            return f"This is only part of the effect of {subject.key}: read it with {interaction.title}."
        conditions.append(f"{variable.key} = {_format_point(variable.decode(variable.base))}")
    return f"That is for {', '.join(conditions)}; elsewhere, read it with {interaction.title}."


def _describe_response(model: Model, prefix: str = "expected") -> str:
    name = get_response_name(model)
    link = model.link
    if link.ratio_name and link.ratio_name != "relativity":
        return f"the {link.ratio_name.removesuffix(' ratio')} of {name}"
    is_on_response_scale = link.ratio_name or link.name == "identity"
    return f"{prefix} {name}" if is_on_response_scale else f"the {link} of {prefix} {name}"


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def _format_point(value: object) -> str:
    """Format a level as it is, or a number to three digits. Years keep all four."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3g}" if abs(value) < 999 else _format_number(value)


def _format_change(model: Model, change: float) -> str:
    """Format a change on the link scale with its sign, as a percentage where the link has ratios."""
    if not model.link.ratio_name:
        return f"{'+' if change >= 0 else ''}{_format_number(change)}"
    fraction = math.expm1(min(change, MAX_LOG_RATIO))
    decimals = 0 if abs(fraction) >= 0.1 else 1 if abs(fraction) >= 0.01 else 2
    return f"{fraction:+,.{decimals}%}"


def _format_magnitude(model: Model, change: float) -> str:
    return _format_change(model, change).lstrip("+-")


def _choose_step(variable: Linear) -> tuple[float, str]:
    """Return a round increase in a slope's input, and a phrase for it."""
    width = variable.high - variable.low
    if isinstance(variable.input, Call) and variable.input.function == "log":
        name = unparse(variable.input.arguments[0])
        if width > MIN_STEPS_IN_RANGE:
            return math.log(2), f"Each doubling of {name}"
        return math.log(1.1), f"Each 10% rise in {name}"
    step = 10.0 ** math.floor(math.log10((width or 1.0) / MIN_STEPS_IN_RANGE))
    if variable.low % 1 == variable.high % 1 == 0:  # Probably integers, which have no smaller step.
        step = max(step, 1.0)
    return step, f"Each further {_format_number(step)} of {variable.key}"


def _describe_slope(effect: PartialEffect, variable: Linear) -> str:
    model = effect.model
    estimate, error = effect.relativities.select("estimate", "std_error").row(0)
    if estimate is None or not math.isfinite(estimate):
        return "The data do not determine a finite effect for this term; see the findings."
    if estimate == 0:
        return NO_EFFECT
    step, cause = _choose_step(variable)
    verb = "raises" if estimate > 0 else "lowers"
    sentence = f"{cause} {verb} {_describe_response(model)} by {_format_magnitude(model, estimate * step)}"
    if error is None:
        return f"{sentence}."
    margin = model.compute_critical_value(CONFIDENCE_LEVEL) * error
    lower, upper = (_format_change(model, limit * step) for limit in (estimate - margin, estimate + margin))
    return f"{sentence} ({CONFIDENCE_LEVEL:.0%} interval {lower} to {upper})."


def _describe_extremes(effect: PartialEffect) -> str:
    """Describe the highest and lowest points of a factor, a curve or an interaction."""
    model = effect.model
    table = effect.table
    change = pl.col("effect").log() if model.link.ratio_name else pl.col("effect")
    finite = table.with_columns(change=change).filter(pl.col("change").is_finite()).sort("change")
    spread = finite["change"][-1] - finite["change"][0] if finite.height else 0
    if not spread and finite.height < table.height:
        return "The data do not determine finite effects for this term; see the findings."
    if spread < ZERO_EFFECT_TOLERANCE:
        return "The cells shown do not differ." if effect.is_suppressed.any() else NO_EFFECT
    columns = [name for name in ("level", "x", "y", "series") if name in table.columns]
    clauses = [
        f"{_format_magnitude(model, value)} {'higher' if value > 0 else 'lower'} "
        f"for {_format_cell(effect, cell)}"
        for value, *cell in finite.select("change", *columns)[[-1, 0]].rows()
        if abs(value) > ZERO_EFFECT_TOLERANCE
    ]
    subject = _describe_response(model, "the expected value of")
    verb = "are" if model.link.ratio_name == "odds ratio" else "is"
    text = f"T{subject[1:]} {verb} {' and '.join(clauses)} than for {_describe_origin(effect)}."
    # A curve or a surface is evaluated only on a grid, which can miss its extremes.
    if all(variable.is_categorical for variable in effect.variables) and finite.height > len(clauses) + 1:
        text += " The rest shown lie between." if effect.is_suppressed.any() else " The rest lie between."
    return f"{text} Those with no finite effect are set aside." if finite.height < table.height else text


def _describe_origin(effect: PartialEffect) -> str:
    if "base" in effect.table.columns:
        bases = effect.table.filter("base")["level"]
        return f"the base, {bases[0]}" if len(bases) else "the model's overall level"
    first, *others = (variable.decode(variable.grid_origin) for variable in effect.variables)
    return _format_cell(effect, [first, ":".join(map(_format_point, others))] if others else [first])


def _format_cell(effect: PartialEffect, values: list[object]) -> str:
    """Format a cell as 'input = value' pairs, or a factor's level alone unless it is a number."""
    first, *others = effect.variables
    if first.is_categorical and not others and not str(values[0]).replace(".", "").isdigit():
        return str(values[0])
    keys = [first.key, ":".join(other.key for other in others)]
    return ", ".join(f"{key} = {_format_point(value)}" for key, value in zip(keys, values, strict=False))
