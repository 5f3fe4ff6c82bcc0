"""Which of a model's estimates would disclose the experience of a cell with few policies.

A level's fitted total equals its actual total, and a shrunk estimate can be inverted given its strength, so
the estimates of a suppressed cell are suppressed with it. A cell at a base level has no coefficient of its
own: it is disclosed by those of the lower-order terms, and by everything that is measured from it.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.core.columns import convert_to_floats
from ratewright.core.suppression import find_suppressed_cells
from ratewright.design.design_info import TermInfo
from ratewright.design.matrix_encoder import CodedVariable, combine_codes
from ratewright.design.terms.factor import Factor
from ratewright.model.effects import enumerate_table_cells, find_merged_rows
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk


@dataclass(frozen=True)
class _Rule:
    """Suppresses the cells in `mask`, which has an axis for each of `factors`, in any term that has those.

    With no `factors`, it suppresses the whole of any term that shares a variable with `source`.
    """

    source: frozenset[str]
    factors: tuple[str, ...]
    mask: BoolArray
    includes_intercept: bool


@dataclass(frozen=True, eq=False)
class SmallCells:
    """The estimates of `model` that are suppressed at `min_cell_policies`."""

    model: Model
    min_cell_policies: int

    @cached_property
    def _rules(self) -> list[_Rule]:
        if self.min_cell_policies <= 1:
            return []
        design = self.model.design
        with self.model.configure_numerics():
            counts = _count_policies(self.model)
        rules = [
            rule
            for term in design.terms
            if (labels := _get_factor_labels(self.model, term))
            for rule in self._build_factor_rules(term, counts[labels])
        ]
        for variable in design.numerics:
            if (label := variable.label) in counts:
                for value, other_count in zip((variable.low, variable.high), counts[label], strict=True):
                    if 0 < other_count < self.min_cell_policies:
                        rules.append(_Rule(frozenset([label]), (), np.array(True), value != 0))
        return rules

    def _build_factor_rules(self, term: TermInfo, counts: FloatArray) -> Iterator[_Rule]:
        codings = dict(zip(term.variables, term.codings, strict=True))
        members = self.model.design.get_factors(term)
        is_shrunk = any(factor.allows_unseen_levels for factor in members)
        bases = {
            axis: factor.base
            for axis, factor in enumerate(members)
            if codings[factor.label] != "full" and not is_shrunk
        }
        is_reference = np.zeros(counts.shape, bool)
        for axis, base in bases.items():
            np.moveaxis(is_reference, axis, 0)[base] = True
        if (starts := self._find_fused_starts(term)) is None:
            mask = find_suppressed_cells(counts, self.min_cell_policies, is_reference)
        else:
            run_mask = find_suppressed_cells(
                np.add.reduceat(counts, starts),
                self.min_cell_policies,
                np.logical_or.reduceat(is_reference, starts),
            )
            mask = run_mask.repeat(np.diff(starts, append=len(counts)))
        for axis_count in range(len(bases) + 1):
            for axes in combinations(bases, axis_count):
                index = tuple(bases[axis] if axis in axes else slice(None) for axis in range(mask.ndim))
                factors = tuple(factor.label for axis, factor in enumerate(members) if axis not in axes)
                if (section := np.asarray(mask[index])).any():
                    # Under step coding the intercept is the first band's estimate.
                    is_intercept = not factors or (term.codings == ("steps",) and bool(section[0]))
                    yield _Rule(frozenset(term.variables), factors, section, is_intercept)

    def _find_fused_starts(self, term: TermInfo) -> IntArray | None:
        """Return the first band of each row of a `fuse` term's table, or None for any other term."""
        rows = find_merged_rows(self.model.design, self.model.estimates, term)
        return None if rows is None else np.array(list(rows))

    @property
    def is_empty(self) -> bool:
        """Whether nothing is suppressed."""
        return not self._rules

    @property
    def includes_intercept(self) -> bool:
        """Whether the intercept is suppressed."""
        return any(rule.includes_intercept for rule in self._rules)

    def find_cells(
        self, variables: Collection[str], codes: Mapping[str, IntArray], cell_count: int
    ) -> BoolArray:
        """Return which cells of a table of `variables` are suppressed, given each factor's level `codes`."""
        is_suppressed = np.zeros(cell_count, bool)
        for rule in self._rules:
            if not rule.source.isdisjoint(variables) and set(rule.factors) <= set(codes):
                indices = [codes[label] for label in rule.factors]
                is_known = np.ones(cell_count, bool)
                for index, length in zip(indices, rule.mask.shape, strict=True):
                    is_known &= (index >= 0) & (index < length)
                is_suppressed |= is_known & rule.mask[tuple(index * is_known for index in indices)]
        return is_suppressed

    def find_table_rows(self, term: TermInfo) -> BoolArray:
        """Return which of a term's rows in `Model.relativities` are suppressed."""
        if (starts := self._find_fused_starts(term)) is not None:
            return self.find_cells(term.variables, {term.variables[0]: starts}, len(starts))
        cells = enumerate_table_cells(self.model.design, term)
        return self.find_cells(term.variables, cells, len(cells[term.variables[0]]))

    @cached_property
    def coefficient_names(self) -> list[str]:
        """The names of the suppressed coefficients."""
        design = self.model.design
        masks = [np.full(int(design.has_intercept), self.includes_intercept)]
        for term in design.terms:
            columns = np.arange(len(design.term_slices[term.label])) + term.skipped_column_count
            if "steps" in term.codings:  # A step is the difference between two bands.
                masks.append(np.full(len(columns), self.find_table_rows(term).any()))
                continue
            codes = {}
            for (variable, coding), stride in zip(
                design.get_coded_variables(term), design.strides[term.label], strict=False
            ):
                if variable.is_categorical:
                    indices = columns // max(stride, 1) % max(variable.count_columns(coding), 1)
                    codes[variable.label] = indices + ((indices >= variable.base) & (coding == "contrast"))
            masks.append(self.find_cells(term.variables, codes, len(columns)))
        return [design.column_names[column] for column in np.flatnonzero(np.concatenate(masks))]


