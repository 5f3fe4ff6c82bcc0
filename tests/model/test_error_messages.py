"""Options and requests that a model cannot honour."""

import numpy as np
import polars as pl
import pytest

import ratewright as rw

DATA = {
    "y": [1, 2, 1, 3, 2, 1, 4, 2],
    "x": [1.0, 2, 3, 4, 5, 6, 7, 8],
    "area": list("abababab"),
    "fleet": ["one"] * 8,
}


def fit(formula="y ~ x", data=DATA, **options):
    return rw.glm(formula, data, **{"family": "poisson"} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rw.NegativeBinomial(theta=0), "theta must be a positive number, not 0"),
        (lambda: rw.Tweedie(0.5), "power must be 0, or from 1 to 10, not 0.5"),
        (lambda: rw.Tweedie().variance(np.ones(1)), "has no power yet. Give one, or fit it"),
        (lambda: rw.Lasso(-1), "strength must be a number from 0 to 1e.100, not -1"),
        (lambda: rw.Lasso(folds=1), "folds must be an integer from 2 to 1,000, not 1"),
        (lambda: rw.ElasticNet(l1_ratio=2), "l1_ratio must be from 0 to 1, not 2"),
        (lambda: rw.Control(tolerance=0), "tolerance must be between 0 and 1, not 0"),
        (lambda: rw.Control(threads=0), "threads must be a positive integer, not 0"),
        (lambda: rw.aic(5, -184.2), r"k counts parameters.*\(loglik, k\)"),
        (lambda: rw.bic(-184.2, 5, 0), "n counts observations, so it cannot be 0"),
        (lambda: fit(link=np.log), "link must be a name or an instance"),
        (lambda: fit(control={"threads": 1}), "control must be an rw.Control"),
        (lambda: fit(penalty="lasso"), r"penalty must be rw.Lasso\(\)"),
        (lambda: fit().path, r"no path.*rw.Lasso\(\)"),
        (lambda: fit().frontier, "Only a model from rw.auto"),
        (lambda: fit().residuals("response", standardized=True), 'no common scale.*"pearson"'),
        (lambda: fit(penalty=rw.Ridge(0.1)).confidence_intervals(method="profile"), "no profile.*Wald"),
    ],
)
def test_a_bad_option_says_what_is_allowed(call, message):
    with pytest.raises(rw.OptionError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit().covariance("hc3", cluster="area"), "Leave kind out, or leave cluster out"),
        (lambda: fit().covariance(cluster="fleet"), "fleet has one value.*several clusters"),
        (lambda: fit(penalty=rw.Lasso(groups="fleet")), "too few rows or groups.*a strength"),
    ],
)
def test_clusters_and_groups_must_be_usable(call, message):
    with pytest.raises(rw.RatewrightError, match=message):
        call()


def test_a_saved_model_asks_for_its_training_rows(tmp_path):
    fit().save(path := tmp_path / "model.json")
    with pytest.raises(rw.DataError, match=r"holds no rows.*rw.load\(path, data\)"):
        rw.load(path).residuals()
    with pytest.raises(rw.DataError, match="not the data that .*model.json was fitted on"):
        rw.load(path, DATA | {"y": [2] * 8})
    with pytest.raises(rw.DataError, match="other.json.*Check"):
        rw.load(tmp_path / "other.json")


@pytest.mark.parametrize("use", [rw.Model.residuals, rw.drop1])
def test_rows_changed_after_the_fit_are_noticed(use, tmp_path):
    (path := tmp_path / "policies.csv").write_text("y,x\n1,1\n2,2\n3,4\n")
    model = fit(data=pl.scan_csv(path))
    path.write_text("y,x\n9,1\n2,2\n3,4\n")
    with pytest.raises(rw.RatewrightError, match="data has changed since the model was fitted. Refit it"):
        use(model)


def test_a_factor_of_one_level_is_reported():
    with pytest.warns(rw.FitWarning, match="fleet has only one level.*Remove it"):
        assert fit("y ~ fleet").predict() == pytest.approx(2)


def test_rates_that_include_an_offset_come_with_a_warning():
    with pytest.warns(rw.FitWarning, match="these rates include x.*refit with exposure="):
        rates = fit("y ~ 1", offset="x").predict(kind="rate")
    assert rates == pytest.approx(16 * np.exp(DATA["x"]) / np.exp(DATA["x"]).sum())


def test_an_aliased_coefficient_has_no_profile():
    with pytest.warns(rw.FitWarning):
        model = fit("y ~ x + I(2 * x)")
    limits = model.confidence_intervals(method="profile").select("lower", "upper").to_numpy()
    assert np.isfinite(limits[:2]).all()
    assert np.isnan(limits[2]).all()


def test_a_table_of_too_many_rows_is_refused():
    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=300) for name in "yabcdef"}
    model = fit("y ~ ns(a):ns(b):ns(c):ns(d):ns(e):ns(f)", data, family="gaussian")
    with pytest.raises(rw.DataError, match="the limit is 250,000. Use its coefficients"):
        model.relativities()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ 0 + I(x - 4)", {"link": "identity"}, "No valid starting values.*Add an intercept"),
        ("y ~ x + offset(1000 * x)", {}, "offset is on the link scale"),
    ],
)
def test_a_fit_that_cannot_start_suggests_why(formula, options, message):
    with pytest.raises(rw.ConvergenceError, match=message):
        fit(formula, **options)


def test_trials_that_are_fractional_give_no_likelihood():
    model = fit(data=DATA | {"n": [4.5] * 8}, family="binomial", trials="n")
    with pytest.raises(rw.NoLikelihoodError, match=r"no whole count in 8 rows \(first: row 1\)"):
        _ = model.aic


def test_a_custom_family_error_names_the_missing_method():
    class Normal(rw.Family):
        name = "normal"

        def variance(self, mu):
            return np.ones_like(mu)

        def deviance(self, y, mu):
            return (y - mu) ** 2

        def saturated(self, y, w, phi):
            return -np.log(2 * np.pi * phi / w) / 2

    with pytest.raises(rw.NoLikelihoodError, match="no distribution function. Use deviance residuals"):
        fit(family=Normal()).residuals("quantile")
    with pytest.raises(rw.NoLikelihoodError, match="no distribution to simulate from"):
        rw.optimism(fit(family=Normal()))


def test_claims_in_one_row_put_theta_at_its_lower_limit():
    data = {"y": [0, 1_000], "rows": [10**9, 1]}
    with pytest.warns(rw.FitWarning, match="theta is at its lower limit.*Check those rows"):
        fit("y ~ 1", data, family="negative_binomial", frequency_weights="rows")


def test_a_quasi_family_has_no_quantile_residuals():
    with pytest.raises(rw.NoLikelihoodError, match="Quantile residuals need.*Use deviance residuals"):
        fit(family="quasipoisson").residuals("quantile")


@pytest.mark.filterwarnings("ignore::ratewright.core.errors.FitWarning")
@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_criterion_can_choose_a_strength_for_a_constant_response(family):
    model = fit(data=DATA | {"y": [2] * 8}, family=family, penalty=rw.Lasso(select="aic"))
    assert model.predict() == pytest.approx(2)
