"""A PMML 4.4 model: derived fields find the relativities, and a one-term regression returns the rate."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import reduce
from itertools import pairwise, product
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from ratewright.core.columns import ColumnKind
from ratewright.core.errors import DataError
from ratewright.core.phrases import format_shortest_number
from ratewright.formula.dates import count_microseconds
from ratewright.formula.syntax import list_column_names
from ratewright.io.atomic_writes import PathLike, write_text
from ratewright.rating.axes import MAX_MAGNITUDE, Axis, Bands, Curve
from ratewright.rating.export.expressions import ExpressionEmitter, TimeType, get_level_keys
from ratewright.rating.export.registry import WriterOptions
from ratewright.rating.plan import RateTable, RatingPlan

_COMPARISONS = {
    "==": "equal",
    "same": "equal",
    "!=": "notEqual",
    "<": "lessThan",
    "<=": "lessOrEqual",
    ">": "greaterThan",
    ">=": "greaterOrEqual",
}
# Booleans are read as text, because some scorers turn a missing boolean into false.
_BOOLEAN_VALUES = {"false": 0, "true": 1, "False": 0, "True": 1, "FALSE": 0, "TRUE": 1, "0": 0, "1": 1}
# The patterns have no character classes, because some scorers cut a constant's text at "]".
_OFFSET = r"(?:Z|(-|\+)(\d\d):?(\d\d)?)"
# ISO 8601. The groups are year, month, day, hour, minute, second, and the offset's three.
_DATETIME = (
    r"^(\d{4})-(?!00|02-3|(?:04|06|09|11)-31)(0\d|10|11|12)-(?!00)(0\d|1\d|2\d|30|31)"
    rf"(?:(?:T| )(\d\d):(\d\d)(?::(\d\d(?:\.\d+)?))? ?{_OFFSET}?)?$"
)


def _emit_element(tag: str, /, *children: str, **attributes: object) -> str:
    attribute_text = "".join(f" {key}={quoteattr(str(value))}" for key, value in attributes.items())
    return f"<{tag}{attribute_text}>{''.join(children)}</{tag}>"


def _emit_apply(function: str, *operands: str) -> str:
    return _emit_element("Apply", *operands, function=function)


def _emit_number(value: float) -> str:
    return _emit_element("Constant", format_shortest_number(value), dataType="double")


_ZERO = _emit_number(0)
_ONE = _emit_number(1)


def _emit_string(value: str) -> str:
    return _emit_element("Constant", _escape_text(value), dataType="string")


def _emit_field(name: str) -> str:
    return _emit_element("FieldRef", field=name)


def _escape_text(value: str) -> str:
    return escape(value, {"\r": "&#13;"})


def _emit_if_present(operand: str, expression: str) -> str:
    """Return `expression`, missing if `operand` is. Some scorers take a test of a missing value for false."""
    is_constant = operand.startswith("<Constant")
    return expression if is_constant else _emit_apply("if", _emit_apply("isNotMissing", operand), expression)


def _emit_if(test: str, left: str, right: str, *results: str) -> str:
    return _emit_if_present(
        left, _emit_if_present(right, _emit_apply("if", _emit_apply(test, left, right), *results))
    )


def _declare_number(fields: dict[str, str], name: str, expression: str) -> str:
    """Add a derived field to `fields`, and return a reference. Only a field can convert text to a number."""
    fields[name] = _declare_derived_field(name, expression)
    return _emit_field(name)


def _emit_microseconds(fields: dict[str, str], name: str, time_type: TimeType) -> str:
    """Return the microseconds since 1970 of an ISO 8601 column, as `count_microseconds` does."""

    def parse_group(part: str, template: str) -> str:
        text = _emit_apply("replace", _emit_field(name), _emit_string(_DATETIME), _emit_string(template))
        is_valid = _emit_apply("matches", _emit_field(name), _emit_string(_DATETIME))
        return _declare_number(
            fields,
            f"{part} of {name}",
            _emit_if_present(_emit_field(name), _emit_apply("if", is_valid, text)),
        )

    def multiply(operand: str, factor: float) -> str:
        return _emit_apply("*", operand, _emit_number(factor))

    def divide(operand: str, divisor: int) -> str:
        return _emit_if_present(
            operand, _emit_apply("floor", _emit_apply("/", operand, _emit_number(divisor)))
        )

    # Hinnant's days_from_civil: a year that starts in March has its leap day last.
    month = parse_group("month", "$2")
    is_early = _emit_if("lessThan", month, _emit_number(3), _ONE, _ZERO)
    year = _declare_number(
        fields, f"March year of {name}", _emit_apply("-", parse_group("year", "$1"), is_early)
    )
    march_month = _emit_chain("+", [month, _emit_number(-3), multiply(is_early, 12)])
    month_days = divide(_emit_apply("+", multiply(march_month, 153), _emit_number(2)), 5)
    year_days = [multiply(year, 365), divide(year, 4), multiply(divide(year, 100), -1), divide(year, 400)]
    days = _emit_chain("+", [*year_days, month_days, parse_group("day", "$3"), _emit_number(-719_469)])
    parts = [multiply(days, 86_400e6)]
    # The literal 0 in each template makes an absent group zero. There is no group 70.
    if time_type != "date":
        parts += [
            multiply(parse_group("hour", "0$4"), 3_600e6),
            multiply(parse_group("minute", "0$5"), 60e6),
            multiply(parse_group("second", "0$6"), 1e6),
        ]
    if time_type == "instant":
        parts += [
            multiply(parse_group("offset hours", "$70$8"), -3_600e6),
            multiply(parse_group("offset minutes", "$70$9"), -60e6),
        ]
    return _declare_number(fields, f"{time_type} of {name}", _emit_chain("+", parts))


class _PmmlEmitter(ExpressionEmitter):
    """Emits PMML expressions, and collects in `fields` the derived fields that they refer to."""

    language = "PMML"
    templates: Mapping[str, str] = {
        **{operator: _emit_apply(operator, "{0}", "{1}") for operator in "+-*"},
        **{name: _emit_if(function, "{0}", "{1}", _ONE, _ZERO) for name, function in _COMPARISONS.items()},
        "if": _emit_apply("if", "{0}", "{1}", "{2}"),
        "/": _emit_if("notEqual", "{1}", _ZERO, _emit_apply("/", "{0}", "{1}")),
        "^": _emit_if_present("{0}", _emit_apply("pow", "{0}", "{1}")),
        "log": _emit_if("greaterThan", "{0}", _ZERO, _emit_apply("ln", "{0}")),
        "sqrt": _emit_if("greaterOrEqual", "{0}", _ZERO, _emit_apply("sqrt", "{0}")),
        "exp": _emit_if_present("{0}", _emit_apply("exp", "{0}")),
        "abs": _emit_if_present("{0}", _emit_apply("abs", "{0}")),
        "min": _emit_if("lessThan", "{0}", "{1}", "{0}", "{1}"),
        "max": _emit_if("greaterThan", "{0}", "{1}", "{0}", "{1}"),
    }

    def __init__(self, column_kinds: Mapping[str, ColumnKind]) -> None:
        super().__init__(column_kinds)
        self.fields: dict[str, str] = {}

    def emit_column(self, name: str) -> str:
        is_boolean = self.column_kinds[name] == "boolean"
        return _emit_lookup(name, _BOOLEAN_VALUES.items()) if is_boolean else _emit_field(name)

    def emit_number(self, value: float) -> str:
        return _emit_number(value)

    def emit_text(self, value: str) -> str:
        return _emit_string(value)

    def emit_index(self, name: str, keys: list[float | str]) -> str:
        if self.column_kinds[name] not in ("number", "boolean"):
            return _emit_lookup(name, [(str(key), index) for index, key in enumerate(keys)])
        self.emit_parsed_number(name)
        return _emit_bins(f"number of {name}", ((key, key) for key in keys), "closedClosed")

    def emit_parsed_number(self, name: str) -> str:
        return _declare_number(self.fields, f"number of {name}", self.emit_column(name))

    def emit_time(self, time_type: TimeType, operand: str | datetime) -> str:
        if isinstance(operand, str):
            return _emit_microseconds(self.fields, operand, time_type)
        return _emit_number(count_microseconds(operand, UTC))

    def emit_offset_test(self, name: str) -> str:
        return _emit_apply("matches", _emit_field(name), _emit_string(f"^.{{16}}.*{_OFFSET}$"))


def _declare_field(tag: str, name: str, kind: str, *children: str) -> str:
    optype = "categorical" if kind == "string" else "continuous"
    return _emit_element(tag, *children, name=name, optype=optype, dataType=kind)


def _declare_derived_field(name: str, expression: str, kind: str = "double") -> str:
    return _declare_field("DerivedField", name, kind, expression)


def _emit_lookup(field: str, pairs: Iterable[tuple[str, float]]) -> str:
    """Return a MapValues with no default, so that any other key gives a missing value."""
    rows = (
        _emit_element(
            "row",
            _emit_element("key", _escape_text(key)),
            _emit_element("value", format_shortest_number(value)),
        )
        for key, value in pairs
    )
    column = _emit_element("FieldColumnPair", field=field, column="key")
    return _emit_element(
        "MapValues", column, _emit_element("InlineTable", *rows), outputColumn="value", dataType="double"
    )


def _emit_bins(field: str, intervals: Iterable[tuple[object, object]], closure: str) -> str:
    elements = (
        _emit_element("Interval", closure=closure, leftMargin=low, rightMargin=high)
        for low, high in intervals
    )
    bins = (
        _emit_element("DiscretizeBin", interval, binValue=index) for index, interval in enumerate(elements)
    )
    return _emit_element("Discretize", *bins, field=field, dataType="double")


def _declare_axis_fields(name: str, axis: Axis, emitter: ExpressionEmitter) -> Iterator[str]:
    """Yield the fields for `name`, the cell index, and on a curve for `name share`, the fraction."""
    x = f"{name} input"
    position_field = f"{name} place"
    is_numeric = axis.kind in ("number", "boolean")
    yield _declare_derived_field(x, emitter.emit_expression(axis.input), "double" if is_numeric else "string")
    if isinstance(axis, Curve):
        norms = (
            _emit_element("LinearNorm", orig=format_shortest_number(point), norm=index)
            for index, point in enumerate(axis.points)
        )
        outliers = "asExtremeValues" if axis.beyond == "flat" else "asMissingValues"
        interpolation = _emit_element("NormContinuous", *norms, field=x, outliers=outliers)
        if axis.integers_only:
            interpolation = _emit_if(
                "equal", _emit_field(x), _emit_apply("floor", _emit_field(x)), interpolation
            )
        yield _declare_derived_field(
            position_field,
            _emit_if(
                "lessThan",
                emitter.emit_operation("abs", _emit_field(x)),
                _emit_number(MAX_MAGNITUDE),
                interpolation,
            ),
        )
        last_segment = _emit_number(len(axis.points) - 2)
        position = _emit_field(position_field)
        yield _declare_derived_field(
            name, _emit_if("lessThan", position, last_segment, _emit_apply("floor", position), last_segment)
        )
        yield _declare_derived_field(f"{name} share", _emit_apply("-", position, _emit_field(name)))
        return
    if isinstance(axis, Bands):
        cell = _emit_bins(x, pairwise([-MAX_MAGNITUDE, *axis.edges, MAX_MAGNITUDE]), "closedOpen")
    elif is_numeric:
        cell = _emit_bins(x, ((key, key) for key in get_level_keys(axis)), "closedClosed")
    else:
        cell = _emit_lookup(x, [(level, index) for index, level in enumerate(axis.levels)])
    if axis.has_missing_cell:
        for column in list_column_names(axis.input):
            cell = _emit_apply(
                "if", _emit_apply("isMissing", _emit_field(column)), _emit_number(len(axis.labels) - 1), cell
            )
    yield _declare_derived_field(name, cell)


def _declare_table_fields(name: str, table: RateTable, emitter: ExpressionEmitter) -> Iterator[str]:
    """Yield the fields that compute `name`: the cell's value, or on curves a weighted sum of its corners."""
    names = [f"{name} [{axis.name}]" for axis in table.axes]
    cell = _ZERO
    for axis_field, axis, count in zip(names, table.axes, table.shape, strict=True):
        yield from _declare_axis_fields(axis_field, axis, emitter)
        cell = _emit_apply("+", _emit_apply("*", cell, _emit_number(count)), _emit_field(axis_field))
    yield _declare_derived_field(f"{name} cell", cell, "integer")
    corners = []
    for steps in product(*([0, 1] if isinstance(axis, Curve) else [0] for axis in table.axes)):
        values = table.relativities[np.ravel_multi_index(steps, table.shape) :].tolist()
        corner = _emit_lookup(
            f"{name} cell", [(str(index), value) for index, value in enumerate(values) if value > 0]
        )
        for axis_field, axis, step in zip(names, table.axes, steps, strict=True):
            if isinstance(axis, Curve):
                fraction = _emit_field(f"{axis_field} share")
                corner = _emit_apply("*", fraction if step else _emit_apply("-", _ONE, fraction), corner)
        corners.append(corner)
    yield _declare_derived_field(name, _emit_chain("+", corners))


