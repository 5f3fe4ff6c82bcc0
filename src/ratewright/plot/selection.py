"""Charts of model comparisons, searches, regularization paths and a tariff's impact."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy import special

from ratewright.core.errors import OptionError
from ratewright.evaluation.comparability import check_model
from ratewright.evaluation.comparison import CLOSE_DELTA, Comparison, compare
from ratewright.evaluation.profile import Profile
from ratewright.evaluation.profile import profile as compute_profile
from ratewright.model.model import Model
from ratewright.plot.layers import (
    BLUE,
    GREEN,
    MAX_ROWS,
    NARROW,
    ORANGE,
    TEXT_COLOUR,
    WIDE,
    Axes,
    Chart,
    Spec,
    arrange_levels,
    build_chart,
    build_log_scale,
    draw_rule,
    encode_colours,
    encode_field,
    encode_number,
    encode_x_levels,
    encode_y_levels,
)
from ratewright.search.stepwise import Stepwise

if TYPE_CHECKING:
    from ratewright.tariff.impact import Impact

MAX_PATHS = 60


def comparison(models: Comparison | Mapping[str, Model], width: int = NARROW) -> Chart:
    """Plot each model's information criterion minus the lowest.

    The dashed line marks a difference of 2, below which models are close.

    Parameters
    ----------
    models : Comparison or dict of str to Model
        The result of `rw.compare`, or models by name, to compare by AIC.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is `Comparison.table`.

    Raises
    ------
    IncomparableModelsError
        If the models do not describe the same observations.
    NoLikelihoodError
        If a model has no AIC.

    Examples
    --------
    >>> model = rw.glm("claims ~ area", rw.datasets.motor(5_000), family="poisson", exposure="exposure")
    >>> rw.plot.comparison({"area": model, "age too": model.update("~ . + age")}).data.height
    2
    """
    result = models if isinstance(models, Comparison) else compare(models)
    table = result.table
    x = encode_number("delta", f"{result.criterion.upper()} above the best", zero=True)
    axes = Axes(x, encode_y_levels(table["model"]))
    text = axes.with_channels(text=encode_field("delta", format=",.1f")).draw_mark(
        "text", align="left", dx=5, color=TEXT_COLOUR
    )
    layers = [axes.draw_mark("bar", color=BLUE, height=14), draw_rule(x=CLOSE_DELTA), text]
    return build_chart(table, "Models compared", layers, width, height=28 * table.height)


def trail(search: Stepwise, width: int = NARROW) -> Chart:
    """Plot the criterion after each move of a stepwise search.

    Parameters
    ----------
    search : Stepwise
        The result of `rw.step`.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is `Stepwise.trail`, with a label for each move.

    Raises
    ------
    OptionError
        If `search` is not the result of `rw.step`.

    Examples
    --------
    >>> model = rw.glm("claims ~ area + colour", rw.datasets.motor(5_000), family="poisson")
    >>> rw.plot.trail(rw.step(model)).data["move"][0]
    'start'
    """
    if not isinstance(search, Stepwise):
        raise OptionError("Give the result of rw.step().")
    table = search.trail.drop("alternatives").with_columns(label=pl.format("{}. {}", "step", "move"))
    x = encode_number(search.criterion, search.criterion.upper())
    layers = Axes(x, encode_y_levels(table["label"]), order=encode_field("step")).draw_line_with_points()
    return build_chart(table, "Stepwise search", layers, width, height=24 * table.height + 10)


def profile(source: Model | Profile, width: int = NARROW) -> Chart:
    """Plot the profile log-likelihood of the negative binomial's theta or the Tweedie power.

    The confidence interval is where the curve lies above the dashed line.

    Parameters
    ----------
    source : Model or Profile
        A negative binomial or Tweedie model, or the result of `rw.profile`.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is `Profile.table`.

    Raises
    ------
    OptionError
        If the family has no shape parameter.

    Examples
    --------
    >>> model = rw.glm("claims ~ area", rw.datasets.motor(20_000), family="negative_binomial")
    >>> rw.plot.profile(model).data.columns
    ['theta', 'loglik', 'drop']
    """
    result = source if isinstance(source, Profile) else compute_profile(source)
    name = result.parameter
    log_scale = build_log_scale(result.table[name])
    x = encode_number(name, name, **(log_scale if "ticks" in log_scale else {}))
    y = encode_number("drop", "Log-likelihood below its maximum", reverse=True)
    title = (
        f"{name} {result.estimate:.4g} ({result.level:.0%} interval {result.lower:.4g} to {result.upper:.4g})"
    )
    limit = draw_rule(y=special.ndtri((1 + result.level) / 2) ** 2 / 2)
    return build_chart(result.table, title, [limit, *Axes(x, y).draw_line_with_points()], width)


def _build_strength_axis(model: Model) -> tuple[Spec, Spec]:
    """Return the axis of a regularization path, and a rule at the selected strength."""
    check_model(model)
    x = encode_number("strength", "Strength of the penalty", ".0e", **build_log_scale(model.path["strength"]))
    return x, draw_rule(x=model.strengths["penalty"])


def path(model: Model, width: int = WIDE) -> Chart:
    """Plot the penalised coefficients against the strength, coloured by term.

    The dashed line marks the selected strength. At most the 60 largest coefficients are drawn.

    Parameters
    ----------
    model : Model
        A model whose penalty strength was selected from a path.
    width : int, default 780
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is a row for each coefficient and strength, with columns strength, term, name
        and estimate.

    Raises
    ------
    OptionError
        If the model has no regularization path.

    Examples
    --------
    >>> lasso = rw.Lasso(path_length=10)
    >>> model = rw.glm("claims ~ area + age", rw.datasets.motor(5_000), family="poisson", penalty=lasso)
    >>> rw.plot.path(model).data.columns
    ['strength', 'term', 'name', 'estimate']
    """
    return draw_path(model, width, ())


def draw_path(model: Model, width: int, suppressed_names: Collection[str]) -> Chart:
    """Draw the regularization path of the penalised coefficients that are not in `suppressed_names`."""
    x, selected_rule = _build_strength_axis(model)
    design = model.design
    assert model.penalty_result is not None
    estimates = np.array(model.penalty_result.path_coefficients)
    strengths = model.path["strength"].to_numpy()
    columns = np.flatnonzero(
        np.isin(design.column_terms, model.penalty_result.penalized_terms)
        & ~np.isin(design.column_names, list(suppressed_names))
    )
    max_paths = min(MAX_PATHS, MAX_ROWS // len(strengths))
    title = "Coefficient paths"
    if len(columns) > max_paths:
        title += f": the largest {max_paths} of {len(columns):,}"
    columns = np.sort(columns[np.argsort(-np.abs(estimates[:, columns]).sum(axis=0))[:max_paths]])
    names = pl.DataFrame({"term": design.column_terms, "name": design.column_names})
    table = names[columns.repeat(len(strengths))].select(
        pl.Series("strength", np.tile(strengths, len(columns))),
        "term",
        "name",
        estimate=estimates[:, columns].T.ravel(),
    )
    colour = encode_colours("term", table["term"].unique(maintain_order=True).to_list())
    axes = Axes(
        x, encode_number("estimate", "Coefficient"), color=colour, detail=encode_field("name", "nominal")
    )
    return build_chart(table, title, [axes.draw_line(width=1.3), selected_rule], width)


def cross_validation(model: Model, width: int = NARROW) -> Chart:
    """Plot the score that selected the strength of a penalty.

    The score is the held-out deviance, with a band of one standard error, or else the AIC or BIC. The dashed
    line marks the selected strength.

    Parameters
    ----------
    model : Model
        A model whose penalty strength was selected from a path.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is `Model.path`.

    Raises
    ------
    OptionError
        If the model has no regularization path.

    Examples
    --------
    >>> lasso = rw.Lasso(path_length=10)
    >>> model = rw.glm("claims ~ area + age", rw.datasets.motor(5_000), family="poisson", penalty=lasso)
    >>> rw.plot.cross_validation(model).data.height
    10
    """
    x, selected_rule = _build_strength_axis(model)
    table = model.path
    if "cv_deviance" not in table.columns:
        name = next((name for name in ("aic", "bic") if name in table.columns), "deviance")
        layers = Axes(x, encode_number(name, name.upper())).draw_line_with_points()
        return build_chart(table, "Choice of strength", [*layers, selected_rule], width)
    table = table.with_columns(
        lower=pl.col("cv_deviance") - pl.col("cv_std_error"),
        upper=pl.col("cv_deviance") + pl.col("cv_std_error"),
    )
    axes = Axes(x, encode_number("cv_deviance", "Held-out deviance"))
    return build_chart(
        table,
        "Cross-validation",
        [axes.draw_interval("area"), *axes.draw_line_with_points(), selected_rule],
        width,
    )


def frontier(model: Model, width: int = NARROW) -> Chart:
    """Plot deviance against the number of relativities for the candidates of `rw.auto`, and mark its choice.

    Parameters
    ----------
    model : Model
        The result of `rw.auto`.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is `Model.frontier`.

    Raises
    ------
    OptionError
        If the model is not from `rw.auto`.

    Examples
    --------
    >>> policies = rw.datasets.motor(10_000)
    >>> model = rw.auto("claims ~ area + age", policies, family="poisson", exposure="exposure")
    >>> rw.plot.frontier(model).data["chosen"].sum()
    1
    """
    check_model(model)
    axes = Axes(
        encode_number("relativities", "Relativities"),
        encode_number("deviance", "Deviance on validation rows"),
    )
    layers = [
        *axes.draw_line_with_points(),
        axes.draw_points({"filter": "datum.chosen"}, size=110, colour=ORANGE),
    ]
    return build_chart(model.frontier, "Accuracy against size, with the tariff chosen", layers, width)


def impact(result: "Impact", by: str | None = None, width: int = WIDE) -> Chart:
    """Plot the share of policies in each band of price change, or the change in premium by a column.

    Parameters
    ----------
    result : Impact
        The result of `Tariff.impact`.
    by : str, optional
        A column of the portfolio, by whose levels to show the change in premium.
    width : int, default 780
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is `Impact.distribution`, or the table of `Impact.by`.

    Raises
    ------
    OptionError
        If `result` is not the result of `Tariff.impact`.
    DataError
        If the portfolio has no column `by`.

    Examples
    --------
    >>> policies = rw.datasets.motor(5_000)
    >>> model = rw.glm("cost ~ area", policies, family=rw.Tweedie(1.5), exposure="exposure")
    >>> change = rw.Tariff.from_models(model).impact("premium", policies)
    >>> rw.plot.impact(change, by="area").data.height
    6
    """
    if not hasattr(result, "distribution"):
        raise OptionError("Give the result of tariff.impact().")
    if by is not None:
        return draw_impact_by(result.by(by), by, width)
    table = result.distribution
    axes = Axes(
        encode_x_levels(table["band"], "Change in price", width),
        encode_number("share", "Share of policies", "~%", zero=True),
    )
    title = f"Changes in price: {result.change:+.1%} in all"
    return _draw_changes(table, title, axes, "datum.upper !== null && datum.upper <= 0", width)


def draw_impact_by(table: pl.DataFrame, column: str, width: int = WIDE) -> Chart:
    """Draw a table from `Impact.by(column)`."""
    table, x = arrange_levels(table, column, "change", width)
    axes = Axes(x, encode_number("change", "Change in premium", "+~%", zero=True))
    return _draw_changes(table, f"Change in premium by {column}", axes, "datum.change < 0", width)


def _draw_changes(table: pl.DataFrame, title: str, axes: Axes, decrease_test: str, width: int) -> Chart:
    colour = {"condition": {"test": decrease_test, "value": GREEN}, "value": ORANGE}
    return build_chart(
        table, title, [axes.with_channels(color=colour).draw_mark("bar", tooltip={"content": "data"})], width
    )
