"""Encoding model frames as coded matrices: which variables share a code, and which are float columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.core.columns import ColumnKind, DictionaryColumn, convert_to_floats
from ratewright.core.errors import DataError
from ratewright.core.levels import UNSEEN
from ratewright.core.phrases import format_count
from ratewright.design.data_summary import DataSummary
from ratewright.design.design_info import DesignInfo, TermInfo, enumerate_grid
from ratewright.design.model_frame import ModelFrame
from ratewright.design.sparse_rows import SparseRows
from ratewright.design.terms.base import MAX_LOOKUP_ROWS, Coding, Term, select_numerics
from ratewright.execution.coding import accumulate_recoded
from ratewright.execution.datasets import CHUNK_ROWS, ChunkedDataset
from ratewright.matrix.coded_matrix import CodedMatrix, LookupBlock, PackedBlocks
from ratewright.matrix.design_chunk import DesignChunk

# A fit may store this many values of products of float columns for each PRODUCT_LIMIT_ROWS rows.
MAX_PRODUCT_VALUES = 250_000_000
PRODUCT_LIMIT_ROWS = 1_000_000
# Each pair of lookup blocks costs a pass over the rows.
MAX_LOOKUP_BLOCKS = 1_000
# Variables share a code only up to this many cells, so that the cross-table of two codes stays small.
MAX_MERGED_CELLS = 260

# A float column is a product of basis columns, each given as (variable label, coding, column index).
_Product = tuple[tuple[str, Coding, int], ...]


@dataclass
class CodedVariable:
    """A variable that is stored as integer codes: a factor, or a curve with few `distinct_values`."""

    variable: Term
    distinct_values: FloatArray = field(default_factory=lambda: np.empty(0))
    # The latest chunk's dictionary and its codes. The chunks of one frame share a dictionary.
    _cached_lookup: tuple[Any, Any] = field(default=(None, None), repr=False)

    @cached_property
    def code_count(self) -> int:
        """The number of codes."""
        return self.variable.code_count or len(self.distinct_values)

    @property
    def points(self) -> NDArray[Any]:
        """The level index or the value that each code stands for."""
        return np.arange(self.code_count) if self.variable.is_categorical else self.distinct_values

    def look_up_codes(self, frame: ModelFrame) -> tuple[IntArray, IntArray]:
        """Return each row's index into a lookup table, and that table of this variable's codes."""
        column = frame.inputs.columns[self.variable.key]
        if not isinstance(column, DictionaryColumn):
            indices = (self._encode_values(column, "number") - UNSEEN).astype(np.uint16)
            return indices, np.arange(UNSEEN, self.code_count)
        values, lookup = self._cached_lookup
        if values is not column.values:
            lookup = self._encode_values(column.values, column.kind)
            self._cached_lookup = (column.values, lookup)
        return column.codes, lookup

    def _encode_values(self, values: NDArray[Any], kind: ColumnKind) -> IntArray:
        points = self.variable.encode(values, kind)
        return points if self.variable.is_categorical else np.searchsorted(self.distinct_values, points)


def combine_codes(variables: Sequence[CodedVariable], frame: ModelFrame, out: IntArray) -> IntArray:
    """Add each row's cell index to `out`, the first variable varying fastest."""
    stride = 1
    for variable in variables:
        indices, lookup = variable.look_up_codes(frame)
        accumulate_recoded(indices, np.maximum(lookup, 0) * stride, out)  # The kernels must never see UNSEEN.
        stride *= variable.code_count
    return out


@dataclass(frozen=True)
class MatrixEncoder:
    """Converts a model frame to design rows. Each of `groups` lists variables that share one code."""

    design: DesignInfo
    groups: list[list[CodedVariable]]
    dense_products: list[_Product]
    fixed_offsets: list[tuple[CodedVariable, FloatArray]]
    blocks: PackedBlocks

    def __call__(self, frame: ModelFrame) -> DesignChunk:
        """Encode one chunk, and add the fixed factors to its offset."""
        row_count = len(frame.inputs)
        codes = np.zeros((len(self.groups), row_count), np.uint16)
        for group, out in zip(self.groups, codes, strict=True):
            combine_codes(group, frame, out)
        bases = {
            (label, coding): _compute_columns(self.design.variables[label], coding, frame)
            for label, coding in {column[:2] for columns in self.dense_products for column in columns}
        }
        float_columns = tuple(
            reduce(np.multiply, [bases[column[:2]][column[2]] for column in columns] or [np.ones(row_count)])
            for columns in self.dense_products
        )
        response = frame.response
        for factor, level_offsets in self.fixed_offsets:
            indices, lookup = factor.look_up_codes(frame)
            offset = level_offsets[lookup][indices]
            response = replace(
                response, offset=offset if response.offset is None else offset + response.offset
            )
        return DesignChunk(CodedMatrix(self.blocks, codes, float_columns), response)


def _compute_columns(variable: Term, coding: Coding, frame: ModelFrame) -> list[FloatArray]:
    values = convert_to_floats(frame.inputs.columns[variable.key])
    assert values is not None
    return select_numerics([variable])[0].compute_columns(values, coding)


def encode_chunks(design: DesignInfo, summary: DataSummary) -> ChunkedDataset[DesignChunk]:
    """Encode the summarised rows for a fit."""
    return summary.frames.map(plan_encoding(design, summary, check_cost_limits=True))


