"""Conversion between columns and polars, pandas and numpy data.

This module must not use polars' thread pool, because it also runs in forked processes: see `fork_guard`.
"""

import sys
from collections.abc import Mapping
from dataclasses import replace
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import BOOLEAN_LABELS, Column, ColumnKind, DictionaryColumn, format_label
from ratewright.core.errors import DataError
from ratewright.core.phrases import format_list

# A Categorical shares its labels with all others in the process. Above this count, unused ones are dropped.
_MAX_SHARED_LABELS = 2_000
_FLOAT32_DIGITS = 7
_MAX_EXACT_POWER_OF_TEN = 22  # in float64


def convert_series(series: Any, share_memory: bool = True) -> Column:
    """Convert a polars or pandas series of any name."""
    if (name := _quote_pattern(str(series.name))) != str(series.name):
        series = series.rename(name)
    return _convert_polars(series) if isinstance(series, pl.Series) else _convert_pandas(series, share_memory)


def build_series(name: str, column: Column) -> pl.Series:
    """Convert `column` to a polars series of any name."""
    if not isinstance(column, DictionaryColumn):
        return pl.Series(column, nan_to_null=True).alias(name)
    labels = pl.Series(column.values.tolist(), dtype=pl.String)
    if column.kind == "ordered":
        levels = labels.drop_nulls().unique(maintain_order=True)
        # An Enum would turn the default, alphabetical order of unordered categories into a ranking.
        is_default_order = not column.is_ordered and levels.to_list() == sorted(levels, key=str.casefold)
        labels = labels.cast(pl.Categorical if is_default_order else pl.Enum(levels))
    return (labels == "TRUE" if column.kind == "boolean" else labels).gather(column.codes).alias(name)


def convert_mapping(columns: Mapping[Any, Any]) -> pl.DataFrame:
    """Build a frame from a dict of columns, or of single values for one policy. Arrays are copied."""
    series = [_convert_values(str(name), values).alias(str(name)) for name, values in columns.items()]
    if len(set(map(len, series))) > 1:
        lengths = format_list([f"{column.name} has {len(column):,}" for column in series])
        raise DataError(f"The columns differ in length: {lengths}. Give each one value a row.")
    return pl.DataFrame(series)


def _convert_values(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if hasattr(values, "factorize"):  # A pandas series, index or array, which may hold pandas.NA.
        series = sys.modules["pandas"].Series(values, name=name)
        return build_series(name, convert_series(series, share_memory=False))
    array = np.array(values, ndmin=1, dtype=None if hasattr(values, "dtype") else object)
    if array.ndim > 1:
        raise DataError(f"The column {name!r} has {array.ndim} dimensions. Give a flat list.")
    return _convert_numpy(_quote_pattern(name), array)


def _quote_pattern(name: str) -> str:
    """Quote a name such as ^x$. Series methods select by name, and polars would read it as a regex."""
    return f"'{name}'" if name.startswith("^") and name.endswith("$") else name


def _convert_polars(series: pl.Series) -> Column:
    dtype = series.dtype
    if dtype == pl.Float32:
        return _widen_float32(series.to_numpy())
    if dtype == pl.Float64 or (dtype.is_integer() and not str(dtype).endswith("128")):
        return series.to_numpy()
    if dtype.is_numeric() or dtype == pl.Null:
        return series.cast(pl.Float64).to_numpy()
    if dtype == pl.Boolean:
        codes = series.cast(pl.UInt8).fill_null(2) if series.has_nulls() else series
        return DictionaryColumn(codes.to_numpy().view(np.uint8), BOOLEAN_LABELS, "boolean")
    if isinstance(dtype, pl.Enum):
        return replace(_convert_categorical(series, dtype.categories, "ordered"), is_ordered=True)
    if isinstance(dtype, pl.Categorical):
        return _convert_categorical(series, dtype.categories.to_series(), "category")
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary, pl.Duration):
        raise DataError(f"{series.name} holds {dtype}, which a model cannot use. Make it numbers or text.")
    categories = pl.Categories.random()
    encoded = series.cast(pl.String).cast(pl.Categorical(categories))
    column = _convert_categorical(encoded, categories.to_series(), "date" if dtype.is_temporal() else "text")
    return replace(column, time_zone=dtype.time_zone) if isinstance(dtype, pl.Datetime) else column


