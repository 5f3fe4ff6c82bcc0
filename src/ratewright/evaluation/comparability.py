"""When two models' likelihoods or deviances are comparable, and when one model is nested in another."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ratewright.core.errors import IncomparableModelsError, OptionError
from ratewright.families.base import Family
from ratewright.families.equivalence import have_same_deviance, is_same_link
from ratewright.families.links import Link
from ratewright.formula.syntax import unparse
from ratewright.formula.terms import FormulaTerm, format_term_label
from ratewright.model.model import Model

Models = Mapping[str, Model] | Sequence[Model] | Model

# Two totals over the same rows agree to this relative tolerance, in whatever order they were summed.
TOTAL_TOLERANCE = 1e-9


def check_model(model: object) -> None:
    """Raise OptionError unless `model` is a fitted model."""
    if not isinstance(model, Model):
        raise OptionError(f"Give a fitted model, not a {type(model).__name__}. Use rw.glm or rw.load.")


def name_models(models: Models) -> dict[str, Model]:
    """Return the models by name, numbering those of a list. Raise OptionError for anything else."""
    if isinstance(models, Mapping):
        by_name = {str(name): model for name, model in models.items()}
    else:
        sequence = list(models) if isinstance(models, Sequence) else [models]
        by_name = {f"model {number}": model for number, model in enumerate(sequence, 1)}
    if not by_name or not all(isinstance(model, Model) for model in by_name.values()):
        raise OptionError('Give fitted models by name, as in {"poisson": first, "nb": second}.')
    return by_name


def check_same_observations(models: dict[str, Model]) -> None:
    """Raise IncomparableModelsError unless the models describe the same observations."""
    (first_name, first), *others = models.items()
    for name, model in others:
        if cause := _explain_incomparability(first, model):
            raise IncomparableModelsError(f"{first_name!r} and {name!r} cannot be compared: {cause}")


def _explain_incomparability(first: Model, second: Model) -> str | None:
    first_rows = first.fingerprint
    second_rows = second.fingerprint
    responses = [
        unparse(response) for model in (first, second) if (response := model.parsed_formula.response)
    ]
    if first_rows.row_count != second_rows.row_count:
        counts = f"{first_rows.row_count:,} and {second_rows.row_count:,} rows"
        if math.isclose(first_rows.exposure, second_rows.exposure, rel_tol=TOTAL_TOLERANCE):
            return (
                f"one is fitted to aggregated data and the other is not ({counts}, with the same total "
                "exposure or weight). Aggregation changes the likelihood's constants. "
                "Fit both to the same rows."
            )
        remedy = "Fit both to the same rows."
        if first.has_dropped_rows or second.has_dropped_rows:
            remedy = "Rows with missing values were dropped, so drop the same ones for both."
        return f"they are fitted to different rows ({counts}). {remedy}"
    if first_rows.point_mass_count != second_rows.point_mass_count and (
        first_rows.matches(second_rows) or responses[0] == responses[1]
    ):
        return (
            f"{first.family.name} gives a probability mass to {first_rows.point_mass_count:,} rows and "
            f"{second.family.name} to {second_rows.point_mass_count:,}, and a mass cannot be set against a "
            "density, which has units. Compare their predictions on held-out data with rw.validate."
        )
    if first_rows.matches(second_rows):
        return None
    if first_rows.unordered_hash == second_rows.unordered_hash:
        return (
            "their responses come in a different order, so these may be different rows. Fit both to "
            "one frame."
        )
    if responses[0] != responses[1]:
        return (
            f"they describe a different or transformed response ({' against '.join(responses)}). Model the "
            "response itself: the lognormal family stands in for a Gaussian model of its log."
        )
    return (
        f"they are fitted to different rows, though equally many ({first_rows.row_count:,}): the "
        "response, or the counts that it makes with the weights, differ. Fit both to the same rows."
    )


def share_deviance_scale(first: Model, second: Model) -> bool:
    """Return whether two models' deviances share a scale. Poisson and binomial weights are in the counts."""
    have_same_weights = (
        first.family.is_discrete and not first.family.shape
    ) or first.roles.weights == second.roles.weights
    return have_same_weights and have_same_deviance(first.family, second.family)


def _describe_difference(first: Family | Link, second: Family | Link) -> str:
    if str(first) == str(second):
        return f"both are named {first}, but their parameters differ"
    return f"{first} and {second}"


def subtract_terms(terms: Iterable[FormulaTerm], others: Iterable[FormulaTerm]) -> list[FormulaTerm]:
    """Return the terms that are not among `others`, in whatever order their variables are written."""
    excluded = set(map(frozenset, others))
    return [term for term in terms if frozenset(term) not in excluded]


def explain_non_nesting(small: Model, large: Model, use_rows: bool = True) -> str | None:
    """Return why `large` cannot reproduce every fit of `small` to the same rows, or None if it can."""
    is_shape_estimated = bool(small.shape_interval and large.shape_interval)
    if small.penalty_spec or large.penalty_spec:
        return "tests do not hold under a penalty"
    families = small.family, large.family
    if small.family.name != large.family.name or not have_same_deviance(
        *families, ignore_shape=is_shape_estimated
    ):
        return f"their families differ ({_describe_difference(*families)})"
    if not is_same_link(small.link, large.link):
        return f"their links differ ({_describe_difference(small.link, large.link)})"
    roles = [
        (
            model.roles.exposure,
            set(model.roles.other_offsets),
            model.roles.weights,
            model.roles.trials,
            set(model.parsed_formula.offsets),
        )
        for model in (small, large)
    ]
    # One offset or weight can be written in two ways. Then the null models agree.
    if roles[0] != roles[1] and not math.isclose(
        small.null_deviance, large.null_deviance, rel_tol=TOTAL_TOLERANCE
    ):
        return "their exposures, offsets or weights differ"
    extra_terms = subtract_terms(small.parsed_formula.terms, large.parsed_formula.terms)
    if not extra_terms and large.parsed_formula.intercept >= small.parsed_formula.intercept:
        return None
    extra = format_term_label(extra_terms[0]) if extra_terms else "an intercept"
    cause = f"it has {extra}, which the other cannot reproduce"
    if not use_rows or large.source is None or large.penalty_result:
        return cause
    # Terms can nest without sharing a name, as coarse bands do in fine ones. Then they add no rank.
    union = replace(
        large.parsed_formula, intercept=small.parsed_formula.intercept or large.parsed_formula.intercept
    )
    union = union.with_terms([*large.parsed_formula.terms, *extra_terms], small.parsed_formula.variables)
    return (
        None if large.create_fit_context(union).fit(union).solution.column_edf.sum() == large.rank else cause
    )
