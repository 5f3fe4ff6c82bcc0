"""One description of a result, rendered for a terminal or a notebook."""

import html
import math
import re
import textwrap
from abc import ABC, abstractmethod
from dataclasses import dataclass

import polars as pl

MAX_DISPLAY_ROWS = 100
LINE_WIDTH = 100

_MAX_FIXED_POINT = 1e13  # With two decimals, a larger number would show more digits than a float64 holds.
_MIN_P_VALUE = 1e-16
_RELATIVITY_COLUMNS = ("relativity", "indicated", "selected", "current")
_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Heading(str):
    """A title line."""


LabelledValues = dict[str, object]
DisplayBlock = str | LabelledValues | pl.DataFrame


class Displayable(ABC):
    """A result that renders itself as text and as HTML."""

    @abstractmethod
    def build_blocks(self) -> list[DisplayBlock]:
        """Return the headings, paragraphs, labelled values and tables, in reading order."""

    def __repr__(self) -> str:
        return escape_control_characters("\n\n".join(map(_render_text, self.build_blocks())))

    def _repr_html_(self) -> str:
        return f"<div>{''.join(map(render_html, self.build_blocks()))}</div>"


@dataclass(frozen=True, repr=False)
class Document(Displayable):
    """A displayable list of blocks."""

    content: list[DisplayBlock]

    def build_blocks(self) -> list[DisplayBlock]:
        """Return `content`."""
        return self.content


class DisplayFrame(pl.DataFrame):
    """A polars frame that prints every column, and up to `MAX_DISPLAY_ROWS` rows."""

    def _build_document(self) -> Document:
        footer = (
            [f"... and {self.height - MAX_DISPLAY_ROWS:,} more rows."]
            if self.height > MAX_DISPLAY_ROWS
            else []
        )
        return Document([self.head(MAX_DISPLAY_ROWS), *footer])

    def __str__(self) -> str:
        return repr(self._build_document())

    def _repr_html_(self, **_: object) -> str:
        return self._build_document()._repr_html_()


def escape_control_characters(text: str) -> str:
    """Escape the control characters that a terminal would interpret."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_value(value: object) -> str:
    """Format `value` for display. A float has five significant digits, or two decimals if it is large."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float):
        return str(value).replace("\n", "\\n")
    if math.isnan(value):
        return "-"
    if 1e3 <= abs(value) < _MAX_FIXED_POINT:
        return f"{value:,.2f}"
    return f"{value + 0.0:.5g}"


def _format_column(column: pl.Series) -> list[str]:
    """Format the values of `column`, with a common number of decimals where that suits them all."""
    values = column.to_list()
    if column.name.endswith("p_value"):
        return list(map(_format_p_value, values))
    if column.name == "share" and column.dtype.is_float():
        return ["" if share is None else f"{share:.2%}" for share in values]
    magnitudes = [abs(x) for x in values if isinstance(x, float) and x and math.isfinite(x)]
    if not magnitudes or (largest := max(magnitudes)) >= _MAX_FIXED_POINT:
        return list(map(format_value, values))
    # A base rate in the column must not reduce the relativities' decimals.
    if column.name in _RELATIVITY_COLUMNS and largest >= 100:
        return [f"{x:.4f}" if x is not None and 1e-3 <= x < 100 else format_value(x) for x in values]
    if all(map(float.is_integer, magnitudes)):
        return [_format_fixed_point(value, 0, 0.5) for value in values]
    if largest >= 100:
        return [_format_fixed_point(value, 2, 0.005) for value in values]
    decimals = 4 if largest >= 0.1 else 6
    return [_format_fixed_point(value, decimals, 10.0 ** (1 - decimals)) for value in values]


def _format_p_value(value: float | None) -> str:
    if value is None or math.isnan(value):
        return format_value(value)
    return f"<{_MIN_P_VALUE}" if value < _MIN_P_VALUE else f"{value:.3g}"


def _format_fixed_point(value: float | None, decimals: int, min_magnitude: float) -> str:
    """Format `value` with `decimals` decimals, or in scientific notation if it is below `min_magnitude`."""
    if value is None or not math.isfinite(value):
        return format_value(value)
    return f"{value:.2e}" if 0 < abs(value) < min_magnitude else f"{value + 0.0:,.{decimals}f}"


def _render_text(block: DisplayBlock) -> str:
    if isinstance(block, Heading):
        return f"{block}\n{'=' * min(len(block), LINE_WIDTH)}"
    if isinstance(block, str):
        return textwrap.fill(block, LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    if isinstance(block, dict):
        width = max(map(len, block), default=0)
        return "\n".join(f"{label:<{width}}  {format_value(value)}" for label, value in block.items())
    columns = []
    for column in block:
        cells = list(map(escape_control_characters, _format_column(column)))
        width = max(map(len, [column.name, *cells]))
        justify = str.rjust if column.dtype.is_numeric() else str.ljust
        columns.append([justify(cell, width) for cell in [column.name, "-" * width, *cells]])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def render_html(block: DisplayBlock) -> str:
    """Render `block` as HTML, with all of its text escaped."""
    if isinstance(block, str):
        return _render_element("h4" if isinstance(block, Heading) else "p", block)
    if isinstance(block, dict):
        head = ""
        rows = [
            _render_element("th", label) + _render_element("td", format_value(value))
            for label, value in block.items()
        ]
    else:
        names = "".join(_render_element("th", column.name, column.dtype.is_numeric()) for column in block)
        head = f"<thead><tr>{names}</tr></thead>"
        columns = [
            [_render_element("td", text, column.dtype.is_numeric()) for text in _format_column(column)]
            for column in block
        ]
        rows = ["".join(row) for row in zip(*columns, strict=True)]
    return f"<table>{head}<tbody>{''.join(f'<tr>{row}</tr>' for row in rows)}</tbody></table>"


def _render_element(tag: str, text: str, is_numeric: bool = False) -> str:
    return f'<{tag} style="text-align:{"right" if is_numeric else "left"}">{html.escape(text)}</{tag}>'
