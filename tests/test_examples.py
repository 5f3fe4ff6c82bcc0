"""Every example in a docstring, the README and the manual runs."""

import doctest
import importlib
import pkgutil
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import ratewright as rw
from ratewright.cli import main

ROOT = Path(__file__).parent.parent
MODULES = [
    module.name for module in pkgutil.walk_packages(rw.__path__, "ratewright.") if "__" not in module.name
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ARCHITECTURE_PAGE = ROOT / "docs/architecture.md"
CODE_BLOCK = re.compile(r"^```(python|sh|shell)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Installation, this test suite and the benchmarks, which take an hour.
SKIPPED_COMMANDS = ("python -m pip install ", "python -m pytest", "python benchmarks/")


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def find_doctests(module_name):
    module = importlib.import_module(module_name)
    tests = doctest.DocTestFinder().find(module, extraglobs={"rw": rw, "np": np})
    return [test for test in tests if test.examples]


def split_commands(script):
    """Return each command of a shell script, without comments and with continued lines joined."""
    lines = script.replace("\\\n", "").replace(" && ", "\n").splitlines()
    return [shlex.join(tokens) for line in lines if (tokens := shlex.split(line, comments=True))]


def get_exit_status(command):
    """Run a ratewright command in this process, which saves importing the package again."""
    program, *arguments = shlex.split(command.removeprefix("python -m "))
    assert program == "ratewright", f"This test cannot run {command!r}."
    try:
        main(arguments)
    except SystemExit as error:
        return error.code or 0
    return 0


@pytest.mark.parametrize("module_name", [name for name in MODULES if find_doctests(name)])
def test_docstring_examples_give_the_output_that_they_show(module_name):
    runner = doctest.DocTestRunner()
    assert sum(runner.run(test).failed for test in find_doctests(module_name)) == 0


def test_every_public_function_has_an_example():
    members = [getattr(rw, name) for name in rw.__all__] + [
        getattr(rw.plot, name) for name in rw.plot.__all__
    ]
    callables = [
        member
        for member in members
        if callable(member) and not (isinstance(member, type) and issubclass(member, Exception))
    ]
    assert [member.__name__ for member in callables if ">>>" not in member.__doc__] == []


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != ARCHITECTURE_PAGE and CODE_BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run_in_order(page):
    namespace = {}
    with warnings.catch_warnings(action="default", category=rw.FitWarning):
        for language, code in CODE_BLOCK.findall(page.read_text("utf-8")):
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
                continue
            for command in split_commands(code):
                if not command.startswith(SKIPPED_COMMANDS):
                    assert get_exit_status(command) == 0, command


def test_the_architecture_page_adds_a_term_a_family_and_an_export():
    """The examples change the registries, so they run in a separate process."""
    script = "\n".join(code for _, code in CODE_BLOCK.findall(ARCHITECTURE_PAGE.read_text("utf-8")))
    subprocess.run([sys.executable, "-c", script], check=True)
    assert sorted(path.name for path in Path().iterdir()) == ["quartic.json", "rates.tsv", "seasonal.json"]


def test_the_benchmark_command_names_every_job():
    script = CODE_BLOCK.search((ROOT / "docs/benchmarks.md").read_text("utf-8"))[2]
    command = [sys.executable, "-c", "import run; print(*run.JOBS)"]
    job_names = subprocess.check_output(command, cwd=ROOT / "benchmarks", text=True).split()
    assert sorted(split_commands(script)[-1].split()[2:]) == sorted(job_names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything_public():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in rw.__all__ if not re.search(rf"\b{name}\b", text)] == []
