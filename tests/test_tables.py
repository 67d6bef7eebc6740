import hashlib

import arro3.core
import arro3.io
import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from jaxhier.data.tables import read_table
from jaxhier.errors import InputError, RowError

LABELS, Y, SE = ["Zürich", "007", "NA"], [1.5, -2, 1234.5], [0.25, 3, 10]
CLEAN = "group,y,se\nZürich,1.5,0.25\n007,-2,3\nNA,1234.5,10\n"
ROWS = [["group", "y", "se"], *map(list, zip(LABELS, Y, SE, strict=True))]
LONG = "group,y,se\n" + "a,1,2\n" * 300  # longer than the sample from which the layout is judged


@pytest.fixture
def read(tmp_path):
    def read(content, expected=("y", "se"), **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, expected=expected, **options)

    return read


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        path = tmp_path / "book.xlsx"
        with xlsxwriter.Workbook(path) as book:
            for title, rows in sheets.items():
                sheet = book.add_worksheet(title)
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
        return path

    return workbook


def assert_clean(table):
    assert (table.labels(), table.numbers("y").tolist(), table.numbers("se").tolist()) == (LABELS, Y, SE)


SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'group,y,se\nZürich,"1,5","0,25"\n007,-2,3\nNA,"1.234,5",10',
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic": CLEAN.replace("1234.5", "1\u202f234.5").replace("-", "−"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "padded": CLEAN.replace("group,y,se", " Group,Y,SE ").replace(",", " , "),
    "title": "Trials, 2020\nby y and se\n\n" + CLEAN,
    "padded title": "Trials,2020,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("se,", "se"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "aligned": "group    y   se\n Zürich  1.5 0.25 \n\n007\t-2    3\nNA  1234.5   10\n",
    "write.table": '"group" "y" "se"\n"1" "Zürich" 1.5 0.25\n"2" "007" -2 3\n"3" "NA" 1234.5 10\n',
    "write.table names": '"y" "se"\n"Zürich" 1,5 0,25\n"007" -2 3\n"NA" 1234,5 10\n',
    "write.table commas": '"y","se"\n"Zürich",1.5,0.25\n"007",-2,3\n"NA",1234.5,10\n',
    "write.csv": CLEAN.replace("group", '""'),
    "write.csv counter": '"","site","y","se"\n"1","Zürich",1.5,0.25\n"4","007",-2,3\n"5","NA",1234.5,10\n',
}


@pytest.mark.parametrize("expected", [("y", "se"), ()])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_one_table_agree(read, spelling, expected):
    assert_clean(read(SPELLINGS[spelling], expected))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("group,y,se\n\n", "no rows of data"),
        ("group,y,se\nA,1,2\n\nB,,2\n", r"line 4 \(B\), column 'y': the value is missing"),
        ('group,y,se\n"A\na",1,2\nB,NA,2\n', r"line 4 \(B\), column 'y': the value is missing"),
        ("Title\ngroup,Y,se\nA,12%,2\n", r"line 3 \(A\), column 'Y': '12%' is not a finite number"),
        ("y,se\n1,2\ninf,2\n", "line 3, column 'y': 'inf' is not a finite"),
        ("y,se\nTRUE,2\nFALSE,2\n", "'TRUE' is not a finite"),
        ("group,y,se\nA,1,2\nB,1,234,5\n", "line 3: the header on line 1 has 3 cells.*this line has 4"),
        ("group,y,se\nA,1,5,2\nB,2,5,3\n", "line 2: .*this line has 4"),
        ("group,y,se,\nA,1,2,\nB,1,234,5\n", "line 3: .*this line has 4"),
        ("group,y,se,year\nA,1,2,1999\nB,2,2000\n", "line 3: .*this line has 3"),
        ("group y se\nA 1 2\nB 2000 1 2\nC 1 2\n", "line 3: .*this line has 4"),
        (LONG + "b,1,2,3\n", "line 302: .*this line has 4"),
        (LONG + "b,1,2,3\nc,1\n", "line 302: .*this line has 4"),
        ('group,y,se\n"A,1,2\n"B,3,4\nC,5,6\n', "line 2: a quote is opened"),
        ('group,y,se\nA,1,2\n"B,3,4\n', "quote"),
        ("group,y,Y ,se\nA,1,2,3\n", "2 columns headed 'y'"),
        ("group,effect,se\nA,1,2\n", "no column 'y'; its headers are 'group', 'effect', 'se'"),
        ("group;y;se\nA;1,234;2\n", "line 2.*'1,234' is ambiguous.*--decimal"),
        ("group;y;se\n1.1;1.234;2\n", "line 2.*'1.234' is ambiguous.*--decimal"),
        ("group;y;se\nA;1.234;0,5\n", "'1.234' is ambiguous"),
        ('group,y,se\nA,"1,234",0.5\n', "'1,234' is ambiguous"),
        ("group\ty\tse\nA\t1,234\t2\n", "'1,234' is ambiguous"),
        (CLEAN.encode("cp1252"), "not UTF-8 text.*--encoding"),
        ((LONG * 10 + "é,1,2").encode("cp1252"), "not UTF-8 text.*--encoding"),
        (CLEAN.encode("utf-16"), "not UTF-8 text.*--encoding"),
        (b"PK\x03\x04 cut short", "cannot be read as a workbook"),
        (b"PAR1 cut short", "cannot be read as a Parquet file"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_trouble_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content).numbers("y")


