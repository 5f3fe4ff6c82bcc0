"""The columns of a model: its terms in order, and the coding of each term's variables."""

import math
import operator
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ratewright.design.sparse_rows import SparseRows
from ratewright.design.terms.base import Coding, Term, select_factors, select_numerics
from ratewright.design.terms.factor import Factor
from ratewright.design.terms.fixed import Fixed
from ratewright.design.terms.numeric import Numeric

INTERCEPT = "(Intercept)"

# By variable label, a point for each row: a factor's level index, or a number's value.
Points = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class TermInfo:
    """A main effect or an interaction: the products of its variables' columns, the first varying fastest.

    A tensor product skips its first column, which is constant. `exposure` is by cell, for several factors.
    """

    label: str
    variables: tuple[str, ...]
    codings: tuple[Coding, ...]
    skipped_column_count: int = 0
    exposure: tuple[float, ...] = ()


@dataclass(frozen=True)
class DesignInfo:
    """`all_terms` begins with the intercept, if there is one. `variables` includes the fixed factors."""

    all_terms: tuple[TermInfo, ...]
    variables: dict[str, Term]

    @property
    def has_intercept(self) -> bool:
        """Whether the first column is the intercept."""
        return bool(self.all_terms) and not self.all_terms[0].variables

    @property
    def terms(self) -> tuple[TermInfo, ...]:
        """The terms other than the intercept."""
        return self.all_terms[1:] if self.has_intercept else self.all_terms

    @property
    def factors(self) -> list[Factor]:
        """The variables that have levels."""
        return select_factors(self.variables.values())

    @property
    def numerics(self) -> list[Numeric]:
        """The slopes and curves."""
        return select_numerics(self.variables.values())

    @property
    def fixed_factors(self) -> list[Fixed]:
        """The factors that are offsets."""
        return [variable for variable in self.variables.values() if isinstance(variable, Fixed)]

    def get_variables(self, term: TermInfo) -> list[Term]:
        """Return the variables of a term."""
        return [self.variables[label] for label in term.variables]

    def get_factors(self, term: TermInfo) -> list[Factor]:
        """Return the variables of a term that have levels."""
        return select_factors(self.get_variables(term))

    def get_coded_variables(self, term: TermInfo) -> list[tuple[Term, Coding]]:
        """Return each variable of a term with its coding."""
        return list(zip(self.get_variables(term), term.codings, strict=True))

    @cached_property
    def strides(self) -> dict[str, list[int]]:
        """By term, the distance between successive columns of each variable, and last the product count."""
        strides = {}
        for term in self.all_terms:
            counts = [variable.count_columns(coding) for variable, coding in self.get_coded_variables(term)]
            strides[term.label] = list(accumulate(counts, operator.mul, initial=1))
        return strides

    @cached_property
    def term_slices(self) -> dict[str, range]:
        """The columns of each term, by label."""
        counts = (self.strides[term.label][-1] - term.skipped_column_count for term in self.all_terms)
        bounds = pairwise(accumulate(counts, initial=0))
        return {term.label: range(*ends) for term, ends in zip(self.all_terms, bounds, strict=True)}

    @property
    def column_count(self) -> int:
        """The number of coefficients."""
        return self.term_slices[self.all_terms[-1].label].stop if self.all_terms else 0

    @cached_property
    def column_names(self) -> list[str]:
        """The name of each column, as in R."""
        names = []
        for term in self.all_terms:
            margins = [
                variable.list_column_names(coding) for variable, coding in self.get_coded_variables(term)
            ]
            names += join_labels(margins)[term.skipped_column_count :] if margins else [INTERCEPT]
        return names

    @cached_property
    def column_terms(self) -> list[str]:
        """The label of each column's term."""
        return [label for label, columns in self.term_slices.items() for _ in columns]

    def build_rows(self, term: TermInfo, points: Points, row_count: int, shift: int = 0) -> SparseRows:
        """Return a term's columns of `row_count` design rows.

        The variables that are not in `points` count as a 1 at `shift` columns from their first product.
        """
        columns = self.term_slices[term.label]
        first_column = columns.start + shift - term.skipped_column_count
        rows = SparseRows(np.full((row_count, 1), first_column), np.ones((row_count, 1)))
        strides = self.strides[term.label]
        for (variable, coding), stride in zip(self.get_coded_variables(term), strides, strict=False):
            if variable.label in points:
                margin = variable.build_rows(points[variable.label], coding)
                rows = rows.compute_row_kronecker(SparseRows(margin.columns * stride, margin.values))
        if columns and not term.skipped_column_count:
            return rows
        is_in_term = (rows.columns >= columns.start) & bool(columns)
        return SparseRows(np.where(is_in_term, rows.columns, 0), np.where(is_in_term, rows.values, 0.0))

    def list_determined_terms(self, labels: Collection[str]) -> list[TermInfo]:
        """Return the terms that use some of these variables, and otherwise only curves."""
        known = {*labels, *(label for label, variable in self.variables.items() if variable.is_curve)}
        return [
            term
            for term in self.terms
            if known.issuperset(term.variables) and any(label in labels for label in term.variables)
        ]

    def build_effect_rows(
        self, terms: Iterable[TermInfo], points: Points, origin: Points | None = None
    ) -> SparseRows:
        """Return rows whose product with the coefficients is the effect of `terms` at `points`.

        The effect at `origin` is subtracted. A variable that has no points is at its base. Tables, charts and
        tariffs all evaluate terms through this method.
        """
        row_count = len(next(iter(points.values())))
        addends = []
        for term in terms:
            omitted = (variable for variable in self.get_variables(term) if variable.label not in points)
            bases = {variable.label: np.full(row_count, variable.base) for variable in omitted}
            addends.append(self.build_rows(term, {**bases, **points}, row_count))
            if origin:
                rows = self.build_rows(term, {**bases, **points, **origin}, row_count)
                addends.append(SparseRows(rows.columns, -rows.values))
        return SparseRows.sum_rows(*addends)


def join_labels(margins: list[list[str]]) -> list[str]:
    """Join every combination of labels with colons, the first margin varying fastest."""
    return [":".join(reversed(labels)) for labels in product(*reversed(margins))]


def enumerate_grid(margins: Points) -> dict[str, NDArray[Any]]:
    """Return every combination of the variables' points, the first variable varying fastest."""
    shape = [len(points) for points in margins.values()]
    indices = np.unravel_index(np.arange(math.prod(shape)), shape, order="F")
    return {label: points[index] for (label, points), index in zip(margins.items(), indices, strict=True)}
