"""Models side by side on one information criterion."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from ratewright.core.display import Displayable, DisplayBlock, Heading
from ratewright.core.errors import IncomparableModelsError, NoLikelihoodError
from ratewright.core.phrases import format_list
from ratewright.evaluation.comparability import (
    Models,
    check_same_observations,
    explain_non_nesting,
    name_models,
    share_deviance_scale,
)
from ratewright.evaluation.criteria import Criterion
from ratewright.evaluation.nested_tests import run_nested_test
from ratewright.model.model import Model
from ratewright.model.summary import describe_overdispersion, format_parameter_counts

# Models within this difference have substantial support (Burnham and Anderson, 2002).
CLOSE_DELTA = 2.0


class NoSharedLikelihoodError(IncomparableModelsError, NoLikelihoodError):
    """One of the models has no likelihood to compare."""


@dataclass(frozen=True, repr=False)
class Comparison(Displayable):
    """The result of `rw.compare`.

    Attributes
    ----------
    table : polars.DataFrame
        A row for each `model`, best first: its `loglik`, `deviance`, `family`, `n_params` with the
        `parameters` that it counts, AIC, AICc and BIC, its `delta` from the best, and its Akaike `weight`.
    criterion : str
        The criterion that ranks the models.
    notes : list of str
        An explanation of each difference from the best, and any cautions.
    """

    table: pl.DataFrame
    criterion: str
    notes: list[str]

    @property
    def best(self) -> str:
        """The name of the model with the lowest criterion."""
        return str(self.table["model"][0])

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the main columns of the table, and the notes, for display."""
        criterion = Criterion(self.criterion)
        misfit = "deviance" if criterion.is_quasi else "loglik"
        table = self.table.select(
            "model", misfit, "n_params", "parameters", self.criterion, "delta", "weight"
        )
        return [Heading(f"Comparison by {criterion.title}"), table, *self.notes]


def compare(models: Models, criterion: str = "aic") -> Comparison:
    """Rank models of the same observations by an information criterion.

    Parameters
    ----------
    models : Model, or a list or dict of Model
        The models, which need no rows. A dict gives their names.
    criterion : {"aic", "aicc", "bic", "qaic", "qaicc", "qbic"}, default "aic"
        The quasi criteria divide every deviance by the Pearson dispersion of the largest model.

    Returns
    -------
    Comparison
        The ranking, with each difference explained, and a test for nested pairs.

    Raises
    ------
    IncomparableModelsError
        If the models describe different observations, one has no likelihood, or a quasi criterion is asked of
        different variance functions. The message gives the cause.
    OptionError
        If `criterion` is unknown, or `models` holds anything else.

    Examples
    --------
    >>> policies = rw.datasets.motor(20_000)
    >>> poisson = rw.glm("claims ~ area + age", policies, family="poisson", exposure="exposure")
    >>> rw.compare({"poisson": poisson, "nb": poisson.update(family="negative_binomial")}).best
    'nb'
    """
    models = name_models(models)
    measure = Criterion.from_name(criterion)
    for name, model in models.items():
        if not (measure.is_quasi or model.has_likelihood):
            raise NoSharedLikelihoodError(
                f"{name!r} cannot be compared by {measure.title}. {model.no_likelihood_reason}"
            )
    check_same_observations(models)
    largest = max(models, key=lambda name: models[name].edf)
    if measure.is_quasi:
        _check_same_variance(models, models[largest])
        measure = measure.with_dispersion_of(models[largest])
    scores = {name: measure(model) for name, model in models.items()}
    best, *others = ranked = sorted(scores, key=scores.__getitem__)
    if math.isinf(scores[best]):
        raise IncomparableModelsError(
            f"{measure.title} needs over k + 1 observations. Use fewer terms, or AIC."
        )
    table = pl.DataFrame(
        [_build_row(name, models[name], measure, scores[name] - scores[best]) for name in ranked]
    )
    notes = [_explain_difference(best, models[best], name, models[name], measure) for name in others]
    notes += _list_cautions(models, best, largest, measure)
    return Comparison(table.with_columns(pl.col("weight") / pl.sum("weight")), measure.name, notes)


