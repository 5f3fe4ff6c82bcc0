"""A model's terms as functions of a tariff's variables, and their decomposition into tables."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.columns import ColumnBatch
from ratewright.core.errors import DataError
from ratewright.core.levels import UNSEEN
from ratewright.design.terms.base import Term
from ratewright.formula.calls import strip_parentheses
from ratewright.formula.evaluation import evaluate_expression
from ratewright.formula.syntax import list_column_names
from ratewright.rating.axes import Axis, AxisValues, ValuesByAxis, enumerate_cells
from ratewright.tariff.variables import RatingVariable, resolve_variable

if TYPE_CHECKING:  # These import numba, which rating a saved tariff must not load.
    from ratewright.design.design_info import DesignInfo, TermInfo
    from ratewright.model.model import Model

# The exponential of a larger magnitude is close to overflow or underflow.
MAX_LOG_RELATIVITY = 600
# A surface has 64 or more entries in each design row. This many rows of them stay in cache.
BLOCK_ROWS = 2_048


@dataclass(frozen=True)
class TermFunction:
    """One term's log relativity. Each of `variables` reads the corresponding one of `rating_variables`.

    `term` is None for a fixed factor. `empty_cells` marks the cells of an interaction that have no price.
    """

    label: str
    variables: tuple[Term, ...]
    rating_variables: tuple[RatingVariable, ...]
    design: "DesignInfo"
    beta: FloatArray
    term: "TermInfo | None"
    empty_cells: BoolArray | None

    @property
    def names(self) -> tuple[str, ...]:
        """The distinct names of the rating variables."""
        return tuple(dict.fromkeys(variable.name for variable in self.rating_variables))

    def __call__(self, values: ValuesByAxis, row_count: int) -> FloatArray:
        """Return the effect on each row. A rating variable that is not in `values` is at its base."""
        name, *other_names = self.names
        if not other_names and (column := values.get(name)) and column.codes is not None:
            distinct = AxisValues(column.values, column.kind)
            return column.expand_to_rows(self({name: distinct}, len(column.values)))
        points = self._encode_values(values, row_count)
        if self.term is None:
            (factor,) = (factor for factor in self.design.fixed_factors if factor.label == self.label)
            return np.asarray(factor.offsets[points[self.label]])
        for factor_label in self._factor_labels:  # `find_unpriced` masks the rows that are UNSEEN.
            points[factor_label] = np.maximum(points[factor_label], 0)
        effect = np.empty(row_count)
        for start in range(0, row_count, BLOCK_ROWS):
            block = {label: column[start : start + BLOCK_ROWS] for label, column in points.items()}
            rows = self.design.build_effect_rows([self.term], block)
            effect[start : start + BLOCK_ROWS] = rows.matvec(self.beta)
        return effect

    def find_unpriced(self, values: ValuesByAxis, row_count: int) -> BoolArray:
        """Return which rows have an unseen level or are in an empty cell."""
        points = self._encode_values(values, row_count)
        codes = tuple(points[label] for label in self._factor_labels)
        is_empty = np.zeros(row_count, bool) if self.empty_cells is None else self.empty_cells[codes]
        return np.asarray(np.any([is_empty, *(indices == UNSEEN for indices in codes)], axis=0))

    @property
    def _factor_labels(self) -> list[str]:
        return [variable.label for variable in self.variables if variable.is_categorical]

    def _encode_values(self, values: ValuesByAxis, row_count: int) -> dict[str, NDArray[Any]]:
        points = {}
        for variable, rating_variable in zip(self.variables, self.rating_variables, strict=True):
            column = values.get(rating_variable.name) or rating_variable.base
            x: Any = column.values
            if rating_variable.input != strip_parentheses(variable.input):
                (name,) = list_column_names(rating_variable.input)
                x = evaluate_expression(variable.input, ColumnBatch({name: x}, range(len(x))))
            points[variable.label] = np.broadcast_to(
                column.expand_to_rows(variable.encode(x, column.kind)), row_count
            )
        return points


def build_term_functions(model: "Model", rating_variables: Sequence[RatingVariable]) -> list[TermFunction]:
    """Return the terms, other than the intercept, that read only these rating variables."""
    design = model.design
    readers = [(reader, source) for source in rating_variables for reader in source.variables]
    pairs: dict[str, tuple[Term, RatingVariable]] = {}
    for label, variable in design.variables.items():
        # A rating variable holds a copy of a variable whose comparisons had to be resolved.
        resolved = resolve_variable(model, variable)
        for reader, source in readers:
            if reader is variable or (resolved is not variable and reader == resolved):
                pairs.setdefault(label, (reader, source))
    terms: list[tuple[str, tuple[str, ...], TermInfo | None]] = [
        (term.label, term.variables, term) for term in design.terms
    ]
    terms += [(factor.label, (factor.label,), None) for factor in design.fixed_factors]
    return [
        TermFunction(
            term_label,
            tuple(pairs[label][0] for label in labels),
            tuple(pairs[label][1] for label in labels),
            design,
            model.estimates.beta,
            term,
            _find_empty_cells(model, term) if term else None,
        )
        for term_label, labels, term in terms
        if all(label in pairs for label in labels)
    ]


def _find_empty_cells(model: "Model", term: "TermInfo") -> BoolArray | None:
    aliased = set(model.estimates.aliased)
    if all(term.exposure) or aliased.isdisjoint(model.design.term_slices[term.label]):
        return None
    shape = [len(factor.levels) for factor in model.design.get_factors(term)]
    return np.asarray(np.reshape(term.exposure, shape, order="F") == 0)


def compute_log_constant(model: "Model") -> float:
    """Return the intercept plus the log of the retransformation factor, which every row's rate includes."""
    factor = model.predictor.mean_factor
    return math.log(factor) + (model.estimates.beta[0] if model.design.has_intercept else 0.0)


