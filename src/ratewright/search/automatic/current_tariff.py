"""The current tariff as formula terms that have no coefficients."""

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.binning import format_band_labels
from ratewright.core.errors import OptionError
from ratewright.formula.syntax import Call, Constant, DictLiteral, Name, Node, unparse
from ratewright.io.data_source import DataSource
from ratewright.rating.axes import MISSING_LABEL, Bands, Levels
from ratewright.rating.plan import RateTable
from ratewright.search.automatic.bins import build_band_call
from ratewright.tariff.tariff import Tariff

# A curve becomes bands whose log relativities differ by this much, or by more if that would exceed the count.
CURVE_STEP = 0.002
MAX_CURVE_STEPS = 2_000
# Gives a flat segment of a curve one band.
_MIN_SEGMENT_STEPS = 1e-9


def format_current_terms(current: str | Tariff | None, source: DataSource, has_exposure: bool) -> str:
    """Return the text to append to a formula: a tariff's `fixed` terms, or a rate column's offset."""
    if current is None:
        return ""
    if isinstance(current, Tariff):
        return "".join(f" + {unparse(_build_fixed_term(table))}" for table in current.plan.tables.values())
    if not isinstance(current, str):
        raise OptionError("current must be a Tariff, as from rw.Tariff.from_models, or a column of rates.")
    log_rate = f"log({unparse(Name(source.resolve_column(current)))})"
    # Without exposure=, a bare offset(log(x)) would be read as the exposure.
    return f" + offset({log_rate})" if has_exposure else f" + offset(I({log_rate}))"


def _build_fixed_term(table: RateTable) -> Node:
    axis, *other_axes = table.axes
    values = table.relativities
    if other_axes or "/" in table.name.replace(axis.name, "") or not np.isfinite(values).all():
        raise OptionError(
            f"A formula cannot fix the table {table.name}, which is an interaction or one of several perils. "
            "Add the tariff's rates to the data as a column, and pass its name as current."
        )
    node = axis.input
    labels = axis.labels
    if not isinstance(axis, Levels):
        edges, values = (
            (axis.edges, values) if isinstance(axis, Bands) else _discretize_curve(axis.values, values)
        )
        node = build_band_call(node, edges)
        labels = [*format_band_labels(edges), None]
    relativities = tuple(
        (Constant(label or MISSING_LABEL), Constant(float(f"{value:.10g}")))
        for label, value in zip(labels, values.tolist(), strict=False)
    )
    keywords = (("missing", Constant(MISSING_LABEL)),) if axis.has_missing_cell else ()
    return Call("fixed", (node, DictLiteral(relativities)), keywords)


def _discretize_curve(points: FloatArray, values: FloatArray) -> tuple[tuple[float, ...], FloatArray]:
    """Return band edges and values: a band for each of consecutive integer `points`, or small steps."""
    if np.array_equal(points, np.arange(len(points)) + round(points[0])):
        return tuple(points[1:].tolist()), values
    changes = np.abs(np.diff(np.log(values)))
    step = max(CURVE_STEP, changes.sum() / MAX_CURVE_STEPS)
    counts = np.ceil(changes / step + _MIN_SEGMENT_STEPS).astype(int)
    edges = np.unique(np.concatenate(list(map(np.linspace, points[:-1], points[1:], counts + 1))))
    return tuple(edges[1:-1].tolist()), np.interp((edges[:-1] + edges[1:]) / 2, points, values)
