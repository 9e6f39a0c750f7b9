"""A run on a lane has the very bits, notes and failure of its single solve by the full solver."""

import functools
import itertools
import signal
import threading

import numpy as np
import pytest

import diffsl_lab as dl
from diffsl_lab.request import pose
from diffsl_lab.solver.host import ensembles, lanes, sweeps, workspace
from diffsl_lab.solver.status import DONE
from random_models.generator import RandomModel

LORENZ = (
    "in { rho = 28 } u_i { x = 1, y = 1, z = 1 } F_i { 10*(y - x), x*(rho - z) - y, x*y - 8/3*z }"
)
ROBERTSON = """
    in_i { k1 = 0.04, k2 = 3e7, k3 = 1e4 }
    u_i { a = 1, b = 0, c = 0 }
    F_i { -k1*a + k3*b*c, k1*a - k3*b*c - k2*b*b, k2*b*b }
"""
DRUG = """
    in_i { ka = 1.2, cl = 3, lag = 0.5, hours = 2 }
    u_i { gut = 0, central = cl / 10 }
    F_i { -ka * gut, ka * gut - cl / 20 * central / (1 + 0.01 * central) }
    delay { lag * lag }
    out { conc = central / 20 }
"""
TROUBLE = """
    in_i { growth = 0, decay = 1, start = 1, uptake = 0, level = 0 }
    u_i { x = sqrt(start), c = start }
    F_i { growth * x * x - decay * (x - start), -uptake * c / (1e-7 + c) }
    out_i { sqrt(x - level), c }
"""
FORCED_CHAIN = """
    in_i { k = 50, ramp = 0.1 }
    u_i { a = 0, b = 0, c = 1, d = 0, e = 0.5 }
    F_i { b, -a - k*b*(a*a) + ramp*t, k*k*(a - c), 300*c - d - d*d*d, d - k*e }
"""
KEPLER = """
    in { e = 0.5 }
    u_i { x = 1 - e, y = 0, vx = 0, vy = sqrt((1 + e) / (1 - e)) }
    r { pow(x*x + y*y, -1.5) }
    F_i { vx, vy, -x*r, -y*r }
"""
RELAXATION = "in { mu = 100 } u_i { x = 2, v = 0 } F_i { v, mu * (1 - x*x) * v - x }"
KINKED = "in { k = 1 } u_i { x = 1, v = 0 } F_i { v, -k * x - 0.1 * v * abs(v) }"
compiled = functools.cache(dl.compile)
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def nothing_is_built_unasked(monkeypatch):
    for name in ("LOOKING", "BUILDING", "WAITING"):
        monkeypatch.setattr(lanes, f"_SECONDS_BEFORE_{name}", 1e6)


@pytest.fixture
def redone(monkeypatch):
    """The inputs of each run that a sweep has left to the full solver."""
    found, in_full = [], sweeps.Sweep._in_full

    def spy(self, rows, *others):
        found.extend(self._runs.table[rows].tolist())
        in_full(self, rows, *others)

    monkeypatch.setattr(sweeps.Sweep, "_in_full", spy)
    return found


def tier_of(model, is_single=False, doses=None, changes=None, **options):
    checked = pose(model._core, 1.0, None, options).options
    return model._core.solver._tier(checked, bool(doses or changes), is_single)


def spread(model, count, by=0.3):
    defaults = model._core.defaults
    return defaults * np.random.default_rng(count).uniform(1 - by, 1 + by, (count, len(defaults)))


def check(model, t, table, by_run=None, **options):
    """`by_run` has the options of which each run has its own."""
    by_run = by_run or {}
    assert tier_of(model, **options, **by_run).build()
    runs = model.sweep(t, table, **options, **by_run)
    for run, params in enumerate(runs.table):
        own = {name: each[run] for name, each in by_run.items()}
        if isinstance(table, dict):
            own["u0"] = {n: each[run] for n, each in table.items() if n in model.state_names}
        try:
            single, reason = model.solve(t, params, **options, **own), None
        except dl.SolveError as error:
            single, reason = error.solution, str(error)
        count = len(single.t)
        assert runs.y[run, :, :count].tobytes() == single.y.tobytes()
        assert runs.sens is None or runs.sens[run, ..., :count].tobytes() == single.sens.tobytes()
        assert np.isnan(runs.y[run, :, count:]).all() and runs.ok[run] == (reason is None)
        assert runs.notes.get(run, ()) == tuple(single.notes)
        assert runs.reasons.get(run, "") in (reason or "")
    return runs


