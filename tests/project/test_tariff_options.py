"""A project file can answer what a tariff refuses to guess."""

import pytest

import ratewright as rw

PROJECT = """
data.path = "policies.csv"
output = { reports = false, tariff = [] }
[models]
frequency = { formula = "claims ~ 1", family = "poisson", exposure = "exposure" }
[models.severity]
formula = "I(cost / claims) ~ 1"
family = "gamma"
weights = "claims"
where = "cost > 0"
[tariff]
models = ["frequency", "severity"]
beyond = "margin"
"""


@pytest.mark.parametrize(("treatment", "expected"), [("nil", 1_000 / 25), ("average", 2_000 / 25)])
def test_claims_without_cost(treatment, expected, tmp_path):
    rows = ["1,1,0", "1,1,80", "1,0,0", "1,1,120", "1,1,0"] * 5
    (tmp_path / "policies.csv").write_text("\n".join(["exposure,claims,cost", *rows]))
    (tmp_path / "pricing.toml").write_text(f'{PROJECT}claims_without_cost = "{treatment}"')
    assert rw.run(tmp_path / "pricing.toml").tariff.base_rate == pytest.approx(expected)
