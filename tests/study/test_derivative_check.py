"""The check of derivatives passes right ones, and catches wrong ones."""

import numpy as np
import pytest

import diffsl_lab as dl
from benchmarks import problems
from diffsl_lab.solver import Solver


@pytest.mark.parametrize("name", ["robertson_dae", "bouncing_ball", "pk_dosing", "neural_ode(16)"])
def test_three_methods_agree(name):
    problem = problems.load(name)
    check = dl.compile(problem.source).check_derivatives(problem.t_eval[-1], problem.params)
    assert check.ok, check
    assert len(check.names) == min(len(problem.params), 20)


def test_times_after_a_terminal_event_are_left_out():
    model = dl.compile("in_i { k = 1, zero = 0 } u { x = 1 } F { zero - k * x } stop { x - 0.5 }")
    assert model.check_derivatives(5).ok
    assert model.check_derivatives([0.3, 5], inputs=["zero"]).ok


@pytest.mark.parametrize(("method", "field"), [("gradient", "grad"), ("solve", "sens")])
def test_a_derivative_wrong_by_one_in_a_hundred_is_caught(monkeypatch, method, field):
    right = getattr(Solver, method)

    def wrong(*args):
        result = right(*args)
        if (derivative := getattr(result, field)) is not None:
            derivative[1] *= 1.01
        return result

    monkeypatch.setattr(Solver, method, wrong)
    check = dl.compile(problems.load("lotka_volterra").source).check_derivatives(5)
    assert not check.ok and "do NOT all agree" in repr(check)
    assert np.flatnonzero(check.errors > check.tolerance).tolist() == [1]


def test_at_a_kink_one_side_must_agree():
    model = dl.compile("in { lag = 0 } u { g = 100 } F { -g * heaviside(t - lag) }")
    check = model.check_derivatives([1, 2])
    assert check.ok and "value of `lag`: the derivative is that from" in check.notes[0]


def test_differences_across_jumps_are_not_believed():
    model = dl.compile("in { a = 1 } u { x = heaviside(a - 1) + 2 * heaviside(1 - a) } F { -x }")
    check = model.check_derivatives([1, 2])
    assert not check.ok and "do not settle" in check.notes[0]


FAST_DECAY = "in { k = 1e4 } u { x = 1 } F { -k * x }"


@pytest.mark.parametrize(("t0", "sign"), [(-1, 1), (1000, 1), (0, -1)])
def test_an_early_change_is_seen_wherever_the_solve_starts(t0, sign):
    model = dl.compile(FAST_DECAY)
    check = model.check_derivatives(t0 + 5 * sign, {"k": 1e4 * sign}, t0=t0)
    # The weights are about 1, and some times come while k t is: there dx/dk is about 1 / (e k).
    assert check.ok and not check.notes and abs(check.forward[0]) > 1e-5


def test_outputs_below_atol_raise_no_alarm_and_get_a_note():
    check = dl.compile(FAST_DECAY).check_derivatives([1, 2])
    assert check.ok and "proves little" in check.notes[0]


def test_a_wrong_derivative_of_tiny_outputs_does_not_pass_under_atol():
    model = dl.compile("in { k = 1 } u_i { x = 1e-10, v = 0 } F_i { v, -k * x }")
    rough, fine = (model.check_derivatives([1, 2, 3], atol=atol) for atol in (1e-12, 1e-21))
    assert fine.ok and not rough.ok
