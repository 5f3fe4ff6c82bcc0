"""Fitting one model of a project: its candidates, the choice among them, and any stepwise search."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ratewright.core.display import Displayable, DisplayBlock, Heading
from ratewright.core.errors import FitWarning, OptionError
from ratewright.core.options import SplitOptions, build_keywords
from ratewright.design.row_filter import filter_rows
from ratewright.evaluation.comparison import Comparison, compare
from ratewright.evaluation.cross_validation import CrossValidation, cross_validate
from ratewright.evaluation.validate import Validation, validate
from ratewright.io.data_source import DataSource
from ratewright.model.glm import glm
from ratewright.model.glm_arguments import build_glm_arguments, build_penalty
from ratewright.model.model import Model
from ratewright.project.penalty_folds import select_strength_by_time
from ratewright.project.settings import CandidateSection, ModelSection, PenaltySection
from ratewright.resampling.splitter import Splitter
from ratewright.search.automatic.auto import auto
from ratewright.search.stepwise import Stepwise, step

BASELINE = "baseline"


@dataclass(frozen=True, repr=False)
class Choice(Displayable):
    """One model of a project, with the evidence on which it was selected.

    Attributes
    ----------
    name : str
        The model's name in the project file.
    model : Model
        The selected model, after any stepwise search.
    candidates : dict of str to Model
        Every candidate. The model's own specification is "baseline".
    comparison : Comparison, CrossValidation or None
        The ranking of the candidates, if there are several.
    search : Stepwise or None
        The stepwise search from the best candidate, if the project has one.
    validation : Validation
        The model's performance on the held-out rows or, without a split, on the training rows.
    """

    name: str
    model: Model
    candidates: dict[str, Model]
    comparison: Comparison | CrossValidation | None
    search: Stepwise | None
    validation: Validation

    @property
    def specification(self) -> dict[str, object]:
        """The formula and family, by display label."""
        return {"Chosen": self.model.formula, "Family": self.model.family.name}

    @property
    def statistics(self) -> dict[str, object]:
        """The specification, Gini index and balance, by display label."""
        sample_name = "Training" if self.validation.data is None else "Held-out"
        return self.specification | {
            f"{sample_name} Gini": round(self.validation.gini, 3),
            f"{sample_name} actual / expected": round(self.validation.balance, 3),
        }

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the ranking, the search's moves and the statistics, for display."""
        blocks: list[DisplayBlock] = [Heading(f"Model: {self.name}")]
        if self.comparison:
            blocks.append(self.comparison.build_blocks()[1])
        if self.search:
            moves = ", ".join(self.search.trail["move"][1:]) or "no change"
            blocks.append(f"Stepwise search by {self.search.criterion.upper()}: {moves}")
        return [*blocks, self.statistics]


def select_model(
    name: str, section: ModelSection, training: DataSource, holdout: DataSource | None, split: SplitOptions
) -> Choice:
    """Fit a model's candidates and select one, on folds that follow the project's `split`."""
    if BASELINE in section.candidates:
        raise OptionError(f"{BASELINE!r} is the model's own name among the candidates. Choose another.")
    source = filter_rows(training, section.where)
    if split.time is not None and not Splitter(time=split.time).has_several_units(source):
        split = SplitOptions()  # Within one period, no row is later than another, so the folds are random.
    candidates = _fit_candidates(section, source, split)
    comparison: Comparison | CrossValidation | None = None
    if section.candidates and section.criterion == "cross_validation":
        comparison = cross_validate(
            candidates, section.folds, split.groups, stratify=split.stratify, time=split.time
        )
    elif section.candidates:
        comparison = compare(candidates, section.criterion)
    model = candidates[comparison.best if comparison else BASELINE]
    search = step(model, **build_keywords(section.step)) if section.step else None
    model = search.model if search else model
    validation = validate(model, None if holdout is None else filter_rows(holdout, section.where))
    return Choice(name, model, candidates, comparison, search, validation)


def _fit_candidates(section: ModelSection, source: DataSource, split: SplitOptions) -> dict[str, Model]:
    """Return the baseline and the other candidates, which are updates of it."""
    sections: dict[str, ModelSection | CandidateSection] = {BASELINE: section, **section.candidates}
    arguments = {name: _build_arguments(options, section.family, split) for name, options in sections.items()}
    # The selection rule of each candidate whose strength is cross-validated by time.
    time_rules = {
        name: penalty.select
        for name, options in sections.items()
        if (penalty := options.penalty or section.penalty) and _uses_split_folds(penalty) and split.time
    }

    def fit_candidate(name: str, fit: Callable[..., Model]) -> Model:
        # A fit that only finds the path is replaced below, and its replacement gives the warnings.
        with (
            warnings.catch_warnings(action="ignore", category=FitWarning)
            if name in time_rules
            else nullcontext()
        ):
            return fit(**arguments[name])

    fit_baseline: Callable[..., Model] = glm
    if section.auto:
        # Within one group, no rows can be held out together, so the folds are random.
        has_groups = split.groups and Splitter(groups=split.groups).has_several_units(source)
        groups = split.groups if has_groups else None
        fit_baseline = partial(auto, **build_keywords(section.auto), groups=groups, time=split.time)
    baseline = fit_candidate(BASELINE, partial(fit_baseline, data=source))
    candidates = {BASELINE: baseline} | {
        name: fit_candidate(name, baseline.update) for name in section.candidates
    }
    for name, rule in time_rules.items():
        candidates[name] = select_strength_by_time(candidates[name], str(split.time), rule)
    return candidates


def _uses_split_folds(penalty: PenaltySection) -> bool:
    """Return whether the penalty's strength is cross-validated, on folds with no `groups` of their own."""
    return penalty.strength is None and penalty.select not in ("aic", "bic") and not penalty.groups


def _build_arguments(
    options: ModelSection | CandidateSection, family: str, split: SplitOptions
) -> dict[str, Any]:
    """Return the arguments of `glm`, with a penalty whose folds follow `split`."""
    arguments = build_glm_arguments(options, family)
    if options.penalty:
        penalty = build_penalty(options.penalty.kind, options.penalty, weights=options.penalty.weights)
        if _uses_split_folds(options.penalty):
            # With a split by time, this fit only finds the path, for which AIC needs no folds.
            penalty = replace(penalty, select="aic") if split.time else replace(penalty, groups=split.groups)
        arguments["penalty"] = penalty
    return arguments
