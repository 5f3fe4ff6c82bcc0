"""The errors and warnings that users see."""

import sys
import warnings

# The package, and the modules whose decorators wrap its functions.
_INTERNAL_MODULES = ("ratewright", "contextlib", "numpy.")


class RatewrightError(Exception):
    """The base class of ratewright's errors."""


class FormulaError(RatewrightError, ValueError):
    """The formula cannot be parsed, or is invalid for the data."""


class DataError(RatewrightError, ValueError):
    """The data is invalid, or a file cannot be read or written."""


class OptionError(RatewrightError, ValueError):
    """An option is unknown, out of range or in conflict with another."""


class ConvergenceError(RatewrightError):
    """The fit did not reach an optimum."""


class NoLikelihoodError(RatewrightError):
    """The model has no likelihood, so it has no AIC."""


class IncomparableModelsError(RatewrightError):
    """The models do not describe the same observations in the same way."""


class FitWarning(UserWarning):
    """The result is usable, but the data or the fit needs the user's attention."""


def emit_warning(message: str) -> None:
    """Issue a FitWarning that is attributed to the first frame outside ratewright."""
    frame = sys._getframe()
    stack_level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_INTERNAL_MODULES):
        frame = frame.f_back
        stack_level += 1
    warnings.warn(message, FitWarning, stacklevel=stack_level)
