"""A tariff's money reconciles with the experience, or the tariff is refused."""

from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest

import ratewright as rw

POISSON = {"family": "poisson", "exposure": "exposure"}
SEVERITY = {"family": "gamma", "weights": "claims"}
TWEEDIE = rw.Tweedie(1.5)


def simulate_policies(seed=0, row_count=20_000, frequency=0.3):
    generator = np.random.default_rng(seed)
    exposure = generator.uniform(0.1, 1, row_count)
    area = generator.choice(["A", "B"], row_count)
    claims = generator.poisson(frequency * exposure * np.where(area == "B", 1.5, 1))
    cost = generator.gamma(1.5 * claims, 700)
    return pl.DataFrame({"area": area, "exposure": exposure, "claims": claims, "cost": cost})


POLICIES = simulate_policies()
CLAIMED = POLICIES.filter(pl.col("claims") > 0)
FREQUENCY = rw.glm("claims ~ area", POLICIES, **POISSON)
AVERAGE_COST = rw.glm("I(cost / claims) ~ area", CLAIMED, **SEVERITY)


def sum_premium(tariff, policies):
    return tariff.rate(policies) @ policies["exposure"].to_numpy()


def save_and_load(model, directory):
    model.save(directory / "model.json")
    return rw.load(directory / "model.json")


def test_the_total_is_recorded_and_printed_against_the_actual(tmp_path):
    tariff = rw.Tariff.from_models(FREQUENCY, AVERAGE_COST)
    tariff.to_excel(tmp_path / "tariff.xlsx")
    for item in (tariff, rw.Tariff.read(tmp_path / "tariff.xlsx")):
        totals = item.reconciliation.select("tariff_total", "actual_total").row(0)
        assert totals == pytest.approx((POLICIES["cost"].sum(),) * 2)
        assert f"against an actual {POLICIES['cost'].sum():,.2f} (100.0%)" in str(item)


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("nil_period", [4, 100])
def test_claims_without_cost_need_a_choice(nil_period, is_saved, tmp_path):
    policies = POLICIES.with_columns(pl.col("cost") * (pl.int_range(pl.len()) % nil_period > 0))
    paid = policies.filter(pl.col("cost") > 0)
    models = [rw.glm("claims ~ 1", policies, **POISSON), rw.glm("I(cost / claims) ~ 1", paid, **SEVERITY)]
    models = [save_and_load(model, tmp_path) for model in models] if is_saved else models
    counts = policies["claims"].sum(), paid["claims"].sum()
    with pytest.raises(rw.DataError, match=f"{counts[0]:,} claims .* but {counts[1]:,} .*nil.*average"):
        rw.Tariff.from_models(*models)
    nil = rw.Tariff.from_models(*models, claims_without_cost="nil")
    assert sum_premium(nil.rebalance(policies, loss_ratio=0.5), policies) == pytest.approx(
        2 * paid["cost"].sum()
    )
    average = rw.Tariff.from_models(*models, claims_without_cost="average")
    assert sum_premium(average, policies) == pytest.approx(
        paid["cost"].mean() / paid["claims"].mean() * counts[0]
    )


def test_a_refit_keeps_the_share_of_nil_claims():
    severity = rw.glm("I(cost / claims) ~ 1", CLAIMED.head(2_000), **SEVERITY)
    frequency = rw.glm("claims ~ area + I(exposure > 0.5)", POLICIES, **POISSON)
    tariff = rw.Tariff.from_models(frequency, severity, claims_without_cost="nil")
    refitted = tariff.with_relativities(area={"B": 1.2}).refit()
    assert sum_premium(refitted, POLICIES) == pytest.approx(CLAIMED.head(2_000)["cost"].sum())


def test_the_french_files_disagree_on_their_claim_counts(public):
    policies = public("freMTPL2freq")
    claims = public("freMTPL2sev").join(policies.select("IDpol"), on="IDpol")
    frequency = rw.glm("ClaimNb ~ 1", policies, family="poisson", exposure="Exposure")
    with pytest.raises(rw.DataError, match="36,102 claims .* but 26,444"):
        rw.Tariff.from_models(frequency, rw.glm("ClaimAmount ~ 1", claims, family="gamma"))


