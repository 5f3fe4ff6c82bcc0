"""NaN, undefined results and fractions on an integer curve have the same rate, or none, in every export."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import ratewright as rw
from ratewright.rating.axes import Curve

# Each term reads its own column, so that one term's lack of a price cannot hide another's price.
REFUSING_TERMS = {
    "a": "I(a > 3)",
    "b": "I(b != 3)",
    "c": "clip(c, high=4)",
    "d": "band(clip(d, 2, 5), [3])",
    "e": "I(!(e - 2))",
    "f": "I((f > 3) | (f < 2))",
    "g": "C(g)",
    "h": "band(h, [3])",
    "i": "I(i^0.5 > 2)",
}
MISSING_LEVEL_TERMS = {
    "j": 'band(j, [3], missing="unknown")',
    "k": 'C(k, missing="unknown")',
    "l": 'C(l > 3, missing="unknown")',
    "m": 'band(sqrt(m), [2], missing="unknown")',
}


@pytest.fixture(scope="module")
def tariff():
    generator = np.random.default_rng(0)
    columns = {name: generator.integers(1, 7, 600).astype(float) for name in REFUSING_TERMS}
    columns |= {name: generator.choice([1, 3, 5, np.nan], 600) for name in MISSING_LEVEL_TERMS}
    columns["integer"] = generator.integers(1, 7, 600)
    formula = "y ~ integer + " + " + ".join((REFUSING_TERMS | MISSING_LEVEL_TERMS).values())
    model = rw.glm(formula, columns | {"y": generator.poisson(3, 600)}, family="poisson")
    rates = rw.Tariff.from_models(model, beyond="flat").plan
    points = rates.tables["integer"].axes[0]
    axis = Curve(points.name, points.input, points.points, "flat", integers_only=True)
    return rw.Tariff(rates.with_tables({"integer": replace(rates.tables["integer"], axes=(axis,))}))


def test_exports_agree_with_rate_on_undefined_values(tariff, check_export):
    unpriced = [{name: np.nan} for name in [*REFUSING_TERMS, "integer"]]
    unpriced += [{"i": -1.0}, {"m": -1.0}, *({"integer": value} for value in [2.5, -0.5, 100.25, 3.000001])]
    priced = [{name: value} for name in MISSING_LEVEL_TERMS for value in [np.nan, None]]
    priced += [{"integer": value} for value in [-3.0, 2.0, 100.0]]
    quotes = pl.DataFrame([dict.fromkeys(tariff.columns, 3.0) | changes for changes in unpriced + priced])
    rates = check_export(tariff, quotes)
    assert np.isnan(rates).tolist() == [True] * len(unpriced) + [False] * len(priced)
