"""Rows that repeat other rows as sums are refused, and data that only resembles them is read."""

import re

import numpy as np
import polars as pl
import pytest

import ratewright as rw
from ratewright.io import total_labels, total_rows

HEADER = "area,age,exposure,claims"


def build_pivot(template, is_total_first=False, areas="ABCD"):
    lines = []
    for index, area in enumerate(areas):
        block = [f"{area},young,100,{10 + index}", f"{area},old,200,{12 + index}"]
        total = f"{template.format(area)},300,{22 + 2 * index}"
        lines += [total, *block] if is_total_first else [*block, total]
    return lines


@pytest.mark.parametrize("is_total_first", [False, True])
@pytest.mark.parametrize(
    "template",
    [
        *(
            "{},Total",
            "{} Total,",
            "Total {},",
            ",Subtotal",
            "{},All",
            "{} Ergebnis,",
            "{},Итого",
            "{} 集計,",
        ),
        *("{},", ",", "{},both"),
    ],
)
def test_subtotals_are_refused_by_row(tmp_path, template, is_total_first):
    path = tmp_path / "pivot.csv"
    path.write_text("\n".join([HEADER, *build_pivot(template, is_total_first)]), encoding="utf-8")
    expected = "1, 4, 7 and 10" if is_total_first else "3, 6, 9 and 12"
    with pytest.raises(rw.DataError, match=f"rows {expected} hold totals"):
        rw.read(path, columns=["claims"])


@pytest.mark.parametrize(
    "lines",
    [
        ["A,young,100,10", "A,old,200,12", "B,young,100,11", "B,old,200,13", "B,Total,300,24", "C,old,9,1"],
        ["A,old,200,12", "A,Total,300,22", "A,young,100,10", "B,old,70,3", "B,Total,90,4", "B,young,20,1"],
        ["A,a,100,10", "A,b,200,12", "B,a,50,3", "B,b,70,4", "Total,a,150,13", "Total,b,270,16"],
        ["A,x,300,22", "a,x,100,10", "b,x,200,12", "B,x,120,7", "a,x,50,3", "b,x,70,4", "Total,x,420,29"],
        ["A,young,100.3,10", "A,old,200.3,12", "A,Total,300.7,", "B,old,7,1", "C,old,9,1", "D,old,8,0"],
    ],
    ids=["single", "sorted", "margins", "compact", "rounded"],
)
def test_pivot_layouts_are_refused_by_a_fit(write_csv, lines):
    with pytest.raises(rw.DataError, match="totals"):
        rw.glm("claims ~ 1", write_csv(HEADER, *lines), family="poisson")


def test_subtotals_are_refused_in_a_workbook_and_with_decimal_commas(write_csv, tmp_path):
    path = write_csv(
        "area;cost", "A;1.000,25", "A;2,50", "Summe A;1.002,75", "B;4,00", "B;1,10", "B;7,00", "B;2,00"
    )
    pl.read_csv("\n".join([HEADER, *build_pivot("{},Total")]).encode()).write_excel(tmp_path / "a.xlsx")
    for file in (path, tmp_path / "a.xlsx"):
        with pytest.raises(rw.DataError, match="rows? 3.* totals"):
            rw.read(file)


def test_the_line_filter_passes_every_label():
    words = f"{total_labels._GENERIC_WORDS}|{total_labels._RESERVED_WORDS}|{total_labels._CJK_WORDS}|all"
    literals = re.sub(r"\(\?:(\w+)[^)]*\)\??|\[(.)[^]]*\]\??", r"\1\2", words).split("|")
    labels = pl.Series([case(word) for word in literals for case in (str.lower, str.upper, str.title)])
    assert labels.str.contains(total_labels.TOTAL_PATTERN).all()
    assert labels.filter(~labels.str.contains(total_labels.TOTAL_FRAGMENT_PATTERN)).to_list() == []


def build_policies(row_count, seed=0):
    generator = np.random.default_rng(seed)
    exposure = generator.choice([0.25, 0.5, 1.0], row_count)
    return pl.DataFrame(
        {
            "cover": generator.choice(["Partial", "Total", "Total loss", "All", ""], row_count),
            "exposure": exposure,
            "premium": 240 * exposure,
            "claims": generator.poisson(0.7, row_count),
        }
    ).with_columns(pl.col("cover").replace("", None))


@pytest.mark.parametrize("label", ["Total", "North total", ""])
def test_one_subtotal_far_down_a_large_file_is_refused(write_csv, monkeypatch, label):
    monkeypatch.setattr(total_rows, "_MAX_FULLY_TESTED_CELLS", 0)
    monkeypatch.setattr(total_rows, "_PREFIX_CELLS", 1_000)
    policies = build_policies(3_000).with_columns(cover=pl.lit("Total loss"))
    lines = policies.write_csv().splitlines()
    lines.insert(2_001, ",".join([label, *map(str, policies.head(2_000).drop("cover").sum().row(0))]))
    with pytest.raises(rw.DataError, match="row 2001 holds totals"):
        rw.read(write_csv(*lines), columns=["claims"])


def test_levels_and_missing_values_cost_no_pass_over_a_large_file(write_csv, monkeypatch):
    monkeypatch.setattr(total_rows, "_MAX_FULLY_TESTED_CELLS", 0)
    monkeypatch.delattr(total_rows, "_aggregate_between_outliers")
    policies = build_policies(20_000)
    assert rw.read(write_csv(*policies.write_csv().splitlines())).equals(policies)


def test_random_policies_with_total_as_a_level_are_read(tmp_path):
    for seed in range(20):
        policies = build_policies(30 + 10 * seed, seed)
        policies.write_csv(tmp_path / "policies.csv")
        assert rw.read(tmp_path / "policies.csv").equals(policies)


@pytest.mark.parametrize(
    "lines",
    [
        ["cover,cost", "Partial,1000", "Partial,2000", "Total loss,3000"],
        ["cover,exposure", *["Partial,1", "Total,1"] * 10],
        ["cover,cost", "Glass,125.37", "Glass,-125.37", "Glass,125.37", "Total,125.37", "Glass,9"],
        ["area,x,y", *["A,1,10", "B,2,20", "C,3,30"] * 10],
    ],
    ids=["coincidence", "balanced", "reversal", "periodic"],
)
def test_a_coincidence_is_not_a_total(write_csv, lines):
    assert len(rw.read(write_csv(*lines))) == len(lines) - 1
