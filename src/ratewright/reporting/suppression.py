"""A report's tables and warnings without the estimates of small cells."""

from collections.abc import Iterator, Sequence

import polars as pl

from ratewright.core.arrays import BoolArray
from ratewright.core.phrases import format_list
from ratewright.evaluation.small_cells import SmallCells
from ratewright.reporting.page import Note


def describe_suppression(min_cell_policies: int) -> Note:
    """Return the note that explains why some cells are empty."""
    return Note(
        f"Figures are not shown for cells with fewer than {min_cell_policies:,} policies, nor for the cells "
        "that would give them by subtraction. Merge such levels with group() or lump(), or set "
        "min_cell_policies to 0 to show every cell."
    )


def mask_rows(
    table: pl.DataFrame, is_suppressed: BoolArray | pl.Series, columns: Sequence[str]
) -> pl.DataFrame:
    """Return `table` with nulls in the suppressed rows of every column but `columns`."""
    is_shown = ~pl.Series(is_suppressed, dtype=pl.Boolean)
    return table.with_columns(pl.when(is_shown).then(pl.exclude(columns)).name.keep())


def filter_warnings(small_cells: SmallCells) -> list[str]:
    """Return the model's warnings, without the outcome of any small cell."""
    model = small_cells.model
    if small_cells.is_empty:
        return list(model.warnings)
    masks = {term.label: small_cells.find_table_rows(term) for term in model.design.terms}
    terms = {label for label, mask in masks.items() if mask.any()}
    warnings = [
        str(warning)
        for warning in model.warning_records
        if not (warning.discloses_outcome and terms.intersection(warning.terms))
    ]
    if len(warnings) < len(model.warnings):
        warnings += _describe_infinite_estimates(small_cells, masks)
    return warnings


def _describe_infinite_estimates(small_cells: SmallCells, masks: dict[str, BoolArray]) -> Iterator[str]:
    table = small_cells.model.relativities()
    for label, mask in masks.items():
        levels = table.filter(term=label).filter(~mask).filter(pl.col("estimate").is_infinite())["level"]
        if len(levels):
            yield (
                f"{label} ({format_list(levels.to_list())}) has no claims, or one outcome, so its estimate "
                "is infinite. Merge such levels with group() or lump(), or shrink them with credibility()."
            )