def _get_factor_labels(model: Model, term: TermInfo) -> tuple[str, ...]:
    return tuple(factor.label for factor in model.design.get_factors(term))


def _count_policies(model: Model) -> dict[str | tuple[str, ...], FloatArray]:
    """Return the policies by cell of each term's factors, and away from each number's low and high ends."""
    design = model.design
    factors = {factor.label: factor for factor in design.factors}
    counts: dict[str | tuple[str, ...], FloatArray] = {
        (label,): np.array(factor.row_counts) for label, factor in factors.items()
    }
    interactions = {
        labels: term for term in design.terms if len(labels := _get_factor_labels(model, term)) > 1
    }
    if model.source is None:
        return counts | {
            labels: _estimate_policy_counts([factors[label] for label in labels], term)
            for labels, term in interactions.items()
        }
    numerics = design.numerics

    def count_chunk(chunk: PredictionChunk) -> dict[str | tuple[str, ...], FloatArray]:
        copies = chunk.response.fill_weights(chunk.response.frequency_weights)
        chunk_counts: dict[str | tuple[str, ...], FloatArray] = {}
        for labels in interactions:
            axes = [CodedVariable(factors[label]) for label in labels]
            shape = [axis.code_count for axis in axes]
            cells = combine_codes(axes, chunk.model_frame, np.zeros(len(copies), np.uint16))
            table = np.bincount(cells, copies, math.prod(shape)).astype(float).reshape(shape, order="F")
            chunk_counts[labels] = table[tuple(slice(len(factors[label].levels)) for label in labels)]
        for numeric in numerics:
            values = convert_to_floats(chunk.model_frame.inputs.columns[numeric.key])
            chunk_counts[numeric.label] = np.array(
                [copies @ (values != end) for end in (numeric.low, numeric.high)]
            )
        return chunk_counts

    return counts | (model.predict_chunks().sum_chunks(count_chunk) if interactions or numerics else {})


def _estimate_policy_counts(factors: list[Factor], term: TermInfo) -> FloatArray:
    """Estimate an interaction's policies by cell from its exposure, for a model that has no rows.

    A policy is taken to have the largest mean exposure of the cell's levels, which errs towards suppression.
    """
    shape = [len(factor.levels) for factor in factors]
    if len(term.exposure) != math.prod(shape):
        return np.zeros(shape)
    means = np.meshgrid(*(np.divide(factor.exposure, factor.row_counts) for factor in factors), indexing="ij")
    return np.asarray(np.nan_to_num(np.reshape(term.exposure, shape, order="F") / np.max(means, axis=0)))
