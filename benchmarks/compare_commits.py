"""Time the benchmark jobs on two checkouts: python benchmarks/compare_commits.py BASELINE [CANDIDATE]

Each round runs every suite once for each checkout, in a new process, and the order of the checkouts
alternates. Both run the jobs of this directory, which use only the public interface. A job's time is its
minimum over all rounds, because noise and compilation only add time. The exit status is 1 if any job is more
than 5% slower on the candidate; time those again with --match before concluding that they are.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path

from timing import time_call

MAX_RATIO = 1.05
# A job is repeated until its calls add up to this many seconds.
MIN_JOB_SECONDS = 0.1
# The first call of a shorter job is a warm-up, and is not counted.
LONG_JOB_SECONDS = 0.4
SUITES = [
    "fits",
    "shapes:1000",
    "functions:1000",
    "commands:1000",
    "shapes:100000",
    "forms:100000",
    "functions:100000",
]


def generate_jobs(suite):
    """Yield the name and function of each job in `suite`, which is "fits" or "SURVEY:ROW_COUNT"."""
    import peers
    import portfolios
    import survey

    import ratewright as rw

    if suite == "fits":
        for name, (build_problem, _) in portfolios.FIT_JOBS.items():
            yield name, peers.prepare_ratewright(build_problem(), name)
    else:
        survey_name, row_count = suite.split(":")
        yield from survey.SURVEYS[survey_name](rw.datasets.motor(int(row_count)))


def time_job(function):
    """Return the minimum seconds of a call of `function`."""
    first_seconds, _ = time_call(function)
    durations = [first_seconds] if first_seconds > LONG_JOB_SECONDS else []
    while sum(durations) < MIN_JOB_SECONDS:
        durations.append(time_call(function)[0])
    return min(durations)


def run_worker(checkout, suite, pattern):
    """Print the seconds of each job of `suite` whose name matches `pattern`, as JSON."""
    import ratewright as rw

    if not Path(rw.__file__).is_relative_to(checkout):
        sys.exit(f"ratewright was imported from {rw.__file__}, not from {checkout}.")
    warnings.simplefilter("ignore")
    rw.glm("claims ~ area", rw.datasets.motor(100), family="poisson")  # The first fit imports the library.
    jobs = ((f"{suite} {name}", function) for name, function in generate_jobs(suite))
    print(json.dumps({name: time_job(function) for name, function in jobs if re.search(pattern, name)}))


def time_suite(checkout, suite, pattern):
    """Return the seconds of each job of `suite`, from a new process that imports `checkout`."""
    command = [sys.executable, Path(__file__).resolve(), checkout, "--worker", suite, "--match", pattern]
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    with tempfile.TemporaryDirectory() as directory:
        return json.loads(subprocess.check_output(command, cwd=directory, env=environment))


def time_checkouts(checkouts, arguments):
    """Return each job's seconds in every round, as one list for each of `checkouts`."""
    durations = defaultdict(lambda: ([], []))
    suite_seconds = {}
    deadline = time.monotonic() + arguments.max_seconds
    for round_index in range(arguments.rounds):
        for suite in arguments.suites:
            start_time = time.monotonic()
            if round_index > 0 and start_time + suite_seconds[suite] > deadline:
                continue
            for index in (0, 1) if round_index % 2 == 0 else (1, 0):
                for name, seconds in time_suite(checkouts[index], suite, arguments.match).items():
                    durations[name][index].append(seconds)
            suite_seconds[suite] = time.monotonic() - start_time
            print(f"Round {round_index + 1}, {suite}: {suite_seconds[suite]:.0f} s", file=sys.stderr)
    return durations


def print_comparison(durations):
    """Print a row for each job, and return the number of jobs that are slower on the candidate."""
    print(f"{'job':<56}{'baseline ms':>12}{'candidate ms':>14}{'ratio':>7}{'rounds':>8}")
    ratios = []
    for name, (baseline, candidate) in durations.items():
        ratios.append(min(candidate) / min(baseline))
        times = f"{1e3 * min(baseline):12.2f}{1e3 * min(candidate):14.2f}"
        flag = "  SLOWER" if ratios[-1] > MAX_RATIO else ""
        print(f"{name:<56}{times}{ratios[-1]:7.2f}{len(baseline):8}{flag}")
    slower_count = sum(ratio > MAX_RATIO for ratio in ratios)
    mean_ratio = math.exp(sum(map(math.log, ratios)) / len(ratios))
    print(f"Geometric mean ratio {mean_ratio:.3f}. {slower_count} of {len(ratios)} jobs exceed {MAX_RATIO}.")
    return slower_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("candidate", type=Path, nargs="?", default=Path(__file__).resolve().parents[1])
    parser.add_argument("--suites", nargs="+", default=SUITES, help="fits, or SURVEY:ROW_COUNT")
    parser.add_argument("--match", default="", help="time only the jobs that match this regular expression")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--max-seconds", type=float, default=450, help="repeat no suite that would end later")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        run_worker(arguments.baseline, arguments.worker, arguments.match)
        return
    durations = time_checkouts([arguments.baseline.resolve(), arguments.candidate.resolve()], arguments)
    if not durations:
        sys.exit(f"No job matches {arguments.match!r}.")
    sys.exit(1 if print_comparison(durations) else 0)


if __name__ == "__main__":
    main()
