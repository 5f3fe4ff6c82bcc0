"""Tariffs that between them use all that an export must translate, each with rows that it must refuse."""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pg8000.native
import polars as pl
import pypmml
import pytest
import sqlglot
from rating.calculator_sheet import read_calculator_rates, recalculate_workbook

import ratewright as rw

AWKWARD = [
    "O'Brien",
    "=1+1",
    "<a>",
    "007",
    "7",
    'say "hi"',
    "a\\b",
    "Zoë ",
    "zoë ",
    "a*",
    "NA",
    "<r>x</r>",
    "%s :x",
]


@dataclass(frozen=True)
class Case:
    tariff: rw.Tariff
    rows: pl.DataFrame
    refused: pl.DataFrame

    def sample(self, count):
        """Some rows and all the refused ones, numbered, and their rates: NaN for the refused."""
        rows = self.rows if count is None else self.rows.sample(count, seed=0)
        data = pl.concat([rows, self.refused], how="vertical_relaxed").with_row_index("n")
        return data, np.r_[self.tariff.rate(rows), np.full(len(self.refused), np.nan)]


def build_case(tariff, data, invalid_changes):
    rows = data.select(tariff.columns).with_columns(pl.col(pl.Enum, pl.Categorical).cast(pl.String))
    refused = [
        rows.head(1).with_columns(
            pl.lit(value, rows.schema[name]).alias(name) for name, value in changes.items()
        )
        for changes in invalid_changes
    ]
    return Case(tariff, rows, pl.concat(refused))


def build_checked_tariff(policies, counts, amounts, exposure, right):
    frequency = rw.glm(f"{counts} ~ {right[0]}", policies, family="poisson", exposure=exposure)
    claims = policies.filter(pl.col(amounts) > 0)
    severity = rw.glm(f"I({amounts} / {counts}) ~ {right[1]}", claims, family="gamma", weights=counts)
    tariff = rw.Tariff.from_models(frequency, severity)
    expected = frequency.predict(policies, "rate") * severity.predict(policies)
    assert np.abs(tariff.rate(policies) / expected - 1).max() <= 0.001
    return tariff


@pytest.fixture(scope="session")
def awkward(motor):
    number = pl.col("policy_id")
    data = motor.with_columns(
        pl.Series('owner\'s "name"', AWKWARD).gather(np.arange(len(motor)) % len(AWKWARD)),
        pl.when(number % 7 > 0).then("fuel"),
        pl.when(number % 11 > 0).then("vehicle_age"),
        garaged=number % 3 == 0,
    ).filter((pl.col("area") != "F") | (pl.col("gender") != "F"))
    with pytest.warns(rw.FitWarning):
        first = rw.glm(
            'claims ~ `owner\'s "name"` + area * gender + C(fuel, missing="none") + garaged + C(year) '
            '+ band(vehicle_age, [3, 10], missing="none") + log(value):gender + I(age >= 60)',
            data,
            family="poisson",
            exposure="exposure",
        )
    second = rw.glm(
        'claims ~ price_change * bonus + I(sqrt(value) / clip(age, 20, 70)) + I((body == "van") | !garaged) '
        "+ band(log1p(value) - hinge(age, 50)^2 / exp(abs(-6)), [9])",
        data,
        family="poisson",
        exposure="exposure",
    )
    tariff = rw.Tariff.from_perils({"own damage": first, "theft": second}, beyond="flat").rebalance(
        data, 1e6, fixed_expense=9
    )
    data = data.with_columns(
        pl.col("value") * pl.when(number % 5 == 0).then(9.5).otherwise(1), pl.col("bonus") - 0.5
    )
    invalid_changes = [
        *({'owner\'s "name"': name} for name in ["o'brien", "07", "Zoë", "ab", None]),
        *({name: None} for name in ["garaged", "year", "age", "body", "bonus"]),
        {"area": "F", "gender": "F"},
        {"fuel": "coal"},
        {"year": 2030},
        {"value": -5},
    ]
    return build_case(tariff, data, invalid_changes)


@pytest.fixture(scope="session")
def bounded(motor):
    model = rw.glm("claims ~ log(value)", motor, family="poisson", exposure="exposure")
    ends = motor.filter(pl.col("value").is_in([motor["value"].min(), motor["value"].max(), 15_000.0]))
    return build_case(rw.Tariff.from_models(model, beyond="error"), ends, [{"value": 1}, {"value": 1e7}])


@pytest.fixture(scope="session")
def french(public):
    costs = (
        public("freMTPL2sev").group_by("IDpol").agg(Cost=pl.col("ClaimAmount").clip(0, 1e5).sum(), N=pl.len())
    )
    data = public("freMTPL2freq").join(costs, on="IDpol", how="left", maintain_order="left").fill_null(0)
    right = (
        "ns(DrivAge, df=5) + band(VehAge, [1, 11]) * VehGas + VehBrand + Region + log(Density) + BonusMalus",
        "band(VehAge, [5]) + DrivAge + VehBrand + log(Density)",
    )
    return build_case(
        build_checked_tariff(data, "N", "Cost", "Exposure", right),
        data,
        [{"Region": "Mars"}, {"Density": None}],
    )


