"""Models and solutions as a user meets them: names, arguments, pickling, SciPy."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import diffsl_lab as dl
from benchmarks import problems

DECAY = """
in_i { rate = 0.5, (1:3): start = 2 }
u_i { (0:2): c = start_i, clock = 0 }
flux_i { rate * c_i }
total { c_i }
F_i { -flux_i, 1 }
out_i { amount = total, 2 * clock }
"""
TIMES = np.array([0.0, 1.0, 2.0, 4.0])
TIGHT = {"rtol": 1e-9, "atol": 1e-12}


@pytest.fixture(scope="module")
def model():
    return dl.compile(DECAY)


@pytest.fixture(scope="module")
def sol(model):
    return model.solve(TIMES, {"start": [1, 3]}, sensitivities=True, **TIGHT)


@pytest.fixture(scope="module")
def ball():
    return dl.compile(problems.load("bouncing_ball").source)


@pytest.fixture(scope="module")
def large():
    return dl.compile(
        "in_i { (0:{{n}}): k = 1 } A_ij { (0..{{n}}, 0..{{n}}): -1 }u_i { k_i } F_i { A_ij * u_j }",
        data={"n": 100_000},
    )


def test_names_and_defaults(model):
    assert model.param_names == ["rate", "start[0]", "start[1]"]
    assert model.state_names == ["c[0]", "c[1]", "clock"]
    assert model.output_names == ["amount", "out[1]"]
    model.params["start"][:] = 7
    assert model.params["rate"] == 0.5
    assert_array_equal(model.params["start"], [2, 2])


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("amount", lambda t: 4 * np.exp(-t / 2)),
        ("total", lambda t: 4 * np.exp(-t / 2)),
        ("out[1]", lambda t: 2 * t),
        ("out", lambda t: [4 * np.exp(-t / 2), 2 * t]),
        ("clock", lambda t: t),
        ("t", lambda t: t),
        ("c", lambda t: np.outer([1, 3], np.exp(-t / 2))),
        ("c[1]", lambda t: 3 * np.exp(-t / 2)),
        ("flux", lambda t: np.outer([0.5, 1.5], np.exp(-t / 2))),
        ("rate", lambda t: np.full(len(t), 0.5)),
    ],
)
def test_any_name_gives_its_values_over_time(sol, name, exact):
    assert_allclose(sol[name], exact(TIMES), rtol=1e-7, atol=1e-12, strict=True)


def test_a_misspelt_name_gets_the_nearest(sol):
    with pytest.raises(KeyError, match="did you mean 'flux'"):
        sol["flx"]


def test_sensitivities_by_name(sol):
    decay = np.exp(-TIMES / 2)
    close = {"rtol": 1e-6, "atol": 1e-9, "strict": True}
    assert_allclose(sol.sensitivity("amount", "rate"), -4 * TIMES * decay, **close)
    assert_allclose(sol.sensitivity("c", "start"), np.eye(2)[:, :, None] * decay, **close)
    by_rate = np.outer([1, 3], (1 - TIMES / 2) * decay)
    assert_allclose(sol.sensitivity("flux", "rate"), by_rate, **{**close, "atol": 1e-7})


def test_sensitivities_that_were_not_asked_for_say_so(model):
    with pytest.raises(ValueError, match="sensitivities=True"):
        model.solve(1).sensitivity("amount", "rate")
    some = model.solve(1, sensitivities=["start[1]"])
    assert some.sens_names == ["start[1]"]
    with pytest.raises(ValueError, match="'rate' was not among"):
        some.sensitivity("amount", "rate")


def test_interpolation_takes_times_of_any_shape_and_order(sol):
    times = np.array([[3.3, 0.0], [0.25, 4.0]])
    assert_allclose(sol(times), [4 * np.exp(-times / 2), 2 * times], rtol=1e-7, atol=1e-12)
    assert sol(2.5).shape == (2,)
    assert sol([]).shape == (2, 0)
    with pytest.raises(ValueError, match="outside the solve, from 0 to 4"):
        sol(4.1)


def test_interpolation_follows_events(ball):
    times = np.linspace(0, 5, 23)
    assert_allclose(ball.solve(5)(times), ball.solve(times).y, atol=1e-9)


def test_interpolation_ends_at_a_terminal_event():
    stopped = dl.compile("u { x = 2 } F { -1 } stop { x }").solve(5)
    assert_allclose(stopped([stopped.t[-1], 0.5]), [[0, 1.5]], atol=1e-9)
    with pytest.raises(ValueError, match="outside the solve"):
        stopped(3)


def test_interpolation_backwards_in_time(model):
    assert_allclose(model.solve(-2, **TIGHT)([-0.5, -2])[0], 4 * np.exp([0.25, 1]), rtol=1e-7)


def test_a_failed_solve_keeps_a_usable_solution():
    with pytest.raises(dl.SolveError) as caught:
        dl.compile("u { x = 1 } twice { 2 * x } F { x * x }").solve([0.5, 2])
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.t == pytest.approx(1, abs=1e-3)
    assert error.solution["twice"][0] == pytest.approx(4, rel=1e-4)
    assert error.solution(0.9) == pytest.approx(10, rel=1e-3)


def test_dataframe(sol):
    table = sol.to_dataframe()
    assert (table.index.name, list(table)) == ("t", ["amount", "out[1]"])
    assert_array_equal(table.to_numpy().T, sol.y)


def test_changing_what_was_passed_or_returned_changes_nothing_else(model):
    params, times = np.array([0.5, 1, 3]), TIMES.copy()
    sol = model.solve(times, params)
    before = sol(1.5), sol["flux"]
    params[:], times[:] = 9, 9
    sol["out"][:] = sol["c"][:] = sol["amount"][:] = sol["c[0]"][:] = 0
    assert_array_equal(sol(1.5), before[0])
    assert_array_equal(sol["flux"], before[1])
    assert sol.y[0, 0] == 4


def test_times_changed_in_place_are_checked_afresh(model):
    times = TIMES.copy()
    model.solve(times)
    times[-1] = 5
    assert model.solve(times).t[-1] == 5
    times[1] = 9
    with pytest.raises(ValueError, match="sorted"):
        model.solve(times)


def test_pickles_work_in_another_process_without_the_models_files(tmp_path):
    (tensor := tmp_path / "a.tns").write_text("1 1 -1\n2 2 -2\n")
    text = f"A_ij {{ (0:2, 0:2): read('{tensor.as_posix()}') }}"
    text += "in { k = {{k}} } u_i { x = 1, y = 1 } F_i { k * A_ij * u_j }"
    model = dl.compile(text, data={"k": 3})
    sol = model.solve([1.0], sensitivities=True)
    tensor.unlink()
    script = (
        "import pickle, sys; model, sol = pickle.load(sys.stdin.buffer);"
        "again = model.solve([1.0], sensitivities=True);"
        "print(again.y.tolist(), sol['F'].tolist(), sol(0.5).tolist())"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps((model, sol)), capture_output=True
    )
    expected = f"{sol.y.tolist()} {sol['F'].tolist()} {sol(0.5).tolist()}"
    assert run.stdout.decode().strip() == expected, run.stderr.decode()


def _read_only(values):
    array = np.array(values, float)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        lambda x: np.array(x, np.int32),
        lambda x: np.array(x, np.float32),
        lambda x: np.array(x, ">f8"),
        lambda x: np.array(x, object),
        lambda x: np.repeat(np.array(x, float), 2)[::2],
        lambda x: np.array(x[::-1], float)[::-1],
        _read_only,
        pd.Series,
    ],
)
def test_any_array_like_gives_the_same_bits(model, form):
    given = {"t": [1, 2, 3], "params": [1, 2, 4], "u0": [5, 6, 0], "atol": [1, 1, 2]}
    plain = {name: np.array(values, float) for name, values in given.items()}
    formed = {name: form(values) for name, values in given.items()}
    assert_array_equal(model.solve(**formed).y, model.solve(**plain).y)
    assert_array_equal(model.rhs(0, formed["u0"], formed["params"]), [-5, -6, 1])
    assert_array_equal(model.jvp(0, formed["u0"], formed["t"]), [-0.5, -1, 0])


@pytest.mark.parametrize(
    "params",
    [
        {"rate": 1, "start": [2, 5]},
        {"rate": np.float32(1), "start[1]": 5},
        pd.Series({"rate": 1, "start[1]": 5}),
    ],
)
def test_inputs_by_name(model, params):
    assert_array_equal(model.solve(TIMES, params).y, model.solve(TIMES, [1, 2, 5]).y)


def test_initial_values_by_name_leave_the_rest(model):
    assert_array_equal(model.solve([0], {"start": 3}, u0={"c[0]": 1})["u"].ravel(), [1, 3, 0])


def test_states_that_u0_leaves_out_keep_their_derivatives(model):
    expected = [-3 * np.exp(-0.5), 0, np.exp(-0.5)]
    forward = model.solve([1], u0={"c[0]": 1}, sensitivities=True).sens[:, 0, 0]
    _, adjoint = model.gradient([1], lambda y: (y[0, 0], [[1], [0]]), u0={"c[0]": 1})
    assert forward == pytest.approx(expected, rel=1e-4)
    assert adjoint == pytest.approx(expected, rel=1e-4)
    by_rate = model.solve([1], u0={"c[0]": 1}, sensitivities=["rate"]).sens[0, 0, 0]
    assert by_rate == pytest.approx(-3 * np.exp(-0.5), rel=1e-4)
    assert not model.solve([1], u0={"c": 1}, sensitivities=True).sens[1:].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"params": [1, 2]}, "params has length 2, but the number of inputs is 3"),
        ({"params": np.ones((3, 1))}, r"params has shape \(3, 1\)"),
        ({"params": {"rat": 1}}, "no input 'rat': did you mean 'rate'"),
        ({"params": {"start": [1, 2, 3]}}, r"params\['start'\] has shape \(3,\)"),
        ({"params": {"rate": np.nan}}, "NaN for the input 'rate'"),
        ({"params": [1, np.nan, 1]}, r"NaN for the input 'start\[0\]'"),
        ({"params": np.ma.array([1, 1, 1], mask=[1, 0, 0])}, "NaN for the input 'rate'"),
        ({"params": {"rate": "fast"}}, r"params\['rate'\] must hold real numbers"),
        ({"params": {"rate": None}}, r"params\['rate'\] must hold real numbers"),
        ({"params": [1j, 1, 1]}, "params must hold real numbers"),
        ({"t": [0, 2, 1]}, r"t must be sorted.*t\[2\] = 1 follows 2"),
        ({"t": [0, np.nan, 1]}, r"t\[1\] is nan"),
        ({"t": [np.nan]}, r"t\[0\] is nan"),
        ({"t": np.inf}, "t must be finite"),
        ({"t": []}, "t must be a final time or a list"),
        ({"t": [[0, 1]]}, r"shape \(1, 2\)"),
        ({"t": [-1, 1]}, "one side of t0"),
        ({"t": "10"}, "t must hold real numbers"),
        ({"t": 1e308, "t0": -1e308}, "too far"),
        ({"t0": np.nan}, "t0 must be finite"),
        ({"u0": [1, 2]}, "u0 has length 2, but the number of states is 3"),
        ({"u0": {"clok": 1}}, "did you mean 'clock'"),
        ({"u0": {"clock": np.nan}}, "u0 is NaN for the state 'clock'"),
        ({"rtol": -1e-6}, "rtol must be positive"),
        ({"rtol": np.nan}, "rtol must be finite"),
        ({"atol": -1e-6}, "atol must be positive"),
        ({"atol": {"clock": -1}}, "atol for 'clock' must be positive"),
        ({"atol": [1, 1]}, "atol has length 2"),
        ({"method": "RK45"}, "method must be 'bdf' or 'tsit5'"),
        ({"sensitivities": ["clock"]}, "no input 'clock'"),
        ({"sensitivities": [["rate"]]}, "no input"),
        ({"sensitivities": 3}, "sensitivities must be True or a list"),
        ({"max_step": 0}, "max_step must be positive"),
        ({"max_steps": 0}, "max_steps must be at least 1"),
        ({"max_steps": 2.5}, "max_steps must be a whole number"),
    ],
)
def test_bad_arguments_are_refused_by_name(model, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.solve(**{"t": 1, **arguments})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.rhs(0, [1, 2]), "u has length 2"),
        (lambda m: m.jvp(0, [1, 2, 3], [1]), "v has length 1"),
        (lambda m: m.vjp(0, [1, 2, 3], np.ones(4)), "w has length 4"),
        (lambda m: m.rhs(0, [1, 2, 3], N=-1), "N must be at least 0"),
        (lambda m: m.jacobian(0, [1, 2, 3], wrt="p"), "wrt must be"),
        (lambda m: m.gradient([1], lambda y: 0.0), "loss must return a pair"),
        (lambda m: m.gradient([1], lambda y: (0, [1, 2, 3])), r"has shape \(3,\)"),
        (lambda m: m.gradient([1], sum, rtoll=1), "no option 'rtoll': did you mean 'rtol'"),
    ],
)
def test_other_methods_check_their_arguments(model, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(model)


def test_an_index_with_the_mode_is_checked_when_it_is_used():
    model = dl.compile("r_i { 1, 2 } u { x = 1 } F { r_i[N] }")
    assert model.rhs(0, [1], N=1) == 2
    with pytest.raises(IndexError, match="out of range for `r`"):
        model.rhs(0, [1], N=2)


@pytest.mark.parametrize(
    "call",
    [
        lambda m, many: m.solve(many),
        lambda m, many: m.solve([0], sensitivities=True),
        lambda m, many: m.gradient(many, sum),
        lambda m, many: m.sweep(many, {"k[0]": [1]}),
        lambda m, many: m.sweep([0], {"k[0]": many}),
        lambda m, many: m.solve([0])(0 * many),
        lambda m, many: m.solve([0])["A"],
        lambda m, many: m.tensor("A"),
    ],
)
def test_a_result_too_large_is_refused_before_it_is_made(large, call):
    with pytest.raises(ValueError, match="the limit is"):
        call(large, np.linspace(0, 1, 100_000))


@pytest.mark.parametrize(
    ("equations", "end"),
    [
        ("F { 1 + heaviside(x - a) }", 6),
        ("F { 1 } stop { heaviside(x - a) - 0.5 } reset { -5 }", -2),
    ],
)
def test_a_jump_that_a_state_triggers_is_in_every_derivative(equations, end):
    """Either way x(3) is `end - a`."""
    model = dl.compile("in { a = 1 } u { x = 0 } " + equations)
    sol = model.solve([3], sensitivities=True)
    assert not sol.notes and sol.sens.item() == pytest.approx(-1, rel=1e-5)
    assert model.gradient([3], lambda y: (y.sum(), np.ones_like(y)))[1] == pytest.approx([-1], 1e-5)
    assert model.check_derivatives([3]).ok
    fit = model.fit([3, 3], {"x": [end - 1.49, end - 1.51]})
    assert fit.params["a"] == pytest.approx(1.5, rel=1e-5)


def test_a_stop_that_jumps_in_time_has_the_derivative_of_that_time():
    equations = "F { 1 } stop { heaviside(t - a) - 0.5 } reset { 0 }"  # So x = t - a afterwards.
    model = dl.compile("in { a = 1 } u { x = 0 } " + equations)
    assert model.solve([3], sensitivities=True).sens.item() == pytest.approx(-1)
    assert model.gradient([3], lambda y: (y.sum(), np.ones_like(y)))[1] == pytest.approx([-1])


def test_gradient_matches_a_closed_form(model):
    value, grad = model.gradient([2], lambda y: (y[0, 0], [[1], [0]]), **TIGHT)
    assert_allclose([value, *grad], np.array([4, -8, 1, 1]) / np.e, rtol=1e-6)


@pytest.mark.parametrize("method", ["BDF", "Radau"])
def test_rhs_and_jacobian_plug_into_scipy(method):
    problem = problems.load("robertson")
    model, times = dl.compile(problem.source), problem.t_eval[:6]
    result = solve_ivp(
        model.rhs,
        (0, times[-1]),
        model.y0(),
        method,
        times,
        jac=model.jacobian,
        args=(problem.params,),
        rtol=1e-6,
        atol=1e-12,
    )
    assert result.njev > 0
    assert_allclose(result.y, problem.y[:, :6], rtol=1e-4, atol=1e-10)


def test_solving_imports_nothing_heavy():
    script = (
        "import sys, diffsl_lab as dl; dl.compile('in {k=1} u {1} F {-k*u}').sweep(1, [1, 2]);"
        "import diffsl_lab.plots.choices;"
        "print(*{'matplotlib', 'IPython', 'pandas'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("\n", "")
