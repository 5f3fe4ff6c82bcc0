"""The parts of every chart: colours, encodings, scales, and layers over one table.

Parts are plain Vega-Lite dicts until `build_chart` joins them, because Altair deep-copies its objects
at every step. Fields have fixed names, because Vega reads a dot in a name as a path. Users' text is only
ever a value or a title. Styles sit on marks and axes, not in a config, so that charts join with | and &.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt
import numpy as np
import polars as pl
from polars import selectors

from ratewright.core.display import escape_control_characters
from ratewright.plot.renderer import GuardedLayerChart

Chart = alt.LayerChart
Spec = dict[str, Any]

BLUE = "#1f63a8"
ORANGE = "#d9650a"
GREEN = "#238b6b"
GREY = "#8794a1"
LIGHT_GREY = "#dde3ea"
TEXT_COLOUR = "#33404d"
PALETTE = [BLUE, ORANGE, GREEN, "#9a4fb0", "#c23a5a", "#8a6d1d", "#3aa6c9", "#5c6670"]
# Sizes in pixels. A report's page fits one wide chart, or two narrow ones.
WIDE = 780
NARROW = 350
HEIGHT = 220
_CHARACTER_WIDTH = 6.2
_LABEL_GAP = 6
MAX_LABELLED_LEVELS = 45  # On a wide chart.
MAX_UNSORTED_LEVELS = 100  # More levels are sorted by value.
MAX_DRAWN_LEVELS = 1_000  # Beyond this, the levels with the smallest exposure are omitted.
MAX_ROWS = 5_000  # Altair's limit.
_LOG_SCALE_PADDING = 1.04  # Keeps the extreme points off the frame.

_AXIS_STYLE: Spec = {
    "labelColor": TEXT_COLOUR,
    "labelFontSize": 10.5,
    "titleColor": TEXT_COLOUR,
    "titleFontWeight": "normal",
    "titleLimit": 600,
    "domainColor": GREY,
    "tickColor": GREY,
    "gridColor": "#eef1f4",
}
_EXPOSURE_AXIS_STYLE = _AXIS_STYLE | {
    "orient": "right",
    "grid": False,
    "domain": False,
    "labelColor": GREY,
    "titleColor": GREY,
    "titleX": 38,
    "titleY": 0.84 * HEIGHT,
}
_TITLE_STYLE: Spec = {"anchor": "start", "frame": "group", "fontSize": 12.5, "color": TEXT_COLOUR}
_LEGEND_STYLE: Spec = {"orient": "top", "offset": 6, "columns": 6, "labelLimit": 140, "titleOrient": "left"}
# Vega fails on text that names a property of every JavaScript object, and "constructor" is an occupation.
_RESERVED_NAME_PATTERN = re.compile(
    r"constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|__\w+__"
)


def escape_label(text: Any) -> Any:
    """Return user text in a form that Vega and SVG accept, and any other value unchanged."""
    if not isinstance(text, str):
        return text
    text = re.sub(
        "[\n\u2028\u2029\ufffe\uffff]", lambda match: ascii(match[0])[1:-1], escape_control_characters(text)
    )
    return f"{text}\N{ZERO WIDTH SPACE}" if _RESERVED_NAME_PATTERN.fullmatch(text) else text


def build_chart(
    table: pl.DataFrame, title: str, layers: Sequence[Spec], width: int, height: int = HEIGHT
) -> Chart:
    """Return a chart of `layers` over `table`, with its text escaped."""
    # JSON has no infinity or NaN.
    data = table.with_columns(pl.when(selectors.float().is_finite()).then(selectors.float()))
    data = data.with_columns(
        pl.Series(column.name, list(map(escape_label, column)), pl.String)
        for column in table.select(selectors.string())
    )
    frame: Spec = {
        "title": {"text": escape_label(title), "limit": width + 40, **_TITLE_STYLE},
        "view": {"stroke": None},
    }
    return GuardedLayerChart(
        data=data, layer=list(map(_convert_layer, layers)), width=width, height=height, **frame
    )


def _convert_layer(layer: Spec) -> Any:
    if "layer" in layer:
        return Chart(layer=list(map(_convert_layer, layer["layer"])))
    encoding = alt.FacetedEncoding(**layer["encoding"])
    return alt.Chart(mark=layer["mark"], encoding=encoding, transform=layer["transform"])


class Axes:
    """An encoding, such as `x`, `y` and `color`, and the layers that can be drawn on it."""

    def __init__(self, x: Spec, y: Spec, **others: Spec) -> None:
        self.encoding = {"x": x, "y": y, **others}

    def with_channels(self, **channels: Spec) -> "Axes":
        """Return these axes with `channels` added or replaced."""
        return Axes(**self.encoding | channels)

    def draw_mark(self, kind: str, *transforms: Spec, **style: Any) -> Spec:
        """Return a layer of the Vega-Lite mark `kind`."""
        return {"mark": {"type": kind, **style}, "encoding": self.encoding, "transform": list(transforms)}

    def draw_line(self, *transforms: Spec, width: float = 1.8) -> Spec:
        """Return a layer with a line."""
        return self.draw_mark("line", *transforms, color=BLUE, strokeWidth=width)

    def draw_points(self, *transforms: Spec, size: float = 36, colour: str = BLUE) -> Spec:
        """Return a layer of points, whose tooltips show their rows."""
        style: Spec = {"color": colour, "size": size, "opacity": 1, "tooltip": {"content": "data"}}
        return self.draw_mark("circle", *transforms, **style)

    def draw_line_with_points(self) -> list[Spec]:
        """Return the layers of a line with a point at each row."""
        return [self.draw_line(), self.draw_points(size=20)]

    def draw_interval(self, kind: str = "rule", colour: str = BLUE, faint: bool = False) -> Spec:
        """Return a layer of the columns `lower` and `upper`, as bars or, for the kind "area", a band."""
        axes = self.with_channels(y=self.encoding["y"] | {"field": "lower"}, y2={"field": "upper"})
        opacity = 0.16 if faint or kind == "area" else 0.5
        return axes.draw_mark(kind, color=colour, opacity=opacity, strokeWidth=1.3)

    def draw_series(
        self, lines: Mapping[str, str], points: str | None = None, size: float = 30
    ) -> list[Spec]:
        """Return layers of the columns `lines` and `points`, with a legend. `y` must be the field "value"."""
        axes = self.with_channels(
            color=encode_colours("series", {points: BLUE, **lines} if points else lines)
        )
        layers = [axes.draw_line({"fold": list(lines), "as": ["series", "value"]})]
        if points:
            layers.append(axes.draw_points({"fold": [points], "as": ["series", "value"]}, size=size))
        return layers


def draw_rule(**coordinates: float) -> Spec:
    """Return a layer with a dashed line at x= or y=, or from (x, y) to (x2, y2)."""
    return {
        "mark": {"type": "rule", "color": GREY, "strokeDash": [4, 3]},
        "encoding": {channel: {"datum": float(value)} for channel, value in coordinates.items()},
        "transform": [{"aggregate": [{"op": "count", "as": "rows"}]}],  # One line, not one for each row.
    }


def draw_diagonal(low: float, high: float) -> Spec:
    """Return a layer with the dashed line y = x, from `low` to `high`."""
    return draw_rule(x=low, y=low, x2=high, y2=high)


def encode_field(field: str, kind: str = "quantitative", title: str | None = None, **options: Any) -> Spec:
    """Return the definition of a channel that shows the column `field`."""
    return {"field": field, "type": kind, "title": escape_label(title), **options}


def encode_number(field: str, title: str, format: str = ",~r", ticks: Any = None, **scale: Any) -> Spec:
    """Return a quantitative axis. `format` is a d3 format, and `scale` has Vega-Lite scale properties."""
    axis: Spec = {
        "format": format,
        "grid": True,
        "labelOverlap": "greedy",
        "labelSeparation": 4,
        **_AXIS_STYLE,
    }
    axis |= {"tickCount": 6} if ticks is None else {"values": ticks}
    return encode_field(field, title=title, axis=axis, scale={"zero": False, **scale})


def encode_x_levels(column: pl.Series, title: str, width: int) -> Spec:
    """Return an x axis of levels in their given order, with labels rotated or skipped to avoid overlap."""
    levels = list(dict.fromkeys(map(escape_label, column)))
    labels = levels[:: math.ceil(len(levels) / (MAX_LABELLED_LEVELS * width / WIDE))] if levels else []
    max_length = max((len(str(level)) for level in labels), default=0)
    angle = 0 if (_CHARACTER_WIDTH * max_length + _LABEL_GAP) * len(labels) <= width else -45
    axis = {"values": labels, "labelAngle": angle, "labelLimit": 130, **_AXIS_STYLE}
    return encode_field(column.name, "ordinal", title, axis=axis, scale={"domain": levels})


def encode_y_levels(column: pl.Series) -> Spec:
    """Return a y axis of levels in their given order."""
    axis = {"labelLimit": 260, "ticks": False, "labelPadding": 6, **_AXIS_STYLE}
    return encode_field(column.name, "ordinal", axis=axis, scale={"domain": list(map(escape_label, column))})


def arrange_levels(table: pl.DataFrame, name: str, by: str, width: int) -> tuple[pl.DataFrame, Spec]:
    """Return the levels to draw and their axis. Many levels are sorted by the column `by`, and truncated."""
    if table.height > MAX_UNSORTED_LEVELS:
        count = (
            f"{table.height:,}"
            if table.height <= MAX_DRAWN_LEVELS
            else f"the largest {MAX_DRAWN_LEVELS:,} of {table.height:,}"
        )
        name += f": {count} levels from lowest to highest, some labelled; extremes are drawn at the edge"
        table = table.top_k(MAX_DRAWN_LEVELS, by="exposure").sort(by, "level", nulls_last=True)
    return table, encode_x_levels(table["level"], name, width)


def encode_colours(field: str, names: Mapping[str, str] | Sequence[str], title: str | None = None) -> Spec:
    """Return a colour channel with a legend, using the colours in `names` or else the palette."""
    palette = list(names.values()) if isinstance(names, Mapping) else PALETTE
    scale: Spec = {"range": palette} if len(names) <= len(palette) else {"scheme": "tableau20"}
    scale["domain"] = list(map(escape_label, names))
    legend = {"labelColor": TEXT_COLOUR, "symbolOpacity": 1, **_LEGEND_STYLE}
    return encode_field(field, "nominal", title, scale=scale, legend=legend)


def build_exposure_chart(
    table: pl.DataFrame, title: str, x: Spec, layers: Sequence[Spec], width: int
) -> Chart:
    """Return a chart of `layers` above bars of exposure, which use the bottom third and the right axis."""
    max_exposure = float(np.max(table["exposure"].fill_null(0).to_numpy(), initial=1e-9))
    unit = 10.0 ** math.floor(math.log10(max_exposure))
    axis = _EXPOSURE_AXIS_STYLE | {
        "values": [unit * math.floor(max_exposure / unit)],
        "format": "~s" if unit >= 1 else "~r",
    }
    y = encode_field(
        "exposure", title="Exposure", axis=axis, scale={"domain": [0, 3.2 * max_exposure], "nice": False}
    )
    is_crowded = table.height > MAX_UNSORTED_LEVELS
    bars = Axes(x, y).draw_mark(
        "bar", color="#c3ccd5" if is_crowded else LIGHT_GREY, width={"band": 1 if is_crowded else 0.8}
    )
    chart = build_chart(table, title, [bars, {"layer": layers}], width)
    chart.resolve = alt.Resolve(scale={"y": "independent"})
    return chart


def build_log_scale(values: Any) -> Spec:
    """Return a scale for positive values: logarithmic with round ticks, unless the range is narrow."""
    values = np.asarray(values, float)
    values = values[np.isfinite(values) & (values > 0)]
    if not len(values):
        return {}
    low = float(values.min()) / _LOG_SCALE_PADDING
    high = float(values.max()) * _LOG_SCALE_PADDING
    if high < 4 * low:
        return {"domain": [low, high], "clamp": True}
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    steps = [1, 1.5, 2, 3, 5, 7] if high < 15 * low else [1, 2, 5] if high < 1e3 * low else [1]
    ticks = [tick for power in powers for step in steps if low <= (tick := step * 10.0**power) <= high]
    return {"type": "log", "domain": [low, high], "nice": False, "clamp": True, "ticks": ticks}


def build_clamped_scale(table: pl.DataFrame, columns: Sequence[str], margin_ratio: float = 0.75) -> Spec:
    """Return a scale that shows `columns`, and their intervals up to a margin of `margin_ratio` ranges."""
    values = table.select(columns).to_numpy().astype(float)
    values = values[np.isfinite(values)]
    if not len(values):
        return {}
    limits = table.select("lower", "upper").to_numpy().astype(float)
    extremes = np.array([values.min(), values.max()])
    if table.height > MAX_UNSORTED_LEVELS and "exposure" in table.columns:
        # Levels with little exposure have extreme values, which must not compress the others.
        quantiles = np.quantile(values, [0.03, 0.97])
        margin = np.ptp(quantiles) / 2
        extremes = np.clip(extremes, quantiles[0] - margin, quantiles[1] + margin)
    else:
        widths = np.ptp(limits[np.isfinite(limits).all(axis=1)], axis=1)
        margin = max(margin_ratio * np.ptp(extremes), 1.5 * np.median(widths) if len(widths) else 0)
    visible = np.append(
        extremes, np.clip(limits[np.isfinite(limits)], extremes[0] - margin, extremes[1] + margin)
    )
    return {"domain": [float(visible.min()), float(visible.max())], "clamp": True, "nice": True}
