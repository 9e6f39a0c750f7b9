"""SBML's events as `stop` and `reset`.

Events that cannot disturb each other are an entry of `stop` each. Otherwise the model keeps SBML's
queue in extra states, and each `reset` takes one step of section 4.12 of the specification (level
3, version 2): it queues what has been triggered, drops what has lapsed, and runs one event.
"""

from __future__ import annotations

import math
from functools import partial, reduce
from itertools import combinations
from typing import NamedTuple

from diffsl_lab.importing.sbml.equations import Equations, State
from diffsl_lab.importing.sbml.formulas import (
    MODE,
    TIME,
    Apply,
    Formula,
    apply,
    choice,
    derived,
    joined,
    parts,
    product,
    substitute,
)
from diffsl_lab.importing.sbml.network import Network, SbmlEvent, Species
from diffsl_lab.importing.sbml.refusals import Refusal
from diffsl_lab.syntax.ast import COMPARISONS

_NEXT, _TURN, _START, _HIGHEST = "events.next", "events.turn", "events.start", "events.highest"

_STEPS = {*COMPARISONS, "and", "or", "not", "floor", "ceil", "sign"}
_LONGEST_CHAIN = 9
# Finite, so that it is not taken for the cause when a `reset` fails.
_LOWEST = -1e300


class _Footprint(NamedTuple):
    """The states that an event sets, and those that its parts read."""

    event: SbmlEvent
    sets: set[str]
    in_trigger: set[str]
    in_values: set[str]
    in_priority: set[str]


def add_events(equations: Equations, network: Network) -> None:
    if not network.events:
        return
    for event in network.events:
        _refuse_fleeting(event, equations)
    footprints = [_footprint(event, equations, network) for event in network.events]
    rivals = [(a, b) for a, b in combinations(footprints, 2) if _order_matters(a, b, footprints)]
    if rivals:
        _add_queue(equations, network, footprints, _possible_ties(rivals, equations))
    else:
        _add_directly(equations, network)
    _keep_amounts(equations, network)


def _refuse_fleeting(event: SbmlEvent, equations: Equations) -> None:
    """Refuse a trigger that can be true, or false, only between two floats."""

    def moves(formula: Formula) -> bool:
        if isinstance(formula, Apply):
            is_piecewise = formula.op == "piecewise"
            values = (*formula.args[1::2], formula.args[-1]) if is_piecewise else formula.args
            return formula.op not in _STEPS and any(map(moves, values))
        if not isinstance(formula, str):
            return False
        if formula in equations.states:
            return equations.states[formula].rate != 0.0
        return formula == TIME or moves(equations.definitions.get(formula, 0.0))

    for part in parts(event.trigger):
        if not isinstance(part, Apply) or part.op not in ("==", "!="):
            continue
        if [side for side in part.args if moves(side)] not in ([], [TIME]):
            message = (
                f"the trigger of `{event.name}` tests a value that changes continuously for "
                "equality, which is not supported"
            )
            raise Refusal(event.line, message, "compare it with `>=` or `<=`")


def _footprint(event: SbmlEvent, equations: Equations, network: Network) -> _Footprint:
    def states(*formulas: Formula) -> set[str]:
        read = equations.sources(*formulas) & equations.states.keys()
        is_implicit = any(equations.states[name].is_algebraic for name in read)
        return set(equations.states) if is_implicit else read

    sets = {equations.holders[name] for name in event.assignments}
    sets |= {name for name, size in _concentrations(network).items() if states(size) & sets}
    sizes = (_factor(name, equations, network) for name in event.assignments)
    values = states(*event.assignments.values(), *sizes)
    return _Footprint(event, sets, states(event.trigger), values, states(event.priority or 0.0))


def _order_matters(a: _Footprint, b: _Footprint, everyone: list[_Footprint]) -> bool:
    """Whether it can make a difference which runs first, if both are due at once."""
    first, second = _set_time(a.event), _set_time(b.event)
    if first is not None and second is not None and first != second:
        return False
    if a.sets & (b.sets | b.in_values | b.in_trigger) or b.sets & (a.in_values | a.in_trigger):
        return True
    watched = (c.in_trigger | c.in_priority for c in everyone)
    return any(a.sets & states and b.sets & states for states in watched)


