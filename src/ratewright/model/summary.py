"""A model's printed summary, and its statistics as a dict."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from ratewright.core.display import DisplayBlock, Heading, LabelledValues, format_value
from ratewright.design.design_info import DesignInfo
from ratewright.model.specification import ROLES
from ratewright.model.statistics import ModelStatistics
from ratewright.penalties.selection import GLOBAL_PENALTY_NAME
from ratewright.penalties.term_penalties import build_term_penalties

_STATISTICS = (
    "formula terms n_obs rank edf df_residual deviance null_deviance pearson_chi2 dispersion iterations "
    "parameter_counts strengths warnings"
)
_LIKELIHOOD_STATISTICS = "loglik n_params aic aicc bic dispersion_ml"
# At this ratio of observed to modelled variance, AIC admits a noise coefficient 21% of the time, not 16%.
MAX_VARIANCE_RATIO = 1.3
# The ratio must exceed that limit by this many standard errors, on at least this many degrees of freedom.
VARIANCE_RATIO_STANDARD_ERRORS = 3
MIN_VARIANCE_RATIO_DF = 30


def build_overview(model: ModelStatistics) -> list[DisplayBlock]:
    """Return the title, specification, fit statistics, warnings and notes."""
    values = describe_specification(model) | describe_fit_statistics(model)
    return [Heading(format_title(model)), values, *list_notes(model, model.warnings)]


def format_title(model: ModelStatistics) -> str:
    """Return a title such as 'Negative binomial model'."""
    return f"{model.family.name.replace('_', ' ').capitalize()} model"


def format_parameter_counts(counts: dict[str, float]) -> str:
    """Format the items of k, as in '16.2 coefficients + 1.3 for strengths + dispersion'."""
    templates = {"coefficients": "{} coefficients", "strengths": "{} for strengths"}
    return " + ".join(
        templates[name].format(format_value(count)) if name in templates else name
        for name, count in counts.items()
    )


def describe_specification(model: ModelStatistics) -> LabelledValues:
    """Return the formula, family, link, column roles, penalty strengths and observation count."""
    values: LabelledValues = {"Formula": model.formula, "Family": str(model.family), "Link": str(model.link)}
    if (shape := model.family.shape) and (interval := model.shape_interval):
        values[f"95% interval for {shape.name}"] = " to ".join(map(format_value, interval))
    for role in ROLES:
        if column := getattr(model.spec, role):
            values[role.replace("_", " ").capitalize()] = column
    _, given_strengths = build_term_penalties(model.design)
    for name, strength in model.strengths.items():
        if name == GLOBAL_PENALTY_NAME:
            values[f"{type(model.penalty_spec).__name__} strength"] = strength
        elif given_strengths.get(name) is None:  # The formula already shows one that was given.
            values[f"Strength of {name}"] = strength
    return values | {"Observations": model.n_obs}


def describe_fit_statistics(model: ModelStatistics) -> LabelledValues:
    """Return the deviances, dispersions, log-likelihood and information criteria."""
    qualifier = "effective " if model.penalty_result else ""
    values: LabelledValues = {
        "Deviance": f"{format_value(model.deviance)} on {format_value(model.df_residual)} "
        f"{qualifier}degrees of freedom",
        "Null deviance": model.null_deviance,
    }
    if model.df_residual > 0:
        label = "Dispersion (Pearson)" if model.family.estimates_dispersion else "Pearson chi2 / df"
        values[label] = model.pearson_chi2 / model.df_residual
    if not model.has_likelihood:
        return values
    if model.family.estimates_dispersion:
        values["Dispersion (likelihood)"] = model.dispersion_ml
    counts = model.parameter_counts
    total = f"{format_value(model.n_params)} = " if len(counts) > 1 else ""
    return values | {
        "Log-likelihood": model.loglik,
        f"{qualifier}parameters (k)".capitalize(): total + format_parameter_counts(counts),
        "AIC": f"{format_value(model.aic)}   "
        f"(AICc {format_value(model.aicc)}, BIC {format_value(model.bic)})",
    }


def describe_overdispersion(model: ModelStatistics) -> str | None:
    """Return a note if the data vary far more than the likelihood allows."""
    is_binary = model.family.takes_trials and not (model.roles.trials or model.roles.weights)
    estimate = model.result.solution.score_dispersion
    if estimate is None or not model.has_likelihood or model.df_residual < MIN_VARIANCE_RATIO_DF or is_binary:
        return None
    residual_fraction = model.df_residual / model.n_obs
    ratio = estimate.value / residual_fraction / model.dispersion_ml
    standard_error = (2 / (estimate.effective_row_count * residual_fraction)) ** 0.5
    if not ratio >= MAX_VARIANCE_RATIO + VARIANCE_RATIO_STANDARD_ERRORS * standard_error:
        return None
    return (
        f"The data vary {ratio:.2f} times as much as the likelihood allows, "
        "so AIC will favour too many terms. Check them with dispersion-scaled tests or cross-validation."
    )


def list_notes(model: ModelStatistics, warnings: Iterable[str]) -> list[str]:
    """Return the `warnings`, followed by the caveats on the model's statistics."""
    notes = [*model.result.remarks, describe_overdispersion(model), model.no_likelihood_reason]
    if model.is_automatic:
        notes.append(
            "The bands, groups and interactions were searched for on these rows. The in-sample AIC and "
            "p-values do not allow for that search, so judge the model on held-out data."
        )
    if model.has_selected_coefficients:
        notes.append(
            "The penalty chose among the coefficients, so ordinary standard errors and p-values do not hold."
        )
    elif model.penalty_result:
        notes.append("Penalised terms have Bayesian intervals, given their strengths, and no p-values.")
    return [f"Warning: {message}" for message in warnings] + [note for note in notes if note]


