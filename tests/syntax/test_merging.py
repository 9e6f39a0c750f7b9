"""Merging new definitions into a model's text."""

import pytest

from diffsl_lab.errors import CompileError
from diffsl_lab.syntax.merging import merge

MODEL = "// decay\nk { 1 } // per hour\n\nu { x = 1 }\nF { -k * x }\n"

CASES = {
    "replace": (MODEL, "k { 2 }", "// decay\nk { 2 }\n\nu { x = 1 }\nF { -k * x }\n"),
    "add": (MODEL, "# shown\nout { x } # too", MODEL + "# shown\nout { x } # too\n"),
    "nothing new": (MODEL, "", MODEL),
    "nothing old": ("", MODEL, MODEL),
    "an addition moves up to its first use": (
        "u { x = 1 }\nF { -x }\nout { x }\n",
        "a { 1 }\nb { a }\nspare { 3 }\nF { -b * x }",
        "u { x = 1 }\na { 1 }\nb { a }\nF { -b * x }\nout { x }\nspare { 3 }\n",
    ),
    "a label is a dependency": (
        "k { 1 }\nu { x = 1 }\nF { -k * x }\n",
        "k { x }",
        "u { x = 1 }\nk { x }\nF { -k * x }\n",
    ),
    "indices are no part of the name": (
        "u { 1 } F { u }",
        "u_i { 1, 2 }",
        "u_i { 1, 2 }\nF { u }\n",
    ),
    "the input list goes first": ("k { 1 }\n", "in = [k]", "in = [k]\nk { 1 }\n"),
    "the input list is replaced": ("in = [a]\na { 1 }\n", "in = []", "in = []\na { 1 }\n"),
    "placeholders stay": (
        "a { {{p}} }",
        "b_i { (0:{{n}}): a }",
        "a { {{p}} }\nb_i { (0:{{n}}): a }\n",
    ),
    "a cycle is left to be reported": ("a { 1 }\nb { a }\n", "a { b }", "a { b }\nb { a }\n"),
    "so is a double definition": ("a { 1 }\n", "a { 2 }\na { 3 }", "a { 2 }\na { 3 }\n"),
}


@pytest.mark.parametrize(("old", "new", "merged"), CASES.values(), ids=CASES)
def test_merge(old, new, merged):
    assert merge(old, new) == merged
    assert merge(merged, new) == merged


def test_a_long_chain_is_ordered_without_recursion():
    chain = [f"a{k + 1} {{ a{k} }}\n" for k in range(2000)]
    assert merge("", "".join(reversed(chain))) == "".join(chain)


def test_a_syntax_error_has_its_line_in_the_new_text():
    with pytest.raises(CompileError) as caught:
        merge(MODEL, "a { 1 }\nb { 2x }")
    assert caught.value.line == 2
