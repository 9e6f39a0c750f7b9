"""Ways in which solvers are known to let their users down. The answers are closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl

DAE = "dudt_i { dx = 0, dz = 0 } M_i { dx, 0 }"
TIGHT = {"rtol": 1e-9, "atol": 1e-11}


LATER = ("vern9", "rodas5p", "auto")


@pytest.fixture(params=["bdf", "tsit5", *(pytest.param(m, marks=pytest.mark.slow) for m in LATER)])
def method(request):
    return request.param


def total(y):
    return y.sum(), np.ones_like(y)


def test_a_short_pulse_is_not_stepped_over(method):
    model = dl.compile("u { x = 0 } F { 20 * heaviside(t - 7) * heaviside(7.05 - t) }")
    assert_allclose(model.solve([10], method=method).y, [[1]], rtol=1e-12)


def test_a_narrow_event_window_is_found(method):
    model = dl.compile("u { s = 0 } F { 1 } stop { (s - 700) * (701 - s) }")
    assert model.solve(1000, method=method).t[-1] == pytest.approx(700, rel=1e-12)


def test_max_step_is_honoured_and_finds_a_window_that_nothing_announces(method):
    model = dl.compile("u { s = 0 } F { 1 } stop { max(-1, 1 - 20 * abs(s - 70)) }")
    solution = model.solve(100, max_step=0.05, method=method)
    assert solution.t[-1] == pytest.approx(69.95)
    assert np.diff(solution.t).max() <= 0.05 * (1 + 1e-9)


def test_a_stop_before_the_first_output_time_gives_one_column(method):
    solution = dl.compile("u { x = 2 } F { -1 } stop { x }").solve([5], method=method)
    assert_allclose(solution.t, [2])
    assert_allclose(solution.y, [[0]], atol=1e-12)


def test_a_dose_at_the_start_does_not_fire_and_is_noted():
    solution = dl.compile("u { x = 0 } F { -x } stop { t } reset { x + 5 }").solve([1])
    assert solution.y[0, 0] == 0
    assert not solution.events
    assert "stop[0] is zero at the start" in solution.notes[0]


def test_an_empty_time_span(method):
    model = dl.compile("u { x = 3 } F { -x }")
    assert model.solve([0, 0], method=method).y.tolist() == [[3, 3]]
    assert model.solve(0, method=method).y.tolist() == [[3]]


def test_backwards_in_time(method):
    model = dl.compile("u { x = 0 } F { t } out_i { t, x }")
    solution = model.solve([0.5, 0], t0=1, method=method)
    assert_allclose(solution.y, [[0.5, 0], [-0.375, -0.5]], atol=1e-9)


def test_a_start_that_is_not_finite_names_the_state():
    with pytest.raises(dl.SolveError, match="initial value of `y`") as caught:
        dl.compile("u_i { x = 1, y = log(-1) } F_i { -x, -y }").solve(1)
    assert caught.value.solution.stats.steps == 0


def test_a_singularity_fails_promptly_with_the_solution_so_far(method):
    with pytest.raises(dl.SolveError, match="singularity") as caught:
        dl.compile("u { x = 0 } F { 1 / (1 - t) }").solve([0.5, 2], method=method)
    assert caught.value.t == pytest.approx(1)
    assert caught.value.solution.stats.steps < 5000
    assert_allclose(caught.value.solution.y, [[math.log(2)]], rtol=1e-4)


def test_a_state_that_dips_below_zero_is_explained_and_the_advice_works(method):
    source = "u_i { c = 1, y = 0 } F_i { -c - 1e-12, pow(%s, 1.5) }"
    with pytest.raises(dl.SolveError, match=r"(?s)pow\(c, 1.5\).*pow\(max\(c, 0\), 1.5\)"):
        dl.compile(source % "c").solve([100], method=method)
    guarded = dl.compile(source % "max(c, 0)").solve([100], method=method)
    assert guarded.y[1, 0] == pytest.approx(2 / 3, rel=1e-4)


def test_an_inconsistent_start_is_mended():
    model = dl.compile(f"u_i {{ x = 2, z = 1 }} {DAE} F_i {{ -x, z - x * x * x }}")
    assert_allclose(model.solve([0]).y, [[2], [8]])


def test_no_consistent_start_names_the_equation():
    with pytest.raises(dl.SolveError, match=r"Equation 2 \(`F\[1\]`"):
        dl.compile(f"u_i {{ x = 1, z = 1 }} {DAE} F_i {{ -x, z * z + 1 }}").solve(1)


def test_a_constraint_need_not_be_in_the_row_of_its_state():
    model = dl.compile(
        "u_i { z = 0, x = 1 } dudt_i { dz = 0, dx = 0 } M_i { dx, 0 } F_i { -x, z - 2 * x }"
    )
    assert_allclose(model.solve([1], **TIGHT).y[:, 0], [2 / math.e, 1 / math.e], rtol=1e-7)


def test_pow_at_base_zero(method):
    model = dl.compile("in { n = 0.5 } u_i { c = 0, y = 0 } F_i { 1, pow(c, n) } out { y }")
    solution = model.solve([1], sensitivities=True, method=method, **TIGHT)
    assert_allclose([solution.y[0, 0], solution.sens[0, 0, 0]], [2 / 3, -4 / 9], rtol=1e-7)


def test_an_algebraic_sensitivity_at_the_start():
    model = dl.compile(
        f"in {{ a = 1 }} u_i {{ x = 1, z = 0 }} {DAE} F_i {{ -a * x, z - a * x }} out {{ z }}"
    )
    assert_allclose(model.solve([0, 1], sensitivities=True, **TIGHT).sens, [[[1, 0]]], atol=1e-7)


def test_the_adjoint_with_a_sample_on_an_event(method):
    model = dl.compile("in { k = 1 } u { x = 1 } F { -k * x } stop { t - 1 } reset { x + 1 }")
    _, gradient = model.gradient([1, 2], total, method=method, **TIGHT)
    assert_allclose(gradient, [-2 / math.e - 2 / math.e**2], rtol=1e-7)


def test_a_stop_carries_the_derivative_of_its_time(method):
    model = dl.compile("in { q = 0.7 } u { x = 0 } F { 1 } stop { x - q }")
    solution = model.solve([0.5, 1], sensitivities=True, method=method)
    assert_allclose(solution.events[0].dt_dp, [1])
    # The last column moves with the event, so it is the derivative of the number returned.
    assert_allclose(solution.sens, [[[0, 1]]], atol=1e-12)
    assert_allclose(model.gradient([0.5, 1], total, method=method)[1], [1])


def test_an_input_inside_a_switch(method):
    model = dl.compile("in { d = 2 } u { x = 0 } F { 10 * heaviside(d - t) }")
    assert_allclose(model.solve([3], sensitivities=True, method=method).sens, [[[10]]])
    assert_allclose(model.gradient([3], total, method=method)[1], [10])


def test_an_input_in_the_mass_matrix(method):
    model = dl.compile("in { m = 2 } u { x = 1 } dudt { dx = 0 } M { m * dx } F { -x }")
    exact = math.exp(-0.5) / 4
    assert_allclose(model.solve([1], sensitivities=True, method=method, **TIGHT).sens, exact)
    assert_allclose(model.gradient([1], total, method=method, **TIGHT)[1], exact)
