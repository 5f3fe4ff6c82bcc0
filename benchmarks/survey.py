"""Every shape of model, form of data, function and command, at three sizes of the simulated portfolio.

A survey yields the name and function of each job, and writes its files to the working directory.
SURVEY_ROWS can set the row counts.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from tasks import POISSON
from timing import time_call, time_warm_calls

import ratewright as rw

ROW_COUNTS = [int(float(count)) for count in os.environ.get("SURVEY_ROWS", "1e3 1e6 1e7").split()]
MAX_PEER_ROWS = 10**6
FACTORS = ["area", "body", "fuel", "gender", "colour"]
NUMBERS = ["age", "bonus", "value"]
TERMS = " + ".join(FACTORS + NUMBERS)
BASE_FORMULA = f"claims ~ {TERMS}"


def _measure_milliseconds(function):
    """Return the time of one call if that is long, and otherwise the median of several."""
    seconds, _ = time_call(function)
    if 0.7 < seconds <= 3:
        seconds, _ = time_call(function)
    elif seconds <= 0.7:
        seconds, _ = time_warm_calls(function, 3 if seconds > 0.03 else 11)
    return 1e3 * seconds


def time_survey(survey_name):
    """Return a row for each job of a survey and of its peers, with the milliseconds at each row count."""
    rows = {}
    for row_count in ROW_COUNTS:
        policies = rw.datasets.motor(row_count)
        peer_jobs = PEER_SURVEYS[survey_name](policies) if survey_name in PEER_SURVEYS else []
        with (
            tempfile.TemporaryDirectory() as directory,
            chdir(directory),
            warnings.catch_warnings(action="ignore"),
        ):
            for name, function in chain(SURVEYS[survey_name](policies), peer_jobs):
                milliseconds = _measure_milliseconds(function)
                rows.setdefault(name, {"job": name})[f"{row_count:,}"] = milliseconds
                print(f"{time.strftime('%X')} {row_count:>10,} {milliseconds:10.1f}  {name}", file=sys.stderr)
    return list(rows.values())


def _add_columns(policies):
    """Return `policies` with 20 small factors, two of up to 2,000 levels, and ten continuous numbers."""
    rng = np.random.default_rng(0)
    row_count = len(policies)

    def simulate_factor(name, level_count):
        labels = [f"L{level}" for level in range(level_count)]
        return pl.Series(name, labels, pl.Enum(labels)).gather(rng.integers(0, level_count, row_count))

    return policies.with_columns(
        *(simulate_factor(f"f{index}", 8) for index in range(20)),
        *(simulate_factor(name, min(2_000, row_count // 400 + 2)) for name in ("zone", "make")),
        *(pl.Series(f"x{index}", rng.normal(size=row_count)) for index in range(10)),
    )


def _prepare_glum(frame, formula, family, link=None, exposure=None):
    """Return glum's fit, without standard errors. Plain terms are passed as columns, which is faster."""
    import glum

    response, terms = formula.split(" ~ ")
    has_plain_terms = set(terms.split(" + ")) <= set(frame.columns)
    x = frame.select(
        name for name in frame.columns if name in terms.replace("(", " ").replace(",", " ").split()
    )
    x = x.to_pandas()
    y = frame[response].to_numpy().astype(float)
    offset = np.log(frame[exposure].to_numpy()) if exposure else None
    options = (
        {}
        if has_plain_terms
        else {"formula": terms.replace("ns(", "cr(").replace("df=5", "df=5, constraints='center'")}
    )
    link = glum.TweedieLink(2) if link == "inverse" else link or "auto"
    model = glum.GeneralizedLinearRegressor(family=family, link=link, alpha=0, drop_first=True, **options)
    return partial(model.fit, x, y, offset=offset)


def _list_shared_shapes(policies, wide):
    """Return the name, data, formula and options of the models that glum can fit too."""
    variables = [*(f"f{index}" for index in range(20)), *(f"x{index}" for index in range(10))]
    lapse = f"lapsed ~ {TERMS}"
    return [
        ("5 factors, 3 numbers", policies, BASE_FORMULA, POISSON),
        ("sorted rows", policies.sort(FACTORS), BASE_FORMULA, POISSON),
        ("30 variables", wide, f"claims ~ {' + '.join(variables)}", POISSON),
        ("one large factor", wide, f"{BASE_FORMULA} + zone", POISSON),
        ("two large factors", wide, "claims ~ zone + make", POISSON),
        ("splines of distinct floats", wide, "claims ~ ns(x0, df=5) + bs(x1, df=6) + area", POISSON),
        ("factors times floats", wide, "claims ~ area * x0 + body * x1", POISSON),
        ("logit link", policies, lapse, {"family": "binomial"}),
        ("cloglog link", policies, lapse, {"family": "binomial", "link": "cloglog"}),
        ("inverse link", policies, f"premium ~ {TERMS}", {"family": "gamma", "link": "inverse"}),
    ]


