"""A run's results as Markdown tables, which also read well in a terminal."""

from itertools import pairwise

from benchmarks import curves, methods, networks, orbit_sweeps, orbits
from benchmarks.contestants import OURS, SWEEP_METHODS, SWEEP_RUNS
from benchmarks.curves import mean_ratio
from benchmarks.markdown import duration, factor, table

TASKS = {
    "solve": "Solves",
    "sens": "Solves with forward sensitivities",
    "adjoint": "Gradients by the adjoint",
    "sweep": f"Sweeps of {SWEEP_RUNS:,} runs, by {' and '.join(SWEEP_METHODS.values())}",
}
_SWEEP_GOALS = {"robertson": 35, "lotka_volterra": 10}


def markdown(results):
    goals, sections = [], []
    for part in (_races, _methods, _orbits, _networks, _startup, _threads, _scaling):
        sections += part(results, goals)
    summary = _section("Goals", ["Measure", "Goal", "Measured", "Met"], goals)
    return "\n\n".join([_method(results), summary, *sections]) + "\n"


def _method(results):
    machine, effort = results["machine"], results["effort"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"Measured on {machine['cpu']} with {machine['cores']} cores ({machine['system']}; "
        f"{versions}).\n\n"
        "Each solver has its own process and is timed through its public API, with its best "
        "settings; ours has its defaults, threads included, but for a method that a table names. "
        "Runs are interleaved and the best time "
        f"is kept. Each is first warmed for {effort['warm_up']:g} s (ours, on large models, for "
        "twice that), which is when diffsl-lab swaps in optimised code. Times are read off "
        "work-precision curves, fitted over rtol 1e-4 to 1e-8 (ours: 1e-3 to 1e-9), at the error "
        "that the peer gets at rtol 1e-6. A peer that is clearly not the fastest is run at 1e-6 "
        f"alone, and one whose error never falls to {curves.WRONG:g} is not counted. IDAKLU is "
        "timed on its integration alone, and SciPy is given our compiled functions."
    )


def _section(title, header, rows):
    return f"### {title}\n\n{table(header, rows)}"


def _goal(goals, measure, measured, at_least=None, at_most=None):
    goal = f"≥ {at_least:g}×" if at_least else f"≤ {at_most:g}×"
    is_met = measured >= at_least if at_least else measured <= at_most
    goals.append([measure, goal, factor(measured), "yes" if is_met else "**no**"])


def _comparisons(race):
    """Return each peer that gets the problem right, compared with us; the fastest comes first."""
    ours, found = race["curves"][OURS], {}
    for peer, curve in race["curves"].items():
        if peer != OURS and curves.is_right(curve):
            found[peer] = curves.compare(ours, curve)
            found[peer]["ratio"] = found[peer]["theirs"] / found[peer]["ours"]
    return dict(sorted(found.items(), key=lambda item: item[1]["ratio"]))


def _at_reference(race):
    return next((p for p in race["curves"][OURS] if p["rtol"] == curves.REFERENCE_RTOL), None)


def _race_row(name, race, compared):
    point = _at_reference(race)
    row = [name, f"{duration(point['seconds'])} ({point['error']:.0e})" if point else "fails"]
    others = [f"{peer} {factor(found['ratio'])}" for peer, found in list(compared.items())[1:]]
    for peer, curve in race["curves"].items():
        if peer != OURS and peer not in compared:
            others.append(f"{peer} {'is wrong' if curve else 'failed or timed out'}")
    if not compared:
        return [*row, *"-----", ", ".join(others)]
    peer, best = next(iter(compared.items()))
    figures = [f"{best['error']:.0e}", duration(best["theirs"]), duration(best["ours"])]
    return [*row, peer, *figures, factor(best["ratio"]), ", ".join(others)]


def _races(results, goals):
    header = ["Problem", "Ours at rtol 1e-6 (error)", "Fastest peer", "At error", "Peer", "Ours"]
    for task, title in TASKS.items():
        if not (races := results.get(task)):
            continue
        compared = {name: _comparisons(race) for name, race in races.items()}
        rows = [_race_row(name, races[name], compared[name]) for name in races]
        _race_goals(task, {name: found for name, found in compared.items() if found}, goals)
        yield _section(title, [*header, "Ratio", "Other peers"], rows)
    costs = [_adjoint_cost(results, f"neural_ode({width})") for width in (16, 64)]
    if all(costs):
        measure = f"Gradient's cost in solves, width 64 ({costs[1]:.1f}) over 16 ({costs[0]:.1f})"
        _goal(goals, measure, costs[1] / costs[0], at_most=2)


def _race_goals(task, compared, goals):
    fastest = {name: next(iter(found.values()))["ratio"] for name, found in compared.items()}
    pydiffsol = [found["pydiffsol"]["ratio"] for found in compared.values() if "pydiffsol" in found]
    if task == "solve" and pydiffsol:
        _goal(goals, "Solve against pydiffsol, geometric mean", mean_ratio(pydiffsol), 2)
    if task in ("solve", "sens") and fastest:
        what, mean, least = ("Solve", 10, 2) if task == "solve" else ("Sensitivities", 4, 1.5)
        worst = min(fastest, key=fastest.get)
        measure = f"{what} against the fastest peer"
        _goal(
            goals,
            f"{measure}, geometric mean of {len(fastest)}",
            mean_ratio(fastest.values()),
            mean,
        )
        _goal(goals, f"{measure}, least ({worst})", fastest[worst], least)
    else:
        for name, ratio in fastest.items():
            what, least = ("Adjoint", 3) if task == "adjoint" else ("Sweep", _SWEEP_GOALS[name])
            _goal(goals, f"{what} of {name} against pydiffsol", ratio, least)


