"""A simulated motor portfolio whose true effects are known.

Effects on frequency and severity are relativities, and those on lapses are log odds.
"""

from collections.abc import Mapping
from numbers import Integral

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_seed

YEARS = (2021, 2022, 2023, 2024, 2025)
SHARES = {
    "gender": {"F": 0.46, "M": 0.54},
    "area": {"A": 0.14, "B": 0.17, "C": 0.27, "D": 0.20, "E": 0.15, "F": 0.07},
    "body": {"hatchback": 0.36, "saloon": 0.22, "estate": 0.13, "suv": 0.17, "van": 0.08, "coupe": 0.04},
    "fuel": {"petrol": 0.55, "diesel": 0.35, "electric": 0.10},
    "colour": {"black": 0.24, "blue": 0.17, "grey": 0.28, "red": 0.11, "white": 0.20},
}

BASE_FREQUENCY = 0.094
AREA_FREQUENCY = {"A": 0.75, "B": 0.87, "C": 1.0, "D": 1.12, "E": 1.3, "F": 1.55}
BODY_FREQUENCY = {"hatchback": 1.0, "saloon": 0.95, "estate": 0.88, "suv": 1.05, "van": 1.2, "coupe": 1.35}
FUEL_FREQUENCY = {"petrol": 1.0, "diesel": 1.12, "electric": 0.92}
VEHICLE_AGE_FREQUENCY = {0: 1.2, 3: 1.0, 10: 0.8}  # each step starts at its key
BONUS_FREQUENCY = 0.95  # for each year of bonus
YOUNG_AGE = 25
YOUNG_MALE_FREQUENCY = 1.5
# From a formula, so that the true effects are the same for every seed and every version of numpy.
POSTCODE_FREQUENCY = {
    f"{100 + 45 * i:05}": round(float(np.exp(0.14 * np.sin(i * i + 1.0))), 4) for i in range(200)
}
THETA = 1.5

BASE_SEVERITY = 2000.0
BASE_VALUE = 15_000.0
VALUE_SEVERITY_POWER = 0.3
BODY_SEVERITY = {"hatchback": 1.0, "saloon": 1.05, "estate": 1.0, "suv": 1.15, "van": 1.1, "coupe": 1.3}
FUEL_SEVERITY = {"petrol": 1.0, "diesel": 1.0, "electric": 1.25}
INFLATION = 1.04
SEVERITY_SHAPE = 0.8

LAPSE_LOG_ODDS = {"intercept": -1.6, "price_change": 4.0, "age": -0.015, "bonus": -0.05}


def age_frequency(age: ArrayLike) -> NDArray[np.float64]:
    """Return the true frequency relativity of a driver's age.

    It is high for young drivers, flat in middle age, and rises after 60.

    Parameters
    ----------
    age : array-like
        Ages in years.

    Returns
    -------
    numpy.ndarray
        The relativity of each age.

    Examples
    --------
    >>> age_frequency([18, 50, 90]).round(2).tolist()
    [2.93, 1.36, 2.12]
    """
    years = np.asarray(age, dtype=np.float64)
    return np.asarray(
        np.exp(0.3 + 0.775 * np.exp((18 - years) / 7) + 0.0005 * np.maximum(years - 60, 0) ** 2)
    )


def motor(n: int = 100_000, seed: int = 0) -> pl.DataFrame:
    """Simulate `n` motor policies, each observed for up to a year.

    Parameters
    ----------
    n : int, default 100_000
        The number of policies.
    seed : int, default 0
        The seed of the random number generator. The true effects do not depend on it.

    Returns
    -------
    polars.DataFrame
        One row for each policy, with these columns:

        - `policy_id`, `year` (2021 to 2025) and `exposure` (in years).
        - The rating variables `age`, `gender`, `area`, `body`, `fuel`, `vehicle_age`, `value`, `bonus`
          (claim-free years) and `postcode`, and `colour`, which affects nothing.
        - `claims` and `cost`: the number of claims and their total amount.
        - `premium`: the annual price under a cruder tariff.
        - `price_change` (0.05 is a rise of 5%) and `lapsed` (1 if the policy was not renewed).
        - `true_frequency`, `true_severity` and `true_lapse`: the means from which the outcomes were drawn.

    Raises
    ------
    OptionError
        If `n` is not a positive integer, or `seed` is not a non-negative integer.

    Notes
    -----
    The names in capitals are constants of `ratewright.datasets`.

    `true_frequency` (claims a year) is BASE_FREQUENCY times `age_frequency(age)`, the `*_FREQUENCY`
    relativities of area, body, fuel, postcode and vehicle age (steps at 3 and 10),
    BONUS_FREQUENCY ** bonus, and YOUNG_MALE_FREQUENCY for men under YOUNG_AGE. `claims` is negative
    binomial with mean `exposure * true_frequency` and variance mean + mean² / THETA.

    `true_severity` is BASE_SEVERITY times (value / BASE_VALUE) ** VALUE_SEVERITY_POWER, the
    `*_SEVERITY` relativities of body and fuel, and INFLATION ** (year - 2021). Each claim's amount is
    gamma with that mean and shape SEVERITY_SHAPE.

    `true_lapse` is the probability that `lapsed` is 1. Its log odds, LAPSE_LOG_ODDS, are linear in
    `price_change`, age - 45 and bonus.

    Examples
    --------
    >>> policies = motor(50_000)
    >>> round(policies["claims"].sum() / policies["exposure"].sum(), 2)
    0.12
    """
    if not (isinstance(n, Integral) and int(n) >= 1):
        raise OptionError(f"n must be a positive integer, not {n!r}.")
    check_seed(seed)
    rng = np.random.default_rng(seed)
    policies = _simulate_policies(int(n), rng)
    frequency = _compute_frequency(policies)
    severity = _compute_severity(policies)
    lapse_probability = _compute_lapse_probability(policies)
    frailty = rng.gamma(THETA, 1 / THETA, n)  # A Poisson-gamma mixture is negative binomial.
    claims = rng.poisson(frequency * policies["exposure"].to_numpy() * frailty)
    # A sum of k gamma claims is gamma with k times the shape, and shape 0 gives 0.
    cost = rng.gamma(claims * SEVERITY_SHAPE, severity / SEVERITY_SHAPE)
    return policies.select(
        pl.exclude("price_change"),
        claims=claims,
        cost=np.where(claims > 0, np.maximum(cost.round(2), 0.01), 0.0),
        premium=_compute_premium(policies),
        price_change="price_change",
        lapsed=(rng.random(n) < lapse_probability).astype(np.int64),
        true_frequency=frequency,
        true_severity=severity,
        true_lapse=lapse_probability,
    )


