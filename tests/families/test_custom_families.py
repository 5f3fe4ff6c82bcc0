"""Built-in, custom and newly registered families and links."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

import ratewright as rw
from ratewright.cli import main
from ratewright.families import FAMILIES


def simulate_data(n=120):
    rng = np.random.default_rng(5)
    x = rng.uniform(size=n)
    return {"x": x, "y": 1.0 + rng.poisson(np.exp(1 + x)), "event": rng.random(n) < x}


@pytest.mark.parametrize(
    ("power", "name"), [(0, "gaussian"), (1, "poisson"), (2, "gamma"), (3, "inverse_gaussian")]
)
def test_tweedie_equals_the_named_families(power, name):
    named = rw.glm("y ~ x", simulate_data(), family=name, link="log")
    assert rw.glm("y ~ x", simulate_data(), family=rw.Tweedie(power), link="log").aic == named.aic
    if power:
        nearby = rw.glm("y ~ x", simulate_data(), family=rw.Tweedie(power + 1e-7))
        assert nearby.deviance == pytest.approx(named.deviance, rel=1e-6)
        assert nearby.predict() == pytest.approx(named.predict(), rel=1e-6)


class CustomGamma(rw.Family):
    name = "custom gamma"
    bounds = (0, np.inf)

    def variance(self, mu):
        return mu**2

    def deviance(self, y, mu):
        return 2 * (y / mu - 1 - np.log(y / mu))


class CubeRoot(rw.Link):
    name = "cube root"

    def link(self, mu):
        return np.cbrt(mu)

    def mean(self, eta):
        return eta**3

    def slope(self, eta):
        return 3 * eta**2


@pytest.mark.parametrize("link", ["log", "inverse", CubeRoot()], ids=str)
def test_custom_family_equals_the_built_in_one(link, tmp_path):
    custom, built_in = (
        rw.glm("y ~ x", simulate_data(), family=f, link=link) for f in (CustomGamma(), "gamma")
    )
    assert custom.predict_interval().to_numpy() == pytest.approx(built_in.predict_interval().to_numpy(), 1e-8)
    with pytest.raises(rw.NoLikelihoodError):
        _ = custom.aic
    custom.save(tmp_path / "custom.json")
    with pytest.raises(rw.DataError, match="custom gamma"):
        rw.load(tmp_path / "custom.json")
    loaded = rw.load(tmp_path / "custom.json", family=CustomGamma(), link=CubeRoot())
    assert np.array_equal(loaded.predict(simulate_data()), custom.predict())


def test_custom_link_reaches_the_maximum_of_the_likelihood():
    data = simulate_data()
    optimum = optimize.minimize(
        lambda b: -stats.poisson.logpmf(data["y"], (b[0] + b[1] * data["x"]) ** 3).sum(), [1.5, 0.5]
    )
    assert rw.glm("y ~ x", data, family="poisson", link=CubeRoot()).loglik == pytest.approx(
        -optimum.fun, 1e-9
    )


@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [("y ~ x", "gamma", "log"), ("y ~ x", "poisson", "identity"), ("event ~ x", "binomial", "cloglog")],
)
def test_newton_and_fisher_agree(formula, family, link):
    newton, fisher = (
        rw.glm(formula, simulate_data(), family=family, link=link, control=rw.Control(method=method))
        for method in ("newton", "fisher")
    )
    assert newton.iterations < fisher.iterations
    assert newton.predict_interval().to_numpy() == pytest.approx(fisher.predict_interval().to_numpy(), 1e-8)


def test_a_registered_family_works_by_name_in_the_command_line_and_saved_files(monkeypatch, tmp_path):
    monkeypatch.setitem(FAMILIES, "custom_gamma", type("Gamma", (CustomGamma,), {"name": "custom_gamma"})())
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(simulate_data()).write_csv("data.csv")
    main(["fit", "data.csv", "--formula", "y ~ x", "--family", "custom_gamma", "--out", "model.json"])
    loaded = rw.load("model.json")
    expected = rw.glm("y ~ x", simulate_data(), family="gamma").predict()
    assert loaded.family.name == "custom_gamma"
    assert loaded.predict(simulate_data()) == pytest.approx(expected, rel=1e-8)
