import re
import shutil
import warnings

import numpy as np
import polars as pl
import pytest

import ratewright as rw
from ratewright.cli import main
from ratewright.core.display import DisplayFrame
from ratewright.evaluation.partial_effects import build_partial_effects
from ratewright.reporting.interpretation import describe_effect
from ratewright.reporting.page import CollapsedTable, Section, render_page

OPTIONS = {"family": "poisson", "exposure": "exposure"}
MARKUP_LEVELS = ["</script><b>", "veh.age", "<img src=x onerror=alert(1)>", 'it\'s "a" \\ & b', "constructor"]


@pytest.fixture(scope="module")
def policies(motor):
    return motor.head(3_000)


@pytest.fixture
def page():
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser_path is None:
        pytest.skip("chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=browser_path).new_page()


def describe_term(model, term):
    effects = build_partial_effects(model)
    return describe_effect(effects[term], effects.values())


def write_report(model, directory, **options):
    return rw.report(model, directory / "report.html", **options).read_text("utf-8")


def test_the_page_makes_no_requests_and_shows_markup_in_names_as_text(policies, page, tmp_path):
    data = policies.with_columns(
        **{"a.<i>": np.resize(MARKUP_LEVELS, policies.height), "veh.age": "vehicle_age"}
    )
    model = rw.glm("claims ~ `a.<i>` + veh.age", data, **OPTIONS)
    path = rw.report(model, tmp_path / "report.html", data, {"<u>": model.update("~ 1")}, title="<s>")
    errors = []
    requests = []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert (errors, requests) == ([], [path.as_uri()])
    assert page.locator("script, img, i, u, s, td b").count() == 0
    assert set(MARKUP_LEVELS) <= set(page.locator("td").all_text_contents())
    assert {*MARKUP_LEVELS[:2], "a.<i>", "<u>"} <= set(page.locator("svg text").all_text_contents())
    assert page.locator("h2").all_text_contents() == [
        "Findings",
        "Data and specification",
        "Fit and likelihood",
        "Rating factors",
        "Term tests",
        "Comparisons",
        "Diagnostics",
        "Held-out validation",
        "Versions",
    ]
    mark_counts = page.locator("figure").evaluate_all(
        "all => all.map(f => f.querySelectorAll('.role-mark path').length)"
    )
    assert len(mark_counts) > 10 and min(mark_counts) > 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("claims ~ 1", OPTIONS, "Gini"),
        ("claims ~ 0 + gender", {"family": "quasipoisson"}, "has no likelihood"),
        ("claims ~ age + I(2 * age)", OPTIONS, "is aliased with age"),
        ("claims ~ year + I(year^2) + I(year^3)", OPTIONS, "part of the curve shown for year"),
        ("lapsed ~ I(lapsed + age / 1000)", {"family": "binomial"}, "Separation"),
        ("I(claims * (fuel != 'diesel')) ~ fuel", OPTIONS, "marks zero"),
        ("claims ~ fixed(gender, {'F': 1, 'M': 1.1})", OPTIONS, "were given, not estimated"),
        ("claims ~ area", OPTIONS | {"penalty": rw.Lasso(path_length=5)}, "Coefficient paths"),
        ("claims ~ s(age, k=5) + credibility(body)", OPTIONS, "Bayesian intervals"),
        ("I(price_change - 0.04) ~ age", {"family": "gaussian"}, "Each further 10 of age"),
    ],
)
def test_degenerate_and_penalised_models_have_reports(policies, tmp_path, formula, options, expected):
    with warnings.catch_warnings(action="ignore", category=rw.FitWarning):
        model = rw.glm(formula, policies, **options)
    text = write_report(model, tmp_path)
    assert expected in text and "NaN" not in text


def test_a_control_character_in_a_level_is_drawn(policies, tmp_path):
    data = policies.with_columns(code=np.resize(["a\x01b", "c\nd"], policies.height))
    rw.glm("claims ~ code", data, **OPTIONS).save(tmp_path / "model.json")
    assert "a\\x01b</text>" in write_report(rw.load(tmp_path / "model.json"), tmp_path)


def test_a_model_without_rows_says_what_is_left_out(policies, tmp_path):
    rw.glm("claims ~ gender", policies, **OPTIONS).save(tmp_path / "model.json")
    other = rw.glm("claims ~ gender", policies.head(2_000), **OPTIONS)
    text = write_report(
        rw.load(tmp_path / "model.json"), tmp_path, holdout=policies, compare={"other": other}
    )
    assert "loaded without its rows" in text and "cannot be compared" in text
    assert "Held-out validation" in text and "Diagnostics</h2>" not in text


def test_the_size_does_not_grow_with_the_rows(motor, policies, tmp_path):
    few, many = (
        write_report(rw.glm("lapsed ~ price_change", data, family="binomial"), tmp_path)
        for data in (policies, motor)
    )
    assert len(many) < 1.15 * len(few) and "policy_id" not in many


def test_sentences_give_the_true_effects():
    value = np.linspace(0, 60_000, 30)
    zone = np.resize(["a", "b", "c"], 30)
    cost = 1.024 ** (value / 10_000) * np.resize([1, 1.5, 0.8], 30) * np.resize([1, 2, 16, 4, 32], 30) ** 0.5
    data = {"value": value, "zone": zone, "size": np.resize([1, 2, 16, 4, 32], 30), "cost": cost}
    model = rw.glm("cost ~ value + zone + log(size)", data, family="gamma", base_level="first")
    assert describe_term(model, "value").startswith(
        "Each further 10,000 of value raises expected cost by 2.4%"
    )
    assert describe_term(model, "log(size)").startswith("Each doubling of size raises expected cost by 41%")
    assert "is 50% higher for b and 20% lower for c than for the base, a." in describe_term(model, "zone")


