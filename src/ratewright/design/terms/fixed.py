"""`fixed()`: a factor with known relativities, which is an offset and has no coefficients."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import format_label
from ratewright.design.level_table import LevelTable
from ratewright.design.terms.base import LearningContext, TermCall
from ratewright.design.terms.factor import Factor, convert_level_table


@dataclass(frozen=True, kw_only=True)
class Fixed(Factor):
    """A relativity for each level, which is 1 unless the call lists it."""

    relativities: tuple[float, ...]

    parameters: ClassVar = "x relativities missing?"
    saved_keys: ClassVar = Factor.saved_keys | {"fixed": "relativities"}

    @classmethod
    def learn_state(cls, call: TermCall, table: LevelTable, context: LearningContext) -> dict[str, Any]:
        """Read the relativities, and append the listed levels that have no rows."""
        given = call.options.get_literal("relativities", dict, 'a mapping such as {"a": 1.1}')
        if not all(isinstance(value, float) and value > 0 for value in given.values()):
            raise call.options.build_error("each relativity must be a positive number")
        by_level = {table.find_level(level) or format_label(level): value for level, value in given.items()}
        absent = table.find_absent_levels(by_level, call.options, context.warning_messages)
        table = replace(
            table,
            totals=table.totals | dict.fromkeys(absent, np.zeros(2)),
            levels_by_label=table.levels_by_label | {level: level for level in absent},
        )
        relativities = tuple(by_level.get(level, 1.0) for level in table.totals)
        return convert_level_table(table, context.base_level) | {"relativities": relativities}

    def find_invalid_state(self) -> str | None:
        """Check that each level has a positive, finite relativity."""
        is_valid = len(self.relativities) == len(self.levels) and all(
            0 < x < np.inf for x in self.relativities
        )
        return super().find_invalid_state() if is_valid else "levels"

    @property
    def offsets(self) -> FloatArray:
        """What each level adds to the linear predictor."""
        return np.log(self.relativities)

    @property
    def table_name(self) -> str:
        """The term's name in tables and charts, which omits the relativities."""
        return f"fixed({self.key})"
