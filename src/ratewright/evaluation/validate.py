"""How well a model predicts its own rows, or rows that it has not seen."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress
from operator import attrgetter

import numpy as np
import polars as pl

from ratewright.core.arrays import FloatArray
from ratewright.core.display import Displayable, DisplayBlock, DisplayFrame, Heading, LabelledValues
from ratewright.core.errors import RatewrightError
from ratewright.core.suppression import find_suppressed_cells, merge_small_bins
from ratewright.evaluation.actual_expected import (
    POLICY_COUNT_INDEX,
    build_actual_expected_table,
    compute_row_totals,
)
from ratewright.evaluation.challengers import Challenger, aggregate_with_challenger
from ratewright.evaluation.comparability import check_model
from ratewright.evaluation.one_way import predict_with_columns, sum_bands, sum_one_ways, tabulate_one_way
from ratewright.evaluation.sorted_aggregates import (
    MAX_KEY,
    PolicyAggregates,
    SortedAggregates,
    aggregate_by_key_and_sum,
)
from ratewright.execution.datasets import ChunkedDataset
from ratewright.io.data_source import DataSource
from ratewright.io.open_source import Data
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk
from ratewright.optimize.solution import compute_null_deviance


@dataclass(frozen=True, repr=False, eq=False)
class Validation(Displayable):
    """The result of `rw.validate`: totals, and tables of rates per unit of exposure.

    A table has the `exposure` and the `actual` and `expected` rates. `lower` and `upper` bound the actual
    rate, `ratio` is actual over expected, and `residual` is their difference in units of `std_error`.

    A pickle has the same scalar figures and no rows. Its tables come from bins of at least five policies.

    Attributes
    ----------
    model : Model
        The model that was validated.
    data : DataSource or None
        The held-out rows, or None for the training rows.
    n_obs : int
        The number of observations.
    exposure, actual, expected : float
        The total exposure, response and prediction.
    deviance, null_deviance : float
        The deviance of the model, and of the best flat rate for the same rows.
    gini : float
        One minus twice the area under the Lorenz curve. It is not normalised.
    ranking : PolicyAggregates
        The totals by predicted rate, from which the tables are made (internal).
    min_cell_policies : int
        Levels and bands with fewer policies are suppressed, and such bins of equal exposure are merged.
    """

    model: Model
    data: DataSource | None
    n_obs: int
    exposure: float
    actual: float
    expected: float
    deviance: float
    null_deviance: float
    gini: float
    ranking: PolicyAggregates
    min_cell_policies: int = 0

    @property
    def balance(self) -> float:
        """Total actual over total expected."""
        return _divide_or_nan(self.actual, self.expected)

    @property
    def deviance_explained(self) -> float:
        """The fraction of `null_deviance` that the model removes."""
        return 1 - _divide_or_nan(self.deviance, self.null_deviance)

    def lift(self, bins: int = 10, level: float = 0.95) -> pl.DataFrame:
        """Tabulate actual and expected in bins of equal exposure, by increasing predicted rate.

        Parameters
        ----------
        bins : int, default 10
            The number of bins. Equal predictions across an edge are shared pro rata.
        level : float, default 0.95
            The confidence level of `lower` and `upper`.

        Returns
        -------
        polars.DataFrame
            A row for each `bin`.
        """
        return build_actual_expected_table(self.model, self._sum_bins(self.ranking, bins), level=level)

    def calibration(self, bins: int = 20, level: float = 0.95) -> pl.DataFrame:
        """Tabulate actual and expected in bands of the predicted rate.

        Parameters
        ----------
        bins : int, default 20
            The maximum number of bands. Equal predictions stay in one band.
        level : float, default 0.95
            The confidence level of `lower` and `upper`.

        Returns
        -------
        polars.DataFrame
            A row for each band, whose range is in `level`.
        """
        totals, labels = sum_bands(self.ranking, bins)
        is_shown = ~find_suppressed_cells(totals[POLICY_COUNT_INDEX], self.min_cell_policies)
        return build_actual_expected_table(
            self.model, totals[:, is_shown], list(compress(labels, is_shown)), level
        )

    def lorenz(self, points: int = 200) -> pl.DataFrame:
        """Tabulate the Lorenz curve, by increasing predicted rate.

        Parameters
        ----------
        points : int, default 200
            The number of equal steps of exposure.

        Returns
        -------
        polars.DataFrame
            The cumulative shares of `exposure`, `actual` and `expected`, from 0 to 1.
        """
        totals = self._sum_bins(self.ranking, points)[:3]
        with np.errstate(all="ignore"):
            shares = np.cumsum(np.pad(totals, [(0, 0), (1, 0)]), axis=1) / totals.sum(axis=1, keepdims=True)
        return DisplayFrame(shares, ["exposure", "actual", "expected"], orient="col", nan_to_null=True)

    def by(self, column: str, bins: int = 20, level: float = 0.95) -> pl.DataFrame:
        """Tabulate actual and expected by a column.

        Parameters
        ----------
        column : str
            Any column of the data, or a factor of the model such as "band(age, [25, 60])".
        bins : int, default 20
            A number with more values than this is cut into bands of about equal exposure.
        level : float, default 0.95
            The confidence level of `lower` and `upper`.

        Returns
        -------
        polars.DataFrame
            A row for each `level` of the column.

        Raises
        ------
        DataError
            If the column is absent or has too many labels, or this result was unpickled.
        """
        return self.by_each([column], bins, level)[column]

    def by_each(self, columns: Iterable[str], bins: int = 20, level: float = 0.95) -> dict[str, pl.DataFrame]:
        """Tabulate actual and expected by several columns, reading the data once.

        Parameters
        ----------
        columns : list of str
            Columns or factors, as for `by`.
        bins, level
            As for `by`.

        Returns
        -------
        dict of polars.DataFrame
            The table of `by` for each column.
        """
        with self.model.configure_numerics():
            chunks, names = predict_with_columns(self.model, self.data, columns)
            totals = sum_one_ways(self.model, chunks, names.values(), bins)
        return {
            column: tabulate_one_way(self.model, name, totals[name], self.min_cell_policies, level)
            for column, name in names.items()
        }

    def double_lift(self, other: Challenger, bins: int = 10, kind: str = "response") -> pl.DataFrame:
        """Tabulate bins of equal exposure, by increasing ratio of a challenger's prediction to the model's.

        Parameters
        ----------
        other : Model, Tariff, str or array
            The challenger: a model, a tariff, a column's name, or a vector with a prediction for each row.
        bins : int, default 10
            The number of bins.
        kind : {"response", "rate"}, default "response"
            Whether a column or vector holds expected responses, or rates per unit of exposure.

        Returns
        -------
        polars.DataFrame
            The columns of `lift`, and the `challenger`'s rate.

        Raises
        ------
        DataError
            If a prediction is missing or outside the family's range, or a vector has the wrong length.
        OptionError
            If `other` is none of those types, or a comparison of rates needs an exposure that is unknown.
        """

        def compute_columns(chunk: PredictionChunk, predictions: FloatArray) -> list[FloatArray]:
            keys = predictions / chunk.mean if chunk.family.bounds[0] == 0 else predictions - chunk.mean
            keys = np.nan_to_num(keys, nan=1.0, posinf=MAX_KEY)
            return [keys, *compute_row_totals(chunk), chunk.response.apply_weights(predictions)]

        totals = self._sum_bins(
            aggregate_with_challenger(self.model, self.data, other, kind, compute_columns), bins
        )
        table = build_actual_expected_table(self.model, totals)
        return table.insert_column(
            table.columns.index("expected") + 1, pl.Series("challenger", totals[-1] / totals[0])
        )

    def versus(self, other: Challenger, kind: str = "response") -> pl.DataFrame:
        """Compare the model with a challenger on the same rows.

        Parameters
        ----------
        other, kind
            The challenger, as for `double_lift`.

        Returns
        -------
        polars.DataFrame
            The `deviance`, `deviance_explained`, `balance` and `gini` of the model and of the challenger.
        """

        def compute_columns(chunk: PredictionChunk, predictions: FloatArray) -> list[FloatArray]:
            exposure, actual, *_ = compute_row_totals(chunk)
            expected = chunk.response.apply_weights(predictions)
            deviance = chunk.family.deviance(chunk.response.y, predictions / chunk.mean_factor)
            return [expected / exposure, exposure, actual, expected, chunk.response.apply_weights(deviance)]

        aggregates = aggregate_with_challenger(self.model, self.data, other, kind, compute_columns)
        expected, deviance = aggregates.totals[2:].sum(axis=1).tolist()
        challenger = replace(self, expected=expected, deviance=deviance, gini=_compute_gini(aggregates))
        columns = ["deviance", "deviance_explained", "balance", "gini"]
        statistics = {name: [getattr(self, name), getattr(challenger, name)] for name in columns}
        return DisplayFrame({"model": ["model", "challenger"], **statistics})

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the totals and the lift table, for display."""
        statistics: LabelledValues = {
            "Observations": self.n_obs,
            "Exposure": self.exposure,
            "Actual": self.actual,
            "Expected": self.expected,
            "Balance (actual / expected)": self.balance,
            "Deviance": self.deviance,
            "Deviance explained": f"{self.deviance_explained:.2%}",
            "Gini": self.gini,
        }
        rows = "the training rows" if self.data is None else "the rows given"
        return [Heading(f"Validation on {rows}"), statistics, self.lift().drop("residual", "std_error")]

    def _sum_bins(self, aggregates: SortedAggregates, bins: int) -> FloatArray:
        totals = aggregates.sum_equal_bins(bins)
        return merge_small_bins(totals, totals[POLICY_COUNT_INDEX], self.min_cell_policies)


