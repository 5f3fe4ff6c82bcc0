"""Saving and loading a model: conversion between the internal classes and the records of `schema`."""

from collections.abc import Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from msgspec import UNSET
from msgspec.structs import asdict

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import DataError
from ratewright.core.warning_records import WarningRecord
from ratewright.design.column_types import ColumnType
from ratewright.design.design_info import DesignInfo, TermInfo
from ratewright.design.terms.records import decode_term, encode_term
from ratewright.families import FAMILIES
from ratewright.families.base import Family, ShapedFamily
from ratewright.families.links import LINKS, Link
from ratewright.formula.syntax import parse_formula
from ratewright.formula.terms import expand_formula
from ratewright.io.atomic_writes import PathLike
from ratewright.io.serialization import Record, decode_record, open_record, write_record
from ratewright.linalg.covariance import DenseCovariance
from ratewright.model import schema
from ratewright.model.fingerprint import ResponseFingerprint
from ratewright.model.fit_result import FitResult, Frontier
from ratewright.model.schema_validation import check_fit_result
from ratewright.model.specification import Specification
from ratewright.optimize.barrier import PredictorBound
from ratewright.optimize.control import Control
from ratewright.optimize.fit_statistics import ScoreDispersion
from ratewright.optimize.likelihood import Likelihood
from ratewright.optimize.shape import ShapeEstimate
from ratewright.optimize.solution import Estimates, Solution
from ratewright.penalties.result import PenaltyResult
from ratewright.penalties.specs import PENALTIES, ElasticNet, PenaltySpec

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

# The covariance factor of the largest model. A short file must not be able to ask for more memory.
MAX_MATRIX_ENTRIES = 10_000**2
# Allows for the rounding of another platform, or of an algebraically equal formula.
PROBE_TOLERANCE = 1e-9

R = TypeVar("R", bound=Record)
T = TypeVar("T", bound="DataclassInstance")


