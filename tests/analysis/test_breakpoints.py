"""Which terms the solver is told to search for pulses."""

import math

import pytest

import diffsl_lab as dl


@pytest.mark.parametrize(
    "rates",
    ["F_i { 0, x" + 16 * " * a" + " }", "b { x" + 8 * " * a" + " } F_i { 0, b" + 8 * " * a" + " }"],
    ids=["one block", "two"],
)
def test_a_product_of_waves_is_a_train_of_pulses_even_if_it_starts_with_a_state(rates):
    model = dl.compile(f"u_i {{ x = 1, y = 0 }} a {{ 0.5 - 0.5 * cos(t) }} {rates}")
    end = 300 * 2 * math.pi
    mean = model.solve([end], method="tsit5")["y"][0] / end
    # A pulse that is stepped over costs 1 part in 300.
    assert mean == pytest.approx(math.comb(32, 16) / 4**16, rel=1e-3)
