"""A model refuses training data that differs from its fit's, and accepts the same rows in any format."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ratewright as rw

ROW_COUNT = 3_000
FORMULA = "claims ~ area + band(power, [5, 9]) + ns(age, df=3) + value"
OPTIONS = {"family": "poisson", "exposure": "exposure", "offset": "discount", "frequency_weights": "copies"}


def make_policies(seed=0, row_count=ROW_COUNT):
    rng = np.random.default_rng(seed)
    columns = {
        "area": rng.choice(["A", "B", "C"], row_count),
        "power": rng.integers(1, 13, row_count),
        "age": rng.integers(18, 80, row_count),
        "value": rng.uniform(1, 5, row_count),
        "exposure": rng.uniform(0.1, 1, row_count),
        "discount": rng.uniform(-0.3, 0, row_count),
        "copies": rng.integers(1, 4, row_count),
        "weight": rng.uniform(0.5, 2, row_count),
    }
    eta = (
        0.4 * (columns["area"] == "B")
        + 0.05 * columns["power"]
        - 0.02 * columns["age"]
        + 0.2 * columns["value"]
    )
    columns["claims"] = rng.poisson(np.exp(eta) * columns["exposure"])
    columns["cost"] = rng.gamma(2, np.exp(eta))
    return pl.DataFrame(columns)


POLICIES = make_policies()


def save_model(directory, formula=FORMULA, data=POLICIES, **options):
    path = directory / "model.json"
    rw.glm(formula, data, **(options or OPTIONS)).save(path)
    return path


def swap_values(column, rng):
    """Swap two different values, which keeps the column's range, total and level counts."""
    values = POLICIES[column].to_numpy().copy()
    keys = np.digitize(values, [5, 9]) if column == "power" else values
    first = rng.integers(ROW_COUNT)
    second = rng.choice(np.flatnonzero(keys != keys[first]))
    values[[first, second]] = values[[second, first]]
    return POLICIES.with_columns(pl.Series(column, values))


@pytest.mark.parametrize(
    "column", ["claims", "area", "power", "age", "value", "exposure", "discount", "copies"]
)
def test_load_refuses_two_swapped_values(column, tmp_path):
    path = save_model(tmp_path)
    rng = np.random.default_rng(1)
    for _ in range(5):
        with pytest.raises(rw.DataError, match="not the data that .*model.json was fitted on"):
            rw.load(path, swap_values(column, rng))


def test_load_refuses_swapped_prior_weights(tmp_path):
    path = save_model(tmp_path, "cost ~ age", family="gamma", weights="weight")
    with pytest.raises(rw.DataError, match="The deviance is"):
        rw.load(path, swap_values("weight", np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (POLICIES.head(100), "observation count is"),
        (POLICIES.clear(), "observation count is 0"),
        (POLICIES.reverse(), "different row order"),
        (POLICIES.with_columns(pl.col("claims") + 1), "response has different values"),
        (POLICIES.with_columns(pl.col("exposure") * 12), "total of exposure is"),
        (POLICIES.with_columns(pl.col("age") + 1), "age ranges from 19 to 80, and ranged from 18 to 79"),
        (POLICIES.with_columns(pl.col("area").replace("C", "D")), "row count of area 'C' is 0"),
    ],
)
def test_error_names_the_difference(changed, message, tmp_path):
    with pytest.raises(rw.DataError, match=message):
        rw.load(save_model(tmp_path), changed)


def test_same_rows_pass_in_every_format(tmp_path):
    path = save_model(tmp_path)
    expected = rw.load(path, POLICIES).residuals()
    POLICIES.write_csv(tmp_path / "policies.csv")
    POLICIES.to_pandas().to_csv(tmp_path / "rounded.csv", float_format="%.15g", index=False)
    (tmp_path / "parts").mkdir()
    for index, part in enumerate([POLICIES[:7], POLICIES[7:2_000], POLICIES[2_000:]]):
        part.write_parquet(tmp_path / "parts" / f"{index}.parquet")
    sources = [
        tmp_path / "policies.csv",
        tmp_path / "rounded.csv",
        tmp_path / "parts",
        pl.scan_parquet(tmp_path / "parts"),
        POLICIES.to_pandas().astype({"area": "category", "age": float}),
        POLICIES.with_columns(pl.col("value", "exposure", "discount").cast(pl.Float32)),
    ]
    for source in sources:
        assert rw.load(path, source).residuals() == pytest.approx(expected, abs=1e-6)


