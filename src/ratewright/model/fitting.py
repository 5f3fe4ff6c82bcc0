"""From a specification and a data source to a `FitResult`.

`prepare_fit` reads the rows once. `FitContext.fit` then builds the design, encodes the rows, fits the null
model, solves, and computes the statistics.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import DataError, NoLikelihoodError
from ratewright.core.phrases import format_count
from ratewright.core.progress import track_progress
from ratewright.core.row_errors import RowErrors
from ratewright.core.warning_records import WarningRecord
from ratewright.design.builder import DesignBuilder, get_formula_inputs, merge_inputs
from ratewright.design.data_summary import DataSummary, summarize_frames
from ratewright.design.design_info import DesignInfo
from ratewright.design.matrix_encoder import encode_chunks
from ratewright.design.model_frame import ModelFrame, ModelFrameBuilder
from ratewright.execution.datasets import ChunkedDataset
from ratewright.execution.threads import limit_blas_threads, limit_threads
from ratewright.families.base import Family, ShapedFamily
from ratewright.formula.syntax import unparse
from ratewright.formula.terms import Formula
from ratewright.io.data_source import DataSource
from ratewright.model.fingerprint import ResponseFingerprint, compute_fingerprint
from ratewright.model.fit_result import FitResult
from ratewright.model.fit_warnings import list_fit_warnings
from ratewright.model.specification import Specification
from ratewright.optimize.control import Control
from ratewright.optimize.likelihood import Likelihood, SaturatedLikelihood
from ratewright.optimize.null_model import NullModel, build_null_objective, initialize_null_model
from ratewright.optimize.objective import Evaluation, Objective
from ratewright.optimize.penalty import Penalty
from ratewright.optimize.shape import ShapeEstimate, estimate_shape
from ratewright.optimize.solution import Solution, build_solution, compute_null_deviance
from ratewright.optimize.solver import find_optimum, initialize_solver
from ratewright.optimize.state import SolverState
from ratewright.penalties.result import PenaltyResult
from ratewright.penalties.selection import (
    initialize_penalized_fit,
    list_global_penalty_candidates,
    plan_penalties,
    select_strengths,
)

# A deviance below this fraction of the null deviance is rounding error, so the fit is exact.
EXACT_FIT_TOLERANCE = 1e-20


@contextmanager
def configure_numerics(control: Control) -> Iterator[None]:
    """Use the library's threads and not BLAS's, ignore floating-point errors, and explain a MemoryError."""
    with limit_threads(control.threads), limit_blas_threads(), np.errstate(all="ignore"):
        try:
            yield
        except MemoryError as error:
            raise DataError(
                "The fit ran out of memory. Use fewer coefficients, or pass the path of a "
                "Parquet file so that the rows are streamed."
            ) from error


def prepare_fit(
    spec: Specification, source: DataSource, other_formulas: Sequence[Formula] = ()
) -> "FitContext":
    """Read, validate and summarise the rows, with the variables of `spec` and `other_formulas`."""
    with configure_numerics(spec.control):
        spec = spec.respell_roles(source).bind_column_types(source, other_formulas)
        inputs = merge_inputs(
            input_
            for formula in [spec.formula, *other_formulas]
            for input_ in get_formula_inputs(formula).values()
        )
        group_columns = (spec.penalty.groups,) if spec.penalty and spec.penalty.groups else ()
        builder = spec.create_frame_builder(inputs, passthrough_columns=group_columns)
        frames = source.read_batches(builder.columns).map(builder)
        summary = summarize_frames(frames, partial(compute_fingerprint, family=spec.family))
    if not summary.row_count:
        raise DataError(
            "There are no rows to fit: the data is empty, or every row is missing or has no weight."
        )
    fingerprint, fractional_count_errors = summary.extra_totals
    design_builder = DesignBuilder(summary, spec.base_level)
    return FitContext(spec, source, builder, summary, design_builder, fingerprint, fractional_count_errors)


@dataclass(frozen=True, eq=False)
class FitContext:
    """One fixed set of rows, to which any number of formulas can be fitted. `prepare_fit` creates it.

    `fractional_count_errors` are the rows that leave a count family with no likelihood. The null models are
    cached by their offsets and shape parameter.
    """

    spec: Specification
    source: DataSource
    frame_builder: ModelFrameBuilder
    summary: DataSummary
    design_builder: DesignBuilder
    fingerprint: ResponseFingerprint
    fractional_count_errors: RowErrors
    _null_models: dict[tuple[object, ...], NullModel] = field(default_factory=dict, init=False)
    _null_deviances: dict[tuple[object, ...], float] = field(default_factory=dict, init=False)

    @property
    def formula(self) -> Formula:
        """The formula of the specification."""
        return self.spec.formula

    @cached_property
    def saturated_likelihood(self) -> SaturatedLikelihood:
        """The likelihood of the saturated model, which depends only on the response."""
        return SaturatedLikelihood.from_responses(
            self.summary.frames.map(attrgetter("response")), self.spec.family
        )

    @property
    def spec_with_required_columns(self) -> Specification:
        """The specification that drops the same rows, even from a formula without the incomplete columns."""
        if not self.summary.incomplete_count:
            return self.spec
        return replace(self.spec, required_columns=tuple(self.frame_builder.required_columns))

    def with_model_frames(self, frames: ChunkedDataset[ModelFrame]) -> "FitContext":
        """Return a context for the same rows and variables with another response, as a simulation needs."""
        return replace(self, summary=replace(self.summary, frames=frames))

    def build_design(self, formula: Formula) -> DesignInfo:
        """Learn the formula's variables from the rows, and lay out its columns."""
        with configure_numerics(self.spec.control):
            return self.design_builder.build_design(
                formula, list_global_penalty_candidates(self.spec.penalty, formula)
            )

    def fit(
        self,
        formula: Formula,
        warm_start: FitResult | None = None,
        family: Family | None = None,
        fix_strengths: bool = False,
    ) -> FitResult:
        """Fit `formula`, starting from the similar fit `warm_start` if there is one.

        `family` may be the specification's with another shape. `fix_strengths` fixes quadratic penalties'
        strengths at those of `warm_start`.
        """
        design = self.build_design(formula)
        fixed_penalty = warm_start.penalty_result if warm_start and fix_strengths else None
        with configure_numerics(self.spec.control), track_progress("Fitting") as report_progress:
            objective = Objective(
                encode_chunks(design, self.summary).persist_chunks(),
                design.column_count,
                np.arange(design.column_count),
                _with_initial_shape(family or self.spec.family, warm_start),
                self.spec.link,
                report_progress=report_progress,
            )
            null_model, start = self._initialize_null_model(objective, design, formula, warm_start)
            state, shape, penalty_result = self._solve(
                design, objective, null_model, start, fixed_penalty.strengths if fixed_penalty else {}
            )
            solution = build_solution(state)
            family = state.design_objective.family
            result = FitResult(
                design,
                family,
                solution,
                self.fingerprint,
                self._compute_null_deviance(objective, formula, family, null_model),
                self._maximize_likelihood(family, solution, null_model, warm_start),
                state.iteration_count,
                shape,
                penalty_result,
            )
            warnings = (
                *self.design_builder.list_warnings(design),
                *self._describe_unlogged_offsets(),
                *list_fit_warnings(result, state),
            )
        dropped_count = self.summary.incomplete_count
        remarks = (
            (f"{format_count(dropped_count, 'row')} with missing values dropped.",) if dropped_count else ()
        )
        return replace(result, warnings=warnings, remarks=remarks)

    def _initialize_null_model(
        self, objective: Objective, design: DesignInfo, formula: Formula, warm_start: FitResult | None
    ) -> tuple[NullModel, FloatArray | Evaluation | None]:
        """Return the model with no terms, and the solver's start. One pass can compute both."""
        key = formula.offsets, str(objective.family.shape)
        start = _compute_warm_start(warm_start, design) if warm_start else None
        if key in self._null_models:
            return self._null_models[key], start
        if start is None and design.has_intercept:
            self._null_models[key], evaluation = initialize_null_model(objective)
            return self._null_models[key], evaluation
        responses = objective.chunks.map(attrgetter("response"))
        self._null_models[key], _ = initialize_null_model(
            build_null_objective(responses, objective.family, objective.link)
        )
        return self._null_models[key], start

    def _solve(
        self,
        design: DesignInfo,
        objective: Objective,
        null_model: NullModel,
        start: FloatArray | Evaluation | None,
        fixed_strengths: dict[str, float],
    ) -> tuple[SolverState, ShapeEstimate | None, PenaltyResult | None]:
        """Estimate the coefficients, with any penalty strengths and shape parameter that were not given."""
        control = self.spec.control
        plan = plan_penalties(design, objective, self.spec.penalty, self.spec.formula, fixed_strengths)
        if plan is None:
            penalty = Penalty.create_zero(design.column_count)
            state = initialize_solver(objective, null_model, control, penalty, design.has_intercept, start)
            return *self._estimate_shape(find_optimum(state, state.basis.initial_evaluation)), None
        fit = initialize_penalized_fit(plan, objective, null_model, control, start)
        fit = select_strengths(
            fit, self.summary, lambda: self.saturated_likelihood, fit.state.basis.initial_evaluation
        )
        state, shape = self._estimate_shape(fit.state)
        if shape and plan.estimated_names:  # The strengths were chosen at the initial shape.
            fit = select_strengths(replace(fit, state=state), self.summary, lambda: self.saturated_likelihood)
            state, shape = self._estimate_shape(fit.state)
        return state, shape, fit.result

    def _estimate_shape(self, state: SolverState) -> tuple[SolverState, ShapeEstimate | None]:
        """Estimate theta or the Tweedie power, if the family has one that was not given."""
        shape = state.problem.objective.family.shape
        if not (shape and shape.estimated):
            return state, None
        self.fractional_count_errors.raise_errors()
        return estimate_shape(state, self.saturated_likelihood)

    def _compute_null_deviance(
        self, objective: Objective, formula: Formula, family: Family, null_model: NullModel
    ) -> float:
        """Return the null deviance under the fitted `family`. `null_model` was fitted under `objective`'s."""
        key = formula.offsets, formula.intercept, str(family.shape)
        if key not in self._null_deviances:
            self._null_deviances[key] = compute_null_deviance(
                objective.chunks.map(attrgetter("response")),
                family,
                objective.link,
                formula.intercept,
                null_model if family is objective.family else None,
            )
        return self._null_deviances[key]

    def _maximize_likelihood(
        self, family: Family, solution: Solution, null_model: NullModel, warm_start: FitResult | None
    ) -> Likelihood | str:
        """Return the likelihood at its maximum over the dispersion, or the reason why there is none."""
        is_exact = family.estimates_dispersion and (
            solution.deviance <= EXACT_FIT_TOLERANCE * null_model.deviance
            or solution.column_edf.sum() >= null_model.observation_count
            or not null_model.deviance > 0
        )
        initial_dispersion = solution.deviance / null_model.observation_count
        if warm_start and isinstance(warm_start.likelihood, Likelihood):
            initial_dispersion = warm_start.likelihood.dispersion or initial_dispersion
        try:
            family.saturated(np.empty(0), np.empty(0), 1.0)  # A quasi family raises its own reason.
            if self.fractional_count_errors.occurrences:
                return self.fractional_count_errors.format_messages()[0]
            return self.saturated_likelihood.maximize_over_dispersion(
                family, 0.0 if is_exact else solution.deviance, initial_dispersion
            )
        except NoLikelihoodError as error:
            return str(error)

    def _describe_unlogged_offsets(self) -> Iterator[WarningRecord]:
        if not self.spec.link.takes_exposure:
            return
        for name in map(unparse, self.frame_builder.offsets):
            if name.casefold() in ("exposure", "expo") and self.summary.ranges[name].low >= 0:
                remedy = f'If it is the exposure, use exposure="{name}".'
                yield WarningRecord(
                    "unlogged_offset", f"The offset {name} is added with no log.", remedy, columns=(name,)
                )


def _with_initial_shape(family: Family, warm_start: FitResult | None) -> Family:
    if not isinstance(family, ShapedFamily) or not family.shape.estimated:
        return family
    shape = (
        warm_start.family.shape
        if warm_start and warm_start.shape and not warm_start.shape.is_at_limit
        else None
    )
    return family.with_shape(shape.value if shape else family.get_shape_search_range(1.0)[0], True)


def _compute_warm_start(previous: FitResult, design: DesignInfo) -> FloatArray | None:
    """Return the coefficients of a similar fit, conditional on those of its removed columns being zero."""
    estimates = previous.solution.estimates
    indices = {name: index for index, name in enumerate(design.column_names)}
    if (
        estimates.separation_directions
        or estimates.aliased
        or previous.penalty_result
        or len(indices) < design.column_count
    ):
        return None
    beta = estimates.beta
    is_kept = np.array([name in indices for name in previous.design.column_names], bool)
    if not is_kept.all():
        beta = estimates.covariance.condition_on_zero(beta, np.flatnonzero(~is_kept))
    start = np.zeros(design.column_count)
    start[[indices[name] for name in previous.design.column_names if name in indices]] = beta[is_kept]
    return start
