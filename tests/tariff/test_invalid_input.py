"""Tariffs that cannot be made, adjusted or used as asked."""

import json

import numpy as np
import polars as pl
import pytest

import ratewright as rw

DATA = {"y": [1, 2, 3, 6], "area": list("abab"), "age": [20, 20, 40, 40], "premium": [2.0] * 4}


def fit_frequency(formula="y ~ area + band(age, [30])", data=DATA, **options):
    return rw.glm(formula, data, family="poisson", **options)


def fit_severity(formula, data, **options):
    return rw.glm(formula, data, family="gamma", **options)


@pytest.fixture(scope="module")
def tariff():
    return rw.Tariff.from_models(fit_frequency())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tariff: tariff.with_relativities([1.1]), "by table and level"),
        (lambda tariff: tariff.with_relativities(area=1.1), "relativities of area by level"),
        (lambda tariff: tariff.with_relativities(age={"young": 1.1}), "age.*young"),
        (lambda tariff: tariff.round(-1), "decimals must be a whole number from 0 to 15, not -1"),
        (lambda tariff: tariff.rebalance(DATA, 100, loss_ratio=0.6), "without loss_ratio or losses"),
        (lambda tariff: tariff.impact(DATA, "premium"), r"impact\(current, data\)"),
        (lambda tariff: tariff.export("tariff.pdf"), "tariff.pdf must end in .json, .xlsx"),
        (lambda tariff: tariff.to_sql(table="pricing."), "table must be a name.*not 'pricing.'"),
        (
            lambda tariff: tariff.cap(high=1.5).refit(fit_frequency("y ~ premium:age")),
            "Pass those models",
        ),
        (lambda _: rw.Tariff.from_perils([fit_frequency()]), "Give the models by peril"),
        (
            lambda _: rw.Tariff.from_perils(
                {"fire": fit_frequency(), "theft": fit_frequency()}
            ).with_relativities(base_rate=1),
            "base_rate as a dict by peril",
        ),
    ],
)
def test_a_bad_option_says_what_is_allowed(tariff, call, message):
    with pytest.raises(rw.OptionError, match=message):
        call(tariff)


def test_a_saved_tariff_needs_its_models_to_refit(tariff, tmp_path):
    tariff.cap(high=1.5).save(path := tmp_path / "tariff.json")
    with pytest.raises(rw.OptionError, match=r"Pass the models, loaded with rw.load\(path, data\)"):
        rw.Tariff.read(path).refit()


def test_rating_locates_a_word_among_numbers(tariff):
    with pytest.raises(rw.DataError, match="age must be numbers.*'old' in row 2"):
        tariff.rate({"area": ["a", "b"], "age": ["20", "old"]})


def test_a_large_portfolio_is_not_explained_or_segmented_by_policy(tariff):
    many = pl.concat([pl.DataFrame(DATA)] * 2_501).with_columns(id=pl.format("P{}", pl.int_range(pl.len())))
    with pytest.raises(rw.DataError, match=r"at most 10,000 policies. Use rate\(\)"):
        tariff.explain(many)
    with pytest.raises(rw.DataError, match="id has more than 10,000 levels. Choose a coarser"):
        tariff.impact("premium", many).by("id")


def test_an_impact_needs_exposure(tariff):
    with pytest.raises(rw.DataError, match="no rows with exposure"):
        tariff.impact("premium", DATA | {"years": [0] * 4}, exposure="years")


def test_models_without_a_level_in_common_are_refused():
    with pytest.raises(rw.DataError, match="share no level of area"):
        rw.Tariff.from_models(
            fit_frequency(),
            fit_severity("y ~ area", DATA | {"area": list("cdcd")}),
            claims_without_cost="average",
        )


def test_rows_that_one_model_dropped_do_not_stop_the_tariff():
    data = {"y": [1, 2, 3, 6, 3], "area": list("ababa"), "age": [20, 20, 40, 40, None]}
    by_area = fit_frequency("y ~ area", data)
    by_age = fit_severity("y ~ log(age)", data, missing="drop")
    rate = rw.Tariff.from_models(by_area, by_age, claims_without_cost="average").rate(
        {"area": "b", "age": 40}
    )
    assert rate == pytest.approx(4 * 4.5, rel=1e-3)


