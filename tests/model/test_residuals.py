import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ratewright as rw

N = 6_000
# Each draws a mean of w observations, by numpy and not by the family's own sampler.
DRAWS = {
    "gaussian": lambda rng, mu, w: rng.normal(mu, w**-0.5),
    "poisson": lambda rng, mu, w: rng.poisson(w * mu) / w,
    "negative_binomial": lambda rng, mu, w: rng.negative_binomial(0.8 * w, 0.8 / (0.8 + mu)) / w,
    "binomial": lambda rng, mu, w: rng.binomial(w, mu) / w,
    "gamma": lambda rng, mu, w: rng.gamma(0.7 * w, mu / (0.7 * w)),
    "inverse_gaussian": lambda rng, mu, w: rng.wald(mu, 0.5 * w),
    "lognormal": lambda rng, mu, w: rng.lognormal(np.log(mu), w**-0.5),
    "tweedie": lambda rng, mu, w: rng.gamma(rng.poisson(w * mu**0.5), mu**0.5) / w,
}


def fitted(truth, family=None, n=N):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=n)
    w = rng.integers(1, 4, n)
    data = pl.DataFrame({"x": x, "w": w, "y": DRAWS[truth](rng, np.exp(x - 1.5), w)})
    return rw.glm("y ~ x", data, family=family or truth, link="log", weights="w"), data


@pytest.mark.parametrize("family", DRAWS)
def test_quantile_residuals_are_normal_under_the_true_family(family):
    assert stats.kstest(fitted(family)[0].residuals("quantile"), "norm").pvalue > 0.01


@pytest.mark.parametrize(("truth", "family"), [("gamma", "lognormal"), ("inverse_gaussian", "gamma")])
def test_quantile_residuals_are_not_normal_under_another(truth, family):
    assert stats.kstest(fitted(truth, family)[0].residuals("quantile"), "norm").pvalue < 1e-4


def test_the_seed_fixes_the_draw_within_each_step():
    model, data = fitted("poisson")
    first = model.residuals("quantile")
    count = (data["y"] * data["w"]).round()
    mean = model.predict() * data["w"]
    assert (first == model.residuals("quantile", seed=0)).all()
    assert (first != model.residuals("quantile", seed=1)).all()
    share = stats.norm.cdf(first)
    assert (stats.poisson.cdf(count - 1, mean) < share).all() and (
        share < stats.poisson.cdf(count, mean)
    ).all()


def test_each_kind_equals_its_formula():
    model, data = fitted("gamma", n=200)
    (x, w, y) = data.to_numpy().T
    mu = model.predict()
    scaled = np.column_stack([np.ones(200), x]) * np.sqrt(w)[:, None]
    hat = np.diag(scaled @ np.linalg.pinv(scaled))
    pearson = np.sqrt(w) * (y - mu) / mu
    deviance = np.sign(y - mu) * np.sqrt(2 * w * (y / mu - 1 - np.log(y / mu)))
    dispersion = pearson @ pearson / 198
    expected = {"response": y - mu, "working": (y - mu) / mu, "pearson": pearson, "deviance": deviance}
    for kind, values in expected.items():
        assert_allclose(model.residuals(kind), values, err_msg=kind)
    assert_allclose(model.leverage(), hat)
    assert_allclose(model.residuals(standardized=True), deviance / np.sqrt(dispersion * (1 - hat)))
    assert_allclose(model.cooks_distance(), pearson**2 * hat / (2 * dispersion * (1 - hat) ** 2))


def test_a_quasi_family_has_no_quantile_residuals():
    with pytest.raises(rw.NoLikelihoodError):
        fitted("poisson", "quasipoisson", 200)[0].residuals("quantile")
