"""Actual and expected totals by the levels of a factor, the labels of a column, or bands of a number."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

import numpy as np
import polars as pl

from ratewright.core.arrays import FloatArray
from ratewright.core.binning import format_range_labels
from ratewright.core.columns import Column, DictionaryColumn, convert_to_floats, format_label
from ratewright.core.errors import DataError
from ratewright.core.suppression import find_suppressed_cells
from ratewright.design.data_summary import MAX_DISTINCT_NUMBERS, ValueCounts
from ratewright.design.matrix_encoder import CodedVariable
from ratewright.design.terms.factor import Factor
from ratewright.evaluation.actual_expected import (
    POLICY_COUNT_INDEX,
    build_actual_expected_table,
    compute_row_totals,
)
from ratewright.evaluation.labels import get_factors, resolve_label
from ratewright.evaluation.sorted_aggregates import MAX_KEY, SortedAggregates, aggregate_by_key
from ratewright.execution.datasets import ChunkedDataset
from ratewright.formula.syntax import Name
from ratewright.io.data_source import DataSource
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk

MISSING_LABEL = "(missing)"
UNSEEN_LABEL = "(new levels)"

# The sums of `compute_row_totals` for each level, and the levels' labels.
LevelTotals = tuple[FloatArray, list[str]]
_Chunks = ChunkedDataset[PredictionChunk]


def predict_with_columns(
    model: Model, data: DataSource | None, columns: Iterable[str]
) -> tuple[_Chunks, dict[str, str]]:
    """Return chunks that `sum_one_ways` can tabulate by `columns`, and the model's name for each column."""
    expressions = [term.key for term in model.design.variables.values() if not isinstance(term.input, Name)]
    model_columns = [*get_factors(model), *expressions]
    labels = [*model.open_data(data).column_names, *model_columns]
    names = {column: resolve_label(column, labels) for column in columns}
    return model.predict_chunks(
        data, passthrough_columns=[name for name in names.values() if name not in model_columns]
    ), names


def sum_one_ways(
    model: Model, chunks: _Chunks, names: Collection[str], bins: int = 20, optional: Collection[str] = ()
) -> dict[str, LevelTotals]:
    """Return the totals by factors or inputs of the model, or by the chunks' passthrough columns.

    Factors and text share one pass. Each number has a pass, so that only one is held sorted at a time.
    Text with too many values is refused, or left out if it is `optional`.
    """
    factors = get_factors(model)
    totals = {}
    readers = {name: _build_level_reader(factors[name]) for name in names if name in factors}
    # Codes such as postcodes are numbers in the data, but levels to a model that makes a factor of them.
    factor_inputs = [factor.input for factor in factors.values() if factor.edges is None]
    for name, count in _count_labels(chunks, [name for name in names if name not in factors]).items():
        if not count:
            aggregates = aggregate_by_key(chunks, partial(_key_by_number, name))
            totals[name] = sum_bands(
                aggregates, MAX_DISTINCT_NUMBERS if Name(name) in factor_inputs else bins
            )
        elif count <= MAX_DISTINCT_NUMBERS:
            readers[name] = partial(_get_column, name)
        elif name not in optional:
            raise DataError(f"{name} has {count:,} values, too many for a table. Group them first.")

    def sum_chunk(chunk: PredictionChunk) -> dict[str, ValueCounts]:
        row_totals = compute_row_totals(chunk)
        return {name: _sum_by_level(read(chunk), row_totals) for name, read in readers.items()}

    if readers:
        totals |= {name: _sort_levels(counts) for name, counts in chunks.sum_chunks(sum_chunk).items()}
    return {name: totals[name] for name in names if name in totals}


def tabulate_one_way(
    model: Model, name: str, levels: LevelTotals, min_cell_policies: int, level: float = 0.95
) -> pl.DataFrame:
    """Return actual against expected for the `sum_one_ways` totals of `name`, with small cells suppressed."""
    totals, labels = levels
    factor = get_factors(model).get(name)
    # A factor's relativities keep their base if they can, and this table must suppress the same levels.
    base = factor.levels[factor.base] if factor and not factor.allows_unseen_levels else None
    is_reference = np.array([label == base for label in labels], bool)
    is_suppressed = find_suppressed_cells(totals[POLICY_COUNT_INDEX], min_cell_policies, is_reference)
    return build_actual_expected_table(model, totals, labels, level, is_suppressed)


def _get_column(name: str, chunk: PredictionChunk) -> Column:
    return (chunk.columns if name in chunk.columns.columns else chunk.model_frame.inputs).columns[name]


def _build_level_reader(factor: Factor) -> Callable[[PredictionChunk], Column]:
    variable = CodedVariable(factor)
    labels = np.array([*factor.levels, UNSEEN_LABEL], object)

    def read_levels(chunk: PredictionChunk) -> Column:
        codes, level_indices = variable.look_up_codes(chunk.model_frame)
        return DictionaryColumn(level_indices[codes], labels, "ordered")

    return read_levels


def _count_labels(chunks: _Chunks, names: list[str]) -> dict[str, int]:
    """Return the most labels that any chunk has in each column, which is 0 for a number."""

    def count_labels(column: Column) -> int:
        return len(column.values) if isinstance(column, DictionaryColumn) and column.kind != "number" else 0

    counts = (
        chunks.sum_chunks(lambda chunk: {name: [count_labels(_get_column(name, chunk))] for name in names})
        if names
        else {}
    )
    return {name: max(chunk_counts) for name, chunk_counts in counts.items()}


def _sum_by_level(column: Column, row_totals: list[FloatArray]) -> ValueCounts:
    if not isinstance(column, DictionaryColumn):  # The column is missing throughout this chunk.
        column = DictionaryColumn(np.zeros(len(column), np.intp), np.array([None], object), "text")
    codes = np.asarray(column.codes, np.intp)
    sums = [np.bincount(codes, values, len(column.values)) for values in row_totals]
    return ValueCounts(column.values, np.column_stack(sums), column.kind)


def _sort_levels(counts: ValueCounts) -> LevelTotals:
    """Return the levels that have exposure, in their declared order or else sorted, with the missing last."""
    assert counts.values is not None
    values = counts.values.tolist()
    order = np.flatnonzero(counts.totals[:, 0] > 0).tolist()
    order.sort(key=lambda i: (values[i] is None, i if counts.kind == "ordered" else values[i] or ""))
    return counts.totals[order].T, [
        MISSING_LABEL if values[i] is None else format_label(values[i]) for i in order
    ]


def _key_by_number(name: str, chunk: PredictionChunk) -> list[FloatArray]:
    values = np.asarray(convert_to_floats(_get_column(name, chunk)))
    return [np.nan_to_num(values, nan=np.inf, posinf=MAX_KEY, neginf=-MAX_KEY), *compute_row_totals(chunk)]


def sum_bands(aggregates: SortedAggregates, bins: int) -> LevelTotals:
    """Return the totals in bands of a number. An infinite key stands for a missing value."""
    keys = aggregates.keys[: np.searchsorted(aggregates.keys, np.inf)]
    starts = SortedAggregates(keys, aggregates.totals[:, : len(keys)]).find_band_starts(bins)
    if len(starts) == len(keys):
        labels = list(map(format_label, keys))
    else:
        labels = format_range_labels(list(zip(keys[starts], keys[np.append(starts[1:], 0) - 1], strict=True)))
    if len(keys) < len(aggregates.keys):
        labels.append(MISSING_LABEL)
        starts = np.append(starts, len(keys))
    return np.add.reduceat(aggregates.totals, starts, axis=1), labels
