"""Non-convex fits reach the deviance of an independent brute-force search on a dense design.

Set RATEWRIGHT_OPTIMA to the number of random problems.
"""

import os
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

import ratewright as rw
from ratewright.families import resolve_family
from ratewright.families.links import resolve_link
from ratewright.optimize import multistart
from ratewright.optimize.multistart import has_convex_loss

PROBLEM_COUNT = int(os.environ.get("RATEWRIGHT_OPTIMA", "22"))
VARIANCE_POWERS = {"gaussian": 0, "tweedie": 1.5, "gamma": 2, "inverse_gaussian": 3}
LINK_POWERS = {"log": 0, "identity": 1, "sqrt": 0.5, "inverse": -1, "inverse_squared": -2}
PAIRS = [
    *[("inverse_gaussian", "log")] * 3,
    ("gaussian", "log"),
    ("gamma", "identity"),
    ("inverse_gaussian", "identity"),
    ("tweedie", "identity"),
    ("gamma", "sqrt"),
]
# The number of covariates, and the number of levels of each factor.
DESIGNS = [(1, {}), (3, {}), (1, {"a": 4}), (0, {"a": 4, "b": 3})]


@dataclass
class Problem:
    family: str
    link: str
    data: dict
    design: np.ndarray

    def fit(self, data=None, **options):
        family = rw.Tweedie(1.5) if self.family == "tweedie" else self.family
        formula = "y ~ " + " + ".join(name for name in self.data if name != "y")
        return rw.glm(formula, self.data if data is None else data, family=family, link=self.link, **options)