def generate_glum_jobs(policies):
    if len(policies) <= MAX_PEER_ROWS and find_spec("glum"):
        for name, frame, formula, options in _list_shared_shapes(policies, _add_columns(policies)):
            yield f"{name}: glum", _prepare_glum(frame, formula, **options)


def generate_shape_jobs(policies):
    wide = _add_columns(policies)
    for name, frame, formula, options in _list_shared_shapes(policies, wide):
        yield name, partial(_fit_model, formula, frame, **options)
    yield "probit link", partial(_fit_model, f"lapsed ~ {TERMS}", policies, family="binomial", link="probit")
    for name, formula, options in [
        ("quantile bands of distinct floats", "claims ~ band(x0, quantiles=20) + area", {}),
        ("s() of distinct floats", "claims ~ s(x0) + area", {}),
        ("s() of two variables", "claims ~ s(age, vehicle_age) + area", {}),
        ("fuse()", "claims ~ fuse(age) + area", {}),
        ("credibility() of a large factor", f"{BASE_FORMULA} + credibility(zone)", {}),
        ("negative binomial, theta estimated", BASE_FORMULA, {"family": "negative_binomial"}),
        ("Tweedie, power estimated", f"cost ~ {TERMS}", {"family": "tweedie"}),
        *(
            (f"{penalty.__name__}, cross-validated", BASE_FORMULA, {"penalty": penalty()})
            for penalty in (rw.Lasso, rw.Ridge)
        ),
        ("GroupLasso, cross-validated", BASE_FORMULA, {"penalty": rw.GroupLasso()}),
    ]:
        yield name, partial(_fit_model, formula, wide, **POISSON | options)


def _fit_model(formula, data, **options):
    model = rw.glm(formula, data, **options)
    return model.coefficients, model.aic


def generate_form_jobs(policies):
    frame = policies.select("claims", "exposure", *FACTORS, *NUMBERS)
    text = frame.with_columns(pl.col(FACTORS).cast(pl.String))
    policies.write_parquet("rows.parquet")
    policies.write_csv("rows.csv")
    for name, data in {
        "polars": frame,
        "polars, text": text,
        "pandas": frame.to_pandas(),
        "pandas, text": text.to_pandas(),
        "pyarrow": frame.to_arrow(),
        "LazyFrame": frame.lazy(),
        "Parquet": "rows.parquet",
        "CSV": "rows.csv",
    }.items():
        yield f"fit from {name}", partial(_fit_model, BASE_FORMULA, data, **POISSON)
        model = rw.glm(BASE_FORMULA, frame, **POISSON)
        yield f"predict from {name}", partial(model.predict, data)
        yield f"rate from {name}", partial(rw.Tariff.from_models(model).rate, data)
    for path in ("rows.parquet", "rows.csv"):
        yield f"read {path}", partial(rw.read, path)


def generate_polars_jobs(policies):
    yield "read rows.parquet: polars", partial(pl.read_parquet, "rows.parquet")
    yield "read rows.csv: polars", partial(pl.read_csv, "rows.csv")


