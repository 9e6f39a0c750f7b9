"""Each mistake in names and shapes gets one diagnostic, at its cause, with the fix."""

import re
import warnings

import numpy as np
import pytest

import diffsl_lab as dl

ODE = "u { x = 1 }\n"
PAIR = "u_i { x = 1, y = 2 }\n"


@pytest.mark.parametrize(
    ("source", "line", "column", "says"),
    [
        (ODE + "F { ln(x) }", 2, 5, "write `log`"),
        (ODE + "F { atan(x) }", 2, 5, "write `arctan`"),
        (ODE + "F { Exp(x) }", 2, 5, "did you mean `exp`?"),
        (ODE + "F { x(1 - x) }", 2, 5, "put `*` or a comma"),
        (ODE + "F { sin() }", 2, 5, "1 argument, not 0"),
        (ODE + "F { e^(-t) }", 2, 5, "`exp(x)`"),
        (ODE + "F { arctan2(x, 1) }", 2, 5, "write `atan2`"),
        (ODE + "F { x(t) }", 2, 5, "write `x` alone"),
        (ODE + "F { -x(t - 1) }", 2, 6, "delays are not supported"),
        (ODE + "F { delay(x, 1) }", 2, 5, "delays are not supported"),
        (ODE + "F { randn() }", 2, 5, "stochastic equations are not supported"),
        (ODE + "F { normal(0, 1) }", 2, 5, "stochastic equations are not supported"),
        ("`k_on` { 2 }\n" + ODE + "F { k_on }", 3, 5, "defined in backticks"),
        ("`k_on`_i { 1, 2 }\n" + ODE + "F { `k_on` }", 3, 5, "write ``k_on`_i`"),
        (ODE + "F_i { (0, 0): x }", 2, 7, "has 2 extents, but `F` has 1 index"),
        (ODE + "F { `t` }", 2, 5, "leave them out"),
        ("`pi` { 3 }\npi { 4 }\n" + ODE + "F { x }", 2, 1, "could not tell them apart"),
        (PAIR + "F_i { u_i }\nstop { u_i > 3 }", 3, 8, "write `stop_i`"),
        (PAIR + "F_i { interp1d(u_k, u_k, t), 0 }", 2, 16, "knots of `interp1d` must be constant"),
        (PAIR + "X_i { 0, 1 }\nF_i { interp1d(X_k, u_k, t), 0 }", 3, 21, "may not change"),
        (ODE + "F { min(x) }", 2, 5, "`min(a, b)`"),
        (ODE + "F { piecewise(x, 1) }", 2, 5, "odd number"),
        ("decay { 2 }\n" + ODE + "F { -decai * x }", 3, 6, "did you mean `decay`?"),
        (ODE + "F { time }", 2, 5, "did you mean `t`?"),
        (ODE + "F { -k * x }\nk { 2 }", 2, 6, "definition on line 3"),
        ("k_a { 0.5 }\nk_b { 2 }\n" + ODE + "F { -k_a * x }", 2, 1, "write `kb`"),
        ("kel { 0.5 }\n" + ODE + "F { -k_el * x }", 3, 6, "write `kel`"),
        ("in { k = 1 }\n" + ODE + "F { -k_el * x }", 3, 6, "`kel`"),
        (PAIR + "F_i { 1, 2, 3 }", 2, 1, "length 3, but `u` has length 2"),
        (PAIR + "F_i { 1 }", 2, 1, "each state: x, y"),
        (PAIR + "F_i {\n x\n -y\n}", 2, 1, "comma missing before line 4"),
        ("F { 96485 }\n" + PAIR + "F_i { x / F, y }", 3, 1, "reserved for the right-hand side"),
        ("M { 2 }\n" + ODE + "F { -x / M }", 1, 1, "reserved for the mass matrix"),
        (PAIR + "F { -u_i }", 2, 1, "write `F_i`"),
        ("a_i { 1, 2, 3 }\n" + PAIR + "F_i { a_i * u_i }", 3, 13, "length 3 in `a` but length 2"),
        ("in { k = t }\n" + ODE + "F { k }", 1, 1, "may not depend on the time"),
        (
            "a { nope }\nb { a }\nc_i { b, d = b }\n" + ODE + "F { d }",
            1,
            5,
            "`nope` is not defined",
        ),
    ],
)
def test_a_mistake_gets_one_diagnostic_with_its_fix(source, line, column, says):
    with pytest.raises(dl.CompileError) as caught:
        dl.compile(source)
    error = caught.value
    assert (len(error.diagnostics), error.line, error.column) == (1, line, column), str(error)
    assert says in str(error)
    assert "^" in str(error)


def test_independent_faults_are_reported_together_earliest_first():
    source = (
        "s_i { (1): 1 }\nq_i { 1 / s_i }\nu_i { x = 1, y = 2 }\nF_i { ln(x),\n z }\nout { x[4] }"
    )
    with pytest.raises(dl.CompileError) as caught:
        dl.compile(source)
    assert [diagnostic.line for diagnostic in caught.value.diagnostics] == [2, 4, 5, 6]


