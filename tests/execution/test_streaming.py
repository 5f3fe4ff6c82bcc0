"""Files, directories and lazy frames give what the frame in memory gives."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from source_equivalence import assert_same_fit, assert_same_study, parametrize_models, split_unevenly

import ratewright as rw


@pytest.fixture(autouse=True)
def zero_memory_budget(monkeypatch):
    monkeypatch.setenv("RATEWRIGHT_MEMORY_MB", "0")


@pytest.fixture(scope="module")
def policies(motor):
    return motor.sort("area")


@pytest.fixture(scope="module")
def directory(policies, tmp_path_factory):
    path = tmp_path_factory.mktemp("parts")
    for number, part in enumerate(split_unevenly(policies)):
        part.write_parquet(path / f"part-{number + 8}.parquet")
    return path


@parametrize_models
def test_a_streamed_fit_equals_the_fit_in_memory(policies, directory, formula, options):
    assert_same_fit(rw.glm(formula, directory, **options), rw.glm(formula, policies, **options), policies)


def test_a_full_study_streams(policies, directory, tmp_path):
    assert_same_study(directory, policies, tmp_path)


def test_globs_lazy_frames_csv_and_partitioned_directories_agree(policies, directory, tmp_path):
    formula = "claims ~ area + ns(value, df=3) + postcode"
    expected = rw.glm(formula, policies, family="poisson", penalty=rw.Ridge(0.01))
    for number, part in enumerate(split_unevenly(policies)):
        part.write_csv(tmp_path / f"{number}.csv")
    policies.write_parquet(tmp_path / "hive", partition_by="area")
    for (area,), part in policies.group_by("area"):
        (tmp_path / "keys" / f"area={area}").mkdir(parents=True)
        part.drop("area").write_csv(tmp_path / "keys" / f"area={area}" / "rows.csv")
    for data in [
        directory / "*.parquet",
        policies.lazy(),
        tmp_path / "*.csv",
        tmp_path / "hive",
        tmp_path / "keys",
    ]:
        assert_allclose(expected.update(data=data).predict(policies), expected.predict(), rtol=1e-9)


def test_a_long_stream_is_cut_into_batches_and_keeps_its_row_numbers():
    data = pl.DataFrame({"x": np.random.default_rng(0).normal(size=1_200_000)}).with_columns(
        y=pl.col("x").sin()
    )
    formula = "y ~ bs(x, df=5)"
    assert_same_fit(
        rw.glm(formula, data.lazy(), family="gaussian"), rw.glm(formula, data, family="gaussian"), data
    )
    with pytest.raises(rw.DataError, match=r"2 rows \(first: row 600001\)"):
        rw.glm(
            formula,
            data.with_columns(data["y"].scatter([600_000, 1_100_000], None)).lazy(),
            family="gaussian",
        )


@pytest.mark.parametrize("name", ["scored.parquet", "scored.csv", "scored.tsv.gz", "scored.xlsx"])
def test_predictions_stream_from_file_to_file(policies, directory, tmp_path, name):
    model = rw.glm("claims ~ area + age", policies, family="poisson", exposure="exposure")
    small = tmp_path / "small"
    small.mkdir()
    for number, part in enumerate(split_unevenly(policies.head(300))):
        part.write_parquet(small / f"{number}.parquet")
    model.write_predictions(tmp_path / name, small, level=0.9)
    written = rw.read(tmp_path / name)
    expected = model.predict_interval(policies.head(300), level=0.9)
    assert written["postcode"].cast(pl.String).to_list() == policies["postcode"].head(300).to_list()
    assert_allclose(written["prediction", "prediction_upper"], expected["estimate", "upper"], rtol=1e-12)
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, "small"]
    with pytest.raises(rw.DataError, match="is an input"):
        model.write_predictions(directory / "part-8.parquet", directory)


def test_residuals_are_written_beside_their_rows(policies, tmp_path):
    incomplete = policies.head(500).with_columns(age=pl.when(pl.col("policy_id") % 9 > 0).then("age"))
    model = rw.glm("claims ~ age", incomplete.lazy(), family="poisson", missing="drop")
    model.write_residuals(tmp_path / "rows.parquet")
    written = pl.read_parquet(tmp_path / "rows.parquet")
    assert written["residual"].is_null().equals(incomplete["age"].is_null())
    assert_allclose(written["residual", "leverage"].drop_nulls(), np.c_[model.residuals(), model.leverage()])


@pytest.mark.parametrize("damage", ["truncated", "scrambled", "retyped", "column lost"])
def test_a_bad_file_is_named(policies, tmp_path, damage):
    good = tmp_path / "a.parquet"
    bad = tmp_path / "b.parquet"
    policies.write_parquet(good)
    content = good.read_bytes()
    if damage == "retyped":
        policies.with_columns(pl.col("age").cast(pl.String)).write_parquet(bad)
    elif damage == "column lost":
        policies.drop("age").write_parquet(bad)
    else:
        bad.write_bytes(
            content[:-100]
            if damage == "truncated"
            else content[:4] + bytes(len(content) - 9004) + content[-9000:]
        )
    with pytest.raises(rw.DataError, match=r"b\.parquet"):
        rw.glm("claims ~ age", tmp_path, family="poisson")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file-size limit")
def test_running_out_of_disk_space_names_the_path_and_leaves_nothing(
    policies, directory, tmp_path, monkeypatch
):
    rw.glm("claims ~ age", policies, family="poisson").save(tmp_path / "model.json")
    (tmp_path / "out.csv").write_text("earlier")
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    script = f"""
import os, resource, ratewright as rw
model = rw.load("model.json")
model.predict({{"age": 30}})
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
def print_error(operation):
    try:
        operation()
    except rw.DataError as error:
        print(error)
print_error(lambda: model.update("~ value", {str(directory)!r}))
print_error(lambda: model.write_predictions("out.csv", {str(directory)!r}))
print_error(lambda: model.write_predictions("out.parquet", {str(directory)!r}))
"""
    lines = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    for line, name in zip(lines.splitlines(), ["scratch", "out.csv", "out.parquet"], strict=True):
        assert "Cannot write" in line and name in line
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model.json", "out.csv", "scratch"]
    assert (tmp_path / "out.csv").read_text() == "earlier"
