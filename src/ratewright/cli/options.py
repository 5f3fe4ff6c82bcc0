"""The parameters that several commands share, and the checks of their values."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from ratewright.core.options import ReadingOptions, build_keywords

AsJson = Annotated[bool, Parameter(name="--json", help="Print the result as JSON, for programs.")]
Where = Annotated[
    str | None, Parameter(help='Use only the rows that meet a condition, such as "claims > 0".')
]
DataPath = Annotated[
    str, Parameter(help="A CSV, TSV, xlsx or Parquet file, a directory of them, or a quoted glob.")
]


@Parameter(name="*", group="Reading data")
@dataclass(frozen=True, kw_only=True)
class ReadingFlags(ReadingOptions):
    """The reading options, with the cluster that reads the files.

    Parameters
    ----------
    scheduler
        The address of a Dask scheduler whose workers can read the files.
    """

    scheduler: str | None = None

    @property
    def keywords(self) -> dict[str, Any]:
        """The keywords for `open_data_source`, whose own `text` parameter is for a model's text columns."""
        keywords = build_keywords(self)
        keywords["extra_text"] = keywords.pop("text")
        return keywords


DEFAULT_READING = ReadingFlags()


def get_changed_flag(options: Any) -> str:
    """Return the flag of the first of `options` that differs from its default, for an error message."""
    names = (field.name for field in fields(options) if getattr(options, field.name) != field.default)
    return next((f"--{name.replace('_', '-')}" for name in names), "One of the options")


def expand_globs(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` with ~, * and ? expanded, which Windows shells leave to the program."""
    expanded: list[Path] = []
    for path in map(Path.expanduser, paths):
        matches = [] if os.path.exists(path) else glob.glob(str(path).replace("[", "[[]"))
        expanded += sorted(map(Path, matches)) or [path]
    return expanded


def name_paths(paths: Sequence[Path]) -> dict[str, Path]:
    """Return each path under its stem or, if two stems are equal, under its full text."""
    paths_by_stem = {path.stem: path for path in paths}
    return paths_by_stem if len(paths_by_stem) == len(paths) else {str(path): path for path in paths}


def check_output(output_path: Path | None, *input_paths: str | Path) -> None:
    """Raise DataError, before any work is done, if `output_path` is one of `input_paths`."""
    from ratewright.io.atomic_writes import check_not_input

    if output_path is not None:
        check_not_input(output_path, input_paths)
