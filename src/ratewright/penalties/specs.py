"""The values that `penalty=` takes."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real

from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_choice, check_count
from ratewright.formula.calls import MAX_STRENGTH


@dataclass(frozen=True)
class PenaltySpec:
    """The options that `Lasso`, `Ridge`, `ElasticNet` and `GroupLasso` share, and which each documents."""

    strength: float | None = None
    folds: int = 5
    path_length: int = 50
    _: KW_ONLY
    select: str = "min"
    groups: str | None = None
    seed: int = 0
    weights: Mapping[str, float] = field(default_factory=dict)
    l1_ratio: float = 1.0

    def __post_init__(self) -> None:
        check_choice("select", self.select, ["min", "1se", "aic", "bic"])
        check_count("folds", self.folds)
        check_count("path_length", self.path_length)
        if not isinstance(self.seed, (int, Integral)):
            raise OptionError(f"seed must be an integer, not {self.seed!r}.")
        if not (self.strength is None or _is_in_range(self.strength, MAX_STRENGTH)):
            raise OptionError(f"strength must be a number from 0 to {MAX_STRENGTH:g}, not {self.strength!r}.")
        if not _is_in_range(self.l1_ratio, 1):
            raise OptionError(f"l1_ratio must be from 0 to 1, not {self.l1_ratio!r}.")
        if not (
            isinstance(self.weights, Mapping)
            and all(_is_in_range(weight, MAX_STRENGTH) for weight in self.weights.values())
        ):
            raise OptionError('Each penalty weight must be a number, 0 or more, by term, as in {"area": 0}.')


def _is_in_range(value: float, maximum: float) -> bool:
    return isinstance(value, (float, Real)) and 0 <= float(value) <= maximum


@dataclass(frozen=True)
class Lasso(PenaltySpec):
    """The lasso, which shrinks coefficients and sets the weakest to zero. Pass it as `penalty=`.

    The fit minimises deviance / (2 Σw) + strength ‖b‖₁,
    where b holds the coefficients of the columns scaled to unit variance. The intercept is not penalised.

    Parameters
    ----------
    strength : float, optional
        The penalty's multiplier, 0 or more, on glmnet's scale. By default `select` chooses it from a path of
        strengths, which the fitted model's `path` shows.
    folds : int, default 5
        The number of cross-validation folds, from 2 to 1,000.
    path_length : int, default 50
        The number of strengths on the path, from 2 to 1,000.
    select : {"min", "1se", "aic", "bic"}, default "min"
        How the strength is chosen: the minimum cross-validated deviance, the largest strength within one
        standard error of that minimum, or the minimum AIC or BIC on effective degrees of freedom.
    groups : str, optional
        A column, such as a policy number. Rows with the same value stay in the same fold.
    seed : int, default 0
        Seeds the assignment of rows to folds.
    weights : mapping of str to float, optional
        A multiplier of the strength for each term label, 1 by default. 0 leaves a term unpenalised.

    Raises
    ------
    OptionError
        If an option has the wrong type or is out of range.

    Examples
    --------
    >>> penalty = Lasso(folds=3, path_length=10, select="1se")
    >>> model = rw.glm("claims ~ age + bonus", rw.datasets.motor(2_000), family="poisson", penalty=penalty)
    >>> len(model.path)
    10
    """

    l1_ratio: float = field(default=1.0, init=False, repr=False)


@dataclass(frozen=True)
class Ridge(PenaltySpec):
    """The ridge penalty, which shrinks every coefficient and sets none to zero. Pass it as `penalty=`.

    The fit minimises deviance / (2 Σw) + strength ‖b‖² / 2,
    where b holds the coefficients of the columns scaled to unit variance. The intercept is not penalised.

    Parameters
    ----------
    strength : float, optional
        The penalty's multiplier, 0 or more, on glmnet's scale. By default `select` chooses it from a path of
        strengths, which the fitted model's `path` shows.
    folds : int, default 5
        The number of cross-validation folds, from 2 to 1,000.
    path_length : int, default 50
        The number of strengths on the path, from 2 to 1,000.
    select : {"min", "1se", "aic", "bic"}, default "min"
        How the strength is chosen: the minimum cross-validated deviance, the largest strength within one
        standard error of that minimum, or the minimum AIC or BIC on effective degrees of freedom.
    groups : str, optional
        A column, such as a policy number. Rows with the same value stay in the same fold.
    seed : int, default 0
        Seeds the assignment of rows to folds.
    weights : mapping of str to float, optional
        A multiplier of the strength for each term label, 1 by default. 0 leaves a term unpenalised.

    Raises
    ------
    OptionError
        If an option has the wrong type or is out of range.

    Examples
    --------
    >>> penalty = Ridge(strength=0.01)
    >>> model = rw.glm("claims ~ age + bonus", rw.datasets.motor(2_000), family="poisson", penalty=penalty)
    >>> model.strengths
    {'penalty': 0.01}
    """

    l1_ratio: float = field(default=0.0, init=False, repr=False)


@dataclass(frozen=True)
class ElasticNet(PenaltySpec):
    """The elastic net, a mixture of the lasso and the ridge penalty. Pass it as `penalty=`.

    The fit minimises deviance / (2 Σw) + strength (l1_ratio ‖b‖₁ + (1 - l1_ratio) ‖b‖² / 2),
    where b holds the coefficients of the columns scaled to unit variance. The intercept is not penalised.

    Parameters
    ----------
    strength : float, optional
        The penalty's multiplier, 0 or more, on glmnet's scale. By default `select` chooses it from a path of
        strengths, which the fitted model's `path` shows.
    folds : int, default 5
        The number of cross-validation folds, from 2 to 1,000.
    path_length : int, default 50
        The number of strengths on the path, from 2 to 1,000.
    select : {"min", "1se", "aic", "bic"}, default "min"
        How the strength is chosen: the minimum cross-validated deviance, the largest strength within one
        standard error of that minimum, or the minimum AIC or BIC on effective degrees of freedom.
    groups : str, optional
        A column, such as a policy number. Rows with the same value stay in the same fold.
    seed : int, default 0
        Seeds the assignment of rows to folds.
    weights : mapping of str to float, optional
        A multiplier of the strength for each term label, 1 by default. 0 leaves a term unpenalised.
    l1_ratio : float, default 0.5
        The lasso's share of the penalty, from 0 (ridge) to 1 (lasso).

    Raises
    ------
    OptionError
        If an option has the wrong type or is out of range.

    Examples
    --------
    >>> penalty = ElasticNet(strength=0.001, l1_ratio=0.9)
    >>> model = rw.glm("claims ~ age + bonus", rw.datasets.motor(2_000), family="poisson", penalty=penalty)
    >>> model.strengths
    {'penalty': 0.001}
    """

    l1_ratio: float = field(default=0.5, kw_only=True)


@dataclass(frozen=True)
class GroupLasso(PenaltySpec):
    """The group lasso, which keeps or drops each term as a unit. Pass it as `penalty=`.

    The fit minimises deviance / (2 Σw) + strength Σ √df ‖b_term‖, with df counted for each term,
    where b holds the coefficients of the columns scaled to unit variance. The intercept is not penalised.

    Parameters
    ----------
    strength : float, optional
        The penalty's multiplier, 0 or more, on glmnet's scale. By default `select` chooses it from a path of
        strengths, which the fitted model's `path` shows.
    folds : int, default 5
        The number of cross-validation folds, from 2 to 1,000.
    path_length : int, default 50
        The number of strengths on the path, from 2 to 1,000.
    select : {"min", "1se", "aic", "bic"}, default "min"
        How the strength is chosen: the minimum cross-validated deviance, the largest strength within one
        standard error of that minimum, or the minimum AIC or BIC on effective degrees of freedom.
    groups : str, optional
        A column, such as a policy number. Rows with the same value stay in the same fold.
    seed : int, default 0
        Seeds the assignment of rows to folds.
    weights : mapping of str to float, optional
        A multiplier of the strength for each term label, 1 by default. 0 leaves a term unpenalised.

    Raises
    ------
    OptionError
        If an option has the wrong type or is out of range.

    Examples
    --------
    >>> penalty = GroupLasso(strength=1.0, weights={"age": 0})
    >>> model = rw.glm("claims ~ age + bonus", rw.datasets.motor(2_000), family="poisson", penalty=penalty)
    >>> model.refit().terms
    ['age']
    """

    l1_ratio: float = field(default=1.0, init=False, repr=False)


PENALTIES = {"lasso": Lasso, "ridge": Ridge, "elastic_net": ElasticNet, "group_lasso": GroupLasso}
