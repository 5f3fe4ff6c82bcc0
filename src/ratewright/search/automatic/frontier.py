"""The models along a path of decreasing complexity penalties, scored on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.core.errors import OptionError
from ratewright.core.phrases import format_list
from ratewright.core.progress import track_progress
from ratewright.execution.threads import map_parallel
from ratewright.formula.syntax import Call, Constant, Node, unparse
from ratewright.formula.terms import Formula
from ratewright.model.fit_result import Frontier
from ratewright.resampling.splitter import Splitter
from ratewright.resampling.standard_errors import compute_standard_error
from ratewright.search.automatic.backfitting import Backfitter, BinnedRows

# The penalty at which an effect's score is twice its log posterior odds.
BAYESIAN_PENALTY = 2.0
# An infinite penalty gives the model with no searched effect.
COMPLEXITY_PENALTIES = (np.inf, 400.0, 100.0, 30.0, 10.0, 5.0, 3.0, BAYESIAN_PENALTY, 1.5, 1.1, 0.8, 0.6)
# The search stops early once it has this many points, and the last two are not the best.
MIN_POINT_COUNT = 4
# Folds are searched up to this many rows in all. Small portfolios need every fold to tell the points apart.
MAX_FOLD_SEARCH_ROWS = 700_000
# The simplest point within this many standard errors of the best is chosen.
SELECTION_STANDARD_ERRORS = 0.5
# A factor with more groups than this gets a credibility penalty.
MAX_UNPENALIZED_GROUPS = 8


@dataclass(frozen=True)
class _FrontierPoint:
    """A model on the frontier, with the deviance of each held-out row."""

    relativity_count: int
    deviances: FloatArray
    formula: Formula


def split_rows(
    rows: BinnedRows, splitter: Splitter, unit_folds: IntArray | None
) -> tuple[list[BinnedRows], list[BinnedRows]]:
    """Return each fold's training rows, and each fold's test rows.

    `unit_folds` has each row's fold if the splitter has groups or periods. Otherwise the folds are random.
    """
    test_folds: Sequence[int] = range(splitter.fold_count)
    folds = splitter.permute_folds(len(rows.initial_eta)) if unit_folds is None else unit_folds
    if unit_folds is not None:
        # The latest periods come first, since they have the most training rows.
        test_folds = splitter.list_test_folds(folds)[::-1]
    elif (copies := rows.response.frequency_weights) is not None:
        counts = splitter.split_copies(folds, copies, np.arange(len(folds)))
        folds, indices = np.nonzero(counts)
        rows = rows[indices]
        rows = replace(rows, response=replace(rows.response, frequency_weights=counts[folds, indices]))
    test_folds = test_folds[: max(1, MAX_FOLD_SEARCH_ROWS // len(folds))]
    training = [rows[np.flatnonzero(splitter.is_training(folds, fold))] for fold in test_folds]
    return training, [rows[np.flatnonzero(folds == fold)] for fold in test_folds]


def search_frontier(
    search: Backfitter,
    training: list[BinnedRows],
    test: list[BinnedRows],
    base_formula: Formula,
    sample_fraction: float,
) -> tuple[Frontier, Formula]:
    """Return the frontier, and its chosen formula, which is `base_formula` plus the effects found.

    `search` runs on a `sample_fraction` of all rows, and gives each point's effects. The same search on each
    fold's `training` rows gives the point's deviance on that fold's `test` rows.
    """
    constraints = search.constraints
    fold_searches = [Backfitter(rows, search.family, search.link, constraints) for rows in training]
    total_weight = search.rows.total_weight / sample_fraction
    points: list[_FrontierPoint] = []
    with track_progress("Searching") as report:
        for penalty in COMPLEXITY_PENALTIES:
            report(f"{search.relativity_count:,} relativities")
            if penalty < np.inf:
                run_cycle = partial(Backfitter.run_cycle, complexity_penalty=penalty)
                list(map_parallel(run_cycle, [search, *fold_searches]))
            if constraints.forced <= search.effects.keys():
                deviances = np.concatenate(list(map(Backfitter.compute_deviances, fold_searches, test)))
                formula = _build_formula(base_formula, search, total_weight)
                points.append(_FrontierPoint(search.relativity_count, deviances, formula))
            totals = [point.deviances.sum() for point in points]
            if (
                penalty < BAYESIAN_PENALTY
                and len(points) >= MIN_POINT_COUNT
                and min(totals[-2:]) > min(totals)
            ):
                break
    if not points:
        unmet = [constraints.format_key(key) for key in sorted(constraints.forced - search.effects.keys())]
        raise OptionError(
            f"{format_list(unmet)} cannot be forced: no two bands or groups have enough claims and "
            "exposure, in any monotone order asked for. Relax min_exposure or monotone, or shape the term "
            "in the formula."
        )
    return _build_frontier(points, test)


def _build_formula(base_formula: Formula, search: Backfitter, total_weight: float) -> Formula:
    terms: list[dict[str, Node]] = []
    for key, effect in sorted(search.effects.items()):
        variables = search.constraints.get_variables(key)
        nodes = [
            variable.build_term(groups) for variable, groups in zip(variables, effect.groups, strict=True)
        ]
        if len(key) > 1 or (not variables[0].is_ordered and effect.values.size > MAX_UNPENALIZED_GROUPS):
            strength = Constant(float(f"{effect.precision * search.dispersion / total_weight:.2g}"))
            nodes[0] = Call("credibility", (nodes[0],), (("strength", strength),))
        terms.append({unparse(node): node for node in nodes})
    nodes_by_label = {label: node for term in terms for label, node in term.items()}
    return base_formula.with_terms([*base_formula.terms, *map(tuple, terms)], nodes_by_label)


def _build_frontier(points: list[_FrontierPoint], test: list[BinnedRows]) -> tuple[Frontier, Formula]:
    """Return the points with distinct formulas, and the formula of the chosen point."""
    copies = np.concatenate([rows.response.fill_weights(rows.response.frequency_weights) for rows in test])
    test_weight = sum(rows.total_weight for rows in test)
    best = min(points, key=lambda point: float(point.deviances.sum()))
    chosen = next(
        index
        for index, differences in enumerate(point.deviances - best.deviances for point in points)
        if differences.sum()
        <= SELECTION_STANDARD_ERRORS * compute_standard_error(differences, copies, "rows")
    )
    texts = [str(point.formula) for point in points]
    distinct = [
        index
        for index, text in enumerate(texts)
        if index == chosen or text not in (*texts[:index], texts[chosen])
    ]
    frontier = Frontier(
        tuple(points[index].relativity_count for index in distinct),
        tuple(float(points[index].deviances.sum()) / test_weight for index in distinct),
        tuple(texts[index] for index in distinct),
        distinct.index(chosen),
    )
    return frontier, points[chosen].formula
