"""A model of events as a classifier. A row is flagged when its probability is at or above the cut-off."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from ratewright.core.arrays import FloatArray
from ratewright.core.binning import compute_midranks
from ratewright.core.display import Displayable, DisplayBlock, Heading, LabelledValues, format_value
from ratewright.core.errors import DataError, OptionError
from ratewright.core.option_checks import check_choice, check_fraction
from ratewright.evaluation.comparability import check_model
from ratewright.evaluation.sorted_aggregates import PolicyAggregates, aggregate_by_key
from ratewright.io.open_source import Data
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk

OUTCOMES = ("tp", "fp", "fn", "tn")
OutcomeValues = Mapping[str, float]


@dataclass(frozen=True, repr=False)
class Confusion(Displayable):
    """True and false positives and negatives at one cut-off, each counted with its weight.

    Attributes
    ----------
    cutoff : float
        The probability at or above which a row is flagged.
    tp, fp : float
        The flagged events and non-events.
    fn, tn : float
        The events and non-events that are not flagged.
    """

    cutoff: float
    tp: float
    fp: float
    fn: float
    tn: float

    @property
    def sensitivity(self) -> float:
        """The fraction of events that are flagged."""
        return self.tp / (self.tp + self.fn)

    @property
    def specificity(self) -> float:
        """The fraction of non-events that are not flagged."""
        return self.tn / (self.tn + self.fp)

    @property
    def false_positive_rate(self) -> float:
        """The fraction of non-events that are flagged."""
        return self.fp / (self.tn + self.fp)

    @property
    def precision(self) -> float:
        """The fraction of flagged rows that are events, or NaN if none is flagged."""
        return self.tp / (self.tp + self.fp) if self.tp + self.fp else math.nan

    @property
    def accuracy(self) -> float:
        """The fraction of rows that are classified correctly."""
        return (self.tp + self.tn) / (self.tp + self.fp + self.fn + self.tn)

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the confusion matrix and its rates, for display."""
        rates = ["sensitivity", "specificity", "false_positive_rate", "precision", "accuracy"]
        return [
            Heading(f"At a cut-off of {format_value(self.cutoff)}"),
            pl.DataFrame(
                {
                    "outcome": ["event", "no event"],
                    "flagged": [self.tp, self.fp],
                    "not_flagged": [self.fn, self.tn],
                }
            ),
            {name.replace("_", " ").capitalize(): getattr(self, name) for name in rates},
        ]


