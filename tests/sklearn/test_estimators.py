import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import ratewright as rw
from ratewright.sklearn import GLMClassifier, GLMRegressor

EXACT = {"solver": "newton-cholesky", "tol": 1e-12}
UNPENALISED = {"alpha": 0} if "alpha" in LogisticRegression().get_params() else {"C": np.inf}


@pytest.mark.filterwarnings("ignore::ratewright.core.errors.FitWarning")
@parametrize_with_checks([GLMRegressor(), GLMClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_exposure_and_weights_give_scikit_learns_poisson_fit(motor):
    X = motor.select("age", "bonus")
    years = motor["exposure"].to_numpy()
    rate = motor["claims"].to_numpy() / years
    reference = PoissonRegressor(alpha=0, **EXACT).fit(X, rate, sample_weight=years)
    offset = GLMRegressor(family="poisson", exposure="years").fit(
        X.with_columns(years=years), motor["claims"]
    )
    np.testing.assert_allclose(offset.coef_, reference.coef_, rtol=1e-7)
    scaled = make_pipeline(StandardScaler(), GLMRegressor(family="poisson"))
    scaled.fit(X, rate, glmregressor__sample_weight=years)
    np.testing.assert_allclose(scaled.predict(X), reference.predict(X), rtol=1e-7)


def test_the_classifier_gives_scikit_learns_logistic_fit(motor):
    X = motor.select("age", "price_change")
    y = np.where(motor["lapsed"], "left", "kept")
    estimator = GLMClassifier().fit(X, y)
    reference = LogisticRegression(**UNPENALISED, **EXACT).fit(X, y)
    np.testing.assert_allclose(estimator.predict_proba(X), reference.predict_proba(X), rtol=1e-7)


def test_a_grid_search_over_formulas_finds_the_true_effects(motor):
    pipeline = make_pipeline(FunctionTransformer(), GLMRegressor(family="poisson", exposure="exposure"))
    grid = {
        "glmregressor__formula": ["colour", "area + bonus"],
        "glmregressor__penalty": [None, rw.Ridge(100)],
    }
    search = GridSearchCV(pipeline, grid, scoring="neg_mean_poisson_deviance", cv=3, error_score="raise")
    search.fit(motor.with_columns(pl.col("area").cast(str)).to_pandas(), motor["claims"].to_numpy())
    assert search.best_params_ == {"glmregressor__formula": "area + bonus", "glmregressor__penalty": None}


def test_a_formula_with_a_response_is_rejected(motor):
    with pytest.raises(rw.FormulaError, match="only the right side"):
        GLMRegressor("claims ~ age").fit(motor, motor["claims"])


@pytest.mark.parametrize("estimator", [GLMRegressor(), GLMClassifier()], ids=str)
@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 1, -1, 1], "Negative values"), ([1, 1], "must have shape"), ([0] * 4, "is zero")],
)
def test_invalid_sample_weights_are_rejected(estimator, weights, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit([[1], [2], [3], [4]], [0, 1, 0, 1], sample_weight=weights)
