"""The tariff: a base rate and tables of relativities, made from models and ready to file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import polars as pl

from ratewright.core.arrays import FloatArray
from ratewright.core.display import Displayable, DisplayBlock, DisplayFrame, Heading, LabelledValues
from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_choice, check_fraction
from ratewright.core.options import MIN_CELL_POLICIES, ClaimsWithoutCost, Extrapolation
from ratewright.io.atomic_writes import PathLike
from ratewright.io.open_source import Data
from ratewright.rating import pricing
from ratewright.rating.export.json_file import read_json
from ratewright.rating.export.registry import EXPORT_WRITERS, WriterOptions, infer_export_format
from ratewright.rating.export.workbook_reader import read_workbook
from ratewright.rating.plan import RatingPlan
from ratewright.tariff import adjustments, refitting
from ratewright.tariff.building import build_plan, open_portfolio
from ratewright.tariff.comparison import tabulate_relativities
from ratewright.tariff.impact import Impact, compute_impact
from ratewright.tariff.model_checks import check_tabular
from ratewright.tariff.rebalancing import PremiumTarget, rebalance_plan
from ratewright.tariff.tabulation import TabulationContext

if TYPE_CHECKING:
    from ratewright.model.model import Model

# A table of curves with more cells than this is printed with advice on making it smaller.
_LARGE_TABLE_CELLS = 5_000

Perils = Mapping[str, "Model | Sequence[Model]"]


@dataclass(frozen=True, repr=False, eq=False)
class Tariff(Displayable):
    """A price per unit of exposure: base rates times tables of relativities, plus a fee.

    Make one with `from_models`, `from_perils` or `read`. It is immutable: each adjustment returns a copy.

    Examples
    --------
    >>> policies = rw.datasets.motor(5_000)
    >>> model = rw.glm("claims ~ area + band(age, [25, 60])", policies, family="poisson", exposure="exposure")
    >>> tariff = rw.Tariff.from_models(model)
    >>> list(tariff.tables), np.allclose(tariff.rate(policies), model.predict(kind="rate"))
    (['area', 'age'], True)
    >>> selected = tariff.with_relativities({"area": {"F": 1.4}}).refit().round(2).rebalance(policies)
    >>> selected.explain({"area": "F", "age": 40})["relativity"].to_list()
    [None, 1.4, 1.0]
    >>> abs(selected.impact(tariff, policies).change) < 1e-9
    True
    >>> selected.to_excel("tariff.xlsx")
    >>> rw.Tariff.read("tariff.xlsx").adjustments == selected.adjustments
    True
    """

    plan: RatingPlan
    models: Mapping[str, Sequence["Model"]] = field(default_factory=dict)
    # The files that the tariff was made from, which no output may replace.
    input_paths: tuple[Path, ...] = ()

    def __reduce__(self) -> tuple[type["Tariff"], tuple[RatingPlan]]:
        """Pickle what the saved file holds, which is neither the models nor their rows."""
        return Tariff, (self.plan,)

    def __copy__(self) -> "Tariff":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Tariff":
        return self

    @classmethod
    def from_models(
        cls,
        *models: "Model",
        tolerance: float = 0.001,
        beyond: Extrapolation = "margin",
        data: Data | None = None,
        exposure: str | None = None,
        claims_without_cost: ClaimsWithoutCost | None = None,
    ) -> "Tariff":
        """Multiply log-link models into a tariff: a frequency and a severity, or one model of cost.

        Parameters
        ----------
        *models : Model
            The fitted models, in any order. Each must be per unit of what another counts.
        tolerance : float, default 0.001
            The largest relative difference between a rate and the models' prediction.
        beyond : {"margin", "flat", "error"}, default "margin"
            What a curve does past the range of the data: follow the models for a margin and then give no
            price, stay flat, or give no price.
        data : frame or path, optional
            The portfolio, which stands in for the rows of saved models.
        exposure : str, optional
            The exposure column, where the models leave it open: the `x` of `offset(log(x))`, or one of
            several perils' columns that share a unit.
        claims_without_cost : {"nil", "average"}, optional
            Whether claims that the frequency counts and the severity lacks cost nothing, or the average.

        Returns
        -------
        Tariff

        Raises
        ------
        OptionError
            If the units of the models do not multiply to an amount per unit of exposure.
        DataError
            If the claim counts do not reconcile, or tables cannot hold the models.
        """
        return cls.from_perils(
            {"all": models},
            tolerance=tolerance,
            beyond=beyond,
            data=data,
            exposure=exposure,
            claims_without_cost=claims_without_cost,
        )

    @classmethod
    def from_perils(
        cls,
        perils: Perils,
        *,
        tolerance: float = 0.001,
        beyond: Extrapolation = "margin",
        data: Data | None = None,
        exposure: str | None = None,
        claims_without_cost: ClaimsWithoutCost | None = None,
    ) -> "Tariff":
        """Add perils into a tariff. Each peril is the product of its models.

        Parameters
        ----------
        perils : mapping of str to Model or sequence of Model
            The models of each peril, such as `{"theft": [frequency, severity], "fire": tweedie}`.
        tolerance, beyond, data, exposure, claims_without_cost
            As in `from_models`.

        Returns
        -------
        Tariff
            With several perils, its tables are named `theft/area` and so on.

        Raises
        ------
        OptionError
            If the perils are not per unit of the same exposure, or as in `from_models`.
        DataError
            As in `from_models`.
        """
        check_fraction("tolerance", tolerance)
        check_choice("beyond", beyond, get_args(Extrapolation))
        if claims_without_cost is not None:
            check_choice("claims_without_cost", claims_without_cost, get_args(ClaimsWithoutCost))
        models = _validate_perils(perils)
        context = TabulationContext(
            tolerance=tolerance,
            beyond=beyond,
            exposure=exposure,
            claims_without_cost=claims_without_cost,
            portfolio=open_portfolio(models, data),
            has_several_perils=len(models) > 1,
        )
        input_paths = [
            path for peril_models in models.values() for model in peril_models for path in model.input_paths
        ]
        input_paths += context.portfolio.paths if context.portfolio else ()
        return cls(build_plan(models, context), models, tuple(input_paths))

    @classmethod
    def read(cls, path: PathLike) -> "Tariff":
        """Open a saved tariff, or a workbook from `to_excel` with any edits made in it.

        Parameters
        ----------
        path : str or path
            A JSON or xlsx file of any released format version.

        Returns
        -------
        Tariff
            It has no models, so `refit` needs them again.

        Raises
        ------
        DataError
            If the file is not a complete tariff, or an edit is invalid.
        """
        is_workbook = Path(path).suffix.lower() in (".xlsx", ".xlsm")
        return cls(read_workbook(path) if is_workbook else read_json(path))

    @property
    def base_rate(self) -> float:
        """The rate where every relativity is 1, summed over the perils and before any fee."""
        return sum(self.base_rates.values())

    @property
    def base_rates(self) -> dict[str, float]:
        """Each peril's base rate. The only peril of `from_models` is named "all"."""
        return {peril.name: peril.base_rate for peril in self.plan.perils}

    @property
    def fee(self) -> float:
        """What `rebalance` adds to every rate for fixed expenses."""
        return self.plan.fee

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """Each table, with a column for each variable, then `exposure`, `indicated` and `relativity`."""
        return {name: DisplayFrame(table.to_frame()) for name, table in self.plan.tables.items()}

    @property
    def tolerance(self) -> float:
        """The largest relative difference from the models that was allowed."""
        return self.plan.tolerance

    @property
    def worst_error(self) -> float:
        """The largest relative difference from the models on any of their rows, before adjustments."""
        return self.plan.worst_error

    @property
    def reconciliation(self) -> pl.DataFrame:
        """Each peril against the experience that its models were fitted on, before adjustments.

        The columns are `peril, tariff_total, actual_total, claim_count, costed_claim_count, excess_loading`.
        The counts are given where the frequency and the severity differ. A total that needs rows may be null.
        """
        names = ["tariff_total", "actual_total", "claim_count", "costed_claim_count", "excess_loading"]
        perils = self.plan.perils
        columns = {name: [getattr(peril.reconciliation, name) for peril in perils] for name in names}
        return DisplayFrame(
            pl.DataFrame({"peril": [peril.name for peril in perils], **columns}).fill_nan(None)
        )

    @property
    def adjustments(self) -> list[str]:
        """The log: one sentence for each adjustment, in order."""
        return list(self.plan.adjustments)

    @property
    def columns(self) -> list[str]:
        """The columns that rating reads."""
        return list(self.plan.columns)

    @property
    def text_columns(self) -> list[str]:
        """The columns to read from files as text, so that 007 is not 7."""
        return self.plan.text_columns

    def rate(self, data: Data) -> FloatArray:
        """Price each row per unit of exposure.

        Parameters
        ----------
        data : frame, path or dict
            The policies, with the tariff's `columns`. A dict of single values is one quote.

        Returns
        -------
        numpy.ndarray
            One rate for each row.

        Raises
        ------
        DataError
            If a column is absent or a row has no price. The message names the table, the values and the rows.
        """
        return pricing.rate_data(self.plan, data)

    def explain(self, data: Data) -> pl.DataFrame:
        """Break each price down into its base rate, relativities and fee.

        Parameters
        ----------
        data : frame, path or dict
            Up to 10,000 policies, as in `rate`.

        Returns
        -------
        polars.DataFrame
            `row, table, value, relativity, rate`, where `rate` is the running product, ending in the price.

        Raises
        ------
        DataError
            If a row has no price, or there are too many rows.
        """
        return DisplayFrame(pricing.explain_rates(self.plan, data))

    def relativities(self, current: "Tariff | None" = None) -> pl.DataFrame:
        """List every base rate and cell, with its indicated and selected values.

        Parameters
        ----------
        current : Tariff, optional
            A tariff to compare with. It is moved to this one's base, so equal prices show equal values.

        Returns
        -------
        polars.DataFrame
            `table, level, exposure, indicated, selected`, and `current` if it is given.

        Raises
        ------
        OptionError
            If `current` is not a tariff.
        """
        if not isinstance(current, Tariff | None):
            raise OptionError("current must be a tariff. Open a saved one with Tariff.read(path).")
        return DisplayFrame(tabulate_relativities(self.plan, current.plan if current else None))

    def with_relativities(
        self,
        tables: Mapping[str, Mapping[Any, float]] | None = None,
        /,
        *,
        base_rate: float | Mapping[str, float] | None = None,
        **named: Mapping[Any, float],
    ) -> "Tariff":
        """Set relativities or base rates. `refit` keeps the tables that were set.

        Parameters
        ----------
        tables : mapping, optional
            New values by table and key, such as `{"area": {"F": 1.4}, "age:gender": {(21, "M"): 1.2}}`.
            A key is a level, a band or a number in it, a curve's point, or None for missing values.
        base_rate : float or mapping of str to float, optional
            The new base rate, by peril if there are several.
        **named
            Further tables by name, such as `area={"F": 1.4}`.

        Returns
        -------
        Tariff
            A new tariff, with the adjustment in its log.

        Raises
        ------
        OptionError
            If a table or cell does not exist, a value is not positive, or a cell is given two values.
        """
        if not isinstance(tables, Mapping | None):
            raise OptionError('Give relativities by table and level, as in {"area": {"A": 1.1}}.')
        if repeated := sorted(named.keys() & (tables or {}).keys()):
            raise OptionError(f"The table {repeated[0]} is given twice. Put its relativities in one dict.")
        plan = self.plan
        for name, relativities in {**(tables or {}), **named}.items():
            plan = adjustments.set_relativities(plan, name, relativities)
        return replace(self, plan=plan if base_rate is None else adjustments.set_base_rates(plan, base_rate))

    def cap(
        self, low: float | None = None, high: float | None = None, tables: str | Sequence[str] | None = None
    ) -> "Tariff":
        """Clip relativities to bounds. `refit` keeps the tables that changed.

        Parameters
        ----------
        low, high : float, optional
            The bounds on each relativity, such as 0.8 and 1.5. At least one is required.
        tables : str or sequence of str, optional
            The tables to change. The default is all.

        Returns
        -------
        Tariff
            A new tariff, with the adjustment in its log.

        Raises
        ------
        OptionError
            If a bound would flatten a whole table, or is evidently a premium or a percentage.
        """
        return replace(self, plan=adjustments.cap_relativities(self.plan, low, high, tables))

    def round(self, decimals: int = 2, tables: str | Sequence[str] | None = None) -> "Tariff":
        """Round relativities, with halves up.

        Parameters
        ----------
        decimals : int, default 2
            The number of decimals to keep, from 0 to 15.
        tables : str or sequence of str, optional
            The tables to change. The default is all.

        Returns
        -------
        Tariff
            A new tariff, with the adjustment in its log.

        Raises
        ------
        OptionError
            If a relativity would round to zero.
        """
        return replace(self, plan=adjustments.round_relativities(self.plan, decimals, tables))

    def refit(self, *models: "Model", perils: Perils | None = None, data: Data | None = None) -> "Tariff":
        """Keep the tables that were set or capped, and refit each peril's first model around them.

        Parameters
        ----------
        *models : Model
            The models with their rows, for a tariff that was read from a file.
        perils : mapping, optional
            The same for several perils, as in `from_perils`.
        data : frame or path, optional
            As in `from_models`. A model is always refitted on its own rows.

        Returns
        -------
        Tariff
            A new tariff, with the adjustment in its log.

        Raises
        ------
        OptionError
            If no table has been set, or the models or their rows are unavailable.
        """
        perils = {self.plan.perils[0].name: models} if models else perils
        peril_models = _validate_perils(perils) if perils else self.models
        return replace(
            self,
            plan=refitting.refit_plan(self.plan, peril_models, open_portfolio(peril_models, data)),
            models=peril_models,
        )

    def rebalance(
        self,
        data: Data,
        total: float | None = None,
        *,
        loss_ratio: float | None = None,
        losses: str | None = None,
        fixed_expense: float = 0.0,
        variable_expense: float = 0.0,
        exposure: str | None = None,
        frequency_weights: str | bool | None = None,
    ) -> "Tariff":
        """Scale the base rates so that the premium of a portfolio meets a target.

        With neither `total` nor `loss_ratio`, the premium covers the losses and the expenses.

        Parameters
        ----------
        data : frame or path
            The portfolio.
        total : float, optional
            The sum of exposure times rate to reach.
        loss_ratio : float, optional
            The ratio of losses to premium to reach, such as 0.65.
        losses : str, optional
            A column of losses. The default is the models' expected cost, with the excess over any `clip()`.
        fixed_expense : float, default 0
            The expense per unit of exposure. It becomes the tariff's `fee`, grossed up by `variable_expense`.
        variable_expense : float, default 0
            The expense as a fraction of premium.
        exposure : str, optional
            The exposure column, if it is not the one that the models were fitted with.
        frequency_weights : str or False, optional
            The column of policies in each row, if it is not the models' own. False counts each row once.

        Returns
        -------
        Tariff
            A new tariff, with the adjustment in its log.

        Raises
        ------
        OptionError
            If losses and expenses exceed the premium, or the expected cost does not estimate all losses.
        DataError
            If a column is absent or invalid, or a row has no price.
        """
        target = PremiumTarget(
            total=total,
            loss_ratio=loss_ratio,
            losses=losses,
            fixed_expense=fixed_expense,
            variable_expense=variable_expense,
        )
        return replace(self, plan=rebalance_plan(self.plan, data, target, exposure, frequency_weights))

    def impact(
        self,
        current: "Tariff | str",
        data: Data,
        *,
        exposure: str | None = None,
        frequency_weights: str | bool | None = None,
    ) -> Impact:
        """Compare this tariff's prices with current ones, policy by policy.

        Parameters
        ----------
        current : Tariff or str
            The current tariff, or a column of current premiums per unit of exposure.
        data : frame or path
            The portfolio.
        exposure : str, optional
            The exposure column, if it is not the one that the models were fitted with.
        frequency_weights : str or False, optional
            The column of policies in each row, if it is not the models' own. False counts each row once.

        Returns
        -------
        Impact
            The total change, its distribution, and `by(column)`.

        Raises
        ------
        OptionError
            If `current` is neither a tariff nor a column name.
        DataError
            If a column is absent or invalid, or a row has no price.
        """
        if not isinstance(current, Tariff | str):
            raise OptionError("current must be a tariff or the name of a column: impact(current, data).")
        current_prices = current if isinstance(current, str) else current.plan
        return compute_impact(self.plan, current_prices, data, exposure, frequency_weights)

    def save(self, path: PathLike) -> None:
        """Write the tariff as versioned JSON, which `Tariff.read` opens.

        Parameters
        ----------
        path : str or path
            The file to write. It is replaced atomically.

        Raises
        ------
        DataError
            If the file cannot be written, or is one of the tariff's inputs.
        """
        self._export("json", path)

    def to_excel(
        self, path: PathLike, quotes: Data | None = None, *, min_cell_policies: int = MIN_CELL_POLICIES
    ) -> None:
        """Write a workbook with a sheet for each table and a live calculator. `Tariff.read` opens it.

        Parameters
        ----------
        path : str or path
            The xlsx file to write.
        quotes : frame or path, optional
            Up to 1,000 policies for the calculator. The default is one typical policy.
        min_cell_policies : int, default 5
            A cell with fewer policies shows no exposure. 0 shows every cell.

        Raises
        ------
        DataError
            If the file cannot be written, or a level or expression does not fit in a sheet.
        """
        self._export("xlsx", path, quotes=quotes, min_cell_policies=min_cell_policies)

    def to_csv(
        self, folder: PathLike, *, for_spreadsheet: bool = False, min_cell_policies: int = MIN_CELL_POLICIES
    ) -> list[Path]:
        """Write a CSV file for each table, and `index.csv` with the base rates and the fee.

        Parameters
        ----------
        folder : str or path
            The output directory, which is created if necessary.
        for_spreadsheet : bool, default False
            Whether to put `'` before text that a spreadsheet would evaluate as a formula.
        min_cell_policies : int, default 5
            As in `to_excel`.

        Returns
        -------
        list of Path
            The files, with the index first.

        Raises
        ------
        DataError
            If a file cannot be written. No file changes then.
        """
        return list(
            self._export("csv", folder, for_spreadsheet=for_spreadsheet, min_cell_policies=min_cell_policies)
        )

    def to_sql(self, dialect: str = "duckdb", table: str = "policies", path: PathLike | None = None) -> str:
        """Return a query for every column of `table` and for `rate`, which is NULL where there is no price.

        Parameters
        ----------
        dialect : {"duckdb", "sqlite", "postgres", "sqlserver", "snowflake", "bigquery", "spark"}
            The database that will run the query.
        table : str, default "policies"
            The table of policies, with its schema if necessary.
        path : str or path, optional
            A file to write the query to.

        Returns
        -------
        str
            One SELECT statement.

        Raises
        ------
        OptionError
            If `dialect` or `table` is invalid.
        DataError
            If SQL cannot express a table's input.
        """
        return str(self._export("sql", path, dialect=dialect, table=table))

    def to_pmml(self, path: PathLike | None = None) -> str:
        """Return a PMML 4.4 model whose `predicted_rate` is missing where there is no price.

        Parameters
        ----------
        path : str or path, optional
            A file to write the document to.

        Returns
        -------
        str
            The XML document.

        Raises
        ------
        DataError
            If PMML cannot express a level or a table's input.
        """
        return str(self._export("pmml", path))

    def export(
        self,
        path: PathLike,
        *,
        dialect: str = "duckdb",
        table: str = "policies",
        min_cell_policies: int = MIN_CELL_POLICIES,
    ) -> None:
        """Write the format that the extension of `path` names.

        Parameters
        ----------
        path : str or path
            A file that ends in .json, .xlsx, .sql or .pmml, or a directory for CSV files.
        dialect, table : str
            As in `to_sql`.
        min_cell_policies : int, default 5
            As in `to_excel`.

        Raises
        ------
        OptionError
            If the extension names no format.
        DataError
            If the file cannot be written.
        """
        self._export(
            infer_export_format(path), path, dialect=dialect, table=table, min_cell_policies=min_cell_policies
        )

    def _export(self, export_format: str, path: PathLike | None, **options: Any) -> Any:
        writer = resolve_name(EXPORT_WRITERS[export_format])
        return writer(self.plan, path, WriterOptions(input_paths=self.input_paths, **options))

    def build_blocks(self, show_extremes: bool = True) -> list[DisplayBlock]:
        """Return the base rates, notes, tables (with their ranges, if `show_extremes`) and log."""
        plan = self.plan
        values: LabelledValues = {
            plan.format_base_label(peril).capitalize(): peril.base_rate for peril in plan.perils
        }
        values |= {"Fee": self.fee} if self.fee else {}
        values |= replace(plan, log=()).describe_plan()
        rows = []
        hints = []
        for name, table in plan.tables.items():
            form = " by ".join(type(axis).__name__.lower() for axis in table.axes)
            cells = len(table.relativities)
            rows.append((name, form, cells, np.nanmin(table.relativities), np.nanmax(table.relativities)))
            if cells > _LARGE_TABLE_CELLS and "curve" in form:
                hints.append(
                    f"{name} is large. A looser tolerance, such as 0.01, or band() makes it smaller."
                )
        tables = pl.DataFrame(rows, ["table", "form", "cells", "lowest", "highest"], orient="row")
        if not show_extremes:
            tables = tables.drop("lowest", "highest")
        steps: LabelledValues = {f"{number}.": text for number, text in enumerate(plan.adjustments, 1)}
        return [Heading("Tariff"), values, tables, *filter(None, [steps]), *hints]


def _validate_perils(perils: Perils) -> dict[str, Sequence["Model"]]:
    """Return each peril's models as a tuple, after checking that tables can represent their product."""
    if not (isinstance(perils, Mapping) and perils):
        raise OptionError(
            'Give the models by peril, as in {"theft": [frequency, severity], "fire": tweedie}.'
        )
    models_by_peril: dict[str, Sequence[Model]] = {}
    for name, models in perils.items():
        if str(name) in models_by_peril:
            raise OptionError(f"Two perils are named {name}. Rename one.")
        models_by_peril[str(name)] = tuple(models) if isinstance(models, Sequence) else (models,)
        check_tabular(models_by_peril[str(name)])
    return models_by_peril
