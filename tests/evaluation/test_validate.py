import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats

import ratewright as rw
from ratewright.evaluation import sorted_aggregates
from ratewright.io import data_source as tables

OPTIONS = {"family": "poisson", "exposure": "exposure"}


@pytest.fixture(scope="module")
def model(motor):
    return rw.glm("claims ~ area + band(age, [25, 60])", motor, **OPTIONS)


@pytest.fixture(scope="module")
def holdout():
    return rw.datasets.motor(3_000, seed=2)


def compute_pairwise_gini(rate, exposure, claims):
    """The chance that a claim is rated above a unit of exposure, less the chance that it is rated below."""
    return claims @ np.sign(rate[:, None] - rate) @ exposure / (claims.sum() * exposure.sum())


def test_held_out_figures_equal_their_definitions(model, holdout):
    metrics = pytest.importorskip("sklearn.metrics")
    check = rw.validate(model, holdout)
    mu = model.predict(holdout)
    claims = holdout["claims"].to_numpy()
    exposure = holdout["exposure"].to_numpy()
    assert check.deviance == pytest.approx(len(mu) * metrics.mean_poisson_deviance(claims, mu))
    explained = metrics.d2_tweedie_score(claims / exposure, mu / exposure, sample_weight=exposure, power=1)
    assert check.deviance_explained == pytest.approx(explained)
    assert check.balance == pytest.approx(claims.sum() / mu.sum())
    assert check.gini == pytest.approx(
        compute_pairwise_gini(model.predict(holdout, "rate"), exposure, claims), abs=1e-12
    )


def test_a_flat_rate_has_no_lift_however_the_rows_are_sorted(motor):
    check = rw.validate(rw.glm("claims ~ 1", motor.sort("claims"), **OPTIONS))
    assert check.gini == pytest.approx(0, abs=1e-12)
    assert_allclose(check.lift()["actual"], motor["claims"].sum() / motor["exposure"].sum())


def test_lift_shares_a_tie_between_bins():
    data = {"zone": ["a", "a", "a", "b"], "claims": [0, 3, 0, 5], "exposure": [1.0] * 4}
    check = rw.validate(rw.glm("claims ~ zone", data, **OPTIONS))
    assert_allclose(check.lift(2).select("exposure", "actual"), [[2, 1], [2, 3]])
    assert_allclose(check.lorenz(4)["actual"], [0, 1 / 8, 2 / 8, 3 / 8, 1])
    assert_allclose(check.calibration().select("exposure", "expected"), [[3, 1], [1, 5]])


def test_by_a_column_outside_the_model_has_exact_poisson_intervals(model, holdout):
    sums = (
        holdout.with_columns(mu=model.predict(holdout))
        .group_by("fuel")
        .agg(pl.sum("claims", "mu", "exposure"))
    )
    claims, mu, exposure = sums.sort("fuel").drop("fuel").to_numpy().T
    table = rw.validate(model, holdout).by("fuel", level=0.9)
    assert table["level"].to_list() == ["petrol", "diesel", "electric"]
    assert_allclose(table["ratio"], claims / mu)
    assert_allclose(table["residual"], (claims - mu) / np.sqrt(mu))
    assert_allclose(table["lower"], stats.chi2.ppf(0.05, 2 * claims) / 2 / exposure)
    assert_allclose(table["upper"], stats.chi2.ppf(0.95, 2 * claims + 2) / 2 / exposure)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "lognormal"])
def test_intervals_cover_the_true_mean(family):
    rng = np.random.default_rng(0)
    n = 60_000
    y = {"gaussian": rng.normal(2, 1, n), "gamma": rng.gamma(2, 1, n), "lognormal": rng.lognormal(0, 1, n)}[
        family
    ]
    truth = np.exp(0.5) if family == "lognormal" else 2
    table = rw.validate(rw.glm("y ~ 1", {"y": y, "cell": np.arange(n) % 600}, family=family)).by("cell", 600)
    assert 0.925 < ((table["lower"] < truth) & (table["upper"] > truth)).mean() < 0.975


