"""The kernels agree with dense products of the matrix that they never build."""

from dataclasses import replace

import numpy as np
import pytest

from ratewright.matrix import kernels
from ratewright.matrix.coded_matrix import CodedMatrix, LookupBlock, PackedBlocks

LEVEL_COUNTS = [1, 6, 300]
# The code index, multiplier index and width of each block.
BLOCK_SHAPES = [(0, -1, 1), (1, -1, 3), (1, 0, 2), (2, -1, 1), (2, 1, 4), (1, 1, 1)]
BLOCK_COLUMN_COUNT = 20


def build_matrices(rng, row_count, dense_count):
    """Return a random coded matrix and its dense equivalent. The first two float columns are multipliers."""
    codes = np.array([rng.integers(0, count, row_count) for count in LEVEL_COUNTS], np.uint16)
    float_columns = rng.normal(size=(dense_count + 2, row_count))
    dense = np.hstack([np.zeros((row_count, BLOCK_COLUMN_COUNT)), float_columns[2:].T])
    blocks = []
    for code_index, multiplier_index, width in BLOCK_SHAPES:
        shape = (LEVEL_COUNTS[code_index], width)
        columns = rng.integers(0, BLOCK_COLUMN_COUNT, shape)
        values = np.where(rng.random(shape) < 0.8, rng.normal(size=shape), 0)
        blocks.append(LookupBlock(code_index, multiplier_index, columns, values))
        multiplier = float_columns[multiplier_index][:, None] if multiplier_index >= 0 else 1
        code = codes[code_index]
        np.add.at(dense, (np.arange(row_count)[:, None], columns[code]), values[code] * multiplier)
    dense_columns = [(2 + index, BLOCK_COLUMN_COUNT + index) for index in range(dense_count)]
    packed = PackedBlocks.from_blocks(dense.shape[1], blocks, dense_columns, row_count)
    return CodedMatrix(packed, codes, tuple(float_columns)), dense


def force_strategy(matrix, strategy):
    plans = matrix.blocks.pair_plans.copy()
    plans[plans[:, 2] != kernels.SAME_CODE, 2] = strategy
    blocks = replace(matrix.blocks, pair_plans=plans, table_size=2_000, partial_product_size=6_000)
    return replace(matrix, blocks=blocks)


@pytest.mark.parametrize("strategy", [None, kernels.CROSS_TABLE, kernels.EXPAND_ONE, kernels.EXPAND_BOTH])
@pytest.mark.parametrize(("row_count", "dense_count"), [(0, 1), (1, 2), (33, 0), (2_051, 7)])
def test_every_strategy_gives_the_dense_products(strategy, row_count, dense_count):
    rng = np.random.default_rng(row_count)
    matrix, dense = build_matrices(rng, row_count, dense_count)
    if strategy is not None:
        matrix = force_strategy(matrix, strategy)
    column_count = dense.shape[1]
    beta = rng.normal(size=column_count)
    vector = rng.normal(size=row_count)
    factor = rng.normal(size=(column_count, 9))
    half = matrix.accumulate_half_gram(vector, np.zeros((column_count, column_count)))
    rmatvec = matrix.accumulate_rmatvec(vector, np.zeros(column_count))
    assert matrix.matvec(beta, vector) == pytest.approx(dense @ beta + vector, abs=1e-10)
    assert rmatvec == pytest.approx(dense.T @ vector, abs=1e-10)
    assert half + half.T == pytest.approx(dense.T * vector @ dense, abs=1e-10)
    expected_norms = ((dense @ factor) ** 2).sum(axis=1)
    assert matrix.compute_squared_row_norms(factor) == pytest.approx(expected_norms, rel=1e-10)
