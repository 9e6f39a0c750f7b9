"""Algebraic rules: what they determine, and which of them can be solved for it outright."""

from __future__ import annotations

from diffsl_lab.importing.sbml.formulas import Apply, Formula, apply, joined, names, reach
from diffsl_lab.importing.sbml.network import Constraint, Network, Species
from diffsl_lab.importing.sbml.refusals import Refusal


def direct_sources(network: Network, name: str) -> list[str]:
    """Return the names from which the value of `name` follows at each instant."""
    if name in network.assigned:
        return names(network.assigned[name])
    species = network.symbols.get(name)
    if isinstance(species, Species) and not species.id_is_amount and name not in network.rates:
        return [species.compartment]
    return []


def solve_constraints(network: Network) -> dict[str, Constraint]:
    """Turn what algebraic rules we can into assignment rules. Pair the others with unknowns.

    A pair is only a place in the system: its rule need not be the one that determines it.
    """
    constraints, unknowns = list(network.constraints), _unknowns(network)
    is_stuck = False
    while not is_stuck:
        is_stuck = True
        for constraint in list(constraints):
            if solved := _solved(network, constraint.residual, unknowns):
                name, value = solved
                network.assigned[name] = value
                network.initial.pop(name, None)
                unknowns.remove(name)
                constraints.remove(constraint)
                is_stuck = False
    return dict(zip(unknowns, constraints, strict=True))


def _unknowns(network: Network) -> list[str]:
    """Return what the rules determine: as many of their free variables as there are rules."""
    if not (count := len(network.constraints)):
        return []
    taken = {*network.assigned, *network.rates, *network.changes}
    taken.update(name for event in network.events for name in event.assignments)
    free = [name for name, each in network.symbols.items() if not (each.constant or name in taken)]
    direct = {name for constraint in network.constraints for name in names(constraint.residual)}
    indirect = reach(direct, lambda name: direct_sources(network, name))
    candidates = [name for name in free if name in direct]
    if len(candidates) < count:
        candidates = [name for name in free if name in indirect]
    unset = [n for n in candidates if network.symbols[n].value is None and n not in network.initial]
    for unknowns in (candidates, unset):
        if len(unknowns) == count:
            return unknowns
    line = network.constraints[0].line
    if len(candidates) < count:
        raise Refusal(line, "the algebraic rules are more than the variables left to determine")
    listed = ", ".join(f"`{name}`" for name in candidates)
    message = f"the algebraic rules are too few to determine all of {listed}"
    raise Refusal(line, message, "mark as constant those that are to keep their values")


def _solved(network: Network, residual: Formula, unknowns: list[str]) -> tuple[str, Formula] | None:
    """Solve `residual = 0`, if it has one unknown, once, under nothing but arithmetic."""
    found = [name for name in names(residual) if name in unknowns]
    others = (name for name in names(residual) if name not in unknowns)
    if len(found) != 1 or reach(others, lambda name: direct_sources(network, name)) & set(unknowns):
        return None
    name, side = found[0], residual
    value: Formula = 0.0
    while isinstance(side, Apply):
        op, args = side
        at = next(at for at, arg in enumerate(args) if name in names(arg))
        side, rest = args[at], args[:at] + args[at + 1 :]
        if op == "neg":
            value = _negated(value)
        elif op == "+":
            value = joined("+", (term for term in (value, *map(_negated, rest)) if term != 0), 0.0)
        elif op == "*":
            value = apply("/", value, joined("*", rest, 1.0))
        elif op == "/":
            value = apply("/", *rest, value) if at else apply("*", value, *rest)
        else:
            return None
    return name, value


def _negated(formula: Formula) -> Formula:
    if isinstance(formula, Apply) and formula.op == "neg":
        return formula.args[0]
    return 0.0 - formula if isinstance(formula, float) else apply("neg", formula)
