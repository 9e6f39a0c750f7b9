"""Files as people and spreadsheets save them give the same numbers, or a message with the line."""

import openpyxl
import pytest
from numpy.testing import assert_array_equal

from diffsl_lab.tables import numbers, read_table

NAN = float("nan")


def read(path, is_header="t".__eq__):
    return {name: numbers(column, name) for name, column in read_table(path, is_header)}


def check(table):
    assert list(table) == ["t", "conc µg"]
    assert_array_equal(list(table.values()), [[0, 0.5, 2], [1.25, NAN, 1.125]])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "t,conc µg\n0,1.25\n0.5,\n2,1.125",
        "t;conc µg\r\n0;1,25\r\n0,5;NA\r\n2;1,125\r\n;\r\n",
        "sep=;\nt;conc µg;\n0;1.25;\n0.5;.;\n2;1.125;\n",
        "# t, as sampled, by us\nt,conc µg\n0,1.25\n0.5,\n2,1.125\n```",
        "# t,conc µg\n0,1.25\n0.5,nan\n2,1.125",
        "t\tconc µg\n0\t1.25\n0.5\n2\t1.125\n",
        't   "conc µg"\n  0  1.25\n0.5  NA\n  2  1.125 \n',
        '"t", "conc µg"\n"0", "1,25"\n"0,5", ""\n"2", "1,125"\n',
        "Study 7; first of two, as sent\n\nt,conc µg\n0,1.25\n# redone\n0.5,#N/A\n\n2,1.125\n",
        ",t,conc µg\n0,0,1.25\n1,0.5,\n,t,conc µg\n2,2,1.125\n",
    ],
)
def test_text_in_any_dialect_gives_the_same_table(tmp_path, text, encoding):
    (path := tmp_path / "data.csv").write_bytes(text.encode(encoding))
    check(read(path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t;y\n1;1,234\n2;5", "line 2 of data.csv has '1,234', in which a comma may"),
        ("t;y\n1;1.234,5", "line 2 of data.csv has '1.234,5'"),
        ("t;y\n0,5;2\n1;1.234", "line 2 of data.csv has '0,5' but line 3 .* '1.234'"),
        ("t,y\n0,1\n1,2,5", "line 3 of data.csv has '5' beyond the last header"),
        ("t,y\nh,mg\n1,2", "'h' in line 2 of data.csv"),
        ("t,y\n1,2\n\nmean,2", "'mean' in line 4 of data.csv"),
        ("t,y\n0,1\n#1,2", "line 3 of data.csv starts with '#1', which may be a label"),
        ("\n\n", "data.csv is empty"),
        ("PK\x03\x04 cut short", "no Excel workbook"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(tmp_path, text, message):
    (path := tmp_path / "data.csv").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=message):
        read(path)


def test_labels_may_start_as_comments_do(tmp_path):
    (path := tmp_path / "data.csv").write_text("id,t\n#1,0\n# lost\n#2,1", encoding="utf-8")
    assert read_table(path) == [("id", ["#1", "#2"]), ("t", ["0", "1"])]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_the_table_is_found_in_a_workbook(tmp_path):
    rows = [
        ["Study 7"],
        [],
        [None, "t", "conc µg"],
        [None, 0, "1,25"],
        [None, 0.5],
        [None, 2, 1.125],
    ]
    workbook(path := tmp_path / "data.xlsx", notes=[["by", "the lab"]], data=rows)
    check(read(path))


def test_a_merged_cell_stands_for_each_of_its_rows(tmp_path):
    book = workbook(path := tmp_path / "data.xlsx", data=[["id", "t"], [7, 0], [None, 1]])
    book["data"].merge_cells("A2:A3")
    book.save(path)
    assert_array_equal(read(path)["id"], [7, 7])


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"a": [["t"], [1]], "b": [["t"], [2]]}, "tables on the sheets 'a', 'b'"),
        ({"a": [["t", "y"], [1, "=2*A2"]]}, r"'=2\*A2' in row 2 of data.xlsx"),
        ({"a": [["t", "y"], [1, "#DIV/0!"]]}, "'#DIV/0!' in row 2 of data.xlsx"),
    ],
)
def test_a_workbook_that_leaves_doubt_is_refused(tmp_path, sheets, message):
    workbook(path := tmp_path / "data.xlsx", **sheets)
    with pytest.raises(ValueError, match=message):
        read(path)