@pytest.mark.parametrize(
    ("row", "decimal", "value"),
    [
        ("1,234;2", ",", 1.234),
        ("1,234;2", ".", 1234),
        ("1.234;2", ",", 1234),
        ("1.234;2", ".", 1.234),
        ("1,234;0,5", None, 1.234),
        ("1.234;0.5", None, 1.234),
    ],
)
def test_the_decimal_mark_is_stated_or_shown(read, row, decimal, value):
    assert read(f"y;se\n{row}\n", decimal=decimal).numbers("y").tolist() == [value]


def test_a_stated_decimal_mark_is_enforced(read):
    with pytest.raises(InputError, match="not a number when the decimal mark is ','"):
        read("y;se\n1.5;2\n", decimal=",").numbers("y")


def test_floats_keep_every_digit(read):
    values = (np.random.default_rng(0).normal(size=50) * 1e-4).tolist()
    assert read("y\n" + "\n".join(map(repr, values))).numbers("y").tolist() == values


def test_encodings(read):
    assert_clean(read(CLEAN.encode("cp1252"), encoding="cp1252"))
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16"))
    with pytest.raises(InputError, match="not a text encoding"):
        read(CLEAN, encoding="klingon")


def test_mapped_columns(read):
    content = "Report\nSite,Mean Effect,variance\n1.10,2,3\n1.20,x,4\n"
    columns = {"group": "site", "y": "mean effect", "se": "variance"}
    table = read(content, ("y", "se", "variance"), columns=columns)
    assert table.labels() == ["1.10", "1.20"]
    assert " SE" in table and "Site" in table and "variance" not in table
    with pytest.raises(InputError, match=r"line 4 \(1.20\), column 'Mean Effect'"):
        table.numbers("y")
    with pytest.raises(InputError, match="no column 'Deaths'; its headers are 'Site', 'Mean Effect'"):
        read(content, columns={"y": "Deaths"})


def test_labels_come_from_the_one_text_column(read):
    table = read("site,arm,y,se\nA,x,1,2\nB,z,3,4\n")
    assert table.labels() is None
    assert table.labels(exclude=["ARM"]) == ["A", "B"]
    assert read("id,y,se\n010,1,2\n123,3,4\n").labels() == ["010", "123"]
    assert read(",y,se\n0,1,2\n1,3,4\n").labels() is None
    assert read('"y" "se"\n"the \\"A\\" team" 1 2\n').labels() == ['the "A" team']


