import numpy as np
import pytest
from scipy.interpolate import BSpline

from ratewright.design.terms import spline
from ratewright.formula.syntax import Name


def evaluate_basis(kind, knots, degree, x):
    term = kind(label="x", input=Name("x"), low=knots[0], high=knots[-1], knots=tuple(knots), degree=degree)
    return np.column_stack(term.evaluate_basis(x))


@pytest.mark.parametrize("scale", [1e-120, 1.0, 1e120])
@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_b_splines_equal_scipys_within_and_beyond_repeated_knots(degree, scale):
    knots = np.array([-2, -1.5, *[0.25] * degree, 0.26, 3, 7])
    x = np.r_[knots, np.random.default_rng(0).uniform(-3, 9, 200)]
    expected = BSpline(np.pad(knots, degree, "edge"), np.eye(len(knots) + degree - 1), degree)(x)
    actual = evaluate_basis(spline.BSpline, knots * scale, degree, x * scale)
    assert actual == pytest.approx(expected[:, 1:], abs=1e-11)


@pytest.mark.parametrize("df", [1, 2, 3, 4, 5, 9])
def test_natural_splines_keep_the_rotation_that_r_and_saved_models_use(df):
    rng = np.random.default_rng(df)
    for knots in np.sort(rng.uniform(0, 100, (60, df + 1))):
        splines = BSpline(np.pad(knots, 3, "edge"), np.eye(df + 3)[:, 1:], 3)
        x = rng.uniform(*knots[[0, -1]], 9)
        expected = splines(x) @ np.linalg.qr(splines(knots[[0, -1]], 2).T, "complete").Q[:, 2:]
        assert pytest.approx(expected, abs=1e-9) == evaluate_basis(spline.NaturalSpline, knots, 3, x)
