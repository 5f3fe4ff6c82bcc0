"""Charts of what the model says: relativities, curves and interactions."""

import altair as alt
import numpy as np
import polars as pl

from ratewright.core.errors import OptionError
from ratewright.evaluation.labels import get_input_name
from ratewright.evaluation.partial_effects import PartialEffect, build_partial_effects, find_partial_effect
from ratewright.model.model import Model
from ratewright.plot.layers import (
    BLUE,
    MAX_ROWS,
    MAX_UNSORTED_LEVELS,
    ORANGE,
    TEXT_COLOUR,
    WIDE,
    Axes,
    Chart,
    Spec,
    arrange_levels,
    build_chart,
    build_clamped_scale,
    build_exposure_chart,
    build_log_scale,
    draw_rule,
    encode_colours,
    encode_field,
    encode_number,
    encode_x_levels,
)
from ratewright.plot.renderer import GuardedVConcatChart

# An interaction shows intervals only while it has few lines.
MAX_LINES_WITH_INTERVALS = 4
MAX_LINES = 20
# From this value, axis labels have a thousands separator. Years read better without one.
MIN_GROUPED_NUMBER = 1e4
# On the log scale: the space below the other levels for a relativity of zero, and the axis's widest extent.
ZERO_RELATIVITY_MARGIN = 0.7
MAX_LOG_EXTENT = 30
# A surface's cells extend this multiple of half their width upwards, which hides the seams between them.
CELL_OVERLAP = 1.2
# The colour scale's minimum extent, so that a surface with no effect is not drawn as noise.
MIN_COLOUR_EXTENT = 1e-3


def relativities(model: Model, term: str | None = None, width: int = WIDE) -> Chart | alt.VConcatChart:
    """Plot a term's relativities with 95% intervals, over bars of exposure.

    A number is drawn as by `curve`, and an interaction as by `interaction`.

    Parameters
    ----------
    model : Model
        A fitted model.
    term : str, optional
        A term's label, or a column that only one term uses alone. By default, every term is drawn.
    width : int, default 780
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart or altair.VConcatChart
        The term's chart, whose `data` is the plotted table, or a column of all the terms' charts.

    Raises
    ------
    OptionError
        If the model has no such term, or no terms.

    Examples
    --------
    >>> model = rw.glm("claims ~ area + age", rw.datasets.motor(5_000), family="poisson", exposure="exposure")
    >>> rw.plot.relativities(model, "area").data["level"].to_list()
    ['A', 'B', 'C', 'D', 'E', 'F']
    """
    if term is None and (effects := build_partial_effects(model)):
        charts = [draw_partial_effect(effect, width) for effect in effects.values() if not effect.parent_term]
        return GuardedVConcatChart(vconcat=charts, resolve={"scale": {"color": "independent"}})
    return draw_partial_effect(find_partial_effect(model, term), width)


def curve(model: Model, term: str, width: int = WIDE) -> Chart:
    """Plot the effect of a smooth, a spline or a slope, with its 95% interval.

    Parameters
    ----------
    model : Model
        A fitted model.
    term : str
        A term's label, or a column that only one term uses alone.
    width : int, default 780
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is the plotted table.

    Raises
    ------
    OptionError
        If the model has no such term, or the term is a factor.

    Examples
    --------
    >>> model = rw.glm("claims ~ ns(age, df=4)", rw.datasets.motor(5_000), family="poisson")
    >>> rw.plot.curve(model, "age").data.columns
    ['x', 'effect', 'lower', 'upper']
    """
    effect = find_partial_effect(model, term)
    if effect.variables[0].is_categorical:
        raise OptionError(f"{effect.label} has levels, not a curve. Use rw.plot.relativities.")
    return draw_partial_effect(effect, width)


def interaction(model: Model, term: str, width: int = WIDE) -> Chart:
    """Plot the joint effect of an interaction and the terms within it: lines, or a heat map of two numbers.

    Parameters
    ----------
    model : Model
        A fitted model.
    term : str
        The interaction's label, such as "area:gender".
    width : int, default 780
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is the plotted table.

    Raises
    ------
    OptionError
        If the model has no such term, or the term has only one variable.

    Examples
    --------
    >>> model = rw.glm("claims ~ area * gender", rw.datasets.motor(5_000), family="poisson")
    >>> rw.plot.interaction(model, "area:gender").data.height
    12
    """
    effect = find_partial_effect(model, term)
    if len(effect.variables) < 2:
        raise OptionError(f"{effect.label} is not an interaction. Use rw.plot.relativities.")
    return draw_partial_effect(effect, width)


