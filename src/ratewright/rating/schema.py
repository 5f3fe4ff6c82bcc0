"""The format of a saved tariff, and its conversion to and from the rating plan.

The field names of these records are the keys of users' files. Never rename or remove one, and give a new
field a default.
"""

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from msgspec import field, structs

from ratewright.core.columns import ColumnKind
from ratewright.formula.syntax import Call, parse_formula, unparse, walk_nodes
from ratewright.io.serialization import Record, decode_record
from ratewright.rating.adjustment_log import LogEntry
from ratewright.rating.axes import Axis, Bands, Curve, Levels
from ratewright.rating.plan import Peril, RateTable, RatingPlan, Reconciliation

VERSION = 2


class _LevelsRecord(Record):
    name: str
    input: str
    kind: ColumnKind
    levels: tuple[str, ...]
    blank: bool = False


class _BandsRecord(Record):
    name: str
    input: str
    edges: tuple[float, ...]
    blank: bool = False


class _CurveRecord(Record):
    name: str
    input: str
    points: tuple[float, ...]
    beyond: Literal["flat", "error"] = "flat"
    integers_only: bool = False


class _TableRecord(Record):
    name: str
    axes: list[Any]  # Levels, bands or curve records. They have no tag, so their keys identify them.
    relativities: list[float]
    indicated: list[float]
    exposure: list[float]
    held: bool = False
    policy_counts: list[float] | None = None


class _ReconciliationRecord(Record):
    tariff_total: float = math.nan
    actual_total: float = math.nan
    claim_count: float = math.nan
    costed_claim_count: float = math.nan
    claims_without_cost: Literal["nil", "average"] | None = None
    costed_share: float = 1.0
    excess_loading: float = 1.0
    bias: str | None = None
    amount_expression: str | None = None
    max_amount: float = math.inf


class _PerilRecord(Record):
    name: str
    base_rate: float
    indicated_base_rate: float
    tables: list[_TableRecord]
    models: tuple[str, ...] = ()
    loading: float = 1.0
    reconciliation: _ReconciliationRecord = field(default_factory=_ReconciliationRecord)


class TariffRecord(Record):
    """The value of the key "tariff" in a JSON file or in a workbook's definition sheet."""

    perils: list[_PerilRecord]
    columns: dict[str, ColumnKind]
    exposure: str | None = None
    fee: float = 0.0
    tolerance: float = 0.0
    worst_error: float = 0.0
    rows_checked: int = 0
    adjustments: tuple[str, ...] = ()
    frequency_weights: str | None = None
    has_margin: bool = False
    has_workbook_edits: bool = False


def encode_plan(plan: RatingPlan) -> TariffRecord:
    """Convert a rating plan to its saved form."""
    return TariffRecord(
        [_encode_peril(peril) for peril in plan.perils],
        plan.columns,
        plan.exposure,
        plan.fee,
        plan.tolerance,
        plan.worst_error,
        plan.rows_checked,
        plan.adjustments,
        plan.frequency_weights,
        plan.has_margin,
        plan.has_workbook_edits,
    )


def decode_plan(content: Any, version: int) -> RatingPlan:
    """Validate the parsed JSON `content` of a file of that format `version`, and return its rating plan."""
    record = decode_record(content, TariffRecord)
    return RatingPlan(
        tuple(_decode_peril(peril, version) for peril in record.perils),
        record.columns,
        record.exposure,
        record.fee,
        record.tolerance,
        record.worst_error,
        record.rows_checked,
        tuple(map(LogEntry, record.adjustments)),
        record.frequency_weights,
        record.has_margin,
        # Version 1 recorded such edits only in its log.
        record.has_workbook_edits
        if version > 1
        else any(" in the workbook" in text for text in record.adjustments),
    )


def _encode_peril(peril: Peril) -> _PerilRecord:
    return _PerilRecord(
        peril.name,
        peril.base_rate,
        peril.indicated_base_rate,
        [_encode_table(table) for table in peril.tables],
        peril.models,
        peril.loading,
        _ReconciliationRecord(**vars(peril.reconciliation)),
    )


def _decode_peril(record: _PerilRecord, version: int) -> Peril:
    reconciliation = Reconciliation(**structs.asdict(record.reconciliation))
    # Version 1 has no reconciliation, but its formulas show whether a response was capped.
    if version == 1 and any(map(_has_capped_response, record.models)):
        bias = "a response is capped, and a version 1 tariff does not hold the excess"
        reconciliation = replace(reconciliation, bias=bias)
    return Peril(
        record.name,
        record.base_rate,
        record.indicated_base_rate,
        tuple(map(_decode_table, record.tables)),
        record.models,
        record.loading,
        reconciliation,
    )


def _has_capped_response(description: str) -> bool:
    """Return True if the response calls clip(). Version 1 describes a model as "formula (family)"."""
    response, _ = parse_formula(description.rpartition(" (")[0] or description)
    return response is not None and any(
        isinstance(node, Call) and node.function == "clip" for node in walk_nodes(response)
    )


def _encode_table(table: RateTable) -> _TableRecord:
    return _TableRecord(
        table.name,
        [_encode_axis(axis) for axis in table.axes],
        table.relativities.tolist(),
        table.indicated.tolist(),
        table.exposure.tolist(),
        table.is_fixed,
        None if table.policy_counts is None else table.policy_counts.tolist(),
    )


def _decode_table(record: _TableRecord) -> RateTable:
    return RateTable(
        record.name,
        tuple(map(_decode_axis, record.axes)),
        np.array(record.relativities),
        np.array(record.indicated),
        np.array(record.exposure),
        record.held,
        None if record.policy_counts is None else np.array(record.policy_counts),
    )


def _encode_axis(axis: Axis) -> Record:
    if isinstance(axis, Levels):
        return _LevelsRecord(axis.name, unparse(axis.input), axis.kind, axis.levels, axis.has_missing_cell)
    if isinstance(axis, Bands):
        return _BandsRecord(axis.name, unparse(axis.input), axis.edges, axis.has_missing_cell)
    return _CurveRecord(axis.name, unparse(axis.input), axis.points, axis.beyond, axis.integers_only)


def _decode_axis(content: Any) -> Axis:
    if "levels" in content:
        levels = decode_record(content, _LevelsRecord)
        return Levels(levels.name, parse_formula(levels.input)[1], levels.kind, levels.levels, levels.blank)
    if "edges" in content:
        bands = decode_record(content, _BandsRecord)
        return Bands(bands.name, parse_formula(bands.input)[1], bands.edges, bands.blank)
    curve = decode_record(content, _CurveRecord)
    return Curve(curve.name, parse_formula(curve.input)[1], curve.points, curve.beyond, curve.integers_only)
