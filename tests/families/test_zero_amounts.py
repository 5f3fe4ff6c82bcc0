"""The error for zero amounts says how to keep the frequency and the severity consistent."""

import pytest

import ratewright as rw


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian", "lognormal", rw.Tweedie(2.5)])
def test_the_error_names_each_consistent_treatment_of_nil_claims(family):
    expected = r'1 row.*count only the claims with a cost.*claims_without_cost="nil".*tweedie'
    with pytest.raises(rw.DataError, match=expected):
        rw.glm("cost ~ 1", {"cost": [0.0, 120.0, 80.0]}, family=family)
