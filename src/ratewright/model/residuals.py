"""Residuals and influence measures. With frequency weights, each is that of one copy of the row.

The definitions are R's: see McCullagh and Nelder (1989), Generalized Linear Models, chapter 12.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl
from scipy import special

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import NoLikelihoodError, OptionError
from ratewright.core.option_checks import check_choice
from ratewright.io.data_source import DataSource
from ratewright.io.table_writers import append_columns
from ratewright.model.prediction import PredictionChunk
from ratewright.model.statistics import ModelStatistics
from ratewright.resampling.row_hashes import hash_to_uniform

RESIDUAL_KINDS = ("deviance", "pearson", "response", "working", "quantile")
# A leverage this close to 1 is 1 but for rounding: the row determines its own fitted value.
UNIT_LEVERAGE_TOLERANCE = 1e-10
# Keeps the normal score of a tail probability that underflows finite, at about 37.
MIN_TAIL_PROBABILITY = 1e-300

ChunkFunction = Callable[[PredictionChunk], FloatArray]


def make_residual_function(model: ModelStatistics, kind: str, standardized: bool, seed: int) -> ChunkFunction:
    """Validate the options of `Model.residuals`, and return a function from a chunk to its residuals."""
    check_choice("kind", kind, RESIDUAL_KINDS)
    if kind == "quantile" and not model.has_likelihood:
        raise NoLikelihoodError(
            f"Quantile residuals need a likelihood, which this {model.family.name} model does not have. "
            "Use deviance residuals."
        )
    if standardized and kind in ("response", "working"):
        raise OptionError(f'{kind} residuals have no common scale. Standardise "pearson" or "deviance" ones.')
    is_quantile = kind == "quantile"
    dispersion = model.dispersion_ml if is_quantile else model.dispersion

    def compute_values(chunk: PredictionChunk) -> FloatArray:
        values = (
            compute_quantile_residuals(chunk, dispersion, seed)
            if is_quantile
            else compute_residuals(chunk, kind)
        )
        return (
            standardize_residuals(chunk, values, 1.0 if is_quantile else dispersion)
            if standardized
            else values
        )

    return compute_values


def make_cooks_distance_function(model: ModelStatistics) -> ChunkFunction:
    """Return a function from a chunk to its Cook's distances."""
    return partial(compute_cooks_distance, dispersion=model.dispersion, rank=model.edf)


def append_residual_columns(
    model: ModelStatistics, kind: str, standardized: bool, seed: int
) -> Iterator[pl.DataFrame]:
    """Return the training frames with residual, leverage and Cook's distance, which are NaN if dropped."""
    measures = {
        "residual": make_residual_function(model, kind, standardized, seed),
        "leverage": compute_leverage,
        "cooks_distance": make_cooks_distance_function(model),
    }

    def compute_measures(chunk: PredictionChunk) -> FloatArray:
        return np.column_stack(
            [chunk.columns.row_index_array, *(measure(chunk) for measure in measures.values())]
        )

    def compute_columns(rows: DataSource) -> dict[str, FloatArray]:
        row_indices = np.concatenate(list(rows.read_batches([]).map(lambda batch: batch.row_index_array)))
        fitted_rows = model.map_rows(rows, compute_measures, on_unseen=None)
        values = np.full((len(row_indices), len(measures)), np.nan)
        values[np.searchsorted(row_indices, fitted_rows[:, 0])] = fitted_rows[:, 1:]
        return dict(zip(measures, values.T, strict=True))

    return append_columns(model.open_data(None), compute_columns)


def compute_leverage(chunk: PredictionChunk) -> FloatArray:
    """Return the diagonal of the hat matrix: each row's working weight times the variance of its eta."""
    return np.minimum(chunk.prior_weights * chunk.loss.expected_information * chunk.variance, 1.0)


def compute_residuals(chunk: PredictionChunk, kind: str) -> FloatArray:
    """Return residuals of any `kind` but "quantile". At zero weight, deviance and Pearson residuals are 0."""
    y = chunk.response.y
    if kind == "response":
        return y - chunk.mean
    weights = chunk.prior_weights
    if kind == "deviance":
        return np.where(weights > 0, np.sign(y - chunk.mu) * np.sqrt(weights * chunk.unit_deviance), 0.0)
    information = chunk.loss.expected_information
    if kind == "working":
        return np.where(information > 0, -chunk.loss.gradient / information, 0.0)
    score = np.copysign(chunk.loss.gradient, y - chunk.mu)
    return np.where(weights * information > 0, score * np.sqrt(weights / information), 0.0)


def standardize_residuals(chunk: PredictionChunk, residuals: FloatArray, dispersion: float) -> FloatArray:
    """Return residuals / sqrt(dispersion (1 - leverage)), or NaN at leverage 1."""
    complement = 1 - compute_leverage(chunk)
    return np.where(
        complement > UNIT_LEVERAGE_TOLERANCE, residuals / np.sqrt(dispersion * complement), np.nan
    )


def compute_cooks_distance(chunk: PredictionChunk, dispersion: float, rank: float) -> FloatArray:
    """Return (pearson / (1 - leverage))^2 leverage / (dispersion rank), or NaN at leverage 1."""
    leverage = compute_leverage(chunk)
    distance = (compute_residuals(chunk, "pearson") / (1 - leverage)) ** 2 * leverage / (dispersion * rank)
    return np.where(leverage < 1 - UNIT_LEVERAGE_TOLERANCE, distance, np.nan)


def compute_quantile_residuals(chunk: PredictionChunk, dispersion: float, seed: int) -> FloatArray:
    """Return randomised quantile residuals (Dunn and Smyth, 1996).

    Each is the normal score of a uniform draw from the step of the fitted distribution function at y.
    """
    weights = chunk.prior_weights
    rows = np.flatnonzero(weights > 0)
    below, mass, above = chunk.family.tails(chunk.response.y[rows], chunk.mu[rows], weights[rows], dispersion)
    draws = hash_to_uniform(chunk.columns.row_index_array[rows], seed)
    lower_tail = below + draws * mass
    upper_tail = above + (1 - draws) * mass
    smaller_tail = np.maximum(np.minimum(lower_tail, upper_tail), MIN_TAIL_PROBABILITY)
    residuals = np.full(len(weights), np.nan)
    residuals[rows] = np.sign(upper_tail - lower_tail) * special.ndtri(smaller_tail)
    return residuals
