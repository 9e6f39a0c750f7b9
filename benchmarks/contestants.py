"""Each solver behind one interface, with its best settings for each problem.

`prepare(task, rtol)` returns a function that does the task once, through the solver's public API,
and gives its time and its result: y for "solve" and "sweep", the sensitivities for "sens", and for
"adjoint" the gradient of the sum of y.
"""

import re
from functools import cache, partial

import numpy as np

from benchmarks import problems
from benchmarks.problems import batteries
from benchmarks.timing import best_of, timed

OURS = "diffsl-lab"
SWEEP_RUNS = 10_000
SWEEP_METHODS = {"robertson": "rodas5p", "lotka_volterra": "auto"}
"""Ours, for each problem that is swept. The default, BDF, does not run on SIMD lanes."""
# A loop's time is in proportion to its length, so the peer's is scaled up from this many runs.
_LOOPED_RUNS = 250


def _sweep_table(problem):
    """Return inputs within 10% of the problem's own, which are the first row."""
    factors = np.random.default_rng(0).uniform(0.9, 1.1, (SWEEP_RUNS, len(problem.params)))
    factors[0] = 1
    return problem.params * factors


def _defines(problem, name):
    return re.search(rf"^{name}(_i)? *{{", problem.source, re.MULTILINE) is not None


class Ours:
    def __init__(self, problem):
        import diffsl_lab

        self.problem, self.model = problem, diffsl_lab.compile(problem.source)

    @staticmethod
    def can_do(problem, task):
        return True

    def prepare(self, task, rtol):
        model, t, params = self.model, self.problem.t_eval, self.problem.params
        options = self.problem.tolerances(rtol)
        table = _sweep_table(self.problem) if task == "sweep" else None
        if task == "sweep":
            options = {**options, "method": SWEEP_METHODS[self.problem.name]}
        runs = {
            "solve": lambda: model.solve(t, params, **options).y,
            "sens": lambda: model.solve(t, params, sensitivities=True, **options).sens,
            "adjoint": lambda: model.gradient(t, _total, params, **options)[1],
            "sweep": lambda: model.sweep(t, table, **options).y[0],
        }
        return partial(timed, runs[task])


def _total(y):
    return y.sum(), np.ones_like(y)


class Pydiffsol:
    def __init__(self, problem):
        import pydiffsol

        source = problem.source
        states = len(problem.y)
        if problem.name.startswith("heat2d") and states > 2500:
            source = _heat2d_without_a_matrix(source, round(states**0.5))
        is_sparse = states > 100 or problem.name in ("battery_spm", "battery_dfn")
        matrix = pydiffsol.faer_sparse if is_sparse else pydiffsol.nalgebra_dense
        self.problem, self.ode = problem, pydiffsol.Ode(source, matrix_type=matrix)
        # It solves neither of these with its default settings.
        if problem.name == "transistor_amplifier":
            self.ode.options.max_nonlinear_solver_iterations = 50
            self.ode.options.update_jacobian_after_steps = 1
            self.ode.options.update_rhs_jacobian_after_steps = 1
        if problem.name == "battery_dfn":
            self.ode.ic_options.max_linear_solver_setups = 50

    @staticmethod
    def can_do(problem, task):
        # Its memory grows with the square of the size: robertson_groups(10000) needs over 10 GB.
        return len(problem.y) <= (10_000 if problem.name.startswith("heat2d") else 4000)

    def prepare(self, task, rtol):
        ode, t, params = self.ode, self.problem.t_eval, self.problem.params
        weights = np.ones_like(self.problem.y)
        runs = {
            "solve": lambda: ode.solve_dense(params, t).ys,
            "sens": lambda: ode.solve_fwd_sens(params, t).sens,
            "adjoint": lambda: ode.solve_adjoint_bkwd(*ode.solve_adjoint_fwd(params, t), weights),
        }

        def run():
            ode.rtol, ode.atol = rtol, rtol * self.problem.atol_scale
            if task != "sweep":
                return timed(runs[task])
            table = _sweep_table(self.problem)[:_LOOPED_RUNS]
            seconds, results = timed(lambda: [ode.solve_dense(row, t).ys for row in table])
            return seconds * SWEEP_RUNS / _LOOPED_RUNS, results[0]

        return run


