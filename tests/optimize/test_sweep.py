"""Random small models, each checked against the conditions for an optimum on a plain dense design.

Every expected value comes from textbook formulas or from scipy. Set RATEWRIGHT_SWEEP to the number of seeds
for each family and link. The known failures are listed below, and run whatever that number is.
"""

import os
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import linalg, optimize, special, stats

import ratewright as rw

SEED_COUNT = int(os.environ.get("RATEWRIGHT_SWEEP", "8"))
POWERS = {"identity": 1, "sqrt": 0.5, "inverse": -1, "inverse_squared": -2}
LINK_DISTRIBUTIONS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
LINKS = {
    "gaussian": ["identity", "log", "inverse", "sqrt"],
    "poisson": ["log", "identity", "sqrt", "inverse"],
    "quasipoisson": ["log", "identity"],
    "negative_binomial": ["log", "identity", "sqrt"],
    "tweedie": ["log", "identity", "sqrt", "inverse"],
    "binomial": [*LINK_DISTRIBUTIONS, "log", "identity", "sqrt"],
    "quasibinomial": [*LINK_DISTRIBUTIONS],
    **{name: ["log", *POWERS] for name in ("gamma", "inverse_gaussian", "lognormal")},
}
PAIRS = [(family, link) for family, links in LINKS.items() for link in links]
UNRESOLVED_MEAN = "the optimum has a mean too near 0 to be a sum of float64 coefficients"
SHARED_MARGIN = "rows with y = 0 have smaller means than a row with y > 0, yet are not on the bound"
START_ON_BOUND = "the barrier method stalls from a start whose means are within rounding of the bound"
# Problems that have an optimum, but raise ConvergenceError. Their outcome depends on the CPU's rounding, so a
# correct fit is accepted too; a wrong fit fails.
FALSE_REFUSALS = {
    ("lognormal", "inverse_squared", 18): "the optimum has a linear predictor too near 0 to be resolved",
    ("tweedie", "identity", 36): UNRESOLVED_MEAN,
    ("tweedie", "identity", 41): "Fisher scoring does not leave a non-convex region in 200 iterations",
    ("tweedie", "identity", 65): SHARED_MARGIN,
    ("tweedie", "identity", 86): UNRESOLVED_MEAN,
    ("tweedie", "sqrt", 38): START_ON_BOUND,
    ("tweedie", "sqrt", 57): START_ON_BOUND,
    ("tweedie", "sqrt", 63): SHARED_MARGIN,
}
# Problems that return a fit which fails a check.
INEXACT_FITS = {
    ("inverse_gaussian", "identity", 69): "coefficients near 0.6 give a mean of 6e-12 only five digits",
}


@dataclass
class Problem:
    family: str
    link: str
    shape: float
    formula: str
    data: dict
    design: np.ndarray

    def fit(self):
        family_class = {"negative_binomial": rw.NegativeBinomial, "tweedie": rw.Tweedie}.get(self.family)
        family = family_class(self.shape) if family_class else self.family
        return rw.glm(self.formula, self.data, family=family, link=self.link, weights="w", offset="o")


def encode_indicators(codes):
    return (codes[:, None] == np.unique(codes)).astype(float)


def draw_terms(generator, row_count):
    """Return the data's columns, and a well-scaled dense design for each of a few random terms."""
    a = np.r_[0, 1, generator.choice(5, row_count - 2, p=generator.dirichlet(np.full(5, 2.0)))]
    b = np.r_[1, 0, generator.integers(0, generator.integers(2, 4), row_count - 2)]
    x = generator.normal(size=row_count)
    z = np.r_[0, 1, generator.integers(0, 6, row_count - 2)].astype(float)
    t = np.r_[-1, 0, 1, 2, generator.integers(-5, 6, row_count - 4)].astype(float)
    x = np.exp(1.5 * x) if generator.random() < 0.2 else x
    data = {
        "a": [f"a{level}" for level in a],
        "b": [f"b{level}" for level in b],
        "region": [f"r{min(level, 1)}" for level in a],
        "x": x * 10.0 ** generator.choice([0, 0, -9, 9]),
        "z": z,
        "year": t + 2015,
    }
    terms = {
        "a": encode_indicators(a),
        "b": encode_indicators(b),
        "x": x[:, None],
        "z": z[:, None],
        "a*b": encode_indicators(10 * a + b),
        "b*x": np.column_stack([encode_indicators(b), encode_indicators(b) * x[:, None]]),
        "region + a": encode_indicators(a),
        "year + I(year^2)": np.column_stack([t, t * t]),
        "z + I(2 * z - 1)": z[:, None],
    }
    frequencies = np.array([4, 3, 4, 3, 1, 1, 1, 1, 1])
    chosen = generator.choice(
        list(terms), generator.integers(1, 4), replace=False, p=frequencies / frequencies.sum()
    )
    return data, {name: terms[name] for name in chosen}


