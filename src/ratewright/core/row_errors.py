"""Data errors that are counted by row, and summed over chunks."""

from dataclasses import dataclass

from ratewright.core.errors import DataError
from ratewright.core.phrases import ROWS_PLACEHOLDER, format_rows

MAX_MESSAGES = 10


@dataclass(frozen=True)
class RowErrors:
    """For each error message, the number of rows that have the error and the index of the first."""

    occurrences: dict[str, tuple[int, int]]

    def __add__(self, other: "RowErrors") -> "RowErrors":
        merged = dict(self.occurrences)
        for message, (count, first_index) in other.occurrences.items():
            previous_count, previous_index = merged.get(message, (0, first_index))
            merged[message] = (previous_count + count, min(previous_index, first_index))
        return RowErrors(merged)

    def format_messages(self) -> list[str]:
        """Return the messages, each with its rows in place of `ROWS_PLACEHOLDER`."""
        return [
            format_rows(*rows).join(message.rsplit(ROWS_PLACEHOLDER, 1))
            for message, rows in self.occurrences.items()
        ]

    def raise_errors(self) -> None:
        """Raise a DataError that lists the first `MAX_MESSAGES` messages, if there are any."""
        if self.occurrences:
            raise DataError("\n".join(self.format_messages()[:MAX_MESSAGES]))


NO_ROW_ERRORS = RowErrors({})
