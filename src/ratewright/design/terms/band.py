"""`band()`: a number cut into intervals, at given edges or at round numbers near quantiles."""

from typing import ClassVar

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.binning import compute_round_edges, find_bin_indices, format_band_labels
from ratewright.design.data_summary import compute_quantiles, sum_over_values
from ratewright.design.level_table import LevelTable
from ratewright.design.model_frame import Input
from ratewright.design.terms.base import MAX_LOOKUP_ROWS, LearningContext, TermCall
from ratewright.design.terms.factor import Factor

MAX_QUANTILES = 1_000


class Band(Factor):
    """A level for each band that has rows."""

    parameters: ClassVar = "x edges? quantiles? base? missing? monotone?"
    learns_plain_factor: ClassVar = True

    @classmethod
    def get_training_input(cls, call: TermCall) -> Input:
        """Read the number x."""
        nodes = call.options.nodes
        return Input(nodes["x"], MAX_LOOKUP_ROWS, may_be_missing="missing" in nodes, must_be_numeric=True)

    @classmethod
    def choose_default_edges(cls, context: LearningContext) -> tuple[float, ...] | None:
        """Return the edges of a call with neither `edges` nor `quantiles`, or None if it must have one."""
        return None

    @classmethod
    def build_levels(cls, call: TermCall, context: LearningContext) -> LevelTable:
        """Choose the edges, and total the rows in each band."""
        edges = call.options.get_increasing_numbers("edges")
        band_count = call.options.get_integer("quantiles", 2, MAX_QUANTILES)
        if band_count:
            edges = compute_quantile_edges(context, band_count) if edges is None else None
        elif edges is None:
            edges = cls.choose_default_edges(context)
        if edges is None:
            raise call.options.build_error("give either a list of edges or a number of quantiles")
        missing_index = len(edges) + 1

        def sum_by_band(x: FloatArray, *weights: FloatArray) -> FloatArray:
            bands = np.where(np.isnan(x), missing_index, find_bin_indices(edges, x))
            return np.column_stack([np.bincount(bands, weight, missing_index + 1) for weight in weights])

        *totals, missing_totals = sum_over_values(context.summary, context.key, sum_by_band)
        labels = format_band_labels(edges)
        level_totals = {label: total for label, total in zip(labels, totals, strict=True) if total[0]}
        return LevelTable(level_totals, {label: label for label in level_totals}, missing_totals, edges)


def compute_quantile_edges(context: LearningContext, band_count: int) -> tuple[float, ...]:
    """Return a round edge at each quantile above the minimum. Tied values give fewer bands."""
    probabilities = np.linspace(0, 1, band_count + 1)[:-1]
    below, above, _ = compute_quantiles(context.summary, context.key, probabilities)
    gaps = zip(below[1:], above[1:], strict=True)
    return compute_round_edges((low, high) for low, high in gaps if high > below[0])
