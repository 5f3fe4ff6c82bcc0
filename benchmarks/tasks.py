"""Timed jobs other than one fit from memory. Each returns the rows of a table."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import portfolios
from timing import time_call, time_warm_calls

import ratewright as rw

POISSON = {"family": "poisson", "exposure": "exposure"}


def _build_row(task, seconds, peer=None, peer_seconds=None):
    return {
        "task": task,
        "seconds": seconds,
        "peer": peer,
        "peer_seconds": peer_seconds,
        "ratio": peer_seconds and peer_seconds / seconds,
    }


def time_auto():
    """Time rw.auto beside LightGBM, holding out every fifth row from each of the five possible starts."""
    french = pl.read_parquet(portfolios.DATA_DIRECTORY / "freMTPL2freq.parquet")
    french = french.with_columns(claims=pl.col("ClaimNb").clip(0, 4), exposure=pl.col("Exposure").clip(0, 1))
    belgian = pl.read_parquet(portfolios.DATA_DIRECTORY / "beMTPL97.parquet").rename(
        {"nclaims": "claims", "expo": "exposure"}
    )
    cases = [
        ("French", french, french.columns[3:12], portfolios.build_frequency_problem()),
        (
            "Belgian",
            belgian,
            ["coverage", "ageph", "sex", "bm", "power", "agec", "fuel", "use", "fleet", "long", "lat"],
            None,
        ),
    ]
    rw.auto("claims ~ age + area", rw.datasets.motor(5_000), **POISSON)
    for name, frame, columns, manual_problem in cases:
        for start in range(5):
            is_test = np.arange(len(frame)) % 5 == start
            yield {"data": name, "start": start} | _score_split(frame, columns, manual_problem, is_test)


def _score_split(frame, columns, manual_problem, is_test):
    """Return the test deviance and time of rw.auto and LightGBM, and the deviance of `manual_problem`."""
    import lightgbm

    text_columns = [name for name in columns if not frame[name].dtype.is_numeric()]
    x = portfolios.cast_to_enums(frame, text_columns)[columns].to_pandas()
    y = frame["claims"].to_numpy().astype(float)
    offset = np.log(frame["exposure"].to_numpy() * 0.1)

    def build_dataset(mask):
        return lightgbm.Dataset(x[mask], y[mask], init_score=offset[mask])

    def train_booster():
        is_validation = np.random.default_rng(0).random(len(y)) < 0.2
        options = {"objective": "poisson", "num_leaves": 31, "learning_rate": 0.05, "verbose": -1}
        stopped = lightgbm.train(
            options,
            build_dataset(~is_test & ~is_validation),
            3000,
            [build_dataset(~is_test & is_validation)],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        return lightgbm.train(options, build_dataset(~is_test), stopped.best_iteration)

    def compute_score(means):
        return 100 * model.family.deviance(y[is_test], means).mean()

    formula = f"claims ~ {' + '.join(columns)}"
    seconds, model = time_call(lambda: rw.auto(formula, frame.filter(~is_test), **POISSON))
    lightgbm_seconds, booster = time_call(train_booster)
    auto_score = compute_score(model.predict(frame.filter(is_test)))
    lightgbm_score = compute_score(np.exp(booster.predict(x[is_test], raw_score=True) + offset[is_test]))
    manual_score = None
    if manual_problem:
        manual_model = rw.glm(manual_problem.formula, manual_problem.frame.filter(~is_test), **POISSON)
        manual_score = compute_score(manual_model.predict(manual_problem.frame.filter(is_test)))
    return {
        "relativities": model.frontier.filter("chosen")["relativities"][0],
        "deviance": auto_score,
        "lightgbm": lightgbm_score,
        "by_hand": manual_score,
        "gap_closed": manual_score and (manual_score - auto_score) / (manual_score - lightgbm_score),
        "seconds": seconds,
        "lightgbm_seconds": lightgbm_seconds,
    }


def time_checking():
    """Time validation and AUC on ten million rows, and the report on the French model."""
    from sklearn.metrics import roc_auc_score

    large = portfolios.build_resampled_problem()
    model = rw.glm(large.formula, large.frame, **POISSON)

    def validate_model():
        validation = rw.validate(model)
        return validation.gini, validation.lift()

    yield _build_row("validate, with Gini and lift", time_warm_calls(validate_model, 1)[0])
    binary = model.update("I(claims > 0) ~ .", family="binomial", link="cloglog")
    events = large.frame["claims"].to_numpy() > 0
    probabilities = binary.predict()
    seconds, auc = time_warm_calls(lambda: rw.classify(binary).auc, 1)
    peer_seconds, peer_auc = time_warm_calls(lambda: roc_auc_score(events, probabilities), 1)
    assert abs(auc - peer_auc) < 1e-9
    yield _build_row("AUC, predictions included", seconds, "scikit-learn, given them", peer_seconds)
    french = portfolios.build_frequency_problem()
    with tempfile.TemporaryDirectory() as directory:
        model = rw.glm(french.formula, french.frame, **POISSON)
        path = Path(directory, "report.html")
        seconds = time_call(lambda: rw.report(model, path))[0]
        yield _build_row(f"first report, {path.stat().st_size / 1e6:.1f} MB", seconds)


def time_rating():
    """Time a tariff on ten million rows and on one quote, beside glum's predict."""
    import glum

    problem = portfolios.build_frequency_problem()
    large = portfolios.build_resampled_problem().frame
    columns = problem.factors + problem.numbers
    tariff = rw.Tariff.from_models(rw.glm(problem.formula, problem.frame, **POISSON))
    peer = glum.GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True)
    peer.fit(problem.frame[columns].to_pandas(), problem.frame["claims"].to_numpy())
    for task, data, peer_data, repeat_count in [
        ("ten million rows", large, large[columns].to_pandas(), 3),
        ("one quote", large[columns].row(0, named=True), large[columns].head(1).to_pandas(), 200),
    ]:
        seconds, _ = time_warm_calls(partial(tariff.rate, data), repeat_count)
        peer_seconds, _ = time_warm_calls(partial(peer.predict, peer_data), repeat_count)
        yield _build_row(task, seconds, "glum", peer_seconds)


