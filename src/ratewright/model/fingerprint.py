"""A record of which observations a model describes, so that AICs are compared only on the same ones."""

from dataclasses import dataclass

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.phrases import ROWS_PLACEHOLDER
from ratewright.core.row_errors import NO_ROW_ERRORS, RowErrors
from ratewright.design.model_frame import ModelFrame
from ratewright.execution.hashing import concatenate_hashes, hash_values
from ratewright.families.base import Family


@dataclass(frozen=True)
class ResponseFingerprint:
    """Totals of the response, and its hashes in row order and in any order. They add up over chunks.

    A count family's response is the count w·y. `point_mass_count` is the number of rows to which the
    likelihood gives a probability, and not a density. `exposure` totals exposure, else weights, else rows.
    """

    row_count: int
    ordered_hash: int
    unordered_hash: int
    response_total: float
    point_mass_count: int
    exposure: float

    def __add__(self, later: "ResponseFingerprint") -> "ResponseFingerprint":
        return ResponseFingerprint(
            self.row_count + later.row_count,
            concatenate_hashes(self.ordered_hash, later.ordered_hash, later.row_count),
            (self.unordered_hash + later.unordered_hash) % 2**64,
            self.response_total + later.response_total,
            self.point_mass_count + later.point_mass_count,
            self.exposure + later.exposure,
        )

    def matches(self, other: "ResponseFingerprint") -> bool:
        """Return True if both describe the same responses in the same order."""
        return (self.row_count, self.ordered_hash) == (other.row_count, other.ordered_hash)


def compute_fingerprint(frame: ModelFrame, family: Family) -> tuple[ResponseFingerprint, RowErrors]:
    """Return a chunk's fingerprint, and the rows whose fractional counts leave the fit with no likelihood."""
    y, row_errors = _round_counts(frame, family) if family.is_discrete else (frame.response.y, NO_ROW_ERRORS)
    frequencies = frame.response.frequency_weights

    def sum_rows(values: np.ndarray) -> float:
        return float((values if frequencies is None else values * frequencies).sum())

    row_count = len(y) if frequencies is None else int(frequencies.sum())
    if family.is_discrete:
        point_mass_count = row_count
    else:
        point_mass_count = int(sum_rows(family.is_on_bound(y))) if family.reaches_bounds else 0
    exposure = float(frame.effective_exposure.sum())
    return ResponseFingerprint(
        row_count, *hash_values(y, frequencies), sum_rows(y), point_mass_count, exposure
    ), row_errors


def _round_counts(frame: ModelFrame, family: Family) -> tuple[FloatArray, RowErrors]:
    """Return w·y, rounded where it is an integer but for rounding error, and the other rows."""
    response = frame.response
    weights = response.prior_weights
    counts = response.y if weights is None else response.y * weights
    rounded = np.rint(counts)
    if weights is None and np.array_equal(rounded, counts):
        return rounded, NO_ROW_ERRORS
    is_fractional = family.has_fractional_count(response.y, response.fill_weights(weights))
    problem = (
        "The response is not a whole number"
        if weights is None
        else "Weights and response give no whole count"
    )
    message = (
        f"{problem} in {ROWS_PLACEHOLDER}, so the {family.name} model has no likelihood and no AIC. "
        "Model the counts themselves, or use a quasi family and QAIC."
    )
    return np.where(is_fractional, counts, rounded), frame.inputs.find_row_errors(message, is_fractional)
