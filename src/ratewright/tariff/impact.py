"""The impact of a change of tariff on each policy's price."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from ratewright.core.arrays import FloatArray
from ratewright.core.binning import find_bin_indices, format_band_labels
from ratewright.core.columns import ColumnBatch, DictionaryColumn, format_label
from ratewright.core.display import Displayable, DisplayBlock, DisplayFrame, Heading
from ratewright.core.errors import DataError, OptionError
from ratewright.core.phrases import ROWS_PLACEHOLDER
from ratewright.core.rounding import compute_round_ticks
from ratewright.io.data_source import DataSource
from ratewright.io.open_source import Data, open_data_source
from ratewright.rating.axes import MISSING_LABEL, AxisValues, factorize_column
from ratewright.rating.plan import RatingPlan
from ratewright.rating.pricing import price_batch
from ratewright.tariff.response_totals import has_columns
from ratewright.tariff.units import are_equal_totals
from ratewright.tariff.weights import PortfolioWeights, find_invalid_amounts, read_amounts, resolve_weights

CHANGE_EDGES = (-0.5, -0.3, -0.2, -0.15, -0.1, -0.05, 0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)
# A numeric column with more distinct values is split into about BAND_COUNT bands.
MAX_DISTINCT_VALUES = 25
BAND_COUNT = 15
MAX_SEGMENTS = 10_000
# Changes are rounded so that float error moves no unchanged price, or rise of exactly 5%, down a band.
_CHANGE_DECIMALS = 12
# The columns of the sums by segment.
_SUM_NAMES = ("policies", "exposure", "current", "proposed", "increases", "decreases")

# Returns each row's segment, given the rows and their changes in price.
Segmenter = Callable[[ColumnBatch, FloatArray], AxisValues]


@dataclass(frozen=True)
class _Comparison:
    """The two prices to compare on each row. It holds no rows, so it can be sent to Dask workers."""

    proposed: RatingPlan
    current: RatingPlan | str
    weights: PortfolioWeights

    def sum_by_segment(
        self, source: DataSource, segmenter: Segmenter, *segment_columns: str
    ) -> tuple[dict[Any, FloatArray], list[float]]:
        """Return the sums in `_SUM_NAMES` by segment, and each chunk's smallest and largest change."""
        current_columns = [self.current] if isinstance(self.current, str) else self.current.columns
        batches = source.read_batches(
            [*self.proposed.columns, *current_columns, *self.weights.columns, *segment_columns]
        )
        errors, unpriced, totals, extreme_changes = batches.sum_chunks(partial(self._sum_batch, segmenter))
        errors.raise_errors()
        unpriced.raise_errors()
        if not any(sums[_SUM_NAMES.index("exposure")] for sums in totals.values()):
            raise DataError(
                "The data has no rows with exposure. Give the policies whose prices would change."
            )
        return totals, extreme_changes

    def _sum_batch(self, segmenter: Segmenter, batch: ColumnBatch) -> tuple[Any, ...]:
        proposed, unpriced = price_batch(self.proposed, batch)
        errors = find_invalid_amounts(self.weights, batch)
        if isinstance(self.current, str):
            current = read_amounts(self.current, batch)
            message = f"{self.current} is 0 in {ROWS_PLACEHOLDER}, which has no change. Remove them."
            errors += find_invalid_amounts([self.current], batch) + batch.find_row_errors(
                message, current == 0
            )
        else:
            current, unpriced_by_current = price_batch(self.current, batch)
            unpriced += unpriced_by_current
        exposure, policy_counts = self.weights.read_weights(batch)
        if errors.occurrences or unpriced.errors.occurrences or not policy_counts.any():
            return errors, unpriced, {}, []
        changes = np.round(proposed / current - 1, _CHANGE_DECIMALS)
        segments = segmenter(batch, changes)
        codes = segments.expand_to_rows(np.arange(len(segments.values)))
        summands = [
            policy_counts,
            exposure,
            exposure * current,
            exposure * proposed,
            policy_counts * (changes > 0),
            policy_counts * (changes < 0),
        ]
        sums = np.column_stack([np.bincount(codes, values, len(segments.values)) for values in summands])
        is_occupied = sums[:, 0] > 0
        totals: dict[Any, FloatArray] = {}
        for value, segment_sums in zip(segments.values[is_occupied].tolist(), sums[is_occupied], strict=True):
            key = None if value != value else value
            totals[key] = totals.get(key, 0.0) + segment_sums
        changes = changes[policy_counts > 0]
        return errors, unpriced, totals, [float(changes.min()), float(changes.max())]


