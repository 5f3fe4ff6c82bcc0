"""Checks of the fitted mean: its total, its link, and patterns left in the residuals."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl
from scipy import special

from ratewright.core.arrays import FloatArray
from ratewright.core.display import format_value
from ratewright.core.phrases import format_count
from ratewright.evaluation.diagnostics.finding import (
    SIGNIFICANCE_LEVEL,
    Finding,
    compute_two_sided_p_value,
    format_p_value,
)
from ratewright.evaluation.labels import get_predictor_names, get_response_name
from ratewright.execution.datasets import ChunkedDataset
from ratewright.model.balance import describe_remedy
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk

LINK_SIGNIFICANCE_LEVEL = SIGNIFICANCE_LEVEL / 2
# If the terms leave less than this fraction of the squared predictor's information, they already span it.
SPAN_TOLERANCE = 1e-6
# A significant pattern whose worst level is off by a smaller fraction is too small to price.
MIN_PATTERN_DEVIATION = 0.02


def check_balance(model: Model, imbalance: float | None) -> Iterator[Finding]:
    """Report `imbalance`, the total actual over expected, which is None unless it is material."""
    if imbalance is not None:
        yield Finding(
            "balance",
            get_response_name(model),
            f"The predictions are too {'low' if imbalance > 1 else 'high'} in total.",
            f"On the model's own rows, the actual is {imbalance:.3f} times the expected.",
            describe_remedy(model),
        )


def check_link(model: Model, chunks: ChunkedDataset[PredictionChunk]) -> Iterator[Finding]:
    """Run Pregibon's (1980) link test, as the score test for adding the squared linear predictor."""
    center = 0.0
    if model.design.has_intercept:  # Centering changes nothing but the rounding error.
        total, row_count = chunks.sum_chunks(
            lambda chunk: (chunk.rows.matrix.matvec(chunk.estimates.beta).sum(), len(chunk.eta))
        )
        center = float(total / row_count)

    def sum_scores(chunk: PredictionChunk) -> tuple[float, float, FloatArray]:
        matrix = chunk.rows.matrix
        square = (matrix.matvec(chunk.estimates.beta) - center) ** 2
        weighted = chunk.response.apply_weights(chunk.loss.expected_information) * square
        cross_information = matrix.accumulate_rmatvec(weighted, np.zeros(matrix.blocks.column_count))
        return (
            chunk.response.sum_weighted(chunk.loss.gradient * square),
            float(weighted @ square),
            cross_information,
        )

    gradient, information, cross_information = chunks.sum_chunks(sum_scores)
    schur_complement = information - model.estimates.covariance.compute_quadratic_form(cross_information)
    if not schur_complement > SPAN_TOLERANCE * information:
        return
    z = -gradient / np.sqrt(schur_complement * model.dispersion * _compute_variance_inflation(model))
    if (p_value := compute_two_sided_p_value(z)) < LINK_SIGNIFICANCE_LEVEL:
        yield Finding(
            "link",
            model.link.name,
            f"The effects do not add up on the scale of the {model.link} link.",
            f"The squared linear predictor would improve the fit (z = {z:.1f}, {format_p_value(p_value)}).",
            "A missing curve or interaction does this too, so fix any pattern first. Then try another link.",
        )


def check_patterns(model: Model, tables: Mapping[str, pl.DataFrame], balance: float) -> Iterator[Finding]:
    """Test each one-way table for departures from the overall `balance`, with a Bonferroni correction."""
    family = model.family
    predictors = get_predictor_names(model)
    names = [name for name in tables if name in predictors or name not in model.design.variables]
    for name in names:
        table = tables[name].filter(pl.col("residual").is_finite())
        actual, expected, errors = (
            table.select("actual", pl.col("expected") * balance, "std_error").to_numpy().T
        )
        # The deviance discounts the long tail, where one large claim would look like a pattern.
        discounts = family.deviance(actual, expected) * family.variance(expected) / (actual - expected) ** 2
        squares = (
            ((actual - expected) / errors) ** 2 * np.fmin(discounts, 1) / _compute_variance_inflation(model)
        )
        if not (p_value := special.chdtrc(len(squares), squares.sum())) < SIGNIFICANCE_LEVEL / len(names):
            continue
        worst = table.row(int(np.argmax(squares)), named=True)
        if family.bounds[0] == 0 and abs(worst["ratio"] / balance - 1) < MIN_PATTERN_DEVIATION:
            continue
        finding, remedy = _describe_pattern(model, name, name in predictors)
        evidence = (
            f"Where {name} is {worst['level']}, the actual is {format_value(worst['actual'])} against "
            f"{format_value(worst['expected'])} expected (chi-squared {squares.sum():,.0f} on "
            f"{format_count(len(squares), 'group')}, {format_p_value(p_value)})."
        )
        yield Finding("pattern", name, finding, evidence, remedy)


def _describe_pattern(model: Model, name: str, is_predictor: bool) -> tuple[str, str]:
    """Return the finding and the remedy for a pattern in the column `name`."""
    if name == model.roles.exposure_column:
        return (
            f"{get_response_name(model)} is not proportional to {name}.",
            "Check how exposure is recorded: policies that end at a claim do this.",
        )
    if is_predictor:
        return (
            f"A pattern is left in {name}.",
            "Give it a more flexible term, such as s(), ns() or finer bands.",
        )
    return f"{name} has an effect that the model lacks.", "Add it to the formula."


def _compute_variance_inflation(model: Model) -> float:
    """Return the factor that keeps overdispersion from looking like an error in the mean."""
    return max(1.0, model.pearson_chi2 / model.df_residual / model.dispersion)