def _emit_chain(operator: str, operands: Sequence[str]) -> str:
    """Join `operands` two at a time, because PMML's sum and product skip missing values."""
    return reduce(lambda left, right: _emit_apply(operator, left, right), operands)


def write_document(plan: RatingPlan, path: PathLike | None, options: WriterOptions) -> str:
    """Return the PMML document, and write it to `path` if there is one."""
    if "rate" in plan.columns:
        raise DataError("The tariff reads a column named rate, which is PMML's result. Rename it, and refit.")
    emitter = _PmmlEmitter(plan.columns)
    names = {name: f"relativity of {name}" for name in plan.tables}
    fields = [
        field
        for name, table in plan.tables.items()
        for field in _declare_table_fields(names[name], table, emitter)
    ]
    perils = [
        _emit_chain(
            "*", [_emit_number(peril.base_rate), *(_emit_field(names[table.name]) for table in peril.tables)]
        )
        for peril in plan.perils
    ]
    kinds = {name: "double" if kind == "number" else "string" for name, kind in plan.columns.items()}
    columns = (_declare_field("DataField", name, kind) for name, kind in (kinds | {"rate": "double"}).items())
    inputs = (_emit_element("MiningField", name=name) for name in plan.columns)
    total = _emit_element("NumericPredictor", name="sum of perils", coefficient=1)
    model = _emit_element(
        "RegressionModel",
        _emit_element("MiningSchema", *inputs, _emit_element("MiningField", name="rate", usageType="target")),
        _emit_element("Output", _declare_field("OutputField", "predicted_rate", "double")),
        _emit_element(
            "LocalTransformations",
            *emitter.fields.values(),
            *fields,
            _declare_derived_field("sum of perils", _emit_chain("+", perils)),
        ),
        _emit_element("RegressionTable", total, intercept=format_shortest_number(plan.fee)),
        functionName="regression",
    )
    notes = (
        _emit_element("Annotation", _escape_text(f"{label}: {text}"))
        for label, text in plan.describe_plan().items()
    )
    header = _emit_element("Header", _emit_element("Application", name="ratewright"), *notes)
    text = _emit_element("PMML", header, _emit_element("DataDictionary", *columns), model, version="4.4")
    if control_character := re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", text):
        raise DataError(
            f"A level or name holds {control_character[0]!r}, which XML cannot. Clean the data, and refit."
        )
    root = ElementTree.fromstring(text)
    root.set("xmlns", "http://www.dmg.org/PMML-4_4")
    ElementTree.indent(root, " ")
    body = ElementTree.tostring(root, encoding="unicode").replace("\r", "&#13;")
    document = f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'
    if path is not None:
        write_text(path, document, options.input_paths)
    return document