def test_a_severity_may_have_more_claims_only_if_the_frequency_rows_confirm_the_units():
    training = POLICIES.head(15_000)
    tariff = rw.Tariff.from_models(FREQUENCY.update(data=training), AVERAGE_COST)
    assert tariff.reconciliation["actual_total"].item() == pytest.approx(training["cost"].sum())
    any_claim = rw.glm("I(claims > 0) ~ area", POLICIES, **POISSON)
    transactions = rw.glm("paid ~ 1", {"paid": np.repeat(CLAIMED["cost"].to_numpy() / 3, 3)}, family="gamma")
    for models in [(any_claim, AVERAGE_COST), (FREQUENCY, transactions)]:
        with pytest.raises(rw.DataError, match="Fit both to the same claims"):
            rw.Tariff.from_models(*models)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("clip(cost / claims, high=1500)", SEVERITY),
        ("I(clip(cost, high=1500) / claims)", SEVERITY),
        ("clip(cost / claims, 100, 1500)", {"family": "gamma"}),
    ],
)
def test_a_loss_ratio_is_true_of_uncapped_losses(response, options, tmp_path):
    models = rw.glm("claims ~ 1", POLICIES, **POISSON), rw.glm(f"{response} ~ 1", CLAIMED, **options)
    rw.Tariff.from_models(*models).save(tmp_path / "tariff.json")
    tariff = rw.Tariff.read(tmp_path / "tariff.json")
    # An unweighted average of averages is near the average, and not equal to it.
    tolerance = 1e-9 if "weights" in options else 0.02
    for target, loss_ratio in [({"loss_ratio": 0.65}, 0.65), ({"variable_expense": 0.2}, 0.8)]:
        premium = sum_premium(tariff.rebalance(POLICIES, **target), POLICIES)
        assert POLICIES["cost"].sum() / premium == pytest.approx(loss_ratio, rel=tolerance)


def test_a_loss_ratio_is_refused_where_the_expected_cost_is_not_all_losses(tmp_path):
    claimed = CLAIMED.with_columns(limited=pl.col("cost").clip(upper_bound=3_000))
    capped = rw.glm("clip(cost / claims, high=1500) ~ 1", CLAIMED, **SEVERITY)
    lognormal = rw.glm("I(cost^3 / claims) ~ 1", CLAIMED, family="lognormal", weights="claims")
    with pytest.warns(rw.FitWarning, match="biased") as records:
        tariffs = [rw.Tariff.from_models(FREQUENCY, lognormal)]
    assert records[0].filename == __file__
    tariffs.append(rw.Tariff.from_models(FREQUENCY, rw.glm("I(limited / claims) ~ 1", claimed, **SEVERITY)))
    tariffs.append(rw.Tariff.from_models(FREQUENCY, save_and_load(capped, tmp_path)))
    for tariff in tariffs:
        with pytest.raises(rw.OptionError, match="losses="):
            tariff.rebalance(POLICIES, loss_ratio=0.65)
        balanced = tariff.rebalance(POLICIES, loss_ratio=0.65, losses="cost")
        assert sum_premium(balanced, POLICIES) == pytest.approx(POLICIES["cost"].sum() / 0.65)


def aggregate_cells(policies):
    """Return cells of very different sizes."""
    cell = pl.int_range(pl.len()).pow(0.3).floor()
    return (
        policies.group_by("area", cell.alias("cell"))
        .agg(pl.sum("exposure", "claims", "cost"))
        .sort("cell", "area")
    )


@pytest.mark.filterwarnings("ignore:The tariff's level is biased")  # A gamma with exposure= need not balance.
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_aggregated", [False, True])
@pytest.mark.parametrize(
    ("amount", "denominator", "family"),
    [("cost", "claims", "gamma"), ("cost", "exposure", TWEEDIE), ("claims", "exposure", "quasipoisson")],
)
def test_totals_and_averages_are_told_apart_without_names_or_other_columns(
    amount, denominator, family, is_aggregated, seed
):
    policies = simulate_policies(seed)
    rows = (aggregate_cells(policies) if is_aggregated else policies).filter(pl.col(denominator) > 0)
    totals = rows.select(d=denominator, y=amount)
    averages = rows.select(d=denominator, y=pl.col(amount) / pl.col(denominator))
    tariff = rw.Tariff.from_models(rw.glm("y ~ 1", averages, family=family, weights="d"))
    assert tariff.base_rate == pytest.approx(rows[amount].sum() / rows[denominator].sum())
    with pytest.raises(rw.OptionError, match="y is a total over d"):
        rw.Tariff.from_models(rw.glm("y ~ 1", totals, family=family, weights="d"))
    with pytest.raises(rw.OptionError, match="y is already per unit of d"):
        rw.Tariff.from_models(rw.glm("y ~ 1", averages, family=family, exposure="d"))
    assert rw.Tariff.from_models(rw.glm("y ~ 1", totals, family=family, exposure="d")).columns == []


