"""However a short pulse in time is written, the solver does not step over it."""

import pytest

import diffsl_lab as dl


@pytest.mark.parametrize(
    ("rate", "area"),
    [
        ("max(0, 1 - 20 * abs(t - 7))", 0.05),
        ("max(0, min(t - 7, 7.1 - t))", 0.0025),
        ("interp1d(X_k, Y_k, t)", 0.03),
        ("sign(t - 7) - sign(t - 7.01)", 0.02),
        ("copysign(1, t - 7) - copysign(1, t - 7.01)", 0.02),
        ("piecewise(t - 7.01, 0, t - 7, 3, 0)", 0.03),
        ("sign(max(0, t - 99))", 1),
    ],
)
@pytest.mark.parametrize("method", ["bdf", "tsit5"])
def test_a_pulse_is_integrated(rate, area, method):
    tables = "X_i { 0, 7, 7.01, 7.02, 50 } Y_i { 0, 0, 3, 0, 0 }"
    model = dl.compile(f"{tables} u {{ x = 0 }} F {{ {rate} }}")
    assert model.solve([100], method=method).y[0, 0] == pytest.approx(area, rel=1e-4)


def test_an_input_that_moves_a_sign_change_has_its_jump_in_the_sensitivity():
    model = dl.compile("in { d = 2 } u { x = 0 } F { sign(d - t) }")
    assert model.solve([3], sensitivities=True).sens[0, 0, 0] == pytest.approx(2)
