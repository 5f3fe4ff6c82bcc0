import numpy as np
import polars as pl
import pytest
from scipy import stats

import ratewright as rw
from ratewright.io.open_source import open_data_source


def test_folds_by_time_equal_fits_made_by_hand(motor):
    formula = "claims ~ ns(age, df=3) + band(value, quantiles=4)"
    options = {"family": "negative_binomial"}
    result = rw.cross_validate(rw.glm(formula, motor, exposure="exposure", **options), 10, time="year")
    expected = []
    for year in sorted(set(motor["year"]))[1:]:
        model = rw.glm(formula, motor.filter(pl.col("year") < year), exposure="exposure", **options)
        later = motor.filter(pl.col("year") == year)
        theta = model.family.theta
        expected.append(
            stats.nbinom.logpmf(later["claims"], theta, theta / (theta + model.predict(later))).sum()
        )
    assert result.folds["loglik"].to_list() == pytest.approx(expected, rel=1e-7)


def test_paired_errors_match_those_of_the_rows(motor):
    model = rw.glm("claims ~ age + area", motor, family="poisson", exposure="exposure")
    flat = model.update("~ 1")
    result = rw.cross_validate({"flat": flat, "full": model})
    gaps = flat.residuals() ** 2 - model.residuals() ** 2
    assert (result.best, result.folds["n_obs"].to_list()) == ("full", [4_000] * 10)
    assert result.table["deviance_std_error"][1] == pytest.approx(gaps.std() * np.sqrt(len(gaps)), rel=0.1)
    assert result.table["loglik_delta"][1] == pytest.approx(-result.table["deviance_delta"][1] / 2)
    assert model.deviance < result.table["deviance"][0] < model.deviance + 8 * model.rank


def test_a_level_that_a_fold_lacks_is_priced_as_the_base():
    data = {"y": [1.0, 3, 2, 5, 7, 30], "area": list("aaabbc"), "t": [1, 1, 1, 1, 1, 2]}
    result = rw.cross_validate(rw.glm("y ~ area", data, family="gaussian"), time="t")
    assert result.table["deviance"][0] == pytest.approx((30 - 2) ** 2)
    assert "levels of area" in result.notes[0]


def test_grouped_folds_expose_a_factor_that_only_remembers_the_group():
    rng = np.random.default_rng(0)
    policy = np.repeat(np.arange(50), 6)
    model = rw.glm(
        "y ~ C(policy)",
        {"y": rng.normal(0, 3, 50)[policy] + rng.normal(size=300), "policy": policy},
        family="gaussian",
    )
    models = {"memory": model, "flat": model.update("~ 1")}
    assert (rw.cross_validate(models).best, rw.cross_validate(models, groups="policy").best) == (
        "memory",
        "flat",
    )


@pytest.mark.parametrize("seed", [-1, None, 0.5])
def test_a_seed_must_be_a_whole_number(motor, seed):
    model = rw.glm("claims ~ area", motor, family="poisson")
    for function, first in [(rw.split, motor), (rw.cross_validate, model), (rw.optimism, model)]:
        with pytest.raises(rw.RatewrightError, match="seed must be an integer"):
            function(first, seed=seed)


def test_deviances_under_different_weights_are_not_set_against_each_other():
    rng = np.random.default_rng(1)
    w = rng.choice([1.0, 30.0], 2_000)
    weighted = rw.glm("y ~ 1", {"y": rng.gamma(w, 1 / w), "w": w}, family="gamma", weights="w")
    result = rw.cross_validate({"plain": weighted.update(weights=None), "true": weighted})
    assert result.best == "true" and result.table["deviance_delta"].is_null().all()


@pytest.mark.parametrize("option", [{"groups": "postcode"}, {"stratify": "area"}, {"time": "year"}])
def test_a_model_of_some_rows_of_a_table_gets_the_folds_of_those_rows(motor, option):
    some = open_data_source(motor).filter_rows(lambda batch: batch.row_index_array % 2 == 1)
    models = [rw.glm("claims ~ age", rows, family="poisson") for rows in (some, motor[1::2])]
    result, expected = (rw.cross_validate(model, **option).folds["deviance"] for model in models)
    assert result.to_list() == pytest.approx(expected.to_list())