def draw_response(generator, family, shape, effect, w):
    if "binomial" in family and family != "negative_binomial":
        return generator.binomial(
            np.maximum(w, 1).astype(int), special.expit(effect + generator.normal())
        ) / w.clip(1)
    mu = np.exp(effect.clip(-5, 5) + generator.normal())
    if family in ("poisson", "quasipoisson", "negative_binomial"):
        return generator.poisson(mu * w.clip(1) * generator.gamma(3, 1 / 3, len(w))) / w.clip(1)
    unit = 10.0 ** generator.choice([0, 0, 3, -8, 11])
    if family == "gaussian":
        return unit * (mu + generator.choice([0.05, 0.5]) * generator.normal(size=len(w)))
    if family == "tweedie":
        return unit * generator.gamma(generator.poisson(mu) * (2 - shape) / (shape - 1))
    return unit * mu * generator.lognormal(0, generator.choice([0.01, 0.5, 1, 2.5]), len(w))


def draw_problem(family, link, seed):
    generator = np.random.default_rng([seed, *map(ord, family + link)])
    row_count = int(generator.choice([12, 25, 60, 200]))
    data, terms = draw_terms(generator, row_count)
    design = np.column_stack([np.ones(row_count), *terms.values()])
    formula = "y ~ " + " + ".join(terms)
    shape = float(generator.choice([1.1, 1.5, 1.9] if family == "tweedie" else [0.2, 2, 50]))
    effect = (design - design.mean(axis=0)) @ (
        generator.normal(size=design.shape[1]) / (1 + design.std(axis=0))
    )
    w = generator.integers(1, 5, row_count).astype(float) if generator.random() < 0.4 else np.ones(row_count)
    y = draw_response(generator, family, shape, effect * generator.choice([0.2, 1, 4]), w)
    if generator.random() < 0.15:
        w[4:][generator.random(row_count - 4) < 0.2] = 0
    if generator.random() < 0.2 and family not in ("gamma", "inverse_gaussian", "lognormal", "gaussian"):
        y[np.array(data["a"]) == "a0"] = 0
    has_factor = any(name in ("a", "b", "a*b", "b*x", "region + a") for name in terms)
    if generator.random() < 0.2 and (
        has_factor or (set(terms) <= {"x", "z"} and not has_boundary(family, link))
    ):
        formula += " - 1"
        design = design[:, 1:]
    unit = np.abs(y).mean() ** POWERS[link] if link in POWERS and y.any() else 1.0
    offset = (
        generator.uniform(-0.2, 0.2, row_count)
        * unit
        * (generator.random() < 0.3)
        * (1 if link in POWERS else 10)
    )
    return Problem(family, link, shape, formula, data | {"y": y, "w": w, "o": offset}, design)


def has_boundary(family, link):
    return link in POWERS or (link == "log" and family.endswith("binomial") and "neg" not in family)


def apply_link(link, mu):
    if link in LINK_DISTRIBUTIONS:
        return LINK_DISTRIBUTIONS[link].ppf(mu)
    return np.log(mu) if link == "log" else mu ** POWERS[link]


def invert_link(link, eta):
    if link in LINK_DISTRIBUTIONS:
        return LINK_DISTRIBUTIONS[link].cdf(eta)
    return np.exp(eta) if link == "log" else eta ** (1 / POWERS[link])


