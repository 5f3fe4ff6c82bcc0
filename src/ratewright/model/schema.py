"""The format of a saved model. `storage` converts these records to and from the internal classes.

A field has the name of the internal attribute that it stores. That is also its key in users' files, unless
`field(name=...)` gives another. Never change or remove a key, and give a new field a default. Expressions and
formulas are stored as text.
"""

import math
from typing import Any, Literal

from msgspec import UNSET, UnsetType, field

from ratewright.core.warning_records import WarningCode
from ratewright.io.serialization import Record

VERSION = 2
# The means at which a user's family or link is evaluated, to recognise it later. None is 1, where all powers
# of the mean agree.
PROBE_MEANS = (-7.0, -0.4, 0.03, 0.27, 0.85, 2.9, 130.0, 41_000.0)


class FamilyRecord(Record):
    """A family. Only one with a shape parameter has `shape` and `estimated`.

    `custom` marks a user's subclass. The fit's has `probes`: variances and deviances at `PROBE_MEANS`.
    """

    name: str
    custom: bool
    shape: float | UnsetType | None = UNSET
    estimated: bool | UnsetType = UNSET
    probes: list[float] | UnsetType = UNSET


class LinkRecord(Record):
    """A link. `custom` marks a user's subclass, whose `probes` are its values at `PROBE_MEANS`."""

    name: str
    custom: bool
    probes: list[float] | UnsetType = UNSET


class PenaltyRecord(Record):
    """The value of `penalty=`. Only an elastic net has `l1_ratio`."""

    kind: str
    strength: float | None = None
    folds: int = 5
    path_length: int = 50
    select: str = "min"
    groups: str | None = None
    seed: int = 0
    weights: dict[str, float] = field(default_factory=dict)
    l1_ratio: float | UnsetType = UNSET


class ControlRecord(Record):
    """The solver's settings."""

    method: str = "auto"
    tolerance: float = 1e-9
    max_iterations: int = 200
    threads: int | None = None


class ColumnTypeRecord(Record):
    """The type of a column that the formula compares with a constant."""

    content: Literal["number", "date", "timestamp", "time", "month", "text"]
    is_text: bool = False
    levels: tuple[str, ...] = ()
    time_zone: str | None = None
    letters: str = ""


class SpecificationRecord(Record):
    """The value of the key "specification": the arguments of the fit."""

    formula: str
    family: FamilyRecord
    link: LinkRecord
    exposure: str | None = None
    offset: str | None = None
    weights: str | None = None
    frequency_weights: str | None = None
    trials: str | None = None
    penalty: PenaltyRecord | None = None
    missing: str = "error"
    base_level: str = "largest"
    control: ControlRecord = field(default_factory=ControlRecord)
    required_columns: tuple[str, ...] = field(default=(), name="complete")
    column_types: dict[str, ColumnTypeRecord] = field(default_factory=dict)
    needs_column_types: bool = False


class TermRecord(Record):
    """One term's variables and their codings."""

    label: str
    variables: tuple[str, ...]
    codings: tuple[Literal["contrast", "full", "steps"], ...]
    skipped_column_count: int = field(default=0, name="skip")
    exposure: tuple[float, ...] = ()


class DesignRecord(Record):
    """The terms, with the intercept first, and their variables."""

    all_terms: list[TermRecord] = field(name="blocks")
    variables: dict[str, Any]  # Each kind of term lists its keys in `Term.saved_keys`.


class MatrixRecord(Record):
    """A matrix without the leading zeros of its rows, which halves a triangular one."""

    column_count: int = field(name="columns")
    row_ends: list[list[float]]


class BoundRecord(Record):
    """A bound on the linear predictor."""

    eta: float
    margin: float


class EstimatesRecord(Record):
    """The coefficients, a factor of their covariance, and what identifies the estimable rows."""

    beta: list[float]
    covariance_factor: MatrixRecord = field(name="root")
    aliased: tuple[int, ...] = ()
    null_vector: list[float] | None = field(default=None, name="aliasing")
    separation_directions: tuple[list[float], ...] = field(default=(), name="directions")
    unseparated_null_vector: list[float] | None = field(default=None, name="leftover")
    active_bounds: tuple[BoundRecord, ...] = field(default=(), name="edges")


class ScoreDispersionRecord(Record):
    """The dispersion estimated from the scores."""

    value: float
    effective_row_count: float


class SolutionRecord(Record):
    """The estimates, with each coefficient's effective degrees of freedom."""

    estimates: EstimatesRecord
    column_edf: list[float] = field(name="freedom")
    deviance: float
    pearson: float
    score_dispersion: ScoreDispersionRecord | None = None


class FingerprintRecord(Record):
    """Totals and hashes that identify the training responses."""

    row_count: int = field(name="n")
    ordered_hash: int = field(name="ordered")
    unordered_hash: int = field(name="unordered")
    response_total: float = field(name="total")
    point_mass_count: int = field(name="masses")
    exposure: float


class LikelihoodRecord(Record):
    """The maximised log-likelihood and its dispersion."""

    value: float
    dispersion: float


class ShapeRecord(Record):
    """The confidence interval of an estimated shape parameter."""

    lower: float
    upper: float
    is_at_limit: bool = field(name="at_end")


class PenaltyResultRecord(Record):
    """The penalty strengths and the regularisation path."""

    strengths: dict[str, float]
    penalized_terms: tuple[str, ...] = field(name="penalised")
    selects_coefficients: bool = field(name="selects")
    path: dict[str, list[float]] = field(default_factory=dict)
    path_coefficients: list[list[float]] = field(default_factory=list)
    total_weight: float = field(default=math.nan, name="weight")
    strength_df: float = 0.0


class FrontierRecord(Record):
    """The models that `rw.auto` evaluated."""

    relativity_counts: tuple[int, ...] = field(name="relativities")
    deviance: tuple[float, ...]
    formulas: tuple[str, ...]
    chosen_index: int = field(name="chosen")


class WarningDetailsRecord(Record):
    """What a warning is about. Its `remedy` is the end of its text."""

    code: WarningCode
    terms: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    remedy: str = ""


class FitRecord(Record):
    """The value of the key "fit". A string in `likelihood` is the reason why there is none."""

    design: DesignRecord
    family: FamilyRecord
    solution: SolutionRecord
    fingerprint: FingerprintRecord = field(name="observed")
    null_deviance: float
    likelihood: LikelihoodRecord | str
    iterations: int
    shape: ShapeRecord | None = None
    penalty_result: PenaltyResultRecord | None = field(default=None, name="tuning")
    warnings: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    frontier: FrontierRecord | None = field(default=None, name="search")
    warning_details: list[WarningDetailsRecord] | None = None  # One for each of `warnings`.
