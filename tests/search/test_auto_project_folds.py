"""In a project, the validation rows of `rw.auto` follow the split."""

import numpy as np
import polars as pl
import pytest

import ratewright as rw


@pytest.fixture
def list_terms(tmp_path):
    """Return a function that runs a project in which `cover` has a lasting effect, and `zone` does not."""
    generator = np.random.default_rng(0)
    period = np.repeat(np.arange(5), 2_000)
    zone = generator.integers(0, 20, len(period))
    cover = generator.integers(0, 2, len(period))
    claims = generator.poisson(generator.gamma(10, 0.1, (5, 20))[period, zone] * (1 + cover))
    columns = {"period": period, "half": period // 4, "zone": zone, "cover": cover, "claims": claims}
    pl.DataFrame(columns).write_csv(tmp_path / "policies.csv")

    def run_project(split):
        (tmp_path / "pricing.toml").write_text(
            f'data.path = "policies.csv"\noutput.reports = false\nsplit = {{ {split} }}\n'
            'models.f = { formula = "claims ~ cover + C(zone)", family = "poisson", auto = {} }'
        )
        return rw.run(tmp_path / "pricing.toml").choices["f"].model.terms

    return run_project


@pytest.mark.parametrize("split", ['time = "period"', 'groups = "period"'])
def test_an_effect_that_does_not_carry_over_to_other_periods_is_dropped(list_terms, split):
    assert list_terms(split) == ["band(cover, [1])"]


@pytest.mark.parametrize("split", ["seed = 0", 'time = "half"', 'groups = "half"'])
def test_folds_are_random_without_several_training_periods_or_groups(list_terms, split):
    assert "zone" in list_terms(split)[1]
