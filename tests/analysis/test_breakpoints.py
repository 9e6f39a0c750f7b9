"""Which terms the solver is told to search for pulses."""

import math

import pytest

import diffsl_lab as dl
from diffsl_lab.analysis import analyse
from diffsl_lab.analysis.breakpoints import may_pulse
from diffsl_lab.kernels.gathering import FEWEST_BLOCKS
from diffsl_lab.syntax import parse


@pytest.mark.parametrize(
    "rates",
    [
        "F_i { 0, x" + 16 * " * a" + " }",
        "b { x" + 8 * " * a" + " } F_i { 0, b" + 8 * " * a" + " }",
        "F_i { 0, pow(pow(x * a, 4), 4) }",
        "b { x * a / 4 + 3 * x * a / 4 } F_i { 0, b" + 15 * " * b" + " }",
    ],
    ids=["one block", "two", "powers", "sums"],
)
def test_a_product_of_waves_is_a_train_of_pulses_even_if_it_starts_with_a_state(rates):
    model = dl.compile(f"u_i {{ x = 1, y = 0 }} a {{ 0.5 - 0.5 * cos(t) }} {rates}")
    end = 300 * 2 * math.pi
    mean = model.solve([end], method="tsit5")["y"][0] / end
    # A pulse that is stepped over costs 1 part in 300.
    assert mean == pytest.approx(math.comb(32, 16) / 4**16, rel=1e-3)


@pytest.mark.parametrize(
    ("term", "is_searched"),
    [
        ("a * a", True),
        ("-(x * a) / 2 * a", True),
        ("a * (a * x)", True),
        ("pow(x * a, 4)", True),
        ("(x * a + x) * a", True),
        ("abs(x * a) * a", True),
        ("pow(x + a, 4)", False),
        ("x * a", False),
        ("a * x * x", False),
        ("a * (x - a)", False),
    ],
)
def test_a_product_is_searched_if_both_its_sides_have_a_wave_as_a_factor(term, is_searched):
    checked = analyse(parse(f"u {{ x = 1 }} a {{ cos(t) }} F {{ {term} }}"))
    nodes = checked.special("F").blocks[0].nodes
    assert may_pulse(nodes, nodes[-1], is_constrained=False) == is_searched


@pytest.mark.parametrize(
    "term",
    ["x * a * a * a", "abs(x - 1) - 2 * abs(x - 2) + abs(x - 3)"],
    ids=["product", "tent"],
)
def test_a_term_is_searched_among_many_scalars_as_it_is_among_few(term):
    def searched(count):
        states = "".join(f", z{k} = 1" for k in range(count))
        rates = "".join(f", -z{k} * z{(k + 1) % count}" for k in range(count))
        text = f"u_i {{ x = 1{states} }} a {{ cos(t) }} F_i {{ {term}{rates} }}"
        return dl.compile(text)._core.compiled.size("pulse")

    assert searched(4 * FEWEST_BLOCKS) == searched(1) > 0
