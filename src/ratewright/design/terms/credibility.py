"""`credibility()`: a factor with a ridge penalty, which is a normal random effect for each level."""

from typing import ClassVar

import numpy as np

from ratewright.design.terms.base import Coding, TermPenalty
from ratewright.design.terms.factor import Factor


class Credibility(Factor):
    """Levels that are shrunk towards zero, which is also the estimate for a new level."""

    parameters: ClassVar = "x strength? missing?"
    penalty_name: ClassVar = "credibility"
    allows_unseen_levels: ClassVar = True

    def build_penalty(self, coding: Coding) -> TermPenalty:
        """Penalise the sum of the squared coefficients."""
        return TermPenalty(np.ones(self.count_columns(coding)))