@pytest.mark.parametrize("count", [1, 3, 5, 23])
@pytest.mark.parametrize(
    ("source", "t", "options"),
    [
        (LORENZ, np.linspace(0, 8, 30), {"method": "vern9"}),
        (LORENZ, [1, 0.9, 0.7], {"method": "vern9", "t0": 1, "rtol": 1e-11, "atol": 1e-11}),
        (LORENZ, [0.5, 0.5, 1], {"method": "vern9", "max_step": 0.01}),
        (ROBERTSON, np.logspace(-6, 9, 16), {"method": "rodas5p", "atol": [1e-8, 1e-14, 1e-8]}),
        (ROBERTSON, [1e11], {"method": "rodas5p", "rtol": 1e-3, "atol": 1e-6}),
        (ROBERTSON, [0, -1e-4], {"method": "rodas5p"}),
        (ROBERTSON, np.logspace(-6, 9, 16), {"method": "auto"}),
        (LORENZ, [0, 20], {"method": "vern9", "rtol": 1e-3}),
        pytest.param(RELAXATION, np.linspace(0, 300, 9), {"method": "auto"}, marks=slow),
        pytest.param(KINKED, [1, 2], {"method": "auto"}, marks=slow),
        pytest.param(LORENZ, [3, 6], {"method": "auto", "sensitivities": ["rho"]}, marks=slow),
        pytest.param(KEPLER, [7, 20], {"method": "auto", "rtol": 1e-10}, marks=slow),
        pytest.param(KEPLER, np.linspace(0, 20, 30), {"method": "taylor"}, marks=slow),
        pytest.param(KEPLER, [-9], {"method": "taylor", "rtol": 1e-14, "atol": 1e-14}, marks=slow),
        pytest.param(LORENZ, [0, 3, 6], {"method": "tsit5", "rtol": 1e-3}, marks=slow),
        pytest.param(LORENZ, [3, 6], {"method": "tsit5", "sensitivities": ["rho"]}, marks=slow),
        pytest.param(KEPLER, [7, 20], {"method": "vern9", "sensitivities": ["e"]}, marks=slow),
        pytest.param(KEPLER, [7, 20], {"method": "rodas5p", "rtol": 0.01}, marks=slow),
        pytest.param(FORCED_CHAIN, [1, 10, 100], {"method": "rodas5p"}, marks=slow),
        pytest.param(FORCED_CHAIN, [0.001, 0.004], {"method": "tsit5"}, marks=slow),
    ],
    ids=lambda value: value.get("method") if isinstance(value, dict) else "",
)
def test_ordinary_runs_stay_on_the_lanes(redone, source, t, options, count):
    model = compiled(source)
    assert check(model, t, spread(model, count), **options).ok.all() and not redone


DUFFING = """
    in_i { w = 1.2, force = 0.3 }
    u_i { x = 1, v = 0 }
    F_i { v, x - x*x*x - 0.2*v + force * cos(w * t) }
"""
SEASONS = """
    in_i { w = 6.28, k = 3 }
    u_i { s = 0.9, i = 0.1 }
    beta { 9 * (1 + 0.3 * cos(w * t) * sin(t / 3)) }
    F_i { 0.5 * (1 - s) - beta * s * i, beta * s * i - 4 * i + exp(-k * t) }
"""
LOCKING = "in_i { w = 2, k = 1 } u_i { a = 0, b = 1 } F_i { 1 + k * sin(w * t - a), -b / (1 + t) }"
GAUSSIAN = """
    in_i { at = 5, wide = 1e-3 }
    u { x = 0 }
    F { exp(-pow((t - at) / wide, 2)) / wide }
"""
LONG = np.linspace(0, 100, 8)
KICK = {"t": 20, "to": "v", "amount": 1, "duration": 7}


