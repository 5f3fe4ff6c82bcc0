"""`rw.split`, in which a row with a frequency weight of n is split, and checked, as n rows are."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ratewright as rw


@pytest.fixture(scope="module")
def counted(motor):
    copies = np.random.default_rng(0).choice([0, 1, 2, 30], 1_500)
    return motor.head(1_500).with_columns(n=pl.Series(copies, dtype=pl.UInt8))


def expand_rows(frame):
    return frame[np.repeat(np.arange(frame.height), frame["n"])]


@pytest.mark.parametrize("stratify", [None, "area"])
def test_copies_are_conserved_and_divided_in_proportion(counted, stratify):
    training, test = rw.split(counted, 0.25, stratify=stratify, frequency_weights="n")
    assert test["n"].sum() == round(0.25 * counted["n"].sum()) and test["n"].min() > 0
    assert training.schema == test.schema == counted.schema
    totals = pl.concat([training, test]).group_by("policy_id").agg(pl.sum("n")).sort("policy_id")
    assert totals["n"].to_list() == counted.sort("policy_id")["n"].to_list()
    for area in counted["area"].unique() if stratify else []:
        assert test.filter(area=area)["n"].sum() == pytest.approx(
            counted.filter(area=area)["n"].sum() / 4, abs=1.5
        )
    from_pandas = rw.split(counted.to_pandas(), 0.25, stratify=stratify, frequency_weights="n")[1]
    assert from_pandas["n"].tolist() == test["n"].to_list() and from_pandas["n"].dtype == np.uint8


def test_a_rows_test_copies_are_hypergeometric():
    data = pl.DataFrame({"row": [0, 1], "n": [40, 60]})
    draws = [rw.split(data, 0.3, frequency_weights="n", seed=seed)[1]["n"][0] for seed in range(300)]
    assert np.mean(draws) == pytest.approx(12, abs=0.4)
    assert np.var(draws) == pytest.approx(30 * 0.4 * 0.6 * 70 / 99, rel=0.25)


@pytest.mark.parametrize("options", [{"time": "age"}, {"groups": "area"}])
def test_groups_and_times_are_cut_where_the_expanded_rows_are(counted, options):
    counted = counted.with_columns(n=pl.col("n") * (1 + 3 * (pl.col("age") > 60)).cast(pl.UInt8))
    test = rw.split(counted, frequency_weights="n", **options)[1]
    assert_frame_equal(expand_rows(test), rw.split(expand_rows(counted), **options)[1])


@pytest.mark.parametrize("value", [None, -1.0, 1.5, np.inf])
def test_invalid_counts_are_refused(value):
    with pytest.raises(rw.DataError, match=r"n is missing, negative.*row 2"):
        rw.split({"n": [3.0, value, 2.0]}, frequency_weights="n")


def test_checks_equal_those_of_the_expanded_rows(counted):
    weighted = rw.glm("lapsed ~ area + age", counted, family="binomial", frequency_weights="n")
    expanded = rw.glm("lapsed ~ area + age", expand_rows(counted), family="binomial")
    pairs = [(weighted, counted), (expanded, expand_rows(counted))]
    for tabulate in (
        lambda model, rows: rw.validate(model, rows).lift(),
        lambda model, rows: rw.validate(model, rows).by("value"),
        lambda model, rows: rw.validate(model, rows).calibration(),
        lambda model, rows: rw.validate(model, rows).versus(model.update("~ age")),
        lambda model, rows: rw.classify(model, rows).roc,
        lambda model, rows: pl.DataFrame({"error": [rw.classify(model).auc_std_error]}),
        lambda model, rows: rw.diagnose(model, ["body"]).table,
        lambda model, rows: rw.plot.mean_variance(model).data,
        lambda model, rows: rw.plot.qq(model, "deviance").data,
        lambda model, rows: rw.cross_validate(model, time="age").folds,
    ):
        assert_frame_equal(*(tabulate(*pair) for pair in pairs))
    counts = [model.update("claims ~ .", family="poisson") for model, _ in pairs]
    assert_frame_equal(*(rw.dispersion_test(model).table for model in counts))
    assert_frame_equal(*(rw.diagnose(model).table for model in counts))


def test_split_respects_size_seed_groups_strata_and_time(motor):
    train, test = rw.split(motor, 0.25, seed=3)
    assert (len(test), len(train), len({*train["policy_id"], *test["policy_id"]})) == (5_000, 15_000, 20_000)
    assert test.equals(rw.split(motor, 0.25, seed=3)[1])
    assert not test.equals(rw.split(motor, 0.25, seed=4)[1])
    train, test = rw.split(motor, groups="postcode")
    assert not set(train["postcode"]) & set(test["postcode"])
    assert len(test) == pytest.approx(4_000, rel=0.1)
    assert rw.split(motor, stratify="lapsed")[1]["lapsed"].sum() == pytest.approx(
        motor["lapsed"].sum() / 5, abs=1
    )
    dated = motor.with_columns(start=pl.date("year", 1 + pl.col("policy_id") % 12, 1))
    for time in ("year", "start"):
        train, test = rw.split(dated, time=time)
        assert train[time].max() < test[time].min()
    assert list(rw.split(motor.to_pandas(), 0.25)[1].columns) == motor.columns


@pytest.mark.parametrize("option", ["groups", "stratify", "time", "frequency_weights"])
def test_an_empty_column_name_is_no_column(counted, option):
    assert_frame_equal(rw.split(counted, **{option: ""})[1], rw.split(counted)[1])
