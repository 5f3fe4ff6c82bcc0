"""Reports do not show the experience of a cell with few policies."""

import re
import warnings
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import ratewright as rw
from ratewright.cli import main
from ratewright.core.suppression import find_suppressed_cells, merge_small_bins
from ratewright.evaluation.small_cells import SmallCells

LEVEL_COUNTS = {"large": 120, "medium": 60, "partner": 19, "solo": 1}


def build_policies(solo_cost=7_777.0):
    zone = np.repeat(list(LEVEL_COUNTS), list(LEVEL_COUNTS.values()))
    cost = np.random.default_rng(0).gamma(5, 200, len(zone))
    cost[-1] = solo_cost
    return pl.DataFrame({"zone": zone, "cost": cost, "cover": np.resize(["p", "p", "q"], len(zone))})


@pytest.fixture
def chart_tables(monkeypatch):
    """The title and data of subject chart, collected instead of drawing it."""
    tables = []

    def collect_chart(chart, index):
        tables.append((chart.to_dict(validate=False)["title"]["text"], chart.data))
        return ""

    monkeypatch.setattr("ratewright.reporting.page._render_figure", collect_chart)
    return tables


def write_report(model, directory, **options):
    return rw.report(model, directory / "report.html", **options).read_text("utf-8")


def get_row_numbers(page, label):
    """Return the cells with digits in subject table row that has the cell `label`."""
    rows = [re.findall(r"<td[^>]*>([^<]*)</td>", row) for row in page.split("<tr")]
    return [[cell for cell in row if re.search(r"\d", cell)] for row in rows if label in row]


def contains_value(chart_tables, value):
    columns = [column for _, table in chart_tables for column in table if column.dtype.is_float()]
    return any(np.isclose(column.to_numpy(), value, rtol=1e-6).any() for column in columns)


@pytest.mark.parametrize("seed", range(20))
def test_no_line_gives_a_small_total_by_subtraction(seed):
    generator = np.random.default_rng(seed)
    counts = generator.choice([0.0, 1, 2, 4, 5, 9, 40, 300, 500], generator.integers(1, 6, seed % 3 + 1))
    mask = find_suppressed_cells(counts, 5)
    assert mask[(counts > 0) & (counts < 5)].all() and not mask[counts == 0].any()
    for axis in range(counts.ndim):
        is_entire_line = (mask == (counts > 0)).all(axis)
        is_protected = (mask.sum(axis) >= 2) & ((counts * mask).sum(axis) >= 5)
        assert (is_entire_line | is_protected | ~mask.any(axis)).all()
    assert not find_suppressed_cells(counts, 0).any() and not find_suppressed_cells(counts + 5, 5).any()


def test_small_bins_merge_with_their_neighbours():
    counts = np.array([1.0, 3, 2, 9, 5, 4])
    assert merge_small_bins(counts[None], counts, 5).tolist() == [[6, 9, 9]]


@pytest.mark.parametrize(
    "formula", ["cost ~ zone", "cost ~ 0 + zone", "cost ~ credibility(zone, strength=1e-9)"]
)
def test_a_small_level_and_its_complement_are_not_shown(formula, tmp_path, chart_tables):
    policies = build_policies()
    means = dict(policies.group_by("zone").agg(pl.mean("cost")).rows())
    model = rw.glm(formula, policies, family="gamma")
    page = write_report(model, tmp_path, holdout=policies)
    for level in ("solo", "partner"):
        assert get_row_numbers(page, level) == [[str(LEVEL_COUNTS[level])]]  # Only its exposure.
        assert not any(get_row_numbers(page, f"zone{level}")) and f"for {level}" not in page
        assert not contains_value(chart_tables, means[level] / means["large"])
    assert not contains_value(chart_tables, 7_777) and "7,777" not in page
    assert contains_value(chart_tables, means["medium"]) and len(get_row_numbers(page, "medium")[0]) > 3
    assert "for solo" in write_report(model, tmp_path, min_cell_policies=0)
    assert contains_value(chart_tables, 7_777)


def test_frequency_weights_count_as_policies(tmp_path, chart_tables):
    model = rw.glm("cost ~ zone", build_policies().with_columns(n=5), family="gamma", frequency_weights="n")
    assert "for solo" in write_report(model, tmp_path) and contains_value(chart_tables, 7_777)


def test_a_small_base_level_suppresses_what_is_measured_from_it():
    policies = build_policies().with_columns(pl.col("zone").replace("solo", "a"))
    model = rw.glm("cost ~ zone + cover", policies, family="gamma", base_level="first")
    assert SmallCells(model, 5).coefficient_names == ["(Intercept)", "zonelarge", "zonemedium", "zonepartner"]


def test_a_small_cell_of_an_interaction_is_suppressed_with_or_without_rows(tmp_path):
    cell_counts = {
        ("a", "p"): 90,
        ("a", "q"): 50,
        ("b", "p"): 40,
        ("b", "q"): 2,
        ("c", "p"): 30,
        ("c", "q"): 20,
    }
    cell_counts |= {("d", "p"): 45, ("d", "q"): 35}
    policies = pl.DataFrame(
        [cell for cell, count in cell_counts.items() for _ in range(count)], ["x", "z"], orient="row"
    )
    policies = policies.with_columns(y=np.random.default_rng(0).gamma(5, 1, policies.height))
    model = rw.glm("y ~ x * z", policies, family="gamma")
    model.save(tmp_path / "model.json")
    for subject in (model, rw.load(tmp_path / "model.json")):
        assert SmallCells(subject, 5).coefficient_names == ["xb", "xc", "xb:zq", "xc:zq"]


