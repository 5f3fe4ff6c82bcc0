"""Out-of-sample evidence from refitting each model on folds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.core.binning import format_band_labels
from ratewright.core.columns import ColumnBatch
from ratewright.core.display import Displayable, DisplayBlock, Heading
from ratewright.core.errors import IncomparableModelsError
from ratewright.core.levels import UNSEEN
from ratewright.core.option_checks import check_count, check_seed
from ratewright.core.phrases import format_list
from ratewright.core.progress import track_progress
from ratewright.evaluation.comparability import (
    Models,
    check_same_observations,
    name_models,
    share_deviance_scale,
)
from ratewright.families.base import Family
from ratewright.formula.evaluation import require_numbers
from ratewright.io.data_source import DataSource
from ratewright.model.fit_result import FitResult
from ratewright.model.fitting import prepare_fit
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk
from ratewright.resampling.row_hashes import compute_row_keys, hash_to_uniform
from ratewright.resampling.splitter import Splitter
from ratewright.resampling.standard_errors import compute_standard_error

# Rows, or whole groups, are summed in this many hash buckets, whose spread gives the standard errors.
BUCKET_COUNT = 2_048
# The quantities that are summed over held-out rows, in the order of an array's axis.
_ROW_COUNT, _DEVIANCE, _LOGLIK = _QUANTITIES = range(3)

_FoldFunction = Callable[[ColumnBatch], IntArray]


@dataclass(frozen=True, repr=False)
class CrossValidation(Displayable):
    """The result of `rw.cross_validate`.

    Attributes
    ----------
    table : polars.DataFrame
        A row for each `model`, best first: the held-out `deviance` and `loglik`, each with its paired
        difference from the best model (`_delta`) and that difference's `_std_error`, and `mean_deviance`.
    folds : polars.DataFrame
        The `n_obs`, `deviance` and `loglik` of each `model` in each `fold`.
    notes : list of str
        Cautions about reading the table.
    """

    table: pl.DataFrame
    folds: pl.DataFrame
    notes: list[str]

    @property
    def best(self) -> str:
        """The name of the model with the best held-out score."""
        return str(self.table["model"][0])

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the table without its empty columns, and the notes."""
        table = self.table.select(column.name for column in self.table if column.null_count() < len(column))
        return [Heading(f"Cross-validation on {self.folds['fold'].n_unique()} folds"), table, *self.notes]


