"""Backfitting (Hastie and Tibshirani, 1990) that updates each effect's groups as well as its values.

An update is one Fisher scoring step for one effect, with the other effects held fixed.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.families.base import Family
from ratewright.families.links import Link
from ratewright.matrix.design_chunk import Response
from ratewright.search.automatic import kernels
from ratewright.search.automatic.binned_effects import (
    BinnedEffect,
    GroupingOptions,
    optimize_groups,
    sum_by_group,
)
from ratewright.search.automatic.constraints import MAX_ORDER, EffectKey, SearchConstraints

# A group needs three rows with claims (and three without), or its rate could be zero. 2.9 absorbs rounding.
MIN_EVENTS = 2.9
# A group needs the information of about this many expected claims.
MIN_INFORMATION = 5.0
# Under a link whose information has units, a group needs this fraction of the total instead.
MIN_INFORMATION_FRACTION = 1e-3
# The limits on one cycle's work: the interactions of each order that may enter, and the triples screened.
MAX_NEW_EFFECTS = 6
MAX_TRIPLES = 30
# The candidates of one order overlap, so choosing among them costs only this fraction of their log count.
ENTRY_PENALTY_FRACTION = 0.4
# An effect stays while its score exceeds this fraction of the entry penalty, which prevents cycling.
EXIT_PENALTY_FRACTION = 0.5
# A candidate whose score is below minus this many complexity penalties is skipped in the next cycle.
SKIP_PENALTY_MULTIPLE = 2
# In ranking triples, the added variable's main effect only breaks ties.
MAIN_EFFECT_DISCOUNT = 100
# The search for a number's groups starts from this many bands of equal exposure.
INITIAL_BAND_COUNT = 4
# Step halving. Regrouping may raise the loss, by up to MAX_LOSS_INCREASE times the dispersion, or by any
# amount in a step shorter than UNCONDITIONAL_STEP_SIZE, which leaves the values nearly as they were.
STEP_SIZES = 0.5 ** np.arange(8)
MAX_LOSS_INCREASE = 50
UNCONDITIONAL_STEP_SIZE = 0.1


@dataclass(frozen=True)
class BinnedRows:
    """Rows as bin `codes` of shape (variables, rows), with the linear predictor of the unsearched terms."""

    codes: IntArray
    initial_eta: FloatArray
    response: Response

    def __getitem__(self, rows: IntArray) -> "BinnedRows":
        return BinnedRows(self.codes.take(rows, axis=1), self.initial_eta[rows], self.response[rows])

    @property
    def total_weight(self) -> float:
        """The sum of the rows' weights."""
        return self.response.sum_weighted(np.ones(len(self.initial_eta)))

    def add_effect(self, eta: FloatArray, key: EffectKey, bin_values: FloatArray) -> FloatArray:
        """Return `eta` plus each row's entry of `bin_values`, with an axis for each variable of `key`."""
        out = np.empty(len(eta))
        kernels.add_cell_effects(
            self.codes, *_compute_strides(key, bin_values.shape), bin_values.ravel(), eta, out
        )
        return out


def _compute_strides(key: EffectKey, shape: tuple[int, ...]) -> tuple[IntArray, IntArray]:
    """Return the variables and strides of an effect's axes, padded with zeros to MAX_ORDER."""
    padding = [0] * (MAX_ORDER - len(key))
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(key))]
    return np.array([*key, *padding], np.intp), np.array(strides + padding, np.intp)


@dataclass(frozen=True)
class _Iterate:
    """A linear predictor, its total loss, and each row's weighted derivatives."""

    eta: FloatArray
    loss: float
    gradient: FloatArray
    information: FloatArray


