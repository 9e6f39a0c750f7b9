"""Reaction networks of any size, as someone would type them and as SBML.

Species react with their neighbours, by four laws, at rates that span three decades.
"""

from typing import NamedTuple

import numpy as np

_NEIGHBOURS = 12
# The law, its reactants and its products, among three species.
_LAWS = (
    ("{k} * {0}", (0,), (1,)),
    ("{k} * {0} * {1}", (0, 1), (2,)),
    ("{k} * {0}", (0,), (1, 2)),
    ("{k} * {0} / (0.5 + {0})", (0,), (1,)),
)


class Reaction(NamedTuple):
    constant: float
    law: str
    reactants: list[str]
    products: list[str]


def generate(reactions, seed=0):
    """Return the species' initial values, and the reactions: three for each species."""
    random, count = np.random.default_rng(seed), max(reactions // 3, 3)
    found = []
    for number in range(reactions):
        near = number // 3 + random.choice(min(_NEIGHBOURS, count), 3, replace=False)
        names = [f"x{each % count}" for each in near]
        law, used, made = _LAWS[number % len(_LAWS)]
        sides = ([names[each] for each in side] for side in (used, made))
        constant = round(10 ** random.uniform(-2, 1), 4)
        found.append(Reaction(constant, law.format(*names, k=f"k{number}"), *sides))
    return {f"x{each}": round(random.uniform(0.1, 1), 3) for each in range(count)}, found


def as_diffsl(network):
    species, reactions = network
    changes = dict.fromkeys(species, "")
    for number, reaction in enumerate(reactions):
        for sign, side in ((" - ", reaction.reactants), (" + ", reaction.products)):
            for name in side:
                changes[name] += f"{sign}r{number}"
    inputs = ", ".join(f"k{n} = {each.constant}" for n, each in enumerate(reactions))
    states = ", ".join(f"{name} = {value}" for name, value in species.items())
    rates = "".join(f"r{n} {{ {each.law} }}\n" for n, each in enumerate(reactions))
    rows = "".join(f"  {change.lstrip(' +') or 0},\n" for change in changes.values())
    return f"in {{ {inputs} }}\nu_i {{ {states} }}\n{rates}F_i {{\n{rows}}}\n"


def as_sbml(network):
    import libsbml

    species, reactions = network
    document = libsbml.SBMLDocument(2, 4)
    model = document.createModel()
    cell = model.createCompartment()
    cell.setId("cell"), cell.setSize(1.0)
    for name, value in species.items():
        each = model.createSpecies()
        each.setId(name), each.setCompartment("cell"), each.setInitialConcentration(value)
    for number, (constant, law, reactants, products) in enumerate(reactions):
        parameter, reaction = model.createParameter(), model.createReaction()
        parameter.setId(f"k{number}"), parameter.setValue(constant), reaction.setId(f"r{number}")
        for create, side in (
            (reaction.createReactant, reactants),
            (reaction.createProduct, products),
        ):
            for name in side:
                create().setSpecies(name)
        reaction.createKineticLaw().setMath(libsbml.parseL3Formula(f"cell * {law}"))
    return libsbml.writeSBMLToString(document)