def validate(model: Model, data: Data | None = None) -> Validation:
    """Compare a model's predictions with the observed responses.

    Parameters
    ----------
    model : Model
        A fitted model.
    data : DataFrame, dict or path, optional
        Held-out rows, with the response. The default is the training rows.

    Returns
    -------
    Validation
        The balance, deviance and Gini, and methods for lift, calibration and one-way tables.

    Raises
    ------
    DataError
        If no row has any weight, the model cannot price a row, or it has no rows and `data` is not given.
    OptionError
        If `model` is not a model.

    Examples
    --------
    >>> formula = "claims ~ area + ns(age, df=3)"
    >>> model = rw.glm(formula, rw.datasets.motor(20_000), family="poisson", exposure="exposure")
    >>> check = rw.validate(model, rw.datasets.motor(20_000, seed=1))
    >>> check.gini > 0.1, check.lift().height, check.by("fuel")["level"].to_list()
    (True, 10, ['petrol', 'diesel', 'electric'])
    """
    check_model(model)
    is_held_out = data is not None
    source = model.open_data(data) if is_held_out else None

    def compute_columns(chunk: PredictionChunk) -> tuple[list[FloatArray], float]:
        exposure, _, expected, *_ = totals = compute_row_totals(chunk)
        # The model already has its training deviance.
        deviance = chunk.response.sum_weighted(chunk.unit_deviance) if is_held_out else 0.0
        return [expected / exposure, *totals], deviance

    with model.configure_numerics():
        chunks = model.predict_chunks(source)
        aggregates, deviance = aggregate_by_key_and_sum(chunks, compute_columns)
        ranking = PolicyAggregates.from_aggregates(aggregates)
        null_deviance = _compute_null_deviance(model, chunks) if is_held_out else model.null_deviance
    exposure, actual, expected, _, policy_count = ranking.totals.sum(axis=1).tolist()
    return Validation(
        model,
        source,
        int(policy_count) if is_held_out else model.n_obs,
        exposure,
        actual,
        expected,
        deviance if is_held_out else model.deviance,
        null_deviance,
        _compute_gini(ranking),
        ranking,
    )


def _compute_null_deviance(model: Model, chunks: ChunkedDataset[PredictionChunk]) -> float:
    responses = chunks.map(attrgetter("response")).persist_chunks()
    try:
        return compute_null_deviance(
            responses, model.family, model.link, model.parsed_formula.intercept, None
        )
    except RatewrightError:  # Rows with no claims at all have no best flat rate.
        return math.nan


def _compute_gini(aggregates: SortedAggregates) -> float:
    """Return one minus twice the area under the Lorenz curve, by the trapezoidal rule."""
    exposure, actual = aggregates.totals[:2]
    area = exposure @ np.cumsum(actual) - exposure @ actual / 2
    return 1 - 2 * _divide_or_nan(float(area), float(exposure.sum() * actual.sum()))


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan
