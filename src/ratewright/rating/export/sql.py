"""The SQL export: one SELECT with no joins, so that it returns every row exactly once."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np
from sqlglot import exp

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import ColumnKind
from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_choice
from ratewright.core.phrases import format_shortest_number
from ratewright.formula.syntax import COMPARISONS, Constant, list_column_names
from ratewright.io.atomic_writes import PathLike, write_text
from ratewright.rating.axes import MAX_MAGNITUDE, Axis, Bands, Curve, Levels
from ratewright.rating.export.expressions import ExpressionEmitter, TimeType, get_level_keys
from ratewright.rating.export.registry import WriterOptions
from ratewright.rating.plan import RateTable, RatingPlan

_BOOLEAN_VALUES = {"true": 1, "1": 1, "1.0": 1, "false": 0, "0": 0, "0.0": 0}
_NUMBER_LITERAL = re.compile(r"\(?-?[\d.]+e[-+]?\d+\)?")
# A condition on the value {0}, whose text is {1}. The first ten characters are the date.
_HAS_OFFSET = "({1} LIKE '__________%+%' OR {1} LIKE '__________%-%' OR {1} LIKE '%Z')"


@dataclass(frozen=True)
class Dialect:
    """A dialect's name in sqlglot, and its templates for casts and functions. `text` must compare exactly.

    `nan_to_null` is needed where a float can be NaN: BigQuery makes every comparison with it false, and the
    others sort it above all numbers. `to_integer` is any function that changes only fractional values.
    """

    name: str
    number: str = "CAST({0} AS DOUBLE)"
    text: str = "CAST({0} AS VARCHAR)"
    log: str = "LN"
    nan_to_null: str | None = "NULLIF({0}, CAST('NaN' AS DOUBLE))"
    to_integer: str = "FLOOR"
    date: str = "CAST({0} AS DATE)"
    timestamp: str = "CAST({0} AS TIMESTAMP)"
    instant: str = "CAST({0} AS TIMESTAMPTZ)"
    has_offset: str = _HAS_OFFSET

    def quote_identifier(self, name: str) -> str:
        """Return `name` as a quoted identifier."""
        return str(exp.to_identifier(name, quoted=True).sql(self.name))


DIALECTS = {
    "duckdb": Dialect("duckdb"),
    # SQLite casts any word to 0, so a value must first equal its own cast.
    "sqlite": Dialect(
        "sqlite",
        "CASE WHEN {0} = CAST({0} AS REAL) THEN CAST({0} AS REAL) END",
        "CAST({0} AS TEXT) COLLATE BINARY",
        nan_to_null=None,
        to_integer="ROUND",  # FLOOR is a compile-time option.
        date="DATE(SUBSTR({0}, 1, 10))",
        timestamp="JULIANDAY(SUBSTR({0}, 1, CASE SUBSTR({0}, 20, 1) WHEN '.' THEN 23 ELSE 19 END))",
        instant="JULIANDAY({0})",
    ),
    "postgres": Dialect(
        "postgres",
        "CAST({0} AS DOUBLE PRECISION)",
        nan_to_null="NULLIF({0}, CAST('NaN' AS DOUBLE PRECISION))",
    ),
    "sqlserver": Dialect(
        "tsql",
        "CAST({0} AS DOUBLE PRECISION)",
        "CAST({0} AS NVARCHAR(4000)) COLLATE Latin1_General_BIN2",
        "LOG",
        nan_to_null=None,
        timestamp="CAST({0} AS DATETIME2)",
        instant="CAST({0} AS DATETIMEOFFSET)",
    ),
    "snowflake": Dialect(
        "snowflake", timestamp="CAST({0} AS TIMESTAMP_NTZ)", instant="CAST({0} AS TIMESTAMP_TZ)"
    ),
    "bigquery": Dialect(
        "bigquery",
        "CAST({0} AS FLOAT64)",
        "CAST({0} AS STRING)",
        nan_to_null="CASE WHEN NOT IS_NAN({0}) THEN {0} END",
        timestamp="CAST({0} AS DATETIME)",
        instant="CAST({0} AS TIMESTAMP)",
    ),
    # Spark's TIMESTAMP is an instant, but its text has no offset.
    "spark": Dialect(
        "spark",
        text="CAST({0} AS STRING)",
        instant="CAST({0} AS TIMESTAMP)",
        has_offset=f"(TYPEOF({{0}}) = 'timestamp' OR {_HAS_OFFSET})",
    ),
}
ALIASES = {"postgresql": "postgres", "tsql": "sqlserver", "mssql": "sqlserver"}


def _emit_number(value: float) -> str:
    """Return a literal with an exponent, which every dialect reads as a double."""
    text = format_shortest_number(value)
    text = text if "e" in text else f"{text}e0"
    return f"({text})" if value < 0 else text


def _build_comparison_template(operator: str) -> str:
    return f"CASE WHEN {{0}} {operator} {{1}} THEN 1e0 WHEN NOT {{0}} {operator} {{1}} THEN 0e0 END"


class _SqlEmitter(ExpressionEmitter):
    """Emits expressions on the columns of the table aliased as `p`."""

    language = "SQL"

    def __init__(self, column_kinds: Mapping[str, ColumnKind], dialect: Dialect) -> None:
        super().__init__(column_kinds)
        self.dialect = dialect
        comparisons = {operator: operator for operator in COMPARISONS} | {"==": "=", "!=": "<>", "same": "="}
        self.templates = {
            **{operator: f"({{0}} {operator} {{1}})" for operator in "+-*"},
            **{name: _build_comparison_template(operator) for name, operator in comparisons.items()},
            "if": "CASE WHEN {0} THEN {1} ELSE {2} END",
            "/": "({0} / NULLIF({1}, 0))",
            # PostgreSQL, SQL Server and BigQuery abort the whole query on an undefined power.
            "^": "POWER(CASE WHEN {0} > 0 OR ({0} = 0 AND {1} >= 0) "
            f"OR ({{0}} < 0 AND {{1}} = {dialect.to_integer}({{1}})) THEN {{0}} END, {{1}})",
            "log": dialect.log + "(CASE WHEN {0} > 0 THEN {0} END)",
            "sqrt": "SQRT(CASE WHEN {0} >= 0 THEN {0} END)",
            "exp": "EXP({0})",
            "abs": "ABS({0})",
            "min": "CASE WHEN {0} < {1} THEN {0} WHEN {0} >= {1} THEN {1} END",
            "max": "CASE WHEN {0} > {1} THEN {0} WHEN {0} <= {1} THEN {1} END",
        }

    def _cast_column(self, template: str, name: str) -> str:
        return template.format(f"p.{self.dialect.quote_identifier(name)}")

    def emit_column(self, name: str) -> str:
        if self.column_kinds[name] == "number":
            return self.emit_parsed_number(name)
        text = self._cast_column(self.dialect.text, name)
        if self.column_kinds[name] != "boolean":
            return text
        branches = " ".join(f"WHEN '{label}' THEN {value}e0" for label, value in _BOOLEAN_VALUES.items())
        return f"CASE LOWER({text}) {branches} END"

    def emit_number(self, value: float) -> str:
        return _emit_number(value)

    def emit_text(self, value: str) -> str:
        literal = str(exp.Literal.string(value).sql(self.dialect.name))
        return f"N{literal}" if self.dialect.name == "tsql" else literal

    def emit_index(self, name: str, keys: list[float | str]) -> str:
        literals = (self.emit_expression(Constant(key)) for key in keys)
        branches = " ".join(f"WHEN {key} THEN {_emit_number(index)}" for index, key in enumerate(literals))
        return f"CASE {self.emit_column(name)} {branches} END"

    def emit_parsed_number(self, name: str) -> str:
        return self._cast_column(self.dialect.number, name)

    def emit_time(self, time_type: TimeType, operand: str | datetime) -> str:
        template: str = getattr(self.dialect, time_type)
        if isinstance(operand, str):
            return self._cast_column(template, operand)
        return template.format(f"'{operand.date() if time_type == 'date' else operand}'")

    def emit_offset_test(self, name: str) -> str:
        text = self._cast_column(self.dialect.text, name)
        return self.dialect.has_offset.format(self._cast_column("{0}", name), text)

    def mask_nan(self, operand: str) -> str:
        if self.dialect.nan_to_null is None or _NUMBER_LITERAL.fullmatch(operand):
            return operand
        return self.dialect.nan_to_null.format(operand)

    def emit_missing_test(self, name: str) -> str:
        """Return a condition that is true where the column `name` is NULL or NaN."""
        kind = self.column_kinds[name]
        is_null = self._cast_column("{0} IS NULL", name)
        if self.dialect.nan_to_null and kind == "number":
            return f"{self.mask_nan(self.emit_parsed_number(name))} IS NULL"
        if self.dialect.nan_to_null and kind == "boolean":  # With missing values, it is often a float column.
            return f"{is_null} OR LOWER({self._cast_column(self.dialect.text, name)}) IN ('nan', '-nan')"
        return is_null


def get_dialect(text: str) -> Dialect:
    """Return the dialect that `text` names, ignoring case, spaces and underscores."""
    name = str(text).lower().replace(" ", "").replace("_", "")
    name = ALIASES.get(name, name)
    check_choice("dialect", name, DIALECTS)
    return DIALECTS[name]


def write_query(plan: RatingPlan, path: PathLike | None, options: WriterOptions) -> str:
    """Return the query, and write it to `path` if there is one. Its `rate` is NULL without a price."""
    dialect = get_dialect(options.dialect)
    if not (isinstance(options.table, str) and all(options.table.split("."))):
        raise OptionError(
            f'table must be a name such as "policies" or "pricing.policies", not {options.table!r}.'
        )
    emitter = _SqlEmitter(plan.columns, dialect)
    summands = []
    for peril in plan.perils:
        base_rate = dialect.number.format(_emit_number(peril.base_rate))
        lines = [f"  -- {_sanitize_comment(plan.format_base_label(peril))}", f"  {base_rate}"]
        for table in peril.tables:
            lines += [f"  -- {_sanitize_comment(table.name)}", f"  * {_emit_relativity(table, emitter)}"]
        summands.append("\n".join(lines))
    if plan.fee:
        summands.append(f"  -- fee\n  {_emit_number(plan.fee)}")
    source = ".".join(map(dialect.quote_identifier, options.table.split(".")))
    total = "\n  +\n".join(summands)
    notes = "".join(
        f"-- {_sanitize_comment(f'{label}: {text}')}\n" for label, text in plan.describe_plan().items()
    )
    query = f"{notes}SELECT\n  p.*,\n{total}\n  AS rate\nFROM {source} AS p\n"
    if path is not None:
        write_text(path, query, options.input_paths)
    return query


def _sanitize_comment(text: str) -> str:
    """Remove every character that a database or a script runner could read as a comment end or a quote."""
    return re.sub(r"[^\w .,:+*/()\[\]~<>=^%-]", " ", text).replace("/*", "/ *").replace("*/", "* /")


class _EmittedAxis(NamedTuple):
    """An axis with the SQL of its input, of its test for a missing input, and of its levels."""

    axis: Axis
    input: str
    missing_test: str
    keys: list[str]


def _emit_relativity(table: RateTable, emitter: _SqlEmitter) -> str:
    # Curves are nested innermost, because interpolation repeats each inner expression.
    order = np.argsort([isinstance(axis, Curve) for axis in table.axes], kind="stable")
    axes = []
    for axis in (table.axes[index] for index in order):
        missing_test = " OR ".join(map(emitter.emit_missing_test, list_column_names(axis.input)))
        keys = get_level_keys(axis) if isinstance(axis, Levels) else []
        literals = [emitter.emit_expression(Constant(key)) for key in keys]
        axes.append(_EmittedAxis(axis, emitter.emit_expression(axis.input), missing_test, literals))
    return _emit_case(axes, table.relativities.reshape(table.shape).transpose(order), "  ", emitter.dialect)


def _emit_case(axes: Sequence[_EmittedAxis], values: FloatArray, indent: str, dialect: Dialect) -> str:
    """Return nested CASE expressions that look up `values`, which has one dimension for each axis."""
    if np.isnan(values).all():
        return "NULL"
    if not axes:
        return _emit_number(float(values))
    axis, x, missing_test, keys = axes[0]
    cells = [_emit_case(axes[1:], inner_values, indent + "  ", dialect) for inner_values in values]
    is_simple_case = isinstance(axis, Levels) and not axis.has_missing_cell
    branches = [(missing_test, cells[-1])] if axis.has_missing_cell else []
    if isinstance(axis, Levels):
        branches += zip(keys if is_simple_case else [f"{x} = {key}" for key in keys], cells, strict=False)
    elif isinstance(axis, Bands):
        tests = [f"{x} < {_emit_number(edge)}" for edge in (*axis.edges, MAX_MAGNITUDE)]
        branches += [(f"{x} <= -{_emit_number(MAX_MAGNITUDE)}", "NULL"), *zip(tests, cells, strict=False)]
    else:
        branches += _list_curve_branches(axis, x, cells, values, dialect)
    body = "".join(f"\n{indent}  WHEN {test} THEN {result}" for test, result in branches)
    return f"CASE{f' {x}' if is_simple_case else ''}{body}\n{indent}END"


def _list_curve_branches(
    curve: Curve, x: str, cells: list[str], values: FloatArray, dialect: Dialect
) -> Iterator[tuple[str, str]]:
    """Yield the test and the result of each branch of a linear interpolation between `cells`."""
    is_flat = curve.beyond == "flat"
    points = list(map(_emit_number, curve.points))
    if curve.integers_only:
        yield f"{x} <> {dialect.to_integer}({x})", "NULL"
    if is_flat:
        yield f"{x} <= -{_emit_number(MAX_MAGNITUDE)}", "NULL"
    yield f"{x} < {points[0]}", cells[0] if is_flat else "NULL"
    for index, width in enumerate(np.diff(curve.points)):
        distance = f"({x} - {points[index]})"
        if values.ndim == 1:
            line = (
                f"{cells[index]} + {distance} * {_emit_number((values[index + 1] - values[index]) / width)}"
            )
        else:
            fraction = f"{distance} / {_emit_number(width)}"
            line = f"{cells[index]} * (1e0 - {fraction}) + {cells[index + 1]} * {fraction}"
        yield f"{x} < {points[index + 1]}", line
    yield f"{x} < {_emit_number(MAX_MAGNITUDE)}" if is_flat else f"{x} = {points[-1]}", cells[-1]
