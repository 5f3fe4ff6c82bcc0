"""Terms, column names and bases on new rows, against the model matrices that coding.R saved from R."""

import json
from pathlib import Path

import numpy as np
import pytest

import ratewright as rw

R = json.loads(Path(__file__).with_name("coding.json").read_text())
Y = np.random.default_rng(0).normal(size=60)


@pytest.mark.filterwarnings("ignore::ratewright.core.errors.FitWarning")
@pytest.mark.parametrize("right", R["cases"])
def test_design_matrix_equals_that_of_r(right):
    expected = R["cases"][right]
    model = rw.glm(f"y ~ {right}", R["old"] | {"y": Y}, family="gaussian", base_level="first")
    (chunk,) = model.predict_chunks(R["new"], reads_response=False)
    rows = np.column_stack([chunk.rows.matrix.matvec(unit) for unit in np.eye(model.design.column_count)])
    np.testing.assert_allclose(rows, expected["rows"], rtol=1e-9, atol=1e-11)
    if "c(" not in right:  # Lists print in square brackets.
        assert (model.terms, model.design.column_names) == (expected["terms"], expected["names"])


def get_level_exposures(term, x, **options):
    model = rw.glm(f"y ~ {term}", {"x": x, "y": np.arange(len(x)) ** 2.0}, family="gaussian", **options)
    return dict(model.relativities().select("level", "exposure").rows())


def test_bands_are_closed_on_the_left():
    assert get_level_exposures("band(x, [2, 4])", [1, 2, 3, 4, 4, 5]) == {
        "(-inf, 2)": 1,
        "[2, 4)": 2,
        "[4, inf)": 3,
    }
    assert list(get_level_exposures("band(x, quantiles=4)", np.arange(100) / 7).values()) == [25] * 4


def test_levels_merge_by_name_or_by_share():
    x = list("aaaabbbcde")
    assert get_level_exposures('group(x, {"bc": ["b", "c"]})', x) == {"a": 4, "bc": 4, "d": 1, "e": 1}
    assert get_level_exposures("lump(x, min_share=0.2)", x) == {"a": 4, "b": 3, "other": 3}
    assert get_level_exposures('C(x, missing="unknown")', ["a", None, "b", None]) == {
        "a": 1,
        "b": 1,
        "unknown": 2,
    }


def test_base_is_the_level_with_most_exposure_unless_chosen():
    data = {"x": list("aabc"), "y": [1, 2, 3, 4], "years": [1, 1, 5, 1]}
    for term, base_level, base in [
        ("x", "largest", "b"),
        ("x", "first", "a"),
        ('C(x, base="c")', "first", "c"),
    ]:
        model = rw.glm(f"y ~ {term}", data, family="poisson", exposure="years", base_level=base_level)
        assert model.relativities().filter("base")["level"].to_list() == [base]


def test_fixed_relativities_are_an_offset():
    data = {"x": list("aabb"), "y": [1, 2, 3, 4]}
    model = rw.glm('y ~ fixed(x, {"b": 4})', data, family="poisson")
    assert model.predict() == pytest.approx([1, 1, 4, 4])


def test_caps_and_hinges_apply_to_new_rows():
    x = np.arange(10.0)
    data = {"x": x, "y": 2 * x.clip(2, 6) + 3 * np.maximum(x - 4, 0)}
    model = rw.glm("y ~ clip(x, 2, 6) + hinge(x, 4)", data, family="gaussian")
    assert model.predict({"x": [-50, 20]}) == pytest.approx([4, 60])
