"""Consistency checks of a loaded fit. The kernels do not check sizes and indices, so loading must."""

import math

import numpy as np

from ratewright.design.builder import MAX_COEFFICIENTS
from ratewright.design.design_info import DesignInfo, TermInfo
from ratewright.design.terms.factor import MAX_CELLS
from ratewright.model.fit_result import FitResult
from ratewright.optimize.solution import Solution

# Far above any column's degrees of freedom, and low enough for their sum to be finite.
MAX_COLUMN_EDF = 1e6


def check_fit_result(result: FitResult, term_count: int) -> None:
    """Raise ValueError unless `result` is self-consistent, and fits a formula of `term_count` terms."""
    design = result.design
    for label, variable in design.variables.items():
        _check_consistency("variables", label == variable.label)
        if subject := variable.find_invalid_state():
            raise ValueError(f"its {subject} are inconsistent")
    for term in design.all_terms:
        _check_term(design, term)
    _check_consistency(
        "formula and terms", len(design.terms) == term_count, all(term.variables for term in design.terms)
    )
    _check_consistency("terms", len(design.term_slices) == len(design.all_terms))
    if design.column_count > MAX_COEFFICIENTS:
        raise ValueError(
            f"it has {design.column_count:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}"
        )
    _check_solution(result.solution, design.column_count)
    _check_consistency("totals", 0 < result.fingerprint.row_count < 2**63, result.solution.pearson >= 0)
    _check_consistency(
        "family's parameters", result.family.shape is None or result.family.shape.value is not None
    )
    _check_consistency(
        "likelihood and dispersion",
        isinstance(result.likelihood, str) or 0 < result.likelihood.dispersion < np.inf,
    )
    if result.penalty_result:
        _check_consistency("path's columns", len(set(map(len, result.penalty_result.path.values()))) < 2)


def _check_consistency(subject: str, *conditions: object) -> None:
    if not all(conditions):
        raise ValueError(f"its {subject} are inconsistent")


def _check_term(design: DesignInfo, term: TermInfo) -> None:
    variables = design.get_coded_variables(term)
    level_counts = [len(factor.levels) for factor in design.get_factors(term)]
    cell_count = math.prod(level_counts)
    _check_consistency("terms", len(set(term.variables)) == len(variables), cell_count <= MAX_CELLS)
    _check_consistency("terms", 0 <= term.skipped_column_count <= min(1, design.strides[term.label][-1]))
    _check_consistency("cells", len(term.exposure) in (0, cell_count), term.exposure or len(level_counts) < 2)
    _check_consistency(
        "codings", *(variable.tariff_form == "bands" for variable, coding in variables if coding == "steps")
    )


def _check_solution(solution: Solution, column_count: int) -> None:
    estimates = solution.estimates
    edf = solution.column_edf
    for vector in [
        estimates.beta,
        edf,
        *estimates.separation_directions,
        estimates.null_vector,
        estimates.unseparated_null_vector,
    ]:
        _check_consistency(
            "coefficients", vector is None or (len(vector) == column_count and np.isfinite(vector).all())
        )
    _check_consistency("covariances", estimates.covariance.size == column_count)
    _check_consistency(
        "ranks",
        set(estimates.aliased) <= set(range(column_count)),
        ((edf > -1) & (edf < MAX_COLUMN_EDF)).all(),
    )