def _build_fit_command(problem, path):
    options = ["--formula", problem.formula, "--family", "poisson", "--exposure", "exposure"]
    return [sys.executable, "-m", "ratewright", "fit", path, *options]


def time_process():
    """Time complete processes: the French fit from Parquet beside a glum script, help, and a first fit."""
    problem = portfolios.build_frequency_problem()
    columns = problem.factors + problem.numbers
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "policies.parquet"))
        problem.frame.write_parquet(path)
        script = (
            f"import glum, numpy, pandas; d = pandas.read_parquet({path!r}, "
            f"columns={[*columns, 'claims', 'exposure']});"
            "m = glum.GeneralizedLinearRegressor(family='poisson', alpha=0, drop_first=True);"
            f"print(m.fit(d[{columns}], d.claims, offset=numpy.log(d.exposure)).coef_)"
        )

        run = partial(subprocess.run, check=True, capture_output=True)
        fit = partial(run, _build_fit_command(problem, path))
        yield _build_row(
            "fit",
            time_warm_calls(fit)[0],
            "glum",
            time_warm_calls(partial(run, [sys.executable, "-c", script]))[0],
        )
        yield _build_row(
            "--help", time_warm_calls(partial(run, [sys.executable, "-m", "ratewright", "--help"]))[0]
        )
        empty_cache_environment = os.environ | {"NUMBA_CACHE_DIR": directory}
        yield _build_row("first fit ever", time_call(partial(fit, env=empty_cache_environment))[0])


