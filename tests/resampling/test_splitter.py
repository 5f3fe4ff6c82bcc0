"""Fold assignment, and the standard errors of held-out totals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ratewright.core.columns import ColumnBatch
from ratewright.io.open_source import open_data_source
from ratewright.resampling.splitter import Splitter
from ratewright.resampling.standard_errors import average_folds, compute_standard_error


def test_hashed_folds_are_even_and_independent_of_chunking():
    splitter = Splitter(4, seed=1)
    folds = splitter.hash_folds(ColumnBatch({}, range(100)))
    assert np.bincount(folds).tolist() == [25] * 4
    assert splitter.hash_folds(ColumnBatch({}, range(37, 100))).tolist() == folds[37:].tolist()


def test_periods_are_trained_on_earlier_ones():
    splitter = Splitter(2, time="year")
    folds, test_folds = splitter.balance_folds(open_data_source({"year": [6, 5, 4, 3, 2, 1]}), None)
    assert (folds.tolist(), test_folds) == ([2, 2, 1, 1, 0, 0], [1, 2])
    assert splitter.is_training(folds, 1).tolist() == [False] * 4 + [True] * 2


def test_copies_are_conserved_and_the_first_stays_in_its_fold():
    copies = np.array([0.0, 1, 2, 3_000])
    counts = Splitter(3).split_copies(np.array([0, 1, 2, 0]), copies, np.arange(4))
    assert counts.sum(axis=0).tolist() == copies.tolist()
    assert counts[1, 1] == 1 and counts[2, 2] >= 1
    assert_allclose(counts[:, 3], 1_000, rtol=0.1)


def test_equal_units_give_the_standard_error_of_a_sample():
    totals = np.array([3.0, 8, 1, 9, 4])
    weights = np.full(5, 2.0)
    assert compute_standard_error(totals, weights, "buckets") == pytest.approx(5 * stats.sem(totals))
    assert_allclose(average_folds(totals[None], weights), [[2.5], [stats.sem(totals / 2)]])


def test_weighted_rows_give_the_standard_error_of_their_copies():
    values = np.array([3.0, 8, 1])
    copies = np.array([1, 4, 2])
    expected = np.repeat(values, copies).std() * np.sqrt(7)
    assert compute_standard_error(values * copies, copies, "rows") == pytest.approx(expected)