def _set_time(event: SbmlEvent) -> float | None:
    """Return the time of an event that waits for one time after the start, written as a number."""
    match event.trigger:
        case Apply(">" | ">=" | "==", (name, float(time))) if name == TIME and time > 0:
            return time
        case Apply("<" | "<=" | "==", (float(time), name)) if name == TIME and time > 0:
            return time
    return None


def _possible_ties(
    rivals: list[tuple[_Footprint, _Footprint]], equations: Equations
) -> list[tuple[SbmlEvent, SbmlEvent]]:
    """SBML breaks a tie of priorities at random. Refuse one that is sure, and return the others."""

    def value(name: str) -> Formula:
        if name in equations.definitions and name not in equations.changing:
            return substitute(equations.definitions[name], value)
        return equations.inputs.get(name, name)

    ties = []
    for a, b in ((first.event, second.event) for first, second in rivals):
        if a.priority is None or b.priority is None:
            continue
        if substitute(a.priority, value) == substitute(b.priority, value):
            message = (
                f"the events `{a.name}` and `{b.name}` have the same priority, so they would run "
                "in random order, which is not supported"
            )
            raise Refusal(b.line, message, "give them different priorities")
        if not (isinstance(a.priority, float) and isinstance(b.priority, float)):
            ties.append((a, b))
    return ties


def _add_directly(equations: Equations, network: Network) -> None:
    for event in network.events:
        test = event.trigger
        # An equation alone would mean that its sides cross.
        is_equation = isinstance(test, Apply) and test.op == "=="
        # The solver first judges an entry just before the start.
        if not event.true_before_start:
            test = apply("and", test, apply(">=", TIME, 0.0))
        elif is_equation or (TIME in equations.sources(test) and _set_time(event) is None):
            test = apply("or", test, apply("<", TIME, 0.0))
        equations.stops.append((test, event.name))
    values = [event.assignments for event in network.events]
    _assign(equations, network, values, MODE if len(values) > 1 else None)


def _assign(
    equations: Equations, network: Network, values: list[dict[str, Formula]], running: str | None
) -> None:
    """Make `reset` give the values of the event whose number is `running`."""
    cases: dict[str, list[tuple[Formula, Formula]]] = {}
    for number, assignments in enumerate(values):
        for name, value in assignments.items():
            state = equations.holders[name]
            held = product(value, _factor(name, equations, network))
            if running is None:
                equations.resets[state] = held
            else:
                cases.setdefault(state, []).append((apply("==", running, float(number)), held))
    equations.resets.update((state, choice(own, state)) for state, own in cases.items())


def _factor(name: str, equations: Equations, network: Network) -> Formula:
    """Return what turns a value of `name` into that of the state that holds it."""
    species = network.symbols[name]
    if isinstance(species, Species) and equations.holders[name] != name:
        return species.compartment
    return 1.0


def _add_queue(
    equations: Equations,
    network: Network,
    footprints: list[_Footprint],
    ties: list[tuple[SbmlEvent, SbmlEvent]],
) -> None:
    """Give each event two states: whether its trigger was true, and how often it waits to run."""
    events, states, resets = network.events, equations.states, equations.resets
    states[_START], states[_TURN] = State(TIME), State(0.0)
    reasons: list[Formula] = []
    for number, event in enumerate(events):
        was, waiting = _was(event), derived("waiting", event.name)
        states[was], states[waiting] = State(float(event.true_before_start)), State(0.0)
        reasons += _rise(event), apply("and", apply("not", event.trigger), _on(was)), _on(waiting)
        kept = waiting if event.persistent else choice([(event.trigger, waiting)], 0.0)
        equations.definitions[_due(event)] = apply("+", kept, _rise(event))
        resets[was] = event.trigger
        resets[waiting] = apply("+", _due(event), apply("neg", apply("==", _NEXT, float(number))))
    everything_set = set().union(*(each.sets for each in footprints))
    values = [_values(each, equations, everything_set) for each in footprints]
    _choose_next(equations, events)
    _assign(equations, network, values, _NEXT)

    # An entry fires when it becomes true, so two take turns for as long as there is work.
    has_work = apply("and", _any(reasons), apply(">=", TIME, _START))
    for turn, remark in (_off, "a trigger has changed, or an event waits"), (_on, "the same"):
        equations.stops.append((apply("and", turn(_TURN), has_work), remark))
    resets[_TURN] = joined("+", [_off(_TURN), *(_tie(equations, *pair) for pair in ties)], 0.0)


