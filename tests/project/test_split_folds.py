"""A project's folds follow its split, and its errors give the file's row numbers."""

import numpy as np
import polars as pl
import pytest

import ratewright as rw

MODEL = '[models.f]\nformula = "claims ~ area + age"\nfamily = "poisson"\n'
CANDIDATES = 'criterion = "cross_validation"\ncandidates.b.formula = "~ . + bonus"\n'


@pytest.fixture
def run_project(tmp_path):
    def run(policies, split, model=""):
        policies.write_csv(tmp_path / "policies.csv")
        text = f'data.path = "policies.csv"\noutput.reports = false\nsplit = {{ {split} }}\n{MODEL}{model}'
        (tmp_path / "pricing.toml").write_text(text)
        return rw.run(tmp_path / "pricing.toml").choices["f"]

    return run


@pytest.fixture(scope="module")
def policies(motor):
    return motor.head(3_000).with_columns(period=pl.int_range(3_000) % 10, client=pl.int_range(3_000) // 3)


@pytest.mark.parametrize(
    ("option", "column"), [("time", "period"), ("groups", "client"), ("stratify", "area")]
)
def test_candidates_are_compared_on_folds_like_the_split(run_project, policies, option, column):
    choice = run_project(policies, f'{option} = "{column}"', CANDIDATES)
    assert choice.comparison.table.equals(rw.cross_validate(choice.candidates, **{option: column}).table)
    assert not choice.comparison.table.equals(rw.cross_validate(choice.candidates).table)


def test_one_training_period_has_random_folds(run_project, policies):
    choice = run_project(policies.with_columns(pl.col("period") // 8), 'time = "period"', CANDIDATES)
    assert choice.comparison.table.equals(rw.cross_validate(choice.candidates).table)


def test_a_penalty_keeps_the_splits_groups_together(run_project, policies):
    choice = run_project(policies, 'groups = "client"', 'penalty = { kind = "ridge", path_length = 4 }')
    assert choice.model.spec.penalty.groups == "client"


def test_a_penalty_is_scored_on_later_periods(run_project, policies):
    penalty = 'penalty = { kind = "ridge", path_length = 4, folds = 3 }\ncandidates.b.formula = "~ . + bonus"'
    choice = run_project(policies, 'time = "period"', penalty)
    for model in choice.candidates.values():
        expected = []
        for strength in model.path["strength"]:
            deviance = 0.0
            for start in (2, 4, 6):
                earlier = policies.filter(pl.col("period") < start)
                fit = rw.glm(model.formula, earlier, family="poisson", penalty=rw.Ridge(strength))
                deviance += rw.validate(
                    fit, policies.filter(pl.col("period").is_in([start, start + 1]))
                ).deviance
            expected.append(deviance / 1_800)
        assert model.path["cv_deviance"].to_list() == pytest.approx(expected, rel=1e-6)
        assert model.strengths["penalty"] == model.path["strength"][int(np.argmin(expected))]


@pytest.mark.parametrize("split", ["seed = 0", 'time = "period"', 'groups = "client"'])
@pytest.mark.parametrize("index", [1_501, 2_999])
@pytest.mark.parametrize("model", ["", 'frequency_weights = "n"\nwhere = "period > 0"'])
def test_errors_give_the_files_row_number(run_project, policies, split, index, model):
    incomplete = policies.with_columns(age=pl.when(pl.int_range(3_000) != index).then("age"), n=2)
    with pytest.raises(rw.DataError, match=rf"age is missing in .*row {index + 1}\b"):
        run_project(incomplete, split, model)


def test_the_split_uses_the_models_frequency_weights(run_project, policies):
    aggregated = policies.group_by("area", "age", "claims", maintain_order=True).len("n")
    choice = run_project(aggregated, "test_size = 0.3", 'frequency_weights = "n"')
    assert (choice.model.n_obs, choice.validation.n_obs) == (2_100, 900)


def test_a_split_models_rows_can_be_written_and_challenged(run_project, policies, tmp_path):
    choice = run_project(policies, "seed = 0")
    training, test = rw.split(policies)
    choice.model.write_residuals(tmp_path / "residuals.csv")
    assert pl.read_csv(tmp_path / "residuals.csv")["policy_id"].equals(training["policy_id"])
    gini = choice.validation.versus(choice.model.predict(test))["gini"]
    assert gini[1] == pytest.approx(gini[0])