def compute_row_terms(problem, y, eta):
    """Return the textbook unit deviance, and half its gradient and expected curvature in eta."""
    family = problem.family.removeprefix("quasi")
    shape = problem.shape
    if problem.link in LINK_DISTRIBUTIONS:
        distribution = LINK_DISTRIBUTIONS[problem.link]
        eta = eta.clip(-700, 700 if problem.link != "cloglog" else 30)
        log_success = distribution.logcdf(eta)
        log_failure = distribution.logsf(eta)
        deviance = -2 * (y * log_success + (1 - y) * log_failure + special.entr(y) + special.entr(1 - y))
        success_hazard = np.exp(distribution.logpdf(eta) - log_success)
        failure_hazard = np.exp(distribution.logpdf(eta) - log_failure)
        return deviance, (1 - y) * failure_hazard - y * success_hazard, success_hazard * failure_hazard
    mu = invert_link(problem.link, eta)
    slope = mu if problem.link == "log" else eta ** (1 / POWERS[problem.link] - 1) / POWERS[problem.link]
    if family == "lognormal":
        return np.log(y / mu) ** 2, np.log(mu / y) * slope / mu, (slope / mu) ** 2
    if family == "inverse_gaussian":  # The variance mu^3 overflows where the optimum has a huge mean.
        return (1 - y / mu) ** 2 / y, (1 - y / mu) * (slope / mu) / mu, (slope / mu) ** 2 / mu
    deviance, variance = {
        "gaussian": lambda: ((y - mu) ** 2, 1.0),
        "poisson": lambda: (2 * special.kl_div(y, mu), mu),
        "binomial": lambda: (2 * (special.rel_entr(y, mu) + special.rel_entr(1 - y, 1 - mu)), mu * (1 - mu)),
        "gamma": lambda: (2 * ((y - mu) / mu - np.log(y / mu)), mu**2),
        "negative_binomial": lambda: (
            2 * (special.rel_entr(y, mu) - special.rel_entr(y + shape, mu + shape)),
            mu + mu**2 / shape,
        ),
        "tweedie": lambda: (
            2 * (y ** (2 - shape) / (1 - shape) / (2 - shape) + mu ** (2 - shape) / (2 - shape))
            - 2 * np.where(y > 0, y * mu ** (1 - shape), 0) / (1 - shape),
            mu**shape,
        ),
    }[family]()
    return deviance, (mu - y) / variance * slope, slope**2 / variance


def find_separable_rows(design, sides):
    """Return the largest set of rows that can move towards their `sides` while no other row moves."""
    is_free = sides != 0
    count = np.count_nonzero(sides)
    is_separable = np.zeros(len(sides), bool)
    changes = design[is_free] @ linalg.null_space(design[~is_free], 1e-10) if (~is_free).any() else design
    if count and changes.shape[1]:
        changes = np.where(np.abs(changes) > 1e-12, changes, 0)
        constraints = np.hstack([-sides[is_free, None] * changes, np.eye(count)])
        costs = np.r_[np.zeros(changes.shape[1]), -np.ones(count)]
        bounds = [(None, None)] * changes.shape[1] + [(0, 1)] * count
        is_separable[is_free] = (
            optimize.linprog(costs, constraints, np.zeros(count), bounds=bounds).x[-count:] > 0.5
        )
    return is_separable


def minimize_squared_error(link, data, design):
    """Return the Gaussian deviance that scipy reaches from a constant mean, among positive means."""
    scale = np.abs(data["y"]).mean()
    constant = apply_link(link, scale)
    basis = design * (1 if link == "log" else constant)
    start = np.linalg.lstsq(basis, np.full(len(design), constant))[0]

    def compute_residuals(beta):
        mu = invert_link(link, basis @ beta + data["o"])
        return np.sqrt(data["w"]) * np.where(mu > 0, data["y"] - mu, np.inf) / scale

    if not np.isfinite(compute_residuals(start)).all():
        return np.inf
    return 2 * scale**2 * optimize.least_squares(compute_residuals, start, max_nfev=50).cost


