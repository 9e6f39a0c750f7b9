"""From a network to differential equations."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from diffsl_lab.importing.sbml.algebraic import direct_sources, solve_constraints
from diffsl_lab.importing.sbml.formulas import (
    TIME,
    Formula,
    apply,
    derived,
    joined,
    names,
    product,
    reach,
    substitute,
)
from diffsl_lab.importing.sbml.network import Network, Species
from diffsl_lab.importing.sbml.refusals import Refusal


class State(NamedTuple):
    initial: Formula
    rate: Formula = 0.0
    is_algebraic: bool = False
    """If so, `initial` is a guess, and `rate` must be zero."""


@dataclass
class Equations:
    inputs: dict[str, float] = field(default_factory=dict)
    states: dict[str, State] = field(default_factory=dict)
    definitions: dict[str, Formula] = field(default_factory=dict)
    """In no order. Those that are not ids are written only if something reads them."""
    refusals: dict[str, Refusal] = field(default_factory=dict)
    """Why a name has no value, which matters only if something reads it."""
    holders: dict[str, str] = field(default_factory=dict)
    """The state that holds an id."""
    changing: set[str] = field(default_factory=set)
    """The names whose values may change with time."""
    stops: list[tuple[Formula, str]] = field(default_factory=list)
    """Each with a remark."""
    resets: dict[str, Formula] = field(default_factory=dict)
    """The states that `reset` changes."""

    def sources(self, *formulas: Formula) -> set[str]:
        """Return all that `formulas` read, through any definitions."""
        direct = (name for formula in formulas for name in names(formula))
        return reach(direct, lambda name: names(self.definitions.get(name, 0.0)))


def derive_equations(network: Network) -> Equations:
    return _Derivation(network).derive()


class _Derivation:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._constraints = solve_constraints(network)
        # The ids that something sets as time goes on, and that therefore need a state.
        self._driven = {*network.rates, *network.changes, *self._constraints}
        self._driven.update(name for event in network.events for name in event.assignments)
        self._driven.update(filter(self._is_free_species, network.symbols))
        self._equations = Equations(changing=self._find_changing())
        self._starts: dict[str, Formula] = {}
        """Values at time 0, in terms of other names at that time."""
        self._wanted: list[str] = []
        """The names whose value at time 0 something reads."""

    def derive(self) -> Equations:
        network, equations = self._network, self._equations
        held = [self._holder(name) for name in network.symbols]
        for name, holder in zip(network.symbols, held, strict=True):
            if name in network.assigned:
                equations.definitions[name] = network.assigned[name]
            elif name in self._constraints:
                self._add_unknown(name)
            elif holder not in self._starts:
                hint = "give it one, or an initial assignment"
                refusal = network.refusal(name, "has no value", hint)
                if name in self._driven:
                    raise refusal
                equations.refusals[name] = refusal
            elif name in self._driven:
                equations.holders[name] = holder
                equations.states[holder] = State(self._start(holder), self._rate(name, holder))
            else:
                self._add_constant(holder)
        for name, holder in zip(network.symbols, held, strict=True):
            self._define_rate_of(name, holder)
        self._define_initial_values()
        return equations

    def _is_free_species(self, name: str) -> bool:
        """Such a species is a state even if no reaction changes it."""
        species = self._network.symbols[name]
        is_kept = not isinstance(species, Species) or species.constant or species.boundary
        return not is_kept and name not in self._network.assigned

    def _find_changing(self) -> set[str]:
        readers: dict[str, list[str]] = {}
        for name in self._network.symbols:
            for source in direct_sources(self._network, name):
                readers.setdefault(source, []).append(name)
        time_and_rates = readers.keys() - self._network.symbols.keys()
        return reach(self._driven | time_and_rates, lambda name: readers.get(name, ()))

    def _holder(self, name: str) -> str:
        """Return what keeps the value of `name`, and note how that starts.

        Where a compartment changes, reactions and rest conserve amounts, so we keep those.
        """
        network, equations = self._network, self._equations
        symbol = network.symbols[name]
        if name in network.assigned:
            return name
        if (start := self._written_start(name)) is not None:
            self._starts[name] = start
        if start is None or name in self._constraints or not isinstance(symbol, Species):
            return name
        size = symbol.compartment
        if symbol.id_is_amount or name in network.rates or size not in equations.changing:
            return name
        amount = derived("amount", name)
        equations.definitions[name] = apply("/", amount, size)
        if symbol.value is not None and symbol.value_is_amount and name not in network.initial:
            self._starts[amount] = symbol.value
        else:
            self._starts[amount] = product(name, size)
        if name in self._driven:
            equations.changing.add(amount)
        return amount

    def _written_start(self, name: str) -> Formula | None:
        symbol = self._network.symbols[name]
        if name in self._network.initial:
            return self._network.initial[name]
        value = symbol.value
        if value and isinstance(symbol, Species) and symbol.value_is_amount != symbol.id_is_amount:
            return apply("/" if symbol.value_is_amount else "*", value, symbol.compartment)
        return value

    def _add_unknown(self, name: str) -> None:
        equations = self._equations
        guess = self._start(name) if name in self._starts else 1.0
        equations.holders[name] = name
        equations.states[name] = State(guess, self._constraints[name].residual, is_algebraic=True)
        fault = "is needed for an initial value, but follows from an implicit algebraic rule"
        hint = "write the rule as an assignment rule, or the initial value as a number"
        equations.refusals[derived("initial", name)] = self._network.refusal(name, fault, hint)

    def _add_constant(self, name: str) -> None:
        value, symbol = self._starts[name], self._network.symbols.get(name)
        is_tunable = symbol is None or symbol.kind != "stoichiometry"
        if isinstance(value, float) and is_tunable and not math.isnan(value):
            self._equations.inputs[name] = value
        else:
            self._equations.definitions[name] = self._start(name)

    def _rate(self, name: str, holder: str) -> Formula:
        network = self._network
        if name not in network.changes:
            return network.rates.get(name, 0.0)
        species = network.symbols[name]
        assert isinstance(species, Species)
        flow = product(species.conversion, joined("+", network.changes[name], 0.0))
        is_amount = species.id_is_amount or holder != name
        return flow if is_amount else apply("/", flow, species.compartment)

    def _define_rate_of(self, name: str, holder: str) -> None:
        equations, symbol = self._equations, self._network.symbols[name]
        rate = derived("rate", name)
        if name in self._network.assigned or name in self._constraints:
            fault = "follows from a formula, so `rateOf` cannot be taken of it"
            equations.refusals[rate] = self._network.refusal(name, fault)
            return
        own = equations.states[holder].rate if holder in equations.states else 0.0
        if holder != name:
            assert isinstance(symbol, Species)
            dilution = apply("neg", product(name, derived("rate", symbol.compartment)))
            own = apply("/", apply("+", own, dilution), symbol.compartment)
        equations.definitions[rate] = own

    def _start(self, name: str) -> Formula:
        """Return the value of `name` at time 0, in terms of constants."""
        known = self._starts if name in self._starts else self._equations.definitions
        return substitute(known[name], self._initial)

    def _initial(self, name: str) -> Formula:
        if name == TIME:
            return 0.0
        if name not in self._equations.changing and not name.startswith("rate("):
            return name
        if isinstance(start := self._starts.get(name), float) and name not in self._constraints:
            return start
        self._wanted.append(name)
        return derived("initial", name)

    def _define_initial_values(self) -> None:
        definitions, refusals = self._equations.definitions, self._equations.refusals
        while self._wanted:
            name = self._wanted.pop()
            initial = derived("initial", name)
            if name in refusals:
                refusals[initial] = refusals[name]
            elif initial not in definitions and initial not in refusals:
                definitions[initial] = self._start(name)
