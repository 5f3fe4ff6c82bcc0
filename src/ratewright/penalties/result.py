"""What a penalised fit records about its penalties."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class PenaltyResult:
    """The strengths of a penalised fit, and how they were chosen.

    Attributes
    ----------
    strengths : dict of str to float
        The strength of each penalty by name, per unit of `total_weight`.
    penalized_terms : tuple of str
        The labels of the terms that are penalised or constrained.
    selects_coefficients : bool
        Whether `penalty=` has a lasso part, which can set coefficients to zero.
    path : dict of str to list of float
        The columns of `Model.path`. It is empty unless the strength of `penalty=` was chosen from the data.
    path_coefficients : list of list of float
        The coefficients at each point of `path`.
    total_weight : float
        The sum of the weights of the rows.
    strength_df : float
        What the strengths that were chosen from the data add to the parameter count of AIC.
    """

    strengths: dict[str, float]
    penalized_terms: tuple[str, ...]
    selects_coefficients: bool
    path: dict[str, list[float]] = field(default_factory=dict)
    path_coefficients: list[list[float]] = field(default_factory=list)
    total_weight: float = math.nan
    strength_df: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.strength_df < math.inf:
            raise ValueError(f"strength_df must be finite and at least 0, not {self.strength_df!r}")