@pytest.mark.parametrize(
    ("source", "t", "options"),
    [
        (DUFFING, LONG, {"method": "vern9"}),
        (DUFFING, [-3, -6], {"method": "vern9", "rtol": 1e-10}),
        pytest.param(DUFFING, LONG, {"method": "tsit5"}, marks=slow),
        pytest.param(DUFFING, LONG, {"method": "rodas5p"}, marks=slow),
        pytest.param(DUFFING, LONG, {"method": "auto"}, marks=slow),
        pytest.param(SEASONS, LONG, {"method": "taylor"}, marks=slow),
        pytest.param(DUFFING, [9, 40], {"method": "auto", "sensitivities": ["w"]}, marks=slow),
        pytest.param(
            DUFFING,
            LONG,
            {"method": "vern9", "changes": [{"t": 9, "w": 3}], "doses": [KICK]},
            marks=slow,
        ),
    ],
    ids=lambda value: value.get("method") if isinstance(value, dict) else "",
)
def test_forced_runs_stay_on_the_lanes(redone, source, t, options):
    model = compiled(source)
    assert check(model, t, spread(model, 41, by=0.8), **options).ok.all() and not redone


@slow
@pytest.mark.parametrize(
    ("source", "t", "options"),
    [
        (SEASONS, [1, 30], {"method": "tsit5", "sensitivities": ["w"]}),
        (LOCKING, LONG, {"method": "vern9"}),
        (LOCKING, LONG, {"method": "tsit5", "sensitivities": ["w"]}),
    ],
    ids=["in time", "on states", "on states, with sensitivities"],
)
def test_a_forced_run_is_handed_back_only_for_a_step_back(redone, source, t, options):
    model = compiled(source)
    table = check(model, t, spread(model, 41, by=0.8), **options).table.tolist()
    for params in table:
        _, times, given, checked = pose(model._core, t, params, options)
        trace = model._core.solver.solve(times, given, checked._replace(trace=True)).trace
        steps_back = (trace.accepted[:-1] & (np.diff(trace.t) == 0)).any()
        assert steps_back == (params in redone)
    assert len(redone) < 10


@pytest.mark.parametrize(
    "method", ["tsit5", *(pytest.param(m, marks=slow) for m in ("vern9", "rodas5p", "auto"))]
)
def test_a_run_that_would_step_over_a_pulse_is_handed_back(redone, method):
    at = np.linspace(2, 8, 12)
    narrow, broad, late = (
        [[c + d, wide] for c in at] for d, wide in [(0, 1e-4), (0, 0.4), (9, 1e-4)]
    )
    table = np.stack([narrow, broad, late], axis=1).reshape(-1, 2)
    runs = check(compiled(GAUSSIAN), [10], table, method=method)
    expected = np.tile([np.sqrt(np.pi), np.sqrt(np.pi), 0], 12)
    np.testing.assert_allclose(runs["x"][:, 0], expected, rtol=1e-4)
    assert sorted(redone) == narrow


DOSES = [
    {"t": 0, "to": "gut", "amount": 100, "every": 12, "count": 4},
    {"t": 5, "to": "central", "amount": 10, "duration": 9},
    {"t": 12, "to": "central", "amount": 30, "duration": 1},
]
NAMED = [
    {"t": 0, "to": "gut", "amount": "cl", "lag": "lag", "every": 8, "count": 3},
    {"t": 3, "to": "central", "amount": 20, "duration": "hours"},
]
CHANGES = [{"t": 0, "ka": 2}, {"t": 12, "cl": 5}]
WITH_SENSITIVITIES = {"method": "tsit5", "sensitivities": ["cl", "lag", "hours"]}
DOSED = [
    WITH_SENSITIVITIES,
    pytest.param({"method": "rodas5p"}, marks=slow),
    pytest.param({"method": "vern9"}, marks=slow),
    pytest.param({"method": "auto"}, marks=slow),
    pytest.param({"method": "taylor", "max_step": 2}, marks=slow),
]


@pytest.mark.parametrize("options", DOSED)
@pytest.mark.parametrize(
    "given",
    [
        {"doses": DOSES},
        {"doses": NAMED},
        {"doses": [{**NAMED[0], "lag": "delay"}, NAMED[1]]},
        {"changes": CHANGES},
        {"doses": NAMED, "changes": CHANGES},
    ],
)
def test_doses_and_changes_that_all_share(redone, options, given):
    model = compiled(DRUG)
    check(model, np.linspace(0, 48, 25), spread(model, 7), **options, **given)
    assert not redone


