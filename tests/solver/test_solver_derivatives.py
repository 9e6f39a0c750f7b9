"""Forward sensitivities against finite differences, and the adjoint against both."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl
from diffsl_lab.runtime import compile_system
from diffsl_lab.solver import Options, Solver
from diffsl_lab.solver.host import checkpoints

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
TIMES = [0, 1e-5, 0.4, 1, 1, 1.7, 3]
INPUTS = "in_i { a = 0.9, b = 1.3, c = 0.6 }"
PAIR = "u_i { x = a, z = c } dudt_i { dx = 0, dz = 0 }"

ODES = {
    "reset": "u_i { x = a, v = 0 } F_i { v, -b * 4 - c * v } stop { x - 0.1 * c * t }"
    "reset_i { x, -0.9 * v + 0.2 * a * t } out_i { x * b, v * t }",
    "modes": "u { x = c } F { (1 - 2 * N) * a * x } stop_i { x - 0.4 * c - 0.01 * N, x - b }"
    "reset { x * (1.01 - 0.02 * N) } out_i { x, N * a * x }",
    "stop": "u_i { x = a, y = 1 } F_i { -b * x * y, c * x } stop { x - 0.2 * c }"
    "out_i { x, y * t * b }",
    "switches": "u { x = a } F { -x * x + c * heaviside(t - a) * heaviside(b - t)"
    "+ heaviside(sin(3 * b * t + 1) - c) }",
    "coincident switches": "u { x = 1 } F { -x + heaviside(t - a) + 2 * heaviside(t - 1.5 * c) }",
    "switch on an event": "u { x = 1 } F { -x + heaviside(t - a) } stop { t - a } reset { b * x }",
    "stop that a switch moves": "u { x = 1 } on { heaviside(t - b) } F { c * on - a * x }"
    "stop { x - 0.1 - on } reset { x + 3 }",
    "varying mass": f"{PAIR} M_i {{ (b + t * c) * dx + dz, 2 * a * dz }} F_i {{ -x * z, x - z }}"
    "stop { t - b } reset_i { x + c, z }",
}
DAES = {
    "constraint": f"{PAIR} M_i {{ b * dx, 0 }} F_i {{ -z * x, z * z * z + z - c * x - sin(a * t) }}"
    "stop { z - 0.55 } reset_i { x + b / 3, z }",
    "switched constraint": f"{PAIR} M_i {{ dx, 0 }}"
    "F_i { z - x, z - c * x * x * heaviside(t - b) }",
    "event by a switch": f"{PAIR} M_i {{ dx, 0 }} F_i {{ c * z - x, z - heaviside(t - b) }}"
    "stop { z - 0.5 } reset_i { x * t, z }",
    "held states": f"{PAIR} M_i {{ dx + b * dz, 0 }} F_i {{ -x, z - c * x * x }}"
    "stop { x - 0.7 * c } reset_i { 1, z }",
    "turning null space": f"{PAIR} M_i {{ dx - b * dz, b * dz - dx }}"
    "F_i { cos(t) - x, -c * z - z * z * z } stop { t - 2 * a } reset_i { x + 1, z }",
    "bend": f"{PAIR} M_i {{ dx - dz, dz - dx }} F_i {{ abs(t - a) - b * x, -z }}",
    "terminal": f"{PAIR} M_i {{ dx, 0 }} F_i {{ -z, z - b * x - c * t }} stop {{ z - 0.6 * c }}",
}
CASES = [(name, method) for name in ODES for method in ("bdf", "tsit5", "vern9", "auto")]
CASES += [(name, "bdf") for name in DAES] + [("constraint", "auto")]


def weighted(y):
    weights = np.cos(np.arange(y.size)).reshape(y.shape)
    return np.sum(weights * y), weights


def contracted(sens):
    return np.array([weighted(rows)[0] for rows in sens])


def differences(model, read, **options):
    params = np.array(list(model.params.values()))
    moves = 1e-4 * np.eye(len(params))
    solve = lambda p: read(model.solve(TIMES, p, rtol=1e-12, atol=1e-13, **options))  # noqa: E731
    return np.array([(solve(params + move) - solve(params - move)) / 2e-4 for move in moves])


@pytest.mark.parametrize(("name", "method"), CASES)
def test_forward_adjoint_and_differences_agree(name, method):
    model = dl.compile(INPUTS + (ODES | DAES)[name])
    solution = model.solve(TIMES, sensitivities=True, method=method, **TIGHT)
    # Central differences of this size are good to about 1e-6.
    assert_allclose(solution.sens, differences(model, lambda s: s.y), rtol=2e-5, atol=2e-5)
    moves = differences(model, lambda s: np.array([event.t for event in s.events]))
    for event, expected in zip(solution.events, moves.T, strict=True):
        assert_allclose(event.dt_dp, expected, rtol=2e-5, atol=2e-5)
    _, adjoint = model.gradient(TIMES, weighted, method=method, **TIGHT)
    assert_allclose(adjoint, contracted(solution.sens), rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize(("name", "method"), CASES)
def test_checkpoints_do_not_change_the_gradient(monkeypatch, name, method):
    model = dl.compile(INPUTS + (ODES | DAES)[name])
    times = np.linspace(0, 3, 200)
    _, whole = model.gradient(times, weighted, method=method, **TIGHT)
    monkeypatch.setattr(checkpoints, "TAPE_BYTES", 0)
    _, pieced = model.gradient(times, weighted, method=method, **TIGHT)
    assert_allclose(pieced, whole, rtol=1e-5, atol=1e-5)


def test_checkpoints_grow_with_the_logarithm_of_the_length(monkeypatch):
    alive, counts = set(), []

    class Counted(checkpoints._Checkpoint):
        def __init__(self, workspace):
            super().__init__(workspace)
            alive.add(id(self))
            counts.append(len(alive))

        def __del__(self):
            alive.discard(id(self))

    monkeypatch.setattr(checkpoints, "_Checkpoint", Counted)
    monkeypatch.setattr(checkpoints, "TAPE_BYTES", 0)
    model = dl.compile("in { w = 1 } u_i { x = 0, v = 1 } F_i { w * v, -w * x } out { x }")
    _, adjoint = model.gradient([300], lambda y: (y.sum(), np.ones_like(y)), **TIGHT)
    assert_allclose(adjoint, [300 * np.cos(300)], atol=1e-2)
    assert len(counts) > 100
    assert max(counts) < 20


@pytest.mark.parametrize("method", ["bdf", "tsit5"])
def test_a_state_at_rest_does_not_let_the_steps_outrun_the_gradient(method):
    model = dl.compile("in { push = 0 } u_i { x = 0, v = 0 } F_i { v, push - x } out { x }")
    _, adjoint = model.gradient([20], lambda y: (y.sum(), np.ones_like(y)), method=method)
    assert_allclose(adjoint, [1 - np.cos(20)], atol=1e-4)


def test_some_inputs_backwards_from_given_states():
    model = dl.compile("in_i { k = 1e-13, c = 2 } u { x = c } F { -1e13 * k * x }")
    solution = model.solve([0], t0=1, u0=[3], sensitivities=["c", "k"], **TIGHT)
    assert_allclose(solution.sens[:, 0, 0], [0, 3e13 * np.e], rtol=1e-7)


def test_states_that_u0_leaves_out_keep_their_derivatives():
    solver = Solver(compile_system("in { a = 2 } u_i { x = a, y = a } F_i { 0, 0 }"))
    times, params, options = np.ones(1), np.array([2.0]), Options(u0=np.array([5, np.nan]))
    result = solver.solve(times, params, options._replace(sensitivities=(0,)))
    assert (result.y.ravel().tolist(), result.sens.ravel().tolist()) == ([5, 2], [0, 1])
    assert solver.gradient(times, lambda y: (y.sum(), np.ones_like(y)), params, options).grad == 1


def test_a_time_without_a_derivative_is_noted():
    model = dl.compile("in { d = 2 } u { x = 0 } F { 1 } stop { copysign(1, x - d) }")
    assert "has no derivative" in model.solve([3], sensitivities=True).notes[0]


def test_a_delay_of_zero_has_the_derivative_of_a_positive_one():
    model = dl.compile("in { d = 0 } u { x = 0 } F { heaviside(t - d) }")
    assert_allclose(model.solve([0, 1], sensitivities=True).sens, [[[0, -1]]])
    assert_allclose(model.gradient([1], lambda y: (y.sum(), np.ones_like(y)))[1], [-1])


def test_a_sensitivity_far_larger_than_its_algebraic_state():
    model = dl.compile(
        "in { c = 0.01 } u_i { x = 0, z = 1e-7 } dudt_i { dx = 0, dz = 0 } M_i { dx, 0 }"
        "F_i { 0.002, z + x - 1e-14 / z - c * 1.8e-5 / (1.8e-5 + z) } out { z }"
    )
    solution = model.solve([2, 5, 10], atol=1e-18, sensitivities=True)
    z, bound = solution.y[0], 1.8e-5 / (1.8e-5 + solution.y[0])
    exact = bound / (1 + 1e-14 / z**2 + 0.01 * bound**2 / 1.8e-5)
    assert_allclose(solution.sens[0, 0], exact, rtol=1e-4)


def test_a_gradient_that_forward_sensitivities_contradict_is_noted(monkeypatch):
    solver, options = Solver(compile_system("in { k = 1 } u { x = 1 } F { -k * x }")), Options()
    arguments = (np.ones(1), lambda y: (y.sum(), np.ones_like(y)), np.ones(1), options)
    assert not solver.gradient(*arguments).trajectory.notes
    backward = checkpoints.Checkpointed.backward
    monkeypatch.setattr(
        checkpoints.Checkpointed,
        "backward",
        lambda self, seed, *rest: backward(self, 2 * seed, *rest),
    )
    assert "in doubt" in solver.gradient(*arguments).trajectory.notes[0]


def test_a_dense_jacobian_that_is_kept_sparse():
    model = dl.compile("in { k = 2 } u_i { (0:501): x = 1 } s { x_i } F_i { -k * x_i * s / 501 }")
    solution = model.solve([1], sensitivities=True, **TIGHT)
    assert_allclose(solution.y, 1 / 3, rtol=1e-6)
    assert_allclose(solution.sens, -1 / 9, rtol=1e-6)
    _, adjoint = model.gradient([1], lambda y: (y.sum(), np.ones_like(y)), **TIGHT)
    assert_allclose(adjoint, [-501 / 9], rtol=1e-6)


@pytest.mark.parametrize("method", ["bdf", "tsit5"])
def test_the_gradient_by_a_nearly_zero_input_that_alone_moves_resting_states(method):
    model = dl.compile("""
        in_i { push = 5.6e-17, k = 1 } u_i { x = 1, v = 0, z = 0 }
        F_i { v, 1 - x + push, k } out { x + z }
    """)
    _, gradient = model.gradient([30], lambda y: (0, np.ones_like(y)), method=method)
    assert gradient == pytest.approx([1 - np.cos(30), 30], rel=1e-3)
