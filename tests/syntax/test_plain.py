"""A saved model is plain DiffSL wherever that can say the same."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import diffsl_lab as dl
from diffsl_lab.syntax import parse
from diffsl_lab.syntax.unparsing import unparse

HEAD = "in { k = 1 } u_i { x = 1, y = 2 } F_i { u_i } "


def saved(text, **data):
    return unparse(parse(HEAD + text, data=data)).removeprefix(HEAD)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("-x^2**-y", "-pow(x, pow(2, -y))"),
        ("(x + 1)^(y) * 2", "pow(x + 1, y) * 2"),
        ("{{n}}^2", "pow(-3, 2)"),
        ("t % 24", "t - 24 * floor(t / 24)"),
        ("2 * mod(t - 1, 2 * k)", "2 * (t - 1 - 2 * k * floor((t - 1) / (2 * k)))"),
        ("u[5 % 2]", "u[5 % 2]"),
        ("hypot(x, y)", "sqrt(pow(x, 2) + pow(y, 2))"),
        ("(x hypot y) + (x inner product y)", "sqrt(pow(x, 2) + pow(y, 2)) + (x * y)"),
        ("min(x, inf)", "min(x, 1e999)"),
        ("x <= y - 1", "heaviside(y - 1 - x)"),
        ("x < y - 1", "1 - heaviside(x - (y - 1))"),
        ("log(x) > 0", "1 - heaviside(min(0 - log(x), 1))"),
        ("piecewise(t >= 1, x, k, y, 0)", "piecewise(t - 1, x, k, y, 0)"),
        ("piecewise(t < 1, x, y)", "piecewise(1 - heaviside(t - 1) - 0.5, x, y)"),
        ("`x`+`u`_i // `x`^2\n", "x+`u`_i // `x`^2\n"),
        ("mod(x, inf) + y % -inf", "mod(x, 1e999) + y % -1e999"),
        ("k == inf", "k == 1e999"),
        ("atan2(y, x^2)", "atan2(y, pow(x, 2))"),
    ],
)
def test_each_addition_has_its_plain_form(text, plain):
    assert saved(f"v {{ {text} }}", n=-3) == f"v {{ {plain} }}"


def test_a_condition_in_stop_keeps_its_direction():
    text = "stop_i { %s > 1 and not`y`, 2 * (%s) }"
    expected = "stop_i { pow(x, 2) > 1 and not y, 2 * (heaviside(x - 1)) }"
    assert saved(text % ("x^2", "x >= 1")) == expected


def test_saved_conditions_agree_on_ties_nans_and_infinities():
    signs = ["<", "<=", ">", ">=", "==", "!=", "and", "or"]
    pairs = [("x", "y"), ("log(x)", "k"), ("x", "inf"), ("-inf", "log(y)")]
    tests = [f"{a} {sign} {b}" for (a, b), sign in itertools.product(pairs, signs)]
    forms = ["{}", "not ({})", "-2 * ({})^2", "piecewise({}, 5, 7)"]
    text = f"v_i {{ {', '.join(form.format(test) for form in forms for test in tests)} }}"
    models = [dl.compile(HEAD + each, backend="interpreter") for each in (text, saved(text))]
    for u in itertools.product([-1.0, 0.0, 1.0, np.e], repeat=2):
        assert_array_equal(*(model.tensor("v", 0, u) for model in models))


def test_a_remainder_by_a_sparse_vector_can_be_loaded_again():
    text = "b_i { (1): 0.75 } v_i { u_i % b_i }"
    for each in (text, saved(text)):
        model = dl.compile(HEAD + each, backend="interpreter")
        assert_array_equal(model.tensor("v"), [np.nan, 0.5])


def test_nested_remainders_do_not_blow_the_text_up():
    assert len(saved(f"v {{ x{' % 7' * 60} }}")) < 10_000


@pytest.mark.parametrize("use", ["v_i { {{v}} }", "v_i { 1 * {{v}} }"])
@pytest.mark.parametrize("entries", [[0.0], [2.0, 0.0], [2.0, 3.0, 0.0], [0.0, 3.0, 0.0]])
def test_a_saved_sparse_vector_keeps_its_structural_zeros(use, entries):
    text = use + " u { 1 } w_i { v_i * log(-u) } F { -u }"
    model = dl.compile(unparse(parse(text, data={"v": sparse.coo_array(np.array(entries))})))
    assert_array_equal(model.tensor("w"), np.where(entries, np.nan, 0))
