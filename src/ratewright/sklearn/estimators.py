"""`rw.glm` behind scikit-learn's estimator interface."""

from typing import Any, Self

import numpy as np
import polars as pl

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import FormulaError, emit_warning
from ratewright.families.base import Family
from ratewright.families.links import Link
from ratewright.formula.syntax import parse_formula, unparse
from ratewright.io.open_source import collect_frame, open_data_source
from ratewright.model.glm import glm
from ratewright.model.model import Model
from ratewright.optimize.control import Control
from ratewright.penalties.specs import PenaltySpec, Ridge

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, check_consistent_length, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError('These estimators need scikit-learn: pip install "ratewright[sklearn]".') from error

_RESPONSE_COLUMN = "target_"
_WEIGHT_COLUMN = "sample_weight_"
# Too weak to move an estimate that the data determine.
_WEAK_RIDGE = Ridge(strength=1e-6)


def _validate_sample_weight(sample_weight: Any, row_count: int) -> FloatArray:
    """Return one weight for each row, or raise ValueError unless they are non-negative and not all zero."""
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    weights: FloatArray = check_array(
        sample_weight, ensure_2d=False, dtype=float, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but must have shape {(row_count,)}.")
    if not weights.any():
        raise ValueError("Every sample weight is zero. At least one must be positive.")
    return weights


class _BaseGLM(BaseEstimator):  # type: ignore[misc]
    """The validation, fitting and prediction that both estimators share."""

    # The classifier has no such parameter. The regressor's constructor sets its own.
    family: str | Family = "binomial"

    def __init__(
        self,
        formula: str = ".",
        *,
        link: str | Link | None = None,
        exposure: str | None = None,
        offset: str | None = None,
        penalty: PenaltySpec | None = None,
        base_level: str = "largest",
        control: Control | None = None,
    ) -> None:
        self.formula = formula
        self.link = link
        self.exposure = exposure
        self.offset = offset
        self.penalty = penalty
        self.base_level = base_level
        self.control = control

    def _validate_features(self, X: Any, reset: bool) -> pl.DataFrame:
        """Return `X` as a polars frame. An array's columns are named x0, x1 and so on."""
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            return collect_frame(open_data_source(validate_data(self, X, reset=reset, skip_check_array=True)))
        array = validate_data(self, X, reset=reset, dtype="numeric")
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(array.shape[1])])
        return pl.DataFrame(array.astype(float), list(names), orient="row")

    def _validate_target(self, y: Any, dtype: Any) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype), warn=True)

    def _fit_model(self, frame: pl.DataFrame, y: FloatArray, sample_weight: Any) -> Self:
        check_consistent_length(frame, y)
        response, terms = parse_formula(self.formula)
        if response is not None:
            raise FormulaError('The response is y, so give only the right side, as in formula="age + area".')
        options = self.get_params(deep=False)
        options |= {"formula": f"{_RESPONSE_COLUMN} ~ {unparse(terms)}", "family": self.family}
        columns = {_RESPONSE_COLUMN: y}
        if sample_weight is not None:
            columns[_WEIGHT_COLUMN] = _validate_sample_weight(sample_weight, len(y))
            options["weights"] = _WEIGHT_COLUMN
        model = glm(data=frame.with_columns(**columns), **options)
        # A pipeline must predict every row, so aliased or separated terms need unique finite estimates.
        estimates = model.estimates
        if self.penalty is None and (estimates.aliased or estimates.separation_directions):
            emit_warning(
                "Some coefficients have no single finite estimate, so a faint ridge penalty was added."
            )
            model = model.update(penalty=_WEAK_RIDGE)
        beta = model.estimates.beta
        self.model_: Model = model
        self.intercept_ = float(beta[0]) if model.design.has_intercept else 0.0
        self.coef_ = (beta[1:] if model.design.has_intercept else beta).copy()
        self.n_iter_ = model.iterations
        return self

    def _predict_means(self, X: Any) -> FloatArray:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._validate_features(X, reset=False))


