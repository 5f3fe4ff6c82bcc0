import polars as pl
import pytest
from references import PROCEDURES

import ratewright as rw


def normalize_term(term):
    return term[:2] if term[0] in "+-" else "", frozenset(term.lstrip("+- ").split(":"))


@pytest.mark.parametrize("name", ["step_backward_aic", "step_backward_bic", "step_both_aic"])
def test_search_equals_r_move_for_move(public, name):
    case = PROCEDURES[name]
    (_, direction, criterion) = name.split("_")
    start = rw.glm(case["start"], public(case["data"]), family="poisson")
    result = rw.step(start, upper=case.get("upper"), direction=direction, criterion=criterion)
    assert [normalize_term(move) for move in result.trail["move"][1:]] == [
        normalize_term(move) for move in case["moves"]
    ]
    assert result.trail[criterion].to_list() == pytest.approx(case["aic_path"], rel=1e-9)
    assert set(map(normalize_term, result.model.terms)) == set(map(normalize_term, case["final_terms"]))
    assert result.model.aic == pytest.approx(case["final_aic"], rel=1e-9)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("claims", {"family": "negative_binomial", "exposure": "exposure"}),
        ("I(cost / exposure)", {"family": "tweedie", "weights": "exposure"}),
        ("I(cost / claims)", {"family": "gamma", "weights": "claims"}),
    ],
)
def test_every_candidate_equals_a_fresh_fit(motor, response, options):
    current = rw.glm(f"{response} ~ colour + fuel", motor.head(8_000), **options)
    result = rw.step(current, upper="age * gender + area", criterion="aicc")
    assert len(result.trail) > 1
    for _, candidates in result.candidates.group_by("step", maintain_order=True):
        fresh = [current.update("~ . " + move.replace("<none>", "")) for move in candidates["move"]]
        assert candidates["aicc"].to_list() == pytest.approx([model.aicc for model in fresh], abs=1e-5)
        assert candidates["chosen"][0]
        current = fresh[0]
    assert result.model.aic == pytest.approx(current.aic, abs=1e-5)


def test_lower_terms_stay_and_forward_only_adds(motor):
    model = rw.glm("claims ~ colour", motor, family="poisson", exposure="exposure")
    assert "colour" not in rw.step(model, upper="age", criterion="bic").model.terms
    assert rw.step(model, upper="age", lower="colour", criterion="bic").model.terms == ["colour", "age"]
    assert rw.step(model, upper="age", direction="forward", criterion="bic").model.terms == ["colour", "age"]
    with pytest.raises(rw.FormulaError, match="lower has area"):
        rw.step(model, lower="area")


def test_quasi_search_shares_the_upper_models_dispersion(motor):
    model = rw.glm("claims ~ colour", motor, family="quasipoisson", exposure="exposure")
    result = rw.step(model, upper="age + area")
    upper = model.update("~ . + age + area")
    assert result.trail["qaic"][0] == pytest.approx(model.deviance / upper.dispersion + 2 * (model.rank + 1))
    assert "QAIC" in str(result)


def test_a_candidate_with_missing_values_cannot_win_by_losing_rows(motor):
    gappy = motor.with_columns(noise=pl.when(pl.col("policy_id") % 5 > 0).then(pl.col("policy_id") % 7))
    model = rw.glm("claims ~ age", gappy, family="poisson", exposure="exposure")
    with pytest.raises(rw.DataError, match="noise is missing"):
        rw.step(model, upper="noise")
    with pytest.warns(rw.FitWarning, match="4,000 more rows"):
        result = rw.step(model.update(missing="drop"), upper="noise", criterion="bic").model
    assert (result.terms, result.n_obs, len(result.predict())) == (["age"], 16_000, 16_000)


def test_a_candidate_that_fits_every_row_is_skipped():
    data = {"y": [1.0, 2.1, 2.9, 4.2], "x": [1, 2, 3, 4], "row": list("abcd")}
    with pytest.warns(rw.FitWarning, match=r"passed over the move \+ row"):
        result = rw.step(rw.glm("y ~ 1", data, family="gaussian"), upper="x + row")
    assert result.model.terms == ["x"]


def test_the_final_model_keeps_to_its_rows_once_the_incomplete_column_is_dropped(motor):
    gappy = motor.with_columns(pl.when(pl.int_range(pl.len()) >= 500).then("colour"))
    start = rw.glm("claims ~ age + colour", gappy, family="poisson", missing="drop")
    final = rw.step(start, criterion="bic", lower="age").model
    assert final.terms == ["age"]
    assert len(final.residuals()) == rw.cross_validate(final).folds["n_obs"].sum() == len(motor) - 500
    assert final.update().deviance == pytest.approx(
        rw.glm(final.formula, motor[500:], family="poisson").deviance
    )


def test_a_model_is_not_a_scope_nor_a_formula_a_model(motor):
    model = rw.glm("claims ~ area", motor, family="poisson")
    with pytest.raises(rw.OptionError, match="give its formula"):
        rw.step(model.update("~ 1"), upper=model)
    assert rw.step(model.update("~ 1"), upper=model.formula).model.terms == ["area"]
    for function in (rw.step, rw.profile, rw.optimism):
        with pytest.raises(rw.OptionError, match="Give a fitted model, not a str"):
            function(model.formula)
