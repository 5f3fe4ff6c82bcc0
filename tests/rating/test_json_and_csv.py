import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ratewright as rw

VERSION_1 = Path(__file__).with_name("tariff_v1.json")


def test_json_keeps_every_digit(export_case, tmp_path):
    export_case.tariff.save(tmp_path / "tariff.json")
    reloaded = rw.Tariff.read(tmp_path / "tariff.json")
    assert np.array_equal(reloaded.rate(export_case.rows), export_case.tariff.rate(export_case.rows))
    for row in export_case.refused.iter_rows(named=True):
        with pytest.raises(rw.DataError, match="no price"):
            reloaded.rate(row)


def test_version_1_opens_and_rates_without_numba():
    program = (
        "import sys, ratewright as rw; tariff = rw.Tariff.read(sys.argv[1]);"
        "print(tariff.rate({'area': '007', 'age': 20, 'value': 15000})[0]);"
        "print({'numba', 'sqlglot', 'xlsxwriter'} & set(sys.modules))"
    )
    printed = subprocess.run(
        [sys.executable, "-c", program, VERSION_1], capture_output=True, check=True, text=True
    )
    assert printed.stdout.split() == [str(200 * 1.5 * 2 * 1.25 + 10), "set()"]


def test_a_level_is_the_same_however_it_is_typed(motor):
    tariff = rw.Tariff.from_models(rw.glm("claims ~ C(bonus)", motor, family="poisson"))
    mean = motor.filter(bonus=1)["claims"].mean()
    for value in [1, 1.0, "1", "1.0", ["1"], np.ones(99, np.int8), np.ones(99, np.float32)]:
        np.testing.assert_allclose(tariff.rate({"bonus": value}), mean)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"version": 1', '"version": 99'),
        ("[1.0, 1.5]", "[1.0]"),
        ("[1.0, 1.5]", "[1.0, -1.5]"),
        ("[10000.0, 20000.0]", "[20000.0, 10000.0]"),
        ('["A", "007"]', '["A", "A"]'),
        ('"input": "age"', '"input": "weight"'),
        ('"base_rate": 200.0', '"base_rate": "inf"'),
        ('"fee": 10.0', '"fee": [10]'),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, old, new):
    (tmp_path / "bad.json").write_text(json.dumps(json.loads(VERSION_1.read_text())).replace(old, new))
    with pytest.raises(rw.DataError, match=r"bad\.json"):
        rw.Tariff.read(tmp_path / "bad.json")


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_csv_tables_rate_by_hand(australian, tmp_path):
    australian.tariff.to_csv(tmp_path)
    index = read_csv(tmp_path / "index.csv")
    rows = australian.rows
    rate = np.full(len(rows), float(index[0]["amount"]))
    for entry in [entry for entry in index if entry["detail"].endswith(".csv")]:
        name = entry["item"]
        table = {row[name]: float(row["relativity"]) for row in read_csv(tmp_path / entry["detail"])}
        if name == "veh_value":
            rate *= np.interp(rows[name], list(map(float, table)), list(table.values()))
        else:
            rate *= [table[str(value)] for value in rows[name]]
    np.testing.assert_allclose(rate, australian.tariff.rate(rows), rtol=1e-9)


def test_csv_keeps_levels_exactly_or_guards_them(awkward, tmp_path):
    name = 'owner\'s "name"'
    with pytest.warns(rw.FitWarning, match="for_spreadsheet"):
        exact = awkward.tariff.to_csv(tmp_path / "exact")[1]
    guarded = awkward.tariff.to_csv(tmp_path / "guarded", for_spreadsheet=True)[1]
    assert {row[name] for row in read_csv(exact)} == set(awkward.rows[name])
    assert {row[name] for row in read_csv(guarded)} ^ set(awkward.rows[name]) == {"=1+1", "'=1+1"}


def test_no_export_replaces_the_data(motor, tmp_path):
    motor.head(2_000).write_csv(path := tmp_path / "area.csv")
    tariff = rw.Tariff.from_models(rw.glm("claims ~ area", path, family="poisson"))
    for write in [tariff.save, tariff.to_excel, tariff.to_pmml, lambda path: tariff.to_csv(path.parent)]:
        with pytest.raises(rw.DataError, match="is an input"):
            write(path)
