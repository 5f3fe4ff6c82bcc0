"""A factor's levels while they are being learned, and warnings about labels that look like data errors."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from unicodedata import normalize

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.binning import format_band_labels
from ratewright.core.columns import format_label
from ratewright.core.errors import DataError
from ratewright.core.levels import parse_label
from ratewright.core.phrases import ROWS_PLACEHOLDER, format_list, format_suggestion
from ratewright.design.data_summary import get_level_totals, locate_rows
from ratewright.design.terms.base import LearningContext
from ratewright.formula.calls import CallOptions
from ratewright.formula.syntax import unparse
from ratewright.io.stray_words import FEW_LEVELS, find_stray_words

MAX_SIMILAR_LABEL_NOTES = 5


@dataclass(frozen=True)
class LevelTable:
    """The levels in order, each with its row count and exposure in `totals`.

    `levels_by_label` maps each label of the input, or each band if there are `edges`, to its level. Its key
    None stands for a missing value. `missing_totals` are those of missing values that have no level yet.
    """

    totals: dict[str, FloatArray]
    levels_by_label: dict[str | None, str]
    missing_totals: FloatArray
    edges: tuple[float, ...] | None = None
    base: str | None = None

    def find_level(self, literal: object) -> str | None:
        """Return the level that a literal in the formula names, if any."""
        label = format_label(literal)
        if label in self.totals:
            return label
        matches = [level for level in self.totals if parse_label(level) == parse_label(label)]
        return matches[0] if len(matches) == 1 else None

    def rename_levels(self, new_names: dict[str, str]) -> "LevelTable":
        """Rename levels, and merge those that then have the same name."""
        totals: dict[str, FloatArray] = {}
        for level, total in self.totals.items():
            name = new_names.get(level, level)
            totals[name] = totals.get(name, 0.0) + total
        return replace(
            self,
            totals=totals,
            levels_by_label={label: new_names.get(old, old) for label, old in self.levels_by_label.items()},
            base=self.base and new_names.get(self.base, self.base),
        )

    def add_missing_level(self, level: str) -> "LevelTable":
        """Assign missing values to `level`, unless they have one already or it would have no rows."""
        if None in self.levels_by_label or not (self.missing_totals[0] or level in self.totals):
            return self
        return replace(
            self,
            totals=self.totals | {level: self.totals.get(level, 0.0) + self.missing_totals},
            levels_by_label=self.levels_by_label | {None: level},
            missing_totals=np.zeros(2),
        )

    def set_base(self, options: CallOptions) -> "LevelTable":
        """Apply the argument `base`, which names a level or is a number in a band."""
        literal = options.get_level("base")
        base = self.find_level(literal)
        if base is None and self.edges is not None and isinstance(literal, float):
            band = format_band_labels(self.edges)[np.searchsorted(self.edges, literal, "right")]
            base = self.levels_by_label.get(band)
        if base is None:
            raise options.build_error(
                f"{format_label(literal)!r} is not a level. The levels are {format_list(list(self.totals))}"
            )
        return replace(self, base=base)

    def find_absent_levels(
        self, levels: Collection[str], options: CallOptions, warning_messages: list[str]
    ) -> list[str]:
        """Return those of `levels` that no row has, with a warning unless they are empty bands."""
        absent = [level for level in levels if level not in self.totals]
        bands = () if self.edges is None else set(format_band_labels(self.edges))
        if unknown := [level for level in absent if level not in bands]:
            warning_messages.append(
                f"{options.call.function}({unparse(options.nodes['x'])}, ...) names "
                f"{format_list([*map(repr, unknown)])}, which no row has."
                f"{format_suggestion(unknown[0], self.totals) or ' Check the spelling.'}"
            )
        return absent


def tabulate_levels(context: LearningContext) -> LevelTable:
    """Make a level of each distinct value. Text with no declared order is sorted as R sorts it."""
    values, totals, missing_totals = get_level_totals(context.summary, context.key)
    labels = [format_label(value) for value in values.tolist()]
    kind = context.summary.value_counts[context.key].kind
    order = list(range(len(labels)))
    if kind not in ("number", "ordered"):
        order.sort(key=lambda index: (labels[index].casefold(), labels[index].swapcase()))
    if kind != "number" and len(set(map(_fold_label, labels))) < len(labels):
        _warn_of_similar_labels(labels, totals[:, 0], context)
    level_totals: dict[str, FloatArray] = {}
    for index in order:
        level_totals[labels[index]] = level_totals.get(labels[index], 0.0) + totals[index]
    return LevelTable(level_totals, {label: label for label in level_totals}, missing_totals)


def _fold_label(label: str) -> str:
    return normalize("NFC", label.strip().casefold())


def _warn_of_similar_labels(labels: list[str], row_counts: FloatArray, context: LearningContext) -> None:
    most_frequent: dict[str, str] = {}
    by_frequency = [labels[index] for index in np.argsort(-row_counts, kind="stable")]
    variants = [
        label for label in by_frequency if most_frequent.setdefault(_fold_label(label), label) != label
    ]
    for variant in variants[:MAX_SIMILAR_LABEL_NOTES]:
        message = (
            f"{context.key} has {variant!r} in {ROWS_PLACEHOLDER} and "
            f"{most_frequent[_fold_label(variant)]!r} elsewhere. They differ only in letter case or spaces, "
            "but are separate levels. If they are one, correct the data."
        )
        is_variant = partial(np.equal, np.array(variant, object))
        context.warning_messages.extend(
            locate_rows(context.summary, context.key, message, is_variant).format_messages()
        )


def check_implicit_factor(context: LearningContext) -> None:
    """Reject or warn of a column that is a factor without C(), if it looks like dates or numbers."""
    key = context.key
    kind = context.summary.value_counts[key].kind
    if kind == "date":
        raise DataError(f"{key} holds dates. Derive a number from it, such as a year, or write C({key}).")
    if kind != "text":
        return
    values, totals, _ = get_level_totals(context.summary, key)
    labels = values.tolist()
    remedy = f"If its values are levels, write C({key})."
    if words := set(find_stray_words(labels, totals[:, 0].tolist())):
        message = (
            f"{key} looks like numbers, but holds {format_list([*map(repr, sorted(words))], 3)} in "
            f"{ROWS_PLACEHOLDER}. Correct or empty those cells. {remedy}"
        )
        errors = locate_rows(context.summary, key, message, lambda x: np.array([item in words for item in x]))
        errors.raise_errors()
    if len(labels) <= FEW_LEVELS or any(isinstance(parse_label(label), str) for label in labels):
        return
    # Integers with leading zeros are codes, such as postcodes.
    if any("." in label for label in labels) or not any(label[0] == "0" != label for label in labels):
        context.warning_messages.append(
            f"{key} holds numbers as text, so it is a factor with {len(labels):,} levels. "
            f"If it is an amount, convert it to numbers. {remedy}"
        )
