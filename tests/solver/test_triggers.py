"""Entries of `stop` that coincide, that are comparisons, or that are many."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl


def fired(sol):
    return [(pytest.approx(event.t), event.index) for event in sol.events]


def test_each_of_several_entries_has_its_reset_and_its_own_derivative():
    model = dl.compile("""
        in_i { a = 1, b = 1 } u_i { x = 0, y = 0 } F_i { 1, 1 }
        stop_i { t - a, t - b } reset_i { x * (N != 0), y * (N != 1) } out_i { x, y, N }
    """)
    sol = model.solve([3], sensitivities=True)
    assert fired(sol) == fired(model.solve([3])) == fired(model.solve([1])) == [(1, 1), (1, 0)]
    assert_allclose(sol.y[:, 0], [2, 2, 0])
    assert_allclose(sol.sens[:, :2, 0], -np.eye(2), atol=1e-12)
    assert_allclose(model.gradient([3], lambda y: (0, [[1], [2], [0]]))[1], [-1, -2])


def test_a_comparison_fires_only_when_it_becomes_true():
    model = dl.compile(
        "u_i { x = 0, n = 0 } F_i { cos(t), 0 } stop { x > 0.5 } reset_i { x, n + 1 }"
    )
    times = [event.t for event in model.solve([14], rtol=1e-9).events]
    assert_allclose(times, np.pi / 6 + 2 * np.pi * np.arange(3), rtol=1e-6)


@pytest.mark.parametrize(("condition", "shown"), [("t >= 5", 1), ("t > 5", 0)])
def test_an_output_follows_the_reset_if_the_comparison_is_true_there(condition, shown):
    model = dl.compile(f"u {{ x = 0 }} F {{ 0 }} stop {{ {condition} }} reset {{ x + 1 }}")
    assert model.solve([5, 6]).y.tolist() == [[shown, 1]]


def test_a_jump_fires_a_comparison_each_time_and_a_plain_entry_gets_a_note():
    text = "u_i { x = 0, n = 0 } F_i { -x, 0 } stop { %s } reset_i { x, n + 1 }"
    doses = {"t": [1, 10, 20], "to": "x", "amount": 1}
    assert fired(dl.compile(text % "x > 0.5").solve([30], doses=doses)) == [
        (1, 0),
        (10, 0),
        (20, 0),
    ]
    assert "carries stop[0]" in dl.compile(text % "x - 0.5").solve([30], doses=doses).notes[0]


@pytest.mark.parametrize("floor", ["h < 0", "h <= 0"])
def test_a_ball_does_not_fall_through_a_comparison(floor):
    model = dl.compile(
        f"u_i {{ h = 2, v = 0 }} F_i {{ v, -9.8 }} stop {{ {floor} }} reset_i {{ h, -0.8 * v }}"
    )
    with pytest.raises(dl.SolveError, match="pile up"):
        model.solve([10])


def test_resets_that_set_each_other_off_for_ever_fail():
    model = dl.compile("u { x = 0 } F { 1 } stop_i { x > 1, x < -1 } reset { 4 * N - 2 }")
    with pytest.raises(dl.SolveError, match="set each other off"):
        model.solve([3])


@pytest.mark.parametrize("end", [-50, 50])
@pytest.mark.parametrize("entry", ["t - T_i", "lag + S_i - t", "t - S_i - lag"])
def test_many_times_in_any_order_fire_among_other_entries(entry, end):
    random = np.random.default_rng(0)
    times, amounts = random.integers(-60, 60, 300) + 0.5, np.r_[0, random.random(300), 0]
    text = f"""
        in {{ lag = 0 }} S_i {{ {{{{times}}}} }} T_i {{ S_i + lag }} d_i {{ {{{{amounts}}}} }}
        u_i {{ x = 0, y = 0 }} F_i {{ 0, x }} stop_i {{ cos(t), {entry}, t - 99 }}
        reset_i {{ x + d[N], y }}
    """
    model = dl.compile(text, data={"times": times, "amounts": amounts})
    sol, given = model.solve([end], sensitivities=True), (times / end > 0) & (times / end < 1)
    due = sorted((abs(t), -i - 1) for i, t in enumerate(times) if given[i])
    assert [event.index for event in sol.events if event.index] == [-i for _, i in due]
    assert sum(event.index == 0 for event in sol.events) == 16
    total = amounts[1:-1][given].sum()
    assert_allclose(sol.y[:, 0], [total, (amounts[1:-1] * (end - times))[given].sum()])
    assert_allclose(sol.sens[0, :, 0], [0, -total], atol=1e-9)
    assert_allclose(model.gradient([end], lambda y: (0, np.ones_like(y)))[1], -total)


@pytest.mark.parametrize(("entry", "is_strict"), [("t > T_i", True), ("t - T_i - 0 >= 0", False)])
def test_many_comparisons_of_time_are_sorted_and_fire_at_their_own_float(entry, is_strict):
    times = np.random.default_rng(0).permutation(100) + 1.0
    text = f"T_i {{ {{{{T}}}} }} u {{ x = 0 }} F {{ 0 }} stop_i {{ {entry} }} reset {{ x + 1 }}"
    model = dl.compile(text, data={"T": times})
    assert model._core.compiled.programs.timed.all()
    sol = model.solve([5, 200])
    assert sol.y.tolist() == [[5 - is_strict, 100]]
    assert [e.t for e in sol.events] == [np.nextafter(t, t + is_strict) for t in sorted(times)]


def test_a_span_of_a_few_floats_is_integrated():
    end = np.nextafter(np.nextafter(1e9, 2e9), 2e9)
    sol = dl.compile("u { x = 1 } F { -1e7 * x }").solve([end], t0=1e9)
    assert_allclose(sol.y, np.exp(-1e7 * (end - 1e9)), rtol=1e-4)