class Backfitter:
    """The state of the search on one set of rows. Scores and information are divided by the dispersion."""

    def __init__(self, rows: BinnedRows, family: Family, link: Link, constraints: SearchConstraints) -> None:
        self.rows = rows
        self.family = family
        self.link = link
        self.constraints = constraints
        self.effects: dict[EffectKey, BinnedEffect] = {}
        self.dispersion = 1.0
        self._complexity_penalty = np.inf
        self._skipped: set[EffectKey] = set()
        self._iterate = self._evaluate(rows.initial_eta)
        low, high = family.bounds
        event_ratios = [(rows.response.y > low) / MIN_EVENTS, (rows.response.y < high) / MIN_EVENTS]
        self._support_ratios = [
            np.column_stack(
                [
                    np.array(variable.factor.exposure) / constraints.min_exposure,
                    *(np.bincount(codes, ratios, variable.bin_count) for ratios in event_ratios),
                ]
            )
            for variable, codes in zip(constraints.variables, rows.codes, strict=True)
        ]

    @property
    def relativity_count(self) -> int:
        """The number of cells in all effects."""
        return sum(effect.values.size for effect in self.effects.values())

    def compute_deviances(self, rows: BinnedRows) -> FloatArray:
        """Return the deviance of each of `rows`, which is infinite where its mean is not valid."""
        eta = rows.initial_eta
        for key, effect in self.effects.items():
            eta = rows.add_effect(eta, key, effect.bin_values)
        deviances = self.family.compute_linked_deviance(self.link, rows.response.y, eta)
        return np.nan_to_num(rows.response.apply_weights(deviances), nan=np.inf, posinf=np.inf)

    def run_cycle(self, complexity_penalty: float) -> None:
        """Update every effect under a lower `complexity_penalty`, and add interactions that now qualify."""
        self._complexity_penalty = complexity_penalty
        # The scores' variance measures noise better than Pearson's statistic, which tiny exposures inflate.
        copies = self.rows.response.fill_weights(self.rows.response.frequency_weights)
        self.dispersion = (
            float((self._iterate.gradient**2 / copies).sum() / self._iterate.information.sum()) or 1.0
        )
        indices = range(len(self.constraints.variables))
        main_effects = list(filter(self.constraints.is_allowed, combinations(indices, 1)))
        if not self.effects:
            main_effects.sort(key=lambda key: -self._fit_effect(key).penalized_score)
        for key in main_effects:
            self._update_effect(key)
        for key in [*self.constraints.forced, *self.effects]:
            if len(key) > 1:
                self._update_effect(key)
        self._add_interactions(self._filter_candidates(combinations(indices, 2)))
        self._add_interactions(self._list_triples())
        for key in list(self.effects):
            self._update_effect(key, regroup=False)

    def _add_interactions(self, keys: list[EffectKey]) -> None:
        scores = {key: self._fit_effect(key).penalized_score for key in keys if key not in self._skipped}
        threshold = -SKIP_PENALTY_MULTIPLE * self._complexity_penalty
        self._skipped = (self._skipped - set(keys)) | {key for key in scores if scores[key] < threshold}
        for key in sorted(scores, key=lambda key: -scores[key])[:MAX_NEW_EFFECTS]:
            if scores[key] > self._compute_entry_penalty(key):
                self._update_effect(key)

    def _compute_entry_penalty(self, key: EffectKey) -> float:
        """Return the penalty for choosing this effect among all of its order."""
        variable_count = len(self.constraints.variables)
        return ENTRY_PENALTY_FRACTION * self._complexity_penalty * len(key) * math.log(variable_count)

    def _list_triples(self) -> list[EffectKey]:
        """Return the triples that extend the interactions with the highest scores."""
        strengths = {key: math.sqrt(max(effect.penalized_score, 0)) for key, effect in self.effects.items()}
        priorities: dict[EffectKey, float] = defaultdict(float)
        for key in self.effects:
            for pair in combinations(key, 2):
                for other in set(range(len(self.constraints.variables))) - set(pair):
                    priority = strengths[key] + strengths.get((other,), 0) / MAIN_EFFECT_DISCOUNT
                    priorities[tuple(sorted((*pair, other)))] += priority
        return sorted(self._filter_candidates(priorities), key=lambda key: -priorities[key])[:MAX_TRIPLES]

    def _filter_candidates(self, keys: Iterable[EffectKey]) -> list[EffectKey]:
        return [key for key in keys if key not in self.effects and self.constraints.is_allowed(key)]

    def _fit_effect(self, key: EffectKey, regroup: bool = True) -> BinnedEffect:
        """Return the best effect of these variables, given all other effects."""
        variables = self.constraints.get_variables(key)
        shape = tuple(variable.bin_count for variable in variables)
        sums = np.zeros((*shape, 2))
        kernels.cross_tabulate(
            self.rows.codes,
            *_compute_strides(key, shape),
            self._iterate.gradient,
            self._iterate.information,
            sums.reshape(-1, 2),
        )
        sums /= self.dispersion
        options = GroupingOptions(
            self._complexity_penalty,
            MIN_INFORMATION if self.link.ratio_name else MIN_INFORMATION_FRACTION * float(sums[..., 1].sum()),
            [self._support_ratios[index] for index in key],
            key in self.constraints.forced,
        )
        axes = list(range(len(key)))
        if previous := self.effects.get(key):
            sums[..., 0] += sums[..., 1] * previous.bin_values  # The score at an effect of zero.
            return optimize_groups(sums, variables, previous.groups, axes if regroup else [], options)
        initial_groups = [self._get_initial_groups(index, key) for index in key]
        orders = (axes[first:] + axes[:first] for first in axes)
        effects = (
            optimize_groups(sums, variables, initial_groups, order + order[:-1], options) for order in orders
        )
        return max(effects, key=lambda effect: effect.penalized_score)

    def _get_initial_groups(self, index: int, key: EffectKey) -> IntArray:
        """Return a variable's groups in a lower-order effect of `key`, or else bands of equal exposure."""
        for subkey in [*combinations(key, 2), (index,)]:
            if index in subkey and subkey in self.effects:
                return self.effects[subkey].groups[subkey.index(index)]
        variable = self.constraints.variables[index]
        if not variable.is_ordered:
            return np.arange(variable.bin_count)
        exposure = variable.factor.exposure
        midpoints = np.cumsum(exposure) - np.array(exposure) / 2
        return np.unique((INITIAL_BAND_COUNT * midpoints / sum(exposure)).astype(int), return_inverse=True)[1]

    def _update_effect(self, key: EffectKey, regroup: bool = True) -> None:
        """Refit one effect, and then add, replace or remove it."""
        previous = self.effects.get(key)
        effect = self._fit_effect(key, regroup)
        is_forced = key in self.constraints.forced
        added_count = effect.values.size - (previous.values.size if previous else 0)
        if self.relativity_count + added_count > self.constraints.max_relativities and not is_forced:
            if previous is None:
                return
            effect = self._fit_effect(key, regroup=False)
        threshold = self._compute_entry_penalty(key) * (EXIT_PENALTY_FRACTION if previous else 1)
        if min(effect.values.shape) > 1 and (is_forced or effect.penalized_score > threshold):
            self._apply_effect(key, effect)
        elif previous and self._try_step(key, -previous.bin_values, np.inf):
            del self.effects[key]

    def _apply_effect(self, key: EffectKey, effect: BinnedEffect) -> None:
        """Step towards the effect's values from the previous ones, averaged over the new cells."""
        previous = self.effects.get(key)
        for step_size in STEP_SIZES:
            start = _average_over_groups(previous, effect) if previous and step_size < 1 else 0.0
            trial = replace(effect, values=step_size * effect.values + (1 - step_size) * start)
            is_unconditional = previous and step_size < UNCONDITIONAL_STEP_SIZE
            max_increase = np.inf if is_unconditional else MAX_LOSS_INCREASE * self.dispersion
            if self._try_step(key, trial.bin_values - (previous.bin_values if previous else 0), max_increase):
                self.effects[key] = trial
                return

    def _try_step(self, key: EffectKey, change: FloatArray, max_increase: float) -> bool:
        """Add `change` to an effect's bins if the loss rises by under `max_increase`; return whether so."""
        trial = self._evaluate(self.rows.add_effect(self._iterate.eta, key, change))
        is_accepted = math.isfinite(trial.loss) and trial.loss < self._iterate.loss + max_increase
        if is_accepted:
            self._iterate = trial
        return is_accepted

    def _evaluate(self, eta: FloatArray) -> _Iterate:
        response = self.rows.response
        loss = self.family.compute_linked_loss(self.link, response.y, eta)
        return _Iterate(
            eta,
            response.sum_weighted(loss.value),
            response.apply_weights(loss.gradient),
            response.apply_weights(loss.expected_information),
        )


def _average_over_groups(previous: BinnedEffect, effect: BinnedEffect) -> FloatArray:
    values = previous.bin_values
    cells = sum_by_group(np.stack([values, np.ones_like(values)], axis=-1), effect.groups)
    return cells[..., 0] / cells[..., 1]
