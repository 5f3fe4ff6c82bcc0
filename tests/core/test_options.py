"""The option schemas agree with the Python signatures that they describe."""

import dataclasses
import inspect
import subprocess
import sys

import pytest

import ratewright as rw
from ratewright.core import options
from ratewright.project import settings

# Each row has a schema, a callable, the parameters that only it has, and the fields that only the schema has.
SIGNATURES = [
    (options.ReadingOptions, rw.read, {"path", "columns"}, set()),
    (options.ModelOptions, rw.glm, {"data", "penalty", "control"}, {"theta", "power"}),
    (options.ControlOptions, rw.Control, set(), set()),
    (options.PenaltyOptions, rw.ElasticNet, {"weights"}, set()),
    (options.PenaltyOptions, rw.Lasso, {"weights"}, {"l1_ratio"}),
    (options.PenaltyOptions, rw.Ridge, {"weights"}, {"l1_ratio"}),
    (options.PenaltyOptions, rw.GroupLasso, {"weights"}, {"l1_ratio"}),
    (settings.AutoSection, rw.auto, {"formula", "data", "family", "groups", "time"}, set()),
    (options.StepOptions, rw.step, {"model"}, set()),
    (options.SplitOptions, rw.split, {"data", "frequency_weights"}, set()),
    (options.TabulationOptions, rw.Tariff.from_models, {"data"}, set()),
    (options.TabulationOptions, rw.Tariff.from_perils, {"perils", "data"}, set()),
    (settings.RebalanceSection, rw.Tariff.rebalance, {"self", "data", "frequency_weights"}, set()),
    (settings.CapSection, rw.Tariff.cap, {"self"}, set()),
    (options.ExportOptions, rw.Tariff.export, {"self", "path"}, set()),
]
SCHEMAS = [value for value in vars(options).values() if dataclasses.is_dataclass(value)]


def get_defaults(function):
    parameters = inspect.signature(function).parameters.values()
    variadic_kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {
        parameter.name: parameter.default for parameter in parameters if parameter.kind not in variadic_kinds
    }


@pytest.mark.parametrize(
    ("schema", "function", "python_only", "schema_only"),
    SIGNATURES,
    ids=[row[1].__name__ for row in SIGNATURES],
)
def test_schema_has_the_names_and_defaults_of_the_signature(schema, function, python_only, schema_only):
    expected = {name: value for name, value in get_defaults(function).items() if name not in python_only}
    if function is rw.ElasticNet:
        expected["l1_ratio"] = None  # Other penalties reject it, so the schema leaves it unset.
    assert {
        name: value for name, value in get_defaults(schema).items() if name not in schema_only
    } == expected


def test_project_defaults_equal_those_of_the_functions():
    assert settings.ModelSection.folds == get_defaults(rw.cross_validate)["folds"]
    assert settings.ModelSection.criterion == get_defaults(rw.compare)["criterion"]
    assert settings.OutputSection.min_cell_policies == get_defaults(rw.report)["min_cell_policies"]


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema.__name__)
def test_schema_is_compared_with_a_signature_and_documents_every_option(schema):
    assert any(issubclass(row[0], schema) for row in SIGNATURES)
    documented_names = {line.split(" : ")[0] for line in inspect.getdoc(schema).splitlines()}
    assert set(get_defaults(schema)) <= documented_names


def test_schemas_import_no_numerical_library():
    script = "import sys, ratewright.core.options; print({'numpy', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
