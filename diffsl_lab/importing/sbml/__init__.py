"""SBML to DiffSL.

`documents` reads the XML, `network` turns libSBML's objects into plain data, `algebraic`,
`equations` and `events` work out what that means, and `writing` sets it down. Each
raises `Refusal` for whatever it cannot carry over exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from diffsl_lab.importing.sbml.documents import read_document
from diffsl_lab.importing.sbml.equations import derive_equations
from diffsl_lab.importing.sbml.events import add_events
from diffsl_lab.importing.sbml.formulas import as_text
from diffsl_lab.importing.sbml.mathml import MathReader
from diffsl_lab.importing.sbml.network import read_network
from diffsl_lab.importing.sbml.refusals import reporting
from diffsl_lab.importing.sbml.writing import write
from diffsl_lab.syntax.source import Source

__all__ = ["Conversion", "convert", "formula_text", "read_document", "to_diffsl"]


class Conversion(NamedTuple):
    text: str
    states: dict[str, str]
    """The state that holds each id, if one does: itself, or its amount."""


def to_diffsl(text: str, filename: str) -> str:
    """Return the DiffSL for the text of an SBML file, or raise `CompileError`."""
    return convert(read_document(text, filename), source=Source(text, filename)).text


def convert(
    document: Any, outputs: Sequence[str] | None = None, source: Source | None = None
) -> Conversion:
    """Convert what `read_document` gave. `outputs` are ids, and errors quote `source`."""
    with reporting(source or Source("", "<SBML>")):
        network = read_network(document.getModel())
        equations = derive_equations(network)
        add_events(equations, network)
        return Conversion(write(equations, network, outputs), equations.holders)


def formula_text(node: Any, name: Callable[[str], str]) -> str:
    """Return a libSBML expression as DiffSL, in which `name` gives the text for each id."""
    with reporting(Source("", "<formula>")):
        return as_text(MathReader().read(node, 1), name)
