"""The options that `rw.auto` rejects."""

import pytest

import ratewright as rw

OPTIONS = {"family": "poisson", "exposure": "exposure"}


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("0 + area", {}, "needs an intercept"),
        ("area", {"penalty": rw.Lasso()}, "no penalty="),
        ("ns(age, df=3)", {}, "needs plain columns"),
        ("area + age", {"force": ["area:age"], "max_order": 1}, "area:age cannot be forced.*max_order"),
    ],
)
def test_an_impossible_search_is_refused(motor, terms, options, message):
    with pytest.raises(rw.OptionError, match=message):
        rw.auto(f"claims ~ {terms}", motor, **OPTIONS, **options)


def test_a_current_tariff_with_an_interaction_must_come_as_a_column(motor):
    current = rw.Tariff.from_models(rw.glm("claims ~ fuel * gender", motor, **OPTIONS))
    with pytest.raises(rw.OptionError, match="table fuel:gender.*pass its name as current"):
        rw.auto("claims ~ area", motor, current=current, **OPTIONS)


@pytest.mark.parametrize(
    "option",
    [{"seed": -1}, {"monotone": ["age"]}, {"max_relativities": "many"}, {"forbid": [3]}, {"current": 3}],
)
def test_a_malformed_option_is_named(motor, option):
    with pytest.raises(rw.RatewrightError, match=next(iter(option))):
        rw.auto("claims ~ age", motor, **OPTIONS, **option)


@pytest.mark.parametrize(
    ("terms", "forbid"),
    [
        ("age * gender", "gender:age"),
        ("age + gender + gender:ns(age, df=2):area", "age:gender"),
        ("age + s(bonus, by=gender)", "bonus:gender"),
        ("age + band(age, [30])", "age"),
        ("log(value) + ns(log(value), df=2)", "log(value)"),
    ],
)
def test_a_forbidden_term_that_the_formula_would_keep_is_refused(motor, terms, forbid):
    with pytest.raises(rw.OptionError, match="would stay, but forbid rules it out"):
        rw.auto(f"claims ~ {terms}", motor, forbid=[forbid], **OPTIONS)


def test_monotone_must_be_a_mapping(motor):
    with pytest.raises(rw.OptionError, match="monotone gives each column a direction"):
        rw.auto("claims ~ age", motor, **OPTIONS, monotone=["age"])