def plan_encoding(design: DesignInfo, summary: DataSummary, check_cost_limits: bool = False) -> MatrixEncoder:
    """Plan the encoding of the summarised rows. `check_cost_limits` enforces the limits on the cost of a fit.

    A term becomes a lookup block on its group's code for each product of its float columns, or dense columns
    if it has no coded variable.
    """
    variables = _find_coded_variables(design, summary)
    terms = [term for term in design.all_terms if design.term_slices[term.label]]
    coded_labels = [_select_coded_labels(term, variables) for term in terms]
    chunk_rows = min(summary.row_count, CHUNK_ROWS)
    groups = _merge_code_groups(coded_labels, variables, min(2 * math.isqrt(chunk_rows), MAX_MERGED_CELLS))
    cells = [enumerate_grid({label: variables[label].points for label in group}) for group in groups]
    product_indices: dict[_Product, int] = {}
    dense_columns = []
    lookups: dict[tuple[int, int], list[SparseRows]] = {}
    for term, labels in zip(terms, coded_labels, strict=True):
        group = next((index for index, members in enumerate(groups) if set(labels).issubset(members)), None)
        for columns, column_offset in _list_products(design, term, labels):
            if group is not None and (labels or not columns):
                multiplier = product_indices.setdefault(columns, len(product_indices)) if columns else -1
                points = {label: cells[group][label] for label in labels}
                rows = design.build_rows(term, points, _count_cells(groups[group], variables), column_offset)
                lookups.setdefault((group, multiplier), []).append(rows)
            elif column_offset >= term.skipped_column_count:
                column = design.term_slices[term.label].start + column_offset - term.skipped_column_count
                dense_columns.append((product_indices.setdefault(columns, len(product_indices)), column))
    if check_cost_limits:
        _check_cost(sum(len(columns) > 1 for columns in product_indices), len(lookups), summary.row_count)
    blocks = [LookupBlock(*key, **vars(SparseRows.sum_rows(*rows))) for key, rows in lookups.items()]
    return MatrixEncoder(
        design,
        [[variables[label] for label in group] for group in groups],
        list(product_indices),
        [(variables[factor.label], factor.offsets) for factor in design.fixed_factors],
        PackedBlocks.from_blocks(design.column_count, blocks, dense_columns, chunk_rows),
    )


def _check_cost(product_count: int, block_count: int, row_count: int) -> None:
    max_products = MAX_PRODUCT_VALUES // min(row_count or 1, PRODUCT_LIMIT_ROWS)
    if product_count > max_products or block_count > MAX_LOOKUP_BLOCKS:
        limit = max_products if product_count > max_products else MAX_LOOKUP_BLOCKS
        raise DataError(
            f"The interactions need {max(product_count, block_count):,} separate products on each row; the "
            f"limit for {format_count(row_count, 'row')} is {limit:,}. "
            "Use fewer interactions or a lower df, or band() the numbers."
        )


def _find_coded_variables(design: DesignInfo, summary: DataSummary) -> dict[str, CodedVariable]:
    variables = {factor.label: CodedVariable(factor) for factor in design.factors}
    for label, variable in design.variables.items():
        counts = summary.value_counts.get(variable.key)
        if (
            variable.is_curve
            and counts
            and counts.values is not None
            and len(counts.values) <= MAX_LOOKUP_ROWS
        ):
            variables[label] = CodedVariable(variable, counts.values)
    return variables


def _count_cells(labels: Sequence[str], variables: dict[str, CodedVariable]) -> int:
    return math.prod(variables[label].code_count for label in labels)


def _select_coded_labels(term: TermInfo, variables: dict[str, CodedVariable]) -> list[str]:
    """Return the variables that form a term's code. A curve is left out if the table would be too long."""
    labels = [label for label in term.variables if label in variables]
    curves = [label for label in labels if variables[label].variable.is_curve]
    curves.sort(key=lambda label: variables[label].code_count)
    while curves and _count_cells(labels, variables) > MAX_LOOKUP_ROWS:
        labels.remove(curves.pop())
    return labels


def _list_products(design: DesignInfo, term: TermInfo, coded_labels: list[str]) -> list[tuple[_Product, int]]:
    """Return each product of a term's float columns, with its offset among the term's columns."""
    strides = design.strides[term.label]
    margins = [
        [((variable.label, coding, index), index * stride) for index in range(variable.count_columns(coding))]
        for (variable, coding), stride in zip(design.get_coded_variables(term), strides, strict=False)
        if variable.label not in coded_labels
    ]
    return [
        (tuple(column for column, _ in pairs), sum(column_offset for _, column_offset in pairs))
        for pairs in product(*margins)
    ]


def _merge_code_groups(
    terms: list[list[str]], variables: dict[str, CodedVariable], max_cells: int
) -> list[list[str]]:
    """Pack the terms' coded variables into groups of at most `max_cells`, by first-fit decreasing."""
    groups: list[list[str]] = []
    for labels in sorted(
        filter(None, terms), key=lambda labels: _count_cells(labels, variables), reverse=True
    ):
        if any(set(labels).issubset(group) for group in groups):
            continue
        for index, group in enumerate(groups):
            union = list(dict.fromkeys([*group, *labels]))
            if _count_cells(union, variables) <= max_cells:
                groups[index] = union
                break
        else:
            groups.append(labels)
    return groups
