import json

import numpy as np
import pytest

import ratewright as rw


def test_an_independent_scorer_gives_the_rate(export_case, scorer, tmp_path):
    data, expected = export_case.sample(min(len(export_case.rows), 500))
    export_case.tariff.to_pmml(tmp_path / "tariff.pmml")
    scored = json.loads(scorer.load(str(tmp_path / "tariff.pmml")).predict(data.write_json()))
    np.testing.assert_allclose(
        np.array([row["predicted_rate"] for row in scored], float), expected, rtol=1e-9
    )


def test_text_that_xml_cannot_hold_is_refused():
    model = rw.glm("y ~ x", {"x": ["a", "b\x01"], "y": [1, 2]}, family="poisson")
    with pytest.raises(rw.DataError, match="XML cannot"):
        rw.Tariff.from_models(model).to_pmml()
