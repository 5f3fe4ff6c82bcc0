"""Everything that defines a model except its data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ratewright.core.errors import FormulaError, OptionError
from ratewright.core.option_checks import check_choice
from ratewright.core.phrases import format_suggestion
from ratewright.design.column_types import ColumnType, infer_column_types
from ratewright.design.comparisons import resolve_comparisons
from ratewright.design.model_frame import Input, ModelFrameBuilder
from ratewright.design.terms.registry import get_signatures
from ratewright.families import resolve_family
from ratewright.families.base import Family
from ratewright.families.links import Link, resolve_link
from ratewright.formula.calls import bind_arguments, find_comparisons, strip_parentheses
from ratewright.formula.conversions import parse_conversion
from ratewright.formula.syntax import Call, Name, list_column_names, substitute_names
from ratewright.formula.terms import (
    Formula,
    expand_formula,
    format_term_label,
    parse_with_unique_spellings,
    update_formula,
)
from ratewright.io.data_source import DataSource
from ratewright.model.column_roles import ColumnRoles, find_logged_columns, find_offsets
from ratewright.optimize.control import Control
from ratewright.penalties.specs import PenaltySpec

ROLES = ("exposure", "offset", "weights", "frequency_weights", "trials")
_OPTIONS = ("family", "link", *ROLES, "penalty", "missing", "base_level", "control")


@dataclass(frozen=True)
class Specification:
    """The arguments of `glm`, parsed and validated.

    `required_columns` are further columns whose missing values drop a row, as a stepwise search needs.
    `column_types` fix the meaning of the formula's comparisons. A version 1 file has none, and compares text
    alphabetically. `needs_column_types` is true until `bind_column_types` has inferred them from data.
    """

    formula: Formula
    family: Family
    link: Link
    exposure: str | None = None
    offset: str | None = None
    weights: str | None = None
    frequency_weights: str | None = None
    trials: str | None = None
    penalty: PenaltySpec | None = None
    missing: str = "error"
    base_level: str = "largest"
    control: Control = Control()  # noqa: RUF009
    required_columns: tuple[str, ...] = ()
    column_types: dict[str, ColumnType] = field(default_factory=dict)
    needs_column_types: bool = False

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ["error", "drop"])
        check_choice("base_level", self.base_level, ["largest", "first"])
        for role in ROLES:
            if not isinstance(getattr(self, role), str | None) or getattr(self, role) == "":
                raise OptionError(f"{role} must be the name of a column. Add its values to the data first.")
        if not isinstance(self.control, Control):
            raise OptionError("control must be an rw.Control.")
        if not isinstance(self.penalty, PenaltySpec | None):
            raise OptionError("penalty must be rw.Lasso(), rw.Ridge(), rw.ElasticNet() or rw.GroupLasso().")
        if self.formula.response is None:
            raise FormulaError('The formula has no response. Write it as "claims ~ age".')
        for node in self.formula.variables.values():
            if isinstance(node, Call):
                bind_arguments(node, get_signatures())
        if self.exposure and not self.link.takes_exposure:
            raise OptionError(
                "exposure adds its log to the linear predictor, which has no meaning under the "
                f'{self.link} link. Use the "log" or "cloglog" link, or model the rate with weights=.'
            )
        if self.exposure and self.exposure in self.roles.logged_columns:
            raise OptionError(
                f"{self.exposure} is both exposure= and an offset in the formula, so it would count twice. "
                "Remove one."
            )
        if self.trials and not self.family.takes_trials:
            raise OptionError(
                f"trials is for the binomial families, not {self.family.name}. Use exposure= or weights=."
            )
        if self.family.is_unbounded_count and self.link.is_probability_link:
            raise OptionError(
                f"The {self.link} link keeps means below 1, which does not suit counts. Use the log link."
            )

    @cached_property
    def roles(self) -> ColumnRoles:
        """The exposure, weight and offset columns, from the options and the formula."""
        offsets = find_offsets(self.formula)
        logged_columns = find_logged_columns(offsets) if self.link.takes_exposure else {}
        exposure_column = self.exposure
        if len(logged_columns) == 1 and self.family.reaches_bounds and not (self.exposure or self.weights):
            label, exposure_column = logged_columns.popitem()
            del offsets[label]
        offset_columns = [self.offset] if self.offset else []
        expressions = [node for label, node in offsets.items() if label not in logged_columns]
        return ColumnRoles(
            self.exposure,
            self.weights,
            self.frequency_weights,
            self.trials,
            exposure_column,
            other_offsets=(*offsets, *offset_columns),
            logged_columns=tuple(logged_columns.values()),
            offset_expressions=(*map(Name, offset_columns), *expressions),
        )

    @property
    def text_columns(self) -> list[str]:
        """The compared columns that must be read from a file as text, to keep their labels or times."""
        names = []
        for node in self.formula.expressions:
            for left, _, right in find_comparisons(resolve_comparisons(node, self.column_types)):
                for operand in map(strip_parentheses, (left, right)):
                    if parsed := parse_conversion(operand):
                        names += list_column_names(operand) if parsed[0].column_kind == "text" else []
                    elif isinstance(operand, Name) and (column_type := self.column_types.get(operand.name)):
                        names += [operand.name] if column_type.is_text else []
        return names

    def respell_roles(self, source: DataSource) -> "Specification":
        """Return the specification whose options spell each column as the formula does."""
        spellings = {source.get_column_key(name): name for name in self.formula.column_names}
        names = {role: name for role in ROLES if (name := getattr(self, role))}
        respelled: dict[str, Any] = {
            role: spellings.get(source.get_column_key(name), name) for role, name in names.items()
        }
        return self if respelled == names else replace(self, **respelled)

    def bind_column_types(self, source: DataSource, others: Iterable[Formula] = ()) -> "Specification":
        """Return a copy with the types of the columns that the formula, or one of the `others`, compares."""
        nodes = self.formula.expressions
        column_types = self.column_types
        if self.needs_column_types:
            column_types = infer_column_types(source, nodes)
            for name, previous in self.column_types.items():
                # An earlier fit's level order is kept if this data declares none.
                if previous.levels and name in column_types and not column_types[name].levels:
                    column_types[name] = previous
        if other_nodes := [node for other in others for node in other.expressions if node not in nodes]:
            column_types = infer_column_types(source, other_nodes) | column_types
        return replace(self, column_types=column_types, needs_column_types=False)

    def create_frame_builder(
        self, inputs: dict[str, Input], *, reads_response: bool = True, **options: Any
    ) -> ModelFrameBuilder:
        """Return a builder that reads `inputs`, the offsets and, optionally, the response and its weights."""
        defaults: dict[str, Any] = {"exposure": self.roles.exposure_column}
        if reads_response:
            defaults |= {
                "response": self.formula.response,
                "family": self.family,
                "weights": self.weights,
                "frequency_weights": self.frequency_weights,
                "trials": self.trials,
                "complete_columns": self.required_columns,
                "drop_missing": self.missing == "drop",
            }
        return ModelFrameBuilder(
            inputs,
            self.roles.offset_expressions,
            logged_columns=self.roles.logged_columns,
            column_types=self.column_types,
            **defaults | options,
        )

    def with_options(self, **changes: Any) -> "Specification":
        """Return a copy with other options. A new family resets the link if its default link differs."""
        for name in changes:
            if name not in _OPTIONS:
                raise OptionError(f"There is no option {name!r}.{format_suggestion(name, _OPTIONS)}")
        family = resolve_family(changes.pop("family", self.family))
        inherited_link = self.link if family.default_link == self.family.default_link else None
        link = resolve_link(changes.pop("link", inherited_link) or family.default_link)
        changes["control"] = changes.get("control", self.control) or Control()
        return replace(self, family=family, link=link, needs_column_types=True, **changes)

    def with_updated_formula(self, text: str, source: DataSource, relabel_weights: bool) -> "Specification":
        """Return a copy whose formula is changed by `text`, such as "~ . - area".

        With `relabel_weights`, the penalty's weights follow the terms, which may be removed or relabelled.
        """
        spec = replace(self, formula=update_formula(self.formula, text, source.get_column_key))
        for name in spec.formula.column_names:
            source.resolve_column(name, FormulaError)
        if not (self.penalty and relabel_weights):
            return spec
        old_labels = {frozenset(term): format_term_label(term) for term in self.formula.terms}
        new_labels = {old_labels.get(frozenset(term)): format_term_label(term) for term in spec.formula.terms}
        weights = {
            new_labels[old]: weight for old, weight in self.penalty.weights.items() if old in new_labels
        }
        return replace(spec, penalty=replace(self.penalty, weights=weights))


def build_specification(
    formula: str, source: DataSource, *, family: str | Family, **options: Any
) -> Specification:
    """Parse and validate the arguments of `glm`."""
    family = resolve_family(family)
    expanded = read_formula(formula, source, [options.get(role) for role in ROLES])
    return Specification(expanded, family, resolve_link(family.default_link)).with_options(**options)


def read_formula(text: str, source: DataSource, role_columns: Sequence[str | None]) -> Formula:
    """Expand a formula. `.` is each column of `source` not in the response, an offset or `role_columns`."""
    left, right = parse_with_unique_spellings(text, source.get_column_key)
    response_names = list_column_names(left) if left else []
    names = list_column_names(right)
    spellings = {source.resolve_column(name, FormulaError): name for name in response_names if name != "."}
    spellings |= {source.resolve_column(name, FormulaError): name for name in names if name != "."}
    if "." not in names:
        return expand_formula(left, right, [])
    # A placeholder for the dot lets the offsets be found before the dot's columns are known.
    draft = expand_formula(left, substitute_names(right, lambda name: Name("\0" if name == "." else name)))
    offset_names = [name for label in draft.offsets for name in list_column_names(draft.variables[label])]
    used_names = [*response_names, *offset_names, *(name for name in role_columns if isinstance(name, str))]
    excluded = set(map(source.resolve_column, used_names))
    dot_names = [spellings.get(name, name) for name in source.column_names if name not in excluded]
    return expand_formula(left, right, dot_names)
