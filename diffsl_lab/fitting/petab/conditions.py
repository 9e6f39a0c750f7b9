"""Edit an SBML model, so that whatever the tables set is one of its inputs."""

from __future__ import annotations

from typing import Any, NamedTuple

from diffsl_lab.fitting.petab.observables import add_parameter, find_quantity
from diffsl_lab.importing.sbml.library import libsbml


class Handle(NamedTuple):
    """The input that sets an id, or its initial value."""

    input: str
    switch: str | None = None
    """An input that must be 1 for that to count. At 0 the model's own value holds."""


def make_settable(model: Any, name: str, is_always_set: bool) -> Handle:
    """Unless every condition sets it, the model keeps its own value to fall back on."""
    element = find_quantity(model, name)
    if model.getAssignmentRuleByVariable(name) is not None:
        raise ValueError(f"a table sets {name!r}, but the model has an assignment rule for it")
    assignment = model.getInitialAssignmentBySymbol(name)
    own = assignment.getMath().deepCopy() if assignment else _plain_value(element)
    is_replaced = is_always_set or own is None
    if not isinstance(element, libsbml.Species) and not _changes(model, name):
        if is_replaced:
            model.removeInitialAssignment(name)
            (element.setValue if isinstance(element, libsbml.Parameter) else element.setSize)(1.0)
        if is_replaced or not assignment:
            element.setConstant(True)
            return Handle(name)
    handle = Handle(add_parameter(model, f"initial_{name}", 1.0))
    start = libsbml.parseL3Formula(handle.input)
    if not is_replaced:
        handle = handle._replace(switch=add_parameter(model, f"sets_{name}", 0.0))
        start = libsbml.parseL3Formula(f"piecewise({handle.input}, {handle.switch} > 0, 0)")
        start.replaceChild(2, own, True)
    assignment = assignment or model.createInitialAssignment()
    assignment.setSymbol(name)
    assignment.setMath(start)
    return handle


def has_value(model: Any, name: str) -> bool:
    element = find_quantity(model, name)
    return model.getInitialAssignmentBySymbol(name) is not None or _plain_value(element) is not None


def _changes(model: Any, name: str) -> bool:
    events = model.getListOfEvents()
    is_reset = any(event.getEventAssignment(name) is not None for event in events)
    return is_reset or model.getRuleByVariable(name) is not None


def _plain_value(element: Any) -> Any:
    """Return the value written for an element, in the units that its id has in formulas."""
    if isinstance(element, libsbml.Parameter):
        text = element.isSetValue() and repr(element.getValue())
    elif isinstance(element, libsbml.Compartment):
        text = element.isSetSize() and repr(element.getSize())
    elif element.isSetInitialAmount():
        text = repr(element.getInitialAmount())
        text += "" if element.getHasOnlySubstanceUnits() else f" / {element.getCompartment()}"
    else:
        text = element.isSetInitialConcentration() and repr(element.getInitialConcentration())
        if text and element.getHasOnlySubstanceUnits():
            text += f" * {element.getCompartment()}"
    return libsbml.parseL3FormulaWithModel(text, element.getModel()) if text else None
