"""What the kernel answers the Dynamics tab."""

import numpy as np
import pytest
from notebook_shell import ask, press_control_c

import diffsl_lab as dl
from diffsl_lab.inspection.dynamics import Dynamics

BRUSSELATOR = "in { b = 1.5 } u_i { x = 1.2, y = 1.4 } F_i { 1 - (b+1) * x + x^2*y, b*x - x^2*y }"


def test_the_frame_holds_still_until_the_trajectory_outgrows_it():
    workbench = dl.compile(BRUSSELATOR).explore(10)
    limits = ask(workbench, "portrait", names=["x", "y"])["limits"]
    asked = {"names": ["x", "y"], "limits": limits}
    assert ask(workbench, "portrait", {"inputs": {0: 1.49}}, **asked)["limits"] == limits
    grown = ask(workbench, "portrait", {"inputs": {0: 3}}, **asked)
    assert grown["limits"][0][1] > grown["trajectories"][0][0].max() > 3.7
    assert grown["size"] < 300_000
    assert ask(workbench, "portrait", **asked, may_grow=False)["limits"] == limits


def test_one_state_has_a_phase_line_and_branches_that_lie_apart_are_both_drawn():
    workbench = dl.compile("in { r = 0 } u { x = 0.1 } F { r + x - x^3 }").explore(1)
    line = ask(workbench, "portrait", names=["x"])
    x, rate = line["nullclines"][0]
    assert rate == pytest.approx(x - x**3)
    assert [spot["stable"] for spot in line["equilibria"]] == [True, False, True]
    diagram = ask(workbench, "diagram", position=0, name="x", span=[-0.3, 0.3])
    assert sorted(np.sign(piece["y"][0]) for piece in diagram["pieces"]) == [-1, 1]


def test_a_ball_flies_in_a_curve():
    text = "u_i { h = 10, v = 0 } F_i { v, -10 } stop { h } reset_i { h, -0.8 * v }"
    reply = ask(dl.compile(text).explore(5), "portrait", names=["h", "v"])
    assert np.nanmax(abs(np.diff(reply["trajectories"][0][1]))) < 1.5


def test_what_cannot_be_drawn_says_why():
    large = dl.compile("u_i { (0:300): 1 } F_i { -u_i }").explore(1)
    assert "up to 200 states" in ask(large, "dynamics")["reason"]
    drifting = dl.compile("in { k = 1 } u_i { x = 0, y = 0 } F_i { k, -y }").explore(1)
    assert "drifts" in ask(drifting, "diagram", position=0, name="x", span=[1, 2])["reason"]


def test_control_c_in_a_diagram_is_not_blamed_on_the_time_limit(monkeypatch):
    monkeypatch.setattr(Dynamics, "diagram", press_control_c)
    reply = ask(dl.compile(BRUSSELATOR).explore(1), "diagram", position=0, name="x", span=[1, 2])
    assert reply["error"] == "Interrupted."
