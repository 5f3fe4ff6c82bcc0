"""Fit warnings have a code, terms, columns and a remedy, which a saved model keeps."""

from pathlib import Path

import pytest

import ratewright as rw

pytestmark = pytest.mark.filterwarnings("ignore::ratewright.FitWarning")
DATA = {"y": [1, 2, 0, 0, 3, 1], "area": list("aabbcc"), "age": [1, 2, 3, 4, 5, 7], "expo": [1.0] * 6}


@pytest.mark.parametrize(
    ("formula", "code", "terms", "columns", "remedy"),
    [
        ("y ~ C(area)", "no_claims", ("C(area)",), ("area",), "Merge such levels"),
        ("y ~ age + I(2 * age)", "aliased", ("I(2 * age)",), ("age",), "Remove or regroup"),
        ("y ~ log(age) + offset(expo)", "unlogged_offset", (), ("expo",), "If it is the exposure"),
    ],
)
def test_warning_names_its_cause_and_survives_saving(tmp_path, formula, code, terms, columns, remedy):
    model = rw.glm(formula, DATA, family="poisson")
    (warning,) = model.warning_records
    assert (warning.code, warning.terms, warning.columns) == (code, terms, columns)
    assert warning.remedy.startswith(remedy)
    assert model.warnings == [f"{warning.problem} {warning.remedy}"]
    model.save(tmp_path / "model.json")
    assert rw.load(tmp_path / "model.json").warning_records == (warning,)


def test_version_1_warning_that_states_an_outcome_is_classified():
    (warning,) = rw.load(Path(__file__).with_name("saved") / "version_1.json").warning_records
    assert (warning.code, warning.terms) == ("no_claims", ("area",))