def test_an_undecided_response_is_settled_by_another_column_or_its_name(tmp_path):
    rows = pl.DataFrame({"claims": [1, 1, 1, 2, 2], "y": [100.0, 900.0, 400.0, 300.0, 800.0]})
    with pytest.raises(rw.OptionError, match="do not show that it is one"):
        rw.Tariff.from_models(rw.glm("y ~ 1", rows, **SEVERITY))
    proved = rw.glm("y ~ 1", rows.with_columns(paid=pl.col("y") * pl.col("claims")), **SEVERITY)
    named = rw.glm("avg_cost ~ 1", rows.rename({"y": "avg_cost"}), **SEVERITY)
    for model in (proved, named):
        assert rw.Tariff.from_models(model).base_rate == pytest.approx(3_600 / 7)
    with pytest.raises(rw.OptionError, match="data="):
        rw.Tariff.from_models(save_and_load(proved, tmp_path))


def test_products_whose_units_do_not_fit_are_refused():
    premium = rw.glm("I(cost / exposure) ~ area", POLICIES, family=TWEEDIE, weights="exposure")
    per_policy = rw.glm("cost ~ area", CLAIMED, family="gamma")
    for models, message in [
        ([premium, AVERAGE_COST], "both predict a cost"),
        ([AVERAGE_COST, AVERAGE_COST], "not a rate"),
        ([per_policy, per_policy], "both predict a cost"),
        ([FREQUENCY, AVERAGE_COST, per_policy], "both predict a cost"),
        ([FREQUENCY, per_policy], "cost per policy and not per claim"),
        ([rw.glm("claims ~ 1", POLICIES, family="poisson")] * 2, "not a rate"),
        ([rw.glm("claims ~ 1", POLICIES, family="poisson", weights="exposure")], "is a total over exposure"),
        ([rw.glm("I(claims / exposure) ~ 1", POLICIES, **POISSON)], "already per unit of exposure"),
    ]:
        with pytest.raises(rw.OptionError, match=message):
            rw.Tariff.from_models(*models, claims_without_cost="average")


def test_a_chain_of_counts_multiplies_to_the_cost():
    policies = POLICIES.with_columns(paid=np.random.default_rng(0).binomial(POLICIES["claims"], 0.7))
    policies = policies.with_columns(pl.col("cost") * (pl.col("paid") > 0))
    paid_share = rw.glm(
        "paid ~ area", policies.filter(pl.col("claims") > 0), family="binomial", link="log", trials="claims"
    )
    severity = rw.glm(
        "I(cost / paid) ~ area", policies.filter(pl.col("paid") > 0), family="gamma", weights="paid"
    )
    tariff = rw.Tariff.from_models(severity, FREQUENCY, paid_share)
    assert sum_premium(tariff, policies) == pytest.approx(policies["cost"].sum())


def test_perils_add_only_in_one_unit():
    in_months = POLICIES.with_columns(pl.col("exposure") * 12, months=pl.col("exposure") * 12)
    for other, message in [
        (FREQUENCY.update(data=in_months, exposure="months"), "different units"),
        (FREQUENCY.update(data=in_months.head(5_000).vstack(in_months)), "different units"),
        (FREQUENCY.update(exposure=None), "per row"),
        ([FREQUENCY, AVERAGE_COST], "number of claims"),
    ]:
        with pytest.raises(rw.OptionError, match=message):
            rw.Tariff.from_perils({"fire": FREQUENCY, "theft": other})
    optional_cover = FREQUENCY.update(data=POLICIES.head(2_000))
    for other in (optional_cover, FREQUENCY.update(data=aggregate_cells(POLICIES))):
        assert len(rw.Tariff.from_perils({"fire": FREQUENCY, "theft": other}).base_rates) == 2
    renamed = FREQUENCY.update(data=POLICIES.head(2_000).rename({"exposure": "years"}), exposure="years")
    stated = rw.Tariff.from_perils({"theft": renamed, "fire": FREQUENCY}, exposure="exposure")
    assert sum_premium(stated.rebalance(POLICIES, total=100), POLICIES) == pytest.approx(100)


def test_a_logged_offset_is_the_exposure_only_where_that_is_stated():
    policies = POLICIES.with_columns(x="exposure")
    model = rw.glm("claims ~ area + offset(log(x))", policies, family="poisson")
    with pytest.raises(rw.OptionError, match=r"exposure='x'.*fixed\(x"):
        rw.Tariff.from_models(model)
    by_name = rw.glm("claims ~ area + offset(log(exposure))", policies, family="poisson")
    for tariff in (rw.Tariff.from_models(model, exposure="x"), rw.Tariff.from_models(by_name)):
        assert tariff.rate(policies) == pytest.approx(FREQUENCY.predict(kind="rate"))


