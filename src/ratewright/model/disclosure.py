"""Levels and cells whose coefficient rests on one row, so that a saved model discloses that row's outcome."""

import math

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import DataError, emit_warning
from ratewright.core.phrases import format_list
from ratewright.design.data_summary import sum_rows_by_code
from ratewright.design.design_info import TermInfo
from ratewright.design.matrix_encoder import CodedVariable, combine_codes
from ratewright.design.model_frame import ModelFrame
from ratewright.design.terms.factor import Factor
from ratewright.model.base import BaseModel
from ratewright.model.effects import build_cell_rows


def warn_single_row_cells(model: BaseModel) -> None:
    """Emit one FitWarning that names the levels, bands and interaction cells that have one row."""
    factors_by_term = {term.label: model.design.get_factors(term) for term in model.design.terms}
    cell_counts = _count_interaction_rows(
        model, {label: factors for label, factors in factors_by_term.items() if len(factors) > 1}
    )
    descriptions = []
    for term in model.design.terms:
        if not (factors := factors_by_term[term.label]):
            continue
        row_counts = cell_counts.get(term.label)
        if row_counts is None:
            row_counts = _bound_row_counts(term, factors)
        if len(factors) == len(term.variables):
            row_counts = _pool_row_counts(model, term, row_counts)
        if len(cells := np.flatnonzero(row_counts == 1)):
            descriptions.append(f"{term.label} ({format_list(_format_cells(factors, cells), 5)})")
    if descriptions:
        emit_warning(
            f"The saved model discloses the outcome of single policies: {format_list(descriptions)} "
            "have one row in each level or cell named. Before you share the file, merge them with group(), "
            "lump() or wider bands."
        )


def _count_interaction_rows(model: BaseModel, interactions: dict[str, list[Factor]]) -> dict[str, FloatArray]:
    """Count the training rows by cell, which a fit records only by level."""
    if not interactions:
        return {}
    try:
        return model.predict_chunks().sum_chunks(
            lambda chunk: {
                label: _count_rows(factors, chunk.model_frame) for label, factors in interactions.items()
            }
        )
    except DataError:  # A model must be saved even if its rows are unavailable or have changed.
        return {}


def _count_rows(factors: list[Factor], frame: ModelFrame) -> FloatArray:
    """Return the row count of each cell of fitted levels, with the first factor varying fastest."""
    shape = [factor.code_count for factor in factors]
    codes = combine_codes(list(map(CodedVariable, factors)), frame, np.zeros(len(frame.inputs), np.uint16))
    counts = sum_rows_by_code(codes, frame, frame.effective_exposure, math.prod(shape))[:, 0]
    return counts.reshape(shape, order="F")[tuple(slice(len(factor.levels)) for factor in factors)].ravel("F")


def _bound_row_counts(term: TermInfo, factors: list[Factor]) -> FloatArray:
    """Return each cell's smallest level count, or 0 without exposure. For one factor, the bound is exact."""
    margins = np.meshgrid(*(factor.row_counts for factor in factors), indexing="ij")
    return np.where(np.array(term.exposure or 1.0) > 0, np.min(margins, axis=0).ravel("F"), 0.0)


def _pool_row_counts(model: BaseModel, term: TermInfo, row_counts: FloatArray) -> FloatArray:
    """Return the number of rows behind each cell's effect, which is 0 if a penalty removed the effect."""
    if not (model.penalty_result and term.label in model.penalty_result.penalized_terms):
        return row_counts
    effects = build_cell_rows(model.design, term).matvec(model.estimates.beta)
    if term.codings != ("steps",):
        return np.where(effects != 0, row_counts, 0.0)
    runs = np.cumsum(np.diff(effects, prepend=effects[0]) != 0)  # Fused bands share one effect.
    return np.asarray(np.bincount(runs, row_counts)[runs], float)


def _format_cells(factors: list[Factor], cells: np.ndarray) -> list[str]:
    indices = np.unravel_index(cells, [len(factor.levels) for factor in factors], order="F")
    return [
        ":".join(factor.levels[index] for factor, index in zip(factors, cell, strict=True))
        for cell in zip(*indices, strict=True)
    ]