def test_rows_without_weight_or_exposure_do_not_disable_the_check(tmp_path):
    rows = POLICIES.with_columns(
        pl.col("copies") * (pl.col("age") > 20),
        pl.col("exposure") * ((pl.col("age") < 78) | (pl.col("claims") > 0)),
    )
    rows.write_parquet(source := tmp_path / "policies.parquet")
    with pytest.warns(rw.FitWarning, match="exposure is 0"):
        model = rw.glm(FORMULA, pl.scan_parquet(source), **OPTIONS)
    assert model.predict(kind="rate") * rows["exposure"].to_numpy() == pytest.approx(model.predict())
    rows.with_columns(pl.col("value").reverse()).write_parquet(source)
    with pytest.raises(rw.DataError, match="data has changed"):
        model.predict(kind="rate")


@pytest.mark.parametrize(
    "use_model",
    [
        rw.Model.predict,
        rw.Model.residuals,
        rw.Model.refit,
        lambda model: model.update("~ . - area"),
        lambda model: model.confidence_intervals("profile"),
        lambda model: model.covariance("hc0"),
        lambda model: rw.cross_validate({"model": model}),
        rw.step,
        rw.drop1,
        rw.validate,
        rw.diagnose,
    ],
)
@pytest.mark.parametrize("changed", [POLICIES.head(2_000), POLICIES.with_columns(pl.col("age").reverse())])
def test_every_use_of_a_changed_source_is_refused(use_model, changed, tmp_path):
    POLICIES.write_parquet(source := tmp_path / "policies.parquet")
    model = rw.glm(FORMULA, pl.scan_parquet(source), missing="drop", **OPTIONS)
    changed.write_parquet(source)
    with pytest.raises(rw.DataError, match="data has changed since the model was fitted"):
        use_model(model)


@pytest.mark.parametrize("write_file", [pl.DataFrame.write_csv, pl.DataFrame.write_parquet])
def test_new_column_of_a_reordered_small_file_is_refused(write_file, tmp_path):
    source = tmp_path / f"policies.{write_file.__name__.removeprefix('write_')}"
    write_file(POLICIES, source)
    model = rw.glm("claims ~ area", source, family="poisson")
    write_file(POLICIES, source)
    assert model.update("~ . + power").n_obs == ROW_COUNT
    write_file(POLICIES.reverse(), source)
    with pytest.raises(rw.DataError, match="has changed since it was first read"):
        model.update("~ . + age")


def test_update_accepts_a_changed_source_as_new_data(tmp_path):
    POLICIES.write_parquet(source := tmp_path / "policies.parquet")
    model = rw.glm("claims ~ area", pl.scan_parquet(source), family="poisson")
    POLICIES.head(500).write_parquet(source)
    assert model.update(data=pl.scan_parquet(source)).n_obs == 500


@pytest.mark.filterwarnings("ignore::ratewright.FitWarning")
@pytest.mark.parametrize("seed", range(12))
def test_ill_conditioned_and_separated_fits_accept_their_rows(seed, tmp_path):
    rng = np.random.default_rng(seed)
    row_count = 8 if seed % 3 else 400
    rows = {"year": rng.permutation(2010 + np.arange(row_count) % 12), "y": np.arange(row_count) % 3 // 2}
    path = save_model(tmp_path, "y ~ year + I(year^2) + I(year^3) + I(year^4)", rows, family="poisson")
    assert rw.load(path, rows).n_obs == row_count


def test_version_1_file_refuses_a_changed_rating_variable():
    directory = Path(__file__).parents[1] / "compatibility" / "version_1"
    policies = pl.read_parquet(directory / "policies.parquet")
    path = directory / "models" / "poisson.json"
    with pytest.raises(rw.DataError, match="not the data"):
        rw.load(path, policies.with_columns(pl.col("age").reverse()))
