import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from references import PROCEDURES

import ratewright as rw


@pytest.fixture(scope="module")
def model(motor):
    return rw.glm("lapsed ~ band(price_change, [0, 0.05, 0.1]) + C(bonus)", motor, family="binomial")


def test_auc_interval_and_confusion_equal_proc(public):
    case = PROCEDURES["classification"]
    result = rw.classify(rw.glm(case["formula"], public(case["data"]), family="binomial"))
    assert result.auc == pytest.approx(case["auc"], abs=1e-9)
    assert result.auc_interval() == pytest.approx(case["auc_delong_95"], abs=1e-9)
    matrix = result.confusion(case["cutoff"])
    assert [matrix.tp, matrix.fp, matrix.fn, matrix.tn] == [case[name] for name in ("tp", "fp", "fn", "tn")]


def test_ties_and_weights_equal_scikit_learn(model):
    metrics = pytest.importorskip("sklearn.metrics")
    data = rw.datasets.motor(5_000, seed=3).with_columns(w=pl.col("policy_id") % 4 + 1)
    weighted = model.update(data=data, weights="w")
    result = rw.classify(weighted)
    p = weighted.predict()
    w = {"sample_weight": data["w"]}
    assert result.auc == pytest.approx(metrics.roc_auc_score(data["lapsed"], p, **w), abs=1e-12)
    curve = metrics.roc_curve(data["lapsed"], p, drop_intermediate=False, **w)
    assert_allclose(result.roc.select("false_positive_rate", "sensitivity", "cutoff"), np.array(curve).T)
    matrix = result.confusion(p[0])
    flagged = p >= p[0]
    assert matrix.precision == pytest.approx(metrics.precision_score(data["lapsed"], flagged, **w))
    assert matrix.sensitivity == pytest.approx(metrics.recall_score(data["lapsed"], flagged, **w))
    specificity = metrics.recall_score(data["lapsed"], flagged, pos_label=0, **w)
    assert (matrix.specificity, matrix.false_positive_rate) == pytest.approx((specificity, 1 - specificity))


def test_trials_equal_the_rows_that_they_stand_for(model, motor):
    cells = motor.group_by("price_change", "bonus").agg(pl.sum("lapsed"), n=pl.len())
    grouped = rw.classify(model.update(data=cells, trials="n"))
    assert grouped.auc_interval() == pytest.approx(rw.classify(model).auc_interval())


def test_the_best_cutoff_is_the_cheapest_of_all(model):
    data = rw.datasets.motor(5_000, seed=4)
    result = rw.classify(model, data)
    p = model.predict(data)
    y = data["lapsed"].to_numpy() == 1
    best = min(np.unique(p), key=lambda c: 10 * (p >= c).sum() + 61.3 * ((p < c) & y).sum())
    assert result.best_cutoff({"tp": 10, "fp": 10, "fn": 61.3}) == best
    assert result.best_cutoff(profits={"tp": 51.3, "fp": -10}) == best
    assert result.confusion(result.best_cutoff({"fp": 1, "tp": 1})).tp == 0


def test_invalid_arguments_raise_with_the_cause(model, motor):
    result = rw.classify(model)
    with pytest.raises(rw.OptionError, match="tp, fp, fn, tn"):
        result.best_cutoff({"miss": 1})
    with pytest.raises(rw.OptionError, match="from 0 to 1"):
        result.confusion(15)
    with pytest.raises(rw.DataError, match="no events"):
        rw.classify(model, motor.filter(lapsed=0))
    with pytest.raises(rw.OptionError, match="rw.validate"):
        rw.classify(rw.glm("claims ~ 1", motor, family="poisson"))


def test_one_event_has_an_auc_but_no_interval(motor):
    model = rw.glm("lapsed ~ price_change", motor, family="binomial")
    result = rw.classify(model, {"price_change": [0.0, 0.1, 0.2], "lapsed": [0, 1, 0]})
    assert result.auc == 0.5 and "needs more than one of each outcome" in str(result)
