"""A penalised fit, from the design to the optimum.

The solver minimises deviance / 2 + Σw Σ_j strength_j P_j(beta), where each P_j is a named `Penalty` at unit
strength and Σw is the total weight, so that a strength means the same on any number of rows.
`model.fitting` calls `plan_penalties`, `initialize_penalized_fit` and `select_strengths`. The last chooses
each strength that was not given, holding the others fixed:

1. quadratic penalties (`s`, `credibility`), together, by `reml.estimation.optimize_reml`;
2. lasso penalties of terms (`fuse`), one at a time, by `fused_lasso.select_fused_steps`;
3. the global penalty (`penalty=`), by `path_selection.select_global_strength`.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_choice
from ratewright.design.data_summary import DataSummary
from ratewright.design.design_info import DesignInfo
from ratewright.formula.terms import Formula, format_term_label
from ratewright.optimize.control import Control
from ratewright.optimize.likelihood import SaturatedLikelihood
from ratewright.optimize.null_model import NullModel
from ratewright.optimize.objective import Evaluation, Objective
from ratewright.optimize.penalty import Penalty
from ratewright.optimize.solver import find_optimum, initialize_solver
from ratewright.optimize.state import SolverState
from ratewright.penalties.fused_lasso import select_fused_steps
from ratewright.penalties.global_penalty import GlobalPenalty, build_global_penalty
from ratewright.penalties.path_selection import select_global_strength
from ratewright.penalties.reml.estimation import optimize_reml
from ratewright.penalties.result import PenaltyResult
from ratewright.penalties.specs import PenaltySpec
from ratewright.penalties.term_penalties import (
    build_sign_constraints,
    build_term_penalties,
    check_given_strengths,
    list_self_penalized_terms,
)

# The name of the `penalty=` argument's penalty, which omits terms that are penalised or monotone themselves.
GLOBAL_PENALTY_NAME = "penalty"
# Added to AIC's parameter count for each REML strength. A term with edf near 0 has no correction, so without
# this the solver's tolerance would decide whether the model with it or without it has the lower AIC.
REML_TIE_BREAK_DF = 0.01
# A smooth's linear part is not penalised, and another term may duplicate it. A ridge of this fraction of the
# information identifies it.
NULL_SPACE_RIDGE = 1e-7
# Until a strength is chosen, it is this fraction of min(mean_information, gradient_scale).
INITIAL_STRENGTH_FRACTION = 1e-4


@dataclass(frozen=True)
class PenaltyPlan:
    """The penalties of one design.

    Attributes
    ----------
    design : DesignInfo
        The design.
    penalized_terms : tuple of str
        The labels of the terms that are penalised or constrained.
    unit_penalties : dict of str to Penalty
        Each penalty at unit strength, by name.
    given_strengths : dict of str to float or None
        The strength of each penalty, or None if the fit is to choose it.
    global_penalty : GlobalPenalty or None
        The details of `penalty=`, if it applies to any term.
    """

    design: DesignInfo
    penalized_terms: tuple[str, ...]
    unit_penalties: dict[str, Penalty]
    given_strengths: dict[str, float | None]
    global_penalty: GlobalPenalty | None

    @property
    def estimated_names(self) -> list[str]:
        """The names of the penalties whose strengths the fit chooses."""
        return [name for name, strength in self.given_strengths.items() if strength is None]


@dataclass(frozen=True)
class PenalizedFit:
    """A solver state with the penalties that apply to it. Each step of the selection returns a new one.

    Attributes
    ----------
    plan : PenaltyPlan
        The penalties.
    state : SolverState
        The current coefficients.
    base_penalty : Penalty
        The part that has no strength: the signs of monotone terms, and `NULL_SPACE_RIDGE`.
    penalties : dict of str to Penalty
        Each penalty at its current strength.
    result : PenaltyResult
        The current strengths, and the record of their selection.
    """

    plan: PenaltyPlan
    state: SolverState
    base_penalty: Penalty
    penalties: dict[str, Penalty]
    result: PenaltyResult

    def scale_penalty_to_loss(self, name: str) -> Penalty:
        """Return a penalty at unit strength times the total weight, the scale of the solver's loss."""
        return self.plan.unit_penalties[name].scale_by(self.result.total_weight)

    def build_state(self, excluded: Collection[str] = ()) -> SolverState:
        """Return the state under the sum of all the penalties but those named in `excluded`."""
        penalties = (penalty for name, penalty in self.penalties.items() if name not in excluded)
        return self.state.with_penalty(sum(penalties, self.base_penalty))

    def with_strength(
        self, name: str, strength: float, unit_penalty: Penalty, state: SolverState
    ) -> "PenalizedFit":
        """Return the fit at `state`, with the penalty `name` set to `strength` times `unit_penalty`."""
        result = replace(self.result, strengths=self.result.strengths | {name: strength})
        penalties = self.penalties | {name: unit_penalty.scale_by(strength)}
        return replace(self, state=state, penalties=penalties, result=result)


