"""The IR, Layouts and Profile tabs show nothing false, and say what they leave out."""

import numpy as np
import pytest
from notebook_shell import ask

import diffsl_lab as dl
from diffsl_lab import inspection
from kernel_magics.session import Session
from kernel_magics.static import StaticView
from kernel_magics.widget import Workbench

CODE = {"name": "F", "stage": "llvm", "target": None, "derivative": None, "fused": False}
MODEL = """\
in { k = 2 }
A_ij { (0..40, 0..40): -2, (0, 30): 0.5, (39, 20): 0.25, (17, 3): 4 }
u_i { x = 1, (1:41): c = 1 }
F_i { exp(x) / (1 + exp(x)) - 0.04 * x * x - 7 * k * x, A_ij * c_j }
"""
EDITS = {
    "inverted": ("exp(x) / (1 + exp(x))", "(1 + exp(x)) / exp(x)"),
    "a number": ("0.04", "0.05"),
    "a number that is set up": ("7 * k", "8 * k"),
    "a late constant": ("0.25", "0.26"),
    "a place": ("(17, 3)", "(17, 4)"),
    "a default": ("k = 2", "k = 3"),
}


def diff(new, **choice):
    workbench = Workbench(Session(dl.compile(new), 1, None, {}, previous=dl.compile(MODEL)))
    return ask(workbench, "code", choice=CODE | choice, diff=True, page=0)


def changed(reply):
    lines = (line for line in reply["lines"] if line[2] in ("+", "-"))
    return [sign + "".join(text for _, text in tokens).strip() for tokens, _, sign in lines]


def cell(text):
    return Workbench(Session(inspection.compile_cell(text, "<cell>", {}).model, 1, None, {}))


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("stage", ["loops", "llvm", "asm"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_changes_the_result_shows_in_the_diff(edit, stage, fused):
    assert changed(diff(MODEL.replace(*EDITS[edit]), stage=stage, fused=fused))


def test_a_changed_number_shows_as_data_and_a_comment_as_nothing():
    reply = diff(MODEL.replace("0.04", "0.05"))
    assert changed(reply) == ["-the number 0.04", "+the number 0.05"]
    assert not reply["changes"]["inCode"]
    assert changed(diff(f"/* a comment */\n{MODEL}")) == []


def test_optimised_says_why_it_is_the_same_as_llvm():
    workbench = dl.compile(MODEL).explore(1)
    for fused in (False, True):
        plain, optimised = (
            ask(workbench, "code", choice=CODE | {"stage": s, "fused": fused}, diff=False, page=0)
            for s in ("llvm", "optimized")
        )
        is_same = plain["lines"] == optimised["lines"]
        assert is_same == ("the same as LLVM" in optimised["note"]) == (not fused)


def test_a_lines_code_is_found_on_another_page_in_a_shared_loop_or_in_another_tensor():
    long = " + ".join(f"sin({n} * a)" for n in range(2, 300))
    lines = ["u_i { a = 1, b = 1, c = 1, d = 1, e = 1 }", "g { a * a }", f"F_i {{ {long},"]
    lines += ["2 * b,", "3 * c,", "4 * d,", "tanh(g) }"]
    text = "\n".join(lines)
    workbench, request = dl.compile(text).explore(1), {"choice": CODE, "diff": False, "step": 0}

    def locate(line):
        span = text.index(line), text.index(line) + len(line)
        return ask(workbench, "locate", **request, line=span, offset=None)

    found = locate("tanh(g) }")
    page = ask(workbench, "code", **request, page=found["page"])
    assert found["page"] > 0
    assert "tanh(g)" in {text[slice(*span)] for _, span, _ in page["lines"] if span}
    shared = locate("4 * d,")
    assert shared["isShared"]
    assert text[slice(*shared["span"])] in "2 * b"
    assert locate("g { a * a }")["tensor"] == "g"


def test_a_line_whose_code_is_folded_away_in_a_diff_is_told_so():
    new = MODEL.replace("0.04", "0.05")
    workbench = Workbench(Session(dl.compile(new), 1, None, {}, previous=dl.compile(MODEL)))
    line = new.index("A_ij * c_j"), len(new)
    assert ask(workbench, "locate", choice=CODE, diff=True, step=0, line=line, offset=None)[
        "isFolded"
    ]


def test_values_are_those_of_the_present_inputs_and_start():
    model = dl.compile("in { k = 2 } u { x = 1 } g { k * x + t } F { -g }")
    workbench = model.explore(5, u0={"x": 10}, t0=1)
    values = ask(workbench, "tensor", {"inputs": {"0": 3}}, name="g")["values"]
    assert (values["grid"].tolist(), values["when"]) == ([[31]], "at t = 1")


def test_an_index_that_is_out_of_range_at_the_start_is_explained():
    text = "a_i { 5, 6 } b { a_i[N-1] } u { x = 1 } F { -x } stop_i { x - 0.5, x } reset { b }"
    values = ask(cell(text), "tensor", name="b")["values"]
    assert values["grid"].tolist() == [[5]]
    assert "N = 1" in values["remarks"][0]
    unfinished = cell("a_i { 5, 6 } b { a_i[N-1] }")
    (reason,) = ask(unfinished, "tensor", name="b")["values"]["remarks"]
    assert reason.startswith("It has no values")
    assert reason in repr(StaticView(unfinished._session))


def test_a_tensor_too_large_to_make_dense_shows_its_entries_a_page_at_a_time():
    workbench = cell("A_ij { (0..100000, 0..100000): 2, (99999, 5): -7 }")
    pages = ask(workbench, "tensor", name="A")["values"]["pages"]
    last = ask(workbench, "tensor", name="A", page=pages - 1)["values"]
    assert last["places"][-2:] == ["99999, 5", "99999, 99999"]
    assert last["entries"][-2:].tolist() == [-7, 2]
    assert (last["count"], last["range"]) == (100001, [-7, 2])
    assert "(0, 0): 2, (1, 1): 2" in repr(StaticView(workbench._session))


@pytest.mark.parametrize(
    ("label", "place", "first"),
    [("c", "a label in u, from entry 1", 1), ("k", "parameter vector, 0:1", 2)],
)
def test_a_label_can_be_found_and_shows_its_own_values(label, place, first):
    workbench = dl.compile(MODEL).explore(1)
    row = ask(workbench, "layouts", search=label)["rows"][0]
    assert (row["name"], row["kind"]) == (label, "label")
    assert place in row["memory"]
    values = ask(workbench, "tensor", name=label)["values"]
    assert np.ravel(values.get("grid", values.get("entries")))[0] == first


def test_df_du_itself_is_shown_where_sums_are_kept_as_unknowns():
    model = dl.compile(
        "u_i { (0:40): a = 1, (40:80): b = 2, (80:110): c = 3 } s { a_i } v_i { b_i * s } r { v_i }"
        "F_i { -a_i * s, -b_i * r, -c_i }"
    )
    reply = ask(model.explore(1), "matrices")
    pattern = model.jacobian(0, model.y0()).toarray() != 0
    assert reply["solved"]["shape"] == [112, 112]
    assert reply["rhs"]["cells"].tolist() == pattern.tolist()
    assert reply["rhs"]["entries"] == pattern.sum()


def test_the_profile_is_measured_again_only_when_the_settings_change():
    workbench = dl.compile("in { k = 1 }\nu_i { (0:100): 1 }\nF_i { -k * sin(u_i) }").explore(1)
    first = ask(workbench, "profile")
    assert first["lines"][0][0] == 3
    assert ask(workbench, "profile") == first
    assert ask(workbench, "profile", {"end": 2})["span"] == [0, 2]
