"""Layouts, column types and errors of a single file."""

import gzip
import zipfile
from datetime import date

import polars as pl
import pytest
import xlsxwriter

import ratewright as rw
from ratewright.core.errors import DataError, FitWarning, OptionError
from ratewright.io import delimited, file_reader, workbooks
from ratewright.io.file_reader import read


@pytest.fixture(params=["in memory", "streamed"])
def write_file(request, tmp_path, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(file_reader, "MAX_IN_MEMORY_BYTES", 0)

    def write_content(content):
        path = tmp_path / "book [1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


def write_workbook(directory, **sheets):
    with xlsxwriter.Workbook(directory / "book.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)
    return directory / "book.xlsx"


@pytest.mark.parametrize(
    "content",
    [
        "area,value\nA,1250.5\nB,7\n",
        "\ufeffarea,value\r\nA,1250.5\r\nB,7",
        "area,value\rA,1250.5\rB,7\r",
        "area\tvalue\nA\t1,250.5\nB\t7\n",
        "area;value\nA;1.250,5\nB;7\n",
        "sep=;\narea;value\nA;1 250,5\nB;7\n",
        'area, value\n A , "£1,250.50"\nB, 7\n',
        "Motor book\nAs at 2024\n\narea,value\nA,1250.5\nB,7\n",
        "Motor, final\n\narea,value\nA,1250.5\nB,7\n",
        ",,,\n,area,,value\n,A,,1250.5\n,,,\n\n,B,,7\n\n",
        "area,value\nA,1250.5,\nB,7,\n",
        gzip.compress(b"area,value\nA,1250.5\nB,7\n", mtime=0),
    ],
)
def test_layouts_give_the_same_table(write_file, content):
    assert read(write_file(content)).to_dict(as_series=False) == {"area": ["A", "B"], "value": [1250.5, 7.0]}


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["00501", "10001"], ["00501", "10001"]),
        (["NA", "None", "Full", ""], ["NA", "None", "Full", None]),
        (["1", "NA", "None", " "], [1, None, None, None]),
        (["1.5", "NaN"], [1.5, None]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["1", "9" * 20], ["1", "9" * 20]),
        (["(1,200.50)", "1e3", "2.5-"], [-1200.5, 1000.0, -2.5]),
        (["5%", "0", "12.5 %"], [0.05, 0.0, 0.125]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1", "2"] * 20 + ["3+"], ["1", "2"] * 20 + ["3+"]),
        ([*map(str, range(10, 96)), "2A"], [*map(str, range(10, 96)), "2A"]),
        (["1"] * 2000 + ["0.5"], [1.0] * 2000 + [0.5]),
        (["0.5"] * 2000 + ["NA", "NaN", '""'], [0.5] * 2000 + [None] * 3),
        (["0,5"] * 2000 + ["1.234"], [0.5] * 2000 + [1234.0]),
        (["1"] * 2000 + ["007"], ["1"] * 2000 + ["007"]),
        (["03/02/2024", "13.02.24"], [date(2024, 2, 3), date(2024, 2, 13)]),
        (["2/3/2024", "2/13/2024 0:00"], [date(2024, 2, 3), date(2024, 2, 13)]),
        (["2024-02-03", "3 Feb 2024", "February 3rd, 2024", "03FEB2024"], [date(2024, 2, 3)] * 4),
    ],
)
def test_columns_get_their_type_from_every_row(write_file, column, expected):
    values = read(write_file("id;x\n" + "".join(f"a;{cell}\n" for cell in column)))["x"].to_list()
    assert [(type(value), value) for value in values] == [(type(value), value) for value in expected]


@pytest.mark.parametrize(
    ("cell", "option", "choice", "expected"),
    [
        ("1.234", "decimal", ",", 1234),
        ("1,234", "decimal", ",", 1.234),
        ("01/02/2024", "date_order", "mdy", date(2024, 1, 2)),
    ],
)
def test_ambiguous_cells_need_an_option_only_when_selected(write_file, cell, option, choice, expected):
    path = write_file(f"id;x\na;{cell}\n")
    with pytest.raises(DataError, match=f"'x'.*'{cell}' in row 1.*{option}"):
        read(path)
    assert read(path, **{option: choice})["x"][0] == expected
    assert read(path, text=["X", "absent"])["x"][0] == cell
    assert read(path, columns=["id"]).rows() == [("a",)]


