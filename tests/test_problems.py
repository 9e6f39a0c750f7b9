"""The reference problems, solved with no option but the tolerances."""

import os
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest

import diffsl_lab as dl
from benchmarks import problems

# The error of pydiffsol 0.6.2's BDF at rtol 1e-6, with its best settings.
PEER_ERROR = {
    "robertson": 1e-5,
    "robertson_dae": 9e-6,
    "lotka_volterra": 6e-5,
    "van_der_pol": 1e-4,
    "hires": 1e-5,
    "pollution": 3e-6,
    "transistor_amplifier": 7e-6,
    "bouncing_ball": 2e-5,
    "pk_dosing": 4e-6,
    "battery_spm": 2e-7,
    "battery_spme": 9e-8,
    "battery_dfn": 2e-7,
    "robertson_groups(1000)": 1e-5,
    "heat1d(1000)": 2e-6,
    "heat2d(30)": 4e-6,
    "heat2d(100)": 2e-6,
    "brusselator2d(32)": 7e-5,
    "foodweb(20)": 3e-9,
    "neural_ode(16)": 2e-6,
    "neural_ode(64)": 5e-7,
}
# BDF's attempts, calls of F and factorisations at rtol 1e-6, rounded up to two digits.
WORK = {
    "robertson": (880, 1600, 180),
    "robertson_dae": (800, 1400, 170),
    "lotka_volterra": (310, 360, 61),
    "van_der_pol": (1100, 1400, 350),
    "hires": (310, 460, 56),
    "pollution": (300, 560, 37),
    "transistor_amplifier": (3700, 5400, 880),
    "bouncing_ball": (87, 120, 85),
    "pk_dosing": (530, 610, 110),
    "battery_spm": (89, 130, 19),
    "battery_spme": (110, 190, 23),
    "battery_dfn": (210, 390, 36),
    "robertson_groups(1000)": (790, 1500, 120),
    "heat1d(1000)": (320, 490, 43),
    "heat2d(30)": (96, 130, 15),
    "heat2d(100)": (130, 200, 17),
    "brusselator2d(32)": (400, 560, 40),
    "foodweb(20)": (200, 400, 35),
    "neural_ode(16)": (20, 24, 9),
    "neural_ode(64)": (22, 29, 8),
}
NON_STIFF = ("lotka_volterra", "bouncing_ball", "pk_dosing", "neural_ode(16)", "neural_ode(64)")
WITHOUT_INPUTS = ("hires", "pollution", "transistor_amplifier")
# heat2d(100) adds only time to heat2d(30), and 4,482 forward sensitivities are the adjoint's job.
WITH_ADJOINT = [name for name in problems.ALL if name not in (*WITHOUT_INPUTS, "heat2d(100)")]
WITH_FORWARD = [name for name in WITH_ADJOINT if name != "neural_ode(64)"]
DERIVATIVE_RTOL = 1e-8


@cache
def compiled(name):
    if name in problems.BATTERIES and not find_spec("pybamm") and not os.environ.get("CI"):
        pytest.skip("PyBaMM is not installed")
    problem = problems.load(name)
    return problem, dl.compile(problem.source)


@cache
def forward(name):
    problem, model = compiled(name)
    tolerances = problem.tolerances(DERIVATIVE_RTOL)
    return model.solve(problem.t_eval, problem.params, sensitivities=True, **tolerances).sens


def derivative_bound(name):
    # The references for these are themselves good to only 4 or 5 digits.
    return 1e-3 if name == "van_der_pol" or name in problems.BATTERIES else 1e-4


@cache
def solved(name, method, rtol):
    """Return the error and the statistics."""
    problem, model = compiled(name)
    sol = model.solve(problem.t_eval, problem.params, method=method, **problem.tolerances(rtol))
    return problem.error(sol.y), sol.stats


def cases(method, names):
    is_quick = {*names} if method == "bdf" else {"robertson", "robertson_dae", "lotka_volterra"}
    return [pytest.param(n, method, marks=[] if n in is_quick else pytest.mark.slow) for n in names]


@pytest.mark.parametrize("name", problems.ALL)
def test_the_work_stays_within_a_fifth_of_what_it_is_known_to_take(name):
    _, stats = solved(name, "bdf", 1e-6)
    work = (stats.steps + stats.rejected, stats.rhs_calls, stats.factorizations)
    assert (np.array(work) <= 1.2 * np.array(WORK[name])).all(), work


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *(case for method in ("bdf", "rodas5p", "auto") for case in cases(method, problems.ALL)),
        *(case for method in ("tsit5", "vern9") for case in cases(method, NON_STIFF)),
    ],
)
def test_the_error_falls_with_the_tolerance(name, method):
    problem, _ = compiled(name)
    loose, middle, tight = (solved(name, method, rtol)[0] for rtol in (1e-4, 1e-6, 1e-9))
    if method != "bdf":  # Their steps have more stages, so they must not need more of them.
        stats = solved(name, method, 1e-6)[1]
        assert stats.steps + stats.rejected <= 1.2 * WORK[name][0]
    assert middle <= max(5 * PEER_ERROR[name], 1e-5)
    # Nothing can be said of errors below the answer's trusted digits, or of rounding (the ball's
    # parabolas are integrated exactly), which the large coefficients of stages magnify.
    floor = max(10.0**-problem.digits, 1e-12 if method == "bdf" else 1e-11)
    assert middle < max(loose, floor)
    assert tight < max(middle, floor)


@pytest.mark.parametrize("name", WITH_FORWARD)
def test_forward_sensitivities(name):
    problem, _ = compiled(name)
    assert problem.sens_error(forward(name)) < derivative_bound(name)


@pytest.mark.parametrize("name", WITH_ADJOINT)
def test_the_adjoint_of_a_least_squares_loss(name):
    problem, model = compiled(name)
    # Observations a tenth of each output's size away, so that every output counts.
    size = np.abs(problem.y).max(axis=1, keepdims=True) + problem.atol_scale
    offsets = 0.1 * np.random.default_rng(0).uniform(0.5, 1.5, problem.y.shape)
    observed = problem.y - size * offsets

    def loss(y):
        residuals = (y - observed) / size
        return 0.5 * np.sum(residuals**2), residuals / size

    tolerances = problem.tolerances(DERIVATIVE_RTOL)
    value, gradient = model.gradient(problem.t_eval, loss, problem.params, **tolerances)
    exact_value, weights = loss(problem.y)
    assert value == pytest.approx(exact_value, rel=derivative_bound(name))

    for sens in [problem.sens, *([forward(name)] if name in WITH_FORWARD else [])]:
        # Inputs differ in size by 20 decades, so each is judged by the terms of its own sum.
        terms = sens * weights
        errors = np.abs(gradient - terms.sum(axis=(1, 2))) / np.abs(terms).sum(axis=(1, 2))
        assert errors.max() < derivative_bound(name)