def cross_validate(
    models: Models,
    folds: int = 5,
    groups: str | None = None,
    seed: int = 0,
    *,
    stratify: str | None = None,
    time: str | None = None,
) -> CrossValidation:
    """Refit each model without each fold, and score it on that fold by deviance and log-likelihood.

    Knots, bands, theta, dispersion and penalties are learned inside each fold. A level or cell with no
    rows or no claims in the training folds is priced as the base.

    Parameters
    ----------
    models : Model, or a list or dict of Model
        Models of the same observations, with their training rows. A dict gives their names.
    folds : int, default 5
        The number of test folds, from 2 to 1,000.
    groups : str, optional
        A column, such as the policy number, whose rows stay in one fold.
    seed : int, default 0
        The seed of the random assignment.
    stratify : str, optional
        A column whose values are each divided evenly between the folds.
    time : str, optional
        A column of dates or numbers. Each period is predicted from the earlier ones.

    Returns
    -------
    CrossValidation
        The models ranked by deviance if they share its scale, and otherwise by log-likelihood.

    Raises
    ------
    IncomparableModelsError
        If the models describe different observations, or share neither a deviance nor a likelihood.
    DataError
        If a model has no rows, or `groups` or `time` has missing values or only one value.
    OptionError
        If `folds` or `seed` is out of range, or `time` is combined with `groups` or `stratify`.

    Examples
    --------
    >>> policies = rw.datasets.motor(20_000)
    >>> model = rw.glm("claims ~ area + age", policies, family="poisson", exposure="exposure")
    >>> rw.cross_validate({"full": model, "flat": model.update("~ 1")}).best
    'full'
    """
    models = name_models(models)
    check_seed(seed)
    check_count("folds", folds)
    check_same_observations(models)
    first = next(iter(models.values()))
    by_deviance = all(share_deviance_scale(model, first) for model in models.values())
    if not (by_deviance or all(model.has_likelihood for model in models.values())):
        raise IncomparableModelsError(
            "These models share neither a deviance nor a likelihood. Compare their predictions "
            "with rw.validate."
        )
    splitter = Splitter(folds, seed, groups, stratify, time)
    get_folds, test_folds = _assign_folds(splitter, first)
    totals = np.zeros((len(models), len(test_folds), len(_QUANTITIES)))
    buckets = np.zeros((len(models), len(_QUANTITIES), BUCKET_COUNT))
    unpriced_terms = []
    with track_progress("Cross-validating") as report:
        for (step, fold), (index, (name, model)) in product(enumerate(test_folds), enumerate(models.items())):
            report(f"fold {step + 1} of {len(test_folds)}, {name}")
            copies = None if splitter.unit_column else model.roles.frequency_weights
            training, test = _split_source(model.open_data(None), splitter, get_folds, fold, copies)
            result = prepare_fit(model.spec, training).fit(model.parsed_formula, model.result)
            result, terms = _fill_unpriced_levels(result, model.result)
            unpriced_terms += terms
            score_chunk = partial(
                _score_chunk,
                family=model.family,
                dispersion=getattr(result.likelihood, "dispersion", None) if model.has_likelihood else None,
                groups=groups,
                # A row's copies are in several folds, and must not share a bucket.
                seed=seed + 1 + (step if copies else 0),
                splits_copies=bool(copies),
            )
            with model.configure_numerics():
                chunks = Model(model.spec, result).predict_chunks(test, [groups] if groups else [])
                totals[index, step], fold_buckets = chunks.sum_chunks(score_chunk)
                buckets[index] += fold_buckets
    if np.ptp(totals[:, :, _ROW_COUNT], axis=0).any() or np.ptp(buckets[:, _ROW_COUNT], axis=0).any():
        raise IncomparableModelsError(
            "The models' frames hold their rows at different indices. Fit them to one frame."
        )
    rows = [
        {"fold": number, "model": name, "n_obs": int(row_count), "deviance": deviance, "loglik": loglik}
        for name, model_totals in zip(models, totals.tolist(), strict=True)
        for number, (row_count, deviance, loglik) in enumerate(model_totals, 1)
    ]
    return CrossValidation(
        _build_summary(list(models), totals.sum(axis=1), buckets, by_deviance),
        pl.DataFrame(rows).fill_nan(None),
        _build_notes(models, by_deviance, unpriced_terms),
    )


def _assign_folds(splitter: Splitter, model: Model) -> tuple[_FoldFunction, list[int]]:
    """Return the function that gives a batch's folds, and the folds to test on."""
    all_folds = list(range(splitter.fold_count))
    if not (splitter.unit_column or splitter.stratify):
        return splitter.hash_folds, all_folds
    folds, test_folds = splitter.balance_folds(model.open_data(None), model.roles.frequency_weights)
    splits_copies = model.roles.frequency_weights and not splitter.unit_column
    return lambda batch: folds[batch.row_index_array], all_folds if splits_copies else test_folds


def _split_source(
    source: DataSource, splitter: Splitter, get_folds: _FoldFunction, fold: int, copies: str | None
) -> tuple[DataSource, DataSource]:
    """Return the training and test rows of `fold`. The frequency weights in `copies` are divided."""
    if not copies:
        training = source.filter_rows(lambda batch: splitter.is_training(get_folds(batch), fold))
        return training, source.filter_rows(lambda batch: get_folds(batch) == fold)

    def count_copies(batch: ColumnBatch, is_test: bool) -> FloatArray:
        counts = require_numbers(copies, batch.columns[copies], batch)
        test_counts = splitter.split_copies(get_folds(batch), counts, batch.row_index_array)[fold]
        return np.asarray(test_counts if is_test else counts - test_counts)

    training = source.add_column(copies, partial(count_copies, is_test=False), [copies])
    return training, source.add_column(copies, partial(count_copies, is_test=True), [copies])


