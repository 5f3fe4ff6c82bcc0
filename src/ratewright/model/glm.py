"""`rw.glm`: fitting a model from a formula and data."""

from typing import Any

from ratewright.families.base import Family
from ratewright.families.links import Link
from ratewright.io.open_source import Data, open_data_source
from ratewright.model.model import Model, fit_model
from ratewright.model.specification import build_specification
from ratewright.optimize.control import Control
from ratewright.penalties.specs import PenaltySpec


def glm(
    formula: str,
    data: Data,
    *,
    family: str | Family,
    link: str | Link | None = None,
    exposure: str | None = None,
    offset: str | None = None,
    weights: str | None = None,
    frequency_weights: str | None = None,
    trials: str | None = None,
    penalty: PenaltySpec | None = None,
    missing: str = "error",
    base_level: str = "largest",
    control: Control | None = None,
    **unknown_options: Any,
) -> Model:
    """Fit a generalized linear model: link(mean) = terms + offset + log(exposure).

    Parameters
    ----------
    formula : str
        The response and the terms in R's syntax, as in "claims ~ area + ns(age, df=3)". See Notes.
    data : frame, dict of columns, list of dicts or path
        A polars, pandas, pyarrow or Dask frame, a LazyFrame, or a file, directory or glob, such as
        "policies.csv" or "data/*.parquet". A large file is streamed.
    family : str or Family
        The distribution of the response, with its use and default link:

        - "poisson": claim counts (log)
        - "negative_binomial": overdispersed counts (log). `rw.NegativeBinomial(theta)` fixes theta.
        - "quasipoisson": counts, with an estimated dispersion and no AIC (log)
        - "gamma", "inverse_gaussian", "lognormal": positive claim amounts (log)
        - "tweedie": pure premium, with zeros (log). `rw.Tweedie(power)` fixes the power.
        - "binomial": 0 or 1, or successes with `trials` (logit)
        - "quasibinomial": proportions, with an estimated dispersion and no AIC (logit)
        - "gaussian": constant variance (identity)
        - an instance of your subclass of `rw.Family`
    link : str or Link, optional
        "log", "logit", "probit", "cloglog", "identity", "sqrt", "inverse", "inverse_squared", or an instance
        of your subclass of `rw.Link`. The default is the family's. A tariff needs "log".
    exposure : str, optional
        The column of time at risk, if the response is a total over that time. Its log is an offset, which
        needs the "log" or "cloglog" link.
    offset : str, optional
        A column that is added to the linear predictor as it is.
    weights : str, optional
        The column of prior weights, which divide the variance. Use it if the response is an average, such
        as a severity weighted by the claim count.
    frequency_weights : str, optional
        A column that counts how many identical rows each row stands for.
    trials : str, optional
        For the binomial families, the column of totals of which the response counts the successes.
    penalty : Lasso, Ridge, ElasticNet or GroupLasso, optional
        A penalty on every term but the intercept and those that are penalised or monotone themselves.
        `rw.Lasso()` chooses its strength by cross-validation.
    missing : {"error", "drop"}
        What to do with a row that has a missing value in a column that the model reads.
    base_level : {"largest", "first"}
        Each factor's reference level: the one with the most exposure (else weight, else rows), or the first.
    control : Control, optional
        The solver's method, tolerance, iteration limit and thread count.
    **unknown_options
        Any other keyword raises an OptionError that suggests the nearest option.

    Returns
    -------
    Model
        The fit. Start with its `summary()`, `relativities()`, `predict(data)` and `aic`.

    Raises
    ------
    FormulaError
        If the formula cannot be parsed, or names an unknown column or function.
    OptionError
        If an option is unknown, or does not suit the family or link.
    DataError
        If values are missing, infinite or outside the family's range. It names the column and the first row.
    ConvergenceError
        If the solver does not reach the optimum.

    Warns
    -----
    FitWarning
        For levels with no claims, aliased terms and similar findings. They stay in `model.warnings`.

    See Also
    --------
    auto : Choose the bands, groups and interactions automatically.
    compare : Rank models by AIC.
    Tariff.from_models : Turn models into rating tables.

    Notes
    -----
    A text, categorical or boolean column is a factor, and a numeric column is a slope. A formula has:

    ================================  ==================================================
    a + b, a - b                      terms added and removed
    a:b, a*b, (a + b + c)^2           an interaction; with its main effects; all pairs
    0 or - 1                          no intercept
    .                                 every column that has no other role
    `Driver Age`                      a name with spaces
    log(x), I(x^2), clip(x, 0, 10)    arithmetic, also on the response
    C(x, base=, missing=)             a factor; missing= names a level for missing values
    band(x, [25, 35])                 bands, closed on the left; or band(x, quantiles=10)
    group(x, {"ab": ["a", "b"]})      merged levels
    lump(x, min_share=0.01)           small levels merged into one
    poly(x, 2), ns(x, df=4), bs(x)    polynomials, natural splines and B-splines
    s(x), fuse(x), credibility(x)     a penalised curve, fused bands, and shrunk levels
    offset(x), fixed(x, {"a": 1.1})   known effects
    ================================  ==================================================

    Examples
    --------
    Claim frequency, per unit of exposure:

    >>> policies = rw.datasets.motor(5_000)
    >>> frequency = rw.glm("claims ~ area + ns(age, df=3)", policies, family="poisson", exposure="exposure")
    >>> frequency.n_params
    9
    >>> frequency.predict({"area": ["A", "B"], "age": [30, 50]}, kind="rate").shape
    (2,)

    Claim severity, as an average weighted by the claim count:

    >>> claimants = policies.filter(policies["claims"] > 0)
    >>> severity = rw.glm("cost / claims ~ band(age, [25, 60])", claimants, family="gamma", weights="claims")
    >>> severity.relativities()["level"].to_list()
    ['(-inf, 25)', '[25, 60)', '[60, inf)']
    """
    source = open_data_source(data)
    spec = build_specification(
        formula,
        source,
        family=family,
        link=link,
        exposure=exposure,
        offset=offset,
        weights=weights,
        frequency_weights=frequency_weights,
        trials=trials,
        penalty=penalty,
        missing=missing,
        base_level=base_level,
        control=control,
        **unknown_options,
    )
    return fit_model(spec, source)
