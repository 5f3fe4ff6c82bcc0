"""Write a saved file of every kind, with the values that the installed release computes from each.

Run it once with each release that introduces a format version, and commit the output directory:

    python tests/compatibility/generate_fixtures.py tests/compatibility/version_2
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl

import ratewright as rw

QUOTE_COUNT = 12
POISSON = {"family": "poisson", "exposure": "exposure"}
SEVERITY = {"weights": "claims", "rows": "claimed"}
MODELS = {
    "poisson": ("claims ~ area + band(age, [25, 60]) * gender + bonus", POISSON),
    "splines": ("claims ~ ns(age, df=3) + bs(value, df=4) + poly(bonus, 2)", POISSON),
    "functions": ("claims ~ log(value) + hinge(age, 60) + clip(bonus, 1, 7) + I(age < 25)", POISSON),
    "grouped": (
        'claims ~ group(area, {"rural": ["A", "B"]}) + lump(colour, min_share=0.1) + C(year) '
        '+ fixed(fuel, {"diesel": 1.1})',
        POISSON,
    ),
    "missing_level": ('claims ~ C(garage, missing="unknown") + has_alarm', POISSON),
    "missing_dropped": ("claims ~ garage", POISSON | {"missing": "drop", "base_level": "first"}),
    "comparisons": ('claims ~ I(area >= "D") + I(start_date >= "2023-01-01") + I(fuel == "diesel")', POISSON),
    "r_offset": ("claims ~ area + offset(log(exposure))", {"family": "poisson"}),
    "offset_column": ("claims ~ 0 + area", {"family": "poisson", "offset": "log_exposure"}),
    "rate": ("I(claims / exposure) ~ area", {"family": "poisson", "weights": "exposure"}),
    "frequency_weights": ("claims ~ area", POISSON | {"frequency_weights": "copies"}),
    "aliased": ("claims ~ age + I(2 * age)", POISSON),
    "separated": ("claims ~ band(value, [2500, 3000])", POISSON | {"rows": "separable"}),
    "negative_binomial": ("claims ~ area + age", POISSON | {"family": "negative_binomial"}),
    "fixed_theta": ("claims ~ area", POISSON | {"family": rw.NegativeBinomial(theta=2)}),
    "quasipoisson": ("claims ~ area", POISSON | {"family": "quasipoisson"}),
    "gamma": ("I(cost / claims) ~ log(value) + fuel", SEVERITY | {"family": "gamma"}),
    "gamma_inverse": ("I(cost / claims) ~ fuel", SEVERITY | {"family": "gamma", "link": "inverse"}),
    "capped": ("clip(cost / claims, high=5000) ~ fuel", SEVERITY | {"family": "gamma"}),
    "inverse_gaussian": ("I(cost / claims) ~ fuel", SEVERITY | {"family": "inverse_gaussian"}),
    "lognormal": ("I(cost / claims) ~ fuel", SEVERITY | {"family": "lognormal"}),
    "tweedie": ("I(cost / exposure) ~ area", {"family": "tweedie", "weights": "exposure"}),
    "fixed_power": ("I(cost / exposure) ~ age", {"family": rw.Tweedie(1.5), "weights": "exposure"}),
    "gaussian": ("premium ~ area + age", {"family": "gaussian"}),
    "binomial": ("lapsed ~ price_change + age", {"family": "binomial"}),
    "cloglog": ("lapsed ~ price_change", {"family": "binomial", "link": "cloglog", "exposure": "exposure"}),
    "trials": ("lapsed ~ gender", {"family": "quasibinomial", "link": "probit", "trials": "copies"}),
    "lasso": ("claims ~ area + bonus", POISSON | {"penalty": rw.Lasso(path_length=8)}),
    "ridge": ("claims ~ area + bonus", POISSON | {"penalty": rw.Ridge(0.01, weights={"bonus": 0})}),
    "elastic_net": ("claims ~ area + age", POISSON | {"penalty": rw.ElasticNet(select="aic", path_length=8)}),
    "group_lasso": ("claims ~ area + colour", POISSON | {"penalty": rw.GroupLasso(0.002)}),
    "smooth": ("claims ~ s(age) + credibility(colour) + fuse(vehicle_age)", POISSON),
    "smooth_by": ("claims ~ gender + s(age, k=5, by=gender)", POISSON),
    "surface": ("claims ~ s(age, bonus, k=3)", POISSON),
    "monotone": (
        'claims ~ s(bonus, k=5, monotone="decreasing") + band(age, [30, 50], monotone="decreasing")',
        POISSON,
    ),
}
PROJECT = """title = "Every key"

[data]
path = "policies.parquet"
where = "exposure > 0"

[split]
test_size = 0.2
groups = "policy_id"
seed = 1

[models.frequency]
formula = "claims ~ area + band(age, [25, 60]) + colour"
family = "poisson"
exposure = "exposure"
criterion = "aic"
candidates.fixed_theta = { family = "negative_binomial", theta = 2.0 }
step = { upper = ". + bonus", lower = "area + band(age, [25, 60])", direction = "both", criterion = "bic" }

[models.severity]
where = "claims > 0"
formula = "I(cost / claims) ~ log(value)"
family = "gamma"
link = "log"
weights = "claims"
missing = "error"
base_level = "first"