@dataclass(frozen=True)
class TableComponent:
    """A table's log relativity, as a signed sum of terms.

    Each of `parts` is a term, the variables that vary while its others are at their bases, and a sign.
    """

    rating_variables: tuple[RatingVariable, ...]
    parts: tuple[tuple[TermFunction, tuple[str, ...], int], ...]

    @property
    def name(self) -> str:
        """The table's name."""
        return ":".join(variable.name for variable in self.rating_variables)

    def __call__(self, axes: Sequence[Axis]) -> FloatArray:
        """Return the value in every cell, with a dimension for each axis. A cell with no price is NaN."""
        cells = enumerate_cells(axes)
        shape = [len(axis.values) for axis in axes]
        cell_count = math.prod(shape)
        total = np.zeros(shape)
        is_unpriced = np.zeros(cell_count, bool)
        for term, varying, sign in self.parts:
            # The term is evaluated on the axes that vary, and broadcast along the others.
            part_shape = [len(axis.values) if axis.name in varying else 1 for axis in axes]
            part_axes = [axis for axis in axes if axis.name in varying]
            part_cells = cells if len(part_axes) == len(axes) else enumerate_cells(part_axes)
            total += sign * term(part_cells, math.prod(part_shape)).reshape(part_shape)
            if varying == term.names:
                is_unpriced |= term.find_unpriced(cells, cell_count)
        if (is_invalid := ~is_unpriced & ~(np.abs(total.ravel()) < MAX_LOG_RELATIVITY)).any():
            cell = ":".join(str(column.row_values[np.argmax(is_invalid)]) for column in cells.values())
            raise DataError(
                f"The models' relativity is zero, infinite or undefined at {self.name} = {cell}. "
                "Bound the variable with clip(), or use band(), and refit."
            )
        return np.where(is_unpriced.reshape(shape), np.nan, total)


def decompose_terms(terms: Sequence[TermFunction]) -> list[TableComponent]:
    """Split the terms into a table for each set of variables that some term has.

    This is the anchored ANOVA decomposition at the base values: the component of a margin M is the sum over
    its subsets S of (-1)^(|M| - |S|) f(S), where f(S) holds the variables outside S at their bases. A main
    effect is then 1 at its base, and an interaction 1 along the base's row and column. Each component goes
    to the smallest table that has its variables. Fixed relativities stay as they were given.
    """
    tables: dict[frozenset[str], tuple[RatingVariable, ...]] = {}
    for term in sorted(terms, key=lambda term: len(term.names)):
        distinct = {variable.name: variable for variable in term.rating_variables}
        tables.setdefault(frozenset(distinct), tuple(distinct.values()))
    signs: dict[frozenset[str], Counter[tuple[int, tuple[str, ...]]]] = {key: Counter() for key in tables}
    for index, term in enumerate(terms):
        for margin in list_subsets(term.names)[1:]:
            table_signs = signs[next(key for key in tables if key.issuperset(margin))]
            subsets = list_subsets(margin) if term.term else [margin]
            for varying in subsets:
                table_signs[index, varying] += (-1) ** (len(margin) - len(varying))
    return [
        TableComponent(
            tables[key],
            tuple((terms[index], varying, sign) for (index, varying), sign in parts.items() if sign),
        )
        for key, parts in signs.items()
    ]


def list_subsets(names: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Return every subset, from the empty one up."""
    return [subset for count in range(len(names) + 1) for subset in combinations(names, count)]
