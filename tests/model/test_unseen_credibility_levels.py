"""Under `credibility`, a variant spelling of a level is an error, and a new level is counted in a warning."""

import numpy as np
import polars as pl
import pytest

import ratewright as rw

LEVELS = ["AB1 2", "00501", "7", "Zone08", "Bézier", "1.05"]


def make_policies(labels, row_count=600):
    rng = np.random.default_rng(0)
    indices = np.arange(row_count) % len(labels)
    claims = rng.poisson(1 + indices % 3)
    return pl.DataFrame(
        {"zone": np.array(labels)[indices], "claims": claims, "x": rng.normal(size=row_count)}
    )


@pytest.fixture(scope="module")
def model():
    return rw.glm("claims ~ credibility(zone) + x", make_policies(LEVELS), family="poisson")


@pytest.mark.parametrize(
    ("label", "known"),
    [
        ("AB1 2 ", "AB1 2"),
        ("AB12", "AB1 2"),
        ("ab1  2", "AB1 2"),
        ("AB1\u00a02", "AB1 2"),
        ("\ufeffAB1 2", "AB1 2"),
        ("501", "00501"),
        ("007", "7"),
        ("\uff17", "7"),
        ("Zone8", "Zone08"),
        ("BE\u0301ZIER", "Bézier"),
    ],
)
def test_variant_spelling_is_an_error_that_names_both_labels(model, label, known):
    with pytest.raises(rw.DataError, match=r"1 row \(row 2\)") as error:
        model.predict({"zone": ["7", label, "new"], "x": [0, 0, 0]})
    assert f"{label!r} for {known!r}" in str(error.value)


def test_equivalent_values_get_their_level(model):
    expected = model.predict({"zone": ["00501", "Bézier"], "x": [0, 0]})
    assert model.predict({"zone": 501, "x": 0}) == expected[0]
    assert model.predict({"zone": "Be\u0301zier", "x": 0}) == expected[1]


@pytest.mark.parametrize("label", ["70", "5010", "1.5", "Zone80", "Bezier"])
def test_different_label_gets_the_prior(model, label):
    with pytest.warns(rw.FitWarning, match="zone has 1 level in 1 row"):
        eta = model.predict({"zone": label, "x": 0}, kind="link")
    assert eta == pytest.approx(model.coefficients["estimate"][0])


@pytest.mark.parametrize(
    "use_model",
    [
        rw.Model.predict,
        rw.Model.predict_interval,
        lambda model, rows: rw.validate(model, rows).by_each(["zone"]),
        lambda model, rows: rw.validate(model, rows).double_lift(model),
    ],
)
def test_each_call_warns_once(model, use_model):
    holdout = make_policies([*LEVELS, "P", "Q"], 80)
    for _ in range(2):
        with pytest.warns(rw.FitWarning, match="zone has 2 levels in 20 rows.*'P' and 'Q'") as caught:
            use_model(model, holdout)
        assert len(caught) == 1


def test_streamed_predictions_warn_once_with_the_total(model, tmp_path, monkeypatch):
    monkeypatch.setattr("ratewright.io.streaming_source.FRAME_ROWS", 16)
    with pytest.warns(rw.FitWarning, match="2 levels in 20 rows") as caught:
        model.write_predictions(tmp_path / "out.parquet", make_policies([*LEVELS, "P", "Q"], 80).lazy())
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore:.*differ only in letter case")
def test_cross_validation_accepts_levels_that_a_fold_lacks():
    policies = pl.concat([make_policies(LEVELS), make_policies(["07", "zone08", "rare"], 3)])
    fitted = rw.glm("claims ~ credibility(zone)", policies, family="poisson")
    assert np.isfinite(rw.cross_validate({"model": fitted}).table["deviance"][0])
