"""Powers, conditions, `mod`, `atan2`, `hypot`, `inf`, quoted names, and tables of inputs."""

import itertools
import math
import operator
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffsl_lab as dl
from diffsl_lab.syntax import spell

ODE = "u { x = 0.5 } F { -x }\n"
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def value(text, before=""):
    model = dl.compile(f"{before} {ODE} v {{ {text} }}", backend="interpreter")
    return float(model.tensor("v", 2.0, [0.5]))


@pytest.mark.parametrize(
    "text",
    [
        "-2**2",
        "2**3**2",
        "2**-1 * 3",
        "-x**-t**2",
        "3 * x**2 / 4",
        "7 % 3 * 2",
        "-7 % 3",
        "7.5 % -2",
        "1 + 2 < 2 * 2",
        "not x > 1",
        "not -x > 1",
        "not not t",
        "not (x) == 3",
        "x > 1 or t > 1 and x < 0",
        "not x > 1 and t > 5",
        "(x < 1) + (t < 3) * 2",
        "(x < 1) == (t < 3)",
        "x < inf",
        "-inf < x",
    ],
)
def test_an_expression_means_what_it_does_in_python(text):
    expected = float(eval(text, {"x": 0.5, "t": 2.0, "inf": math.inf}))
    assert value(text) == value(text.replace("**", "^")) == pytest.approx(expected, rel=1e-15)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 and -3", 1),
        ("0 or x", 1),
        ("0 or 0 * x", 0),
        ("mod(-7, 3)", 2),
        ("hypot(3e200, 4e200)", math.hypot(3e200, 4e200)),
        ("atan2(-0, -1)", -math.pi),
        ("atan2(x, -t)", math.atan2(0.5, -2)),
        ("piecewise(x > 1, 5, 7)", 7),
        ("piecewise(0, 5, 7)", 5),
        ("piecewise(x > 1, log(-1), -1, 2, t == 2, 3, 4)", 3),
        ("piecewise(-1, 1, x < 0, 2, -1, 3, 0, 4, 5)", 4),
        ("piecewise((not x), 5, 7)", 7),
        ("heaviside(x - 1) + (x >= 1)", 0),
    ],
)
def test_value(text, expected):
    assert value(text) == expected


@pytest.mark.parametrize("backend", ["llvm", "interpreter"])
def test_comparisons_are_exact_for_every_kind_of_double(backend):
    numbers = [0.0, -0.0, 5e-324, 1.0, np.nextafter(1, 2), -1e308, 1e308, np.inf, -np.inf, np.nan]
    a, b = np.array([*itertools.product(numbers, repeat=2)]).T
    blocks = ", ".join(f"a_i {sign} b_i" for sign in COMPARISONS)
    text = "u_i { (0:100): p = 0, (100:200): q = 0 } a_i { p_i } b_i { q_i } F_i { u_i }"
    model = dl.compile(f"{text} c_i {{ {blocks} }}", backend=backend)
    expected = np.concatenate([compare(a, b) for compare in COMPARISONS.values()])
    assert_array_equal(model.tensor("c", 0, np.r_[a, b]), expected)


def test_the_new_words_are_still_names():
    names = "and { 2 } or { 3 } not { 5 } inf { 7 } mod { 11 } hypot { 13 }"
    assert value("not - and * or + inf + mod(mod, or) + hypot", names) == 5 - 6 + 7 + 2 + 13
    assert value("and and or or not", names) == 1
    assert value("not (not - 5)", names) == 1
    assert value("w[0] + not[1]", "not_i { 1, 4 } w_i { not_i }") == 5


def test_an_index_still_truncates():
    assert value("w[(0 - 1) % 2 + 1]", "w_i { 3, 4, 5 }") == 3


def test_a_placeholder_may_hold_a_power():
    text = "u_i { (0:{{n ** 2}}): {{2 ** -n + n % 2}} } F_i { u_i }"
    assert dl.compile(text, data={"n": 3}, backend="interpreter").y0().tolist() == [1.125] * 9