def _fill_unpriced_levels(result: FitResult, full_result: FitResult) -> tuple[FitResult, list[str]]:
    """Return a fold's fit with the base price wherever it has none, and the terms that needed it."""
    design = result.design
    estimates = result.solution.estimates
    variables = dict(design.variables)
    separated = [
        column
        for direction in estimates.separation_directions
        for column in np.flatnonzero(direction).tolist()
    ]
    terms = [design.column_terms[column] for column in [*estimates.aliased, *separated]]
    full_factors = {factor.label: factor for factor in full_result.design.factors}
    for factor in (factor for factor in design.factors if factor.label in full_factors):
        full_factor = full_factors[factor.label]
        labels = full_factor.level_indices if factor.edges is None else format_band_labels(factor.edges)
        defaults = dict.fromkeys(
            labels, factor.code_count - 1 if factor.allows_unseen_levels else factor.base
        )
        lacks_missing = factor.missing_index == UNSEEN and full_factor.missing_index != UNSEEN
        variables[factor.label] = replace(
            factor,
            level_indices=defaults | factor.level_indices,
            missing_index=factor.base if lacks_missing else factor.missing_index,
        )
        if len(factor.levels) < len(full_factor.levels) and not factor.allows_unseen_levels:
            terms.append(factor.label)
    estimates = replace(estimates, null_vector=None, separation_directions=(), unseparated_null_vector=None)
    solution = replace(result.solution, estimates=estimates)
    return replace(result, design=replace(design, variables=variables), solution=solution), terms


def _score_chunk(
    chunk: PredictionChunk,
    family: Family,
    dispersion: float | None,
    groups: str | None,
    seed: int,
    splits_copies: bool,
) -> tuple[FloatArray, FloatArray]:
    """Return the `_QUANTITIES` in total and by bucket. The deviance is that of the full fit's `family`."""
    response = chunk.response
    weights = response.fill_weights(response.prior_weights)
    copies = response.fill_weights(response.frequency_weights)
    quantities = (
        1.0,
        weights * replace(chunk, family=family).unit_deviance,
        np.nan
        if dispersion is None
        else chunk.family.compute_log_density(response.y, chunk.mu, weights, dispersion),
    )
    draws = hash_to_uniform(compute_row_keys(chunk.columns, groups), seed)
    buckets, remainders = np.divmod(draws * BUCKET_COUNT, 1)
    buckets = buckets.astype(np.intp)
    # n copies in n buckets have the variance of one row times sqrt(n), with a random sign.
    multipliers = np.copysign(np.sqrt(copies), remainders - 0.5) if splits_copies else copies
    by_bucket = [np.bincount(buckets, multipliers * values, BUCKET_COUNT) for values in quantities]
    return np.array([np.sum(copies * values) for values in quantities]), np.array(by_bucket, float)


def _build_summary(
    names: list[str], totals: FloatArray, buckets: FloatArray, by_deviance: bool
) -> pl.DataFrame:
    """Return each model's totals, best first, with their paired differences from the best."""
    order = np.argsort(totals[:, _DEVIANCE] if by_deviance else -totals[:, _LOGLIK], kind="stable")
    best = order[0]
    row_count = totals[best, _ROW_COUNT]
    columns: dict[str, FloatArray] = {}
    for quantity, name, is_paired in [(_DEVIANCE, "deviance", by_deviance), (_LOGLIK, "loglik", True)]:
        deltas = totals[:, quantity] - (totals[best, quantity] if is_paired else np.nan)
        differences = buckets[:, quantity] - buckets[best, quantity]
        errors = compute_standard_error(differences, buckets[best, _ROW_COUNT], "buckets", deltas / row_count)
        columns |= {name: totals[:, quantity], f"{name}_delta": deltas, f"{name}_std_error": errors}
    table = pl.DataFrame({"model": names, **columns}, nan_to_null=True)[order]
    return table.with_columns(mean_deviance=pl.col("deviance") / row_count)


def _build_notes(models: dict[str, Model], by_deviance: bool, unpriced_terms: list[str]) -> list[str]:
    terms = format_list(list(dict.fromkeys(unpriced_terms)))
    is_auto = any(model.is_automatic for model in models.values())
    notes = {
        "A difference within two of its standard errors may be chance.": len(models) > 1,
        "Deviances under different families or weights have different scales, so the log-likelihood "
        "ranks these.": not by_deviance,
        f"Some folds had no rows or no claims for levels of {terms}, which were priced as the base.": terms,
        "rw.auto chose its terms on all these rows, so its score here is optimistic. Use a holdout.": is_auto,
    }
    return [note for note, applies in notes.items() if applies]
