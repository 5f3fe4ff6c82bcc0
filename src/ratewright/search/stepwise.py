"""Stepwise search. Every candidate is refitted, from its neighbour's estimates, on rows coded once."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import polars as pl

from ratewright.core.display import Displayable, DisplayBlock, Heading
from ratewright.core.errors import ConvergenceError, NoLikelihoodError, emit_warning
from ratewright.core.option_checks import check_choice
from ratewright.core.progress import track_progress
from ratewright.evaluation.criteria import Criterion, is_quasi
from ratewright.evaluation.term_scope import Scope, TermScope
from ratewright.formula.terms import format_term_label
from ratewright.model.model import Model
from ratewright.model.summary import describe_overdispersion

# A criterion must fall by more than this for a move to count, so that rounding cannot cause a cycle.
CRITERION_TOLERANCE = 1e-7

_Row = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Stepwise(Displayable):
    """The result of `rw.step`.

    Attributes
    ----------
    model : Model
        The final model.
    trail : polars.DataFrame
        The start and each `move`: its `step`, `n_params`, `deviance`, criterion and `change` in that, and the
        `alternatives` that it beat.
    candidates : polars.DataFrame
        The same figures for every model that was tried, and whether it was `chosen`.
    criterion : str
        The criterion used, which names its column in both tables.
    """

    model: Model
    trail: pl.DataFrame
    candidates: pl.DataFrame
    criterion: str

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the moves, each with its best alternative, and the final formula, for display."""
        runner_up = pl.col("alternatives").list.first().struct
        table = self.trail.select(
            pl.col("step", "move", "n_params", self.criterion, "change"),
            next_best=runner_up.field("move"),
            behind_by=runner_up.field(self.criterion) - pl.col(self.criterion),
        )
        return [
            Heading(f"Stepwise search by {Criterion(self.criterion).title}"),
            table,
            {"Final model": self.model.formula},
            "The final model's p-values do not allow for the search.",
            *filter(None, [describe_overdispersion(self.model)]),
        ]


def step(
    model: Model,
    *,
    upper: Scope | None = None,
    lower: Scope | None = None,
    direction: str = "both",
    criterion: str = "aic",
) -> Stepwise:
    """Add or drop the term that most improves the criterion, until none does.

    An interaction enters after its margins, and leaves before them.

    Parameters
    ----------
    model : Model
        The starting model, with its training rows and no `penalty`.
    upper : str or list of str, optional
        The terms that may enter. A dot is the model's terms, which are the default.
    lower : str or list of str, optional
        The terms that must stay.
    direction : {"both", "backward", "forward"}, default "both"
        Whether terms may be dropped, added or both.
    criterion : {"aic", "aicc", "bic", "qaic", "qaicc", "qbic"}, default "aic"
        Quasi families use the quasi version, with the dispersion of the upper model.

    Returns
    -------
    Stepwise
        The final model, the moves that led to it, and every candidate.

    Raises
    ------
    OptionError
        If an option is unknown, the model has a `penalty`, or `upper` adds an offset.
    FormulaError
        If `lower` has a term that the model lacks.

    Warns
    -----
    FitWarning
        If a candidate cannot be fitted and is skipped, or rows are dropped for a candidate's missing values.

    Examples
    --------
    >>> policies = rw.datasets.motor(20_000)
    >>> model = rw.glm("claims ~ age + colour", policies, family="poisson", exposure="exposure")
    >>> sorted(rw.step(model, upper=". + area", criterion="bic", lower="age").trail["move"])[-2:]
    ['- colour', 'start']
    """
    check_choice("direction", direction, ["both", "backward", "forward"])
    measure = Criterion.from_name(criterion)
    scope = TermScope.from_model(model, upper or ".", lower or "1", holds_strengths=False)
    current = scope.start
    if measure.is_quasi or is_quasi(current):
        largest = scope.fit(scope.upper, current) if len(scope.upper) > len(model.terms) else current
        measure = measure.with_dispersion_of(largest)
    trail: list[_Row] = [_build_row(0, "start", current, current, measure) | {"alternatives": []}]
    candidates: list[_Row] = []
    with track_progress("Stepwise search") as report:
        while True:
            best, rows = _find_best_move(scope, current, direction, measure, len(trail), report)
            candidates += rows
            if best is current:
                break
            alternatives = [
                {key: row[key] for key in ("move", measure.name)} for row in rows if not row["chosen"]
            ]
            trail += [row | {"alternatives": alternatives} for row in rows if row["chosen"]]
            current = best
    for message in current.warnings:
        if message not in model.warnings:
            emit_warning(message)
    types = {"alternatives": pl.List(pl.Struct({"move": pl.String, measure.name: pl.Float64}))}
    table = pl.DataFrame(trail, schema_overrides=types).drop("chosen", strict=False)
    return Stepwise(current, table, pl.DataFrame(candidates), measure.name)


def _find_best_move(
    scope: TermScope,
    current: Model,
    direction: str,
    criterion: Criterion,
    step_number: int,
    report: Callable[[str], None],
) -> tuple[Model, list[_Row]]:
    """Return the best of `current` and the models one move away, and a row for each, best first."""
    best = current
    best_move = "<none>"
    rows = [_build_row(step_number, best_move, current, current, criterion)]
    for sign, term in scope.list_moves(current, direction):
        move = f"{sign} {format_term_label(term)}"
        report(f"step {step_number}, {criterion.title} {criterion(current):,.1f}, trying {move}")
        try:
            candidate = scope.toggle_term(current, term)
            rows.append(_build_row(step_number, move, candidate, current, criterion))
        except (ConvergenceError, NoLikelihoodError) as error:
            emit_warning(f"The search passed over the move {move}. {error}")
            continue
        # A term that changes nothing is dropped.
        is_redundant = sign == "-" and best is current and candidate.edf == current.edf
        if criterion(candidate) < criterion(best) + (
            CRITERION_TOLERANCE if is_redundant else -CRITERION_TOLERANCE
        ):
            best = candidate
            best_move = move
    rows.sort(key=itemgetter(criterion.name))
    return best, [row | {"chosen": row["move"] == best_move} for row in rows]


def _build_row(step_number: int, move: str, model: Model, previous: Model, criterion: Criterion) -> _Row:
    return {
        "step": step_number,
        "move": move,
        "n_params": float(criterion.count_parameters(model)),
        "deviance": model.deviance,
        criterion.name: criterion(model),
        "change": criterion(model) - criterion(previous),
    }
