"""What the widget answers its front end, with no browser."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from notebook_shell import ask

import diffsl_lab as dl
from benchmarks import problems
from diffsl_lab import inspection
from kernel_magics import session
from kernel_magics.session import Session
from kernel_magics.widget import Workbench

DECAY = "in { k = 2, idle = 1 }\nu { x = 1 }\nF { -k * x }\n"
CODE = {"name": "F", "stage": "llvm", "target": None, "derivative": None, "fused": False}


def visit_every_tab(workbench):
    tensors = ask(workbench, "layouts", search="")
    replies = [
        tensors,
        *(ask(workbench, "tensor", name=row["name"]) for row in tensors["rows"][-3:]),
        *(ask(workbench, view) for view in ("solution", "controls", "matrices", "kernels")),
        ask(workbench, "solution", maps=True, log_time=True, log_values=True),
        ask(workbench, "solver", log_time=None),
        ask(workbench, "equations", start=0),
        ask(workbench, "tree", node=0, start=0),
        ask(workbench, "source", offset=len(workbench.model.ast.source.text) // 2),
        ask(workbench, "code", choice=CODE | {"stage": "loops"}, diff=False, page=0),
    ]
    assert [reply["error"] for reply in replies if "error" in reply] == []
    return replies


def test_a_slider_changes_the_curve_and_python_can_read_it_back():
    workbench = dl.compile(DECAY).explore(1)
    (panel,) = ask(workbench, "solution", {"inputs": {"0": 3}, "end": 2, "rtol": 1e-9})["panels"]
    assert panel["t"][-1] == 2
    np.testing.assert_allclose(panel["curves"][0], np.exp(-3 * panel["t"]), atol=1e-7)
    assert workbench.params == {"k": 3, "idle": 1}
    assert ask(workbench, "solution", {"reset": True})["atStart"]


def test_a_refused_setting_changes_nothing():
    workbench = dl.compile(DECAY).explore(1)
    assert "positive" in ask(workbench, "solution", {"inputs": {"0": 3}, "rtol": 0})["error"]
    with pytest.raises(ValueError, match="did you mean 'k'"):
        workbench.params = {"kk": 1}
    assert workbench.params == {"k": 2, "idle": 1}


def test_a_runaway_solve_is_cut_short(monkeypatch):
    workbench = dl.compile("u_i { x = 1, v = 0 } F_i { v, -x }").explore(1, max_steps=10**12)
    monkeypatch.setattr(session, "perf_counter", iter(range(0, 10**9, 1000)).__next__)
    assert "cut short" in ask(workbench, "solution", {"end": 1e12})["failure"]
    assert ask(workbench, "solution", {"end": 1})["failure"] is None


def test_sensitivities_are_scaled_and_ranked():
    workbench = dl.compile(DECAY).explore(1, rtol=1e-9)
    reply = ask(workbench, "sensitivities", output=None, on_page=[], scaled=True, log_time=False)
    t, curves = reply["panels"][0]["t"], reply["panels"][0]["curves"]
    np.testing.assert_allclose(curves[0], -2 * t * np.exp(-2 * t), atol=1e-6)
    assert [(each["name"], each["influence"] > 0) for each in reply["ranking"]] == [
        ("k", True),
        ("idle", False),
    ]


def test_the_solver_tab_accounts_for_every_step():
    reply = ask(dl.compile(DECAY).explore(3), "solver", log_time=False)
    ends, sizes, *_ = reply["taken"]
    assert len(sizes) == reply["stats"]["steps"]
    assert len(reply["rejected"][0]) == reply["stats"]["rejected"]
    np.testing.assert_allclose(np.cumsum(sizes), ends)


def test_the_equations_follow_the_sliders():
    rows = ask(dl.compile(DECAY).explore(1), "equations", {"inputs": {"0": 3}}, start=0)["rows"]
    k, idle = (row for row in rows if row["section"] == "Inputs")
    assert "<mn>3</mn>" in k["right"][0]
    assert (k["remark"], idle["remark"]) == ("changed from its default, 2", "")


def test_spy_plots_show_the_patterns():
    model = dl.compile(problems.load("robertson_dae").source)
    reply = ask(model.explore(1), "matrices")
    assert reply["rhs"]["cells"].tolist() == np.ones((3, 3)).tolist()
    assert reply["mass"]["cells"].tolist() == np.diag([1, 1, 0]).tolist()
    reply = ask(
        dl.compile(f"A_ij {{ (0, 2): 7, (1, 0): 8 }} {DECAY}").explore(1), "tensor", name="A"
    )
    assert reply["spy"]["cells"].tolist() == [[0, 0, 1], [1, 0, 0]]
    assert reply["values"]["grid"].tolist() == [[0, 0, 7], [8, 0, 0]]


@pytest.mark.parametrize("stage", ["loops", "llvm", "optimized", "asm"])
def test_the_ir_tab_shows_what_python_does(stage):
    model = dl.compile(DECAY)
    reply = ask(model.explore(1), "code", choice=CODE | {"stage": stage}, diff=False, page=0)
    lines = ["".join(text for _, text in tokens) for tokens, *_ in reply["lines"]]
    assert lines[: reply["length"]] == model.ir("F", stage).splitlines()
    assert "-k * x" in {DECAY[slice(*span)] for _, span, _ in reply["lines"] if span}


def test_the_diff_shows_the_edit_and_not_the_renumbering():
    before, after = (dl.compile(DECAY.replace("-k * x", f)) for f in ("k * x", "k * (x / k)"))
    workbench = Workbench(Session(after, 1, None, {}, previous=before))
    lines = ask(workbench, "code", choice=CODE, diff=True, page=0)["lines"]
    changed = [sign + dict(tokens)["keyword"] for tokens, _, sign in lines if sign in ("+", "-")]
    assert changed == ["-fmul", "+fdiv", "+fmul"]


def test_markup_in_a_model_stays_text(tmp_path):
    path = tmp_path / "<b>&.tns" if tmp_path.as_posix().startswith("/") else tmp_path / "&.tns"
    path.write_text("1 2.5\n")
    text = f"v_i {{ (0:9): read('{path}') }}\nu {{ x = 1 }}\nF {{ log(-x /* <b> */) + v[0] }}"
    workbench = dl.compile(text).explore(1)
    assert "<b>" in ask(workbench, "solution")["failure"]
    bundle = workbench._repr_mimebundle_()[0]
    assert "/* <b> */" in bundle["text/plain"]
    assert "text/html" not in bundle
    for row in ask(workbench, "equations", start=0)["rows"]:
        tags = ElementTree.fromstring(f"<math>{row['left']}{''.join(row['right'])}</math>").iter()
        assert all(tag.tag.startswith("m") for tag in tags)


LARGE = {
    "long sum": lambda: "u { x = 1 } F { " + " - ".join(["x / 3000"] * 3000) + " }",
    "deep nest": lambda: "u { x = 1 } F { -" + "abs(" * 1500 + "x" + ")" * 1500 + " }",
    "many states": lambda: "u_i { (0:100000): 1 } s { u_i } F_i { -u_i * s / 1e5 }",
    "many inputs": lambda: "in_i { (0:5000): p = 1 } u { x = 1 } F { -p_i * x / 5000 }",
    "many times": lambda: "u_i { x = 1, v = 0 } F_i { 3000 * v, -3000 * x }",
    "no start": lambda: "u { x = log(-1) } F { -x }",
}


@pytest.mark.parametrize("name", LARGE)
def test_every_view_of_an_awkward_model_is_small(name):
    workbench = dl.compile(LARGE[name]()).explore(1, rtol=1e-3)
    replies = visit_every_tab(workbench)
    replies.append(
        ask(workbench, "sensitivities", output=0, on_page=[0], scaled=True, log_time=None)
    )
    assert max(reply["size"] for reply in replies) < 300_000
    assert re.search("no inputs|^$", replies[-1].get("error", ""))


def test_windows_on_a_long_text_hold_all_of_it():
    text = "".join(f"a{n} {{ {n} /* é😀\n */ }}\n" for n in range(400))
    excerpts, offset, seen = inspection.Excerpts(dl.compile(text + DECAY)), 0, []
    while offset < len(text):
        window = excerpts.around(offset)
        for number, tokens in window["lines"]:
            for _, at, piece in tokens:
                assert (text + DECAY).startswith(piece, at)
                assert number == 1 + (text + DECAY).count("\n", 0, at)
                seen.append(piece)
        offset = window["end"]
    assert "".join(seen).startswith(text.replace("\n", ""))