def test_numbers_are_banded_in_order_with_missing_values_last(model, holdout):
    data = holdout.with_columns(pl.when(pl.col("bonus") > 0).then("value").alias("value"))
    table = rw.validate(model, data).by("value", bins=5)
    starts = [float(level.split(" to ")[0].replace(",", "")) for level in table["level"][:5]]
    assert starts == sorted(starts) and table["level"][5] == "(missing)"
    assert table["exposure"][5] == pytest.approx(holdout.filter(bonus=0)["exposure"].sum())
    assert_allclose(table["exposure"][:5], table["exposure"][:5].mean(), rtol=0.02)


def test_by_a_factor_or_an_input_of_the_model(motor):
    model = rw.glm("claims ~ band(age, [25, 60]) + log(premium / value)", motor, **OPTIONS)
    table = rw.validate(model).by("band(age, [25, 60])")
    assert table["level"].to_list() == ["(-inf, 25)", "[25, 60)", "[60, inf)"]
    assert_allclose(table["ratio"], 1)
    assert rw.validate(model).by("log(premium / value)", bins=4).height == 4


def test_counts_rates_and_repeated_rows_agree(motor):
    data = motor.head(3_000).with_columns(times=pl.col("policy_id") % 3 + 1)
    repeated = data[np.repeat(np.arange(data.height), data["times"])]
    counts = rw.validate(rw.glm("claims ~ area", repeated, **OPTIONS))
    model = rw.glm(
        "I(claims / exposure) ~ area", data, family="poisson", weights="exposure", frequency_weights="times"
    )
    rates = rw.validate(model)
    assert (rates.gini, rates.n_obs) == pytest.approx((counts.gini, counts.n_obs))
    assert_frame_equal(rates.by("age"), counts.by("age"))
    assert_allclose(rates.versus(counts.model)["deviance"], counts.deviance)
    assert_allclose(counts.versus(model)["deviance"], counts.deviance)


def test_a_challenger_may_be_a_model_a_vector_or_a_column(model, motor, holdout):
    other = rw.glm("claims ~ body + value", motor, **OPTIONS)
    check = rw.validate(model, holdout)
    theirs = other.predict(holdout)
    table = check.double_lift(other, bins=2)
    assert_frame_equal(table, check.double_lift(theirs, bins=2))
    with_column = rw.validate(model, holdout.with_columns(rival=other.predict(holdout, "rate")))
    assert_frame_equal(table, with_column.double_lift("rival", bins=2, kind="rate"))
    ordered = holdout.with_columns(theirs=theirs, ratio=theirs / model.predict(holdout)).sort("ratio")
    low = ordered.filter(pl.col("exposure").cum_sum() <= pl.col("exposure").sum() / 2)
    assert table["challenger"][0] == pytest.approx(low["theirs"].sum() / low["exposure"].sum(), rel=1e-3)
    other_result = rw.validate(other, holdout)
    assert check.versus(theirs).row(1)[1:] == pytest.approx(
        (other_result.deviance, other_result.deviance_explained, other_result.balance, other_result.gini)
    )


def test_an_invalid_challenger_is_refused(model, holdout):
    check = rw.validate(model, holdout)
    with pytest.raises(rw.DataError, match="3,000 rows"):
        check.double_lift([1.0, 2.0])
    with pytest.raises(rw.DataError, match=r"1 row \(row 8\)"):
        check.double_lift(np.where(np.arange(3_000) == 7, np.nan, 1.0))


def test_rows_with_no_claims_or_none_at_all(model, holdout):
    check = rw.validate(model, holdout.filter(claims=0))
    assert check.balance == 0 and np.isnan(check.gini) and "Balance" in str(check)
    with pytest.raises(rw.DataError, match="no rows"):
        rw.validate(model, holdout.head(0))


