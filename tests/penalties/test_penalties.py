"""The lasso, ridge, elastic net and group lasso, given as `penalty=`."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from references import PROCEDURES

import ratewright as rw
from ratewright.core.columns import ColumnBatch
from ratewright.families import FAMILIES
from ratewright.resampling.splitter import Splitter

PENALTIES = {"lasso": rw.Lasso, "ridge": rw.Ridge, "net": rw.ElasticNet, "group": rw.GroupLasso}


@pytest.mark.parametrize(
    "case", PROCEDURES["penalised"]["fits"], ids=lambda c: f"{c['l1_ratio']}-{c['strength']}"
)
def test_coefficients_equal_glmnet(public, case):
    policies = public("beMTPL97").with_columns(pl.col("fleet").cast(pl.String).cast(pl.Int8))
    penalty = rw.ElasticNet(case["strength"], l1_ratio=case["l1_ratio"])
    model = rw.glm(PROCEDURES["penalised"]["formula"], policies, family="poisson", penalty=penalty)
    assert_allclose(model.coefficients["estimate"], list(case["coefficients"].values()), rtol=1e-5)


def simulate_problem(name, seed, n=400):
    rng = np.random.default_rng(seed)
    family = {"tweedie": rw.Tweedie(1.4), "negative_binomial": rw.NegativeBinomial(2)}.get(
        name, FAMILIES[name]
    )
    a = rng.integers(0, 4, n)
    b = rng.integers(0, 3, n)
    x = rng.normal(50, 2, n)
    w = rng.integers(1, 4, n).astype(float)
    eta = np.array([0, 0.5, -0.4, 0.05])[a] + 0.1 * (x - 50)
    mu = 1 / (1 + np.exp(-eta)) if family.takes_trials else np.exp(eta)
    distribution = FAMILIES.get(name.removeprefix("quasi")) if name.startswith("quasi") else family
    data = {"y": distribution.sample(rng, mu, w, 0.5), "a": a.astype(str), "b": b.astype(str), "x": x, "w": w}
    cells = np.eye(12)[a + 4 * b]
    return family, data, [np.eye(4)[a], np.eye(3)[b], x[:, None], cells], [3, 2, 1, 6]


@pytest.mark.parametrize("kind", PENALTIES)
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("strength", [0.003, 0.04])
def test_the_optimality_conditions_hold(name, kind, strength):
    family, data, blocks, term_dfs = simulate_problem(name, len(name + kind))
    penalty = PENALTIES[kind](strength, weights={"b": 2.0})
    term_weights = [1, 2, 1, 1]
    model = rw.glm("y ~ a + b + x + a:b", data, family=family, weights="w", penalty=penalty)
    beta = model.coefficients["estimate"].to_numpy()
    y = data["y"]
    w = data["w"] / data["w"].sum()
    eta = beta[0] + np.hstack(blocks) @ beta[1:]
    assert_allclose(model.predict(kind="link"), eta, atol=1e-10)
    above, below = (family.deviance(y, model.link.mean(eta + step)) for step in (1e-5, -1e-5))
    score = w * (above - below) / 4e-5
    assert abs(score.sum()) < 1e-8
    term_betas = np.split(beta[1:], np.cumsum([block.shape[1] for block in blocks])[:-1])
    for block, term_beta, df, term_weight in zip(blocks, term_betas, term_dfs, term_weights, strict=True):
        std = np.sqrt(w @ (block - w @ block) ** 2)
        theta = term_beta * std
        l1 = strength * term_weight * penalty.l1_ratio
        gradient = score @ block / std + strength * term_weight * (1 - penalty.l1_ratio) * theta
        norms = np.full(len(theta), np.linalg.norm(theta)) if kind == "group" else np.abs(theta)
        l1 *= np.sqrt(df) if kind == "group" else 1
        assert_allclose(gradient[norms > 0], -l1 * theta[norms > 0] / norms[norms > 0], atol=1e-6)
        assert np.linalg.norm(np.r_[0, gradient[norms == 0]], 2 if kind == "group" else np.inf) <= l1 + 1e-6


@pytest.mark.parametrize("kind", PENALTIES)
def test_the_base_level_does_not_matter(motor, kind):
    fits = [
        rw.glm(
            f"claims ~ C(area, base={base}) * fuel + age",
            motor,
            family="poisson",
            penalty=PENALTIES[kind](3e-4),
        )
        for base in map(repr, motor["area"].unique().sort()[[0, 3]])
    ]
    assert_allclose(fits[0].predict(), fits[1].predict(), rtol=1e-8)
    assert fits[0].relativities().filter("base")["relativity"].to_list() == [1, 1]


def test_the_group_lasso_drops_a_noise_variable_and_refits():
    policies = rw.datasets.motor(100_000, seed=2)
    model = rw.glm(
        "claims ~ area + colour + bonus + age",
        policies,
        family="poisson",
        exposure="exposure",
        penalty=rw.GroupLasso(select="bic"),
    )
    assert model.coefficients["p_value"].is_null().all()
    assert model.refit().terms == ["area", "bonus", "age"]
    assert model.refit().aic == pytest.approx(model.update("~ . - colour", penalty=None).aic)


def test_the_path_and_its_cross_validation_equal_separate_fits(motor):
    data = motor.head(6_000).with_columns(fold=pl.col("policy_id") % 97)
    options = {"family": "poisson", "exposure": "exposure"}
    model = rw.glm("claims ~ age + bonus + value", data, penalty=rw.Lasso(groups="fold", folds=3), **options)
    path = model.path
    assert path["edf"][0] == pytest.approx(1) and path["edf"][1] > 1.5
    assert model.strengths["penalty"] == path["strength"][path["cv_deviance"].arg_min()]
    fold = Splitter(3, groups="fold").hash_folds(
        ColumnBatch({"fold": data["fold"].to_numpy()}, range(len(data)))
    )
    for row in path[[2, 10, 30]].to_dicts():
        fixed = model.update(penalty=rw.Lasso(row["strength"]))
        assert (row["deviance"], row["edf"]) == pytest.approx((fixed.deviance, fixed.edf), abs=0.02)
        mu = np.empty(len(data))
        for k in range(3):
            mu[fold == k] = fixed.update(data=data.filter(fold != k)).predict(data.filter(fold == k))
        test_deviance = model.family.deviance(data["claims"].to_numpy() * 1.0, mu).mean()
        # The folds share the full sample's standardisation, which separate fits do not.
        assert row["cv_deviance"] == pytest.approx(test_deviance, rel=1e-4)
    one_se = model.update(penalty=rw.Lasso(groups="fold", folds=3, select="1se"))
    assert one_se.strengths["penalty"] > model.strengths["penalty"]


@pytest.mark.parametrize("family", ["negative_binomial", "quasipoisson"])
@pytest.mark.parametrize("kind", PENALTIES)
def test_a_penalised_model_saves_loads_and_compares(motor, tmp_path, kind, family):
    penalty = PENALTIES[kind](path_length=12, select="aic" if kind in ("lasso", "ridge") else "min")
    model = rw.glm("claims ~ area + colour + age", motor, family=family, exposure="exposure", penalty=penalty)
    model.save(tmp_path / "model.json")
    loaded = rw.load(tmp_path / "model.json")
    assert_allclose(loaded.predict(motor), model.predict(), rtol=1e-12)
    assert (str(loaded.summary()), loaded.spec.penalty) == (str(model.summary()), penalty)
    compared = rw.compare([loaded, model.update(penalty=None)], "aic" if model.has_likelihood else "qaic")
    assert "effective degrees of freedom" in " ".join(compared.notes)
    assert 2 < model.edf <= model.update(penalty=None).rank + 1e-3


def test_a_lasso_with_the_current_tariff_as_offset_shrinks_to_it(motor):
    data = motor.with_columns(today=pl.col("true_frequency").log())
    model = rw.glm(
        "claims ~ area + body",
        data,
        family="poisson",
        exposure="exposure",
        offset="today",
        penalty=rw.Lasso(select="bic"),
    )
    assert_allclose(model.relativities()["relativity"], 1)


@pytest.mark.parametrize(
    ("term", "penalty", "level"),
    [
        ("band(x, [1, 2], monotone='decreasing')", None, r"\[2, inf\)"),
        ("credibility(x, strength=1e-8)", None, "2"),
        ("C(x)", rw.Ridge(1e-8), "2"),
        ("C(x)", rw.Lasso(1e-6), "2"),
    ],
)
def test_a_weakly_penalised_level_without_claims_warns(term, penalty, level):
    x = np.repeat([0, 1, 2], 20)
    with pytest.warns(rw.FitWarning, match=rf"no claims in .* \({level}\), and the fitted rate"):
        rw.glm(f"y ~ {term}", {"x": x, "y": 2 - x}, family="poisson", penalty=penalty)
    large_counts = {"x": x, "y": np.array([2_000, 1_000, 1])[x]}
    assert not rw.glm(f"y ~ {term}", large_counts, family="poisson", penalty=penalty).warnings


@pytest.mark.parametrize("shift", [0, 1e5, 1e9])
@pytest.mark.parametrize(
    ("penalty", "glmnet"),
    [(rw.Lasso, [0.08765312044, -0.00208150844]), (rw.Ridge, [0.09322521374, -0.00739409489])],
)
def test_weighted_slopes_equal_glmnet_however_far_a_column_is_from_zero(penalty, glmnet, shift):
    i = np.arange(40)
    data = {"a": i % 7 + shift, "b": i * i % 11, "w": 1 + i % 3, "y": i * 5 % 4 + (i % 7 > 3)}
    model = rw.glm("y ~ a + b", data, family="poisson", weights="w", penalty=penalty(0.03))
    assert_allclose(model.coefficients["estimate"][1:], glmnet, rtol=1e-5)


@pytest.mark.parametrize("weights", [[1, 0], {"area": -1}, {"area": "none"}])
def test_penalty_weights_are_numbers_by_term(weights):
    with pytest.raises(rw.OptionError, match="penalty weight must be a number, 0 or more, by term"):
        rw.Lasso(weights=weights)


def test_a_seed_must_be_an_integer():
    with pytest.raises(rw.OptionError, match="seed must be an integer"):
        rw.Lasso(seed=None)


def test_a_lasso_converges_where_the_observed_information_is_indefinite():
    rng = np.random.default_rng(159)
    level = rng.integers(0, 5, 40)
    x = rng.normal(size=40)
    y = rng.wald(np.exp(rng.normal(size=5)[level]), 0.7)
    model = rw.glm(
        "y ~ C(a) + x", {"y": y, "a": level, "x": x}, family="inverse_gaussian", penalty=rw.Lasso(0.05)
    )
    assert np.sum((y - model.predict()) / model.predict() ** 2) == pytest.approx(0, abs=1e-6)
