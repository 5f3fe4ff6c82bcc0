"""Comparisons follow the type of the training column, however new rows store it."""

import operator
from datetime import UTC, date, datetime, time, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ratewright as rw
from ratewright.design.row_filter import filter_rows
from ratewright.io.open_source import open_data_source

OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
OPERATORS |= {"==": operator.eq, "!=": operator.ne}
LEVELS = ["low", "medium", "high"]
ROW_COUNT = 120
GENERATOR = np.random.default_rng(5)
DAYS = pd.Timestamp("2022-07-01") + pd.to_timedelta(GENERATOR.integers(-2, 3, ROW_COUNT), "D")
TIMESTAMPS = DAYS + pd.to_timedelta(GENERATOR.choice([0, 1, 12, 23], ROW_COUNT), "h")
FRAME = pd.DataFrame(
    {
        "y": GENERATOR.gamma(2, size=ROW_COUNT),
        "risk": pd.Categorical(GENERATOR.choice(LEVELS, ROW_COUNT), LEVELS, ordered=True),
        "prior_risk": pd.Categorical(GENERATOR.choice(LEVELS, ROW_COUNT), LEVELS, ordered=True),
        "power": pd.Categorical(GENERATOR.integers(7, 13, ROW_COUNT), ordered=True),
        "bonus": pd.Categorical(GENERATOR.integers(7, 13, ROW_COUNT), range(12, 6, -1), ordered=True),
        "size": pd.Categorical(GENERATOR.choice(["S", "M", "L"], ROW_COUNT)),
        "area": GENERATOR.choice(list("ABCD"), ROW_COUNT),
        "day": DAYS,
        "day_text": DAYS.strftime("%Y-%m-%d"),
        "month": DAYS.strftime("%Y-%m"),
        "timestamp": TIMESTAMPS,
        "zoned": TIMESTAMPS.tz_localize("Europe/Paris"),
        "fixed_offset": TIMESTAMPS.tz_localize(timezone(timedelta(hours=-5))),
    }
)
POLARS_FRAME = pl.DataFrame(
    {name: FRAME[name].tolist() for name in FRAME.columns.drop("fixed_offset")}
).with_columns(pl.col("risk", "prior_risk").cast(pl.Enum(LEVELS)), pl.col("day").cast(pl.Date))


def fit_comparison(comparison, data=FRAME):
    return rw.glm(f"y ~ I({comparison})", data, family="gamma")


def compute_group_means(is_selected):
    """The fitted values of a model with one boolean factor."""
    return FRAME["y"].groupby(np.asarray(is_selected)).transform("mean").to_numpy()


@pytest.mark.parametrize("sign", OPERATORS)
@pytest.mark.parametrize(
    ("name", "literal"),
    [
        ("risk", "medium"),
        ("power", 9),
        ("bonus", 9),
        ("area", "C"),
        *((name, "2022-07-01") for name in ["day", "day_text", "timestamp", "zoned", "fixed_offset"]),
        ("timestamp", "2022-07-01T12:00"),
        ("zoned", "2022-06-30 23:00Z"),
    ],
)
def test_comparison_with_a_literal_matches_pandas(name, literal, sign):
    expected = compute_group_means(OPERATORS[sign](FRAME[name], literal))
    for data in [FRAME] if name in ("bonus", "fixed_offset") else [FRAME, POLARS_FRAME]:
        np.testing.assert_allclose(fit_comparison(f"{name} {sign} {literal!r}", data).predict(), expected)


@pytest.mark.parametrize(
    ("comparison", "is_selected"),
    [
        ('"medium" > risk', FRAME["risk"] == "low"),
        ("risk > prior_risk", FRAME["risk"] > FRAME["prior_risk"]),
        ("power > 9.5", FRAME["power"].astype(int) > 9.5),
        ("power > 5 + y * 2", FRAME["power"].astype(int) > 5 + FRAME["y"] * 2),
        ('month >= "2022-07"', DAYS.month == 7),
        ("timestamp > day", TIMESTAMPS > DAYS),
        ("zoned == day_text", TIMESTAMPS == DAYS),
        ('as.Date(zoned) <= "2022-07-01"', DAYS <= "2022-07-01"),
        ('day >= as.Date("2022-07-01")', DAYS >= "2022-07-01"),
        ('ordered(size, ["S", "M", "L"]) >= "M"', FRAME["size"] != "S"),
        ('(size == "S") | (size == "XS")', FRAME["size"] == "S"),
        ('timestamp >= "1 Jul 2022 1:00 pm"', TIMESTAMPS >= "2022-07-01 13:00"),
        *(
            (f'day >= "{literal}"', DAYS >= "2022-06-30")
            for literal in [
                "2022-6-30",
                "2022/06/30",
                "20220630",
                "30.6.2022",
                "6/30/2022",
                "June 30th, 2022",
            ]
        ),
    ],
)
def test_other_operands(comparison, is_selected):
    np.testing.assert_allclose(fit_comparison(comparison).predict(), compute_group_means(is_selected))


def test_times_of_day_are_compared_as_times():
    data = {"y": [1.0, 2.0, 4.0, 6.0], "hour": pl.Series([time(8), time(9), time(10), time(23)])}
    np.testing.assert_allclose(fit_comparison('hour > "9:30"', data).predict(), [1.5, 1.5, 5, 5])