@pytest.mark.parametrize("options", DOSED)
def test_a_table_of_doses_and_a_start_for_each_run(redone, options):
    each = [[{**DOSES[run % 3], "t": 0.7 * run}] for run in range(7)] + [[], NAMED, DOSES]
    table = {"cl": np.linspace(2, 4, 10), "central": np.arange(1.0, 11)}
    check(compiled(DRUG), [0, 0.7, 10, 30], table, {"doses": each}, **options)
    assert not redone


def test_doses_with_a_note_or_no_sense_go_to_the_full_solver(redone):
    table = np.array([[1, 3, 0.5, 2], [1, 3, -1, 2], [1, 3, 0.5, -2], [1, 3, 0.6, 2]])
    runs = check(compiled(DRUG), [10, 20], table, doses=NAMED, **WITH_SENSITIVITIES)
    assert list(runs.notes) == [1] and list(runs.reasons) == [2]
    assert sorted(redone) == sorted(table[1:3].tolist())


@slow
def test_a_row_that_overflows_fails_as_in_a_single_solve():
    model = compiled("in { k = 1 } u { x = 0 } F { -k * x }")
    each = [[{"t": 1, "to": "x", "amount": amount}] for amount in np.geomspace(1e305, 1.7e308, 24)]
    runs = check(model, np.linspace(0, 9, 40), np.ones((24, 1)), {"doses": each}, method="vern9")
    assert np.isfinite(runs.y[runs.ok]).all() and not runs.ok.all()


def test_a_sensitivity_to_an_input_that_is_nearly_zero_gets_its_second_try(redone):
    table = np.array([[1, 3, 0.5, 2], [1, 3, 1e-17, 2], [1, 1e-3, 0.5, 2]])
    check(compiled(DRUG), [10, 20], table, doses=NAMED, **WITH_SENSITIVITIES)
    assert table[1].tolist() in redone and table[0].tolist() not in redone


@slow
def test_auto_hands_back_the_runs_that_go_on_with_bdf(redone):
    model = compiled(KINKED)
    check(model, np.linspace(0, 12, 5), np.geomspace(0.01, 10, 40)[:, None], method="auto")
    stats = [model.solve([0, 3, 6, 9, 12], params, method="auto").stats for params in redone]
    assert all("bdf" in each.methods for each in stats) and len(redone) < 40


def test_a_note_of_stiffness_is_taken_on_the_lanes(redone):
    runs = check(compiled(LORENZ), [60], np.array([[0.5], [28], [0.9]]), method="vern9")
    assert list(runs.notes) == [0, 2] and not redone


@pytest.mark.parametrize(
    "method", ["tsit5", *(pytest.param(m, marks=slow) for m in ("rodas5p", "taylor", "auto"))]
)
def test_runs_in_trouble_beside_good_ones(redone, method):
    good = [0, 1, 2, 0, 0]
    troubled = {
        "blows up": [1, 0, 1, 0, 0],
        "starts at NaN": [0, 1, -1, 0, 0],
        "has an infinite rate": [np.inf, 1, 1, 0, 0],
        "gives NaN": [0, 1, 2, 0, 1.7],
        "is lost in its tolerance": [0, 1, 1e-30, 0, 0],
    }
    unusual = [[0, 1e4, 2, 0, 0], [0, 1, 2, 1, 0]]  # Stiff, and one whose `c` runs out.
    table = np.array([row for each in [*troubled.values(), *unusual] for row in (good, each)])
    runs = check(compiled(TROUBLE), [0, 0.5, 3], table, method=method, max_steps=20_000)
    assert good not in redone and all(each in redone for each in troubled.values())
    assert {1, 3, 5} <= runs.reasons.keys() and {7, 9} <= runs.notes.keys()


@pytest.mark.parametrize("limit", range(20, 34, 3))
def test_max_steps_fails_the_same_runs(limit):
    model = compiled(LORENZ)
    check(model, [2], spread(model, 12, by=0.9), method="vern9", max_steps=limit)


