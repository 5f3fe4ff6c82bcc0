"""`group()` and `lump()`: factors whose levels are merged, by name or by share of the exposure."""

from dataclasses import replace
from typing import ClassVar

from ratewright.core.columns import format_label
from ratewright.design.level_table import LevelTable
from ratewright.design.terms.base import LearningContext, TermCall
from ratewright.design.terms.factor import Factor

DEFAULT_MIN_SHARE = 0.01


class Group(Factor):
    """The levels of x, with those listed in `groups` merged."""

    parameters: ClassVar = "x groups base? missing?"
    learns_plain_factor: ClassVar = True

    @classmethod
    def build_levels(cls, call: TermCall, context: LearningContext) -> LevelTable:
        """Merge the groups. A member that has no rows still gets its group's level in new data."""
        table = super().build_levels(call, context)
        groups = call.options.get_literal("groups", dict, 'a mapping such as {"new": ["a", "b"]}')
        new_names: dict[str, str] = {}
        for name, members in groups.items():
            for member in members if isinstance(members, list) else [members]:
                level = table.find_level(member) or format_label(member)
                if new_names.setdefault(level, format_label(name)) != format_label(name):
                    raise call.options.build_error(f"{level!r} is in two groups")
        grouped = table.rename_levels(new_names)
        absent = table.find_absent_levels(new_names, call.options, context.warning_messages)
        added = {level: new_names[level] for level in absent if new_names[level] in grouped.totals}
        return replace(grouped, levels_by_label=grouped.levels_by_label | added)


class Lump(Factor):
    """The levels of x, with those below `min_share` of the exposure merged into a last level."""

    parameters: ClassVar = "x min_share? other? base? missing?"
    learns_plain_factor: ClassVar = True

    @classmethod
    def build_levels(cls, call: TermCall, context: LearningContext) -> LevelTable:
        """Merge the rare levels."""
        table = super().build_levels(call, context)
        min_share = call.options.get_literal("min_share", float, "a number", DEFAULT_MIN_SHARE)
        other = format_label(call.options.get_level("other", "other"))
        if not 0 <= min_share < 1:
            raise call.options.build_error("min_share must be from 0 to below 1")
        exposure = {level: total[1] for level, total in table.totals.items()}
        min_exposure = min_share * (sum(exposure.values()) + table.missing_totals[1])
        table = table.rename_levels({level: other for level in exposure if exposure[level] < min_exposure})
        return replace(table, totals=dict(sorted(table.totals.items(), key=lambda item: item[0] == other)))