@dataclass(frozen=True, repr=False, eq=False)
class Classification(Displayable):
    """The result of `rw.classify`.

    A pickle has the same scalar figures. Its curves and cut-offs come from bins of at least five policies.

    Attributes
    ----------
    events, non_events : float
        The weighted count of each outcome.
    auc : float
        The probability that an event outranks a non-event, with ties counting a half.
    auc_std_error : float
        DeLong's standard error of `auc`, or NaN without more than one of each outcome.
    ranking : PolicyAggregates
        The events, non-events and policies by predicted probability (internal).
    """

    events: float
    non_events: float
    auc: float
    auc_std_error: float
    ranking: PolicyAggregates

    def __getstate__(self) -> dict[str, Any]:
        # The cached curve has a step for each distinct prediction, which can be one policy's outcome.
        return {name: value for name, value in vars(self).items() if name != "roc"}

    def auc_interval(self, level: float = 0.95) -> tuple[float, float]:
        """Compute DeLong's confidence interval for the AUC. Weights count as numbers of trials.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        lower, upper : float
            The limits, within 0 and 1.
        """
        check_fraction("level", level)
        half_width = float(special.ndtri((1 + level) / 2)) * self.auc_std_error
        return max(self.auc - half_width, 0.0), min(self.auc + half_width, 1.0)

    @cached_property
    def roc(self) -> pl.DataFrame:
        """The `tp`, `fp`, `fn`, `tn`, `false_positive_rate` and `sensitivity` by descending `cutoff`."""
        tp, fp = np.cumsum(np.pad(self.ranking.totals[:2, ::-1], [(0, 0), (1, 0)]), axis=1)
        cutoff = np.append(np.inf, self.ranking.keys[::-1])
        counts = {"cutoff": cutoff, "tp": tp, "fp": fp, "fn": tp[-1] - tp, "tn": fp[-1] - fp}
        return pl.DataFrame(counts | {"false_positive_rate": fp / fp[-1], "sensitivity": tp / tp[-1]})

    def confusion(self, cutoff: float = 0.5) -> Confusion:
        """Count the outcomes at one cut-off.

        Parameters
        ----------
        cutoff : float, default 0.5
            The probability at or above which a row is flagged. Infinity flags no row.

        Returns
        -------
        Confusion
            The four counts and their rates.

        Raises
        ------
        OptionError
            If `cutoff` is not a probability.
        """
        if not (isinstance(cutoff, Real) and (0 <= cutoff <= 1 or cutoff == math.inf)):
            raise OptionError(f"cutoff must be a probability from 0 to 1, not {cutoff!r}.")
        unflagged, flagged = np.split(
            self.ranking.totals[:2], [np.searchsorted(self.ranking.keys, cutoff)], axis=1
        )
        return Confusion(float(cutoff), *flagged.sum(axis=1).tolist(), *unflagged.sum(axis=1).tolist())

    def cost_curve(
        self, costs: OutcomeValues | None = None, *, profits: OutcomeValues | None = None
    ) -> pl.DataFrame:
        """Tabulate the total cost, or profit, at each cut-off.

        Parameters
        ----------
        costs, profits : dict, optional
            Exactly one of these: the value of each outcome, "tp", "fp", "fn" or "tn". Any left out is 0.

        Returns
        -------
        polars.DataFrame
            The `cost` or `profit` at each `cutoff`.

        Raises
        ------
        OptionError
            If both or neither are given, an outcome is unknown, or a value is not finite.
        """
        values = profits if costs is None else costs
        if not (isinstance(values, Mapping) and values) or (costs is not None and profits is not None):
            raise OptionError('Give either costs or profits by outcome, such as {"fp": 10, "fn": 60}.')
        for outcome, value in values.items():
            check_choice("An outcome", outcome, OUTCOMES)
            if not (isinstance(value, Real) and math.isfinite(value)):
                raise OptionError(f"The value of {outcome} must be a finite number, not {value!r}.")
        total = pl.sum_horizontal(pl.col(outcome) * float(value) for outcome, value in values.items())
        return self.roc.select("cutoff", total.alias("profit" if costs is None else "cost"))

    def best_cutoff(
        self, costs: OutcomeValues | None = None, *, profits: OutcomeValues | None = None
    ) -> float:
        """Find the cut-off with the minimum cost or maximum profit.

        Parameters
        ----------
        costs, profits : dict, optional
            The value of each outcome, as for `cost_curve`.

        Returns
        -------
        float
            The cut-off, which is infinite if flagging no row is best.
        """
        cutoffs, totals = self.cost_curve(costs, profits=profits).to_numpy().T
        return float(cutoffs[np.argmax(totals) if costs is None else np.argmin(totals)])

    def format_statistics(self) -> LabelledValues:
        """Return the event rate and the AUC with its interval, for display."""
        interval = " to ".join(f"{end:.4f}" for end in self.auc_interval())
        interval = "needs more than one of each outcome" if math.isnan(self.auc_std_error) else interval
        rate = self.events / (self.events + self.non_events)
        return {"Event rate": rate, "AUC": f"{self.auc:.4f}", "95% interval for AUC (DeLong)": interval}

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the statistics under a heading, for display."""
        return [Heading("Classification"), self.format_statistics()]


def classify(model: Model, data: Data | None = None) -> Classification:
    """Evaluate a binomial model as a classifier.

    Parameters
    ----------
    model : Model
        A binomial or quasi-binomial model.
    data : DataFrame, dict or path, optional
        Held-out rows, with the response. The default is the training rows.

    Returns
    -------
    Classification
        The AUC, and methods for the ROC curve, confusion matrices and costs.

    Raises
    ------
    OptionError
        If `model` is not a model of events.
    DataError
        If the rows do not include both outcomes.

    Examples
    --------
    >>> model = rw.glm("lapsed ~ price_change + age", rw.datasets.motor(20_000), family="binomial")
    >>> result = rw.classify(model)
    >>> cutoff = result.best_cutoff({"fp": 10, "fn": 40})
    >>> round(result.auc, 1), round(cutoff, 1), result.confusion(cutoff).precision > 0.2
    (0.6, 0.2, True)
    """

    def compute_columns(chunk: PredictionChunk) -> list[FloatArray]:
        response = chunk.response
        outcomes = map(response.apply_weights, (response.y, 1 - response.y))
        return [chunk.mean, *outcomes, response.fill_weights(response.frequency_weights)]

    check_model(model)
    if not model.family.takes_trials:
        raise OptionError(f"classify is for models of events, not {model.family.name} ones. Use rw.validate.")
    with model.configure_numerics():
        ranking = PolicyAggregates.from_aggregates(
            aggregate_by_key(model.predict_chunks(data), compute_columns)
        )
        events, non_events, _ = ranking.totals
        m, n, _ = ranking.totals.sum(axis=1)
        if not (m and n):
            raise DataError(f"The data has {'only' if m else 'no'} events. Classifying needs both outcomes.")
        # DeLong, DeLong and Clarke-Pearson (1988), for m events and n non-events. A row's placement is the
        # fraction of the other class that it is ranked correctly against.
        event_placements = compute_midranks(non_events) / n
        non_event_placements = 1 - compute_midranks(events) / m
        auc = events @ event_placements / m
        variance = events @ (event_placements - auc) ** 2 / (m * (m - 1))
        variance += non_events @ (non_event_placements - auc) ** 2 / (n * (n - 1))
    std_error = math.sqrt(variance) if min(m, n) > 1 else math.nan
    return Classification(float(m), float(n), float(auc), std_error, ranking)
