import polars as pl
import pytest
from numpy.testing import assert_allclose
from references import MODELS, fit_as_described


@pytest.mark.parametrize("base_level", ["largest", "first"])
@pytest.mark.parametrize("name", MODELS)
def test_model_equals_r(public, name, base_level):
    case = MODELS[name]
    expect = dict(case["expect"])
    rows = expect.pop("first_rows")
    model = fit_as_described(case, public(case["data"]), base_level=base_level)
    for shape in {"theta", "power"} & set(expect):
        assert getattr(model.family, shape) == pytest.approx(expect.pop(shape), rel=1e-5)
    for key, value in expect.items():
        assert getattr(model, key) == pytest.approx(value, rel=1e-6), key
    link = model.predict_interval(kind="link").head(8)
    actual = {
        "link": link["estimate"],
        "link_std_error": link["std_error"],
        "deviance_residual": model.residuals()[:8],
        "leverage": model.leverage()[:8],
        "cooks_distance": model.cooks_distance()[:8],
    }
    for key, values in rows.items():
        assert_allclose(actual[key], values, rtol=1e-5, err_msg=key)
    if base_level == "first":
        printed = case["r_prints"]["coefficients"]
        assert model.coefficients["name"].to_list() == [row["name"] for row in printed]
        ours = model.coefficients
        theirs = pl.DataFrame(printed, strict=False)
        # An estimate near zero has no relative accuracy in R, so measure in standard errors.
        assert ((ours["estimate"] - theirs["estimate"]).abs() / theirs["std_error"]).max() < 1e-5
        assert_allclose(ours["std_error"], theirs["std_error"], rtol=1e-5)
        assert_allclose(ours["p_value"], theirs["p_value"], rtol=1e-3, atol=1e-14)