def save_model(spec: Specification, result: FitResult, path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Write a model file, unless `path` is one of the `inputs`."""
    arguments = _encode_specification(spec)
    fit = _encode_fit(result)
    if fit.family.custom:
        fit.family.probes = _probe_family(result.family)
    if arguments.link.custom:
        arguments.link.probes = _probe_link(spec.link, result.family)
    write_record(path, "model", schema.VERSION, {"specification": arguments, "fit": fit}, inputs)


def load_model(
    path: PathLike, custom_family: Family | None, custom_link: Link | None
) -> tuple[Specification, FitResult]:
    """Read and validate a model file. A user's family or link must be passed in, as the file has no code."""
    with open_record(path, "model", schema.VERSION) as content:
        arguments = decode_record(content["specification"], schema.SpecificationRecord)
        fit = decode_record(content["fit"], schema.FitRecord)
        family = _decode_family(arguments.family, custom_family, path)
        link = _find_component("link", arguments.link, LINKS, custom_link, path)
        spec = _decode_specification(arguments, family, link)
        result = _decode_fit(fit, _decode_family(fit.family, custom_family, path))
        check_fit_result(result, len(spec.formula.terms))
        if fit.family.probes is not UNSET:
            _check_probes("family", _probe_family(result.family), fit.family.probes, path)
        if arguments.link.probes is not UNSET:
            _check_probes("link", _probe_link(link, result.family), arguments.link.probes, path)
        return spec, result


def _select_probe_means(family: Family) -> FloatArray:
    low, high = family.bounds
    return np.array([mean for mean in schema.PROBE_MEANS if low < mean < high] or [(low + high) / 2])


@np.errstate(all="ignore")
def _probe_family(family: Family) -> list[float]:
    means = _select_probe_means(family)
    return [*map(float, np.r_[family.variance(means), family.deviance(np.roll(means, 1), means)])]


@np.errstate(all="ignore")
def _probe_link(link: Link, family: Family) -> list[float]:
    return [*map(float, link.link(_select_probe_means(family)))]


def _check_probes(parameter: str, actual: list[float], expected: list[float], path: PathLike) -> None:
    if len(actual) != len(expected) or not np.allclose(actual, expected, PROBE_TOLERANCE, 0, equal_nan=True):
        raise DataError(
            f"The {parameter} given has the name of the one in {path}, but computes different values. Pass "
            f"the {parameter} that the model was fitted with, with the same parameters."
        )


def _to_record(value: object, record_type: type[R], **converted: Any) -> R:
    """Return a record with the `converted` fields, and the attributes of `value` for its other fields."""
    names = [name for name in record_type.__struct_fields__ if name not in converted]
    return record_type(**{name: getattr(value, name) for name in names}, **converted)


def _from_record(record: Record, target_type: type[T], **converted: Any) -> T:
    """Return a dataclass with the `converted` fields, and those of `record` for its other fields."""
    names = [field.name for field in fields(target_type) if field.name not in converted]
    return target_type(**{name: getattr(record, name) for name in names}, **converted)


def _encode_specification(spec: Specification) -> schema.SpecificationRecord:
    return _to_record(
        spec,
        schema.SpecificationRecord,
        formula=str(spec.formula),
        family=_encode_family(spec.family),
        link=schema.LinkRecord(spec.link.name, LINKS.get(spec.link.name) != spec.link),
        penalty=spec.penalty and _encode_penalty(spec.penalty),
        control=_to_record(spec.control, schema.ControlRecord),
        column_types={
            name: _to_record(column, schema.ColumnTypeRecord) for name, column in spec.column_types.items()
        },
    )


def _decode_specification(record: schema.SpecificationRecord, family: Family, link: Link) -> Specification:
    return _from_record(
        record,
        Specification,
        formula=expand_formula(*parse_formula(record.formula)),
        family=family,
        link=link,
        penalty=record.penalty and _decode_penalty(record.penalty),
        control=_from_record(record.control, Control),
        column_types={name: _from_record(column, ColumnType) for name, column in record.column_types.items()},
    )


def _encode_family(family: Family) -> schema.FamilyRecord:
    is_custom = type(FAMILIES.get(family.name)) is not type(family)
    if shape := family.shape:
        return schema.FamilyRecord(family.name, is_custom, shape.value, shape.estimated)
    return schema.FamilyRecord(family.name, is_custom)


def _decode_family(record: schema.FamilyRecord, custom: Family | None, path: PathLike) -> Family:
    family: Family = _find_component("family", record, FAMILIES, custom, path)
    if not isinstance(family, ShapedFamily):
        return family
    if record.shape is UNSET or record.estimated is UNSET:
        raise KeyError("shape")
    return family.with_shape(record.shape, record.estimated).to_named_family()


def _find_component(
    parameter: str,
    record: schema.FamilyRecord | schema.LinkRecord,
    built_in: dict[str, Any],
    custom: Any,
    path: PathLike,
) -> Any:
    """Return the built-in family or link that `record` names, or the user's `custom` one."""
    if not record.custom:
        return built_in[record.name]
    if custom is None or custom.name != record.name:
        raise DataError(
            f"{path} uses your own {parameter} {record.name!r}. Pass it: rw.load(path, {parameter}=...)."
        )
    return custom


def _encode_penalty(penalty: PenaltySpec) -> schema.PenaltyRecord:
    has_l1_ratio = isinstance(penalty, ElasticNet) or type(penalty) is PenaltySpec
    return _to_record(
        penalty,
        schema.PenaltyRecord,
        kind=next((name for name, cls in PENALTIES.items() if isinstance(penalty, cls)), "elastic_net"),
        weights=dict(penalty.weights),
        l1_ratio=penalty.l1_ratio if has_l1_ratio else UNSET,
    )


def _decode_penalty(record: schema.PenaltyRecord) -> PenaltySpec:
    options = {name: value for name, value in asdict(record).items() if name != "kind" and value is not UNSET}
    return PENALTIES[record.kind](**options)


def _encode_fit(fit: FitResult) -> schema.FitRecord:
    likelihood = fit.likelihood
    return _to_record(
        fit,
        schema.FitRecord,
        design=_encode_design(fit.design),
        family=_encode_family(fit.family),
        solution=_encode_solution(fit.solution),
        fingerprint=_to_record(fit.fingerprint, schema.FingerprintRecord),
        likelihood=likelihood
        if isinstance(likelihood, str)
        else _to_record(likelihood, schema.LikelihoodRecord),
        shape=fit.shape and _to_record(fit.shape, schema.ShapeRecord),
        penalty_result=fit.penalty_result and _to_record(fit.penalty_result, schema.PenaltyResultRecord),
        frontier=fit.frontier and _to_record(fit.frontier, schema.FrontierRecord),
        warnings=tuple(map(str, fit.warnings)),
        warning_details=[_to_record(warning, schema.WarningDetailsRecord) for warning in fit.warnings],
    )


def _decode_fit(record: schema.FitRecord, family: Family) -> FitResult:
    likelihood = record.likelihood
    return _from_record(
        record,
        FitResult,
        design=_decode_design(record.design),
        family=family,
        solution=_decode_solution(record.solution),
        fingerprint=_from_record(record.fingerprint, ResponseFingerprint),
        likelihood=likelihood if isinstance(likelihood, str) else _from_record(likelihood, Likelihood),
        shape=record.shape and _from_record(record.shape, ShapeEstimate),
        penalty_result=record.penalty_result and _from_record(record.penalty_result, PenaltyResult),
        frontier=record.frontier and _from_record(record.frontier, Frontier),
        warnings=_decode_warnings(record),
    )


def _decode_warnings(record: schema.FitRecord) -> tuple[WarningRecord, ...]:
    if record.warning_details is None:
        return tuple(_migrate_warning(text, record.design) for text in record.warnings)
    return tuple(
        _from_record(details, WarningRecord, problem=text.removesuffix(f" {details.remedy}"))
        for text, details in zip(record.warnings, record.warning_details, strict=True)
    )


def _migrate_warning(text: str, design: schema.DesignRecord) -> WarningRecord:
    """Classify a text-only warning of an earlier file, so that a report can withhold a stated outcome."""
    terms = tuple(term.label for term in design.all_terms if term.label in text)
    if text.startswith("There are no claims in"):
        return WarningRecord("no_claims", text, terms=terms)
    if text.startswith("Separation"):
        return WarningRecord("separation", text, terms=terms)
    return WarningRecord("unclassified", text)


def _encode_design(design: DesignInfo) -> schema.DesignRecord:
    return schema.DesignRecord(
        [_to_record(term, schema.TermRecord) for term in design.all_terms],
        {label: encode_term(variable) for label, variable in design.variables.items()},
    )


def _decode_design(record: schema.DesignRecord) -> DesignInfo:
    return DesignInfo(
        tuple(_from_record(term, TermInfo) for term in record.all_terms),
        {label: decode_term(content) for label, content in record.variables.items()},
    )


def _encode_solution(solution: Solution) -> schema.SolutionRecord:
    """Return the solution's record. It keeps the arrays, which `write_record` converts to lists."""
    estimates = solution.estimates
    score = solution.score_dispersion
    return _to_record(
        solution,
        schema.SolutionRecord,
        estimates=_to_record(
            estimates,
            schema.EstimatesRecord,
            covariance_factor=_encode_matrix(estimates.covariance.to_dense_factor()),
            active_bounds=tuple(_to_record(bound, schema.BoundRecord) for bound in estimates.active_bounds),
        ),
        score_dispersion=score and _to_record(score, schema.ScoreDispersionRecord),
    )


def _decode_solution(record: schema.SolutionRecord) -> Solution:
    return _from_record(
        record,
        Solution,
        estimates=_decode_estimates(record.estimates),
        column_edf=np.array(record.column_edf),
        score_dispersion=record.score_dispersion and _from_record(record.score_dispersion, ScoreDispersion),
    )


def _decode_estimates(record: schema.EstimatesRecord) -> Estimates:
    return Estimates(
        np.array(record.beta),
        DenseCovariance(_decode_matrix(record.covariance_factor)),
        record.aliased,
        None if record.null_vector is None else np.array(record.null_vector),
        tuple(map(np.array, record.separation_directions)),
        None if record.unseparated_null_vector is None else np.array(record.unseparated_null_vector),
        tuple(_from_record(bound, PredictorBound) for bound in record.active_bounds),
    )


def _encode_matrix(matrix: FloatArray) -> schema.MatrixRecord:
    return schema.MatrixRecord(matrix.shape[1], [np.trim_zeros(row, "f").tolist() for row in matrix])


def _decode_matrix(record: schema.MatrixRecord) -> FloatArray:
    row_count = len(record.row_ends)
    if not 0 <= record.column_count <= row_count or row_count * record.column_count > MAX_MATRIX_ENTRIES:
        raise ValueError(
            f"a matrix of {row_count:,} by {record.column_count:,} is beyond "
            f"the limit of {MAX_MATRIX_ENTRIES:,} numbers"
        )
    matrix = np.zeros((row_count, record.column_count))
    for row, row_end in zip(matrix, record.row_ends, strict=True):
        row[record.column_count - len(row_end) :] = row_end
    return matrix
