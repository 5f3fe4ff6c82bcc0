import numpy as np
import polars as pl
import pytest

import ratewright as rw

POISSON = {"family": "poisson", "exposure": "exposure"}


@pytest.mark.parametrize("kind", ["hc0", "hc3"])
def test_sandwich_keeps_its_digits_on_a_raw_cubic_in_calendar_year(kind):
    rows = rw.datasets.motor(5_000).with_columns(year=2010 + pl.col("age") % 12)
    model = rw.glm("claims ~ year + I(year^2) + I(year^3)", rows, **POISSON)
    # The highest coefficient is the same in the centred cubic, whose plain matrices are well conditioned.
    x = np.vander(rows["year"].to_numpy() - 2015.0, 4)
    mean = model.predict()
    bread = np.linalg.inv(x.T * mean @ x)
    room = 1 - mean * np.sum(x @ bread * x, axis=1) if kind == "hc3" else 1
    sandwich = bread @ (x.T * ((rows["claims"].to_numpy() - mean) / room) ** 2 @ x) @ bread
    assert model.covariance(kind)[-1, -1] == pytest.approx(sandwich[0, 0], rel=1e-6)


def test_leverage_with_a_large_factor_equals_the_hat_matrix():
    rng = np.random.default_rng(0)
    zone = rng.integers(0, 300, 3_000)
    x = rng.normal(size=3_000)
    model = rw.glm("y ~ C(zone) + x", {"y": rng.normal(size=3_000), "zone": zone, "x": x}, family="gaussian")
    design = np.column_stack([zone[:, None] == np.unique(zone), x])
    assert model.leverage() == pytest.approx(np.sum(np.linalg.qr(design).Q ** 2, axis=1), rel=1e-9)


@pytest.mark.parametrize("held", [10, 4_000_000])
def test_clustered_errors_do_not_depend_on_how_many_sums_are_held(held, monkeypatch):
    monkeypatch.setattr("ratewright.model.sandwich.MAX_CLUSTER_SUMS", held)
    rows = rw.datasets.motor(45_000).with_columns(fleet=pl.col("policy_id") % 101)
    model = rw.glm("claims ~ age", rows, **POISSON)
    x = np.vander(rows["age"].to_numpy(), 2, increasing=True)
    mean = model.predict()
    scores = x.T * (rows["claims"].to_numpy() - mean)
    sums = np.linalg.solve(x.T * mean @ x, [np.bincount(rows["fleet"], score) for score in scores])
    assert model.covariance(cluster="fleet") == pytest.approx(sums @ sums.T * 101 / 100, rel=1e-8)
