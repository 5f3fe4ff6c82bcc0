"""The interface that every kind of term implements.

A `Term` is one variable of a formula, such as `ns(age, df=4)`, with the state that it learned from the
training data. A `TermInfo` is one summand of the formula: a `Term`, or a product of several. A new kind
subclasses `Curve` or `Factor`, which implement most of this interface, and is listed in `TERM_KINDS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import ColumnKind
from ratewright.design.sparse_rows import SparseRows
from ratewright.formula.calls import CallOptions
from ratewright.formula.syntax import Node, unparse

if TYPE_CHECKING:  # These import numba, which rating a saved tariff must not load.
    from ratewright.design.data_summary import DataSummary
    from ratewright.design.model_frame import Input
    from ratewright.design.terms.factor import Factor
    from ratewright.design.terms.numeric import Numeric

# "contrast" omits a factor's base level or a curve's constant, and "full" includes it. "steps" has a column
# for the difference between each pair of adjacent bands.
Coding = Literal["contrast", "full", "steps"]
# A basis or a banding is evaluated once for each distinct value of its input, up to this many.
MAX_LOOKUP_ROWS = 4_096


@dataclass(frozen=True)
class TermPenalty:
    """A penalty at unit strength on one variable's coefficients b.

    The "l2" penalty is b' matrix b / 2, where a vector is a diagonal matrix. The "l1" is matrix' |b|.
    """

    matrix: FloatArray
    norm: Literal["l1", "l2"] = "l2"


@dataclass(frozen=True)
class TermCall:
    """A parsed call of a term function. `inner` is its argument x, if that is a call that makes a factor."""

    term_class: "type[Term]"
    options: CallOptions
    inner: "TermCall | None" = None


@dataclass(frozen=True)
class LearningContext:
    """What a term learns from. `key` identifies its input in `summary`; it appends to `warning_messages`."""

    label: str
    key: str
    summary: "DataSummary"
    base_level: str
    warning_messages: list[str]


@dataclass(frozen=True, kw_only=True)
class Term(ABC):
    """A learned variable. Its methods take points, or encoded values: a level's index, or a number itself.

    `input` is the expression that it reads, and `base` the point from which its effect is measured.
    `monotone` is the required sign of its coefficients, or 0. `strength` is None if the fit chooses it.
    """

    label: str
    input: Node
    base: float = 0.0
    monotone: int = 0
    strength: float | None = None

    # The call's parameters in positional order. A trailing `?` marks an optional one.
    parameters: ClassVar[str]
    # For each key of the saved record, the attribute that it holds. A dot separates nested keys.
    saved_keys: ClassVar[dict[str, str]]
    # The saved tag of a kind that implements `build_penalty`, which must set it.
    penalty_name: ClassVar[str | None] = None
    is_categorical: ClassVar[bool] = False
    is_curve: ClassVar[bool] = False
    # Whether a level that was not in the training data is allowed, with a coefficient of 0. This
    # requires the full coding.
    allows_unseen_levels: ClassVar[bool] = False

    @cached_property
    def key(self) -> str:
        """The input's expression as text, which is its column name in a `ModelFrame`."""
        return unparse(self.input)

    # Learning.

    @classmethod
    def split_call(cls, label: str, options: CallOptions) -> dict[str, Node]:
        """Return, by label, the variables whose product the call denotes."""
        return {label: options.call}

    @classmethod
    @abstractmethod
    def get_training_input(cls, call: TermCall) -> "Input":
        """Return the expression to read from the training data."""

    @classmethod
    @abstractmethod
    def learn(cls, call: TermCall, context: LearningContext) -> "Term":
        """Build the term from its call's arguments and the data summary."""

    @abstractmethod
    def find_invalid_state(self) -> str | None:
        """Return a plural noun, such as "levels", for what is inconsistent in a loaded term, or None.

        The kernels do not check the bounds of its indices.
        """

    # Encoding.

    @property
    @abstractmethod
    def prediction_input(self) -> "Input":
        """The expression to read from new data."""

    @property
    def is_stepped(self) -> bool:
        """Whether the term requires the "steps" coding."""
        return False

    @property
    def code_count(self) -> int:
        """The number of level codes, which is 0 for a number."""
        return 0

    @abstractmethod
    def encode(self, values: NDArray[Any], kind: ColumnKind = "number") -> NDArray[Any]:
        """Convert values of the input, from a column of type `kind`, to points."""

    @abstractmethod
    def count_columns(self, coding: Coding) -> int:
        """Return the number of design columns."""

    @abstractmethod
    def list_column_names(self, coding: Coding) -> list[str]:
        """Return the names of the design columns."""

    @abstractmethod
    def build_rows(self, points: NDArray[Any], coding: Coding) -> SparseRows:
        """Return a design row for each point."""

    # Penalty.

    def build_penalty(self, coding: Coding) -> TermPenalty | None:
        """Return the term's penalty at unit strength, if it has one.

        Unless `strength` is given, REML chooses that of an "l2" penalty. Under an "l1" penalty, a lasso path
        and Wald tests select the coefficients, as for `fuse`. In an interaction, a diagonal penalty such as
        that of `credibility` replaces the other variables' matrix penalties.
        """
        return None

    def build_gram_matrix(self, coding: Coding) -> FloatArray:
        """Return the inner products of the columns, which weight another variable's penalty in a product."""
        return np.eye(self.count_columns(coding))

    # Effect.

    @property
    @abstractmethod
    def table_points(self) -> NDArray[Any]:
        """The points at which `Model.relativities` shows the effect."""

    @property
    @abstractmethod
    def table_labels(self) -> list[str]:
        """The label of each of `table_points`."""

    def merge_table_rows(self, coefficients: FloatArray) -> dict[int, str] | None:
        """Return a label by first index for each run of `table_points` that is one row, or None."""
        return None

    @abstractmethod
    def build_grid(self, point_count: int) -> NDArray[Any]:
        """Return the points at which to draw the effect. A factor ignores `point_count`."""

    @property
    def grid_origin(self) -> float:
        """The point from which a chart measures the effect."""
        return self.base

    @property
    def tariff_form(self) -> Literal["levels", "bands", "curve"]:
        """The kind of rate table axis that represents the effect."""
        return "curve"

    @abstractmethod
    def decode(self, point: float) -> str | float:
        """Return a point as users know it: a level's label, or a number."""


def select_factors(variables: Iterable[Term]) -> "list[Factor]":
    """Return the variables that have levels."""
    return [cast("Factor", variable) for variable in variables if variable.is_categorical]


def select_numerics(variables: Iterable[Term]) -> "list[Numeric]":
    """Return the slopes and curves."""
    return [cast("Numeric", variable) for variable in variables if not variable.is_categorical]
