import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import polars as pl
import pytest
import sqlglot

import ratewright as rw


def assert_rates_equal(results, expected):
    np.testing.assert_allclose(np.array([row[-1] for row in sorted(results)], float), expected, rtol=1e-9)


def format_column_definitions(data):
    types = {pl.String: "TEXT", pl.Float64: "DOUBLE PRECISION", pl.Boolean: "BOOLEAN"}
    return ", ".join(
        '"{}" {}'.format(name.replace('"', '""'), types.get(kind, "BIGINT"))
        for name, kind in data.schema.items()
    )


def test_duckdb(export_case):
    data, expected = export_case.sample(None)
    with duckdb.connect() as database:
        database.register("my policies", data)
        actual = database.sql(export_case.tariff.to_sql("duckdb", table="my policies")).pl().sort("n")
    assert actual.columns == [*data.columns, "rate"]
    np.testing.assert_allclose(actual["rate"].to_numpy(), expected, rtol=1e-9)


def test_sqlite(export_case):
    data, expected = export_case.sample(min(len(export_case.rows), 5_000))
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE policies ({format_column_definitions(data)})")
        database.executemany(f"INSERT INTO policies VALUES ({','.join('?' * data.width)})", data.rows())
        assert_rates_equal(database.execute(export_case.tariff.to_sql("sqlite")), expected)


def test_sqlite_does_not_price_a_word_as_zero(motor):
    tariff = rw.Tariff.from_models(rw.glm("claims ~ band(age, [25])", motor, family="poisson"))
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE policies (n, age TEXT)")
        database.executemany("INSERT INTO policies VALUES (?, ?)", enumerate(["100", "", "n/a"]))
        assert_rates_equal(database.execute(tariff.to_sql("sqlite")), [tariff.base_rate, np.nan, np.nan])


def test_postgres(export_case, postgres):
    data, expected = export_case.sample(min(len(export_case.rows), 5_000))
    postgres.run(f"DROP TABLE IF EXISTS policies; CREATE TABLE policies ({format_column_definitions(data)})")
    postgres.run("COPY policies FROM STDIN WITH (FORMAT csv, HEADER)", stream=[data.write_csv()])
    assert_rates_equal(
        postgres.run(export_case.tariff.to_sql("postgresql", table="public.policies")), expected
    )


@pytest.mark.parametrize(
    ("dialect", "parser"),
    [("sqlserver", "tsql"), *((name, name) for name in ("snowflake", "bigquery", "spark"))],
)
def test_other_dialects_parse_and_mean_the_same(awkward, dialect, parser):
    tree = sqlglot.parse_one(awkward.tariff.to_sql(dialect), parser)
    for collation in list(tree.find_all(sqlglot.exp.Collate)):
        collation.replace(collation.this)
    data, expected = awkward.sample(200)
    with duckdb.connect() as database:
        database.register("policies", data)
        assert_rates_equal(database.sql(tree.sql("duckdb")).fetchall(), expected)


def test_an_unknown_dialect_is_named(bounded):
    with pytest.raises(rw.OptionError, match="Did you mean 'snowflake'"):
        bounded.tariff.to_sql("snowflak")
