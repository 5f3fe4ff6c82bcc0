"""Raw columns cut into fine bins, from which the search forms bands and groups."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import special

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.core.binning import compute_round_edges
from ratewright.core.errors import OptionError
from ratewright.design.data_summary import DataSummary, compute_quantiles, get_level_totals
from ratewright.design.terms.factor import Factor
from ratewright.design.terms.registry import parse_term_call
from ratewright.formula.calls import ARITHMETIC
from ratewright.formula.syntax import Call, Constant, DictLiteral, ListLiteral, Name, Node, unparse
from ratewright.formula.terms import Formula
from ratewright.model.fitting import FitContext

# Merging takes time cubic in the bins. A number with more values is cut at quantiles instead.
MAX_BINS = 120
# Those quantiles: 48 evenly spaced, and more in the tails, where effects are often steep.
_TAIL_PROBABILITIES = np.array([0, 0.001, 0.003, 0.007, 0.014])
BIN_PROBABILITIES = np.unique(np.r_[_TAIL_PROBABILITIES, (np.arange(48) + 0.5) / 48, 1 - _TAIL_PROBABILITIES])
# One factor may use this fraction of max_relativities, counted up to MAX_LEVEL_BUDGET.
LEVEL_BUDGET_FRACTION = 0.7
MAX_LEVEL_BUDGET = 3_000
# Keeps lump()'s threshold above the largest level to be lumped, after rounding to two digits.
LUMP_MARGIN = 1.1
# A group of more levels is named by its first level and a count.
MAX_NAMED_LEVELS = 3
DIRECTIONS = {"increasing": 1, "decreasing": -1}


@dataclass(frozen=True)
class BinnedVariable:
    """One variable's bins. `source` is its expression, `factor` codes the rows, and `monotone` is a sign."""

    name: str
    source: Node
    factor: Factor
    monotone: int = 0

    @property
    def bin_count(self) -> int:
        """The number of bins."""
        return len(self.factor.levels)

    @property
    def is_ordered(self) -> bool:
        """Whether the bins are bands of a number, so that only adjacent ones may merge."""
        return self.factor.edges is not None

    @property
    def is_large(self) -> bool:
        """Whether there are too many levels to merge or to cross with others. They are shrunk instead."""
        return self.bin_count > MAX_BINS

    @cached_property
    def log_partition_counts(self) -> FloatArray:
        """The log of the number of partitions of the bins into 1, 2, 3... groups."""
        groups = np.arange(self.bin_count)
        if self.is_ordered:
            return np.asarray(groups * math.log(self.bin_count) - special.gammaln(groups + 1))
        log_counts = np.r_[0.0, np.full(self.bin_count - 1, -np.inf)]
        for _ in groups[1:]:  # Stirling numbers of the second kind.
            log_counts = np.logaddexp(log_counts + np.log(groups + 1), np.r_[-np.inf, log_counts[:-1]])
        # There is one way to merge nothing, but that should not make it the cheapest.
        return np.maximum.accumulate(log_counts)

    def build_term(self, groups: IntArray) -> Node:
        """Return the formula term that puts each bin in its entry of `groups`."""
        if self.is_ordered:
            bounds = self.factor.band_bounds
            edges = [bounds[index + 1][0] for index in np.flatnonzero(np.diff(groups))]
            return build_band_call(self.source, edges, self.monotone)
        levels = np.array(self.factor.levels, object)
        pairs = []
        for group in np.flatnonzero(np.bincount(groups) > 1):
            members = levels[groups == group].tolist()
            name_parts = (
                members if len(members) <= MAX_NAMED_LEVELS else [members[0], f"{len(members) - 1} more"]
            )
            name = (", " if "+" in "".join(members) else "+").join(name_parts)
            while name in self.factor.levels:
                name += "'"
            pairs.append((Constant(name), ListLiteral(tuple(map(Constant, members)))))
        if pairs:
            return Call("group", (self.source, DictLiteral(tuple(pairs))))
        return Call("C", (self.source,)) if self.factor.kind == "number" else self.source


def find_raw_columns(formula: Formula) -> dict[str, Node]:
    """Return the main effects that are columns, arithmetic or a plain C(), by label.

    Each is wrapped in C(), so that the data summary counts its distinct values whatever its type.
    """
    sources = {term[0]: _get_source(formula.variables[term[0]]) for term in formula.terms if len(term) == 1}
    if not any(sources.values()):
        raise OptionError('rw.auto needs plain columns to work on, as in "claims ~ age + area".')
    return {label: Call("C", (source,)) for label, source in sources.items() if source}


def _get_source(node: Node) -> Node | None:
    """Return the expression to bin, or None for a term that is already shaped."""
    if isinstance(node, Name) or (isinstance(node, Call) and node.function in ARITHMETIC):
        return node
    is_factor = isinstance(node, Call) and node.function in ("C", "factor")
    arguments = parse_term_call(node).options.nodes if is_factor else {}
    return arguments["x"] if list(arguments) == ["x"] else None


def bin_variable(node: Node, context: FitContext, max_relativities: int) -> BinnedVariable:
    """Return the bins of a raw column. A factor's smallest levels are lumped, if it has too many."""
    source = _get_source(node) or node
    is_declared_factor = source is not node
    key = unparse(source)
    name = source.name if isinstance(source, Name) else key
    if context.summary.value_counts[key].kind == "number" and not is_declared_factor:
        node = build_band_call(source, _compute_bin_edges(key, context.summary))
    else:
        exposures = np.sort(get_level_totals(context.summary, key)[1][:, 1])
        max_levels = max(MAX_BINS - 1, int(LEVEL_BUDGET_FRACTION * min(max_relativities, MAX_LEVEL_BUDGET)))
        if len(exposures) > max_levels:
            min_share = float(f"{LUMP_MARGIN * exposures[-1 - max_levels] / exposures.sum():.2g}")
            source = Call("lump", (source,), (("min_share", Constant(min_share)),))
        node = Call("C", (source,)) if is_declared_factor else source
    label = unparse(node)
    design = context.build_design(context.formula.with_terms([(label,)], {label: node}))
    return BinnedVariable(name, source, design.factors[0])


def _compute_bin_edges(key: str, summary: DataSummary) -> list[float]:
    """Return edges between the distinct values if they are few, or else round numbers near quantiles."""
    values = summary.value_counts[key].values
    if values is None or len(values) > MAX_BINS:
        values = np.unique(compute_quantiles(summary, key, BIN_PROBABILITIES)[0])
    return list(compute_round_edges(pairwise(values.tolist()))) or [values[0]]


def build_band_call(source: Node, edges: Iterable[float], monotone: int = 0) -> Node:
    """Return the node for band(source, edges), with the direction whose sign is `monotone`."""
    options = [("monotone", Constant(word)) for word, sign in DIRECTIONS.items() if sign == monotone]
    return Call("band", (source, ListLiteral(tuple(map(Constant, edges)))), tuple(options))
