import numpy as np
import polars as pl
import pytest
import vl_convert
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import ratewright as rw

OPTIONS = {"family": "poisson", "exposure": "exposure"}


@pytest.fixture(scope="module")
def model(motor):
    return rw.glm("claims ~ area * gender + ns(age, df=3) * fuel + value * bonus", motor, **OPTIONS)


@pytest.fixture(scope="module")
def lapse(motor):
    return rw.glm("lapsed ~ price_change + age", motor, family="binomial")


@pytest.fixture(scope="module")
def lasso(motor):
    return rw.glm("claims ~ area + age", motor, penalty=rw.Lasso(path_length=8, folds=3), **OPTIONS)


def get_marks(chart, kind):
    """Return the items that Vega draws for the chart's marks of one kind, without axes and legends."""

    def walk_scenegraph(node):
        if node.get("role") == "mark" and node.get("marktype") == kind:
            yield from node["items"]
        for item in node.get("items", []):
            yield from walk_scenegraph(item)

    return list(walk_scenegraph(vl_convert.vegalite_to_scenegraph(chart.to_dict())["scenegraph"]))


# Each chart as a function of the fixture getter, its kind of mark, and their count (None: one for each row).
CHARTS = {
    "levels": (lambda f: rw.plot.relativities(f("model"), "area"), "rect", 6),
    "curve": (lambda f: rw.plot.curve(f("model"), "age"), "line", 80),
    "two factors": (lambda f: rw.plot.interaction(f("model"), "area:gender"), "symbol", 12),
    "curves by level": (lambda f: rw.plot.interaction(f("model"), "ns(age, df=3):fuel"), "line", 120),
    "surface": (lambda f: rw.plot.interaction(f("model"), "value:bonus"), "rect", None),
    "one way": (lambda f: rw.plot.one_way(f("model"), "postcode"), "symbol", 200),
    "residuals": (lambda f: rw.plot.residuals(f("model")), "symbol", 20),
    "lift": (lambda f: rw.plot.lift(f("model")), "symbol", 10),
    "double lift": (lambda f: rw.plot.double_lift(f("model"), f("lasso")), "line", 20),
    "lorenz": (lambda f: rw.plot.lorenz(f("model")), "line", 402),
    "calibration": (lambda f: rw.plot.calibration(f("lapse")), "symbol", 20),
    "qq": (lambda f: rw.plot.qq(f("model"), "deviance"), "symbol", None),
    "mean and variance": (lambda f: rw.plot.mean_variance(f("model")), "line", 60),
    "roc": (lambda f: rw.plot.roc(f("lapse")), "line", None),
    "cost": (lambda f: rw.plot.cost(f("lapse"), {"fp": 1, "fn": 5}), "line", None),
    "comparison": (lambda f: rw.plot.comparison({"a": f("model"), "b": f("lasso")}), "rect", 2),
    "trail": (lambda f: rw.plot.trail(rw.step(f("lapse").update("~ . + colour"))), "symbol", 2),
    "profile": (
        lambda f: rw.plot.profile(f("model").update("~ area", family="negative_binomial")),
        "symbol",
        None,
    ),
    "path": (lambda f: rw.plot.path(f("lasso")), "line", 56),
    "cross-validation": (lambda f: rw.plot.cross_validation(f("lasso")), "symbol", 8),
    "frontier": (
        lambda f: rw.plot.frontier(rw.auto("claims ~ area + age", f("motor"), **OPTIONS)),
        "line",
        None,
    ),
    "impact": (
        lambda f: rw.plot.impact(rw.Tariff.from_models(f("lasso")).impact("true_frequency", f("motor"))),
        "rect",
        14,
    ),
}


@pytest.mark.parametrize("name", CHARTS)
def test_each_chart_draws_all_of_its_table(name, request):
    build_chart, kind, count = CHARTS[name]
    chart = build_chart(request.getfixturevalue)
    items = get_marks(chart, kind)
    assert len(items) == (count or chart.data.height)
    assert len({(round(item["x"]), round(item["y"])) for item in items}) > 1


