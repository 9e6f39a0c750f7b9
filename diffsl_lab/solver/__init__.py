"""Solves `M du/dt = F` in native code, with events, sensitivities and gradients.

`system.System` is all that it knows of a model. The native code is in `core`; the modules here
build it, give it memory, serve its requests and put its failures into words.
"""

from diffsl_lab.solver.results import Options
from diffsl_lab.solver.solver import Solver

__all__ = ["Options", "Solver"]
