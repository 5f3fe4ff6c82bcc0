"""Files that earlier releases wrote open with the values that those releases computed."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from compatibility.generate_fixtures import MODELS, describe_model, describe_tariff, select_quotes

import ratewright as rw

DIRECTORIES = sorted(Path(__file__).parent.glob("version_*"))
EXPECTED = {directory: json.loads((directory / "expected.json").read_text()) for directory in DIRECTORIES}
VERSION_1 = DIRECTORIES[0]
POLICIES = pl.read_parquet(VERSION_1 / "policies.parquet")
QUOTES = select_quotes(POLICIES)

pytestmark = pytest.mark.filterwarnings("ignore::ratewright.FitWarning")


def parametrize_files(kind):
    return pytest.mark.parametrize(
        ("path", "expected"),
        [
            pytest.param(directory / kind / name, expected, id=f"{directory.name}/{name}")
            for directory in DIRECTORIES
            for name, expected in EXPECTED[directory][kind].items()
        ],
    )


def assert_equal_descriptions(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        if name in ("formula", "terms", "warnings", "adjustments", "columns"):
            assert actual[name] == value
        elif isinstance(value, dict):
            assert actual[name] == pytest.approx(value, rel=1e-10), name
        else:  # A null becomes NaN.
            np.testing.assert_allclose(np.array(actual[name], float), np.array(value, float), 1e-10, 1e-13)


@parametrize_files("models")
def test_model_opens_and_survives_saving_again(path, expected, tmp_path):
    model = rw.load(path)
    assert_equal_descriptions(describe_model(model, QUOTES), expected)
    model.save(tmp_path / path.name)
    assert_equal_descriptions(describe_model(rw.load(tmp_path / path.name), QUOTES), expected)


@pytest.mark.parametrize(
    "path", sorted(DIRECTORIES[-1].glob("*/*.json")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_written_keys_and_values_are_those_of_the_latest_fixtures(path, tmp_path):
    """A failure is a change of format. A new key needs a default, and after a release a new version."""
    read = rw.load if path.parent.name == "models" else rw.Tariff.read
    read(path).save(tmp_path / path.name)
    actual, expected = (
        json.loads(file.read_bytes(), object_pairs_hook=list) for file in (tmp_path / path.name, path)
    )
    assert actual == expected


@pytest.mark.parametrize("name", [name for name, (_, options) in MODELS.items() if "rows" not in options])
def test_model_accepts_its_training_rows(name):
    model = rw.load(VERSION_1 / "models" / f"{name}.json", POLICIES)
    assert len(model.residuals()) > 2_000


@parametrize_files("tariffs")
@pytest.mark.parametrize("suffix", [".json", ".xlsx"])
def test_tariff_opens_and_survives_saving_again(path, expected, suffix, tmp_path):
    tariff = rw.Tariff.read(path)
    assert_equal_descriptions(describe_tariff(tariff, QUOTES), expected)
    suffix = ".json" if path.name == "comparisons.json" else suffix  # Release 0.1.0 had no workbook for it.
    tariff.export(tmp_path / f"copy{suffix}")
    copy = rw.Tariff.read(tmp_path / f"copy{suffix}")
    assert copy.rate(QUOTES) == pytest.approx(expected["rates"], rel=1e-12)
    assert copy.adjustments == expected["adjustments"]


def test_saved_curves_keep_their_extrapolation_rule():
    flat = rw.Tariff.read(VERSION_1 / "tariffs" / "product.json")
    last_point = flat.tables["value"]["value"].max()
    rates = [flat.rate(QUOTES.with_columns(value=value)) for value in (last_point, 1e7)]
    assert rates[0] == pytest.approx(rates[1])
    with pytest.raises(rw.DataError, match="no price"):
        rw.Tariff.read(VERSION_1 / "tariffs" / "bounded.json").rate(QUOTES.with_columns(value=1e7))


def test_project_file_gives_the_same_models_and_rates(tmp_path):
    study = rw.run(VERSION_1 / "pricing.toml", tmp_path)
    formulas = {name: choice.model.formula for name, choice in study.choices.items()}
    assert formulas == EXPECTED[VERSION_1]["project"]["formulas"]
    # Curves are within the tariff's tolerance of the models, and then rounded to three decimals.
    assert study.tariff.rate(QUOTES) == pytest.approx(EXPECTED[VERSION_1]["project"]["rates"], rel=2e-3)
