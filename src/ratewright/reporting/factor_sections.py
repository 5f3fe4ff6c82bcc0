"""The report's section for each term: its effect, its table and its experience."""

from collections.abc import Iterator, Mapping

import polars as pl

from ratewright.core.phrases import format_count
from ratewright.evaluation.labels import get_input_name, get_predictor_name, get_rate_name
from ratewright.evaluation.partial_effects import PartialEffect, build_partial_effects
from ratewright.evaluation.small_cells import SmallCells
from ratewright.model.model import Model
from ratewright.plot.diagnostics import draw_one_way
from ratewright.plot.layers import NARROW, WIDE
from ratewright.plot.terms import draw_partial_effect
from ratewright.reporting.interpretation import describe_effect
from ratewright.reporting.page import CollapsedTable, Item, Section, build_table_item
from ratewright.reporting.suppression import mask_rows

# A factor with more levels needs the page's full width.
MAX_NARROW_LEVELS = 14


def build_factor_sections(
    model: Model, one_ways: Mapping[str, pl.DataFrame], small_cells: SmallCells
) -> list[Section]:
    """Return a section for each term. A column's one-way table is drawn beside its first term."""
    effects = build_partial_effects(model, small_cells).values()
    unused_one_ways = dict(one_ways)
    sections = []
    for effect in effects:
        description = describe_effect(effect, effects)
        if effect.parent_term:
            sections.append(Section(effect.label, [description]))
        else:
            sections.append(
                Section(effect.title, [description, *_build_effect_items(effect, unused_one_ways)])
            )
    return sections


def _build_effect_items(effect: PartialEffect, unused_one_ways: dict[str, pl.DataFrame]) -> Iterator[Item]:
    """Yield the charts and table of `effect`, and remove its one-way table from `unused_one_ways`."""
    if effect.title != effect.label:
        yield f"The term is {effect.label}."
    first, *others = effect.variables
    table = effect.relativities.drop(["estimate", "std_error"] if effect.model.link.ratio_name else [])
    table = mask_rows(table, effect.is_suppressed, ["level", "base", "exposure"])
    # A banded number's experience is by its column, in finer bands than the term's, where a pattern can show.
    column = get_predictor_name(first)
    has_raw_levels = first.tariff_form == "levels"
    one_way = None if others else unused_one_ways.pop(first.label if has_raw_levels else column, None)
    width = WIDE if one_way is None or (first.is_categorical and table.height > MAX_NARROW_LEVELS) else NARROW
    if effect.table.height:
        yield draw_partial_effect(effect, width)
    if one_way is not None:
        axis_title = get_input_name(first) if has_raw_levels else column
        yield draw_one_way(one_way, axis_title, get_rate_name(effect.model), width)
    if others:
        yield CollapsedTable("The interaction's own part of the effect", table)
    elif first.is_categorical:
        yield build_table_item("Levels", table)
    else:
        yield CollapsedTable("Values", table.drop("exposure"))
    if effect.is_suppressed.any():
        yield f"Not shown, to protect small cells: {format_count(int(effect.is_suppressed.sum()), 'row')}."
