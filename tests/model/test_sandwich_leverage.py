"""A sandwich is NaN for the coefficients that depend on a row or cluster with leverage 1, and only those."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ratewright as rw

REFERENCE = json.loads(Path(__file__).with_name("sandwich_leverage.json").read_text())
ROWS = pl.DataFrame(REFERENCE["rows"], strict=False)
KINDS = {"hc0": {"kind": "hc0"}, "hc3": {"kind": "hc3"}, "cluster": {"cluster": "fleet"}}


def find_undefined_names(model, **options):
    with pytest.warns(rw.FitWarning, match="leverage 1"):
        variances = model.covariance(**options).diagonal()
    return model.coefficients.filter(np.isnan(variances))["name"].to_list()


@pytest.mark.parametrize("kind", KINDS)
def test_other_coefficients_equal_r(kind):
    model = rw.glm("claims ~ x + area", ROWS, family="poisson", base_level="first")
    with pytest.warns(rw.FitWarning, match="NaN for areaE. "):
        covariance = model.covariance(**KINDS[kind])
    assert np.isnan(covariance[-1]).all()
    assert np.isnan(covariance[:, -1]).all()
    assert covariance[:-1, :-1] == pytest.approx(np.array(REFERENCE[kind]), rel=1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_base_level_with_one_row_affects_every_contrast(kind):
    model = rw.glm('claims ~ x + C(area, base="E")', ROWS, family="poisson")
    expected = [name for name in model.coefficients["name"] if name != "x"]
    assert find_undefined_names(model, **KINDS[kind]) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_numeric_indicator_beside_penalized_terms(kind):
    rows = ROWS.with_columns(flag=(pl.col("area") == "E").cast(float))
    model = rw.glm("claims ~ flag + s(x) + credibility(fleet, strength=1)", rows, family="poisson")
    assert find_undefined_names(model, **KINDS[kind]) == ["flag"]


@pytest.mark.parametrize("seed", range(5))
def test_only_levels_within_one_cluster_are_undefined(seed):
    rng = np.random.default_rng(seed)
    zone = np.repeat(np.arange(40), 6)
    is_nested = (rng.random(40) < 0.3) & (np.arange(40) > 0)
    fleet = np.where(is_nested[zone], zone % 7, (zone + np.arange(240) % 2) % 7)  # Fewer than coefficients.
    rows = {"y": rng.gamma(3, 1, 240), "x": rng.normal(size=240), "zone": zone, "fleet": fleet}
    model = rw.glm("y ~ x + C(zone)", rows, family="gamma", base_level="first")
    expected = [f"C(zone){index}" for index in np.flatnonzero(is_nested)]
    assert find_undefined_names(model, cluster="fleet") == expected
