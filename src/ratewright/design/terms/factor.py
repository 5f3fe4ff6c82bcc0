"""`C()` and text columns: a factor, which is also the base class of every term that has levels."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, cast

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import IntArray
from ratewright.core.binning import find_bin_indices, format_band_labels, list_band_bounds
from ratewright.core.columns import ColumnKind, format_label
from ratewright.core.levels import UNSEEN, LevelMatcher
from ratewright.design.data_summary import MAX_DISTINCT_NUMBERS
from ratewright.design.level_table import LevelTable, tabulate_levels
from ratewright.design.model_frame import Input
from ratewright.design.sparse_rows import SparseRows
from ratewright.design.terms.base import MAX_LOOKUP_ROWS, Coding, LearningContext, Term, TermCall

# The codes of a factor, and of the cells of an interaction, are 16-bit integers.
MAX_CELLS = 65_535
# Exposures this close are tied for the base level, so that the order of summation does not choose it.
EXPOSURE_TIE_TOLERANCE = 1e-9


@dataclass(frozen=True, kw_only=True)
class Factor(Term):
    """Levels with their training totals. `kind` is the type of the input column.

    An input value is first replaced by its band's label, if there are `edges`, and then looked up in
    `level_indices`. A subclass overrides `build_levels` to define levels, `learn_state` to add fields, or
    `build_penalty`.
    """

    kind: ColumnKind
    levels: tuple[str, ...]
    row_counts: tuple[float, ...]
    exposure: tuple[float, ...]
    base: int = field()  # Required, unlike the inherited field.
    level_indices: dict[str, int]
    edges: tuple[float, ...] | None = None
    missing_index: int = UNSEEN

    parameters: ClassVar = "x base? missing?"
    saved_keys: ClassVar = {
        **{key: key for key in ("label", "input", "kind", "levels", "exposure", "base", "edges", "monotone")},
        "rows": "row_counts",
        "members": "level_indices",
        "missing": "missing_index",
    }
    is_categorical: ClassVar = True
    # True in a subclass that only overrides how levels are learned. What it learns is a plain Factor.
    learns_plain_factor: ClassVar = False

    @classmethod
    def get_training_input(cls, call: TermCall) -> Input:
        """Read x, or the input of the factor function that x calls."""
        if call.inner:
            source = call.inner.term_class.get_training_input(call.inner)
        else:
            source = Input(call.options.nodes["x"], MAX_DISTINCT_NUMBERS)
        return replace(source, may_be_missing=source.may_be_missing or "missing" in call.options.nodes)

    @classmethod
    def build_levels(cls, call: TermCall, context: LearningContext) -> LevelTable:
        """Return the levels of x."""
        return _learn_levels(call.inner, context) if call.inner else tabulate_levels(context)

    @classmethod
    def learn_state(cls, call: TermCall, table: LevelTable, context: LearningContext) -> dict[str, Any]:
        """Return the values of a subclass's fields, and of any of Factor's that it overrides."""
        return {}

    @classmethod
    def learn(cls, call: TermCall, context: LearningContext) -> Term:
        """Learn the levels, and choose the base."""
        table = _learn_levels(replace(call, term_class=cls), context)
        monotone = call.options.get_monotone_sign()
        if monotone and None in table.levels_by_label:
            raise call.options.build_error(
                "missing values have no position in a monotone order. Fill them in or drop them"
            )
        state: dict[str, Any] = {
            "label": context.label,
            "input": cls.get_training_input(call).node,
            "kind": context.summary.value_counts[context.key].kind,
            "monotone": monotone,
            "strength": call.options.get_strength(),
            **convert_level_table(table, context.base_level),
            **cls.learn_state(call, table, context),
        }
        return Factor(**state) if cls.learns_plain_factor else cls(**state)

    def find_invalid_state(self) -> str | None:
        """Check the lengths, the level indices and the edges."""
        level_count = len(self.levels)
        has_sizes = len(self.row_counts) == len(self.exposure) == level_count and self.code_count <= MAX_CELLS
        has_indices = {self.base, *self.level_indices.values()} <= set(range(level_count))
        if not (has_sizes and has_indices and UNSEEN <= self.missing_index < level_count):
            return "levels"
        edges = self.edges or ()
        return None if np.isfinite(edges).all() and list(edges) == sorted(edges) else "bands"

    @property
    def prediction_input(self) -> Input:
        """The input, which may be missing if missing values have a level."""
        is_banded = self.edges is not None
        max_distinct = MAX_LOOKUP_ROWS if is_banded else MAX_DISTINCT_NUMBERS
        return Input(self.input, max_distinct, self.missing_index != UNSEEN, must_be_numeric=is_banded)

    @property
    def is_stepped(self) -> bool:
        """Whether the bands are monotone, which is a constraint on the signs of the steps."""
        return bool(self.monotone)

    @property
    def code_count(self) -> int:
        """The number of levels, plus a last code for new levels if `allows_unseen_levels`."""
        return len(self.levels) + 1 if self.allows_unseen_levels else len(self.levels)

    @cached_property
    def matcher(self) -> LevelMatcher:
        """The mapping from labels to codes."""
        default_index = len(self.levels) if self.allows_unseen_levels else UNSEEN
        return LevelMatcher(self.level_indices, self.kind, self.missing_index, default_index)

    @property
    def band_bounds(self) -> list[tuple[float, float]]:
        """The lower and upper bound of each level, for a factor whose levels are all bands."""
        edges = self.edges or ()
        bounds = dict(zip(format_band_labels(edges), list_band_bounds(edges), strict=True))
        return [bounds[level] for level in self.levels]

    def encode(self, values: NDArray[Any], kind: ColumnKind = "number") -> IntArray:
        """Return each value's code, or UNSEEN."""
        if self.edges is None:
            return self.matcher.encode(values, kind)
        codes = np.array([self.level_indices.get(band, UNSEEN) for band in format_band_labels(self.edges)])
        return np.where(np.isnan(values), self.missing_index, codes[find_bin_indices(self.edges, values)])

    def count_columns(self, coding: Coding) -> int:
        """Count the levels, less one unless the coding is full."""
        return len(self.levels) if coding == "full" else len(self.levels) - 1

    def list_column_names(self, coding: Coding) -> list[str]:
        """Append each level that has a column to the label, as R does."""
        omitted_index = {"contrast": self.base, "steps": 0}.get(coding)
        return [self.label + level for index, level in enumerate(self.levels) if index != omitted_index]

    def build_rows(self, points: IntArray, coding: Coding) -> SparseRows:
        """Return indicators of the levels, or of the steps below them."""
        if coding == "steps":
            return SparseRows.from_dense((points[:, None] > np.arange(len(self.levels) - 1)).astype(float))
        has_column = points != (self.base if coding == "contrast" else len(self.levels))
        columns = points - (points > self.base) if coding == "contrast" else points
        return SparseRows(np.where(has_column, columns, 0)[:, None], has_column.astype(float)[:, None])

    @property
    def table_points(self) -> IntArray:
        """Every level."""
        return np.arange(len(self.levels))

    @property
    def table_labels(self) -> list[str]:
        """The levels' labels."""
        return list(self.levels)

    def build_grid(self, point_count: int) -> IntArray:
        """Return every level."""
        return self.table_points

    @property
    def tariff_form(self) -> Literal["levels", "bands"]:
        """Bands if there are edges, and otherwise levels."""
        return "levels" if self.edges is None else "bands"

    def decode(self, point: float) -> str:
        """Return the level's label."""
        return self.levels[int(point)]


