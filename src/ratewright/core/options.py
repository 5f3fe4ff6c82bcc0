"""The option schemas: the name, type, default and help text of each option, defined once.

The command line builds its flags from these classes, and the project file its sections. The Python functions
keep explicit signatures, which tests compare with the classes. A default of None means that the option is not
passed on. This module imports no numerical library, so that `ratewright --help` stays fast.
"""

from dataclasses import dataclass, fields
from typing import Any, Literal

# By default, a report or workbook shows no experience for a cell with fewer policies.
MIN_CELL_POLICIES = 5

Extrapolation = Literal["margin", "flat", "error"]
ClaimsWithoutCost = Literal["nil", "average"]


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """The options of `rw.read`.

    Parameters
    ----------
    sheet
        The sheet of a workbook.
    encoding
        The encoding of a text file, such as cp1252.
    separator
        The character between cells, if the file is ambiguous.
    decimal
        The decimal mark, if the file is ambiguous.
    date_order
        The order of day, month and year, such as dmy.
    earliest_year
        The first of the 100 years that two-digit years stand for, such as 1930.
    text
        A column to read as text, such as one of codes. Repeat for more.
    """

    sheet: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    earliest_year: int | None = None
    text: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The options of `rw.glm`, with the shape parameters of its families.

    Parameters
    ----------
    formula
        Such as "claims ~ area + band(age, [25, 60])".
    family
        Such as poisson, negative_binomial, gamma, inverse_gaussian, lognormal, tweedie or binomial.
    link
        identity, log, logit, probit, cloglog, inverse, inverse_squared or sqrt.
    theta
        Fix the negative binomial's theta.
    power
        Fix the Tweedie power.
    exposure
        A column whose log is an offset.
    offset
        A column added on the link scale.
    weights
        A column of prior weights, such as claim counts for average severity.
    frequency_weights
        A column that says how many identical rows each row stands for.
    trials
        A column of binomial totals.
    missing
        error or drop.
    base_level
        largest or first.
    """

    formula: str
    family: str
    link: str | None = None
    theta: float | None = None
    power: float | None = None
    exposure: str | None = None
    offset: str | None = None
    weights: str | None = None
    frequency_weights: str | None = None
    trials: str | None = None
    missing: str = "error"
    base_level: str = "largest"


@dataclass(frozen=True)
class ControlOptions:
    """The fields of `rw.Control`, which adds their checks.

    Parameters
    ----------
    method
        auto, newton or fisher.
    tolerance
        The error left in the estimates, in about standard errors.
    max_iterations
        The maximum number of Newton steps.
    threads
        The number of threads: all cores, unless given.
    """

    method: str = "auto"
    tolerance: float = 1e-9
    max_iterations: int = 200
    threads: int | None = None


@dataclass(frozen=True, kw_only=True)
class PenaltyOptions:
    """The options of `rw.Lasso`, `rw.Ridge`, `rw.ElasticNet` and `rw.GroupLasso`.

    Parameters
    ----------
    strength
        On glmnet's scale. Chosen from the data unless given.
    l1_ratio
        The elastic net's share of lasso.
    select
        How the strength is chosen: min, 1se, aic or bic.
    folds
        The number of cross-validation folds.
    groups
        A column whose values stay together in a fold.
    path_length
        The number of strengths to try.
    seed
        Seeds the folds.
    """

    strength: float | None = None
    l1_ratio: float | None = None
    select: str = "min"
    folds: int = 5
    groups: str | None = None
    path_length: int = 50
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class AutoOptions:
    """The options of `rw.auto`.

    Parameters
    ----------
    max_relativities
        The maximum number of relativities in the tariff.
    force
        A variable or interaction (a:b) to keep. Repeat for more.
    forbid
        A variable or interaction to leave out. Repeat for more.
    min_exposure
        The minimum exposure in a band.
    max_order
        The maximum number of variables in one table: 1, 2 or 3.
    current
        A column of the current tariff's rates, to start from.
    seed
        Seeds the choice of validation rows.
    """

    max_relativities: int = 1000
    force: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    min_exposure: float | None = None
    max_order: int = 3
    current: str | None = None
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class StepOptions:
    """The options of `rw.step`.

    Parameters
    ----------
    upper
        The terms that may enter, such as "(area + age + gender)^2". A dot stands for the formula's terms.
    lower
        The terms that must stay.
    direction
        both, backward or forward.
    criterion
        aic, aicc or bic. Quasi families use the quasi version.
    """

    upper: str | None = None
    lower: str | None = None
    direction: str = "both"
    criterion: str = "aic"


@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    """The options of `rw.split`.

    Parameters
    ----------
    test_size
        The fraction of the rows to hold out.
    groups
        A column whose values stay together.
    stratify
        A column whose values keep their proportions in both parts.
    time
        A column whose latest values are held out.
    seed
        Seeds the assignment of rows.
    """

    test_size: float = 0.2
    groups: str | None = None
    stratify: str | None = None
    time: str | None = None
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class TabulationOptions:
    """The options of `Tariff.from_models` and `Tariff.from_perils`.

    Parameters
    ----------
    tolerance
        The maximum relative error of a tabulated curve against the models.
    beyond
        Past the data, a curve follows the models for a margin, stays flat, or gives no price.
    exposure
        The exposure column: the x of offset(log(x)), or the one that the data have for a saved tariff.
    claims_without_cost
        Whether claims that the frequency counts and the severity lacks cost nothing, or the average.
    """

    tolerance: float = 0.001
    beyond: Extrapolation = "margin"
    exposure: str | None = None
    claims_without_cost: ClaimsWithoutCost | None = None


@dataclass(frozen=True, kw_only=True)
class RebalancingOptions:
    """The options of `Tariff.rebalance` that set the total premium.

    Parameters
    ----------
    total
        The total premium to reach.
    loss_ratio
        The loss ratio to reach, such as 0.65.
    losses
        A column of losses to use instead of the models' expected losses.
    fixed_expense
        Expenses per unit of exposure.
    variable_expense
        Expenses as a share of premium, such as 0.2.
    """

    total: float | None = None
    loss_ratio: float | None = None
    losses: str | None = None
    fixed_expense: float = 0.0
    variable_expense: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """The options of `Tariff.export`.

    Parameters
    ----------
    dialect
        The SQL dialect: duckdb, sqlite, postgres, sqlserver, snowflake, bigquery or spark.
    table
        The table that the SQL reads.
    min_cell_policies
        A workbook shows no exposure for a cell with fewer policies. 0 shows all.
    """

    dialect: str = "duckdb"
    table: str = "policies"
    min_cell_policies: int = MIN_CELL_POLICIES


def build_keywords(options: Any, schema: type | None = None) -> dict[str, Any]:
    """Return the options that are not None, as keyword arguments.

    With `schema`, a base class of `options`, return only the options that it defines.
    """
    values = {field.name: getattr(options, field.name) for field in fields(schema or options)}
    return {name: value for name, value in values.items() if value is not None}
