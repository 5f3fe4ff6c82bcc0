import math

import numpy as np
import polars as pl
import pytest

import ratewright as rw


@pytest.fixture(scope="module")
def poisson(motor):
    return rw.glm("claims ~ area + age", motor, family="poisson", exposure="exposure")


@pytest.fixture(scope="module")
def gamma(motor):
    return rw.glm("cost ~ area", motor.filter(pl.col("cost") > 0), family="gamma")


@pytest.mark.parametrize(
    ("loglik", "k", "aic"),
    [(-184.2, 5, 378.4), (-179.8, 8, 375.6), (-92.6, 4, 193.2), (-89.1, 6, 190.2), (-307.2, 9, 632.4)],
)
def test_criteria_by_hand(loglik, k, aic):
    assert rw.aic(loglik, k) == pytest.approx(aic)
    assert rw.aicc(loglik, k, k + 11) == pytest.approx(aic + k * (k + 1) / 5)
    assert rw.bic(loglik, k, math.e**3) == pytest.approx(aic + k)


def test_families_are_ranked_with_their_extra_parameters(poisson, tmp_path):
    nb = poisson.update(family="negative_binomial")
    nb.save(tmp_path / "nb.json")
    result = rw.compare({"poisson": poisson, "nb": rw.load(tmp_path / "nb.json")})
    assert (result.best, result.table["n_params"].to_list()) == ("nb", [8, 7])
    delta = 2 * (nb.loglik - poisson.loglik) - 2
    assert result.table["delta"].to_list() == pytest.approx([0, delta])
    assert result.table["weight"][1] == pytest.approx(1 / (1 + math.exp(delta / 2)))
    assert f"gains {delta + 2:,.2f} in fit and pays 2.00" in result.notes[0]
    assert "7 coefficients + theta" in str(result)


def test_the_true_severity_family_wins():
    rng = np.random.default_rng(0)
    draws = {"gamma": rng.gamma(2, 500, 4000), "inverse_gaussian": rng.wald(1000, 400, 4000)}
    draws["lognormal"] = rng.lognormal(7, 1.2, 4000)
    for truth, y in draws.items():
        assert rw.compare({name: rw.glm("y ~ 1", {"y": y}, family=name) for name in draws}).best == truth


def test_a_small_difference_is_called_close(poisson):
    close = rw.compare([poisson, poisson.update("~ . + I(sqrt(policy_id))")])
    assert close.table["delta"][1] < 2
    assert "close" in close.notes[0]
    assert "close" not in rw.compare([poisson, poisson.update("~ area")]).notes[0]


def test_counts_with_an_offset_equal_rates_with_weights(poisson):
    rates = poisson.update("I(claims / exposure) ~ .", exposure=None, weights="exposure")
    assert rw.compare([poisson, rates]).table["delta"].max() < 1e-7


def test_incomparable_models_are_refused_with_the_cause(motor, poisson, gamma):
    cells = motor.group_by("area", "age").agg(pl.sum("claims", "exposure"))
    for first, second, cause in [
        (poisson, poisson.update(data=motor.head(15_000)), "different rows"),
        (poisson.update(data=motor.head(9_000)), poisson.update(data=motor.tail(9_000)), "equally many"),
        (poisson, poisson.update(data=motor.reverse()), "different order"),
        (poisson, poisson.update("lapsed ~ ."), "different or transformed response"),
        (gamma, gamma.update("log(cost) ~ .", family="gaussian"), "different or transformed response"),
        (poisson, poisson.update(data=cells), "aggregated"),
        (poisson, poisson.update(family="gaussian", exposure=None), "mass"),
        (poisson, poisson.update(family=rw.Tweedie(1.5)), "mass"),
        (poisson, poisson.update(family="quasipoisson"), "qaic"),
    ]:
        with pytest.raises(rw.IncomparableModelsError, match=cause):
            rw.compare([first, second])


def test_qaic_shares_the_largest_models_dispersion(poisson):
    large = poisson.update(family="quasipoisson")
    small = large.update("~ age")
    table = rw.compare({"small": small, "large": large}, "qaic").table.sort("n_params")
    assert table["qaic"].to_list() == pytest.approx(
        [model.deviance / large.dispersion + 2 * (model.rank + 1) for model in (small, large)]
    )
    with pytest.raises(rw.IncomparableModelsError, match="one variance function"):
        rw.compare([large, poisson.update(family=rw.NegativeBinomial(2))], "qaic")


def test_heavy_tails_bring_a_caution():
    y = np.random.default_rng(0).lognormal(7, 1.5, 3000)
    assert "favour too many terms" in rw.compare([rw.glm("y ~ 1", {"y": y}, family="gamma")]).notes[-1]


def test_aicc_is_refused_where_no_model_has_enough_rows():
    model = rw.glm("y ~ x", {"y": [1.0, 3, 2, 7], "x": [1, 2, 3, 5]}, family="gaussian")
    assert rw.compare({"line": model, "flat": model.update("~ 1")}, "aicc").best == "flat"
    with pytest.raises(rw.IncomparableModelsError, match="AICc needs over k"):
        rw.compare([model, model.update("~ log(x)")], "aicc")