class GLMRegressor(RegressorMixin, _BaseGLM):  # type: ignore[misc]
    """A generalized linear model as a scikit-learn regressor. Its `score` is R², as for every regressor.

    Parameters
    ----------
    formula : str, default "."
        The right side of the formula; "." stands for every column. An array's columns are x0, x1 and so on.
    family : str or Family, default "gaussian"
        The distribution of the response, as in `rw.glm`.
    link : str or Link, optional
        The link function. The default is the family's.
    exposure : str, optional
        A column of X whose log is an offset. As a column, it follows the rows into folds.
    offset : str, optional
        A column of X that is added on the link scale.
    penalty : Lasso, Ridge, ElasticNet or GroupLasso, optional
        A penalty on the coefficients. Without one, a fit with aliased or separated coefficients warns and
        adds a ridge penalty of strength 1e-6, so that it can predict every row.
    base_level : {"largest", "first"}, default "largest"
        The level of each factor that has no coefficient.
    control : Control, optional
        The solver's method, tolerance, iteration limit and thread count.

    Attributes
    ----------
    model_ : Model
        The fitted model, with its summary, relativities and standard errors.
    coef_ : ndarray
        The coefficients other than the intercept, in the order of `model_.coefficients`.
    intercept_ : float
        The intercept, or 0 if the formula has none.
    n_iter_ : int
        The number of solver iterations.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        The column names, if X had any.

    Examples
    --------
    >>> policies = rw.datasets.motor(5_000)
    >>> X, y = policies.select("area", "age", "exposure"), policies["claims"]
    >>> GLMRegressor(family="poisson", exposure="exposure").fit(X, y).model_.terms
    ['area', 'age']
    """

    def __init__(
        self,
        formula: str = ".",
        *,
        family: str | Family = "gaussian",
        link: str | Link | None = None,
        exposure: str | None = None,
        offset: str | None = None,
        penalty: PenaltySpec | None = None,
        base_level: str = "largest",
        control: Control | None = None,
    ) -> None:
        super().__init__(
            formula,
            link=link,
            exposure=exposure,
            offset=offset,
            penalty=penalty,
            base_level=base_level,
            control=control,
        )
        self.family = family

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The predictors, with any exposure and offset columns.
        y : array-like of shape (n_samples,)
            The response.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative prior weights.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If X, y or sample_weight is invalid, or the formula has a response or does not suit X.
        ConvergenceError
            If the fit does not converge.
        """
        y = self._validate_target(y, float)
        return self._fit_model(self._validate_features(X, reset=True), y, sample_weight)

    def predict(self, X: Any) -> FloatArray:
        """Return the expected response of each row, at its exposure.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n_samples,)
            The fitted means.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        ValueError
            If the columns differ from those in `fit`, or a row has a missing value or an unseen level.
        """
        return self._predict_means(X)


class GLMClassifier(ClassifierMixin, _BaseGLM):  # type: ignore[misc]
    """A binomial generalized linear model as a scikit-learn classifier of two classes.

    Parameters
    ----------
    formula : str, default "."
        The right side of the formula; "." stands for every column. An array's columns are x0, x1 and so on.
    link : str or Link, optional
        The link function. The default is the family's.
    exposure : str, optional
        A column of X whose log is an offset. As a column, it follows the rows into folds.
    offset : str, optional
        A column of X that is added on the link scale.
    penalty : Lasso, Ridge, ElasticNet or GroupLasso, optional
        A penalty on the coefficients. Without one, a fit with aliased or separated coefficients warns and
        adds a ridge penalty of strength 1e-6, so that it can predict every row.
    base_level : {"largest", "first"}, default "largest"
        The level of each factor that has no coefficient.
    control : Control, optional
        The solver's method, tolerance, iteration limit and thread count.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The sorted class labels. The model gives the probability of the second.
    model_ : Model
        The fitted model, with its summary, relativities and standard errors.
    coef_ : ndarray
        The coefficients other than the intercept, in the order of `model_.coefficients`.
    intercept_ : float
        The intercept, or 0 if the formula has none.
    n_iter_ : int
        The number of solver iterations.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        The column names, if X had any.

    Examples
    --------
    >>> policies = rw.datasets.motor(5_000)
    >>> GLMClassifier("price_change + age").fit(policies, policies["lapsed"]).predict_proba(policies).shape
    (5000, 2)
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The predictors, with any exposure and offset columns.
        y : array-like of shape (n_samples,)
            The class labels. Exactly two must occur with positive weight.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative prior weights.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If X, y or sample_weight is invalid, or the formula has a response or does not suit X.
        ConvergenceError
            If the fit does not converge.
        """
        y = self._validate_target(y, None)
        frame = self._validate_features(X, reset=True)
        check_classification_targets(y)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        weights = _validate_sample_weight(1.0 if sample_weight is None else sample_weight, len(y))
        if len(self.classes_) > 2 or len(np.unique(class_indices[weights > 0])) < 2:
            problem = (
                f"{len(self.classes_)} classes" if len(self.classes_) > 2 else "one class with any weight"
            )
            raise ValueError(f"Only binary classification is supported. y has {problem}.")
        return self._fit_model(frame, class_indices.astype(float), sample_weight)

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each class for each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The probabilities, in the order of `classes_`.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        ValueError
            If the columns differ from those in `fit`, or a row has a missing value or an unseen level.
        """
        probabilities = self._predict_means(X)
        return np.column_stack([1 - probabilities, probabilities])

    def predict(self, X: Any) -> Any:
        """Return the more probable class of each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        ValueError
            If the columns differ from those in `fit`, or a row has a missing value or an unseen level.
        """
        is_second_class = self._predict_means(X) > 0.5
        return self.classes_[is_second_class.astype(int)]
