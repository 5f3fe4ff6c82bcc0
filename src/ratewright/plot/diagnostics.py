"""Charts of calibration, discrimination and residuals."""

import numpy as np
import polars as pl

from ratewright.evaluation.challengers import Challenger
from ratewright.evaluation.classify import Classification, OutcomeValues, classify
from ratewright.evaluation.labels import get_rate_name
from ratewright.evaluation.residual_tables import (
    build_mean_variance_table,
    build_qq_table,
    resolve_residual_kind,
)
from ratewright.evaluation.validate import Validation, validate
from ratewright.model.model import Model
from ratewright.plot.layers import (
    BLUE,
    GREEN,
    GREY,
    MAX_UNSORTED_LEVELS,
    NARROW,
    ORANGE,
    PALETTE,
    WIDE,
    Axes,
    Chart,
    arrange_levels,
    build_chart,
    build_clamped_scale,
    build_exposure_chart,
    build_log_scale,
    draw_diagonal,
    draw_rule,
    encode_field,
    encode_number,
    encode_x_levels,
)

MAX_CURVE_POINTS = 300
Z_95 = 1.96
# A model stands for the result on its training rows.
ValidationSource = Model | Validation
ClassificationSource = Model | Classification


def _get_validation(source: ValidationSource) -> Validation:
    return source if isinstance(source, Validation) else validate(source)


def _get_classification(source: ClassificationSource) -> Classification:
    return source if isinstance(source, Classification) else classify(source)


def one_way(source: ValidationSource, column: str, bins: int = 20, width: int = WIDE) -> Chart:
    """Plot actual and expected rates by a column, with 95% intervals, over bars of exposure.

    Parameters
    ----------
    source : Model or Validation
        A model, for its training rows, or `rw.validate(model, data)` for other rows.
    column : str
        Any column of the data, whether or not the model uses it.
    bins : int, default 20
        The maximum number of bands of a numeric column.
    width : int, default 780
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is the table of `Validation.by`.

    Raises
    ------
    OptionError
        If `bins` is invalid.
    DataError
        If the data have no such column, or a model was loaded without its training rows.

    Examples
    --------
    >>> model = rw.glm("claims ~ area", rw.datasets.motor(5_000), family="poisson", exposure="exposure")
    >>> rw.plot.one_way(model, "fuel").data.height
    3
    """
    validation = _get_validation(source)
    return draw_one_way(validation.by(column, bins), column, get_rate_name(validation.model), width)


def draw_one_way(table: pl.DataFrame, column: str, rate: str, width: int) -> Chart:
    """Draw a table from `Validation.by`. `rate` is the title of the y axis."""
    table, x = arrange_levels(table, column, "expected", width)
    axes = Axes(x, encode_number("value", rate, **build_clamped_scale(table, ["actual", "expected"], 0.4)))
    is_crowded = table.height > MAX_UNSORTED_LEVELS
    line, points = axes.draw_series({"expected": ORANGE}, "actual", size=8 if is_crowded else 30)
    if table.height == 1:  # A line through one point has no length.
        line["mark"] = {"type": "tick", "size": 40, "thickness": 2}
    layers = [points, line] if is_crowded else [axes.draw_interval(), line, points]
    return build_exposure_chart(table, f"Actual and expected by {column}", x, layers, width)


def residuals(
    source: ValidationSource, column: str | None = None, bins: int = 20, width: int = NARROW
) -> Chart:
    """Plot binned residuals against the fitted rate or a column.

    Each point is actual minus expected in one bin, in standard errors. Under a correct model, about 95% lie
    between the dashed lines.

    Parameters
    ----------
    source : Model or Validation
        A model, for its training rows, or `rw.validate(model, data)` for other rows.
    column : str, optional
        The column to bin by. The default is the fitted rate.
    bins : int, default 20
        The number of bins.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is the table of `Validation.by` or `Validation.calibration`.

    Raises
    ------
    OptionError
        If `bins` is invalid.
    DataError
        If the data have no such column, or a model was loaded without its training rows.

    Examples
    --------
    >>> model = rw.glm("claims ~ area", rw.datasets.motor(5_000), family="poisson", exposure="exposure")
    >>> rw.plot.residuals(model, "age", bins=10).data.height
    10
    """
    validation = _get_validation(source)
    table = validation.calibration(bins) if column is None else validation.by(column, bins)
    return draw_residuals(table, column, width)


