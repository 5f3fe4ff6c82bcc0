"""The solver's entry points.

A fit is `initialize_solver`, `find_optimum` and then `solution.build_solution`. Each step of `find_optimum`
has a module, and calls the next:

- `multistart` tries other starting points if the loss is not convex.
- `boundary` switches to the barrier method if the optimum is on the boundary of the valid means.
- `interior` runs Newton's method, and removes the rows that `separation` proves to have infinite limits.
- `newton` is the loop itself.
"""

from dataclasses import replace

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import ConvergenceError
from ratewright.families.continuous import Gaussian
from ratewright.families.links import IDENTITY
from ratewright.matrix.design_chunk import DesignChunk, Response
from ratewright.optimize.boundary import find_local_optimum
from ratewright.optimize.control import Control
from ratewright.optimize.multistart import run_multistart
from ratewright.optimize.null_model import NullModel
from ratewright.optimize.objective import Evaluation, Objective
from ratewright.optimize.penalty import Penalty
from ratewright.optimize.rank import select_independent_columns
from ratewright.optimize.state import Problem, SolverState


def initialize_solver(
    objective: Objective,
    null_model: NullModel,
    control: Control,
    penalty: Penalty,
    has_intercept: bool,
    start: FloatArray | Evaluation | None = None,
) -> SolverState:
    """Select independent columns at `start` if its means are valid, and otherwise at the null model."""
    evaluation = objective.evaluate(start, "expected") if isinstance(start, np.ndarray) else start
    if evaluation is None or not evaluation.is_valid:
        if has_intercept:
            beta = np.where(np.arange(objective.column_count) == 0, null_model.intercept, 0.0)
        else:
            beta = np.where(penalty.is_penalized, 0.0, _fit_constant(objective, null_model.intercept))
        evaluation = objective.evaluate(beta, "expected")
    if not (evaluation.is_valid and np.isfinite(evaluation.get_hessian().diagonal()).all()):
        raise ConvergenceError(
            "No valid starting values were found. Add an intercept, rescale very large columns, "
            "or use the family's default link."
        )
    basis = select_independent_columns(objective, evaluation, ~penalty.is_penalized)
    problem = Problem(objective, penalty, control, null_model, evaluation.beta, basis)
    return SolverState(problem, basis, basis.initial_evaluation.beta)


def find_optimum(state: SolverState, evaluation: Evaluation | None = None) -> SolverState:
    """Minimise the state's problem from its coefficients. `evaluation` at those saves a pass, if known."""
    optimum = find_local_optimum(replace(state, needs_multistart=False), evaluation)
    return run_multistart(optimum) if state.needs_multistart else optimum


def _fit_constant(objective: Objective, constant: float) -> FloatArray:
    """Return the coefficients whose linear predictor is nearest to `constant`, by least squares."""
    chunks = objective.chunks.map(
        lambda chunk: DesignChunk(chunk.matrix, Response(np.full(len(chunk.matrix), constant)))
    )
    least_squares = replace(objective, chunks=chunks, family=Gaussian(), link=IDENTITY)
    start = least_squares.evaluate(np.zeros(objective.column_count), "expected")
    basis = select_independent_columns(least_squares, start, np.ones(objective.column_count, bool))
    return basis.convert_to_design(
        np.linalg.solve(basis.initial_evaluation.get_hessian(), -basis.initial_evaluation.gradient)
    )