def list_global_penalty_candidates(spec: PenaltySpec | None, formula: Formula) -> list[str]:
    """Return the terms that `penalty=` gives a positive weight. `plan_penalties` omits the self-penalised."""
    if spec is None:
        return []
    labels = [format_term_label(term) for term in formula.terms]
    for label in spec.weights:
        check_choice("A term in the penalty's weights", label, labels)
    return [label for label in labels if spec.strength != 0 and spec.weights.get(label, 1) > 0]


def plan_penalties(
    design: DesignInfo,
    objective: Objective,
    spec: PenaltySpec | None,
    formula: Formula,
    fixed_strengths: Mapping[str, float],
) -> PenaltyPlan | None:
    """Return the penalties of the terms of `design` and of `spec`, or None if there are none.

    `spec` applies to the terms of `formula`. `fixed_strengths` fixes quadratic penalties at the strengths of
    a similar fit, so that a test measures the effect of one term and not a change of smoothness.
    """
    check_given_strengths(design)
    self_penalized = list_self_penalized_terms(design)
    for label in self_penalized:
        if spec and spec.weights.get(label):
            raise OptionError(
                f"penalty= does not apply to {label}, which is penalised or monotone itself. Remove it from "
                "the penalty's weights."
            )
    global_terms = [
        label
        for label in list_global_penalty_candidates(spec, formula)
        if label not in self_penalized and design.term_slices.get(label)
    ]
    if not (self_penalized or global_terms):
        return None
    unit_penalties, strengths = build_term_penalties(design)
    strengths |= {
        name: fixed_strengths[name]
        for name, unit_penalty in unit_penalties.items()
        if unit_penalty.quadratics and name in fixed_strengths
    }
    global_penalty = None
    if spec and global_terms:
        global_penalty = build_global_penalty(design, objective, spec, global_terms)
        unit_penalties[GLOBAL_PENALTY_NAME] = global_penalty.unit_penalty
        strengths[GLOBAL_PENALTY_NAME] = spec.strength
    return PenaltyPlan(design, (*self_penalized, *global_terms), unit_penalties, strengths, global_penalty)


