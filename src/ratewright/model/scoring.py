"""Predictions and their intervals for a user's data, as vectors, frames and files."""

from collections.abc import Iterator
from functools import reduce
from operator import attrgetter
from typing import Any

import polars as pl

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import emit_warning
from ratewright.core.option_checks import check_choice
from ratewright.design.unseen_levels import UnseenLevels, format_unseen_warning
from ratewright.execution.datasets import merge_aggregates
from ratewright.io.data_source import DataSource
from ratewright.io.open_source import Data
from ratewright.io.table_writers import append_columns
from ratewright.model.statistics import ModelStatistics


def predict_values(model: ModelStatistics, data: Data | None, kind: str, **options: Any) -> FloatArray:
    """Return a prediction for each row. The `options` are those of `Predictor.predict_chunks`."""
    _check_kind(model, kind)
    get_values = attrgetter("eta" if kind == "link" else "mean")
    return model.map_rows(data, get_values, reads_response=False, per_exposure=kind == "rate", **options)


def predict_intervals(
    model: ModelStatistics, data: Data | None, kind: str, level: float, **options: Any
) -> pl.DataFrame:
    """Return each row's estimate, standard error and confidence limits."""
    _check_kind(model, kind)
    critical_value = model.compute_critical_value(level)
    error_scale = model.error_scale
    values = model.map_rows(
        data,
        lambda chunk: chunk.compute_interval(error_scale, critical_value, kind == "link"),
        reads_response=False,
        per_exposure=kind == "rate",
        **options,
    )
    columns = dict(zip(["estimate", "std_error", "lower", "upper"], values.T, strict=True))
    return pl.DataFrame(columns, nan_to_null=True)


def predict_frames(
    model: ModelStatistics, source: DataSource, kind: str, level: float | None, column: str
) -> Iterator[pl.DataFrame]:
    """Yield the frames of `source` with a `column` of predictions, and an interval if there is a `level`.

    One warning at the end counts the unseen levels of all frames.
    """
    unseen_levels: list[UnseenLevels] = []

    def compute_columns(rows: DataSource) -> dict[str, FloatArray]:
        if level is None:
            return {column: predict_values(model, rows, kind, on_unseen=unseen_levels.append)}
        return {
            column if series.name == "estimate" else f"{column}_{series.name}": series.to_numpy()
            for series in predict_intervals(model, rows, kind, level, on_unseen=unseen_levels.append)
        }

    yield from append_columns(source, compute_columns)
    if unseen_levels:
        emit_warning(format_unseen_warning(reduce(merge_aggregates, unseen_levels)))


def _check_kind(model: ModelStatistics, kind: str) -> None:
    check_choice("kind", kind, ["response", "rate", "link"])
    if kind == "rate" and model.roles.may_hide_exposure:
        emit_warning(
            f"The model has no exposure=, so these rates include {model.roles.other_offsets[0]}. If that is "
            "exposure, refit with exposure=."
        )