def _any(tests: list[Formula]) -> Formula:
    """Join by halves: the cost of compiling one long chain grows with its length squared."""
    if len(tests) <= _LONGEST_CHAIN:
        return apply("or", *tests)
    half = len(tests) // 2
    return apply("or", _any(tests[:half]), _any(tests[half:]))


def _values(footprint: _Footprint, equations: Equations, changed: set[str]) -> dict[str, Formula]:
    """Return an event's assignments. Those that are worked out when it is triggered get states."""
    event = footprint.event
    if not (event.uses_trigger_time and footprint.in_values & changed):
        return event.assignments
    fault = _failure(equations, "triggered.twice", event.name, apply(">", _due(event), 1.5))
    values: dict[str, Formula] = {}
    for name, formula in event.assignments.items():
        saved, value = (derived(role, f"{event.name}.{name}") for role in ("saved", "value"))
        equations.definitions[value] = choice([(_rise(event), apply("+", formula, fault))], saved)
        equations.states[saved] = State(0.0)
        equations.resets[saved] = values[name] = value
    return values


def _choose_next(equations: Equations, events: list[SbmlEvent]) -> None:
    """Define the number of the event to run: by priority, then in the order of the file."""
    tests: list[Formula] = [_on(_due(event)) for event in events]
    if any(event.priority is not None for event in events):
        for event, is_due in zip(events, tests, strict=True):
            priority = _LOWEST if event.priority is None else event.priority
            if not (isinstance(priority, float) and priority >= _LOWEST):
                priority = apply("max", priority, _LOWEST)
            equations.definitions[_rank(event)] = choice([(is_due, priority)], _LOWEST)
        ranks: list[Formula] = [_rank(event) for event in events]
        equations.definitions[_HIGHEST] = reduce(partial(apply, "max"), ranks)
        tests = [
            apply("and", is_due, apply(">=", rank, _HIGHEST))
            for is_due, rank in zip(tests, ranks, strict=True)
        ]
    equations.definitions[_NEXT] = choice(((t, float(at)) for at, t in enumerate(tests)), -1.0)


def _tie(equations: Equations, a: SbmlEvent, b: SbmlEvent) -> Formula:
    tests = [part for e in (a, b) for part in (_on(_due(e)), apply(">=", _rank(e), _HIGHEST))]
    return _failure(equations, "random.order", f"{a.name},{b.name}", apply("and", *tests))


def _failure(equations: Equations, cause: str, culprits: str, test: Formula) -> Formula:
    """Return what is 0, or else NaN. That ends the solve, with a message that quotes `cause`."""
    equations.definitions[name := derived(cause, culprits)] = math.nan
    return choice([(test, name)], 0.0)


def _concentrations(network: Network) -> dict[str, str]:
    """Return the compartment of each species whose concentration follows a rate rule."""
    ruled = ((name, network.symbols[name]) for name in network.rates)
    return {n: s.compartment for n, s in ruled if isinstance(s, Species) and not s.id_is_amount}


def _keep_amounts(equations: Equations, network: Network) -> None:
    """When an event resizes a compartment, the amounts in it stay, and concentrations jump."""
    resets, concentrations = dict(equations.resets), _concentrations(network)

    def after(name: str) -> Formula:
        if name in equations.definitions and name in equations.changing:
            return substitute(equations.definitions[name], after)
        return resets.get(name, name)

    for name, size in concentrations.items():
        read = equations.sources(size) & equations.states.keys()
        if any(equations.states[each].is_algebraic or each in concentrations for each in read):
            fault = f"has a rate rule, and events may resize its compartment `{size}` implicitly"
            raise network.refusal(name, f"{fault}, which is not supported")
        if read & resets.keys():
            ratio = apply("/", size, after(size))
            equations.resets[name] = product(resets.get(name, name), ratio)


def _was(event: SbmlEvent) -> str:
    return derived("triggered", event.name)


def _rise(event: SbmlEvent) -> Formula:
    return apply("and", event.trigger, _off(_was(event)))


def _due(event: SbmlEvent) -> str:
    return derived("due", event.name)


def _rank(event: SbmlEvent) -> str:
    return derived("priority", event.name)


def _on(count: str) -> Formula:
    """Test a state that counts. It may be a rounding error away from a whole number."""
    return apply(">", count, 0.5)


def _off(count: str) -> Formula:
    return apply("<", count, 0.5)