def _list_cautions(models: dict[str, Model], best: str, largest: str, criterion: Criterion) -> Iterator[str]:
    if criterion.is_quasi:
        yield (
            f"Every deviance is divided by {criterion.dispersion:.4g}, the Pearson dispersion of {largest}, "
            "the largest model."
        )
    if names := format_list([name for name, model in models.items() if model.penalty_result]):
        yield f"k is the effective degrees of freedom for {names}, since a penalty shrinks the fit."
    if names := format_list(
        [name for name, model in models.items() if "strengths" in model.parameter_counts]
    ):
        yield f"k also counts the strengths that were chosen from the data for {names}."
    if names := format_list([name for name, model in models.items() if model.is_automatic]):
        yield (
            f"The terms of {names} were searched for on these rows, "
            f"which {criterion.title} does not charge for."
        )
    if not criterion.is_quasi and (caution := describe_overdispersion(models[best])):
        yield f"In {best}: {caution}"


def _check_same_variance(models: dict[str, Model], largest: Model) -> None:
    for name, model in models.items():
        if not share_deviance_scale(model, largest):
            raise IncomparableModelsError(
                f"QAIC needs one variance function and one set of weights, but {name!r} is {model.family} "
                f"and the largest model is {largest.family}. Use rw.cross_validate or rw.validate."
            )


def _build_row(name: str, model: Model, criterion: Criterion, delta: float) -> dict[str, Any]:
    counts = criterion.get_parameter_counts(model)
    k = sum(counts.values())
    parameters = format_parameter_counts(counts)
    prefix = "q" if criterion.is_quasi else ""
    aic, aicc, bic = (replace(criterion, name=prefix + base_name) for base_name in ("aic", "aicc", "bic"))
    return {
        "model": name,
        "loglik": None if criterion.is_quasi else model.loglik,
        "n_params": k if model.penalty_result else int(k),
        aic.name: aic(model),
        "delta": delta,
        "weight": math.exp(-delta / 2),
        bic.name: bic(model),
        aicc.name: aicc(model),
        "deviance": model.deviance,
        "family": model.family.name,
        "parameters": parameters.replace("coefficients", "effective") if model.penalty_result else parameters,
    }


def _explain_difference(best_name: str, best: Model, name: str, other: Model, criterion: Criterion) -> str:
    delta = criterion(other) - criterion(best)
    gain = criterion.compute_misfit(other) - criterion.compute_misfit(best)
    cost = "has as many parameters"
    if extra_count := criterion.count_parameters(best) - criterion.count_parameters(other):
        verb, comparative = ("pays", "more") if extra_count > 0 else ("saves", "fewer")
        noun = "parameter" if abs(extra_count) == 1 else "parameters"
        cost = f"{verb} {abs(gain - delta):,.2f} in penalty for {abs(extra_count):.4g} {comparative} {noun}"
    fit = f"{'gains' if gain >= 0 else 'loses'} {abs(gain):,.2f} in fit"
    text = f"{best_name} leads {name} by {delta:,.2f}: it {fit} and {cost}."
    if delta < CLOSE_DELTA:
        text += " That is close: the data support both about equally."
    small, large = sorted([best, other], key=lambda model: model.edf)
    is_nested = not large.penalty_result and not explain_non_nesting(small, large, use_rows=False)
    if is_nested and (p_value := run_nested_test(small, large, large).get("p_value")) is not None:
        test = "dispersion-scaled F test" if large.family.estimates_dispersion else "likelihood-ratio test"
        text += f" They are nested, and the {test} of the extra terms gives p = {p_value:.3g}."
        if not large.family.estimates_dispersion and describe_overdispersion(large):
            p_value = run_nested_test(small, large, large, is_scaled=True)["p_value"]
            text += f" Scaled by Pearson's dispersion, p = {p_value:.3g}."
    return text
