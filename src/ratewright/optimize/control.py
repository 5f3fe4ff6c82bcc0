"""The user's options for the solver."""

from dataclasses import dataclass

import numpy as np

from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_choice
from ratewright.core.options import ControlOptions


@dataclass(frozen=True)
class Control(ControlOptions):
    """Options for how a fit is computed. The defaults suit nearly every model.

    Parameters
    ----------
    method : {"auto", "newton", "fisher"}, default "auto"
        The Hessian of each iteration. "newton" uses the observed information, or the expected information
        where that is not positive definite. "fisher" always uses the expected information (Fisher scoring,
        or IRLS). "auto" is "newton", but reuses the previous Hessian while convergence is fast. Standard
        errors come from the expected information with every method.
    tolerance : float, default 1e-9
        The error left in the estimates, approximately in standard errors, strictly between 0 and 1.
        The fit has converged when the squared Newton decrement is below `tolerance` times the null deviance
        per observation, and the next is predicted to be below `tolerance` squared times that.
    max_iterations : int, default 200
        The most iterations of one run of Newton's method, after which the fit raises `ConvergenceError`.
        A fit with separation, a penalty to choose or a shape parameter to estimate has several runs.
    threads : int, optional
        The number of threads. The default is one for each available core. No result depends on it.

    Raises
    ------
    OptionError
        If an option is outside its range or has the wrong type.

    Examples
    --------
    >>> import ratewright as rw
    >>> data = {"claims": [0, 1, 3, 2], "age": [60, 45, 20, 30]}
    >>> control = rw.Control(method="fisher", threads=1)
    >>> rw.glm("claims ~ age", data, family="poisson", control=control).rank
    2
    """

    def __post_init__(self) -> None:
        check_choice("method", self.method, ["auto", "newton", "fisher"])
        if not (isinstance(self.tolerance, float | np.floating) and 0 < self.tolerance < 1):
            raise OptionError(f"tolerance must be between 0 and 1, not {self.tolerance!r}.")
        _check_positive_integer("max_iterations", self.max_iterations)
        if self.threads is not None:
            _check_positive_integer("threads", self.threads)


def _check_positive_integer(name: str, value: object) -> None:
    if not (isinstance(value, int | np.integer) and value > 0):
        raise OptionError(f"{name} must be a positive integer, not {value!r}.")
