"""Sandwich covariances: HC0, HC3 and clustered.

With R R' the model's covariance at unit dispersion and s a row's or cluster's score, the sandwich is
R (R' sum(s s') R) R'. `factor` is R throughout. See Zeileis (2006), Object-oriented computation of sandwich
estimators, Journal of Statistical Software 16(9).
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.core.columns import is_missing
from ratewright.core.errors import DataError
from ratewright.core.phrases import ROWS_PLACEHOLDER
from ratewright.design.data_summary import sum_by_value
from ratewright.execution.datasets import ChunkedDataset
from ratewright.linalg.dense import multiply_matrices
from ratewright.matrix.coded_matrix import CodedMatrix, add_transpose_in_place
from ratewright.model.prediction import PredictionChunk
from ratewright.model.residuals import compute_leverage
from ratewright.resampling.row_hashes import compute_row_keys, hash_to_uniform

# The number of cluster score sums that are held in memory at once: 128 MB.
MAX_CLUSTER_SUMS = 16_000_000
# A leverage this close to 1 is 1 but for rounding. R's sandwich package has about the same threshold.
LEVERAGE_TOLERANCE = 1e-8
# A share of a coefficient's variance below this is the rounding error of the Gram matrices.
VARIANCE_SHARE_TOLERANCE = 1e-8
# A quadratic form this much smaller than its terms has lost six digits to cancellation.
MAX_CANCELLATION = 1e6

Chunks = ChunkedDataset[PredictionChunk]
# A chunk's design matrix, and each row's score, cluster key and hash bucket.
_BucketedScores = tuple[CodedMatrix, FloatArray, IntArray, IntArray]


def sum_score_products(chunks: Chunks, factor: FloatArray, kind: str) -> FloatArray:
    """Return R' sum(s s') R over the rows. The `kind` "hc3" divides each score by 1 - leverage."""

    def compute_squared_scores(chunk: PredictionChunk) -> FloatArray:
        scores = chunk.prior_weights * chunk.loss.gradient
        if kind == "hc3":
            complement = 1 - compute_leverage(chunk)
            scores = np.where(complement > LEVERAGE_TOLERANCE, scores / complement, 0.0)
        return chunk.response.fill_weights(chunk.response.frequency_weights) * scores**2

    return _compute_gram(chunks, factor, compute_squared_scores)


def sum_cluster_products(chunks: Chunks, factor: FloatArray, cluster: str) -> FloatArray:
    """Return R' sum(s s') R over the G values of the column `cluster`, times G / (G - 1)."""
    message = f"{cluster} is missing in {ROWS_PLACEHOLDER}. Give every row a cluster."
    chunks.sum_chunks(
        lambda chunk: chunk.columns.find_row_errors(message, is_missing(chunk.columns.columns[cluster]))
    ).raise_errors()

    def compute_scores(chunk: PredictionChunk) -> tuple[CodedMatrix, FloatArray, IntArray]:
        scores = chunk.response.apply_weights(chunk.loss.gradient)
        return chunk.rows.matrix, scores, compute_row_keys(chunk.columns, cluster)

    # With return_counts, np.unique sorts, which is faster here than its hash table.
    scored, key_count = chunks.map(compute_scores).persist_and_sum(
        lambda scores: len(np.unique(scores[2], return_counts=True)[0])
    )
    # A row of sums for each policy could be many times the size of the data, so sum one bucket at a time.
    bucket_count = 1 + key_count * len(factor) // MAX_CLUSTER_SUMS
    bucketed = scored.map(
        lambda scores: (*scores, (hash_to_uniform(scores[2], 0) * bucket_count).astype(np.uint16))
    ).persist_chunks()
    products = np.zeros((factor.shape[1],) * 2)
    cluster_count = 0
    for bucket in range(bucket_count):
        keys, sums = zip(*bucketed.map(partial(_sum_cluster_scores, factor, bucket)), strict=True)
        _, totals = sum_by_value(np.concatenate(keys), np.hstack(sums).T)
        products += multiply_matrices(totals.T, totals)
        cluster_count += len(totals)
    if cluster_count < 2:
        raise DataError(f"{cluster} has one value, and clustered errors need several clusters.")
    return products * cluster_count / (cluster_count - 1)


def find_degenerate_coefficients(chunks: Chunks, factor: FloatArray, cluster: str | None) -> BoolArray:
    """Return a mask of the coefficients that depend on a row, or a `cluster`, with leverage 1.

    Such a unit alone determines some combination of the coefficients, so its score in that direction is 0
    whatever its outcome, and a sandwich omits its variance.
    """
    directions = (
        _find_row_directions(chunks, factor)
        if cluster is None
        else _find_cluster_directions(chunks, factor, cluster)
    )
    omitted_variance = np.einsum("ij,ij->i", directions, directions)
    return np.asarray(omitted_variance > VARIANCE_SHARE_TOLERANCE * np.einsum("ij,ij->i", factor, factor))


def _sum_cluster_scores(
    factor: FloatArray, bucket: int, chunk: _BucketedScores
) -> tuple[IntArray, FloatArray]:
    """Return the keys of a chunk's clusters in one bucket, and a column R' s for each."""
    matrix, scores, keys, buckets = chunk
    rows = np.flatnonzero(buckets == bucket)
    matrix = matrix[rows]
    scores = scores[rows]
    keys, cluster_indices = np.unique(keys[rows], return_inverse=True)
    return keys, np.array(
        [np.bincount(cluster_indices, scores * matrix.matvec(column)) for column in factor.T]
    )


def _compute_gram(
    chunks: Chunks, factor: FloatArray, get_weights: Callable[[PredictionChunk], FloatArray]
) -> FloatArray:
    """Return R' X' diag(weights) X R."""

    def accumulate_gram(combinations: FloatArray, partition: Iterable[PredictionChunk]) -> FloatArray:
        """Return half the Gram matrix of X's columns, followed by these combinations of them."""
        half_gram = np.zeros((sum(combinations.shape),) * 2)
        for chunk in partition:
            chunk.rows.matrix.append_combinations(combinations).accumulate_half_gram(
                get_weights(chunk), half_gram
            )
        return half_gram

    gram = add_transpose_in_place(chunks.sum_partitions(partial(accumulate_gram, factor[:, :0])))
    product = multiply_matrices(factor.T, gram, factor)
    # Nearly dependent columns cancel in R, and their squares lose twice the digits. Cancel them on the rows.
    is_imprecise = (np.sqrt(gram.diagonal()) @ np.abs(factor)) ** 2 > MAX_CANCELLATION * product.diagonal()
    if not is_imprecise.any():
        return product
    gram = add_transpose_in_place(chunks.sum_partitions(partial(accumulate_gram, factor[:, is_imprecise])))
    extended_factor = np.vstack(
        [np.where(is_imprecise, 0.0, factor), np.eye(len(is_imprecise))[is_imprecise]]
    )
    return multiply_matrices(extended_factor.T, gram, extended_factor)


