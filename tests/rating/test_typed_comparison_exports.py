"""Every export prices comparisons of ordered levels, numeric categories and dates as `Tariff.rate` does."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import ratewright as rw

LEVELS = ["low", "o'brien", "high"]
TERMS = [
    'I(risk >= "o\'brien")',
    "I(risk > prior_risk)",
    "I(power >= 9)",
    "doors",
    "I((doors > 4) * age)",
    'I(day > "29 Feb 2024")',
    'I(timestamp <= "2024-03-01")',
    "I(day < timestamp)",
    'I(zoned >= "2024-03-01")',
]


@pytest.fixture(scope="module")
def policies():
    generator = np.random.default_rng(0)
    row_count = 400

    def draw_timestamps():
        hours = generator.choice([-9000, -24, -3, 0, 0.001, 3, 24, 9000], row_count)
        return pl.Series([datetime(2024, 3, 1) + timedelta(hours=value) for value in hours.tolist()])

    return pl.DataFrame(
        {
            "y": generator.gamma(2, size=row_count),
            "age": generator.integers(1, 5, row_count),
            "risk": pl.Series(generator.choice(LEVELS, row_count)).cast(pl.Enum(LEVELS)),
            "prior_risk": generator.choice(LEVELS, row_count),
            "power": pl.Series(generator.integers(7, 13, row_count).astype(str)).cast(pl.Categorical),
            "doors": pl.Series(generator.choice(["3", "5", "10"], row_count)).cast(pl.Categorical),
            "day": draw_timestamps().cast(pl.Date),
            "timestamp": draw_timestamps(),
            "zoned": draw_timestamps().dt.replace_time_zone("America/St_Johns"),
        }
    )


@pytest.fixture(scope="module")
def tariff(policies):
    return rw.Tariff.from_models(rw.glm("y ~ " + " + ".join(TERMS), policies, family="gamma"))


def test_exports_agree_with_rate(tariff, policies, check_export):
    rows = policies.head(24).cast({"risk": pl.String, "power": pl.String, "doors": pl.String})
    rows = rows.cast({"power": pl.Int64}).with_columns(
        zoned=pl.when(pl.int_range(pl.len()) % 3 == 0)
        .then(pl.col("zoned").cast(pl.String))
        .when(pl.int_range(pl.len()) % 3 == 1)
        .then(pl.col("zoned").dt.convert_time_zone("Asia/Kolkata").cast(pl.String))
        .otherwise(pl.col("zoned").dt.replace_time_zone(None).cast(pl.String))
    )
    unpriced = [{"risk": "severe"}, {"prior_risk": "High"}]
    unpriced += [{name: None} for name in ["risk", "power", "day", "timestamp", "zoned"]]
    priced = [{"power": 100}, {"day": date(1960, 1, 31)}]
    changed = pl.DataFrame([rows.row(0, named=True) | item for item in unpriced + priced], rows.schema)
    rates = check_export(tariff, pl.concat([changed, rows]))
    assert np.flatnonzero(np.isnan(rates)).tolist() == list(range(len(unpriced)))


def test_workbook_reads_back(tariff, policies, tmp_path):
    tariff.to_excel(path := tmp_path / "tariff.xlsx")
    np.testing.assert_array_equal(rw.Tariff.read(path).rate(policies), tariff.rate(policies))


def test_exports_compare_two_columns_of_one_type(policies, check_export):
    policies = policies.with_columns(
        renewal_risk=pl.col("prior_risk").reverse(), renewed=pl.col("zoned").reverse()
    )
    formula = "y ~ I(prior_risk == renewal_risk) + I(zoned < renewed)"
    tariff = rw.Tariff.from_models(rw.glm(formula, policies, family="gamma"))
    rows = policies.head(24).select(tariff.columns).cast(pl.String)
    assert len(np.unique(check_export(tariff, rows))) == 4
