"""The layers above `model` read a model through `BaseModel`, and not through its specification or result."""

import ast
from pathlib import Path

import pytest

import ratewright

PACKAGE = Path(ratewright.__file__).parent
UPPER_LAYERS = ["cli", "sklearn", "project", "reporting", "plot", "search", "evaluation", "tariff"]


def find_private_reads(source):
    """Return the line of each `x.spec.name` and `x.result.name`."""
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
        and isinstance(node.value, ast.Attribute)
        and node.value.attr in ("spec", "result")
    ]


def test_reading_a_field_is_detected_and_passing_the_object_is_not():
    assert find_private_reads("fit(model.spec, model.result)\nmodel.result.solution.deviance") == [2]


@pytest.mark.parametrize("layer", UPPER_LAYERS)
def test_layer_reads_no_field_of_a_specification_or_result(layer):
    paths = sorted((PACKAGE / layer).rglob("*.py"))
    assert paths
    reads = [f"{path}:{line}" for path in paths for line in find_private_reads(path.read_text("utf-8"))]
    assert reads == []
