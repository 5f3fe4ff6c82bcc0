"""Any file gives a model or a RatewrightError.

With atheris installed: python fuzz/models.py -max_total_time=120
"""

import copy
import json
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris
from instrumentation import import_instrumented

import ratewright as rw

import_instrumented()

PATH = Path(tempfile.mkdtemp()) / "model.json"
DATA = rw.datasets.motor(400, seed=1)
MODELS = [
    ("claims ~ fuel*gender + ns(age, df=2) + poly(value, 2) + I(2 * age)", {"family": "negative_binomial"}),
    ('cost ~ band(age, [40]) + bs(value):gender + fixed(fuel, {"diesel": 2})', {"family": rw.Tweedie(1.5)}),
    ("claims ~ C(bonus) + offset(age/999)", {"family": "poisson", "link": "identity"}),
    ("value ~ age", {"family": "lognormal", "exposure": "exposure"}),
]
VALUES = [None, True, 0, 1, -1, 2, 0.5, 10**30, 10**400, 1e308, -1e308, 1e-320, "nan", "inf", "-inf"]
VALUES += ["", "age", "fuel", "full", "steps", "bs", "smooth", "text", "log(", "C(age)", "[1]", [], {}, [[]]]


def list_entries(value):
    """Return the container and key of every value within `value`, up to the third item of a list."""
    if isinstance(value, dict):
        keys = list(value)
    elif isinstance(value, list):
        keys = range(min(len(value), 3))
    else:
        return []
    return [entry for key in keys for entry in [(value, key), *list_entries(value[key])]]


def test_one_input(data):
    """Load a valid file after replacing up to three values with invalid or other values, or deleting them."""
    provider = atheris.FuzzedDataProvider(data)
    content = json.loads(provider.PickValueInList(FILES))
    changes = []
    for _ in range(provider.ConsumeIntInRange(1, 3)):
        entries = list_entries(content)
        parent, key = provider.PickValueInList(entries)
        other, other_key = provider.PickValueInList(entries)
        parent[key] = copy.deepcopy(provider.PickValueInList([*VALUES, *[other[other_key]] * 8]))
        changes.append((key, parent[key]))
        if provider.ConsumeIntInRange(0, 9) == 9:
            del parent[key]
    PATH.write_text(json.dumps(content))
    try:
        with suppress(rw.RatewrightError):
            model = rw.load(PATH)
            str(model.summary()), model.relativities(), model.predict_interval(DATA[:20])
    except Exception as error:
        error.add_note(str(changes)[:300])
        raise


def serialize_model(formula, options):
    rw.glm(formula, DATA, **options).save(PATH)
    return PATH.read_text()


warnings.simplefilter("error")
warnings.simplefilter("ignore", rw.FitWarning)
FILES = [serialize_model(formula, options) for formula, options in MODELS]

if __name__ == "__main__":
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
