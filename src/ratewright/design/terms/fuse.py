"""`fuse()`: narrow bands with a lasso penalty on the steps between them, which merges adjacent bands.

This is the fused lasso of Tibshirani, Saunders, Rosset, Zhu and Knight (2005).
"""

from itertools import pairwise
from typing import ClassVar

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.binning import format_band_label, format_band_labels
from ratewright.design.terms.band import Band, compute_quantile_edges
from ratewright.design.terms.base import Coding, LearningContext, TermPenalty

# By default each distinct value is a band, up to this many, and beyond it the bands are quantiles.
MAX_VALUE_BANDS = 100
DEFAULT_QUANTILES = 50
# A smaller step is rounding error.
ZERO_STEP_TOLERANCE = 1e-12


class Fuse(Band):
    """Bands whose coefficients are the steps between them."""

    parameters: ClassVar = "x edges? quantiles? strength? monotone?"
    penalty_name: ClassVar = "fuse"
    learns_plain_factor: ClassVar = False
    is_stepped: ClassVar = True

    @classmethod
    def choose_default_edges(cls, context: LearningContext) -> tuple[float, ...]:
        """Cut at every distinct value if there are few, and otherwise at quantiles."""
        values = context.summary.value_counts[context.key].values
        if values is not None and len(values) <= MAX_VALUE_BANDS:
            return tuple(values[1:].tolist())
        return compute_quantile_edges(context, DEFAULT_QUANTILES)

    def find_invalid_state(self) -> str | None:
        """Check that the levels are bands."""
        is_valid = set(self.levels) <= set(format_band_labels(self.edges or ()))
        return super().find_invalid_state() if is_valid else "bands"

    def build_penalty(self, coding: Coding) -> TermPenalty:
        """Weight each step by the standard deviation of its column."""
        share_below = np.cumsum(self.exposure)[:-1] / sum(self.exposure)
        return TermPenalty(np.sqrt(share_below * (1 - share_below)), "l1")

    def merge_table_rows(self, coefficients: FloatArray) -> dict[int, str]:
        """Merge adjacent bands that have no step between them."""
        starts = np.flatnonzero(np.abs(coefficients) > ZERO_STEP_TOLERANCE) + 1
        bounds = self.band_bounds
        return {
            start: format_band_label(bounds[start][0], bounds[stop - 1][1])
            for start, stop in pairwise([0, *starts.tolist(), len(bounds)])
        }