def draw_problem(seed):
    generator = np.random.default_rng([7, seed])
    family, link = PAIRS[seed % len(PAIRS)]
    covariate_count, factors = DESIGNS[seed // len(PAIRS) % len(DESIGNS)]
    row_count = int(generator.choice([20, 40, 80]))
    data = {f"x{index}": generator.normal(size=row_count) for index in range(covariate_count)}
    columns = [np.ones(row_count), *data.values()]
    for name, level_count in factors.items():
        codes = generator.permutation(np.arange(row_count) % level_count)
        data[name] = [f"l{code}" for code in codes]
        columns += [1.0 * (codes == level) for level in range(1, level_count)]
    y = np.exp(0.3 * columns[1] + generator.normal(0, generator.choice([1.2, 1.8]), row_count))
    if family == "tweedie":
        y *= generator.random(row_count) < 0.7
    return Problem(family, link, data | {"y": y}, np.column_stack(columns))


def compute_unit_deviance(power, y, mu):
    if power == 2:
        return 2 * (y / mu - 1 - np.log(y / mu))
    constant = y ** (2 - power) / ((1 - power) * (2 - power))
    return 2 * (constant - y * mu ** (1 - power) / (1 - power) + mu ** (2 - power) / (2 - power))


@np.errstate(all="ignore")
def search_by_brute_force(problem, start_count=500):
    """Return the lowest deviance that Fisher scoring reaches from elemental and random starts."""
    generator = np.random.default_rng(1)
    power = VARIANCE_POWERS[problem.family]
    exponent = LINK_POWERS[problem.link]
    design = problem.design
    y = problem.data["y"]
    row_count, width = design.shape

    def compute_means(beta):
        eta = beta @ design.T
        return np.where(eta > 0, eta, np.nan) ** (1 / exponent) if exponent else np.exp(eta)

    def compute_deviances(beta):
        return np.nan_to_num(compute_unit_deviance(power, y, compute_means(beta)).sum(axis=1), nan=np.inf)

    is_elemental = generator.random((start_count, row_count)).argsort(axis=1) < width
    weighted = design.T * np.where(is_elemental, 1, 1e-4)[:, None, :]
    linked = y**exponent if exponent else np.log(y)
    beta = np.linalg.solve(weighted @ design, (weighted @ linked)[..., None])[..., 0]
    beta[::2] = generator.normal(size=beta[::2].shape) * generator.lognormal(size=(start_count // 2, 1))
    if exponent:
        beta[:, 0] += np.maximum(0, -(beta @ design.T).min(axis=1)) + generator.lognormal(-3, 1.5, len(beta))
    else:
        mu = compute_means(beta)
        beta[:, 0] += np.log((y * mu ** (1 - power)).sum(axis=1) / (mu ** (2 - power)).sum(axis=1))
    for kept_count, iteration_count in [(start_count, 60), (25, 200)]:
        beta = beta[np.argsort(compute_deviances(beta))[:kept_count]]
        deviances = compute_deviances(beta)
        step_lengths = np.ones(len(beta))
        for _ in range(iteration_count):
            mu = compute_means(beta)
            slope = mu ** (1 - exponent) / (exponent or 1)
            hessian = (design.T * np.nan_to_num(slope**2 / mu**power, posinf=0)[:, None, :]) @ design
            hessian += np.eye(width) * (1e-12 * hessian.max(axis=(1, 2), keepdims=True) + 1e-200)
            score = ((y - mu) * slope / mu**power) @ design
            trial = beta + step_lengths[:, None] * np.linalg.solve(hessian, score[..., None])[..., 0]
            trial_deviances = compute_deviances(trial)
            is_lower = trial_deviances < deviances
            beta[is_lower] = trial[is_lower]
            deviances[is_lower] = trial_deviances[is_lower]
            step_lengths = np.minimum(step_lengths * np.where(is_lower, 2, 0.3), 1)
    return deviances.min()


def draw_bimodal_data():
    """Return rows whose inverse Gaussian likelihood has a local maximum near the intercept-only model."""
    generator = np.random.default_rng(5)
    x = generator.normal(size=40)
    return pl.DataFrame({"x": x, "y": np.exp(7 + 0.3 * x + generator.normal(0, 1.8, 40))})


def minimize_over_slopes(data, ridge=0.0):
    """Return the best slope on a grid. The inverse Gaussian's intercept has a closed form."""
    slopes = np.linspace(-8, 8, 1601)
    y = data["y"].to_numpy()
    reciprocals = np.exp(-slopes[:, None] * data["x"].to_numpy())
    return slopes[np.argmin(ridge * slopes**2 - reciprocals.sum(axis=1) ** 2 / (reciprocals**2 @ y))]


@pytest.mark.filterwarnings("ignore:The best fit lies on the boundary")
@pytest.mark.parametrize("seed", range(PROBLEM_COUNT))
def test_small_heavy_tailed_fits_reach_the_global_optimum(seed):
    problem = draw_problem(seed)
    assert problem.fit().deviance <= search_by_brute_force(problem) * (1 + 1e-5)


@pytest.mark.parametrize("penalty", [None, rw.Ridge(1e-9), rw.Lasso(1e-9)])
def test_a_fit_with_a_negligible_or_no_penalty_reaches_the_global_optimum(penalty):
    data = draw_bimodal_data()
    model = rw.glm("y ~ x", data, family="inverse_gaussian", penalty=penalty)
    assert model.coefficients["estimate"][1] == pytest.approx(minimize_over_slopes(data), abs=0.01)


def test_a_sampled_search_finds_the_global_optimum_in_any_order_and_partitioning(tmp_path):
    generator = np.random.default_rng(0)
    x = np.r_[generator.uniform(-1, 1, 3000), 1.05]
    data = pl.DataFrame({"x": x, "y": np.r_[generator.gamma(2, 0.5, 3000), 1e-4]})
    for index, part in enumerate([data[2900:], data[:700], data[700:2900]]):
        part.write_parquet(tmp_path / f"{index}.parquet")
    expected = rw.glm("y ~ x", data, family="inverse_gaussian", control=rw.Control(threads=1))
    # A slope of -200 and an intercept that fits the last row exactly.
    steep = compute_unit_deviance(3, data["y"].to_numpy(), 1e-4 * np.exp(-200 * (x - 1.05))).sum()
    assert expected.deviance <= steep * (1 + 1e-6)
    for source in (tmp_path, data.reverse()):
        actual = rw.glm("y ~ x", source, family="inverse_gaussian")
        assert actual.deviance == pytest.approx(expected.deviance, rel=1e-9)


def test_frequency_weights_reach_the_optimum_of_the_repeated_rows():
    data = draw_bimodal_data().with_columns(copies=1 + np.arange(40) % 2)
    repeated = pl.concat([data, data.filter(pl.col("copies") == 2)])
    model = rw.glm("y ~ x", data, family="inverse_gaussian", frequency_weights="copies")
    assert model.coefficients["estimate"][1] == pytest.approx(minimize_over_slopes(repeated), abs=0.01)


def test_a_wide_model_reaches_the_global_optimum_of_an_independent_block():
    block = draw_bimodal_data().with_columns(level=pl.lit("block"))
    levels = [f"l{index % 30}" for index in range(150)]
    others = pl.DataFrame({"x": 0.0, "y": np.random.default_rng(0).gamma(5, 200, 150), "level": levels})
    model = rw.glm("y ~ level + x", pl.concat([block, others]), family="inverse_gaussian")
    assert model.coefficients["estimate"][-1] == pytest.approx(minimize_over_slopes(block), abs=0.01)


@pytest.mark.parametrize("link", LINK_POWERS)
@pytest.mark.parametrize("power", [0, 1, 1.5, 2, 3])
def test_convexity_agrees_with_the_closed_form_for_power_variances_and_links(power, link):
    with np.errstate(all="ignore"):
        is_convex = has_convex_loss(resolve_family(rw.Tweedie(power)), resolve_link(link), 1234.5)
    assert is_convex == (1 <= power + LINK_POWERS[link] <= 2)


@pytest.mark.parametrize(
    ("family", "link"),
    [("poisson", "log"), ("negative_binomial", "log"), ("binomial", "probit"), ("binomial", "cloglog")],
)
def test_a_convex_fit_tries_no_further_starts(monkeypatch, family, link):
    monkeypatch.setattr(multistart, "propose_starts", lambda *_, **__: pytest.fail("The loss is convex."))
    response = "lapsed" if family == "binomial" else "claims"
    rw.glm(f"{response} ~ age", rw.datasets.motor(5_000), family=family, link=link)


@pytest.mark.parametrize("link", ["identity", "sqrt", "inverse", "inverse_squared"])
@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian"])
@pytest.mark.parametrize("exponents", [(0, 1, 2), (4, 0, 2), (0, 5, 10), (0, 8, 16), (16, 0, 8)])
def test_means_of_many_magnitudes_reach_the_optimum_or_raise(family, link, exponents):
    codes = np.arange(30) % 3
    y = 10.0 ** np.array(exponents)[codes] * np.random.default_rng(0).gamma(5, 0.2, 30)
    try:
        model = rw.glm("y ~ a", {"y": y, "a": [f"l{code}" for code in codes]}, family=family, link=link)
    except rw.ConvergenceError:
        assert max(exponents) > 4
    else:
        assert model.predict() == pytest.approx((np.bincount(codes, y) / 10)[codes], rel=1e-3)


@pytest.mark.filterwarnings("ignore:The power stopped")
def test_the_estimated_tweedie_power_is_the_highest_of_several_maxima():
    data = {"y": [1, 2, 1, 3, 2, 1, 4, 2], "x": np.arange(8.0)}
    fixed = [rw.glm("y ~ x", data, family=rw.Tweedie(power)).loglik for power in (1.01, 1.1, 1.5, 1.99)]
    assert fixed[0] > fixed[3] > fixed[1]
    assert rw.glm("y ~ x", data, family="tweedie").loglik >= max(fixed) - 1e-6
