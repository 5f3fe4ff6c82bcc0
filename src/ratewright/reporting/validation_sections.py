"""The report's sections on predictive performance: comparisons, residuals and validation."""

from collections.abc import Iterator, Mapping
from functools import partial
from operator import attrgetter

import polars as pl

from ratewright import plot
from ratewright.evaluation.classify import classify
from ratewright.evaluation.comparison import compare
from ratewright.evaluation.criteria import is_quasi
from ratewright.evaluation.labels import get_predictor_name, get_predictor_names
from ratewright.evaluation.residual_tables import (
    build_mean_variance_table,
    build_qq_table,
    resolve_residual_kind,
)
from ratewright.evaluation.validate import Validation
from ratewright.model.model import Model
from ratewright.plot.diagnostics import draw_mean_variance, draw_qq, draw_residuals
from ratewright.plot.layers import NARROW, WIDE
from ratewright.reporting.page import Item, Section, build_optional_items

VARIANCE_BINS = 20
DEFAULT_MODEL_NAME = "this model"
_MEASURES = ("n_obs", "actual", "expected", "balance", "deviance", "deviance_explained", "gini")


def get_sample_name(validation: Validation) -> str:
    """Return "training" or "held-out"."""
    return "training" if validation.data is None else "held-out"


def build_comparison_section(
    model: Model, models: dict[str, Model], validation: Validation | None
) -> Section:
    """Return the ranking of `model` among `models`, which may include it, and a double lift against each."""
    model_name = next((name for name, other in models.items() if other is model), DEFAULT_MODEL_NAME)
    others = {
        f"{name} (other)" if name == model_name else name: other
        for name, other in models.items()
        if other is not model
    }

    def build_ranking() -> list[Item]:
        result = compare({model_name: model} | others, "qaic" if is_quasi(model) else "aic")
        return [*result.build_blocks()[1:], plot.comparison(result, 2 * NARROW)]

    def build_double_lift(validation: Validation, name: str) -> list[Item]:
        table = validation.versus(others[name]).with_columns(pl.Series("model", [model_name, name]))
        return [table, plot.double_lift(validation, others[name], width=WIDE)]

    subsections = [
        Section(
            f"Against {name}, on the {get_sample_name(validation)} rows",
            build_optional_items("The double lift is", partial(build_double_lift, validation, name)),
        )
        for name in others
        if validation
    ]
    return Section(
        "Comparisons", build_optional_items("The ranking is", build_ranking) if others else [], subsections
    )


def build_diagnostics(training: Validation, one_ways: Mapping[str, pl.DataFrame]) -> Iterator[Item]:
    """Yield the QQ plot, the mean-variance plot and the binned residuals of the training rows."""
    model = training.model
    yield (
        "Under a correct model the residuals follow the diagonal, the observed variance follows the "
        "family's line, and about 95% of the binned residuals lie between the dashes."
    )
    kind = resolve_residual_kind(model, None)
    yield from build_optional_items(
        "The QQ plot is",
        lambda: [draw_qq(build_qq_table(model, kind, 0, training.min_cell_policies), kind, NARROW)],
    )
    yield draw_mean_variance(
        model, build_mean_variance_table(model, VARIANCE_BINS, training.min_cell_policies), NARROW
    )
    yield plot.residuals(training)
    # The fit balances the levels of a factor, so only numbers can show a pattern.
    factor_names = {
        get_predictor_name(variable)
        for variable in model.design.variables.values()
        if variable.tariff_form == "levels"
    }
    for name in get_predictor_names(model):
        if name in one_ways and name not in factor_names:
            yield draw_residuals(one_ways[name], name, NARROW)


def build_validation_items(training: Validation | None, held_out: Validation | None) -> list[Item]:
    """Return the measures of both samples, and the charts of the held-out rows or else the training rows."""
    validation = held_out or training
    if validation is None:
        return []
    rows = [
        [get_sample_name(sample), *attrgetter(*_MEASURES)(sample)]
        for sample in (training, held_out)
        if sample
    ]
    items: list[Item] = [
        pl.DataFrame(rows, ["rows", *_MEASURES], orient="row"),
        "The charts are of the held-out rows."
        if held_out
        else "No rows were held out, so these figures are from the training rows and are optimistic.",
        plot.lift(validation),
        plot.lorenz(validation),
        plot.calibration(validation),
    ]
    if validation.model.family.takes_trials:
        items += build_optional_items("Classification is", partial(_build_classification_items, validation))
    return items


def _build_classification_items(validation: Validation) -> list[Item]:
    result = classify(validation.model, validation.data)
    cutoff = float(f"{result.events / (result.events + result.non_events):.2g}")  # The event rate, rounded.
    return [plot.roc(result), result.format_statistics(), *result.confusion(cutoff).build_blocks()]