def _find_row_directions(chunks: Chunks, factor: FloatArray) -> FloatArray:
    """Return a column sqrt(w) R R' x for each row x that has leverage 1 and working weight w."""

    def whiten_rows(chunk: PredictionChunk) -> list[FloatArray]:
        rows = np.flatnonzero(compute_leverage(chunk) >= 1 - LEVERAGE_TOLERANCE)
        if not len(rows):
            return []
        matrix = chunk.rows.matrix[rows]
        whitened = np.array([matrix.matvec(column) for column in factor.T])
        return [whitened / np.linalg.norm(whitened, axis=0)]  # At leverage 1, the norm is 1 / sqrt(w).

    columns = chunks.sum_chunks(whiten_rows)
    return multiply_matrices(factor, np.hstack(columns)) if columns else factor[:, :0]


def _find_cluster_directions(chunks: Chunks, factor: FloatArray, cluster: str) -> FloatArray:
    """Return columns R v that span the directions in which X R v is 0 outside one cluster.

    Give each cluster a pseudo-random u in [1, 2). Such a v is an eigenvector of R' X' W u X R along which u
    has no variance. This needs two Gram matrices, where the clusters' hat matrices would need one each.
    """

    def compute_weights(seed: int, power: int, chunk: PredictionChunk) -> FloatArray:
        draws = 1 + hash_to_uniform(compute_row_keys(chunk.columns, cluster), seed)
        return chunk.response.apply_weights(chunk.loss.expected_information * draws**power)

    for seed in (1, 2):  # The second draw rejects a direction whose few clusters drew nearly equal values.
        if not factor.shape[1]:
            break
        means, vectors = np.linalg.eigh(_compute_gram(chunks, factor, partial(compute_weights, seed, 1)))
        second_moment = _compute_gram(chunks, factor, partial(compute_weights, seed, 2))
        variances = np.einsum("ij,ij->j", vectors, multiply_matrices(second_moment, vectors)) - means**2
        # A strongly penalised direction has a mean and a variance near 0, where any other's mean is over 1.
        factor = factor @ vectors[:, (variances < LEVERAGE_TOLERANCE) & (means > 0.5)]
    return factor
