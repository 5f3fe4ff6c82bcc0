"""The calls that give an operand of a comparison its type. Each converts values to numbers in that order."""

from dataclasses import dataclass
from datetime import datetime, time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import (
    Column,
    ColumnKind,
    DictionaryColumn,
    convert_to_floats,
    format_label,
    is_number,
)
from ratewright.core.levels import UNSEEN, LevelMatcher
from ratewright.core.phrases import format_list
from ratewright.formula.calls import CONVERSIONS, CallOptions
from ratewright.formula.dates import count_microseconds, parse_datetime, parse_time_zone
from ratewright.formula.syntax import Call, Constant, ListLiteral, Name, Node


@dataclass(frozen=True)
class Conversion:
    """One of the functions in `CONVERSIONS`, with its options."""

    function: str
    levels: tuple[str, ...] = ()
    time_zone: str | None = None

    @property
    def is_temporal(self) -> bool:
        """Whether the result is a date or a timestamp."""
        return self.function in ("as.Date", "as.POSIXct")

    @property
    def column_kind(self) -> ColumnKind:
        """The kind to read from a file. A timestamp is text, because a date column drops the time of day."""
        if self.function == "as.Date" and self.time_zone is None:
            return "date"
        return "number" if self.function == "as_number" else "text"

    def describe_domain(self) -> str:
        """Return a phrase for the values that can be converted, for use in errors."""
        if self.function == "ordered":
            return f"one of the levels {format_list([*map(repr, self.levels)])}"
        return 'an unambiguous date, such as "2024-12-31"' if self.is_temporal else "a number"

    def build_call(self, operand: Node) -> Call:
        """Return the syntax tree of this conversion applied to `operand`."""
        levels = [ListLiteral(tuple(map(Constant, self.levels)))] if self.levels else []
        keywords = (("tz", Constant(self.time_zone)),) if self.time_zone else ()
        return Call(self.function, (operand, *levels), keywords)

    def convert_column(self, column: Column) -> FloatArray:
        """Return a level's index, a number, or microseconds since 1970. NaN is outside the domain."""
        if self.function == "as_number" and (numbers := convert_to_floats(column)) is not None:
            return numbers
        if not isinstance(column, DictionaryColumn):
            values, codes = np.unique(column, return_inverse=True)
            return self._convert_values(values, "number")[codes]
        if len(column) < len(column.values):  # A chunk shares the labels of all the chunks.
            used_codes, codes = np.unique(column.codes, return_inverse=True)
            return self._convert_values(column.values[used_codes], column.kind)[codes]
        return self._convert_values(column.values, column.kind)[column.codes]

    def convert_literal(self, value: float | str | bool) -> float:
        """Convert one value, as `convert_column` would."""
        kind: ColumnKind = "text" if isinstance(value, str) else "number"
        return float(self._convert_values(np.array([value], object), kind)[0])

    def _convert_values(self, values: NDArray[Any], kind: ColumnKind) -> FloatArray:
        if self.function == "ordered":
            matcher = LevelMatcher({level: index for index, level in enumerate(self.levels)}, "ordered")
            indices = matcher.encode(values, kind)
            return np.where(indices == UNSEEN, np.nan, indices)
        if self.is_temporal:
            return np.array([self._convert_date(value) for value in values.tolist()], float)
        labels = map(format_label, values.tolist())
        return np.array([float(label) if is_number(label) else np.nan for label in labels], float)

    def _convert_date(self, label: object) -> float:
        if not isinstance(label, str) or (value := parse_datetime(label)) is None:
            return np.nan
        time_zone = parse_time_zone(self.time_zone) if self.time_zone else None
        if self.function == "as.POSIXct":
            return count_microseconds(value, time_zone)
        local = value.astimezone(time_zone) if time_zone and value.tzinfo else value
        return count_microseconds(datetime.combine(local, time()), None)


def parse_conversion(node: Node) -> tuple[Conversion, Node] | None:
    """Return the conversion that `node` calls and its operand, or None if `node` is anything else."""
    if not (isinstance(node, Call) and node.function in CONVERSIONS):
        return None
    options = CallOptions(node)
    levels = tuple(
        map(format_label, options.get_literal("levels", list, 'a list such as ["low", "high"]', []))
    )
    if node.function == "ordered" and not 0 < len(levels) == len(set(levels)):
        raise options.build_error("levels must list each level once")
    time_zone = options.get_literal("tz", str, 'a time zone such as "Europe/Paris"')
    if time_zone is not None:
        parse_time_zone(time_zone)
    if not isinstance(options.nodes["x"], Name | Constant):
        raise options.build_error("x must be a column or a literal")
    return Conversion(node.function, levels, time_zone), options.nodes["x"]