def test_a_missing_weight_column_is_an_error():
    grouped = POLICIES.with_columns(copies=2)
    tariff = rw.Tariff.from_models(FREQUENCY.update(data=grouped, frequency_weights="copies"))
    for attempt, message in [
        (lambda: tariff.rebalance(grouped.drop("exposure")), "per unit of exposure"),
        (lambda: tariff.impact(tariff, grouped.drop("exposure")), "per unit of exposure"),
        (lambda: tariff.rebalance(POLICIES), "frequency_weights=False"),
        (lambda: tariff.rebalance(grouped.rename({"exposure": "earned"}), exposure="earned"), "or the total"),
        (lambda: rw.Tariff.from_models(FREQUENCY, data=POLICIES.drop("exposure")), "no column 'exposure'"),
    ]:
        with pytest.raises(rw.RatewrightError, match=message):
            attempt()
    assert sum_premium(tariff.rebalance(POLICIES, 50, frequency_weights=False), POLICIES) == pytest.approx(50)


@pytest.mark.parametrize(
    "target",
    [
        {"loss_ratio": 1.1},
        {"loss_ratio": 0.8, "variable_expense": 0.25},
        {"loss_ratio": 0.9, "fixed_expense": 60},
    ],
)
def test_losses_and_expenses_above_the_premium_are_refused(target):
    tariff = rw.Tariff.from_models(FREQUENCY, AVERAGE_COST)
    with pytest.raises(rw.OptionError, match=r"add up to 1\d\d\.\d%"):
        tariff.rebalance(POLICIES, **target)
    assert tariff.rebalance(POLICIES, loss_ratio=0.7, variable_expense=0.3).fee == 0


def compute_loss_ratio(tariff, policies):
    return policies["cost"].sum() / sum_premium(tariff, policies)


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("case", ["left out", "capped by value", "floor on a capped column", "quasi-Poisson"])
def test_a_portfolio_that_contradicts_the_expected_losses_is_refused(case, is_saved, tmp_path):
    limit = np.random.default_rng(0).uniform(2_000, 6_000, len(POLICIES))
    policies = POLICIES.with_columns(y=np.minimum(POLICIES["cost"], limit), z=pl.col("cost").clip(0, 3_000))
    rows = policies.filter(pl.col("cost") < 3_000) if case == "left out" else policies
    response = {"left out": "I(cost / claims)", "capped by value": "I(y / claims)"}.get(
        case, "clip(z / claims, 1)"
    )
    models = [
        rw.glm("claims ~ area", rows, **POISSON),
        rw.glm(f"{response} ~ area", rows.filter(pl.col("claims") > 0), **SEVERITY),
    ]
    if case == "quasi-Poisson":
        models = [rw.glm("z ~ area", rows, family="quasipoisson", exposure="exposure")]
    models = [save_and_load(model, tmp_path) for model in models] if is_saved else models
    tariff = rw.Tariff.from_models(*models)
    with pytest.raises(rw.OptionError, match="not an estimate of all losses"):
        tariff.rebalance(policies, loss_ratio=0.65)


@pytest.mark.parametrize("seed", range(1, 6))
def test_expected_losses_apply_to_an_independent_or_in_force_portfolio(seed):
    tariff = rw.Tariff.from_models(FREQUENCY, AVERAGE_COST)
    policies = simulate_policies(seed, row_count=3_000)
    for rows in (policies, policies.with_columns(cost=0.0), policies.drop("cost")):
        assert tariff.rebalance(rows, loss_ratio=0.5).base_rate == pytest.approx(2 * tariff.base_rate)


def test_a_saved_model_out_of_balance_gives_no_loss_ratio(tmp_path):
    lognormal = rw.glm("I(cost / claims) ~ 1", CLAIMED, family="lognormal", weights="claims")
    tariff = rw.Tariff.from_models(FREQUENCY, save_and_load(lognormal, tmp_path), data=POLICIES)
    with pytest.raises(rw.OptionError, match="actual total is"):
        tariff.rebalance(POLICIES, loss_ratio=0.65)


def test_a_quasi_poisson_model_of_cost_is_not_a_count():
    cost = rw.glm("cost ~ area", POLICIES, family="quasipoisson", exposure="exposure")
    tariff = rw.Tariff.from_perils({"fire": cost, "theft": [FREQUENCY, AVERAGE_COST]})
    assert compute_loss_ratio(tariff, POLICIES) == pytest.approx(0.5)
    for perils in ({"fire": cost, "theft": FREQUENCY}, {"fire": [cost, AVERAGE_COST]}):
        with pytest.raises(rw.OptionError, match="cost"):
            rw.Tariff.from_perils(perils, claims_without_cost="average")