def test_other_columns_determine_the_decimal_mark(write_file):
    assert read(write_file("x;y\n1.234;0,5\n"), columns=["x"]).item() == 1234


def test_a_row_blank_only_in_the_selected_columns_is_kept(write_file):
    assert read(write_file("x,y\n1,a\n,b\n,\n"), columns=["x"])["x"].to_list() == [1, None]


@pytest.mark.parametrize("note", ['"two\nlines"', '5" rims', '"a, b"'])
def test_quotes_in_a_column_that_is_not_read_lose_no_row(write_file, note):
    path = write_file("note,x\n" + "".join(f"{note},{x}\n" for x in range(6)))
    assert read(path, columns=["x"])["x"].to_list() == [0, 1, 2, 3, 4, 5]


def test_a_clean_file_has_only_the_selected_columns_parsed(write_file, monkeypatch):
    for name in ("drop_blank_rows", "_standardize_csv"):  # Each reads every column.
        monkeypatch.delattr(delimited, name)
    assert read(write_file('Book\n\nx,y,z\r\n1,"a, b",\r\n2,c,3\r\n'), columns=["x"])["x"].to_list() == [1, 2]


@pytest.mark.parametrize(("usual", "stray"), [("0.5", "tbc"), ("0.5", "2,5"), ("2024-01-05", "2024-02-31")])
def test_a_stray_is_reported_by_column_and_row(write_file, usual, stray):
    with pytest.warns(FitWarning, match=f"'x'.*'{stray}' in 1 row .row 12001"):
        assert read(write_file("id;x\n" + f"a;{usual}\n" * 12000 + f"a;{stray}\n"))["x"].dtype == pl.String


@pytest.mark.parametrize("last", ["Total,6,60", "Grand total,,60", ",6,60"])
def test_a_totals_row_is_refused(write_file, last):
    with pytest.raises(DataError, match="row 4 holds totals.*Delete"):
        read(write_file(f"area,claims,cost\nA,1,10\nB,2,20\nC,3,30\n{last}\n"))
    with pytest.raises(DataError, match="row 4 holds totals.*Delete"):
        read(write_file(f"area,claims,cost\nA,1,10\nB,2,20\nC,3,30\n{last}"), columns=["cost"])


def test_total_can_be_a_level(write_file):
    assert read(write_file("loss,cost\nPartial,10\nPartial,20\nTotal,900\n"))["loss"][2] == "Total"


def test_other_encodings_are_an_option_that_the_error_names(write_file):
    for encoding in ("cp1252", "utf-16"):
        path = write_file("area,x\nCôte,1\n".encode(encoding))
        with pytest.raises(DataError, match="--encoding"):
            read(path)
        assert read(path, encoding=encoding).rows() == [("Côte", 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("1,2\n3,4\n", "no header"),
        ('x,y\n"1,234",2\n', "ambiguous"),
        ("x,y\na,b,c\na,1\n", "Line 2 .* has 3 values"),
        ("x,x\n1,2\n", "more than one column named 'x'"),
        ("x,y\n1,2\n3,1,200\n", "Line 3 .* has 3 values"),
        pytest.param("x,y\n" + "1,2\n" * 300_000 + "3,1,200\n", "Line 300002 ", id="late ragged row"),
        ('x,y\n1,"a\n2,b\n', "Line 2 .* quote"),
        pytest.param('x,y\n1,"a\n2,"b\n' + "3,c\n" * 9, "Line 2 .* quote", id="quotes that swallow a line"),
        ("x,y\n1,2\n1,2\n3,1,,200\n", "Line 4 .* has 4 values"),
        (gzip.compress(b"x,y\n1,2\n", mtime=0)[:-9], "Cannot read"),
        (b"PAR1 cut short", "Cannot read"),
        (b"PK\3\4 cut short", "Cannot read"),
    ],
)
def test_broken_files_are_refused_with_the_cause(write_file, content, message):
    with pytest.raises(DataError, match=message):
        read(write_file(content), columns=["x"])


def test_wrong_paths_and_options_are_named(tmp_path):
    with pytest.raises(DataError, match="it is a directory"):
        read(tmp_path)
    for option in ("encoding", "separator", "decimal", "date_order"):
        with pytest.raises(OptionError, match=option):
            read(tmp_path, **{option: "what"})