def _simulate_policies(n: int, rng: np.random.Generator) -> pl.DataFrame:
    def draw_factor(shares: Mapping[str, float]) -> pl.Series:
        weights = np.array(list(shares.values()))
        lookup = np.repeat(np.arange(len(shares)), (1000 * weights / weights.sum()).round().astype(int))
        levels = pl.Series(list(shares), dtype=pl.Enum(list(shares))).gather(lookup)
        return levels.gather(rng.integers(len(lookup), size=n, dtype=np.uint32))

    age = rng.triangular(16, 36, 93, n).astype(np.int64).clip(18, 90)
    vehicle_age = rng.triangular(-1, 3, 21, n).astype(np.int64)
    return pl.DataFrame(
        {
            "policy_id": np.arange(1, n + 1),
            "year": rng.integers(YEARS[0], YEARS[-1] + 1, n),
            "exposure": rng.uniform(0.02, 2.0, n).clip(max=1).round(4),
            "age": age,
            "gender": draw_factor(SHARES["gender"]),
            "area": draw_factor(SHARES["area"]),
            "body": draw_factor(SHARES["body"]),
            "fuel": draw_factor(SHARES["fuel"]),
            "vehicle_age": vehicle_age,
            "value": np.exp(rng.normal(10.1, 0.4, n) - 0.08 * vehicle_age).round(-1),
            "bonus": np.minimum(rng.integers(0, 13, n), age - 18).clip(max=9),
            "postcode": draw_factor({code: 1 + i % 4 for i, code in enumerate(POSTCODE_FREQUENCY)}),
            "colour": draw_factor(SHARES["colour"]),
            "price_change": rng.normal(0.04, 0.08, n).round(3),
        }
    )


def _look_up_relativities(factor: pl.Series, relativities: Mapping[str, float]) -> NDArray[np.float64]:
    assert isinstance(factor.dtype, pl.Enum)
    by_code = np.array([relativities[level] for level in factor.dtype.categories])
    return np.asarray(by_code[factor.to_physical().to_numpy()])


def _compute_frequency(policies: pl.DataFrame) -> NDArray[np.float64]:
    age = policies["age"].to_numpy()
    step = np.digitize(policies["vehicle_age"].to_numpy(), list(VEHICLE_AGE_FREQUENCY)) - 1
    frequency: NDArray[np.float64] = BASE_FREQUENCY * age_frequency(np.arange(91))[age]
    frequency[(age < YOUNG_AGE) & (policies["gender"] == "M").to_numpy()] *= YOUNG_MALE_FREQUENCY
    frequency *= _look_up_relativities(policies["area"], AREA_FREQUENCY)
    frequency *= _look_up_relativities(policies["body"], BODY_FREQUENCY)
    frequency *= _look_up_relativities(policies["fuel"], FUEL_FREQUENCY)
    frequency *= _look_up_relativities(policies["postcode"], POSTCODE_FREQUENCY)
    frequency *= np.array(list(VEHICLE_AGE_FREQUENCY.values()))[step]
    frequency *= BONUS_FREQUENCY ** policies["bonus"].to_numpy()
    return frequency


def _compute_severity(policies: pl.DataFrame) -> NDArray[np.float64]:
    severity = BASE_SEVERITY * _look_up_relativities(policies["body"], BODY_SEVERITY)
    severity *= _look_up_relativities(policies["fuel"], FUEL_SEVERITY)
    severity *= (policies["value"].to_numpy() / BASE_VALUE) ** VALUE_SEVERITY_POWER
    severity *= INFLATION ** (policies["year"].to_numpy() - YEARS[0])
    return severity


def _compute_lapse_probability(policies: pl.DataFrame) -> NDArray[np.float64]:
    log_odds = (
        LAPSE_LOG_ODDS["intercept"]
        + LAPSE_LOG_ODDS["price_change"] * policies["price_change"].to_numpy()
        + LAPSE_LOG_ODDS["age"] * (policies["age"].to_numpy() - 45)
        + LAPSE_LOG_ODDS["bonus"] * policies["bonus"].to_numpy()
    )
    return np.asarray(1 / (1 + np.exp(-log_odds)))


def _compute_premium(policies: pl.DataFrame) -> NDArray[np.float64]:
    """Apply the current tariff, which has three age bands, three zones, the bonus and the year."""
    premium = 410 * _look_up_relativities(
        policies["area"], {"A": 0.9, "B": 0.9, "C": 1, "D": 1, "E": 1.2, "F": 1.2}
    )
    premium *= np.array([1.5, 1.0, 1.1])[np.digitize(policies["age"].to_numpy(), [30, 70])]
    premium *= 1 - 0.03 * policies["bonus"].to_numpy()
    premium *= INFLATION ** (policies["year"].to_numpy() - YEARS[0])
    return premium.round(2)