@pytest.mark.parametrize(
    ("response", "weights"), [("I(cost / exposure)", "days"), ("I(cost / exposure)", "recency"), ("y", None)]
)
def test_a_rate_is_balanced_on_its_divisor_whatever_its_weights(response, weights):
    policies = POLICIES.with_columns(
        days=pl.col("exposure") * 365,
        recency=pl.int_range(pl.len()) % 3 + 1,
        y=pl.col("cost") / pl.col("exposure"),
    )
    tariff = rw.Tariff.from_models(rw.glm(f"{response} ~ area", policies, family=TWEEDIE, weights=weights))
    balanced = tariff.rebalance(policies, loss_ratio=0.65, losses="cost")
    assert compute_loss_ratio(balanced, policies) == pytest.approx(0.65)


def test_a_divisor_that_is_not_evidently_the_exposure_must_be_named():
    policies = POLICIES.with_columns(years="exposure", days=pl.col("exposure") * 365)
    model = rw.glm("I(cost / years) ~ area", policies, family=TWEEDIE, weights="days")
    with pytest.raises(rw.OptionError, match="weighted by days but divided by years"):
        rw.Tariff.from_models(model)
    assert "per unit of years" in str(rw.Tariff.from_models(model, exposure="years"))
    with pytest.raises(rw.OptionError, match="converts a unit of time"):
        rw.Tariff.from_models(model.update("I(cost / (days / 365.25)) ~ ."))


def test_claims_may_weight_a_severity_as_frequency_weights_or_be_rounded_rates():
    options = {"family": "gamma", "frequency_weights": "claims"}
    rounded = POLICIES.with_columns(y=(pl.col("claims") / pl.col("exposure")).round(4))
    frequency = rw.glm("y ~ area", rounded, family="quasipoisson", weights="exposure")
    tariff = rw.Tariff.from_models(frequency, rw.glm("I(cost / claims) ~ area", CLAIMED, **options))
    assert compute_loss_ratio(tariff, POLICIES) == pytest.approx(1, rel=1e-5)
    with pytest.raises(rw.OptionError, match="cost is a total over claims"):
        rw.Tariff.from_models(FREQUENCY, rw.glm("cost ~ area", CLAIMED, **options))


@pytest.mark.parametrize(
    ("name", "is_average"),
    [("corporate_paid", False), ("severe_cost", False), ("AvgCost", True), ("cost_per_claim", True)],
)
def test_only_a_whole_word_names_an_average(name, is_average):
    rows = {"claims": [1, 1, 1, 2, 2], name: [100.0, 900.0, 400.0, 300.0, 800.0]}
    with nullcontext() if is_average else pytest.raises(rw.OptionError, match="do not show"):
        assert rw.Tariff.from_models(rw.glm(f"{name} ~ 1", rows, **SEVERITY)).base_rate == pytest.approx(
            3_600 / 7
        )


def test_monthly_rates_meet_annual_ones_neither_in_a_sum_nor_in_an_impact():
    policies = POLICIES.with_columns(months=pl.col("exposure") * 12)
    subset = FREQUENCY.update(data=policies.head(4_000).with_columns(exposure="months"))
    with pytest.raises(rw.OptionError, match="different units"):
        rw.Tariff.from_perils({"fire": FREQUENCY, "theft": subset})
    monthly = rw.Tariff.from_models(FREQUENCY.update(data=policies, exposure="months"))
    with pytest.raises(rw.OptionError, match="per unit of months"):
        monthly.impact(rw.Tariff.from_models(FREQUENCY), policies)


def test_a_refit_needs_every_model():
    tariff = rw.Tariff.from_models(FREQUENCY, AVERAGE_COST).with_relativities(area={"B": 1.2})
    with pytest.raises(rw.OptionError, match="Pass those models"):
        tariff.refit(FREQUENCY)


def test_the_reconciliation_lists_an_uncapped_peril_before_a_capped_one():
    capped = rw.glm("I(clip(cost, high=3000) / claims) ~ area", CLAIMED, **SEVERITY)
    tariff = rw.Tariff.from_perils({"fire": [FREQUENCY, AVERAGE_COST], "theft": [FREQUENCY, capped]})
    expected = CLAIMED["cost"].sum() / CLAIMED["cost"].clip(upper_bound=3000).sum()
    assert tariff.reconciliation["excess_loading"].to_list() == pytest.approx([1, expected])
