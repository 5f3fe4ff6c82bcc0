"""A design matrix stored as a small code for each row, a lookup table for each code, and float columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.execution.threads import map_blocks
from ratewright.matrix import kernels

# A cross-table with this many cells exceeds the cache, which about doubles the cost of a row.
_CACHE_CELLS = 2e5
# Operations on consecutive cells vectorise, and are about this much faster than scattered ones.
_VECTOR_SPEEDUP = 5


@dataclass(frozen=True)
class LookupBlock:
    """Columns of X that depend on one code: a row has `values[code]` at `columns[code]`.

    Attributes
    ----------
    code_index : int
        The row of `CodedMatrix.codes` that holds the codes.
    multiplier_index : int
        The float column that multiplies the values, or -1 for none.
    columns, values : ndarray
        The sparse row for each code, with shape (level count, width).
    """

    code_index: int
    multiplier_index: int
    columns: IntArray
    values: FloatArray


@dataclass(frozen=True)
class PackedBlocks:
    """The part of a design matrix that all its chunks share, flattened for the kernels.

    Attributes
    ----------
    column_count : int
        The number of columns of X.
    descriptors : ndarray
        A row for each block: code index, multiplier index, level count, width, start in `columns` and
        `values`, and start and length in `column_map`.
    columns, values : ndarray
        Those of the blocks, concatenated.
    column_map, local_columns : ndarray
        The distinct columns of each block, concatenated, and each of `columns` as an index into its block's.
    dense_columns : ndarray
        A row (float column, column of X) for each column of X that is a float column.
    pair_plans : ndarray
        A row (block, block, strategy) for each pair of blocks in X' W X.
    table_size, partial_product_size : int
        The lengths of the kernels' scratch arrays.
    """

    column_count: int
    descriptors: IntArray
    columns: IntArray
    values: FloatArray
    column_map: IntArray
    local_columns: IntArray
    dense_columns: IntArray
    pair_plans: IntArray
    table_size: int
    partial_product_size: int

    @staticmethod
    def from_blocks(
        column_count: int,
        blocks: Sequence[LookupBlock],
        dense_columns: Sequence[tuple[int, int]],
        row_count: int,
    ) -> "PackedBlocks":
        """Flatten `blocks`, and choose each pair's cheapest strategy for chunks of about `row_count` rows."""
        descriptors = []
        column_maps = []
        local_columns = []
        start = map_start = 0
        for block in blocks:
            is_used = np.bincount(block.columns.ravel(), minlength=column_count) > 0
            local_columns.append((np.cumsum(is_used) - 1)[block.columns])
            column_maps.append(np.flatnonzero(is_used))
            map_length = len(column_maps[-1])
            descriptors.append(
                (block.code_index, block.multiplier_index, *block.values.shape, start, map_start, map_length)
            )
            start += block.values.size
            map_start += map_length
        plans = [
            min(_plan_pair(descriptors, s, t, row_count), _plan_pair(descriptors, t, s, row_count))
            for s in range(len(blocks))
            for t in range(s + 1)
        ]
        histogram_sizes = [6 * len(block.values) for block in blocks]  # As in `accumulate_dense_gram`.
        return PackedBlocks(
            column_count,
            np.array(descriptors, np.int64).reshape(-1, 7),
            _flatten_arrays([block.columns for block in blocks], np.int64),
            _flatten_arrays([block.values for block in blocks], np.float64),
            _flatten_arrays(column_maps, np.int64),
            _flatten_arrays(local_columns, np.int64),
            np.array(dense_columns, np.int64).reshape(-1, 2),
            np.array([plan[1:4] for plan in plans], np.int64).reshape(-1, 3),
            max([0, *histogram_sizes, *(table_size for *_, table_size, _ in plans)]),
            max([0, *(product_size for *_, product_size in plans)]),
        )


def _flatten_arrays(arrays: Sequence[Any], dtype: type) -> Any:
    return np.concatenate([np.empty(0, dtype), *arrays], axis=None, dtype=dtype)


