"""Matching values to factor levels. Models, tariffs and comparisons share it, so they agree on a level."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import IntArray
from ratewright.core.columns import ColumnKind, format_label

# The level index of a value that has no level.
UNSEEN = -1
# A label with a larger decimal exponent is outside float64's range, and is treated as text.
_MAX_EXPONENT = 400
_UNICODE_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
# Whitespace, and the invisible characters that copied text carries: soft hyphen, zero-width marks, BOM.
_SPACES = re.compile(r"[\s\u00ad\u200b-\u200f\u2060\ufeff]")
# Zeros that start a label or an integer within it. Those after a decimal mark are significant.
_LEADING_ZEROS = re.compile(r"^0+(?=\w)|(?<!\d)(?<!\d[.,])0+(?=\d)")


@dataclass(frozen=True)
class LevelMatcher:
    """Maps values to level indices. `kind` is that of the column from which the labels were taken.

    A missing value gets `missing_index`, and a label that resembles no known one gets `default_index`.
    """

    level_indices: Mapping[str, int]
    kind: ColumnKind
    missing_index: int = UNSEEN
    default_index: int = UNSEEN

    @cached_property
    def _indices_by_spelling(self) -> dict[str, int]:
        """An accent is one code point or two, depending on the system that saved the file."""
        accented = [(label, index) for label, index in self.level_indices.items() if not label.isascii()]
        variants = {normalize(form, label): index for label, index in accented for form in _UNICODE_FORMS}
        return {**variants, **self.level_indices}

    @cached_property
    def _labels_by_normal_form(self) -> dict[str, str]:
        return {normalize_label(label): label for label in reversed(list(self.level_indices))}

    def find_similar_label(self, label: str) -> str | None:
        """Return a known label that equals `label` but for spaces, case, leading zeros or Unicode form."""
        return self._labels_by_normal_form.get(normalize_label(label))

    def encode(self, values: NDArray[Any], kind: ColumnKind) -> IntArray:
        """Return the level index of each value of a column of type `kind`, or UNSEEN.

        Labels are compared as numbers if the column's kind has changed to or from a numeric one.
        """
        is_by_value = kind != self.kind and not {kind, self.kind}.isdisjoint(["number", "boolean"])
        indices = index_levels_by_value(self.level_indices) if is_by_value else self._indices_by_spelling

        def encode_value(value: object) -> int:
            if value is None or value != value:
                return self.missing_index
            label = format_label(value)
            index = indices.get(parse_label(label) if is_by_value else label)
            if index is not None:
                return index
            is_new = self.default_index != UNSEEN and self.find_similar_label(label) is None
            return self.default_index if is_new else UNSEEN

        return np.array([encode_value(value) for value in values.tolist()], np.intp)


def normalize_label(label: str) -> str:
    """Return `label` without spaces, case, leading zeros or differences of Unicode form."""
    folded = normalize("NFKC", normalize("NFKC", label).casefold())
    return _LEADING_ZEROS.sub("", _SPACES.sub("", folded))


def parse_label(label: str) -> Any:
    """Return the exact number that `label` denotes, or else `label`: '1', '1.0' and 'TRUE' are all 1."""
    try:
        number = Decimal({"true": "1", "false": "0"}.get(label.lower(), label))
    except InvalidOperation:
        return label
    is_valid = number.is_finite() and "_" not in label and abs(number.adjusted()) < _MAX_EXPONENT
    return number if is_valid else label


def index_levels_by_value(level_indices: Mapping[str, int]) -> dict[Any, int]:
    """Key the level indices by `parse_label`. A number that two levels denote maps to UNSEEN."""
    indices: dict[Any, int] = {}
    for label, index in level_indices.items():
        value = parse_label(label)
        indices[value] = index if indices.get(value, index) == index else UNSEEN
    return indices
