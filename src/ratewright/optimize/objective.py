"""The loss and its derivatives, each from one pass over the rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.execution.datasets import ChunkedDataset
from ratewright.families.base import Family, Loss
from ratewright.families.links import Link
from ratewright.linalg.dense import select_submatrix
from ratewright.linalg.factorization import Factorization
from ratewright.matrix.coded_matrix import add_transpose_in_place
from ratewright.matrix.design_chunk import DesignChunk, Response
from ratewright.optimize.barrier import Barrier

# Which information is the Hessian, or None for no Hessian.
HessianKind = Literal["observed", "expected"] | None
# Adds one chunk's sums to its last argument, given the chunk's linear predictor and loss.
Accumulator = Callable[[DesignChunk, FloatArray, Loss, FloatArray], None]

# Above this column count, partitions are coalesced, because each allocates a whole Hessian.
MAX_PARTITIONED_COLUMNS = 1_000
# Added to a non-negative divisor, so that 0 / 0 is 0.
DIVISION_EPSILON = 1e-300


@dataclass(frozen=True)
class Evaluation:
    """The loss at `beta`, its gradient, and whatever else was requested. An invalid mean makes it NaN.

    `total_information` sums the row weights in `hessian`, and `factorization` is that of `hessian` if
    it is already known.
    """

    beta: FloatArray
    loss: float
    gradient: FloatArray
    hessian: FloatArray | None
    deviance: float
    pearson: float
    total_information: float
    factorization: Factorization | None = None

    @property
    def is_valid(self) -> bool:
        """Whether every mean is valid, and the loss and gradient are finite."""
        return bool(np.isfinite(self.loss + self.gradient.sum()))

    def get_hessian(self) -> FloatArray:
        """Return the Hessian of an evaluation that was requested with one."""
        assert self.hessian is not None
        return self.hessian


@dataclass(frozen=True)
class Objective:
    """Half the deviance, less a constant, as a function of the coefficients of `active_columns`.

    `barrier` replaces the family's loss in the barrier method. A function that is mapped over `chunks` must
    not capture the objective, because a cluster would have to pickle the dataset with it.
    """

    chunks: ChunkedDataset[DesignChunk]
    column_count: int
    active_columns: IntArray
    family: Family
    link: Link
    barrier: Barrier | None = None
    report_progress: Callable[[str], None] | None = None

    def with_family(self, family: Family) -> "Objective":
        """Return the objective of the same rows and columns under `family`."""
        return self if family is self.family else replace(self, family=family)

    def pad_coefficients(self, beta: FloatArray) -> FloatArray:
        """Return a vector or matrix with a row for every column, which is zero for the inactive ones."""
        if len(beta) == self.column_count:
            return beta
        padded = np.zeros((self.column_count, *beta.shape[1:]))
        padded[self.active_columns] = beta
        return padded

    def evaluate(
        self, beta: FloatArray, hessian_kind: HessianKind = None, with_statistics: bool = False
    ) -> Evaluation:
        """Return the loss and gradient at `beta`, and `with_statistics` the deviance and Pearson's sum."""
        family = self.family
        link = self.link

        def accumulate_sums(chunk: DesignChunk, eta: FloatArray, loss: Loss, sums: FloatArray) -> None:
            chunk.matrix.accumulate_rmatvec(chunk.response.apply_weights(loss.gradient), sums[2:])
            if with_statistics:
                sums[0] += sum_deviance(family, link, chunk.response, eta)
                sums[1] += chunk.response.sum_weighted(compute_squared_residuals(loss))

        loss, total_information, hessian, sums = self.compute_loss_and_sums(
            beta, hessian_kind, accumulate_sums, 2 + self.column_count
        )
        gradient = sums[2:][self.active_columns]
        return Evaluation(beta, loss, gradient, hessian, float(sums[0]), float(sums[1]), total_information)

    def compute_loss_and_sums(
        self, beta: FloatArray, hessian_kind: HessianKind, accumulate_sums: Accumulator, sum_count: int
    ) -> tuple[float, float, FloatArray | None, FloatArray]:
        """Return the loss, the sum of the Hessian's row weights, the Hessian and the accumulated sums.

        If the loss is not finite, the other results are incomplete.
        """
        padded = self.pad_coefficients(beta)
        family = self.family
        link = self.link
        barrier = self.barrier

        def sum_partition(
            chunks: Iterable[DesignChunk],
        ) -> tuple[float, float, FloatArray | None, FloatArray]:
            total_loss = 0.0
            total_information = 0.0
            half_gram = np.zeros((len(padded), len(padded))) if hessian_kind else None
            sums = np.zeros(sum_count)
            for chunk in chunks:
                response = chunk.response
                eta = chunk.compute_linear_predictor(padded)
                loss = (
                    barrier(response.y, eta) if barrier else family.compute_linked_loss(link, response.y, eta)
                )
                total_loss += response.sum_weighted(loss.value)
                if not np.isfinite(total_loss):
                    break
                accumulate_sums(chunk, eta, loss, sums)
                if half_gram is not None:
                    weights = response.apply_weights(
                        loss.observed_information if hessian_kind == "observed" else loss.expected_information
                    )
                    chunk.matrix.accumulate_half_gram(weights, half_gram)
                    total_information += float(weights.sum())
            return total_loss, total_information, half_gram, sums

        chunks = (
            self.chunks.coalesce_chunks()
            if hessian_kind and self.column_count > MAX_PARTITIONED_COLUMNS
            else self.chunks
        )
        total_loss, total_information, hessian, sums = chunks.sum_partitions(sum_partition)
        if hessian is not None:
            hessian = add_transpose_in_place(select_submatrix(hessian, self.active_columns))
        return total_loss, total_information, hessian, sums


def sum_deviance(family: Family, link: Link, response: Response, eta: FloatArray) -> float:
    """Return the deviance of one chunk at the linear predictor `eta`."""
    return response.sum_weighted(family.compute_linked_deviance(link, response.y, eta))


def compute_squared_residuals(loss: Loss) -> FloatArray:
    """Return the squared Pearson residuals at unit weight: the squared score over the information."""
    return loss.gradient * loss.gradient / (loss.expected_information + DIVISION_EPSILON)