def test_a_numeric_flag_of_one_policy_is_suppressed():
    policies = build_policies().with_columns(flag=(pl.col("zone") == "solo").cast(pl.Float64))
    model = rw.glm("cost ~ flag + cover", policies, family="gamma")
    assert SmallCells(model, 5).coefficient_names == ["flag"]


def test_warnings_do_not_say_that_a_small_level_has_no_claims(tmp_path, chart_tables):
    policies = build_policies().with_columns(claims=(~pl.col("zone").is_in(["solo", "medium"])).cast(int))
    with warnings.catch_warnings(action="ignore", category=rw.FitWarning):
        model = rw.glm("claims ~ zone", policies, family="poisson")
    assert "solo" in model.warnings[0]
    notes = re.findall(r"Warning: [^<]*", write_report(model, tmp_path))
    assert len(notes) == 1 and "medium" in notes[0] and "solo" not in notes[0]


def test_a_small_band_is_in_no_finding_or_chart(tmp_path, chart_tables):
    policies = build_policies().with_columns(size=np.r_[np.resize([1.0, 2, 4, 5], 199), 3], n=1)
    policies = policies.with_columns(claims=np.r_[np.random.default_rng(0).poisson(1, 199), 77])
    model = rw.glm("claims ~ size", policies, family="quasipoisson")
    assert "row 200" in str(rw.diagnose(model))
    page = write_report(model, tmp_path)
    assert "Where size is 3" not in page and "row 200" not in page and not contains_value(chart_tables, 77)
    residuals = dict(chart_tables)["Binned residuals by size"]
    assert residuals.filter(level="3")["residual"].to_list() == [None]


def test_bins_of_equal_exposure_hold_enough_policies():
    validation = replace(
        rw.validate(rw.glm("cost ~ cover", build_policies()[:22], family="gamma")), min_cell_policies=5
    )
    assert validation.lift()["exposure"].min() >= 5 and validation.lift()["exposure"].sum() == pytest.approx(
        22
    )
    assert validation.lorenz()["exposure"].diff().min() >= 5 / 22 - 1e-9


def test_too_few_policies_and_invalid_thresholds(tmp_path, chart_tables):
    policies = build_policies()
    model = rw.glm("cost ~ 1", policies, family="gamma")
    page = write_report(model, tmp_path, holdout=policies[-1:])
    assert "The holdout is not shown" in page and "7,777" not in page
    with pytest.raises(rw.DataError, match="fewer than min_cell_policies"):
        write_report(model.update(data=policies[:4]), tmp_path)
    for value in (-1, 2.5, None, True):
        with pytest.raises(rw.OptionError, match="min_cell_policies must be"):
            write_report(model, tmp_path, min_cell_policies=value)


@pytest.mark.parametrize("min_cell_policies", [5, 0])
def test_the_study_and_the_command_take_the_threshold(min_cell_policies, tmp_path, chart_tables):
    build_policies().with_columns(premium=1_000.0).write_csv(tmp_path / "policies.csv")
    (tmp_path / "pricing.toml").write_text(
        'data.path = "policies.csv"\nmodels.cost = { formula = "cost ~ zone", family = "gamma" }\n'
        'tariff = { models = ["cost"], impact = { premium = "premium", by = ["zone"] } }\n'
        "output.tariff = []\n" + "output.min_cell_policies = 0" * (min_cell_policies == 0)
    )
    with pytest.warns(rw.FitWarning, match="saved model discloses"):
        study = rw.run(tmp_path / "pricing.toml")
    relativity = study.tariff.relativities().filter(level="solo")["selected"][0]
    results = tmp_path / "results"
    options = ["--out", str(results / "command.html"), "--min-cell-policies", str(min_cell_policies)]
    main(["report", str(results / "cost.json"), *options])
    for name in ("study.html", "cost.html", "command.html"):
        page = (results / name).read_text("utf-8")
        assert (f">{str(relativity)[:4]}" in page) == (min_cell_policies == 0), name
    assert ("7,777" in (results / "study.html").read_text("utf-8")) == (min_cell_policies == 0)


def test_the_study_omits_the_estimate_that_an_override_replaced(tmp_path, chart_tables):
    build_policies().write_csv(tmp_path / "policies.csv")
    (tmp_path / "pricing.toml").write_text(
        'data.path = "policies.csv"\nmodels.cost = { formula = "cost ~ zone", family = "gamma" }\n'
        'tariff = { models = ["cost"], relativities.zone = { solo = 1.2, medium = 1.1 } }\noutput.tariff = []'
    )
    with pytest.warns(rw.FitWarning, match="saved model discloses"):
        rw.run(tmp_path / "pricing.toml")
    page = (tmp_path / "results" / "study.html").read_text("utf-8")
    assert "solo to 1.2" in page and "medium from" in page
