"""The types of the columns that a formula compares, inferred once from the training data."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import time
from functools import partial
from string import ascii_lowercase, ascii_uppercase
from typing import Literal

import numpy as np

from ratewright.core.columns import Column, ColumnBatch, DictionaryColumn, is_missing, is_number
from ratewright.core.errors import FormulaError
from ratewright.formula.calls import find_comparisons, strip_parentheses
from ratewright.formula.dates import parse_datetime, parse_time
from ratewright.formula.syntax import Constant, Name, Node, list_column_names
from ratewright.io.data_source import DataSource

Content = Literal["number", "date", "timestamp", "time", "month", "text"]
# Text in this format is in time order when it is in alphabetical order.
ISO_MONTH = re.compile(r"\d{4}-(?:0[1-9]|1[0-2])")


@dataclass(frozen=True)
class ColumnType:
    """What all of a column's values are, and their declared order or time zone, if any.

    `is_text` is true where the values are stored as text or categories, whatever their `content`.
    `letters` are the values if they are A, B, C and so on, which unlike S, M, L have one plausible order.
    """

    content: Content
    is_text: bool = False
    levels: tuple[str, ...] = ()
    time_zone: str | None = None
    letters: str = ""


@dataclass(frozen=True)
class _ColumnSummary:
    """The types of a column's chunks, and those of its labels that are one character or match a literal."""

    types: tuple[ColumnType, ...]
    labels: frozenset[str] = frozenset()
    has_long_labels: bool = False

    def __add__(self, other: "_ColumnSummary") -> "_ColumnSummary":
        types = tuple(dict.fromkeys(self.types + other.types))
        return _ColumnSummary(
            types, self.labels | other.labels, self.has_long_labels or other.has_long_labels
        )


def infer_column_types(source: DataSource, nodes: Iterable[Node]) -> dict[str, ColumnType]:
    """Return the type of each column that is an operand of a comparison in `nodes`.

    This takes one pass over those columns, if there are any. A column with no values has no type.
    """
    literals: dict[str, set[str]] = defaultdict(set)
    for left, _, right in (comparison for node in nodes for comparison in find_comparisons(node)):
        operands = [strip_parentheses(left), strip_parentheses(right)]
        texts = {
            node.value for node in operands if isinstance(node, Constant) and isinstance(node.value, str)
        }
        for operand in operands:
            if isinstance(operand, Name) or getattr(operand, "function", None) in ("as.Date", "as.POSIXct"):
                for name in list_column_names(operand):
                    literals[name] |= texts
    if not literals:
        return {}
    summaries = source.read_batches(list(literals)).sum_chunks(partial(_summarize_batch, dict(literals)))
    types = {name: _merge_types(summary) for name, summary in summaries.items()}
    for name, summary in summaries.items():
        _check_spelling(name, literals[name] - set(types[name].levels), summary.labels)
    return types


def _fold_label(label: str) -> str:
    return label.strip().casefold()


def _summarize_batch(literals: dict[str, set[str]], batch: ColumnBatch) -> dict[str, _ColumnSummary]:
    columns = {name: batch.columns[name] for name in literals if not is_missing(batch.columns[name]).all()}
    return {name: _summarize_column(column, literals[name]) for name, column in columns.items()}


def _summarize_column(column: Column, literals: set[str]) -> _ColumnSummary:
    if not isinstance(column, DictionaryColumn) or column.kind in ("number", "boolean"):
        return _ColumnSummary((ColumnType("number"),))
    labels = [label for label in column.values[np.unique(column.codes)] if label is not None]
    levels = tuple(label for label in column.values if label is not None) if column.is_ordered else ()
    content = "timestamp" if column.time_zone else _infer_content(levels or labels)
    normalized = set(map(_fold_label, literals))
    return _ColumnSummary(
        (ColumnType(content, column.kind != "date", levels, column.time_zone),),
        frozenset(label for label in labels if len(label) == 1 or _fold_label(label) in normalized),
        any(len(label) != 1 for label in labels),
    )


def _infer_content(labels: list[str] | tuple[str, ...]) -> Content:
    if all(map(is_number, labels)):
        return "number"
    if all(map(parse_time, labels)):
        return "time"
    if all(map(ISO_MONTH.fullmatch, labels)):
        return "month"
    has_time_of_day = False
    for value in map(parse_datetime, labels):
        if value is None:
            return "text"
        has_time_of_day |= value.time() != time()
    return "timestamp" if has_time_of_day else "date"


def _merge_types(summary: _ColumnSummary) -> ColumnType:
    """Combine the types of chunks, which can differ when the data has several files or partitions."""
    contents = {chunk_type.content for chunk_type in summary.types}
    mixed_content: Content = "timestamp" if contents == {"date", "timestamp"} else "text"
    content = contents.pop() if len(contents) == 1 else mixed_content
    levels = max((chunk_type.levels for chunk_type in summary.types), key=len)
    if not all(is_subsequence(chunk_type.levels, levels) for chunk_type in summary.types):
        levels = ()
    letters = "".join(sorted(summary.labels))
    if summary.has_long_labels or not (
        ascii_uppercase.startswith(letters) or ascii_lowercase.startswith(letters)
    ):
        letters = ""
    is_text = any(chunk_type.is_text for chunk_type in summary.types)
    return ColumnType(content, is_text, levels, summary.types[0].time_zone, letters)


def is_subsequence(shorter: tuple[str, ...], longer: tuple[str, ...]) -> bool:
    """Return whether `longer` has all the levels of `shorter`, in the same order."""
    remaining = iter(longer)
    return all(level in remaining for level in shorter)


def _check_spelling(name: str, literals: set[str], labels: frozenset[str]) -> None:
    by_normalized = {_fold_label(label): label for label in sorted(labels)}
    for literal in sorted(literals - labels):
        if (label := by_normalized.get(_fold_label(literal))) is not None:
            raise FormulaError(
                f"{name} is compared with {literal!r}, which no row has. Text matches exactly, in letter "
                f"case and spaces: write {label!r}."
            )
