"""However its files were saved, a model gives the same result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl

MODEL = "// 5 µg at 37 °C\nA_ij { (0:2, 0:2): read('a.tns') }\nu_i { 1, 0 }\nF_i { A_ij * u_j }\n"
TABLE = "# été\n1 2 1\n2 1 -1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_tabs_blank_lines_and_windows_line_ends(tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    for name, text in (("m.ds", MODEL), ("a.tns", TABLE)):
        untidy = text.replace(" ", "\t").replace("\n", " \r\n\r\n")
        (tmp_path / name).write_bytes(untidy.encode(encoding))
    assert_allclose(dl.load("m.ds").solve([1]).y[:, 0], [np.cos(1), -np.sin(1)], rtol=1e-4)

    (tmp_path / "m.ds").write_bytes(
        MODEL.replace("u_j", "w_j").replace("\n", "\r\n").encode(encoding)
    )
    with pytest.raises(dl.CompileError, match=r"m\.ds:4:14"):
        dl.load("m.ds")
