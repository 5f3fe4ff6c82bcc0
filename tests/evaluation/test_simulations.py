"""AIC's promises, checked on portfolios whose truth is known."""

import numpy as np
import pytest
from scipy import stats

import ratewright as rw

ROW_COUNT = 400


def fit_simulated_portfolio(kind, rng):
    x = rng.normal(size=ROW_COUNT)
    weight = rng.integers(1, 6, ROW_COUNT).astype(float)
    mu = np.exp(0.3 * x)
    if kind == "poisson":
        y = rng.poisson(weight * mu) / weight
        family = "poisson"
    elif kind == "gamma":
        y = rng.gamma(0.8 * weight, 900 * mu / (0.8 * weight))
        family = "gamma"
    else:  # Power 1.5 and dispersion 3: a Poisson number of exponential claims.
        y = rng.gamma(rng.poisson(weight * mu**0.5 / 1.5), 1.5 * mu**0.5 / weight)
        family = rw.Tweedie(1.5)
    data = {"y": y, "x": x, "weight": weight, "noise": rng.normal(size=ROW_COUNT)}
    return rw.glm("y ~ x + noise", data, family=family, weights="weight")


@pytest.mark.parametrize("kind", ["poisson", "gamma", "tweedie"])
def test_aic_admits_pure_noise_about_one_time_in_six(kind):
    rng = np.random.default_rng(1)
    runs = 600
    expected = stats.chi2.sf(2, 1)
    models = (fit_simulated_portfolio(kind, rng) for _ in range(runs))
    share = np.mean([model.aic < model.update("~ x").aic for model in models])
    assert abs(share - expected) < 3 * np.sqrt(expected * (1 - expected) / runs)


@pytest.mark.parametrize("kind", ["poisson", "gamma", "tweedie"])
def test_optimism_is_near_k(kind):
    model = fit_simulated_portfolio(kind, np.random.default_rng(2))
    result = rw.optimism(model, replicates=600)
    assert result.table["theory"].to_list() == [model.n_params / 2] * 2 + [model.n_params]
    assert ((result.table["estimate"] - result.table["theory"]).abs() < 3 * result.table["std_error"]).all()
    assert result.table["std_error"].max() < 0.06 * model.n_params
    assert result.takeuchi_k == pytest.approx(model.n_params, rel=0.2)


def test_takeuchis_k_grows_with_unmodelled_dispersion():
    rng = np.random.default_rng(3)
    data = {"y": 3 * rng.poisson(2, 5000), "x": rng.normal(size=5000)}
    result = rw.optimism(rw.glm("y ~ x", data, family="poisson"), replicates=5)
    assert result.takeuchi_k == pytest.approx(3 * 2, rel=0.1)
    assert "too small" in " ".join(str(result).split())


@pytest.mark.parametrize("family", ["negative_binomial", "tweedie"])
def test_profile_limits_lie_at_the_critical_drop(motor, family):
    counts = family == "negative_binomial"
    model = rw.glm(
        f"{'claims' if counts else 'cost'} ~ area", motor.head(8_000), family=family, exposure="exposure"
    )
    result = rw.profile(model)
    for limit in (result.lower, result.upper):
        fixed = model.update(family=(rw.NegativeBinomial if counts else rw.Tweedie)(limit))
        assert model.loglik - fixed.loglik == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, rel=1e-4)
        assert fixed.n_params == model.n_params - 1
    assert result.table["drop"].min() == pytest.approx(0, abs=1e-6)
    assert model.shape_interval == pytest.approx((result.lower, result.upper), rel=0.1)


def test_under_dispersed_counts_have_no_upper_limit_for_theta():
    with pytest.warns(rw.FitWarning, match="theta is unbounded"):
        model = rw.glm(
            "y ~ 1", {"y": np.random.default_rng(0).binomial(4, 0.5, 200)}, family="negative_binomial"
        )
    result = rw.profile(model)
    assert 5 < result.lower < result.upper == result.estimate == np.inf
