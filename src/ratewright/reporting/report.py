"""The report of one model: its sections, in order."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np
import polars as pl
import scipy

from ratewright import __version__, plot
from ratewright.core.display import LabelledValues
from ratewright.core.errors import DataError
from ratewright.core.options import MIN_CELL_POLICIES
from ratewright.core.phrases import format_count, format_list
from ratewright.core.progress import track_progress
from ratewright.core.suppression import check_min_cell_policies
from ratewright.evaluation.comparability import check_model, name_models
from ratewright.evaluation.diagnose import Diagnosis, run_checks
from ratewright.evaluation.labels import get_rate_name, get_response_name
from ratewright.evaluation.small_cells import SmallCells
from ratewright.evaluation.term_tests import drop1
from ratewright.evaluation.validate import Validation, validate
from ratewright.io.atomic_writes import PathLike, check_not_input, write_text
from ratewright.io.data_source import DataSource
from ratewright.io.open_source import Data
from ratewright.model import summary
from ratewright.model.model import Model
from ratewright.plot.layers import WIDE
from ratewright.plot.selection import draw_path
from ratewright.reporting.factor_sections import build_factor_sections
from ratewright.reporting.page import (
    CollapsedTable,
    Item,
    Note,
    Section,
    build_optional_items,
    build_table_item,
    render_page,
)
from ratewright.reporting.suppression import describe_suppression, filter_warnings, mask_rows
from ratewright.reporting.validation_sections import (
    build_comparison_section,
    build_diagnostics,
    build_validation_items,
    get_sample_name,
)

NO_TRAINING_DATA_NOTE = (
    "The model was loaded without its rows, so this report leaves out actual against expected, term tests, "
    "diagnostics and most checks. Give the training data to rw.load, or --data to the command, for those."
)
# Effective degrees of freedom further than this from an integer come from a penalty.
_EDF_TOLERANCE = 1e-9


def report(
    model: Model,
    path: PathLike,
    holdout: Data | None = None,
    compare: Mapping[str, Model] | Sequence[Model] | Model | None = None,
    *,
    title: str | None = None,
    min_cell_policies: int = MIN_CELL_POLICIES,
) -> Path:
    """Write a model's report as one HTML file that needs no network and holds no policy rows.

    The report has the findings of the diagnostic checks, the specification, the fit, each term's effect
    beside its experience, term tests, comparisons, residuals and validation. A model that was loaded without
    its training data gives only the parts that need no rows.

    Parameters
    ----------
    model : Model
        The model to show.
    path : str or path-like
        The HTML file to write.
    holdout : data, optional
        Rows that the model was not fitted on, in any form that `rw.glm` takes. Without them, validation uses
        the training rows.
    compare : Model, list of Model or dict of str to Model, optional
        Other models, to rank by AIC and to compare by double lift.
    title : str, optional
        The heading. The default names the family and the response.
    min_cell_policies : int, default 5
        The experience and estimates of a cell with fewer policies are not shown. 0 shows every cell.

    Returns
    -------
    pathlib.Path
        The path of the file.

    Raises
    ------
    OptionError
        If `model` is not a fitted model, or `min_cell_policies` is not an integer of 0 or more.
    DataError
        If `path` is one of the input files or cannot be written, the model cannot predict `holdout`, or the
        model has fewer observations than `min_cell_policies`.

    Warns
    -----
    FitWarning
        If the process's memory limit prevents drawing, in which case the report has no charts.

    Examples
    --------
    >>> model = rw.glm("claims ~ area + age", rw.datasets.motor(5_000), family="poisson", exposure="exposure")
    >>> rw.report(model, "frequency.html", holdout=rw.datasets.motor(5_000, seed=1)).name
    'frequency.html'
    """
    check_model(model)
    check_min_cell_policies(min_cell_policies)
    if model.n_obs < min_cell_policies:
        raise DataError(
            f"The model has {format_count(model.n_obs, 'observation')}, fewer than min_cell_policies = "
            f"{min_cell_policies:,}, so a report could show nothing. Set min_cell_policies to 0 to show it."
        )
    other_models = name_models(compare) if compare else {}
    holdout_source = None if holdout is None else model.open_data(holdout)
    input_paths = [file for fitted in [model, *other_models.values()] for file in fitted.input_paths]
    input_paths += holdout_source.paths if holdout_source else []
    check_not_input(path, input_paths)
    with track_progress("Writing the report"):
        headlines, sections = _build_content(model, holdout_source, other_models, min_cell_policies)
        title = title or f"{summary.format_title(model)} of {get_response_name(model)}"
        write_text(path, render_page(title, model.formula, headlines, sections), input_paths)
    return Path(path).expanduser()


def _build_content(
    model: Model, holdout: DataSource | None, other_models: dict[str, Model], min_cell_policies: int
) -> tuple[dict[str, str], list[Section]]:
    """Return the headlines, and the sections that are not empty."""
    held_out = (
        None if holdout is None else replace(validate(model, holdout), min_cell_policies=min_cell_policies)
    )
    training = None if model.source is None else replace(validate(model), min_cell_policies=min_cell_policies)
    diagnosis = run_checks(model, (), min_cell_policies)
    small_cells = SmallCells(model, min_cell_policies)
    warnings = filter_warnings(small_cells)
    findings = _build_findings(model, diagnosis, warnings)
    if not small_cells.is_empty or any(table["actual"].has_nulls() for table in diagnosis.one_ways.values()):
        findings.append(describe_suppression(min_cell_policies))
    if held_out and held_out.n_obs < min_cell_policies:
        held_out = None
        findings.append(Note(f"The holdout is not shown: it has fewer than {min_cell_policies:,} policies."))
    validation = held_out or training
    sections = [
        Section("Findings", findings),
        Section(
            "Data and specification",
            [summary.describe_specification(model) | _describe_data(model, training)],
        ),
        Section("Fit and likelihood", list(_build_fit_items(model, small_cells))),
        Section("Rating factors", [], build_factor_sections(model, diagnosis.one_ways, small_cells)),
        Section("Term tests", _build_term_tests(model) if training and model.terms else []),
        build_comparison_section(model, other_models, validation),
        Section("Diagnostics", list(build_diagnostics(training, diagnosis.one_ways)) if training else []),
        Section(
            "Held-out validation" if held_out else "Validation", build_validation_items(training, held_out)
        ),
        Section("Versions", [_get_versions(model)]),
    ]
    headlines = _build_headlines(model, validation) | {"Findings": str(len(diagnosis) + len(warnings))}
    return headlines, [section for section in sections if section.items or section.subsections]


def _build_headlines(model: Model, validation: Validation | None) -> dict[str, str]:
    headlines = {"Observations": f"{model.n_obs:,}", "Parameters": f"{round(model.n_params, 1):,g}"}
    if model.has_likelihood:
        headlines["AIC"] = f"{model.aic:,.1f}"
    if validation:
        headlines[f"Gini, {get_sample_name(validation)}"] = f"{validation.gini:.3f}"
        headlines[f"Balance, {get_sample_name(validation)}"] = f"{validation.balance:.3f}"
    return headlines


def _build_findings(model: Model, diagnosis: Diagnosis, warnings: Sequence[str]) -> list[Item]:
    items: list[Item] = [*diagnosis, *map(Note, summary.list_notes(model, warnings))]
    if model.source is None:
        return [*items, NO_TRAINING_DATA_NOTE]
    if len(diagnosis) == 0:
        items.append("The checks of the model's assumptions found nothing.")
    return [*items, diagnosis.skipped] if diagnosis.skipped else items


def _describe_data(model: Model, training: Validation | None) -> LabelledValues:
    values: LabelledValues = {}
    if model.input_paths:
        values["Files"] = format_list([file.name for file in model.input_paths], 10)
    if model.fingerprint.exposure != model.fingerprint.row_count:
        values["Total exposure or weight"] = model.fingerprint.exposure
    if training:
        values[f"Overall {get_rate_name(model)}"] = training.actual / training.exposure
    return values | {
        "Base levels": f"the {model.base_level_rule}",
        "Incomplete rows": "left out" if model.drops_missing else "none allowed",
    }


def _build_fit_items(model: Model, small_cells: SmallCells) -> Iterator[Item]:
    yield summary.describe_fit_statistics(model) | {"Iterations": model.iterations}
    coefficients = summary.tabulate_coefficients(model)
    coefficients = mask_rows(
        coefficients, coefficients["name"].is_in(small_cells.coefficient_names), ["name"]
    )
    yield CollapsedTable(f"Coefficients: {format_count(coefficients.height, 'row')}", coefficients)
    yield from summary.describe_coding(model)
    if model.penalty_result and model.penalty_result.path:
        yield from (plot.cross_validation(model, WIDE), draw_path(model, WIDE, small_cells.coefficient_names))
    if model.is_automatic:
        yield plot.frontier(model, WIDE)


def _build_term_tests(model: Model) -> Sequence[Item]:
    introduction = (
        "Each row is the model without that term. A small p-value or a rise in AIC says to keep it."
    )
    if model.edf % 1 > _EDF_TOLERANCE:
        introduction += " For a penalised term the test is only a guide."
    return build_optional_items("These are", lambda: [introduction, build_table_item("Terms", drop1(model))])


def _get_versions(model: Model) -> LabelledValues:
    versions: LabelledValues = {"ratewright": __version__, "Python": platform.python_version()}
    versions |= {library.__name__: library.__version__ for library in (np, scipy, pl, numba)}
    return versions | {"Fingerprint of the response": f"{model.fingerprint.ordered_hash:016x}"}
