"""Errors and boundary cases of comparisons, term tests, optimism and cross-validation on tiny data."""

import math

import numpy as np
import polars as pl
import pytest
from scipy import stats

import ratewright as rw

DATA = {
    "y": [1, 2, 1, 3, 2, 1, 4, 2],
    "x": [1.0, 2, 3, 4, 5, 6, 7, 8],
    "area": list("abababab"),
    "year": [2024] * 8,
}


def fit(formula="y ~ x", data=DATA, **options):
    return rw.glm(formula, data, **{"family": "poisson"} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rw.compare({"first": "y ~ x"}), "Give fitted models by name"),
        (lambda: rw.add1(fit(), "area + offset(log(x))"), "An offset is not a term.*Add it to the model"),
        (lambda: rw.optimism(fit(), replicates=1), "replicates must be a whole number above 1, not 1"),
        (lambda: rw.optimism(fit(frequency_weights="x")), "Repeat the rows, without frequency_weights"),
        (lambda: rw.profile(fit()), "poisson family has no theta or power.*confidence_intervals"),
        (lambda: rw.profile(fit(family=rw.Tweedie(1.5)), [1.5, 2]), "2 is another family"),
        (lambda: rw.split(DATA, time="x", groups="area"), "Give time alone"),
        (lambda: rw.deviance_test(10, 8, 0), "df, the number of extra parameters.*positive"),
    ],
)
def test_a_bad_option_says_what_is_allowed(call, message):
    with pytest.raises(rw.OptionError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rw.split(DATA, time="area"), "area holds text.*Give dates or numbers"),
        (lambda: rw.split(DATA, groups="year"), "nothing to split.*at most one year"),
        (lambda: rw.cross_validate([fit()], groups="year"), "year has one value"),
    ],
)
def test_a_column_that_cannot_divide_the_rows_is_named(call, message):
    with pytest.raises(rw.DataError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rw.anova(fit("y ~ 1"), fit(link="sqrt")), r"links differ \(log and sqrt\)"),
        (lambda: rw.compare([fit(), fit("y ~ C(x)")], criterion="qaic"), "fits exactly.*Use fewer terms"),
        (
            lambda: rw.cross_validate([fit(family="quasipoisson"), fit(family=rw.NegativeBinomial(2))]),
            "neither a deviance nor a likelihood.*rw.validate",
        ),
    ],
)
def test_incomparable_models_raise_with_the_cause(call, message):
    with pytest.raises(rw.IncomparableModelsError, match=message):
        call()


def test_saved_models_are_nested_only_by_their_terms(tmp_path):
    fit("y ~ area").save(tmp_path / "small.json")
    fit("y ~ poly(x, 2)").save(tmp_path / "large.json")
    with pytest.raises(rw.IncomparableModelsError, match="it has area, which the other cannot reproduce"):
        rw.anova(rw.load(tmp_path / "small.json"), rw.load(tmp_path / "large.json"))


def test_folds_need_the_rows_at_the_same_indices():
    frame = pl.DataFrame(DATA)
    padded = pl.concat([frame.clear(5), frame])
    with pytest.raises(rw.IncomparableModelsError, match="different indices. Fit them to one frame"):
        rw.cross_validate([fit(data=frame), fit(data=padded, missing="drop")], folds=2)


def test_optimism_needs_a_likelihood():
    with pytest.raises(rw.NoLikelihoodError, match="quasipoisson family has no likelihood"):
        rw.optimism(fit(family="quasipoisson"))


def test_optimism_is_the_training_gain_and_the_test_loss():
    result = rw.optimism(fit("y ~ 1", {"y": [20] * 50}), replicates=100)
    errors = result.table["std_error"]
    assert result.training_gain == pytest.approx(1 / 2, abs=4 * errors[0])
    assert result.test_loss == pytest.approx(1 / 2, abs=4 * errors[1])
    assert result.training_gain + result.test_loss == pytest.approx(result.table["estimate"][2])


@pytest.mark.parametrize(("drop", "verdict"), [(3, "is not above"), (5, "is above")])
def test_a_deviance_test_prints_its_verdict(drop, verdict):
    text = " ".join(str(rw.deviance_test(10 + drop, 10, 2)).split())
    assert f"drops by {drop} on 2 df: p = {math.exp(-drop / 2):.3g}. That {verdict} twice" in text
    assert f"{math.exp(-2):.1%} level" in text


def test_overdispersed_counts_also_get_a_scaled_test():
    group = np.arange(400) % 2
    y = np.random.default_rng(0).negative_binomial(1, 1 / (5 + group))
    mu = np.array([y[::2].mean(), y[1::2].mean()])[group]
    drop = 2 * y @ np.log(mu / y.mean())
    dispersion = ((y - mu) ** 2 / mu).sum() / 398
    data = {"y": y, "x": group}
    text = " ".join(str(rw.compare([fit("y ~ 1", data), fit("y ~ x", data)])).split())
    assert f"Scaled by Pearson's dispersion, p = {stats.f.sf(drop / dispersion, 1, 398):.3g}." in text


def test_an_exact_fit_has_no_f_test():
    with pytest.warns(rw.FitWarning, match="as many coefficients as rows"):
        exact = fit("y ~ C(x)", family="quasipoisson")
    table = rw.anova(fit(family="quasipoisson"), exact)
    assert table["p_value"].to_list() == [None, None]


def test_step_passes_on_the_warnings_of_the_model_it_chooses():
    data = {"y": [3, 0, 4, 0, 5, 0, 3, 0], "area": DATA["area"]}
    with pytest.warns(rw.FitWarning, match="area"):
        assert list(rw.step(fit("y ~ 1", data), upper="area").model.terms) == ["area"]


def test_optimism_needs_simulations_that_can_be_fitted():
    with pytest.raises(rw.ConvergenceError, match="no finite fits"):
        rw.optimism(fit("y ~ 1", {"y": [0, 1]}, family="binomial"), replicates=2)


def test_optimism_leaves_out_binomial_portfolios_that_separate():
    data = {"y": [1, 0] * 100 + [1] * 2 + [0] * 18, "area": ["a"] * 200 + ["b"] * 20}
    result = rw.optimism(fit("y ~ area", data, family="binomial"), replicates=60)
    assert result.failed > 0
    assert 0 < result.optimism < 3 * result.k