def _convert_categorical(series: pl.Series, labels: pl.Series, kind: ColumnKind) -> DictionaryColumn:
    physical = series.to_physical()
    codes = (physical.cast(pl.UInt32).fill_null(len(labels)) if series.has_nulls() else physical).to_numpy()
    if kind == "category" and len(labels) > _MAX_SHARED_LABELS:
        used_codes = np.flatnonzero(np.bincount(codes, minlength=1))
        lookup = np.zeros(len(labels) + 1, np.uint32)
        lookup[used_codes] = np.arange(len(used_codes))
        codes = lookup[codes]
        labels = labels.gather(used_codes[used_codes < len(labels)])
    values = [*labels.to_list(), None] if series.has_nulls() else labels.to_list()
    return DictionaryColumn(codes, np.array(values, object), kind)


def _widen_float32(values: FloatArray) -> FloatArray:
    """Convert float32 to the float64 of its short decimal form, so that 0.1 equals a band edge of 0.1."""
    exact = values.astype(np.float64)
    with np.errstate(all="ignore"):
        decimals = _FLOAT32_DIGITS - 1 - np.floor(np.log10(np.abs(exact)))
        scale = 10.0 ** np.clip(decimals, 0, _MAX_EXACT_POWER_OF_TEN)
        rounded = np.rint(exact * scale) / scale
        return np.where(rounded.astype(np.float32) == values, rounded, exact)


def _convert_numpy(name: str, array: NDArray[Any]) -> pl.Series:
    """Convert `array` to a series. If it mixes text with other values, all become text."""
    if array.dtype.kind not in "Oc":
        return pl.Series(name, array.astype(array.dtype.newbyteorder("="), copy=False))
    scalars = (value.item() if isinstance(value, np.generic) else value for value in array)
    values = [None if isinstance(value, float | Decimal) and value != value else value for value in scalars]
    types = {type(value) for value in values if value is not None}
    if len(types) == 1 and issubclass(next(iter(types)), str | bool | date):
        return pl.Series(name, values)
    if all(issubclass(value_type, int | float | Decimal) for value_type in types):
        is_int64 = types == {int} and all(abs(value or 0) < 2**63 for value in values)
        return pl.Series(name, values if is_int64 else np.array(values, float), nan_to_null=True)
    if all(issubclass(value_type, int | float | Decimal | str | date) for value_type in types):
        return pl.Series(
            name, [None if value is None else format_label(value) for value in values], pl.String
        )
    return pl.Series(name, values, pl.Object)  # It is an error only if a model uses it.


def _convert_pandas(series: Any, share_memory: bool) -> Column:
    """Convert without importing pandas or needing pyarrow, and keep the order of categories."""
    name = str(series.name)
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return _convert_polars(_convert_numpy(name, series.to_numpy(copy=not share_memory)))
    if dtype.kind == "f":  # a nullable, sparse or Arrow type
        numpy_dtype = "float32" if series[:0].to_numpy().itemsize == 4 else "float64"
        return _convert_pandas(series.astype(numpy_dtype), share_memory=False)
    if dtype.name == "category":
        codes = np.array(series.array.codes, copy=None if share_memory else True)
        labels: list[str | None] = list(map(format_label, dtype.categories.tolist()))
        if codes.min(initial=0) < 0:
            codes = np.where(codes < 0, len(labels), codes.astype(np.int32))
            labels.append(None)
        unsigned_codes = codes.view(f"u{codes.itemsize}")
        return DictionaryColumn(unsigned_codes, np.array(labels, object), "ordered", bool(dtype.ordered))
    try:
        codes, distinct = series.factorize()
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"{name} holds lists or objects. Make it numbers or text.") from error
    values = (distinct.astype(str) if dtype.kind == "M" else distinct).tolist()
    if codes.min(initial=0) < 0:
        values.append(None)  # The code of a missing value is -1, which indexes this element.
    column = _convert_polars(_convert_numpy(name, np.fromiter(values, object, len(values))))[codes]
    if dtype.kind == "M" and isinstance(column, DictionaryColumn):
        return replace(column, kind="date", time_zone=_get_time_zone_name(dtype))
    return column


def _get_time_zone_name(dtype: Any) -> str | None:
    """Return the IANA name or fixed offset of a pandas dtype's zone: zoneinfo's, pytz's or pyarrow's."""
    zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
    if zone is None or isinstance(zone, str):
        return zone
    name: str | None = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name or time(tzinfo=zone).strftime("%z") or None
