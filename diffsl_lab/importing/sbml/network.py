"""An SBML model as plain data."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from diffsl_lab.importing.sbml.formulas import Formula, apply, condition, product
from diffsl_lab.importing.sbml.mathml import MathReader
from diffsl_lab.importing.sbml.refusals import Refusal

_ID = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Quantity:
    """Something that has an id and a value."""

    kind: str
    line: int
    title: str
    value: float | None = None
    constant: bool = False


@dataclass(frozen=True)
class Species(Quantity):
    compartment: str = ""
    value_is_amount: bool = False
    id_is_amount: bool = False
    """Whether its id stands for its amount in formulas, and not for its concentration."""
    boundary: bool = False
    conversion: Formula = 1.0


class Constraint(NamedTuple):
    """An algebraic rule."""

    residual: Formula
    line: int


@dataclass(frozen=True)
class SbmlEvent:
    name: str
    line: int
    trigger: Formula
    assignments: dict[str, Formula]
    priority: Formula | None
    true_before_start: bool
    persistent: bool
    uses_trigger_time: bool


@dataclass
class Network:
    title: str
    symbols: dict[str, Quantity] = field(default_factory=dict)
    """A reaction is among them, and so is its local parameter `k`, as `reaction.k`."""
    initial: dict[str, Formula] = field(default_factory=dict)
    assigned: dict[str, Formula] = field(default_factory=dict)
    """Assignment rules and kinetic laws."""
    rates: dict[str, Formula] = field(default_factory=dict)
    constraints: list[Constraint] = field(default_factory=list)
    changes: dict[str, list[Formula]] = field(default_factory=dict)
    """What each reaction adds to the amount of a species, for those not on the boundary."""
    events: list[SbmlEvent] = field(default_factory=list)

    def title_of(self, name: str) -> str:
        """Return what the file calls `name`, if that says more than the id."""
        symbol = self.symbols.get(name)
        return symbol.title if symbol and symbol.title != name else ""

    def refusal(self, name: str, fault: str, hint: str = "") -> Refusal:
        symbol = self.symbols[name]
        return Refusal(symbol.line, f"the {symbol.kind} `{name}` {fault}", hint)


def read_network(model: Any) -> Network:
    """Read a libSBML model that has no submodels."""
    return _Reader(model).read()


class _Reader:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._network = Network(model.getName() or model.getId())
        self._math = MathReader(
            {each.getId(): each for each in model.getListOfFunctionDefinitions()}
        )

    def read(self) -> Network:
        model = self._model
        for each in model.getListOfCompartments():
            size = each.getSize() if each.isSetSize() else None
            self._declare(each, "compartment", size, each.getConstant())
        for each in model.getListOfParameters():
            self._declare(each, "parameter", _value(each), each.getConstant())
        for each in model.getListOfSpecies():
            self._species(each)
        for each in model.getListOfReactions():
            self._reaction(each)
        for each in model.getListOfRules():
            self._rule(each)
        for each in model.getListOfInitialAssignments():
            self._initial_assignment(each)
        for number, each in enumerate(model.getListOfEvents(), 1):
            self._event(each, number)
        for name, line in self._math.first_use.items():
            if name not in self._network.symbols:
                raise Refusal(line, f"`{name}` is not defined")
        return self._network

    def _formula(self, element: Any, local: dict[str, Formula] | None = None) -> Formula | None:
        if element is None or (node := element.getMath()) is None:
            return None
        return self._math.read(node, element.getLine(), local)

    def _declare(self, element: Any, kind: str, value: float | None, constant: bool) -> None:
        symbol = Quantity(kind, element.getLine(), element.getName(), value, constant)
        self._add(_id(element), symbol)

    def _add(self, name: str, symbol: Quantity) -> None:
        if self._network.symbols.setdefault(name, symbol) is not symbol:
            raise Refusal(symbol.line, f"the id `{name}` is used twice")

    def _species(self, species: Any) -> None:
        name, line, within = _id(species), species.getLine(), species.getCompartment()
        compartment = self._model.getCompartment(within)
        if compartment is None:
            raise Refusal(line, f"the species `{name}` is in `{within}`, which is no compartment")
        value = None
        if species.isSetInitialAmount():
            value = species.getInitialAmount()
        elif species.isSetInitialConcentration():
            value = species.getInitialConcentration()
        if factor := species.getConversionFactor() or self._model.getConversionFactor():
            self._math.first_use.setdefault(factor, line)
        symbol = Species(
            "species",
            line,
            species.getName(),
            value,
            species.getConstant(),
            compartment=within,
            value_is_amount=species.isSetInitialAmount(),
            id_is_amount=species.getHasOnlySubstanceUnits() or is_sizeless(compartment),
            boundary=species.getBoundaryCondition(),
            conversion=factor or 1.0,
        )
        self._add(name, symbol)

    def _reaction(self, reaction: Any) -> None:
        network, name, law = self._network, _id(reaction), reaction.getKineticLaw()
        self._declare(reaction, "reaction", None, False)
        if reaction.isSetFast() and reaction.getFast():
            raise network.refusal(name, "is fast, and fast reactions are not supported")
        local: dict[str, Formula] = {}
        for each in law.getListOfParameters() if law else ():
            local[_id(each)] = full = f"{name}.{each.getId()}"
            self._add(
                full, Quantity("parameter", each.getLine(), each.getName(), _value(each), True)
            )
        if (rate := self._formula(law, local)) is None:
            raise network.refusal(name, "has no kinetic law")
        network.assigned[name] = rate
        for reference in reaction.getListOfReactants():
            amount = product(self._stoichiometry(reference), name)
            self._change(reference, name, apply("neg", amount))
        for reference in reaction.getListOfProducts():
            amount = product(self._stoichiometry(reference), name)
            self._change(reference, name, amount)

    def _change(self, reference: Any, reaction: str, term: Formula) -> None:
        network, name = self._network, reference.getSpecies()
        species = network.symbols.get(name)
        if not isinstance(species, Species):
            raise network.refusal(reaction, f"changes `{name}`, which is no species")
        if species.constant and not species.boundary:
            hint = "give it `boundaryCondition`, if the reaction is to leave it alone"
            fault = f"is constant, but the reaction `{reaction}` changes it"
            raise network.refusal(name, fault, hint)
        if not species.boundary:
            network.changes.setdefault(name, []).append(term)

    def _stoichiometry(self, reference: Any) -> Formula:
        if self._model.getLevel() == 2:
            formula = self._formula(reference.getStoichiometryMath())
            if formula is not None:
                return formula
            value, denominator = reference.getStoichiometry(), float(reference.getDenominator())
            return float(value) if denominator == 1 else apply("/", value, denominator)
        value = reference.getStoichiometry() if reference.isSetStoichiometry() else None
        if reference.isSetId():
            self._declare(reference, "stoichiometry", value, reference.getConstant())
            return _id(reference)
        if value is None:
            message = f"the stoichiometry of `{reference.getSpecies()}` has no value"
            raise Refusal(reference.getLine(), message)
        return float(value)

    def _rule(self, rule: Any) -> None:
        network, formula = self._network, self._formula(rule)
        if formula is None:
            return
        if rule.isAlgebraic():
            network.constraints.append(Constraint(formula, rule.getLine()))
            return
        name = self._target(rule.getVariable(), rule, "a rule")
        if name in network.rates or name in network.changes:
            other = "another rule" if name in network.rates else "a reaction"
            raise Refusal(rule.getLine(), f"a rule sets `{name}`, but so does {other}")
        (network.rates if rule.isRate() else network.assigned)[name] = formula

    def _initial_assignment(self, assignment: Any) -> None:
        if (formula := self._formula(assignment)) is not None:
            name = self._target(
                assignment.getSymbol(), assignment, "an initial assignment", changes_it=False
            )
            if self._network.initial.setdefault(name, formula) is not formula:
                raise Refusal(assignment.getLine(), f"`{name}` has two initial assignments")

    def _event(self, event: Any, number: int) -> None:
        name, trigger = _id(event) if event.isSetId() else f"event.{number}", event.getTrigger()
        if (test := self._formula(trigger)) is None:
            return
        if self._formula(event.getDelay()) not in (None, 0.0):
            message = f"the event `{name}` has a delay, and delays are not supported"
            raise Refusal(event.getDelay().getLine(), message)
        assignments = {
            self._target(each.getVariable(), each, "an event"): formula
            for each in event.getListOfEventAssignments()
            if (formula := self._formula(each)) is not None
        }
        if assignments:
            self._network.events.append(
                SbmlEvent(
                    name,
                    event.getLine(),
                    condition(test),
                    assignments,
                    self._formula(event.getPriority()),
                    trigger.getInitialValue(),
                    trigger.getPersistent(),
                    event.getUseValuesFromTriggerTime(),
                )
            )

    def _target(self, name: str, element: Any, setter: str, changes_it: bool = True) -> str:
        symbol = self._network.symbols.get(name)
        if symbol is None:
            fault = "is not defined"
        elif name in self._network.assigned:
            fault = "is a reaction" if symbol.kind == "reaction" else "has an assignment rule"
        elif changes_it and symbol.constant:
            fault = "is constant"
        else:
            return name
        raise Refusal(element.getLine(), f"{setter} sets `{name}`, which {fault}")


def is_sizeless(compartment: Any) -> bool:
    """Whether it has no dimensions, and so no concentrations. In level 3 it may yet have a size."""
    if compartment.getSpatialDimensionsAsDouble() != 0 or compartment.isSetSize():
        return False
    model, name = compartment.getModel(), compartment.getId()
    return model.getRule(name) is None and model.getInitialAssignment(name) is None


def _id(element: Any) -> str:
    name: str = element.getId()
    if not _ID.fullmatch(name):
        raise Refusal(element.getLine(), f"`{name}` is not a valid id")
    return name


def _value(parameter: Any) -> float | None:
    return parameter.getValue() if parameter.isSetValue() else None
