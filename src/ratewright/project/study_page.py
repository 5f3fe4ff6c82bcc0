"""The summary page of a study: the choices, the tariff and its impact, without small cells."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress

import numpy as np
import polars as pl

from ratewright import __version__, plot
from ratewright.core.arrays import BoolArray
from ratewright.core.suppression import find_suppressed_cells
from ratewright.evaluation.small_cells import SmallCells
from ratewright.formula.calls import strip_parentheses
from ratewright.formula.syntax import list_column_names
from ratewright.plot.selection import draw_impact_by
from ratewright.project.model_selection import Choice
from ratewright.project.settings import Project
from ratewright.project.study import Study
from ratewright.rating.adjustment_log import LogEntry
from ratewright.rating.axes import enumerate_cells, get_input_columns
from ratewright.rating.plan import RateTable
from ratewright.reporting.page import CollapsedTable, Item, Section, render_page
from ratewright.reporting.suppression import describe_suppression, mask_rows
from ratewright.tariff.impact import Impact
from ratewright.tariff.tariff import Tariff


def render_study(project: Project, file_name: str, study: Study, current_tariff: Tariff | None) -> str:
    """Return the HTML of study.html. `current_tariff` is the tariff that the study's replaces."""
    min_cell_policies = project.output.min_cell_policies
    sections = [_build_model_section(choice, min_cell_policies) for choice in study.choices.values()]
    headlines: dict[str, str] = {}
    if study.tariff and project.tariff:
        small_cells = {
            peril: [SmallCells(model, min_cell_policies) for model in models]
            for peril, models in study.tariff.models.items()
        }
        all_cells = list(chain.from_iterable(small_cells.values()))
        # The extreme relativities and changes tend to be those of small cells.
        show_extremes = all(cells.is_empty for cells in all_cells)
        items: list[Item] = [] if show_extremes else [describe_suppression(min_cell_policies)]
        # A suppressed intercept makes the base rate a small cell's.
        if not any(cells.includes_intercept for cells in all_cells):
            suppressed = _find_suppressed_labels(study.tariff, small_cells)
            items += _redact_adjustments(study.tariff, suppressed).build_blocks(show_extremes)[1:]
            items.append(
                CollapsedTable(
                    "Every relativity", _tabulate_relativities(study.tariff, current_tariff, suppressed)
                )
            )
            headlines["Base rate"] = f"{study.tariff.base_rate:,.6g}"
        headlines["Tables"] = str(len(study.tariff.tables))
        sections.append(Section("Tariff", items))
        if study.impact and project.tariff.impact:
            sections.append(
                _build_impact_section(
                    study.impact, project.tariff.impact.by, min_cell_policies, show_extremes
                )
            )
            headlines["Change in premium"] = f"{study.impact.change:+.1%}"
    return render_page(project.title, f"From {file_name}, by ratewright {__version__}", headlines, sections)


def _build_model_section(choice: Choice, min_cell_policies: int) -> Section:
    items: list[Item] = [
        choice.specification if choice.validation.n_obs < min_cell_policies else choice.statistics
    ]
    for evidence in filter(None, [choice.comparison, choice.search]):
        items += evidence.build_blocks()
    return Section(f"Model: {choice.name}", items)


def _find_suppressed_labels(tariff: Tariff, small_cells: dict[str, list[SmallCells]]) -> set[tuple[str, str]]:
    """Return the table name and label of each suppressed cell, given each peril's `small_cells`."""
    return {
        (table.name, label)
        for peril in tariff.plan.perils
        for table in peril.tables
        for model_cells in small_cells[peril.name]
        for label in compress(table.labels, _find_suppressed_rates(table, model_cells))
    }


def _redact_adjustments(tariff: Tariff, suppressed: set[tuple[str, str]]) -> Tariff:
    """Return the tariff with a log that omits the previous value of any suppressed cell that was set."""
    log = tuple(LogEntry(entry.format_text(suppressed)) for entry in tariff.plan.log)
    return replace(tariff, plan=replace(tariff.plan, log=log))


def _tabulate_relativities(
    tariff: Tariff, current_tariff: Tariff | None, suppressed: set[tuple[str, str]]
) -> pl.DataFrame:
    frame = tariff.relativities(current_tariff)
    mask = np.array([key in suppressed for key in frame.select("table", "level").iter_rows()])
    return mask_rows(frame, mask, ["table", "level", "exposure", "current"])


def _find_suppressed_rates(table: RateTable, small_cells: SmallCells) -> BoolArray:
    """Return the cells of a tariff's table that include a suppressed estimate of one of its models."""
    axis_values = enumerate_cells(table.axes)
    variables = small_cells.model.design.variables
    codes = {
        factor.label: axis_values[axis.name].expand_to_rows(factor.encode(axis.values, axis.kind))
        for factor in small_cells.model.design.factors
        for axis in table.axes
        if strip_parentheses(factor.input) == axis.input and (factor.edges is None or axis.kind == "number")
    }
    columns = get_input_columns(table.axes)
    labels = [
        label for label, variable in variables.items() if columns & set(list_column_names(variable.input))
    ]
    return small_cells.find_cells(labels, codes, len(table.relativities))


def _build_impact_section(
    impact: Impact, columns: Sequence[str], min_cell_policies: int, show_extremes: bool
) -> Section:
    def mask_premiums(table: pl.DataFrame) -> pl.DataFrame:
        mask = find_suppressed_cells(table["policies"].to_numpy().astype(float), min_cell_policies)
        return mask_rows(table, mask, ["band", "level", "policies", "share", "exposure"])

    tables = {column: mask_premiums(impact.by(column)) for column in columns}
    subsections = [
        Section(f"By {column}", [draw_impact_by(table, column), table]) for column, table in tables.items()
    ]
    blocks = impact.build_blocks(show_extremes)[1:]
    items = [mask_premiums(block) if isinstance(block, pl.DataFrame) else block for block in blocks]
    return Section("Impact", [plot.impact(impact), *items], subsections)
