"""A CSV file for each table, and an index that lists them with the base rates."""

import csv
import re
from pathlib import Path

import polars as pl

from ratewright.io.atomic_writes import (
    PathLike,
    check_not_input,
    is_input,
    make_directory,
    make_file_stems,
    replace_files,
)
from ratewright.io.escaping import escape_formulas, warn_about_formulas
from ratewright.rating.disclosure import suppress_small_cells
from ratewright.rating.export.registry import WriterOptions
from ratewright.rating.plan import RatingPlan

_INDEX_SCHEMA = {"peril": str, "item": str, "amount": float, "detail": str}


def write_csv_tables(plan: RatingPlan, output_directory: PathLike, options: WriterOptions) -> list[Path]:
    """Write the files as one transaction, delete those of dropped tables, and return their paths."""
    plan = suppress_small_cells(plan, options.min_cell_policies)
    file_stems = make_file_stems(plan.tables, "index")
    rows: list[tuple[object, ...]] = []
    for peril in plan.perils:
        rows.append((peril.name, "base rate", peril.base_rate, None))
        rows += [(peril.name, table.name, None, f"{file_stems[table.name]}.csv") for table in peril.tables]
    rows.append((None, "fee", plan.fee, None))
    rows += [(None, label, None, text) for label, text in plan.describe_plan().items()]
    index = pl.DataFrame(rows, _INDEX_SCHEMA, orient="row")
    frames = {"index": index} | {file_stems[name]: table.to_frame() for name, table in plan.tables.items()}
    directory = Path(output_directory).expanduser()
    contents = {}
    has_warned = False
    for name, frame in frames.items():
        path = directory / f"{name}.csv"
        check_not_input(path, options.input_paths)
        if options.for_spreadsheet:
            frame = escape_formulas(frame)
        elif not has_warned:
            has_warned = warn_about_formulas(frame, path.name)
        encoding = "utf-8-sig" if options.for_spreadsheet else "utf-8"
        contents[path] = frame.write_csv(quote_style="non_numeric").encode(encoding)
    make_directory(output_directory)
    previous_paths = _list_indexed_tables(directory / "index.csv")
    replace_files(
        contents,
        [path for path in previous_paths if path not in contents and not is_input(path, options.input_paths)],
    )
    return list(contents)


def _list_indexed_tables(index_path: Path) -> list[Path]:
    """Return the table files of a previous export, or nothing if `index_path` is not the index of one."""
    if not index_path.is_file():
        return []
    try:
        with index_path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.reader(file))
    except (OSError, UnicodeError, csv.Error):
        return []
    if rows[:1] != [list(_INDEX_SCHEMA)]:
        return []
    paths = []
    for _, item, amount, detail in (row for row in rows[1:] if len(row) == len(_INDEX_SCHEMA)):
        if item == "fee" and amount:  # The remaining rows are notes, which are free text.
            break
        if not amount and re.fullmatch(r"\w[\w.-]*\.csv", detail):  # A bare name cannot leave the directory.
            paths.append(index_path.with_name(detail))
    return [path for path in paths if path.is_file()]