[models.lapse]
formula = "lapsed ~ price_change + gender"
family = "binomial"
penalty = { kind = "elastic_net", strength = 0.001, l1_ratio = 0.5, weights = { price_change = 0 } }

[tariff]
models = ["frequency", "severity"]
tolerance = 0.001
beyond = "flat"
relativities.area = { F = 1.4 }
cap = [{ tables = ["age"], high = 1.5 }]
refit = true
round = 3
rebalance = { loss_ratio = 0.65, fixed_expense = 5, variable_expense = 0.2 }
impact = { premium = "premium", by = ["area"] }

[output]
folder = "results"
reports = false
tariff = ["json", "xlsx", "csv", "sql", "pmml"]
sql_dialect = "postgres"
sql_table = "book"
"""


def build_policies():
    index = pl.int_range(pl.len())
    return (
        rw.datasets.motor(2_500, seed=7)
        .drop("postcode", "true_frequency", "true_severity", "true_lapse")
        .with_columns(
            garage=pl.when(index % 7 > 0).then(pl.format("type {}", index % 3)),
            has_alarm=index % 4 == 0,
            start_date=pl.date("year", index % 12 + 1, 1),
            log_exposure=pl.col("exposure").log(),
            copies=index % 3 + 1,
        )
    )


def fit_models(policies):
    rows = {
        "all": policies,
        "claimed": policies.filter(pl.col("claims") > 0),
        "separable": policies.filter((pl.col("value") >= 3000) | (pl.col("claims") == 0)),
    }
    models = {"auto": rw.auto("claims ~ age + area + bonus", policies, **POISSON)}
    for name, (formula, options) in MODELS.items():
        glm_options = {key: value for key, value in options.items() if key != "rows"}
        models[name] = rw.glm(formula, rows[options.get("rows", "all")], **glm_options)
    return models


def build_tariffs(models, policies):
    product = rw.Tariff.from_models(models["poisson"], models["gamma"])
    adjusted = product.with_relativities({"area": {"F": 1.4}}).cap(high=1.2, tables="value").refit().round(3)
    single_names = ["functions", "grouped", "missing_level", "comparisons", "smooth", "smooth_by"]
    return {
        "product": product,
        "adjusted": adjusted.rebalance(policies, loss_ratio=0.65, fixed_expense=5),
        "bounded": rw.Tariff.from_models(models["splines"], tolerance=0.01, beyond="error"),
        "surface": rw.Tariff.from_models(models["surface"], tolerance=0.02),
        "perils": rw.Tariff.from_perils(
            {"damage": [models["poisson"], models["gamma"]], "theft": models["tweedie"]}
        ),
    } | {name: rw.Tariff.from_models(models[name]) for name in single_names}


def describe_model(model, quotes):
    names = ["formula", "terms", "n_obs", "rank", "edf", "deviance", "null_deviance", "dispersion"]
    names += ["strengths", "warnings", "iterations"] + ["loglik", "aic", "bic"] * model.has_likelihood
    intervals = model.predict_interval(quotes)
    return {name: getattr(model, name) for name in names} | {
        "predictions": intervals["estimate"].to_list(),
        "std_errors": intervals["std_error"].to_list(),
        "estimates": model.relativities()["estimate"].fill_nan(None).clip(-1e9, 1e9).to_list(),
    }


def describe_tariff(tariff, quotes):
    names = ["base_rates", "fee", "adjustments", "tolerance", "worst_error", "columns"]
    return {name: getattr(tariff, name) for name in names} | {
        "rates": tariff.rate(quotes).tolist(),
        "exposure": {name: np.nansum(table["exposure"].to_numpy()) for name, table in tariff.tables.items()},
    }


def select_quotes(policies):
    return policies.drop_nulls("garage").filter(pl.col("value") >= 3000).head(QUOTE_COUNT)


def write_fixtures(directory):
    policies = build_policies()
    quotes = select_quotes(policies)
    for name in ["models", "tariffs"]:
        (directory / name).mkdir(parents=True)
    policies.write_parquet(directory / "policies.parquet")
    models = fit_models(policies)
    for name, model in models.items():
        model.save(directory / "models" / f"{name}.json")
    tariffs = build_tariffs(models, policies)
    for name, tariff in tariffs.items():
        tariff.save(directory / "tariffs" / f"{name}.json")
    for name in ["adjusted", "perils", "missing_level"]:
        tariffs[name].to_excel(directory / "tariffs" / f"{name}.xlsx")
    workbook = openpyxl.load_workbook(directory / "tariffs" / "adjusted.xlsx")
    workbook["area"]["D5"] = 1.25
    workbook.save(directory / "tariffs" / "edited.xlsx")
    (directory / "pricing.toml").write_text(PROJECT)
    with tempfile.TemporaryDirectory() as output_directory:
        study = rw.run(directory / "pricing.toml", output_directory)
    tariff_paths = sorted((directory / "tariffs").iterdir())
    expected = {
        "models": {f"{name}.json": describe_model(model, quotes) for name, model in models.items()},
        "tariffs": {path.name: describe_tariff(rw.Tariff.read(path), quotes) for path in tariff_paths},
        "project": {
            "formulas": {name: choice.model.formula for name, choice in study.choices.items()},
            "rates": study.tariff.rate(quotes).tolist(),
        },
    }
    (directory / "expected.json").write_text(json.dumps(expected, allow_nan=False) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", rw.FitWarning)
    write_fixtures(Path(sys.argv[1]))
