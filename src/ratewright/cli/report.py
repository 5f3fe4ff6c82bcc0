"""The command that writes a model's report."""

from pathlib import Path

import ratewright as rw
from ratewright.cli.options import DEFAULT_READING, AsJson, ReadingFlags, Where, check_output, name_paths
from ratewright.cli.output import print_message, print_result
from ratewright.core.options import MIN_CELL_POLICIES


def report(
    model: Path,
    /,
    *,
    out: Path,
    data: str | None = None,
    holdout: str | None = None,
    where: Where = None,
    compare: tuple[Path, ...] = (),
    title: str | None = None,
    min_cell_policies: int = MIN_CELL_POLICIES,
    as_json: AsJson = False,
    reading: ReadingFlags = DEFAULT_READING,
) -> None:
    """Write one HTML file that shows a saved model, and needs no network.

    Parameters
    ----------
    model
        A model file from fit.
    out
        The HTML file to write.
    data
        The data that the model was fitted on. Without it, the checks that need rows are left out.
    holdout
        Data that the model has not seen.
    compare
        Another model file to compare with this one. Repeat for more.
    title
        The heading.
    min_cell_policies
        Do not show the experience of a cell with fewer policies. 0 shows every cell.
    """
    from ratewright.design.row_filter import filter_rows

    check_output(out, model, *compare)
    saved_model = rw.load(model)
    training_source, holdout_source = (
        None if path is None else filter_rows(saved_model.open_data(path, **reading.keywords), where)
        for path in (data, holdout)
    )
    rw.report(
        saved_model if training_source is None else rw.load(model, training_source),
        out,
        holdout_source,
        {name: rw.load(path) for name, path in name_paths(compare).items()},
        title=title,
        min_cell_policies=min_cell_policies,
    )
    print_message(f"Wrote {out}")
    if as_json:
        print_result(None, {"path": str(out)}, True)
