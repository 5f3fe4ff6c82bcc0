"""Testing whether a group of rows holds the sums of other rows.

"Total" can be a level, and 1 + 1 = 2 happens by chance. So rows are tested as a group that shares a label or
a pattern of empty cells: most of the group must match in the same column, under the same layout.

The tests run on a bounded number of cells, in plain Python, so that reading a file does not import numpy.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ratewright.io.total_labels import LabelKind

_ROUNDING_TOLERANCE = 1e-3  # A displayed total can differ from the sum of displayed values.
_FLOAT_TOLERANCE = 1e-9  # Error of a difference of cumulative sums.
_DIVISIBILITY_TOLERANCE = 1e-12  # Error of a parsed decimal number.
_DECIMAL_UNITS = [10.0**exponent for exponent in range(9, -7, -1)]
_MAX_NESTING = 4  # With k - 1 levels of subtotals, the other rows sum to k times the grand total.
_MAX_GROUPS = 500  # Bounds the work on a sparse table, which has many patterns of empty cells.
_MAX_COMPARED_ROWS = 100  # A larger group is compared with its blocks at evenly spaced rows.
_MAX_TILED_ROWS = 2_000
_MIN_REPEATS = 3  # This many matching rows show a layout.
# Levels of equal size have equal sums of a constant column, so totals must be the fewer rows by this ratio.
_MIN_ROWS_PER_TOTAL = 1.5
# The odds against a chance match that are required, by how little else marks the rows as totals.
_MIN_ODDS_EXACT_LABEL = 20
_MIN_ODDS_PARTIAL_LABEL = 100
_MIN_ODDS_UNLABELLED = 1_000
_MIN_ODDS_UNMARKED = 100_000
_GROUPS_IN_ODDS = 10  # Each group is another chance of a coincidence, and the odds allow for this many.

# A sum of cells, the sum of their absolute values, and the number that are not zero.
_Sums = tuple[float, ...]


class AmountColumn(NamedTuple):
    """A column's numbers, with 0 for other cells, and the prefix sums of `_Sums`, which start at 0."""

    values: list[float]
    sums: list[float]
    magnitudes: list[float]
    counts: list[float]

    def sum_rows(self, start: int, stop: int) -> _Sums:
        """Return the `_Sums` of the rows in `range(start, stop)`."""
        _, sums, magnitudes, counts = self
        return sums[stop] - sums[start], magnitudes[stop] - magnitudes[start], counts[stop] - counts[start]


@dataclass(frozen=True)
class CellMatrix:
    """Consecutive rows from the top of a table. One matrix row may aggregate a run of table rows."""

    row_indices: Sequence[int]
    text: list[list[str]]  # by column, with "" for an empty cell
    labels: list[tuple[int, int, LabelKind]]  # the row, column and kind of each total label
    amounts: list[AmountColumn]
    is_complete: bool  # whether the rows reach the end of the table

    @cached_property
    def gaps(self) -> dict[int, frozenset[int]]:
        """The empty cells of each row that has any, ignoring columns that are entirely empty."""
        columns = {index: cells for index, cells in enumerate(self.text) if any(cells) and not all(cells)}
        return {
            row: frozenset(index for index, cell in zip(columns, cells, strict=True) if not cell)
            for row, cells in enumerate(zip(*columns.values(), strict=True))
            if "" in cells
        }

    @cached_property
    def marked_rows(self) -> tuple[list[int], list[int]]:
        """The rows with a total label, and those with a total label or a gap, in order."""
        labelled_rows = {row for row, _, _ in self.labels}
        return sorted(labelled_rows), sorted(labelled_rows | self.gaps.keys())

    @cached_property
    def run_starts(self) -> list[int]:
        """The rows at which the first column changes value. An empty cell continues the value above it."""
        keys = next(filter(any, self.text))
        filled_rows = [row for row, key in enumerate(keys) if key]
        return [0, *(row for previous, row in pairwise(filled_rows) if keys[row] != keys[previous])]


class _Match(NamedTuple):
    """The columns in which a group's numbers are sums, under one layout."""

    column_count: int
    column_share: float  # of the columns in which the group has numbers
    row_count: int
    log_odds: float  # against chance


