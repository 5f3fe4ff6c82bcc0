"""Instances of a user's family or link are comparable only if their parameters agree."""

import numpy as np
import pytest
from custom_components import PowerFamily, RootLink

import ratewright as rw

COMPARISONS = [
    lambda models: rw.anova(*models),
    lambda models: rw.compare(models, criterion="qaic"),
    lambda models: rw.cross_validate(models, folds=2),
]


def fit_model(formula, **options):
    generator = np.random.default_rng(0)
    return rw.glm(formula, {"x": generator.normal(size=200), "y": generator.gamma(5, 20, 200)}, **options)


@pytest.mark.parametrize("compare_models", COMPARISONS)
def test_families_are_comparable_only_with_equal_parameters(compare_models):
    small = fit_model("y ~ 1", family=PowerFamily(1.5))
    compare_models([small, fit_model("y ~ x", family=PowerFamily(1.5))])
    with pytest.raises(rw.IncomparableModelsError):
        compare_models([small, fit_model("y ~ x", family=PowerFamily(1.5001))])


def test_changing_an_instance_between_fits_does_not_change_the_first_model():
    family = PowerFamily(1.5)
    small = fit_model("y ~ 1", family=family)
    family.exponent = 2.5
    with pytest.raises(rw.IncomparableModelsError, match="both are named power, but their parameters differ"):
        rw.anova(small, fit_model("y ~ x", family=family))


def test_links_nest_only_with_equal_parameters():
    small = fit_model("y ~ 1", family="gamma", link=RootLink(3))
    assert rw.anova(small, fit_model("y ~ x", family="gamma", link=RootLink(3)))["df"][1] == 1
    with pytest.raises(rw.IncomparableModelsError, match="links differ"):
        rw.anova(small, fit_model("y ~ x", family="gamma", link=RootLink(5)))