def draw_residuals(table: pl.DataFrame, column: str | None, width: int) -> Chart:
    """Draw the residuals of a table from `Validation.by` or, with no `column`, `Validation.calibration`."""
    if column is None:
        rates = table["expected"]
        x = encode_number("expected", "Fitted rate", **(build_log_scale(rates) if (rates > 0).all() else {}))
    else:
        table, x = arrange_levels(table, column, "expected", width)
    limit = max([3.0, *table["residual"].filter(table["residual"].is_finite()).abs()])
    y = encode_number("residual", "Actual − expected, in standard errors", domain=[-limit, limit], nice=True)
    points = Axes(x, y).draw_points(size=36 if table.height <= MAX_UNSORTED_LEVELS else 9)
    title = f"Binned residuals by {column or 'fitted rate'}"
    return build_chart(table, title, [draw_rule(y=-Z_95), draw_rule(y=Z_95), points], width)


def lift(source: ValidationSource, bins: int = 10, width: int = NARROW) -> Chart:
    """Plot actual and expected rates in bins of equal exposure, ordered by the predicted rate.

    Parameters
    ----------
    source : Model or Validation
        A model, for its training rows, or `rw.validate(model, data)` for other rows.
    bins : int, default 10
        The number of bins.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is the table of `Validation.lift`.

    Raises
    ------
    OptionError
        If `bins` is invalid.
    DataError
        If a model was loaded without its training rows.

    Examples
    --------
    >>> model = rw.glm("claims ~ area", rw.datasets.motor(5_000), family="poisson", exposure="exposure")
    >>> rw.plot.lift(model).save("lift.svg")
    """
    validation = _get_validation(source)
    return _draw_lift(validation, validation.lift(bins), "Lift", "predicted rate", width)


def double_lift(
    source: ValidationSource, other: Challenger, bins: int = 10, kind: str = "response", width: int = NARROW
) -> Chart:
    """Plot actual rates against a model and a challenger, in bins of the ratio of their predictions.

    The two disagree most in the outer bins, where the actual rate follows the better one.

    Parameters
    ----------
    source : Model or Validation
        A model, for its training rows, or `rw.validate(model, data)` for other rows.
    other : Model, Tariff, str or array-like
        The challenger: another model, a tariff, or a column name or vector of predictions.
    bins : int, default 10
        The number of bins.
    kind : {"response", "rate"}, default "response"
        Whether a column or vector is for each row's exposure, or per unit of exposure.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is the table of `Validation.double_lift`.

    Raises
    ------
    OptionError
        If `other`, `bins` or `kind` is invalid.
    DataError
        If the data have no such column, or a model was loaded without its training rows.

    Examples
    --------
    >>> model = rw.glm("claims ~ area", rw.datasets.motor(5_000), family="poisson", exposure="exposure")
    >>> rw.plot.double_lift(model, "true_frequency", kind="rate").data.height
    10
    """
    validation = _get_validation(source)
    table = validation.double_lift(other, bins, kind)
    return _draw_lift(validation, table, "Double lift", "challenger against model", width)


def _draw_lift(validation: Validation, table: pl.DataFrame, title: str, order: str, width: int) -> Chart:
    lines = {"expected": ORANGE} | ({"challenger": GREEN} if "challenger" in table.columns else {})
    x = encode_x_levels(table["bin"], f"Bins of equal exposure, by {order}", width)
    axes = Axes(
        x,
        encode_number(
            "value", get_rate_name(validation.model), **build_clamped_scale(table, ["actual", *lines])
        ),
    )
    return build_chart(table, title, [axes.draw_interval(), *axes.draw_series(lines, "actual")], width)


