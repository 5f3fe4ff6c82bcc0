"""R's results on the public data, which the scripts in reference/ compute, and the equivalent fit."""

import json
from pathlib import Path

import ratewright as rw

TESTS_DIRECTORY = Path(__file__).parent
MODELS = {
    model["name"]: model for model in json.loads((TESTS_DIRECTORY / "reference/models.json").read_text())
}
PROCEDURES = json.loads((TESTS_DIRECTORY / "reference/procedures.json").read_text())


def fit_as_described(case, data, **options):
    """Fit the model that a case of reference/models.json or cases/ specifies."""
    family = case["family"]
    if "theta" in case:
        family = rw.NegativeBinomial(case["theta"])
    if "power" in case:
        family = rw.Tweedie(case["power"])
    if "where_positive" in case:
        data = data.filter(data[case["where_positive"]] > 0)
    case_options = {key: case[key] for key in ("link", "exposure", "offset", "weights") if key in case}
    return rw.glm(case["formula"], data, family=family, **case_options, **options)
