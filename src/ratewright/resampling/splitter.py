"""Assigning rows to folds: at random, by group, by stratum or by time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.core.columns import MAX_FREQUENCY_WEIGHT, ColumnBatch, DictionaryColumn, is_missing
from ratewright.core.errors import DataError, OptionError
from ratewright.core.phrases import ROWS_PLACEHOLDER
from ratewright.formula.evaluation import require_numbers
from ratewright.io.data_source import DataSource
from ratewright.resampling.row_hashes import compute_row_keys, hash_to_uniform


@dataclass(frozen=True)
class Splitter:
    """How rows are divided between training and testing.

    There are three strategies for assigning folds. Each fixes the folds that a seed gives to its callers.

    - `hash_folds` needs only a row's index or group, so it holds nothing for streamed rows.
    - `permute_folds` shuffles rows that are already in memory.
    - `balance_folds` reads entire columns, to make folds of equal size by group, stratum or time.

    Attributes
    ----------
    fold_count : int
        The number of test folds. With `time` there is one more period, which is only trained on.
    seed : int
        The seed of the random assignment.
    groups, stratify, time : str or None
        The columns whose values stay together, are divided in proportion, and order the folds.
    """

    fold_count: int = 5
    seed: int = 0
    groups: str | None = None
    stratify: str | None = None
    time: str | None = None

    def __post_init__(self) -> None:
        if self.time and (self.groups or self.stratify):
            raise OptionError("A split by time cannot also be grouped or stratified. Give time alone.")

    @property
    def unit_column(self) -> str | None:
        """The column whose equal values keep rows, and all their copies, in one fold."""
        return self.groups or self.time

    def hash_folds(self, batch: ColumnBatch) -> IntArray:
        """Return each row's fold. Without `groups`, `fold_count` consecutive rows get a fold each."""
        keys = compute_row_keys(batch, self.groups)
        blocks, offsets = (keys, 0) if self.groups else np.divmod(keys, self.fold_count)
        rotations = (hash_to_uniform(blocks, self.seed) * self.fold_count).astype(np.intp)
        return np.asarray((offsets + rotations) % self.fold_count)

    def permute_folds(self, row_count: int) -> IntArray:
        """Return a fold for each of `row_count` rows, from a random permutation."""
        return np.random.default_rng(self.seed).permutation(row_count) % self.fold_count

    def balance_folds(self, source: DataSource, frequency_weights: str | None) -> tuple[IntArray, list[int]]:
        """Return the folds as an array to index by row index, and the folds to test on."""
        row_indices, points = self.compute_split_points(source, frequency_weights)
        part_count = self.fold_count + 1 if self.time else self.fold_count
        distinct_points, ranks = np.unique(points, return_inverse=True)
        folds = np.zeros(row_indices.max() + 1, np.uint16)  # The source may be a subset of another.
        folds[row_indices] = ranks if len(distinct_points) <= part_count else points * part_count
        return folds, self.list_test_folds(folds[row_indices])

    def list_test_folds(self, folds: IntArray) -> list[int]:
        """Return the values in `folds`, except the earliest period. Raise DataError if there is only one."""
        occupied = np.flatnonzero(np.bincount(folds)).tolist()
        if len(occupied) < 2:
            column = self.unit_column or self.stratify
            raise DataError(f"{column} has one value, so there is nothing to hold out.")
        return occupied[1:] if self.time else occupied

    def is_training(self, folds: IntArray, test_fold: int) -> BoolArray:
        """Return which rows train the model for `test_fold`: all other folds, or the earlier periods."""
        return np.asarray(folds < test_fold if self.time else folds != test_fold)

    def split_copies(self, folds: IntArray, copies: FloatArray, row_indices: IntArray) -> FloatArray:
        """Divide frequency weights between folds, as counts of shape (fold_count, rows).

        A row's first copy goes to its fold in `folds`, and the rest are multinomial. Copies that stayed in
        one fold would never be trained on, and copies divided evenly would be predicted exactly.
        """
        counts = np.minimum(copies, 1) * (folds == np.arange(self.fold_count)[:, None])
        repeated = np.flatnonzero((copies > 1) & (copies < np.inf))
        remaining = copies[repeated] - 1
        for fold in range(self.fold_count):
            draws = hash_to_uniform(row_indices[repeated] * self.fold_count + fold, self.seed + 2)
            drawn_counts = scipy.stats.binom.ppf(draws, remaining, 1 / (self.fold_count - fold))
            counts[fold, repeated] += drawn_counts
            remaining -= drawn_counts
        return np.asarray(counts)

    def compute_split_points(
        self, source: DataSource, frequency_weights: str | None = None
    ) -> tuple[IntArray, FloatArray]:
        """Return each row's index, and its point in [0, 1). Cutting that interval divides the rows.

        A unit is a row, or the rows that share a value of `unit_column`. The units of each stratum are laid
        end to end, in random order or by time, each as long as its rows or their `frequency_weights`.
        """
        columns = [name for name in (self.groups, self.stratify, self.time) if name]
        batches = source.read_batches(columns or source.column_names[:1])
        if name := self.unit_column:
            message = (
                f"{name} is missing in {ROWS_PLACEHOLDER}, so they have no fold. Fill them in or remove them."
            )
            batches.sum_chunks(
                lambda batch: batch.find_row_errors(message, is_missing(batch.columns[name]))
            ).raise_errors()
        row_indices, keys, row_strata = map(np.concatenate, zip(*batches.map(self._read_keys), strict=True))
        _, first_rows, row_units = np.unique(keys, return_index=True, return_inverse=True)
        copies = read_copies(source, frequency_weights) if name and frequency_weights else None
        lengths = np.bincount(row_units, copies)
        strata = row_strata[first_rows]
        if self.stratify:
            strata = np.unique(strata, return_inverse=True)[1]
        stratum_lengths = np.bincount(strata, lengths)
        generator = np.random.default_rng(self.seed)
        order = np.arange(len(lengths)) if self.time else generator.permutation(len(lengths))
        order = order[np.argsort(strata[order], kind="stable")]
        strata = strata[order]
        lengths = lengths[order]
        starts = np.cumsum(lengths) - lengths - (np.cumsum(stratum_lengths) - stratum_lengths)[strata]
        # A random point within the unit keeps small strata from all landing in the middle.
        fractions = generator.random(len(stratum_lengths))[strata] if self.stratify else 0.5
        points = np.empty(len(lengths))
        points[order] = (starts + fractions * lengths) / np.maximum(stratum_lengths[strata], 1)
        # Units with no copies can lie at the very end of the interval.
        return row_indices, np.minimum(points, np.nextafter(1, 0))[row_units]

    def has_several_units(self, source: DataSource) -> bool:
        """Return whether `source` has more than one group or period."""
        return len(np.unique(self.compute_split_points(source)[1])) > 1

    def _read_keys(self, batch: ColumnBatch) -> tuple[IntArray, Any, IntArray]:
        """Return each row's index, unit key and stratum key."""
        units = _read_times(batch, self.time) if self.time else compute_row_keys(batch, self.groups)
        strata = compute_row_keys(batch, self.stratify) if self.stratify else np.zeros(len(batch), np.uint8)
        return batch.row_index_array, units, strata


def is_valid_count(values: FloatArray) -> BoolArray:
    """Return which values can be frequency weights."""
    return np.asarray((values >= 0) & (values <= MAX_FREQUENCY_WEIGHT) & (values == np.floor(values)))


def read_copies(source: DataSource, name: str) -> FloatArray:
    """Return each row's frequency weight. An invalid one counts as 0: a fit refuses or drops its row."""
    chunks = source.read_batches([name]).map(lambda batch: require_numbers(name, batch.columns[name], batch))
    values = np.concatenate(list(chunks))
    return np.where(is_valid_count(values), values, 0.0)


def _read_times(batch: ColumnBatch, name: str) -> Any:
    column = batch.columns[name]
    if not isinstance(column, DictionaryColumn):
        return column
    if column.kind != "date":
        raise DataError(f"{name} holds text, which has no order in time. Give dates or numbers, like years.")
    return np.array([label or "" for label in column.values], "S32")[column.codes]