def lorenz(source: ValidationSource, width: int = NARROW) -> Chart:
    """Plot the Lorenz curves of the actual and expected totals, from the lowest predicted rate.

    The Gini index is twice the area between the actual curve and the diagonal.

    Parameters
    ----------
    source : Model or Validation
        A model, for its training rows, or `rw.validate(model, data)` for other rows.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is the table of `Validation.lorenz`.

    Raises
    ------
    DataError
        If a model was loaded without its training rows.

    Examples
    --------
    >>> model = rw.glm("claims ~ area", rw.datasets.motor(5_000), family="poisson", exposure="exposure")
    >>> rw.plot.lorenz(model).data.row(0)
    (0.0, 0.0, 0.0)
    """
    validation = _get_validation(source)
    axes = Axes(
        encode_number("exposure", "Share of exposure, lowest rates first", "%"),
        encode_number("value", "Share of total", "%"),
    )
    lines = axes.draw_series({"actual": BLUE, "expected": ORANGE})
    return build_chart(
        validation.lorenz(), f"Lorenz curve: Gini {validation.gini:.3f}", [draw_diagonal(0, 1), *lines], width
    )


def calibration(source: ValidationSource, bins: int = 20, width: int = NARROW) -> Chart:
    """Plot actual against expected in bins of the prediction. A calibrated model follows the diagonal.

    Parameters
    ----------
    source : Model or Validation
        A model, for its training rows, or `rw.validate(model, data)` for other rows.
    bins : int, default 20
        The number of bins.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is the table of `Validation.calibration`.

    Raises
    ------
    OptionError
        If `bins` is invalid.
    DataError
        If a model was loaded without its training rows.

    Examples
    --------
    >>> model = rw.glm("lapsed ~ price_change", rw.datasets.motor(5_000), family="binomial")
    >>> rw.plot.calibration(model, bins=8).data.height
    8
    """
    table = _get_validation(source).calibration(bins)
    axes = Axes(encode_number("expected", "Expected"), encode_number("actual", "Actual"))
    diagonals = [draw_diagonal(table["expected"][0], table["expected"][-1])] if table.height else []
    layers = [*diagonals, axes.draw_interval(), axes.draw_points()]
    return build_chart(table, "Calibration", layers, width)


def qq(model: Model, kind: str | None = None, seed: int = 0, width: int = NARROW) -> Chart:
    """Plot the quantiles of the residuals against those of the standard normal distribution.

    Parameters
    ----------
    model : Model
        A fitted model.
    kind : {"quantile", "deviance"}, optional
        Randomised quantile residuals, or standardised deviance residuals. The default is "quantile" if the
        model has a likelihood.
    seed : int, default 0
        Seeds the randomisation of the quantile residuals of a discrete response.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is a sample of the order statistics, with columns normal, residual, lower and
        upper.

    Raises
    ------
    OptionError
        If `kind` is invalid.
    DataError
        If the model was loaded without its training rows.

    Examples
    --------
    >>> model = rw.glm("claims ~ area", rw.datasets.motor(5_000), family="poisson", exposure="exposure")
    >>> rw.plot.qq(model).data.columns
    ['normal', 'residual', 'lower', 'upper']
    """
    kind = resolve_residual_kind(model, kind)
    return draw_qq(build_qq_table(model, kind, seed), kind, width)


def draw_qq(table: pl.DataFrame, kind: str, width: int) -> Chart:
    """Draw a QQ table of residuals of the given `kind`."""
    name = "Quantile residual" if kind == "quantile" else "Standardised deviance residual"
    axes = Axes(encode_number("normal", "Normal quantile"), encode_number("residual", name))
    limit = table["normal"][-1]
    layers = [axes.draw_interval("area", GREY), draw_diagonal(-limit, limit), axes.draw_points(size=14)]
    return build_chart(table, "Residuals against the normal", layers, width)


def mean_variance(model: Model, bins: int = 20, width: int = NARROW) -> Chart:
    """Plot the observed variance by fitted mean, against the model's and each candidate family's.

    Parameters
    ----------
    model : Model
        A fitted model.
    bins : int, default 20
        The number of bins of the fitted mean.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is a row for each bin, with columns mean, observed, model and one for each
        candidate family.

    Raises
    ------
    OptionError
        If `bins` is invalid.
    DataError
        If the model was loaded without its training rows.

    Examples
    --------
    >>> model = rw.glm("claims ~ area", rw.datasets.motor(5_000), family="poisson", exposure="exposure")
    >>> rw.plot.mean_variance(model).data.columns
    ['mean', 'observed', 'model', 'poisson', 'quasipoisson', 'negative_binomial']
    """
    return draw_mean_variance(model, build_mean_variance_table(model, bins), width)


