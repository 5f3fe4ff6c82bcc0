"""`Predictor.predict_rate` gives each row of a batch its rate, or NaN."""

import pickle

import numpy as np
import pytest

import ratewright as rw
from ratewright.io.open_source import open_data_source


def predict_rate(model, data):
    predictor = pickle.loads(pickle.dumps(model.predictor))
    (batch,) = open_data_source(data).read_batches(predictor.list_columns(per_exposure=True))
    return predictor.predict_rate(batch)


def test_rate_is_claims_over_exposure_and_nan_for_unseen_or_missing_levels():
    data = {"claims": [1, 3, 6, 10], "area": list("aabb"), "years": [1, 1, 2, 2]}
    model = rw.glm("claims ~ area", data, family="poisson", exposure="years")
    rates = predict_rate(model, {"area": ["b", "z", None, "a"]})
    np.testing.assert_allclose(rates, [4, np.nan, np.nan, 2])


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ log(x)", [1, 4, np.nan, np.nan, np.nan]),
        ("y ~ poly(log(x), 1)", [1, 4, np.nan, np.nan, np.nan]),
        ("y ~ band(sqrt(x), [1.5])", [1, 4, 1, np.nan, np.nan]),
    ],
)
def test_rate_is_nan_for_undefined_numbers(formula, expected):
    model = rw.glm(formula, {"y": [1, 4], "x": [1.0, 4.0]}, family="poisson")
    np.testing.assert_allclose(predict_rate(model, {"x": [1.0, 4.0, 0.0, -1.0, None]}), expected)
    assert np.isnan(predict_rate(model, {"x": [-1.0]})).all()


def test_undefined_comparison_does_not_get_the_rate_of_the_missing_level():
    model = rw.glm(
        'y ~ C(log(x) > 1, missing="unknown")', {"y": [1, 2, 3], "x": [1, 9, None]}, family="poisson"
    )
    np.testing.assert_allclose(predict_rate(model, {"x": [1, 9, None, -1]}), [1, 2, 3, np.nan])


@pytest.mark.filterwarnings("ignore::ratewright.FitWarning")
def test_rate_is_nan_for_an_empty_cell_and_an_invalid_mean():
    crossed = rw.glm("y ~ a*b", {"y": [1, 2, 3], "a": list("ppq"), "b": list("uvu")}, family="poisson")
    np.testing.assert_allclose(predict_rate(crossed, {"a": list("qq"), "b": list("uv")}), [3, np.nan])
    linear = rw.glm("y ~ x", {"y": [1, 2], "x": [1, 2]}, family="poisson", link="identity")
    np.testing.assert_allclose(predict_rate(linear, {"x": [3, -1]}), [3, np.nan], rtol=1e-6)


def test_large_and_small_batches_give_the_same_rates(motor):
    model = rw.glm("claims ~ ns(age, df=3) + area + gender", motor[:6_000], family="poisson")
    np.testing.assert_allclose(predict_rate(model, motor[:6_000])[:9], predict_rate(model, motor[:9]), 1e-13)
