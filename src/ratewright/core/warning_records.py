"""A fit's warnings as data, so that no caller has to interpret their text."""

from dataclasses import dataclass
from typing import Literal

WarningCode = Literal[
    "single_level",
    "empty_cells",
    "aliased",
    "no_claims",
    "separation",
    "boundary",
    "shape_at_limit",
    "saturated",
    "unlogged_offset",
    "data_quality",
    "unclassified",  # From a file that saved only the text.
]


@dataclass(frozen=True)
class WarningRecord:
    """One warning of a fit. `str()` gives the text that the user sees: the problem, then the remedy.

    `terms` are the labels of the terms that it names, and `columns` the data columns that those read.
    """

    code: WarningCode
    problem: str
    remedy: str = ""
    terms: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}" if self.remedy else self.problem

    @property
    def discloses_outcome(self) -> bool:
        """Whether the text states the outcome of the levels that it names."""
        return self.code in ("no_claims", "separation")
