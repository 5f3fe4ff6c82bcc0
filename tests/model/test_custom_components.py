"""`rw.load` needs the same custom family or link as the fit, with the same parameters."""

import numpy as np
import pytest
from custom_components import PowerFamily, RootLink

import ratewright as rw

DATA = {"y": [1.0, 2.0, 4.0, 3.0, 6.0, 9.0], "x": [1, 2, 3, 4, 5, 6]}


@pytest.mark.parametrize(
    ("parameter", "fitted", "equal", "different"),
    [("family", *map(PowerFamily, (1.5, 1.5, 2.5))), ("link", *map(RootLink, (3, 3, 4)))],
)
def test_load_refuses_other_parameters(tmp_path, parameter, fitted, equal, different):
    model = rw.glm("y ~ x", DATA, **{"family": "gamma", parameter: fitted})
    model.save(path := tmp_path / "model.json")
    assert np.array_equal(rw.load(path, **{parameter: equal}).predict(DATA), model.predict())
    with pytest.raises(rw.DataError, match=rf"The {parameter} given .*model\.json, but computes different"):
        rw.load(path, **{parameter: different})


@pytest.mark.parametrize("shape", [1.5, None], ids=["fixed", "estimated"])
@pytest.mark.parametrize("parent", [rw.NegativeBinomial, rw.Tweedie])
def test_subclass_of_a_shaped_family_keeps_its_overrides_through_fit_and_load(tmp_path, parent, shape):
    class ShiftedLikelihood(parent):
        name = "shifted"

        def __init__(self, shift):
            super().__init__(shape)
            self.shift = shift

        def saturated(self, y, w, phi):
            return super().saturated(y, w, phi) + self.shift

        sum_saturated_derivatives = rw.Family.sum_saturated_derivatives

    data = {"y": [0, 0, 1, 7, 3, 0, 2, 9, 0, 14], "x": range(10)}
    family = ShiftedLikelihood(-1.0)
    model = rw.glm("y ~ x", data, family=family)
    model.save(path := tmp_path / "model.json")
    loaded = rw.load(path, family=family)

    # The shift applies to each of the six positive responses.
    assert model.loglik == pytest.approx(rw.glm("y ~ x", data, family=parent(shape)).loglik - 6, abs=1e-5)
    assert type(model.family) is type(loaded.family) is ShiftedLikelihood
    assert (loaded.family.shift, loaded.family.shape) == (-1.0, model.family.shape)
    assert family.shape.value == shape
