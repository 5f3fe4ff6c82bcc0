"""Checks of what the estimates rest on: influential rows, thin levels and collinear terms."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from ratewright.core.phrases import format_count, format_list
from ratewright.evaluation.actual_expected import build_actual_expected_table
from ratewright.evaluation.diagnostics.finding import Finding
from ratewright.evaluation.labels import get_factors, get_response_name
from ratewright.evaluation.one_way import LevelTotals
from ratewright.execution.datasets import ChunkedDataset
from ratewright.formula.syntax import list_column_names
from ratewright.model import residuals
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk

# A row is influential if leaving it out moves some combination of the estimates this many standard errors.
MAX_DFFITS = 2.0
# The dispersion without a row is at least this fraction of the model's, since the other rows may fit exactly.
MIN_DISPERSION_FRACTION = 1e-12
# A level is thin if it is known less well than a rate from this many claims, with a tolerance for rounding.
MIN_CLAIMS = 10
CLAIM_TOLERANCE = 0.01
MAX_CORRELATION = 0.9
# Wider terms are not checked for association, since the cost is cubic in the columns.
MAX_TERM_COLUMNS = 2_000
# A finding names at most this many rows or levels.
MAX_LISTED = 5


def check_influence(
    model: Model, chunks: ChunkedDataset[PredictionChunk], min_cell_policies: int
) -> Iterator[Finding]:
    """Report rows with large DFFITS (Belsley, Kuh and Welsch, 1980).

    The dispersion is estimated without the row, since one huge claim would otherwise mask itself.
    """
    pearson_chi2 = model.pearson_chi2
    df = model.df_residual - 1
    min_dispersion = MIN_DISPERSION_FRACTION * model.dispersion if model.family.estimates_dispersion else 1.0

    def find_influential_rows(chunk: PredictionChunk) -> tuple[int, list[tuple[float, int]]]:
        squares = (
            residuals.standardize_residuals(chunk, residuals.compute_residuals(chunk, "pearson"), 1.0) ** 2
        )
        dispersions = np.maximum((pearson_chi2 - squares) / df, min_dispersion)
        dffits = np.sqrt(residuals.compute_cooks_distance(chunk, 1.0, 1) / dispersions)
        rows = np.flatnonzero(dffits > MAX_DFFITS)
        return len(rows), sorted(zip(dffits[rows], chunk.columns.row_index_array[rows], strict=True))[
            -MAX_LISTED:
        ]

    count, largest = chunks.sum_chunks(find_influential_rows)
    if count:
        largest = sorted(largest, reverse=True)[:MAX_LISTED]
        rows = f"{'row' if count == 1 else 'rows'} {format_list([str(index + 1) for _, index in largest])}"
        evidence = f"The largest shift (DFFITS) is {largest[0][0]:,.1f}. Look at {rows}."
        yield Finding(
            "influence",
            get_response_name(model),
            f"{format_count(count, 'row')} can move the estimates by over {MAX_DFFITS:g} standard errors "
            "alone.",
            "rw.diagnose(model) gives the row numbers." if min_cell_policies > 1 else evidence,
            "Check for errors. Cap large claims and load for them separately, or clip() extreme inputs.",
        )


def check_thin_levels(
    model: Model, totals: Mapping[str, LevelTotals], min_cell_policies: int
) -> Iterator[Finding]:
    """Report the levels of unpenalized factors that have too little data to price."""
    factors = get_factors(model)
    low, high = model.family.bounds
    for name in filter(factors.__contains__, _list_unpenalized_main_effects(model)):
        table = build_actual_expected_table(model, *totals[name])
        exposure, means, errors = table.select("exposure", "expected", "std_error").to_numpy().T
        counts = np.array(factors[name].row_counts)
        if low == 0:
            # A rate from k Poisson claims is known to 1 / sqrt(k). For events, the rarer outcome counts.
            counts = np.nan_to_num((np.minimum(means, abs(high - means)) / errors) ** 2)
        thin = np.flatnonzero(counts < MIN_CLAIMS - CLAIM_TOLERANCE)
        if min_cell_policies <= 1:  # Otherwise the order would disclose the levels' claims.
            thin = thin[np.argsort(counts[thin], kind="stable")]
        if len(thin) and len(counts) > 1:
            levels = format_list(table["level"][thin].to_list(), MAX_LISTED)
            unit = "claims' worth of data" if low == 0 else "rows"
            yield Finding(
                "thin",
                name,
                f"{name} has {format_count(len(thin), 'level')} too thin to price: {levels}.",
                f"Each rests on under {MIN_CLAIMS} {unit}, and they hold "
                f"{exposure[thin].sum() / exposure.sum():.2%} of the exposure.",
                "Merge them with group() or lump(), or shrink them with credibility().",
            )


def check_associations(model: Model) -> Iterator[Finding]:
    """Report pairs of terms whose estimates have a high canonical correlation, given all other terms."""
    design = model.design
    names = [
        name
        for name in _list_unpenalized_main_effects(model)
        if design.has_intercept and 0 < len(design.term_slices[name]) <= MAX_TERM_COLUMNS
    ]
    pairs = []
    for first, second in combinations(names, 2):
        columns = [set(list_column_names(design.variables[name].input)) for name in (first, second)]
        if columns[0] & columns[1] or any({first, second} <= set(term.variables) for term in design.terms):
            continue  # Powers of one column, and the parts of an interaction, are correlated by design.
        pairs.append((first, second))
    ranges = [(design.term_slices[first], design.term_slices[second]) for first, second in pairs]
    correlations = model.estimates.covariance.compute_canonical_correlations(ranges)
    for (first, second), correlation in zip(pairs, correlations, strict=True):
        if correlation > MAX_CORRELATION:
            yield Finding(
                "association",
                f"{first}, {second}",
                f"{first} and {second} carry much the same information.",
                f"Their estimates have a correlation of up to {correlation:.3f}.",
                "Predictions stand, but the separate effects are unstable. Keep one, or read them together.",
            )


def _list_unpenalized_main_effects(model: Model) -> list[str]:
    penalized = model.penalty_result.penalized_terms if model.penalty_result else ()
    return [
        term.label for term in model.design.terms if len(term.variables) == 1 and term.label not in penalized
    ]