def _adjoint_cost(results, name):
    races = [results.get(task, {}).get(name) for task in ("adjoint", "solve")]
    points = [race and _at_reference(race) for race in races]
    return points[0]["seconds"] / points[1]["seconds"] if all(points) else None


def _methods(results, goals):
    compared = {name: methods.compare(found) for name, found in results.get("methods", {}).items()}
    if not compared:
        return
    rows = [
        [name, f"{error:.0e}", *(duration(seconds.get(m)) for m in methods.METHODS), factor(ratio)]
        for name, (error, seconds, ratio) in compared.items()
    ]
    worst = max(compared, key=lambda name: compared[name][2])
    _goal(goals, f'"auto" over the best method, most ({worst})', compared[worst][2], at_most=1.3)
    yield _section("Methods", ["Problem", "At error", *methods.METHODS, "auto / best"], rows)


def _orbits(results, goals):
    header = ["Problem", "heyoka's tolerance", "Its error", "heyoka", 'Ours, "auto"', "Ratio"]
    for key, title, least in (
        ("orbits", "Non-stiff solves", 1),
        ("orbit_sweeps", f"Non-stiff sweeps of {orbit_sweeps.RUNS:,} runs", 1.5),
    ):
        if not (races := results.get(key)):
            continue
        rows = []
        for name, found in races.items():
            for tolerance, at in found.items():
                times = (
                    duration(at["theirs"]),
                    duration(at["ours"]),
                    factor(at["theirs"] / at["ours"]),
                )
                rows.append([name, tolerance, f"{at['error']:.0e}", *times])
        mean = mean_ratio(orbits.ratios(races.values()))
        _goal(goals, f"{title} against heyoka, geometric mean", mean, least)
        yield _section(title, header, rows)


def _networks(results, goals):
    if found := results.get("networks"):
        for goal in networks.goals(found):
            _goal(goals, *goal)
        yield from (_section(*each) for each in networks.tables(found))


def _startup(results, goals):
    rows = []
    for name, found in results.get("startup", {}).items():
        keys = "ours", "ours_empty", "ours_edit", "peer"
        rows.append([name, *(duration(found[key]) for key in keys)])
        if found["peer"]:
            least = 15 if name.startswith("battery") else 1
            measure = f"Text to first solution against pydiffsol, {name}"
            _goal(goals, measure, found["peer"] / found["ours"], least)
        if found["peer"] and name == "battery_dfn":
            theirs = found["peer_compile"]
            _goal(goals, "The same with a wholly empty cache", theirs / found["ours_empty"], 5)
            _goal(goals, "Compiling it again after an edit", theirs / found["ours_edit"], 150)
    if rows:
        header = ["Problem", "Ours, solver cached", "Ours, empty cache", "Ours, compile after edit"]
        yield _section("From text to the first solution", [*header, "pydiffsol"], rows)
    if found := results.get("import"):
        ours, scipy = duration(found["ours"]), duration(found["scipy"])
        measure = f"New process to first solution ({ours}) over importing SciPy ({scipy})"
        _goal(goals, measure, found["ours"] / found["scipy"], at_most=3)


def _threads(results, goals):
    if not (found := results.get("threads")):
        return
    rows = [
        [name, threads, duration(one), duration(more), factor(one / more)]
        for threads in ("two", "default")
        for name, (one, more) in found[threads].items()
    ]
    for name, (one, two) in found["two"].items():
        _goal(goals, f"Two threads against one, {name}", one / two, 1.7 if "rhs" in name else 1.4)
    if slowdowns := {name: more / one for name, (one, more) in found["default"].items()}:
        worst = max(slowdowns, key=slowdowns.get)
        measure = f"Time with default threads over one thread, most ({worst})"
        _goal(goals, measure, slowdowns[worst], at_most=1.05)
    yield _section("Threads", ["Work", "Threads", "On one thread", "On these", "Gain"], rows)


def _scaling(results, goals):
    rows = []
    for family, sizes in results.get("scaling", {}).items():
        for at in sizes:
            figures = duration(at["compile"]), f"{at['bytes'] / 1e6:.0f} MB", duration(at["step"])
            rows.append([family, f"{at['states']:,}", *figures])
        limits = {"compile": ("compile time", 13), "bytes": ("memory", 13), "step": ("step", 25)}
        for key, (what, most) in limits.items():
            growth = max(large[key] / max(small[key], 1e-9) for small, large in pairwise(sizes))
            _goal(goals, f"{family} at 10 times the size, {what}", growth, at_most=most)
    if rows:
        header = ["Model", "States", "Text to first step", "Memory added", "Time per step"]
        yield _section("Size", header, rows)
