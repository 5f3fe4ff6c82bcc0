"""Assertions that results do not depend on the data source: memory, a stream or a cluster."""

import itertools

import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import ratewright as rw

_RATE = {"exposure": "exposure"}
_AVERAGE = {"weights": "claims"}
_CASES = {
    "poisson": ("claims ~ area * fuel + ns(value, df=4) + band(value, quantiles=5) + poly(age, 2)", _RATE),
    "negative_binomial": ("claims ~ area + lump(postcode, min_share=0.01)", _RATE),
    "tweedie": ("I(cost / exposure) ~ area + age", {"weights": "exposure"}),
    "quasipoisson": ("claims ~ year + I(year^2) + area", _RATE),
    "binomial": ("lapsed ~ area + price_change", {"link": "probit"}),
    "quasibinomial": ("lapsed ~ area", {}),
    "gamma": ("I(cost / claims) ~ area + log(value)", _AVERAGE),
    "inverse_gaussian": ("I(cost / claims) ~ area", _AVERAGE),
    "lognormal": ("I(cost / claims) ~ area", _AVERAGE),
    "gaussian": ("premium ~ area + s(age)", {}),
}
parametrize_models = pytest.mark.parametrize(
    ("formula", "options"),
    [(formula, options | {"family": name}) for name, (formula, options) in _CASES.items()],
    ids=_CASES,
)


def split_unevenly(frame):
    """Return parts of sorted rows, so that each lacks some levels. One is empty and one has a single row."""
    boundaries = [0, len(frame) // 3, len(frame) // 3, len(frame) // 3 + 1, len(frame)]
    return [frame[start:stop] for start, stop in itertools.pairwise(boundaries)]


def assert_same_fit(actual, expected, rows):
    assert actual.coefficients["name"].to_list() == expected.coefficients["name"].to_list()
    assert (actual.deviance, actual.null_deviance) == pytest.approx(
        (expected.deviance, expected.null_deviance), rel=1e-9
    )
    assert_allclose(actual.predict(rows), expected.predict(rows), rtol=1e-9, atol=1e-12)
    assert_allclose(actual.coefficients["std_error"], expected.coefficients["std_error"], rtol=1e-9)
    comparison = rw.compare([actual, expected], "aic" if actual.has_likelihood else "qaic")
    assert comparison.table["delta"].max() < 1e-9 * actual.n_obs


def assert_same_study(data, rows, directory):
    def compute_tables(source):
        model = rw.glm("claims ~ area + colour + age", source, family="poisson", exposure="exposure")
        validation = rw.validate(model)
        rw.report(model, directory / "report.html")
        return [
            rw.drop1(model),
            rw.step(model, upper="fuel", criterion="bic").candidates,
            model.update(penalty=rw.Lasso(path_length=4, folds=2)).path,
            rw.cross_validate(model, 2).table,
            validation.lift(),
            validation.by("body"),
            pl.DataFrame({"gini": validation.gini, "rate": rw.Tariff.from_models(model).rate(rows)}),
        ]

    for actual, expected in zip(compute_tables(data), compute_tables(rows), strict=True):
        assert_frame_equal(actual, expected, rel_tol=1e-8, abs_tol=1e-8)