@dataclass(frozen=True, repr=False, eq=False)
class Impact(Displayable):
    """A proposed tariff against current prices, from `Tariff.impact`. A change of 0.05 is a rise of 5%.

    Attributes
    ----------
    distribution : polars.DataFrame
        A row for each band of change, with `band, lower, upper` and then the columns of `by`.
    largest_decrease, largest_increase : float
        The smallest and the largest change for any policy.
    """

    distribution: pl.DataFrame
    largest_decrease: float
    largest_increase: float
    _comparison: _Comparison = field(repr=False)
    _source: DataSource = field(repr=False)

    @property
    def current(self) -> float:
        """The total current premium."""
        return float(self.distribution["current"].sum())

    @property
    def proposed(self) -> float:
        """The total proposed premium."""
        return float(self.distribution["proposed"].sum())

    @property
    def change(self) -> float:
        """The relative change in total premium."""
        return self.proposed / self.current - 1

    def by(self, column: str) -> pl.DataFrame:
        """Summarise the changes by the values of a column.

        Parameters
        ----------
        column : str
            Any column of the data. A numeric column with more than 25 values is banded.

        Returns
        -------
        polars.DataFrame
            `level`; `policies` and their `share` of all policies; `exposure`; the `current` and `proposed`
            premiums and their `change`; and the numbers of policies with `increases` and `decreases`.

        Raises
        ------
        DataError
            If the data has no such column, or it has more than 10,000 levels.
        """
        values = set(self._source.read_batches([column]).sum_chunks(partial(_sample_numbers, column)))
        edges = (
            tuple(compute_round_ticks(min(values), max(values), BAND_COUNT))
            if len(values) > MAX_DISTINCT_VALUES
            else ()
        )
        totals, _ = self._comparison.sum_by_segment(
            self._source, partial(_segment_by_column, column, edges), column
        )
        if len(totals) > MAX_SEGMENTS:
            raise DataError(f"{column} has more than {MAX_SEGMENTS:,} levels. Choose a coarser column.")
        keys = sorted(totals, key=lambda key: (key is None, key))
        band_labels = dict(enumerate(format_band_labels(edges))) if edges else {}
        labels = [MISSING_LABEL if key is None else band_labels.get(key) or format_label(key) for key in keys]
        return _build_frame({"level": labels}, np.array([totals[key] for key in keys]))

    def build_blocks(self, show_extremes: bool = True) -> list[DisplayBlock]:
        """Return the totals, the range of changes if `show_extremes`, and the occupied bands of change."""
        values: dict[str, object] = {
            "Policies": int(self.distribution["policies"].sum()),
            "Weighted by": self._comparison.weights.exposure or "policy",
            "Current premium": self.current,
            "Proposed premium": self.proposed,
            "Change": f"{round(self.change, 6) + 0.0:+.2%}",
        }
        if show_extremes:
            values["Range of changes"] = f"{self.largest_decrease:+.1%} to {self.largest_increase:+.1%}"
        occupied_bands = self.distribution.filter(pl.col("policies") > 0)
        return [
            Heading("Impact"),
            values,
            occupied_bands.select("band", "policies", "share", "current", "proposed"),
        ]


def compute_impact(
    proposed: RatingPlan,
    current: RatingPlan | str,
    data: Data,
    exposure: str | None,
    frequency_weights: str | bool | None,
) -> Impact:
    """Compare `proposed` with a `current` plan or premium column on the rows of `data`."""
    text_columns = proposed.text_columns + ([] if isinstance(current, str) else current.text_columns)
    source = open_data_source(data, text_columns)
    weights = resolve_weights(proposed, source, exposure, frequency_weights)
    if not isinstance(current, str):
        _check_same_exposure(proposed.exposure, current.exposure, source)
    comparison = _Comparison(proposed, current, weights)
    totals, extreme_changes = comparison.sum_by_segment(source, _segment_by_change)
    bands = [
        f"below {CHANGE_EDGES[0]:+.0%}",
        *(f"{low:+.0%} to {high:+.0%}" for low, high in pairwise(CHANGE_EDGES)),
        f"{CHANGE_EDGES[-1]:+.0%} or more",
    ]
    sums = np.array([totals.get(index, np.zeros(len(_SUM_NAMES))) for index in range(len(bands))])
    distribution = _build_frame(
        {"band": bands, "lower": [None, *CHANGE_EDGES], "upper": [*CHANGE_EDGES, None]}, sums
    )
    return Impact(distribution, min(extreme_changes), max(extreme_changes), comparison, source)


def _check_same_exposure(proposed: str | None, current: str | None, source: DataSource) -> None:
    """Refuse tariffs whose rates are per unit of two columns of `source` that differ."""
    if not (proposed and current and proposed != current and has_columns(source, [proposed, current])):
        return
    batches = source.read_batches([proposed, current])
    totals = batches.sum_chunks(
        lambda batch: tuple(read_amounts(name, batch).sum() for name in (proposed, current))
    )
    if not are_equal_totals(*totals):
        raise OptionError(
            f"The proposed rates are per unit of {proposed} and the current rates per unit of {current}, "
            f"which differ. Add the current premiums per unit of {proposed} as a column, and pass its name."
        )


def _segment_by_change(batch: ColumnBatch, change: FloatArray) -> AxisValues:
    return AxisValues(np.arange(len(CHANGE_EDGES) + 1), "number", find_bin_indices(CHANGE_EDGES, change))


def _sample_numbers(name: str, batch: ColumnBatch) -> list[float]:
    """Return enough of a column's numbers to show its range, and whether it has many values."""
    column = batch.columns[name]
    values = np.unique([] if isinstance(column, DictionaryColumn) else column[np.isfinite(column)])
    return [*values[:MAX_DISTINCT_VALUES].tolist(), *values[-1:].tolist()]


def _segment_by_column(
    name: str, edges: tuple[float, ...], batch: ColumnBatch, change: FloatArray
) -> AxisValues:
    column = batch.columns[name]
    if edges and not isinstance(column, DictionaryColumn):
        column = np.where(np.isnan(column), np.nan, find_bin_indices(edges, column))
    return factorize_column(column, sort=True)


def _build_frame(keys: dict[str, Any], sums: FloatArray) -> pl.DataFrame:
    policies, exposure, current, proposed, increases, decreases = sums.T
    frame = pl.DataFrame(keys).with_columns(
        policies=policies.astype(np.int64),
        share=policies / policies.sum(),
        exposure=exposure,
        current=current,
        proposed=proposed,
        change=(pl.Series(proposed) / pl.Series(current) - 1).fill_nan(None),
        increases=increases.astype(np.int64),
        decreases=decreases.astype(np.int64),
    )
    return DisplayFrame(frame)
