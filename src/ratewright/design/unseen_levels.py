"""Levels in new rows that a model was not fitted on."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.binning import find_bin_indices, format_band_labels
from ratewright.core.columns import find_missing_values, format_label
from ratewright.core.levels import UNSEEN
from ratewright.core.phrases import ROWS_PLACEHOLDER, format_count, format_list
from ratewright.core.row_errors import NO_ROW_ERRORS, RowErrors
from ratewright.design.data_summary import DataSummary, locate_rows, sum_over_values
from ratewright.design.design_info import DesignInfo
from ratewright.design.terms.factor import Factor

# How many unseen values each chunk reports, and how many labels a message lists.
MAX_EXAMPLES = 50
MAX_LISTED_LABELS = 5

# By input, the row count of each label that `credibility` priced at its prior.
UnseenLevels = dict[str, dict[str, int]]


def format_unseen_warning(unseen_levels: UnseenLevels) -> str:
    """Describe the levels and the price that they got."""
    descriptions = [
        f"{key} has {format_count(len(counts), 'level')} in {format_count(sum(counts.values()), 'row')} "
        f"that the model was not fitted on: {format_list([*map(repr, sorted(counts))], MAX_LISTED_LABELS)}."
        for key, counts in unseen_levels.items()
    ]
    return (
        f"{' '.join(descriptions)} credibility() gives such levels its prior, a relativity of 1. "
        "If they are not new levels, correct the data."
    )


def count_unseen_levels(design: DesignInfo, summary: DataSummary) -> UnseenLevels:
    """Count the rows whose labels a `credibility` factor has not seen, and prices at its prior."""
    factors = [factor for factor in design.factors if factor.allows_unseen_levels and summary.row_count]
    row_counts = {factor.key: _count_unseen_labels(factor, summary) for factor in factors}
    return {key: counts for key, counts in row_counts.items() if counts}


def _count_unseen_labels(factor: Factor, summary: DataSummary) -> dict[str, int]:
    kind = summary.value_counts[factor.key].kind

    def count_labels(values: NDArray[Any], row_counts: FloatArray, _: FloatArray) -> dict[str, int]:
        gets_prior = factor.encode(values, kind) == len(factor.levels)
        counts: Counter[str] = Counter()
        for value, row_count in zip(values[gets_prior].tolist(), row_counts[gets_prior], strict=True):
            counts[format_label(value)] += int(row_count)
        # A cross-validation fold assigns the prior to known labels.
        return {label: count for label, count in counts.items() if label not in factor.level_indices}

    return sum_over_values(summary, factor.key, count_labels)


def check_unseen_levels(design: DesignInfo, summary: DataSummary) -> list[Factor]:
    """Raise a DataError if a row with exposure has a level with no price.

    Return the factors that have such levels only in rows with no exposure.
    """
    results = [
        (factor, *_find_unseen_rows(factor, summary)) for factor in design.factors if summary.row_count
    ]
    sum((errors for _, _, errors in results), NO_ROW_ERRORS).raise_errors()
    return [factor for factor, count, _ in results if count]


def _find_unseen_rows(factor: Factor, summary: DataSummary) -> tuple[int, RowErrors]:
    kind = summary.value_counts[factor.key].kind

    def is_unseen(values: NDArray[Any]) -> BoolArray:
        return np.asarray(factor.encode(values, kind) == UNSEEN)

    def collect_examples(values: NDArray[Any], _: FloatArray, exposure: FloatArray) -> tuple[int, list[Any]]:
        mask = is_unseen(values)
        return int(mask.sum()), values[mask & (exposure > 0)][:MAX_EXAMPLES].tolist()

    count, examples = sum_over_values(summary, factor.key, collect_examples)
    if not examples:
        return count, NO_ROW_ERRORS
    message = _describe_unseen_values(factor, np.array(examples, float if kind == "number" else object))
    return count, locate_rows(summary, factor.key, message, is_unseen)


def _describe_unseen_values(factor: Factor, values: NDArray[Any]) -> str:
    is_missing = find_missing_values(values)
    if factor.edges is None:
        labels = [format_label(value) for value in values[~is_missing].tolist()]
    else:
        bands = format_band_labels(factor.edges)
        labels = [bands[index] for index in find_bin_indices(factor.edges, values[~is_missing])]
    similar = {label: factor.matcher.find_similar_label(label) for label in labels if factor.edges is None}
    if factor.allows_unseen_levels and similar and all(similar.values()) and not is_missing.any():
        pairs = format_list(
            [f"{label!r} for {known!r}" for label, known in similar.items()][:MAX_LISTED_LABELS]
        )
        return (
            f"{factor.key} has labels in {ROWS_PLACEHOLDER} that the model was not fitted on, and that "
            "differ from its levels only in spaces, letter case, leading zeros or Unicode form, such as "
            f"{pairs}. Spell them as in the training data or, if they are different levels, rename them."
        )
    names = [*map(repr, dict.fromkeys(labels)), *(["a blank"] if is_missing.any() else [])]
    return (
        f"{factor.key} has {format_list(names, MAX_LISTED_LABELS)} in {ROWS_PLACEHOLDER}, which the model "
        f"was not fitted on. Its levels are {format_list(factor.levels)}. Correct those rows, or refit with "
        "group() to give them a level."
    )
