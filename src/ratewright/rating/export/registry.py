"""The registry of export formats, and the options that their writers receive."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ratewright.core.errors import OptionError
from ratewright.core.options import ExportOptions
from ratewright.io.atomic_writes import PathLike
from ratewright.io.open_source import Data

# The writer of each file extension, as "module:function". It takes (plan, path, options), and is imported on
# first use so that pricing a quote loads no writer. The "csv" format is a directory, and has no extension.
# An entry here serves `Tariff.export`, `ratewright tariff --out` and the project file's `output.tariff`.
EXPORT_WRITERS = {
    "json": "ratewright.rating.export.json_file:write_json",
    "xlsx": "ratewright.rating.export.workbook:write_workbook",
    "csv": "ratewright.rating.export.csv:write_csv_tables",
    "sql": "ratewright.rating.export.sql:write_query",
    "pmml": "ratewright.rating.export.pmml:write_document",
}


@dataclass(frozen=True, kw_only=True)
class WriterOptions(ExportOptions):
    """The options of `Tariff.export` and of the `to_*` methods. A writer ignores those of other formats."""

    input_paths: Sequence[PathLike] = ()
    quotes: Data | None = None
    for_spreadsheet: bool = False


def infer_export_format(path: PathLike) -> str:
    """Return the format that the extension of `path` names."""
    extensions = {f".{name}": name for name in EXPORT_WRITERS if name != "csv"}
    extension = Path(path).suffix.lower()
    if extension and extension not in extensions:
        *others, last = extensions
        raise OptionError(
            f"{path} must end in {', '.join(others)} or {last}, or be a directory for CSV files."
        )
    return extensions.get(extension, "csv")
