"""Selecting rows by a condition, for the front ends that have no frame to filter."""

from ratewright.core.arrays import BoolArray
from ratewright.core.columns import ColumnBatch, DictionaryColumn, is_missing
from ratewright.core.errors import OptionError
from ratewright.core.phrases import ROWS_PLACEHOLDER
from ratewright.design.column_types import infer_column_types
from ratewright.design.comparisons import resolve_comparisons
from ratewright.design.terms.registry import check_expression
from ratewright.formula.evaluation import evaluate_expression
from ratewright.formula.syntax import list_column_names, parse_formula
from ratewright.io.data_source import DataSource


def filter_rows(source: DataSource, condition: str | None) -> DataSource:
    """Return the rows for which a comparison, written as in a formula, is true."""
    if condition is None:
        return source
    response, node = parse_formula(condition)
    check_expression(node)
    node = resolve_comparisons(node, infer_column_types(source, [node]))

    def evaluate_condition(batch: ColumnBatch) -> BoolArray:
        column = evaluate_expression(node, batch)
        if response is not None or not (isinstance(column, DictionaryColumn) and column.kind == "boolean"):
            raise OptionError(f'where = "{condition}" is not a condition. Write one such as "claims > 0".')
        message = (
            f"{condition} is neither true nor false in {ROWS_PLACEHOLDER}. Fill in the missing values, and "
            "correct invalid ones."
        )
        batch.find_row_errors(message, is_missing(column)).raise_errors()
        return column.codes.astype(bool)

    return source.filter_rows(evaluate_condition, list_column_names(node))