@slow
def test_a_run_with_a_cusp_is_given_up_at_the_same_review(redone):
    """The spin dies down, so the second run would have ended well within `max_steps`."""
    model = dl.compile("""
        in { k = 5 } u_i { w = 1, x = 1, v = 0, z = 0 }
        F_i { -w * w, k * w * v, -k * w * x, w * x / sqrt(x*x + v*v) }
    """)
    options = {"method": "vern9", "rtol": 1e-9, "atol": 1e-12}
    assert model.solve([1e9], [1000], **options, max_steps=10**12).stats.steps < 100_000
    runs = check(model, [1e9], np.array([[5.0], [1000]]), **options, max_steps=200_000)
    assert "too many steps" in runs.reasons[1] and redone == [[1000]]


def test_long_runs_and_short_slices(redone, monkeypatch):
    monkeypatch.setattr(ensembles, "MOST_ATTEMPTS", 60)
    monkeypatch.setattr(ensembles, "_ATTEMPTS_IN_A_SLICE", 7)
    check(compiled(LORENZ), [5], np.linspace(0.5, 40, 30)[:, None], method="vern9")
    assert 0 < len(redone) < 30


def test_a_cancelled_sweep_ends_at_the_next_slice(monkeypatch):
    monkeypatch.setattr(ensembles, "_ATTEMPTS_IN_A_SLICE", 7)
    model, polls = compiled(LORENZ), itertools.count()
    assert tier_of(model, method="vern9").build()
    _, times, _, options = pose(model._core, [5], None, {"method": "vern9"}, keep_states=False)
    result = model._core.solver.sweep(times, spread(model, 50), options, lambda: next(polls) > 30)
    assert 0 < result.finished < 50 and result.ok.sum() == result.finished
    assert np.isfinite(result.y[result.ok]).all() and np.isnan(result.y[~result.ok]).all()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("by_signal", [False, True], ids=["cancelled", "Ctrl-C"])
def test_runs_that_are_under_way_on_lanes_can_be_stopped(monkeypatch, by_signal):
    """They would take days."""
    monkeypatch.setattr(ensembles, "MOST_ATTEMPTS", 10**15)
    model, stop, polls = compiled(LORENZ), threading.Event(), itertools.count()
    assert tier_of(model, method="vern9").build()
    given = {"method": "vern9", "max_steps": 10**15}
    _, times, _, options = pose(model._core, [1e12], None, given, keep_states=False)
    timer = threading.Timer(
        0.02, functools.partial(signal.raise_signal, signal.SIGINT) if by_signal else stop.set
    )

    def cancelled():
        if next(polls) == 3:  # By now it is the machine code that asks.
            timer.start()
        return stop.is_set()

    result = model._core.solver.sweep(times, spread(model, 6), options, cancelled)
    assert result.finished == 0 and not result.ok.any() and np.isnan(result.y).all()


def test_lanes_are_built_only_once_sweeps_have_taken_long(redone):
    model = dl.compile(LORENZ.replace("28", "27"), threads=1)
    table, tier = spread(model, 9), tier_of(model, method="vern9")
    first = model.sweep([4], table, method="vern9")
    assert tier.code is None and len(redone) == 9
    tier.account(2e6)
    for thread in threading.enumerate():
        if thread.name == "diffsl-lab-optimise":
            thread.join()
    assert model.sweep([4], table, method="vern9").y.tobytes() == first.y.tobytes()
    assert len(redone) == 9


@pytest.mark.parametrize(
    ("source", "method"),
    [
        (LORENZ, "bdf"),
        (LORENZ + " stop { x - 5 }", "tsit5"),
        ("in { k = 1 } u { 1 } F { -k * u * heaviside(t - 1) }", "tsit5"),
        ("in { k = 1 } u_i { (0:100): 1 } F_i { -k * u_i }", "tsit5"),
    ],
)
def test_other_models_and_methods_keep_to_the_full_solver(source, method):
    assert not tier_of(dl.compile(source), method=method).build()


@slow
@pytest.mark.filterwarnings("ignore::diffsl_lab.ModelWarning")
@pytest.mark.parametrize("seed", range(24))
def test_random_models(redone, seed):
    drawn = RandomModel(seed, smooth=True)
    drawn.add_states()
    for name in ("push", "shown"):
        drawn.add_vector(name, drawn.state_sizes, gaps=False)
    drawn.lines += ["F_i { 0.3 * push_i - u_i - u_i * u_i * u_i }", "out_i { shown_i, u_i }"]
    model = dl.compile(drawn.source, data=drawn.data)
    options = {"method": ["tsit5", "rodas5p", "vern9", "auto"][seed % 4]}
    if seed % 8 in (0, 3):
        options["sensitivities"] = model.param_names[:1]
    if not tier_of(model, **options).build():
        pytest.skip("it is too large, or has conditions")
    runs = check(model, [0, 0.3, 2], spread(model, 6), **options)
    assert len(redone) < 6 or runs.notes or runs.reasons