def _plan_pair(
    descriptors: list[tuple[int, ...]], s: int, t: int, row_count: int
) -> tuple[float, int, int, int, int, int]:
    """Return the cheapest (cost, s, t, strategy, table size, partial product size) for blocks s and t."""
    code_index_s, _, level_count_s, width_s, *_ = descriptors[s]
    code_index_t, _, level_count_t, width_t, *_, map_length = descriptors[t]
    if code_index_s == code_index_t:
        return 0, s, t, kernels.SAME_CODE, 0, 0
    cell_count = level_count_s * level_count_t
    product_size = map_length * level_count_s
    product_cost = product_size * (1 + width_s)
    table_cost = row_count * (1 + cell_count / _CACHE_CELLS) + cell_count * (1 + width_t) / _VECTOR_SPEEDUP
    return min(
        (table_cost + product_cost, s, t, kernels.CROSS_TABLE, cell_count, product_size),
        (row_count * (1.0 + width_t) + product_cost, s, t, kernels.EXPAND_ONE, 0, product_size),
        (row_count * (2.0 + width_s) * width_t, s, t, kernels.EXPAND_BOTH, 0, 0),
    )


@dataclass(frozen=True)
class CodedMatrix:
    """One chunk of the rows of the design matrix X.

    Attributes
    ----------
    blocks : PackedBlocks
        The lookup tables.
    codes : ndarray of uint16
        The codes, with shape (coded variables, rows).
    float_columns : tuple of ndarray
        The dense columns and multipliers, as contiguous float64.
    """

    blocks: PackedBlocks
    codes: IntArray
    float_columns: tuple[FloatArray, ...]

    @staticmethod
    def ones(row_count: int) -> "CodedMatrix":
        """Return the matrix of an intercept alone."""
        return CodedMatrix(_ONE_COLUMN, np.empty((0, row_count), np.uint16), (np.ones(row_count),))

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    def __getitem__(self, rows: BoolArray | IntArray | slice) -> "CodedMatrix":
        float_columns = tuple(np.ascontiguousarray(column[rows]) for column in self.float_columns)
        return CodedMatrix(self.blocks, np.ascontiguousarray(self.codes[:, rows]), float_columns)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the cached addresses, which are invalid in another process."""
        return _restore_matrix, (self.blocks, self.codes, self.float_columns)

    @cached_property
    def _kernel_arguments(self) -> tuple[IntArray, IntArray, IntArray, IntArray, FloatArray]:
        for column in self.float_columns:  # The kernels read these addresses without any check.
            if column.dtype != np.float64 or column.shape != (len(self),) or not column.flags.c_contiguous:
                raise TypeError("A float column must be contiguous float64, with one value per row.")
        addresses = [column.__array_interface__["data"][0] for column in self.float_columns]
        blocks = self.blocks
        return self.codes, np.array(addresses, np.int64), blocks.descriptors, blocks.columns, blocks.values

    def append_combinations(self, combinations: FloatArray) -> "CodedMatrix":
        """Return X followed by the columns of X @ `combinations`."""
        blocks = self.blocks
        added = np.arange(combinations.shape[1])[:, None] + [len(self.float_columns), blocks.column_count]
        blocks = replace(
            blocks,
            column_count=blocks.column_count + len(added),
            dense_columns=np.vstack([blocks.dense_columns, added]),
        )
        return CodedMatrix(blocks, self.codes, (*self.float_columns, *map(self.matvec, combinations.T)))

    def _map_entries(self, function: np.ufunc) -> "CodedMatrix":
        """Apply a multiplicative function, for which f(a b) = f(a) f(b), to every entry."""
        blocks = replace(self.blocks, values=function(self.blocks.values))
        return CodedMatrix(blocks, self.codes, tuple(map(function, self.float_columns)))

    def to_absolute(self) -> "CodedMatrix":
        """Return the matrix of absolute values."""
        return self._map_entries(np.abs)

    def matvec(self, beta: FloatArray, offset: FloatArray | None = None) -> FloatArray:
        """Return X beta + offset."""
        blocks = self.blocks
        if len(beta) != blocks.column_count:
            raise TypeError(f"beta has {len(beta)} values for {blocks.column_count} columns.")
        out = np.zeros(len(self)) if offset is None else offset.copy()
        kernels.accumulate_matvec(
            *self._kernel_arguments,
            blocks.dense_columns,
            _as_kernel_array(beta),
            np.empty(blocks.table_size),
            out,
        )
        return out

    def accumulate_rmatvec(self, vector: FloatArray, out: FloatArray) -> FloatArray:
        """Add X' vector to `out`, and return `out`."""
        kernels.accumulate_rmatvec(
            *self._kernel_arguments,
            self.blocks.dense_columns,
            _as_kernel_array(vector),
            np.empty(self.blocks.table_size),
            np.empty(len(self)),
            out,
        )
        return out

    def accumulate_half_gram(self, weights: FloatArray, out: FloatArray) -> FloatArray:
        """Add to `out` a matrix U such that X' diag(weights) X = U + U', and return `out`."""
        blocks = self.blocks
        weights = _as_kernel_array(weights)
        table = np.empty(blocks.table_size)
        scaled = np.empty(len(self))
        if len(blocks.pair_plans):
            kernels.accumulate_block_gram(
                *self._kernel_arguments,
                blocks.local_columns,
                blocks.column_map,
                blocks.pair_plans,
                weights,
                table,
                np.empty(blocks.partial_product_size),
                scaled,
                out,
            )
        if len(blocks.dense_columns):
            kernels.accumulate_dense_gram(
                *self._kernel_arguments, blocks.dense_columns, weights, table, scaled, out
            )
        return out

    def compute_squared_row_norms(self, factor: FloatArray) -> FloatArray:
        """Return the squared norm of each row of X @ `factor`, the diagonal of X factor factor' X'."""
        # A column of `factor` with one entry, as for each level of a large factor, scales one column of X.
        is_single = np.count_nonzero(factor, axis=0) < 2
        norms = self._map_entries(np.square).matvec(np.einsum("ij,ij,j->i", factor, factor, is_single))
        remainder = _as_kernel_array(factor.compress(~is_single, axis=1))
        kernels.accumulate_squared_row_norms(
            *self._kernel_arguments, self.blocks.dense_columns, remainder, np.zeros(remainder.shape[1]), norms
        )
        return norms


