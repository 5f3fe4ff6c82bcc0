"""`Predictor`: the only path from rows of data to a fitted model's linear predictor."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.columns import ColumnBatch, DictionaryColumn, is_missing
from ratewright.core.errors import DataError
from ratewright.core.levels import UNSEEN
from ratewright.design.builder import merge_inputs
from ratewright.design.data_summary import DataSummary, summarize_frames
from ratewright.design.matrix_encoder import CodedVariable, MatrixEncoder, plan_encoding
from ratewright.design.model_frame import MAX_MAGNITUDE, Input, ModelFrame, ModelFrameBuilder
from ratewright.design.terms.factor import Factor
from ratewright.design.unseen_levels import UnseenLevels, check_unseen_levels, count_unseen_levels
from ratewright.execution.datasets import CHUNK_ROWS, ChunkedDataset, LocalDataset
from ratewright.formula.syntax import list_column_names
from ratewright.io.data_source import DataSource
from ratewright.model.fit_result import FitResult
from ratewright.model.prediction import PredictionChunk, fold_weights_into_exposure
from ratewright.model.specification import Specification
from ratewright.model.training_data import check_deviance, check_summary, make_summarizer, select_fitted_rows

# Above this row count, tabulating each basis at the data's distinct values repays planning a new encoder.
MAX_ROWS_WITHOUT_LOOKUP = 4_096


@dataclass(frozen=True, eq=False)
class Predictor:
    """Applies a fit to rows. It holds no rows, so a task on a cluster may capture it.

    The encoder is built on first use, and serves every later call except those on many rows with a curve.
    """

    spec: Specification
    result: FitResult

    @cached_property
    def mean_factor(self) -> float:
        """The ratio of the mean to the family's mu, which differs from 1 for the lognormal."""
        likelihood = self.result.likelihood
        dispersion = 0.0 if isinstance(likelihood, str) else likelihood.dispersion
        return self.result.family.compute_retransformation_factor(dispersion)

    def list_columns(self, *, reads_response: bool = False, per_exposure: bool = False) -> list[str]:
        """Return the columns that a prediction reads."""
        return self._create_frame_builder(reads_response, per_exposure).columns

    def predict_rate(self, batch: ColumnBatch) -> FloatArray:
        """Return each row's mean per unit of exposure, or NaN where the model has no price.

        A row has no price if an input is missing, undefined or an unseen level, if the fit does not determine
        its combination of levels, or if its mean is invalid. `batch` needs `list_columns(per_exposure=True)`.
        """
        builder = self._create_frame_builder(reads_response=False, per_exposure=True)
        rates = np.full(len(batch), np.nan)
        is_valid: BoolArray | slice = slice(None)
        with np.errstate(all="ignore"):
            frame = builder(batch)
            if frame.errors.occurrences:
                is_valid = ~_find_invalid_rows(builder, batch, frame)
                frame = builder(batch[is_valid])
            if len(frame.inputs):
                summary = _summarize_frame(frame)
                factors = self.result.design.factors
                rates[is_valid] = self.create_evaluator(summary, factors, is_strict=False)(frame).mean
        return rates

    def predict_chunks(
        self,
        source: DataSource,
        *,
        reads_response: bool = False,
        is_training: bool = False,
        per_exposure: bool = False,
        passthrough_columns: Sequence[str] = (),
        keep_zero_weight_rows: bool = False,
        on_unseen: Callable[[UnseenLevels], None] | None = None,
    ) -> ChunkedDataset[PredictionChunk]:
        """Read and validate the rows of `source`, and return their predictions in chunks.

        Parameters
        ----------
        source : DataSource
            The rows.
        reads_response : bool
            Also read the response and the weights.
        is_training : bool
            Read those, and raise `ChangedDataError` unless the rows are those of the fit.
        per_exposure : bool
            Leave the exposure out of the offset, which gives rates.
        passthrough_columns : sequence of str
            Further columns for `PredictionChunk.columns`.
        keep_zero_weight_rows : bool
            Keep the rows that have no weight or exposure.
        on_unseen : callable, optional
            Called if new rows have levels that `credibility` prices at its prior.
        """
        design = self.result.design
        builder = self._create_frame_builder(
            reads_response or is_training, per_exposure, tuple(passthrough_columns), keep_zero_weight_rows
        )
        if builder.exposure and not (reads_response or source.find_optional_column(builder.exposure)):
            raise DataError(
                f"The data has no column {builder.exposure!r}. "
                'Add it, or ask for kind="rate", per unit of it.'
            )
        select_rows = partial(select_fitted_rows, per_exposure=per_exposure)
        summarize_frame = make_summarizer(self.result) if is_training else None
        summary = summarize_frames(
            source.read_batches(builder.columns).map(builder),
            lambda frame: summarize_frame(select_rows(frame)) if summarize_frame else None,
            fold_weights_into_exposure,
        )
        if is_training:
            check_summary(self.spec, self.result, summary.extra_totals)
        evaluate = self.create_evaluator(summary, check_unseen_levels(design, summary))
        if is_training:
            check_deviance(self.result, summary.persisted_frames.map(select_rows).map(evaluate))
        elif on_unseen and (unseen_levels := count_unseen_levels(design, summary)):
            on_unseen(unseen_levels)
        return summary.persisted_frames.map(evaluate)

    def create_evaluator(
        self, summary: DataSummary, unchecked_factors: Iterable[Factor] = (), is_strict: bool = True
    ) -> Callable[[ModelFrame], PredictionChunk]:
        """Return a function from a model frame of `summary` to its predictions.

        Only the `unchecked_factors` may have unseen levels, which give NaN. See `PredictionChunk.is_strict`.
        """
        has_curve = any(variable.is_curve for variable in self.result.design.variables.values())
        if has_curve and summary.row_count > MAX_ROWS_WITHOUT_LOOKUP:
            encoder = plan_encoding(self.result.design, summary)
        else:
            encoder = self._encoder
        factors = list(map(CodedVariable, unchecked_factors))
        # The function travels to a cluster's workers, so it captures only what a chunk needs.
        create_chunk = partial(
            PredictionChunk,
            estimates=self.result.solution.estimates,
            family=self.result.family,
            link=self.spec.link,
            mean_factor=self.mean_factor,
            prior_variances=self._prior_variances,
            is_strict=is_strict,
        )

        def evaluate(frame: ModelFrame) -> PredictionChunk:
            rows = encoder(frame)
            for factor in factors:
                codes, level_indices = factor.look_up_codes(frame)
                if (level_indices == UNSEEN).any():
                    offset = 0.0 if rows.response.offset is None else rows.response.offset
                    is_unpriced = (level_indices == UNSEEN)[codes] & (offset > -np.inf)
                    rows = rows.with_offset(np.where(is_unpriced, np.nan, offset))
            return create_chunk(frame, rows)

        return evaluate

    @cached_property
    def _encoder(self) -> MatrixEncoder:
        """An encoder for any rows: planned for full chunks, and with no curve tabulated."""
        empty_summary = _summarize_frame(ModelFrameBuilder({})(ColumnBatch({}, range(0))))
        return plan_encoding(self.result.design, replace(empty_summary, row_count=CHUNK_ROWS))

    @cached_property
    def _inputs(self) -> dict[str, Input]:
        return merge_inputs(variable.prediction_input for variable in self.result.design.variables.values())

    @cached_property
    def _prior_variances(self) -> list[tuple[list[CodedVariable], float]]:
        """Each credibility term's factors, and its variance at a level that they have not seen, if known."""
        design = self.result.design
        penalty = self.result.penalty_result
        variances = []
        for term in design.terms:
            factors = design.get_factors(term)
            if penalty and (
                shrunk := [CodedVariable(factor) for factor in factors if factor.allows_unseen_levels]
            ):
                precision = penalty.strengths.get(term.label, np.nan) * penalty.total_weight
                is_known = precision and len(factors) == len(term.variables)
                variances.append((shrunk, 1 / precision if is_known else np.nan))
        return variances

    def _create_frame_builder(
        self,
        reads_response: bool,
        per_exposure: bool,
        passthrough_columns: tuple[str, ...] = (),
        keep_zero_weight_rows: bool = False,
    ) -> ModelFrameBuilder:
        return self.spec.create_frame_builder(
            self._inputs,
            reads_response=reads_response,
            exposure=self.spec.roles.exposure_column if reads_response or not per_exposure else None,
            per_exposure=per_exposure,
            passthrough_columns=passthrough_columns,
            keep_zero_weight_rows=keep_zero_weight_rows,
        )


def _summarize_frame(frame: ModelFrame) -> DataSummary:
    return summarize_frames(LocalDataset([[frame]].__iter__), lambda _: None)


def _find_invalid_rows(builder: ModelFrameBuilder, batch: ColumnBatch, frame: ModelFrame) -> BoolArray:
    """Return a mask of the rows that lack a required value, or whose inputs or offset are undefined."""
    masks = [is_missing(batch.columns[name]) for name in builder.required_columns]
    if frame.response.offset is not None:
        masks.append(~(frame.response.offset < MAX_MAGNITUDE))
    for key, column in frame.inputs.columns.items():
        is_undefined = is_missing(column)
        if not isinstance(column, DictionaryColumn):
            is_undefined = ~(np.abs(column) < MAX_MAGNITUDE)
        elif column.kind == "number":
            is_undefined = ~(np.abs(column.values) < MAX_MAGNITUDE)[column.codes]
        for name in list_column_names(builder.inputs[key].node):  # A missing value may have a level.
            is_undefined = is_undefined & ~is_missing(batch.columns[name])
        masks.append(is_undefined)
    return np.asarray(np.logical_or.reduce(masks))
