"""The result of a fit. It holds no rows."""

from dataclasses import dataclass

from ratewright.core.warning_records import WarningRecord
from ratewright.design.design_info import DesignInfo
from ratewright.families.base import Family
from ratewright.model.fingerprint import ResponseFingerprint
from ratewright.optimize.likelihood import Likelihood
from ratewright.optimize.shape import ShapeEstimate
from ratewright.optimize.solution import Solution
from ratewright.penalties.result import PenaltyResult


@dataclass(frozen=True)
class Frontier:
    """The models that `rw.auto` evaluated, from the simplest, with their deviance on its validation rows."""

    relativity_counts: tuple[int, ...]
    deviance: tuple[float, ...]
    formulas: tuple[str, ...]
    chosen_index: int


@dataclass(frozen=True)
class FitResult:
    """Everything that a fit estimated.

    A string in `likelihood` is the reason why there is none. `remarks` has the summary's sentence on the rows
    that were dropped, if there were any.
    """

    design: DesignInfo
    family: Family
    solution: Solution
    fingerprint: ResponseFingerprint
    null_deviance: float
    likelihood: Likelihood | str
    iterations: int
    shape: ShapeEstimate | None = None
    penalty_result: PenaltyResult | None = None
    warnings: tuple[WarningRecord, ...] = ()
    remarks: tuple[str, ...] = ()
    frontier: Frontier | None = None
