"""Conversion of the options of the command line and the project file to the arguments of `glm`."""

from typing import Any

from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_choice
from ratewright.core.options import ModelOptions, PenaltyOptions, build_keywords
from ratewright.families import FAMILIES, resolve_family
from ratewright.families.base import ShapedFamily
from ratewright.penalties.specs import PENALTIES, PenaltySpec

_FAMILY_BY_SHAPE_PARAMETER = {
    family.shape.name: family for family in FAMILIES.values() if isinstance(family, ShapedFamily)
}


def build_glm_arguments(options: ModelOptions, default_family: str = "") -> dict[str, Any]:
    """Return the keyword arguments of `glm`, with `theta` or `power` moved into a family object.

    `default_family` applies if `options` has no family, as in a candidate that changes another model.
    """
    arguments = build_keywords(options, ModelOptions)
    for parameter, family in _FAMILY_BY_SHAPE_PARAMETER.items():
        if parameter in arguments:
            family_name = resolve_family(arguments.get("family", default_family)).name
            if family_name != family.name:
                raise OptionError(f"{parameter} is for the family {family.name}, not {family_name}.")
            arguments["family"] = family.with_shape(arguments.pop(parameter), estimated=False)
    return arguments


def build_penalty(kind: str, options: PenaltyOptions, **arguments: Any) -> PenaltySpec:
    """Return the penalty named `kind`, such as "lasso", with `options` and any further `arguments`."""
    check_choice("penalty", kind, PENALTIES)
    if options.l1_ratio is not None and kind != "elastic_net":
        raise OptionError(f"l1_ratio is for the penalty elastic_net, not {kind}.")
    return PENALTIES[kind](**build_keywords(options, PenaltyOptions), **arguments)