def add_transpose_in_place(half: FloatArray) -> FloatArray:
    """Overwrite `half` with half + half', by tiles that stay in cache, and return it."""

    def add_tiles(rows: slice) -> None:
        step = rows.stop - rows.start
        for start in range(0, rows.stop, step):
            columns = slice(start, start + step)
            half[rows, columns] = tile = half[rows, columns] + half[columns, rows].T
            half[columns, rows] = tile.T

    map_blocks(add_tiles, len(half))
    return half


def _as_kernel_array(values: FloatArray) -> FloatArray:
    """Return writable, contiguous float64, the one array type that the kernels are compiled for."""
    flags = values.flags
    is_valid = flags.c_contiguous and flags.writeable and values.dtype == np.float64
    return values if is_valid else np.array(values, np.float64)


def _restore_matrix(
    blocks: PackedBlocks, codes: IntArray, float_columns: tuple[FloatArray, ...]
) -> CodedMatrix:
    """Rebuild an unpickled matrix with writable arrays, so that the kernels are not compiled again."""
    arrays: dict[str, Any] = {
        name: np.require(value, requirements="W")
        for name, value in vars(blocks).items()
        if isinstance(value, np.ndarray)
    }
    return CodedMatrix(replace(blocks, **arrays), np.require(codes, requirements="W"), float_columns)


_ONE_COLUMN = PackedBlocks.from_blocks(1, [], [(0, 0)], 0)
