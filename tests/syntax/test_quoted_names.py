"""A quoted name may hold any printable text, and stays text in all that we write."""

import csv
import pickle
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl
from diffsl_lab import cli, inspection
from diffsl_lab.syntax import spell
from diffsl_lab.syntax.merging import merge

INPUT, STATE, TENSOR = r"$\k$ */ #error ??/", '_<b>"x",</b>&amp; %0 é', "llvm.0 {{a}} `; \\"
K, X, V = map(spell, (INPUT, STATE, TENSOR))
TEXT = f"""
in_i {{ {K} = 2, `F` = 1 }}
u_i {{ {X} = 1, `t` = 0, `u` = 0, `N` = 5 }}
{V} {{ {K} * {X} }}
`out` {{ 2 * `t` }}
F_i {{ -{V}, `F`, `out`, 0 }}
"""


@pytest.fixture(scope="module")
def model():
    return dl.compile(TEXT)


def test_python_finds_the_quoted_name_before_the_languages_own(model):
    solution = model.solve([1.0], {"F": 3}, rtol=1e-9, sensitivities=["F"])
    solution = pickle.loads(pickle.dumps(solution))
    found = [solution[name][0] for name in ("t", "u", "N", "out", "F")]
    assert_allclose(found, [3, 3, 5, 6, 3], rtol=1e-6)
    assert_allclose(solution.sensitivity("out", "F"), [2], rtol=1e-6)
    assert [name for name, layout in model.layouts.items() if layout.name != name] == []


@pytest.mark.parametrize("stage", ["loops", "llvm", "optimized", "asm"])
def test_the_compilers_stages_can_be_shown(model, stage):
    for fused in (False, True):
        assert "llvm.0" in "".join(
            inspection.code_listing(model, TENSOR, stage, None, None, fused).lines
        )
    assert "no code" not in model.ir("F (special)", stage)


def test_an_exported_header_compiles(model, tmp_path):
    model.export(tmp_path / "m.ll")
    header = (tmp_path / "m.h").read_text(encoding="utf-8")
    assert header.index("*/") > header.index("Outputs:")
    if compiler := shutil.which("cc"):
        subprocess.run(
            [compiler, "-Wall", "-Werror", "-fsyntax-only", tmp_path / "m.h"], check=True
        )


def test_csv_keeps_each_name_in_one_column(model, tmp_path, capsys):
    model.save(tmp_path / "m.ds")
    cli.main(["solve", str(tmp_path / "m.ds"), "--time", "1", "--set", f"{INPUT}=1"])
    header, *rows = csv.reader(capsys.readouterr().out.splitlines())
    assert header[1:] == model.state_names
    assert {len(row) for row in rows} == {len(header)}


def test_a_plot_shows_the_names_as_they_are(model):
    solution = model.solve(1.0, sensitivities=True)
    for axes, name in ((solution.plot(), STATE), (solution.plot_sensitivities(), INPUT)):
        axes.figure.canvas.draw()
        texts = axes.figure.findobj(lambda artist: hasattr(artist, "get_text"))
        assert any(name in text.get_text().replace(r"\$", "$") for text in texts)


def test_equations_hold_no_other_markup(model):
    for row in inspection.equations(model):
        tags = ElementTree.fromstring(f"<math>{row.left}{''.join(row.right)}</math>").iter()
        assert all(tag.tag.startswith("m") for tag in tags)


def test_merging_tells_a_quoted_name_from_a_special_tensor():
    merged = merge("`F` { 1 }\nu { 1 }\nF { `F` * `k` }\n", "`F` { 2 }\nk { 3 }\n")
    assert merged == "`F` { 2 }\nu { 1 }\nk { 3 }\nF { `F` * `k` }\n"
