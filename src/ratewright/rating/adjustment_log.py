"""The entries of a tariff's log of adjustments."""

import math
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple


class CellChange(NamedTuple):
    """A relativity before and after an adjustment. NaN is no price."""

    label: str
    old_value: float
    new_value: float

    def format_text(self, hides_old_value: bool = False) -> str:
        """Return, for example, "F from 1.2 to 1.4"."""
        old_text, new_text = (
            "no price" if math.isnan(value) else f"{value:.5g}" for value in (self.old_value, self.new_value)
        )
        return (
            f"{self.label} to {new_text}"
            if hides_old_value
            else f"{self.label} from {old_text} to {new_text}"
        )


@dataclass(frozen=True)
class LogEntry:
    """One adjustment. A saved file holds only its text, so an entry read from one has no `cell_changes`."""

    summary: str
    table_name: str = ""
    cell_changes: tuple[CellChange, ...] = ()

    def format_text(self, hidden_cells: Container[tuple[str, str]] = ()) -> str:
        """Return the entry as a sentence, without the old values of the (table, label) in `hidden_cells`."""
        changes = [
            change.format_text((self.table_name, change.label) in hidden_cells)
            for change in self.cell_changes
        ]
        return f"{self.summary}: {'; '.join(changes)}" if changes else self.summary
