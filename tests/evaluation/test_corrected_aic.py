"""k counts the penalty strengths that were chosen from the data."""

import json
import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ratewright as rw

REFERENCE = json.loads((Path(__file__).parent / "corrected_edf.json").read_text())
ROWS = pl.DataFrame(REFERENCE["rows"])
SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "aic_selection.py"))


def compute_admission_rate(term, has_effect, replicate_count):
    portfolios = (SIMULATION["simulate_portfolio"](seed, term, has_effect) for seed in range(replicate_count))
    return np.mean([SIMULATION["compute_aic_change"](portfolio, term) < 0 for portfolio in portfolios])


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["formula"])
def test_correction_agrees_with_mgcv(case):
    model = rw.glm(case["formula"], ROWS, family=case["family"])
    # mgcv's second-order term depends on its basis, and its Poisson REML differentiates the weights too.
    expected = case["corrected_edf"] - case["edf"]
    assert model.parameter_counts["strengths"] == pytest.approx(expected, rel=0.15, abs=0.02)
    assert model.aic == pytest.approx(case["aic"], abs=0.5)


@pytest.mark.parametrize("term", SIMULATION["TERMS"])
def test_aic_seldom_admits_noise_and_finds_real_effects(term):
    # A smooth's straight line is unpenalised, so its rate is at least a plain coefficient's 16%.
    assert compute_admission_rate(term, False, 40) <= (0.25 if term == "s(x)" else 0.16)
    assert compute_admission_rate(term, True, 10) >= 0.7


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("term", ["credibility(copy)", "fuse(copy)"])
def test_a_term_shrunk_to_nothing_loses(family, term):
    # Every value of `copy` has the same rows, so its estimated effect is exactly zero.
    rows = ROWS.join(pl.DataFrame({"copy": [0, 1, 2]}), how="cross")
    small = rw.glm("count ~ s(x) + credibility(make)", rows, family=family)
    large = small.update(f"~ . + {term}")
    assert large.aic > small.aic + 0.01
    assert rw.compare({"large": large, "small": small}).best == "small"
    assert rw.step(small, upper=f". + {term}").model.terms == small.terms
    assert rw.step(large).model.terms == small.terms


def test_a_given_strength_is_not_counted():
    given = rw.glm("count ~ s(x, strength=0.001) + z", ROWS, family="poisson", penalty=rw.Ridge(0.1))
    assert given.parameter_counts == {"coefficients": given.edf}


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_a_path_scores_with_the_k_of_its_model(criterion):
    model = rw.glm("amount ~ z + C(make)", ROWS, family="gaussian", penalty=rw.Lasso(select=criterion))
    assert model.parameter_counts["strengths"] == 1
    with_smooth = model.update("~ . + s(x)")
    assert with_smooth.path[criterion].min() == pytest.approx(getattr(with_smooth, criterion), abs=0.01)


def test_every_criterion_uses_the_corrected_k(tmp_path):
    rw.glm("count ~ s(x) + credibility(make)", ROWS, family="poisson").save(tmp_path / "model.json")
    model = rw.load(tmp_path / "model.json")
    k = model.edf + model.parameter_counts["strengths"]
    assert k > model.edf + 0.5
    row = rw.compare([model]).table.row(0, named=True)
    expected = [k, rw.aic(model.loglik, k), rw.aicc(model.loglik, k, 400), rw.bic(model.loglik, k, 400)]
    assert [row[name] for name in ("n_params", "aic", "aicc", "bic")] == pytest.approx(expected)
    assert "for strengths" in row["parameters"]
    assert rw.compare([model], "qaic").table["qaic"][0] == pytest.approx(
        model.deviance / (model.pearson_chi2 / model.df_residual) + 2 * (k + 1)
    )


def test_term_tables_show_the_aic_of_each_refitted_model():
    model = rw.glm("count ~ credibility(zone) + s(x) + C(make)", ROWS, family="poisson")
    expected = [model.aic, *(model.update(f"~ . - {term}").aic for term in model.terms)]
    assert rw.drop1(model)["aic"].to_list() == pytest.approx(expected, abs=0.01)
    assert rw.add1(model, ". + z")["aic"][1] == pytest.approx(model.update("~ . + z").aic, abs=0.01)
    assert rw.anova(model)["aic"][2] == pytest.approx(expected[3], abs=0.01)
