import os

import numpy as np
import polars as pl
import pytest

import ratewright as rw

# The manual's false-alarm rates come from running this file with RATEWRIGHT_REPLICATES=200 and -s.
REPLICATES = int(os.environ.get("RATEWRIGHT_REPLICATES", "12"))
FORMULA = "y ~ x + z + zone"


def simulate_portfolio(seed, n=4_000):
    """Return rating variables, the true log rate, and a generator for the response."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n)
    z = rng.integers(0, 30, n)
    zone = rng.integers(0, 5, n)
    columns = {"x": x, "z": z, "zone": np.array(list("abcde"))[zone], "noise": rng.normal(size=n)}
    data = pl.DataFrame(columns | {"exposure": rng.uniform(0.05, 1, n), "w": rng.integers(1, 5, n)})
    return data, 0.6 * x + 0.02 * z + 0.1 * zone - 0.5, rng


def fit_true_model(name, seed):
    data, eta, rng = simulate_portfolio(seed)
    mu = np.exp(eta)
    exposure = data["exposure"].to_numpy()
    w = data["w"].to_numpy()
    draw, options = {
        "poisson": (lambda: rng.poisson(0.15 * mu * exposure), {"exposure": "exposure"}),
        "negative_binomial": (
            lambda: rng.poisson(mu * exposure * rng.gamma(1.5, 1 / 1.5, len(mu))),
            {"exposure": "exposure"},
        ),
        "gamma": (lambda: rng.gamma(0.6 * w, 1000 * mu / (0.6 * w)), {"weights": "w"}),
        "inverse_gaussian": (lambda: rng.wald(mu, 1.0), {}),
        "lognormal": (lambda: rng.lognormal(eta, 1.0), {}),
        "tweedie": (
            lambda: rng.gamma(rng.poisson(0.3 * exposure * mu**0.5), mu**0.5) / exposure,
            {"weights": "exposure", "family": rw.Tweedie(1.5)},
        ),
        "binomial": (lambda: rng.binomial(1, mu / (4 + mu)), {}),
        "trials": (lambda: rng.binomial(w, mu / (1 + mu)), {"trials": "w", "family": "binomial"}),
        "gaussian": (lambda: rng.normal(eta, w**-0.5), {"weights": "w"}),
    }[name]
    return rw.glm(FORMULA, data.with_columns(y=draw()), **{"family": name} | options)


def collect_findings(model, *columns):
    return {(finding.check, finding.subject): finding for finding in rw.diagnose(model, columns)}


def test_true_models_rarely_have_a_finding():
    names = "poisson negative_binomial gamma inverse_gaussian lognormal tweedie binomial trials gaussian"
    false_positive_count = 0
    for name in names.split():
        findings = [list(collect_findings(fit_true_model(name, seed), "noise")) for seed in range(REPLICATES)]
        false_positive_count += sum(map(bool, findings))
        print(name, sum(map(bool, findings)), "of", REPLICATES, [finding for finding in findings if finding])
    assert false_positive_count <= 0.03 * 9 * REPLICATES


def test_overdispersed_counts_point_to_the_negative_binomial():
    model = fit_true_model("negative_binomial", 0).update(family="poisson")
    assert list(collect_findings(model)) == [("dispersion", "y")]
    assert 'family="negative_binomial"' in collect_findings(model)["dispersion", "y"].remedy


def test_under_dispersed_counts_point_to_the_quasi_poisson():
    data, eta, rng = simulate_portfolio(1)
    finding = collect_findings(
        rw.glm(FORMULA, data.with_columns(y=rng.binomial(4, np.exp(eta) / 4)), family="poisson")
    )
    assert "under-dispersed" in finding["dispersion", "y"].finding
    assert "quasipoisson" in finding["dispersion", "y"].remedy


def test_clustered_trials_are_overdispersed():
    data, eta, rng = simulate_portfolio(2)
    p = 1 / (1 + np.exp(-eta))
    data = data.with_columns(n=20, y=rng.binomial(20, rng.beta(10 * p, 10 * (1 - p))))
    finding = collect_findings(rw.glm(FORMULA, data, family="binomial", trials="n"))["dispersion", "y"]
    assert "overdispersed" in finding.finding and "quasibinomial" in finding.remedy


@pytest.mark.parametrize(("family", "word"), [("gaussian", "faster"), ("inverse_gaussian", "more slowly")])
def test_a_wrong_variance_function_is_found(family, word):
    model = fit_true_model("gamma", 3).update(family=family, link="log")
    assert word in collect_findings(model)["variance", "y"].finding


def test_a_wrong_link_is_found():
    data, eta, rng = simulate_portfolio(4)
    data = data.with_columns(y=rng.gamma(20, np.exp(eta) / 20))
    assert ("link", "identity") in collect_findings(rw.glm(FORMULA, data, family="gamma", link="identity"))


def test_a_missing_curve_and_a_missing_variable_are_named():
    data, eta, rng = simulate_portfolio(5)
    data = data.with_columns(y=rng.poisson(np.exp(eta + np.sin(data["z"].to_numpy() / 3) / 2)))
    model = rw.glm("y ~ z + zone", data, family="poisson")
    patterns = {subject for check, subject in collect_findings(model, "x", "noise") if check == "pattern"}
    assert patterns == {"z", "x"}


def test_claims_out_of_proportion_to_exposure_are_found():
    data, eta, rng = simulate_portfolio(6)
    model = rw.glm(
        FORMULA, data.with_columns(y=rng.poisson(np.exp(eta))), family="poisson", exposure="exposure"
    )
    assert "not proportional" in collect_findings(model)["pattern", "exposure"].finding


def test_thin_levels_are_named():
    data = pl.DataFrame({"zone": ["big"] * 60 + ["nine"] * 9 + ["ten"] * 10, "y": 1})
    finding = collect_findings(rw.glm("y ~ zone", data, family="poisson"))["thin", "zone"]
    assert finding.finding == "zone has 1 level too thin to price: nine."


def test_a_mistyped_claim_is_influential():
    model = fit_true_model("gamma", 7)
    data = model.source.frame
    data = data.with_columns(y=data["y"].clone().scatter(1_233, 1e7))
    assert "row 1234." in collect_findings(model.update(data=data))["influence", "y"].evidence


def test_near_copies_are_associated_even_without_rows(tmp_path):
    model = fit_true_model("gaussian", 8)
    data = model.source.frame.with_columns(copy=pl.col("x") + pl.col("noise") / 10)
    model.update("~ . + copy + I(z^2)", data).save(tmp_path / "model.json")
    diagnosis = rw.diagnose(rw.load(tmp_path / "model.json"))
    assert diagnosis.table["subject"].to_list() == ["x, copy"]
    # x has variance 1/3 and the noise 1/100.
    correlation = float(diagnosis.findings[0].evidence.split()[-1].rstrip("."))
    assert correlation == pytest.approx((1 / 1.03) ** 0.5, abs=0.002)
    assert "no rows" in str(diagnosis)


def test_shrinkage_is_not_taken_for_a_wrong_link():
    model = fit_true_model("poisson", 9).update(penalty=rw.Ridge(0.05))
    assert ("link", "log") not in collect_findings(model)
    assert "not tested" in rw.diagnose(model).skipped


def simulate_counts(draw, seed):
    data, eta, rng = simulate_portfolio(seed)
    return rw.glm(FORMULA, data.with_columns(y=draw(rng, 3 * np.exp(1.5 * eta))), family="poisson")


def test_the_dispersion_test_tells_the_two_variances_apart():
    linear = rw.dispersion_test(simulate_counts(lambda rng, mu: rng.poisson(rng.gamma(mu, 1.0)), 0))
    assert (linear.family, linear.dispersion) == ("quasipoisson", pytest.approx(2, abs=0.15))
    square = rw.dispersion_test(simulate_counts(lambda rng, mu: rng.poisson(rng.gamma(4, mu / 4)), 0))
    assert (square.family, square.theta) == ("negative_binomial", pytest.approx(4, abs=0.6))


def test_the_dispersion_test_keeps_its_level():
    tests = [
        rw.dispersion_test(simulate_counts(lambda rng, mu: rng.poisson(mu), seed)) for seed in range(100)
    ]
    assert sum(test.family != "poisson" for test in tests) <= 9
    statistics = [test.table["statistic"][0] for test in tests]
    assert abs(np.mean(statistics)) < 0.3 and 0.75 < np.std(statistics) < 1.2


def test_the_dispersion_test_needs_a_poisson_fit():
    with pytest.raises(rw.OptionError, match="Poisson fit, not a gamma"):
        rw.dispersion_test(fit_true_model("gamma", 0))
