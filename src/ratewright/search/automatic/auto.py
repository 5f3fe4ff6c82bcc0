"""`rw.auto`: from raw columns to a model of bands, groups and tables."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ratewright.core.arrays import IntArray
from ratewright.core.errors import OptionError, emit_warning
from ratewright.core.option_checks import check_seed
from ratewright.design.matrix_encoder import CodedVariable, combine_codes
from ratewright.design.model_frame import ModelFrame
from ratewright.families.base import Family
from ratewright.io.open_source import Data, open_data_source
from ratewright.matrix.design_chunk import Response
from ratewright.model.fit_result import FitResult
from ratewright.model.fitting import FitContext, configure_numerics, prepare_fit
from ratewright.model.model import Model, fit_model
from ratewright.model.predictor import Predictor
from ratewright.model.specification import build_specification
from ratewright.resampling.row_hashes import hash_to_uniform
from ratewright.resampling.splitter import Splitter
from ratewright.search.automatic.backfitting import Backfitter, BinnedRows
from ratewright.search.automatic.bins import BinnedVariable, bin_variable, find_raw_columns
from ratewright.search.automatic.constraints import SearchConstraints
from ratewright.search.automatic.current_tariff import format_current_terms
from ratewright.search.automatic.frontier import search_frontier, split_rows
from ratewright.tariff.tariff import Tariff

# With more rows, the search uses a sample of this size. The final fit uses all.
MAX_SEARCH_ROWS = 2_000_000
# Any positive exposure is enough, unless the user sets a minimum.
DEFAULT_MIN_EXPOSURE = 1e-300


def auto(
    formula: str,
    data: Data,
    *,
    family: str | Family,
    max_relativities: int = 1_000,
    force: Iterable[str] = (),
    forbid: Iterable[str] = (),
    monotone: Mapping[str, str] | None = None,
    min_exposure: float | None = None,
    max_order: int = 3,
    current: str | Tariff | None = None,
    seed: int = 0,
    groups: str | None = None,
    time: str | None = None,
    **options: Any,
) -> Model:
    """Band numbers, merge levels, shrink large factors, drop useless columns and find interactions.

    Parameters
    ----------
    formula : str
        The response and the columns to consider, as in "claims ~ age + area". A term that is already shaped,
        such as a band or a spline, stays as it is.
    data : DataFrame, dict or path
        The rows, in any form that `rw.glm` takes.
    family : str or Family
        The distribution of the response, as for `rw.glm`.
    max_relativities : int, default 1000
        The maximum number of cells in the tables that the search adds.
    force, forbid : list of str
        Columns and interactions, such as "age:gender", that must be in the model, or may not be.
    monotone : dict, optional
        "increasing" or "decreasing", by numeric column. Such a column enters no interaction.
    min_exposure : float, optional
        The minimum exposure in a band or group.
    max_order : {1, 2, 3}, default 3
        The maximum number of variables in one table.
    current : Tariff or str, optional
        The current tariff, or a column of its rates. The model then adjusts it.
    seed : int, default 0
        The seed of the validation folds.
    groups : str, optional
        A column, such as the policy number, whose rows stay in one validation fold.
    time : str, optional
        A column of dates or numbers. Each validation period is predicted from the earlier ones.
    **options
        Other options of `rw.glm`, such as `exposure` and `weights`, except `penalty`.

    Returns
    -------
    Model
        The chosen formula, fitted to all rows. Its `frontier` lists the other models that were considered.

    Raises
    ------
    OptionError
        If an option is invalid, the formula has no plain column or no intercept, or `force` or `forbid`
        cannot be satisfied.
    DataError
        If the rows cannot be fitted, or `groups` or `time` has missing values or only one value.

    Warns
    -----
    FitWarning
        If forced terms exceed `max_relativities`, or a forbidden column stays in an offset.

    Examples
    --------
    >>> policies = rw.datasets.motor(50_000)
    >>> model = rw.auto("claims ~ age + bonus + colour", policies, family="poisson", exposure="exposure")
    >>> "age" in model.formula, "colour" in model.formula
    (True, False)
    """
    check_seed(seed)
    splitter = Splitter(seed=seed, groups=groups, time=time)
    min_exposure = min_exposure or DEFAULT_MIN_EXPOSURE
    are_numbers = all(isinstance(limit, (float, Real)) for limit in (max_relativities, min_exposure))
    if not (are_numbers and max_order in (1, 2, 3) and max_relativities >= 1 and min_exposure > 0):
        raise OptionError(
            "max_order must be 1, 2 or 3, max_relativities at least 1, and min_exposure not negative."
        )
    source = open_data_source(data)
    formula += format_current_terms(current, source, bool(options.get("exposure")))
    spec = build_specification(formula, source, family=family, **options)
    if spec.penalty or not spec.formula.intercept or (current and spec.link.name != "log"):
        raise OptionError("rw.auto needs an intercept and no penalty=, and current= needs the log link.")
    raw_columns = find_raw_columns(spec.formula)
    base_formula = spec.formula.with_terms(
        term for term in spec.formula.terms if len(term) > 1 or term[0] not in raw_columns
    )
    context = prepare_fit(
        spec, source, [base_formula.with_terms([(name,) for name in raw_columns], raw_columns)]
    )
    with configure_numerics(spec.control):
        variables = [
            bin_variable(spec.formula.variables[name], context, max_relativities) for name in raw_columns
        ]
        constraints = (
            SearchConstraints(variables, max_order, max_relativities, min_exposure)
            .with_directions(monotone or {})
            .with_forbidden(forbid, base_formula)
            .with_forced(force)
        )
        base_result = context.fit(base_formula)
        sample_fraction = min(1.0, MAX_SEARCH_ROWS / context.summary.row_count)
        rows, row_indices = _bin_rows(context, base_result, variables, sample_fraction, seed)
        unit_folds = None
        if splitter.unit_column:
            unit_folds = splitter.balance_folds(source, spec.frequency_weights)[0][row_indices]
        search = Backfitter(rows, base_result.family, spec.link, constraints)
        training, test = split_rows(rows, splitter, unit_folds)
        frontier, chosen_formula = search_frontier(search, training, test, base_formula, sample_fraction)
    if (count := frontier.relativity_counts[frontier.chosen_index]) > max_relativities:
        emit_warning(f"The forced terms bring the model to {count:,} relativities, above max_relativities.")
    model = fit_model(replace(context.spec_with_required_columns, formula=chosen_formula), source)
    return replace(model, result=replace(model.result, frontier=frontier))


def _bin_rows(
    context: FitContext,
    base_result: FitResult,
    variables: list[BinnedVariable],
    sample_fraction: float,
    seed: int,
) -> tuple[BinnedRows, IntArray]:
    """Return a random `sample_fraction` of the rows in memory, and their row indices."""
    evaluate = Predictor(context.spec, base_result).create_evaluator(context.summary, is_strict=False)
    coded_variables = [CodedVariable(variable.factor) for variable in variables]

    def bin_frame(frame: ModelFrame) -> list[Any]:
        codes = np.zeros((len(coded_variables), len(frame.inputs)), np.uint16)
        for variable, out in zip(coded_variables, codes, strict=True):
            combine_codes([variable], frame, out)
        chunk = evaluate(frame)
        response = chunk.response
        eta = chunk.eta
        row_indices = frame.inputs.row_index_array
        is_sampled = np.isfinite(eta) & (
            sample_fraction == 1 or hash_to_uniform(row_indices, seed) < sample_fraction
        )
        arrays = (row_indices, codes, eta, response.y, response.prior_weights, response.frequency_weights)
        return [None if array is None else array.compress(is_sampled, axis=-1) for array in arrays]

    columns: list[Any] = [
        None if chunks[0] is None else np.concatenate(chunks, axis=-1)
        for chunks in zip(*context.summary.frames.map(bin_frame), strict=True)
    ]
    row_indices, codes, eta, *response_arrays = columns
    return BinnedRows(codes, eta, Response(*response_arrays)), row_indices
