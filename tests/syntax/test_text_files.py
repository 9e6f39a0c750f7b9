"""Model and FROSTT files, as people save them."""

import codecs

import pytest

from diffsl_lab.syntax import read_text
from diffsl_lab.syntax.frostt import read_frostt

TEXT = "k { 1 } // 5 µg at 37 °C\n\nu { 2 }\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1"]
)
def test_every_way_of_saving_gives_the_same_text(tmp_path, encoding, ending):
    path = tmp_path / "m.ds"
    path.write_bytes(TEXT.replace("\n", ending).encode(encoding))
    assert read_text(path) == TEXT


def test_a_file_past_the_limit_is_refused(tmp_path):
    path = tmp_path / "m.ds"
    path.write_bytes(TEXT.encode("utf-32"))
    assert read_text(path, limit=len(TEXT)) == TEXT
    with pytest.raises(ValueError, match=r"m\.ds` is too large"):
        read_text(path, limit=len(TEXT) - 1)


def test_frostt_entries_come_in_row_major_order_from_zero(tmp_path):
    path = tmp_path / "a.tns"
    text = "# i j value\r\n2 1 \u22122.5\r\n\r\n1\t3  4 # é\r\n1 2 0\r\n"
    path.write_bytes(codecs.BOM_UTF16_BE + text.encode("utf-16-be"))
    coords, values = read_frostt(path, (2, 3))
    assert coords.tolist() == [[0, 0, 1], [1, 2, 0]]
    assert values.tolist() == [0, 4, -2.5]


def test_a_frostt_file_may_be_empty(tmp_path):
    (tmp_path / "a.tns").write_text("# nothing\n")
    coords, values = read_frostt(tmp_path / "a.tns", (2, 3))
    assert (coords.shape, values.shape) == ((2, 0), (0,))


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("1 2", "expected 3 fields"),
        ("1,2,3", "expected 3 fields"),
        ("1.0 2 3", "'1.0' is not a coordinate"),
        ("1 2 3,5", "'3,5' is not a finite number"),
        ("1 2 nan", "not a finite number"),
        ("0 2 3", "count from 1"),
        ("1 4 3", "beyond the block"),
        ("2 2 3", r"entry \(2, 2\) is repeated from line 2"),
    ],
)
def test_a_bad_frostt_line_is_named(tmp_path, line, says):
    (tmp_path / "a.tns").write_text(f"# head\n2 2 1\n\n{line}\n1 1 1\n")
    with pytest.raises(ValueError, match=rf"a\.tns`, line 4: .*{says}"):
        read_frostt(tmp_path / "a.tns", (2, 3))


@pytest.mark.parametrize(
    ("name", "says"),
    [("absent.tns", "no such file"), ("a.csv", "ends in `.tns`"), ("folder.tns", "not a file")],
)
def test_an_unreadable_frostt_file_is_named(tmp_path, name, says):
    (tmp_path / "folder.tns").mkdir()
    with pytest.raises(ValueError, match=f"{name}`.*{says}"):
        read_frostt(tmp_path / name, (2,))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.ds").open("wb") as file:
        file.truncate(2**31)  # A hole, which takes no room.
    with pytest.raises(ValueError, match="too large"):
        read_text(tmp_path / "huge.ds")
