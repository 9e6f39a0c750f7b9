"""SBML's events, checked against its specification by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl
from sbml_pieces import (
    DECAY,
    TIGHT,
    algebraic,
    compartment,
    event,
    load,
    parameter,
    rate,
    rule,
    species,
    variable,
)

XYZ = variable("x", 1), variable("y", 0), variable("z", 0)
RAMPS = rate("x", "1"), rate("y", "-1")


def values(model, times, *names, params=None):
    solution = model.solve(times, params, **TIGHT)
    return np.array([solution[name] for name in names]).T


def test_an_event_fires_each_time_its_trigger_becomes_true(tmp_path):
    model = load(tmp_path, *DECAY, event("A < 1.5", A="3"))
    solution = model.solve([0, 5], sensitivities=["k_on"], **TIGHT)
    times = np.log(2) / 0.5 * np.array([1, 2, 3])
    assert_allclose([each.t for each in solution.events], times, rtol=1e-8)
    assert_allclose([each.dt_dp[0] for each in solution.events], -times / 0.5, rtol=1e-7)
    assert model.state_names == ["A", "B"]


def test_doses_at_different_times_need_no_extra_states(tmp_path):
    model = load(tmp_path, *XYZ, *(event(f"time >= {t}", x=f"2 * x + {t}") for t in (1, 2, 3)))
    assert model.state_names == ["x"]
    assert values(model, [0.5, 1.5, 2.5, 3.5], "x").ravel().tolist() == [1, 3, 8, 19]


def test_an_output_at_the_time_of_an_event_follows_the_trigger_as_written(tmp_path):
    events = event("time >= 1", x="5"), event("time > 1", y="6"), event("time == 2", z="7")
    model = load(tmp_path, *XYZ, *events)
    assert values(model, [0, 1, 2], "x", "y", "z").tolist() == [[1, 0, 0], [5, 0, 0], [5, 6, 7]]


@pytest.mark.parametrize("rival", [(), (event("time > 9", y="z", z="y"),)], ids=["plain", "queue"])
@pytest.mark.parametrize("trigger", ["x > 0", "time >= 0", "true"])
def test_a_trigger_that_is_true_at_the_start_fires_if_it_was_false(tmp_path, trigger, rival):
    events = event(trigger, before=False, y="2"), event(trigger, before=True, z="3")
    model = load(tmp_path, *XYZ, *events, *rival)
    assert values(model, [0, 1], "y", "z").tolist() == [[2, 0], [2, 0]]


LATE = "time > 1"
QUEUES = {
    "assignments of one event are simultaneous": ([event(LATE, x="y", y="x")], [0, 1, 0]),
    "the higher priority runs first": (
        [event(LATE, priority="1", x="2"), event(LATE, priority="2", x="3")],
        [2, 0, 0],
    ),
    "values are those of the trigger time": (
        [event(LATE, priority="2", x="5"), event(LATE, priority="1", y="x")],
        [5, 1, 0],
    ),
    "or those of the execution": (
        [event(LATE, priority="2", x="5"), event(LATE, priority="1", early=False, y="x")],
        [5, 5, 0],
    ),
    "a persistent event outlives its trigger": (
        [event(LATE, priority="2", x="0"), event(f"{LATE} && x > 0", priority="1", y="7")],
        [0, 7, 0],
    ),
    "another does not": (
        [
            event(LATE, priority="2", x="0"),
            event(f"{LATE} && x > 0", priority="1", persistent=False, y="7"),
        ],
        [0, 0, 0],
    ),
    "an event triggers others": (
        [event("y > 1", z="y + 1"), event("x > 1", y="x + 1"), event(LATE, x="2")],
        [2, 3, 4],
    ),
    "also by making an equation true": ([event("x == 2", y="3"), event(LATE, x="2")], [2, 3, 0]),
    "and they overtake those that wait": (
        [
            event(LATE, priority="2", x="2"),
            event(LATE, priority="1", early=False, z="y"),
            event("x > 1", priority="3", y="8"),
        ],
        [2, 8, 8],
    ),
    "a trigger that is true only between two events counts": (
        [event(LATE, priority="3", x="2"), event(LATE, priority="2", x="1"), event("x > 1", y="4")],
        [1, 4, 0],
    ),
    "priorities are worked out after each event": (
        [
            event(LATE, priority="9", x="-1"),
            event(LATE, priority="x", y="1"),
            event(LATE, priority="-x", y="2"),
        ],
        [-1, 1, 0],
    ),
    "two events may take turns": (
        [
            event(f"{LATE} && x > y && z < 20", y="y + 2", z="z + 1"),
            event("y > x", x="x + 2"),
        ],
        [41, 40, 20],
    ),
}


@pytest.mark.parametrize("claim", QUEUES)
def test_events_at_one_instant(tmp_path, claim):
    events, expected = QUEUES[claim]
    model = load(tmp_path, *XYZ, *events)
    assert values(model, [0.5, 2], "x", "y", "z").tolist() == [[1, 0, 0], expected]


@pytest.mark.parametrize("window", ["time > 7 && time < 7.001", "abs(z - 7000) < 0.01"])
def test_the_queue_misses_no_short_trigger(tmp_path, window):
    events = event("x > 1.001", x="5", y="y + 2"), event(window, y="y + x")
    model = load(tmp_path, *XYZ, rate("z", "1000"), *events)
    assert values(model, [100], "y").item() == 1


def test_events_may_pile_up_until_their_trigger_stays_true(tmp_path):
    """`x` is set back to 0 ever sooner, until `y` has fallen below that."""
    model = load(tmp_path, variable("x", 0), variable("y", 1), *RAMPS, event("x > y", x="0"))
    assert_allclose(values(model, [3], "x", "y"), [[2, -2]], rtol=1e-9)


def test_priorities_that_turn_out_equal_end_the_solve_by_name(tmp_path):
    events = event(LATE, priority="p", x="2"), event(LATE, priority="1", x="3")
    model = load(tmp_path, *XYZ, parameter("p", 0), *events)
    assert values(model, [2], "x", params={"p": 5}).item() == 3
    with pytest.raises(dl.SolveError, match=r"random\.order"):
        model.solve(2, {"p": 1})


def test_derivatives_pass_through_the_queue(tmp_path):
    events = event("time >= T", priority="2", x="0"), event("time >= T", priority="1", y="3 * x")
    model = load(tmp_path, *XYZ, parameter("T", 1), rate("x", "2"), *events)
    solution = model.solve([2], sensitivities=["T"], **TIGHT)
    assert_allclose(solution.sens.ravel(), [-2, 6], rtol=1e-8)
    _, gradient = model.gradient([2], lambda y: (y.sum(), np.ones_like(y)), **TIGHT)
    assert_allclose(gradient[-1], 4, rtol=1e-8)


def test_resizing_a_compartment_keeps_amounts(tmp_path):
    model = load(
        tmp_path,
        compartment(constant=False),
        variable("radius", 1),
        rule("cell", "2 * radius"),
        species("plain", 3),
        species("ruled", 4),
        species("set", 0),
        rate("ruled", "0"),
        event(LATE, radius="2", set="5"),
    )
    assert_allclose(values(model, [2], "plain", "ruled", "set"), [[1.5, 2, 2.5]])


def test_a_trigger_sees_an_algebraic_rule_that_an_event_has_moved(tmp_path):
    events = event(LATE, x="10"), event("y > 1.5", z="y")
    model = load(tmp_path, *XYZ, algebraic("y^3 + y - x"), *events)
    assert_allclose(values(model, [2], "y", "z"), [[2, 2]], rtol=1e-8)