def initialize_penalized_fit(
    plan: PenaltyPlan,
    objective: Objective,
    null_model: NullModel,
    control: Control,
    start: FloatArray | Evaluation | None,
) -> PenalizedFit:
    """Select the solver's columns, and give each penalty its given strength or a weak initial one."""
    design = plan.design
    total_weight = null_model.total_weight
    signs = build_sign_constraints(design)
    scaled_penalties = {
        name: unit_penalty.scale_by(total_weight) for name, unit_penalty in plan.unit_penalties.items()
    }
    # A path starts from the null model, so another fit's coefficients are of no use.
    null_evaluation = start if isinstance(start, Evaluation) else None
    state = initialize_solver(
        objective,
        null_model,
        control,
        sum(scaled_penalties.values(), signs),
        design.has_intercept,
        null_evaluation,
    )
    information = state.basis.initial_evaluation.total_information
    ridge = np.zeros(design.column_count)
    for columns in (quadratic.columns for quadratic in state.problem.penalty.quadratics):
        ridge[columns] = NULL_SPACE_RIDGE * information * state.basis.column_norms[columns] ** 2
    # A quadratic strength has the dimensions of the information, and a lasso's those of the gradient.
    mean_information = information / total_weight
    gradient_scale = (mean_information * null_model.deviance / total_weight) ** 0.5
    initial_strength = INITIAL_STRENGTH_FRACTION * min(mean_information, gradient_scale)
    strengths = {name: strength or initial_strength for name, strength in plan.given_strengths.items()}
    has_lasso = plan.global_penalty is not None and plan.global_penalty.spec.l1_ratio > 0
    return PenalizedFit(
        plan,
        state,
        base_penalty=replace(signs, ridge=ridge),
        penalties={
            name: unit_penalty.scale_by(strengths[name]) for name, unit_penalty in scaled_penalties.items()
        },
        result=PenaltyResult(strengths, plan.penalized_terms, has_lasso, total_weight=total_weight),
    )


def select_strengths(
    fit: PenalizedFit,
    summary: DataSummary,
    get_saturated: Callable[[], SaturatedLikelihood],
    evaluation: Evaluation | None = None,
) -> PenalizedFit:
    """Choose each strength that was not given, and return the fit at its optimum.

    Cross-validation reads the rows from `summary`, and AIC and BIC call `get_saturated`. `evaluation` saves a
    pass over the rows, if the objective has been evaluated at the state's coefficients.
    """
    plan = fit.plan
    reml_names = [name for name in plan.estimated_names if plan.unit_penalties[name].quadratics]
    fused_names = [name for name in plan.estimated_names if name not in (*reml_names, GLOBAL_PENALTY_NAME)]
    # A strength that is chosen along a path has no REML curvature, and counts as one parameter.
    strength_df = float(len(plan.estimated_names) - len(reml_names))

    if reml_names:
        scaled_penalties = [fit.scale_penalty_to_loss(name) for name in reml_names]
        reml = optimize_reml(
            fit.build_state(reml_names),
            [unit_penalty.quadratics[0] for unit_penalty in scaled_penalties],
            evaluation,
        )
        for name, strength, unit_penalty in zip(
            reml_names, reml.strengths.tolist(), scaled_penalties, strict=True
        ):
            fit = fit.with_strength(name, strength, unit_penalty, reml.state)
        evaluation = reml.evaluation
        strength_df += round(reml.edf_correction + REML_TIE_BREAK_DF * len(reml_names), 4)

    # With several fused terms, a second round chooses the bands of each given those of all the others.
    for name in fused_names * 2 if len(fused_names) > 1 else fused_names:
        strength, unit_penalty, state = select_fused_steps(
            fit.build_state([name]), fit.scale_penalty_to_loss(name)
        )
        fit = fit.with_strength(name, strength, unit_penalty, state)

    if plan.global_penalty and GLOBAL_PENALTY_NAME in plan.estimated_names:
        state = fit.build_state([GLOBAL_PENALTY_NAME])
        unit_penalty = fit.scale_penalty_to_loss(GLOBAL_PENALTY_NAME)
        best, path, coefficients = select_global_strength(
            state, plan.global_penalty, plan.design, summary, get_saturated, strength_df
        )
        fit = fit.with_strength(GLOBAL_PENALTY_NAME, best.strength, unit_penalty, best.state)
        fit = replace(fit, result=replace(fit.result, path=path, path_coefficients=coefficients))

    is_evaluated = evaluation is not None and np.array_equal(evaluation.beta, fit.state.basis_coefficients)
    optimum = find_optimum(fit.build_state(), evaluation if is_evaluated else None)
    return replace(fit, state=optimum, result=replace(fit.result, strength_df=strength_df))
