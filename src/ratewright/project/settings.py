"""The schema of the project file: a dataclass for each section, and the checks that need no data."""

import tomllib
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Literal, cast

from ratewright.core.errors import DataError, OptionError
from ratewright.core.option_checks import check_choice
from ratewright.core.options import (
    MIN_CELL_POLICIES,
    AutoOptions,
    ExportOptions,
    ModelOptions,
    PenaltyOptions,
    ReadingOptions,
    RebalancingOptions,
    SplitOptions,
    StepOptions,
    TabulationOptions,
)
from ratewright.core.suppression import check_min_cell_policies
from ratewright.io.serialization import check_file
from ratewright.project.toml_conversion import convert_value
from ratewright.rating.export.registry import EXPORT_WRITERS
from ratewright.rating.export.sql import get_dialect

MAX_BYTES = 10 << 20


@dataclass(frozen=True, kw_only=True)
class DataSection(ReadingOptions):
    """`[data]`: the file, and a condition on its rows."""

    path: str
    where: str | None = None


@dataclass(frozen=True, kw_only=True)
class PenaltySection(PenaltyOptions):
    """A model's `penalty`."""

    kind: str
    weights: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class AutoSection(AutoOptions):
    """A model's `auto`."""

    monotone: dict[str, str] | None = None


@dataclass(frozen=True, kw_only=True)
class CandidateSection(ModelOptions):
    """`candidates.NAME`: the options that differ from the model's. None inherits the model's value."""

    formula: str | None = None  # type: ignore[assignment]
    family: str | None = None  # type: ignore[assignment]
    missing: str | None = None  # type: ignore[assignment]
    base_level: str | None = None  # type: ignore[assignment]
    penalty: PenaltySection | None = None


@dataclass(frozen=True, kw_only=True)
class ModelSection(ModelOptions):
    """`[models.NAME]`: a model, its candidates, and how to select among them."""

    penalty: PenaltySection | None = None
    where: str | None = None
    auto: AutoSection | None = None
    candidates: dict[str, CandidateSection] = field(default_factory=dict)
    criterion: Literal["aic", "aicc", "bic", "qaic", "cross_validation"] = "aic"
    folds: int = PenaltyOptions.folds
    step: StepOptions | None = None


@dataclass(frozen=True, kw_only=True)
class CapSection:
    """An item of `tariff.cap`: the arguments of `Tariff.cap`."""

    low: float | None = None
    high: float | None = None
    tables: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class RebalanceSection(RebalancingOptions):
    """`tariff.rebalance`."""

    exposure: str | None = None


@dataclass(frozen=True, kw_only=True)
class ImpactSection:
    """`tariff.impact`: the current prices, as a column or a tariff file, and the columns to segment by."""

    premium: str = ""
    tariff: str = ""
    by: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.premium) == bool(self.tariff):
            raise OptionError("give either tariff.impact.premium or tariff.impact.tariff.")


@dataclass(frozen=True, kw_only=True)
class TariffSection(TabulationOptions):
    """`[tariff]`: its models, and the adjustments in the order in which they apply."""

    models: tuple[str, ...] = ()
    perils: dict[str, tuple[str, ...]] = field(default_factory=dict)
    relativities: dict[str, dict[str, float]] = field(default_factory=dict)
    cap: tuple[CapSection, ...] = ()
    refit: bool = False
    round: int | None = None
    rebalance: RebalanceSection | None = None
    impact: ImpactSection | None = None

    def __post_init__(self) -> None:
        if bool(self.models) == bool(self.perils):
            raise OptionError("give either tariff.models or tariff.perils.")

    @property
    def models_by_peril(self) -> dict[str, tuple[str, ...]]:
        """The names of each peril's models."""
        return self.perils or {"all": self.models}


@dataclass(frozen=True, kw_only=True)
class OutputSection:
    """`[output]`: the directory, and the files to write there."""

    folder: str = "results"
    reports: bool = True
    tariff: tuple[str, ...] = ("json", "xlsx")
    sql_dialect: str = ExportOptions.dialect
    sql_table: str = ExportOptions.table
    min_cell_policies: int = MIN_CELL_POLICIES

    def __post_init__(self) -> None:
        for export_format in self.tariff:
            check_choice("output.tariff", export_format, EXPORT_WRITERS)
        get_dialect(self.sql_dialect)
        check_min_cell_policies(self.min_cell_policies)


@dataclass(frozen=True, kw_only=True)
class Project:
    """The top level of a project file."""

    data: DataSection
    models: dict[str, ModelSection]
    title: str = "Pricing study"
    split: SplitOptions | None = None
    tariff: TariffSection | None = None
    output: OutputSection = field(default_factory=OutputSection)

    def __post_init__(self) -> None:
        if not self.models:
            raise OptionError("there are no models. Add one, as [models.frequency].")
        if self.tariff:
            for name in chain.from_iterable(self.tariff.models_by_peril.values()):
                check_choice("a model of the tariff", name, self.models)


def read_project(path: Path) -> Project:
    """Read and validate the project file at `path`."""
    try:
        check_file(path, MAX_BYTES)
        return cast(Project, convert_value(tomllib.loads(path.read_text(encoding="utf-8-sig")), Project))
    except OptionError as error:
        raise OptionError(f"In {path}, {error}") from error
    except (OSError, UnicodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise DataError(f"Cannot read {path}: {error}. It must be TOML, saved as UTF-8.") from error
