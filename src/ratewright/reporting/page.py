"""Rendering of sections of text, tables and charts as one HTML page, with no scripts or external files."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import count

import jinja2
import polars as pl
import vl_convert

from ratewright.core.display import DisplayBlock, render_html
from ratewright.core.errors import RatewrightError, emit_warning
from ratewright.core.phrases import format_count
from ratewright.evaluation.diagnostics.finding import Finding
from ratewright.plot.layers import NARROW, Chart
from ratewright.plot.renderer import check_renderer

MAX_ROWS = 2_000  # A longer table is truncated.
MAX_EXPANDED_ROWS = 25  # A longer table starts collapsed.
MAX_PRINTED_ROWS = 100  # A longer collapsed table is printed only if the reader has expanded it.


class Note(str):
    """A caution, set apart from the text around it."""


@dataclass(frozen=True)
class CollapsedTable:
    """A long table, closed until the reader opens it."""

    summary: str
    table: pl.DataFrame


Item = DisplayBlock | Finding | CollapsedTable | Chart
# The names by which the template tests the type of an item.
_ITEM_TYPES = {
    "chart": Chart,
    "collapsed": CollapsedTable,
    "note": Note,
    "finding": Finding,
    "frame": pl.DataFrame,
}


@dataclass(frozen=True)
class Section:
    """A heading with its items, followed by its subsections."""

    title: str
    items: Sequence[Item]
    subsections: Sequence["Section"] = ()


def build_table_item(name: str, table: pl.DataFrame) -> Item:
    """Return `table` without its empty columns, collapsed under `name` if it is long."""
    table = table.select(column for column in table if column.null_count() < len(column))
    is_long = table.height > MAX_EXPANDED_ROWS
    return CollapsedTable(f"{name}: {format_count(table.height, 'row')}", table) if is_long else table


def build_optional_items(subject: str, build_items: Callable[[], Sequence[Item]]) -> Sequence[Item]:
    """Return the items or, if they do not apply to the model, a sentence on why `subject` is left out."""
    try:
        return build_items()
    except RatewrightError as error:
        return [f"{subject} left out. {error}"]


def render_page(title: str, subtitle: str, headlines: dict[str, str], sections: Sequence[Section]) -> str:
    """Return the HTML of a page. `headlines` are the key figures under the title, by label."""
    can_draw = True
    try:
        check_renderer()
    except RatewrightError as error:
        can_draw = False
        emit_warning(f"The report has no charts. {error}")
        sections = [Section("Charts", [Note(f"This report has no charts. {error}")]), *sections]
    chart_indices = count()
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.tests |= {
        name: lambda item, item_type=item_type: isinstance(item, item_type)
        for name, item_type in _ITEM_TYPES.items()
    }
    return environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8")).render(
        title=title,
        subtitle=subtitle,
        headlines=headlines,
        sections=sections,
        render_html=render_html,
        render_figure=lambda chart: _render_figure(chart, next(chart_indices)) if can_draw else "",
        max_rows=MAX_ROWS,
        max_printed_rows=MAX_PRINTED_ROWS,
    )


def _render_figure(chart: Chart, index: int) -> str:
    """Return a figure element with the chart as inline SVG."""
    spec = chart.to_dict(validate=False)
    spec["config"] = {"aria": False, "font": "Helvetica, Arial, sans-serif"}
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])

    def rewrite_tag(match: re.Match[str]) -> str:
        # Each chart numbers its clip paths and gradients from 1, so their ids need a prefix on a shared page.
        tag = re.sub(r'( id="|url\(#)', rf"\1chart{index}-", match[0])
        return re.sub(r"(\.\d\d)\d+", r"\1", tag)  # Two decimals of a pixel are enough.

    css_class = "wide" if isinstance(chart.width, int) and chart.width > NARROW else "half"
    return f'<figure class="{css_class}">{re.sub("<[^>]+>", rewrite_tag, svg)}</figure>'
