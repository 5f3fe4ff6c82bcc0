"""Small inputs on which GLM software commonly fails. Each case's file says where its answer comes from."""

import json
import warnings

import numpy as np
import pytest
from references import TESTS_DIRECTORY, fit_as_described

import ratewright as rw


def assert_close(actual, expected, tolerance):
    expected = np.asarray(expected)
    assert np.all(np.abs(actual - expected) <= tolerance * np.where(expected == 0, 1, np.abs(expected)))


@pytest.mark.parametrize(
    "directory", sorted((TESTS_DIRECTORY / "cases").iterdir()), ids=lambda directory: directory.name
)
def test_case_gives_the_right_answer_or_a_clear_message(directory):
    case = json.loads((directory / "case.json").read_text(encoding="utf-8"))
    expect = case["expect"]
    new = directory / "new.csv"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if expect["outcome"] == "error":
            with pytest.raises(rw.DataError) as error:
                fit_as_described(case, directory / "data.csv").predict(new if new.exists() else None)
            assert all(word in str(error.value) for word in expect["mentions"])
            return
        model = fit_as_described(case, directory / "data.csv")
        fitted = model.predict()
        summary = str(model.summary())
        model.relativities()
    assert [(w.category, str(w.message)) for w in caught] == [
        (rw.FitWarning, text) for text in model.warnings
    ]
    assert bool(caught) == (expect["outcome"] == "fit_with_warning") == ("Warning" in summary)
    assert all(word in " ".join(model.warnings) for word in expect["mentions"])
    for key in {"deviance", "null_deviance", "loglik", "rank"} & set(expect):
        assert_close(getattr(model, key), expect[key], expect["rtol"])
    assert_close(fitted, expect["fitted"], expect["rtol"])
    if "predicted" in expect:
        assert_close(model.predict(new), expect["predicted"], expect["rtol"])
