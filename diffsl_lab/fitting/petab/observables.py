"""The formulas of observables and of their noise.

The largest parts of a formula that name only the model's ids become outputs of the model. What is
left, such as `offset + scale * output`, takes other values for each measurement. It has few forms
in all, so each form is one vector formula of a second, small model.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.core import Core, Recipe
from diffsl_lab.errors import CompileError
from diffsl_lab.fitting.formulas import Formulas
from diffsl_lab.importing.sbml import formula_text
from diffsl_lab.importing.sbml.library import libsbml

# Where libSBML's infix means something else than PEtab's, or lacks a function.
_OWN_FUNCTIONS = {
    ("log", 1): "ln(_0)",
    ("log", 2): "ln(_0) / ln(_1)",
    ("log2", 1): "ln(_0) / ln(2)",
    ("sign", 1): "piecewise(1, _0 > 0, -1, _0 < 0, 0)",
}
_OWN_CALL = re.compile(rf"\b({'|'.join({name for name, _ in _OWN_FUNCTIONS})})\s*\(")
_POWER_OF_POWER = re.compile(r"\^[-+\s]*([\w.]+|\w*\([^()]*\))\s*\^")


class Form(NamedTuple):
    text: str
    """DiffSL, with `{0}`, `{1}`, ... for its arguments."""
    arguments: list[str]
    """Each is a placeholder, a parameter, or an output of the model."""


class Splitter:
    """Adds to `model` the outputs that formulas need. `direct` are ids that need none."""

    def __init__(self, model: Any, direct: Container[str]) -> None:
        self.model, self._direct = model, direct
        self._ids = {element.getId() for element in model.getListOfAllElements()}
        self._settings = libsbml.L3ParserSettings()
        self._settings.setModel(model)
        self._settings.setComparisonCaseSensitivity(True)
        self._settings.setParseUnits(False)
        self._settings.setParseModuloL3v2(True)
        self._made: dict[str, str] = {}
        self.outputs: dict[str, int] = {}

    def parse(self, cell: Any, about: str) -> Any:
        text = str(cell).replace("**", "^")
        if _POWER_OF_POWER.search(text):
            raise ValueError(f"{about} has a power of a power: say with brackets which is meant")
        node = libsbml.parseL3FormulaWithSettings(_OWN_CALL.sub(r"_\1(", text), self._settings)
        if node is None or text in ("", "nan"):
            raise ValueError(f"{about} cannot be read: {libsbml.getLastParseL3Error() or 'empty'}")
        return _with_own_functions(node)

    def split(self, formula: Any, about: str) -> Form:
        arguments: dict[str, int] = {}

        def argument(name: str) -> str:
            return f"{{{arguments.setdefault(name, len(arguments))}}}"

        try:
            formula_text(formula, str)  # To refuse what it must by this name.
        except CompileError as error:
            raise ValueError(f"in {about}, {error.diagnostics[0].message}") from None
        return Form(formula_text(self._outside(formula), argument), list(arguments))

    def _outside(self, node: Any) -> Any:
        """Return a copy, with an output's name for each part that the model can compute."""
        found = list(_names(node))
        is_direct = node.getType() == libsbml.AST_NAME and node.getName() in self._direct
        if found and not is_direct and all(name is None or name in self._ids for name in found):
            return libsbml.parseL3Formula(self._output(node))
        copy = node.deepCopy()
        for at in range(node.getNumChildren() if found else 0):
            copy.replaceChild(at, self._outside(node.getChild(at)), True)
        return copy

    def _output(self, node: Any) -> str:
        if (text := formula_text(node, "`{}`".format)) not in self._made:
            self._made[text] = name = add_parameter(self.model, "observed", None)
            self.outputs[name] = len(self.outputs)
            rule = self.model.createAssignmentRule()
            rule.setVariable(name)
            rule.setMath(node)
        return self._made[text]


def find_quantity(model: Any, name: str) -> Any:
    """Return the species, parameter or compartment of this id, or None."""
    return model.getSpecies(name) or model.getParameter(name) or model.getCompartment(name)


def add_parameter(model: Any, stem: str, value: float | None) -> str:
    """Add a constant, or with no value a variable, and return the id that was free for it."""
    name, number = stem, 1
    while model.getElementBySId(name) is not None:
        name, number = f"{stem}_{number}", number + 1
    parameter = model.createParameter()
    parameter.setId(name)
    parameter.setConstant(value is not None)
    if value is not None:
        parameter.setValue(value)
    return name


def substituted(formula: Any, name: str, value: Any) -> Any:
    if formula.getType() == libsbml.AST_NAME and formula.getName() == name:
        return value.deepCopy()
    copy = formula.deepCopy()
    copy.replaceArgument(name, value)
    return copy


def _names(node: Any) -> Iterator[str | None]:
    """Yield the ids in a formula, and None for the time."""
    pending = [node]
    while pending:
        if (kind := (part := pending.pop()).getType()) == libsbml.AST_NAME:
            yield part.getName()
        elif kind == libsbml.AST_NAME_TIME:
            yield None
        pending += map(part.getChild, range(part.getNumChildren()))


def _with_own_functions(node: Any) -> Any:
    count = node.getNumChildren()
    for at in range(count):
        if (child := node.getChild(at)) is not (new := _with_own_functions(child)):
            node.replaceChild(at, new, True)
    if node.getType() != libsbml.AST_FUNCTION:
        return node
    if (meaning := _OWN_FUNCTIONS.get((node.getName()[1:], count))) is None:
        return node
    result = libsbml.parseL3Formula(meaning)
    for at in range(count):
        result.replaceArgument(f"_{at}", node.getChild(at))
    return result


class Use(NamedTuple):
    """One formula for one measurement."""

    form: str
    arguments: list[float | int]
    """Each is a number, or as an integer the position of an operand."""


def as_observer(uses: list[Use]) -> Formulas:
    """`uses` gives each mean, and then each scale."""
    by_form: dict[str, list[int]] = {}
    for row, use in enumerate(uses):
        by_form.setdefault(use.form, []).append(row)
    states, outputs, arguments, rows = list[str](), [], list[float | int](), list[int]()
    order: IntArray = np.argsort(np.concatenate(list(by_form.values())))
    for form, own in by_form.items():
        names = []
        for column in zip(*(uses[row].arguments for row in own), strict=True):
            names.append(f"x{len(states)}")
            states.append(f"({len(rows)}:{len(rows) + len(own)}): {names[-1]} = 0")
            arguments += column
            rows += own
        place = f"({order[own[0]]}:{order[own[-1]] + 1})"
        outputs.append(f"{place}: {form.format(*(f'{name}_i' for name in names))}")
    text = f"u_i {{ {', '.join([*states, '0'])} }}\nout_i {{ {', '.join(outputs)} }}"
    constants: FloatArray = np.array([*arguments, 0], float)
    varying = np.flatnonzero([isinstance(argument, int) for argument in arguments])
    core = Core(Recipe(text, "<observables>", threads=1, complete=False))
    operands, owners = constants[varying].astype(np.int64), np.array(rows, np.int64)[varying]
    return Formulas(core, constants, varying, operands, owners, order)
