"""A criterion as a function of a model: misfit plus penalty."""

from dataclasses import dataclass

from ratewright.core.criteria import compute_criterion
from ratewright.core.errors import IncomparableModelsError
from ratewright.core.option_checks import check_choice
from ratewright.model.model import Model


@dataclass(frozen=True)
class Criterion:
    """An information criterion. A quasi one divides each deviance by `dispersion`, which counts in k."""

    name: str
    dispersion: float | None = None

    @staticmethod
    def from_name(name: str) -> "Criterion":
        """Return the criterion of that name, in any case. Raise OptionError for an unknown one."""
        check_choice("criterion", str(name).lower(), ["aic", "aicc", "bic", "qaic", "qaicc", "qbic"])
        return Criterion(name.lower())

    @property
    def is_quasi(self) -> bool:
        """Whether the criterion uses scaled deviances instead of likelihoods."""
        return self.name.startswith("q")

    @property
    def title(self) -> str:
        """The name as it is printed, such as "AICc"."""
        return self.name.upper().replace("CC", "Cc")

    def with_dispersion_of(self, largest: Model) -> "Criterion":
        """Return the quasi version, with the Pearson dispersion of the largest model."""
        if not (largest.df_residual > 0 and largest.pearson_chi2 > 0):
            raise IncomparableModelsError(
                "The largest model fits exactly, so it gives no dispersion. Use fewer terms."
            )
        return Criterion("q" + self.name.removeprefix("q"), largest.pearson_chi2 / largest.df_residual)

    def compute_misfit(self, model: Model) -> float:
        """Return minus twice the log-likelihood, or the scaled deviance."""
        return -2 * model.loglik if self.dispersion is None else model.deviance / self.dispersion

    def get_parameter_counts(self, model: Model) -> dict[str, float]:
        """Return the items of k. The quasi version counts the shared dispersion, and no theta or power."""
        counts = model.parameter_counts
        if self.dispersion is None:
            return counts
        return {name: counts[name] for name in ("coefficients", "strengths") if name in counts} | {
            "dispersion": 1
        }

    def count_parameters(self, model: Model) -> float:
        """Return k."""
        return sum(self.get_parameter_counts(model).values())

    def __call__(self, model: Model) -> float:
        """Return the criterion's value for a model."""
        name = self.name.removeprefix("q")
        return compute_criterion(
            name, -self.compute_misfit(model) / 2, self.count_parameters(model), model.n_obs
        )


def is_quasi(model: Model) -> bool:
    """Return whether a model needs a quasi criterion, having a dispersion but no likelihood."""
    return not model.has_likelihood and model.family.estimates_dispersion and model.df_residual > 0
