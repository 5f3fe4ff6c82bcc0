"""The optimisation problem and the solver's state."""

from dataclasses import dataclass, replace

from ratewright.core.arrays import FloatArray
from ratewright.families.base import Family
from ratewright.optimize.barrier import PredictorBound
from ratewright.optimize.control import Control
from ratewright.optimize.null_model import NullModel
from ratewright.optimize.objective import Objective
from ratewright.optimize.penalty import Penalty
from ratewright.optimize.rank import ColumnBasis


@dataclass(frozen=True)
class Problem:
    """`objective` plus `penalty`, over all rows and in the design's columns. No solver step changes it.

    `initial_basis` holds the independent columns of all rows, which were selected at `initial_beta`.
    """

    objective: Objective
    penalty: Penalty
    control: Control
    null_model: NullModel
    initial_beta: FloatArray
    initial_basis: ColumnBasis


@dataclass(frozen=True)
class Separation:
    """Along `direction`, `row_count` rows tend to a limit, where they have `deviance`. No other row moves."""

    direction: FloatArray
    row_count: int
    deviance: float


@dataclass(frozen=True)
class SolverState:
    """The `basis_coefficients` of the columns of `basis`, which spans the rows that are not separated.

    If the optimum is on the boundary of the valid means, `boundary_row_count` rows lie on `active_bounds`.
    `needs_multistart` is whether `find_optimum` has yet to look for other local optima. Later calls, as
    along a regularisation path, follow the optimum that the first one found.
    """

    problem: Problem
    basis: ColumnBasis
    basis_coefficients: FloatArray
    separations: tuple[Separation, ...] = ()
    active_bounds: tuple[PredictorBound, ...] = ()
    boundary_row_count: int = 0
    iteration_count: int = 0
    needs_multistart: bool = True

    @property
    def objective(self) -> Objective:
        """The objective of the rows that are not separated, as a function of `basis_coefficients`."""
        return self.basis.objective.with_family(self.problem.objective.family)

    @property
    def design_objective(self) -> Objective:
        """The objective of the rows that are not separated, as a function of `design_coefficients`."""
        return self.basis.design_objective.with_family(self.problem.objective.family)

    @property
    def basis_penalty(self) -> Penalty:
        """The problem's penalty, as a function of `basis_coefficients`."""
        return self.problem.penalty.select_columns(self.basis.design_columns)

    @property
    def design_coefficients(self) -> FloatArray:
        """The coefficients of the design's columns."""
        return self.basis.convert_to_design(self.basis_coefficients)

    @property
    def separated_deviance(self) -> float:
        """The deviance of the separated rows, at their limits."""
        return sum(separation.deviance for separation in self.separations)

    def with_family(self, family: Family) -> "SolverState":
        """Return this state as a warm start for the problem with another family."""
        return replace(
            self, problem=replace(self.problem, objective=self.problem.objective.with_family(family))
        )

    def with_penalty(self, penalty: Penalty) -> "SolverState":
        """Return this state as a warm start for the problem with another penalty."""
        return replace(self, problem=replace(self.problem, penalty=penalty))

    def with_control(self, control: Control) -> "SolverState":
        """Return this state as a warm start for the problem with other options."""
        return replace(self, problem=replace(self.problem, control=control))
