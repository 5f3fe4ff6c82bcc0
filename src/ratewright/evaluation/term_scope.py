"""The models one term away from another, for anova, drop1, add1 and step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ratewright.core.errors import FormulaError, IncomparableModelsError, OptionError, emit_warning
from ratewright.core.phrases import format_count
from ratewright.design.terms.registry import split_variable
from ratewright.evaluation.comparability import check_model, subtract_terms
from ratewright.formula.syntax import Node
from ratewright.formula.terms import FormulaTerm, format_term_label, update_formula
from ratewright.model.fitting import FitContext
from ratewright.model.model import Model

Scope = str | Iterable[str]


@dataclass(frozen=True)
class TermScope:
    """Fits models that differ from `start` only in their terms, all to one set of rows.

    `upper` has the terms that may be in a model, `lower` those that must be, and `variables` the variables of
    all of them. With `holds_strengths`, smooths keep the strengths that they have in `start`.
    """

    start: Model
    upper: list[FormulaTerm]
    lower: Sequence[FormulaTerm]
    variables: dict[str, Node]
    context: FitContext
    holds_strengths: bool

    @staticmethod
    def from_model(
        model: Model, upper: Scope = ".", lower: Scope = "1", holds_strengths: bool = True
    ) -> "TermScope":
        """Check the scopes, in which a dot is the model's terms, and read the rows that they need."""
        check_model(model)
        if not (isinstance(upper, Iterable) and isinstance(lower, Iterable)):
            raise OptionError('A scope is terms, as in ". + age". For those of a model, give its formula.')
        formula = model.parsed_formula
        get_key = model.open_data(None).get_column_key
        widest, narrowest = (
            update_formula(formula, scope if isinstance(scope, str) else " + ".join(scope) or "1", get_key)
            for scope in (upper, lower)
        )
        if absent := subtract_terms(narrowest.terms, formula.terms):
            raise FormulaError(
                f"lower has {format_term_label(absent[0])}, which the model lacks. Add it to the model first."
            )
        if not set(widest.offsets) <= set(formula.offsets):
            raise OptionError("An offset is not a term that can be tested. Add it to the model first.")
        if model.penalty_spec is not None:
            raise OptionError("Term tests and searches do not hold under a penalty. Use model.refit() first.")
        scope = TermScope(
            model,
            [*formula.terms, *subtract_terms(widest.terms, formula.terms)],
            narrowest.terms,
            formula.variables | widest.variables,
            model.create_fit_context(widest),
            holds_strengths,
        )
        if scope.context.fingerprint.matches(model.fingerprint):
            return scope
        if not model.drops_missing:
            raise IncomparableModelsError("The data has changed since the model was fitted. Refit it.")
        # The scope's columns have missing values, so every model must do without those rows.
        start = scope.fit(formula.terms, model)
        if dropped_count := model.n_obs - start.n_obs:
            rows = format_count(dropped_count, "more row")
            emit_warning(f"Every model leaves out {rows}, where a candidate is missing.")
        return replace(scope, start=start)

    def fit(self, terms: Iterable[FormulaTerm], warm_start: Model) -> Model:
        """Return the model with these terms."""
        formula = self.start.parsed_formula.with_terms(terms, self.variables)
        result = self.context.fit(formula, warm_start.result, fix_strengths=self.holds_strengths)
        return Model(
            replace(self.context.spec_with_required_columns, formula=formula), result, self.context.source
        )

    def reestimate_strengths(self, model: Model) -> Model:
        """Return one of these models as `rw.glm` would fit it, with no strength held."""
        is_held = (
            self.holds_strengths and "strengths" in self.start.parameter_counts and model is not self.start
        )
        if not (is_held and model.strengths.keys() & self.start.strengths.keys()):
            return model
        return replace(model, result=self.context.fit(model.parsed_formula, model.result))

    def toggle_term(self, model: Model, term: FormulaTerm) -> Model:
        """Return the model without the term if it has it, and otherwise with it."""
        terms = model.parsed_formula.terms
        return self.fit(subtract_terms(terms, [term]) + subtract_terms([term], terms), model)

    def list_moves(self, model: Model, direction: str) -> list[tuple[str, FormulaTerm]]:
        """Return ("-", term) for each term that may be dropped, and ("+", term) for each that may be added.

        Marginality holds: a term leaves after those that contain it, and enters after its margins in `upper`.
        `direction` is "backward", "forward" or "both".
        """
        present = self._get_term_variables(model.parsed_formula.terms)
        absent = self._get_term_variables(subtract_terms(self.upper, present))
        drops = [
            ("-", term)
            for term in subtract_terms(present, self.lower)
            if not any(present[term] < other for other in present.values())
        ]
        additions = [
            ("+", term) for term in absent if not any(other < absent[term] for other in absent.values())
        ]
        return {"backward": drops, "forward": additions, "both": drops + additions}[direction]

    def _get_term_variables(self, terms: Iterable[FormulaTerm]) -> dict[FormulaTerm, set[str]]:
        """Return each term's variables, with the factor that a smooth is taken by."""
        return {
            term: {*term, *(part for name in term for part in split_variable(name, self.variables[name]))}
            for term in terms
        }