def test_covariate_types(read):
    table = read("y,dose,arm\n1,10,a\n2,1O,2\n3,30,c\n4,40,\n")
    assert table.column("dose").is_numeric and not table.column("arm").is_numeric
    with pytest.raises(InputError, match=r"line 3.*'1O'"):
        table.numbers("dose")
    with pytest.raises(InputError, match="line 5, column 'arm': the cell is empty"):
        table.texts("arm")


def test_parts_keep_their_lines_and_fail_alone(read):
    parts = read("year,group,Y\n2021,A,1\n1999,B,2\n\n2021,C,3\n1999,D,oops\n").split("year")
    assert list(parts) == ["2021", "1999"]
    assert parts["2021"].numbers("y").tolist() == [1, 3]
    assert parts["2021"].split("group")["C"].numbers("y").tolist() == [3]
    assert parts["1999"].labels() == ["B", "D"]
    with pytest.raises(InputError, match=r"line 6 \(D\)"):
        parts["1999"].numbers("y")
    with pytest.raises(InputError, match=r"line 5 \(C\), column 'Y': too big"), parts["2021"].locating():
        raise RowError(1, "y", "too big")


def test_results_are_the_callers_own(read):
    table = read(CLEAN)
    table.numbers("y")[:] = 0
    assert_clean(table)
    assert table.digest == hashlib.sha256(CLEAN.encode()).hexdigest()


def test_workbooks(workbook):
    assert_clean(read_table(workbook(Empty=[], Data=[[], ["Trials"], ROWS[0], [], *ROWS[1:]])))
    assert_clean(read_table(workbook(Notes=[["Read me"]], Data=ROWS), expected=["y", "se"]))
    path = workbook(First=ROWS, Second=[[], ["group", "y"], [7, "1,5"], [], [8, True]])
    assert_clean(read_table(path, sheet="first"))
    with pytest.raises(InputError, match="'First', 'Second'; choose one with --sheet"):
        read_table(path)
    with pytest.raises(InputError, match="no sheet 'Third'"):
        read_table(path, sheet="Third")
    parts = read_table(path, sheet="Second").split("group")
    assert parts["7"].numbers("y").tolist() == [1.5]
    with pytest.raises(InputError, match=r"row 5 \(8\), column 'y': 'True'"):
        parts["8"].numbers("y")


def test_parquet(tmp_path):
    types = arro3.core.DataType
    columns = {
        "y": arro3.core.Array(Y, types.float64()),
        "se": arro3.core.Array(SE, types.float32()),
        "n": arro3.core.Array([1, None, 3], types.int64()),
        "__index_level_0__": arro3.core.Array(LABELS, types.string()),
    }
    arro3.io.write_parquet(arro3.core.Table.from_pydict(columns), tmp_path / "table.parquet")
    table = read_table(tmp_path / "table.parquet")
    assert_clean(table)
    with pytest.raises(InputError, match=r"row 2 \(007\), column 'n': the value is missing"):
        table.numbers("n")


def test_data_frames():
    frame = pd.DataFrame(ROWS[1:], columns=["site", "Y", "se"])
    for variant in frame, frame.set_index("site"), frame.set_index("site").rename_axis(None):
        assert_clean(read_table(variant))
        assert_clean(read_table(variant.convert_dtypes()))
    assert read_table(frame.set_index(["site", "se"])).labels()[0] == "Zürich / 0.25"
    assert read_table(frame[["Y", "se"]]).labels() is None
    assert read_table(frame).digest == read_table(frame.copy()).digest != read_table(frame[:2]).digest


def test_narrow_and_nullable_types():
    frame = pd.DataFrame({"y": np.uint8([200, 255]), "n": pd.array([1, None], "Int64")})
    assert (2 * read_table(frame).numbers("y")).tolist() == [400, 510]
    with pytest.raises(InputError, match="row 2, column 'n': the value is missing"):
        read_table(frame).numbers("n")


def test_a_file_wins_over_a_bundled_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(read_table("bcg")) == 13
    (tmp_path / "bcg").write_bytes(CLEAN.encode())
    assert_clean(read_table("bcg"))
    with pytest.raises(InputError, match="no file rats; the bundled data sets are bcg"):
        read_table("rats")
