"""Fits under a memory limit, an interrupt, threads, a fork and a read-only installation."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ratewright as rw

PREAMBLE = """
import numpy as np, polars as pl, ratewright as rw
rng = np.random.default_rng(0)
def fit(formula, data):
    return rw.glm(formula, data, family="poisson", control=rw.Control(threads=2))
"""


def run_script(code, **environment):
    process = subprocess.run(
        [sys.executable, "-c", PREAMBLE + code],
        capture_output=True,
        text=True,
        timeout=240,
        env=os.environ | environment,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")
def test_oversized_models_are_refused_before_solving_and_in_little_memory():
    code = """
import resource
n = 300_000
data = {"y": rng.poisson(1, n), "x": rng.random(n), "z": rng.random(n), "id": np.arange(n)}
data |= {f"f{k}": rng.choice(list("abcde"), n) for k in range(3)} | {"code": data["id"] % 20_000}
data = pl.DataFrame(data).with_columns(policy=pl.format("P{}", "id"))
wide = {"y": rng.poisson(1, 500)} | {f"f{k}": rng.choice(list("abcdefgh"), 500) for k in range(60)}
fit("y ~ f0*x + ns(z, df=2)", data)
import ratewright.model.fitting
ratewright.model.fitting.Objective = None  # Reaching the solver is now a TypeError.
used = int(next(line for line in open("/proc/self/status") if "VmData" in line).split()[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (400 << 20),) * 2)
for right, rows in [
    ("policy", data), ("C(id)", data), ("policy", data[:5_000]), ("C(code)", data), ("C(code)*f0", data),
    ("ns(x, df=200):ns(z, df=200)", data), ("ns(x, df=30):ns(z, df=30)", data),
    ("(f0 + f1):ns(x, df=25):ns(z, df=25) + f2:ns(x, df=26):ns(z, df=25)", data),
    (".^2", wide), (".^3", wide), (":".join(list(wide)[1:]), wide),
]:
    try:
        fit("y ~ " + right, rows)
    except (rw.DataError, rw.FormulaError) as error:
        print(error)
"""
    lines = run_script(code).splitlines()
    assert len(lines) == 11
    for line in lines:
        assert "limit" in line or "identifies policies" in line


def test_ctrl_c_stops_a_fit_within_one_iteration_and_later_fits_are_unaffected():
    code = """
import _thread, itertools, signal
signal.signal(signal.SIGINT, signal.default_int_handler)

class InterruptingLink(rw.Link):
    name = "interrupting"
    def __init__(self, interrupt_at):
        self.calls = itertools.count()
        self.interrupt_at = interrupt_at
    def link(self, mu):
        return np.log(mu)
    def slope(self, eta):
        return np.exp(eta)
    def mean(self, eta):
        if np.size(eta) > 1_000 and next(self.calls) == self.interrupt_at:
            _thread.interrupt_main()
        return np.exp(eta)

x = rng.random(400_000)
data = {"y": rng.poisson(np.exp(3 * x)), "x": x}
def fit_with(link):
    return rw.glm("y ~ x", data, family="poisson", link=link, control=rw.Control(threads=2))

expected = fit_with(counter := InterruptingLink(None))
call_count = next(counter.calls)
try:
    fit_with(link := InterruptingLink(call_count // 3))
except KeyboardInterrupt:
    print(next(link.calls) - link.interrupt_at, call_count // expected.iterations)
    print(fit_with(counter).deviance == expected.deviance)
"""
    later_call_count, calls_per_iteration, is_unaffected = run_script(code).split()
    assert int(later_call_count) <= int(calls_per_iteration)
    assert is_unaffected == "True"


def test_fits_in_several_threads_equal_those_in_one(motor):
    def compute_aic(term):
        return rw.glm(f"claims ~ area + {term}", motor, family="poisson", exposure="exposure").aic

    terms = ["body", "ns(age, df=3)", "fuel*value", "C(bonus)"] * 3
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_aic, terms)) == list(map(compute_aic, terms))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not fork workers")
def test_forked_workers_fit_after_their_parent_has():
    code = """
import multiprocessing, pandas as pd
n = 150_000
arrays = {"y": rng.poisson(1, n), "x": rng.random(n), "a": rng.choice(list("abc"), n)}
arrays["b"] = rng.random(n) < 0.5
frame = pl.DataFrame(arrays).sort("a", "x")  # This starts polars' threads, which a fork loses.
tables = [arrays, pd.DataFrame(arrays), frame, frame.cast({"a": pl.Categorical, "x": pl.Float32})]
tables.append(pl.concat([frame[:9], frame[9:]], rechunk=False))
def fit_table(index):
    model = fit("y ~ a + b + ns(x, df=2)", tables[index])
    return model.aic, model.predict(tables[index]).sum(), model.coefficients["estimate"].to_list()
expected = list(map(fit_table, range(5)))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(fit_table, range(5)).get(20) == expected)
"""
    assert run_script(code).strip() == "True"


def test_an_install_with_nowhere_to_cache_still_fits(tmp_path):
    package = tmp_path / "ratewright"
    shutil.copytree(Path(rw.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file named __pycache__ blocks the cache even for root, who ignores permissions.
    for directory in {file.parent for file in package.rglob("*.py")}:
        (directory / "__pycache__").touch()
    cache_variables = dict.fromkeys(
        ["HOME", "USERPROFILE", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(package / "py.typed")
    )
    code = 'print(rw.__file__, fit("y ~ 1", {"y": [1, 3]}).predict().round(6))'
    assert (
        run_script(code, PYTHONPATH=str(tmp_path), NUMBA_OPT="0", **cache_variables).strip()
        == f"{package / '__init__.py'} [2. 2.]"
    )
    assert not list(tmp_path.rglob("*.nbi"))