@pytest.mark.parametrize("backend", ["llvm", "interpreter"])
def test_atan2_hypot_and_mod_have_their_derivatives(backend):
    text = "u_i { x = 0, y = 0, z = 0 } F_i { atan2(y, x), hypot(x, y), x % y }"
    model = dl.compile(text, backend=backend)
    for x, y in [(3, 4), (-3, 4), (-3, -4), (7, -2), (3, -0.0)]:
        r2 = x * x + y * y
        expected = [[-y / r2, x / r2], [x / r2**0.5, y / r2**0.5], [1, -(x // (y or 1))]]
        rows = 3 if y else 2
        assert_allclose(model.jacobian(0, [x, y, 0]).toarray()[:rows, :2], expected[:rows], 1e-15)
    assert not model.jacobian(0, [0, 0, 0]).toarray()[:2].any()


def test_conditions_on_time_are_breakpoints_with_their_derivatives():
    model = dl.compile("""
        in_i { width = 0.01, period = 24 }
        u_i { (0:4): 0 }
        F_i {
          t % period < width,
          piecewise(t > 50 and not t >= 50 + width, 1, 0),
          floor(t) == 3 or floor(t) > 98,
          atan2(t - period, -1e9) / pi,
        }""")
    solution = model.solve([100.0], sensitivities=True, rtol=1e-9, atol=1e-11)
    assert_allclose(solution.y[:, 0], [0.05, 0.01, 2, 52], rtol=1e-6)
    assert_allclose(solution.sens[:, :, 0], [[5, 1, 0, 0], [0, 0, 0, -2]], atol=1e-6)


TABLE = "in_i { (0:4): Y = 1, k = 2 } X_i { 0, 1, 3, 4 } u_i { (0:9): x = 0 }"


@pytest.mark.parametrize("backend", ["llvm", "interpreter"])
def test_the_values_of_a_table_may_be_inputs(backend):
    model = dl.compile(f"{TABLE} F_i {{ interp1d(X_k, k * Y_k, x_i) }}", backend=backend)
    knots, values = [0, 1, 3, 4], np.array([0.3, -1, 0.7, 2])
    x = np.array([-np.inf, -1, 0.25, 1, 2.5, 3, 3.5, 4, 9])
    assert_allclose(model.rhs(0, x, {"Y": values}), np.interp(x, knots, 2 * values), rtol=1e-15)
    slopes = model.jacobian(0, x, {"Y": values}).diagonal()
    assert_allclose(slopes, [0, 0, -2.6, 1.7, 1.7, 2.6, 2.6, 0, 0], rtol=1e-14)
    assert np.isnan(model.rhs(0, np.full(9, np.nan))).all()


def test_a_table_of_inputs_has_its_sensitivities_and_no_spike_is_missed():
    text = "in_i { (0:4): Y = 0 } X_i { 0, 50, 50.01, 50.02 } u { 0 } F { interp1d(X_k, Y_k, t) }"
    model, options = dl.compile(text), {"rtol": 1e-9, "atol": 1e-11}
    solution = model.solve([100.0], {"Y": [0, 0, 3, 0]}, sensitivities=True, **options)
    assert_allclose(solution.y, [[0.03]], rtol=1e-6)
    assert_allclose(solution.sens[:, 0, 0], [25, 25.005, 0.01, 49.985], rtol=1e-6)


@pytest.mark.parametrize("later", ["v { nope }", "v { 1 @ 2 }"])
def test_a_later_fault_does_not_hide_that_of_a_table(later):
    with pytest.raises(dl.CompileError) as caught:
        dl.compile(f"{TABLE} F_i {{ interp1d(-X_k, X_k, x_i) }}\n{later}")
    assert [found.line for found in caught.value.diagnostics] == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "F_i { interp1d(-X_k, X_k, x_i) } v { nope }",
        "F_i { interp1d(-X_k, k * Y_k, x_i) + nope }",
        "F_i { interp1d(-X_k, X_k, nope) }",
        "F_i { interp1d(-X_k, X_k, x_i), 1 }",
        "v { nope } F_i { interp1d(-X_k, X_k, x_i) }",
        "s_i { (1): 1 } F_i { interp1d(-X_k, X_k, x_i) } v_i { 1 / s_i }",
        "v { interp1d(-X_k, X_k, t) }",
    ],
)
def test_nor_does_any_other_independent_fault(text):
    with pytest.raises(dl.CompileError) as caught:
        dl.compile(f"{TABLE} {text}")
    messages = [found.message for found in caught.value.diagnostics]
    assert sorted("strictly increasing" in message for message in messages) == [False, True]


def test_the_knots_of_a_table_of_inputs_must_increase():
    with pytest.raises(dl.CompileError, match="strictly increasing"):
        dl.compile(f"{TABLE} F_i {{ interp1d(-X_k, Y_k, x_i) }}")


@pytest.mark.parametrize(
    "condition",
    [
        "x > 1",
        "x <= t",
        "not x >= 1",
        "not (x < 1 or t > 1)",
        "x >= 1 and t < 1 or k == 0 and x > t",
        "k and x != 1",
        "floor(t) >= 1 and not not x > 0",
    ],
)
def test_the_solver_sees_a_condition_in_stop_as_a_margin(condition):
    text = f"in {{ k = 0 }} u {{ x = 0 }} F {{ 1 }} stop_i {{ x, hit = {condition}, x == 1 }}"
    model = dl.compile(text, backend="interpreter")
    core = model._core
    assert core.checked.directed.tolist() == [False, True, False]
    for t, x, k in itertools.product([0.0, 1.0, 2.0], repeat=3):
        expected = bool(eval(condition, {"x": x, "t": t, "k": k, "floor": math.floor}))
        assert model.tensor("hit", t, [x], [k]) == expected
        assert (core.points.value("stop", core.point(t, [x], [k], 0))[1] >= 0) == expected


def test_quoted_names_are_ordinary_whatever_they_hold():
    names = ["k_on", "t", "F", "N", "pi", "u", "in", "out", "a b[0]", "`F`", "x−y // }", "not"]
    inputs = ", ".join(f"{spell(name)} = {at}" for at, name in enumerate(names))
    model = dl.compile(
        f"""in_i {{ {inputs} }} u_i {{ (0:2): `c d` = 1 }} `M`_i {{ 2 * `c d`_i }}
        F_i {{ `t` * t + `F` * `M`_i + `pi` * pi + `c d`[1] + `k_on` }}""",
        backend="interpreter",
    )
    assert list(model.param_names) == names
    assert list(model.state_names) == ["c d[0]", "c d[1]"]
    params = {"t": 3, "F": 5, "pi": 7, "k_on": 11}
    assert_allclose(model.rhs(2, [1, 2], params), 6 + 5 * np.array([2, 4]) + 7 * np.pi + 2 + 11)
    assert model.tensor("M", 0, [1, 2]).tolist() == [2, 4]
    assert model.tensor("F", 0, [1, 2]) == 2
    assert value("`k` + j", "k { 1 } `j` { 2 }") == 3


def warned(text):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dl.compile(text, backend="interpreter")
    return "\n".join(str(warning.message) for warning in caught)


NET = "W_ij { (0:3, 0:3): 1 } w_i { 1, 2, 3 } u_i { (0:3): x = 1 } F_i { x_i }"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (ODE + "on { t > 1 } v { piecewise(on, 1, 2) }", "`on != 0`"),
        (ODE + "c_i { 3, on = t > 1 } v { piecewise(1 - on, 1, 2) }", "takes any number ≥ 0"),
        (ODE + "v { piecewise((t > 1) * (x > 1), 1, 2) }", "takes any number ≥ 0"),
        (ODE + "v { heaviside(t > 1) }", "leave `heaviside` out"),
        (ODE + "on { x > 1 } stop { on }", "as the whole entry"),
        ("u_i { S = 9, I = 1 } F_i { -S * I / N, S * I / N }", "`N { 1000 }`"),
        ("`N` { 10 } u { 1 } F { u / N }", "in backticks"),
        (ODE + "A_i { (0:2): read('empty.tns') }", "holds no entries"),
        (NET + "y_i { tanh(W_ij * x_j) }", "outside `tanh(W_ij * x_j)`"),
        (NET + "y_i { -2 * max(0, W_ij * x_j - w_i) }", "outside `max("),
        (NET + "y { sigmoid(w_i * x_i + 1) }", "outside `sigmoid("),
        (NET + "y_i { W_ij * x_j > 0 }", "outside `W_ij * x_j > 0`"),
    ],
)
def test_a_trap_gets_a_warning(text, says, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.tns").write_text("# nothing\n", encoding="utf-8")
    assert says in warned(text)


@pytest.mark.parametrize(
    "text",
    [
        ODE + "on { t > 1 } v { piecewise(on != 0, 1, not on, 2, on - 0.5, 3, 4) }",
        ODE + "c_i { level = 3, t > 1 } v { heaviside(level) + heaviside(t - 2 * (x > 1)) }",
        "N { 10 } u { 1 } F { u / N }",
        "u { 1 } F { N } stop { t - 1 } reset { u }",
        NET + "y_i { W_ij * tanh(x_j) }",
        NET + "y_i { W_ij * sin(x_j - x_i) }",
        NET + "y { sin(w_i * t) }",
        NET + "y { (w_i * x_i)^2 }",
        NET + "y_i { w_j * exp(W_ij * x_j) }",
        NET + "S_ij { tanh(W_ij * x_j) } y_i { S_ij }",
    ],
)
def test_what_is_no_trap_gets_none(text):
    assert not warned(text)


@pytest.mark.parametrize("backend", ["llvm", "interpreter"])
def test_mod_has_the_bits_of_python(backend):
    grid = np.r_[np.arange(-30, 30) / 10, 1.7e9, -1e-20, 1e-320]
    a, b = (x.ravel() for x in np.meshgrid(grid, [0.1, -0.1, 0.3, 1 / 3, 0.7, 24, 1e-5]))
    text = "b_i { {{b}} } u_i { (0:{{n}}): x = 0 } F_i { mod(x_i, b_i) }"
    model = dl.compile(text, data={"b": b, "n": len(b)}, backend=backend)
    assert model.rhs(0, a).tolist() == [x % y for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert value("mod(1, 0.1)") == 1 % 0.1