@pytest.mark.parametrize(
    ("comparison", "message"),
    [
        ('risk >= "meduim"', "is not one of the levels.*Did you mean 'medium'"),
        ('risk == "severe"', "is not one of the levels"),
        ('size == "m"', "no row has.*write 'M'"),
        ('size >= "M"', r"size has no declared order.*ordered\(size"),
        ("risk > 1", "compares text with a number"),
        ("power > bonus", "different orders"),
        ('day > "01/07/2022"', "not an unambiguous date"),
        ('day > "30/06/22"', "not an unambiguous date"),
        ('day > "2022-02-30"', "not an unambiguous date"),
        ("day > 2022 - 7 - 1", "Quote the date"),
        ('day > "2022-07-01 12:00"', "has a time of day"),
        ('timestamp > "2022-07-01 12:00+02:00"', "no time zone"),
        ('ordered(size, ["S", "M"]) > "S"', "needs size to be one of the levels 'S' and 'M'"),
        ("as.Date(day)", "only be one side of a comparison"),
    ],
)
def test_ambiguous_comparison_is_an_error(comparison, message):
    for data in (FRAME, dict(FRAME.items())):
        with pytest.raises(rw.RatewrightError, match=message):
            fit_comparison(comparison, data)


def test_meaning_survives_saving_and_other_storage_types(tmp_path):
    terms = 'I(risk >= "medium") + I(power >= 9) + I(day > "2022/7/1") + I(zoned < "2022-07-01")'
    terms += ' + I(timestamp > "2022-07-01 12:00")'
    model = rw.glm(f"y ~ {terms}", FRAME, family="gamma")
    assert " + ".join(model.terms) == terms
    model.save(tmp_path / "model.json")
    loaded = rw.load(tmp_path / "model.json")
    rw.Tariff.from_models(loaded).export(tmp_path / "tariff.json")
    tariff = rw.Tariff.read(tmp_path / "tariff.json")
    assert 'risk >= "medium"' in tariff.tables
    POLARS_FRAME.write_csv(tmp_path / "quotes.csv")
    variants = [
        POLARS_FRAME.cast(pl.String),
        POLARS_FRAME.cast({"risk": pl.String}).cast({"risk": pl.Enum(sorted(LEVELS))}),
        POLARS_FRAME.with_columns(pl.col("zoned").dt.convert_time_zone("Asia/Tokyo"), day="timestamp"),
        POLARS_FRAME.with_columns(zoned="timestamp"),
        FRAME.to_dict("records"),
        tmp_path / "quotes.csv",
    ]
    for data in variants:
        np.testing.assert_allclose(loaded.predict(data), model.predict())
        np.testing.assert_allclose(tariff.rate(data), model.predict())
    quote = {"risk": "high", "power": 13, "day": date(2030, 1, 1), "zoned": datetime(2030, 1, 1, tzinfo=UTC)}
    quote["timestamp"] = datetime(2030, 1, 1)
    np.testing.assert_allclose(tariff.rate(quote), loaded.predict(quote))
    with pytest.raises(rw.DataError, match="needs risk to be one of the levels"):
        loaded.predict(quote | {"risk": "severe"})
    with pytest.raises(rw.DataError, match="no price"):
        tariff.rate(quote | {"risk": "severe"})


def test_response_offset_and_added_terms_keep_the_order():
    text_frame = FRAME.astype({"risk": str, "prior_risk": str})
    model = rw.glm('I(risk >= "medium") ~ offset(0.5 * (prior_risk < "high"))', FRAME, family="binomial")
    indicators = FRAME.assign(y=FRAME["risk"] >= "medium", x=0.5 * (FRAME["prior_risk"] < "high"))
    expected = rw.glm("y ~ offset(x)", indicators, family="binomial").predict()
    np.testing.assert_allclose(model.predict(text_frame), expected)
    np.testing.assert_allclose(model.update(data=text_frame).predict(), expected)
    null_model = rw.glm("y ~ 1", FRAME, family="gamma")
    updated = null_model.update('~ I(risk >= "medium")')
    np.testing.assert_allclose(updated.predict(text_frame), compute_group_means(FRAME["risk"] >= "medium"))
    assert null_model.spec.column_types == {}


def test_stepwise_search_keeps_the_order():
    data = FRAME.assign(y=FRAME["y"] * np.where(FRAME["risk"] >= "medium", 10, 1))
    selected = rw.step(rw.glm("y ~ 1", data, family="gamma"), upper='I(risk >= "medium")').model
    expected = fit_comparison('risk >= "medium"', data).predict()
    np.testing.assert_allclose(selected.predict(data.astype({"risk": str})), expected, rtol=1e-6)


def test_where_follows_the_column_types():
    table = filter_rows(open_data_source(POLARS_FRAME.lazy()), '(risk >= "medium") & (day <= "2022-7-1")')
    positions = np.concatenate([batch.row_index_array for batch in table.read_batches(["y"])])
    assert positions.tolist() == FRAME.query('risk >= "medium" and day <= "2022-07-01"').index.tolist()
