"""Building the designs of any number of formulas from one data summary."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import reduce

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import DataError, FormulaError
from ratewright.core.warning_records import WarningRecord
from ratewright.design.data_summary import DataSummary, sum_rows_by_code
from ratewright.design.design_info import INTERCEPT, DesignInfo, TermInfo
from ratewright.design.matrix_encoder import CodedVariable, combine_codes
from ratewright.design.model_frame import Input, ModelFrame
from ratewright.design.terms.base import Coding, Term
from ratewright.design.terms.factor import MAX_CELLS, Factor
from ratewright.design.terms.registry import check_expression, get_training_input, learn_term, split_variable
from ratewright.execution.datasets import merge_aggregates
from ratewright.formula.syntax import Call, Node, list_column_names, unparse
from ratewright.formula.terms import Formula, FormulaTerm, format_term_label

MAX_COEFFICIENTS = 10_000
MAX_CURVE_COLUMNS = 1_000
# An unpenalised factor with more levels than this, and than this share of the rows, is an identifier.
MIN_IDENTIFIER_LEVELS = 1_000
MIN_IDENTIFIER_SHARE = 0.9


def _is_offset(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "offset"


def list_variables(formula: Formula) -> dict[str, Node]:
    """Return the variables to learn, by label. They exclude offset() calls."""
    splits = (
        split_variable(label, node) for label, node in formula.variables.items() if not _is_offset(node)
    )
    return {label: node for split in splits for label, node in split.items()}


def merge_inputs(inputs: Iterable[Input]) -> dict[str, Input]:
    """Key the inputs by their expressions, and combine the requirements of those that share one."""
    return reduce(merge_aggregates, ({unparse(item.node): item} for item in inputs), {})


def get_formula_inputs(formula: Formula) -> dict[str, Input]:
    """Return the inputs of a formula's variables, after checking the calls in all of its expressions."""
    inputs = merge_inputs(map(get_training_input, list_variables(formula).values()))
    offsets = filter(_is_offset, formula.variables.values())
    for node in filter(None, [formula.response, *offsets, *(item.node for item in inputs.values())]):
        check_expression(node)
    return inputs


class DesignBuilder:
    """Learns each variable once, the first time that a formula uses it."""

    def __init__(self, summary: DataSummary, base_level: str) -> None:
        self.summary = summary
        self.base_level = base_level
        self._variables: dict[str, Term] = {}
        self._warning_messages: dict[str, list[str]] = {}
        self._cell_exposures: dict[tuple[str, ...], tuple[float, ...]] = {}

    def list_warnings(self, design: DesignInfo) -> list[WarningRecord]:
        """Return the warnings about the data and about a design's variables."""
        columns_by_message = dict.fromkeys(self.summary.warning_messages, tuple[str, ...]())
        for label, variable in design.variables.items():
            for message in self._warning_messages[label]:
                columns_by_message[message] = tuple(list_column_names(variable.input))
        return [
            WarningRecord("data_quality", message, columns=columns)
            for message, columns in columns_by_message.items()
        ]

    def build_design(self, formula: Formula, penalized: Collection[str] = ()) -> DesignInfo:
        """Build a formula's design. Factors in `penalized` terms keep all levels, so none is unpenalised."""
        nodes = list_variables(formula)
        for label, node in nodes.items():
            if label not in self._variables:
                self._variables[label], self._warning_messages[label] = learn_term(
                    label, node, self.summary, self.base_level
                )
        variables = {label: self._variables[label] for label in nodes}
        design = DesignInfo(tuple(_code_terms(formula, variables, penalized)), variables)
        _check_size(design)
        terms = [
            replace(term, exposure=self._sum_cell_exposure(design.get_factors(term)))
            if len(term.variables) > 1
            else term
            for term in design.all_terms
        ]
        return DesignInfo(tuple(terms), variables)

    def _sum_cell_exposure(self, factors: list[Factor]) -> tuple[float, ...]:
        if len(factors) < 2:
            return ()
        key = tuple(factor.label for factor in factors)
        coded = [CodedVariable(factor) for factor in factors]
        shape = [factor.code_count for factor in factors]

        def sum_by_cell(frame: ModelFrame) -> FloatArray:
            cells = combine_codes(coded, frame, np.zeros(len(frame.inputs), np.uint16))
            return sum_rows_by_code(cells, frame, frame.effective_exposure, math.prod(shape))[:, 1]

        if key not in self._cell_exposures:
            totals = self.summary.frames.sum_chunks(sum_by_cell).reshape(shape, order="F")
            known_levels = tuple(slice(len(factor.levels)) for factor in factors)
            self._cell_exposures[key] = tuple(totals[known_levels].ravel(order="F").tolist())
        return self._cell_exposures[key]


