"""Solves `M du/dt = F` in native code, with events, sensitivities and gradients.

`system.System` is all that it knows of a model. `driver.advance` runs a solve, and `run.Run` is all
its memory. No native function calls Python: `host` builds the code, serves its requests and has its
failures put into words, and `standalone` does without. docs/solver-notes.md has the formulas.
"""

from diffsl_lab.solver.algebra.rank import find_rank
from diffsl_lab.solver.host.solver import Solver
from diffsl_lab.solver.methods.table import METHODS
from diffsl_lab.solver.results import BatchResult, Options

__all__ = ["METHODS", "BatchResult", "Options", "Solver", "find_rank"]
