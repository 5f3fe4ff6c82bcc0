"""The user's constraints on the search: its limits, and the effects that are forced or forbidden."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ratewright.core.errors import OptionError, emit_warning
from ratewright.core.option_checks import check_choice
from ratewright.design.terms.registry import get_training_input
from ratewright.formula.syntax import Name, Node, list_column_names, unparse
from ratewright.formula.terms import Formula, format_term_label
from ratewright.search.automatic.bins import DIRECTIONS, MAX_BINS, BinnedVariable

# The most variables that one effect can have.
MAX_ORDER = 3

# The indices of an effect's variables, in increasing order.
EffectKey = tuple[int, ...]


@dataclass(frozen=True)
class SearchConstraints:
    """The variables to search, and the limits. No effect may use all the names in a set of `forbidden`."""

    variables: list[BinnedVariable]
    max_order: int
    max_relativities: int
    min_exposure: float
    forced: frozenset[EffectKey] = frozenset()
    forbidden: tuple[set[str], ...] = ()

    @cached_property
    def _variable_names(self) -> list[set[str]]:
        return [_get_names(variable.source) for variable in self.variables]

    def get_variables(self, key: EffectKey) -> list[BinnedVariable]:
        """Return the variables of an effect."""
        return [self.variables[index] for index in key]

    def format_key(self, key: EffectKey) -> str:
        """Return an effect's name, such as "age:gender"."""
        return ":".join(variable.name for variable in self.get_variables(key))

    def is_forbidden(self, name_sets: Iterable[set[str]]) -> bool:
        """Return whether variables with these names may not be in one effect."""
        names = set[str]().union(*name_sets)
        return any(forbidden_names <= names for forbidden_names in self.forbidden)

    def is_allowed(self, key: EffectKey) -> bool:
        """Return whether the search may consider an effect."""
        variables = self.get_variables(key)
        is_crossable = len(key) <= self.max_order and not any(
            variable.is_large or variable.monotone for variable in variables
        )
        is_possible = all(variable.bin_count > 1 for variable in variables) and (
            len(key) == 1 or is_crossable
        )
        return is_possible and not self.is_forbidden(self._variable_names[index] for index in key)

    def with_directions(self, monotone: Mapping[str, str]) -> "SearchConstraints":
        """Return the constraints with the `monotone` direction of each named variable."""
        if not isinstance(monotone, Mapping):
            raise OptionError('monotone gives each column a direction, as in {"bonus": "increasing"}.')
        for name, direction in monotone.items():
            check_choice(
                "A number in monotone",
                name,
                [variable.name for variable in self.variables if variable.is_ordered],
            )
            check_choice("monotone", direction, DIRECTIONS)
        signs = {name: DIRECTIONS[direction] for name, direction in monotone.items()}
        return replace(
            self,
            variables=[
                replace(variable, monotone=signs.get(variable.name, 0)) for variable in self.variables
            ],
        )

    def with_forbidden(self, terms: Iterable[str], base_formula: Formula) -> "SearchConstraints":
        """Return the constraints with `terms` forbidden. The search cannot remove any of `base_formula`."""
        names_by_label = {name: _get_names(node) for name, node in base_formula.variables.items()}
        known_names = sorted(set[str]().union(*self._variable_names, *names_by_label.values()))
        constraints = replace(self, forbidden=tuple(_parse_interactions("forbid", terms, known_names)))
        for term in base_formula.terms:
            if constraints.is_forbidden(names_by_label[name] for name in term):
                raise OptionError(
                    f"{format_term_label(term)} is in the formula, so it would stay, but forbid rules "
                    "it out. Remove it from the formula or from forbid."
                )
        for name in base_formula.offsets:
            if constraints.is_forbidden([names_by_label[name]]):
                emit_warning(f"forbid does not remove a known effect, so the model still has {name}.")
        return constraints

    def with_forced(self, terms: Iterable[str]) -> "SearchConstraints":
        """Return the constraints with `terms` forced."""
        names = [variable.name for variable in self.variables]
        forced = frozenset(
            tuple(sorted(map(names.index, interaction)))
            for interaction in _parse_interactions("force", terms, names)
        )
        for key in forced:
            if not self.is_allowed(key):
                raise OptionError(
                    f"{self.format_key(key)} cannot be forced: it is forbidden, above max_order, has one "
                    f"value, or crosses a monotone number or a factor of over {MAX_BINS} levels."
                )
        return replace(self, forced=forced)


def _get_names(variable: Node) -> set[str]:
    """Return the names that can forbid a variable: its columns, and any arithmetic on them."""
    source = get_training_input(variable).node
    return {*list_column_names(variable), *([] if isinstance(source, Name) else [unparse(source)])}


def _parse_interactions(option: str, terms: Iterable[str], known_names: list[str]) -> list[set[str]]:
    """Return the names in each of `terms`, such as "age:gender"."""
    interactions = []
    for term in [terms] if isinstance(terms, str) else terms or ():
        parts = re.findall(r"(?:`[^`]*`|[^:])+", str(term))
        names = [term] if term in known_names or not parts else [part.strip(" `") for part in parts]
        for name in names:
            check_choice(f"A column in {option}", name, known_names)
        interactions.append(set(names))
    return interactions