def _code_terms(formula: Formula, variables: dict[str, Term], penalized: Collection[str]) -> list[TermInfo]:
    """Choose the coding of each variable in each term, by R's rules."""
    terms = [TermInfo(INTERCEPT, (), ())] if formula.intercept else []
    spans_intercept = formula.intercept  # Without an intercept, the first factor keeps all levels.
    for index, term in enumerate(formula.terms):
        term_label = format_term_label(term)
        allows_unseen_levels = any(
            variables[label].allows_unseen_levels for label in term if label in variables
        )
        codings: dict[str, Coding] = {}
        for call_label in term:
            labels = split_variable(call_label, formula.variables[call_label])
            for label in labels:
                variable = variables[label]
                if variable.is_categorical:
                    is_contrast = label == call_label and _has_margin(term, label, formula.terms[:index])
                    is_full = (
                        not (is_contrast and spans_intercept)
                        or allows_unseen_levels
                        or term_label in penalized
                    )
                    spans_intercept |= not (variable.is_stepped or variable.allows_unseen_levels)
                else:  # Only the margins of a tensor product, which are relabelled, have a constant.
                    is_full = call_label not in labels and variable.penalty_name is not None
                codings[label] = "steps" if variable.is_stepped else "full" if is_full else "contrast"
        terms.append(_build_term_info(term_label, codings, variables))
    return terms


def _has_margin(term: FormulaTerm, label: str, earlier_terms: Iterable[FormulaTerm]) -> bool:
    """Return whether an earlier term contains `term` without this factor, which can then omit its base."""
    margin = set(term) - {label}
    return not margin or any(margin.issubset(other) for other in earlier_terms)


def _build_term_info(term_label: str, codings: dict[str, Coding], variables: dict[str, Term]) -> TermInfo:
    is_tensor = any(codings[label] == "full" and not variables[label].is_categorical for label in codings)
    is_constrained = any(variables[label].monotone or variables[label].is_stepped for label in codings)
    if (is_tensor and len(codings) > 2) or (is_constrained and term_label not in codings):
        raise FormulaError(
            f"{term_label} cannot be fitted: a fused, monotone or two-variable term cannot be part of an "
            "interaction. Use band() or a plain s() there."
        )
    return TermInfo(term_label, tuple(codings), tuple(codings.values()), skipped_column_count=int(is_tensor))


def _check_size(design: DesignInfo) -> None:
    for term in design.terms:
        factors = design.get_factors(term)
        if math.prod(factor.code_count for factor in factors) > MAX_CELLS:
            raise _create_size_error(f"{term.label} has more than {MAX_CELLS:,} cells, which is the limit")
        product_count = math.prod(
            variable.count_columns(coding)
            for variable, coding in design.get_coded_variables(term)
            if not variable.is_categorical
        )
        if product_count > MAX_CURVE_COLUMNS:
            raise DataError(
                f"{term.label} has {product_count:,} products of basis functions; the limit is "
                f"{MAX_CURVE_COLUMNS:,}. Lower the df of its variables."
            )
        for factor in factors:
            max_levels = max(MIN_IDENTIFIER_LEVELS, MIN_IDENTIFIER_SHARE * sum(factor.row_counts))
            if len(factor.levels) > max_levels and not factor.penalty_name:
                raise _create_size_error(
                    f"{factor.label} has {len(factor.levels):,} levels, nearly one for each row"
                )
    if design.column_count > MAX_COEFFICIENTS:
        label, columns = max(design.term_slices.items(), key=lambda item: len(item[1]))
        raise _create_size_error(
            f"The model has {design.column_count:,} coefficients, {len(columns):,} of them for {label}; "
            f"the limit is {MAX_COEFFICIENTS:,}"
        )


def _create_size_error(problem: str) -> DataError:
    return DataError(
        f"{problem}. If a column identifies policies, remove it; otherwise merge levels with lump(), group() "
        "or band(), or use it as a number."
    )
