"""One model, written in two ways, gets one verdict."""

import numpy as np
import polars as pl
import pytest

import ratewright as rw

ROWS = rw.datasets.motor(30_000)
KEYS = ["area", "gender", "body", "claims"]
CELLS = ROWS.group_by(KEYS).len("n").sort(KEYS)
FORMULA = "claims ~ area + gender + body"
POISSON = {"family": "poisson", "exposure": "exposure"}


@pytest.mark.parametrize("options", [{}, {"stratify": "area"}])
def test_cross_validation_assigns_repeated_rows_like_single_ones(options):
    models = (
        rw.glm(FORMULA, ROWS, family="poisson"),
        rw.glm(FORMULA, CELLS, family="poisson", frequency_weights="n"),
    )
    single, repeated = (rw.cross_validate({"full": m, "flat": m.update("~ 1")}, **options) for m in models)
    assert repeated.best == single.best == "full"
    assert repeated.folds["n_obs"].sum() == 2 * len(ROWS)
    # Held-out deviance is the fit's plus about twice the rank, whichever way the folds fall.
    assert repeated.table["deviance"][0] - models[0].deviance == pytest.approx(2 * models[0].rank, rel=0.7)
    assert repeated.table["deviance_std_error"][1] == pytest.approx(
        single.table["deviance_std_error"][1], rel=0.2
    )


def test_penalties_and_auto_find_the_effects_in_repeated_rows():
    options = {"family": "poisson", "frequency_weights": "n"}
    assert rw.glm(FORMULA, CELLS, penalty=rw.Lasso(), **options).edf > 5
    assert "area" in rw.auto(FORMULA, CELLS, **options).formula


@pytest.mark.parametrize("penalty", [rw.Ridge(), rw.ElasticNet()])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e3])
def test_a_chosen_ridge_does_not_depend_on_the_units_of_a_gaussian_response(penalty, unit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2_000)
    y = 300 + 80 * x + rng.normal(0, 50, 2_000)
    model = rw.glm("y ~ x", {"y": y * unit, "x": x}, family="gaussian", penalty=penalty)
    assert model.coefficients["estimate"][1] / unit == pytest.approx(np.polyfit(x, y, 1)[0], rel=0.01)


@pytest.mark.parametrize(
    ("right", "term", "df"),
    [("s(age) + bonus:area + area + fuel", "fuel", 2), ("0 + area + gender + s(age)", "area", 5)],
)
def test_a_term_beside_a_smooth_has_its_own_degrees_of_freedom(right, term, df):
    assert rw.drop1(rw.glm(f"claims ~ {right}", ROWS, **POISSON)).filter(term=term)["df"].item() == df


def test_models_that_recoding_leaves_unnested_are_not_tested():
    table = rw.drop1(rw.glm("claims ~ area:bonus + area:gender", ROWS, family="poisson"))
    assert table["p_value"].is_null().to_list() == [True, True, False]


def test_penalty_weights_follow_their_terms_through_an_update():
    penalty = rw.Lasso(0.001, weights={"bonus:area": 0, "gender": 0})
    model = rw.glm("claims ~ bonus:area + area + gender", ROWS, family="poisson", penalty=penalty)
    assert model.update("~ . + age - gender").spec.penalty.weights == {"area:bonus": 0}


def test_negative_binomial_counts_and_rates_do_not_share_a_deviance():
    family = rw.NegativeBinomial(2)
    counts = rw.glm("claims ~ area", ROWS, family=family, exposure="exposure")
    rates = rw.glm("I(claims / exposure) ~ area", ROWS, family=family, weights="exposure")
    assert rw.cross_validate([counts, rates], folds=2).table["deviance_delta"].is_null().all()


def test_a_challenger_whose_rates_are_unknown_is_refused():
    counts = rw.glm(
        "claims ~ area", ROWS.with_columns(known=pl.col("exposure").log()), family="poisson", offset="known"
    )
    rates = rw.glm("I(claims / exposure) ~ area", ROWS, family="poisson", weights="exposure")
    with pytest.raises(rw.OptionError, match="rates are unknown"):
        rw.validate(counts).versus(rates)


def test_an_unseen_credibility_level_has_the_variance_of_the_prior():
    model = rw.glm("claims ~ credibility(postcode, strength=0.001)", ROWS, **POISSON)
    with pytest.warns(rw.FitWarning, match="postcode has 1 level in 1 row"):
        error = model.predict_interval({"postcode": "new", "exposure": 1}, kind="link")["std_error"].item()
    assert error**2 == pytest.approx(model.covariance()[0, 0] + 1 / (0.001 * len(ROWS)))
