"""The penalties that terms define, at unit strength, extended to the columns of the design."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from ratewright.core.errors import FormulaError
from ratewright.design.design_info import DesignInfo, TermInfo
from ratewright.design.terms.base import TermPenalty, select_factors
from ratewright.optimize.penalty import Penalty, QuadraticPenalty

# A smooth by a factor has a strength for each level, up to this many; beyond that they share one.
MAX_LEVELS_WITH_SEPARATE_STRENGTHS = 12


def list_self_penalized_terms(design: DesignInfo) -> list[str]:
    """Return the terms that define a penalty or a sign constraint."""
    return [
        term.label
        for term in design.terms
        if design.term_slices[term.label]
        and any(variable.penalty_name or variable.monotone for variable in design.get_variables(term))
    ]


def build_sign_constraints(design: DesignInfo) -> Penalty:
    """Return a penalty that only constrains the coefficients of monotone terms."""
    penalty = Penalty.create_zero(design.column_count)
    for term in design.terms:
        penalty.sign[design.term_slices[term.label]] = design.variables[term.variables[0]].monotone
    return penalty


def build_term_penalties(design: DesignInfo) -> tuple[dict[str, Penalty], dict[str, float | None]]:
    """Return the terms' penalties by name, and their strengths, which are None if not given."""
    penalties: dict[str, Penalty] = {}
    strengths: dict[str, float | None] = {}
    for term in design.terms:
        is_penalized = any(variable.penalty_name for variable in design.get_variables(term))
        if is_penalized and design.term_slices[term.label]:
            term_penalties = _expand_penalties(design, term)
            penalties |= term_penalties
            strengths |= dict.fromkeys(term_penalties, next(iter(_list_given_strengths(design, term)), None))
    return penalties, strengths


def check_given_strengths(design: DesignInfo) -> None:
    """Raise a FormulaError if the variables of an interaction give it different strengths."""
    for term in design.terms:
        if len(set(_list_given_strengths(design, term))) > 1:
            raise FormulaError(f"{term.label} is one term with two strengths. Give strength= once.")


def _list_given_strengths(design: DesignInfo, term: TermInfo) -> list[float]:
    return [variable.strength for variable in design.get_variables(term) if variable.strength is not None]


def _expand_penalties(design: DesignInfo, term: TermInfo) -> dict[str, Penalty]:
    """Extend the variables' penalties to the term's columns, as Kronecker products.

    Diagonal penalties multiply into one, which replaces any others.
    """
    coded_variables = design.get_coded_variables(term)
    columns = np.array(design.term_slices[term.label])
    zero = Penalty.create_zero(design.column_count)
    marginal_penalties = {
        variable.label: penalty
        for variable, coding in coded_variables
        if (penalty := variable.build_penalty(coding))
    }
    diagonals = {label: penalty for label, penalty in marginal_penalties.items() if penalty.matrix.ndim == 1}
    if not diagonals:
        quadratics = _build_tensor_penalties(design, term, marginal_penalties)
        return {name: replace(zero, quadratics=(quadratic,)) for name, quadratic in quadratics}
    vectors = [
        diagonals[variable.label].matrix
        if variable.label in diagonals
        else np.ones(variable.count_columns(coding))
        for variable, coding in coded_variables
    ]
    weights = reduce(np.kron, reversed(vectors))[term.skipped_column_count :]
    if any(penalty.norm == "l1" for penalty in diagonals.values()):
        l1_weights = np.zeros(design.column_count)
        l1_weights[columns] = weights
        return {term.label: replace(zero, l1_weights=l1_weights)}
    return {term.label: replace(zero, quadratics=(QuadraticPenalty(columns, weights),))}


def _build_tensor_penalties(
    design: DesignInfo, term: TermInfo, marginal_penalties: dict[str, TermPenalty]
) -> Iterator[tuple[str, QuadraticPenalty]]:
    """Yield each variable's penalty times the others' Gram matrices, split by level if it is by a factor."""
    coded_variables = design.get_coded_variables(term)
    columns = np.array(design.term_slices[term.label])
    for label, penalty in marginal_penalties.items():
        matrices = [
            penalty.matrix if variable.label == label else variable.build_gram_matrix(coding)
            for variable, coding in coded_variables
        ]
        matrix = reduce(np.kron, reversed(matrices))[term.skipped_column_count :, term.skipped_column_count :]
        name = (
            term.label
            if len(marginal_penalties) == 1
            else f"{term.label} along {design.variables[label].key}"
        )
        by = select_factors(
            other for other, coding in coded_variables if coding == "full" and other.label != label
        )
        if len(coded_variables) != 2 or not by or len(by[0].levels) > MAX_LEVELS_WITH_SEPARATE_STRENGTHS:
            yield name, QuadraticPenalty(columns, matrix)
            continue
        stride = design.strides[term.label][term.variables.index(by[0].label)]
        column_levels = np.arange(len(columns)) // stride % len(by[0].levels)
        for index, level in enumerate(by[0].levels):
            mask = column_levels == index
            yield f"{name} for {level}", QuadraticPenalty(columns[mask], matrix[np.ix_(mask, mask)])
