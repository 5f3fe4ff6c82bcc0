"""The command that prices new rows."""

import io
import sys
from pathlib import Path
from typing import Any

import ratewright as rw
from ratewright.cli.options import DEFAULT_READING, AsJson, DataPath, ReadingFlags, check_output
from ratewright.cli.output import print_message, print_result
from ratewright.core.errors import OptionError

# A saved file states its format within this many bytes of its start.
_HEADER_BYTES = 4096


def predict(
    model: Path,
    data: DataPath,
    /,
    *,
    out: Path | None = None,
    kind: str | None = None,
    interval: bool = False,
    level: float = 0.95,
    column: str | None = None,
    for_spreadsheet: bool = False,
    as_json: AsJson = False,
    reading: ReadingFlags = DEFAULT_READING,
) -> None:
    """Write the rows of a file with a model's prediction, or a tariff's rate, beside each.

    Parameters
    ----------
    model
        A saved model or tariff.
    out
        A .csv, .tsv, .parquet or .xlsx file. Without it, CSV goes to standard output.
    kind
        For a model: response (the default), rate (per unit of exposure) or link.
    interval
        For a model: add the standard error and a confidence interval.
    level
        The interval's confidence.
    column
        The new column's name: prediction for a model, and rate for a tariff.
    for_spreadsheet
        In CSV and TSV, put ' before text that a spreadsheet would run as a formula, such as =1+1.
    """
    import polars as pl

    from ratewright.core.display import escape_control_characters
    from ratewright.io.table_writers import (
        append_columns,
        open_passthrough_source,
        write_delimited,
        write_frames,
    )

    check_output(out, model)
    if is_tariff_file(model):
        if interval or kind not in (None, "rate"):
            raise OptionError("A tariff gives rates, with no interval. Leave out --kind and --interval.")
        tariff = rw.Tariff.read(model)
        source = open_passthrough_source(
            data,
            [name for name in tariff.columns if name not in tariff.text_columns],
            tariff.text_columns,
            **reading.keywords,
        )
        frames = append_columns(source, lambda rows: {column or "rate": tariff.rate(rows)})
    else:
        from ratewright.model.scoring import predict_frames  # This loads numba.

        saved_model = rw.load(model)
        source = open_passthrough_source(
            data, saved_model.number_columns, saved_model.text_columns, **reading.keywords
        )
        frames = predict_frames(
            saved_model, source, kind or "response", level if interval else None, column or "prediction"
        )
    if out is not None:
        write_frames(frames, out, [model, *source.paths], source, for_spreadsheet=for_spreadsheet)
        print_message(f"Wrote {out}")
    elif as_json:
        new_columns: Any = pl.concat(frame[:, len(source.column_names) :] for frame in frames)
        print_result(None, new_columns.to_dict(as_series=False), True)
    elif sys.stdout.isatty():
        buffer = io.BytesIO()
        write_delimited(frames, buffer, source, for_spreadsheet=for_spreadsheet)
        print(escape_control_characters(buffer.getvalue().decode("utf-8-sig")), end="")
    else:
        write_delimited(frames, sys.stdout.buffer, source, for_spreadsheet=for_spreadsheet)


def is_tariff_file(path: Path) -> bool:
    """Return whether `path` is a tariff, from its first bytes, so that rating imports no fitting code."""
    from ratewright.io.file_reader import translate_read_errors

    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return True
    with translate_read_errors(path), path.expanduser().open("rb") as file:
        return b'"ratewright tariff"' in file.read(_HEADER_BYTES)
