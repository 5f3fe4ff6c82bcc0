"""Distinguishing a numeric column with a stray word from a factor whose levels are mostly digits."""

import re
from collections.abc import Sequence

_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,' \u00a0\u202f]*(?:[eE][-+]?\d+)?")
_PADDED = re.compile(r"0\d+")
_BAND = re.compile(r"\d+ ?\+|[<>≤≥]=? ?\d+|\d+ ?(?:-|–|to) ?\d+|\d+ (?:or|and) \w+")
# No O or l, which are typos for 0 and 1.
_CODE = re.compile(r"(?=.*\d)[\dA-NP-Za-km-z]+")

FEW_LEVELS = 12  # A column with up to this many distinct integers may well be a factor.
MANY_LEVELS = 200  # With more, it is a factor only if its codes have one width.
MAX_STRAY_FRACTION = 0.05  # of the rows, in a column of few integers
_MIN_ROWS_FOR_ONE_STRAY = 5


def find_stray_words(labels: Sequence[str], counts: Sequence[float]) -> list[str]:
    """Return the non-numeric labels of an otherwise numeric column, given each label's row count.

    Examples
    --------
    >>> find_stray_words(["0.5", "1.25", "pending"], [40, 59, 1])
    ['pending']
    >>> find_stray_words(["1", "2", "3+"], [70, 29, 1])
    []
    """
    numbers = {label for label in labels if _NUMBER.fullmatch(label.strip())}
    words = [label for label in labels if label not in numbers]
    if not numbers or not words or any(map(_PADDED.fullmatch, numbers)):
        return []
    has_fractions = any("." in number or "," in number for number in numbers)
    if not has_fractions and _are_levels(words, numbers):
        return []
    word_rows = sum(count for label, count in zip(labels, counts, strict=True) if label not in numbers)
    all_rows = sum(counts)
    if has_fractions or len(numbers) > FEW_LEVELS:
        is_numeric = len(words) < len(numbers) or word_rows < all_rows / 2
    else:
        is_numeric = word_rows <= MAX_STRAY_FRACTION * all_rows or (
            word_rows == 1 and all_rows >= _MIN_ROWS_FOR_ONE_STRAY
        )
    return words if is_numeric else []


def _are_levels(words: Sequence[str], numbers: set[str]) -> bool:
    """Return whether bands (3+) or codes (2A) show that the integers beside them are labels too."""
    widths = set(map(len, numbers))
    if len(numbers) > MANY_LEVELS:
        return len(widths) == 1 and any(_CODE.fullmatch(word) and len(word) in widths for word in words)
    return any(_BAND.fullmatch(word) or _CODE.fullmatch(word) for word in words)
