"""Information criteria. Smaller is better, and only differences on the same observations mean anything.

References: Akaike (1974), Hurvich and Tsai (1989) for the corrected AIC, and Schwarz (1978).
"""

import math

from ratewright.core.errors import OptionError


def aic(loglik: float, k: float) -> float:
    """Compute Akaike's information criterion, 2 k - 2 loglik.

    Parameters
    ----------
    loglik : float
        The maximised log-likelihood.
    k : float
        The number of estimated parameters.

    Returns
    -------
    float
        The criterion. Smaller is better.

    Raises
    ------
    OptionError
        If `k` is negative.

    Examples
    --------
    >>> round(aic(-184.2, 5), 1)
    378.4
    """
    if not k >= 0:
        raise OptionError(f"k counts parameters, so it cannot be {k!r}. The arguments are (loglik, k).")
    return 2 * k - 2 * loglik


def aicc(loglik: float, k: float, n: float) -> float:
    """Compute the AIC corrected for small samples, AIC + 2 k (k + 1) / (n - k - 1).

    Parameters
    ----------
    loglik, k : float
        As for `aic`.
    n : float
        The number of observations.

    Returns
    -------
    float
        The criterion, which is infinite unless `n` exceeds k + 1.

    Raises
    ------
    OptionError
        If `k` is negative or `n` is below 1.

    Examples
    --------
    >>> aicc(-100, 4, 25)
    210.0
    """
    _check_observation_count(n)
    return aic(loglik, k) + (2 * k * (k + 1) / (n - k - 1) if n > k + 1 else math.inf)


def bic(loglik: float, k: float, n: float) -> float:
    """Compute Schwarz's Bayesian information criterion, k log(n) - 2 loglik.

    Parameters
    ----------
    loglik, k : float
        As for `aic`.
    n : float
        The number of observations.

    Returns
    -------
    float
        The criterion. Smaller is better.

    Raises
    ------
    OptionError
        If `k` is negative or `n` is below 1.

    Examples
    --------
    >>> round(bic(-100, 4, 25), 2)
    212.88
    """
    _check_observation_count(n)
    return aic(loglik, k) + k * (math.log(n) - 2)


def compute_criterion(name: str, loglik: float, k: float, n: float) -> float:
    """Compute "aic", "aicc" or "bic". For a quasi version, `loglik` is -deviance / (2 dispersion)."""
    return aic(loglik, k) if name == "aic" else {"aicc": aicc, "bic": bic}[name](loglik, k, n)


def _check_observation_count(n: float) -> None:
    if not n >= 1:
        raise OptionError(f"n counts observations, so it cannot be {n!r}.")
