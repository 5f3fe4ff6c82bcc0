"""The command that makes, adjusts and exports a tariff."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import ratewright as rw
from ratewright.cli.options import (
    DEFAULT_READING,
    AsJson,
    ReadingFlags,
    check_output,
    expand_globs,
    get_changed_flag,
)
from ratewright.cli.output import get_attributes, print_message, print_result
from ratewright.cli.predict import is_tariff_file
from ratewright.core.errors import OptionError
from ratewright.core.options import ExportOptions, RebalancingOptions, TabulationOptions, build_keywords

if TYPE_CHECKING:
    from ratewright.tariff.impact import Impact
    from ratewright.tariff.tariff import Tariff

_TARIFF_KEYS = (
    "base_rate",
    "base_rates",
    "fee",
    "tolerance",
    "worst_error",
    "reconciliation",
    "adjustments",
    "tables",
)
_IMPACT_KEYS = ("current", "proposed", "change", "largest_decrease", "largest_increase", "distribution")


def tariff(
    *models: Path,
    out: tuple[Path, ...] = (),
    data: str | None = None,
    tabulation: Annotated[TabulationOptions, Parameter(name="*")] = TabulationOptions(),
    round: int | None = None,
    current: str | None = None,
    export: Annotated[ExportOptions, Parameter(name="*")] = ExportOptions(),
    as_json: AsJson = False,
    rebalancing: Annotated[
        RebalancingOptions | None, Parameter(name="*", group="Rebalancing on --data")
    ] = None,
    reading: ReadingFlags = DEFAULT_READING,
) -> None:
    """Multiply saved models into a tariff, or convert a saved tariff or edited workbook.

    Parameters
    ----------
    models
        Model files, such as frequency and severity, or one tariff.
    out
        A .json, .xlsx, .sql or .pmml file, or a directory for CSV tables. Repeat for more.
    data
        The portfolio: it gives the tables their ranges and exposures, and the tariff is checked on it.
    round
        Round the relativities to this many decimals.
    current
        Show the impact on --data against this column of premiums, or this tariff file.
    """
    from ratewright.core.display import Document
    from ratewright.io.open_source import open_data_source

    if data is None and (rebalancing or current):
        flag = get_changed_flag(rebalancing) if rebalancing else "--current"
        raise OptionError(f"{flag} needs the portfolio. Add --data.")
    paths = expand_globs(models)
    current_paths = [path] if current and (path := Path(current).expanduser()).is_file() else []
    current_tariff = rw.Tariff.read(current_paths[0]) if current_paths else None
    saved_tariff = rw.Tariff.read(paths[0]) if len(paths) == 1 and is_tariff_file(paths[0]) else None
    saved_models = [] if saved_tariff else [rw.load(path) for path in paths]
    predictors: list[Any] = [*saved_models, *filter(None, [saved_tariff, current_tariff])]
    text_columns = [name for predictor in predictors for name in predictor.text_columns]
    source = None if data is None else open_data_source(data, text_columns, **reading.keywords)
    input_paths = (*paths, *(source.paths if source else ()), *current_paths)
    for path in out:
        check_output(path, *input_paths)
    result = saved_tariff or rw.Tariff.from_models(*saved_models, data=source, **build_keywords(tabulation))
    if round is not None:
        result = result.round(round)
    if rebalancing:
        result = result.rebalance(source, exposure=tabulation.exposure, **build_keywords(rebalancing))
    impact = (
        result.impact(current_tariff or current, source, exposure=tabulation.exposure) if current else None
    )
    for path in out:
        replace(result, input_paths=input_paths).export(path, **build_keywords(export))
        print_message(f"Wrote {path}")
    document = Document(result.build_blocks() + (impact.build_blocks() if impact else []))
    print_result(document, encode_tariff(result, impact), as_json)


def encode_tariff(result: "Tariff", impact: "Impact | None") -> dict[str, Any]:
    """Return the JSON content of a tariff and its impact."""
    return get_attributes(result, *_TARIFF_KEYS) | {
        "impact": impact and get_attributes(impact, *_IMPACT_KEYS)
    }
