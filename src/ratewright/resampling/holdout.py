"""Splitting a frame into training and test rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.core.columns import ColumnBatch
from ratewright.core.errors import DataError
from ratewright.core.option_checks import check_fraction, check_seed
from ratewright.core.phrases import ROWS_PLACEHOLDER
from ratewright.execution.datasets import ChunkedDataset
from ratewright.formula.evaluation import require_numbers
from ratewright.io.data_source import DataSource, PandasSource, PolarsSource
from ratewright.io.open_source import Data, collect_frame, open_data_source
from ratewright.resampling.row_hashes import compute_row_keys
from ratewright.resampling.splitter import Splitter, is_valid_count, read_copies

# numpy's multivariate hypergeometric takes fewer items than this. The binomial is its limit.
MAX_HYPERGEOMETRIC_TOTAL = 10**9


def split(
    data: Data,
    test_size: float = 0.2,
    *,
    groups: str | None = None,
    stratify: str | None = None,
    time: str | None = None,
    frequency_weights: str | None = None,
    seed: int = 0,
) -> tuple[Any, Any]:
    """Split data into training rows and test rows.

    Parameters
    ----------
    data : DataFrame, dict or path
        A frame, a dict of columns or the path of a file.
    test_size : float, default 0.2
        The share of the rows, or of their copies, to test on.
    groups : str, optional
        A column, such as the policy number, whose rows stay together.
    stratify : str, optional
        A column whose values are each divided in proportion.
    time : str, optional
        A column of dates or numbers. The latest rows are the test rows.
    frequency_weights : str, optional
        A column that counts each row's copies. They are assigned one by one, unless `groups` or `time` keeps
        them together, so a row can be in both parts with its count divided.
    seed : int, default 0
        The seed of the random assignment.

    Returns
    -------
    training, test : DataFrame
        pandas frames if `data` is one, and otherwise polars frames.

    Raises
    ------
    DataError
        If there is only one row, group or period, `groups` or `time` has missing values, or a frequency
        weight is not a non-negative integer.
    OptionError
        If `test_size` or `seed` is out of range, or `time` is combined with `groups` or `stratify`.

    Examples
    --------
    >>> train, test = rw.split(rw.datasets.motor(1_000), 0.25)
    >>> len(train), len(test)
    (750, 250)
    """
    table = open_data_source(data)
    frame = table.frame if isinstance(table, PandasSource) else collect_frame(table)
    if name := frequency_weights:
        message = (
            f"{name} is missing, negative, fractional or too large in {ROWS_PLACEHOLDER}. "
            "Frequency weights count rows: correct or remove those."
        )
        open_data_source(frame).read_batches([name]).sum_chunks(
            lambda batch: batch.find_row_errors(
                message, ~is_valid_count(require_numbers(name, batch.columns[name], batch))
            )
        ).raise_errors()
    splitter = Splitter(seed=seed, groups=groups, stratify=stratify, time=time)
    (training, _), (test, _) = _split_frame(frame, test_size, splitter, frequency_weights)
    return training, test


@dataclass(frozen=True)
class SubsetSource(PolarsSource):
    """Some rows of a table, which keep their `row_indices` in it so that errors give its row numbers."""

    row_indices: IntArray

    def _read_batches(self, names: dict[str, str]) -> ChunkedDataset[ColumnBatch]:
        batches = super()._read_batches(names)
        return batches.map(lambda batch: ColumnBatch(batch.columns, self.row_indices[batch.row_index_array]))


def split_table(
    table: DataSource, test_size: float = 0.2, *, frequency_weights: str | None = None, **options: Any
) -> list[DataSource]:
    """Return the parts that `split` gives, keeping their row numbers. `options` are a Splitter's."""
    parts = _split_frame(collect_frame(table), test_size, Splitter(**options), frequency_weights)
    return [SubsetSource(frame, row_indices) for frame, row_indices in parts]


def _split_frame(
    frame: Any, test_size: float, splitter: Splitter, frequency_weights: str | None
) -> list[tuple[Any, IntArray]]:
    """Return the training and test parts of a polars or pandas frame, each with its row indices."""
    check_fraction("test_size", test_size)
    check_seed(splitter.seed)
    table = open_data_source(frame)
    copies = read_copies(table, frequency_weights) if frequency_weights else np.ones(len(frame))
    if frequency_weights and not splitter.unit_column:
        test_copies = _draw_test_copies(
            table, copies.astype(np.int64), test_size, splitter.stratify, splitter.seed
        )
        column_index = table.column_names.index(table.resolve_column(frequency_weights))
        is_training = (test_copies < copies) | (copies == 0)
        return [
            _select_rows(_subtract_copies(frame, column_index, test_copies), is_training),
            _select_rows(_subtract_copies(frame, column_index, copies - test_copies), test_copies > 0),
        ]
    _, points = splitter.compute_split_points(table, frequency_weights)
    occupied = points[copies > 0]
    if len(occupied) == 0 or occupied.min() == occupied.max():
        raise DataError(
            f"There is nothing to split: the data has at most one {splitter.unit_column or 'row'}."
        )
    is_test = (points >= min(1 - test_size, float(occupied.max()))) & (points > occupied.min())
    return [_select_rows(frame, ~is_test), _select_rows(frame, is_test)]


def _draw_test_copies(
    table: DataSource, copies: IntArray, test_size: float, stratify: str | None, seed: int
) -> IntArray:
    """Return how many of each row's copies to test on, by sampling each stratum without replacement."""
    total = copies.sum()
    if total < 2:
        raise DataError("There is nothing to split: the frequency weights add up to less than 2.")
    keys: IntArray = np.zeros(len(copies), np.uint8)
    if stratify:
        keys = np.concatenate(
            list(table.read_batches([stratify]).map(lambda batch: compute_row_keys(batch, stratify)))
        )
    order = np.argsort(keys, kind="stable")
    starts = np.unique(keys[order], return_index=True)[1]
    generator = np.random.default_rng(seed)
    # Systematic rounding gives each stratum its share to within one copy, and the total exactly.
    test_total = np.clip(np.rint(test_size * total), 1, total - 1)
    cumulative_shares = np.cumsum(np.add.reduceat(copies[order], starts)) / total
    draw_counts = np.diff(np.floor(cumulative_shares * test_total + generator.random()), prepend=0)
    test_copies = np.zeros_like(copies)
    for rows, draw_count in zip(np.split(order, starts[1:]), draw_counts, strict=True):
        if copies[rows].sum() < MAX_HYPERGEOMETRIC_TOTAL:
            test_copies[rows] = generator.multivariate_hypergeometric(copies[rows], int(draw_count))
        else:
            test_copies[rows] = generator.binomial(copies[rows], test_size)
    return test_copies


def _subtract_copies(frame: Any, column_index: int, copies: FloatArray | IntArray) -> Any:
    """Return the frame with `copies` taken from a column, which keeps its type."""
    if isinstance(frame, pl.DataFrame):
        column = frame.to_series(column_index)
        return frame.with_columns((column - pl.Series(copies)).cast(column.dtype))
    column = frame.iloc[:, column_index]
    result = frame.copy()
    result.isetitem(column_index, (column - copies).astype(column.dtype))
    return result


def _select_rows(frame: Any, is_selected: BoolArray) -> tuple[Any, IntArray]:
    rows = frame.filter(is_selected) if isinstance(frame, pl.DataFrame) else frame[is_selected]
    return rows, np.flatnonzero(is_selected)