@pytest.mark.parametrize(
    ("source", "lines", "names"),
    [
        (ODE + "F { gamma(\nnope) }", [2, 3], ["gamma"]),
        (ODE + "F { a * x +\nb * a +\npow(b) }", [2, 3, 4], ["a"]),
        (ODE + "F { interp1d(X_k,\n1, q) }", [2, 3], ["X"]),
        (ODE + "M {\ndx }\nF { x }", [2, 3], ["M", "dudt"]),
        (PAIR + "s_i { (1): 1 }\nF_i { s_i +\n1 / s_i }", [4], ["s_i"]),
        (ODE + "X_i { 0, 0 }\nF { interp1d(X_k, X_k, x) }", [3], ["interp1d", "X_k"]),
        (ODE + "X_i { 0, 1 }\nY_i { 0 }\nF { interp1d(X_k, Y_k, x) }", [4], ["X_k", "Y_k"]),
        (ODE + "a { 1 }\nF { interp1d(a, 2, x) }", [3], ["interp1d", "a"]),
        (ODE + "X_i { 0, 0 } s_i { (1): 0 }\nF { s_i * interp1d(X_k, X_k, x) }", [3], ["X_k"]),
        (ODE + "dudt { dx = 0 }\nrate { 2 * dx }\nF { rate }", [4], ["F", "dudt", "rate"]),
    ],
)
def test_the_earliest_fault_comes_first_and_names_what_is_involved(source, lines, names):
    with pytest.raises(dl.CompileError) as caught:
        dl.compile(source)
    diagnostics = caught.value.diagnostics
    assert [diagnostic.line for diagnostic in diagnostics] == lines
    assert all(f"`{name}`" in diagnostics[0].message for name in names)


@pytest.mark.parametrize(
    ("source", "says"),
    [
        (PAIR + "A_ij { (0:2, 0:2): 1 }\nF_i { A_ij * u_j + u_i }", "`u_i` is added 2 times"),
        (PAIR + "A_ij { (0:2, 0:2): -2, (0:1, 1:2): 1 }\nF_i { A_ij * u_j }", "`..` in place"),
        ("k_el { 0.5 }\n" + ODE + "F { -k_el * x }", "write `kel`"),
        (PAIR + "F_i { dydt = x, dxdt = y }", "`dydt` is entry 0 of `F`, but `y` is entry 1"),
        (PAIR + "F_i { y\n -x, x }", "comma"),
    ],
)
def test_a_likely_mistake_gets_one_warning(source, says):
    with pytest.warns(dl.ModelWarning) as caught:
        dl.compile(source)
    assert len(caught) == 1
    assert says in str(caught[0].message)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "source",
    [
        PAIR + "A_ij { (0:2, 0:2): 0, (0, 1): 1 }\nF_i { A_ij * (u_j + u_i) }",
        PAIR + "A_ij { (0, 1): 1, (1, 1): 0 }\nF_i { A_ij * u_j + A_ji * u_j }",
        PAIR + "F_i { dxdt = y, dydt = x }",
    ],
)
def test_ordinary_models_get_no_warning(source):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert dl.compile(source).rhs(0, [1, 2]).shape == (2,)


def test_an_entry_set_on_a_diagonal_gets_no_advice_about_ranges():
    with pytest.warns(dl.ModelWarning, match="later one wins$"):
        dl.compile(PAIR + "A_ij { (0..2, 0..2): -2, (0, 0): -1 }\nF_i { A_ij * u_j }")


def test_an_index_that_N_takes_out_of_range_raises_only_then():
    model = dl.compile("g_i { 5, 7 }\nu { 1 }\nF { g[6 / (3 - N) - 2] }")
    assert [model.rhs(0, [1], N=mode)[0] for mode in (0, 1)] == [5, 7]
    with pytest.raises(IndexError, match="with N = 2, position 4 is out of range for `g`"):
        model.rhs(0, [1], N=2)
    with pytest.raises(IndexError, match="with N = 3, the index of `g` divides by zero"):
        model.rhs(0, [1], N=3)


@pytest.mark.parametrize(
    ("source", "state", "says"),
    [
        ("a_i { u_i - 2 }\nF_i { 1 + pow(a_i, 1.5) }", [3, 1], "pow\\(-1, 1.5\\) = nan\n.*:3:11"),
        ("r { 1 / (x - y) }\nF_i { x, 2 * r }", [2, 2], "this is 1 / 0 = inf\n.*:2:5"),
        ("F_i { piecewise(x, log(-x), sqrt(x)), y }", [-4, 2], "sqrt\\(-4\\) = nan"),
        ("k { arccosh(0.5) }\nm { 2 * k }\nF_i { -m * u_i }", [1, 1], "arccosh\\(0.5\\) = nan"),
        ("a_i { 1, 0 }\nF_i { u_i * log(a_i) }", [1, 1], "log\\(0\\) = -inf"),
        ("s { log(u_i) }\nF_i { s, s }", [3, 0], "log\\(0\\) = -inf"),
    ],
)
def test_a_nan_is_traced_to_the_expression_that_made_it(source, state, says):
    compiled = dl.compile(PAIR + source)._core.compiled
    explanation = compiled.explain_nonfinite("rhs", 0.0, np.array(state, float), np.zeros(0), 0)
    assert re.search(says, explanation), explanation


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("a { nope }\nu { 1 }\nF { u @ 2 }", [1, 3]),
        ("u { 1 }\nF { -k * u }\nk = 2", [3]),
        ("in = [k]\nu { 1 }\nreset { 0 }\nstop { u @ 2 }\nk { 1 }", [4]),
    ],
)
def test_a_syntax_error_hides_no_earlier_fault_and_causes_none(source, lines):
    with pytest.raises(dl.CompileError) as caught:
        dl.compile(source)
    assert [diagnostic.line for diagnostic in caught.value.diagnostics] == lines


def test_inputs_of_different_shapes_are_pointed_to_the_input_list():
    rest = "u { 1 } F { W_ij * V_ji }"
    with pytest.raises(dl.CompileError, match=r"start the model with `in = \[W, V\]`"):
        dl.compile("in_ij { (0:2, 0:3): W = 1, (2:5, 0:2): V = 2 }" + rest)
    model = dl.compile("in = [W, V] W_ij { (0:2, 0:3): 1 } V_ij { (0:3, 0:2): 2 }" + rest)
    assert [value.shape for value in model.params.values()] == [(2, 3), (3, 2)]