def generate_function_jobs(policies):
    model = rw.glm(BASE_FORMULA, policies, **POISSON)
    lapse = rw.glm(f"lapsed ~ {TERMS}", policies, family="binomial")
    simple = model.update("~ area + age")
    overdispersed = model.update(family="negative_binomial")
    large = model.update("~ . + postcode")
    validation = rw.validate(model)
    tariff = rw.Tariff.from_models(model.update("~ . - colour"))
    yield from {
        "glm": partial(_fit_model, BASE_FORMULA, policies, **POISSON),
        "predict": model.predict,
        "predict_interval": model.predict_interval,
        "residuals": model.residuals,
        "quantile residuals": partial(model.residuals, "quantile"),
        "leverage": model.leverage,
        "leverage, with postcodes": large.leverage,
        "cooks_distance": model.cooks_distance,
        "covariance, hc0": partial(model.covariance, "hc0"),
        "covariance, hc3": partial(model.covariance, "hc3"),
        "covariance, by postcode": partial(model.covariance, cluster="postcode"),
        "covariance, by policy": partial(model.covariance, cluster="policy_id"),
        "one profile interval": partial(model.confidence_intervals, "profile", terms="bonus"),
        "summary, relativities": lambda: (str(model.summary()), model.relativities()),
        "save, load": lambda: (model.save("model.json"), rw.load("model.json")),
        "write_predictions": partial(model.write_predictions, "scored.parquet"),
        "write_residuals": partial(model.write_residuals, "residuals.parquet"),
        "compare": partial(rw.compare, {"model": model, "simple": simple, "overdispersed": overdispersed}),
        "anova": partial(rw.anova, model),
        "drop1": partial(rw.drop1, model),
        "add1": partial(rw.add1, model, "vehicle_age + area:fuel"),
        "step": partial(rw.step, model, upper=". + vehicle_age"),
        "profile": partial(rw.profile, overdispersed),
        "split": partial(rw.split, policies),
        "split, by policy": partial(rw.split, policies, groups="policy_id"),
        "cross_validate": partial(rw.cross_validate, model),
        "optimism, 10 replicates": partial(rw.optimism, model, replicates=10),
        "validate, Gini, lift": lambda: ((result := rw.validate(model)).gini, result.lift()),
        "validate().by": lambda: rw.validate(model).by("value"),
        "double_lift": partial(validation.double_lift, simple),
        "classify, AUC, cut-off": lambda: (
            (result := rw.classify(lapse)).auc,
            result.best_cutoff({"fp": 1, "fn": 5}),
        ),
        "diagnose": partial(rw.diagnose, model),
        "dispersion_test": partial(rw.dispersion_test, model),
        "plot.relativities": partial(rw.plot.relativities, model, "area"),
        "plot.qq": partial(rw.plot.qq, model),
        "plot.mean_variance": partial(rw.plot.mean_variance, model),
        "report": partial(rw.report, model, "report.html"),
        "auto": partial(rw.auto, BASE_FORMULA, policies, **POISSON),
        "Tariff.from_models": partial(rw.Tariff.from_models, model),
        "rate": partial(tariff.rate, policies),
        "rate, one quote": partial(tariff.rate, policies.row(0, named=True)),
        "explain, 1,000 rows": partial(tariff.explain, policies.head(1_000)),
        "rebalance": partial(tariff.rebalance, policies, loss_ratio=0.65),
        "impact": lambda: tariff.impact("premium", policies).by("area"),
        "cap, refit": lambda: tariff.cap(high=1.1, tables="area").refit(),
        "to_excel, Tariff.read": lambda: (tariff.to_excel("tariff.xlsx"), rw.Tariff.read("tariff.xlsx")),
        "to_sql, to_pmml": lambda: (tariff.to_sql("postgres"), tariff.to_pmml("tariff.pmml")),
        "datasets.motor": partial(rw.datasets.motor, len(policies)),
    }.items()


def generate_command_jobs(policies):
    policies.write_parquet("rows.parquet")
    policies.write_csv("rows.csv")
    model = ["--formula", BASE_FORMULA, "--family", "poisson", "--exposure", "exposure"]
    rw.glm("claims ~ area", policies, **POISSON).save("simple.json")
    rw.glm(BASE_FORMULA, policies, **POISSON).save("model.json")
    rw.Tariff.from_models(rw.load("model.json"), data=policies).save("tariff.json")
    Path("study.toml").write_text(
        f'[data]\npath = "rows.parquet"\n[models.frequency]\nformula = "{BASE_FORMULA}"\n'
        'family = "poisson"\nexposure = "exposure"\n[tariff]\nmodels = ["frequency"]\n'
    )
    for name, arguments in {
        "--help": ["--help"],
        "fit, Parquet": ["fit", "rows.parquet", *model, "--out", "model.json"],
        "fit, CSV": ["fit", "rows.csv", *model],
        "predict, Parquet": ["predict", "model.json", "rows.parquet", "--out", "scored.parquet"],
        "predict, CSV": ["predict", "model.json", "rows.csv", "--out", "scored.csv"],
        "compare": ["compare", "model.json", "simple.json"],
        "step": ["step", "rows.parquet", *model],
        "auto": ["auto", "rows.parquet", *model],
        "report": ["report", "model.json", "--data", "rows.parquet", "--out", "report.html"],
        "tariff": ["tariff", "model.json", "--data", "rows.parquet", "--out", "tariff.json"],
        "predict, from a tariff": ["predict", "tariff.json", "rows.parquet", "--out", "priced.parquet"],
        "run": ["run", "study.toml"],
    }.items():
        command = [sys.executable, "-m", "ratewright", *arguments]
        yield name, partial(subprocess.run, command, check=True, capture_output=True)


SURVEYS = {
    "shapes": generate_shape_jobs,
    "forms": generate_form_jobs,
    "functions": generate_function_jobs,
    "commands": generate_command_jobs,
}
PEER_SURVEYS = {"shapes": generate_glum_jobs, "forms": generate_polars_jobs}
