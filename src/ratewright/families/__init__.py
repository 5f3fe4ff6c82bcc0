"""Distributions of the response and link functions, and the registry of built-in families."""

from copy import copy

from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_choice
from ratewright.families.base import Family
from ratewright.families.binomial import Binomial, QuasiBinomial
from ratewright.families.continuous import Gamma, Gaussian, InverseGaussian, Lognormal
from ratewright.families.counts import NegativeBinomial, Poisson, QuasiPoisson
from ratewright.families.tweedie import Tweedie

# Listing a family here makes its name valid in Python, on the command line, and in project and saved files.
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Gaussian(),
        Poisson(),
        Binomial(),
        Gamma(),
        InverseGaussian(),
        NegativeBinomial(),
        Tweedie(),
        QuasiPoisson(),
        QuasiBinomial(),
        Lognormal(),
    )
}


def resolve_family(family: str | Family) -> Family:
    """Return the family for a `family=` argument, which is an instance or a name (R's spellings included)."""
    if isinstance(family, Family):
        return copy(family.to_named_family())  # A later change to the caller's instance must not leak in.
    if not isinstance(family, str):
        raise OptionError(f"family must be a name or an instance of a subclass of rw.Family, not {family!r}.")
    name = family.lower().translate(str.maketrans(". -", "___")).replace("quasi_", "quasi")
    check_choice("family", name, FAMILIES)
    return FAMILIES[name]
