"""Whenever a chart's data is thinned, capped or cut short, the reply says so."""

import numpy as np
import pytest
from notebook_shell import ask, press_control_c

import diffsl_lab as dl
from diffsl_lab import inspection

CIRCLE = "in { w = 1 } u_i { x = 1, v = 0 } F_i { w * v, -w * x }"
SAWTOOTH = "u_i { x = 0, y = 0 } F_i { 1, 1 } stop { 1 - x } reset_i { 0, y }"
ALL = {"output": None, "on_page": [], "scaled": True, "log_time": False}


def omitted(reply):
    return " ".join(reply["omitted"])


@pytest.fixture(scope="module")
def circle():
    return dl.compile(CIRCLE)


def test_a_small_solution_is_shown_whole(circle):
    workbench = circle.explore(5)
    for view, args in (("solution", {}), ("solver", {"log_time": None}), ("sensitivities", ALL)):
        assert ask(workbench, view, **args)["omitted"] == []


@pytest.mark.parametrize(("end", "is_joined"), [(100, True), (5000, False)])
def test_the_phase_plane_of_a_circle_never_leaves_it(circle, end, is_joined):
    reply = ask(circle.explore(end, rtol=1e-8), "solution", phase=["v", "x"])
    (panel,) = reply["panels"]
    points = panel["curves"][1] - 1j * panel["curves"][0]
    assert (panel["labels"], panel["joined"]) == (["v", "x"], is_joined)
    assert ("not joined" in omitted(reply)) != is_joined
    drawn = (points[1:] + points[:-1]) / 2 if is_joined else points  # The middle of each chord.
    np.testing.assert_allclose(abs(drawn), 1, atol=0.01)
    assert np.diff(np.sort(np.angle(points))).max() < 0.05
    assert reply["size"] < 300_000


def test_thinning_is_told_in_every_tab(circle):
    workbench = circle.explore(2000)
    assert "points are thinned" in omitted(ask(workbench, "solution"))
    assert "points are thinned" in omitted(ask(workbench, "sensitivities", **ALL))
    assert "steps are thinned" in omitted(ask(workbench, "solver", log_time=None))
    assert "blends between" in omitted(ask(workbench, "solution", maps=True))
    assert "only the times given" in omitted(ask(circle.explore([1, 2, 3]), "solution"))


def test_what_is_left_of_a_long_vector_is_told():
    workbench = dl.compile("u_i { (0:5000): T = 1 } F_i { -T_i }").explore(1)
    assert "5,000 entries of T, 5 are shown" in omitted(ask(workbench, "solution", maps=False))
    said = omitted(ask(workbench, "solution", maps=True))
    assert "largest in size of 25 entries" in said
    assert "kept at only 124 times" in said


@pytest.mark.parametrize("size", [1e-60, 1, 1e60])
def test_a_heat_map_holds_values_of_any_size(size):
    model = dl.compile("in { a = 1 } u_i { (0:9): T = a } F_i { 0 * T_i }")
    (panel,) = ask(model.explore(1, {"a": size}), "solution")["panels"]
    assert (panel["cells"] == size).all()


def test_every_event_is_marked_and_can_be_listed():
    workbench = dl.compile(SAWTOOTH).explore(302.5)
    reply = ask(workbench, "solution")
    np.testing.assert_allclose(reply["events"]["t"], np.arange(1, 303))
    pages = ask(workbench, "events", page=0)["pages"]
    rows = [row for page in range(pages) for row in ask(workbench, "events", page=page)["rows"]]
    np.testing.assert_allclose([row["t"] for row in rows], np.arange(1, 303))
    (panel,) = ask(workbench, "solution", phase=[])["panels"]
    np.testing.assert_allclose(panel["events"], [np.ones(302), np.arange(1, 303)])

    assert (np.diff(ask(workbench, "solver", log_time=False)["taken"][0]) >= 0).all()

    reply = ask(workbench, "solution", {"end": 5000.5})
    assert "5,000 events are too many" in omitted(reply)
    assert np.diff([0, *reply["events"]["t"], 5000]).max() < 5000 / 1000


