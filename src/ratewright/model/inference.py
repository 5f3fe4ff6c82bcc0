"""The covariance and confidence intervals of a model's coefficients."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy import special

from ratewright.core.arrays import FloatArray
from ratewright.core.display import DisplayFrame
from ratewright.core.errors import DataError, OptionError, emit_warning
from ratewright.core.option_checks import check_choice
from ratewright.core.phrases import format_list
from ratewright.linalg.dense import multiply_matrices
from ratewright.model.profile_intervals import compute_profile_limits
from ratewright.model.sandwich import find_degenerate_coefficients, sum_cluster_products, sum_score_products
from ratewright.model.statistics import ModelStatistics


def compute_covariance(model: ModelStatistics, kind: str, cluster: str | None) -> FloatArray:
    """Return the matrix of `Model.covariance`."""
    check_choice("kind", kind, ["model", "hc0", "hc3"])
    if kind == "hc3" and cluster is not None:
        raise DataError('Clustered errors are of the kind "hc0". Leave kind out, or leave cluster out.')
    is_undefined = model.coefficients["std_error"].is_null().to_numpy()
    with model.configure_numerics():
        if kind == "model" and cluster is None:
            covariance = model.estimates.covariance.compute_submatrix(slice(None)) * model.dispersion
        else:
            factor = model.estimates.covariance.to_dense_factor()
            chunks = model.predict_chunks(passthrough_columns=[] if cluster is None else [cluster])
            if cluster is None:
                score_products = sum_score_products(chunks, factor, kind)
            else:
                score_products = sum_cluster_products(chunks, factor, cluster)
            covariance = multiply_matrices(factor, score_products, factor.T)
            is_degenerate = ~is_undefined & find_degenerate_coefficients(chunks, factor, cluster)
            if names := [model.design.column_names[index] for index in np.flatnonzero(is_degenerate)]:
                _warn_degenerate(names, cluster)
            is_undefined = is_undefined | is_degenerate
    covariance[is_undefined] = np.nan
    covariance[:, is_undefined] = np.nan
    return covariance


def _warn_degenerate(names: list[str], cluster: str | None) -> None:
    unit = "row" if cluster is None else f"cluster of {cluster}"
    emit_warning(
        f"The sandwich covariance is NaN for {format_list(names)}. Each depends on a {unit} with leverage 1, "
        f"such as the only {unit} in a level, whose residual says nothing about its variance. Merge such "
        'levels, or use covariance("model") with no cluster.'
    )


def compute_confidence_intervals(
    model: ModelStatistics, method: str, level: float, terms: Sequence[str] | None
) -> pl.DataFrame:
    """Return the table of `Model.confidence_intervals`."""
    check_choice("method", method, ["wald", "profile"])
    terms = [terms] if isinstance(terms, str) else terms
    for term in terms or []:
        check_choice("terms", term, model.design.term_slices)
    columns = [
        index for index, term in enumerate(model.design.column_terms) if terms is None or term in terms
    ]
    table = model.coefficients[columns]
    half_width = model.compute_critical_value(level) * table["std_error"].to_numpy()
    if method == "wald":
        limits = table["estimate"].to_numpy() + np.array([-half_width, half_width])
    elif model.penalty_result:
        raise OptionError("A penalised fit has no profile. Use its Wald intervals, or refit() it.")
    else:
        deviance_rise = model.dispersion * special.ndtri((1 + level) / 2) ** 2
        with model.configure_numerics():
            limits = compute_profile_limits(
                model.create_fit_context(), model.result, columns, deviance_rise
            ).T
    intervals = pl.DataFrame({"lower": limits[0], "upper": limits[1]}, nan_to_null=True)
    return DisplayFrame(table.select("term", "name", "estimate").hstack(intervals))
