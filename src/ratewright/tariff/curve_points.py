"""Choosing a table's cells: merged levels and bands, and enough points to follow each curve."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import DataError
from ratewright.rating.axes import Axis, Bands, Beyond, Curve
from ratewright.rating.plan import MAX_CELLS
from ratewright.tariff.components import TableComponent
from ratewright.tariff.variables import RatingVariable

# A table's only curve has a point at each integer if its data are integers that span at most this.
MAX_INTEGER_SPAN = 200
# The positions within a segment at which the interpolation error is measured.
_PROBES = np.linspace(0, 1, 9)
# Fused bands are equal to rounding error in their log relativities.
_EQUALITY_TOLERANCE = 1e-12


# The first and last points of each curve, by the name of its variable.
CurveLimits = Mapping[str, tuple[float, float]]


def needs_search(component: TableComponent) -> bool:
    """Return whether the table's points are found by adaptive refinement, and not placed at each integer."""
    summaries = [variable.summary for variable in component.rating_variables if variable.summary]
    return len(summaries) > 1 or any(
        not summary.is_integer or summary.high - summary.low > MAX_INTEGER_SPAN for summary in summaries
    )


def allocate_tolerance(
    components: Sequence[TableComponent], tolerance: float, beyond: Beyond, limits: CurveLimits
) -> tuple[float, set[str]]:
    """Divide the tolerance between the tables.

    A curve with a point at each integer is exact there, and has an error at fractional values. Those with the
    smallest such errors take their part of the tolerance, and the others price integers only. A "flat" curve
    prices every number.

    Returns
    -------
    allowance : float
        The error allowed to each table whose points are searched for.
    integer_tables : set of str
        The tables with a point at each integer that price no fraction.
    """
    searched_count = sum(map(needs_search, components))
    errors = {
        component.name: _measure_fraction_error(
            component,
            [
                _build_initial_axis(component, table_variable, beyond, limits)
                for table_variable in component.rating_variables
            ],
            index,
        )
        for component in components
        for index, variable in enumerate(component.rating_variables)
        if variable.summary and not needs_search(component) and beyond != "flat"
    }
    budget = tolerance / 2 if searched_count else tolerance
    used = 0.0
    integer_tables = set()
    for name in sorted(errors, key=errors.__getitem__):
        if used + errors[name] <= budget:
            used += errors[name]
        else:
            integer_tables.add(name)
    return (tolerance - used) / max(1, searched_count), integer_tables


def _measure_fraction_error(component: TableComponent, axes: Sequence[Axis], index: int) -> float:
    """Return the largest interpolation error between adjacent integers that are points of a curve."""
    _check_cell_count(component, axes)
    points = axes[index].values
    lower = points[:-1][np.diff(points) == 1, None]
    return (
        float(_measure_errors(component, axes, index, lower + _PROBES).max(initial=0)) if len(lower) else 0.0
    )


def _measure_errors(component: TableComponent, axes: Sequence[Axis], index: int, x: FloatArray) -> FloatArray:
    """Return the largest relative error of the chord across each row of probes `x`, over the other axes."""
    curve = axes[index]
    assert isinstance(curve, Curve)
    probed = [*axes[:index], replace(curve, points=tuple(x.ravel().tolist())), *axes[index + 1 :]]
    exact = np.exp(np.moveaxis(component(probed), index, 0).reshape(*x.shape, -1))
    position = (x - x[:, :1]) / (x[:, -1:] - x[:, :1])
    chord = exact[:, :1] + (exact[:, -1:] - exact[:, :1]) * position[..., None]
    return np.asarray(np.nan_to_num(np.abs(chord / exact - 1)).max(axis=(1, 2)))


def choose_axes(
    component: TableComponent, allowance: float, beyond: Beyond, limits: CurveLimits, integers_only: bool
) -> tuple[list[Axis], float]:
    """Return the table's axes, and the largest interpolation error found between the points of its curves."""
    axes = [
        _build_initial_axis(component, variable, beyond, limits) for variable in component.rating_variables
    ]
    errors = {
        index: 0.0
        for index, variable in enumerate(component.rating_variables)
        if variable.summary and needs_search(component)
    }
    _check_cell_count(component, axes)
    previous_axes = None
    while previous_axes != axes:
        previous_axes = list(axes)
        for index in errors:
            axes[index], errors[index] = _refine_curve(component, axes, index, allowance / len(errors))
            _check_cell_count(component, axes)
    for index, (axis, variable) in enumerate(zip(axes, component.rating_variables, strict=True)):
        if isinstance(axis, Bands) and any(factor.penalty_name for factor in variable.factors):
            axes[index] = _merge_equal_bands(axis, np.moveaxis(component(axes), index, 0))
        elif (
            isinstance(axis, Curve) and variable.summary and variable.summary.is_integer and beyond != "flat"
        ):
            is_inexact = index in errors and _measure_fraction_error(
                component, axes, index
            ) > allowance / len(errors)
            axes[index] = replace(axis, integers_only=integers_only or is_inexact)
    return axes, sum(errors.values())


def _build_initial_axis(
    component: TableComponent, variable: RatingVariable, beyond: Beyond, limits: CurveLimits
) -> Axis:
    if (summary := variable.summary) is None:
        used_ids = {id(model_variable) for term, _, _ in component.parts for model_variable in term.variables}
        return variable.build_axis([factor for factor in variable.factors if id(factor) in used_ids])
    low, high = limits[variable.name]
    high = high if high > low else low + max(1, abs(low))
    points = (
        [low, summary.low, summary.base, summary.high, high]
        if needs_search(component)
        else np.arange(low, high + 1).tolist()
    )
    return Curve(variable.name, variable.input, tuple(sorted(set(points))), beyond)


def _check_cell_count(component: TableComponent, axes: Sequence[Axis]) -> None:
    if math.prod(len(axis.values) for axis in axes) > MAX_CELLS:
        raise DataError(
            f"The table of {component.name} needs more than {MAX_CELLS:,} cells. Raise the tolerance, "
            "or simplify the term with band() and refit."
        )


def _refine_curve(
    component: TableComponent, axes: Sequence[Axis], index: int, allowance: float
) -> tuple[Curve, float]:
    """Split, near its middle, each segment whose interpolation error exceeds `allowance` in any cell."""
    curve = axes[index]
    summary = component.rating_variables[index].summary
    assert isinstance(curve, Curve) and summary
    low = curve.values[:-1, None]
    width = np.diff(curve.values)[:, None]
    x = np.minimum(low + width * _PROBES, curve.values[1:, None])
    x = np.round(x) if summary.is_integer else x
    errors = _measure_errors(component, axes, index, x)
    split_intervals = np.hstack([low + width / 2, width / 6])[errors > allowance].tolist()
    points = {
        *curve.points,
        *(summary.round_number(middle, half_width) for middle, half_width in split_intervals),
    }
    return replace(curve, points=tuple(sorted(points))), float(errors.max())


def _merge_equal_bands(axis: Bands, values: FloatArray) -> Bands:
    """Merge adjacent bands that a fused term has made equal."""
    is_equal = np.isclose(values[1:], values[:-1], rtol=0, atol=_EQUALITY_TOLERANCE, equal_nan=True)
    edges = (
        edge for edge, is_edge_equal in zip(axis.edges, is_equal, strict=False) if not is_edge_equal.all()
    )
    return replace(axis, edges=tuple(edges))
