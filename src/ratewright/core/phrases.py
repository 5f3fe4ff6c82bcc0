"""Counts, lists, numbers and suggestions as they are written in messages and labels."""

import difflib
from collections.abc import Iterable, Sequence

# The placeholder for a row count and first row in a message. Unicode reserves U+FDD0 for internal use, so it
# cannot collide with a level or a column name in the same message.
ROWS_PLACEHOLDER = "\ufdd0"
_MAX_COMPARED_CHARACTERS = 200  # difflib takes quadratic time.


def format_count(count: float, noun: str) -> str:
    """Format a count with its noun: '1 row', '1,200 rows'."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def format_rows(count: int, first_index: int) -> str:
    """Format a row count and the first row, numbered from 1: '3 rows (first: row 18)'."""
    return f"{format_count(count, 'row')} ({'' if count == 1 else 'first: '}row {first_index + 1})"


def format_list(items: Sequence[str], max_items: int = 8) -> str:
    """Join `items` as 'a, b and c', or as 'a, b and 12 more' if there are over `max_items`."""
    if len(items) > max_items:
        items = [*items[:max_items], f"{len(items) - max_items:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return ' Did you mean ...?' if one of `candidates` is similar to `word`, and otherwise ''."""
    folded = {name.casefold(): name for name in candidates}
    matches = difflib.get_close_matches(word.casefold()[:_MAX_COMPARED_CHARACTERS], folded, n=1)
    return f" Did you mean {folded[matches[0]]!r}?" if matches else ""


def format_shortest_number(value: float) -> str:
    """Return the shortest text that reads back as the same number: 1, 0.25, 1e+20."""
    return repr(float(value) + 0.0).removesuffix(".0")
