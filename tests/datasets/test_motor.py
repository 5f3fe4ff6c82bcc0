import numpy as np
import polars as pl
import pytest

from ratewright import datasets
from ratewright.core.errors import OptionError


@pytest.fixture(scope="module")
def policies():
    return datasets.motor(400_000).with_columns(expected=pl.col("exposure") * pl.col("true_frequency"))


def test_the_seed_decides_the_portfolio():
    assert datasets.motor(100, 1).equals(datasets.motor(100, 1))
    assert not datasets.motor(100, 1).equals(datasets.motor(100, 2))


def test_one_policy_has_every_column_and_level():
    one = datasets.motor(1)
    assert " ".join(one.columns) == (
        "policy_id year exposure age gender area body fuel vehicle_age value bonus postcode colour "
        "claims cost premium price_change lapsed true_frequency true_severity true_lapse"
    )
    assert one.schema["area"] == pl.Enum(list("ABCDEF"))
    assert one.schema["postcode"].categories[0] == "00100"


def test_published_effects_give_the_true_frequency(policies):
    for row in policies.head(300).iter_rows(named=True):
        assert row["true_frequency"] == pytest.approx(
            datasets.BASE_FREQUENCY
            * datasets.age_frequency(row["age"])
            * datasets.AREA_FREQUENCY[row["area"]]
            * datasets.BODY_FREQUENCY[row["body"]]
            * datasets.FUEL_FREQUENCY[row["fuel"]]
            * datasets.POSTCODE_FREQUENCY[row["postcode"]]
            * (1.2 if row["vehicle_age"] < 3 else 1.0 if row["vehicle_age"] < 10 else 0.8)
            * 0.95 ** row["bonus"]
            * (1.5 if row["gender"] == "M" and row["age"] < 25 else 1)
        )


def test_outcomes_follow_the_true_means(policies):
    assert policies["claims"].sum() == pytest.approx(policies["expected"].sum(), rel=0.02)
    expected_cost = (policies["claims"] * policies["true_severity"]).sum()
    assert policies["cost"].sum() == pytest.approx(expected_cost, rel=0.02)
    assert policies["lapsed"].mean() == pytest.approx(policies["true_lapse"].mean(), rel=0.02)
    assert ((policies["cost"] > 0) == (policies["claims"] > 0)).all()


def test_claims_are_overdispersed_by_theta(policies):
    claims = policies["claims"].to_numpy()
    mean = policies["expected"].to_numpy()
    assert np.sum(mean**2) / np.sum((claims - mean) ** 2 - claims) == pytest.approx(1.5, rel=0.15)


@pytest.mark.parametrize("options", [{"n": 0}, {"n": 2.5}, {"seed": -1}])
def test_impossible_sizes_and_seeds_are_refused(options):
    with pytest.raises(OptionError, match=f"^{next(iter(options))} must be"):
        datasets.motor(**options)