def check_separation(problem, data, design, eta, deviance):
    """Check that the linear predictor is infinite in the right rows."""
    y = data["y"]
    link = problem.link
    is_infinite = ~np.isfinite(eta)
    if link not in (*LINK_DISTRIBUTIONS, "log", "inverse"):
        assert not is_infinite.any()
    elif problem.family != "gaussian":
        sides = np.where(y == 0, -1, (y == 1) & (link in LINK_DISTRIBUTIONS))
        assert np.array_equal(is_infinite, find_separable_rows(design, sides))
    else:
        # A Gaussian row can be separated whatever its response, so no linear programme gives the set. It must
        # be attainable, include the rows that can only gain by it, and fit as well as scipy's finite optimum.
        assert find_separable_rows(design, np.where(is_infinite, np.sign(eta), 0))[is_infinite].all()
        if link == "log":
            assert is_infinite[find_separable_rows(design, np.where(y <= 0, -1, 0))].all()
        assert deviance <= minimize_squared_error(link, data, design) * (1 + 1e-6) + 1e-12 * (y @ y)


def find_boundary_sides(problem, eta):
    """Return 1 for a row on the lower bound of its mean, -1 for one on the upper bound, and otherwise 0."""
    sides = np.zeros(len(eta))
    if problem.link in ("identity", "sqrt") and (problem.family, problem.link) != ("gaussian", "identity"):
        sides[eta == 0] = 1
    if problem.family.endswith("binomial") and has_boundary(problem.family, problem.link):
        sides[(eta == apply_link(problem.link, 1.0)) & (problem.family != "negative_binomial")] = -1
    return sides


def check_column_space(problem, data, design, eta, sides):
    """Check that the linear predictor, less the offset, is a combination of the design's columns."""
    is_finite = np.isfinite(eta)
    linear = np.where(is_finite, eta - data["o"], 0)
    weights = np.where(sides, 1e-4, is_finite)  # A row near a bound was snapped to it.
    beta = np.linalg.lstsq(design * weights[:, None], linear * weights, 1e-12)[0]
    scale = np.abs(np.r_[eta[is_finite], linear, 1e-6 * (problem.link not in POWERS)]).max()
    assert np.abs((design @ beta - linear) * weights).max() <= 1e-7 * scale


def compute_kkt_residual(problem, data, design, eta, sides):
    """Return the squared norm of the score, less the part that the rows on a bound can balance."""
    y = data["y"]
    w = data["w"]
    _, gradient, curvature = compute_row_terms(problem, y, eta)
    is_finite = np.isfinite(eta)
    is_on_bound = sides != 0
    is_interior = is_finite & ~is_on_bound
    normals = design[is_on_bound].T * sides[is_on_bound]
    inner_eta = eta + sides * 1e-13 * np.abs(eta[is_finite]).max(initial=0)
    bound_gradient = compute_row_terms(problem, y[is_on_bound], inner_eta[is_on_bound])[1]
    if problem.family == "tweedie" and (problem.link == "identity" or problem.shape > 1.5):
        normals = np.hstack([normals, -normals])  # An infinite gradient holds a row on the bound.
        bound_gradient = np.zeros(len(bound_gradient))
    score = design[is_interior].T @ (w * gradient)[is_interior]
    score += design[is_on_bound].T @ (w[is_on_bound] * bound_gradient)
    information = w * curvature
    capped = np.minimum(information, 1e6 * np.median(information[is_interior]) if is_interior.any() else 1)
    weights = np.where(is_interior, information, np.where(is_finite, np.nan_to_num(capped), 0))
    _, singular_values, axes = np.linalg.svd(design * np.sqrt(weights)[:, None], full_matrices=False)
    whitening = (axes / singular_values[:, None])[singular_values > 1e-9 * singular_values.max()]
    if is_on_bound.any():
        return optimize.nnls(whitening @ normals, whitening @ score, maxiter=10_000)[1] ** 2
    return np.sum((whitening @ score) ** 2)