def draw_partial_effect(effect: PartialEffect, width: int) -> Chart:
    """Draw an effect as levels, a curve, lines or a surface, according to its variables."""
    table = effect.table
    link = effect.model.link
    first, *others = effect.variables
    y_title = (link.ratio_name or f"effect on the {link} scale").capitalize()
    is_ratio = bool(link.ratio_name)
    if "y" in table.columns:
        return _draw_surface(effect, y_title, is_ratio, width)
    y = encode_number("effect", y_title, **_choose_scale(table, is_ratio))
    no_effect_rule = draw_rule(y=1 if is_ratio else 0)
    if first.is_categorical and not others:
        return _draw_levels(effect, y, no_effect_rule, width)
    if first.is_categorical:
        x = encode_x_levels(table["level"], get_input_name(first), width)
    else:
        number_format = "~r" if first.build_grid(2).max() < MIN_GROUPED_NUMBER else ",~r"
        x = encode_number("x", get_input_name(first), number_format, nice=False)
    axes = Axes(x, y)
    if others:
        return _draw_lines(effect, axes, no_effect_rule, width)
    title = f"{effect.title}, with the other terms in {first.key}" if effect.absorbed_terms else effect.title
    return build_chart(table, title, [no_effect_rule, axes.draw_interval("area"), axes.draw_line()], width)


def _choose_scale(table: pl.DataFrame, is_ratio: bool) -> Spec:
    """Return a scale that includes no effect. Ratios get a log scale, with zero at its bottom edge."""
    if is_ratio:
        table = table.with_columns(pl.col("effect", "lower", "upper").log())
    low, high = build_clamped_scale(table, ["effect"], 0.5).get("domain", (0, 0))
    margin = ZERO_RELATIVITY_MARGIN if (table["effect"] == -np.inf).any() else 0.0
    domain = [min(low, 0) - margin, max(high, 0)]
    if is_ratio:
        return build_log_scale(np.exp(np.clip(domain, -MAX_LOG_EXTENT, MAX_LOG_EXTENT)))
    return {"domain": domain, "clamp": True, "nice": True}


def _draw_levels(effect: PartialEffect, y: Spec, no_effect_rule: Spec, width: int) -> Chart:
    table, x = arrange_levels(effect.table, get_input_name(effect.variables[0]), "effect", width)
    axes = Axes(x, y)
    title = effect.title
    is_crowded = table.height > MAX_UNSORTED_LEVELS
    layers = [
        no_effect_rule,
        axes.draw_interval(faint=is_crowded),
        axes.draw_points(size=9 if is_crowded else 44),
    ]
    if table["base"].any():
        base_axes = axes.with_channels(color=encode_colours("role", {"estimate": BLUE, "base level": ORANGE}))
        role = {"calculate": "'base level'", "as": "role"}
        layers.append(base_axes.draw_points({"filter": "datum.base"}, role, size=60))
    if effect.model.link.ratio_name and (table["effect"] == 0).any():
        style: Spec = {
            "shape": "triangle-down",
            "filled": True,
            "size": 39 if is_crowded else 74,
            "opacity": 1,
        }
        layers.append(axes.draw_mark("point", {"filter": "datum.effect === 0"}, color=TEXT_COLOUR, **style))
        title += " (▼ marks zero)"
    return build_exposure_chart(table, title, x, layers, width)


def _draw_lines(effect: PartialEffect, axes: Axes, no_effect_rule: Spec, width: int) -> Chart:
    table = effect.table
    title = effect.title
    series = table["series"].unique(maintain_order=True).to_list()
    max_lines = min(MAX_LINES, max(1, MAX_ROWS * len(series) // table.height))
    if len(series) > max_lines:
        title += f" (the first {max_lines} of {len(series):,} lines)"
        series = series[:max_lines]
        table = table.filter(pl.col("series").is_in(series))
    legend_title = ":".join(map(get_input_name, effect.variables[1:]))
    axes = axes.with_channels(color=encode_colours("series", series, legend_title))
    intervals = [axes.draw_interval("area")] if len(series) <= MAX_LINES_WITH_INTERVALS else []
    points = [axes.draw_points()] if "level" in table.columns else []
    return build_chart(table, title, [no_effect_rule, *intervals, axes.draw_line(), *points], width)


def _draw_surface(effect: PartialEffect, legend_title: str, is_ratio: bool, width: int) -> Chart:
    table = effect.table
    transforms = []
    channels = Spec()
    for field, variable in zip("xy", effect.variables, strict=True):
        half_width = float(min(np.diff(np.unique(table[field].to_numpy())), default=1e-9)) / 2
        transforms += [
            {"calculate": f"datum.{field} - {half_width}", "as": f"{field}_from"},
            {"calculate": f"datum.{field} + {CELL_OVERLAP * half_width}", "as": f"{field}_to"},
        ]
        channels[field] = encode_number(f"{field}_from", get_input_name(variable), nice=False)
        channels[f"{field}2"] = {"field": f"{field}_to"}
    # A symmetric scale gives equal and opposite effects the same saturation.
    changes = table["effect"].log() if is_ratio else table["effect"]
    limits = np.array([-1, 0, 1]) * max([MIN_COLOUR_EXTENT, *changes.filter(changes.is_finite()).abs()])
    domain = (np.exp(limits) if is_ratio else limits).tolist()
    scale = {"scheme": "blueorange", "domain": domain, "type": "log" if is_ratio else "linear"}
    legend = {"type": "gradient", "format": ".2~r", "values": domain}
    axes = Axes(**channels, color=encode_field("effect", title=legend_title, scale=scale, legend=legend))
    cells = axes.draw_mark("rect", *transforms, clip=True)
    return build_chart(table, effect.title, [cells], width, height=width * 3 // 5)