def test_doses_and_changes_are_marked_where_they_are_given():
    model = dl.compile("in { k = 1, late = 0.5 } u_i { gut = 0, x = 0 } F_i { -k * gut, k * gut }")
    doses = [
        {"t": 0, "to": "gut", "amount": 10, "every": 4, "count": 9, "lag": "late"},
        {"t": 1, "to": "x", "amount": 6, "duration": 2, "every": 1, "count": 2},
        {"t": 9, "to": "x", "amount": 6, "duration": 3},
    ]
    workbench = model.explore(10, doses=doses, changes={"t": [5], "k": [2]})
    reply = ask(workbench, "solution", {"inputs": {"1": 1.5}})
    marks = {
        kind: (each["t"].tolist(), each["value"].tolist(), each["names"])
        for kind, each in reply["actions"].items()
    }
    assert marks == {
        "dose": ([1.5, 5.5, 9.5], [10, 10, 10], ["gut"]),
        "infusion": ([1, 2, 9], [3, 3, 2], ["x"]),
        "change": ([5], [2], ["k"]),
    }
    assert reply["infusions"].tolist() == [[1, 9], [4, 10]]
    assert model.explore(doses=doses).solution.t[-1] > 32.5


def test_a_workbench_goes_on_from_a_solution(circle):
    reply = ask(circle.explore(start=circle.solve(100)), "solution")
    assert reply["span"][0] == reply["panels"][0]["t"][0] == 100


def test_the_dashed_curves_follow_the_end_time(circle):
    workbench = circle.explore(1)
    before = ask(workbench, "solution")
    moved = ask(workbench, "solution", {"inputs": {"0": 2}, "end": 3})
    (panel,) = ask(workbench, "solution", at_start=True)["panels"]
    assert moved["settings"] != before["settings"]
    assert panel["t"][-1] == 3
    np.testing.assert_allclose(panel["curves"][0], np.cos(panel["t"]), atol=1e-4)
    assert workbench.params == {"w": 2}


def test_an_input_at_zero_is_ranked_apart_and_per_unit():
    model = dl.compile("in { feed = 0, k = 2 } u { x = 1 } F { 100 * feed - k * x }")
    reply = ask(model.explore(1), "sensitivities", **ALL)
    assert [(each["name"], each["perUnit"]) for each in reply["ranking"]] == [
        ("k", False),
        ("feed", True),
    ]
    assert reply["panels"][0]["labels"] == ["feed (per unit)", "k"]


def test_outputs_and_inputs_that_are_not_drawn_are_counted():
    states = ", ".join(f"x{n} = 1" for n in range(16))
    model = dl.compile(f"in_i {{ (0:16): k = 1 }} u_i {{ {states} }} F_i {{ -k_i * u_i }}")
    said = omitted(ask(model.explore(1), "sensitivities", **ALL))
    assert "first 6 of 16 outputs" in said
    assert "Of 16 inputs, the first 6 are drawn, and the first 14 listed" in said


def test_control_c_is_not_blamed_on_the_time_limit(circle):
    workbench, sent = circle.explore(1, max_steps=10**12), []
    workbench.send = lambda reply, *_: (
        press_control_c() if "progress" in reply else sent.append(reply)
    )
    request = {"id": 1, "view": "solution", "args": {}, "changes": {"end": 1e12}}
    workbench._handle_custom_msg(request, [])
    assert sent[0]["content"]["failure"].startswith("The solve was interrupted")


def test_python_never_gets_a_cut_solution_for_a_whole_one(circle, monkeypatch):
    workbench = circle.explore(1, max_steps=10**12)
    ask(workbench, "controls", {"end": 1e12})
    monkeypatch.setattr(inspection.Progress, "__call__", press_control_c)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt) as caught:
            workbench.solution  # noqa: B018
        assert 0 < caught.value.solution.t[-1] < 1e12