def test_beyond_the_exact_size_the_bins_are_bounded_and_ignore_partitioning(motor, monkeypatch):
    model = rw.glm("claims ~ age + value", motor, **OPTIONS)
    exact = rw.validate(model)
    monkeypatch.setattr(sorted_aggregates, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(sorted_aggregates, "MAX_DISTINCT_KEYS", 1_500)
    one_chunk = rw.validate(model)
    monkeypatch.setattr(tables, "CHUNK_ROWS", 700)
    chunked = rw.validate(model)
    assert len(one_chunk.ranking.keys) <= 1_500 < len(exact.ranking.keys)
    assert one_chunk.gini == pytest.approx(exact.gini, abs=1e-4)
    assert_allclose(chunked.ranking.totals, one_chunk.ranking.totals)


def test_merging_by_ranges_equals_one_sort(monkeypatch):
    rng = np.random.default_rng(0)
    exact = np.where(rng.random(60_000) < 0.3, rng.integers(-2, 3, 60_000), rng.normal(size=60_000))
    keys = exact * (1 + 2e-16 * rng.integers(0, 4, 60_000))
    sizes = rng.random(60_000)
    monkeypatch.setattr(sorted_aggregates, "CHUNK_ROWS", 1_024)
    chunked = rw.execution.datasets.LocalDataset(
        [[rows] for rows in np.split(np.arange(60_000), [0, 10, 20_000])].__iter__
    )
    result = sorted_aggregates.aggregate_by_key(chunked, lambda rows: (keys[rows], sizes[rows]))
    expected = pl.DataFrame({"key": exact, "size": sizes}).group_by("key").sum().sort("key")
    assert_allclose(result.keys, expected["key"], rtol=1e-14)
    assert_allclose(result.totals[0], expected["size"], rtol=1e-12)


def test_tables_by_many_factors_take_no_more_passes_than_one(motor, monkeypatch):
    check = rw.validate(rw.glm("claims ~ area + body + gender", motor, **OPTIONS))
    passes = []
    original = rw.execution.datasets.LocalDataset.map_partitions
    monkeypatch.setattr(
        rw.execution.datasets.LocalDataset,
        "map_partitions",
        lambda *given: passes.append(1) or original(*given),
    )
    check.by("area")
    one = len(passes)
    check.by_each(["area", "body", "gender"])
    assert len(passes) == 2 * one


def test_only_bands_that_look_alike_get_more_digits(model, holdout):
    values = np.resize([1.23456, 2.34567, 5.00001, 5.00002, 5.00003, 5.00004, 7.0, 999.7], 3_000)
    table = rw.validate(model, holdout.with_columns(x=values, exposure=1)).by("x", bins=4)
    assert table["level"].to_list() == [
        "1.23 to 2.35",
        "5.00001 to 5.00002",
        "5.00003 to 5.00004",
        "7 to 1000",
    ]


def test_a_challenger_cannot_give_a_probability_above_one(holdout):
    check = rw.validate(rw.glm("lapsed ~ age", holdout, family="binomial"))
    with pytest.raises(rw.DataError, match=r"above 1 or infinite in 1 row \(row 8\)"):
        check.versus(np.where(np.arange(3_000) == 7, 1.5, 0.1))


@pytest.mark.parametrize("name", ["qq", "mean_variance", "relativities", "path", "frontier", "trail"])
def test_a_chart_of_the_wrong_type_names_the_expected_type(model, name):
    with pytest.raises(rw.RatewrightError, match="Give"):
        getattr(rw.plot, name)(rw.validate(model))


def test_streamed_rows_give_the_same_tables(model, holdout):
    streamed = rw.validate(model, holdout.lazy())
    held = rw.validate(model, holdout)
    assert streamed.gini == pytest.approx(held.gini, abs=1e-12)
    assert_frame_equal(streamed.by("value"), held.by("value"))
    assert_frame_equal(streamed.double_lift("premium"), held.double_lift("premium"))


def test_tasks_capture_no_model_or_table(model, holdout, monkeypatch):
    cloudpickle = pytest.importorskip("cloudpickle")
    sizes = []
    lapse = rw.glm("lapsed ~ price_change", holdout, family="binomial")
    for name in ("map", "map_partitions"):
        original = getattr(rw.execution.datasets.LocalDataset, name)

        def measured(self, function, original=original):
            sizes.append(len(cloudpickle.dumps(function, pickle.HIGHEST_PROTOCOL)))
            return original(self, function)

        monkeypatch.setattr(rw.execution.datasets.LocalDataset, name, measured)
    check = rw.validate(model, holdout)
    check.by_each(["fuel", "value", "area"]), check.double_lift(model), check.versus("premium", "rate")
    (
        rw.diagnose(model),
        rw.diagnose(lapse),
        rw.classify(lapse),
        rw.plot.qq(model),
        rw.plot.mean_variance(model),
    )
    assert max(sizes) < 50_000