def test_sentences_keep_the_name_of_the_response_and_name_bare_numbers():
    data = {"zone": [1] * 4 + [2] * 4, "unexpected": [1, 1, 0, 0, 1, 1, 1, 0]}
    model = rw.glm("unexpected ~ C(zone)", data, family="binomial", base_level="first")
    sentence = "The odds of unexpected are 200% higher for zone = 2 than for the base, 1."
    assert describe_term(model, "C(zone)") == sentence


def test_a_column_with_too_many_labels_for_a_table_is_still_reported(policies, tmp_path, monkeypatch):
    monkeypatch.setattr("ratewright.evaluation.one_way.MAX_DISTINCT_NUMBERS", 100)
    data = policies.with_columns(
        code=np.where(policies["age"] > 45, "old", policies["policy_id"].cast(pl.String))
    )
    model = rw.glm("claims ~ lump(code)", data, **OPTIONS)
    assert "Actual and expected by code" in write_report(model, tmp_path)
    with pytest.raises(rw.DataError, match="too many for a table"):
        rw.validate(model).by("code")


def test_the_path_returned_is_the_file_written(policies, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert rw.report(rw.glm("claims ~ 1", policies, **OPTIONS), "~/report.html") == tmp_path / "report.html"


def test_the_command_reports_a_saved_model_and_does_not_overwrite_its_inputs(policies, tmp_path, capsys):
    data = tmp_path / "policies.csv"
    saved = tmp_path / "model.json"
    out = tmp_path / "out.html"
    policies.write_csv(data)
    model = rw.glm("claims ~ gender", data, **OPTIONS)
    model.save(saved)
    main(["report", str(saved), "--data", str(data), "--out", str(out)])
    assert re.search("policies.csv.*Term tests</h2>", out.read_text("utf-8"), re.DOTALL)
    before = data.read_bytes(), saved.read_bytes()
    for options in (["--out", str(saved)], ["--out", str(data), "--holdout", str(data)]):
        with pytest.raises(SystemExit):
            main(["report", str(saved), *options])
        assert "is an input" in capsys.readouterr().err
    with pytest.raises(rw.DataError, match="is an input"):
        rw.report(model, data)
    assert (data.read_bytes(), saved.read_bytes()) == before


def test_a_580_level_factor_stays_small_and_lists_every_level(public, tmp_path):
    data = public("beMTPL97").select("nclaims", "expo", pl.col("postcode").cast(pl.String))
    with pytest.warns(rw.FitWarning):
        model = rw.glm("nclaims ~ postcode", data, family="poisson", exposure="expo")
    text = write_report(model, tmp_path)
    assert len(text) < 1_000_000 and all(f">{code}</td>" in text for code in data["postcode"].unique())


def test_main_effects_are_described_and_drawn_at_the_median_of_a_curve_that_they_interact_with(motor):
    model = rw.glm("claims ~ (gender + bonus + ns(value, df=2)) * ns(age, df=3)", motor, **OPTIONS)
    table = model.relativities()
    age = table.filter(term="ns(age, df = 3)", base=True)["level"][0]
    for term in ("gender", "bonus", "ns(value, df = 2)"):
        assert f"That is for age = {age};" in describe_term(model, term)
    slope = table.filter(term="bonus")["relativity"][0] - 1
    assert f"by {abs(slope):.1%}" in describe_term(model, "bonus")
    effects = rw.plot.curve(model, "ns(value, df = 2)").data["effect"]
    assert effects[-1] == pytest.approx(table.filter(term="ns(value, df = 2)")["relativity"][-1])


def test_a_long_label_leaves_room_for_its_value(page):
    facts = {"Formula": "age + " * 60, "Strength of " + "band(age, [25, 60]):" * 12: 1.0}
    page.set_content(render_page("Title", "", {}, [Section("Facts", [facts])]))
    assert page.locator("td").first.bounding_box()["width"] > 400


def test_a_long_table_is_truncated_and_escaped():
    table = pl.DataFrame({"level": [f"<b>{index}" for index in range(2_001)]})
    html = render_page("Title", "", {}, [Section("Levels", [CollapsedTable("<i>", table)])])
    assert "The first 2,000 of 2,001 rows are shown." in html
    assert "&lt;b&gt;1999<" in html and "&lt;b&gt;2000<" not in html
    assert '<details class="long"><summary>&lt;i&gt;</summary><div class="table">' in html


def test_a_base_rate_does_not_round_the_relativities_beside_it():
    printed = str(DisplayFrame({"relativity": [1355.821, 0.78294, None]}))
    assert "1,355.82" in printed and "0.7829" in printed


def test_validation_tables_print_every_column(policies):
    model = rw.glm("claims ~ age", policies, **OPTIONS)
    validation = rw.validate(model)
    for table in (
        validation.by("age"),
        validation.lift(),
        validation.calibration(),
        validation.double_lift(model),
    ):
        assert "…" not in str(table) and "lower" in str(table)


def test_a_long_term_is_headed_by_its_variables(policies, tmp_path):
    model = rw.glm(
        "claims ~ credibility(gender, strength=0.002):band(age, [26, 37, 77])", policies, **OPTIONS
    )
    page = write_report(model, tmp_path)
    assert "<h3>age by gender</h3>" in page and f"The term is {model.terms[0]}." in page
