"""A mistake names the column, how many rows, the first of them and the remedy."""

import numpy as np
import pytest

import ratewright as rw

VALID_DATA = {
    "y": [1.0, 2, 1, 3, 2, 1, 4, 2],
    "x": [1.0, 2, 3, 4, 5, 6, 7, 8],
    "area": list("abababab"),
    "w": [4.0] * 8,
}


def with_value_in_two_rows(name, value):
    return VALID_DATA | {name: [value if row in (2, 5) else old for row, old in enumerate(VALID_DATA[name])]}


@pytest.mark.parametrize(
    ("name", "value", "options", "problem"),
    [
        *((name, np.nan, {"weights": "w"}, 'is missing.*missing="drop"') for name in VALID_DATA),
        *((name, np.inf, {"offset": "w"}, "is infinite.*Correct") for name in ("y", "x", "w")),
        ("x", 1e200, {}, "Rescale"),
        ("y", 1e200, {}, "Rescale"),
        ("y", -1.0, {}, "at least 0.*Correct"),
        ("y", 0.0, {"family": "gamma"}, "above 0.*tweedie"),
        ("y", 0.0, {"family": rw.Tweedie(2.5)}, "above 0.*power below 2"),
        ("y", 5.0, {"family": "binomial", "trials": "w"}, "from 0 to w"),
        *(("w", -1.0, {role: "w"}, "is negative") for role in ("weights", "exposure", "frequency_weights")),
        ("w", 0.0, {"exposure": "w"}, "is 0.*have claims"),
        ("w", 0.0, {"family": "binomial", "trials": "w"}, "is 0.*have claims"),
        ("w", 1.5, {"frequency_weights": "w"}, "not an integer.*weights="),
        ("w", 1e30, {"frequency_weights": "w"}, "too large"),
    ],
)
def test_bad_rows_are_counted_and_located(name, value, options, problem):
    with pytest.raises(rw.DataError, match=rf"^{name} .*{problem}") as error:
        rw.glm("y ~ x + area", with_value_in_two_rows(name, value), **{"family": "poisson"} | options)
    assert "2 rows (first: row 3)" in str(error.value)


def test_rows_are_counted_across_chunks():
    x = np.ones(150_000)
    x[[70_000, 149_999]] = 0
    with pytest.raises(
        rw.DataError, match=r"log\(x\) is infinite or undefined in 2 rows \(first: row 70001\)"
    ):
        rw.glm("y ~ log(x)", {"x": x, "y": x}, family="poisson")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("area", "z", r"area has 'z' in 2 rows \(first: row 3\).*a and b"),
        ("area", None, r"area is missing in 2 rows \(first: row 3\)"),
        ("x", "n/k", r"x must be numbers.*'n/k' in row 3"),
        ("x", 1e9, r"no valid poisson mean in 2 rows \(first: row 3\)"),
        ("w", -1.0, r"w is negative in 2 rows \(first: row 3\)"),
    ],
)
def test_bad_rows_get_no_price(name, value, message):
    model = rw.glm("y ~ x + area", VALID_DATA, family="poisson", exposure="w")
    with pytest.raises(rw.DataError, match=message):
        model.predict(with_value_in_two_rows(name, value))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"link": "logg"}, "Did you mean 'log'"),
        ({"wieghts": "w"}, "Did you mean 'weights'"),
        ({"missing": "omit"}, "error, drop"),
        ({"base_level": "frist"}, "Did you mean 'first'"),
        ({"weights": np.ones(8)}, "name of a column"),
        ({"exposure": "w", "link": "identity"}, "no meaning"),
        ({"trials": "w"}, "binomial"),
        ({"link": "logit"}, "below 1"),
        ({"family": rw.Tweedie}, "instance"),
    ],
)
def test_misspelt_or_unsuitable_options_are_refused(options, message):
    with pytest.raises(rw.OptionError, match=message):
        rw.glm("y ~ x", VALID_DATA, **{"family": "poisson"} | options)


def test_numpy_numbers_serve_as_options():
    family = rw.NegativeBinomial(np.int64(2))
    control = rw.Control(threads=np.int64(1))
    assert rw.glm("y ~ x", VALID_DATA, family=family, control=control).family.theta == 2
    assert rw.Tweedie(np.float32(1.5)) == rw.Tweedie(1.5)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [], "y": []}, "no rows"),
        ({"x": [1, 2], "y": [0, 0]}, "0 in every row"),
        ({"x": [1, 2], "y": [1]}, "differ in length"),
        ({"x": [1, 2], "y": ["a", "b"]}, "y must be numbers"),
        ({"x": ["0.5", "1.5", "tbc", "2.5"], "y": [1, 2, 3, 4]}, r"looks like numbers.*'tbc'.*row 3"),
    ],
)
def test_unusable_data_is_refused(data, message):
    with pytest.raises(rw.DataError, match=message):
        rw.glm("y ~ x", data, family="poisson")


def test_levels_that_differ_only_by_case_are_reported():
    with pytest.warns(rw.FitWarning, match=r"'A' in 2 rows \(first: row 3\) and 'a'"):
        rw.glm("y ~ area", with_value_in_two_rows("area", "A"), family="poisson")


def test_not_converging_is_an_error():
    with pytest.raises(rw.ConvergenceError, match="max_iterations"):
        rw.glm("y ~ x", VALID_DATA, family="poisson", control=rw.Control(max_iterations=1))