@pytest.mark.parametrize(("option", "value"), [("separator", 5), ("encoding", None)])
def test_an_option_of_the_wrong_type_is_named(tmp_path, option, value):
    with pytest.raises(OptionError, match=f"{option} .*{value}"):
        read(tmp_path / "policies.csv", **{option: value})


def test_parquet_keeps_its_types(tmp_path):
    pl.DataFrame({" code ": ["1"], "band": [2], "x": [0.5]}).write_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", text=["band"]).to_dicts() == [{"code": "1", "band": "2", "x": 0.5}]


def test_workbook_cells_keep_their_exact_values(tmp_path):
    rows = [("00501", 1 / 3, 1.234, 2, True, date(2024, 2, 1)), ("10001", 1e-12, 2.345, "NA", False, None)]
    path = write_workbook(tmp_path, Data=[["Motor book"], [], list("abcdef"), *rows])
    assert read(path).rows() == [
        ("00501", pytest.approx(1 / 3, rel=1e-15), 1.234, 2, True, date(2024, 2, 1)),
        ("10001", 1e-12, 2.345, None, False, None),
    ]


def test_sheets_are_chosen_by_name_or_position(tmp_path):
    path = write_workbook(tmp_path, Old=[["x"], [1]], New=[["x"], [2]])
    assert read(path, sheet="New").item() == read(path, sheet=2).item() == 2
    with pytest.warns(FitWarning, match="Read 'Old'"):
        assert read(path).item() == 1
    with pytest.raises(DataError, match="Did you mean 'New'"):
        read(path, sheet="new")


def test_a_page_of_notes_is_skipped(tmp_path):
    path = write_workbook(tmp_path, Notes=[["Motor book"], ["Draft"]], Data=[["x", "y"], [1, 2]])
    with pytest.warns(FitWarning, match="Read 'Data'"):
        assert read(path).rows() == [(1, 2)]


def test_excessive_sizes_are_refused(tmp_path, monkeypatch):
    path = write_workbook(tmp_path, Data=[["x"] * 16_000, *[[]] * 5000, [1]])
    with pytest.raises(DataError, match="50,000,000 cells"):
        read(path)
    for module in (delimited, workbooks):
        monkeypatch.setattr(module, "MAX_BYTES", 100)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"x\n" + b"1\n" * 100))
    for file in (path, tmp_path / "a.gz"):
        with pytest.raises(DataError, match="100 bytes"):
            read(file)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"\xd0\xcf\x11\xe0 old", {}, "xls workbook or has a password. Save it as"),
        (b"a,b\n1,\0\n", {}, "zero bytes"),
        (b"a,b\n1,2\n", {"sheet": "2024"}, "has no sheets. Leave out sheet"),
        (b",".join(b"c%d" % j for j in range(20_001)), {}, "limit of 20,000 columns"),
    ],
    ids=["xls", "binary", "sheet", "wide"],
)
def test_an_unreadable_file_is_named(tmp_path, content, options, message):
    (path := tmp_path / "policies.csv").write_bytes(content)
    with pytest.raises(rw.RatewrightError, match=f"policies.csv.*{message}"):
        rw.read(path, **options)


def test_an_archive_that_is_not_a_workbook_is_named(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "policies.xlsx", "w") as archive:
        archive.writestr("policies.csv", "a,b\n1,2\n")
    with pytest.raises(rw.DataError, match="policies.xlsx"):
        rw.read(path)


def test_asking_for_no_columns_gives_an_empty_frame(tmp_path):
    (path := tmp_path / "policies.csv").write_text("a,b\n1,2\n")
    assert rw.read(path, columns=[]).shape == (0, 0)


@pytest.mark.parametrize(
    ("read", "name"), [(rw.load, "model.json"), (rw.Tariff.read, "tariff.xlsx"), (rw.run, "pricing.toml")]
)
def test_a_missing_file_is_reported_as_missing(tmp_path, read, name):
    with pytest.raises(rw.DataError, match=f"{name}: there is no such file"):
        read(tmp_path / name)


def test_a_file_that_is_too_large_names_the_limit(tmp_path):
    (path := tmp_path / "pricing.toml").write_bytes(b" " * (11 << 20))
    with pytest.raises(rw.DataError, match="pricing.toml is above the limit of 10 MiB"):
        rw.run(path)