@pytest.fixture(scope="session")
def australian(public):
    data = public("dataCar")
    right = ("C(agecat) + area + veh_body + bs(veh_value, df=4)", "agecat + gender + area")
    return build_case(
        build_checked_tariff(data, "numclaims", "claimcst0", "exposure", right),
        data,
        [{"agecat": 7}, {"area": None}],
    )


@pytest.fixture(params=["awkward", "bounded", "french", "australian"])
def export_case(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def postgres():
    """A server of the test's own, on loopback."""
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb") if os.name == "posix" else []
    actual = shutil.which("initdb") or max(debian, default=None)
    if actual is None:
        pytest.skip("PostgreSQL is not installed")
    programs = Path(actual).resolve().parent
    user = "nobody" if hasattr(os, "geteuid") and not os.geteuid() else None
    with tempfile.TemporaryDirectory() as directory, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        if user:  # PostgreSQL refuses to run as root.
            shutil.chown(directory, user)

        def run(program, *arguments):
            command = [programs / program, "-D", Path(directory, "data"), *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        with Path(directory, "data", "postgresql.conf").open("a") as settings:
            settings.write(
                f"port={port}\nlisten_addresses='127.0.0.1'\nunix_socket_directories=''\nfsync=off\n"
            )
        run("pg_ctl", "-w", "-l", Path(directory, "log"), "start")
        try:
            with pg8000.native.Connection("test", "127.0.0.1", "postgres", port) as connection:
                yield connection
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")


@pytest.fixture(scope="session")
def scorer():
    if not shutil.which("java"):
        pytest.skip("the PMML scorer needs Java")
    yield pypmml.Model
    pypmml.Model.close()


SQL_DIALECTS = ["duckdb", "sqlite", "postgres", "sqlserver", "snowflake", "bigquery", "spark"]


def rate_with_sql(request, dialect, tariff, data):
    """Run the tariff's query. A dialect with no local server is transpiled for DuckDB."""
    query = tariff.to_sql(dialect)
    data = data.with_row_index("row_index")
    types = {pl.Float64: "DOUBLE PRECISION", pl.Int64: "BIGINT", pl.UInt32: "BIGINT", pl.Boolean: "BOOLEAN"}
    types |= {pl.Date: "DATE", pl.Datetime: "TIMESTAMP"}
    definitions = (f'"{name}" {types.get(dtype.base_type(), "TEXT")}' for name, dtype in data.schema.items())
    create_table = f"CREATE TABLE policies ({', '.join(definitions)})"
    if dialect == "postgres":
        connection = request.getfixturevalue("postgres")
        connection.run(f"DROP TABLE IF EXISTS policies; {create_table}")
        connection.run("COPY policies FROM STDIN WITH (FORMAT csv, HEADER)", stream=[data.write_csv()])
        rows = connection.run(query)
    elif dialect == "sqlite":
        values = data.with_columns(pl.col(pl.Date, pl.Datetime).cast(pl.String)).rows()
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute(create_table)
            connection.executemany(f"INSERT INTO policies VALUES ({','.join('?' * data.width)})", values)
            rows = connection.execute(query).fetchall()
    else:
        if dialect != "duckdb":
            tree = sqlglot.parse_one(query, {"sqlserver": "tsql"}.get(dialect, dialect))
            for collation in list(tree.find_all(sqlglot.exp.Collate)):
                collation.replace(collation.this)
            query = tree.sql("duckdb")
        with duckdb.connect() as connection:
            connection.register(
                "policies", data.fill_nan(None) if dialect == "sqlserver" else data
            )  # No NaN.
            rows = connection.sql(query).fetchall()
    rates = [row[-1] for row in sorted(rows)]
    assert not any(rate is not None and np.isnan(rate) for rate in rates)
    return np.array(rates, float)


def rate_with_calculator(directory, tariff, data):
    path = directory / "calculator.xlsx"
    tariff.to_excel(path, quotes=data)
    return read_calculator_rates(recalculate_workbook(path, directory))


def rate_or_nan(tariff, quote):
    try:
        return tariff.rate(quote)[0]
    except rw.DataError:
        return np.nan


@pytest.fixture(params=[*SQL_DIALECTS, "pmml", "calculator"])
def check_export(request, tmp_path_factory):
    """A function that asserts that one export agrees with `Tariff.rate`, and returns the rates."""

    def check(tariff, data):
        directory = tmp_path_factory.getbasetemp()
        if request.param == "calculator":
            actual = rate_with_calculator(directory, tariff, data)
        elif request.param == "pmml":
            tariff.to_pmml(path := directory / "tariff.pmml")
            scored = request.getfixturevalue("scorer").load(str(path)).predict(data.write_json())
            actual = np.array([row["predicted_rate"] for row in json.loads(scored)], float)
        else:
            actual = rate_with_sql(request, request.param, tariff, data)
        expected = np.array([rate_or_nan(tariff, row) for row in data.iter_slices(1)])
        np.testing.assert_allclose(actual, expected, rtol=1e-9)
        return expected

    return check
