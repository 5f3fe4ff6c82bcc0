"""Every kind of table gives the same model, and none is changed by it or can change it."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ratewright as rw
from ratewright.io.data_source import PandasSource
from ratewright.io.open_source import collect_frame, open_data_source

COLUMNS = {
    "y": [1, 1, 3, 2, 1, 2, 4, 1, 2, 5],
    "area": list("abcabcabca"),
    "doors": [2, 3, 3, 5, 5, 2, 2, 3, 5, 2],
    "new": [True, False, False, True, True, False, True, True, False, False],
    "x": [0.1, 0.7, 0.3, 0.9, 1.1, 0.2, 0.4, 0.3, 0.6, 0.5],
}
FORMULA = "y ~ area + C(doors) + new + x + band(x, [0.7])"
POLARS = pl.DataFrame(COLUMNS)
PANDAS = pd.DataFrame(COLUMNS)
FRAMES = {
    "lazy": POLARS.lazy(),
    "narrow": POLARS.cast({"y": pl.UInt8, "doors": pl.Int8, "x": pl.Float32, "area": pl.Categorical}),
    "wide": POLARS.cast({"y": pl.Int128, "x": pl.Decimal(9, 2), "area": pl.Enum(list("zabc"))}),
    "chunked": pl.concat([POLARS[:3], POLARS[3:]], rechunk=False),
    "pandas": PANDAS.set_axis(range(20, 0, -2)),
    "nullable": PANDAS.convert_dtypes(),
    "arrow-backed": PANDAS.convert_dtypes(dtype_backend="pyarrow"),
    "object": PANDAS.astype(object),
    "categorical": PANDAS.astype(dict.fromkeys(["area", "doors", "new"], "category")),
    "decimals": PANDAS.assign(x=[Decimal(str(x)) for x in COLUMNS["x"]]),
    "sparse": PANDAS.astype({"y": "Sparse[int]", "x": "Sparse[float]"}),
    "big-endian": PANDAS.astype({"y": ">i4", "x": ">f8"}),
    "strided": PANDAS.loc[PANDAS.index.repeat(2)][::2],
    "pyarrow": pa.table(COLUMNS | {"area": pa.array(COLUMNS["area"]).dictionary_encode()}),
    "lists": COLUMNS,
    "arrays": {name: np.array(values) for name, values in COLUMNS.items()},
    "series": dict(PANDAS.convert_dtypes().items()),
    "extension arrays": {name: pd.array(values) for name, values in COLUMNS.items()},
    "categorical array": COLUMNS | {"area": pd.Categorical(COLUMNS["area"])},
}


def fit_poisson(data, formula=FORMULA, **options):
    return rw.glm(formula, data, family="poisson", **options)


@pytest.mark.parametrize("kind", [*FRAMES, "csv", "parquet"])
def test_every_kind_of_table_gives_one_model(kind, tmp_path):
    data = FRAMES.get(kind, tmp_path / f"policies.{kind}")
    expected = fit_poisson(POLARS)
    if kind not in FRAMES:
        getattr(POLARS, f"write_{kind}")(data)
    model = fit_poisson(data)
    assert model.coefficients["name"].to_list() == expected.coefficients["name"].to_list()
    assert model.aic == pytest.approx(expected.aic, rel=1e-12)
    assert model.predict(POLARS) == pytest.approx(expected.predict(), rel=1e-9)
    assert expected.predict(data) == pytest.approx(expected.predict(), rel=1e-9)


@pytest.mark.parametrize("name", list(COLUMNS))
@pytest.mark.parametrize("kind", ["polars", "pandas", "nullable", "arrow-backed", "category", "series"])
def test_a_null_is_missing_in_every_type(name, kind):
    columns = COLUMNS | {name: [*COLUMNS[name][:9], None]}
    frame = pd.DataFrame(columns)
    data = {
        "polars": pl.DataFrame(columns),
        "pandas": frame,
        "nullable": frame.convert_dtypes(),
        "arrow-backed": frame.convert_dtypes(dtype_backend="pyarrow"),
        "category": frame.astype(dict.fromkeys(["area", "doors", "new"], "category")),
        "series": dict(frame.convert_dtypes().items()),
    }[kind]
    with pytest.raises(rw.DataError, match=rf"{name} is missing in 1 row \(row 10\)"):
        fit_poisson(data)
    assert fit_poisson(data, missing="drop").aic == pytest.approx(fit_poisson(POLARS[:9]).aic)


def test_declared_order_of_levels_is_kept():
    for data in (
        POLARS.cast({"area": pl.Enum(list("cab"))}),
        PANDAS.astype({"area": pd.CategoricalDtype(list("cab"))}),
    ):
        assert fit_poisson(data, "y ~ area").relativities()["level"].to_list() == list("cab")


@pytest.mark.parametrize("frame", [POLARS, PANDAS, FRAMES["categorical"], FRAMES["nullable"]])
def test_no_rows_and_one_row_can_be_predicted(frame):
    model = fit_poisson(POLARS, "y ~ area + new*x + C(doors) + ns(x^3, df=2)")
    assert model.predict(frame[:0]).shape == (0,)
    assert model.predict_interval(frame[:0]).shape == (0, 4)
    assert model.predict({name: [] for name in COLUMNS}).shape == (0,)
    assert model.predict(frame[4:5]) == pytest.approx(model.predict()[4:5])
    assert model.predict({name: values[4] for name, values in COLUMNS.items()}) == model.predict(frame[4:5])


LEVEL_TYPES = [int, float, str, lambda value: str(float(value))]


@pytest.mark.parametrize("fitted", LEVEL_TYPES)
@pytest.mark.parametrize("predicted", LEVEL_TYPES)
def test_another_type_of_a_level_gives_its_price_or_an_error(fitted, predicted):
    model = fit_poisson(COLUMNS | {"doors": list(map(fitted, COLUMNS["doors"]))}, "y ~ C(doors)")
    new = {"doors": [predicted(5), predicted(2)]}
    if isinstance(fitted(1), str) and isinstance(predicted(1), str) and fitted is not predicted:
        with pytest.raises(rw.DataError, match="doors"):
            model.predict(new)
    else:
        assert model.predict(new) == pytest.approx([5 / 3, 3])


def test_a_number_that_two_codes_equal_matches_neither():
    model = fit_poisson({"code": ["01", "1", "2"], "y": [1, 2, 3]}, "y ~ code")
    with pytest.raises(rw.DataError, match="code"):
        model.predict({"code": [1]})


def test_long_integers_are_numbers_and_never_merge_as_levels():
    data = {"id": [2**60, 2**60 + 1, 2**61], "y": [1, 1, 3]}
    with pytest.raises(rw.DataError, match="id has more digits.*make it text"):
        fit_poisson(data, "y ~ C(id)")
    assert fit_poisson(data, "y ~ id").rank == fit_poisson(data, "y ~ log(id)").rank == 2


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_dates_are_levels_only_on_request(frame):
    data = frame({"day": [datetime.date(2024, 1, day) for day in (1, 2, 2)], "y": [1, 2, 4]})
    with pytest.raises(rw.DataError, match="day holds dates"):
        fit_poisson(data, "y ~ day")
    assert fit_poisson(data, "y ~ C(day)").predict({"day": "2024-01-02"}) == pytest.approx([3])


@pytest.mark.parametrize("values", [[[1], [2]], [{"a": 1}, {}], [1j, 2j], [object(), object()], [b"a", b"b"]])
@pytest.mark.parametrize("frame", [dict, pd.DataFrame])
def test_a_column_of_unsupported_objects_is_refused_by_name(values, frame):
    with pytest.raises(rw.DataError, match="odd"):
        fit_poisson(frame({"odd": values, "y": [1, 2]}), "y ~ odd")


@pytest.mark.parametrize("kind", ["polars", "pandas", "pandas without copy on write", "arrays"])
def test_frame_and_model_cannot_change_each_other(kind):
    arrays = {name: np.array(values) for name, values in COLUMNS.items()}
    frame = {"polars": pl.DataFrame(COLUMNS), "arrays": arrays}.get(kind, FRAMES["categorical"].copy())
    model = fit_poisson(PandasSource(frame, share_memory=False) if "without" in kind else frame, offset="x")
    before = model.predict()
    model.predict(frame)[:] = model.residuals()[:] = 0
    assert {name: list(frame[name]) for name in COLUMNS} == COLUMNS
    for name, value in [("x", 9.0), ("area", "c")]:
        if kind == "arrays":
            frame[name][0] = value
        else:
            (frame if kind == "polars" else frame.loc)[0, name] = value
    assert np.array_equal(model.predict(), before)
    assert np.array_equal(model.update().predict(), before)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((3, 2)), "ndarray. Give a polars, pandas"),
        (pd.DataFrame([[1, 2, 3]], columns=["y", "x", "x"]), "two columns named 'x'. Rename"),
    ],
)
def test_what_is_not_a_table_is_refused(data, message):
    with pytest.raises(rw.DataError, match=message):
        rw.glm("y ~ x", data, family="poisson")


def test_a_categorical_ignores_the_labels_that_it_does_not_use():
    labels = pl.Series([None, *(f"z{j}" for j in range(2_500))], dtype=pl.Categorical)
    data = pl.DataFrame({"zone": labels.gather([2_400, 8, 0, 8]), "y": [1, 2, 7, 4]})
    model = rw.glm('y ~ C(zone, missing="unknown")', data, family="poisson")
    assert model.predict() == pytest.approx([1, 3, 7, 3])


def test_a_dict_may_hold_a_pandas_categorical_of_numbers():
    data = {"y": [1, 2, 5], "doors": pd.Series([5, 3, 5], dtype="category")}
    assert rw.glm("y ~ C(doors)", data, family="poisson").predict() == pytest.approx([3, 2, 3])


def test_collecting_a_pandas_frame_names_a_repeated_column():
    frame = pd.DataFrame([[1, 2, 3]] * 10, columns=["y", "age", "age"])
    with pytest.raises(rw.DataError, match="two columns named 'age'"):
        collect_frame(open_data_source(frame))


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pd.DataFrame])
def test_the_first_batch_converts_no_later_rows(frame_type):
    source = open_data_source(frame_type({"label": ["first"] * 100_000 + ["last"]}))
    assert source.read_first_batch(["label"]).columns["label"].values.tolist() == ["first"]
    assert sum(map(len, source.read_batches(["label"]))) == 100_001
