"""`BaseModel`: a model's state, and the internal interface through which the layers above read it.

Outside this package, `spec` and `result` are opaque: code may pass them on, but reads only the members below
and the documented ones. `tests/model/test_internal_interface.py` enforces that.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import DataError, emit_warning
from ratewright.core.warning_records import WarningRecord
from ratewright.design.column_types import ColumnType
from ratewright.design.design_info import DesignInfo
from ratewright.design.unseen_levels import UnseenLevels, format_unseen_warning
from ratewright.execution.datasets import ChunkedDataset
from ratewright.formula.syntax import list_column_names
from ratewright.formula.terms import Formula
from ratewright.io.data_source import DataSource, InMemorySource
from ratewright.io.open_source import Data, open_data_source
from ratewright.model.column_roles import ColumnRoles
from ratewright.model.fingerprint import ResponseFingerprint
from ratewright.model.fit_result import FitResult
from ratewright.model.fitting import FitContext, configure_numerics, prepare_fit
from ratewright.model.prediction import PredictionChunk, gather_rows
from ratewright.model.predictor import Predictor
from ratewright.model.specification import Specification
from ratewright.optimize.solution import Estimates
from ratewright.penalties.result import PenaltyResult
from ratewright.penalties.specs import PenaltySpec

# By source identity and message. A validation or report scores one source many times, and warns once.
_warned_sources: WeakValueDictionary[tuple[int, str], DataSource] = WeakValueDictionary()


@dataclass(frozen=True, repr=False, eq=False)
class BaseModel:
    """A specification, its fit, and the training rows unless the model was loaded or unpickled."""

    spec: Specification
    result: FitResult
    source: DataSource | None = None

    @property
    def parsed_formula(self) -> Formula:
        """Internal: the response, terms and offsets."""
        return self.spec.formula

    @property
    def roles(self) -> ColumnRoles:
        """Internal: the exposure, weight and offset columns."""
        return self.spec.roles

    @property
    def column_types(self) -> dict[str, ColumnType]:
        """Internal: the types of the columns that the formula compares."""
        return self.spec.column_types

    @property
    def drops_missing(self) -> bool:
        """Internal: whether the option `missing` is "drop"."""
        return self.spec.missing == "drop"

    @property
    def base_level_rule(self) -> str:
        """Internal: the option `base_level`."""
        return self.spec.base_level

    @property
    def penalty_spec(self) -> PenaltySpec | None:
        """Internal: the option `penalty`."""
        return self.spec.penalty

    @property
    def design(self) -> DesignInfo:
        """Internal: the fitted terms and their columns."""
        return self.result.design

    @property
    def estimates(self) -> Estimates:
        """Internal: the coefficients and their covariance at unit dispersion."""
        return self.result.solution.estimates

    @property
    def column_edf(self) -> FloatArray:
        """Internal: each column's degrees of freedom, which is 1, 0 if aliased, or between if penalised."""
        return self.result.solution.column_edf

    @property
    def penalty_result(self) -> PenaltyResult | None:
        """Internal: the strengths and path, if any term was penalised."""
        return self.result.penalty_result

    @property
    def has_selected_coefficients(self) -> bool:
        """Internal: whether a lasso chose among the coefficients, so that standard errors do not hold."""
        return bool(self.penalty_result and self.penalty_result.selects_coefficients)

    @property
    def warning_records(self) -> tuple[WarningRecord, ...]:
        """Internal: the fit's warnings, with their codes, terms, columns and remedies."""
        return self.result.warnings

    @property
    def fingerprint(self) -> ResponseFingerprint:
        """Internal: the totals and hashes of the training response."""
        return self.result.fingerprint

    @property
    def has_dropped_rows(self) -> bool:
        """Internal: whether the fit dropped rows with missing values."""
        return bool(self.result.remarks)

    @property
    def is_automatic(self) -> bool:
        """Internal: whether `rw.auto` chose the terms."""
        return self.result.frontier is not None

    @property
    def no_likelihood_reason(self) -> str | None:
        """Internal: why the model has no likelihood, or None if it has one."""
        return self.result.likelihood if isinstance(self.result.likelihood, str) else None

    @cached_property
    def predictor(self) -> Predictor:
        """Internal: the object that applies the fit to rows."""
        return Predictor(self.spec, self.result)

    @property
    def input_paths(self) -> tuple[Path, ...]:
        """Internal: the files that the model was fitted from, which no output may replace."""
        return self.source.paths if self.source else ()

    @cached_property
    def text_columns(self) -> list[str]:
        """Internal: the columns that must be read from a file as text, even if they look like numbers."""
        return [
            name
            for variable in self.design.factors
            if variable.kind not in ("number", "boolean", "date")
            for name in list_column_names(variable.input)
        ] + self.spec.text_columns

    @property
    def number_columns(self) -> list[str]:
        """Internal: the other columns that the model reads."""
        columns = self.predictor.list_columns(reads_response=True)
        return [name for name in columns if name not in self.text_columns]

    def configure_numerics(self) -> AbstractContextManager[None]:
        """Return the internal context for numerical work, with the model's thread count."""
        return configure_numerics(self.spec.control)

    def open_data(self, data: Data | None, **file_options: Any) -> DataSource:
        """Open `data` with the column types of the fit, or open the training data if it is None (internal).

        Training data that is read from its source again is first checked for changes.
        """
        if data is not None:
            return open_data_source(data, self.text_columns, **file_options)
        if not isinstance(self.source, InMemorySource):
            self.predict_chunks()
        return self._get_training_source()

    def create_fit_context(self, *others: Formula) -> FitContext:
        """Read the training rows, for fits of the model's formula and of `others` (internal)."""
        return prepare_fit(self.spec, self.open_data(None), others)

    def predict_chunks(
        self, data: Data | None = None, passthrough_columns: Sequence[str] = (), **options: Any
    ) -> ChunkedDataset[PredictionChunk]:
        """Return chunks of `data`, or of the training rows, with their responses and predictions (internal).

        The `options` are those of `Predictor.predict_chunks`.
        """
        source = self._get_training_source() if data is None else self.open_data(data)
        options.setdefault("reads_response", True)
        options.setdefault("on_unseen", partial(_warn_unseen, source))
        with self.configure_numerics():
            return self.predictor.predict_chunks(
                source, is_training=data is None, passthrough_columns=passthrough_columns, **options
            )

    def map_rows(
        self, data: Data | None, function: Callable[[PredictionChunk], FloatArray], **options: Any
    ) -> FloatArray:
        """Concatenate `function` of each chunk, including the rows of zero weight (internal)."""
        with self.configure_numerics():
            return gather_rows(self.predict_chunks(data, keep_zero_weight_rows=True, **options), function)

    def _get_training_source(self) -> DataSource:
        if self.source is None:
            raise DataError(
                "A saved or pickled model holds no rows. Pass the data, or load it with rw.load(path, data)."
            )
        return self.source


def _warn_unseen(source: DataSource, unseen_levels: UnseenLevels) -> None:
    message = format_unseen_warning(unseen_levels)
    if (id(source), message) not in _warned_sources:
        emit_warning(message)
        _warned_sources[id(source), message] = source
