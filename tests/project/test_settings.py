"""Settings of a project file that contradict each other."""

import pytest

import ratewright as rw
from ratewright.cli import main
from ratewright.rating.export.registry import EXPORT_WRITERS

MODEL = '[models.frequency]\nformula = "y ~ area"\nfamily = "poisson"\n'


@pytest.fixture
def run_project(tmp_path):
    def write_and_run(settings, output=""):
        (tmp_path / "policies.csv").write_text("y,area\n1,a\n2,b\n3,a\n6,b\n")
        (path := tmp_path / "pricing.toml").write_text(
            f'[data]\npath = "policies.csv"\n[output]\nreports = false\n{output}\n{settings}'
        )
        return rw.run(path)

    return write_and_run


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[models]", r"no models. Add one, as \[models.frequency\]"),
        (MODEL + "[tariff]", "either tariff.models or tariff.perils"),
        (MODEL + '[tariff]\nmodels = ["frequency"]\nimpact = {}', "either tariff.impact.premium or"),
        (MODEL + 'candidates.baseline = { formula = "~ 1" }', "'baseline' is the model's own name"),
        (MODEL + 'penalty = { kind = "lasso", l1_ratio = 0.5 }', "l1_ratio is for the penalty elastic_net"),
    ],
    ids=["models", "tariff", "impact", "candidate", "penalty"],
)
def test_a_contradiction_is_named(run_project, settings, message):
    with pytest.raises(rw.OptionError, match=message):
        run_project(settings)


def test_theta_fixes_the_negative_binomial(run_project):
    result = run_project(MODEL.replace("poisson", "negative_binomial") + "theta = 2.5")
    assert result.choices["frequency"].model.family.theta == 2.5


def test_a_candidate_inherits_the_options_that_it_does_not_set(run_project):
    candidates = 'candidates.same = {}\ncandidates.reset.base_level = "largest"\n'
    result = run_project(f'{MODEL}base_level = "first"\n{candidates}')
    rules = {name: model.base_level_rule for name, model in result.choices["frequency"].candidates.items()}
    assert rules == {"baseline": "first", "same": "first", "reset": "largest"}


def write_table_names(plan, path, options):
    path.write_text(" ".join(plan.tables))


@pytest.mark.parametrize("extension", ["txt", "html"])
def test_a_registered_writer_serves_every_interface(run_project, monkeypatch, tmp_path, extension):
    monkeypatch.setitem(EXPORT_WRITERS, extension, f"{__name__}:write_table_names")
    study = run_project(MODEL + '[tariff]\nmodels = ["frequency"]', f'tariff = ["json", "{extension}"]')
    directory = tmp_path / "results"
    study.tariff.export(directory / f"python.{extension}")
    main(["tariff", str(directory / "tariff.json"), "--out", str(directory / f"command.{extension}")])
    contents = {path.stem: path.read_text() for path in directory.glob(f"*.{extension}")}
    assert contents == {"tariff": "area", "python": "area", "command": "area"}


def test_an_unregistered_export_format_is_named(run_project):
    message = "output.tariff cannot be 'txt'.* The choices are json, xlsx, csv, sql, pmml"
    with pytest.raises(rw.OptionError, match=message):
        run_project(MODEL, 'tariff = ["txt"]')
