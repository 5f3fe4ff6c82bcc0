"""The command that shows the complete workflow on a simulated portfolio."""

from importlib import resources
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import ratewright as rw
from ratewright.core.errors import OptionError

if TYPE_CHECKING:
    from ratewright.core.display import DisplayBlock

MIN_POLICIES = 5_000
_COLUMNS = (
    "policy_id exposure age gender area postcode body fuel colour vehicle_age value bonus claims cost premium"
)


def demo(directory: Path = Path("ratewright-demo"), /, *, policies: int = 50_000) -> None:
    """Price a simulated motor portfolio, from policy file to reports and workbook.

    Parameters
    ----------
    directory
        The directory to write to. If it is not empty, a numbered directory is made beside it.
    policies
        The number of policies to simulate.
    """
    from ratewright.core.display import Document, Heading
    from ratewright.io.atomic_writes import make_directory, write_text

    if policies < MIN_POLICIES:
        raise OptionError(f"--policies must be at least {MIN_POLICIES:,}, so that every level has claims.")
    directory = _find_empty_directory(directory.expanduser())
    make_directory(directory)
    portfolio = rw.datasets.motor(policies).select(_COLUMNS.split())
    write_text(directory / "policies.csv", portfolio.write_csv())
    project_path = directory / "pricing.toml"
    write_text(project_path, (resources.files("ratewright.project") / "pricing.toml").read_text("utf-8"))
    opening = (
        f"{policies:,} simulated motor policies with {portfolio['claims'].sum():,} claims are in "
        f"{directory / 'policies.csv'}. Four fifths are used to fit claim frequency and severity, and the "
        "rest to test them. Candidate models are ranked by AIC, where lower is better."
    )
    print(Document([Heading("Ratewright demo"), opening]), end="\n\n", flush=True)
    study = rw.run(project_path)
    results = directory / "results"
    assert study.tariff
    quote = {name: portfolio[name][0] for name in study.tariff.columns}
    closing: list[DisplayBlock] = [
        Heading("One policy's price"),
        study.tariff.explain(quote).drop("row"),
        Heading("Next"),
        {
            str(results / "study.html"): "the choices, the tariff and its impact",
            str(results / "frequency.html"): "the model's report, with severity.html beside it",
            str(results / "tariff.xlsx"): "the tables, and a live calculator",
            str(results / "tariff.sql"): "the same tariff to deploy, also as JSON, PMML and CSV",
        },
        f'For your own data, edit the project file, then: ratewright run "{project_path}"',
    ]
    print(Document(study.build_blocks() + closing))


def _find_empty_directory(directory: Path) -> Path:
    """Return the first of `directory`, `directory`-2 and so on that is empty or does not exist."""
    paths = (Path(f"{directory.resolve()}-{number}") if number > 1 else directory for number in count(1))
    path = next(path for path in paths if not path.exists() or (path.is_dir() and not any(path.iterdir())))
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
