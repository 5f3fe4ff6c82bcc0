"""The remark that AIC will favour too many terms follows the variance of the scores."""

import numpy as np
import polars as pl
import pytest

import ratewright as rw


def has_remark(model):
    return any("favour too many terms" in note for note in rw.compare([model]).notes)


def fit_counts(exposure, claims, **options):
    rows = {"exposure": exposure, "claims": claims}
    return rw.glm("claims ~ 1", rows, family="poisson", exposure="exposure", **options)


def test_a_few_claims_on_tiny_exposures_bring_no_remark():
    exposure = np.r_[np.full(5, 0.001), np.ones(5_000)]
    model = fit_counts(exposure, np.r_[np.ones(5), np.random.default_rng(0).poisson(0.2, 5_000)])
    assert model.pearson_chi2 / model.df_residual > 5
    assert not has_remark(model)


def test_many_tiny_exposures_do_not_hide_overdispersion(tmp_path):
    exposure = np.r_[np.full(6_000, 1e-5), np.ones(2_000)]
    model = fit_counts(exposure, np.r_[np.zeros(6_000), 2 * np.random.default_rng(1).poisson(0.2, 2_000)])
    assert model.pearson_chi2 / model.df_residual < 1
    model.save(tmp_path / "model.json")
    assert has_remark(model) and has_remark(rw.load(tmp_path / "model.json"))


@pytest.mark.parametrize("claims_per_event", [1, 3])
def test_one_very_large_row_does_not_decide(claims_per_event):
    exposure = np.r_[1e5, np.ones(1_000)]
    model = fit_counts(exposure, claims_per_event * np.random.default_rng(2).poisson(exposure))
    assert has_remark(model) == (claims_per_event > 1)


def test_score_dispersion_is_the_same_for_offsets_weights_and_repeated_rows():
    generator = np.random.default_rng(3)
    exposure = generator.choice([0.25, 0.5, 1], 500)
    claims = generator.negative_binomial(1, 1 / (1 + exposure))
    mean = exposure * claims.sum() / exposure.sum()
    cells = pl.DataFrame({"exposure": exposure, "claims": claims}).group_by("exposure", "claims").len()
    models = [
        fit_counts(exposure, claims),
        rw.glm("rate ~ 1", {"rate": claims / exposure, "w": exposure}, family="poisson", weights="w"),
        rw.glm("claims ~ 1", cells, family="poisson", exposure="exposure", frequency_weights="len"),
    ]
    for model in models:
        evidence = model.result.solution.score_dispersion
        assert evidence.value == pytest.approx(((claims - mean) ** 2).sum() / mean.sum())
        assert evidence.effective_row_count == pytest.approx(mean.sum() ** 2 / (mean**2).sum())


def test_negative_binomial_on_datacar_brings_no_remark(public):
    formula = "numclaims ~ C(agecat) + area + veh_value"
    assert not has_remark(rw.glm(formula, public("dataCar"), family="negative_binomial", exposure="exposure"))
