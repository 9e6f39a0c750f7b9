"""The derivative rules against high-precision calculus, and Jacobians that must stay sparse."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffsl_lab as dl

BACKENDS = pytest.mark.parametrize("backend", ["llvm", "interpreter"])
TRUTHS = {
    **{name: getattr(mpmath, name) for name in "sin cos tan sinh cosh tanh exp expm1 erf".split()},
    **{name: getattr(mpmath, name) for name in "log log10 log1p sqrt sigmoid".split()},
    **{f"arc{name}": getattr(mpmath, f"a{name}") for name in "sin cos tan sinh cosh tanh".split()},
}


@BACKENDS
def test_each_rule_matches_the_derivative_in_high_precision(backend):
    points = [(name, 1.7 if name == "arccosh" else 0.7) for name in TRUTHS]
    blocks = ", ".join(f"{name}(u[{at}])" for at, (name, _) in enumerate(points))
    model = dl.compile(f"u_i {{ (0:{len(points)}): 1 }} F_i {{ {blocks} }}", backend=backend)
    with mpmath.workdps(40):
        expected = [float(mpmath.diff(TRUTHS[name], x)) for name, x in points]
    assert_allclose(model.jacobian(0, [x for _, x in points]).diagonal(), expected, rtol=1e-14)


@BACKENDS
@pytest.mark.parametrize("exponent", [-1, 0, 0.5, 1, 2, 3, 4])
def test_a_small_literal_power_keeps_the_values_and_slopes_of_pow(backend, exponent):
    x = np.array([-np.inf, -2.5, -0.0, 0.0, 1e-200, 0.3, 7.0, 1e200, np.inf, np.nan])
    text = f"in {{ y = {exponent} }} u_i {{ (0:10): 1 }} F_i {{ pow(u_i, %s) }}"
    literal, general = (dl.compile(text % y, backend=backend) for y in (exponent, "y"))
    with np.errstate(all="ignore"):
        expected = np.array([np.power(np.longdouble(each), exponent) for each in x], float)
    expected[0] = np.inf if exponent == 0.5 else expected[0]
    assert_allclose(literal.rhs(0, x), expected, rtol=5e-16)
    ordinary = [3, 5, 6] if exponent != -1 else [1, 5, 6]
    slopes = [model.jvp(0, x, np.ones(10))[ordinary] for model in (literal, general)]
    assert_allclose(*slopes, rtol=1e-15)


@BACKENDS
def test_an_exact_zero_hides_an_infinite_slope_in_every_sweep(backend):
    model = dl.compile("u_i { x = 1, y = 1 } a { log(x) } F_i { a + y, y }", backend=backend)
    assert_array_equal(model.jvp(0, [0, 1], [0, 2]), [2, 2])
    assert_array_equal(model.vjp(0, [0, 1], [0, 2]), [0, 2])


@BACKENDS
@pytest.mark.parametrize("copies", [1, 12], ids=["alone", "in shared loops"])
def test_a_tangent_that_cancels_to_zero_hides_an_infinite_slope_too(backend, copies):
    entries = ["arccos(y / x)", "arcsin(x - y + 1)", "arccosh(x / y)"] * copies
    model = dl.compile(
        f"u_i {{ x = 1, y = 1, (2:{len(entries)}): 0 }} F_i {{ {', '.join(entries)} }}",
        backend=backend,
    )
    assert bool(model._core.compiled.lowered.guests) == (copies > 1)
    u, along_x = np.full(len(entries), 2.0), np.eye(len(entries))[0]
    assert_array_equal(model.jvp(0, u, np.ones(len(entries))), 0)
    assert_array_equal(model.jvp(0, u, along_x), np.inf)


def test_sensitivities_can_start_at_the_edge_of_a_domain():
    # The angle depends on y / x alone, which k does not change. So both states are linear in k.
    model = dl.compile("in { k = 2 } u_i { x = k, y = k } F_i { x, -y * arccos(y / x) }")
    solution = model.solve([0.5], sensitivities=True, rtol=1e-9, atol=1e-9)
    assert_allclose(solution.sens[0], solution.y / 2, rtol=1e-6)


def test_constants_and_states_get_the_same_bits_from_each_function():
    x = np.random.default_rng(0).uniform(0.01, 0.99, 37)
    names = [name for name in TRUTHS if name != "arccosh"]
    calls = ", ".join(f"{name}(%s_i)" for name in names)
    text = (
        f"c_i {{ {{{{x}}}} }} u_i {{ c_i }} F_i {{ u_i }} folded_i {{ {calls.replace('%s', 'c')} }}"
    )
    model = dl.compile(text + f" out_i {{ {calls.replace('%s', 'u')} }}", data={"x": x})
    assert_array_equal(model.out(0, x), model.tensor("folded"))


NARROW = {
    "a total": ("s { u_i } F_i { -u_i * s }", lambda u: -np.diag(u.sum() + 0 * u) - u[:, None]),
    "a chain": (
        "s { u_i } v_i { u_i * s } r { v_i * u_i } F_i { r * u_i }",
        lambda u: np.eye(len(u)) * u.sum() * (u @ u) + np.outer(u, u @ u + 2 * u * u.sum()),
    ),
    "a renamed total": (
        "s { u_i * u_i } g_i { 2 * s, s * s } F_i { g[0] + g[1] * u_i }",
        lambda u: np.eye(len(u)) * (u @ u) ** 2 + 4 * u + np.outer(u, 4 * (u @ u) * u),
    ),
}


@BACKENDS
@pytest.mark.parametrize("name", NARROW)
def test_a_narrow_intermediate_keeps_the_solvers_jacobian_sparse(backend, name):
    text, jacobian = NARROW[name]
    u = np.random.default_rng(1).uniform(0, 0.01, 300)
    model = dl.compile("u_i { (0:300): 1 } " + text, backend=backend)
    assert_allclose(model.jacobian(0, u).toarray(), jacobian(u), rtol=1e-12)
    pattern = model._core.compiled.sparsity("rhs")
    assert 300 < pattern.size <= 303
    assert len(pattern.indices) < 8 * 300


def test_work_follows_the_pattern_and_not_the_shape():
    n = 200_000
    text = f"""W_ij {{ (0..{n - 1}, 1..{n}): 1, ({n - 1}, {n - 1}): 0 }}
    u_i {{ (0:{n}): 1 }} F_i {{ W_ij * log(u_j - u_i) }}"""
    u = np.arange(n) * 2.0
    model = dl.compile(text)
    assert_allclose(model.rhs(0, u), np.r_[np.full(n - 1, np.log(2)), 0])
    assert model.jacobian(0, u).nnz == 2 * (n - 1)
