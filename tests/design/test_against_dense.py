"""Complete fits against textbook scoring on a dense design that formulaic builds."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import ratewright as rw

pytestmark = pytest.mark.filterwarnings("ignore::ratewright.core.errors.FitWarning")

NUMBERS = ["x", "z", "age", "log(age)", "poly(age, 2)", "poly(x, 2)", "bs(age, df=4)", "bs(z, df=4)"]
FACTORS = ["a", "b", "flag", "C(doors)"]


def simulate_portfolio(n, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a": rng.choice(list("pqr"), n),
            "b": rng.choice(list("uv"), n),
            "flag": rng.choice(["no", "yes"], n),
            "doors": rng.integers(2, 5, n),
            "zone": rng.integers(0, 150, n).astype(str),
            "make": rng.integers(0, 90, n).astype(str),
            "age": rng.integers(18, 70, n),
            "x": rng.normal(size=n),
            "z": rng.uniform(size=n),
            "w": rng.uniform(0.5, 2, n),
            "times": rng.integers(0, 4, n),
        }
    )
    mu = np.exp(0.2 * frame["x"] + (frame["a"] == "q") * 0.3)
    return frame.assign(y=rng.gamma(4, mu / 4), claims=rng.poisson(mu * rng.gamma(2, 0.5, n)))


def assert_equals_dense_fit(right, frame):
    design = linalg.orth(formulaic.model_matrix(right, frame).to_numpy(float), 1e-11)
    y, w, eta = frame["y"].to_numpy(), frame["w"].to_numpy(), np.zeros(len(frame))
    inverse = np.linalg.inv(design.T * w @ design)
    for _ in range(400):  # Under the log link, a gamma model's scoring weights never change.
        eta = eta + (step := design @ (inverse @ (w * (y * np.exp(-eta) - 1) @ design))) * 0.7
        if np.abs(step).max() < 1e-11:
            break
    dispersion = w @ (y * np.exp(-eta) - 1) ** 2 / (len(y) - design.shape[1])
    errors = np.sqrt(dispersion * (design @ inverse * design).sum(axis=1))
    model = rw.glm(f"y ~ {right}", frame, family="gamma", weights="w")
    assert model.rank == design.shape[1]
    np.testing.assert_allclose(model.predict(kind="link"), eta, atol=1e-8)
    # A few rows are encoded differently from many.
    for rows in (slice(0, 1), slice(0, 300)):
        actual = model.predict_interval(frame[rows], kind="link")
        np.testing.assert_allclose(actual["estimate"], eta[rows], atol=1e-8)
        np.testing.assert_allclose(actual["std_error"], errors[rows], rtol=1e-6)
    model.relativities()


@pytest.mark.parametrize("seed", range(25))
def test_random_formulas(seed):
    rng = np.random.default_rng(seed)
    terms = [
        "*".join(rng.choice(FACTORS + NUMBERS[: 8 if size < 3 else 3], size, replace=False))
        for size in rng.choice([1, 1, 2, 2, 3], rng.integers(1, 4))
    ]
    assert_equals_dense_fit(" + ".join(terms) + " - 1" * (seed % 5 == 0), simulate_portfolio(1_500, seed))


@pytest.mark.parametrize(
    ("right", "n"),
    [
        ("C(zone) + C(make) + a + x + age", 3_000),
        ("C(make)*x + bs(age, df=5):b", 3_000),
        ("a/x + b:flag + C(doors):poly(age, 2)", 1_000),
        ("bs(z, df=4)*a + poly(x, 2)*poly(age, 2) + x:z", 6_000),
        ("a*b + x + bs(z, df=4) + poly(age, 3)", 70_000),
    ],
)
def test_large_factors_distinct_floats_and_several_chunks(right, n):
    assert_equals_dense_fit(right, simulate_portfolio(n))


def test_no_result_depends_on_the_number_of_threads():
    frame, formula = (
        simulate_portfolio(210_000),
        "claims ~ a*x + C(make) + ns(z, df=3) + band(x, quantiles=4)",
    )
    one, three = (rw.glm(formula, frame, family="poisson", control=rw.Control(threads=t)) for t in (1, 3))
    assert one.coefficients.equals(three.coefficients)
    assert (one.aic, one.null_deviance) == (three.aic, three.null_deviance)


@pytest.mark.parametrize(
    ("response", "family", "link"),
    [
        *(("y", name, "log") for name in ("gaussian", "gamma", "inverse_gaussian", "lognormal")),
        *(("claims", name, "log") for name in ("poisson", "quasipoisson", "negative_binomial")),
        *(("I(claims > 0)", "binomial", link) for link in ("logit", "probit", "cloglog")),
        *(("y", "gamma", link) for link in ("identity", "inverse", "inverse_squared", "sqrt")),
        ("I(claims * y)", "tweedie", "log"),
    ],
)
def test_frequency_weights_equal_repeated_rows(response, family, link):
    frame = simulate_portfolio(400)
    formula = f"{response} ~ lump(make, min_share=0.022) + ns(z, df=3) + poly(age, 2) + band(x, quantiles=3)"
    options = {"family": family, "link": link, "weights": "w" if "y" in response else None}
    short = rw.glm(formula, frame, frequency_weights="times", **options)
    long = rw.glm(formula, frame.loc[frame.index.repeat(frame["times"])], **options)
    assert short.result.fingerprint.matches(long.result.fingerprint)
    assert short.design.column_names == long.design.column_names
    statistics = [
        "n_obs",
        "deviance",
        "null_deviance",
        "dispersion",
        *["bic", "aicc"][: 2 * long.has_likelihood],
    ]
    assert [getattr(short, name) for name in statistics] == pytest.approx(
        [getattr(long, name) for name in statistics], rel=1e-7
    )
    for column in ("estimate", "std_error", "exposure"):
        np.testing.assert_allclose(short.relativities()[column], long.relativities()[column], 1e-6, 1e-9)