_MEMORY_LIMITED_FIT_SCRIPT = """
import resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
import ratewright as rw
rw.glm("claims ~ area + age", rw.datasets.motor(1_000), family="poisson", exposure="exposure")
start_time = time.perf_counter()
rw.glm(*sys.argv[1:], family="poisson", exposure="exposure").coefficients
print(time.perf_counter() - start_time, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def time_streaming():
    """Time the ten_million model from Parquet at three sizes, with 2 GB of address space. Linux only."""
    problem = portfolios.build_resampled_problem()
    seconds_per_row = time_warm_calls(lambda: rw.glm(problem.formula, problem.frame, **POISSON), 5)[0] / 1e7
    with tempfile.TemporaryDirectory() as directory:
        for millions in (1, 10, 100):
            for part in range(max(1, millions // 10)):
                frame = (
                    portfolios.build_resampled_problem(seed=part).frame
                    if part
                    else problem.frame.head(millions * 10**6)
                )
                frame.write_parquet(Path(directory, f"{part}.parquet"))
            files = sorted(Path(directory).iterdir())
            read_seconds = time_warm_calls(
                lambda files=files: [len(pl.read_parquet(path)) for path in files], 1
            )[0]
            command = [sys.executable, "-c", _MEMORY_LIMITED_FIT_SCRIPT, problem.formula, directory]
            runs = [subprocess.run(command, check=True, capture_output=True).stdout.split() for _ in range(3)]
            seconds, peak = np.array(runs).astype(float).T
            yield {
                "million_rows": millions,
                "seconds": np.median(seconds),
                "fastest": seconds.min(),
                "slowest": seconds.max(),
                "peak_mb": round(peak.max() / 1e3),
                "at_memory_speed": seconds_per_row * millions * 1e6,
                "reading": read_seconds,
            }


def time_cluster():
    """Time a fit from a frame of ten million rows on two Dask workers, beside dask-glm's Newton solver."""
    import dask.array as da
    import dask.dataframe as dd
    import pandas as pd
    from dask_glm import algorithms, families
    from distributed import Client, wait

    problem = portfolios.build_resampled_problem()
    # dask-glm has no offset, so neither fit has one.
    rows = problem.frame.drop("exposure").to_pandas()
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as client:
        with tempfile.TemporaryDirectory() as directory:
            for part in range(10):
                rows[part * 10**6 : (part + 1) * 10**6].to_parquet(
                    Path(directory, f"{part}.parquet"), index=False
                )
            wait(frame := client.persist(dd.read_parquet(directory).astype(rows.dtypes.to_dict())))
        seconds, model = time_warm_calls(lambda: rw.glm(problem.formula, frame, family="poisson"), 2)
        yield {"tool": "ratewright", "seconds": seconds, "deviance": model.deviance}

        def encode_dummies(part):
            numbers = (part[problem.numbers] - column_means) / column_stds
            columns = pd.get_dummies(part[problem.factors], drop_first=True).join(numbers)
            return columns.assign(one=1).to_numpy(float)

        def fit_peer():
            x = frame.map_partitions(encode_dummies, meta=np.empty((0, model.rank)))
            x = da.Array(x.dask, x.name, ((10**6,) * 10, (model.rank,)), float)
            x, y = client.persist([x, frame["claims"].astype(float).to_dask_array(lengths=True)])
            wait([x, y])
            return x, *time_call(
                lambda: algorithms.newton(x, y, family=families.Poisson, tol=1e-4, normalize=False)
            )

        column_means = rows[problem.numbers].mean()
        column_stds = rows[problem.numbers].std()
        seconds, (x, solver_seconds, beta) = time_call(fit_peer)
        means = np.exp(x @ beta).compute()
        yield {
            "tool": "dask-glm",
            "seconds": seconds,
            "solver_alone": solver_seconds,
            "deviance": model.family.deviance(rows["claims"].to_numpy(float), means).sum(),
        }


TASKS = {
    "auto": time_auto,
    "checking": time_checking,
    "rating": time_rating,
    "process": time_process,
    "streaming": time_streaming,
    "cluster": time_cluster,
}
