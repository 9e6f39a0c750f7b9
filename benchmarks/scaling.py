"""How our times change with the number of threads and with a model's size. Runs in a worker."""

from functools import partial

from benchmarks.curves import REFERENCE_RTOL
from benchmarks.memory import peak_bytes
from benchmarks.problems import scalable
from benchmarks.timing import best_of, least_time, timed

# From one that must stay on one thread to those that might gain from more.
THREAD_PROBLEMS = (
    "robertson",
    "battery_dfn",
    "neural_ode(64)",
    "heat1d(1000)",
    "foodweb(20)",
    "robertson_groups(1000)",
    "heat2d(100)",
)
# Each family's states per unit of its size, its final time, and its absolute tolerance.
FAMILIES = {"heat1d": (1, 0.1, 1e-8), "robertson_groups": (3, 1e10, 1e-12)}
_STEPS = 40


def _interleaved(runs, effort):
    """Return the best time of each of `runs`, taking turns."""
    for run in runs:
        least_time(run, effort.warm_up)
    turns = [[least_time(run, 5 * effort.sample) for run in runs] for _ in range(effort.rounds)]
    return [min(times) for times in zip(*turns, strict=True)]


def rhs_by_threads(states, effort):
    """Return the time of a right-hand side with `exp` terms, on one thread and on two."""
    import diffsl_lab

    source = f"""
        in_i {{ a = 1, b = 0.5 }}
        u_i {{ (0:{states}): 0.3 }}
        F_i {{ a * exp(-b * u_i) - u_i * exp(-1 / (1 + u_i * u_i)) }}
    """
    models = [diffsl_lab.compile(source, threads=threads) for threads in (1, 2)]
    return _interleaved([partial(model.rhs, 0.0, model.y0()) for model in models], effort)


def solve_by_threads(problem, threads, effort):
    """Return the time of a solve on one thread and with `threads`, where None is the default."""
    import diffsl_lab

    models = [diffsl_lab.compile(problem.source, threads=count) for count in (1, threads)]
    given, options = (problem.t_eval, problem.params), problem.tolerances(REFERENCE_RTOL)
    return _interleaved([partial(model.solve, *given, **options) for model in models], effort)


def at_size(family, states, effort):
    """Return the time to the end of the first step, the memory added, and the time per step."""
    import diffsl_lab

    per_unit, end, atol = FAMILIES[family]
    source = getattr(scalable, family)(states // per_unit)

    def take(model, steps):
        try:
            return model.solve([end], rtol=REFERENCE_RTOL, atol=atol, max_steps=steps).stats.steps
        except diffsl_lab.SolveError as stopped:
            return stopped.solution.stats.steps

    before = peak_bytes()
    compiling, model = timed(partial(diffsl_lab.compile, source))
    compiling += timed(partial(take, model, 1))[0]
    (long, many), (short, few) = (
        best_of(partial(timed, partial(take, model, steps)), seconds)
        for steps, seconds in ((_STEPS, 2 * effort.warm_up), (1, effort.warm_up / 4))
    )
    step = (long - short) / (many - few)
    return {"states": states, "compile": compiling, "bytes": peak_bytes() - before, "step": step}
