"""Terms as tables: the effect of each level, cell or value, with its standard error."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import DataError
from ratewright.design.design_info import DesignInfo, TermInfo, enumerate_grid, join_labels
from ratewright.design.sparse_rows import SparseRows
from ratewright.design.terms.fixed import Fixed
from ratewright.optimize.solution import Estimates

MAX_TABLE_ROWS = 250_000


def enumerate_table_cells(design: DesignInfo, term: TermInfo) -> dict[str, NDArray[Any]]:
    """Return each variable's point in every cell of a term's table, before any rows are merged."""
    margins = {variable.label: variable.table_points for variable in design.get_variables(term)}
    row_count = math.prod(map(len, margins.values()))
    if row_count > MAX_TABLE_ROWS:
        raise DataError(
            f"A table of {term.label} would have {row_count:,} rows; the limit is {MAX_TABLE_ROWS:,}. "
            "Use its coefficients, or predict the rows that you need."
        )
    return enumerate_grid(margins)


def format_cell_labels(design: DesignInfo, term: TermInfo) -> list[str]:
    """Return the label of each cell of a term."""
    return join_labels([variable.table_labels for variable in design.get_variables(term)])


def build_cell_rows(design: DesignInfo, term: TermInfo, terms: Sequence[TermInfo] = ()) -> SparseRows:
    """Return the design rows of a term's cells, in that term or else in `terms` of the same variables."""
    return design.build_effect_rows(terms or [term], enumerate_table_cells(design, term))


def find_merged_rows(design: DesignInfo, estimates: Estimates, term: TermInfo) -> dict[int, str] | None:
    """Return the label of each row of a term's table by its first cell, or None if every cell is a row."""
    first, *others = design.get_variables(term)
    return None if others else first.merge_table_rows(estimates.beta[design.term_slices[term.label]])


def estimate_rows(
    estimates: Estimates, rows: SparseRows, strict: bool = True
) -> tuple[FloatArray, FloatArray]:
    """Return linear combinations of the coefficients, and their standard errors at unit dispersion."""
    values = estimates.compute_linear_predictor(rows.matvec, strict)
    errors = np.sqrt(estimates.covariance.compute_sparse_row_variances(rows.columns, rows.values))
    return values, np.where(np.isfinite(values), errors, np.nan)


def build_term_table(design: DesignInfo, estimates: Estimates, term: TermInfo) -> pl.DataFrame:
    """Tabulate a term's effects from its base level or its curves' medians.

    They include its interactions with other curves, at those curves' medians.
    """
    variables = design.get_variables(term)
    factors = design.get_factors(term)
    has_prior = any(factor.allows_unseen_levels for factor in factors)
    cells = enumerate_table_cells(design, term)
    labels = format_cell_labels(design, term)
    curves = [variable for variable in variables if variable.is_curve]
    has_base_level = len(variables) == 1 and (design.has_intercept or term.codings[0] != "full")
    rebased = factors if factors and has_base_level and not has_prior else curves
    origin = {variable.label: np.full(len(labels), variable.base) for variable in rebased}
    is_base = np.full(len(labels), bool(origin))
    for label, points in origin.items():
        is_base &= cells[label] == points

    terms = [other for other in design.list_determined_terms(cells) if set(cells) <= set(other.variables)]
    rows = design.build_effect_rows(terms, cells, origin)
    effects = np.array(estimate_rows(estimates, rows, strict=False))
    exposure = np.full(len(labels), np.nan)
    if factors and not curves:
        exposure = np.array(term.exposure or factors[0].exposure)
    # An aliased column is not an effect of zero, and an empty cell has no price.
    aliased = [column for column in estimates.aliased if column in design.term_slices[term.label]]
    effects[:, (np.isin(rows.columns, aliased) & (rows.values != 0)).any(axis=1)] = np.nan
    effects[:, is_base] = 0.0
    if not has_prior:
        effects[:, exposure == 0] = np.nan

    if merged_rows := find_merged_rows(design, estimates, term):
        starts = list(merged_rows)
        labels = list(merged_rows.values())
        is_base = np.logical_or.reduceat(is_base, starts)
        exposure = np.add.reduceat(exposure, starts)
        effects = effects[:, starts]
    return _build_table(term.label, labels, is_base, exposure, *effects)


def build_fixed_table(factor: Fixed) -> pl.DataFrame:
    """Tabulate known relativities, which have no base level and no error."""
    zeros = np.zeros(len(factor.levels))
    exposure = np.array(factor.exposure)
    return _build_table(factor.table_name, factor.levels, zeros.astype(bool), exposure, factor.offsets, zeros)


def _build_table(name: str, levels: Sequence[str], *columns: NDArray[Any]) -> pl.DataFrame:
    labels = {
        "term": pl.Series([name] * len(levels), dtype=pl.String),
        "level": pl.Series(levels, dtype=pl.String),
    }
    numbers = dict(zip(["base", "exposure", "estimate", "std_error"], columns, strict=True))
    return pl.DataFrame({**labels, **numbers}, nan_to_null=True)


EMPTY_TABLE = _build_table("", [], np.empty(0, bool), *np.empty((3, 0)))
