"""Write small SBML models, with formulas in libSBML's infix notation."""

from typing import NamedTuple

import libsbml

import diffsl_lab as dl

TIGHT = {"rtol": 1e-10, "atol": 1e-12}
CORE = 'xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"'
COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'


class Piece(NamedTuple):
    group: str
    xml: str


def math(formula):
    node = libsbml.parseL3Formula(formula)
    assert node is not None, libsbml.getLastParseL3Error()
    return " ".join(libsbml.writeMathMLToString(node).partition("?>")[2].split())


def tag(kind, inside="", **attributes):
    given = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in attributes.items()
        if value is not None
    }
    listed = "".join(f' {name}="{value}"' for name, value in given.items())
    return f"<{kind}{listed}>{inside}</{kind}>"


def listing(group, items):
    return tag(f"listOf{group}", "\n".join(items)) if items else ""


def function(id, formula):
    return Piece("FunctionDefinitions", tag("functionDefinition", math(formula), id=id))


def compartment(id="cell", size=2, constant=True, **more):
    return Piece("Compartments", tag("compartment", id=id, size=size, constant=constant, **more))


def species(id, concentration=None, amount=None, **more):
    usual = {"hasOnlySubstanceUnits": False, "boundaryCondition": False, "constant": False}
    values = {"initialConcentration": concentration, "initialAmount": amount, "compartment": "cell"}
    return Piece("Species", tag("species", id=id, **(usual | values | more)))


def parameter(id, value=None, constant=True, **more):
    return Piece("Parameters", tag("parameter", id=id, value=value, constant=constant, **more))


def variable(id, value=None):
    return parameter(id, value, constant=False)


def initially(id, formula):
    return Piece("InitialAssignments", tag("initialAssignment", math(formula), symbol=id))


def rule(id, formula):
    return Piece("Rules", tag("assignmentRule", math(formula), variable=id))


def rate(id, formula):
    return Piece("Rules", tag("rateRule", math(formula), variable=id))


def algebraic(formula):
    return Piece("Rules", tag("algebraicRule", math(formula)))


def reaction(id, reactants, products, law, local=None):
    """A stoichiometry is a number, or the id that it is to have."""

    def references(group, side):
        given = {
            name: {"id": n, "constant": False}
            if isinstance(n, str)
            else {"stoichiometry": n, "constant": True}
            for name, n in side.items()
        }
        return listing(group, [tag("speciesReference", species=s, **given[s]) for s in side])

    own = [tag("localParameter", id=name, value=value) for name, value in (local or {}).items()]
    kinetics = tag("kineticLaw", math(law) + listing("LocalParameters", own)) if law else ""
    inside = references("Reactants", reactants) + references("Products", products) + kinetics
    return Piece("Reactions", tag("reaction", inside, id=id, reversible=False))


def event(trigger, *, priority=None, delay=None, before=True, persistent=True, early=True, **sets):
    inside = tag("trigger", math(trigger), initialValue=before, persistent=persistent)
    inside += tag("priority", math(priority)) if priority else ""
    inside += tag("delay", math(delay)) if delay else ""
    assignments = [tag("eventAssignment", math(value), variable=id) for id, value in sets.items()]
    inside += listing("EventAssignments", assignments)
    return Piece("Events", tag("event", inside, useValuesFromTriggerTime=early))


def contents(*pieces):
    groups = dict.fromkeys(piece.group for piece in pieces)
    return "\n".join(listing(g, [p.xml for p in pieces if p.group == g]) for g in groups)


def document(*pieces, **attributes):
    return f"<sbml {CORE}>\n{tag('model', contents(*pieces), **attributes)}\n</sbml>"


def load_text(folder, text):
    (folder / "model.xml").write_text(text, encoding="utf-8")
    return dl.load(folder / "model.xml")


def load(folder, *pieces, **attributes):
    return load_text(folder, document(*pieces, **attributes))


DECAY = (
    compartment(),
    species("A", 3),
    species("B", 0),
    parameter("k_on", 0.5),
    reaction("turn", {"A": 1}, {"B": 2}, "cell * k_on * A"),
)
