import polars as pl
import pytest
from references import PROCEDURES

import ratewright as rw


@pytest.fixture(scope="module")
def car(public):
    return rw.glm(PROCEDURES["poisson"]["formula"], public("dataCar"), family="poisson")


def assert_table(table, expected, names):
    assert table["term"].to_list()[1:] == [row["term"] for row in expected[1:]]
    for actual, row in zip(table.to_dicts(), expected, strict=True):
        for theirs, ours in names.items():
            assert actual[ours] == (pytest.approx(row[theirs], rel=1e-6) if theirs in row else None)


SEQUENTIAL = {"Df": "df", "Deviance": "deviance_change", "Resid. Df": "df_residual", "Resid. Dev": "deviance"}


def test_sequential_chi_squared_equals_r(car):
    assert_table(rw.anova(car), PROCEDURES["poisson"]["anova"], SEQUENTIAL | {"Pr(>Chi)": "p_value"})


def test_sequential_f_equals_r(car):
    table = rw.anova(car.update(family="quasipoisson"))
    names = {"F": "statistic", "Pr(>F)": "p_value"}
    assert_table(table, PROCEDURES["quasipoisson"]["anova_f"], SEQUENTIAL | names)
    assert table["aic"].is_null().all()


def test_drop1_equals_r(car):
    names = {"Df": "df", "Deviance": "deviance", "AIC": "aic", "LRT": "statistic", "Pr(>Chi)": "p_value"}
    assert_table(rw.drop1(car), PROCEDURES["poisson"]["drop1"], names)


def test_add1_undoes_drop1(car):
    added = rw.add1(car.update("~ . - veh_body"), "veh_body").row(1, named=True)
    expected = PROCEDURES["poisson"]["drop1"]
    assert (added["statistic"], added["aic"]) == pytest.approx((expected[-1]["LRT"], expected[0]["AIC"]))


def test_robust_errors_and_profile_interval_equal_r(car):
    expected = PROCEDURES["poisson"]["veh_value"]
    j = car.coefficients["name"].index_of("veh_value")
    for key, options in [("std_error", {}), ("hc0", {"kind": "hc0"}), ("hc3", {"kind": "hc3"})]:
        assert car.covariance(**options)[j, j] ** 0.5 == pytest.approx(expected[key], rel=1e-6)
    with pytest.warns(rw.FitWarning, match="NaN for .*areaA"):  # Each level of area is one cluster.
        clustered = car.covariance(cluster="area")
    assert clustered[j, j] ** 0.5 == pytest.approx(expected["clustered_by_area"], rel=1e-6)
    interval = car.confidence_intervals("profile", terms="veh_value").row(0)[3:]
    # R interpolates a spline through a few points of the profile.
    assert interval == pytest.approx(expected["profile_interval"], abs=1e-3 * expected["std_error"])


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_the_deviance_at_a_profile_limit_has_risen_by_the_critical_value(motor, family):
    rows = motor.head(800)
    model = rw.glm("claims ~ fuel + age", rows, family=family, exposure="exposure")
    for limit in model.confidence_intervals("profile", 0.9).row(-1)[3:]:
        pinned = model.update(f"~ fuel + offset({limit} * age)")
        assert (pinned.deviance - model.deviance) / model.dispersion == pytest.approx(2.705543, rel=1e-5)


def test_only_terms_that_respect_marginality_are_tested(motor):
    model = rw.glm("claims ~ area * fuel + age", motor, family="poisson")
    assert rw.drop1(model)["term"].to_list() == ["<none>", "age", "area:fuel"]
    assert rw.add1(model, "(area + fuel + age)^3")["term"].to_list() == ["<none>", "area:age", "fuel:age"]


def test_a_negative_binomial_test_is_a_likelihood_ratio_with_theta_re_estimated(motor):
    model = rw.glm("claims ~ area + fuel", motor, family="negative_binomial", exposure="exposure")
    smaller = model.update("~ fuel")
    row = rw.drop1(model).row(1, named=True)
    assert row["statistic"] == pytest.approx(2 * (model.loglik - smaller.loglik), rel=1e-7)
    assert row["aic"] == pytest.approx(smaller.aic, abs=1e-6)


def test_nesting_is_judged_by_what_the_terms_span(motor):
    fine = rw.glm("claims ~ band(age, [25, 40, 60])", motor, family="poisson", exposure="exposure")
    assert rw.anova(fine, fine.update("~ band(age, [40])"))["df"].to_list() == [None, 2]
    rewritten = fine.update("~ offset(log(exposure))", exposure=None)
    assert rw.anova(rewritten, fine)["df"].to_list() == [None, 3]
    for other, cause in [
        (fine.update("~ band(age, [41])"), "cannot reproduce"),
        (fine.update("~ 1", exposure=None), "exposures"),
        (fine.update("~ 1", family="negative_binomial"), "families differ"),
        (fine.update("~ 1", data=motor.filter(pl.col("age") > 20)), "different rows"),
    ]:
        with pytest.raises(rw.IncomparableModelsError, match=cause):
            rw.anova(other, fine)


@pytest.mark.parametrize(
    ("smaller", "larger", "df", "p", "above"),
    [(72.53, 61.64, 1, 0.00097, True), (61.64, 60.40, 1, 0.265, False), (72.53, 60.40, 2, 0.0023, True)],
)
def test_deviance_test_by_hand(smaller, larger, df, p, above):
    test = rw.deviance_test(smaller, larger, df)
    assert (float(f"{test.p_value:.{len(str(p).lstrip('0.'))}g}"), test.above_twice_df) == (p, above)
    with pytest.raises(rw.OptionError, match="fewer parameters first"):
        rw.deviance_test(larger, smaller, df)


def test_beside_a_smooth_a_plain_term_keeps_its_own_degrees_of_freedom(motor):
    model = rw.glm(
        "claims ~ gender + s(age, by=gender) + vehicle_age", motor, family="poisson", exposure="exposure"
    )
    table = rw.drop1(model)
    assert table["term"].to_list() == ["<none>", "s(age, by = gender)", "vehicle_age"]
    assert table["df"][2] == pytest.approx(1)
    assert table["statistic"][2] == pytest.approx(model.coefficients["statistic"][-1] ** 2, rel=0.1)


def test_add1_says_how_many_rows_a_candidate_costs(motor):
    gappy = motor.with_columns(pl.when(pl.int_range(pl.len()) >= 7).then("age"))
    model = rw.glm("claims ~ area", gappy, family="poisson", missing="drop")
    with pytest.warns(rw.FitWarning, match="leaves out 7 more rows"):
        rw.add1(model, ". + age")