def convert_level_table(table: LevelTable, base_level: str) -> dict[str, Any]:
    """Return the fields of a Factor that hold `table`. `base_level` applies if the table has no base."""
    row_counts, exposure = np.array(list(table.totals.values())).T
    indices = {level: index for index, level in enumerate(table.totals)}
    level_indices = {label: indices[level] for label, level in table.levels_by_label.items()}
    largest = int(np.argmax(exposure >= exposure.max() * (1 - EXPOSURE_TIE_TOLERANCE)))
    default_base = largest if base_level == "largest" else 0
    return {
        "levels": tuple(table.totals),
        "row_counts": tuple(row_counts.tolist()),
        "exposure": tuple(exposure.tolist()),
        "base": default_base if table.base is None else indices[table.base],
        "missing_index": level_indices.pop(None, UNSEEN),
        "level_indices": level_indices,
        "edges": table.edges,
    }


def _learn_levels(call: TermCall, context: LearningContext) -> LevelTable:
    """Build a call's levels, and apply the arguments `missing` and `base`, which any factor may declare."""
    table = cast("type[Factor]", call.term_class).build_levels(call, context)
    if "missing" in call.options.nodes:
        table = table.add_missing_level(format_label(call.options.get_level("missing")))
    return table.set_base(call.options) if "base" in call.options.nodes else table
