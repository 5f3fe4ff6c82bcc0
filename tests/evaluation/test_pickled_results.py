"""A pickled validation or classification holds bins of at least five policies, and the same scalars."""

import copy
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import ratewright as rw

# Each policy has its own prediction. 103 policies make 19 bins of five and one of eight.
ROW_COUNT = 103
BIN_STARTS = np.arange(0, 100, 5)


@pytest.fixture(scope="module")
def policies():
    generator = np.random.default_rng(0)
    x = np.linspace(0, 1, ROW_COUNT)
    columns = {"cost": generator.gamma(2, 100 * np.exp(x)), "lapsed": 1 * (generator.random(ROW_COUNT) < x)}
    return pl.DataFrame(columns | {"x": x}).with_columns(weight=50, name=pl.lit("SECRET"))


def round_trip(result):
    return pickle.loads(pickle.dumps(result))


def test_validation_keeps_its_scalars_and_no_single_outcome(policies):
    result = rw.validate(rw.glm("cost ~ x", policies, family="gamma"), policies)
    content = pickle.dumps(result)
    restored = pickle.loads(content)
    assert b"SECRET" not in content
    assert not any(cost.tobytes() in content for cost in policies["cost"].to_numpy())
    assert_allclose(restored.ranking.totals[1], np.add.reduceat(policies["cost"].to_numpy(), BIN_STARTS))
    for name in [
        "n_obs",
        "exposure",
        "actual",
        "expected",
        "deviance",
        "deviance_explained",
        "balance",
        "gini",
    ]:
        assert getattr(restored, name) == getattr(result, name)
    assert restored.calibration(1_000)["exposure"].to_list() == [5] * 19 + [8]


@pytest.mark.parametrize("weights", [None, "weight"])
def test_classification_keeps_its_scalars_and_every_fifth_cutoff(policies, weights):
    result = rw.classify(rw.glm("lapsed ~ x", policies, family="binomial", weights=weights))
    curve = result.roc  # Cached, and so a second way into the pickle.
    restored = round_trip(result)
    assert_frame_equal(restored.roc, curve[[0, *(ROW_COUNT - BIN_STARTS[::-1]).tolist()]])
    assert (restored.auc, restored.auc_interval()) == (result.auc, result.auc_interval())
    assert repr(restored) == repr(result)


def test_frequency_weights_count_as_policies(policies):
    result = rw.classify(rw.glm("lapsed ~ x", policies, family="binomial", frequency_weights="weight"))
    assert_frame_equal(round_trip(result).roc, result.roc)


@pytest.mark.parametrize("copy_result", [copy.copy, copy.deepcopy])
def test_copies_keep_every_prediction(policies, copy_result):
    model = rw.glm("lapsed ~ x", policies, family="binomial")
    assert copy_result(rw.classify(model)).roc.height == ROW_COUNT + 1
    assert copy_result(rw.validate(model)).calibration(1_000).height == ROW_COUNT


def test_study_holds_no_single_outcome(policies, tmp_path):
    policies.write_csv(tmp_path / "policies.csv")
    (tmp_path / "pricing.toml").write_text(
        'data.path = "policies.csv"\noutput.reports = false\n'
        'models.severity = { formula = "cost ~ x", family = "gamma" }'
    )
    content = pickle.dumps(rw.run(tmp_path / "pricing.toml"))
    assert not any(cost.tobytes() in content for cost in policies["cost"].to_numpy())
    assert pickle.loads(content).choices["severity"].validation.calibration(1_000)["exposure"].min() == 5
