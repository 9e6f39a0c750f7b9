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
    product,
    substitute,
)
from diffsl_lab.importing.sbml.network import Event, Network, Species
from diffsl_lab.importing.sbml.refusals import Refusal

_NEXT, _TURN, _START, _HIGHEST = "events.next", "events.turn", "events.start", "events.highest"


class _Footprint(NamedTuple):
    """The states that an event sets, and those that its parts read."""

    event: Event
    sets: set[str]
    in_trigger: set[str]
    in_values: set[str]
    in_priority: set[str]


def add_events(equations: Equations, network: Network) -> None:
    if not network.events:
        return
    prints = [_footprint(event, equations, network) for event in network.events]
    rivals = [(a, b) for a, b in combinations(prints, 2) if _order_matters(a, b, prints)]
    if rivals:
        _add_queue(equations, network, prints, _possible_ties(rivals, equations))
    else:
        _add_directly(equations, network)
    _keep_amounts(equations, network)


def _footprint(event: Event, equations: Equations, network: Network) -> _Footprint:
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


def _set_time(event: Event) -> float | None:
    """Return the time of an event that waits for one time after the start, written as a number."""
    match event.trigger:
        case Apply(">" | ">=" | "==", (name, float(time))) if name == TIME and time > 0:
            return time
        case Apply("<" | "<=" | "==", (float(time), name)) if name == TIME and time > 0:
            return time
    return None


def _possible_ties(
    rivals: list[tuple[_Footprint, _Footprint]], equations: Equations
) -> list[tuple[Event, Event]]:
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
        # The solver first judges an entry just before the start.
        if not event.true_before_start:
            test = apply("and", test, apply(">=", TIME, 0.0))
        elif TIME in equations.sources(test) and _set_time(event) is None:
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
    is_amount = isinstance(species, Species) and equations.holders[name] != name
    return species.compartment if is_amount and isinstance(species, Species) else 1.0


def _add_queue(
    equations: Equations,
    network: Network,
    prints: list[_Footprint],
    ties: list[tuple[Event, Event]],
) -> None:
    events, states, resets = network.events, equations.states, equations.resets
    states[_START], states[_TURN] = State(TIME), State(0.0)
    started = apply(">=", TIME, _START)
    rises, falls = [], []
    for number, event in enumerate(events):
        was, waiting = derived("triggered", event.name), derived("waiting", event.name)
        states[was], states[waiting] = State(float(event.true_before_start)), State(0.0)
        rise = apply("and", event.trigger, _off(was))
        fall = apply("and", apply("not", event.trigger), _on(was))
        rises.append((apply("and", rise, started), f"{event.name} is triggered"))
        falls.append((apply("and", fall, started), f"{event.name} may be triggered again"))
        kept = waiting if event.persistent else choice([(event.trigger, waiting)], 0.0)
        equations.definitions[_due(event)] = apply("+", kept, rise)
        resets[was] = event.trigger
        resets[waiting] = apply("+", _due(event), apply("neg", apply("==", _NEXT, float(number))))
    everything_set = set().union(*(each.sets for each in prints))
    values = [_values(each, equations, everything_set) for each in prints]
    _choose_next(equations, events)
    _assign(equations, network, values, _NEXT)

    # An entry fires when it becomes true, so two take turns for as long as events are waiting.
    waits = joined("or", (_on(derived("waiting", event.name)) for event in events), 0.0)
    turns = [(apply("and", waits, test(_TURN)), "more are waiting") for test in (_on, _off)]
    equations.stops += *rises, *falls, *turns
    resets[_TURN] = joined("+", [_off(_TURN), *(_tie(equations, *pair) for pair in ties)], 0.0)


def _values(footprint: _Footprint, equations: Equations, changed: set[str]) -> dict[str, Formula]:
    """Return an event's assignments. Those that are worked out when it is triggered get states."""
    event = footprint.event
    if not (event.uses_trigger_time and footprint.in_values & changed):
        return event.assignments
    rise = apply("and", event.trigger, _off(derived("triggered", event.name)))
    values: dict[str, Formula] = {}
    for name, formula in event.assignments.items():
        saved, value = (derived(role, f"{event.name}.{name}") for role in ("saved", "value"))
        fault = derived("triggered.twice.at.once", event.name)
        equations.definitions[fault] = choice([(apply(">", _due(event), 1.5), math.nan)], 0.0)
        equations.definitions[value] = choice([(rise, apply("+", formula, fault))], saved)
        equations.states[saved] = State(0.0)
        equations.resets[saved] = values[name] = value
    return values


def _choose_next(equations: Equations, events: list[Event]) -> None:
    """Define the number of the event to run: by priority, then in the order of the file."""
    tests: list[Formula] = [_on(_due(event)) for event in events]
    if any(event.priority is not None for event in events):
        for event, is_due in zip(events, tests, strict=True):
            priority = -math.inf if event.priority is None else event.priority
            equations.definitions[_rank(event)] = choice([(is_due, priority)], -math.inf)
        ranks: list[Formula] = [_rank(event) for event in events]
        equations.definitions[_HIGHEST] = reduce(partial(apply, "max"), ranks)
        tests = [
            apply("and", is_due, apply(">=", rank, _HIGHEST))
            for is_due, rank in zip(tests, ranks, strict=True)
        ]
    equations.definitions[_NEXT] = choice(((t, float(at)) for at, t in enumerate(tests)), -1.0)


def _tie(equations: Equations, a: Event, b: Event) -> str:
    """Define what is NaN, and so ends the solve under its name, if `a` and `b` tie."""
    name = derived("random.order", f"{a.name},{b.name}")
    tests = [part for e in (a, b) for part in (_on(_due(e)), apply(">=", _rank(e), _HIGHEST))]
    equations.definitions[name] = choice([(apply("and", *tests), math.nan)], 0.0)
    return name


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


def _due(event: Event) -> str:
    return derived("due", event.name)


def _rank(event: Event) -> str:
    return derived("priority", event.name)


def _on(count: str) -> Formula:
    return apply(">", count, 0.5)


def _off(count: str) -> Formula:
    return apply("<", count, 0.5)