def _heat2d_without_a_matrix(source, m):
    """Rewrite the stencil with slices: with the matrix, pydiffsol needs over 10 GB at m = 100."""
    n = m * m
    terms = {shift: f"w_i[{m + shift}:{n - m + shift}]" for shift in (-m, -1, 1, m, 0)}
    stencil = f"{terms[-m]} + {terms[-1]} + {terms[1]} + {terms[m]} - 4 * {terms[0]}"
    blocks = f"(0:{m}): 0, ({m}:{n - m}): {stencil}, ({n - m}:{n}): 0"
    source = re.sub(r"A_ij \{.*?\}\n", "", source, count=1, flags=re.DOTALL)
    return source.replace("A_ij * w_j", blocks).replace("* lap_i", "* inside_i * lap_i")


class Sundials:
    """CVODES or IDAS through CasADi, with one of its sparse linear solvers."""

    linear_solver = "csparse"

    def __init__(self, problem):
        self.problem = problem

    @staticmethod
    def can_do(problem, task):
        plain = not _defines(problem, "stop") and not _defines(problem, "out")
        return plain and task in ("solve", "sens")

    def prepare(self, task, rtol):
        from benchmarks.symbolic import integrator

        problem = self.problem
        settings = rtol, rtol * problem.atol_scale, self.linear_solver, task == "sens"
        solve = integrator(problem.source, problem.t_eval, *settings)

        def run():
            seconds, result = timed(lambda: solve(problem.params))
            y = result.full()
            return seconds, np.hsplit(y, len(problem.params)) if task == "sens" else y

        return run


class SundialsQr(Sundials):
    linear_solver = "qr"


class Idaklu:
    """PyBaMM's own solver, on the model before export. Only its integration is timed."""

    def __init__(self, problem):
        self.name = problem.name

    @staticmethod
    def can_do(problem, task):
        return problem.name in problems.BATTERIES and task in ("solve", "sens")

    def prepare(self, task, rtol):
        solve = batteries.idaklu(self.name, rtol, sensitivities=task == "sens")

        def run():
            y, sens, seconds = solve()
            return seconds, sens if task == "sens" else y

        return run


class Scipy(Ours):
    """`solve_ivp`'s BDF, given our compiled right-hand side and exact Jacobian."""

    @staticmethod
    def can_do(problem, task):
        return task == "solve" and not any(_defines(problem, name) for name in ("M", "stop", "out"))

    def prepare(self, task, rtol):
        from scipy.integrate import solve_ivp

        model, t, params = self.model, self.problem.t_eval, self.problem.params
        start = model.y0(params)

        def jacobian(t, u, params):
            matrix = model.jacobian(t, u, params)
            return matrix.toarray() if len(u) <= 100 else matrix

        options = {"jac": jacobian, "args": (params,), **self.problem.tolerances(rtol)}
        return partial(
            timed, lambda: solve_ivp(model.rhs, t[[0, -1]], start, "BDF", t, **options).y
        )


CONTESTANTS = {
    OURS: Ours,
    "pydiffsol": Pydiffsol,
    "sundials": Sundials,
    "sundials-qr": SundialsQr,
    "idaklu": Idaklu,
    "scipy": Scipy,
}
# The package that each needs.
PACKAGES = {
    "pydiffsol": "pydiffsol",
    "sundials": "casadi",
    "sundials-qr": "casadi",
    "idaklu": "pybamm",
    "scipy": "scipy",
}

# What follows runs in a worker, which holds one contestant at a time.
_held = {}


def enter(contestant, problem):
    """Set `contestant` up for `problem`, and return the seconds that takes."""
    if contestant == "pydiffsol":
        import pydiffsol  # noqa: F401  Importing is no part of compiling.
    _prepared.cache_clear()
    _held.clear()
    seconds, solver = timed(partial(CONTESTANTS[contestant], problem))
    _held.update(solver=solver, problem=problem)
    return seconds


@cache
def _prepared(task, rtol):
    return _held["solver"].prepare(task, rtol)


def measure(task, rtol, seconds):
    """Repeat the task for about `seconds`. Returns the best time, and the error."""
    best, result = best_of(_prepared(task, rtol), seconds)
    problem, result = _held["problem"], np.array(result)
    if task == "adjoint":
        return best, problem.gradient_error(result.ravel())
    return best, problem.sens_error(result) if task == "sens" else problem.error(result)
