"""Warnings about a completed fit. Each names the terms, the levels and the remedy."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.phrases import format_count, format_list
from ratewright.core.warning_records import WarningCode, WarningRecord
from ratewright.design.design_info import DesignInfo, TermInfo
from ratewright.families.base import ShapedFamily
from ratewright.formula.syntax import list_column_names
from ratewright.model.effects import build_cell_rows, format_cell_labels
from ratewright.model.fit_result import FitResult
from ratewright.optimize.objective import Objective
from ratewright.optimize.state import SolverState

# A level without claims is reported once a penalty leaves it below this share of its term's highest rate.
NEAR_ZERO_RATE_RATIO = 0.01
# A column takes part in a linear dependence if its share of the null vector is above rounding error.
NULL_VECTOR_TOLERANCE = 1e-6
# Row counts come from a least-squares solve. A count above this is 1 or more.
MIN_NONZERO_COUNT = 0.5
# A count below this is 0.
MAX_ZERO_COUNT = 1e-3
# That solve runs to machine precision.
LSMR_TOLERANCE = 1e-15
# The status with which scipy.sparse.linalg.lsmr reports that it reached `maxiter`.
LSMR_ITERATION_LIMIT = 7


def list_fit_warnings(result: FitResult, state: SolverState) -> Iterator[WarningRecord]:
    """Yield the warnings about rank, separation, the boundary and the shape parameter."""
    design = result.design
    family = result.family
    basis = state.problem.initial_basis
    for term in design.terms:
        columns = design.term_slices[term.label]
        if not columns:
            problem = f"{term.label} has only one level, so it has no effect."
            yield _create_warning("single_level", problem, "Remove it.", design, [term])
        if indices := [index for index, column in enumerate(basis.aliased.tolist()) if column in columns]:
            null_vectors = np.abs(basis.null_space[:, indices]) * basis.column_norms[:, None]
            yield _describe_aliasing(design, term, basis.aliased[indices].tolist(), null_vectors)
    if state.separations:
        yield _describe_separation(result, state)
    if result.penalty_result and family.reaches_bounds and state.design_objective.link.ratio_name:
        for term in design.terms:
            if term.label in result.penalty_result.penalized_terms and _has_only_factors(design, term):
                yield from _describe_near_zero_levels(result, term, state.design_objective)
    if state.boundary_row_count:
        yield WarningRecord(
            "boundary",
            "The best fit lies on the boundary: the mean is at the edge of its range in "
            f"{format_count(state.boundary_row_count, 'row')}. Standard errors and tests do not hold there, "
            "and new rows may have no valid prediction.",
            f"The {family.default_link} link avoids this.",
        )
    if result.shape and result.shape.is_at_limit and isinstance(family, ShapedFamily):
        yield WarningRecord("shape_at_limit", family.describe_shape_at_limit())
    if family.estimates_dispersion and result.solution.column_edf.sum() >= result.fingerprint.row_count:
        problem = "There are as many coefficients as rows, so the dispersion and standard errors are unknown."
        yield WarningRecord("saturated", problem, "Use fewer terms.")


def _create_warning(
    code: WarningCode, problem: str, remedy: str, design: DesignInfo, terms: list[TermInfo]
) -> WarningRecord:
    inputs = [design.variables[name].input for term in terms for name in term.variables]
    columns = dict.fromkeys(column for node in inputs for column in list_column_names(node))
    return WarningRecord(code, problem, remedy, tuple(term.label for term in terms), tuple(columns))


def _has_only_factors(design: DesignInfo, term: TermInfo) -> bool:
    return all(variable.is_categorical for variable, _ in design.get_coded_variables(term))


def _format_cells(design: DesignInfo, term: TermInfo, is_named: BoolArray) -> str:
    return f"{term.label} ({format_list(np.array(format_cell_labels(design, term))[is_named].tolist())})"


def _describe_aliasing(
    design: DesignInfo, term: TermInfo, columns: list[int], null_vectors: FloatArray
) -> WarningRecord:
    names = format_list([design.column_names[column] for column in sorted(columns)], 5)
    consequence = f"so {format_count(len(columns), 'coefficient')} cannot be estimated or counted ({names})."
    if 0 in term.exposure and _has_only_factors(design, term):
        cells = zip(format_cell_labels(design, term), term.exposure, strict=False)
        empty_cells = format_list([cell for cell, exposure in cells if not exposure], 5)
        problem = f"{term.label} has no rows for {empty_cells}, {consequence}"
        remedy = "Such cells have no price; merge levels to give them one."
        return _create_warning("empty_cells", problem, remedy, design, [term])
    is_involved = (null_vectors > NULL_VECTOR_TOLERANCE * null_vectors.max(axis=0)).any(axis=1)
    labels = dict.fromkeys(design.column_terms[column] for column in np.flatnonzero(is_involved))
    others = format_list([label for label in labels if label != term.label])
    cause = f"is aliased with {others}" if others else "has columns that are zero or repeat each other"
    problem = f"{term.label} {cause}, {consequence}"
    return _create_warning("aliased", problem, "Remove or regroup what is redundant.", design, [term])


def _describe_separation(result: FitResult, state: SolverState) -> WarningRecord:
    """Name the levels whose rows the solver removed if they are all of them, and otherwise the terms."""
    design = result.design
    row_count = sum(separation.row_count for separation in state.separations)
    is_infinite = np.any([separation.direction != 0 for separation in state.separations], axis=0)
    terms = [term for term in design.terms if is_infinite[design.term_slices[term.label]].any()]
    column_sums = [_sum_columns(state.problem.objective), _sum_columns(state.design_objective)]
    cell_names: dict[str, str] = {}
    unexplained_count = float(row_count)
    for term in terms:
        if unexplained_count > MIN_NONZERO_COUNT and _has_only_factors(design, term):
            before, after = _count_cell_rows(design, term, column_sums)
            is_removed = (before > MIN_NONZERO_COUNT) & (np.abs(after) < MAX_ZERO_COUNT)
            if is_removed.any():
                cell_names[term.label] = _format_cells(design, term, is_removed)
                unexplained_count -= float(before[is_removed].sum())
    is_explained = unexplained_count < MIN_NONZERO_COUNT
    terms = [term for term in terms if term.label in cell_names or not is_explained]
    names = format_list([cell_names.get(term.label, term.label) for term in terms])
    rows = format_count(row_count, "row")
    if is_explained and not result.family.takes_trials:
        problem = (
            f"There are no claims in {names}, so the fitted mean is 0 in {rows} and the relativity is 0 "
            "with no standard error."
        )
        remedy = "Merge such levels with group() or lump(), or shrink them with credibility()."
        return _create_warning("no_claims", problem, remedy, design, terms)
    problem = (
        f"Separation: {names or 'the intercept'} can fit {rows} perfectly, so some coefficients are "
        "infinite and the fitted values are their limits."
    )
    remedy = "Merge levels, remove a term, or use a penalty such as rw.Ridge()."
    return _create_warning("separation", problem, remedy, design, terms)


def _describe_near_zero_levels(
    result: FitResult, term: TermInfo, objective: Objective
) -> Iterator[WarningRecord]:
    """Report penalised levels with no claims. Their estimates are finite, so they are never separated."""
    design = result.design
    effects = build_cell_rows(design, term).matvec(result.solution.estimates.beta)
    is_near_zero = effects < effects.max() + np.log(NEAR_ZERO_RATE_RATIO)
    if not is_near_zero.any():
        return
    column_sums = [_sum_columns(objective), _sum_columns(objective, lambda y: y > 0)]
    row_counts, claim_row_counts = _count_cell_rows(design, term, column_sums)
    has_no_claims = is_near_zero & (row_counts > MIN_NONZERO_COUNT) & (claim_row_counts < MIN_NONZERO_COUNT)
    if has_no_claims.any():
        problem = (
            f"There are no claims in {_format_cells(design, term, has_no_claims)}, and the fitted rate there "
            f"is under {NEAR_ZERO_RATE_RATIO:.0%} of the term's highest."
        )
        remedy = "Merge such levels with their neighbours, or shrink them more strongly."
        yield _create_warning("no_claims", problem, remedy, design, [term])


def _sum_columns(
    objective: Objective, select_rows: Callable[[FloatArray], BoolArray] = np.isfinite
) -> FloatArray:
    """Sum each column of the design over the rows whose response `select_rows` accepts."""
    width = objective.column_count
    return objective.chunks.sum_chunks(
        lambda chunk: chunk.matrix.accumulate_rmatvec(
            select_rows(chunk.response.y).astype(float), np.zeros(width)
        )
    )


def _count_cell_rows(design: DesignInfo, term: TermInfo, column_sums: list[FloatArray]) -> list[FloatArray]:
    """Solve for the row count of each cell of a term of factors, from its and its margins' column sums."""
    margins = [other for other in design.all_terms if set(other.variables) <= set(term.variables)]
    columns = [column for margin in margins for column in design.term_slices[margin.label]]
    rows = build_cell_rows(design, term, margins)
    cell_count, entries_per_cell = rows.values.shape
    coordinates = rows.columns.ravel(), np.repeat(np.arange(cell_count), entries_per_cell)
    matrix = scipy.sparse.csr_array((rows.values.ravel(), coordinates), (design.column_count, cell_count))[
        columns
    ]
    options = {"atol": LSMR_TOLERANCE, "btol": LSMR_TOLERANCE, "maxiter": 100 + 10 * cell_count}
    results = [scipy.sparse.linalg.lsmr(matrix, sums[columns], **options) for sums in column_sums]
    # Unconverged counts could name the wrong levels. NaN names none, and the fit itself is unaffected.
    return [np.where(status == LSMR_ITERATION_LIMIT, np.nan, counts) for counts, status, *_ in results]
