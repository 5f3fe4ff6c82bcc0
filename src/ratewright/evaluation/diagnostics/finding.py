"""What a check reports, and the p-values behind it."""

from dataclasses import dataclass

from scipy import special

# Each test uses this level or a fraction of it, so that a correctly specified model rarely has any finding.
SIGNIFICANCE_LEVEL = 0.01
# Smaller p-values are shown as a bound.
MIN_SHOWN_P_VALUE = 1e-16


@dataclass(frozen=True)
class Finding:
    """One problem that `rw.diagnose` detected.

    Attributes
    ----------
    check : str
        "balance", "dispersion", "variance", "link", "pattern", "thin", "influence" or "association".
    subject : str
        The column, term or link concerned.
    finding : str
        The problem, in a sentence.
    evidence : str
        The statistics that show it.
    remedy : str
        What to do about it.
    """

    check: str
    subject: str
    finding: str
    evidence: str
    remedy: str


def compute_two_sided_p_value(z: float) -> float:
    """Return the probability that a standard normal is further from zero than `z`."""
    return float(2 * special.ndtr(-abs(z)))


def format_p_value(p_value: float) -> str:
    """Return text such as "p = 0.003"."""
    return f"p < {MIN_SHOWN_P_VALUE}" if p_value < MIN_SHOWN_P_VALUE else f"p = {p_value:.2g}"
