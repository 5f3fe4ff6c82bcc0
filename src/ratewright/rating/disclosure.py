"""Keeping the experience of single policies out of a tariff's files."""

from dataclasses import replace

import numpy as np

from ratewright.core.errors import emit_warning
from ratewright.core.phrases import format_list
from ratewright.core.suppression import check_min_cell_policies
from ratewright.rating.axes import Curve
from ratewright.rating.plan import RateTable, RatingPlan


def suppress_small_cells(plan: RatingPlan, min_cell_policies: int) -> RatingPlan:
    """Return the plan without the exposure of cells that hold fewer than `min_cell_policies` policies."""
    check_min_cell_policies(min_cell_policies)
    return plan.with_tables(
        {name: _suppress_table(table, min_cell_policies) for name, table in plan.tables.items()}
    )


def _suppress_table(table: RateTable, min_cell_policies: int) -> RateTable:
    # A version 1 table has no counts. A policy seldom has more than one unit of exposure.
    policy_counts = table.exposure if table.policy_counts is None else table.policy_counts
    is_small = (policy_counts > 0) & (policy_counts < min_cell_policies)
    return replace(
        table,
        exposure=np.where(is_small, np.nan, table.exposure),
        policy_counts=None if table.policy_counts is None else np.where(is_small, np.nan, policy_counts),
    )


def warn_single_policy_cells(plan: RatingPlan) -> None:
    """Warn of levels and bands with one policy: their exposure times their rate can be its outcome."""
    cells = [
        f"{name} = {label}"
        for name, table in plan.tables.items()
        if table.policy_counts is not None and not any(isinstance(axis, Curve) for axis in table.axes)
        for label, policy_count in zip(table.labels, table.policy_counts, strict=True)
        if policy_count == 1
    ]
    if cells:
        emit_warning(
            f"The saved tariff discloses the outcome of single policies, in {format_list(cells)}. Merge "
            "those levels and refit, or share a workbook or CSV files, which omit their exposure."
        )
