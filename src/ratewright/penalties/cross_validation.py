"""Cross-validating a regularisation path. The rows are encoded once, and all folds share their scaling."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.core.columns import is_missing
from ratewright.core.errors import DataError
from ratewright.core.phrases import ROWS_PLACEHOLDER
from ratewright.design.matrix_encoder import MatrixEncoder
from ratewright.design.model_frame import ModelFrame
from ratewright.execution.datasets import ChunkedDataset
from ratewright.families.base import Family
from ratewright.families.links import Link
from ratewright.matrix.design_chunk import DesignChunk
from ratewright.optimize.objective import sum_deviance
from ratewright.optimize.penalty import Penalty
from ratewright.optimize.solver import initialize_solver
from ratewright.optimize.state import SolverState
from ratewright.penalties.regularization_path import iterate_path
from ratewright.penalties.specs import PenaltySpec
from ratewright.resampling.splitter import Splitter
from ratewright.resampling.standard_errors import average_folds


class _FoldedChunk(NamedTuple):
    """A chunk with the fold of each row."""

    chunk: DesignChunk
    folds: IntArray


def cross_validate_path(
    state: SolverState,
    unit_penalty: Penalty,
    strengths: list[float],
    frames: ChunkedDataset[ModelFrame],
    encoder: MatrixEncoder,
    spec: PenaltySpec,
) -> tuple[FloatArray, FloatArray]:
    """Return the held-out deviance per unit of weight at each strength, and its standard error over folds."""
    problem = state.problem
    objective = problem.objective
    if column := spec.groups:
        message = f"{column} is missing in {ROWS_PLACEHOLDER}, so they have no fold. Fill them in."
        frames.sum_chunks(
            lambda frame: frame.passthrough.find_row_errors(
                message, is_missing(frame.passthrough.columns[column])
            )
        ).raise_errors()
    splitter = Splitter(spec.folds, spec.seed, spec.groups)
    chunks = frames.map(partial(_assign_folds, encoder, splitter)).persist_chunks()
    fold_weights = chunks.sum_chunks(
        lambda folded: np.bincount(folded.folds, folded.chunk.response.combined_weights, splitter.fold_count)
    )
    test_folds = np.flatnonzero(fold_weights)
    if len(test_folds) < 2:
        raise DataError("There are too few rows or groups to cross-validate. Give the penalty a strength.")
    deviances = []
    for fold in test_folds.tolist():
        training = replace(
            objective, chunks=chunks.map(partial(_select_training_rows, fold)).persist_chunks()
        )
        start = initialize_solver(
            training,
            problem.null_model,
            problem.control,
            problem.penalty + unit_penalty,
            encoder.design.has_intercept,
        )
        share = 1 - fold_weights[fold] / fold_weights.sum()  # A strength is per unit of weight.
        start = start.with_penalty(problem.penalty.scale_by(share))
        label = f"fold {fold + 1} of {spec.folds}"
        points = iterate_path(start, unit_penalty.scale_by(share), strengths, label, with_edf=False)
        path = [point.state.design_coefficients for point in points]
        deviances.append(
            chunks.sum_chunks(partial(_sum_test_deviances, objective.family, objective.link, path, fold))
        )
    return average_folds(np.transpose(deviances), fold_weights[test_folds].astype(float))


def _assign_folds(encoder: MatrixEncoder, splitter: Splitter, frame: ModelFrame) -> _FoldedChunk:
    """Encode `frame` and assign its rows to folds. Without groups, a frequency-weighted row is divided."""
    chunk = encoder(frame)
    folds = splitter.hash_folds(frame.passthrough)
    if (frequencies := chunk.response.frequency_weights) is not None and not splitter.groups:
        counts = splitter.split_copies(folds, frequencies, frame.passthrough.row_index_array)
        folds, rows = np.nonzero(counts)
        chunk = DesignChunk(
            chunk.matrix[rows], replace(chunk.response[rows], frequency_weights=counts[folds, rows])
        )
    return _FoldedChunk(chunk, folds.astype(np.uint16))


def _select_training_rows(test_fold: int, folded: _FoldedChunk) -> DesignChunk:
    return folded.chunk[folded.folds != test_fold]


def _sum_test_deviances(
    family: Family, link: Link, path: list[FloatArray], test_fold: int, folded: _FoldedChunk
) -> FloatArray:
    """Return the deviance of the rows of `test_fold` under each of the coefficient vectors in `path`."""
    chunk = folded.chunk[folded.folds == test_fold]
    return np.array(
        [sum_deviance(family, link, chunk.response, chunk.compute_linear_predictor(beta)) for beta in path]
    )