def find_total_rows(matrix: CellMatrix) -> list[int]:
    """Return the indices in `matrix` of the rows that are shown to be totals."""
    groups = _group_marked_rows(matrix)
    odds_factor = max(1, len(groups) / _GROUPS_IN_ODDS)
    totals = [rows for kind, rows in groups if _is_total_group(matrix, rows, kind, odds_factor)] or [
        rows for rows in _find_tilings(matrix) if _is_total_tiling(matrix, rows)
    ]
    return sorted({row for rows in totals for row in rows})


def _group_marked_rows(matrix: CellMatrix) -> list[tuple[LabelKind | None, list[int]]]:
    """Group rows by label, by the column of a partial label (A Total, B Total), and by pattern of gaps."""
    rows_by_key: dict[tuple[LabelKind | None, int, object], list[int]] = defaultdict(list)
    for row, column, kind in matrix.labels:
        rows_by_key[kind, column, matrix.text[column][row]].append(row)
        if kind is LabelKind.PARTIAL:
            rows_by_key[kind, column, None].append(row)
    for row, gaps in matrix.gaps.items():
        if any(column.values[row] for column in matrix.amounts):
            rows_by_key[None, 0, gaps].append(row)
    groups = [(key[0], rows) for key, rows in rows_by_key.items()]
    del groups[_MAX_GROUPS // 2 : -_MAX_GROUPS // 2]
    return groups


def _is_total_group(matrix: CellMatrix, rows: list[int], kind: LabelKind | None, odds_factor: float) -> bool:
    if kind is LabelKind.RESERVED:
        return True
    common_gaps = frozenset.intersection(*(matrix.gaps.get(row, frozenset()) for row in rows))
    word_count = sum(cells[rows[0]][:1].isalpha() for cells in matrix.text)
    rows_below = len(matrix.row_indices) - 1 - rows[-1] if matrix.is_complete else math.inf
    if len(rows) == 1 and word_count == 1 and common_gaps and kind in (LabelKind.EXACT, LabelKind.PARTIAL):
        # A unique label with no other level beside it is a total even if it is stale, or an average.
        has_unique_gap = any(matrix.text[column].count("") == 1 for column in common_gaps)
        if rows[0] == 0 or rows_below <= 2 or (kind is LabelKind.EXACT and has_unique_gap):
            return True
    is_unlabelled_footer = rows_below == 0 and not word_count and matrix.row_indices[rows[-1]] > 2

    def get_min_odds(match: _Match) -> float:
        if kind is LabelKind.EXACT:
            return 1 if common_gaps or match.column_share > 0.5 else _MIN_ODDS_EXACT_LABEL
        if kind is LabelKind.PARTIAL:
            return 1 if common_gaps or match.column_share == 1 else _MIN_ODDS_PARTIAL_LABEL
        if is_unlabelled_footer and match.column_share > 0.5:
            return 1
        if common_gaps and match.column_share == 1 and match.column_count > 1:
            return _MIN_ODDS_EXACT_LABEL
        is_substantial = match.column_share >= 0.5 or match.row_count >= _MIN_REPEATS
        return _MIN_ODDS_UNLABELLED if is_substantial else math.inf

    return any(
        match.log_odds >= math.log(odds_factor * get_min_odds(match))
        for match in _match_layouts(matrix, rows)
    )


def _is_total_tiling(matrix: CellMatrix, rows: list[int]) -> bool:
    return any(
        match.column_count > 1
        and match.row_count >= _MIN_REPEATS
        and match.log_odds >= math.log(_MIN_ODDS_UNMARKED)
        for match in _match_layouts(matrix, rows)
    )


def _match_layouts(matrix: CellMatrix, rows: list[int]) -> Iterator[_Match]:
    """Compare `rows` with the blocks above them, the blocks below them, and the rest of the table."""
    columns = [column for column in matrix.amounts if any(column.values[row] for row in rows)]
    layouts: list[Sequence[tuple[int, float] | None]] = [
        [
            _match_column([(column.values[row], column.sum_rows(start, stop)) for row, start, stop in blocks])
            for column in columns
        ]
        for blocks in _list_block_layouts(matrix, rows)
    ]
    if matrix.is_complete:
        layouts += zip(*(_match_rest_of_column(column, rows) for column in columns), strict=True)
    for layout in layouts:
        if matches := [match for match in layout if match]:
            row_counts, log_odds = zip(*matches, strict=True)
            yield _Match(len(matches), len(matches) / len(columns), max(row_counts), sum(log_odds))


def _list_block_layouts(matrix: CellMatrix, rows: list[int]) -> set[tuple[tuple[int, int, int], ...]]:
    """Return the distinct layouts, each as the (row, start, stop) of the block that each row would sum."""
    sample = rows[:: math.ceil(len(rows) / _MAX_COMPARED_ROWS)]
    runs = matrix.run_starts
    layouts = {tuple((row, runs[max(bisect_left(runs, row) - 1, 0)], row) for row in sample)}
    for boundaries in (rows, *matrix.marked_rows):
        edges = [-1, *boundaries, len(matrix.row_indices)]
        layouts.add(tuple((row, edges[bisect_left(edges, row) - 1] + 1, row) for row in sample))
        layouts.add(tuple((row, row + 1, edges[bisect_right(edges, row)]) for row in sample))
    return layouts


def _match_rest_of_column(column: AmountColumn, rows: list[int]) -> Iterator[tuple[int, float] | None]:
    """For each depth of nesting, match the sum of `rows` with the sum of the other rows."""
    group = list(map(sum, zip(*(column.sum_rows(row, row + 1) for row in rows), strict=True)))
    table = column.sum_rows(0, len(column.values))
    for nesting in range(1, _MAX_NESTING + 1):
        rest = tuple((total - part) / nesting for total, part in zip(table, group, strict=True))
        yield _match_column([(group[0], rest)]) if rest[2] >= _MIN_ROWS_PER_TOTAL * group[2] else None


def _match_column(pairs: list[tuple[float, _Sums]]) -> tuple[int, float] | None:
    """Compare candidate totals with their blocks' sums.

    If matches outnumber mismatches two to one, return their count and the log odds against chance.
    """
    log_odds: dict[float, float] = {}  # by distinct total
    match_count = 0
    mismatch_count = 0
    for total, (block_sum, magnitude, count) in pairs:
        absolute_total = abs(total)
        error = abs(total - block_sum)
        if not error <= (_ROUNDING_TOLERANCE + _FLOAT_TOLERANCE) * absolute_total:
            mismatch_count += 1
        # A repeated value proves nothing, nor does a posting with its reversal (100, -100, 100).
        elif count >= 2 and magnitude < 2 * absolute_total:
            unit = _find_decimal_unit(absolute_total)
            if error <= unit * math.sqrt(count) + _FLOAT_TOLERANCE * absolute_total:
                match_count += 1
                # A number with significand m, such as 25 for 25,000, is met by chance about once in m.
                log_odds.setdefault(absolute_total, math.log(max(1, absolute_total / max(unit, 2 * error))))
    return (match_count, sum(log_odds.values())) if match_count >= max(1, 2 * mismatch_count) else None


def _find_decimal_unit(value: float) -> float:
    """Return the largest of `_DECIMAL_UNITS` that divides a positive `value`, or else the smallest."""
    tolerance = _DIVISIBILITY_TOLERANCE * value
    divisors = (unit for unit in _DECIMAL_UNITS if abs(math.remainder(value, unit)) <= tolerance)
    return next(divisors, _DECIMAL_UNITS[-1])


def _find_tilings(matrix: CellMatrix) -> Iterator[list[int]]:
    """Find rows, with neither label nor gap, that split an entire column into blocks and their sums."""
    height = min(len(matrix.row_indices), _MAX_TILED_ROWS)
    is_complete = matrix.is_complete and height == len(matrix.row_indices)
    for values, sums, _, counts in matrix.amounts:
        if counts[height] < 3 * _MIN_REPEATS:  # A block is a total and at least two rows.
            continue
        for is_total_first in (False, True):
            rows = []
            start = 0
            for last in range(height):
                row = start if is_total_first else last
                other_rows_sum = sums[last + 1] - sums[start] - values[row]
                error = abs(values[row] - other_rows_sum)
                if last >= start + 2 and error < _ROUNDING_TOLERANCE * abs(values[row]):
                    rows.append(row)
                    start = last + 1
            # A complete table may end with a grand total, and an incomplete one with part of a block.
            if len(rows) >= _MIN_REPEATS and height - start <= (1 if is_complete else 2 * start / len(rows)):
                yield rows
