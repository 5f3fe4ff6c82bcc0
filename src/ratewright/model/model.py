"""`Model`: the public methods of a fitted model. Each delegates to the module that implements it."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from ratewright.core.arrays import FloatArray
from ratewright.core.display import Displayable, DisplayBlock, Document
from ratewright.core.errors import emit_warning
from ratewright.formula.terms import format_term_label
from ratewright.io.atomic_writes import PathLike
from ratewright.io.data_source import DataSource
from ratewright.io.open_source import Data
from ratewright.io.table_writers import open_passthrough_source, write_frames
from ratewright.model import inference, residuals, scoring, storage, summary
from ratewright.model.disclosure import warn_single_row_cells
from ratewright.model.fitting import configure_numerics, prepare_fit
from ratewright.model.specification import Specification
from ratewright.model.statistics import ModelStatistics


@dataclass(frozen=True, repr=False, eq=False)
class Model(ModelStatistics, Displayable):
    """A fitted GLM, from `rw.glm`, `rw.auto` or `rw.load`.

    It is immutable, and remembers its data unless it was loaded or unpickled. Methods that need the training
    rows raise `DataError` if those are unavailable or have changed.

    Attributes
    ----------
    formula, terms, family, link
        What was fitted.
    coefficients : polars.DataFrame
        Estimates, standard errors, tests and 95% intervals.
    n_obs, rank, edf, df_residual : int or float
        Observations, estimated coefficients, and effective and residual degrees of freedom.
    deviance, null_deviance, pearson_chi2, dispersion : float
        Goodness of fit.
    has_likelihood, loglik, dispersion_ml, n_params, parameter_counts, aic, aicc, bic
        The full likelihood and the information criteria.
    shape_interval, strengths, path, frontier
        The results of estimating theta or a power, of a penalty, and of `rw.auto`.
    warnings, iterations
        The fit's warnings and its iteration count.

    Examples
    --------
    >>> policies = rw.datasets.motor(5_000)
    >>> model = rw.glm("claims ~ area + age", policies, family="poisson", exposure="exposure")
    >>> model.terms, model.rank, len(model.predict(policies.head(3)))
    (['area', 'age'], 7, 3)
    """

    def __getstate__(self) -> dict[str, Any]:
        """Pickle what the saved file holds, and no rows."""
        return {"spec": self.spec, "result": self.result, "source": None}

    def __copy__(self) -> "Model":
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Model":
        return replace(self, spec=deepcopy(self.spec, memo), result=deepcopy(self.result, memo))

    def predict(self, data: Data | None = None, kind: str = "response") -> FloatArray:
        """Predict each row.

        Parameters
        ----------
        data : frame, dict of columns or path, optional
            The rows. The default is the training rows.
        kind : {"response", "rate", "link"}
            The expected response, the same per unit of exposure, or the linear predictor.

        Returns
        -------
        numpy.ndarray
            One prediction for each row, in order.

        Raises
        ------
        DataError
            If a row has a missing value or an unseen level, or the model gives it no valid mean.
        """
        return scoring.predict_values(self, data, kind)

    def predict_interval(
        self, data: Data | None = None, kind: str = "response", level: float = 0.95
    ) -> pl.DataFrame:
        """Predict each row, with a confidence interval for its mean that is formed on the link scale.

        Parameters
        ----------
        data, kind
            As for `predict`.
        level : float
            The confidence level, between 0 and 1.

        Returns
        -------
        polars.DataFrame
            The columns `estimate`, `std_error`, `lower` and `upper`.

        Raises
        ------
        DataError
            As for `predict`.
        """
        return scoring.predict_intervals(self, data, kind, level)

    def write_predictions(
        self,
        path: PathLike,
        data: Data | None = None,
        kind: str = "response",
        level: float | None = None,
        column: str = "prediction",
        *,
        for_spreadsheet: bool = False,
    ) -> None:
        """Write the rows with their predictions. A large file is streamed.

        Parameters
        ----------
        path : str or Path
            The output file, whose extension selects the format.
        data, kind
            As for `predict`.
        level : float, optional
            A confidence level, which adds the standard error and the interval.
        column : str
            The name of the new column.
        for_spreadsheet : bool
            In CSV and TSV, put ' before text that a spreadsheet would run as a formula.

        Raises
        ------
        DataError
            As for `predict`, or if `path` is an input or cannot be written.
        """
        if data is None:
            source = self.open_data(None)
        else:
            source = open_passthrough_source(data, self.number_columns, self.text_columns)
        frames = scoring.predict_frames(self, source, kind, level, column)
        write_frames(
            frames, path, [*source.paths, *self.input_paths], source, for_spreadsheet=for_spreadsheet
        )

    def residuals(self, kind: str = "deviance", standardized: bool = False, seed: int = 0) -> FloatArray:
        """Compute the residuals of the training rows.

        Parameters
        ----------
        kind : {"deviance", "pearson", "response", "working", "quantile"}
            The type of residual.
        standardized : bool
            Divide by sqrt(dispersion * (1 - leverage)).
        seed : int
            The seed that randomises the quantile residuals of a discrete response.

        Returns
        -------
        numpy.ndarray
            One residual for each row that was not dropped.

        Raises
        ------
        NoLikelihoodError
            For quantile residuals of a model with no likelihood.
        OptionError
            For standardised response or working residuals.
        """
        return self.map_rows(None, residuals.make_residual_function(self, kind, standardized, seed))

    def leverage(self) -> FloatArray:
        """Compute the diagonal of the hat matrix.

        Returns
        -------
        numpy.ndarray
            A value from 0 to 1 for each training row that was not dropped.
        """
        return self.map_rows(None, residuals.compute_leverage)

    def cooks_distance(self) -> FloatArray:
        """Compute each training row's influence on the coefficients.

        Returns
        -------
        numpy.ndarray
            Cook's distance for each row that was not dropped. It is NaN at leverage 1.
        """
        return self.map_rows(None, residuals.make_cooks_distance_function(self))

    def write_residuals(
        self,
        path: PathLike,
        kind: str = "deviance",
        standardized: bool = False,
        seed: int = 0,
        *,
        for_spreadsheet: bool = False,
    ) -> None:
        """Write the training rows with their residual, leverage and Cook's distance, empty in dropped rows.

        Parameters
        ----------
        path, for_spreadsheet
            As for `write_predictions`.
        kind, standardized, seed
            As for `residuals`.

        Raises
        ------
        DataError
            If `path` is an input or cannot be written.
        """
        frames = residuals.append_residual_columns(self, kind, standardized, seed)
        write_frames(frames, path, self.input_paths, for_spreadsheet=for_spreadsheet)

    def covariance(self, kind: str = "model", cluster: str | None = None) -> FloatArray:
        """Compute the covariance of the coefficients.

        Parameters
        ----------
        kind : {"model", "hc0", "hc3"}
            The model-based covariance, or a sandwich estimator.
        cluster : str, optional
            A column whose values group correlated rows. It selects the clustered "hc0" sandwich.

        Returns
        -------
        numpy.ndarray
            A square matrix in the order of `coefficients`, with NaN for those that have no standard error.

        Raises
        ------
        DataError
            If `cluster` has a missing value or only one value, or is combined with "hc3".

        Warns
        -----
        FitWarning
            If a sandwich is NaN for coefficients that depend on a row or cluster of leverage 1.
        """
        return inference.compute_covariance(self, kind, cluster)

    def confidence_intervals(
        self, method: str = "wald", level: float = 0.95, terms: Sequence[str] | None = None
    ) -> pl.DataFrame:
        """Compute confidence intervals for the coefficients.

        Parameters
        ----------
        method : {"wald", "profile"}
            The profile likelihood refits the model several times for each limit.
        level : float
            The confidence level, between 0 and 1.
        terms : str or sequence of str, optional
            The terms whose coefficients to include. The default is all.

        Returns
        -------
        polars.DataFrame
            The columns `term`, `name`, `estimate`, `lower` and `upper`.

        Raises
        ------
        OptionError
            If a term is unknown, or for the profile of a penalised fit.
        ConvergenceError
            If a profile limit cannot be found.
        """
        return inference.compute_confidence_intervals(self, method, level, terms)

    def update(self, formula: str | None = None, data: Data | None = None, **changes: Any) -> "Model":
        """Refit with a changed formula, other data or other options.

        Parameters
        ----------
        formula : str, optional
            A formula in which `.` is the current side, such as "~ . - area".
        data : frame, dict of columns or path, optional
            The rows. The default is the training rows.
        **changes
            Options of `rw.glm`. A new family keeps the link, unless its default link differs.

        Returns
        -------
        Model
            The new fit. The errors and warnings are those of `rw.glm`.
        """
        source = self.open_data(data)
        spec = self.spec.with_options(**changes)
        if formula is not None:
            spec = spec.with_updated_formula(formula, source, relabel_weights="penalty" not in changes)
        return fit_model(spec, source)

    def refit(self) -> "Model":
        """Refit the terms that `penalty` kept, without it. `s`, `fuse` and `credibility` stay penalised.

        Returns
        -------
        Model
            The new fit. Its p-values do not allow for the selection of its terms.
        """
        formula = self.spec.formula
        selected = formula.with_terms(
            term
            for term in formula.terms
            if self.estimates.beta[self.design.term_slices[format_term_label(term)]].any()
        )
        return fit_model(replace(self.spec, formula=selected, penalty=None), self.open_data(None))

    def summary(self) -> Document:
        """Describe the fit.

        Returns
        -------
        Document
            The specification, statistics, warnings and coefficients, to print or to show in a notebook.
        """
        return Document(
            [*self.build_blocks(), summary.tabulate_coefficients(self), *summary.describe_coding(self)]
        )

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the content of the model's printed form (internal)."""
        return summary.build_overview(self)

    def save(self, path: PathLike) -> None:
        """Write the model as versioned JSON, with no training rows. `rw.load` reads it.

        Parameters
        ----------
        path : str or Path
            The output file. If the write fails, an existing file is unchanged.

        Raises
        ------
        DataError
            If `path` is an input or cannot be written.

        Warns
        -----
        FitWarning
            If a level, band or interaction cell has one row, since its coefficient discloses that outcome.
        """
        with self.configure_numerics():
            warn_single_row_cells(self)
        storage.save_model(self.spec, self.result, path, self.input_paths)


def fit_model(spec: Specification, source: DataSource) -> Model:
    """Fit a specification to the rows of `source`, and emit the fit's warnings."""
    with configure_numerics(spec.control):
        context = prepare_fit(spec, source)
        model = Model(context.spec, context.fit(spec.formula), source)
    for message in model.warnings:
        emit_warning(message)
    return model
