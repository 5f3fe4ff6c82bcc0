"""The names, headers and keys of the workbook's sheets, which its writer and its reader share."""

from ratewright.io.atomic_writes import make_safe_names
from ratewright.rating.axes import MISSING_LABEL, Axis, Bands, Curve
from ratewright.rating.plan import RateTable, RatingPlan

SUMMARY = "Tariff"
CALCULATOR = "Calculator"
DEFINITION = "Definition"
# Every sheet has a title, a line of help and a gap above its header. Rows count from 0.
HEADER_ROW = 3
VALUE_HEADERS = ("Exposure", "Indicated", "Relativity")

Cell = str | float | None


def assign_sheet_names(plan: RatingPlan) -> dict[str, str]:
    """Return a valid and distinct sheet name for each table."""
    return make_safe_names(plan.tables, [SUMMARY, CALCULATOR, DEFINITION, "History"], 31)


def list_axis_headers(axis: Axis) -> list[str]:
    """Return the headers of the columns that hold the keys of `axis`."""
    return [f"{axis.name} from", f"{axis.name} below"] if isinstance(axis, Bands) else [axis.name]


def list_table_headers(table: RateTable) -> list[str]:
    """Return the headers of a table's sheet."""
    return [*(name for axis in table.axes for name in list_axis_headers(axis)), *VALUE_HEADERS]


def list_axis_keys(axis: Axis) -> list[tuple[Cell, ...]]:
    """Return the values that each cell of `axis` has under its headers. A band's open end is empty."""
    if isinstance(axis, Curve):
        return [(point,) for point in axis.points]
    keys: list[tuple[Cell, ...]]
    if isinstance(axis, Bands):
        keys = list(zip([None, *axis.edges], [*axis.edges, None], strict=True))
    else:
        keys = [(float(level) if axis.kind == "number" else level or MISSING_LABEL,) for level in axis.levels]
    return [*keys, get_missing_key(axis)] if axis.has_missing_cell else keys


def get_missing_key(axis: Axis) -> tuple[Cell, ...]:
    """Return the key of the cell for missing values."""
    return (MISSING_LABEL, None) if isinstance(axis, Bands) else (MISSING_LABEL,)
