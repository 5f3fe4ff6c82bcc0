"""Time jobs beside whichever peers are installed: python benchmarks/run.py [job ...]

With no names it runs every fitting job. The jobs in tasks.py and survey.py run only when named.
"""

import multiprocessing
import statistics
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import peers
import polars as pl
import portfolios
import psutil
import survey
import tasks
from timing import time_call

import ratewright as rw

WARM_UP_ROWS = 20_000
# Fits are repeated for MIN_TOTAL_SECONDS, unless the first takes LONG_FIT_SECONDS.
MIN_TOTAL_SECONDS = 3
LONG_FIT_SECONDS = 5
MEMORY_POLL_SECONDS = 0.001


@contextmanager
def sample_added_memory():
    """Yield a list that collects samples of the megabytes added to this process's resident memory."""
    process = psutil.Process()
    stop_event = threading.Event()
    initial_bytes = process.memory_info().rss
    samples = [0.0]

    def poll_memory():
        while not stop_event.wait(MEMORY_POLL_SECONDS):
            samples.append((process.memory_info().rss - initial_bytes) / 1e6)

    thread = threading.Thread(target=poll_memory)
    thread.start()
    try:
        yield samples
    finally:
        stop_event.set()
        thread.join()


def compute_deviance(problem, means):
    """Return the deviance of `means`, at theta 1 or power 1.5 where the tools estimate those."""
    fixed_families = {"tweedie": rw.Tweedie(1.5), "negative_binomial": rw.NegativeBinomial(1)}
    family = fixed_families.get(problem.family, problem.family)
    null_model = rw.glm(f"{problem.response} ~ 1", problem.frame, family=family)
    deviances = null_model.family.deviance(problem.frame[problem.response].to_numpy().astype(float), means)
    return (deviances * (problem.frame[problem.weights].to_numpy() if problem.weights else 1)).sum()


def measure_tool(tool, job, problem):
    """Warm up on a sample, measure the memory of one fit, and then time repeated fits."""
    warnings.simplefilter("ignore")
    prepare_fit = getattr(peers, f"prepare_{tool}")
    problem = replace(problem, frame=problem.frame.rechunk())
    fit = prepare_fit(problem, job)
    if tool != "r":
        sample = problem.frame.gather_every(len(problem.frame) // WARM_UP_ROWS + 1)
        prepare_fit(problem if job == "postcode" else replace(problem, frame=sample), job)()
    with sample_added_memory() as memory_samples:
        seconds, predict = time_call(fit)
    if tool == "r":
        seconds = predict.seconds
    elif seconds < LONG_FIT_SECONDS:
        durations = []
        while sum(durations) < MIN_TOTAL_SECONDS:
            durations.append(time_call(fit)[0])
        seconds = statistics.median(durations)
    return {
        "tool": tool,
        "seconds": seconds,
        "added_mb": None if tool == "r" else round(max(memory_samples)),
        "deviance": compute_deviance(problem, predict()),
    }


def compare_tools(job):
    """Return a row for each installed tool, measured in a process of its own."""
    build_problem, tools = portfolios.FIT_JOBS[job]
    problem = build_problem()
    problem = replace(problem, frame=problem.frame.select(problem.columns))
    rows = []
    for tool in ["ratewright", *tools]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            try:
                rows.append(executor.submit(measure_tool, tool, job, problem).result())
            except ImportError:
                print(f"{tool} is not installed.", file=sys.stderr)
            except Exception as error:
                print(f"{tool} failed on {job}: {error!r}"[:300], file=sys.stderr)
    return pl.DataFrame(rows).with_columns(ratio=(pl.col("seconds") / pl.first("seconds")).round(1))


JOBS = {name: partial(compare_tools, name) for name in portfolios.FIT_JOBS}
JOBS |= tasks.TASKS
JOBS |= {name: partial(survey.time_survey, name) for name in survey.SURVEYS}

if __name__ == "__main__":
    if unknown_names := set(sys.argv[1:]) - set(JOBS):
        sys.exit(f"There is no job {unknown_names.pop()}. The jobs are {', '.join(JOBS)}.")
    if portfolios.HAS_PUBLIC_DATA:
        print("Public data.")
    else:
        print("Simulated data. RATEWRIGHT_DATA can name the public data's directory.")
    pl.Config.set_tbl_formatting("ASCII_MARKDOWN").set_tbl_hide_column_data_types()
    pl.Config.set_tbl_rows(-1).set_tbl_cols(-1).set_tbl_width_chars(200).set_fmt_str_lengths(100)
    for name in sys.argv[1:] or portfolios.FIT_JOBS:
        print(f"\n{name}\n{pl.DataFrame(JOBS[name]())}", flush=True)