def everything(model, *given, **options):
    try:
        sol, reason = model.solve(*given, **options), None
    except dl.SolveError as error:
        sol, reason = error.solution, str(error)
    arrays = [sol.t, sol.y, *(sol[name] for name in model.state_names)]
    arrays += [] if sol.sens is None else [sol.sens]
    return [array.tobytes() for array in arrays], sol.notes, repr(sol.stats), reason


@pytest.mark.parametrize(
    ("source", "t", "options"),
    [
        pytest.param(DRUG, [0, 8, 48], {**WITH_SENSITIVITIES, "doses": NAMED}, marks=slow),
        (RELAXATION, [1, 300], {"method": "rodas5p", "u0": {"x": 1.5}}),
        pytest.param(LORENZ, [0, 5, 60], {"method": "vern9", "atol": [1e-6] * 3}, marks=slow),
        pytest.param(KINKED, [1, 2], {"method": "auto"}, marks=slow),
        pytest.param(DUFFING, LONG, {"method": "vern9"}, marks=slow),
        pytest.param(KEPLER, [7], {"method": "auto", "sensitivities": ["e"]}, marks=slow),
        pytest.param(TROUBLE, [0.5, 3], {"method": "tsit5", "max_steps": 900}, marks=slow),
    ],
    ids=lambda value: value.get("method") if isinstance(value, dict) else "",
)
def test_single_solves_take_the_small_stepper_up(monkeypatch, source, t, options):
    monkeypatch.setattr(workspace, "_FIRST_PATIENCE", 0.0)
    model, outcomes = dl.compile(source), []
    table = [*spread(model, 3), model._core.defaults / 50, -model._core.defaults]
    expected = [everything(model, t, params, **options) for params in table]
    at_own_steps = everything(model, float(t[-1]), **options)
    tier = tier_of(model, is_single=True, **options)
    assert tier.build()
    solve = tier.code.raw
    monkeypatch.setattr(tier.code, "raw", lambda run: outcomes.append(solve(run)) or outcomes[-1])
    model.solve(t, **options)
    assert [everything(model, t, params, **options) for params in table] == expected
    assert outcomes[:3] == [DONE] * 3
    model.solve(t, **options)
    assert everything(model, float(t[-1]), **options) == at_own_steps


@slow
@pytest.mark.parametrize("method", ["tsit5", "vern9", "rodas5p", "taylor", "auto"])
@pytest.mark.parametrize("rtol", [1e-3, 1e-6])
def test_a_steady_wave_is_resolved(method, rtol):
    """It starts at rest, is far shorter than the span, and swells."""
    model = compiled("in_i { w = 1 } u_i { x = 0, y = 0 } F_i { w * sin(w*t), w * t * sin(w*t) }")
    t = np.linspace(0, 10, 14)
    for w in [*np.geomspace(0.1, 300, 25), *(2 * np.pi * np.array([1, 5, 16 * np.pi / 10, 50]))]:
        sol = model.solve(t, [w], method=method, rtol=rtol, atol=rtol)
        exact = [1 - np.cos(w * t), np.sin(w * t) / w - t * np.cos(w * t)]
        # Each step may add its tolerance, and `y` grows to 10.
        assert np.abs(sol.y - exact).max() < 10 * rtol * max(sol.stats.steps, 10)
        assert np.abs(sol.y - exact)[0].max() < 0.5


@pytest.mark.parametrize("method", ["vern9", pytest.param("rodas5p", marks=slow)])
def test_lanes_interpolate_at_any_scale_of_state(redone, method):
    model, t = compiled("in { size = 1 } u { size } F { -1000 * u }"), np.linspace(0, 0.01, 38)
    runs = check(model, t, [[1], [1e290]], method=method)
    np.testing.assert_allclose(runs.y[1, 0], 1e290 * np.exp(-1000 * t), rtol=1e-4)
    assert not redone
