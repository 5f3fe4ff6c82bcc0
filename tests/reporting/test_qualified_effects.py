"""What a report says about a term that cannot be read alone."""

import pytest

import ratewright as rw


@pytest.fixture(autouse=True)
def omit_charts(monkeypatch):
    monkeypatch.setattr("ratewright.reporting.page._render_figure", lambda chart, index: "")


@pytest.mark.parametrize(
    ("terms", "options", "sentence"),
    [
        ("fuel * gender", {"base_level": "first"}, "That is for gender = F; elsewhere, read it with"),
        ("age", {"penalty": rw.Lasso(1e6)}, "The term has no effect in this fit."),
    ],
)
def test_a_main_effect_is_qualified(motor, tmp_path, terms, options, sentence):
    model = rw.glm(f"claims ~ {terms}", motor.head(5_000), family="poisson", **options)
    assert sentence in rw.report(model, tmp_path / "report.html", min_cell_policies=0).read_text("utf-8")


@pytest.mark.parametrize(
    ("formula", "family", "sentence"),
    [
        ("y ~ x + x:area:cover", "poisson", "This is only part of the effect of x"),
        ("I(area == 'a') ~ area", "binomial", "The data do not determine finite effects"),
    ],
)
def test_an_effect_that_the_data_do_not_determine_is_not_quoted(tmp_path, formula, family, sentence):
    data = {"y": [1, 2, 1, 3, 2, 1, 4, 2], "x": range(1, 9), "area": [*"ab"] * 4, "cover": [*"ppqq"] * 2}
    with pytest.warns(rw.FitWarning):
        model = rw.glm(formula, data, family=family)
    assert sentence in rw.report(model, tmp_path / "report.html", min_cell_policies=0).read_text("utf-8")
