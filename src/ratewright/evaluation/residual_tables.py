"""Tables on the shape of the errors: their quantiles, and their variance at each mean."""

import numpy as np
import polars as pl
from scipy import special

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import DataError
from ratewright.core.option_checks import check_choice
from ratewright.core.suppression import find_suppressed_cells
from ratewright.evaluation.actual_expected import compute_response_dispersion
from ratewright.evaluation.comparability import check_model
from ratewright.evaluation.sorted_aggregates import aggregate_by_key
from ratewright.families.base import Family
from ratewright.model import residuals
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk

QQ_POINT_COUNT = 120


def resolve_residual_kind(model: Model, kind: str | None) -> str:
    """Return `kind`, by default quantile residuals, which suit small counts but need a likelihood."""
    check_model(model)
    kind = kind or ("quantile" if model.has_likelihood else "deviance")
    check_choice("kind", kind, ["quantile", "deviance"])
    return kind


def build_qq_table(model: Model, kind: str, seed: int, min_cell_policies: int = 0) -> pl.DataFrame:
    """Return quantiles of the quantile or standardised deviance residuals and the normal, with a 95% band.

    Each quantile has at least `min_cell_policies` policies at or beyond it, if the median does.
    """
    compute_residuals = residuals.make_residual_function(model, kind, kind != "quantile", seed)

    def compute_columns(chunk: PredictionChunk) -> tuple[FloatArray, FloatArray]:
        values = compute_residuals(chunk)
        is_finite = np.isfinite(values)
        return values[is_finite], chunk.response.fill_weights(chunk.response.frequency_weights)[is_finite]

    with model.configure_numerics():
        aggregates = aggregate_by_key(model.predict_chunks(), compute_columns)
    if not len(aggregates.keys):
        raise DataError("The model fits every row exactly, so it has no residuals. Use fewer terms.")
    cumulative_counts = np.cumsum(aggregates.totals[0])
    n = cumulative_counts[-1]
    # Even steps in the normal score keep the tails, which even steps in probability would thin out.
    ranks = np.unique(
        np.rint(special.ndtr(np.linspace(1, -1, QQ_POINT_COUNT) * special.ndtri(0.5 / n)) * n + 0.5)
    )
    tail_count = max(1, min(min_cell_policies, (n + 1) // 2))
    ranks = np.unique(np.clip(ranks, tail_count, n + 1 - tail_count))
    # The k-th of n uniform order statistics is Beta(k, n + 1 - k).
    lower, upper = (special.ndtri(special.betaincinv(ranks, n + 1 - ranks, p)) for p in (0.025, 0.975))
    normal = special.ndtri((ranks - 0.5) / n)
    observed = aggregates.keys[np.searchsorted(cumulative_counts, ranks)]
    return pl.DataFrame({"normal": normal, "residual": observed, "lower": lower, "upper": upper})


def build_mean_variance_table(model: Model, bins: int, min_cell_policies: int = 0) -> pl.DataFrame:
    """Return the variance `observed` in bands of the fitted mean, the `model`'s, and each candidate's."""
    check_model(model)

    def compute_columns(chunk: PredictionChunk) -> tuple[FloatArray, FloatArray, FloatArray]:
        response = chunk.response
        return (
            chunk.mean,
            response.fill_weights(response.frequency_weights),
            response.apply_weights((response.y - chunk.mean) ** 2),
        )

    with model.configure_numerics():
        aggregates = aggregate_by_key(model.predict_chunks(), compute_columns)
        mu = aggregates.keys
        row_counts, squares = aggregates.totals
        starts = aggregates.find_band_starts(bins)
        curves = {
            "mean": mu,
            "observed": squares / row_counts,
            "model": compute_response_dispersion(model) * model.family.variance(mu),
            **_compute_candidate_variances(model.family, mu, row_counts, squares),
        }
        counts = np.add.reduceat(row_counts, starts)
        columns = {
            name: np.add.reduceat(row_counts * curve, starts) / counts for name, curve in curves.items()
        }
    return pl.DataFrame(columns, nan_to_null=True).filter(~find_suppressed_cells(counts, min_cell_policies))


def _compute_candidate_variances(
    family: Family, mu: FloatArray, row_counts: FloatArray, squares: FloatArray
) -> dict[str, FloatArray]:
    """Return the variances of the families that suit the response, each scaled to the observed total."""

    def scale_to_total(shape: FloatArray, base_variance: FloatArray | float = 0.0) -> FloatArray:
        return np.asarray(shape * max((squares - row_counts * base_variance).sum(), 0) / (row_counts @ shape))

    if family.takes_trials:
        return {"binomial": mu * (1 - mu), "quasibinomial": scale_to_total(mu * (1 - mu))}
    if family.is_discrete:
        return {
            "poisson": mu,
            "quasipoisson": scale_to_total(mu),
            "negative_binomial": mu + scale_to_total(mu**2, mu),
        }
    powers = {} if family.bounds[0] == 0 else {"gaussian": 0}
    if mu[0] >= 0:
        powers |= {"quasipoisson": 1, "gamma": 2, "inverse_gaussian": 3}
    return {name: scale_to_total(mu**power) for name, power in powers.items()}
