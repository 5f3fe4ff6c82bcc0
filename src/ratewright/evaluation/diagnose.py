"""`rw.diagnose`: running the checks of a fitted model, and collecting their findings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field

import polars as pl

from ratewright.core.display import Displayable, DisplayBlock, DisplayFrame, Heading
from ratewright.core.errors import OptionError
from ratewright.evaluation.comparability import check_model
from ratewright.evaluation.diagnostics.finding import Finding
from ratewright.evaluation.diagnostics.mean_checks import check_balance, check_link, check_patterns
from ratewright.evaluation.diagnostics.stability_checks import (
    check_associations,
    check_influence,
    check_thin_levels,
)
from ratewright.evaluation.diagnostics.variance_checks import check_variance
from ratewright.evaluation.labels import get_factors, get_predictor_names
from ratewright.evaluation.one_way import predict_with_columns, sum_one_ways, tabulate_one_way
from ratewright.model.balance import measure_imbalance
from ratewright.model.model import Model

# The tests are asymptotic, and need this many residual degrees of freedom.
MIN_DF_RESIDUAL = 20
# A fit is exact, up to rounding, if Pearson's statistic is below this fraction of the null deviance.
EXACT_FIT_TOLERANCE = 1e-12
NO_ROWS = "The model has no rows, so only associations were checked. Load it with rw.load(path, data)."


@dataclass(frozen=True, repr=False)
class Diagnosis(Displayable):
    """The result of `rw.diagnose`. `len` counts its findings, and a loop yields them.

    Attributes
    ----------
    findings : tuple of Finding
        The problems that were detected.
    skipped : str or None
        What could not be checked, and why.
    one_ways : dict of polars.DataFrame
        Actual against expected by each factor, and by each column that was searched for a pattern.
    """

    findings: tuple[Finding, ...]
    skipped: str | None = None
    one_ways: Mapping[str, pl.DataFrame] = field(default_factory=dict, compare=False)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)

    @property
    def table(self) -> pl.DataFrame:
        """The findings, one a row, with a column for each attribute of `Finding`."""
        return DisplayFrame(list(map(asdict, self)), dict.fromkeys(Finding.__annotations__, pl.String))

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the numbered findings, for display."""
        lines = [
            f"{number}. {item.finding} {item.evidence} {item.remedy}" for number, item in enumerate(self, 1)
        ]
        return [
            Heading("Diagnosis"),
            *(lines or ["The checks found nothing."]),
            *filter(None, [self.skipped]),
        ]


def diagnose(model: Model, columns: Sequence[str] = ()) -> Diagnosis:
    """Check a model's mean, variance and stability on its training rows.

    Parameters
    ----------
    model : Model
        A fitted model. If it has no rows, only the associations between its terms are checked.
    columns : list of str, optional
        Columns to search for a pattern in the residuals, besides the model's inputs and exposure.

    Returns
    -------
    Diagnosis
        The findings, each with its evidence and a remedy.

    Raises
    ------
    OptionError
        If `model` is not a model, or `columns` is a frame.
    DataError
        If one of `columns` is not in the data, or has too many labels to tabulate.

    Examples
    --------
    >>> policies = rw.datasets.motor(50_000)
    >>> model = rw.glm("claims ~ area + age", policies, family="poisson", exposure="exposure")
    >>> [(finding.check, finding.subject) for finding in rw.diagnose(model, ["bonus", "colour"])]
    [('dispersion', 'claims'), ('pattern', 'age'), ('pattern', 'bonus')]
    """
    return run_checks(model, columns, 0)


def run_checks(model: Model, columns: Sequence[str], min_cell_policies: int) -> Diagnosis:
    """Return what `diagnose` does, without the experience of cells under `min_cell_policies`."""
    check_model(model)
    columns = [columns] if isinstance(columns, str) else columns
    if hasattr(columns, "shape") and len(columns.shape) > 1:
        raise OptionError(
            "diagnose takes names of columns, not data. For new rows, use rw.validate(model, data)."
        )
    with model.configure_numerics():
        if model.source is None:
            return Diagnosis(tuple(check_associations(model)), NO_ROWS)
        model_columns = [*get_factors(model), *get_predictor_names(model)]
        chunks, names = predict_with_columns(model, None, [*model_columns, *columns])
        totals = sum_one_ways(model, chunks, names.values(), optional=model_columns)
        tables = {
            name: tabulate_one_way(model, name, levels, min_cell_policies) for name, levels in totals.items()
        }
        design_findings = (*check_thin_levels(model, totals, min_cell_policies), *check_associations(model))
        if (
            model.df_residual < MIN_DF_RESIDUAL
            or not model.pearson_chi2 > EXACT_FIT_TOLERANCE * model.null_deviance
        ):
            return Diagnosis(design_findings, "The fit leaves too little residual variation to test.", tables)
        imbalance = measure_imbalance(model, chunks)
        skipped = "The link was not tested, because shrinkage bends it." if model.penalty_result else None
        findings = (
            *check_balance(model, imbalance),
            *check_variance(model, chunks),
            *check_patterns(model, tables, imbalance or 1.0),
            *([] if skipped else check_link(model, chunks)),
            *check_influence(model, chunks, min_cell_policies),
            *design_findings,
        )
    return Diagnosis(findings, skipped, tables)