def check_fit(problem):
    """Fit `problem`, and check its rank, deviance, optimality conditions and warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = problem.fit()
        str(model.summary())
        model.relativities()
    is_used = problem.data["w"] > 0
    data = {name: np.asarray(column)[is_used] for name, column in problem.data.items()}
    y = data["y"]
    w = data["w"]
    design = linalg.orth(problem.design[is_used], 1e-11)
    eta = model.predict(data, kind="link")
    sides = find_boundary_sides(problem, eta)
    assert model.rank == design.shape[1]
    with np.errstate(all="ignore"):
        null_eta = apply_link(problem.link, np.full(len(y), np.average(np.abs(y), weights=w)))
        null_deviance = compute_row_terms(problem, y, null_eta)[0] @ w
        deviance = compute_row_terms(problem, y, eta)[0] @ w
        assert model.deviance == pytest.approx(deviance, rel=1e-7, abs=1e-9 * null_deviance)
        check_separation(problem, data, design, eta, deviance)
        check_column_space(problem, data, design, eta, sides)
        if deviance > 1e-12 * null_deviance:
            tolerance = (1e-8 if sides.any() else 1e-12) * max(null_deviance, deviance)
            assert compute_kkt_residual(problem, data, design, eta, sides) <= tolerance
    messages = [str(warning.message) for warning in caught]
    assert model.warnings == messages
    is_at_limit = sides.any() or not np.isfinite(eta).all()
    assert any(word in " ".join(messages) for word in ("no claims", "Separation", "boundary")) == is_at_limit
    is_regular = len(model.coefficients) == design.shape[1] < len(y) and not is_at_limit
    assert not (is_regular and messages)


def has_no_optimum(problem, error):
    """Return True if `error` gives a true reason why `problem` has no optimum."""
    y = problem.data["y"]
    w = problem.data["w"]
    if (problem.family, problem.link) == ("inverse_gaussian", "inverse"):
        # This deviance is a weighted sum of squares in eta, which must stay positive.
        weights = np.sqrt(w * y)
        offset = problem.data["o"]
        basis = linalg.orth(problem.design, 1e-11)
        beta = np.linalg.lstsq(basis * weights[:, None], (1 / y - offset) * weights, 1e-12)[0]
        return "mean diverges" in str(error) and (basis @ beta + offset)[w > 0].min() <= 0
    return "nothing to model" in str(error) and np.ptp(y[w > 0]) == 0


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_random_models_end_at_an_optimum(family, link):
    for seed in range(SEED_COUNT):
        if (family, link, seed) in FALSE_REFUSALS | INEXACT_FITS:
            continue
        problem = draw_problem(family, link, seed)
        try:
            check_fit(problem)
        except rw.RatewrightError as error:
            assert has_no_optimum(problem, error), (seed, error)


@pytest.mark.parametrize(
    ("family", "link", "seed"),
    [
        pytest.param("binomial", "cloglog", 66, id="separated rows whose weight has underflowed"),
        pytest.param("binomial", "cloglog", 138, id="separated cells whose weight has underflowed"),
        pytest.param("binomial", "cloglog", 245, id="one step left after rows are removed"),
        pytest.param("quasibinomial", "probit", 300, id="separation detected only in a new basis"),
        pytest.param("tweedie", "inverse", 22, id="a limit beyond a pole"),
        pytest.param("gamma", "log", 56, id="a step that could overshoot onto a plateau"),
        pytest.param("poisson", "identity", 28, id="rounding puts a row beyond the bound"),
        pytest.param("poisson", "sqrt", 12, id="rounding stalls the barrier method"),
        pytest.param("lognormal", "identity", 39, id="many infeasible steps before an interior optimum"),
        pytest.param("lognormal", "inverse_squared", 22, id="weights that make the columns dependent"),
        pytest.param("inverse_gaussian", "log", 12, id="an optimum with means above 1e200"),
        pytest.param("tweedie", "identity", 30, id="a positive mean within the default margin of 0"),
        pytest.param("tweedie", "sqrt", 92, id="a positive mean within the default margin of 0, sqrt link"),
        pytest.param("gaussian", "inverse", 1, id="a step across the pole to a worse separated optimum"),
        pytest.param("gaussian", "log", 17, id="a separated optimum that is not the global one"),
        pytest.param("gaussian", "log", 52, id="a start that keeps its basin when rows are separated"),
        *(
            pytest.param(*key, marks=pytest.mark.xfail(reason=reason, raises=error, strict=False))
            for failures, error in [(FALSE_REFUSALS, rw.ConvergenceError), (INEXACT_FITS, AssertionError)]
            for key, reason in failures.items()
        ),
    ],
)
def test_ill_conditioned_models_end_at_an_optimum(family, link, seed):
    check_fit(draw_problem(family, link, seed))