def draw_mean_variance(model: Model, table: pl.DataFrame, width: int) -> Chart:
    """Draw a mean-variance table, on log scales if the family is positive."""
    is_positive = model.family.bounds[0] == 0
    names = table.columns[3:] if model.family.name in table.columns else table.columns[2:]
    table = table.filter(pl.col("mean") > 0) if is_positive else table
    build_scale = build_log_scale if is_positive else lambda _: {}
    x = encode_number("mean", "Fitted mean", **build_scale(table["mean"]))
    y = encode_number(
        "value", "Variance at unit weight", ",.9~g", **build_scale(table.select("observed", *names))
    )
    lines = dict(zip(names, PALETTE[1:], strict=False))
    return build_chart(table, "Mean and variance", Axes(x, y).draw_series(lines, "observed"), width)


def _downsample_curve(table: pl.DataFrame, positions: pl.Series, required_index: int = 0) -> pl.DataFrame:
    """Return rows at even steps of the increasing `positions`, with the last and the required row."""
    indices = np.searchsorted(positions.to_numpy(), np.linspace(0, positions[-1], MAX_CURVE_POINTS))
    return table[np.unique([*indices, required_index, table.height - 1])]


def roc(source: ClassificationSource, width: int = NARROW) -> Chart:
    """Plot the ROC curve: sensitivity against the false-positive rate, over all cut-offs.

    Parameters
    ----------
    source : Model or Classification
        A binomial model, for its training rows, or `rw.classify(model, data)` for other rows.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is about 300 rows of `Classification.roc`.

    Raises
    ------
    OptionError
        If the model is not binomial.
    DataError
        If a model was loaded without its training rows.

    Examples
    --------
    >>> model = rw.glm("lapsed ~ price_change", rw.datasets.motor(5_000), family="binomial")
    >>> rw.plot.roc(model).data["sensitivity"][-1]
    1.0
    """
    result = _get_classification(source)
    table = _downsample_curve(result.roc, result.roc["sensitivity"] + result.roc["false_positive_rate"])
    x = encode_number("false_positive_rate", "False-positive rate", "%")
    line = Axes(x, encode_number("sensitivity", "Sensitivity", "%"), order=encode_field("tp")).draw_line()
    return build_chart(table, f"ROC curve: AUC {result.auc:.3f}", [draw_diagonal(0, 1), line], width)


def cost(
    source: ClassificationSource,
    costs: OutcomeValues | None = None,
    *,
    profits: OutcomeValues | None = None,
    width: int = NARROW,
) -> Chart:
    """Plot the total cost or profit against the cut-off, and mark the best cut-off.

    Parameters
    ----------
    source : Model or Classification
        A binomial model, for its training rows, or `rw.classify(model, data)` for other rows.
    costs : dict of str to float, optional
        The cost of each outcome, by the keys "tp", "fp", "fn" and "tn".
    profits : dict of str to float, optional
        The profit of each outcome, instead of `costs`.
    width : int, default 350
        The width of the plotting area, in pixels.

    Returns
    -------
    altair.LayerChart
        The chart. Its `data` is about 300 rows of `Classification.cost_curve`.

    Raises
    ------
    OptionError
        If the model is not binomial, or not exactly one of `costs` and `profits` is given.
    DataError
        If a model was loaded without its training rows.

    Examples
    --------
    >>> model = rw.glm("lapsed ~ price_change", rw.datasets.motor(5_000), family="binomial")
    >>> rw.plot.cost(model, {"fp": 10, "fn": 40}).data.columns
    ['cutoff', 'cost']
    """
    result = _get_classification(source)
    table = result.cost_curve(costs, profits=profits)
    best_cutoff = result.best_cutoff(costs, profits=profits)
    name = table.columns[1]
    best_index = int((table["cutoff"] == best_cutoff).arg_max() or 0)
    table = _downsample_curve(table, result.roc["tp"] + result.roc["fp"], best_index).filter(
        pl.col("cutoff").is_finite()
    )
    line = Axes(encode_number("cutoff", "Cut-off"), encode_number(name, f"Total {name}")).draw_line()
    if np.isinf(best_cutoff):
        return build_chart(table, "Flagging no row is best", [line], width)
    return build_chart(table, f"Best cut-off: {best_cutoff:.3g}", [line, draw_rule(x=best_cutoff)], width)