def tabulate_coefficients(model: ModelStatistics) -> pl.DataFrame:
    """Return the coefficients of the terms that have no penalty of their own, with their exponentials."""
    penalized_terms = pl.Series(_list_penalized_terms(model.design), dtype=pl.String).implode()
    table = model.coefficients.filter(~pl.col("term").is_in(penalized_terms)).drop("term")
    if model.has_selected_coefficients:
        table = table.select("name", "estimate")
    if model.link.ratio_name:
        table = table.with_columns(pl.col("estimate").exp().alias(model.link.ratio_name.replace(" ", "_")))
    return table


def describe_coding(model: ModelStatistics) -> Iterator[DisplayBlock]:
    """Yield what that table omits: the base levels, and the degrees of freedom of penalised terms."""
    design = model.design
    base_levels = [
        f"{variable.label} = {variable.decode(variable.base)}"
        for term in design.terms
        for variable, coding in design.get_coded_variables(term)
        if coding == "contrast" and variable.is_categorical
    ]
    if base_levels:
        yield f"Base levels: {'; '.join(dict.fromkeys(base_levels))}."
    if slices := {label: design.term_slices[label] for label in _list_penalized_terms(design)}:
        rows = [
            (label, len(columns), float(model.column_edf[columns].sum())) for label, columns in slices.items()
        ]
        yield pl.DataFrame(rows, ["term", "columns", "edf"], orient="row")


def convert_to_dict(model: ModelStatistics) -> dict[str, Any]:
    """Return the statistics under their attribute names. Those of a missing likelihood are None."""
    result: dict[str, Any] = {"family": model.family.name, "link": model.link.name}
    result |= {name: getattr(model, name) for name in _STATISTICS.split()}
    result |= {
        name: getattr(model, name) if model.has_likelihood else None
        for name in _LIKELIHOOD_STATISTICS.split()
    }
    if shape := model.family.shape:
        result[shape.name] = shape.value
    return result | {"coefficients": model.coefficients.to_dicts()}


def _list_penalized_terms(design: DesignInfo) -> list[str]:
    """Return the terms with a penalty of their own, whose single coefficients mean little."""
    return [
        term.label
        for term in design.terms
        if any(variable.penalty_name for variable in design.get_variables(term))
    ]
