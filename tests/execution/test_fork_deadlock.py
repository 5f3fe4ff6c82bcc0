"""A forked process gives a result or an error, and never deadlocks."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")

FORK_SCRIPT = """
import multiprocessing, polars as pl
def evaluate_expression(expression):
    import ratewright as rw
    data = {"y": [1, 2, 3, 5], "a": [*"ppqq"]}
    model = rw.glm("y ~ a", data, family="poisson")
    try:
        eval(expression)
    except rw.RatewrightError as error:
        return "error" if '"spawn"' in str(error) else str(error)
    return "result"
open("data.csv", "w").write("y\\n1\\n2\\n")
%s
expressions = ["model.predict(data)", "rw.read('data.csv')", "rw.glm('y ~ 1', 'data.csv', family='poisson')",
    "model.relativities()", "model.summary()", "rw.split(data)", "rw.datasets.motor(100)"]
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map_async(evaluate_expression, expressions).get(60))
"""


@pytest.mark.parametrize(
    ("parent_code", "expected"),
    [
        ("import ratewright; pl.read_csv('data.csv').sort('y')", "error"),
        ("pl.read_csv('data.csv').sort('y')", "error"),
        ("import ratewright", "result"),
    ],
)
def test_a_fork_is_refused_only_where_it_would_deadlock(parent_code, expected, tmp_path):
    command = [sys.executable, "-c", FORK_SCRIPT % parent_code]
    output = subprocess.check_output(command, text=True, timeout=240, cwd=tmp_path)
    assert output.split() == ["result", *[expected] * 6]