def test_curves_and_interactions_are_ratios_of_predictions(model):
    base = {"area": "C", "gender": "M", "age": 40, "fuel": "petrol", "value": 1e4, "bonus": 0}

    def predict_rates(**changes):
        rows = pl.DataFrame(changes)
        return model.predict(
            rows.with_columns(**{k: pl.lit(v) for k, v in base.items() if k not in changes}), "rate"
        )

    table = rw.plot.interaction(model, "area:gender").data
    assert_allclose(
        table["effect"],
        predict_rates(area=table["level"], gender=table["series"]) / predict_rates(area=["C"]),
    )
    table = rw.plot.interaction(model, "ns(age, df=3):fuel").data
    ratios = predict_rates(age=table["x"], fuel=table["series"]) / table["effect"].to_numpy()
    assert_allclose(ratios, ratios[0])


def test_powers_of_one_column_make_one_curve(motor):
    model = rw.glm("claims ~ age + I(age^2) + hinge(age, 30)", motor, **OPTIONS)
    table = rw.plot.curve(model, "age").data
    rates = model.predict({"age": table["x"]}, "rate")
    assert_allclose(table["effect"], rates / rates[0])


def test_bands_keep_their_order_on_the_axis(motor):
    model = rw.glm("claims ~ band(value, [5000, 10000, 40000])", motor, **OPTIONS)
    chart = rw.plot.relativities(model, "value")
    bars = sorted(get_marks(chart, "rect"), key=lambda bar: bar["x"])
    exposure = np.histogram(motor["value"], [0, 5e3, 1e4, 4e4, np.inf], weights=motor["exposure"])[0]
    heights = np.array([bar["height"] for bar in bars])
    assert_allclose(heights / heights.sum(), exposure / exposure.sum())


def test_the_qq_table_holds_order_statistics(model):
    table = rw.plot.qq(model, seed=3).data
    assert np.isin(table["residual"], residuals := model.residuals("quantile", seed=3)).all()
    assert (table["residual"][0], table["residual"][-1]) == (residuals.min(), residuals.max())


def test_the_true_variance_is_the_nearest_candidate():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 20_000)
    model = rw.glm("y ~ x", {"x": x, "y": rng.gamma(2, np.exp(x) / 2)}, family="inverse_gaussian")
    table = rw.plot.mean_variance(model).data
    assert_allclose(table["gamma"], table["mean"] ** 2 / 2, rtol=0.1)
    assert_allclose(table["observed"], table["mean"] ** 2 / 2, rtol=0.25)


def test_charts_save_join_and_hold_their_table(model, tmp_path):
    validation = rw.validate(model)
    assert_frame_equal(rw.plot.lift(validation).data, validation.lift())
    (rw.plot.lift(validation) | rw.plot.lorenz(validation)).save(tmp_path / "both.png")
    assert (tmp_path / "both.png").read_bytes().startswith(b"\x89PNG")
    rw.plot.relativities(model).save(tmp_path / "all.svg")
    assert all(f">{term}<" in (tmp_path / "all.svg").read_text("utf-8") for term in model.terms)


def test_a_misspelt_term_is_named(model):
    with pytest.raises(rw.OptionError, match="Did you mean 'gender'"):
        rw.plot.relativities(model, "gendre")


def test_a_map_has_no_cells_far_from_the_rows():
    x, y, noise = np.random.default_rng(0).random((3, 20_000))
    data = pl.DataFrame({"x": x, "y": y, "z": x * y + noise}).filter(pl.col("x") > pl.col("y"))
    cells = rw.plot.interaction(rw.glm("z ~ x * y", data, family="gaussian"), "x:y").data
    assert 325 <= cells.height < 400 and (cells["y"] - cells["x"]).max() < 0.1
