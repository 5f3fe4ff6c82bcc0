import numpy as np
import pytest
from scipy import stats

import ratewright as rw


def simulate_levels(seed, spread):
    rng = np.random.default_rng(seed)
    zone = rng.integers(0, 30, 600)
    return {"y": spread * rng.normal(size=30)[zone] + rng.normal(size=600), "zone": zone, "region": zone % 3}


def test_credibility_of_pure_noise_is_seldom_significant():
    tables = (
        rw.drop1(rw.glm("y ~ credibility(zone)", simulate_levels(seed, 0), family="gaussian"))
        for seed in range(100)
    )
    assert sum(table["p_value"].fill_null(1)[1] < 0.05 for table in tables) <= 9


def test_credibility_is_tested_by_the_restricted_likelihood_ratio():
    rows = simulate_levels(0, 0.4)
    model = rw.glm("y ~ credibility(zone)", rows, family="gaussian")
    # Contrasts have no intercept, so their density is the restricted likelihood.
    contrasts = np.linalg.qr(np.ones((600, 1)), "complete").Q[:, 1:].T
    shared = (rows["zone"][:, None] == rows["zone"]) / (600 * model.strengths["credibility(zone)"])
    without, within = (
        stats.multivariate_normal(cov=model.dispersion * contrasts @ covariance @ contrasts.T).logpdf(
            contrasts @ rows["y"]
        )
        for covariance in (np.eye(600), np.eye(600) + shared)
    )
    assert rw.drop1(model)["statistic"][1] == pytest.approx(2 * (within - without), rel=1e-6)


def test_anova_puts_the_model_with_fewer_terms_first_though_its_edf_is_larger():
    rows = simulate_levels(1, 0.1)
    rows["y"] += rows["region"]
    small = rw.glm("y ~ credibility(zone)", rows, family="gaussian")
    large = small.update("~ . + C(region)")
    assert large.edf < small.edf
    assert rw.anova(large, small)["df"].to_list() == [None, 2]
    assert rw.anova(large, small)["p_value"].is_null().all()
    assert rw.drop1(large).filter(term="C(region)")["p_value"].item() < 1e-6