def test_models_may_come_from_tables_with_different_columns():
    by_area = fit_frequency("y ~ area", {"y": [1, 2], "area": ["a", "b"]})
    by_age = fit_severity("y ~ log(age)", {"y": [2, 4, 5], "age": [20, 20, 40]})
    assert rw.Tariff.from_models(by_area, by_age, claims_without_cost="average").rate(
        {"area": "b", "age": 40}
    ) == pytest.approx(10)


def test_an_undefined_comparison_does_not_get_the_price_of_a_blank():
    data = {"y": [1, 2, 3], "x": [1, 9, None]}
    tariff = rw.Tariff.from_models(fit_frequency('y ~ C(log(x) > 1, missing="unknown")', data))
    assert tariff.rate(data) == pytest.approx([1, 2, 3])
    with pytest.raises(rw.DataError, match="undefined.*row 2"):
        tariff.rate({"x": [1, -1]})


def test_a_negation_is_tabulated_as_a_step():
    x = np.linspace(0, 2, 401)
    tariff = rw.Tariff.from_models(fit_frequency("y ~ I(1 * !x)", {"x": x, "y": np.where(x == 0, 3, 1)}))
    assert tariff.rate({"x": [0, 1e-4, 1]}) == pytest.approx([3, 1, 1], rel=1e-3)


@pytest.mark.parametrize(
    ("ages", "message"),
    [([None, None], "no values of age. Pass the portfolio"), ([0, 40], "undefined at age = 0.*clip")],
)
def test_stand_in_rows_must_suit_the_curve(tmp_path, ages, message):
    fit_frequency("y ~ log(age)").save(path := tmp_path / "model.json")
    with pytest.raises(rw.DataError, match=message):
        rw.Tariff.from_models(rw.load(path), data={"age": np.array(ages, float)})


def test_a_tolerance_that_needs_too_many_cells_is_refused():
    generator = np.random.default_rng(0)
    a, b = generator.uniform(1, 9, (2, 500))
    model = fit_frequency("y ~ log(a):log(b)", {"a": a, "b": b, "y": generator.poisson(a * b)})
    with pytest.raises(rw.DataError, match="more than 250,000 cells. Raise the tolerance"):
        rw.Tariff.from_models(model, tolerance=1e-9)


def test_a_tolerance_below_rounding_error_is_refused():
    x = np.arange(1, 41)
    with pytest.raises(rw.DataError, match="come no closer to the models.*Raise it"):
        rw.Tariff.from_models(fit_frequency("y ~ log(x)", {"x": x, "y": x % 7 + x}), tolerance=1e-18)


def test_a_numbered_level_can_be_overridden_by_its_number():
    changed = rw.Tariff.from_models(fit_frequency("y ~ C(age)")).with_relativities(age={40: 7}, base_rate=10)
    assert changed.rate({"age": [20, 40]}) == pytest.approx([10, 70])


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda saved, _: saved.update(fee=-1), "fee must be a number, 0 or more, not -1"),
        (lambda saved, _: saved.update(perils=[]), "needs 1 to 2,000 perils"),
        (lambda saved, table: saved["perils"][0]["tables"].append(table), "tables, each with a name"),
        (lambda _, table: table.update(axes=[]), "table age must have 1 to 8 axes"),
        (lambda _, table: table["axes"][0].update(name="exposure"), "two columns of one name"),
        (lambda _, table: table["axes"][0].update(levels=["20", "inf"]), "table age needs distinct levels"),
    ],
)
def test_a_corrupt_file_says_what_is_wrong(tmp_path, corrupt, message):
    rw.Tariff.from_models(fit_frequency("y ~ C(age)")).save(path := tmp_path / "tariff.json")
    content = json.loads(path.read_text(encoding="utf-8"))
    corrupt(content["tariff"], content["tariff"]["perils"][0]["tables"][0])
    path.write_text(json.dumps(content))
    with pytest.raises(rw.DataError, match=f"tariff.json: .*{message}"):
        rw.Tariff.read(path)
